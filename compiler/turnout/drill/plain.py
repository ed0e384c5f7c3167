"""The drill. For every position of every chain, it finds which element would serve if all before it were down."""

import os
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from turnout.agents import registry
from turnout.agents.adapters import Adapter
from turnout.agents.cli import Release
from turnout.agents.failures import FAILURES, HOLD, OK, Verdict
from turnout.base import places
from turnout.base.text import shorten
from turnout.base.times import rfc3339_or_none
from turnout.errors import ConfigError
from turnout.health import checks, machine
from turnout.health.probe_cache import Result
from turnout.health.status import Status, presumed
from turnout.health.store import DEGRADED, Snapshot
from turnout.routing.health import Health
from turnout.table import mask
from turnout.table.model import Chain, Element

if TYPE_CHECKING:
    from turnout.drill.rehearsal.result import Rehearsed

VERSION = 1
REHEARSAL_FAILED = "rehearsal_failed"

Name = tuple[str, str]
Place = tuple[str, str, str]  # the role of a chain, then an adapter and a model in it


class DrillRow(NamedTuple):
    """One position of one chain. The fields are the keys in the drill's JSON, and its schema describes them."""

    role: str
    position: int
    adapter: str
    model: str
    conformance: str
    healthy: bool
    broken: bool
    detail: str
    cause: str | None
    retry_at: str | None
    fix: str | None
    notes: list[str]
    outage: str
    chosen_index: int
    decision_hash: str
    release: str | None = None
    outdated: bool = False


class Drill(NamedTuple):
    live: bool
    probes_enabled: bool
    policy_digest: str
    rows: list[DrillRow]
    floors: Mapping[str, str]
    notes: list[str]
    without_fallback: list[str]
    rehearsals: Sequence["Rehearsed"] | None

    @property
    def broken_roles(self) -> list[str]:
        """A rehearsal has a `step` only if it failed."""
        failed = [role for each in self.rehearsals or () if each.step for role in each.roles]
        return sorted({*failed, *(row.role for row in self.rows if row.broken)})

    @property
    def ok(self) -> bool:
        return not self.broken_roles


def drill(
    health: Health, live: Mapping[Place, Verdict] | None = None, rehearsals: Sequence["Rehearsed"] | None = None
) -> Drill:
    """Probes every element again, and changes no health state. `live` holds the results of a live drill.

    After a rehearsal with no live drill, it only looks for programs on PATH and writes no receipt. A rehearsal has to
    work with no key, and other probes may need one.
    """
    is_dry = rehearsals is not None and live is None
    table, now = health.table, health.clock()
    elements = table.elements()
    if health.probing and not is_dry:
        results = health.probes.fresh(elements, now)
    else:
        results = [health.probes.on_path(each, now) for each in elements]
    probed = {(each.adapter, each.model): result for each, result in zip(elements, results, strict=True)}
    snapshot = health.read()
    checks = [_ChainCheck(health, chain, probed, live or {}, snapshot) for _, chain in sorted(table.chains.items())]
    rows = [check.row(position) for check in checks for position in range(len(check.chain.elements))]
    if not is_dry and _keeps_a_log(health.project):
        from turnout.drill.receipts import write_receipts  # only a project with a log needs the log's writer

        write_receipts(health, [(check.chain, check.as_dispatch_sees_it) for check in checks], snapshot.shared)
    notes = [] if health.probing else ["Probes are disabled: dispatch presumes every element healthy."]
    if snapshot.shared == DEGRADED:
        notes.append(f"The shared state server cannot be used ({snapshot.trouble}).")
    floors = {role: chain.floor for role, chain in table.chains.items()}
    rows = [_after_rehearsal(row, rehearsals or ()) for row in rows]
    rows = _with_releases(rows, health, rehearsals or (), is_plain=live is None and rehearsals is None)
    alone = table.roles_without_fallback()
    return Drill(live is not None, health.probing, table.policy_digest, rows, floors, notes, alone, rehearsals)


def _keeps_a_log(project: Path) -> bool:
    """The drill adds to an audit log, but leaves no new folder in a project that has never routed a task."""
    return (project / places.WORK_FOLDER).is_dir() or places.audit_folders(project)[0].is_dir()


