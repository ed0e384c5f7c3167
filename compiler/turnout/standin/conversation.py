"""One call of `turnout-claude`: a script's one turn, or an SDK's turns and all that it says between them."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from turnout.agents.cli import Lost, PastSession
from turnout.agents.fields import Document
from turnout.attempt.context import Context
from turnout.base import awake
from turnout.errors import ConfigError
from turnout.jobs import handoff, keys
from turnout.records.results import Outcome, RunResult
from turnout.standin import chain, ending, messages, sessions
from turnout.standin.caller import Caller
from turnout.standin.chain import Choice, is_claude
from turnout.standin.claude import Process, blames_the_caller
from turnout.standin.client import Client, piped_prompt
from turnout.standin.controls import Controls
from turnout.standin.flags import Flags
from turnout.standin.keeper import Keeper
from turnout.standin.messages import Prompt
from turnout.standin.real import NotOurs, remark
from turnout.standin.requests import Requests
from turnout.standin.screen import Screen
from turnout.standin.sessions import Exchange, Session
from turnout.standin.turn import Turn

_TICK_SECONDS = 0.25
_WOKEN = "Go on: something that you had left running in the background has ended."


def converse(flags: Flags) -> int:
    """Returns the exit code. Raises NotOurs, before it has read or written anything that Claude Code would need."""
    choice, folder = chain.choose(), Path.cwd()
    try:
        session = sessions.session_of(flags, choice, folder)
    except sessions.InUse as error:
        remark(str(error))
        return 1
    prompt = None if flags.streams_input else _prompt_of_a_script(flags)
    client = Client(streams=flags.streams_input)
    caller = Caller(flags, folder, client, Controls(flags, session.bound), Screen(flags, client.write, session.id))
    with awake.skipping_suspensions(), closing(Conversation(caller, choice, session)) as conversation:
        code = conversation.turn(prompt) if prompt else conversation.serve()
    return code or int(client.lost_output)


def _prompt_of_a_script(flags: Flags) -> Prompt:
    given = "\n".join(filter(None, [os.fsencode(flags.prompt).decode(errors="replace"), piped_prompt()]))
    if not (words := given if given.strip() else flags.possible_prompt):
        raise NotOurs("Error: Input must be provided either through stdin or as a prompt argument when using --print")
    return Prompt(Prompt.of(messages.user(words)).words, messages.user(given))


class Conversation:
    def __init__(self, caller: Caller, choice: Choice, session: Session) -> None:
        self._caller, self._keeper, self._requests = caller, Keeper(caller, session), Requests(caller, choice)
        self._exit_code = 0
        self._asides: list[str] = []  # what the user has said that is no turn of the job
        self._exchanges = list(session.earlier)  # for a job that has no record of them

    def close(self) -> None:
        if self._keeper.claude:
            self._keeper.claude.close()
        self._caller.screen.close()
        self._caller.client.finish()

    def serve(self) -> int:
        """An SDK's conversation, until its stdin has ended and all is answered."""
        client = self._caller.client
        while not client.must_end():
            claude = self._keeper.claude
            if claude and claude.begins_a_turn():
                self._exit_code = self.turn(None)
            elif client.inbox:
                self._take(client.inbox.popleft())
            elif claude:
                self._listen_to(claude)
            elif client.has_ended:
                return self._exit_code
            else:
                client.wait(_TICK_SECONDS)
        if client.fault:
            remark(client.fault)
        return 1 if client.fault else 128 + client.signal

    def turn(self, prompt: Prompt | None) -> int:
        """With no prompt, Claude Code has begun the turn by itself. Returns the exit code, should it be the last."""
        keeper, has_begun = self._keeper, prompt is None
        waiting, keeper.forwarded = [each.words for each in keeper.forwarded], []
        self._asides += [] if has_begun else waiting  # then it took them into its last turn
        prompt = prompt or Prompt.of(messages.user("\n".join(waiting) or _WOKEN))
        turn = Turn(self._caller, keeper, self._requests, prompt, has_begun=has_begun)
        if prompt.message.get("shouldQuery") is False and not keeper.claude:
            self._asides.append(prompt.words)
            return turn.end(RunResult(Outcome.OK, "", ()))
        record = self._requests.record(keeper.session.job_id)
        result = turn.take(record, prompt.words + _earlier([] if record else self._exchanges, self._asides))
        code = turn.end(result)
        if result.job_id:
            self._exchanges.append((prompt.words + _earlier([], self._asides), result.answer))
            self._asides, keeper.session = [], keeper.session._replace(job_id=result.job_id)
        if keeper.claude and (new := keeper.claude.new_session()):  # as after /clear, which also begins a new job
            self._exchanges, keeper.session, self._caller.controls.lasting = [], Session(new), ""
        return code

    def _take(self, message: Document) -> None:
        keeper = self._keeper
        if message.get("type") == "user" and not (keeper.claude and keeper.claude.has_queued_a_turn):
            self._exit_code = self.turn(Prompt.of(message))
            return
        if message.get("type") == "control_request" and not keeper.claude:
            with suppress(ConfigError, Lost, OSError, ValueError):  # the next turn will deal with that
                self._wake_claude()
        keeper.take(message)

    def _wake_claude(self) -> None:
        """Starts it to answer a request, if it would get the next turn. That asks the model nothing."""
        requests, folder, session = self._requests, self._caller.folder, self._keeper.session
        terms = requests.terms(_WOKEN, session.id)
        assert terms.request.source
        dispatcher = requests.dispatchers.open(terms.request.source).in_folder(folder)
        route = chain.next_route(dispatcher, requests.choice.role, terms.unfit)
        if not (route and is_claude(adapter := terms.adapters[str(route.adapter)])):
            return
        context = Context(requests.choice.project, folder, dispatcher.table.settings, terms.role)
        environ = keys.environ_for(context, dispatcher.table, requests.choice.role, adapter, route.model)
        own = (record := requests.record(session.job_id)) and handoff.own_session(record, terms, route)
        past = PastSession(str(own.session_id), str(own.session_home)) if own else None
        self._keeper.start(replace(context, environ=environ), terms, adapter, str(route.model), past)

    def _listen_to(self, claude: Process) -> None:
        client = self._caller.client
        if client.has_ended:
            claude.child.send(b"", is_last=True)
        if (code := claude.child.exit_code) is None:
            claude.listen(_TICK_SECONDS)
            return
        claude.hear_the_rest()
        if claude.begins_a_turn():
            return
        is_refused = blames_the_caller(claude.take_stderr().decode(errors="replace"), code)
        if is_refused or (claude.has_answered and client.has_ended):
            claude.asked.clear()
            client.hear_no_more()
            self._caller.screen.release()
            self._exit_code = ending.as_a_shell_gives_it(code) or (0 if claude.is_up_to_date else self._exit_code)
        if not claude.has_queued_a_turn:
            self._asides += [each.words for each in self._keeper.forwarded]
            self._keeper.forwarded.clear()
        self._keeper.dismiss()


def _earlier(exchanges: Sequence[Exchange], asides: Sequence[str]) -> str:
    """What the job's record lacks of the conversation."""
    parts = [f"The user wrote:\n{prompt}\n\nThe answer was:\n{answer}" for prompt, answer in exchanges]
    parts += [f"The user also wrote:\n{each}" for each in asides]
    return "\n\n".join(["\n\n---\nNote: this came earlier in the conversation.", *parts]) if parts else ""
