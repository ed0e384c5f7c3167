"""Making what an agent printed fit to keep: its secrets are redacted, and then it is cut to size."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from turnout.agents import events
from turnout.agents.failures import OK
from turnout.attempt.context import Notice
from turnout.base import secrets
from turnout.records.formats import TYPE_NAMES, Json, event_from_json, event_to_json
from turnout.records.record import Changed, Denied, Ended, Event, Examined, Finished
from turnout.records.results import Check, Denial

# All sizes are in characters.
LONGEST_ANSWER = 64_000  # also of the prompt as it is shown
LONGEST_ANSWER_OF_A_TASK = 4_000_000  # `run --once` prints it again
LONGEST_TEXT = 8_000
LONGEST_OUTPUT = 4_000
LONGEST_FIELD = 2_000
_LONGEST_INPUT = 4_000  # all of a tool's arguments together
_LONGEST_STRUCTURE = 16_000
_MOST_ITEMS = 100
_DEEPEST = 6
_MOST_COMMITS = 200
_LONGEST_KEY = 8_000  # of those that are known by their shape alone
CUT = "[...]"


class Clipper(secrets.Redactor):
    """Redacts, and then cuts to size."""

    @property
    def margin(self) -> int:
        """No secret is longer."""
        return max(_LONGEST_KEY, self.longest)

    def end(self, text: str, limit: int) -> str:
        """Keeps the end, where a command says how it went."""
        if len(text) > limit + 2 * self.margin:
            return CUT + self._last(text, limit - len(CUT))
        text = self.redact(text)
        return text if len(text) <= limit else CUT + text[len(CUT) - limit :]

    def ends(self, text: str, limit: int) -> str:
        """Keeps the start and the end."""
        half = (limit - len(CUT)) // 2
        if len(text) > limit + 4 * self.margin:
            return self._first(text, half) + CUT + self._last(text, half)
        text = self.redact(text)
        return text if len(text) <= limit else text[:half] + CUT + text[-half:]

    # Redacting megabytes is slow. So these two redact a little more than they keep, and throw away the margin, which
    # may hold a part of a secret that can no longer be recognised.

    def _first(self, text: str, size: int) -> str:
        return self.redact(text[: size + 2 * self.margin])[: -self.margin][:size]

    def _last(self, text: str, size: int) -> str:
        return self.redact(text[-size - 2 * self.margin :])[self.margin :][-size:]

    def event(self, event: Event) -> Event:
        """As it may be kept and shown. A finished run's own answer stays whole, for the caller who asked for it."""
        match event:
            case Notice(text):
                return event._replace(text=self.redact(text))
            case Denied(denial):
                return Denied(Denial(*(self.ends(each, LONGEST_FIELD) for each in vars(denial).values())))
            case Changed(files, deleted, commits):
                return event._replace(
                    changed_files=files and list(map(self.redact, files)),
                    deleted=list(map(self.redact, deleted)),
                    commits=[self.ends(each, 300) for each in commits[:_MOST_COMMITS]],
                )
            case Ended(ending, seconds):
                verdict = replace(ending.verdict, message=self.ends(ending.verdict.message, LONGEST_TEXT))
                is_fit = verdict.kind == OK and self.ends(ending.answer, LONGEST_ANSWER) == ending.answer
                kept = ending._replace(verdict=verdict, model=self.redact(ending.model))
                return Ended(kept, seconds, ending.answer if is_fit else None)
            case Examined() | Finished():
                return event._replace(check=event.check and self._check(event.check))
            case _ if isinstance(event, events.Event) and type(event) in TYPE_NAMES:
                return event_from_json(self._fields(event_to_json(event)))
        return event

    def _check(self, check: Check) -> Check:
        command = check.command and tuple(self.ends(each, LONGEST_FIELD) for each in check.command)
        return replace(check, command=command, output=self.end(check.output, LONGEST_OUTPUT))

    def _fields(self, event: Json) -> Json:
        kept = {}
        for name, value in event.items():
            if name == "type":
                kept[name] = value
            elif name == "output":
                kept[name] = self.end(value, LONGEST_OUTPUT)
            elif name in ("text", "answer") and value:
                kept[name] = self.ends(value, LONGEST_TEXT)
            elif name in ("steps", "windows"):
                kept[name] = self.rows(value)
            else:
                kept[name] = self.structure(value, _LONGEST_INPUT)
        return kept

    def rows(self, rows: list[Json]) -> list[Json]:
        """The first of a list of flat objects. Each keeps all its keys."""
        room = max(_LONGEST_STRUCTURE // max(len(rows), 1), 300)
        return [{name: self.structure(value, room) for name, value in row.items()} for row in rows[:_MOST_ITEMS]]

    def structure(self, value: object, room: int = _LONGEST_STRUCTURE) -> Any:
        """Any JSON value, in about `room` characters."""

        def walk(value: object, depth: int) -> Any:
            nonlocal room
            room -= 4
            if value is None or isinstance(value, bool):
                return value
            if isinstance(value, int | float):
                return value if abs(value) < 2**63 else None  # NaN and infinity are not JSON
            if depth >= _DEEPEST:
                return CUT
            if isinstance(value, Mapping):
                items = islice(value.items(), _MOST_ITEMS)
                return {walk(str(k), depth): walk(_hidden(k, v), depth + 1) for k, v in items if room > 0}
            if isinstance(value, list | tuple):
                return [walk(each, depth + 1) for each in value[:_MOST_ITEMS] if room > 0]
            text = self.ends(str(value), min(max(room, 100), LONGEST_FIELD))
            room -= len(text)
            return text

        return walk(value, 0)


def _hidden(name: object, value: object) -> object:
    """A tool's argument called `password` is one, whatever it looks like."""
    return secrets.REDACTED if isinstance(value, str) and secrets.names_a_secret(str(name)[-100:]) else value
