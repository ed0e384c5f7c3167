"""The table as bytes. The same document always gives the same bytes, and only an intact one opens."""

import hashlib
import json
from contextlib import suppress
from typing import Any

from turnout.errors import DamagedTable, NewerTable, TableError
from turnout.table import mask
from turnout.table.model import Chain, Element, Fixed, Row, Table

FORMAT = "turnout-routing-table"
VERSION = 4  # a new setting needs a new format, so that a release which would ignore it refuses the table
MAX_BYTES = 256 * 1024 * 1024
_MISSHAPEN = ValueError, LookupError, TypeError, AttributeError, RecursionError

Document = dict[str, Any]


def compact(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def digest(value: object) -> str:
    return "sha256:" + hashlib.sha256(compact(value).encode()).hexdigest()


def seal(content: Document) -> Document:
    document = {"format": FORMAT, "format_version": VERSION, **content}
    return {**document, "content_digest": digest(document)}


def dump(document: Document) -> bytes:
    return (_layout(document, "") + "\n").encode()


def _layout(value: object, indent: str) -> str:
    """JSON with each row on a line of its own, so that a change reads well in a review."""
    inner = indent + "  "
    if isinstance(value, dict) and any(isinstance(item, dict | list) for item in value.values()):
        items = [f"{inner}{json.dumps(key)}: {_layout(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return "[\n" + ",\n".join(inner + json.dumps(item) for item in value) + f"\n{indent}]"
    return json.dumps(value)


def parse(data: bytes, source: str) -> Table:
    """Line ends and indentation may differ from what the compiler wrote. Nothing else may."""
    try:
        return from_document(_in_todays_format(json.loads(data), source))
    except json.JSONDecodeError as error:
        raise _damaged(source, f"line {error.lineno} is not valid JSON") from None
    except _MISSHAPEN:
        raise _damaged(source, "it does not have the shape of a routing table") from None


def upgraded(data: bytes) -> bytes:
    """A table just as an earlier release wrote it becomes what this one would write. Other bytes stay as they are."""
    with suppress(TableError, *_MISSHAPEN):
        if dump(document := json.loads(data)) == data:
            return dump(_in_todays_format(document, ""))
    return data


def _in_todays_format(document: Document, source: str) -> Document:
    if document["format"] != FORMAT:
        raise _damaged(source, "it is not a Turnout routing table")
    if document["format_version"] > VERSION:
        raise NewerTable(
            f"{source} has table format {document['format_version']}, newer than the {VERSION} that this "
            "release reads.\n  Upgrade Turnout, or run `turnout compile` with this release."
        )
    content = {key: value for key, value in document.items() if key != "content_digest"}
    if digest(content) != document["content_digest"]:
        raise _damaged(source, "its content does not match its digest")
    # Each format has only added settings, so an earlier table needs nothing but today's number and a new digest.
    return document if document["format_version"] == VERSION else seal(content | {"format_version": VERSION})


def _damaged(source: str, why: str) -> DamagedTable:
    return DamagedTable(f"{source} is damaged or was edited: {why}.\n  Run `turnout compile` to write it again.")


def from_document(document: Document) -> Table:
    fixed = document["role_model_policy"]
    return Table(
        chains={role: _chain(role, entry) for role, entry in document["roles"].items()},
        fixed={role: Fixed(entry["adapter"], entry["model"]) for role, entry in fixed.items()},
        efforts={role: entry["effort"] for role, entry in fixed.items() if "effort" in entry},
        probes_enabled=document["probes_enabled"],
        probe_ttl_minutes=document["probe_ttl_minutes"],
        section=document["settings"],
        policy_digest=document["policy_digest"],
        content_digest=document["content_digest"],
    )


def _chain(role: str, entry: Document) -> Chain:
    elements = tuple(Element(**element) for element in entry["chain"])
    probed, disabled = (_rows(entry[name], len(elements)) for name in ("rows", "disabled_rows"))
    return Chain(role, entry["conformance_floor"], elements, probed, disabled)


def _rows(rows: list[Document], length: int) -> dict[int, Row]:
    return {
        bits: Row(row["chosen_index"], row["reason"], row["decision_hash"])
        for bits, row in zip(mask.every(length), rows, strict=True)
    }
