"""The real Claude Code, run with its caller's own flags. For an SDK, one process lives through many attempts."""

import os
import re
import selectors
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from turnout.agents.adapters import Adapter
from turnout.agents.cli import MODEL_PLACEHOLDER, Call, Draft, PastSession, is_an_id
from turnout.agents.config_files import Unreadable
from turnout.agents.denials import Denials
from turnout.agents.equip import variables_of
from turnout.agents.equipment import Equipment
from turnout.agents.failures import LAUNCH_FAILED, OK, TASK_FAILED, Verdict
from turnout.agents.fields import Document, get, mapping, number, text
from turnout.agents.rules import matching_rule
from turnout.agents.rules.common import BROKEN_INSTALL
from turnout.attempt import launch
from turnout.attempt.context import INTERRUPTED, Context, Ending, Sign, Started
from turnout.attempt.transcript import Transcript
from turnout.attempt.watch import SessionFile, Watch
from turnout.base import places, relaunch, secrets
from turnout.base.process import STDOUT, Listening
from turnout.standin import messages, real
from turnout.standin.caller import Caller
from turnout.standin.flags import PARTIALS, STREAM
from turnout.standin.messages import kind_of, line_of
from turnout.standin.sessions import SESSION_FLAGS

_PARTIAL = b'{"type":"stream_event"'
_DELTA = _PARTIAL + b',"event":{"type":"content_block_delta"'
_OURS = ("--model", "--output-format", *SESSION_FLAGS)
_MOST_OF_STDERR = 8192


class Start(NamedTuple):
    """How one process differs from the caller's command line."""

    model: str
    session: str  # its own id for the session. Empty if it chooses one
    past: PastSession | None
    args: Sequence[str]
    denials: Denials  # of another account's settings
    has_the_callers_model: bool
    is_metered: bool


