"""One attempt of a job: hand over, launch, and put on record what it did."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from turnout.attempt.job import Ending, Hooks, Job
from turnout.attempt.launch import launch
from turnout.base import secrets
from turnout.clis.adapters import Adapter
from turnout.clis.events import Text
from turnout.clis.failures import OK
from turnout.jobs import worktree
from turnout.jobs.handoff import Handoff
from turnout.jobs.observer import Advise, Observer
from turnout.jobs.results import Attempt
from turnout.jobs.writer import JobWriter
from turnout.routing.route import Route

# If an agent fails and prints less plain text than this, the text is taken for an error or a banner, not for work.
_SHORTEST_REPORT = 200


class Launched:
    """Runs one attempt, and writes what it did to the job's record, including the files that it changed.

    `ours` are the folders that Turnout itself writes to. `is_shared(time)` says whether another job has worked in this
    folder since that time.
    """

    def __init__(
        self,
        job: Job,
        advise: Advise,
        record: JobWriter,
        route: Route,
        adapter: Adapter,
        handoff: Handoff,
        ours: Sequence[Path],
        is_shared: Callable[[float], bool],
    ) -> None:
        self._job, self._record, self._route, self._adapter, self._handoff = job, record, route, adapter, handoff
        self._ours, self._is_shared = ours, is_shared
        self._before = self._snapshot()
        self.observer = Observer(job, advise, adapter, record, handoff.earlier)
        self.changed: list[str] | None = []  # None if there are too many files to tell

    def has_changed_files(self) -> bool:
        return self._before is None or self._before != self._snapshot()

    def _snapshot(self) -> worktree.Snapshot | None:
        return worktree.snapshot(self._job.folder, self._ours, self._job.environ)

    def run(self, deadline: float, hooks: Hooks) -> tuple[Ending, Attempt]:
        route, record, observer, session = self._route, self._record, self.observer, self._handoff.session
        started, started_at = time.monotonic(), time.time()
        record.begin_attempt(
            self._adapter.name,
            route.model,
            receipt=route.receipt,
            decision_hash=route.decision_hash,
            resumed=session is not None,
            environ=secrets.marking_references(self._job.environ, self._adapter.env.values()),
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
        self._note_end(ending, attempt, started_at)
        return ending, attempt

    def _note_start(self, mark: str, session_home: str | None) -> None:
        """Record what `resume` will need if this process dies before the attempt ends."""
        cli = self._adapter.speaks
        facts = {"mark": mark, "session_home": session_home, "head": worktree.head_of(self._before)}
        self._record.note(facts | {"hides_calls": bool(cli and cli.tools_unseen)})

    def _note_end(self, ending: Ending, attempt: Attempt, started_at: float) -> None:
        folder, record, before = self._job.folder, self._record, self._before
        after = self._snapshot()
        self.changed = None if before is None or after is None else worktree.changed(folder, before, after)
        named = self.changed and [record.redact(name) for name in self.changed]
        facts: dict[str, object] = {"changed_files": named, "cut_short": ending.cut_short}
        facts["session_home"] = ending.session.home if ending.session else None
        if self.changed and worktree.HEAD in self.changed:
            facts["commits"] = worktree.commits(
                folder, worktree.head_of(before), worktree.head_of(after), self._job.environ
            )
        if self.changed:
            facts["shared_folder"] = self._is_shared(started_at)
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
