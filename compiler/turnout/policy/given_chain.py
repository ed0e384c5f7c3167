"""A chain that is given in one line, as `claude/opus,codex/gpt-5.5`, and compiled in memory. It needs no YAML."""

import re
from collections.abc import Iterable

from turnout.agents import registry
from turnout.agents.adapters import Adapters
from turnout.agents.registry import NAMES
from turnout.base.text import quoted, suggest
from turnout.errors import ConfigError
from turnout.policy.expand import expand
from turnout.table import codec
from turnout.table.model import LEVELS, Chain, Table
from turnout.table.settings import DEFAULT_ROLE

_LONGEST_CHAIN = 12  # as in the policy's schema
_ELEMENT = r"(\w[\w.+-]{0,99}) */ *+(?!-|.*(?: \S+|[;|>][\w.+-]+)/)([^\x00-\x1f\x7f\ud800-\udfff]{1,1000})"

Named = tuple[str, str]  # an adapter and a model


def elements_in(chain: str, where: str = "The chain") -> list[Named]:
    """Raises ConfigError. `where` names the variable or the flag that gave the chain."""
    elements: list[Named] = []
    entries = re.split(r"(?<!\\),", chain.lstrip("\ufeff"))
    for entry in filter(None, (each.strip().replace("\\,", ",") for each in entries)):
        if not (found := re.fullmatch(_ELEMENT, entry)):
            raise ConfigError(
                f"{where} has {quoted(entry)}, which is not ADAPTER/MODEL.\n"
                f"  Put commas between the elements, as in: {spelt((name, 'MODEL') for name in registry.NAMES[:2])}"
            )
        if (found[1], found[2]) in elements:
            raise ConfigError(f"{where} has {quoted(entry)} twice.\n  Remove one of them.")
        elements.append((found[1], found[2]))
    if not 0 < len(elements) <= _LONGEST_CHAIN:
        raise ConfigError(f"{where} has {len(elements)} elements.\n  Give it from 1 to {_LONGEST_CHAIN}.")
    return elements


def spelt(elements: Iterable[Named]) -> str:
    """Some gateways have a comma in a model's name."""
    return ",".join(f"{adapter}/{model}".replace(",", "\\,") for adapter, model in elements)


def with_chain(policy: Table, chain: str) -> Table:
    """The policy with this chain for every role. No floor is applied here: see `refuse_below_the_floor`."""
    elements = elements_in(chain)
    roles = {
        role: {
            "conformance_floor": _floor(policy, role),
            "chain": [
                {"adapter": each[0], "model": each[1], "conformance": _conformance(policy, role, each)}
                for each in elements
            ],
        }
        for role in (*policy.chains, DEFAULT_ROLE)
    }
    fixed = {
        role: {"cli": each.adapter, "model": each.model, "effort": policy.role(role).effort}
        for role, each in policy.fixed.items()
    }
    section = {"probes_enabled": policy.probes_enabled, "probe_ttl_minutes": policy.probe_ttl_minutes, "roles": roles}
    return codec.from_document(
        expand({"provider_availability": section, "role_model_policy": fixed, "turnout": policy.section})
    )


def refuse_unknown_adapters(policy: Table, elements: Iterable[Named], where: str) -> None:
    """Raises ConfigError. A misspelt fallback would otherwise pass for one that is not installed."""
    declared = policy.settings.adapters
    for name, _ in elements:
        if Adapters(declared)[name].args is None and name not in {each.adapter for each in policy.elements()}:
            known = [each for each in (*NAMES, *declared) if each != name]
            raise ConfigError(f"{where} has {quoted(name)}, which Turnout cannot launch.\n  {suggest(name, known)}")


def refuse_below_the_floor(policy: Table, role: str, elements: Iterable[Named], where: str) -> None:
    """Raises ConfigError. An element has the conformance that the policy gives it, and else the lowest."""
    floor = _floor(policy, role)
    for each in elements:
        if LEVELS.index(level := _conformance(policy, role, each)) < LEVELS.index(floor):
            raise ConfigError(
                f'{where} has {quoted(spelt([each]))}, which is "{level}", below the floor "{floor}" of role '
                f"{quoted(role)}.\n  Name it with its conformance in one of the policy's chains, or use another model."
            )


def _floor(policy: Table, role: str) -> str:
    return chain.floor if isinstance(chain := policy.find(role), Chain) else LEVELS[0]


def _conformance(policy: Table, role: str, element: Named) -> str:
    own = chain.elements if isinstance(chain := policy.find(role), Chain) else ()
    known = (each.conformance for each in (*own, *policy.elements()) if (each.adapter, each.model) == element)
    return next(known, LEVELS[0])
