"""The `Router`: what the commands do, for a Python program."""

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from turnout.agents.events import Event
from turnout.agents.failures import Verdict
from turnout.attempt.classify import chunks, classify_output
from turnout.base import descriptors, places, secrets
from turnout.base.log import warn
from turnout.errors import ConfigError, NoHealthyProvider, TableError
from turnout.records.request import Options, Request, Source
from turnout.records.results import RunResult
from turnout.routing import holds, journal, loading, missing_programs
from turnout.routing.dispatcher import Dispatcher
from turnout.routing.health import Health
from turnout.routing.journal import Outcome
from turnout.routing.overview import overview
from turnout.routing.plan import Route
from turnout.table.model import Table

if TYPE_CHECKING:
    from turnout.attempt.context import Stop
    from turnout.jobs.run import Events, Host

StrPath = str | os.PathLike[str]
Env = Mapping[str, str | None]
OnDirty = Literal["handoff", "stop", "strict"]
_WATCH_SECONDS = 0.5


class Router:
    """Routes tasks by a compiled table. Safe across threads and forks. Get one from `load` or `from_config`."""

    def __init__(self, source: Source, build: Callable[[Source], Dispatcher], watch: bool) -> None:
        self._source, self._build, self._watch = source, build, watch
        self._version, self._next_look = self._source_version(), 0.0
        self._dispatcher = build(source)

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
        return cls._open(Source(Path(os.path.abspath(table)), is_a_table=True), watch, offline, probe, clock)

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
        return cls._open(Source(Path(os.path.abspath(places.find_config(config)))), watch, offline, probe, clock)

    @classmethod
    def _open(
        cls,
        source: Source,
        watch: bool,
        offline: bool,
        probe: Callable[[str, str], bool] | None,
        clock: Callable[[], float],
    ) -> Self:
        def build(source: Source) -> Dispatcher:
            table, project = loading.opened(source.path, is_a_table=source.is_a_table, chain=source.chain)
            return Dispatcher(Health(table, project, clock=clock, offline=offline, probe=probe), long_lived=True)

        return cls(source, build, watch)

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
            missing_programs.advise(refusal, self._dispatcher.health)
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
        health = self._dispatcher.health
        output = chunks(stdout), chunks(stderr)
        return classify_output(health.adapters[adapter], exit_code, *output, health.clock(), health.project)[0]

    def report(self, route: Route, verdict: Verdict) -> None:
        """Say how a routed task ended. This benches or restores its provider, and goes into the audit log."""
        if route.decision_hash and route.adapter and route.model:
            dispatcher = self._dispatcher
            journal.record_outcome(dispatcher.health, dispatcher.journal, Outcome.of(route, verdict))

    @descriptors.explained()
    def run(
        self,
        role: str,
        prompt: str,
        *,
        task_id: str | None = None,
        cwd: StrPath = ".",
        on_dirty: OnDirty | None = None,
        wait: float = 0,
        timeout: float | None = None,
        budget_usd: float | None = None,
        on_progress: Callable[[str], None] | None = None,
        permissions: Literal["read", "edit", "full"] | None = None,
        instructions: str | None = None,
        check: Sequence[str] | None = None,
        output_schema: Mapping[str, Any] | StrPath | None = None,
        resume: bool = False,
        once: bool = False,
        env: Env | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> RunResult:
        """Run the role's agent, with failover, as `turnout run` does. `wait` and `timeout` are in seconds.

        `env` changes the environment of this job alone. `on_event` gets each of the agent's `turnout.events`.
        """
        from turnout.api.arguments import follow

        options = Options(on_dirty, permissions, instructions, check, output_schema, wait, timeout, budget_usd)
        events = self._start(self._request(role, prompt, cwd, task_id, options), resume, once, env)
        return follow(events, on_progress, on_event)

    @descriptors.explained()
    def resume(
        self,
        job: str,
        prompt: str | None = None,
        *,
        on_dirty: OnDirty | None = None,
        wait: float = 0,
        timeout: float | None = None,
        budget_usd: float | None = None,
        on_progress: Callable[[str], None] | None = None,
        permissions: Literal["read", "edit", "full"] | None = None,
        instructions: str | None = None,
        check: Sequence[str] | None = None,
        output_schema: Mapping[str, Any] | StrPath | None = None,
        env: Env | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> RunResult:
        """Go on with an unfinished job, or with a `prompt` give any job another turn. Raises ConfigError.

        `job` is its id, a prefix of that, or its task id. A job does not keep its `env`, so give that again.
        """
        from turnout.api.arguments import follow

        options = Options(on_dirty, permissions, instructions, check, output_schema, wait, timeout, budget_usd)
        return follow(self._resume(job, prompt, options, env), on_progress, on_event)

    def status(self) -> dict[str, Any]:
        """Each element's health, as `turnout status --json` prints it."""
        return _as_printed(overview(self._operators_health()).as_json())

    def hold(self, adapter: str, *, seconds: float, reason: str, model: str | None = None) -> float:
        """Take an adapter, or one of its models, out of rotation. Returns the time at which the hold ends."""
        health = self._operators_health()
        return holds.hold(health, adapter, model, seconds, secrets.storable_reason(reason), secrets.operator())

    def release(self, adapter: str, *, reason: str = "", model: str | None = None) -> list[str]:
        """End the holds and cooldowns of an adapter, or of one of its models. Returns their causes."""
        health = self._operators_health()
        return holds.release(health, adapter, model, secrets.storable_reason(reason), secrets.operator())

    def jobs(
        self,
        *,
        since: float | None = None,
        state: str | None = None,
        role: str | None = None,
        limit: int = 50,
        by: str | None = None,
    ) -> dict[str, Any]:
        """This project's jobs, newest first, as `turnout jobs --json` prints them. A `limit` of 0 lists all."""
        from turnout.records.listing import list_jobs  # a scheduler that only routes does not pay for SQLite
        from turnout.records.store import JobStore

        store = JobStore.for_reading(self._dispatcher.health.project)
        return _as_printed(list_jobs(store, since=since, state=state, role=role, limit=limit, by=by).document())

    def show(self, job: str) -> dict[str, Any]:
        """One job's story, as `turnout show --json` prints it. `job` is as for `resume`. Raises ConfigError."""
        from turnout.records.formats import document
        from turnout.records.store import JobStore

        store = JobStore.for_reading(self._dispatcher.health.project)
        return _as_printed(document(store.read(task_text(job))))

    def stop(self, job: str) -> bool:
        """End a job of any process, as `turnout stop` does, and say whether it was running. Raises ConfigError."""
        from turnout.records.store import JobStore

        return JobStore(self._dispatcher.health.project).stop(task_text(job))[1]

    def _operators_health(self) -> Health:
        """A new one, as a command has. It reads PATH afresh, and tries the fleet's server even if that just failed."""
        if self._watch:
            self._look_for_a_new_table()
        own = self._dispatcher.health
        return Health(
            own.table,
            own.project,
            clock=own.clock,
            offline=not own.probing,
            probe=own.external_probe,
            for_operator=True,
        )

    def _start(
        self, request: Request, resume: bool, once: bool, env: Env | None, stop: "Stop | None" = None
    ) -> "Events":
        from turnout.jobs import run  # routing alone does not pay for it

        return run.start(self._host(request.options, env, stop), request, or_resume=resume, once=once)

    def _resume(
        self, job: str, prompt: str | None, options: Options, env: Env | None, stop: "Stop | None" = None
    ) -> "Events":
        from turnout.jobs import run
        from turnout.records.store import JobStore

        record = JobStore(self._dispatcher.health.project).read(task_text(job))
        return run.resume(self._host(options, env, stop), record, options, prompt)

    def _host(self, options: Options, env: Env | None, stop: "Stop | None") -> "Host":
        from turnout.api.arguments import environ_with
        from turnout.attempt.context import Stop
        from turnout.jobs.run import Countdown, Host

        if self._watch:
            self._look_for_a_new_table()
        environ = os.environ if env is None else environ_with(env)

        def opened(source: Source) -> Dispatcher:
            dispatcher = self._dispatcher if source == self._source else self._build(source)
            # The shared dispatcher remembers probes and decisions, which would be wrong for a job with its own `env`.
            return dispatcher if env is None else Dispatcher(dispatcher.health.for_job(environ))

        countdown = Countdown(options.timeout or self.table.settings.run.timeout_seconds, stop or Stop())
        return Host(self._source, opened(self._source), opened, countdown, environ)

    def _request(self, role: str, prompt: str, cwd: StrPath, task_id: str | None, options: Options) -> Request:
        return Request(role, prompt, Path(os.path.abspath(cwd)), task_text(task_id), self._source, options)

    def reload(self) -> bool:
        """Read the table or policy again, and say whether it changed. If it raises, the old one goes on serving."""
        self._version = self._source_version()
        fresh = self._build(self._source)
        if not (fresh.table.chains or fresh.table.fixed):  # an editor may be in the middle of saving it
            raise TableError(f"{self._source.path} now routes no role at all.")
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
            status = self._source.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns


def task_text(task_id: object) -> str:
    """Schedulers name their tasks by numbers and UUIDs too, and a receipt holds text."""
    return "" if task_id is None else str(task_id)


def _as_printed(document: Mapping[str, object]) -> dict[str, Any]:
    """Exactly what a reader of the command's JSON would get: lists in place of tuples, and nothing shared with us."""
    return dict(json.loads(json.dumps(document)))
