"""Keeps Claude Code's process from one turn to the next, with its MCP servers and background tasks.

It is ended only when another element takes over. A later one is told all that the caller has set up so far.
"""

from collections.abc import Iterator
from contextlib import suppress

from turnout.agents.adapters import Adapter
from turnout.agents.cli import PastSession
from turnout.agents.fields import Document
from turnout.attempt.context import Context
from turnout.jobs.terms import Terms
from turnout.standin import messages
from turnout.standin.caller import Caller
from turnout.standin.claude import Process, Start
from turnout.standin.flags import STREAM
from turnout.standin.messages import Prompt
from turnout.standin.sessions import Session


class Keeper:
    def __init__(self, caller: Caller, session: Session) -> None:
        self._caller, self.session = caller, session
        self.claude: Process | None = None
        self.forwarded: list[Prompt] = []  # Claude Code may take these into the running turn, or begin another
        self._spent = 0.0  # in dollars, by the processes that have ended

    def start(
        self,
        context: Context,
        terms: Terms,
        adapter: Adapter,
        model: str,
        past: PastSession | None,
        rounds: int = 0,
        *,
        in_blocks: bool = False,
    ) -> Process:
        """`rounds` is how many the turn has had, and `in_blocks` is for its prompt. Raises what `Process` does."""
        session, args = self.session, []
        if past:
            own = past.id
        elif session.is_only_known_to_claude:
            past, args = session.past, list(session.selectors)
            own = past.id if past and "--fork-session" not in args else ""
        else:
            own = session.id if session.is_unused else messages.new_id()
            args = ["--session-id", own]
        first = terms.elements[0][0].name
        # The first account's settings may deny something that this account's do not.
        denials = terms.equipment[adapter.name].denials.minus(terms.equipment[first].denials)
        args, is_metered = [*args, *self._what_is_left(rounds)], bool(terms.standing_budget or adapter.daily_usd)
        if in_blocks and not self._caller.flags.streams_input:
            args += ["--input-format", STREAM]
        start = Start(model, own, past, args, denials, adapter.name == first, is_metered)
        self.claude, self.session = Process(self._caller, context, adapter, start), session._replace(is_unused=False)
        for request in self._caller.controls.standing:
            self.claude.replay(request)
        return self.claude

    def take(self, message: Document) -> None:
        """A message of the caller's that begins no turn. With no Claude Code, only a request gets an answer."""
        if self.claude:
            self.claude.tell(message)
            if message.get("type") == "user":
                self.forwarded.append(prompt := Prompt.of(message))
                self._caller.controls.note_prompt(prompt)
        elif message.get("type") == "control_request":
            self._caller.screen.say(self._caller.controls.answer(message))

    def dismiss(self) -> None:
        """Ends Claude Code. What it was asked and has not answered falls to us, or to the next turn."""
        if not (claude := self.claude):
            return
        self.claude, self._spent, screen = None, self._spent + claude.cost, self._caller.screen
        claude.close()
        screen.withhold()
        self._caller.client.inbox.extendleft(each.message for each in reversed(self.forwarded))
        self.forwarded.clear()
        for request_id in claude.asking:
            screen.say({"type": "control_cancel_request", "request_id": request_id})
        for request in claude.asked.values():
            self.take(request)

    def _what_is_left(self, rounds: int) -> Iterator[str]:
        """A new process would begin the caller's limits afresh. Of a flag that is given twice, the last counts."""
        flags = self._caller.flags
        with suppress(ValueError):
            if self._spent:
                yield f"--max-budget-usd={max(float(flags.value('--max-budget-usd')) - self._spent, 1e-6):f}"
        with suppress(ValueError):
            if rounds and int(flags.value("--max-turns")) and not flags.streams_input:
                yield f"--max-turns={max(int(flags.value('--max-turns')) - rounds, 1)}"
