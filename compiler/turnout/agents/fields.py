"""Reads values from a CLI's JSON, whose shape may change. A missing value, or one of the wrong type, is empty."""

import json
import re
from contextlib import suppress
from typing import Any

Document = dict[str, Any]


def get(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text(value: Any, *keys: str) -> str:
    found = get(value, *keys)
    return found if isinstance(found, str) else ""


def number(value: Any, *keys: str) -> float | None:
    found = get(value, *keys)
    return found if isinstance(found, int | float) and 0 <= found < 1e10 else None


def whole(value: Any, *keys: str) -> int | None:
    found = number(value, *keys)
    return None if found is None else int(found)


def total(*numbers: int | None) -> int | None:
    """The sum of those that are known, or None if none is."""
    known = [each for each in numbers if each is not None]
    return sum(known) if known else None


def mapping(value: Any, *keys: str) -> Document:
    found = get(value, *keys)
    return found if isinstance(found, dict) else {}


def items(value: Any, *keys: str) -> list[Any]:
    found = get(value, *keys)
    return found if isinstance(found, list) else []


def objects_in(printed: str) -> list[Document]:
    """The JSON objects that start a line. Warnings and the like may stand between them."""
    found = []
    for start in re.finditer(r'^\{\s*"', printed, re.M):
        with suppress(ValueError, RecursionError):
            found.append(json.JSONDecoder().raw_decode(printed, start.start())[0])
    return found
