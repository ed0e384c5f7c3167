"""A job's record in memory, as the rows that the store holds, and the budget that its events must stay within."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from turnout.clis.events import COMMAND
from turnout.records.record import RUNNING, AttemptRecord, JobRecord, Json, event_from_json, total_usage
from turnout.records.redaction import CUT

PROMPT, REQUEST, ATTEMPT, EVENT, RESULT = "prompt", "request", "attempt", "event", "result"
OVERDUE = "overdue"  # a part whose number is the time at which an unfinished job was first seen to have expired
BUDGET = 2_000_000  # bytes of one job's events
_SHORTEST_COMMAND = 300
_ATTEMPTS_SPARED = 10

Key = tuple[str, int]  # a kind of part, and its number among those of its kind


class _Seen(NamedTuple):
    key: Key
    attempt: int
    type: str
    is_command: bool  # the call of one, or its result


class Parts:
    """Each part is a JSON object. `unsaved` names those that were put or removed since the store last had them."""

    def __init__(self, rows: Iterable[tuple[str, int, str]] = ()) -> None:
        self.bodies: dict[Key, str] = {(kind, number): body for kind, number, body in rows}
        self.unsaved: dict[Key, bool] = {}  # True if the store has an older form of it
        self.state = RUNNING
        self._summary: tuple[object, ...] | None = None
        self._size = sum(len(self.bodies[key]) for key in self.keys(EVENT))

    def keys(self, kind: str) -> list[Key]:
        return sorted(key for key in self.bodies if key[0] == kind)

    def last(self, kind: str) -> int:
        return max((number for each, number in self.bodies if each == kind), default=0)

    def get(self, key: Key) -> Json:
        body: Json = json.loads(self.bodies[key])
        return body

    def put(self, key: Key, body: Json) -> None:
        text = as_stored(body)
        if key[0] == EVENT:
            self._size += len(text) - len(self.bodies.get(key, ""))
        elif key[0] == ATTEMPT:
            self._summary = None
        self.unsaved.setdefault(key, key in self.bodies)
        self.bodies[key] = text

    def update(self, key: Key, **fields: Any) -> None:
        self.put(key, self.get(key) | fields)

    def remove(self, key: Key) -> None:
        if (text := self.bodies.pop(key, None)) is None:
            return
        if key[0] == EVENT:
            self._size -= len(text)
        if not self.unsaved.setdefault(key, True):
            del self.unsaved[key]

    def stay_within_budget(self) -> None:
        """Drop events when they exceed the budget: old detail first, and the list of commands last.

        It frees a quarter of the budget at a time, so that it is seldom needed.
        """
        if self._size <= BUDGET:
            return
        dropped: Counter[tuple[int, str]] = Counter()
        for event, whole in self._in_order_of_loss():
            # A result goes with its call, or it would be the result of nothing.
            if self._size <= BUDGET * 3 // 4 and not (whole and event.type == "tool_result"):
                break
            if whole:
                self.remove(event.key)
                dropped[event.attempt, "dropped_events"] += 1
                dropped[event.attempt, "dropped_commands"] += event.is_command and event.type == "tool_call"
            elif (bare := _bare(body := self.get(event.key))) != body:
                self.put(event.key, bare)
        for (attempt, name), number in dropped.items():
            self.update((ATTEMPT, attempt), **{name: self.get((ATTEMPT, attempt)).get(name, 0) + number})

    def _in_order_of_loss(self) -> Iterator[tuple[_Seen, bool]]:
        """Each event, and whether it is to go whole, or only to lose its detail."""
        seen, commands = [], set()
        for key in self.keys(EVENT):
            body = self.get(key)
            call = body["attempt"], body.get("id")
            if body.get("action") == COMMAND:
                commands.add(call)
            elif body["type"] == "tool_call":
                commands.discard(call)
            seen.append(_Seen(key, body["attempt"], body["type"], body["type"][:5] == "tool_" and call in commands))
        # The hand-off needs each attempt's last plan and last words. Only a job that was resumed many times loses any.
        last = {(each.attempt, each.type): each for each in seen if each.type[:5] != "tool_"}
        spared = set(last.values())
        yield from ((each, not each.is_command) for each in seen if each not in spared)
        yield from (
            (each, True) for each in seen if each in spared and each.attempt < seen[-1].attempt - _ATTEMPTS_SPARED
        )
        yield from ((each, True) for each in seen if each.is_command)

    def usage(self) -> Json:
        return total_usage(_usage(self.get(key)) for key in self.keys(ATTEMPT))

    def summary(self) -> tuple[object, ...]:
        """How many attempts there are, the last one's adapter and model, and the usage of all."""
        if self._summary is None:
            last = self.get((ATTEMPT, number)) if (number := self.last(ATTEMPT)) else {}
            self._summary = number, last.get("adapter"), last.get("model"), *self.usage().values()
        return self._summary

    def record(self, job_id: str, updated_at: float) -> JobRecord:
        events: dict[int, list[Json]] = {}
        for key in self.keys(EVENT):
            body = self.get(key)
            events.setdefault(body["attempt"], []).append(body)
        attempts = tuple(_attempt(key[1], self.get(key), events.get(key[1], [])) for key in self.keys(ATTEMPT))
        fields = self.get((PROMPT, 0)) | self.get((REQUEST, 0))
        fields |= self.get((RESULT, 0)) if (RESULT, 0) in self.bodies else {}
        fields |= {
            "id": job_id,
            "state": self.state,
            "updated_at": updated_at,
            "attempts": attempts,
            "usage": self.usage(),
        }
        return JobRecord(**{name: fields[name] for name in JobRecord._fields if name in fields})


def as_stored(body: Json) -> str:
    return json.dumps(body, separators=(",", ":"))


def _bare(event: Json) -> Json:
    """A command, or its exit code, and nothing more."""
    if event["type"] == "tool_result":
        return event | {"output": CUT if event["output"] else ""}
    subject = event["subject"]
    if len(subject) > _SHORTEST_COMMAND:
        subject = subject[: _SHORTEST_COMMAND - len(CUT)] + CUT
    return event | {"input": {}, "subject": subject}


def _usage(attempt: Json) -> Json:
    return total_usage([attempt.get("usage") or attempt["facts"].get("usage")])


def _attempt(number: int, body: Json, events: list[Json]) -> AttemptRecord:
    fields: Json = body | {
        "number": number,
        "usage": _usage(body),
        "denied": tuple(body.get("denied", ())),
        "events": tuple(map(event_from_json, events)),
        "times": tuple(event["at"] for event in events),
    }
    return AttemptRecord(**{name: fields[name] for name in AttemptRecord._fields if name in fields})
