"""One budget on the real CLIs: across accounts, vendors, subagents, a kill and a resume."""

import json

import pytest

from real_agents.test_handoff import tokens_served
from real_agents.test_sessions import second_account
from support.cli_table import CLIS
from support.mock_provider import Branch, Fail, Hang, Say, Tokens
from support.real_cli import PROMPT, IsolatedSite
from support.site import policy, until
from support.stand_in import AS_A_STREAM, STAND_IN, messages_in

pytestmark = pytest.mark.agents
PRICE = {"input": 500, "cached_input": 1000, "output": 40_000}  # so each of the mock's replies costs a dollar
HELP = "Help with the other half."


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        yield site


def work(cli, replies):
    return [CLIS[cli].shell(f"sleep 2; echo {each}") for each in range(replies)]


def write(site, chain, **adapters):
    elements = [f"{name}/{CLIS[adapters.get(name, {}).get('extends', name)].model}" for name in chain]
    priced = {name: {"price": PRICE} | adapters.get(name, {}) for name in chain}
    site.write_policy(policy({"developer": elements}, adapters=priced, roles={"developer": {"permissions": "full"}}))


def replies(*providers):
    return sum(tokens_served(each)[0] for each in providers) // Tokens().input


def test_one_budget_holds_across_two_accounts_and_two_vendors(site):
    claude = site.serve("claude", [*work("claude", 1), Fail("quota", times=1), *work("claude", 1), Fail("quota")])
    codex = site.serve("codex", work("codex", 9))
    write(site, ["claude", "other", "codex"], other={"extends": "claude", **second_account(site, "claude")})
    job = site.job("--budget-usd", 3.5)
    assert [each["usage"]["estimated_usd"] for each in job.result["attempts"]] == [1, 1, 2]
    assert (job.exit_code, job.result["outcome"], replies(claude, codex)) == (1, "over_budget", 4)


@pytest.mark.parametrize("cli", ["claude", "codex"])
def test_one_budget_holds_across_a_kill_and_a_resume(site, cli):
    provider = site.serve(cli, [*work(cli, 1), Hang(times=1), *work(cli, 2), Say("Finished.")])
    write(site, [cli])
    with site.start("run", "developer", PROMPT, "--task-id", "T", "--budget-usd", 2.1) as job:
        until(lambda: any(isinstance(each.step, Hang) for each in provider.requests), 300)
        until(lambda: site.json("jobs")["totals"]["usage"]["estimated_usd"] == 1)
        job.kill()
    assert (site.json("resume", "T", code=1)["outcome"], replies(provider)) == ("over_budget", 3)
    result = site.json("resume", "T", "--budget-usd", 3.5)  # its answer takes it past that, and is kept
    assert (result["answer"], result["usage"]["estimated_usd"], replies(provider)) == ("Finished.", 4, 4)


@pytest.mark.parametrize("flags", [[], ["--no-session-persistence"]])
def test_the_stand_in_keeps_the_policys_budget_with_or_without_a_session_file(site, flags):
    provider = site.serve("claude", [*work("claude", 9), Say("Finished.")])
    role = {"default": {"budget": {"usd": 1.5}}}
    site.write_policy(policy({"default": ["claude/sonnet"]}, adapters={"claude": {"price": PRICE}}, roles=role))
    done = site.run("-p", PROMPT, *flags, *AS_A_STREAM, "--allowedTools", "Bash", program=STAND_IN, code=1)
    assert (messages_in(done.stdout)[-1]["subtype"], replies(provider)) == ("error_max_budget_usd", 2)
    assert "stream_event" not in done.stdout


def with_a_subagent(site, cli, its_replies):
    helper = Branch(lambda each: each.mentions(HELP) and not each.mentions(PROMPT), its_replies)
    provider = site.serve(cli, [CLIS[cli].subagent(HELP), CLIS[cli].shell("sleep 100")], helper)
    write(site, [cli])
    return provider, json.loads(site.run("run", "developer", PROMPT, "--json", "--budget-usd", 3.5, code=1).stdout)


@pytest.mark.parametrize("cli", ["claude", "codex", "copilot"])
def test_a_subagent_is_held_to_the_budget(site, cli):
    provider, result = with_a_subagent(site, cli, work(cli, 9))
    assert (result["outcome"], replies(provider)) == ("over_budget", 4)
    assert result["usage"]["input_tokens"] == tokens_served(provider)[0]


def test_a_subagent_that_stdout_does_not_count_is_stopped_too(site):
    cli = "qwen"
    provider, result = with_a_subagent(site, cli, [*(CLIS[cli].shell(f"echo {each}") for each in range(4)), Hang()])
    assert result["outcome"] == "over_budget"
    assert 4 <= result["usage"]["estimated_usd"] <= replies(provider)
