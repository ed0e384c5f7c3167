"""Continuing a CLI's own session: fetching it from another account, and checking that the CLI really resumed it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from turnout.agents.adapters import Adapter
from turnout.agents.cli import Copy, Draft, Lost, PastSession, Transfer, is_an_id
from turnout.agents.events import Session
from turnout.agents.failures import LAUNCH_FAILED, OK, TASK_FAILED, Verdict
from turnout.attempt.context import Ending, Sign
from turnout.attempt.transcript import Transcript
from turnout.base import awake
from turnout.base.process import ask, print_into

_SECONDS_FOR_A_TRANSFER = 180
# A vendor may refuse a session whose reasoning was signed for another account or model. Its HTTP status would bench a
# healthy element, so these words count as a failure to resume instead.
_HISTORY_REFUSED = r"(?i)encrypted.content|item with id \S+ not found|(invalid\W+|thought.)signature"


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
            is_told = re.search(sessions.not_found, verdict.message) or re.search(_HISTORY_REFUSED, verdict.message)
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

    if target.exists() and target.samefile(source):  # the accounts share a folder, through a link
        return
    for folder in reversed([each for each in target.parents if not each.exists()]):
        folder.mkdir(0o700, exist_ok=True)
    partial = target.with_name(f".turnout-{os.urandom(8).hex()}")
    try:
        partial.touch(0o600)
        shutil.copyfile(source, partial)
        partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()
