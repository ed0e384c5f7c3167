"""Each real CLI goes on in its own session, with another model and under another account."""

import shutil
from pathlib import Path

import pytest

from real_agents.launching import launched
from support.cli_table import CLIS
from support.mock_provider import Fail, Say, Tokens
from support.real_cli import IsolatedSite
from turnout.agents.cli import PastSession
from turnout.agents.events import Usage
from turnout.records import results
from turnout.records.record import own_usage
from turnout.table.settings import Role

pytestmark = pytest.mark.agents
each_cli = pytest.mark.parametrize("cli", CLIS)

OTHER_MODELS = {
    "claude": "opus",
    "codex": "gpt-5.2",
    "gemini": "gemini-2.5-flash",
    "qwen": "qwen3-coder-flash",
    "opencode": "anthropic/claude-haiku-4-5",
    "copilot": "gpt-4.1",
    "kilo": "anthropic/claude-haiku-4-5",
    "pi": "anthropic/claude-haiku-4-5",
}
# The variable that names an account's folder, and where the default account has it.
ACCOUNTS = {
    "claude": ("CLAUDE_CONFIG_DIR", ".claude"),
    "codex": ("CODEX_HOME", ".codex"),
    "gemini": ("GEMINI_CLI_HOME", "."),
    "qwen": ("QWEN_HOME", ".qwen"),
    "opencode": ("XDG_DATA_HOME", ".local/share"),
    "copilot": ("COPILOT_HOME", ".copilot"),
    "kilo": ("XDG_DATA_HOME", ".local/share"),
    "pi": ("PI_CODING_AGENT_DIR", ".pi/agent"),
}
# Longer than a pipe holds, as real sessions are.
TASK = "The first task. " + "Take care. " * 8000
HISTORY = ["The first task.", "cat notes", "what-the-notes-said"]


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        (site.project / "notes").write_text("what-the-notes-said\n")
        yield site


def second_account(site, cli):
    """With the first one's settings, and none of its sessions. Call it before the first one runs."""
    variable, usual = ACCOUNTS[cli]
    (site.home / usual).mkdir(parents=True, exist_ok=True)
    return {"env": {variable: str(shutil.copytree(site.home / usual, site.root / "second"))}}


def requests_of(provider):
    return [request for request in provider.requests if request.step]


@each_cli
def test_a_session_goes_to_another_account_and_back(site, cli):
    tools = CLIS[cli]
    script = [tools.shell("cat notes"), Say("First answer.", tokens=Tokens(3000, 0, 30))]
    script += [tools.write(str(site.project / "written"), "x\n"), Say("Second answer.", tokens=Tokens(500, 0, 5))]
    provider = site.serve(cli, [*script, Say("Third answer.", tokens=Tokens(70, 0, 7))])
    account = second_account(site, cli)
    first = launched(site, cli, Role("full", instructions="The old rule."), prompt=TASK)

    reader = Role("read", instructions="The new rule.")
    second = launched(
        site, cli, reader, prompt="Go on.", model=OTHER_MODELS[cli], adapter=account, resume=first.ending.session
    )
    assert (second.ending.answer, bool(second.ending.lost_session)) == ("Second answer.", False), second.ending
    assert second.ending.session.home.startswith(str(site.root / "second"))
    request = requests_of(provider)[2]
    assert [each for each in (*HISTORY, "First answer.", "The new rule.", "Go on.") if not request.mentions(each)] == []
    assert request.model != requests_of(provider)[0].model
    assert not (site.project / "written").exists()

    third = launched(site, cli, prompt="Once more.", resume=second.ending.session)
    assert third.ending.answer == "Third answer.", third.ending
    assert [each for each in (*HISTORY, "Second answer.") if not requests_of(provider)[4].mentions(each)] == []

    so_far, counted = results.Usage(), []
    for run in (first, second, third):
        own = own_usage(run.each(Usage)[-1], so_far)
        so_far = results.total([so_far, own])
        counted.append((own.input_tokens, own.output_tokens))
    asides = len([each for each in provider.requests if each.tools and not each.step])  # Qwen Code takes notes
    assert counted == [(4000, 40), (1500, 15), (70 + 1000 * asides, 7 + 10 * asides)]


@each_cli
def test_a_session_outlasts_an_outage_but_not_the_loss_of_its_file(site, cli):
    site.serve(cli, [CLIS[cli].shell("cat notes"), Fail("auth")])
    session = launched(site, cli, Role("full"), prompt=TASK).ending.session

    still_down = launched(site, cli, prompt="Go on.", resume=session).ending
    assert (still_down.verdict.kind, bool(still_down.lost_session)) == ("auth", False), still_down

    provider = site.serve(cli, [Say("Done.", tokens=Tokens(70, 0, 7))])
    account = second_account(site, cli)
    run = launched(site, cli, prompt="Go on.", resume=session)
    assert (run.ending.answer, run.ending.session) == ("Done.", session), run.ending
    assert [each for each in HISTORY if not requests_of(provider)[0].mentions(each)] == []

    home, asked = Path(session.home), len(provider.requests)
    unknown = PastSession(session.id[:-8] + "0" * 8, session.home)
    assert_lost(launched(site, cli, resume=unknown).ending)
    for file in [home] if home.is_file() else home.rglob("*.jsonl"):
        file.write_bytes(b"\0not a session\n" * 100)
    for file in home.parent.glob(f"{home.name}-*"):  # a database's journal
        file.unlink()
    assert_lost(launched(site, cli, resume=session).ending)
    assert_lost(launched(site, cli, adapter=account, resume=session).ending)
    assert not any(each.tools for each in provider.requests[asked:])


def assert_lost(ending):
    assert (bool(ending.lost_session), ending.verdict.private, ending.session) == (True, True, None), ending


def test_codex_is_stopped_when_it_starts_afresh_in_silence(site):
    site.serve("codex", [Say("Afresh.", seconds=20)])
    ending = launched(site, "codex", resume=PastSession("no-uuid", str(site.home / ".codex/sessions"))).ending
    assert_lost(ending)
    assert ending.verdict.message == "the CLI began another session in its place"


def test_gemini_has_no_session_after_a_failed_first_request(site):
    site.serve_outage("gemini", "auth")
    ending = launched(site, "gemini").ending
    assert (ending.verdict.kind, ending.session) == ("auth", None)
