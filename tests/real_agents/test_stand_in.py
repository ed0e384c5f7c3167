"""`turnout-claude` with the real Claude Code: the same as the bare CLI while that is healthy, and seamless when not."""

import json
import re
import sys
from pathlib import Path

import pytest

from real_agents.workplace import put
from support.cli_table import CLIS
from support.mock_provider import Call, Fail, Say
from support.real_cli import ELEMENTS, IsolatedSite
from support.site import is_alive, until
from support.stand_in import AS_A_STREAM, AS_AN_SDK, AS_JSON, STAND_IN, Talk, blocks_in, kinds, lines, request, user
from support.stand_in import messages_in as parsed

pytestmark = pytest.mark.agents

GUARDED = Path(__file__).with_name("clients") / "guarded_sdk.py"
SCRIPT = Path(sys.executable).with_name("turnout-claude")
CLAUDE, CODEX = CLIS["claude"], CLIS["codex"]
SESSION = "11111111-2222-4333-8444-555555555555"
AN_ID = r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|(msg|toolu)_[\da-f]{20}"
A_TIME_OR_ID = r".*_ms|.*_at|timestamp|pid|run_id|messaging_socket_path"
THE_ERROR = "(?i)credit balance|billing_error|synthetic"


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        site.git("init")
        site.env["TURNOUT_CHAIN"] = f"{ELEMENTS['claude']},{ELEMENTS['codex']}"
        yield site


def timeless(value):
    if isinstance(value, dict):
        return {name: timeless(each) for name, each in value.items() if not re.fullmatch(A_TIME_OR_ID, name)}
    if isinstance(value, list):
        return list(map(timeless, value))
    return re.sub(AN_ID, "ID", value) if isinstance(value, str) else value


def in_essence(printed):
    return [timeless(json.loads(line)) if line[:1] in "[{" else line for line in printed.splitlines(keepends=True)]


def jobs(site):
    return [site.json("show", each["id"]) for each in site.json("jobs")["jobs"]]


def with_a_second_account(site, script):
    provider = site.mock_provider(script)
    env = {"CLAUDE_CONFIG_DIR": str(site.home / "other"), "ANTHROPIC_BASE_URL": provider.url}
    site.write_policy({"turnout": {"adapters": {"other": {"extends": "claude", "env": env}}}})
    site.env["TURNOUT_CHAIN"] = f"{ELEMENTS['claude']},{ELEMENTS['codex']},other/sonnet"
    return provider


# --- While Claude Code is healthy ---

LOOKS = [Call("Bash", {"command": "echo hello"}), Say("It says hello.")]
CALLS = {
    "text": (["-p", "Look."], "and this", LOOKS),
    "json": (["-p", "Look.", *AS_JSON], "", LOOKS),
    "a stream": (["-p", *AS_A_STREAM, "--include-partial-messages"], "Look.", LOOKS),
    "a denial": (["-p", "Look.", *AS_JSON], "", [Call("Bash", {"command": "touch x"}), Say("I may not.")]),
    "a schema": (["-p", "Look.", "--json-schema", '{"type": "object"}'], "", [Call("StructuredOutput", {"a": 1})]),
    "a turn limit": (["-p", "Look.", "--max-turns", "1"], "", LOOKS),
    "a bad flag": (["-p", "Look.", "--no-such-flag"], "", []),
    "an unknown session": (["-p", "Look.", "--resume", SESSION, *AS_A_STREAM], "", []),
    "an empty session": (["-p", "Look.", "--resume", ""], "", []),
    "an unknown request": (AS_AN_SDK, lines(request("no_such"), "", {"type": "new"}, user("Look.")), LOOKS),
    "a line that is not JSON": (AS_AN_SDK, lines('{"type": "user", oops'), []),
}