class Process:
    """Raises OSError, ValueError, ConfigError or Lost if it cannot start. It must be closed."""

    def __init__(self, caller: Caller, context: Context, adapter: Adapter, start: Start) -> None:
        self._caller, self._start, self.adapter, self.model, self.past = caller, start, adapter, start.model, start.past
        draft = Draft(_call(caller, context, adapter, start), (), context.folder)
        program = places.program_path(adapter.binary, context.project)
        program = real.find(program, draft.call.environ) or program
        resuming = launch.Resuming(adapter, draft, start.past)
        resuming.bring_over(program, float("inf"))
        self.call = call = draft.call
        self.home = None if caller.flags.has("--no-session-persistence") else resuming.home
        self.child = Listening([program, *call.args], relaunch.marked(call.environ, call.args, [program]), call.folder)
        caller.screen.rename(start.session)
        self.lines: deque[bytes] = deque()  # printed, and not yet taken
        self._stderr, self._unfinished = bytearray(), bytearray()
        self.asked: dict[str, Document] = {}  # the caller's requests that it has not answered
        self.asking: set[str] = set()  # its own requests that the caller has not answered
        self._replayed: set[str] = set()
        self._sent: object = None  # the content of its last prompt, which may have a note of ours
        self._as_written: Document = {}
        self.has_answered = False  # so it has got past its start
        self.is_up_to_date = False  # it has had a turn, and missed none since
        self.has_queued_a_turn, self.cost = False, 0.0
        self._is_reset, self._new_session = False, ""

    def prompt(self, message: Document, as_written: Document) -> None:
        self._sent, self._as_written = _content_of(message), as_written
        if self._caller.flags.streams_input:
            self.tell(message)
        elif isinstance(self._sent, str):
            self.child.send(self._sent.encode(errors="replace"), is_last=True)
        else:
            self.child.send(line_of(message), is_last=True)

    def tell(self, message: Document) -> None:
        if message.get("type") == "control_request":
            self.asked[str(message.get("request_id"))] = message
        self.asking.discard(text(message, "response", "request_id"))
        self.child.send(line_of(message))

    def replay(self, request: Document) -> None:
        """The caller has had its answer to this request."""
        self._replayed.add(request_id := messages.new_id())
        self.child.send(line_of({"type": "control_request", "request_id": request_id, "request": request}))

    def listen(self, seconds: float) -> None:
        """Waits for it or for the client to say something."""
        readers, writers = map(self.child.awaited, (selectors.EVENT_READ, selectors.EVENT_WRITE))
        self._caller.client.wait(0 if self.lines else seconds if readers else min(seconds, 0.005), readers, writers)
        for each in self.child.read(0):
            self.hear(*each)

    def hear(self, stream: str, chunk: bytes) -> None:
        if stream != STDOUT:
            self._stderr += chunk
        elif (end := chunk.rfind(b"\n") + 1) == 0:
            self._unfinished += chunk
        else:
            self.lines += (line + b"\n" for line in (bytes(self._unfinished) + chunk[: end - 1]).split(b"\n"))
            self._unfinished = bytearray(chunk[end:])

    def hear_the_rest(self) -> None:
        has_exited = self.child.exit_code is not None
        for each in self.child.drain():
            self.hear(*each)
        if has_exited and self._unfinished:
            self.hear(STDOUT, b"\n")

    def take_stderr(self) -> bytes:
        chunk, self._stderr = bytes(self._stderr), bytearray()
        self._caller.screen.hold_stderr(chunk)
        return chunk

    def take_partials(self) -> list[bytes]:
        """Most lines are these, so they are passed on in bulk. One delta says as much to a transcript as all do."""
        taken = []
        while self.lines and self.lines[0].startswith(_PARTIAL):
            taken.append(self.lines.popleft())
        if taken and self._caller.flags.has(PARTIALS):
            self._caller.screen.pass_partials(b"".join(taken))
        return [*taken[:1], *(each for each in taken[1:] if not each.startswith(_DELTA))]

    def begins_a_turn(self) -> bool:
        """Passes on what it has said between turns, up to the start of a turn that nobody has just asked for."""
        while self.take_partials() or self.lines:
            if self.lines and kind_of((message := messages.message_in(self.lines[0])) or {}) == "init":
                return True
            if self.lines:
                self.pass_on(self.lines.popleft(), message)
        if self.has_answered:
            self.take_stderr()
            self._caller.screen.release_stderr()
        return False

    def pass_on(self, line: bytes, message: Document | None) -> None:
        if text(message, "response", "request_id") in self._replayed:
            self.has_answered = True
            return
        self._note(message or {})
        if message is None or (shown := self._as_the_caller_asked(message)) is message:
            self._caller.screen.pass_on(line, message)
        elif shown:
            self._caller.screen.pass_on(line_of(shown), shown)

    def _as_the_caller_asked(self, message: Document) -> Document | None:
        """Less what comes of our own additions: partial messages, and the note in a prompt. None if nothing is left."""
        if self._start.is_metered and not self._caller.flags.has(PARTIALS):
            if (kind_of(message), message.get("status")) == ("status", "requesting"):
                return None
            if "begun_message_ids" in message:
                return {name: each for name, each in message.items() if name != "begun_message_ids"}
        if message.get("isReplay") and _content_of(message) == self._sent != _content_of(self._as_written):
            return message | {"message": self._as_written["message"]}
        return message

    def new_session(self) -> str:
        """The id of the session that it has begun in place of the conversation's, if it has."""
        new, self._new_session = self._new_session, ""
        return new

    def _note(self, message: Document) -> None:
        controls, screen = self._caller.controls, self._caller.screen
        match kind_of(message):
            case "control_response":
                self.has_answered = True
                request = mapping(self.asked.pop(str(get(message, "response", "request_id")), {}), "request")
                if request and text(message, "response", "subtype") == "success":
                    controls.note(request)
                    self.model = (self._start.has_the_callers_model and controls.model) or self.model
            case "control_request":
                self.asking.add(text(message, "request_id"))
            case "control_cancel_request":
                self.asking.discard(text(message, "request_id"))
            case "conversation_reset":
                self._is_reset = True
            case "init" | "status" as kind:
                controls.note_mode(text(message, "permissionMode"))
                self.has_answered = True
                if kind == "init" and self._is_reset:
                    self._is_reset = False
                    screen.session = self._new_session = text(message, "session_id")
            case "result":
                self.has_queued_a_turn = bool(message.get("queued_turn_count"))
                self.cost = number(message, "total_cost_usd") or self.cost

    def close(self) -> None:
        with self.child:  # a server that the agent was asked to start may stay, if the agent has ended by itself
            self.child.end(spare_daemons=self.child.exit_code is not None)


