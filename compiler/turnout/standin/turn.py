"""One message of the user's, as a turn of the conversation's job.

The job's loop decides everything about failover. This starts the agent that it has chosen, shows the caller what that
does, and attends to the caller meanwhile.
"""

import signal
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from turnout.agents.adapters import Adapter
from turnout.agents.cli import Lost, PastSession
from turnout.agents.events import ToolCall, ToolResult
from turnout.agents.failures import OK, TASK_FAILED, Verdict
from turnout.agents.fields import text
from turnout.attempt import launch
from turnout.attempt.context import INTERRUPTED, Context, Ending, Running, Sign, Stop
from turnout.base import descriptors
from turnout.errors import ConfigError, TurnoutError
from turnout.jobs import run
from turnout.jobs.terms import Terms
from turnout.records.record import Ended, Record
from turnout.records.results import Outcome, RunResult
from turnout.standin import ending, messages, powers
from turnout.standin.caller import Caller
from turnout.standin.chain import is_claude
from turnout.standin.claude import Stretch
from turnout.standin.ending import Share, Tally
from turnout.standin.fallback import Translator, tools_of
from turnout.standin.flags import PARTIALS
from turnout.standin.keeper import Keeper
from turnout.standin.messages import Prompt
from turnout.standin.real import remark
from turnout.standin.requests import Requests

Signs = Generator[Sign, None, Ending]


class _Order(NamedTuple):
    """What the loop asks of an attempt. These are the arguments of `attempt.launch.launch`."""

    context: Context
    adapter: Adapter
    model: str
    prompt: str
    deadline: float
    resume: PastSession | None
    has_fallback: Callable[[Verdict], bool]
    note: str


