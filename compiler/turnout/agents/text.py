"""The `text` adapter: a program that Turnout does not know, and that may wrap any CLI and any vendor."""

import re
from collections.abc import Iterable, Iterator, Sequence

from turnout.agents import registry
from turnout.agents.events import Complaint, Event, Retry
from turnout.agents.reader import Reader, is_prose
from turnout.agents.rules import Rule, common, vendors

_RETRY_NOTICE = r"(?i)(\S+: )?(api )?error\b.*\b(retrying|reconnecting)\b"
_LINES_TRUSTED = 3


class TextReader(Reader):
    lines_in_an_error = 1

    def stderr(self, line: str) -> Iterable[Event]:
        return [Retry(Complaint(line))] if re.match(_RETRY_NOTICE, line) else []

    def last_error(self, stderr: Sequence[str], stdout: str, *, killed: bool) -> str | None:
        """Looks only at the last few lines of stderr, as an unknown program may print anything before them."""
        lines = self.without_noise(stderr)
        for reader in _built_in_readers() if lines else ():
            lines = reader.without_noise(lines)
        return super().last_error(lines[-_LINES_TRUSTED:], stdout, killed=killed)

    def error_on_stdout(self, stdout: str, *, failed: bool) -> bool:
        could_be_one = " " in stdout and not is_prose(stdout)
        return could_be_one and any(each.error_on_stdout(stdout, failed=False) for each in _built_in_readers())


def all_rules() -> Iterator[Rule]:
    yield from (*vendors.ALL, *common.COMMON)
    for name in registry.NAMES:
        yield from registry.get(name).rules


def _built_in_readers() -> list[Reader]:
    return [registry.get(name).reader() for name in registry.NAMES]
