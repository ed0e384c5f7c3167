"""Recording a job as it goes. The record is kept in memory and copied to the store, so a bad disk stops no job."""

import os
import time
from _thread import RLock  # `threading` is slower to import
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from turnout.clis import events
from turnout.records import redaction
from turnout.records.dotenv_files import DotenvFiles, is_dotenv, values_in
from turnout.records.mirror import Mirror
from turnout.records.parts import ATTEMPT, EVENT, OVERDUE, PROMPT, REQUEST, RESULT, Key
from turnout.records.record import (
    ACTIVE,
    INTERRUPTED,
    RUNNING,
    TYPE_NAMES,
    JobRecord,
    Json,
    event_from_json,
    event_to_json,
)

_SECONDS_BETWEEN_BATCHES = 1.0
_WRITES_A_SECOND = 50  # beyond that, events that changed nothing are saved with the next write
_ONLY_THE_LAST = (events.Usage, events.Headroom, events.Background)
_MOST_COMMITS = 200
_MOST_OPEN_COMMANDS = 1000


class JobWriter:
    """Owns one job until `finish` or `close`. No method fails because of the disk. Get one from `JobStore`.

    The secrets of this process, of the job's `environ` and of its dotenv files are redacted from what is read later.
    """

    on_event: Callable[[events.Event], None] | None = None  # gets each event as it is kept: redacted, and cut to size

    def __init__(self, mirror: Mirror, environ: Mapping[str, str], *, taken_over: bool = False) -> None:
        self.id, self.taken_over = mirror.job_id, taken_over
        self.on_process: Callable[[str], None] = lambda mark: None
        self._mirror, self._parts, self._turn = mirror, mirror.parts, RLock()
        self._clipper = redaction.Clipper()
        self._clipper.learn(os.environ)
        self._clipper.learn(environ)
        self.redact = self._clipper.redact
        request = self._parts.get((REQUEST, 0))
        self._dotenv = DotenvFiles(Path(request["folder"]), Path(request["project"]))
        self._learn_dotenv()
        self._attempt, self._event = self._parts.last(ATTEMPT), self._parts.last(EVENT)
        self._replaced: dict[type, Key] = {}
        self._commands: dict[int, bool] = {}  # the commands that have no result yet, by the hash of their id
        self._speech: list[str] = []  # the pieces of a text that may go on, not yet redacted
        self._speech_size, self._speech_at, self._speech_kept_at = 0, 0.0, 0.0
        self._speech_key: Key = EVENT, 0
        self._speech_is_kept = True
        self._pieces_told = 0  # how many of them `on_event` has had
        self._second = self._writes = 0
        for key in ((RESULT, 0), *self._parts.keys(OVERDUE)):
            self._parts.remove(key)
        if not taken_over:
            self._redact_prompt(self._parts.get((PROMPT, 0))["prompt"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def keep_options(self, options: Mapping[str, Any]) -> None:
        """Merge the options of a resume into those of the job, so that a later resume has them too."""
        with self._turn:
            self._parts.update((REQUEST, 0), options={**self._parts.get((REQUEST, 0))["options"], **options})

    def begin_attempt(
        self,
        adapter: str,
        model: str | None,
        *,
        receipt: str | None = None,
        decision_hash: str | None = None,
        resumed: bool = False,
        environ: Mapping[str, str] | None = None,
        facts: Mapping[str, Any] | None = None,
    ) -> int:
        """Returns the attempt's number. From now on the secrets in `environ` are redacted too."""
        with self._turn:
            self._end_speech()
            if self._clipper.learn(environ or {}):
                self._redact_prompt(self._parts.get((REQUEST, 0))["shown_prompt"])
            self._attempt, self._replaced, self._commands = self._attempt + 1, {}, {}
            self._parts.state = RUNNING
            body = {"adapter": adapter, "model": model, "receipt": receipt, "decision_hash": decision_hash}
            self._parts.put(
                (ATTEMPT, self._attempt), {**body, "resumed": resumed, "started_at": _now(), "facts": facts or {}}
            )
            self._mirror.save()
            return self._attempt

    def note(self, facts: Mapping[str, Any], attempt: int | None = None) -> None:
        """Merge facts into an attempt, by default the latest. Only `check` and `commits` are redacted."""
        with self._turn:
            self._learn_dotenv()
            facts = dict(facts)
            if facts.get("check"):
                facts["check"] = self._clipper.check(facts["check"])
            if facts.get("commits"):
                facts["commits"] = [self._clipper.ends(each, 300) for each in facts["commits"][:_MOST_COMMITS]]
            key = ATTEMPT, attempt or self._attempt
            self._parts.update(key, facts=self._parts.get(key)["facts"] | facts)
            self._mirror.save()

    def note_process(self, mark: str, **facts: object) -> None:
        """An agent or a check has started. If this process dies, the next run ends what is left of it by its mark."""
        self.on_process(mark)
        self.note({"mark": mark, **facts})

    def keep_answer(self, answer: str) -> None:
        """Keep the latest attempt's answer for a resume, unless it would have to be redacted or cut."""
        if self._clipper.ends(answer, redaction.LONGEST_ANSWER) == answer:
            self.note({"answer": answer})

    def add(self, event: events.Event) -> None:
        """Record an event. A command, its result and an edit are synced to the disk, to survive a power cut."""
        if type(event) not in TYPE_NAMES:
            return
        with self._turn:
            if isinstance(event, events.Text):
                self._hear(event)
                return
            if isinstance(event, _ONLY_THE_LAST):  # these may come between the pieces of a text
                if type(event) not in self._replaced:
                    self._replaced[type(event)] = self._next_key()
                key = self._replaced[type(event)]
            else:
                self._learn_dotenv(event)
                self._end_speech()
                key = self._next_key()
            kept = self._put_event(key, event, _now())
            if self._has_effects(event):
                self._mirror.save(durable=True)
            else:
                self._save_unless_flooded()
            if self.on_event:
                self.on_event(event_from_json(kept))

    def end_attempt(
        self,
        kind: str,
        *,
        certain: bool = True,
        exit_code: int | None = None,
        duration_seconds: float | None = None,
        reported_model: str | None = None,
        message: str = "",
        denied: Iterable[Mapping[str, Any]] = (),
        usage: Mapping[str, Any] | None = None,
    ) -> None:
        with self._turn:
            self._end_speech()
            self._parts.update(
                (ATTEMPT, self._attempt),
                kind=kind,
                certain=certain,
                exit_code=exit_code,
                duration_seconds=duration_seconds,
                reported_model=self._clipper.structure(reported_model),
                message=self._clipper.ends(message, redaction.LONGEST_TEXT),
                denied=self._clipper.rows([dict(each) for each in denied]),
                usage=usage and dict(usage),
            )
            self._mirror.save()

    def set_state(self, state: str) -> None:
        """`waiting` or `running`."""
        with self._turn:
            self._parts.state = state
            self._mirror.save()

    def finish(
        self,
        outcome: str,
        *,
        answer: str = "",
        error: str | None = None,
        changed_files: Iterable[str] | None = None,
        check: Mapping[str, Any] | None = None,
    ) -> None:
        """Record the outcome, and give the job up."""
        with self._turn:
            result = {
                "answer": self._clipper.ends(answer, redaction.LONGEST_ANSWER),
                "error": error and self._clipper.ends(error, redaction.LONGEST_TEXT),
                "changed_files": None if changed_files is None else list(changed_files),
                "check": self._clipper.check(check),
            }
            self._parts.put((RESULT, 0), result)
            self._parts.state = outcome
            self.close()

    def close(self) -> None:
        """Give the job up. Without an outcome it is `interrupted`."""
        with self._turn:
            self._end_speech()
            if self._parts.state in ACTIVE:
                self._parts.state = INTERRUPTED
            try:
                self._mirror.save(durable=True, last=True)
            finally:
                self._mirror.let_go()

    def read(self) -> JobRecord:
        """The job so far, from memory."""
        with self._turn:
            self._keep_speech()
            return self._parts.record(self.id, time.time())

    def _save_unless_flooded(self) -> None:
        second = int(time.monotonic())
        self._second, self._writes = second, self._writes + 1 if second == self._second else 1
        if self._writes <= _WRITES_A_SECOND:
            self._mirror.save()

    def _learn_dotenv(self, event: events.Event | None = None) -> None:
        """A file may appear or change in mid-job, so this looks again before anything that may quote it is kept."""
        if isinstance(event, events.ToolCall):
            self._dotenv.look_out_for(event.subject)
            if event.action == events.EDIT and is_dotenv(event.subject):  # the call holds what the file will
                for text in (each for each in event.input.values() if isinstance(each, str)):
                    self._clipper.learn_dotenv(values_in(text))
        for values in self._dotenv.news():
            self._clipper.learn_dotenv(values)

    def _redact_prompt(self, prompt: str) -> None:
        self._parts.update((REQUEST, 0), shown_prompt=self._clipper.ends(prompt, redaction.LONGEST_ANSWER))

    def _has_effects(self, event: events.Event) -> bool:
        if isinstance(event, events.ToolCall):
            if event.action == events.COMMAND:
                self._commands[hash(event.id)] = True
                if len(self._commands) > _MOST_OPEN_COMMANDS:
                    del self._commands[next(iter(self._commands))]
            return event.action != events.READ
        return isinstance(event, events.ToolResult) and self._commands.pop(hash(event.id), False)

    def _next_key(self) -> Key:
        self._event += 1
        return EVENT, self._event

    def _put_event(self, key: Key, event: events.Event, at: float) -> Json:
        kept = self._clipper.event(event_to_json(event))
        self._parts.put(key, {"attempt": self._attempt, "at": at, **kept})
        self._parts.stay_within_budget()
        return kept

    def _hear(self, piece: events.Text) -> None:
        """The pieces are joined before they are redacted, since a key may be spread over two."""
        if not (piece.continues and self._speech):
            self._end_speech()
            self._speech_key, self._speech_at = self._next_key(), _now()
        self._speech.append(piece.text)
        self._speech_size += len(piece.text) + 50  # what a string costs besides its text
        reach = redaction.LONGEST_TEXT + 2 * self._clipper.margin  # clipping looks no further from either end
        if self._speech_size > 8 * reach:
            text = "".join(self._speech)
            self._speech = [text if len(text) <= 2 * reach else text[:reach] + text[-reach:]]
            self._speech_size, self._pieces_told = len(self._speech[0]), 0
        self._speech_is_kept = False
        if not piece.continues:
            self._keep_speech()
            self._save_unless_flooded()
            self._tell_speech()
        elif time.monotonic() - self._speech_kept_at >= _SECONDS_BETWEEN_BATCHES:
            text, self._speech_kept_at = "".join(self._speech), time.monotonic()
            whole_words = text[: max(text.rfind(" "), text.rfind("\n"), 0)]  # the last may be the start of a key
            self._put_event(self._speech_key, events.Text(whole_words), self._speech_at)
            self._mirror.save()

    def _end_speech(self) -> None:
        self._keep_speech()
        self._tell_speech()
        self._speech, self._speech_size, self._pieces_told = [], 0, 0

    def _tell_speech(self) -> None:
        """A text that comes in pieces is passed on only when it is whole, because half a key cannot be redacted."""
        untold, self._pieces_told = self._speech[self._pieces_told :], len(self._speech)
        if self.on_event and untold:
            self.on_event(events.Text(self._clipper.ends("".join(untold), redaction.LONGEST_TEXT)))

    def _keep_speech(self) -> None:
        if self._speech and not self._speech_is_kept:
            self._put_event(self._speech_key, events.Text("".join(self._speech)), self._speech_at)
        self._speech_is_kept = True


def _now() -> float:
    return round(time.time(), 3)
