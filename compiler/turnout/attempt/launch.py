"""One launch of one agent, in a new session of its CLI or in one that it resumes."""

import os
import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from turnout.agents.adapters import Adapter
from turnout.agents.cli import (
    MODEL_PLACEHOLDER,
    Call,
    Copy,
    Draft,
    Lost,
    PastSession,
    Release,
    Rewrite,
    Transfer,
    is_an_id,
)
from turnout.agents.events import Session
from turnout.agents.failures import LAUNCH_FAILED, MODEL, MODEL_UNAVAILABLE, OK, TASK_FAILED, Verdict
from turnout.agents.models import leaves_the_choice
from turnout.agents.prepare import Surroundings, deliver, prepare, whole_prompt
from turnout.agents.rules import matching_rule
from turnout.agents.rules.common import REJECTED_FLAG
from turnout.attempt.classify import redacted, within_project
from turnout.attempt.context import Context, Ending, Notice, Running, Sign, Started, Stop, with_exact_reset
from turnout.attempt.transcript import Transcript
from turnout.attempt.watch import SessionFile, Watch
from turnout.base import awake, descriptors, places, relaunch, secrets
from turnout.base.process import Child, ask, print_into
from turnout.errors import ConfigError
from turnout.health import checks
from turnout.table.settings import FULL


def launch(
    context: Context,
    adapter: Adapter,
    model: str | None,
    prompt: str,
    deadline: float,
    resume: PastSession | None = None,
    has_fallback: Callable[[Verdict], bool] = lambda _: True,
    note: str = "",
) -> Running:
    """`deadline` is on the clock of `awake`. With `resume`, the prompt is the next one of that session.

    `note` follows the prompt. It is kept apart, so that it is not taken for the arguments of a slash command.
    `has_fallback` says whether the job would go on if the attempt were ended now. If not, the CLI is left to retry.
    """
    model = None if leaves_the_choice(adapter.cli, model) else model
    start = partial(_launch, context, adapter, model, prompt, note, deadline, has_fallback, resume)

    def signs() -> Generator[Sign, None, Ending]:
        try:
            try:
                return (yield from start(()))
            except _MayBeRewritten as suspicion:
                return (yield from start(suspicion.release))
        except Lost as reason:
            descriptors.raise_if_out(reason)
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
    note: str,
    deadline: float,
    has_fallback: Callable[[Verdict], bool],
    past: PastSession | None,
    known: Release,
) -> Generator[Sign, None, Ending]:
    with ExitStack() as cleanup:
        try:
            environ = {**adapter.environment(context.environ), "PWD": str(context.folder)}
            program = places.program_path(adapter.binary, context.project)
            known = known or (checks.installed(adapter.cli, program, environ) if adapter.cli else ())
            rewrite = adapter.cli.rewrite if adapter.cli and not known else None
            exit_code_of = partial(_exit_code_of, program, environ, context.folder)
            call = Call(model or "", (), environ, context.folder, known, program=program, exit_code_of=exit_code_of)
            call = call._replace(unchanged_files=partial(_unchanged_files, environ, context.folder))
            draft = prepare(adapter, context.role, context.primary, call, _scratch_path(), context.equipment)
            resuming = Resuming(adapter, draft, past)
            around = Surroundings(context.primary, context.environ, partial(_output_of, context, draft, deadline))
            prompt = whole_prompt(adapter, context.role, draft, prompt, note, around)
            stdin, call = deliver(adapter, draft, prompt), draft.call
            cleanup.enter_context(_holding(draft.scratch, draft.files, draft.links))
            session_file = adapter.speaks.session_file if adapter.speaks else None
            session = SessionFile(partial(session_file, call)) if session_file else None
            argv = [program, *call.args]
            _try_its_servers(adapter, draft, deadline, context.stop)
            try:
                resuming.bring_over(program, deadline)
            except Lost as reason:
                raise (_MayBeRewritten(rewrite) if rewrite else reason) from None
            scratch = draft.scratch if draft.files else None
            child = Child(argv, relaunch.marked(call.environ, call.args), context.folder, stdin, scratch)
        except (ConfigError, OSError, ValueError) as error:
            descriptors.raise_if_out(error)
            return not_launched(context, adapter, error)
        with child:
            yield Started(child.mark, resuming.home)
            yield from map(Notice, draft.notes)
            transcript = Transcript(adapter, prompt)
            transcript.output.reader.answer_is_checked = context.role.output_schema is not None
            transcript.output.reader.given_session = resuming.given_id
            transcript.output.reader.awaited = draft.awaited
            if passes_the_chains_model(context, adapter, call):
                transcript.output.reader.given_model = call.model
            watched = Running(Watch(context, child, transcript, session, has_fallback).until_over(deadline))
            yield from map(resuming.checked, watched)
            ending = resuming.concluded(watched.ending, transcript)
    output = transcript.output
    if rewrite and not output.opened and re.search(rewrite.rejection, "\n".join(output.first_of_stderr)):
        raise _MayBeRewritten(rewrite)
    return (yield from reported(context, adapter, call, transcript, ending))


