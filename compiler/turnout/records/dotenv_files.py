"""The project's dotenv files. An agent may print one, so Turnout reads them too, to know what to redact."""

import io
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from turnout.base import descriptors
from turnout.base.checkouts import up_to_the_top

_NAME = r"(?:\.env(?:rc)?(?:[._-][\w.-]+)?|[\w.-]+\.env|\.dev\.vars|\.flaskenv)"
_SAMPLE = r"example|sample|template|\.dist$|\.(py|js|ts)$"
_ASSIGNMENT = r"(?m)^[#\s]{0,9}(?:export |set )?(\w+)(?: *=|(?<=[A-Z]):) *(\S.*?)(?: +#.*)?$"
_NOT_THE_PROJECTS = {".git", ".venv", "__pycache__", "node_modules", "target", "vendor", "venv"}
_MOST_ENTRIES, _MOST_FILES = 5000, 1000
_MOST_BYTES = 256 * 1024


class DotenvFiles:
    """Knows the files near the top of the job's folders, and any other that an agent names."""

    def __init__(self, folder: Path, project: Path) -> None:
        self._folder = folder
        tops = dict.fromkeys([*up_to_the_top(folder), *up_to_the_top(project)])
        self._read_as: dict[str, object] = dict.fromkeys(_nearest_first(map(str, tops)))

    def look_out_for(self, command_or_path: str) -> None:
        """Notes the files that it names, also after a `cd` in the same line."""
        words = re.findall(r"""[^\s"'`;|&<>()=]+""", command_or_path[:2000])
        folders = ["", *(after for before, after in pairwise(words) if before == "cd")]
        for word in filter(is_dotenv, [command_or_path, *words]):
            for folder in folders if len(self._read_as) < _MOST_FILES else ():
                self._read_as.setdefault(os.path.join(self._folder, folder, os.path.expanduser(word)))

    def news(self) -> Iterator[list[tuple[str, str]]]:
        """The values of each file that is new or has changed."""
        for path, read_as in self._read_as.items():
            with suppress(OSError, ValueError):
                status = os.stat(path)
                # A password manager may serve the file as a pipe, which only its own reader should open.
                if read_as != (now := (status.st_size, status.st_ctime_ns)) and os.path.isfile(path):
                    with open(path, encoding="utf-8-sig", errors="replace") as file:
                        yield values_in(file.read(_MOST_BYTES))
                    self._read_as[path] = now


def is_dotenv(path: str) -> bool:
    name = os.path.basename(path)[:200]
    return bool(re.fullmatch(_NAME, name)) and not re.search(_SAMPLE, name)


def values_in(text: str) -> list[tuple[str, str]]:
    """Each name and value, also of a line that is commented out, repeated or broken: `cat` shows those too."""
    from dotenv.parser import parse_stream  # unlike `dotenv_values`, it logs nothing about a line that it cannot read

    found = [(each.key, each.value) for each in parse_stream(io.StringIO(text)) if each.key and each.value]
    as_written = [(name, value.strip("\"' \t\r")) for name, value in re.findall(_ASSIGNMENT, text)]
    return list(dict.fromkeys(found + as_written))


def _nearest_first(tops: Iterable[str]) -> Iterator[str]:
    """It looks at a bounded number of entries, so that a large tree does not delay the job."""
    waiting = deque(tops)
    seen, certain, left = set(waiting), len(waiting), _MOST_ENTRIES
    while waiting and (left > 0 or certain > 0):
        certain -= 1
        with suppress(OSError), descriptors.explained(), os.scandir(waiting.popleft()) as entries:
            for entry in entries:
                left -= 1
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in _NOT_THE_PROJECTS and entry.path not in seen:
                        waiting.append(entry.path)
                elif ("env" in entry.name or "vars" in entry.name) and is_dotenv(entry.name):
                    yield entry.path
