"""What the notify command hears of a job."""

import json

import pytest

from support.site import QUOTA, TURNOUT, policy, until
from support.streams import INIT, echoes, says

PRIVATE = "the-merger-with-acme"
STRANGE_END = echoes(INIT, says(PRIVATE), {"type": "result", "is_error": True, "result": f"Odd {PRIVATE}"}) + "exit 3"


@pytest.fixture
def heard(ready):
    """Gives the events of jobs, once there are `number` of them."""
    (pages := ready.root / "pages").touch()
    ready.write_policy(policy(notify=["sh", "-c", f"cat >>{pages}"]))

    def so_far():
        assert PRIVATE not in pages.read_text()
        return [each for each in map(json.loads, pages.read_text().split("\n")[:-1]) if "job_id" in each]

    return lambda number: until(lambda: len(found := so_far()) >= number and found)


def facts(event):
    return {name: value for name, value in event.items() if name not in ("format_version", "at", "host")}


def test_a_failed_job_is_told_as_failed_and_one_that_only_failed_over_as_finished(ready, heard):
    ready.install_failing("claude", QUOTA)
    ready.install("codex", script=f"echo >{PRIVATE}; echo done")
    assert ready.router().run("developer", PRIVATE).ok
    (finished,) = heard(1)
    counts = {name: finished[name] for name in ("event", "attempts", "files_changed", "commits", "denials")}
    assert counts == {"event": "job_finished", "attempts": 2, "files_changed": 1, "commits": 0, "denials": 0}
    check = ["sh", "-c", f"echo {PRIVATE}; exit 1"]
    job = ready.router().run("developer", PRIVATE, task_id="T-1", check=check).job_id
    ids = {"event": "job_failed", "job_id": job, "task_id": "T-1", "role": "developer"}
    last = {"adapter": "codex", "model": "gpt-5.2", "class": None}
    assert facts(heard(2)[1]) == ids | last | {"outcome": "check_failed", "attempts": 2, "retry_at": None}


def test_a_failed_job_is_told_with_the_class_of_its_last_failure(ready, heard):
    ready.uninstall("codex")
    ready.install_failing("claude", QUOTA)
    ready.router().run("developer", PRIVATE)
    assert [each["class"] for each in heard(1)] == ["quota_exhausted"]


def test_an_uncertain_failure_is_told_even_if_the_fallback_finishes(ready, heard):
    ready.install("claude", script=STRANGE_END)
    job = ready.json("run", "developer", PRIVATE)["job_id"]
    ids = {"event": "uncertain_failure", "job_id": job, "task_id": "", "role": "developer"}
    assert ids | {"adapter": "claude", "model": "opus", "exit_code": 3} in map(facts, heard(2))


def test_a_job_that_was_refused_is_told_with_the_time_to_try_again(ready, heard):
    ready.uninstall("codex")
    router = ready.router()
    router.hold("claude", seconds=3600, reason="incident")
    router.run("developer", PRIVATE)
    (event,) = heard(1)
    assert (event["outcome"], event["attempts"], event["adapter"]) == ("no_healthy_provider", 0, None)
    assert event["retry_at"] == router.status()["elements"][0]["retry_at"]


def test_as_a_systemd_unit_turnout_waits_for_a_slow_command(site):
    site.write_policy(policy(notify=["sh", "-c", "sleep 2.5; cat >>pages"]))
    as_a_unit = ["sh", "-c", 'SYSTEMD_EXEC_PID=$$ exec "$@"', "sh", *TURNOUT]
    site.run("run", "developer", "hello", program=as_a_unit, code=75)
    assert "job_failed" in (site.project / "pages").read_text()


def test_a_broken_or_stuck_command_does_not_touch_the_result(ready):
    ready.install("claude", script=STRANGE_END)
    stuck = ready.script(ready.root / "stuck", f"until [ -e {ready.root}/unstuck ]; do sleep 0.1; done")
    for command in ("missing-program", stuck):
        ready.write_policy(policy({"developer": ["claude/opus"]}, notify=[command]))
        assert ready.router().run("developer", "hello").outcome == "task_failed"
    (ready.root / "unstuck").touch()


def test_the_drill_warns_of_a_command_that_cannot_start(ready):
    ready.write_policy(policy(notify=["./page-me.sh"]))
    assert "page-me.sh cannot start" in ready.run("doctor").stderr
    ready.script(ready.project / "page-me.sh", "true")
    assert ready.run("doctor").stderr == ""
