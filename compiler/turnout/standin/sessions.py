"""Which conversation a call belongs to. That is a job, whose task id is the session id that the caller sees."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from turnout.agents.cli import Call, PastSession
from turnout.agents.fields import Document, text
from turnout.errors import ConfigError
from turnout.jobs.grants import Grant
from turnout.records.record import Record
from turnout.records.store import JobStore
from turnout.standin.chain import Choice
from turnout.standin.flags import Flags, is_a_uuid
from turnout.standin.messages import message_in, new_id
from turnout.standin.real import NotOurs

_REWINDING = ("--resume-session-at", "--resume-drops-turn")
SESSION_FLAGS = ("--resume", "--continue", "--session-id", "--fork-session", "--from-pr", *_REWINDING)
_LONGEST_FOLDER_NAME = 200
_MOST_JOBS_TO_CONTINUE = 200
_ONLY_CLAUDES = "a history that only Claude Code has"
_BYTES_AT_THE_END = 256 * 1024  # of a session's file, to which Claude Code adds the session's name again and again

Exchange = tuple[str, str]  # a prompt and its answer


class Session(NamedTuple):
    id: str  # empty if Claude Code chooses it
    job_id: str | None = None
    is_unused: bool = False  # Claude Code begins a session under an id only once
    lasting: str = ""  # what keeps the job on Claude elements, since an earlier turn
    # For a new job whose conversation began earlier. Either Claude Code has its history, or `earlier` does.
    past: PastSession | None = None
    selectors: Sequence[str] = ()  # the caller's flags by which Claude Code finds that history
    earlier: Sequence[Exchange] = ()

    @property
    def is_only_known_to_claude(self) -> bool:
        return bool(self.past or self.selectors)

    @property
    def bound(self) -> str:
        return _ONLY_CLAUDES if self.is_only_known_to_claude else self.lasting


class InUse(Exception):
    pass


def session_of(flags: Flags, choice: Choice, folder: Path) -> Session:
    """Raises NotOurs for a session that nobody knows, and InUse for a --session-id that is taken."""
    known, new = _Known(choice, folder), flags.value("--session-id")
    if new and (known.job(new) or known.file(new)):
        raise InUse(f"Error: Session ID {new} is already in use.")
    wanted = flags.value("--resume") or (known.latest() if flags.has("--continue") else "")
    wanted = known.named(wanted) if wanted and not is_a_uuid(wanted) else wanted
    if flags.has("--from-pr") or (wanted and not is_a_uuid(wanted)):
        return Session("", selectors=flags.words(only=SESSION_FLAGS))
    if not wanted:
        return Session(new or new_id(), is_unused=True)
    record, forks, rewinds = known.job(wanted), flags.has("--fork-session"), flags.words(only=_REWINDING)
    if record and not (forks or rewinds) and (record.request.folder, record.request.role) == (folder, choice.role):
        grant = Grant(**record.request.options.grant or {})
        lasting = grant.bound if grant.lasts else _ONLY_CLAUDES if known.has_gone_on_without_us(record) else ""
        return Session(wanted, record.id, not known.file(wanted), lasting)
    past = known.claudes_own(record) if record else known.file(wanted)
    if past:
        selectors = [*flags.words(only=["--fork-session", "--session-id"]), *rewinds]
        return Session(new if forks else wanted, past=past, selectors=selectors)
    if record is None:
        raise NotOurs(f"No conversation found with session ID: {wanted}")
    if rewinds:
        raise ConfigError(f"Session {wanted} cannot be rewound, as its last turn did not run on Claude Code.")
    return Session(
        (new or new_id()) if forks else wanted, earlier=[(each.prompt, each.answer) for each in record.turns]
    )


class _Known:
    """The conversations of the job store, and of the chain's Claude accounts."""

    def __init__(self, choice: Choice, folder: Path) -> None:
        self._store, self._folder, self._claudes = JobStore(choice.project), folder, choice.claudes

    def job(self, name: str) -> Record | None:
        with suppress(ConfigError):
            record = self._store.read(name)
            return record if record.request.options.grant else None
        return None

    def file(self, session: str) -> PastSession | None:
        return next((PastSession(session, str(h)) for h in self._homes() if any(h.glob(f"*/{session}.jsonl"))), None)

    def named(self, name: str) -> str:
        """The id of the folder's one session that has this name, if that is a job of ours. Otherwise the name."""
        titles = {
            file.stem: [each.get("customTitle") for each in _lines_of(file, b'"custom-title"', _BYTES_AT_THE_END)][-1:]
            for file in self._files()
        }
        found = [session for session, title in titles.items() if title == [name]]
        return found[0] if len(found) == 1 and self.job(found[0]) else name

    def has_gone_on_without_us(self, record: Record) -> bool:
        """Whether bare Claude Code has had a prompt in the job's session since the job's last turn."""
        if not all(each.kind for each in record.attempts[-1:]):  # it was killed, so the record's time is too early
            return False
        ours = {each.session_id for each in record.attempts}
        for file in (each for each in self._files() if each.stem in ours):
            with suppress(OSError, ValueError):
                prompts = _lines_of(file, b'"promptSource"') if file.stat().st_mtime > record.updated_at else ()
                if any(datetime.fromisoformat(text(x, "timestamp")).timestamp() > record.updated_at for x in prompts):
                    return True
        return False

    def claudes_own(self, record: Record) -> PastSession | None:
        """The job's session of Claude Code, if that has missed nothing."""
        for last in record.attempts[-1:]:
            if last.adapter in (each.name for each in self._claudes) and last.session_id and last.session_home:
                return PastSession(last.session_id, last.session_home)
        return None

    def latest(self) -> str:
        """The id of the folder's latest conversation, or "". Claude Code may have had one without us."""
        record = self._latest_job()
        ours = {each.session_id for each in record.attempts} if record else set()
        found = [(record.updated_at, record.request.task_id)] if record else []
        for file in self._files():
            with suppress(OSError):
                found += [(file.stat().st_mtime, file.stem)] if is_a_uuid(file.stem) and file.stem not in ours else []
        return max(found, default=(0, ""))[1]

    def _latest_job(self) -> Record | None:
        from turnout.records.listing import list_jobs

        with suppress(ConfigError):
            listed = list_jobs(self._store, limit=_MOST_JOBS_TO_CONTINUE).jobs
            for each in sorted(listed, key=lambda each: -each.updated_at):
                if is_a_uuid(each.task_id) and (record := self.job(each.id)) and record.request.folder == self._folder:
                    return record
        return None

    def _files(self) -> Iterator[Path]:
        """Those of the folder's sessions."""
        return (each for home in self._homes() for each in home.glob(f"{_name_of(self._folder)}/*.jsonl"))

    def _homes(self) -> Iterator[Path]:
        for adapter in self._claudes:
            with suppress(ConfigError):
                if sessions := adapter.sessions():
                    yield sessions.home(Call("", (), adapter.environment(os.environ), self._folder))


def _lines_of(file: Path, mark: bytes, last_bytes: int = 0) -> list[Document]:
    """The records of a session's file that hold this mark."""
    with suppress(OSError), file.open("rb") as lines:
        lines.seek(max(file.stat().st_size - last_bytes, 0) if last_bytes else 0)
        return [message_in(line) or {} for line in lines if mark in line]
    return []


def _name_of(folder: Path) -> str:
    """A glob for the name under which Claude Code files a folder's sessions. It counts in UTF-16."""
    path = unicodedata.normalize("NFC", os.path.realpath(folder))
    name = re.sub("[^a-zA-Z0-9]", lambda found: "--" if ord(found[0]) > 0xFFFF else "-", path)
    return name if len(name) <= _LONGEST_FOLDER_NAME else f"{name[:_LONGEST_FOLDER_NAME]}*"
