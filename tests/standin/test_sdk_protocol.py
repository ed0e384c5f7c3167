"""An SDK's conversation while no Claude Code is there. tests/real_agents has those with one."""

import pytest

from support.site import is_alive, until
from support.stand_in import AS_AN_SDK, Talk, kinds, lines, messages_in, request, user

ANSWER = "The file is in place."
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


@pytest.fixture(autouse=True)
def _without_claude(site, agents):
    site.uninstall("claude")


def pid_of_the_agent(site):
    return int(until(lambda: (file := site.root / "pid").exists() and file.read_text()))


def test_many_turns_are_one_conversation(site, agents):
    with Talk(site, env={"CLAUDE_CODE_SDK_READS_SESSION_STATE": "1"}) as talk:
        answer = talk.ask("initialize", hooks=None, systemPrompt=["Rhyme."], mcpServers={})
        assert (answer["subtype"], answer["response"]["mcp_servers_applied"]) == ("success", True)
        one, two = talk.turn("One.", uuid="u-1"), talk.turn([{"type": "text", "text": "Two."}])
        assert talk.end() == (0, "")
    assert (one["result"], one["user_message_uuids"], one["session_id"]) == (ANSWER, ["u-1"], two["session_id"])
    states = [each["state"] for each in talk.heard if "state" in each]
    assert states == ["running", "queued", "started", "completed", "idle", "running", "idle"]
    assert kinds(talk.heard).count("init") == 2
    assert site.prompt_of("codex").startswith("Two.")
    assert "Rhyme." in agents.args("codex")
    (job,) = agents.jobs()
    assert [each["resumed"] for each in job["attempts"]] == [False, True]


def test_a_conversation_is_remembered_where_no_record_is_kept(site, agents):
    site.write_policy({"turnout": {"jobs": {"keep_days": 0}}})
    agents.run(*AS_AN_SDK, stdin=lines(user("One."), user("By the way.", shouldQuery=False), user("Two.")))
    assert all(each in site.prompt_of("codex") for each in ("One.", ANSWER, "By the way.", "Two."))
    assert site.launches() == ["codex", "codex"]


def test_an_interrupt_ends_the_turn_and_not_the_conversation(site, agents):
    agents.codex(pause_after=7)
    with Talk(site) as talk:
        talk.send(user("One."))
        agent = pid_of_the_agent(site)
        assert talk.ask("interrupt")["subtype"] == "success"
        result = talk.until("result")
        assert (result["subtype"], result["is_error"], is_alive(agent)) == ("error_during_execution", True, False)
        agents.codex()
        assert talk.turn("Two.")["result"] == ANSWER
        assert talk.end() == (0, "")


def test_an_interrupt_between_turns_ends_nothing(site):
    with Talk(site) as talk:
        talk.ask("interrupt")
        assert talk.turn("One.")["result"] == ANSWER


def test_a_narrower_mode_holds_at_once(site, agents):
    agents.codex(pause_after=3)
    with Talk(site, "--permission-mode", "acceptEdits") as talk:
        talk.send(user("One."))
        writer = pid_of_the_agent(site)
        assert "workspace-write" in agents.args("codex")
        assert talk.ask("set_permission_mode", mode="plan")["response"] == {"mode": "plan"}
        until(lambda: "read-only" in agents.args("codex"))
        assert not is_alive(writer)
        (site.root / "go").touch()
        assert talk.until("result")["result"] == ANSWER
        assert talk.end() == (0, "")
    assert kinds(talk.heard).count("result") == kinds(talk.heard).count("init") == 1


@pytest.mark.parametrize(
    ("flags", "mode", "error", "sandbox"),
    [
        ([], "acceptEdits", None, "workspace-write"),
        ([], "bypassPermissions", "bypass_not_launched", "read-only"),
        (["--allow-dangerously-skip-permissions"], "bypassPermissions", None, "danger-full-access"),
        ([], "anything", "invalid_mode", "read-only"),
    ],
)
def test_a_mode_is_granted_as_claude_would_grant_it(site, agents, flags, mode, error, sandbox):
    stdin = lines(request("set_permission_mode", mode=mode), user("One."))
    assert messages_in(agents.run(*AS_AN_SDK, *flags, stdin=stdin).stdout)[0]["response"].get("error_code") == error
    assert sandbox in agents.args("codex")