def _content_of(message: Document) -> object:
    return get(message, "message", "content")


def _call(caller: Caller, context: Context, adapter: Adapter, start: Start) -> Call:
    assert adapter.cli
    flags, own = caller.flags, adapter
    # A job forbids Claude Code to change its model. But a caller that names a model gets what it would have got.
    if flags.has("--model", "--fallback-model"):
        own = adapter._replace(env={name: each for name, each in adapter.env.items() if name not in adapter.cli.env})
    environ = {**own.environment(context.environ), "PWD": str(context.folder)}
    # An adapter's `args` that name the model are a whole command line, and the caller's takes its place.
    args = [] if MODEL_PLACEHOLDER in " ".join(own.own_args) else list(own.expanded(environ).own_args)
    args += [*flags.words(without=_OURS), *_rules(start.denials), *start.args, "--model", start.model]
    args += ["--output-format", STREAM, *([] if flags.has("--verbose") else ["--verbose"])]
    if start.is_metered and not flags.has(PARTIALS):  # only these tell of a reply's output before the next is asked for
        args.append(PARTIALS)
    call = Call(start.model, args, environ, context.folder, declared=adapter.env)
    # It gets no other element's key, unless one of its own MCP servers takes that.
    if withheld := os.environ.keys() - context.environ.keys() - set(adapter.unset):
        with suppress(Unreadable):
            servers = list(adapter.cli.roles.configured(call).servers.values())
            named = {*variables_of(Equipment(servers)), *secrets.REFERENCE.findall(str(caller.controls.standing))}
            return call._replace(environ={name: os.environ[name] for name in withheld & named} | environ)
    return call


def _rules(denied: Denials) -> list[str]:
    rules = [f"Read(/{each})" for each in denied.hidden] + [f"Bash({each})" for each in denied.commands]
    rules += [f"Edit(/{each})" for each in (*denied.hidden, *denied.read_only)]
    return [f"--disallowedTools={each}" for each in rules]


def blames_the_caller(stderr: str, exit_code: int | None) -> bool:
    """Whether Claude Code has refused the command line. No other element may then run it."""
    is_broken = matching_rule(BROKEN_INSTALL, stderr) or "native binary" in stderr
    return exit_code == 1 and bool(re.search(r"^([Ee]rror: |--[a-z])", stderr, re.M)) and not is_broken


