"""A rate limit is no outage while other jobs on the account are getting replies."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.crowd import FINISHES, REPLIES, RETRIES, cast, gives_up, until_there_is
from support.site import DATA, QUOTA, policy, until
from turnout.health.replies import REPLY, Board, Note
from turnout.jobs import crowd

SERVED = until_there_is("over", REPLIES) + FINISHES
# It is refused more often than it has attempts.
REFUSED_TWICE = f"echo >>tries\nif [ $(cat tries | tr '\\n' x) != xxx ]; then\nsleep 1.2\n{gives_up()}fi\n{FINISHES}"
REFUSED = "sleep 1.5\n" + gives_up()


@pytest.fixture
def beside(site):
    """Starts a job that plays the part `other`, and lets it finish after the test."""
    jobs = []

    def start(env=None, **parts):
        cast(site, **{"other": SERVED} | parts)
        jobs.append(site.start("run", "developer", "Go.", env={"PART": "other"} | (env or {})))
        until((site.project / "other.began").exists)

    site.write_policy(policy(run={"max_attempts": 2, "patience_seconds": 1}))
    yield start
    (site.project / "over").touch()
    for job in jobs:
        job.communicate()


def attempts(site, *options, env=None, code=0):
    result = site.json("run", "developer", "Go.", *options, env={"PART": "ours"} | (env or {}), code=code)
    return [(each["adapter"], each["class"]) for each in result["attempts"]]


def is_benched(site):
    return site.json("route", "developer")["adapter"] != "claude"


MOVED_ON = [("claude", "rate_limited"), ("codex", "ok")]


def test_a_cli_is_left_to_retry_long_past_its_patience(site, beside):
    beside(ours="sleep 1.2\n" + (RETRIES + "sleep 0.2\n") * 15 + FINISHES)
    assert attempts(site) == [("claude", "ok")]


def test_a_job_whose_cli_gives_up_waits_and_goes_on_with_its_attempts_and_its_time_intact(site, beside):
    beside(ours=REFUSED_TWICE)
    assert attempts(site) == [*[("claude", "rate_limited")] * 2, ("claude", "ok")]
    assert not is_benched(site)
    assert site.json("audit", "verify")["ok"]


def test_a_job_in_the_middle_of_its_first_reply_counts(site, beside):
    beside(other=until_there_is("over") + FINISHES, ours=f"[ -e once ] || {{ : >once\n{gives_up()}}}\n{FINISHES}")
    assert attempts(site) == [("claude", "rate_limited"), ("claude", "ok")]


def test_a_spent_quota_moves_on_in_a_crowd(site, beside):
    beside(ours="sleep 1.2\n" + gives_up(QUOTA))
    assert attempts(site) == [("claude", "quota_exhausted"), ("codex", "ok")]


def test_replies_on_another_account_do_not_count(site, beside):
    beside({"ANTHROPIC_API_KEY": "another"}, ours=REFUSED)
    assert attempts(site) == MOVED_ON


def test_jobs_that_are_all_refused_are_no_crowd(site, beside):
    site.write_policy(policy(run={"patience_seconds": 600}))
    beside(other=until_there_is("over", RETRIES), ours=REFUSED)
    assert attempts(site) == MOVED_ON
    assert is_benched(site)


def test_neither_its_own_replies_nor_those_of_a_finished_job_count(site):
    site.write_policy()
    cast(site, earlier=FINISHES, ours=REPLIES + gives_up())
    site.run("run", "developer", "Go.", env={"PART": "earlier"})
    assert attempts(site) == MOVED_ON
    assert is_benched(site)


def test_a_job_moves_on_once_the_others_get_no_more_replies(site, beside):
    beside(ours=f"sleep 1.2\n: >over\n{gives_up()}")
    *crowded, last = attempts(site)
    assert (len(crowded) > 1, set(crowded), last) == (True, {MOVED_ON[0]}, MOVED_ON[1])


def test_threads_of_one_router_are_a_crowd_and_one_that_is_shut_out_moves_on_alone(site, monkeypatch):
    site.write_policy()
    cast(site, other=SERVED, ours=REFUSED)
    router = site.router()
    monkeypatch.setattr(crowd, "_LONGEST_SHUT_OUT", 1)

    def job(part):
        return router.run("developer", "Go.", cwd=site.project, env=site.env | {"PART": part})

    with ThreadPoolExecutor() as pool:
        other = pool.submit(job, "other")
        try:
            until((site.project / "other.began").exists)
            assert [each.adapter for each in job("ours").attempts] == ["claude", "claude", "codex"]
            assert router.peek("developer").adapter == "claude"
        finally:
            (site.project / "over").touch()
    assert other.result().ok


def test_a_crowd_is_seen_across_a_fleet(site, beside, redis_server):
    site.env["TURNOUT_STATE_URL"] = redis_server.url
    elsewhere = {"XDG_STATE_HOME": str(site.root / "elsewhere"), "TURNOUT_AUDIT_DIR": str(site.root / "its-log")}
    beside(elsewhere, ours=f"[ -e once ] || {{ : >once\n{REFUSED}}}\n{FINISHES}")
    assert attempts(site) == [("claude", "rate_limited"), ("claude", "ok")]


def test_on_dirty_keeps_the_work_from_a_fallback_if_the_element_goes_down_during_the_pause(site, beside):
    beside(ours=f"{REPLIES}: >half.txt\n{REFUSED}")
    with site.start("run", "developer", "Go.", "--json", "--on-dirty", "stop", env={"PART": "ours"}) as job:
        next(line for line in job.stderr if "tries it again" in line)
        site.run("hold", "claude", "--for", "1h", "--reason", "test")
        assert json.load(job.stdout)["outcome"] == "dirty"
    assert "codex" not in site.launches()


def test_the_stored_board_is_read(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_798_000_002.0)
    assert Board(DATA / "frozen" / "crowds-1", None, "0123456789abcdef").of_others() == [Note(REPLY, 2)]
