"""A rehearsal from start to end: one launch for each case, through the same code as a job."""

import os
import re
import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from turnout.agents.adapters import Adapter
from turnout.agents.cli import Call, Cli
from turnout.agents.config_files import Unreadable
from turnout.agents.equipment import Server
from turnout.agents.fields import Document
from turnout.attempt.context import Context, Stop
from turnout.attempt.launch import launch
from turnout.attempt.servers import ServerFault, tools_of
from turnout.base import awake, places, secrets
from turnout.base.process import STDOUT, Child
from turnout.base.text import count, shorten
from turnout.drill import plain
from turnout.drill.cases import Case, cases, redacted, scratch_project
from turnout.drill.job_context import context_of_a_job
from turnout.drill.rehearsal.equipment import ServerFailed, StagedEquipment
from turnout.drill.rehearsal.mock_provider import MockProvider
from turnout.drill.rehearsal.scene import Finding, Scene, judge
from turnout.drill.rehearsal.stage import CannotRehearse, Stage, cli_of
from turnout.drill.results import Rehearsed, State, Step
from turnout.errors import ConfigError
from turnout.health import checks
from turnout.policy import output_schema
from turnout.routing.health import Health

# The prompt is harmless, in case a wrapper sends it to a real model despite every precaution.
_PROMPT = "This is a rehearsal. There is nothing to do."
_CANNOT_START = (
    "Check that `{program} --version` works, and reinstall it if not. "
    "If it is a wrapper, it must find the real program with another HOME, and with few variables but PATH."
)
_MEND_THE_SERVER = "Start the server by hand, and check its definition and the role's `mcp`."
_MOST_AT_ONCE = 4
_SECONDS_FOR_THE_SCENE = 120
_SECONDS_FOR_THE_VERSION = 30


def rehearse_every_case(health: Health, stop: Stop, on_progress: Callable[[str], None]) -> list[Rehearsed]:
    """Rehearse the cases, several at a time. If `stop` gets a signal, the caller must discard the results."""
    planned = cases(health)
    on_progress(f"rehearsing {count(len(planned), 'case')} against a mock provider; this spends no tokens")
    _check_loopback()
    with socket.socket() as dead_end, ThreadPoolExecutor(min(_MOST_AT_ONCE, os.cpu_count() or 1)) as pool:
        dead_end.bind(("127.0.0.1", 0))
        rehearsal = _Rehearsal(health, stop, on_progress, dead_end.getsockname()[1])
        return list(filter(None, pool.map(rehearsal.play, planned)))


def _check_loopback() -> None:
    try:
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname(), timeout=5).close()
    except OSError as error:
        fix = "Bring the loopback interface up, or allow this process to listen on it."
        raise ConfigError(f"A rehearsal needs 127.0.0.1, which cannot be used: {error}.\n  {fix}") from None