@pytest.mark.parametrize(
    ("name", "has_a_budget"), [*((each, False) for each in CALLS), ("a stream", True), ("an unknown request", True)]
)
def test_a_script_gets_what_the_bare_cli_gives(site, name, has_a_budget):
    (flags, stdin, script), seen = CALLS[name], []
    if has_a_budget:
        site.write_policy({"turnout": {"roles": {"default": {"budget": {"tokens": 10**9}}}}})
    for program in (["claude"], STAND_IN):
        provider = site.serve("claude", script)
        done = site.run(*flags, "--model", "sonnet", program=program, stdin=stdin, code=None)
        asked = [timeless(each.body["messages"][0]["content"][-1]) for each in provider.requests if each.step]
        stderr = [each for each in done.stderr.splitlines() if not each.startswith("turnout-claude: no failover")]
        seen.append((done.returncode, in_essence(done.stdout), stderr, asked))
    assert seen[1] == seen[0]
    assert seen[0][1] or seen[0][2]


def guarded_work(site):
    first = [Call("mcp__sums__add", {"a": 1, "b": 2}), Call("Bash", {"command": "touch forbidden"})]
    second = [CLAUDE.write(str(site.project / "secret.txt"), "x\n"), Call("Bash", {"command": "touch allowed"})]
    return [*first, Say("The first."), *second, Say("The second.")]


def test_a_program_with_hooks_a_callback_and_a_tool_gets_what_the_bare_cli_gives(site):
    seen = []
    for program in (site.root / "claude", SCRIPT):
        site.script(site.root / "claude", 'exec claude "$@"')
        site.serve("claude", guarded_work(site))
        done = site.run(GUARDED, program, 2, program=[sys.executable])
        notes = in_essence(done.stdout)
        # The program's functions run beside its loop over the messages, so only the order of each is fixed.
        seen.append(sorted(notes, key=lambda each: each["kind"] in ("tool", "hook", "callback")))
        assert [each.name for each in site.project.glob("[!.]*")] == ["allowed"]
        (site.project / "allowed").unlink()
    assert seen[1] == seen[0]
    assert {"tool", "hook", "callback", "StreamEvent", "ResultMessage"} <= {each["kind"] for each in seen[0]}
    assert done.stderr == "turnout-claude: no failover to codex: it cannot keep an SDK's hooks.\n"
    (job,) = jobs(site)
    assert [(each["model"], each["class"]) for each in job["attempts"]] == [("sonnet", "ok"), ("opus", "ok")]


def test_one_process_serves_every_turn_with_its_background_task(site):
    waiting = Call("Bash", {"command": "echo $$ >pid; until [ -e go ]; do sleep 0.1; done", "run_in_background": True})
    slow = Say("Never heard.", seconds=60)
    site.serve("claude", [waiting, Say("Started."), slow, Say("Still there."), Say("It has ended.")])
    codex = site.serve("codex")
    with Talk(site, "--allowedTools", "Bash") as talk:
        claude = talk.ask("initialize")["response"]["pid"]
        assert talk.turn("Start it.")["result"] == "Started."
        talk.send(user("Think hard."))
        talk.until("thinking_tokens")
        assert talk.ask("interrupt")["subtype"] == "success"
        assert talk.until("result")["terminal_reason"] == "aborted_streaming"
        assert talk.turn("Is it there?")["result"] == "Still there."
        assert is_alive(claude)
        assert is_alive(int((site.project / "pid").read_text()))
        (site.project / "go").touch()
        assert talk.until("result")["result"] == "It has ended."
        assert talk.end() == (0, "")
    (job,) = jobs(site)
    assert [each["class"] for each in job["attempts"]] == ["ok", "task_failed", "ok", "ok"]
    assert len(site.receipts()) == 4
    assert not codex.requests


def test_a_client_that_dies_takes_claude_code_with_it(site):
    site.serve("claude", [Call("Bash", {"command": "echo $$ $PPID >pids; sleep 600"})])
    client = "import subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.PIPE)"
    process = site.start_python(client, *STAND_IN, "-p", "Wait.", "--allowedTools", "Bash")
    pids = until(lambda: (file := site.project / "pids").exists() and file.read_text().split(), 120)
    process.kill()
    until(lambda: not any(is_alive(int(each)) for each in pids))
    until(lambda: [each["state"] for each in site.json("jobs")["jobs"]] == ["interrupted"])


# --- When it fails ---