def test_set_model_changes_the_claude_element(site, agents):
    agents.run(*AS_AN_SDK, stdin=lines(request("set_model", model="haiku"), user("One.")))
    assert [each["model"] for each in site.receipts()[0]["chain_considered"]] == ["haiku", "gpt-5.5"]


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        ([request("initialize", hooks={"PreToolUse": [{"hookCallbackIds": ["h"]}]}), user("One.")], "an SDK's hooks"),
        ([request("initialize", sdkMcpServers=["sums"]), user("One.")], "an in-process tool"),
        ([request("initialize", fromTheFuture=True), user("One.")], 'the SDK\'s option "fromTheFuture"'),
        ([user([IMAGE]), user("What is it?")], "an image or a document"),
    ],
)
def test_what_cannot_be_translated_never_runs_elsewhere(site, agents, sent, reason):
    done = agents.run(*AS_AN_SDK, stdin=lines(*sent), code=1)
    assert messages_in(done.stdout)[-1]["result"].startswith("You've hit your limit")
    assert done.stderr.count(f"turnout-claude: no failover to codex: it cannot keep {reason}.\n") == 1
    assert (site.launches(), site.receipts()[-1]["probe_results"][1]["cause"]) == ([], "unfit")


def test_an_image_keeps_a_resumed_conversation_there_too(site, agents):
    session = messages_in(agents.run(*AS_AN_SDK, stdin=lines(user([IMAGE])), code=1).stdout)[-1]["session_id"]
    assert "an image" in agents.run("-p", "What is it?", "--resume", session, code=1).stderr


def test_a_claude_that_cannot_start_leaves_initialize_to_us(site, agents):
    site.script(site.bin / "claude", "echo 'Error: Cannot find module ./cli.js' >&2; exit 1")
    with Talk(site) as talk:
        assert talk.ask("initialize")["subtype"] == "success"
        assert talk.turn("One.")["result"] == ANSWER
        assert talk.end() == (0, "")


def test_a_claude_that_refuses_the_flags_ends_the_conversation(site, agents):
    site.script(site.bin / "claude", "echo 'Error: Invalid MCP configuration' >&2; exit 1")
    with Talk(site) as talk:
        talk.send(request("initialize"))
        assert (talk.process.wait(60), talk.end()[1], talk.heard) == (1, "Error: Invalid MCP configuration\n", [])


def test_odd_lines_are_answered_or_ignored_as_by_claude(agents):
    odd = lines("\ufeff" + lines(request("no_such")).strip() + "\r", "", "  ", "[1]", {"type": "keep_alive"})
    first, *_, last = messages_in(agents.run(*AS_AN_SDK, stdin=odd + lines(user("\ud83d One.")).strip()).stdout)
    assert first["response"]["error"] == "Unsupported control request subtype: no_such"
    assert last["result"] == ANSWER


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("not json", "Error parsing streaming input line (type=unknown, 8 chars): SyntaxError"),
        ("[" * 100_000, "Error parsing streaming input line (type=unknown, 100000 chars): SyntaxError"),
        ({"type": "user"}, "Error: Expected message role 'user', got 'undefined'"),
        ({"type": "control_request"}, "Error: Missing request on control_request"),
    ],
    ids=["text", "too deep", "no message", "no request"],
)
def test_a_bad_line_ends_it_in_claudes_words(site, agents, line, complaint):
    done = agents.run(*AS_AN_SDK, stdin=lines(line, user("One.")), code=1)
    assert (done.stdout, done.stderr, site.launches()) == ("", f"{complaint}\n", [])


def test_a_bad_line_in_mid_turn_takes_the_agent_along(site, agents):
    agents.codex(pause_after=3)
    with Talk(site) as talk:
        talk.send(user("One."))
        agent = pid_of_the_agent(site)
        talk.send(user("Two."), "oops")
        assert (talk.process.wait(60), is_alive(agent)) == (1, False)
