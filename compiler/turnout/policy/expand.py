"""Expands a valid policy into a table: a row for every mask of every chain, decided by bit arithmetic.

This shares no code with the reference function, so that each of the two can check the other.
"""

import hashlib
import json
from collections.abc import Iterator

from turnout.agents.adapters import Adapters
from turnout.policy import fixed
from turnout.table import codec, mask
from turnout.table.codec import Document, compact
from turnout.table.model import PROBES_DISABLED, Element
from turnout.table.settings import LIMITS

_REASONS = {-1: "no_healthy_provider", 0: "primary_healthy"}


def expand(data: Document) -> Document:
    meaning = _meaning(data)
    roles = {}
    for role, entry in meaning["roles"].items():
        elements = [Element(**element) for element in entry["chain"]]
        roles[role] = {
            **entry,
            "rows": list(_rows(role, elements, [element.probe_kind for element in elements])),
            "disabled_rows": list(_rows(role, elements, [PROBES_DISABLED] * len(elements))),
        }
    return codec.seal({"policy_digest": codec.digest(meaning), **meaning, "roles": roles})


def _rows(role: str, elements: list[Element], probe_kinds: list[str]) -> Iterator[Document]:
    chain = compact([element.declaration() for element in elements])
    down_or_up = [
        [compact({"adapter": element.adapter, "healthy": up, "probe_kind": kind}) for up in (False, True)]
        for element, kind in zip(elements, probe_kinds, strict=True)
    ]
    for bits in mask.every(len(elements)):
        chosen = mask.first_healthy(bits)
        reason = _REASONS.get(chosen, "failover")
        healthy = mask.to_health(bits, len(elements))
        probes = ",".join(texts[up] for texts, up in zip(down_or_up, healthy, strict=True))
        decision = (
            f'{{"chain":{chain},"chosen_index":{chosen},"probes":[{probes}],'
            f'"reason":"{reason}","role":{json.dumps(role)}}}'
        )
        yield {
            "mask": bits,
            "healthy": mask.describe(bits, len(elements)),
            "chosen_index": chosen,
            "reason": reason,
            "decision_hash": "sha256:" + hashlib.sha256(decision.encode()).hexdigest(),
        }


def _meaning(data: Document) -> Document:
    """The policy with its defaults filled in and its keys sorted, so that the file's layout makes no difference."""
    section = data.get("provider_availability") or {}
    settings = json.loads(compact(data.get("turnout") or {}))
    if roles := settings.pop("roles", None):
        settings["roles"] = {name.strip(): _role_settings(entry or {}) for name, entry in roles.items()}
        settings = json.loads(compact(settings))
    adapters = Adapters(settings.get("adapters", {}))
    return {
        "probes_enabled": section.get("probes_enabled", True),
        "probe_ttl_minutes": int(section.get("probe_ttl_minutes", 5)),
        "settings": settings,
        "role_model_policy": {
            role: _fixed(entry or {}, data, adapters)
            for role, entry in sorted((data.get("role_model_policy") or {}).items())
        },
        "roles": {
            role: {
                "conformance_floor": entry.get("conformance_floor", "basic"),
                "chain": [_element(element, adapters) for element in entry["chain"]],
            }
            for role, entry in sorted(section.get("roles", {}).items())
        },
    }


def _role_settings(entry: Document) -> Document:
    """A role's settings without stray spaces. Arguments are kept as they are, since a space in one may be meant."""
    tidy = dict(entry)
    for key in {"mcp", "dirs", "deny"} & entry.keys():
        tidy[key] = list(dict.fromkeys(map(str.strip, entry[key])))
    # The other words of `accept` only affect `validate`.
    accepted = {name.strip(): sorted({*each} & {*LIMITS}) for name, each in tidy.pop("accept", {}).items()}
    if accepted := {name: each for name, each in accepted.items() if each}:
        tidy["accept"] = accepted
    if "commands" in entry:
        tidy["commands"] = list(dict.fromkeys(" ".join(each.split()) for each in entry["commands"]))
    if "instructions" in entry:
        tidy["instructions"] = entry["instructions"].replace("\r\n", "\n").strip()
    if isinstance(entry.get("output_schema"), str):
        tidy["output_schema"] = entry["output_schema"].strip()
    if entry.get("check"):
        tidy["check"] = [entry["check"][0].strip(), *entry["check"][1:]]
    if "check_retries" in entry:
        tidy["check_retries"] = int(entry["check_retries"])
    if "args" in entry:
        tidy["args"] = {adapter.strip(): args for adapter, args in entry["args"].items()}
    return tidy


def _element(element: Document, adapters: Adapters) -> Document:
    adapter = element["adapter"].strip()
    return {
        "adapter": adapter,
        "model": element["model"].strip(),
        "conformance": element.get("conformance", "basic"),
        "probe_kind": adapters[adapter].probe["kind"],
    }


def _fixed(entry: Document, top_level: Document, adapters: Adapters) -> Document:
    effort = fixed.effort(entry)
    return fixed.target(entry, top_level, adapters)._asdict() | ({"effort": effort} if effort else {})
