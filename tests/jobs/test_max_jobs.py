"""`max_jobs`: the line for an account's places, on one machine and in a fleet."""

import json
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from support.crowd import Streams, until_there_is
from support.site import DATA, QUOTA, REPOSITORY, is_alive, policy, until
from support.stand_in import STAND_IN, Talk, user
from turnout.jobs import line


def limited(places=1, **settings):
    return policy(adapters={"claude": {"max_jobs": places}}, **settings)


@pytest.fixture
def start(site):
    """Starts a job whose agent works until there is a file `PART.over`, and returns once it runs or waits."""
    site.write_policy(limited())
    site.install("claude", script=f"echo $$ >$PART.began\n{until_there_is('$PART.over')}echo done")
    site.install("codex")

    def started(part, *options, waits=False, env=None):
        job = site.start("run", "developer", "Go.", "--json", *options, env={"PART": part} | (env or {}))
        jobs.enter_context(job)
        jobs.callback(job.kill)
        if waits:
            assert "waiting in line for claude (max_jobs: " in job.stderr.readline()
        else:
            until(lambda: has_begun(site, part))
        return job

    with ExitStack() as jobs:
        yield started


def has_begun(site, part):
    return (file := site.project / f"{part}.began").exists() and file.read_text()


def finish(site, part, job):
    (site.project / f"{part}.over").touch()
    result = json.load(job.stdout)
    assert result["outcome"] == "ok"
    return [each["adapter"] for each in result["attempts"]]


def waiting(site):
    metrics = site.run("status", "--format", "prometheus").stdout
    return re.search(r'turnout_waiting_jobs\{.*role="developer"\} (.*)', metrics)[1]


def elsewhere(site):
    return {"XDG_STATE_HOME": str(site.root / "elsewhere"), "TURNOUT_AUDIT_DIR": str(site.root / "its-log")}


def test_jobs_wait_in_order_with_no_receipt_and_do_not_spill(site, start):
    jobs = {"a": start("a"), **{part: start(part, waits=True) for part in "bcd"}}
    assert site.json("jobs")["totals"]["states"] == {"waiting": 3, "running": 1}
    assert waiting(site) == "3"
    for number, (part, job) in enumerate(jobs.items(), 1):
        until(lambda part=part: has_begun(site, part))
        assert len(site.receipts()) == len(site.launches()) == number
        assert finish(site, part, job) == ["claude"]
    assert waiting(site) == "0"


def test_another_account_has_places_of_its_own(site, start):
    start("a")
    assert finish(site, "b", start("b", env={"ANTHROPIC_API_KEY": "another"})) == ["claude"]


def test_time_in_line_does_not_count_towards_the_timeout_but_later_time_does(site, start):
    first, second = start("a"), start("b", "--timeout", "5s", waits=True)
    time.sleep(6)
    finish(site, "a", first)
    assert json.load(second.stdout)["outcome"] == "deadline"
    assert has_begun(site, "b")


def test_a_signal_ends_the_wait(site, start):
    start("a")
    second = start("b", waits=True)
    second.send_signal(signal.SIGTERM)
    assert json.load(second.stdout)["outcome"] == "interrupted"
    assert len(site.receipts()) == 1


def test_a_job_whose_element_goes_down_moves_on(site, start):
    start("a")
    second = start("b", waits=True)
    site.report("claude/opus", QUOTA)
    assert finish(site, "b", second) == ["codex"]


def test_dead_jobs_free_their_places_once_their_agents_are_gone(site, start):
    site.install("claude", script=f"trap '' TERM\necho $$ >$PART.began\n{until_there_is('$PART.over')}echo done")
    first, second, third = start("a"), start("b", waits=True), start("c", waits=True)
    second.kill()
    first.kill()
    until(lambda: has_begun(site, "c"))
    assert not is_alive(int(has_begun(site, "a")))
    assert finish(site, "c", third) == ["claude"]


def test_a_check_holds_no_place(site, start):
    check = site.script(site.root / "check", ": >checking\n" + until_there_is("checked"))
    (site.project / "a.over").touch()
    first = start("a", "--check", check)
    until((site.project / "checking").exists)
    assert finish(site, "b", start("b")) == ["claude"]
    (site.project / "checked").touch()
    finish(site, "a", first)


def test_a_stopped_job_misses_its_turn_and_gets_a_later_one(site, start, monkeypatch):
    monkeypatch.setattr(line, "_SECONDS_TO_MISS_A_TURN", 0.5)
    first, second = start("a"), start("b", waits=True)
    second.send_signal(signal.SIGSTOP)
    finish(site, "a", first)
    (site.project / "c.over").touch()
    assert site.router().run("developer", "Go.", cwd=site.project, env=site.env | {"PART": "c"}).ok
    second.send_signal(signal.SIGCONT)
    assert finish(site, "b", second) == ["claude"]