def _after_rehearsal(row: DrillRow, rehearsals: Sequence["Rehearsed"]) -> DrillRow:
    """A failed rehearsal marks the row as broken. Its health and hash stay, as dispatch would still choose it."""
    for each in rehearsals:
        is_its_own = (each.adapter, each.model) == (row.adapter, row.model) and row.role in each.roles
        if is_its_own and each.step and not row.broken:
            return row._replace(broken=True, cause=REHEARSAL_FAILED, detail=f"rehearsal {each.outcome}", fix=each.fix)
    return row


def _with_releases(
    rows: list[DrillRow], health: Health, rehearsals: Sequence["Rehearsed"], *, is_plain: bool
) -> list[DrillRow]:
    """An old release is only noted: it may well work, and dispatch would still choose it.

    The deeper drills have just launched each wrapper script in their own way, and do not run it a second time.
    """
    adapters = [health.adapters[row.adapter] for row in rows]
    found = installed(adapters, health.project, may_run_scripts=is_plain)
    told = {each.adapter: checks.parsed(each.version) for each in rehearsals if each.version}
    noted = []
    for row, adapter in zip(rows, adapters, strict=True):
        known = found[row.adapter] or told.get(row.adapter, ())
        note = too_old(adapter, known)
        notes = [*row.notes, note] if note else row.notes
        noted.append(row._replace(release=spelt(known), outdated=bool(note), notes=notes))
    return noted


class _ChainCheck:
    """Makes the drill's rows for one chain, from its probes, its live runs and its stored health."""

    def __init__(
        self,
        health: Health,
        chain: Chain,
        probed: Mapping[Name, Result],
        live: Mapping[Place, Verdict],
        snapshot: Snapshot,
    ) -> None:
        self._health, self.chain, self._snapshot = health, chain, snapshot
        names = [(each.adapter, each.model) for each in chain.elements]
        self._probed = [probed[name] for name in names]
        self._live = [live.get((chain.role, *name)) for name in names]
        found = health.statuses(chain.elements, self._probed, snapshot)
        self._statuses = list(map(_after_live_run, found, self._live))
        self.as_dispatch_sees_it = self._statuses
        if not health.probing:
            presumption = [presumed(result.checked_at) for result in self._probed]
            self.as_dispatch_sees_it = health.statuses(chain.elements, presumption, snapshot)
        self._mask = mask.from_health(each.healthy for each in self.as_dispatch_sees_it)

    def row(self, position: int) -> DrillRow:
        chain, element, status = self.chain, self.chain.elements[position], self._statuses[position]
        outage = mask.without_predecessors(self._mask, position)
        decision = chain.rows(probing=self._health.probing)[outage]
        fault = self._fault(position)
        stranded = not any(each.healthy for each in self._statuses)
        cause = fault or (status.cause if stranded else None)
        return DrillRow(
            role=chain.role,
            position=position,
            adapter=element.adapter,
            model=element.model,
            conformance=element.conformance,
            healthy=status.healthy,
            broken=cause is not None,
            detail=status.detail,
            cause=status.cause,
            retry_at=rfc3339_or_none(status.retry_at),
            fix=fix(cause, self._adapter(element), element, status.phase != machine.UP) if cause else None,
            notes=list(self._notes(position)),
            outage=mask.describe(outage, len(chain.elements)),
            chosen_index=decision.chosen_index,
            decision_hash=decision.decision_hash,
        )

    def _fault(self, position: int) -> str | None:
        """The cause, if the element needs an operator. Its status may not show that, if a hold or cooldown applies."""
        element, live = self.chain.elements[position], self._live[position]
        if cause := self._probed[position].cause or (live.kind if live and live.kind != OK else None):
            return cause
        state, now = self._snapshot.state, self._snapshot.now
        for key in self._health.own_target(element, self._snapshot).all_keys() if self._health.probing else ():
            entry = state.get(key)
            failure = FAILURES.get(entry.cause or HOLD) if entry else None
            if entry and failure and failure.needs_operator and entry.phase(now) in (machine.BENCHED, machine.ON_TRIAL):
                return entry.cause
        return None

    def _notes(self, position: int) -> Iterator[str]:
        element, status = self.chain.elements[position], self._statuses[position]
        adapter, probe, live = self._adapter(element), self._probed[position], self._live[position]
        for index, earlier in enumerate(self.chain.elements[:position]):
            if self._adapter(earlier).binary == adapter.binary:
                yield f"shares its program ({adapter.binary}) with position {index}: they can fall together"
                break
        if probe.cause and probe.detail != status.detail:
            yield probe.detail
        if live and not status.healthy and not status.detail.startswith(_LIVE):
            yield _live_detail(live)
        if live and live.message:
            yield f"{_LIVE}: {shorten(live.message, 400)}"
        for key, other, is_callers in self._health.cooldowns([element], self._snapshot):
            if not (is_callers or other.phase == machine.DUE):
                yield f"it is out for other jobs ({key.whose}): {other.cause}"
        yield from checks.launch_notes(adapter, self._health.project)

    def _adapter(self, element: Element) -> Adapter:
        return self._health.adapters[element.adapter]