def reported(
    context: Context, adapter: Adapter, call: Call, transcript: Transcript, ending: Ending
) -> Generator[Sign, None, Ending]:
    """The ending as a job needs it: with the answer, with no secret, and marked if the fault is this job's own."""
    model, prompt, environ = call.model, transcript.output.prompt, adapter.environment(context.environ)
    if transcript.answer_was_cut:
        yield Notice("the answer is longer than 4 MiB, and only its end was kept; --raw passes on all of it")
    hidden = secrets.marking_references({**context.environ, **environ}, adapter.env.values())
    used, changed = (secrets.redact(each, hidden)[:200] for each in (transcript.model, transcript.changed_model))
    if changed:
        yield Notice(f"{adapter.name} switched from {model or 'its default'} to the model {changed}")
    verdict = replace(within_project(ending.verdict, context.folder), observed_at=context.clock())
    verdict = with_exact_reset(verdict, transcript.headroom, model, context.clock())
    if verdict.kind == LAUNCH_FAILED:
        needs_no_sandbox = any(each.level == FULL for each in context.settings.roles.values())
        others_can_start = needs_no_sandbox and transcript.output.reader.sandbox_is_broken
        is_own = others_can_start or kept_it_from_starting(context, adapter, prompt, verdict.message)
    else:
        is_own = asked_for_another_model(context, adapter, call, verdict)
    if is_own:
        verdict = replace(verdict, private=True)
    return ending._replace(
        verdict=redacted(verdict, hidden),
        answer=transcript.answer,
        model=used,
        provider_answered=transcript.has_progressed,
        headroom=transcript.headroom,
    )


def _try_its_servers(adapter: Adapter, draft: Draft, deadline: float, stop: Stop) -> None:
    """Raises ConfigError. Only its CLI can try a server that is bound to it."""
    required = [each for each in draft.equipment.servers if each.is_required and not each.bound]
    if required and not (adapter.cli and adapter.cli.roles.notices_dead_servers):
        from turnout.attempt.servers import require_servers  # a job with no server does not pay for it

        require_servers(required, draft.call.environ, deadline, stop)


def not_launched(context: Context, adapter: Adapter, error: Exception) -> Ending:
    """Only a fault of the program itself says anything about other jobs."""
    culprit, reason = (error.filename, error.strerror) if isinstance(error, OSError) else (None, None)
    if culprit == context.folder:
        return Ending(Verdict(TASK_FAILED, message=f"cannot enter its folder {context.folder}: {reason}"))
    message = f"{adapter.binary}: {reason}" if reason else str(error)
    return Ending(Verdict(LAUNCH_FAILED, message=message, observed_at=context.clock(), private=not culprit))


_ORDINARY_PROMPT = 1_000_000
_NOT_TEXT = r"[\0\udc80-\udcff]"  # the second stand for bytes that are not UTF-8


def kept_it_from_starting(context: Context, adapter: Adapter, prompt: str, message: str) -> bool:
    """Whether the CLI may have refused to start for a flag that only this role passes, or for the prompt."""
    role = context.role
    has_flags = role.level or role.effort or role.instructions or role.output_schema
    is_its_flag = adapter.args_of(role) or (has_flags and matching_rule(REJECTED_FLAG, message))
    is_odd = len(prompt) > _ORDINARY_PROMPT or re.search(_NOT_TEXT, prompt)
    return bool(is_its_flag or is_odd)


