"""The choice of a job's next step, driven through any order of failures, checks, kills, resumes and follow-ups."""

import json
from dataclasses import replace
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from support.site import policy
from turnout.agents import events
from turnout.agents.cli import PastSession
from turnout.agents.failures import Verdict
from turnout.attempt.context import Ending, Started
from turnout.health.status import Status
from turnout.jobs.handoff import handoff
from turnout.jobs.steps import CatchUp, Examine, Launch, Outlook, Queue, Situation, Wait, next_step
from turnout.jobs.terms import terms_of
from turnout.policy.compiler import compile_policy
from turnout.records import formats
from turnout.records.record import (
    CaughtUp,
    Changed,
    Ended,
    Examined,
    Finished,
    Launching,
    Metered,
    Queued,
    Record,
    Refused,
    Resumed,
    Waiting,
)
from turnout.records.request import Options, Request
from turnout.records.results import Check, Outcome, Usage, with_estimate
from turnout.routing.plan import Plan
from turnout.table.settings import FROM_NARROWEST

CHAIN = ["claude/opus", "codex/gpt", "gemini/pro"]
MOST_ATTEMPTS, COOLDOWN = 4, 60
TABLES = {
    level: compile_policy(
        json.dumps(
            policy(
                {"developer": CHAIN},
                roles={"developer": {"permissions": level} if level else {}},
                run={"max_attempts": MOST_ATTEMPTS},
                adapters={name.partition("/")[0]: {"price": {"input": 1, "output": 1}} for name in CHAIN},
            )
        ).encode(),
        "bernstein.yaml",
    ).table
    for level in FROM_NARROWEST
}
OPTIONS = st.builds(
    Options,
    on_dirty=st.sampled_from([None, None, "handoff", "stop", "strict"]),
    permissions=st.sampled_from([None, None, "read", "edit", "full"]),
    check=st.sampled_from([None, ["make", "test"]]),
    wait=st.sampled_from([0, 1.5 * COOLDOWN]),
    budget_usd=st.sampled_from([None, None, None, None, 2, 6.5, 1000]),
)
VERDICTS = {
    "finishes": Verdict("ok"),
    "meets an outage": Verdict("overloaded"),
    "fails for no known reason": Verdict("task_failed", certain=False),
    "fails through its task": Verdict("task_failed"),
    "fills its context": Verdict("task_failed", overflowed=True),
    "loses its session": Verdict("launch_failed", private=True),
    "is crowded out": Verdict("rate_limited", private=True),
}
LEVELS = st.sampled_from(FROM_NARROWEST)
# Outages and full contexts come most often, because only they make a run go on.
AGENTS = st.sampled_from(
    [*VERDICTS, "is killed", "is refused at once", *["meets an outage", "fills its context", "finishes"] * 2]
)
LUCK = st.lists(st.tuples(AGENTS, st.booleans(), st.booleans()), min_size=1, max_size=12)


def power(level):
    return FROM_NARROWEST.index(level)


def after_a_kill(record):
    """All that the next process knows: what was on the disk."""
    parts = [("request", 0, formats.request_part(record))]
    for number, turn in enumerate(record.turns):
        parts += [("prompt", number, formats.prompt_part(turn.prompt))]
        parts += [("turn", number, formats.turn_part(turn))] if number else []
        parts += [("result", number, result)] if (result := formats.result_part(record, turn)) else []
    for each in record.attempts:
        parts.append(("attempt", each.number, formats.attempt_part(each)))
        parts += [("event", n, formats.event_part(each.number, moment)) for n, moment in each.moments.items()]
    rows = [(kind, number, formats.compact(body)) for kind, number, body in parts]
    return formats.record_from(record.id, record.state, 0, rows)


