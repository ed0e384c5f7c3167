"""The `Router`: what the commands do, for a Python program."""

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from turnout.attempt.classify import chunks, classify_output
from turnout.base import places, signature
from turnout.base.log import warn
from turnout.clis.events import Event
from turnout.clis.failures import Verdict
from turnout.errors import ConfigError, NoHealthyProvider, TableError
from turnout.records.results import RunResult
from turnout.routing import holds, loading, missing_programs, outcomes
from turnout.routing.dispatcher import Dispatcher
from turnout.routing.monitor import Monitor
from turnout.routing.outcomes import Outcome
from turnout.routing.overview import overview
from turnout.routing.route import Route
from turnout.table.model import Table

if TYPE_CHECKING:
    from turnout.attempt.context import Stop
    from turnout.jobs.start import Starter
    from turnout.jobs.terms import Options

StrPath = str | os.PathLike[str]
Env = Mapping[str, str | None]
OnDirty = Literal["handoff", "stop", "strict"]
_WATCH_SECONDS = 0.5


class Router:
    """Routes tasks by a compiled table. Safe across threads and forks. Get one from `load` or `from_config`."""

    def __init__(self, source: Path, build: Callable[[], Dispatcher], watch: bool) -> None:
        self._source, self._build, self._watch = source, build, watch
        self._version, self._next_look = self._source_version(), 0.0
        self._dispatcher = build()

    @classmethod
    def load(
        cls,
        table: StrPath,
        *,
        watch: bool = False,
        offline: bool = False,
        probe: Callable[[str, str], bool] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> Self:
        """Route from a compiled table, with the standard library alone.

        `watch` picks up a recompiled table. `probe(adapter, model)` answers for `kind: external`.
        """
        path = Path(table).absolute()
        return cls._open(path, loading.read_table, places.project_of_table(path), watch, offline, probe, clock)

    @classmethod
    def from_config(
        cls,
        config: StrPath | None = None,
        *,
        watch: bool = False,
        offline: bool = False,
        probe: Callable[[str, str], bool] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> Self:
        """Route from a policy, which is found as the command line finds it. The options are those of `load`."""
        path = places.find_config(config).absolute()
        return cls._open(path, loading.table_for, places.project_of_config(path), watch, offline, probe, clock)

    @classmethod
    def _open(
        cls,
        path: Path,
        read: Callable[[Path], Table],
        project: Path,
        watch: bool,
        offline: bool,
        probe: Callable[[str, str], bool] | None,
        clock: Callable[[], float],
    ) -> Self:
        def build() -> Dispatcher:
            return Dispatcher(Monitor(read(path), project, clock=clock, offline=offline, probe=probe), long_lived=True)

        return cls(path, build, watch)

    @property
    def table(self) -> Table:
        return self._dispatcher.table

    def route(self, role: str, task_id: str | None = None) -> Route:
        """Choose the role's adapter and model. Once this returns, the receipt is on disk.

        Raises NoHealthyProvider, ReceiptError or UnknownRole.
        """
        if self._watch:
            self._look_for_a_new_table()
        try:
            return self._dispatcher.dispatch(role, task_text(task_id), None)[0]
        except NoHealthyProvider as refusal:
            missing_programs.advise(refusal, self._dispatcher.monitor)
            raise

    def peek(self, role: str) -> Route:
        """What `route` would answer. It writes no receipt, and leaves a provider's trial to a real task."""
        if self._watch:
            self._look_for_a_new_table()
        return self._dispatcher.peek(role)

    def classify(
        self, adapter: str, exit_code: int | None, stdout: str | bytes = "", stderr: str | bytes = ""
    ) -> Verdict:
        """As `turnout.classify`, with the policy's own adapters and rules."""
        monitor = self._dispatcher.monitor
        output = chunks(stdout), chunks(stderr)
        return classify_output(monitor.adapters[adapter], exit_code, *output, monitor.clock(), monitor.project)[0]

    def report(self, route: Route, verdict: Verdict) -> None:
        """Say how a routed task ended. This benches or restores its provider, and goes into the audit log."""
        if route.decision_hash and route.adapter and route.model:
            dispatcher = self._dispatcher
            outcomes.record(dispatcher.monitor, dispatcher.journal, Outcome.of(route, verdict))

    def run(
        self,
        role: str,
        prompt: str,
        *,
        task_id: str | None = None,
        cwd: StrPath = ".",
        on_dirty: OnDirty = "handoff",
        wait: float = 0,
        timeout: float | None = None,
        on_progress: Callable[[str], None] | None = None,
        permissions: Literal["read", "edit", "full"] | None = None,
        instructions: str | None = None,
        check: Sequence[str] | None = None,
        output_schema: Mapping[str, Any] | StrPath | None = None,
        resume: bool = False,
        env: Env | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> RunResult:
        """Run the role's agent, with failover, as `turnout run` does. `wait` and `timeout` are in seconds.

        `env` changes the environment of this job alone. `on_event` gets each of the agent's `turnout.events`.
        """
        from turnout.jobs.terms import Options

        options = Options(on_dirty, wait, timeout, permissions, instructions, check, output_schema)
        starter = self._starter(cwd, options, env, on_progress, on_event)
        return starter.start(role, task_text(task_id), prompt, resume=resume)

    def resume(
        self,
        job: str,
        *,
        on_dirty: OnDirty | None = None,
        wait: float = 0,
        timeout: float | None = None,
        on_progress: Callable[[str], None] | None = None,
        env: Env | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> RunResult:
        """Go on with an unfinished job, named by its id, a prefix of that, or its task id. Raises ConfigError.

        A job does not keep its `env`, so give that again.
        """
        from turnout.jobs.terms import Options

        return self._starter(".", Options(on_dirty, wait, timeout), env, on_progress, on_event).resume(task_text(job))

    def status(self) -> dict[str, Any]:
        """Each element's health, as `turnout status --json` prints it."""
        return _as_printed(overview(self._operators_monitor()).as_json())

    def hold(self, adapter: str, *, seconds: float, reason: str, model: str | None = None) -> float:
        """Take an adapter, or one of its models, out of rotation. Returns the time at which the hold ends."""
        monitor = self._operators_monitor()
        return holds.hold(monitor, adapter, model, seconds, signature.storable(reason), signature.operator())

    def release(self, adapter: str, *, reason: str = "", model: str | None = None) -> list[str]:
        """End the holds and cooldowns of an adapter, or of one of its models. Returns their causes."""
        monitor = self._operators_monitor()
        return holds.release(monitor, adapter, model, signature.storable(reason), signature.operator())

    def jobs(
        self, *, since: float | None = None, state: str | None = None, role: str | None = None, limit: int = 50
    ) -> dict[str, Any]:
        """This project's jobs, newest first, as `turnout jobs --json` prints them. A `limit` of 0 lists all."""
        from turnout.records import documents, listing
        from turnout.records.store import JobStore

        store = JobStore.for_reading(self._dispatcher.monitor.project)
        return _as_printed(
            documents.of_listing(listing.list_jobs(store, since=since, state=state, role=role, limit=limit))
        )

    def show(self, job: str) -> dict[str, Any]:
        """One job's story, as `turnout show --json` prints it. `job` is as for `resume`. Raises ConfigError."""
        from turnout.records import documents
        from turnout.records.store import JobStore

        store = JobStore.for_reading(self._dispatcher.monitor.project)
        return _as_printed(documents.of_job(store.read(task_text(job))))

    def _operators_monitor(self) -> Monitor:
        """A new one, as a command has. It reads PATH afresh, and tries the fleet's server even if that just failed."""
        if self._watch:
            self._look_for_a_new_table()
        own = self._dispatcher.monitor
        return Monitor(
            own.table,
            own.project,
            clock=own.clock,
            offline=not own.probing,
            probe=own.external_probe,
            for_operator=True,
        )

    def _starter(
        self,
        cwd: StrPath,
        options: "Options",
        env: Env | None,
        on_progress: Callable[[str], object] | None,
        on_event: Callable[[Event], object] | None,
        stop: "Stop | None" = None,
    ) -> "Starter":
        from turnout.api.arguments import check_seconds, environ_with, guarded  # routing alone does not pay for these
        from turnout.jobs.countdown import Countdown
        from turnout.jobs.start import Starter
        from turnout.jobs.terms import job_for

        if self._watch:
            self._look_for_a_new_table()
        check_seconds(wait=options.wait, timeout=options.timeout)
        dispatcher = self._dispatcher
        job = job_for(dispatcher.monitor, Path(cwd), timeout_seconds=options.timeout)
        job = replace(job, stop=stop or job.stop, on_progress=guarded("on_progress", on_progress) or job.on_progress)
        if env is not None:
            # The shared dispatcher remembers probes and decisions, which would be wrong for this job or for the others.
            job = replace(job, environ=environ_with(env))
            dispatcher = Dispatcher(dispatcher.monitor.for_job(job.environ))
        options = options._replace(config=os.path.abspath(self._source), on_event=guarded("on_event", on_event))
        return Starter(dispatcher, job, Countdown(job), options)

    def reload(self) -> bool:
        """Read the table or policy again, and say whether it changed. If it raises, the old one goes on serving."""
        self._version = self._source_version()
        fresh = self._build()
        if not (fresh.table.chains or fresh.table.fixed):  # an editor may be in the middle of saving it
            raise TableError(f"{self._source} now routes no role at all.")
        changed = fresh.table.content_digest != self.table.content_digest
        if changed:
            self._dispatcher = fresh
        return changed

    def _look_for_a_new_table(self) -> None:
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _WATCH_SECONDS
            if self._source_version() != self._version:
                try:
                    self.reload()
                except ConfigError as error:
                    warn(f"Still routing by the previous table: {error}")

    def _source_version(self) -> tuple[int, int, int] | None:
        try:
            status = self._source.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns


def task_text(task_id: object) -> str:
    """Schedulers name their tasks by numbers and UUIDs too, and a receipt holds text."""
    return "" if task_id is None else str(task_id)


def _as_printed(document: Mapping[str, object]) -> dict[str, Any]:
    """Exactly what a reader of the command's JSON would get: lists in place of tuples, and nothing shared with us."""
    return dict(json.loads(json.dumps(document)))