def passes_the_chains_model(context: Context, adapter: Adapter, call: Call) -> bool:
    """False if the job's `args` put another model in its place."""
    args = adapter.with_args(adapter.args_of(context.role)).args or ()
    return any(MODEL_PLACEHOLDER in each or each.rpartition("=")[2] == call.model for each in args)


def asked_for_another_model(context: Context, adapter: Adapter, call: Call, verdict: Verdict) -> bool:
    """Whether the failure is about a model that the job's `args` or variables put in place of the chain's."""
    if not (adapter.cli and call.model and verdict.scope == MODEL):
        return False
    if not passes_the_chains_model(context, adapter, call):
        return True
    named = (value for name, value in call.environ.items() if name.endswith("_MODEL") and value not in call.model)
    return verdict.kind == MODEL_UNAVAILABLE and any(each in verdict.message for each in named)


def _exit_code_of(program: str, environ: Mapping[str, str], folder: Path, args: Sequence[str]) -> int | None:
    return ask([program, *args], environ, folder, seconds=60)[0]


def _unchanged_files(environ: Mapping[str, str], folder: Path, names: Sequence[str]) -> set[str]:
    patterns = (f":(top,glob)**/{name}" for name in names)
    code, printed = ask(["git", "ls-files", "-zvcm", "--", *patterns], environ, folder, seconds=60)
    tagged = [(each[0], each[2:]) for each in os.fsdecode(printed).split("\0") if each and code == 0]
    unchanged = {name for _, name in tagged} - {name for tag, name in tagged if tag != "H"}
    return {os.path.normpath(folder.resolve() / name) for name in unchanged}


def _scratch_path() -> Path:
    """Only a name. Most launches have no files, and never make the folder."""
    parent = os.environ.get("TMPDIR", "")
    return Path(parent if os.path.isdir(parent) else "/tmp").absolute() / f"turnout-{os.urandom(8).hex()}"


_SECONDS_FOR_A_LINE, _MOST_BYTES_OF_A_LINE = 120, 30_000


def _output_of(context: Context, draft: Draft, deadline: float, argv: Sequence[str]) -> str | None:
    """Runs a slash command's shell line. None if there is no such program, as when only a shell has it."""
    import shutil

    call, printed, deadline = draft.call, b"", min(deadline, awake.now() + _SECONDS_FOR_A_LINE)
    program = shutil.which(str(call.folder / argv[0]) if "/" in argv[0] else argv[0], path=call.environ.get("PATH"))
    if not program or context.stop.signal or awake.now() >= deadline:
        return None
    try:
        with (
            _holding(draft.scratch, draft.files, {}),
            Child([program, *argv[1:]], call.environ, call.folder, b"") as child,
        ):
            while (code := child.exit_code) is None and awake.now() < deadline and not context.stop.signal:
                printed = (printed + b"".join(chunk for _, chunk in child.read(0.1)))[: _MOST_BYTES_OF_A_LINE + 1]
            printed += b"".join(chunk for _, chunk in child.drain())
    except OSError as error:  # such as a script with no #!
        descriptors.raise_if_out(error)
        return None
    lines = [printed[:_MOST_BYTES_OF_A_LINE].decode(errors="replace").replace("\0", "").rstrip()]
    if len(printed) > _MOST_BYTES_OF_A_LINE:
        lines.append("[Cut here.]")
    if code != 0:
        lines.append("[It took too long, and was stopped.]" if code is None else f"[It exited with {code}.]")
    return "\n".join(lines).strip("\n") or "[It printed nothing.]"


@contextmanager
def _holding(folder: Path, files: Mapping[str, str], links: Mapping[str, Path]) -> Iterator[None]:
    if not files:
        yield
        return
    import shutil

    try:
        _write(folder, files)
        _link(folder, links)
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _write(folder: Path, files: Mapping[str, str]) -> None:
    try:
        folder.mkdir(0o700)
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content, encoding="utf-8", errors="replace")
    except OSError as error:
        raise ConfigError(f"cannot write in {folder.parent}: {error.strerror}. Set TMPDIR to another folder.") from None


