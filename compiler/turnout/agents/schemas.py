"""Decides whether an output schema is simple enough to pass to a CLI's own flag.

Any other schema reaches the agent only in the prompt. Turnout checks the answer either way.
"""

import json
from collections.abc import Iterator, Mapping

from turnout.agents.cli import fits_an_argument

# Every vendor and validator knows these keywords. Any other may make one of them reject the whole request.
_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "enum", "description", "title"}
_BOUNDS = {"minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength"}
_DEEPEST = 5


def for_a_tool(schema: object) -> str | None:
    """The schema as JSON if it can describe a tool's input, or else None."""
    if not isinstance(schema, Mapping) or schema.get("type") != "object":
        return None
    schema = {key: value for key, value in schema.items() if key != "$schema"}
    is_plain = all(part is not None and part.keys() <= _KEYWORDS | _BOUNDS for part in _parts(schema))
    return text if is_plain and fits_an_argument(text := json.dumps(schema)) else None


def for_strict_mode(schema: object) -> str | None:
    """Like `for_a_tool`, but every object in the schema must require all its properties and allow no others."""
    text = for_a_tool(schema)
    return text if text and all(part and _is_strict(part) for part in _parts(json.loads(text))) else None


def _is_strict(part: Mapping[str, object]) -> bool:
    kind, names, required = part.get("type"), part.get("properties"), part.get("required")
    kinds = kind if isinstance(kind, list) else [kind]
    if kind is None or not part.keys() <= _KEYWORDS or ("array" in kinds and "items" not in part):
        return False
    has_all = isinstance(names, Mapping) and isinstance(required, list) and set(names) == set(required)
    return "object" not in kinds or (has_all and part.get("additionalProperties") is False)


def _parts(schema: object, depth: int = 0) -> Iterator[Mapping[str, object] | None]:
    """Yields the schema and each schema inside it, with None for one that is too deep or is not a mapping."""
    if not isinstance(schema, Mapping) or depth > _DEEPEST:
        yield None
        return
    yield schema
    inner = [*schema.get("properties", {}).values(), *([schema["items"]] if "items" in schema else [])]
    others = schema.get("additionalProperties", False)
    for each in inner if isinstance(others, bool) else [*inner, others]:
        yield from _parts(each, depth + 1)
