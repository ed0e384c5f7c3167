"""Whole jobs on the real CLIs: a second account, a kill, and a session that is lost."""

import json
import shutil

import pytest

from real_agents.test_handoff import tokens_served
from real_agents.test_sessions import ACCOUNTS, second_account
from support.cli_table import CLIS
from support.mock_provider import Fail, Hang, Say
from support.real_cli import ELEMENTS, PROMPT, IsolatedSite
from support.site import policy, until

pytestmark = pytest.mark.agents
BRIEF = "other agents have already worked"


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        (site.project / "notes").write_text("what-the-notes-said\n")
        yield site


def answered(provider):
    return next(each for each in provider.requests if isinstance(each.step, Say))


@pytest.mark.parametrize("cli", CLIS)
def test_a_second_account_goes_on_in_the_session(site, cli):
    outage = Fail("auth" if cli == "qwen" else "quota", times=1)  # one that the CLI does not retry
    provider = site.serve(cli, [CLIS[cli].shell("cat notes"), outage, Say("Done.")], allow_commands=True)
    chain = [ELEMENTS[cli], f"second/{CLIS[cli].model}"]
    site.write_policy(policy({"developer": chain}, adapters={"second": {"extends": cli, **second_account(site, cli)}}))
    job = site.job()
    assert [(each["class"] == "ok", each["resumed"]) for each in job.result["attempts"]] == [
        (False, False),
        (True, True),
    ]
    request = answered(provider)
    assert [request.mentions(each) for each in (PROMPT, "what-the-notes-said", BRIEF)] == [True, True, False]
    asides = len([each for each in provider.requests if each.tools and not each.step])  # Qwen Code takes notes
    served, usage = tokens_served(provider), job.result["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (served[0] + 1000 * asides, served[1] + 10 * asides)


@pytest.mark.parametrize(
    ("cli", "is_lost"), [("claude", False), ("claude", True), ("codex", False), ("codex", True), ("copilot", False)]
)
def test_a_killed_job_goes_on_in_its_session_or_else_with_a_brief(site, cli, is_lost):
    provider = site.serve(cli, [CLIS[cli].shell("cat notes"), Hang(times=1), Say("Done.")])
    site.write_chain(cli)
    with site.start("run", "developer", PROMPT, "--task-id", "T-1") as process:
        until(lambda: any(isinstance(each.step, Hang) for each in provider.requests), 120)
        until(lambda: "what-the-notes-said" in site.run("show", "T-1").stdout)
        # Codex tells its tokens only in its session file, a moment later. Once that is lost, they cannot be learnt.
        until(lambda: site.json("show", "T-1")["usage"]["input_tokens"])
        process.kill()
    if is_lost:
        for name in ("projects", "sessions"):
            shutil.rmtree(site.home / ACCOUNTS[cli][1] / name, ignore_errors=True)
    result = json.loads(site.run("resume", "T-1", "--json").stdout)
    assert [each["resumed"] for each in result["attempts"]] == [True, False][: 1 + is_lost]
    request = answered(provider)
    assert [request.mentions(each) for each in (PROMPT, "what-the-notes-said", BRIEF)] == [True, True, is_lost]
    assert (result["usage"]["input_tokens"], result["usage"]["output_tokens"]) == tokens_served(provider)
    assert site.json("status")["cooldowns"] == []
