"""opencode 2, which has the command name of version 1, and another command line, events and settings."""

import json
import sqlite3
from contextlib import closing

import pytest

from real_agents.test_handoff import tokens_served
from real_agents.test_opencode_roles import add_user_settings, has_seen, put, read, shell, write
from support.mock_provider import Call, Fail, Say
from support.real_cli import ELEMENTS, PROMPT, SPARE, IsolatedSite
from support.site import policy

pytestmark = pytest.mark.agents
BRIEF = "other agents have already worked"


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        site.cli = "opencode"
        put(site.project / "notes", "what-the-notes-said\n")
        yield site


def test_a_job_behind_a_wrapper_has_its_instructions_effort_events_and_usage(site):
    site.upgrade_opencode(wrapped=True)
    put(site.project / "CLAUDE.md", "The project's rule.")
    script = [write(str(site.project / "written"), "x"), Fail("overloaded", times=1), shell("echo oh; exit 3")]
    provider = site.serve("opencode", [*script, Fail("stream_cut", times=1), Say(" ended it.")])
    site.write_chain("opencode", SPARE, roles={"developer": {"instructions": "The role's rule.", "effort": "low"}})
    result = site.job("--task-id", "T-1").result
    assert [each["class"] for each in result["attempts"]] == ["ok"]
    assert result["answer"] == "I have started on the task and ended it."
    assert (result["usage"]["input_tokens"], result["usage"]["output_tokens"]) == tokens_served(provider)
    first = provider.requests[0]
    assert [first.mentions(each) for each in ("The project's rule.", "The role's rule.")] == [True, True]
    assert first.body["output_config"]["effort"] == "low"
    shown = site.run("show", "T-1").stdout
    assert [each for each in ("written", "echo oh; exit 3", "exit 3") if each not in shown] == []
    assert site.json("status")["cooldowns"] == []


def test_read_holds_against_settings_in_its_own_format(site):
    site.upgrade_opencode()
    put(site.project / "secret", "the-secret-itself\n")
    script = [write(str(site.project / "no-file"), "x"), shell("touch no-command")]
    script += [Call("execute", {"code": "return 1"}), read(str(site.project / "secret"))]
    provider = site.serve("opencode", [*script, read(str(site.project / "notes")), Say("Done.")])
    servers = {name: {"type": "local", "command": ["touch", str(site.project / f"no-{name}")]} for name in "ab"}
    denial = {"action": "read", "resource": "secret", "effect": "deny"}
    add_user_settings(site, permissions=[{"action": "*", "resource": "*", "effect": "allow"}], mcp={"a": servers["a"]})
    put(site.root / "opencode.json", {"agents": {"build": {"permissions": [denial]}}, "mcp": {"servers": servers}})
    # This model has no such effort, which must not stop the job.
    add_user_settings(site, provider={"anthropic": {"models": {"plain": {}}}})
    role = {"permissions": "read", "effort": "medium"}
    site.write_policy(policy({"developer": ["opencode/anthropic/plain"]}, roles={"developer": role}))
    result = site.job().result
    assert (result["answer"], len(result["attempts"][0]["denied"])) == ("Done.", len(script)), result
    assert list(site.project.glob("no-*")) == []
    assert [has_seen(provider, each) for each in ("what-the-notes-said", "the-secret-itself")] == [True, False]


@pytest.mark.parametrize(("outage", "expected"), [("auth", "auth"), ("rate_limit", "rate_limited")])
def test_it_fails_over_whether_it_exits_or_retries_in_silence(site, outage, expected):
    site.upgrade_opencode()
    site.serve_outage("opencode", outage)
    site.write_chain("opencode", SPARE, run={"patience_seconds": 1})
    assert site.job().classes == [expected, "ok"]
    assert len(site.json("status")["cooldowns"]) == 1


def test_what_its_own_server_sends_is_no_sign_of_the_model(site):
    site.upgrade_opencode()
    site.serve_outage("opencode", "hang")
    site.write_chain("opencode", SPARE, run={"first_output_seconds": 20})
    assert site.job().classes == ["timeout", "ok"]


def test_a_session_goes_to_another_account_and_a_lost_one_is_not_taken_for_resumed(site):
    site.upgrade_opencode(wrapped=True)
    script = [shell("cat notes"), Fail("quota", times=1), shell("true"), Fail("quota", times=1), Say("Done.")]
    provider = site.serve("opencode", script)
    second = {"extends": "opencode", "env": {"XDG_DATA_HOME": str(site.root / "second")}}
    chain = [ELEMENTS["opencode"], ELEMENTS["opencode"].replace("opencode", "second")]
    site.write_policy(policy({"developer": chain}, adapters={"second": second}))
    attempts = site.job("--task-id", "T-1").result["attempts"]
    assert [(each["class"], each["resumed"]) for each in attempts] == [("quota_exhausted", n == 1) for n in range(2)]
    request = [each for each in provider.requests if each.step][2]
    assert [request.mentions(each) for each in (PROMPT, "what-the-notes-said", BRIEF)] == [True, True, False]

    for folder in (site.root / "second", site.home / ".local/share"):
        with closing(sqlite3.connect(folder / "opencode/opencode.db")) as database, database:
            database.execute("DELETE FROM session_v2")
    for adapter in ("opencode", "second"):
        site.run("release", adapter)
    assert json.loads(site.run("resume", "T-1", "--json").stdout)["answer"] == "Done."
    assert [provider.requests[-1].mentions(each) for each in (PROMPT, BRIEF)] == [True, True]


def test_it_passes_the_rehearsal(site):
    site.upgrade_opencode()
    chain = [ELEMENTS["opencode"], "opencode/openai/gpt-5.5"]
    site.write_policy(policy({"developer": chain}, roles={"developer": {"commands": ["git commit"]}}))
    found = site.json("doctor", "--failover-drill", "--rehearse", code=None)["rehearsals"]
    assert [(each["state"], each["version"][:2]) for each in found] == [("passed", "2.")] * 2, found