def test_a_guarded_program_goes_on_in_its_session_on_a_second_account(site):
    work = guarded_work(site)
    site.serve("claude", [work[0], Fail("quota")])
    codex, other = site.serve("codex"), with_a_second_account(site, work[1:])
    done = site.run(GUARDED, SCRIPT, 2, program=[sys.executable])
    notes = parsed(done.stdout)
    results = [each["facts"] for each in notes if each["kind"] == "ResultMessage"]
    assert [each["result"] for each in results] == ["The first.", "The second."]
    assert results[0]["session_id"] == results[1]["session_id"]
    assert results[0]["usage"]["output_tokens"] == 30
    assert [each["facts"]["subtype"] for each in notes if each["kind"] == "SystemMessage"].count("init") == 2
    assert not re.search(THE_ERROR, done.stdout + done.stderr)
    assert [each.name for each in site.project.glob("[!.b]*")] == ["allowed"]
    assert other.requests[-1].mentions("the sum is 3")
    assert not codex.requests


def test_a_claude_that_keeps_retrying_is_replaced_with_the_messages_that_it_had_queued(site):
    site.write_policy({"turnout": {"run": {"patience_seconds": 1}}})
    claude = site.serve("claude", [Fail("overloaded")])
    site.serve("codex", [Say("One."), Say("Two.")])
    with Talk(site, env={"CLAUDE_CODE_SDK_READS_SESSION_STATE": "1"}) as talk:
        pid = talk.ask("initialize")["response"]["pid"]
        talk.send(user("Say one.", uuid=SESSION), user("Say two."))
        assert [talk.until("result")["result"] for _ in range(2)] == ["One.", "Two."]
        assert (is_alive(pid), talk.end()) == (False, (0, ""))
    assert claude.requests
    assert not re.search("overloaded|api_retry|interrupted", json.dumps(talk.heard))
    assert [each["state"] for each in talk.heard if "state" in each] == [
        "running",
        "queued",
        "started",
        "completed",
        "idle",
    ]


def test_a_subagents_failure_does_not_show_either(site):
    task = {"description": "Look", "prompt": "Look.", "subagent_type": "general-purpose", "run_in_background": False}
    site.serve("claude", [Call("Task", task), Fail("quota")])
    site.serve("codex", [Say("Nothing there.")])
    done = site.run("-p", "Look.", *AS_A_STREAM, program=STAND_IN)
    messages = parsed(done.stdout)
    assert not re.search(THE_ERROR, done.stdout + done.stderr)
    assert len(blocks_in(messages, "tool_use")) == len(blocks_in(messages, "tool_result")) == 1
    assert (kinds(messages).count("result"), messages[-1]["result"]) == (1, "Nothing there.")


@pytest.mark.parametrize(
    ("flags", "is_written", "is_read"),
    [
        (["--allowedTools", "Read,Grep"], False, True),
        (["--permission-mode", "acceptEdits", "--disallowedTools", "Read(./key.txt)"], True, False),
    ],
)
def test_codex_gets_what_the_flags_gave_and_no_more(site, flags, is_written, is_read):
    (site.project / "key.txt").write_text("open sesame\n")
    site.serve("claude", [Fail("quota")])
    work = [CODEX.write(str(site.project / "new.txt"), "x\n"), CODEX.shell("touch ran"), CODEX.shell("cat key.txt")]
    codex = site.serve("codex", [*work, Say("Tried.")])
    assert site.run("-p", "Try.", *flags, program=STAND_IN).stdout == "Tried.\n"
    assert [(site.project / each).exists() for each in ("new.txt", "ran")] == [is_written, False]
    assert codex.requests[-1].mentions("open sesame") == is_read


