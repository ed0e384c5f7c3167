"""Leaving a subscription before its limit."""

import json
import shutil
import time

import pytest

from support.site import DATA, QUOTA, Clock, policy, until
from support.subscription import ENDED, SAID, STARTED, claude_reports, limits, printing
from turnout.agents.events import Headroom, Window
from turnout.agents.failures import Verdict
from turnout.attempt.context import Report, with_exact_reset
from turnout.base.times import DAY, HOUR, parse_moment


@pytest.fixture
def reset():
    return int(time.time()) + 2 * HOUR


def set_up(site, roles=None, **claude):
    site.write_policy(policy(roles, adapters={"claude": claude}))
    site.install("claude", "codex")


def served_by(site, role="developer", **options):
    return site.json("route", role, **options)["adapter"]


def test_the_next_job_leaves_an_account_that_is_nearly_spent(site, reset):
    set_up(site, reserve=0.1)
    claude_reports(site, limits(five_hour=(0.95, reset), seven_day=(0.2, reset + DAY)))
    run = site.run("run", "developer", "Go.")
    assert site.launches() == ["claude", "codex"]
    assert "skipping claude/opus: 95% of its five_hour window is used" in run.stderr
    passed_over = site.receipts()[-1]["probe_results"][0]
    assert (passed_over["healthy"], passed_over["cause"], passed_over["retry_at"]) == (False, "low_headroom", reset)
    assert site.json("audit", "verify")["ok"]
    assert "low_headroom" in site.run("audit", "outages").stdout
    assert site.router(clock=Clock(reset - 1)).peek("developer").adapter == "codex"
    assert site.router(clock=Clock(reset)).peek("developer").adapter == "claude"


@pytest.mark.parametrize(
    ("claude", "used", "overage", "expected"),
    [
        ({"reserve": 0.1}, 0.9, False, "claude"),
        ({"reserve": 0.1}, 0.91, False, "codex"),
        ({"reserve": 0}, 1.02, False, "claude"),
        ({}, 1, True, "claude"),
        ({"overage": "avoid"}, 0.99, False, "claude"),
        ({"overage": "avoid"}, 1, True, "codex"),
    ],
)
def test_only_what_the_policy_asks_for_is_spared(site, reset, claude, used, overage, expected):
    set_up(site, **claude)
    claude_reports(site, limits(overage, five_hour=(used, reset)))
    assert served_by(site) == expected


def test_a_role_with_nothing_else_is_still_served(site, reset):
    roles = {"developer": ["claude/opus", "codex/gpt"], "both": ["claude/opus", "claude/sonnet"]}
    set_up(site, roles, reserve=0.1)
    claude_reports(site, limits(five_hour=(0.95, reset)))
    assert site.json("route", "both")["model"] == "opus"
    site.install_failing("codex", QUOTA)
    assert [each["adapter"] for each in site.json("run", "developer", "Go.")["attempts"]] == ["codex", "claude"]
    assert served_by(site) == "claude"


def test_a_newer_reading_replaces_an_older_one(site, reset):
    set_up(site, {"developer": ["claude/opus"], "other": ["claude/opus", "codex/gpt"]}, reserve=0.1, overage="avoid")
    claude_reports(site, limits(True, five_hour=(1, reset)))
    router = site.router()
    assert router.peek("other").adapter == "codex"
    claude_reports(site, limits(five_hour=(0.1, reset + HOUR)))
    assert router.peek("other").adapter == "claude"


def test_a_reading_is_one_accounts_and_a_models_window_is_that_models(site, reset):
    set_up(site, {"developer": ["claude/opus", "codex/gpt"], "small": ["claude/sonnet", "codex/gpt"]}, reserve=0.1)
    theirs = {"CLAUDE_CONFIG_DIR": str(site.home / "team")}
    claude_reports(site, limits(seven_day_opus=(0.95, reset), five_hour=(0.1, reset)), env=theirs)
    assert [served_by(site, env=theirs), served_by(site, "small", env=theirs)] == ["codex", "claude"]
    assert served_by(site) == "claude"
    assert "claude (account " in site.run("status").stdout


def test_a_running_job_goes_on_while_others_learn_from_it(site, reset):
    set_up(site, reserve=0.1)
    waits = f'until [ -e "{site.root}/go" ]; do sleep 0.05; done\n'
    site.install("claude", script=printing(STARTED, limits(five_hour=(0.99, reset))) + waits + printing(SAID, ENDED))
    with site.start("run", "developer", "Go.", "--json") as job:
        try:
            until(lambda: site.router().peek("developer").adapter == "codex")
        finally:
            (site.root / "go").touch()
        assert [each["class"] for each in json.loads(job.communicate()[0])["attempts"]] == ["ok"]


