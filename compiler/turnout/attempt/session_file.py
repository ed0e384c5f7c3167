"""Following the file in which a CLI keeps its session. Some CLIs write things there that they do not print."""

import glob
import json
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from turnout.agents import fields
from turnout.agents.fields import Document
from turnout.base.buffers import LineSplitter
from turnout.base.times import parse_moment

_SECONDS_BETWEEN_LOOKS, _LONGEST_PAUSE = 0.3, 10.0
_CHUNK_BYTES, _MOST_CHUNKS = 1024 * 1024, 16


class SessionFile:
    """Reads the records that a CLI adds to its session file as it runs. A missing or unreadable file has none."""

    def __init__(self, place: Callable[[str], tuple[Path, str]]) -> None:
        self._place = place
        self._since = time.time()  # a resumed session holds older records
        self._file: Path | None = None
        self._lines = LineSplitter()
        self._offset, self._next_look = 0, 0.0
        self._waiting: deque[list[Document]] = deque()
        self.foresee: Callable[[Document], None] = lambda _: None  # is shown each record as soon as it is read

    def look_ahead(self, session: str) -> None:
        """Read what is new, so that it can be foreseen. `new_batches` gives it later."""
        if self._file or time.monotonic() >= self._next_look:
            self._read_on(session)

    def new_batches(self, session: str, *, at_once: bool = False) -> Iterator[list[Document]]:
        """The new records, in one batch for each read of the file."""
        if at_once or time.monotonic() >= self._next_look:
            self._read_on(session)
        while self._waiting:
            yield self._waiting.popleft()

    def _read_on(self, session: str) -> None:
        if not session:
            return
        for _ in range(_MOST_CHUNKS):
            if not (chunk := self._read(session)):
                break
            self._waiting.append(list(self._records_in(self._lines.feed(chunk).splitlines())))
            for record in self._waiting[-1]:
                self.foresee(record)
        # Searching for the file costs more than reading it, and it may never appear. So search less and less often.
        searching = 0 if self._file else min((time.time() - self._since) / 20, _LONGEST_PAUSE)
        self._next_look = time.monotonic() + max(_SECONDS_BETWEEN_LOOKS, searching)

    def _records_in(self, lines: Iterable[bytes]) -> Iterator[Document]:
        for line in lines:
            with suppress(ValueError, RecursionError):
                record = json.loads(line)
                if (parse_moment(fields.text(record, "timestamp")) or 0) >= self._since:
                    yield record

    def _read(self, session: str) -> bytes:
        try:
            if self._file is None:
                folder, pattern = self._place(glob.escape(session))
                self._file = next(folder.glob(pattern))
            with self._file.open("rb") as file:
                file.seek(self._offset)
                chunk = file.read(_CHUNK_BYTES)
        except (StopIteration, OSError, ValueError):
            return b""
        self._offset += len(chunk)
        return chunk
