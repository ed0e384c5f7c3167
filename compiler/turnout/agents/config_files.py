"""Reads the CLIs' own settings files, such as to learn where a key is sent. A missing file counts as empty."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from turnout.agents.fields import Document
from turnout.base import descriptors

_STRING_OR_COMMENT = r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/'
_STRING_OR_LAST_COMMA = r'("(?:[^"\\]|\\.)*")|,(?=\s*[}\]])'
_ASSIGNMENT = r"""^[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*(?:"([^"\n]*)"|'([^'\n]*)'|([^#\n]*))"""


class Unreadable(Exception):
    """A settings file exists but cannot be read or parsed, so Turnout cannot tell what the CLI will do."""

    def __init__(self, place: Path | str) -> None:
        """`place` is a file or a variable. The message has no folder, because it may go into a receipt."""
        super().__init__(os.path.basename(place))
        self.place = place


def jsonc(text: str) -> Document:
    """JSON with comments and trailing commas."""
    for pattern in (_STRING_OR_COMMENT, _STRING_OR_LAST_COMMA):
        text = re.sub(pattern, lambda match: match[1] or "", text, flags=re.S)
    return dict(json.loads(text.strip() or "{}"))


def toml(text: str) -> Document:
    import tomllib  # only some CLIs need it

    return tomllib.loads(text)


def dotenv(text: str) -> Document:
    return {name: "".join(values).strip() for name, *values in re.findall(_ASSIGNMENT, text, re.M)}


def read(path: Path, parse: Callable[[str], Document] = jsonc) -> Document:
    try:
        return parsed(path.read_text(encoding="utf-8-sig"), path, parse) if os.path.isfile(path) else {}
    except (OSError, ValueError) as error:
        descriptors.raise_if_out(error)
        raise Unreadable(path) from None


def text_in(path: Path) -> str:
    return str(read(path, lambda text: {"text": text}).get("text", ""))


def parsed(text: str, place: Path | str, parse: Callable[[str], Document] = jsonc) -> Document:
    try:
        return parse(text)
    except (ValueError, TypeError, RecursionError):
        raise Unreadable(place) from None


def merged(documents: Iterable[Document]) -> Document:
    """Merges documents, nested mappings too. Where they share a key, the later document wins."""
    result: Document = {}
    for document in documents:
        for key, value in document.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged([result[key], value]) if both else value
    return result


def keys_named_in(setting: str) -> list[str]:
    """The variables that hold a key and that a setting mentions, as in the command `echo $GATEWAY_KEY`."""
    return re.findall(r"\b[A-Z][A-Z0-9_]*_(?:KEY|TOKEN)\b", setting)


def upwards(folder: Path, *names: str) -> Iterator[Path]:
    """These names in the folder, and then in each folder above it."""
    return (each / name for each in (folder, *folder.parents) for name in names)


def first_dotenv(paths: Iterable[Path]) -> Document:
    return next(filter(None, (read(path, dotenv) for path in paths)), {})
