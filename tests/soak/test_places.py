"""Two hosts share an account's places through one server, while jobs that hold a place are killed."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.crowd import Streams
from support.site import policy, until

PLACES = 3


@pytest.mark.parametrize("jobs", [10, pytest.param(200, marks=pytest.mark.soak)])
def test_the_limit_holds_and_no_job_is_lost_or_starved(site, redis_server, jobs):
    streams, sharing = Streams(site.root / "streams"), {"timeout_seconds": 10}
    site.write_policy(policy(adapters={"claude": {"max_jobs": PLACES}}, state=sharing))
    site.install("claude", script=streams.script("${WORK:-1}"))
    site.install("codex")
    site.env["TURNOUT_STATE_URL"] = redis_server.url
    site.run("compile")
    doomed, passed_by = set(random.Random(1).sample(range(jobs), jobs // 10)), []

    def do(number):
        host = site.root / f"host-{number % 2}"
        env = {"XDG_STATE_HOME": str(host), "TURNOUT_AUDIT_DIR": str(host / "log"), "PART": f"J{number}"}
        command = ["run", "developer", "Go.", "--task-id", f"J{number}", "--resume", "--json"]
        if number in doomed:
            with site.start(*command, env=env | {"PART": f"K{number}", "WORK": "600"}) as job:
                until(lambda: time.sleep(0.2) or f"K{number}" in streams.started(), 1800)
                time.sleep(random.Random(number).random())
                job.kill()
        with site.start(*command, env=env) as job:
            next(each for each in job.stderr if "waiting in line" in each or "running claude" in each)
            before = len(streams.started())
            assert json.load(job.stdout)["outcome"] == "ok"
        passed_by.append(streams.started().index(f"J{number}") - before)

    at_once = min(jobs, 50)
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(do, range(jobs)))
    assert streams.most_at_once() == PLACES
    assert sorted(streams.started()) == sorted([*(f"J{n}" for n in range(jobs)), *(f"K{n}" for n in doomed)])
    assert set(site.launches()) == {"claude"}
    assert max(passed_by) <= 2 * at_once  # a host's line may be the whole crowd, and has every other turn
    print(f"{jobs} jobs, {len(doomed)} kills, {PLACES} agents at once, at most {max(passed_by)} starts in a wait")
