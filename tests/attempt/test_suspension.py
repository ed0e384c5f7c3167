"""Time in which Turnout did not run, or did not listen, is not held against an agent or a job."""

import json
import signal
import time

import pytest

from support.site import policy, until
from support.streams import CALLS, DONE, INIT, SAYS, classes, echoes

LIMIT = 3
LIMITS = {"silence_seconds": LIMIT, "first_output_seconds": LIMIT, "timeout_seconds": 2 * LIMIT}
WAITS = "echo >../begun; until [ -e ../go ]; do sleep 0.05; done\n"
IN_A_LIBRARY = """
import json, sys, turnout
result = turnout.Router.from_config().run("developer", "hello", timeout=float(sys.argv[1]))
print(json.dumps({"outcome": result.outcome, "attempts": [{"class": each.kind} for each in result.attempts]}))
"""


def start(site, *options):
    return site.start("run", "developer", "hello", "--json", *options)


def suspend(site, job, seconds, *, go_on_meanwhile=False):
    """Suspends the job once its program waits. That goes on during the suspension, or soon after it."""
    until((site.root / "begun").exists)
    time.sleep(0.3)
    job.send_signal(signal.SIGSTOP)
    if go_on_meanwhile:
        (site.root / "go").touch()
    time.sleep(seconds)
    job.send_signal(signal.SIGCONT)
    time.sleep(0.5)
    (site.root / "go").touch()
    return json.loads(job.communicate(timeout=60)[0])


@pytest.mark.parametrize(
    ("setting", "before", "has_finished"),
    [
        ("silence_seconds", [INIT, CALLS], True),
        ("silence_seconds", [INIT, CALLS], False),
        ("first_output_seconds", [INIT], False),
        ("timeout_seconds", [INIT, CALLS], True),
        ("timeout_seconds", [INIT, CALLS], False),
    ],
)
def test_an_agent_outlives_a_suspension_past_its_deadline(ready, setting, before, has_finished):
    ready.write_policy(policy(run={setting: LIMITS[setting]}))
    ready.install("claude", script=echoes(*before) + WAITS + echoes(SAYS, DONE))
    with start(ready) as job:
        assert classes(suspend(ready, job, LIMITS[setting] + 1, go_on_meanwhile=has_finished)) == ["ok"]
    assert ready.launches() == ["claude"]
    assert ready.json("route", "developer")["adapter"] == "claude"


def test_so_does_a_job_of_the_library(ready):
    ready.install("claude", script=WAITS + "echo done")
    with ready.start_python(IN_A_LIBRARY, 2 * LIMIT) as job:
        assert suspend(ready, job, 2 * LIMIT + 1)["outcome"] == "ok"


def test_so_does_a_check(ready):
    check = ready.script(ready.root / "check", WAITS)
    ready.write_policy(policy(roles={"developer": {"check": [check]}}))
    with start(ready, "--timeout", 2 * LIMIT) as job:
        assert suspend(ready, job, 2 * LIMIT + 1)["outcome"] == "ok"


def test_a_suspension_does_not_use_up_the_wait(ready):
    ready.write_policy(policy({"developer": ["claude/opus"]}))
    ready.install("claude", script="sleep 1; echo done")
    ready.run("hold", "claude", "--for", "10s", "--reason", "a test")
    with start(ready, "--wait", "11s", "--timeout", 2 * LIMIT) as job:
        assert "waiting" in job.stderr.readline()
        job.send_signal(signal.SIGSTOP)
        time.sleep(2 * LIMIT + 1)
        job.send_signal(signal.SIGCONT)
        assert json.loads(job.communicate(timeout=60)[0])["outcome"] == "ok"


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("silence_seconds", ("ok", ["timeout", "ok"])), ("timeout_seconds", ("deadline", ["task_failed"]))],
)
def test_a_hung_agent_is_still_ended_afterwards(ready, setting, expected):
    ready.write_policy(policy(run={setting: LIMITS[setting]}))
    ready.install("claude", script=f"{echoes(INIT, CALLS)}{WAITS}sleep 600")
    with start(ready) as job:
        result = suspend(ready, job, 1)
    assert (result["outcome"], classes(result)) == expected


def test_a_hung_agent_is_ended_though_turnout_seldom_gets_to_run(ready):
    ready.write_policy(policy(run={"silence_seconds": 1}))
    ready.install("claude", script=f"{echoes(INIT, CALLS)}{WAITS}")

    def starve():
        job.send_signal(signal.SIGSTOP)
        time.sleep(0.6)
        job.send_signal(signal.SIGCONT)
        return ready.launches() == ["claude", "codex"]

    with start(ready) as job:
        until((ready.root / "begun").exists)
        until(starve, 90)
        assert classes(json.loads(job.communicate(timeout=60)[0])) == ["timeout", "ok"]


def test_a_probe_outlives_a_suspension(ready):
    probe = {"kind": "command", "argv": [ready.script(ready.root / "probe", WAITS)], "timeout_seconds": LIMIT}
    ready.write_policy(policy(adapters={"claude": {"probe": probe}}))
    with start(ready) as job:
        suspend(ready, job, 2 * LIMIT)
    assert ready.launches() == ["claude"]


def test_errors_that_the_agent_got_over_meanwhile_do_not_end_it(site):
    site.write_policy(policy({"developer": ["gemini/gemini-2.5-pro", "codex/gpt-5.2"]}))
    chatter = {"type": "message", "role": "user", "content": "hello"}
    retrying = "Attempt 1 failed with status 401. Retrying with backoff..."
    reply = {"type": "message", "role": "assistant", "content": "Done", "delta": True}
    site.install("codex")
    site.install(
        "gemini",
        script=f"{echoes({'type': 'init'})}{WAITS}{echoes(chatter)}echo '{retrying}' >&2; echo '{retrying}' >&2\n"
        f"{echoes(reply)}sleep 6\n{echoes({'type': 'result', 'status': 'success'})}",
    )
    with start(site) as job:
        assert classes(suspend(site, job, 2, go_on_meanwhile=True)) == ["ok"]


@pytest.mark.parametrize(("timeout", "outcome"), [(600, "ok"), (LIMIT, "deadline")])
def test_a_slow_caller_uses_up_the_jobs_time_but_not_the_agents(ready, timeout, outcome):
    ready.write_policy(policy(run={"first_output_seconds": LIMIT}))
    ready.install("claude", script=f"{echoes(INIT)}{WAITS}sleep 1\n{echoes(SAYS, DONE)}")

    def dawdle(event):
        if type(event).__name__ == "Session":
            time.sleep(LIMIT + 1)
            (ready.root / "go").touch()

    assert ready.router().run("developer", "hello", on_event=dawdle, timeout=timeout).outcome == outcome
    assert ready.launches() == ["claude"]
