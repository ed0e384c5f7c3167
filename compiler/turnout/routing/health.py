"""A table's view of health: its probes, its store and its notify command, set up from its settings."""

import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING

from turnout.agents.adapters import Adapters
from turnout.agents.events import Headroom
from turnout.agents.failures import OK, Verdict
from turnout.base import places, secrets
from turnout.base.log import warn
from turnout.base.times import MINUTE, rfc3339, rfc3339_or_none
from turnout.errors import StateError
from turnout.health import headroom, machine, status
from turnout.health.fingerprints import Environment, Environments, Fingerprints, digest
from turnout.health.keys import ACCOUNT, TRAITS, Key, Target
from turnout.health.local import LocalStore
from turnout.health.machine import Lease, State
from turnout.health.probes import ExternalProbe, ProbeCache, Probes, Result
from turnout.health.spend import Ledger, Spend
from turnout.health.status import Cooldown, Status
from turnout.health.store import Change, Snapshot, Store
from turnout.routing.notify import Notifier
from turnout.routing.plan import Route
from turnout.table.model import Element, Table

if TYPE_CHECKING:
    from turnout.health.shared import SharedStore


class Health:
    """Routing's access to health: it probes elements, reads their status, and records outcomes."""

    def __init__(
        self,
        table: Table,
        project: Path,
        *,
        clock: Callable[[], float] = time.time,
        offline: bool = False,
        probe: ExternalProbe | None = None,
        for_operator: bool = False,
    ) -> None:
        settings = table.settings.state
        offline = offline or os.environ.get("TURNOUT_OFFLINE", "").strip().lower() in ("1", "true", "yes", "on")
        namespace = settings.namespace.strip()
        folder = places.state_home() / "turnout" / "health" / namespace
        self.table, self.project, self.clock = table, project, clock
        self.probing = table.probes_enabled and not offline
        self.lease_seconds = settings.lease_seconds
        self.adapters = Adapters(table.settings.adapters)
        self.spares_any = self.adapters.spares_any()
        self.caps_any = self.adapters.caps_any()
        self.notifier = Notifier(table.settings.notify, project)
        ttl, cache = table.probe_ttl_minutes * MINUTE, ProbeCache(folder / "probes")
        self._namespace, self.external_probe = namespace, probe
        self.environments, self._fingerprints = Environments(), Fingerprints(self.adapters, project, namespace)
        self.probes = Probes(self.adapters, project, ttl, cache, self._fingerprints, probe, self._probe_changed)
        self.local = LocalStore(folder, clock)
        self.store: Store = self.local
        self.fleet: SharedStore | None = None
        self._last_read: tuple[State, State] = {}, {}
        url = os.environ.get("TURNOUT_STATE_URL", "").strip()
        if url := url or secrets.expand(settings.url, os.environ, "turnout.state.url").strip():
            from turnout.health import shared

            timeout = settings.timeout_seconds
            self.store = self.fleet = shared.SharedStore(self.local, url, namespace, timeout, clock, for_operator)

    def for_job(self, environ: Mapping[str, str]) -> "Health":
        """A view of the same store, for one job that has an environment of its own."""
        own, ttl, cache = copy(self), self.probes.ttl, self.probes.cache
        prints = Fingerprints(self.adapters, self.project, self._namespace)
        own.environments, own._fingerprints = Environments(environ), prints
        own.probes = Probes(
            self.adapters, self.project, ttl, cache, prints, self.external_probe, self._probe_changed, environ
        )
        return own

    def in_folder(self, folder: Path) -> "Health":
        """A view of the same store and probes, for a job whose agent works in `folder`."""
        own = copy(self)
        own._fingerprints = Fingerprints(self.adapters, self.project, self._namespace, folder)
        return own

    def environment(self) -> Environment:
        return self.environments.current(self.clock())

    def target(self, adapter: str, model: str, traits: Collection[str] = (), routed_at: float | None = None) -> Target:
        """The element with the caller's fingerprints of `traits`, as they were when the task was routed."""
        environment = self.environments.at(routed_at, self.clock())
        return self._fingerprints.target(adapter, model, environment, traits)

    def account(self, route: Route) -> str:
        """16 hex digits that are equal for the jobs which share an account, on every host."""
        target = self.target(str(route.adapter), route.model or "", [ACCOUNT])
        return digest([target.adapter, target.vendor, target.fingerprints[ACCOUNT]], ())

    def own_target(self, element: Element, snapshot: Snapshot, environment: Environment | None = None) -> Target:
        """The element with only the fingerprints that this snapshot's cooldowns need: none for a healthy adapter."""
        state, now = snapshot.state, snapshot.now
        traits = {key.trait for key in machine.in_force(state, element.adapter, None, now) if key.fingerprint}
        return self._fingerprints.target(element.adapter, element.model, environment or self.environment(), traits)

    def probe(self, elements: Sequence[Element], now: float, environment: Environment | None = None) -> list[Result]:
        if not self.probing:
            return [status.presumed(now)] * len(elements)
        return self.probes.cached(elements, environment or self.environment(), now)

    def statuses(
        self,
        elements: Sequence[Element],
        probed: Sequence[Result],
        snapshot: Snapshot,
        environment: Environment | None = None,
    ) -> list[Status]:
        snapshot = snapshot if self.probing else status.holds_only(snapshot)
        found = [
            status.status_of(self.own_target(each, snapshot, environment), result, self.probes.ttl, snapshot)
            for each, result in zip(elements, probed, strict=True)
        ]
        for index, each in enumerate(elements if self.caps_any else ()):
            if found[index].healthy or found[index].next_chance:  # a cooldown may end long before the limit does
                capped = self.capped(each.adapter, each.model, environment)
                if capped and (capped.next_chance or 0) > (found[index].next_chance or 0):
                    found[index] = capped
        return found

    def capped(self, adapter: str, model: str, environment: Environment | None = None) -> Status | None:
        """The status that its `daily_usd` gives an element, even with probes off. None if it may take a job."""
        limit = self.adapters[adapter].daily_usd
        return self.ledger(adapter, model, environment).add().status(limit, self.clock()) if limit else None

    def ledger(self, adapter: str, model: str, environment: Environment | None = None) -> Ledger:
        target = self._fingerprints.target(adapter, model, environment or self.environment(), [ACCOUNT])
        return Ledger(self.local.folder, digest([adapter, target.fingerprints[ACCOUNT]], ()), self.clock, self.fleet)

    def charge(self, ledger: Ledger, adapter: str, model: str | None, usd: float) -> Spend:
        """Whoever takes an account to its daily limit tells the operator."""
        spend, limit, now = ledger.add(usd), self.adapters[adapter].daily_usd or 0, self.clock()
        if spend.reaches(limit) and not spend.reaches(limit + usd) and (capped := spend.status(limit, now)):
            facts = {"adapter": adapter, "model": model, "scope": "adapter", "cause": capped.cause}
            self.notifier.send("down", now, **facts, retry_at=rfc3339_or_none(capped.retry_at))
        return spend

    def shortages(
        self, elements: Sequence[Element], snapshot: Snapshot, environment: Environment | None = None
    ) -> list[Status | None]:
        """For each element, the status that its adapter's `reserve` or `overage` gives it. None if it has headroom."""
        return [self._shortage(each, snapshot, environment) for each in elements]

    def _shortage(self, element: Element, snapshot: Snapshot, environment: Environment | None) -> Status | None:
        adapter, (state, now, skew, *_) = self.adapters[element.adapter], snapshot
        if not (self.probing and adapter.is_spared and headroom.of_adapter(state, element.adapter, now)):
            return None
        target = self._fingerprints.target(adapter.name, element.model, environment or self.environment(), [ACCOUNT])
        reading = headroom.shortage(state, target, adapter, now)
        return reading and status.running_low(reading, reading.read_at - skew, skew)

    def cooldowns(self, elements: Sequence[Element], snapshot: Snapshot) -> list[Cooldown]:
        """The elements' cooldowns that this host knows of, for every fingerprint. With probes disabled, none apply."""
        targets = [self.own_target(each, snapshot) for each in elements] if self.probing else []
        return status.cooldowns(targets, snapshot)

    def read(self) -> Snapshot:
        snapshot, (stored, view) = self.store.read(), self._last_read
        if snapshot.state is not stored:
            self._last_read = _, view = snapshot.state, machine.after_releases(snapshot.state)
        return snapshot._replace(state=view)

    def update(self, change: Change) -> Snapshot:
        """Apply `change` atomically across the fleet. Raises StateError."""
        return _as_routed_by(self.store.update(_as_stored(change)))

    def try_update(self, change: Change) -> Snapshot | None:
        """As `update`, but only warns if the state cannot be written, because routing must go on without it."""
        try:
            return self.update(change)
        except StateError as error:
            warn(str(error))
            return None

    def record(self, adapter: str, model: str, verdict: Verdict, started_at: float | None, lease: str | None) -> None:
        """Update health from a verdict. Raises StateError.

        If the verdict does not settle the trial, the lease is given back, so that the next dispatch gets the trial.
        """
        is_news = verdict.kind == OK or verdict.fails_over
        if not (lease or is_news):
            return
        target = self.target(adapter, model, TRAITS if is_news else (), started_at)
        before: State = {}

        def change(state: State, now: float) -> State:
            nonlocal before
            before, skew = state, now - self.clock()
            if verdict.kind == OK:
                state = machine.succeed(state, target, min(started_at + skew, now) if started_at else now, now)
            elif verdict.fails_over:
                at = min(verdict.observed_at + skew, now) if verdict.observed_at else now
                stated = verdict.retry_at and verdict.retry_at + (skew if abs(skew) > 1 else 0)
                state = machine.fail(state, target, Verdict(verdict.kind, verdict.scope, stated), at, now)
            return machine.swap_lease(state, lease, None, now) if lease else state

        after = _as_routed_by(self.store.report(_as_stored(change)))
        for key in target.all_keys():
            self._announce(key, target, before, after)

    def record_headroom(self, adapter: str, model: str, said: Headroom, at: float, routed_at: float | None) -> None:
        """Store a CLI's report of its windows. `at` is when the CLI made the report. Raises StateError."""
        target = self.target(adapter, model, [ACCOUNT], routed_at)

        def change(state: State, now: float) -> State:
            skew = now - self.clock()
            return headroom.note(state, target, said, min(at + skew, now), skew if abs(skew) > 1 else 0, now)

        self.store.report(_as_stored(change))

    def renew(self, lease: str) -> None:
        self.try_update(
            lambda state, now: machine.swap_lease(state, lease, Lease(lease, now + self.lease_seconds, False), now)
        )

    def end_trial(self, lease: str) -> None:
        self.try_update(lambda state, now: machine.end_trial(state, lease, now))

    def give_back(self, lease: str) -> None:
        self.try_update(lambda state, now: machine.swap_lease(state, lease, None, now))

    def _announce(self, key: Key, target: Target, before: State, after: Snapshot) -> None:
        old, new = before.get(key), after.state.get(key)
        if new is None or (old and (old.cause, old.strikes) == (new.cause, new.strikes)):
            return
        facts: dict[str, str | None] = {"adapter": target.adapter, "model": target.model, "scope": target.scope_of(key)}
        facts |= {"holds_for": key.holds_for, "fingerprint": key.fingerprint or None}
        if new.cause:
            retry_at = rfc3339(new.until - after.skew)
            self.notifier.send("down", self.clock(), **facts, cause=new.cause, retry_at=retry_at)
        elif old:
            self.notifier.send("up", self.clock(), **facts, cause=old.cause, retry_at=None)

    def _probe_changed(self, element: Element, result: Result) -> None:
        facts = {"adapter": element.adapter, "model": element.model, "scope": "model"}
        self.notifier.send(
            "down" if result.cause else "up", result.checked_at, **facts, cause=result.cause, retry_at=None
        )


def _as_routed_by(snapshot: Snapshot) -> Snapshot:
    return snapshot._replace(state=machine.after_releases(snapshot.state))


def _as_stored(change: Change) -> Change:
    return lambda stored, now: change(machine.after_releases(stored), now)