def test_status_shows_bars_and_resets(site, reset):
    set_up(site, reserve=0.1)
    claude_reports(site, limits(five_hour=(0.95, reset), seven_day=(0.2, None), seven_day_opus=(0.99, reset - DAY)))
    shown, status = site.run("status").stdout, site.json("status")
    assert "[###################.]  95%" in shown
    assert "[####................]  20%  not known" in shown
    assert [(each["window"], each["used"]) for each in status["headroom"]] == [("five_hour", 0.95), ("seven_day", 0.2)]
    assert parse_moment(status["headroom"][0]["resets_at"]) == reset
    assert [(each["state"], each["healthy"]) for each in status["elements"]] == [("low", True), ("up", True)]
    assert served_by(site, env={"TURNOUT_OFFLINE": "1"}) == "claude"


def test_a_schedulers_own_run_can_be_recorded(site, reset):
    set_up(site, reserve=0.1)
    printed = "\n".join(map(json.dumps, [STARTED, limits(five_hour=(0.95, reset)), SAID, ENDED]))
    site.run("classify", "claude", "--model", "opus", "--exit-code", 0, "--stdout", "-", "--record", stdin=printed)
    assert served_by(site) == "codex"


def test_a_reserve_that_can_have_no_effect_is_a_warning(site):
    site.write_policy(policy(adapters={"claude": {"reserve": 0.1}, "codex": {"overage": "avoid"}}))
    site.run("validate", "--strict")
    site.write_policy(policy(adapters={"gemini": {"reserve": 0.1}}))
    assert "never reports its headroom" in site.json("validate", "--strict", code=None)["warnings"][0]["message"]
    site.write_policy(policy(adapters={"claude": {"reserve": 10}}))
    assert "at most 1" in site.run("validate", code=2).stderr


def test_a_reserve_on_a_program_that_hides_a_built_in_gets_a_fix_that_works(site):
    own = {"binary": "./copilot", "args": ["--model", "{model}"], "reserve": 0.1}
    site.write_policy(policy(adapters={"copilot": own}))
    assert "Add `output: copilot`" in site.json("validate", "--strict", code=None)["warnings"][0]["fix"]
    site.write_policy(policy(adapters={"copilot": own | {"output": "copilot"}}))
    site.run("validate", "--strict")


def test_a_release_forgets_the_readings(site, reset):
    set_up(site, reserve=0.1)
    claude_reports(site, limits(seven_day=(0.95, reset)))
    assert site.json("release", "claude")["ended"] == ["low_headroom"]
    assert (served_by(site), site.json("status")["headroom"]) == ("claude", [])


def test_a_fleet_shares_readings(site, reset, redis_server):
    set_up(site, reserve=0.1)
    site.env["TURNOUT_STATE_URL"] = redis_server.url
    claude_reports(site, limits(five_hour=(0.95, reset)))
    site.env["BERNSTEIN_AUDIT_KEY_PATH"] = str(site.key)
    other_host = {"XDG_STATE_HOME": str(site.root / "other-host")}
    assert served_by(site, env=other_host) == "codex"
    redis_server.kill()
    assert served_by(site, env=other_host) == "codex"


NOW = 1_798_000_000


@pytest.mark.parametrize(
    ("stated", "windows", "expected"),
    [
        (NOW + 600, [(1, NOW + 623), (0.5, NOW + DAY)], NOW + 623),
        (NOW + 600, [(1, NOW + 623), (1, NOW + 3 * DAY)], NOW + 3 * DAY),
        (NOW + 600, [(0.98, NOW + 2 * DAY + 623)], NOW + 2 * DAY + 623),
        (None, [(1, NOW + 623)], NOW + 623),
        (NOW + 600, [(0.5, NOW + HOUR)], NOW + 600),
        (NOW + 600, [(1, NOW - 5)], NOW + 600),
        (NOW + 600, [(1, NOW + 600), (1, NOW + DAY)], NOW + 600),
    ],
)
def test_a_clock_time_becomes_its_windows_exact_reset(stated, windows, expected):
    report = Report(Headroom(tuple(Window(str(n), *each) for n, each in enumerate(windows))), NOW)
    assert with_exact_reset(Verdict("quota_exhausted", retry_at=stated), report, "gpt", NOW).retry_at == expected
    assert with_exact_reset(Verdict("rate_limited", retry_at=stated), report, "gpt", NOW).retry_at == stated


def test_the_frozen_readings_still_spare_their_account(site):
    set_up(site, {"developer": ["claude/opus", "codex/gpt"], "small": ["claude/sonnet", "codex/gpt"]}, reserve=0.1)
    shutil.copytree(DATA / "frozen" / "health-headroom-1", site.state / "health" / "default")
    router = site.router(clock=Clock(NOW + 1))
    assert [router.peek(role).adapter for role in ("developer", "small")] == ["codex", "claude"]
    shown = {each["window"]: each["used"] for each in router.status()["headroom"]}
    assert shown == {"five_hour": 0.5, "seven_day_opus": 1, "paid_extra_usage": 1}