_LIVE = "live run"


def _after_live_run(status: Status, live: Verdict | None) -> Status:
    if live is None or not status.healthy:
        return status
    cause = None if live.kind == OK else live.kind
    return Status(cause, _live_detail(live), status.checked_at, retry_at=live.retry_at)


def _live_detail(live: Verdict) -> str:
    if live.kind == OK:
        return f"{_LIVE} answered"
    return f"{_LIVE} failed: {FAILURES[live.kind].summary if live.fails_over else 'it could not do a trivial task'}"


_SECONDS_FOR_AN_ANSWER = 5


def installed(adapters: Iterable[Adapter], project: Path, *, may_run_scripts: bool) -> Mapping[str, Release]:
    """Each adapter's release, or () if it is not known. Only a program whose files do not tell is asked."""

    def find(adapter: Adapter) -> Release:
        with suppress(ConfigError, OSError, ValueError):  # the drill says elsewhere why it cannot be launched
            environ = adapter.environment(os.environ)
            program = checks.find_program(places.program_path(adapter.binary, project), environ.get("PATH", os.defpath))
            if not (adapter.cli and program):
                return ()
            # Another name may be a launcher, such as ssh or docker, with a version of its own.
            if (known := checks.installed(adapter.cli, program, environ)) or Path(program).name != adapter.cli.program:
                return known
            if may_run_scripts or not _is_a_script(program):
                with tempfile.TemporaryDirectory(prefix="turnout-drill-", ignore_cleanup_errors=True) as folder:
                    return checks.asked(os.path.abspath(program), environ, Path(folder), _SECONDS_FOR_AN_ANSWER)
        return ()

    by_name = {each.name: each for each in adapters}
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(by_name, pool.map(find, by_name.values()), strict=True))


def too_old(adapter: Adapter, found: Release) -> str | None:
    """What to tell the user, if the release is too old. A build from source may call itself 0.0.0."""
    if not (adapter.cli and any(found) and (*found, 0, 0) < checks.parsed(adapter.cli.oldest)):
        return None
    return (
        f"{adapter.binary} {spelt(found)} is older than {adapter.cli.oldest}, the oldest release known to work. "
        f"Upgrade it: npm install -g {adapter.cli.package}@latest"
    )


def spelt(found: Release) -> str | None:
    return ".".join(map(str, found)) or None


def _is_a_script(program: str) -> bool:
    with open(program, "rb") as file:
        return file.read(2) == b"#!"


_WAIT = "Wait until it is back, or add another vendor to the chain."
_FIXES = {
    "auth": "Log in to {binary} again, or renew its key.",
    "model_unavailable": "Check the model's name, and that the account may use it. If it is gone, replace it.",
    "launch_failed": "Run {binary} by hand with the adapter's arguments, and mend what it rejects.",
    "probe_failed": "Run the probe by hand to see why it fails, or change turnout.adapters.{adapter}.probe.",
    "task_failed": "Run {binary} by hand with a short task. `turnout doctor --rehearse` tells whether its tools work.",
    "quota_exhausted": "Raise the quota, wait for its reset, or add another vendor to the chain.",
    "unreachable": "Check this machine's network, proxy and base URL.",
    "timeout": "Check this machine's network, and the provider's status page.",
    "hold": "The role has nothing else left.",
}


def fix(cause: str, adapter: Adapter, element: Element, is_benched: bool) -> str:
    if cause == "not_installed":
        return how_to_install(adapter)
    text = _FIXES.get(cause, _WAIT).format(binary=adapter.binary, adapter=adapter.name)
    return f"{text} To put it back at once: turnout release {shlex.quote(element.adapter)}" if is_benched else text


def how_to_install(adapter: Adapter) -> str:
    cli = registry.find(adapter.binary)
    how = f" (npm install -g {cli.package})" if cli else ""
    return f"Install {adapter.binary}{how} and put it on PATH, or take it out of the chain."