class _Rehearsal:
    """Plays the cases, from several threads, and asks each adapter for its version and each server only once."""

    def __init__(self, health: Health, stop: Stop, on_progress: Callable[[str], None], dead_port: int) -> None:
        self._health, self._stop, self._on_progress, self._dead_port = health, stop, on_progress, dead_port
        self._versions: dict[str, str | None] = {}
        self._tools: dict[str, Sequence[Document] | ServerFault] = {}
        self._locks: dict[str, threading.Lock] = {}

    def play(self, case: Case) -> Rehearsed | None:
        if self._stop.signal:
            return None
        started, adapter = time.monotonic(), self._health.adapters[case.adapter]
        try:
            finding, notes = self._find(case, adapter)
        except CannotRehearse as reason:
            finding, notes = Finding(State.NOT_REHEARSED, str(reason)), []
        except ServerFailed as failure:
            finding, notes = Finding(State.FAILED, str(failure), Step.MCP, failure.said, _MEND_THE_SERVER), []
        rehearsed = Rehearsed(
            adapter=case.adapter,
            model=case.model,
            permissions=case.role.level,
            roles=case.roles,
            version=self._versions.get(adapter.name),
            **finding._replace(said=_quotable(redacted(finding.said, case.equipment), 500))._asdict(),
            notes=notes,
            seconds=round(time.monotonic() - started, 1),
        )
        if not self._stop.signal:
            self._on_progress(f"{rehearsed.name}: {rehearsed.outcome} ({rehearsed.seconds} s)")
        return rehearsed

    def _find(self, case: Case, adapter: Adapter) -> tuple[Finding, list[str]]:
        health, role = self._health, case.role
        if case.obstacle:
            return Finding(State.FAILED, case.obstacle.detail, Step.START, fix=case.obstacle.fix), []
        cli = cli_of(adapter, health.table.settings.adapters)
        missing, detail = checks.on_path(adapter, health.project)
        if missing:
            return Finding(State.FAILED, detail, Step.START, fix=plain.how_to_install(adapter)), []
        if role.output_schema is not None:
            role = role._replace(output_schema=output_schema.load(role.output_schema, health.project))
        with scratch_project() as project, ExitStack() as cleanup:
            stage = Stage(project, health.project, adapter, self._dead_port)
            staged = StagedEquipment(case.equipment, stage, partial(self._tools_of, case, cli), cleanup)
            scene = Scene(stage, cli, adapter, role, staged)
            with MockProvider(each.call for each in scene.tries) as provider:
                adapter, role = stage.point(cli, adapter, case.model or "", scene.role, provider.url)
                self._ask_version(adapter, stage)
                context = Context(health.project, project, health.table.settings, role, None, stage.environ, self._stop)
                context = replace(context, equipment=staged.equipment)
                with awake.skipping_suspensions():
                    deadline = awake.now() + context.settings.run.first_output_seconds + _SECONDS_FOR_THE_SCENE
                    ending = launch(context, adapter, case.model, _PROMPT, deadline).wait()
                requests = provider.requests
            refused = [each.what for each in scene.tries if each.expected is None and not each.happened(requests)]
            finding = judge(scene.tries, requests, ending, cli.program)
            notes = [f"with these args it cannot {what}" for what in refused if finding.state == State.PASSED]
            if finding.step == Step.START and not self._versions[adapter.name]:
                finding = finding._replace(fix=_CANNOT_START.format(program=adapter.binary))
            return finding, staged.notes + scene.notes + notes

    def _tools_of(self, case: Case, cli: Cli, server: Server) -> Sequence[Document]:
        """The server runs outside the stage, with the real HOME, folder and network that it has in a job."""
        key = repr([server.argv, server.env, server.cwd, server.url, server.headers, case.role.pass_env])
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._tools:
                try:
                    self._tools[key] = tools_of(server, self._for_servers(case, cli), self._health.project, self._stop)
                except ServerFault as error:
                    self._tools[key] = error
        if isinstance(found := self._tools[key], ServerFault):
            raise found
        return found

    def _for_servers(self, case: Case, cli: Cli) -> dict[str, str]:
        """The variables of the case's agent, less its own key."""
        project, adapter = self._health.project, self._health.adapters[case.adapter]
        environ = dict(context_of_a_job(self._health, case, project, self._stop).environ)
        with suppress(ConfigError):
            environ = adapter.environment(environ)
        with suppress(Unreadable):
            for name in cli.keys(Call(case.model or "", adapter.arguments(case.model), environ, project)):
                environ.pop(name, None)
        return environ

    def _ask_version(self, adapter: Adapter, stage: Stage) -> None:
        with self._locks.setdefault(adapter.name, threading.Lock()):
            if adapter.name not in self._versions:
                self._versions[adapter.name] = self._version(adapter, stage)

    def _version(self, adapter: Adapter, stage: Stage) -> str | None:
        argv = [places.program_path(adapter.binary, self._health.project), "--version"]
        deadline, printed = time.monotonic() + _SECONDS_FOR_THE_VERSION, b""
        try:
            with Child(argv, stage.environ, stage.project, b"") as child:
                while child.exit_code is None and time.monotonic() < deadline and not self._stop.signal:
                    printed += b"".join(chunk for stream, chunk in child.read(0.1) if stream == STDOUT)
                    printed = printed[:4096]
                printed += b"".join(chunk for stream, chunk in child.drain() if stream == STDOUT)
                code = child.exit_code
        except OSError:  # the launch will say why
            return None
        found = re.search(r"\d+\.\d+[\w.+-]*", printed[:4096].decode(errors="replace"))
        return _quotable(found[0].rstrip("."), 40) if found and code == 0 else None


def _quotable(words: str, limit: int) -> str:
    return shorten(secrets.redact(" ".join(words.split()), os.environ), limit)
