"""What was stored while a clock was ahead benches no longer than it was meant to, once the clock is right."""

import time

import pytest

from support.site import Clock, Site, policy
from turnout import Verdict
from turnout.agents.failures import FAILURES
from turnout.base.times import DAY, HOUR, MINUTE
from turnout.health import future, machine, store
from turnout.health.keys import Target
from turnout.routing import holds
from turnout.routing.health import Health

YEAR = 365 * DAY
OPUS = Target("claude", "opus")


@pytest.fixture
def clock():
    return Clock()


def fails(router, kind, **stated):
    router.report(router.route("developer"), Verdict(kind, **stated))


def goes_to(router):
    return router.route("developer").adapter


@pytest.mark.parametrize("kind", FAILURES)
@pytest.mark.parametrize("ahead", [2 * MINUTE, 20 * MINUTE, DAY, YEAR])
def test_a_failure(ready, clock, kind, ahead):
    router, right = ready.router(clock=clock), clock.now
    clock.now += ahead
    fails(router, kind)
    clock.now = right
    router.peek("developer")
    clock.now += min(FAILURES[kind].longest_cooldown, HOUR)
    assert goes_to(router) == "claude"


@pytest.mark.parametrize("step_back", [30, 5 * MINUTE])
def test_a_small_step_back_keeps_a_cooldown(ready, clock, step_back):
    router = ready.router(clock=clock)
    fails(router, "quota_exhausted")
    clock.now -= step_back
    assert goes_to(router) == "codex"


def test_a_far_reset_that_the_provider_stated_is_kept(ready, clock):
    router = ready.router(clock=clock)
    fails(router, "quota_exhausted", retry_at=clock.now + 30 * DAY)
    clock.now += 50 * MINUTE
    assert goes_to(router) == "codex"


def test_a_true_failure_after_a_success_from_the_future_benches_and_ends_as_usual(ready, clock):
    router = ready.router(clock=clock)
    clock.now += YEAR
    router.report(router.route("developer"), Verdict("ok"))
    clock.now -= YEAR
    fails(router, "overloaded")
    assert goes_to(router) == "codex"
    clock.now += 61
    assert goes_to(router) == "claude"


def test_a_lease(ready, clock):
    router, right = ready.router(clock=clock), clock.now
    fails(router, "overloaded")
    clock.now += 10 * HOUR
    assert router.route("developer").lease
    clock.now = right + 61
    assert goes_to(router) == "claude"


def test_a_hold_lasts_its_length_from_when_the_clock_is_seen_to_be_right(ready, clock):
    router = ready.router(clock=clock)
    holds.hold(Health(router.table, ready.project, clock=Clock(clock.now + YEAR)), "claude", None, HOUR, "why", "me")
    for later, adapter in [(0, "codex"), (HOUR - 1, "codex"), (2, "claude"), (YEAR - HOUR, "claude")]:
        clock.now += later
        assert goes_to(ready.router(clock=clock)) == adapter


def test_a_probe(ready, clock):
    ready.write_policy(policy(adapters={"claude": {"probe": {"kind": "command", "argv": ["cat", "mended"]}}}))
    router = ready.router(clock=clock)
    clock.now += 4 * MINUTE
    assert goes_to(router) == "codex"
    (ready.project / "mended").touch()
    clock.now -= 4 * MINUTE
    assert goes_to(router) == "claude"


def test_a_stale_copy_of_a_hold_neither_starts_it_again_nor_undoes_its_release(clock):
    now = clock.now
    stale = machine.hold({}, "claude", None, now + YEAR + HOUR, "why", now + YEAR)
    mended = future.corrected(stale, now)
    released = machine.release(mended, list(mended), now + 1)
    for state, moment in [(mended, now + HOUR + 1), (released, now + 2)]:
        for merged in (future.merge(stale, state, moment), future.merge(state, stale, moment)):
            assert machine.standing(merged, OPUS, moment)[0] == machine.UP
    earlier_release = machine.release({}, list(stale), now - 1)
    assert machine.standing(future.merge(earlier_release, stale, now), OPUS, now)[0] == machine.HELD


def test_on_the_server(ready, redis_server, monkeypatch, tmp_path):
    ready.write_policy(policy(state={"timeout_seconds": 10}))
    monkeypatch.setenv("TURNOUT_STATE_URL", redis_server.url)
    then = time.time() + YEAR
    state = machine.fail({}, OPUS, Verdict("overloaded"), then, then)
    redis_server.client.set("turnout:default:health", store.encode(state))
    router = ready.router()
    assert goes_to(router) == "claude"
    fails(router, "overloaded")
    other = Site(tmp_path / "other")
    other.env |= {"PATH": ready.env["PATH"], "TURNOUT_STATE_URL": redis_server.url}
    other.write_policy(ready.config.read_text())
    assert other.json("route", "developer")["adapter"] == "codex"
    assert redis_server.client.ttl("turnout:default:health") < 2 * DAY


def test_a_host_that_was_cut_off_does_not_bring_it_to_the_fleet(ready, redis_server, monkeypatch):
    ready.write_policy(policy(state={"timeout_seconds": 10}))
    fails(ready.router(clock=lambda: time.time() + YEAR), "overloaded")
    monkeypatch.setenv("TURNOUT_STATE_URL", redis_server.url)
    assert goes_to(ready.router()) == "claude"
    assert redis_server.client.keys() == []