class Turn:
    """It `has_begun` if Claude Code is at work on it already, as on a message that it had queued."""

    _terms: Terms

    def __init__(self, caller: Caller, keeper: Keeper, requests: Requests, prompt: Prompt, *, has_begun: bool) -> None:
        self._caller, self._keeper, self._requests = caller, keeper, requests
        self._prompt, self._has_begun, self._tally = prompt, has_begun, Tally(time.monotonic())
        self._stop, self._changes, self._is_interrupted = Stop(), 0, False
        self._stretch: Stretch | None = None
        caller.controls.note_prompt(prompt)
        caller.screen.begin_turn()

    def take(self, record: Record | None, words: str) -> RunResult:
        """If the caller changes the agent's powers meanwhile, the job is stopped and resumed under the new ones."""
        try:
            result = self._run(record, words)
            while self._was_outdated(result) and (record := self._requests.record(result.job_id)):
                result = self._run(record, None)
        except TurnoutError as error:
            return RunResult(Outcome.TASK_FAILED, "", (), str(error))
        return result

    def end(self, result: RunResult) -> int:
        """Says the result. Returns the exit code, should this turn be the last."""
        (_, _, client, controls, screen), tally, claude = self._caller, self._tally, self._keeper.claude
        totals = ending.totals(result, tally, time.monotonic())
        if ending.is_claudes_to_end(result, tally):
            screen.release(totals if len(tally.shares) > 1 else None)
            if tally.shares[-1].result is None:  # it has exited, and so would its caller have found it
                client.hear_no_more()
            if (code := result.attempts[-1].exit_code) is None:
                code = claude.child.exit_code if claude and client.signal else int(not result.ok)
            return ending.as_a_shell_gives_it(code or 0)
        if tally.shares or self._has_begun or client.signal:
            self._keeper.dismiss()
        elif claude:
            claude.is_up_to_date = False
        screen.withhold()
        if client.signal not in (0, signal.SIGINT):
            return 128 + client.signal
        if result.outcome == Outcome.INTERRUPTED and self._stop.signal and not (client.signal or self._is_interrupted):
            remark(f"turnout-claude: job {result.job_id} was stopped. To go on, resume its session.")
        self._open(controls.model or self._requests.choice.elements[0][1], [], [])
        if uuid := text(self._prompt.message, "uuid"):
            totals |= {"user_message_uuid": uuid, "user_message_uuids": [uuid]}
        queued = sum(each.get("type") == "user" for each in client.inbox)
        has_failed = ending.say_the_end(screen, result, tally, totals | {"queued_turn_count": queued})
        screen.say_progress(self._prompt.message, "completed")
        if not queued:
            screen.say_state("idle")
        return 128 + client.signal if client.signal else int(has_failed)

    def _run(self, record: Record | None, words: str | None) -> RunResult:
        self._stop, self._changes = self._caller.client.new_stop(), self._caller.controls.changes
        with closing(self._events(record, words)) as events:
            while not isinstance(event := next(events), RunResult):
                if isinstance(event, Ended) and event.ending.verdict.kind != OK:
                    self._stop_if_asked()
        self._tally.attempts += event.attempts
        return event

    def _events(self, record: Record | None, words: str | None) -> run.Events:
        self._terms = terms = self._requests.terms(words or self._prompt.words, self._keeper.session.id)
        self._requests.explain(terms)
        request, source, dispatchers = terms.request, terms.request.source, self._requests.dispatchers
        assert source
        countdown = run.Countdown(terms.limits.timeout_seconds, self._stop, self._while_in_line)
        host = run.Host(source, dispatchers.open(source), dispatchers.open, countdown, launch=self._launch)
        if record is None:
            return run.start(host, request)
        record.request = record.request._replace(source=source)  # each call names its own chain and model
        return run.resume(host, record, request.options, words)

    def _was_outdated(self, result: RunResult) -> bool:
        was_asked = self._is_interrupted or self._caller.client.signal
        has_changed = self._changes != self._caller.controls.changes
        return bool(result.outcome == Outcome.INTERRUPTED and self._stop.signal and has_changed and not was_asked)

    def _stop_if_asked(self) -> None:
        """Claude Code takes an interrupt or a new mode by itself. Another CLI can only be stopped, or not started."""
        if self._is_interrupted or self._changes != self._caller.controls.changes:
            self._stop.signal = self._stop.signal or signal.SIGTERM

    def _while_in_line(self) -> None:
        """No agent is at work, so only an interrupt is taken now. Another message might set one to work."""
        client = self._caller.client
        client.must_end()
        client.wait(0)
        for message in [each for each in client.inbox if text(each, "request", "subtype") == "interrupt"]:
            client.inbox.remove(message)
            self._is_interrupted = True
            self._keeper.take(message)
        self._stop_if_asked()

    def _meanwhile(self) -> bool:
        """Attends to the caller during an attempt. Returns whether the agent is waiting for it."""
        client, claude = self._caller.client, self._keeper.claude
        client.must_end()
        if self._stretch and self._stretch.exit_code is not None:
            return False  # what comes now is for the next attempt, or the next turn
        client.wait(0)
        for _ in range(len(client.inbox)):
            if (message := client.inbox.popleft()).get("type") == "user" and not claude:
                client.inbox.append(message)
            else:
                self._is_interrupted |= text(message, "request", "subtype") == "interrupt"
                self._keeper.take(message)
        if not claude:
            self._stop_if_asked()
        elif client.has_ended and not client.fault:
            claude.child.send(b"", is_last=True)
        return bool(claude and claude.asking)

    def _open(self, model: str, tools: list[str], servers: list[str]) -> None:
        """What Claude Code says before it asks the model. The screen leaves out what has been said."""
        (flags, folder, _, controls, screen), message = self._caller, self._prompt.message
        screen.say_state("running")
        screen.say_progress(message, "queued", "started")
        screen.say(messages.init(str(folder), model, controls.mode or powers.DEFAULT, tools, servers))
        if flags.has("--replay-user-messages"):
            screen.say({"parent_tool_use_id": None, **message, "isReplay": True})

    # --- Attempts ---

    def _launch(self, *given: Any, **named: Any) -> Running:
        order, claude, shares = _Order(*given, **named), self._keeper.claude, self._tally.shares
        order = order._replace(context=replace(order.context, meanwhile=self._meanwhile))
        is_chosen = claude and (claude.adapter.name, claude.model) == (order.adapter.name, order.model)
        if shares or not (claude and is_chosen and (self._has_begun or claude.child.exit_code is None)):
            self._keeper.dismiss()
            self._has_begun = False
        if shares:
            self._caller.screen.begin_another_attempt()
        shares.append(Share(is_claude(order.adapter)))
        self._stretch = None
        return Running(self._counted(self._on_claude(order) if shares[-1].is_claudes else self._on_another(order)))

    def _on_claude(self, order: _Order) -> Signs:
        context, adapter, past, words = order.context, order.adapter, order.resume, order.prompt + order.note
        note = words.removeprefix(self._prompt.words)
        try:
            rounds, keeper = self._tally.rounds, self._keeper
            in_blocks = bool(self._prompt.is_a_command and order.prompt and note)
            claude = keeper.claude or keeper.start(
                context, self._terms, adapter, order.model, past, rounds, in_blocks=in_blocks
            )
        except Lost as reason:
            return Ending(launch.failed(str(reason)), lost_session=past.id if past else None)
        except (ConfigError, OSError, ValueError) as error:
            descriptors.raise_if_out(error)
            return launch.not_launched(context, adapter, error)
        streams = self._caller.flags.streams_input
        self._stretch = stretch = Stretch(claude, ends_at_a_result=streams, is_prompted=not self._has_begun)
        note = "" if claude.is_up_to_date or self._has_begun else note
        if not self._has_begun:
            claude.prompt(
                self._prompt.with_a_note(note) if order.prompt else self._prompt.replaced_by(words),
                self._prompt.message,
            )
        claude.is_up_to_date = not (
            in_blocks and note
        )  # it may answer a command by itself, and no model reads the note
        self._meanwhile()
        found = yield from stretch.watched(context, words, order.deadline, order.has_fallback)
        self._tally.shares[-1].result = stretch.result
        if found.lost_session and past is None:  # the caller named that session, so no other would do
            return found._replace(verdict=Verdict(TASK_FAILED, message=found.verdict.message), lost_session=None)
        return found

    def _on_another(self, order: _Order) -> Signs:
        self._meanwhile()
        if self._stop.signal:
            return Ending(Verdict(TASK_FAILED, message="interrupted"), cut_short=INTERRUPTED)
        flags, _, _, controls, screen = self._caller
        self._requests.warn_of_less(order.adapter.name)
        controls.servers = servers = [each.name for each in order.context.equipment.servers]
        self._open(order.model, tools_of(order.context.role), servers)
        translator = Translator(screen.say, order.model, servers, partials=flags.has(PARTIALS))
        self._tally.shares[-1].denials = translator.denials
        with closing(running := launch.launch(*order)):
            for sign in running:
                translator.take(sign)
                yield sign
        found = running.ending
        translator.finish(found.answer if found.verdict.kind == OK else "")
        if limit := self._tally.reached_the_limit:
            return found._replace(verdict=Verdict(TASK_FAILED, message=f"Reached max turns ({limit})"), cut_short=None)
        return found

    def _counted(self, signs: Signs) -> Signs:
        """Counts the rounds of tool calls. Another CLI is stopped at the end of the last that --max-turns allows."""
        tally, open_calls = self._tally, set[str]()
        limit = 0 if tally.shares[-1].is_claudes else powers.turn_limit(self._caller.flags)
        with closing(running := Running(signs)):
            for sign in running:
                if isinstance(sign, ToolCall):
                    tally.rounds += not open_calls
                    open_calls.add(sign.id)
                elif isinstance(sign, ToolResult):
                    open_calls.discard(sign.id)
                if limit and isinstance(sign, ToolCall | ToolResult) and tally.rounds - bool(open_calls) >= limit:
                    tally.reached_the_limit, self._stop.signal = limit, self._stop.signal or signal.SIGTERM
                yield sign
        return running.ending