class Jobs(RuleBasedStateMachine):
    """It does each step as the real loop would, in a world of three providers."""

    @initialize(level=LEVELS, options=OPTIONS)
    def begin(self, level, options):
        self.terms = terms_of(Request("developer", "Prompt 1.", Path("/shop"), options=options), TABLES[level], Path())
        self.record = Record("id", self.terms.request, "/shop", self.terms.role.level, 0)
        self.now, self.waited, self.is_stopped, self.is_dead = 0.0, 0.0, False, False
        self.down_until = dict.fromkeys(range(len(CHAIN)), 0.0)
        self.receipts, self.most_power = [], self.terms.role.level
        self.prompts, self.answers = ["Prompt 1."], []  # all that the user has written, and has been answered
        self.sessions = {}  # all that each has been told, or has said
        self.place = None  # the element on which it has one. Only the first two have a limit
        self.spent = 0  # each attempt that reaches its model costs a dollar
        self.settled = 0  # the attempts up to the end of the last turn that ended well

    @precondition(lambda self: self.record.state == Outcome.OK)
    @rule(level=LEVELS, options=OPTIONS)
    def begin_another(self, level, options):
        self.begin(level, options)

    def is_running(self):
        return not (self.is_dead or self.record.run.finished)

    def outlook(self):
        unplaced = {each.attempt.name for each in self.record.run.tries if not each.attempt.certain}
        is_up = [self.down_until[n] <= self.now and name not in unplaced for n, name in enumerate(CHAIN)]
        statuses = [Status(None if up else "overloaded", "", self.now) for up in is_up]
        chance = min((each for each in self.down_until.values() if each > self.now), default=None)
        return Outlook(Plan(self.terms.target, "developer", statuses, True).route, chance)

    @precondition(is_running)
    @rule(luck=LUCK)
    def take_some_steps(self, luck):
        for agent, writes, passes in luck:
            if self.is_running():
                self.take_a_step(agent, writes, passes)

    def has_a_place(self, route):
        return route.chosen_index in (self.place, 2)

    def take_a_step(self, agent, writes, passes):
        record = self.record
        situation = Situation(self.now, self.outlook, self.is_stopped, False, self.waited, has_a_place=self.has_a_place)
        step = next_step(record, self.terms, situation)
        match step:
            case CatchUp():
                if record.attempts and not record.attempts[-1].was_compared:
                    record.add(Changed(["a.py"] if writes else []))
                record.add(CaughtUp())
            case Launch(None):
                record.add(Refused(Outcome.NO_HEALTHY_PROVIDER, "All are down"))
            case Launch(route):
                self.launch(route, agent, writes)
                self.place = None
            case Queue(route, not_before):
                self.queue(route, not_before, is_free=writes, is_freed=passes)
            case Examine(answer):
                record.add(Examined(answer, Check(("make", "test"), passes, int(not passes), "")))
            case Wait(until):
                record.add(Waiting(until))
                self.waited, self.now = self.waited + until - self.now, until
                if not passes:  # another job's trial has failed
                    self.down_until = dict.fromkeys(self.down_until, until + COOLDOWN)
            case Finished():
                record.add(step)
                self.judge(step)

    def queue(self, route, not_before, is_free, is_freed):
        assert (route, self.is_stopped) == (self.outlook().route, False)
        if not_before or not is_free:
            self.record.add(Queued(route.adapter))
        if not_before:
            assert self.record.run.tries[-1].ending.was_crowded_out
            self.now = not_before
        elif is_free or is_freed:
            self.place = route.chosen_index

    def launch(self, route, agent, writes):
        record, handed = self.record, handoff(self.record, self.terms, route)
        assert (route, self.is_stopped) == (self.outlook().route, False)
        assert (self.has_a_place(route), record.state) == (True, "running")
        for last in record.run.tries[-1:]:
            is_the_same = last.attempt.adapter == route.adapter
            assert not (last.ending.was_crowded_out and is_the_same) or self.now > last.ending.verdict.observed_at
        assert handed.session or handed.task
        assert self.spent < (record.request.options.budget_usd or self.spent + 1)
        assert handed.task in ("", self.prompts[-1])
        if record.request.options.on_dirty in ("stop", "strict") and not (handed.session or record.run.may_hand_over):
            kinds = [each.kind for each in record.attempts]
            unfinished = record.attempts[len(kinds) - kinds[::-1].index("ok") :] if "ok" in kinds else record.attempts
            assert not any(each.changed_files for each in unfinished)
        self.receipts.append(f"receipt {len(self.receipts)}")
        record.add(Launching(route.adapter, route.model, self.receipts[-1], None, handed.goes_on_from))
        if agent == "loses its session" and handed.session:
            record.add(Changed([]))
            record.add(Ended(Ending(VERDICTS[agent], lost_session=handed.session.id)))
            return
        session = handed.session or PastSession(f"session-{len(self.receipts)}", "/home")
        if agent == "is refused at once":  # whether the session keeps that prompt is not known
            self.down_until[route.chosen_index] = self.now + COOLDOWN
            for event in (Started("mark", session.home), events.Session(session.id), Changed([])):
                record.add(event)
            record.add(Ended(Ending(VERDICTS["meets an outage"], session=session)))
            return
        self.tell(session.id, handed.task + handed.note)
        call = events.ToolCall("1", "Bash", {}, events.COMMAND, "make")
        for event in (Started("mark", session.home), events.Session(session.id), call, events.ToolResult("1")):
            record.add(event)
        record.add(Metered(with_estimate(Usage(), 1)))
        self.spent += 1
        if agent == "is killed":
            self.is_dead = True
            return
        verdict = VERDICTS["finishes" if agent == "loses its session" else agent]
        verdict, is_a_crowd = replace(verdict, observed_at=self.now), agent == "is crowded out"
        if verdict.fails_over and not is_a_crowd:
            self.down_until[route.chosen_index] = self.now + COOLDOWN
        record.add(Changed(["a.py"] if writes else []))
        answer = f"Answer {len(self.receipts)}." if verdict.kind == "ok" else ""
        self.sessions[session.id] += answer
        record.add(
            Ended(Ending(verdict, answer=answer, session=session, was_crowded_out=is_a_crowd), answer=answer or None)
        )

    def tell(self, session, words):
        """Whoever works knows every prompt and answer, and is told no answer that it knows."""
        known = self.sessions.get(session, "")
        assert not any(each in known and each in words for each in self.answers)
        self.sessions[session] = known + words
        assert [each for each in (*self.prompts, *self.answers) if each not in known + words] == []

    def judge(self, finished):
        record, last = self.record, self.record.attempts[-1] if self.record.attempts else None
        if finished.outcome == Outcome.OK:
            assert (last.kind, finished.answer) == ("ok", f"Answer {last.number}.")
            assert last.number > record.turn.first
            self.settled = len(record.attempts)
            assert not self.terms.role.check or last.check.passed
        elif finished.outcome == Outcome.NO_HEALTHY_PROVIDER:
            assert self.outlook().route is None
        elif finished.outcome == Outcome.OVER_BUDGET:
            assert self.spent >= record.request.options.budget_usd
        elif finished.outcome == Outcome.DIRTY:
            assert any(each.call("1") or each.changed_files for each in record.attempts[self.settled :])
        elif finished.outcome == Outcome.NO_ATTEMPT_LEFT:
            assert sum(not each.ending.was_crowded_out for each in record.run.tries) >= MOST_ATTEMPTS
        assert record.result().outcome == finished.outcome

    @rule(down=st.sampled_from([(), (0,), (0, 1), (1, 2), (0, 1, 2), (0, 1, 2)]))
    def other_jobs_learn_of_the_providers(self, down):
        self.down_until = {n: self.now + COOLDOWN if n in down else 0 for n in self.down_until}

    @precondition(is_running)
    @rule(is_fatal=st.booleans())
    def a_signal_comes(self, is_fatal):
        self.is_dead, self.is_stopped = is_fatal, True

    @precondition(lambda self: not self.is_running() and self.record.state != Outcome.OK)
    @rule(level=LEVELS, options=OPTIONS, is_named=st.booleans())
    def resume(self, level, options, is_named, prompt=None):
        self.record = record = after_a_kill(self.record)
        resumed = Resumed(options, None, is_named and record.state == Outcome.DIRTY, prompt)
        request, ceiling = resumed.request_after(record.request), resumed.level_after(record.level)
        self.terms = terms_of(request, TABLES[level], Path(), ceiling=ceiling)
        record.add(resumed)
        self.waited, self.is_stopped, self.is_dead = 0, False, False

    @precondition(lambda self: not self.is_running())
    @rule(level=LEVELS, options=OPTIONS, luck=LUCK)
    def follow_up(self, level, options, luck):
        if self.record.state == Outcome.OK:
            self.answers.append(f"Answer {len(self.receipts)}.")
        self.prompts.append(f"Prompt {len(self.prompts) + 1}.")
        self.most_power = options.permissions or self.most_power
        self.resume(level, options, True, self.prompts[-1])
        self.take_some_steps(luck)

    @precondition(lambda self: not self.is_running() and self.record.state != Outcome.OK)
    @rule(healthy=st.sampled_from(range(len(CHAIN))))
    def a_job_that_some_element_could_finish_finishes(self, healthy):
        self.down_until = dict.fromkeys(self.down_until, 0.0)
        self.resume("edit", Options(on_dirty="handoff", budget_usd=1000), True)
        for _ in range(6 * MOST_ATTEMPTS):
            route = self.outlook().route
            agent = "finishes" if route.chosen_index == healthy else "meets an outage"
            self.take_a_step(agent, True, True)
            if not self.is_running():
                break
        assert self.record.state == Outcome.OK

    @invariant()
    def each_launch_has_a_receipt_and_each_receipt_a_launch(self):
        assert [each.receipt for each in self.record.attempts] == self.receipts
        assert [each.number for each in self.record.attempts] == list(range(1, len(self.receipts) + 1))

    @invariant()
    def no_run_has_more_power_than_a_prompt_came_with(self):
        assert power(self.terms.role.level) <= power(self.most_power)

    @invariant()
    def no_spend_is_forgotten(self):
        assert (self.record.usage.estimated_usd or 0) == self.spent

    @invariant()
    def no_prompt_or_answer_is_lost(self):
        turns = self.record.turns
        assert ([each.prompt for each in turns], self.terms.request.prompt) == (self.prompts, self.prompts[-1])
        assert [each.answer for each in turns if each.outcome == Outcome.OK] == self.answers

    @invariant()
    def attempts_and_waiting_are_bounded(self):
        tries = self.record.run.tries
        lost = [each.ending.lost_session for each in tries if each.ending.lost_session]
        assert len(tries) - len(lost) - sum(each.ending.was_crowded_out for each in tries) <= MOST_ATTEMPTS
        assert len(lost) == len(set(lost))
        assert self.waited <= self.record.request.options.wait


TestJobs = Jobs.TestCase
TestJobs.settings = settings(max_examples=200, stateful_step_count=50)
