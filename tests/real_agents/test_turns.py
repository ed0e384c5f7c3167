"""Follow-up turns on the real CLIs: what each one's model is sent, and what the turns cost."""

import json

import pytest

from real_agents.test_handoff import tokens_served
from support.cli_table import CLIS
from support.mock_provider import Fail, Say
from support.real_cli import PROMPT, IsolatedSite

pytestmark = pytest.mark.agents
NOTE = "Lines that start with |"


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        (site.project / "notes").write_text("what-the-notes-said\n")
        yield site


def follow_up(site, prompt):
    result = json.loads(site.run("resume", "T", prompt, "--json").stdout)
    return result, [(each["adapter"], each["class"], each["resumed"]) for each in result["attempts"]]


def missing(provider, answer, *parts):
    """Those that were not in the request to which the model gave this answer."""
    request = next(each for each in provider.requests if each.step == Say(answer))
    return [part for part in parts if not request.mentions(part)]


@pytest.mark.parametrize(("first", "second"), [("claude", "codex"), ("codex", "claude")])
def test_a_conversation_moves_to_the_fallback_and_back(site, first, second):
    script = [
        CLIS[first].shell("cat notes"),
        Say("The plan."),
        Say("Refined."),
        Fail("quota", times=1),
        Say("Shipped."),
    ]
    primary, fallback = (
        site.serve(first, script, allow_commands=True),
        site.serve(second, [Say("Built."), Say("Told.")]),
    )
    site.write_chain(first, second)
    assert site.job("--task-id", "T").classes == ["ok"]

    assert follow_up(site, "Refine it")[1] == [(first, "ok", True)]
    assert missing(primary, "Refined.", PROMPT, "what-the-notes-said", "The plan.", "Refine it", NOTE) == [NOTE]

    assert follow_up(site, "Build it")[1] == [(first, "quota_exhausted", True), (second, "ok", False)]
    assert not missing(fallback, "Built.", "Build it", PROMPT, "what-the-notes-said", "Refine it", "Refined.")
    assert follow_up(site, "Tell the team")[1] == [(second, "ok", True)]

    site.run("release", first)
    result, attempts = follow_up(site, "Ship it")
    assert (result["answer"], attempts) == ("Shipped.", [(first, "ok", True)])
    assert not missing(primary, "Shipped.", "The plan.", "| Build it", "> Built.", "| Tell the team", "> Told.")
    served = [sum(each) for each in zip(tokens_served(primary), tokens_served(fallback), strict=True)]
    assert [result["usage"]["input_tokens"], result["usage"]["output_tokens"]] == served


def test_slash_commands_work_in_the_session_and_do_not_cost_it(site):
    (commands := site.project / ".claude/commands").mkdir(parents=True)
    (commands / "fix.md").write_text("Mend issue <$ARGUMENTS> with care.")
    primary, fallback = site.serve("claude", [Say("The plan."), Say("Mended.")]), site.serve("codex", [Say("Also.")])
    site.write_chain("claude", "codex")
    site.job("--task-id", "T")
    assert "cost" in follow_up(site, "/cost")[0]["answer"]
    site.run("resume", "T", "/clear", code=1)
    assert follow_up(site, "/fix 42")[1] == [("claude", "ok", True)]
    assert not missing(primary, "Mended.", "issue <42>", "The plan.")
    assert follow_up(site, "/compact")[1] == [("claude", "ok", True)]
    site.run("hold", "claude", "--for", "1h", "--reason", "incident")
    site.run("resume", "T", "/compact", code=75)
    assert follow_up(site, "/fix 43")[1] == [("codex", "ok", False)]
    assert not missing(fallback, "Also.", "issue <43>", "| /fix 42", "> Mended.")
