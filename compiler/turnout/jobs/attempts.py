"""One attempt of a job: hand over, launch, and put on record what it did."""

import os
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import NamedTuple

from turnout.attempt.context import Ending, Hooks, Job
from turnout.attempt.launch import launch
from turnout.base import secrets
from turnout.clis.adapters import Adapter
from turnout.clis.events import Text
from turnout.clis.failures import OK
from turnout.jobs.changes import Snapshot, Worktree
from turnout.jobs.handoff import Handoff
from turnout.jobs.observer import Advise, Observer
from turnout.jobs.protected import Protected
from turnout.records.results import Attempt
from turnout.records.writer import JobWriter
from turnout.routing.route import Route

# If an agent fails and prints less plain text than this, the text is taken for an error or a banner, not for work.
_SHORTEST_REPORT = 200


class Workplace(NamedTuple):
    """Where a job's agents work."""

    tree: Worktree
    protected: Protected | None  # None if they may change nothing
    is_shared: Callable[[str, float], bool]  # whether another job than this one has worked there since that time

    def note_changes(self, record: JobWriter, before: Snapshot, *, was_killed: bool = False) -> list[str] | None:
        """Put on record what the last attempt changed. Returns the files, or None if there is no telling."""
        (files, commits), job = self.tree.changes(before), record.read()
        facts: dict[str, object] = {"changed_files": files and list(map(record.redact, files))}
        if commits:
            facts["commits"] = commits
        if files:
            facts["shared_folder"] = self.is_shared(record.id, before.taken_at)
            facts["deleted"] = [record.redact(n) for n in files if not os.path.lexists(os.path.join(job.folder, n))]
        if self.protected and (tampered := self.protected.changed_by(job, was_killed=was_killed)):
            facts["tampered"] = tampered
        record.note(facts)
        return files


class Launched:
    """Runs one attempt, and writes what it did to the job's record, including the files that it changed."""

    def __init__(
        self,
        job: Job,
        advise: Advise,
        record: JobWriter,
        route: Route,
        adapter: Adapter,
        handoff: Handoff,
        place: Workplace,
    ) -> None:
        self._job, self._record, self._route, self._adapter, self._handoff = job, record, route, adapter, handoff
        self._place, self._before = place, place.tree.snapshot()
        self.observer = Observer(job, advise, adapter, record, handoff.earlier)
        self.changed: list[str] | None = []  # None if there are too many files to tell

    def has_changed_files(self) -> bool:
        return self._place.tree.changes(self._before).files != []

    def run(self, deadline: float, hooks: Hooks) -> tuple[Ending, Attempt]:
        route, record, observer, session = self._route, self._record, self.observer, self._handoff.session
        started, cli, protected = time.monotonic(), self._adapter.speaks, self._place.protected
        record.begin_attempt(
            self._adapter.name,
            route.model,
            receipt=route.receipt,
            decision_hash=route.decision_hash,
            resumed=session is not None,
            environ=secrets.marking_references(self._job.environ, self._adapter.env.values()),
            # What `resume` will need if this process dies before the attempt ends.
            facts={
                "head": self._before.head,
                "protected": protected.digests() if protected else {},
                "hides_calls": bool(cli and cli.tools_unseen),
            },
        )
        hooks = hooks._replace(on_event=observer.take, on_start=self._note_start)
        ending = launch(self._job, self._adapter, route.model, self._handoff.prompt, deadline, hooks, session)
        ending = ending._replace(verdict=replace(ending.verdict, message=record.redact(ending.verdict.message)))
        attempt = Attempt(
            adapter=self._adapter.name,
            model=route.model,
            kind=ending.verdict.kind,
            exit_code=ending.exit_code,
            decision_hash=route.decision_hash,
            receipt=route.receipt,
            duration_seconds=round(time.monotonic() - started, 3),
            reported_model=ending.model or None,
            message=ending.verdict.message,
            certain=ending.verdict.certain,
            denied=tuple(observer.denied),
            session_id=observer.session_id or None,
            resumed=session is not None,
            usage=observer.usage,
        )
        self._note_end(ending, attempt)
        return ending, attempt

    def _note_start(self, mark: str, session_home: str | None) -> None:
        self._record.note_process(mark, session_home=session_home)

    def _note_end(self, ending: Ending, attempt: Attempt) -> None:
        record = self._record
        self.changed = self._place.note_changes(record, self._before)
        facts: dict[str, object] = {"cut_short": ending.cut_short, "mark": None}
        facts["session_home"] = ending.session.home if ending.session else None
        if ending.verdict.overflowed:
            facts["overflowed"] = True
        if ending.resume_failed and self._handoff.session:
            facts["resume_failed"] = self._handoff.session.id
        said = ending.answer.strip()
        is_work = attempt.kind == OK or len(said) - len(attempt.message) >= _SHORTEST_REPORT
        if said and not self.observer.has_said and (is_work or (self.changed and said != attempt.message)):
            record.add(Text(said))
        record.note(facts)
        record.end_attempt(
            attempt.kind,
            certain=attempt.certain,
            exit_code=attempt.exit_code,
            duration_seconds=attempt.duration_seconds,
            reported_model=attempt.reported_model,
            message=attempt.message,
            denied=map(asdict, attempt.denied),
            usage=asdict(attempt.usage),
        )
