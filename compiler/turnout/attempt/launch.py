"""One launch of one agent."""

import re
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from turnout.agents.adapters import Adapter
from turnout.agents.cli import Call, Release, Rewrite
from turnout.agents.delivery import deliver
from turnout.agents.failures import LAUNCH_FAILED, TASK_FAILED, Verdict
from turnout.agents.models import leaves_the_choice
from turnout.agents.prepare import prepare
from turnout.agents.sessions import Lost, PastSession
from turnout.attempt import own_trouble, scratch
from turnout.attempt.classify import redacted, within_project
from turnout.attempt.context import Context, Ending, Notice, Running, Sign, Started
from turnout.attempt.resuming import Resuming, failed
from turnout.attempt.session_file import SessionFile
from turnout.attempt.transcript import Transcript
from turnout.attempt.watch import Watch
from turnout.attempt.windows import with_exact_reset
from turnout.base import places, secrets
from turnout.base.process import Child
from turnout.errors import ConfigError
from turnout.health import release
from turnout.table.settings import FULL


def launch(
    context: Context,
    adapter: Adapter,
    model: str | None,
    prompt: str,
    deadline: float,
    resume: PastSession | None = None,
    has_fallback: Callable[[Verdict], bool] = lambda _: True,
) -> Running:
    """`deadline` is on the clock of `awake`. With `resume`, the prompt is the next one of that session.

    `has_fallback` says whether the job would go on if the attempt were ended now. If not, the CLI is left to retry.
    """
    model = None if leaves_the_choice(adapter.cli, model) else model
    start = partial(_launch, context, adapter, model, prompt, deadline, has_fallback, resume)

    def signs() -> Generator[Sign, None, Ending]:
        try:
            try:
                return (yield from start(()))
            except _MayBeRewritten as suspicion:
                return (yield from start(suspicion.release))
        except Lost as reason:
            return Ending(
                replace(failed(str(reason)), observed_at=context.clock()), lost_session=resume.id if resume else None
            )

    return Running(signs())


class _MayBeRewritten(Exception):
    """A program whose files do not tell its release has refused to start in the usual way, and has done no work."""

    def __init__(self, rewrite: Rewrite) -> None:
        self.release = rewrite.release


def _launch(
    context: Context,
    adapter: Adapter,
    model: str | None,
    prompt: str,
    deadline: float,
    has_fallback: Callable[[Verdict], bool],
    past: PastSession | None,
    known: Release,
) -> Generator[Sign, None, Ending]:
    with ExitStack() as cleanup:
        try:
            environ = {**adapter.environment(context.environ), "PWD": str(context.folder)}
            program = places.program_path(adapter.binary, context.project)
            known = known or (release.installed(adapter.cli, program, environ) if adapter.cli else ())
            rewrite = adapter.cli.rewrite if adapter.cli and not known else None
            call = Call(model or "", (), environ, context.folder, known)
            draft = prepare(adapter, context.role, context.primary, call, scratch.new_path())
            resuming = Resuming(adapter, draft, past)
            prompt = draft.prompt(prompt)
            stdin, call = deliver(adapter, draft, prompt), draft.call
            cleanup.enter_context(scratch.holding(draft.scratch, draft.files))
            session_file = adapter.speaks.session_file if adapter.speaks else None
            session = SessionFile(partial(session_file, call)) if session_file else None
            argv = [program, *call.args]
            try:
                resuming.bring_over(program, deadline)
            except Lost as reason:
                raise (_MayBeRewritten(rewrite) if rewrite else reason) from None
            child = Child(argv, call.environ, context.folder, stdin, draft.scratch if draft.files else None)
        except (ConfigError, OSError, ValueError) as error:
            return _not_launched(context, adapter, error)
        with child:
            yield Started(child.mark, resuming.home)
            yield from map(Notice, draft.notes)
            transcript = Transcript(adapter, prompt)
            transcript.output.reader.answer_is_checked = context.role.output_schema is not None
            transcript.output.reader.given_session = resuming.given_id
            if own_trouble.passes_the_chains_model(context, adapter, call):
                transcript.output.reader.given_model = call.model
            watched = Running(Watch(context, child, transcript, session, has_fallback).until_over(deadline))
            yield from map(resuming.checked, watched)
            ending = resuming.concluded(watched.ending, transcript)
    output = transcript.output
    if rewrite and not output.opened and re.search(rewrite.rejection, "\n".join(output.first_of_stderr)):
        raise _MayBeRewritten(rewrite)
    if transcript.answer_was_cut:
        yield Notice("the answer is longer than 4 MiB, and only its end was kept; --raw passes on all of it")
    hidden = secrets.marking_references({**context.environ, **environ}, adapter.env.values())
    used, changed = (secrets.redact(each, hidden)[:200] for each in (transcript.model, transcript.changed_model))
    if changed:
        yield Notice(f"{adapter.name} switched from {model or 'its default'} to the model {changed}")
    verdict = replace(within_project(ending.verdict, context.folder), observed_at=context.clock())
    verdict = with_exact_reset(verdict, transcript.headroom, model or "", context.clock())
    if verdict.kind == LAUNCH_FAILED:
        needs_no_sandbox = any(each.level == FULL for each in context.settings.roles.values())
        others_can_start = needs_no_sandbox and transcript.output.reader.sandbox_is_broken
        is_own = others_can_start or own_trouble.kept_it_from_starting(context, adapter, prompt, verdict.message)
    else:
        is_own = own_trouble.asked_for_another_model(context, adapter, call, verdict)
    if is_own:
        verdict = replace(verdict, private=True)
    return ending._replace(
        verdict=redacted(verdict, hidden),
        answer=transcript.answer,
        model=used,
        provider_answered=transcript.has_progressed,
        headroom=transcript.headroom,
    )


def _not_launched(context: Context, adapter: Adapter, error: Exception) -> Ending:
    """Only a fault of the program itself says anything about other jobs."""
    culprit, reason = (error.filename, error.strerror) if isinstance(error, OSError) else (None, None)
    if culprit == context.folder:
        return Ending(Verdict(TASK_FAILED, message=f"cannot enter its folder {context.folder}: {reason}"))
    message = f"{adapter.binary}: {reason}" if reason else str(error)
    return Ending(Verdict(LAUNCH_FAILED, message=message, observed_at=context.clock(), private=not culprit))