@pytest.mark.parametrize("cli", ["codex", "pi"])
@pytest.mark.parametrize(
    ("flags", "seen"),
    [
        ([], []),
        (["--permission-mode", "acceptEdits", "--add-dir", "../notes"], ["notes"]),
        (["--allowedTools", "Read(~/diary/**)"], ["diary"]),
        (["--allowedTools", "Read,Grep"], ["notes", "diary"]),
    ],
)
def test_a_fallback_reads_outside_the_folder_only_what_claude_could(site, cli, flags, seen):
    files = {"notes": site.root / "notes/page", "diary": site.home / "diary/page", "own": site.project / "own/page"}
    for name, file in files.items():
        file.parent.mkdir()
        file.write_text(f"the-text-of-{name}\n")
    site.env["TURNOUT_CHAIN"] = f"{ELEMENTS['claude']},{ELEMENTS[cli]}"
    providers = [
        site.serve(name, [*(CLIS[name].read(str(each)) for each in files.values()), ending])
        for name, ending in {"claude": Fail("quota"), cli: Say("Tried.")}.items()
    ]
    assert site.run("-p", "Try.", *flags, program=STAND_IN).stdout == "Tried.\n"
    for provider in providers:
        results = " ".join(each.tool_result for each in provider.requests)
        assert [name for name in files if f"the-text-of-{name}" in results] == [*seen, "own"]


@pytest.mark.parametrize("cli", ["codex", "gemini", "opencode"])
def test_a_fallback_reaches_the_web_only_if_claude_could(site, cli):
    for flags in ([], ["--allowedTools", "WebSearch,WebFetch"]):
        provider = site.serve(cli, [Say("Looked.")])
        done = site.run("-p", "Look.", *flags, program=STAND_IN, env={"TURNOUT_CHAIN": ELEMENTS[cli]})
        (asked,) = (each for each in provider.requests if each.step)
        offered = re.findall(r'"(?:name|type)": "(\w*web_?(?:search|fetch)\w*)"', json.dumps(asked.body["tools"]))
        assert (done.stdout, bool(offered)) == ("Looked.\n", bool(flags)), offered


def test_codex_gets_the_servers_and_the_schema(site):
    server = site.http_server("docs")
    site.serve("claude", [Fail("quota")])
    lookup = Call(*CODEX._rehearsal.mcp("docs", "lookup", {"text": "tea"}))
    site.serve("codex", [lookup, Say('{"found": true}')])
    config = json.dumps({"mcpServers": {"docs": server.definition("a-token-for-the-server")}})
    flags = ["--mcp-config", config, "--allowedTools", "mcp__docs__lookup", "--json-schema", '{"type": "object"}']
    messages = parsed(site.run("-p", "Look it up.", *AS_A_STREAM, *flags, program=STAND_IN).stdout)
    assert [(each.tool, each.token) for each in server.calls] == [("lookup", "a-token-for-the-server")]
    assert [each["name"] for each in blocks_in(messages, "tool_use")] == ["mcp__docs__lookup"]
    assert messages[-1]["structured_output"] == {"found": True}
    assert not any(b"a-token-for-the-server" in each.read_bytes() for each in site.state.rglob("*") if each.is_file())


def test_claude_code_comes_back_and_is_told_what_it_missed(site):
    claude = site.serve("claude", [Say("Tea."), Fail("quota", times=1), Say("Tea and scones.")])
    site.serve("codex", [Say("Scones.")])
    first = json.loads(site.run("-p", "Name a drink.", *AS_JSON, "--session-id", SESSION, program=STAND_IN).stdout)
    assert site.run("-p", "And a cake.", "--continue", program=STAND_IN).stdout == "Scones.\n"
    site.run("release", "claude", env={"TURNOUT_CONFIG": str(policy_of(site))})
    last = json.loads(site.run("-p", "Both?", *AS_JSON, "--resume", SESSION, program=STAND_IN).stdout)
    assert (first["session_id"], last["session_id"], last["result"]) == (SESSION, SESSION, "Tea and scones.")
    assert all(map(claude.requests[-1].mentions, ["Name a drink.", "Tea.", "And a cake.", "Scones."]))
    (job,) = jobs(site)
    assert [(each["adapter"], each["resumed"]) for each in job["attempts"]][-1] == ("claude", True)


