"""The plain drill. For every position of every chain, it finds who would serve if all before it were down.

It also takes in what a live drill or a rehearsal has found, so every kind of drill ends here.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from turnout.agents import registry
from turnout.agents.adapters import Adapter
from turnout.agents.failures import FAILURES, HOLD, OK, UNFIT, Verdict
from turnout.base import places
from turnout.base.text import shorten
from turnout.base.times import rfc3339_or_none
from turnout.drill import job_store
from turnout.drill.cases import Case, cases
from turnout.drill.coverage import with_coverage
from turnout.drill.doubts import Hearing, hearings
from turnout.drill.releases import with_releases
from turnout.drill.results import REHEARSAL_FAILED, Drill, DrillRow, Rehearsed
from turnout.health import checks, machine
from turnout.health.probes import Result
from turnout.health.status import Status, presumed
from turnout.health.store import DEGRADED, Snapshot
from turnout.routing.health import Health
from turnout.table import mask
from turnout.table.model import Chain, Element

Place = tuple[str, str, str]  # the role of a chain, then an adapter and a model in it

_LIVE = "live run"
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


def drill(
    health: Health, live: Mapping[Place, Verdict] | None = None, rehearsals: Sequence[Rehearsed] | None = None
) -> Drill:
    """Probes every element again, and changes no health state. `live` holds the results of a live drill.

    After a rehearsal with no live drill, it only looks for programs on PATH and writes no receipt. A rehearsal has to
    work with no key, and other probes may need one.
    """
    is_dry = rehearsals is not None and live is None
    asks = live is None and rehearsals is None and health.probing
    with hearings(health, health.table.elements() if asks else ()) as wait:
        found, heard = _drill(health, live, rehearsals, is_dry=is_dry), wait()
    rows = [_with_doubts(row, heard.get(f"{row.adapter}/{row.model}", Hearing())) for row in found.rows]
    found = found._replace(rows=rows, job_store=job_store.problem() if health.table.settings.jobs.keep_days else None)
    return with_coverage(found, health, heard, has_probed=health.probing and not is_dry)


def _with_doubts(row: DrillRow, hearing: Hearing) -> DrillRow:
    return row._replace(doubtful=bool(hearing.doubts), notes=[*row.notes, *hearing.doubts])


def _drill(
    health: Health, live: Mapping[Place, Verdict] | None, rehearsals: Sequence[Rehearsed] | None, *, is_dry: bool
) -> Drill:
    table, now = health.table, health.clock()
    elements = table.elements()
    if health.probing and not is_dry:
        results = health.probes.fresh(elements, now)
    else:
        results = [health.probes.on_path(each, now) for each in elements]
    probed = {(each.adapter, each.model): result for each, result in zip(elements, results, strict=True)}
    snapshot = health.read()
    chains = [_ChainCheck(health, chain, probed, live or {}, snapshot) for _, chain in sorted(table.chains.items())]
    rows = [each.row(position) for each in chains for position in range(len(each.chain.elements))]
    if not is_dry and _keeps_a_log(health.project):
        _write_receipts(health, chains, snapshot.shared)
    notes = [] if health.probing else ["Probes are disabled: dispatch presumes every element healthy."]
    if snapshot.shared == DEGRADED:
        notes.append(f"The shared state server cannot be used ({snapshot.trouble}).")
    floors = {role: chain.floor for role, chain in table.chains.items()}
    if rehearsals is None:  # a rehearsal fails for an obstacle itself
        blocked = [each for each in cases(health) if each.obstacle]
        rows = [_with_obstacles(row, blocked, is_live=live is not None) for row in rows]
    rows = [_after_rehearsal(row, rehearsals or ()) for row in rows]
    rows = with_releases(rows, health, rehearsals or (), is_plain=live is None and rehearsals is None)
    alone = table.roles_without_fallback()
    return Drill(live is not None, health.probing, table.policy_digest, rows, floors, notes, alone, rehearsals)


def _keeps_a_log(project: Path) -> bool:
    """The drill adds to an audit log, but leaves no new folder in a project that has never routed a task."""
    return (project / places.WORK_FOLDER).is_dir() or places.audit_folders(project)[0].is_dir()


def _write_receipts(health: Health, chains: Sequence["_ChainCheck"], shared: str | None) -> None:
    """One for each chain, with the decision that a dispatch would make at this moment."""
    # Only a project with a log needs the log's writer, which is slow to import.
    from turnout.audit.receipts import DRILL
    from turnout.routing.journal import Journal
    from turnout.routing.plan import Plan

    journal = Journal(health)
    for each in chains:
        plan = Plan(each.chain, each.chain.role, each.as_dispatch_sees_it, health.probing)
        journal.before_acting(journal.form(plan, shared, DRILL).fill(""))


def _with_obstacles(row: DrillRow, blocked: Sequence[Case], *, is_live: bool) -> DrillRow:
    """Without a live drill it is only a note, as whoever calls `turnout route` starts the agent in their own way."""
    for case in blocked:
        if case.obstacle and (case.adapter, case.model) == (row.adapter, row.model) and row.role in case.chains:
            detail, fix = case.obstacle
            if is_live and not row.broken:
                row = row._replace(broken=True, cause=UNFIT, detail=detail, fix=fix)
            else:
                row = row._replace(notes=[*row.notes, f"{detail}. {fix}"])
    return row


def _after_rehearsal(row: DrillRow, rehearsals: Sequence[Rehearsed]) -> DrillRow:
    """A failed rehearsal marks the row as broken. Its health and hash stay, as dispatch would still choose it."""
    for each in rehearsals:
        is_its_own = (each.adapter, each.model) == (row.adapter, row.model) and row.role in each.roles
        if is_its_own and each.step and not row.broken:
            return row._replace(broken=True, cause=REHEARSAL_FAILED, detail=f"rehearsal {each.outcome}", fix=each.fix)
    return row


class _ChainCheck:
    """Makes the drill's rows for one chain, from its probes, its live runs and its stored health."""

    def __init__(
        self,
        health: Health,
        chain: Chain,
        probed: Mapping[tuple[str, str], Result],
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
            fix=_fix(cause, self._adapter(element), element, status.phase != machine.UP) if cause else None,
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


def _after_live_run(status: Status, live: Verdict | None) -> Status:
    if live is None or not status.healthy:
        return status
    cause = None if live.kind == OK else live.kind
    return Status(cause, _live_detail(live), status.checked_at, retry_at=live.retry_at)


def _live_detail(live: Verdict) -> str:
    if live.kind == OK:
        return f"{_LIVE} answered"
    return f"{_LIVE} failed: {FAILURES[live.kind].summary if live.fails_over else 'it could not do a trivial task'}"


def _fix(cause: str, adapter: Adapter, element: Element, is_benched: bool) -> str:
    if cause == "not_installed":
        return how_to_install(adapter)
    text = _FIXES.get(cause, _WAIT).format(binary=adapter.binary, adapter=adapter.name)
    return f"{text} To put it back at once: turnout release {shlex.quote(element.adapter)}" if is_benched else text


def how_to_install(adapter: Adapter) -> str:
    cli = registry.find(adapter.binary)
    how = f" (npm install -g {cli.package})" if cli else ""
    return f"Install {adapter.binary}{how} and put it on PATH, or take it out of the chain."
