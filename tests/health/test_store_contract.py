"""What both stores promise, through the router, with real processes and a real server."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.site import QUOTA, policy, until
from turnout import Verdict
from turnout.health import machine
from turnout.routing.health import Health

RUN_ON_CUE = """
import turnout
router = turnout.Router.from_config()
input("ready\\n")
print(router.run("developer", "hello").ok)
"""


@pytest.fixture(params=["local", "redis"], autouse=True)
def each_store(request, ready, monkeypatch):
    if request.param == "redis":
        ready.env["TURNOUT_STATE_URL"] = request.getfixturevalue("redis_server").url
        monkeypatch.setenv("TURNOUT_STATE_URL", ready.env["TURNOUT_STATE_URL"])
    ready.write_policy(policy(state={"timeout_seconds": 10}))


def bench_briefly(router):
    router.report(router.route("developer"), Verdict("quota_exhausted", retry_at=time.time() + 0.3))
    until(lambda: router.peek("developer").adapter == "claude")


def test_updates_are_atomic(site):
    def hold(number):
        store = Health(table, site.project).store
        store.update(lambda state, now: machine.hold(state, "claude", str(number), now + 60, "", now))

    table = site.router().table
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(hold, range(40)))
    assert len(Health(table, site.project).store.read().state) == 40


def test_a_failure_reaches_other_processes_and_a_passing_probe_does_not_clear_it(site):
    router = site.router()
    assert router.peek("developer").adapter == "claude"
    site.report("claude/opus", QUOTA)
    assert router.route("developer").adapter == "codex"
    assert site.receipts()[-1]["probe_results"][0]["cause"] == "quota_exhausted"


def test_a_trial_that_succeeds_brings_the_primary_back(site):
    router = site.router()
    bench_briefly(router)
    trial, other = router.route("developer"), router.route("developer")
    assert (trial.adapter, other.adapter) == ("claude", "codex")
    router.report(trial, Verdict("ok"))
    assert [router.route("developer").adapter for _ in range(2)] == ["claude", "claude"]
    site.run("audit", "verify")


def test_so_does_the_end_of_a_lease_that_was_never_reported(site):
    site.write_policy(policy(state={"lease_seconds": 0.3, "timeout_seconds": 10}))
    router = site.router()
    bench_briefly(router)
    assert router.route("developer").lease
    until(lambda: router.peek("developer").adapter == "claude")
    assert router.route("developer").lease is None


def test_a_trial_whose_task_failed_is_given_to_the_next_dispatch(site):
    router = site.router()
    bench_briefly(router)
    router.report(router.route("developer"), Verdict("task_failed"))
    assert router.route("developer").lease


def test_a_late_success_does_not_undo_a_newer_failure(site):
    router = site.router()
    slow = router.route("developer")
    time.sleep(0.2)
    router.report(router.route("developer"), Verdict("quota_exhausted"))
    router.report(slow, Verdict("ok"))
    assert router.peek("developer").adapter == "codex"


@pytest.mark.parametrize("number", [8, pytest.param(32, marks=pytest.mark.soak)])
def test_of_many_jobs_at_the_end_of_a_cooldown_exactly_one_tries_the_primary(site, number):
    site.install_failing("claude", QUOTA)
    bench_briefly(site.router())
    site.run("compile")
    jobs = [site.start_python(RUN_ON_CUE, stdin=subprocess.PIPE) for _ in range(number)]
    for job in jobs:
        job.stdout.readline()
    for job in jobs:
        print(file=job.stdin, flush=True)
    assert [job.communicate(timeout=120)[0] for job in jobs] == ["True\n"] * number
    assert site.launches().count("claude") == 1
    assert site.json("audit", "verify")["receipts"] == number + 2


def test_a_long_trial_keeps_its_lease(site):
    site.write_policy(policy(state={"lease_seconds": 1.5, "timeout_seconds": 10}))
    site.install("claude", script="until [ -e finish ]; do sleep 0.1; done; echo done")
    router = site.router()
    bench_briefly(router)
    job = site.start("run", "developer", "hello")
    until(site.launches)
    time.sleep(2)
    assert router.peek("developer").adapter == "codex"
    (site.project / "finish").touch()
    job.communicate(timeout=60)
    assert router.peek("developer").adapter == "claude"


@pytest.mark.parametrize(("script", "meanwhile"), [("", "claude"), ("echo 'Slow down' >&2", "codex")])
def test_a_text_adapters_trial_lets_others_in_unless_it_complains(site, script, meanwhile):
    text = {"output": "text", "failures": [{"match": "Slow down", "class": "rate_limited"}]}
    site.write_policy(policy(adapters={"claude": text}, state={"lease_seconds": 3, "timeout_seconds": 10}))
    site.install("claude", script=f"{script}\nuntil [ -e finish ]; do sleep 0.1; done; echo done")
    router = site.router()
    bench_briefly(router)
    job = site.start("run", "developer", "hello")
    until(site.launches)
    time.sleep(3.5)
    until(lambda: router.peek("developer").adapter == meanwhile)
    assert router.route("developer").lease is None
    (site.project / "finish").touch()
    job.communicate(timeout=60)
