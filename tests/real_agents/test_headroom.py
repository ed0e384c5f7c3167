"""The real CLIs report how much of a subscription is used, from the mock provider's headers."""

import time

import pytest

from support.mock_provider import Fail, Say
from support.real_cli import SPARE, IsolatedSite
from support.site import Clock
from turnout.base.times import DAY, HOUR, parse_moment

pytestmark = pytest.mark.agents


def claude_headers(used, reset, **more):
    named = {"status": "allowed", "reset": reset, "representative-claim": "five_hour"}
    named |= {"5h-utilization": used, "5h-reset": reset, "7d-utilization": 0.2, "7d-reset": reset + DAY} | more
    return {f"anthropic-ratelimit-unified-{name}": str(value) for name, value in named.items()}


def codex_headers(used, reset, **more):
    named = {"primary-used-percent": used * 100, "primary-window-minutes": 300, "primary-reset-at": reset} | more
    return {f"x-codex-{name}": str(value) for name, value in named.items()}


HEADERS = {"claude": claude_headers, "codex": codex_headers}
PAID = {
    "claude": {"status": "rejected", "overage-status": "allowed"},
    "codex": {"credits-has-credits": "true", "credits-unlimited": "false", "credits-balance": 100},
}


@pytest.fixture
def isolated(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        yield site


def subscribe(site, cli, script, **settings):
    site.serve(cli, script)
    if cli == "claude":  # with a key it reports no windows
        site.env["CLAUDE_CODE_OAUTH_TOKEN"] = site.env.pop("ANTHROPIC_API_KEY")
    site.write_chain(cli, SPARE, adapters={cli: settings})


def served_by(site):
    (attempt,) = site.job().result["attempts"]
    assert attempt["class"] == "ok"
    return attempt["adapter"]


@pytest.mark.parametrize("cli", HEADERS)
def test_an_account_at_95_percent_is_spared_until_its_reset(isolated, cli, monkeypatch):
    reset = int(time.time()) + HOUR
    subscribe(isolated, cli, [Say("Done.", headers=HEADERS[cli](0.95, reset))], reserve=0.1)
    assert [served_by(isolated), served_by(isolated)] == [cli, SPARE]
    assert isolated.receipts()[-1]["probe_results"][0]["cause"] == "low_headroom"
    assert isolated.json("audit", "verify")["ok"]
    for name, value in isolated.env.items():
        monkeypatch.setenv(name, value)
    routed = [isolated.router(clock=Clock(moment)).peek("developer").adapter for moment in (reset - 1, reset)]
    assert routed == [SPARE, cli]
    isolated.run("hold", SPARE, "--for", "1h", "--reason", "nothing else is healthy")
    assert served_by(isolated) == cli


@pytest.mark.parametrize("cli", HEADERS)
def test_paid_extra_usage_is_avoided(isolated, cli):
    headers = HEADERS[cli](1, int(time.time()) + HOUR, **PAID[cli])
    subscribe(isolated, cli, [Say("Done.", headers=headers)], overage="avoid")
    assert [served_by(isolated), served_by(isolated)] == [cli, SPARE]


@pytest.mark.parametrize("cli", HEADERS)
def test_a_spent_window_is_benched_until_its_exact_reset(isolated, cli):
    subscribe(isolated, cli, [Fail("usage_limit")])
    assert isolated.job().classes == ["quota_exhausted", "ok"]
    status = isolated.json("status")
    (window,) = status["headroom"]
    assert (window["used"], window["resets_at"]) == (1, status["elements"][0]["retry_at"])
    assert parse_moment(window["resets_at"]) > time.time() + HOUR / 2
