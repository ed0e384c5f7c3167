"""Dispatching from one table: probe, form the mask, look it up, write the receipt."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from mmap import mmap
from pathlib import Path
from typing import Any

from turnout.agents.adapters import PATH_PROBE
from turnout.audit.receipts import ReceiptForm
from turnout.base.times import rfc3339_or_none
from turnout.errors import ConfigError, NoHealthyProvider, ReceiptError, Unavailable
from turnout.health import headroom, machine
from turnout.health.fingerprints import Environment
from turnout.health.machine import Lease, State
from turnout.health.probes import EXTERNAL, Result
from turnout.health.status import Status, sparing
from turnout.health.store import Snapshot
from turnout.routing.health import Health
from turnout.routing.journal import Journal
from turnout.routing.plan import FIXED_REASON, Plan, Route
from turnout.table.model import Chain, Element, Fixed

LONGEST_NAME = 1000
# A cached plan is trusted only this long, as a writer may die after saving the state but before announcing the change.
_RECHECK_SECONDS = 1.0
_MOST_PLANS = 4096

Avoided = Mapping[Element, Status]


class Overtaken(Exception):
    """Health has changed since the caller looked."""


@dataclass(slots=True)
class _Current:
    """A cached plan, with what is needed to check that it still holds without making a system call."""

    plan: Plan
    probed: list[Result]
    shared: str | None
    made_at: float
    expires_at: float
    signal: mmap | bytes
    generation: bytes
    environment: Environment
    is_anybodys: bool  # the plan depends on no key or address, so `peek` need not check the environment
    form: ReceiptForm | None = None


class Dispatcher:
    """Chooses an element for a role, and writes the receipt.

    It is safe across threads and forks with no lock, because a cached value is only ever replaced whole.
    """

    def __init__(self, health: Health, *, long_lived: bool = False, journal: Journal | None = None) -> None:
        self.health, self.table, self.journal = health, health.table, journal or Journal(health)
        self._clock, self._current_environment = health.clock, health.environments.current
        self._plans: dict[str, _Current] = {}
        self._keeps_plans = long_lived and health.store is health.local and bool(health.local.generation())

    def in_folder(self, folder: Path) -> "Dispatcher":
        """A dispatcher with the same log, for a job whose agent may find another account in `folder`."""
        if folder == self.health.project:
            return self
        return Dispatcher(self.health.in_folder(folder), journal=self.journal)

    def peek(self, role: str) -> Route:
        known = self._plans.get(role)
        if not (
            known
            and known.made_at <= self._clock() < known.expires_at
            and known.signal[:] == known.generation
            and (known.is_anybodys or known.environment.is_current())
        ):
            chain = self.table.resolve(role)
            if isinstance(chain, Fixed):
                return self._fixed_route(role, chain, "")
            known = self._survey(chain, role, self._clock(), {})
        if route := known.plan.route:
            return route
        raise known.plan.refusal()

    def plan(self, chain: Chain, avoid: Avoided) -> Plan:
        return self._survey(chain, chain.role, self._clock(), avoid).plan

    def dispatch(
        self, role: str, task_id: str, avoid: Avoided | None, expected: int | None = None
    ) -> tuple[Route, Plan | None]:
        """Route one task. `avoid` holds the elements that a run wants skipped, and is None for any other caller.

        A run always reports how its trial ended. Others may not, so their trial counts as passed when its lease ends.
        If the row's position is not the `expected` one, this writes nothing and raises `Overtaken`.
        """
        refuse_long_names(role, task_id)
        now, known = self._clock(), self._plans.get(role)
        if avoid or not (
            known
            and known.made_at <= now < known.expires_at
            and known.signal[:] == known.generation
            and known.environment is self._current_environment(now)
        ):
            chain = self.table.resolve(role)
            if isinstance(chain, Fixed):
                return self._fixed_route(role, chain, task_id), None
            known = self._survey(chain, role, now, avoid or {})
        lease = None
        if known.plan.is_trial:
            known, lease = self._claim_trial(known, avoid)
        plan = known.plan
        if expected is not None and expected != plan.row.chosen_index:
            if lease:
                self.health.give_back(lease)
            raise Overtaken
        known.form = known.form or self.journal.form(plan, known.shared)
        try:
            receipt = self.journal.before_acting(known.form.fill(task_id))
        except ReceiptError:
            if lease:
                self.health.give_back(lease)
            raise
        if (to := plan.route) is None:
            raise self._refuse(plan, task_id, now)
        route = Route(
            to.role,
            role,
            to.adapter,
            to.model,
            to.conformance,
            to.chosen_index,
            to.reason,
            to.decision_hash,
            task_id,
            receipt,
            now,
            lease,
        )
        return route, plan

    def _survey(self, chain: Chain, role: str, now: float, avoid: Avoided) -> _Current:
        health = self.health
        signal = health.local.generation() if self._keeps_plans and not avoid else None
        generation = signal[:] if signal else b""  # read before the state, so that a write in between is noticed
        environment = self._current_environment(now)
        probed = health.probe(chain.elements, now, environment)
        snapshot = health.read()
        plan = self._decide(chain, role, probed, snapshot, avoid, environment)
        down = {key: entry for key, entry in snapshot.state.items() if entry.cause}
        is_anybodys = all(each.probe_kind in (PATH_PROBE, EXTERNAL) for each in chain.elements)
        is_anybodys &= not health.caps_any and not any(
            key.fingerprint and key.adapter == each.adapter for key in down for each in chain.elements
        )
        changes = [entry.next_change(now) for entry in down.values()]
        if health.spares_any:
            resets = [each.expires_at for each in headroom.readings(snapshot.state, now)]
            changes, is_anybodys = changes + resets, is_anybodys and not resets
        changes += [result.checked_at + health.probes.ttl for result in probed]
        expires_at = min(now + _RECHECK_SECONDS, *changes)
        current = _Current(
            plan, probed, snapshot.shared, now, expires_at, signal or b"", generation, environment, is_anybodys
        )
        if signal:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[role] = current
        return current

    def _decide(
        self,
        chain: Chain,
        role: str,
        probed: list[Result],
        snapshot: Snapshot,
        avoid: Avoided,
        environment: Environment,
    ) -> Plan:
        found = zip(chain.elements, self.health.statuses(chain.elements, probed, snapshot, environment), strict=True)
        statuses = [avoid.get(element, status) if avoid and status.healthy else status for element, status in found]
        if self.health.spares_any:
            statuses = sparing(statuses, self.health.shortages(chain.elements, snapshot, environment))
        return Plan(chain, role, statuses, self.health.probing)

    def _claim_trial(self, known: _Current, avoid: Avoided | None) -> tuple[_Current, str | None]:
        """Decide again inside the store's atomic update, so that only one of several racing jobs gets the trial."""
        token, plan = os.urandom(8).hex(), known.plan

        def claim(state: State, now: float) -> State:
            nonlocal plan
            snapshot = Snapshot(state, now, now - self._clock())
            plan = self._decide(plan.chain, plan.requested_role, known.probed, snapshot, avoid or {}, known.environment)
            chosen = plan.chain.chosen(plan.row)
            if not (chosen and plan.is_trial):
                return state
            lease = Lease(token, now + self.health.lease_seconds, restores=avoid is None)
            return machine.claim(state, self.health.own_target(chosen, snapshot, known.environment), lease, now)

        after = self.health.try_update(claim)
        claimed = replace(known, plan=plan, form=None, shared=after.shared if after else known.shared)
        return claimed, token if after and plan.is_trial else None

    def _fixed_route(self, role: str, fixed: Fixed, task_id: str) -> Route:
        """It has no health, but it has its adapter's daily limit."""
        adapter, model = fixed.adapter, fixed.model or ""
        if self.health.caps_any and adapter and (capped := self.health.capped(adapter, model)):
            down = Unavailable(adapter, model, str(capped.cause), capped.detail, capped.retry_at)
            raise NoHealthyProvider(role, [down], "")
        return Route(role, role, fixed.adapter, fixed.model, None, None, FIXED_REASON, None, task_id)

    def _refuse(self, plan: Plan, task_id: str, now: float) -> NoHealthyProvider:
        refusal = plan.refusal()
        self.health.notifier.send("refused", now, task_id=task_id, **describe_refusal(refusal))
        return refusal


def describe_refusal(refusal: NoHealthyProvider) -> dict[str, Any]:
    return {
        "role": refusal.role,
        "reason": "no_healthy_provider",
        "decision_hash": refusal.decision_hash,
        "retry_at": rfc3339_or_none(refusal.retry_at),
        "elements": [{**vars(each), "retry_at": rfc3339_or_none(each.retry_at)} for each in refusal.elements],
    }


def refuse_long_names(role: str, task_id: str) -> None:
    if len(task_id) > LONGEST_NAME or len(role) > LONGEST_NAME:
        raise ConfigError(f"A task id or a role is at most {LONGEST_NAME:,} characters long.")
