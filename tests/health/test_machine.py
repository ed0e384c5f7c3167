import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from turnout import Verdict
from turnout.agents.failures import FAILURES
from turnout.base.times import DAY, HOUR
from turnout.health import machine, store
from turnout.health.keys import DEFAULT, TRAITS, Target, fingerprint
from turnout.health.machine import BENCHED, DUE, HELD, ON_TRIAL, UP, Lease

OPUS, SONNET, GPT = Target("claude", "opus"), Target("claude", "sonnet"), Target("codex", "gpt")
TARGETS = [OPUS, SONNET, GPT]
targets = st.sampled_from(TARGETS)
START = 1_798_000_000.0


def phase(state, target, now):
    return machine.standing(state, target, now)[0]


def failed(kind, *, target=OPUS, state=None, at=START, **stated):
    return machine.fail(state or {}, target, Verdict(kind, **stated), at, at)


class Health(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.state, self.now, self.history, self.holds = {}, START, [{}], {}

    def phases(self, state=None):
        return [phase(self.state if state is None else state, each, self.now) for each in TARGETS]

    def become(self, state):
        self.state = store.decode(store.encode(machine.prune(state, self.now)), "state")
        self.history.append(self.state)
        self.now += 0.001

    @rule(seconds=st.sampled_from([1, 45, 400, HOUR, 7 * HOUR, 3 * DAY]))
    def time_passes(self, seconds):
        self.now += seconds

    @rule(element=targets, kind=st.sampled_from(list(FAILURES)), reset=st.sampled_from([None, 5, 2 * DAY]))
    def a_failure_takes_it_out_and_spares_other_adapters(self, element, kind, reset):
        before = self.phases()
        after = failed(kind, target=element, state=self.state, at=self.now, retry_at=reset and self.now + reset)
        assert phase(after, element, self.now) in (BENCHED, HELD)
        for other, was, now in zip(TARGETS, before, self.phases(after), strict=True):
            assert other.adapter == element.adapter or now == was
        self.become(after)
        late_success = machine.succeed(self.state, element, self.now - 1, self.now)
        assert phase(late_success, element, self.now) in (BENCHED, HELD)

    @rule(element=targets, kind=st.sampled_from(list(FAILURES)))
    def a_success_ends_all_but_a_hold(self, element, kind):
        self.become(machine.succeed(self.state, element, self.now, self.now))
        assert phase(self.state, element, self.now) in (UP, HELD)
        assert machine.fail(self.state, element, Verdict(kind), self.now - 1, self.now) == self.state

    @rule(element=targets, restores=st.booleans())
    def only_one_gets_the_trial(self, element, restores):
        if phase(self.state, element, self.now) == DUE:
            self.become(machine.claim(self.state, element, Lease("first", self.now + 300, restores), self.now))
            assert phase(self.state, element, self.now) == ON_TRIAL
            assert machine.claim(self.state, element, Lease("second", self.now + 300, restores), self.now) == self.state
            assert phase(self.state, element, self.now + 301) in ((UP, DUE) if restores else (DUE,))

    @rule(element=targets, whole=st.booleans(), seconds=st.sampled_from([60, DAY]))
    def hold(self, element, whole, seconds):
        model = None if whole else element.model
        self.holds[element.adapter, model] = self.now + seconds
        self.become(machine.hold(self.state, element.adapter, model, self.now + seconds, "why", self.now))

    @rule(element=targets)
    def release(self, element):
        self.holds = {name: until for name, until in self.holds.items() if name[0] != element.adapter}
        self.become(
            machine.release(self.state, machine.in_force(self.state, element.adapter, None, self.now), self.now)
        )
        assert phase(self.state, element, self.now) == UP

    @invariant()
    def a_hold_lasts_exactly_as_long_as_it_was_given(self):
        for element, found in zip(TARGETS, self.phases(), strict=True):
            until = max(self.holds.get((element.adapter, model), 0) for model in (None, element.model))
            assert (found == HELD) == (self.now < until)

    @invariant()
    def nothing_is_benched_for_over_an_hour_without_a_trial(self):
        assert all(phase(self.state, each, self.now + HOUR + 1) != BENCHED for each in TARGETS)

    @invariant()
    def no_stale_copy_changes_anything(self):
        for stale in self.history:
            assert (
                self.phases(machine.merge(stale, self.state))
                == self.phases(machine.merge(self.state, stale))
                == self.phases()
            )


TestHealth = Health.TestCase
TestHealth.settings = settings(max_examples=settings().max_examples // 3)


@pytest.mark.parametrize("kind", FAILURES)
def test_cooldowns_double_up_to_their_cap(kind):
    state, now, lengths = {}, START, []
    for _ in range(8):
        state = failed(kind, state=state, at=now)
        (entry,) = state.values()
        lengths.append(entry.until - now)
        now = entry.until
    first, cap = FAILURES[kind].first_cooldown, FAILURES[kind].longest_cooldown
    assert lengths == [min(first * 2**n, cap) for n in range(8)]


def test_jobs_that_meet_one_outage_count_as_one_strike():
    once = failed("overloaded")
    assert phase(failed("overloaded", state=once, at=START + 1), OPUS, START + 61) == DUE


def test_a_long_reset_is_kept_through_its_hourly_trials():
    state = failed("quota_exhausted", retry_at=START + 2 * DAY)
    assert phase(state, OPUS, START + HOUR) == DUE
    again = failed("quota_exhausted", state=state, at=START + HOUR)
    assert machine.standing(again, SONNET, START + HOUR)[1].until == START + 2 * DAY


def test_for_a_cli_of_many_vendors_the_adapter_is_one_vendor():
    names = ["anthropic/opus", "anthropic/sonnet", "openai/gpt"]
    opus, sonnet, gpt = (Target("opencode", name, name.partition("/")[0]) for name in names)
    state = failed("auth", target=opus)
    assert (phase(state, sonnet, START), phase(state, gpt, START)) == (BENCHED, UP)


def test_failures_count_after_the_clock_has_stepped_back():
    state = machine.succeed({}, OPUS, START + HOUR, START + HOUR)
    assert phase(failed("auth", state=state), OPUS, START) == BENCHED


def job(account):
    fingerprints = {trait: fingerprint(trait, account) for trait in TRAITS}
    return OPUS._replace(fingerprints=fingerprints, has_key=account != DEFAULT)


JOBS = [job(DEFAULT), job("alice"), job("bob")]
steps = st.tuples(st.sampled_from(JOBS), st.sampled_from([*FAILURES, "ok", "claim"]), st.sampled_from([1, 90, HOUR]))


@given(st.lists(steps, max_size=25))
def test_each_job_fares_as_it_would_alone(history):
    def step(state, target, what):
        if what == "claim":
            return machine.claim(state, target, Lease(str(now), now + 300, restores=True), now)
        return (
            machine.succeed(state, target, now, now)
            if what == "ok"
            else failed(what, target=target, state=state, at=now)
        )

    stored, alone, now = {}, [{} for _ in JOBS], START
    for target, what, seconds in history:
        alone[JOBS.index(target)] = step(alone[JOBS.index(target)], target, what)
        stored = step(stored, target, what)
        stored, now = store.decode(store.encode(stored), "state"), now + seconds
        for each, own in zip(JOBS, alone, strict=True):
            assert phase(stored, each, now) == phase(own, each, now)