def _link(folder: Path, links: Mapping[str, Path]) -> None:
    try:
        for name, target in links.items():
            if name.endswith("/"):
                target.mkdir(parents=True, exist_ok=True)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(target)
    except OSError as error:
        raise ConfigError(f"cannot make {error.filename2 or error.filename}: {error.strerror}") from None


_SECONDS_FOR_A_TRANSFER = 180
# A vendor may refuse a session whose reasoning was signed for another account or model. Its HTTP status would bench a
# healthy element, so these words count as a failure to resume instead.
HISTORY_REFUSED = r"(?i)encrypted.content|item with id \S+ not found|(invalid\W+|thought.)signature"


class Resuming:
    """Handles the CLI's session for one attempt: it resumes `past`, or starts a new session if that is None.

    It raises `Lost` as soon as it finds that `past` cannot be resumed.
    """

    def __init__(self, adapter: Adapter, draft: Draft, past: PastSession | None) -> None:
        self._sessions = sessions = adapter.sessions(draft.own_args)
        self._draft, self._past = draft, past
        self.home = str(sessions.home(draft.call)) if sessions else None
        self._move: Copy | Transfer | None = None
        if past and not (sessions and is_an_id(past.id)):
            raise Lost(f"{adapter.name} cannot be told to resume it")
        if past and sessions:
            self._move = sessions.resume(draft, past)
        self.given_id = past.id if past else sessions.begin(draft) if sessions and sessions.begin else ""

    def bring_over(self, program: str, deadline: float) -> None:
        try:
            if isinstance(self._move, Copy):
                _copy(*self._move)
            elif self._move:
                self._transfer(self._move, program, min(deadline, awake.now() + _SECONDS_FOR_A_TRANSFER))
        except OSError as error:
            raise Lost(f"it cannot be brought over from the other account: {error.strerror}") from None

    def checked(self, event: Sign) -> Sign:
        """The event itself. Raises `Lost` if the CLI began a new session, which would not know the task."""
        if self._past and self._sessions and isinstance(event, Session):
            is_renamed = self._sessions.renames and self.home != self._past.home
            if event.id not in ("", self._past.id) and not is_renamed:
                raise Lost("the CLI began another session in its place")
        return event

    def concluded(self, ending: Ending, transcript: Transcript) -> Ending:
        """The ending, with the session that a later attempt can resume, or marked as a failure to resume."""
        sessions, verdict = self._sessions, ending.verdict
        if sessions is None or self.home is None:
            return ending
        if self._past and not (transcript.has_progressed or ending.cut_short or verdict.kind == OK):
            is_told = re.search(sessions.not_found, verdict.message) or re.search(HISTORY_REFUSED, verdict.message)
            if is_told or verdict.kind in (TASK_FAILED, LAUNCH_FAILED):
                return ending._replace(verdict=failed(verdict.message), lost_session=self._past.id)
        is_kept = transcript.has_progressed or self._past or not sessions.needs_a_reply
        if is_kept and is_an_id(transcript.session):
            return ending._replace(session=PastSession(transcript.session, self.home))
        return ending

    def _transfer(self, move: Transfer, program: str, deadline: float) -> None:
        environ, folder = self._draft.call.environ, self._draft.call.folder
        argv, theirs = [program, *move.print_args], {**environ, **move.print_env}
        if not print_into(Path(move.file), argv, theirs, folder, deadline - awake.now()):
            raise Lost("the other account could not export it" if move.read_args else "the CLI no longer has it")
        if move.read_args and ask([program, *move.read_args], environ, folder, seconds=deadline - awake.now())[0] != 0:
            raise Lost("this account could not import it")


def failed(message: str) -> Verdict:
    """The verdict on a failure to resume. The element itself may be healthy, so the verdict benches nobody."""
    return Verdict(LAUNCH_FAILED, message=message, private=True)


def _copy(source: Path, target: Path) -> None:
    import shutil
    import tempfile

    if target.exists() and target.samefile(source):  # the accounts share a folder, through a link
        return
    for folder in reversed([each for each in target.parents if not each.exists()]):
        folder.mkdir(0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".turnout-", dir=target.parent) as staging:
        (copy := Path(staging, "copy")).touch(0o600)
        shutil.copyfile(source, copy).replace(target)
