"""An operator takes a provider out of rotation, or puts it back.

Each act is written to the audit log first. If that fails, health is left as it was.
"""

from collections.abc import Mapping

from turnout.agents.failures import LOW_HEADROOM
from turnout.audit import records
from turnout.base.log import warn
from turnout.base.text import quoted, suggest
from turnout.base.times import LONGEST_DURATION, rfc3339
from turnout.errors import ConfigError
from turnout.health import headroom, machine
from turnout.health.keys import Target
from turnout.health.machine import State
from turnout.health.store import DEGRADED, Snapshot
from turnout.routing.health import Health
from turnout.routing.journal import Journal


def hold(health: Health, adapter: str, model: str | None, seconds: float, reason: str, who: str) -> float:
    """Returns the time at which the hold ends."""
    if not (isinstance(seconds, int | float) and 0 < seconds <= LONGEST_DURATION and reason):
        raise ConfigError("A hold needs a duration above zero and of at most ten years, and a reason.")
    _check_names(health, adapter, model)
    now = health.clock()
    until = now + seconds
    facts = {"adapter": adapter, "model": model, "reason": reason, "by": who, "until": rfc3339(until)}
    _put_on_record(health, records.HELD, who, facts)
    replaced = None

    def change(state: State, now: float) -> State:
        nonlocal replaced
        replaced = state.get(machine.hold_key(adapter, model))
        return machine.hold(state, adapter, model, until + now - health.clock(), reason, now)  # on the store's clock

    after = health.update(change)
    _warn_if_unshared(after)
    if replaced and replaced.until > after.now + seconds:
        warn(f"This replaces a longer hold, until {rfc3339(replaced.until - after.skew)}: {quoted(replaced.note)}.")
    health.notifier.send("held", now, **facts)
    return until


def release(health: Health, adapter: str, model: str | None, reason: str, who: str) -> list[str]:
    """Returns the causes of the holds and cooldowns that it ended."""
    before = health.read()
    if model == "" or not machine.in_force(before.state, adapter, model, before.now):
        _check_names(health, adapter, model)
    facts = {"adapter": adapter, "model": model, "reason": reason, "by": who}
    _put_on_record(health, records.RELEASED, who, {**facts, "restored": _restored(health, before, adapter, model)})
    health.probes.cache.forget(adapter, model)
    ended: list[str] = []
    # While the fleet's server is unreachable, it may have holds or cooldowns that this host has never seen.
    # So release every entry that the adapter could have, and the server learns of it when it is back.
    elements = [each for each in health.table.elements() if each.adapter == adapter and before.shared == DEGRADED]
    possible = (key for each in elements for key in health.target(adapter, each.model).all_keys())
    unseen = [key for key in possible if model in (None, key.model)]

    def change(state: State, now: float) -> State:
        keys = machine.in_force(state, adapter, model, now)
        ended[:] = [str(state[key].cause) for key in keys]
        readings = headroom.of_adapter(state, adapter, now) if model is None else []
        if any(each.is_too_low_for(health.adapters[adapter]) for each in readings):
            ended.append(LOW_HEADROOM)
        return machine.release(state, list({*keys, *unseen, *(each.key for each in readings)}), now)

    after = health.update(change)
    _warn_if_unshared(after)
    if model and (wider := _causes(after.state, health.target(adapter, model), after.now)):
        warn(f"All of {adapter} is still out ({wider[0]}). To end that too, release it with no --model.")
    if ended:
        health.notifier.send("released", health.clock(), **facts)
    return ended


def _restored(health: Health, before: Snapshot, adapter: str, model: str | None) -> list[str]:
    """The models that are held or benched, and will not be after this release."""
    state, now = before.state, before.now
    after = machine.release(state, machine.in_force(state, adapter, model, now), now)
    targets = [health.target(adapter, each.model) for each in health.table.elements() if each.adapter == adapter]
    return [target.model for target in targets if _causes(state, target, now) and not _causes(after, target, now)]


def _causes(state: State, target: Target, now: float) -> list[str]:
    """Why the element is out, for any account."""
    keys = machine.in_force(state, target.adapter, None, now)
    return [str(state[key].cause) for key in keys if target.is_named_by(key)]


def _put_on_record(health: Health, event_type: str, who: str, facts: Mapping[str, object]) -> None:
    journal = Journal(health)
    journal.before_acting(journal.event(event_type, who, str(facts["adapter"]), facts))


def _check_names(health: Health, adapter: str, model: str | None) -> None:
    """Refuse a name that no chain uses. Otherwise a hold on a typo would seem to succeed, and hold nothing."""
    elements = health.table.elements()
    models = [each.model for each in elements if each.adapter == adapter]
    if not models:
        raise ConfigError(
            f"No chain uses adapter {quoted(adapter)}. {suggest(adapter, (each.adapter for each in elements))}"
        )
    if model is not None and model not in models:
        raise ConfigError(f"No chain uses model {quoted(model)} of {quoted(adapter)}. {suggest(model, models)}")


def _warn_if_unshared(after: Snapshot) -> None:
    if after.shared == DEGRADED:
        warn("The shared state is degraded: only this machine knows, until it dispatches with the server back.")