def test_threads_of_one_router_keep_the_limit(site):
    streams = Streams(site.root / "streams")
    site.write_policy(limited(2))
    site.install("claude", script=streams.script(0.5))
    router = site.router()
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: router.run("developer", "Go.", cwd=site.project).ok, range(8)))
    assert streams.most_at_once() == 2


def test_an_element_whose_line_cannot_be_kept_is_passed_over(site, start):
    (folder := site.state / "health" / "default").mkdir(parents=True)
    (folder / "lines-1").touch()
    assert [each["adapter"] for each in site.json("run", "developer", "Go.")["attempts"]] == ["codex"]
    assert site.receipts()[0]["probe_results"][0]["cause"] == "unfit"
    assert site.json("audit", "verify")["ok"]


@pytest.mark.parametrize("value", ["0", "-1", "1.5", ".nan", "four", "true"])
def test_a_senseless_limit_is_an_error_with_its_line(site, value):
    site.write_policy(limited(77))
    text = site.config.read_text()
    site.write_policy(text.replace("77", value))
    number = text[: text.index("77")].count("\n") + 1
    assert re.search(f"bernstein.yaml:{number}: .*max_jobs", site.run("validate", code=2).stderr)


def test_a_fleet_shares_the_places_under_the_documented_acl_and_a_dead_hosts_lease_runs_out(site, start, redis_server):
    (rule,) = re.findall(r"ACL SETUSER .*", (REPOSITORY / "docs" / "fleets.md").read_text())
    redis_server.client.execute_command(*rule.replace("$PASSWORD", "secret").split())
    site.env["TURNOUT_STATE_URL"] = f"redis://turnout:secret@127.0.0.1:{redis_server.port}"
    site.write_policy(limited(state={"lease_seconds": 5, "timeout_seconds": 5}))
    first, second = start("a"), start("b", waits=True, env=elsewhere(site))
    time.sleep(6)
    assert not has_begun(site, "b")
    first.kill()
    assert finish(site, "b", second) == ["claude"]
    assert redis_server.client.acl_log() == []


def test_while_the_server_is_down_each_machine_keeps_the_limit(site, start, redis_server):
    site.env["TURNOUT_STATE_URL"] = redis_server.url
    site.write_policy(limited(state={"lease_seconds": 3, "timeout_seconds": 5}))
    start("a")
    start("b", waits=True)
    far = start("c", waits=True, env=elsewhere(site))
    redis_server.kill()
    until(lambda: has_begun(site, "c"))
    redis_server.start()
    until(
        lambda: [len(json.loads(redis_server.client.get(key))) for key in redis_server.client.keys("*:line-1:*")] == [2]
    )
    assert finish(site, "c", far) == ["claude"]
    assert not has_begun(site, "b")


def test_a_stored_line_is_kept_to_and_a_damaged_one_is_not(site, start, redis_server):
    site.env["TURNOUT_STATE_URL"] = redis_server.url
    site.write_policy(limited(state={"timeout_seconds": 5}))
    key = "turnout:default:line-1:0f39c75c1122748a"  # Claude Code's default login
    redis_server.client.set(key, (DATA / "frozen" / "crowds-1" / "line.json").read_bytes())
    job = start("a", waits=True)
    redis_server.client.set(key, "[[")
    assert finish(site, "a", job) == ["claude"]


def test_the_stand_in_waits_in_line_and_heeds_an_interrupt_and_the_loss_of_its_caller(site, start):
    def are_waiting():
        return site.json("jobs", "--state", "waiting")["totals"]["jobs"]

    start("a")
    with Talk(site) as talk:
        talk.send(user("One."))
        until(are_waiting)
        assert talk.ask("interrupt")["subtype"] == "success"
        assert talk.until("result")["is_error"]
    with site.start("-p", "Two.", program=STAND_IN) as script:
        until(are_waiting)
        script.stdout.close()
        assert script.wait(60) == 128 + signal.SIGTERM
    assert len(site.receipts()) == 1


def test_stop_ends_the_wait(site, start):
    start("a")
    second = start("b", waits=True)
    site.run("stop", site.json("jobs", "--state", "waiting")["jobs"][0]["id"])
    assert json.load(second.stdout)["outcome"] == "interrupted"


def test_diff_shows_the_limit(site):
    site.write_policy(limited(4))
    (before := site.root / "before.yaml").write_text(site.config.read_text().replace("max_jobs: 4", "max_jobs: 2"))
    assert "max_jobs" in site.run("diff", before, site.config, code=None).stdout