class Stretch:
    """What a process does for one attempt. For a script that is its whole life, and for an SDK it ends at a result."""

    def __init__(self, process: Process, *, ends_at_a_result: bool, is_prompted: bool) -> None:
        self._process = process
        self._ends_at_a_result, self._is_prompted = ends_at_a_result, is_prompted
        self.result: Document | None = None
        self.is_over = False
        self._stderr = bytearray()

    def watched(
        self, context: Context, prompt: str, deadline: float, has_fallback: Callable[[Verdict], bool]
    ) -> Generator[Sign, None, Ending]:
        process, adapter = self._process, self._process.adapter
        assert adapter.cli
        assert adapter.cli.session_file
        yield Started(process.child.mark, process.home)
        transcript, file = Transcript(adapter, prompt), SessionFile(partial(adapter.cli.session_file, process.call))
        transcript.hides_its_stream = PARTIALS not in process.call.args
        ending = yield from Watch(context, self, transcript, file, has_fallback).until_over(deadline)
        if (
            ending.exit_code is None
            and not context.stop.signal
            and text(self.result, "terminal_reason").startswith("aborted")
        ):
            self.result = None  # we have ended it, and it has taken that for its caller's wish
        ending = yield from launch.reported(
            context, adapter, process.call, transcript, self._placed(ending, transcript)
        )
        as_given = adapter._replace(args=process.call.args)
        accounts = {
            each.account(process.model, process.call.environ, context.folder)[:3] for each in (adapter, as_given)
        }
        # Health knows the element by the account that it would have without the caller's flags.
        return (
            ending._replace(verdict=replace(ending.verdict, private=True))
            if len(accounts) > 1 and ending.verdict.fails_over
            else ending
        )

    def _placed(self, ending: Ending, transcript: Transcript) -> Ending:
        """The caller's hooks, interrupts and mistakes end a turn in ways that are no reason to try another element."""
        process, verdict, reason = self._process, ending.verdict, text(self.result, "terminal_reason")
        if process.home and is_an_id(transcript.session):
            ending = ending._replace(session=PastSession(transcript.session, process.home))
        if ending.cut_short or verdict.kind == OK:
            return ending
        if self._has_lost_its_session(verdict, transcript) and process.past:
            return ending._replace(verdict=launch.failed(verdict.message), lost_session=process.past.id, session=None)
        if reason.startswith("aborted"):
            return ending._replace(verdict=Verdict(TASK_FAILED, message="interrupted"), cut_short=INTERRUPTED)
        if self.is_over and reason == "completed" and transcript.output.reader.subagents and not verdict.certain:
            return ending._replace(verdict=Verdict(OK))  # they go on, and it will take another turn when they end
        is_deliberate = not verdict.certain and reason not in ("", "api_error", "model_error")
        is_refused = verdict.kind == LAUNCH_FAILED and blames_the_caller(
            self._stderr.decode(errors="replace"), ending.exit_code
        )
        if is_deliberate or (is_refused and not transcript.output.opened):
            return ending._replace(verdict=Verdict(TASK_FAILED, message=verdict.message))
        return ending

    def _has_lost_its_session(self, verdict: Verdict, transcript: Transcript) -> bool:
        sessions = self._process.adapter.sessions()
        is_told = sessions and re.search(f"{launch.HISTORY_REFUSED}|{sessions.not_found}", verdict.message)
        return bool(is_told) and not transcript.has_progressed

    # --- As `Watch` sees it ---

    @property
    def pid(self) -> int:
        return self._process.child.pid

    @property
    def exit_code(self) -> int | None:
        return int(bool(get(self.result, "is_error"))) if self.is_over else self._process.child.exit_code

    def read(self, timeout: float) -> Iterator[tuple[str, bytes]]:
        self._process.listen(timeout)
        return self._take()

    def drain(self) -> Iterator[tuple[str, bytes]]:
        self._process.hear_the_rest()
        return self._take()

    def end(self, *, spare_daemons: bool) -> None:
        if not self.is_over:
            self._process.child.end(spare_daemons=spare_daemons)

    def ending(self, first_signal: int, grace: float, *, tools_last: bool) -> Iterator[tuple[str, bytes]]:
        for each in self._process.child.ending(first_signal, grace, tools_last=tools_last):
            self._process.hear(*each)
            yield from self._take()

    def _take(self) -> Iterator[tuple[str, bytes]]:
        process, taken = self._process, []
        if chunk := process.take_stderr():
            self._stderr += chunk[: _MOST_OF_STDERR - len(self._stderr)]
            yield "stderr", chunk
        while process.lines and not self.is_over:
            if partials := process.take_partials():
                taken += partials
                continue
            taken.append(line := process.lines.popleft())
            process.pass_on(line, message := messages.message_in(line))
            if message and message.get("type") == "result":
                is_its_own_turn = text(message, "origin", "kind") not in ("", "human")
                self.result = message
                self.is_over = self._ends_at_a_result and not (self._is_prompted and is_its_own_turn)
        if taken:
            yield STDOUT, b"".join(taken)