def with_a_turn_on_codex(site, *flags):
    """Claude Code has had a turn, has missed one, and is back. Returns its provider."""
    claude = site.serve("claude", [Say("Tea."), Fail("quota", times=1), Say("Tea and scones.")])
    site.serve("codex", [Say("Scones.")])
    site.run("-p", "Name a drink.", "--session-id", SESSION, *flags, program=STAND_IN)
    assert site.run("-p", "And a cake.", "--continue", program=STAND_IN).stdout == "Scones.\n"
    site.run("release", "claude", env={"TURNOUT_CONFIG": str(policy_of(site))})
    return claude


@pytest.mark.parametrize("is_an_sdk", [False, True])
def test_what_claude_code_missed_does_not_become_a_commands_arguments(site, is_an_sdk):
    put(site.project / ".claude/commands/order.md", "Order <$ARGUMENTS> now.")
    claude = with_a_turn_on_codex(site)
    flags, stdin = (AS_AN_SDK, lines(user("/order two"))) if is_an_sdk else (["-p", *AS_A_STREAM], "/order two")
    assert kinds(parsed(site.run(*flags, "-c", program=STAND_IN, stdin=stdin).stdout)) == [
        "init",
        "assistant",
        "result",
    ]
    assert all(map(claude.requests[-1].mentions, ["Order <two> now.", "And a cake.", "Scones."]))


def test_a_message_is_replayed_as_its_caller_wrote_it(site):
    claude = with_a_turn_on_codex(site)
    done = site.run(*AS_AN_SDK, "--replay-user-messages", "-c", program=STAND_IN, stdin=lines(user("Both?")))
    assert [each["message"]["content"] for each in parsed(done.stdout) if each.get("isReplay")] == ["Both?"]
    assert claude.requests[-1].mentions("Scones.")


def test_a_conversation_is_found_by_its_name(site):
    claude = with_a_turn_on_codex(site, "--name", "menu")
    assert json.loads(site.run("-p", "Both?", "-r", "menu", *AS_JSON, program=STAND_IN).stdout)["session_id"] == SESSION
    assert (claude.requests[-1].mentions("Scones."), len(jobs(site))) == (True, 1)


def test_after_a_turn_of_the_bare_cli_the_conversation_stays_where_that_is_known(site):
    site.serve("claude", [Say("Tea."), Say("No milk."), Fail("quota")])
    codex = site.serve("codex", [Say("Scones.")])
    site.run("-p", "Name a drink.", "--session-id", SESSION, program=STAND_IN)
    site.run("-p", "How?", "--resume", SESSION, program=["claude"])
    done = site.run("-p", "And a cake.", "--resume", SESSION, program=STAND_IN, code=1)
    assert ("a history that only Claude Code has" in done.stderr, codex.requests) == (True, [])


def test_a_fallbacks_commands_have_the_variables_of_claudes_settings_and_it_keeps_its_own_account(site):
    given = {"DATABASE": "for-tests", "ANTHROPIC_SMALL_FAST_MODEL": "claudes-own", "CODEX_HOME": "/nowhere"}
    put(site.project / ".claude/settings.json", json.dumps({"env": given}))
    site.serve("claude", [Fail("quota")])
    codex = site.serve("codex", [CODEX.shell('echo "<$DATABASE|$ANTHROPIC_SMALL_FAST_MODEL>"'), Say("Seen.")])
    site.run("-p", "Look.", "--allowedTools", "Bash", program=STAND_IN, env={"DATABASE": "production"})
    assert "<for-tests|>" in codex.requests[-1].tool_result


def policy_of(site):
    site.write_chain("claude", "codex")
    return site.config.rename(site.root / "bernstein.yaml")


def test_a_session_of_the_bare_cli_goes_on_only_where_its_history_is(site):
    site.serve("claude", [Say("Tea."), Fail("quota")])
    site.run("-p", "Name a drink.", "--session-id", SESSION, program=["claude"])
    codex, other = site.serve("codex"), with_a_second_account(site, [Say("Tea again.")])
    done = site.run("-p", "Which one?", "--continue", *AS_JSON, program=STAND_IN)
    assert [json.loads(done.stdout)[each] for each in ("result", "session_id")] == ["Tea again.", SESSION]
    assert "a history that only Claude Code has" in done.stderr
    assert other.requests[-1].mentions("Name a drink.")
    assert not codex.requests
