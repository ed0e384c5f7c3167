"""pi: its verdicts, accounts, roles and sessions. The streams are made up, in the shape of the recorded ones."""

import json
from pathlib import Path

import pytest

from support.mcp_server import StdioServer
from support.site import policy
from support.streams import NOW, events_of, recording, replay, stream
from turnout import classify
from turnout.agents import registry
from turnout.agents.adapters import Adapters
from turnout.agents.cli import Call, Invocation, PastSession
from turnout.agents.events import Error, Retry, Text, ToolResult, Usage
from turnout.agents.prepare import prepare
from turnout.attempt.transcript import Transcript
from turnout.attempt.verdict import verdict_on
from turnout.base.buffers import LONGEST_LINE
from turnout.table.settings import Role

UNKNOWN = "not certain"
SESSION, SETTLED = {"type": "session", "id": "s"}, {"type": "agent_settled", "aborted": False}
TOO_LONG, NO_CREDIT = "400 prompt is too long: 9 tokens > 8 maximum", "400 Your credit balance is too low"


def reply(reason, said="", **more):
    message = {"role": "assistant", "content": [{"type": "text", "text": said}], "stopReason": reason, **more}
    return [{"type": "message_start", "message": message}, {"type": "message_end", "message": message}]


def fails(words, **more):
    return [*reply("error", "Half an ans", errorMessage=words, **more), {"type": "agent_end", "willRetry": False}]


def retries(words):
    notice = {"type": "auto_retry_start", "delayMs": 2000, "errorMessage": words}
    return [*reply("error", errorMessage=words), {"type": "agent_end", "willRetry": True}, notice]


def compacts(error=None):
    return [{"type": "compaction_start"}, {"type": "compaction_end", "errorMessage": error}]


def judged(exit_code, stdout="", stderr=""):
    verdict = classify("pi", exit_code, stdout, stderr)
    return verdict.kind if verdict.certain else UNKNOWN


ENDINGS = {
    "an answer that quotes an error": (reply("stop", "429 rate limit exceeded"), "ok"),
    "an error that it outlasts": (retries("529 Overloaded") + reply("stop", "Done."), "ok"),
    "an overflow that it compacts": (fails(TOO_LONG) + compacts() + reply("stop", "Done."), "ok"),
    "a failed compaction after the answer": (reply("stop", "Done.") + compacts("Auto-compaction failed: 529"), "ok"),
    "an overflow": (fails(TOO_LONG), "task_failed"),
    "a quota that stops its compaction": (
        fails(TOO_LONG) + compacts(f"Context overflow recovery failed: Summarization failed: {NO_CREDIT}"),
        "quota_exhausted",
    ),
    "a quota in mid-task": (reply("toolUse", "Working.") + fails(NO_CREDIT), "quota_exhausted"),
    "a status in brackets": (fails("OpenAI API error (503): Odd."), "overloaded"),
    "a refusal in the vendor's own words": (fails("No overloaded servers.", rawStopReason="refusal"), "task_failed"),
    "a reply that was cut off": (reply("length", "Half an ans"), "task_failed"),
    "an empty reply": (reply("stop"), "overloaded"),
    "an unknown error": (fails("Odd."), UNKNOWN),
    "an unknown error that it retried": (retries("Odd.") + fails("Odd."), "unreachable"),
    "an unknown error after another that it retried": (retries("529 Overloaded") + fails("Odd."), UNKNOWN),
    "an aborted reply": (reply("aborted", "Half an ans"), UNKNOWN),
    "a prompt that an extension took": ([], UNKNOWN),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_exit_0_says_nothing(name):
    events, expected = ENDINGS[name]
    assert judged(0, stream(SESSION, *events, SETTLED)) == expected


def test_a_run_that_has_not_settled_is_not_ok():
    answered = [SESSION, *reply("stop", "Done."), {"type": "agent_end", "willRetry": False}]
    assert judged(0, stream(*answered)) == judged(0, stream(*answered, SETTLED | {"aborted": True})) == UNKNOWN
    assert judged(None, stream(SESSION, *retries("429 Slow down"))) == "rate_limited"


def test_a_wait_that_is_too_long_for_it_is_the_reset():
    words = "Server requested 120s retry delay (max: 60s). 529 Odd"
    verdict = classify("pi", 0, stream(SESSION, *fails(words), SETTLED), now=NOW)
    assert (verdict.kind, verdict.retry_at) == ("overloaded", NOW + 120)


def test_no_error_is_final_while_it_may_still_recover():
    events = events_of("pi", stream(SESSION, *retries("529 Overloaded"), *fails(TOO_LONG)))
    assert [each.delay for each in events if isinstance(each, Retry)] == [2]
    assert [each.final for each in events if isinstance(each, Error)] == [False]
    assert not [each for each in events if isinstance(each, Text | Usage)]


def test_the_prompt_that_it_repeats_is_neither_an_answer_nor_an_error():
    prompt = {"role": "user", "content": [{"type": "text", "text": NO_CREDIT}], "stopReason": "stop"}
    assert events_of("pi", stream({"type": "message_end", "message": prompt})) == []


def test_the_answer_outlasts_a_closing_event_that_is_too_long_to_read():
    whole = {"type": "agent_end", "messages": [{"content": "x" * 100}] * (LONGEST_LINE // 90)}
    data, transcript = stream(SESSION, *reply("stop", "Done."), whole, SETTLED).encode(), Transcript(Adapters({})["pi"])
    for start in range(0, len(data), 65536):
        transcript.feed_stdout(data[start : start + 65536], NOW)
    assert (verdict_on(transcript, 0, NOW).kind, transcript.answer) == ("ok", "Done.")


@pytest.mark.parametrize(
    ("exit_code", "stdout", "stderr", "expected"),
    [
        (0, "401 Unauthorized is now handled.", 'Warning: Model "m" not found for provider "openai".', "ok"),
        (0, "Done.", "Extension error (/x.ts): fetch failed", "ok"),
        (1, "", 'Warning: Model "m" not found for provider "openai".\n429 Slow down', "rate_limited"),
        (1, "", "400 messages.1: text content blocks must be non-empty", UNKNOWN),
        (1, "Half", "Response was truncated: the model reached its output token limit.", "task_failed"),
        (1, "", 'Error: Model "x" not found. Use --list-models to see available models.', "model_unavailable"),
        (1, "", "Error: Unknown option: --nope", "launch_failed"),
    ],
)
def test_plain_text(exit_code, stdout, stderr, expected):
    assert judged(exit_code, stdout, stderr) == expected


def test_a_command_that_prints_a_denial_was_not_denied():
    result = {"content": [{"type": "text", "text": "Denied by the role: no."}]}
    blocked = {"type": "tool_execution_end", "isError": True, "result": result}
    results = events_of("pi", stream(blocked, blocked | {"durationMs": 4}), ToolResult)
    assert [each.denied for each in results] == [True, False]


@pytest.mark.parametrize(
    ("asked", "is_told"),
    [
        ("anthropic/claude-sonnet-4-6", False),
        ("Claude-Sonnet-4-6:high", False),
        ("anthropic/claude-sonnet-4", True),
        ("openrouter/claude-sonnet-4-6", True),
    ],
)
def test_another_model_than_the_one_asked_for_is_told(site, asked, is_told):
    site.write_policy(policy({"developer": [f"pi/{asked}"]}))
    replay(site, "pi", 0, recording("pi-ok"))
    job = site.run("run", "developer", "hello", code=75 if is_told else 0)
    assert ("chose the model anthropic/claude-sonnet-4-6" in job.stderr) == is_told


def put(file, document):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(document))


def test_the_key_is_the_first_that_pi_would_find(site):
    def account(*args):
        environ = {"HOME": str(site.home), "ANTHROPIC_API_KEY": "of-the-vendor", "OWN": "own"}
        return Adapters({"pi": {"output": "pi", "args": args}})["pi"].account("anthropic/m", environ, site.project)

    folder = site.home / ".pi/agent"
    assert account()[:4] == ("", "of-the-vendor", "", "anthropic")
    put(folder / "models.json", {"providers": {"anthropic": {"baseUrl": "http://proxy", "apiKey": "${OWN}-$$"}}})
    assert account()[:2] == ("http://proxy", "own-$")
    put(folder / "auth.json", {"anthropic": {"type": "api_key", "key": "!pass show key"}})
    assert account().opaque == "its key comes from a command"
    put(folder / "auth.json", {"anthropic": {"type": "oauth", "access": "token"}})
    assert (account().key, account().opaque) == ("", "it has a login, not a key")
    assert account("--api-key", "given").key == "given"
    assert account("--agent-dir", "~/second")[:3] == ("", "of-the-vendor", str(site.home / "second"))


def test_the_key_of_a_provider_with_no_address_goes_to_no_vendor(site):
    put(site.home / ".pi/agent/models.json", {"providers": {"own": {"api": "anthropic-messages", "apiKey": "k"}}})
    assert Adapters({})["pi"].account("own/m", {"HOME": str(site.home)}, site.project).api is None


def drafted(site, role=None, **adapter):
    call = Call("M", (), {"HOME": str(site.home)}, site.project)
    return prepare(Adapters({"pi": {"output": "pi", **adapter}})["pi"], role or Role(), None, call, Path("/S"))


@pytest.mark.parametrize(
    ("level", "args", "grade"),
    [
        ("read", "--tools read,bash", "error"),
        ("read", "-t +codemode", "error"),
        ("edit", "--tools read,*", "error"),
        ("edit", "--tools -write", "error"),
        ("edit", "--tools read,bash", "warning"),
        ("read", "--tools read,mcp__docs__*", "warning"),
        ("full", "-xt bash", "warning"),
        ("edit", "--no-tools", "warning"),
        ("edit", "--thinking high --no-skills", None),
    ],
)
def test_a_flag_that_changes_a_level_is_told(level, args, grade):
    found = Adapters({"pi": {"output": "pi", "args": args.split()}})["pi"].shortfalls(Role(level))
    assert ["error" if each.is_error else "warning" for each in found] == [grade] * bool(grade)


def test_mcp_servers_start_only_for_a_role_that_names_their_tools(site):
    assert "--no-mcp" in drafted(site, Role("read")).call.args
    assert "--no-mcp" not in drafted(site, Role("read", args={"pi": ["-t", "read,mcp__docs__*"]})).call.args


def test_a_session_is_resumed_by_its_path_wherever_the_account_keeps_it(site):
    sessions, old = Adapters({})["pi"].sessions(), site.home / ".pi/agent/sessions"
    put(old / "--project--/2026_ID.jsonl", {})
    draft = drafted(site)
    assert sessions.resume(draft, PastSession("ID", str(old))) is None
    assert draft.call.args[-2:] == ["--session", str(old / "--project--/2026_ID.jsonl")]
    put(site.project / ".pi/settings.json", {"sessionDir": "kept"})
    copy = sessions.resume(draft, PastSession("ID", str(old)))
    assert copy.target == Path(draft.call.args[-1]) == site.project / "kept/--project--/2026_ID.jsonl"


@pytest.mark.parametrize(("args", "resumes"), [("--no-session", False), ("-c", False), ("--session-dir x", True)])
def test_who_can_resume(args, resumes):
    assert bool(Adapters({"pi": {"output": "pi", "args": args.split()}})["pi"].sessions()) == resumes


def configured(site, *args):
    return registry.get("pi").roles.configured(Call("M", args, {"HOME": str(site.home)}, site.project))


def test_its_servers_and_their_logins(site):
    web = {"url": "https://a.invalid/mcp", "headers": {"A": "$KEY $$5"}}
    own = {"my-web": web, "vault": {"command": "~/vault", "env": {"KEY": "!pass show"}}}
    put(site.home / ".pi/agent/mcp.json", {"mcpServers": own})
    put(site.home / ".pi/agent/mcp-auth.json", {"mcp__my_web|https://a.invalid/mcp": {"tokens": {"access_token": "x"}}})
    put(site.project / ".pi/mcp.json", {"mcpServers": {"vault": {"enabled": False}, "local": {"command": "x"}}})
    found = configured(site)
    assert (list(found.servers), found.logins, found.servers_off) == (["my-web", "vault"], ["my-web"], [])
    assert (found.servers["my-web"].headers, found.servers["my-web"].bound) == ({"A": "${KEY} $5"}, "")
    assert (found.servers["vault"].argv, bool(found.servers["vault"].bound)) == ([f"{site.home}/vault"], True)
    put(site.home / ".pi/agent/trust.json", {str(site.root): True})
    assert ("local" in configured(site).servers, configured(site).servers_off) == (True, ["vault"])
    assert "local" not in configured(site, "--no-approve").servers


@pytest.mark.parametrize(
    ("args", "commands", "levels"),
    [
        ("--tools read,grep,mcp__docs__*", [], "edit full"),
        ("--tools read,edit,write", ["*"], ""),
        ("-xt ba*", ["*"], ""),
        ("--tools +grep,-write", [], "edit full"),
        ("--no-tools", [], "read edit full"),
        ("--tools +codemode -xt todo", [], ""),
    ],
)
def test_what_its_flags_withhold(site, args, commands, levels):
    found = configured(site, *args.split())
    bound = [each for each in ("read", "edit", "full") if any(each in limit.levels for limit in found.limits)]
    assert (found.denials.commands, bound) == (commands, levels.split())


def test_only_an_extension_that_can_block_a_call_is_a_limit(site):
    agent, blocking = site.home / ".pi/agent", 'pi.on("tool_call", () => ({ block: true }))'
    sources = {"extensions/log.ts": 'pi.on("tool_call", console.log)', "extensions/off.ts": blocking}
    for name, code in (sources | {"npm/node_modules/@a/guard/src/index.ts": blocking}).items():
        (agent / name).parent.mkdir(parents=True, exist_ok=True)
        (agent / name).write_text(code)
    put(agent / "settings.json", {"extensions": ["-extensions/off.ts"], "packages": [{"source": "npm:@a/guard@1"}]})
    assert [each[:2] for each in configured(site).limits] == [
        ("hooks", "the extension guard, which can block a tool call")
    ]
    assert not configured(site, "--no-extensions").limits


@pytest.mark.parametrize(
    ("version", "role", "launches"),
    [
        ("0.87.1", {"mcp": ["docs"]}, ["codex"]),
        ("0.87.1", {"mcp": ["docs"], "accept": {"pi": ["mcp"]}}, ["pi"]),
        ("0.87.1", {"permissions": "full"}, ["pi"]),
        ("1.10.0", {"mcp": ["docs"]}, ["pi"]),
    ],
)
def test_a_release_with_no_mcp_gets_no_job_that_names_a_server(site, version, role, launches):
    put(site.project / ".mcp.json", {"mcpServers": {"docs": StdioServer(site.root / "notes").definition()}})
    site.write_policy(policy({"developer": ["pi/anthropic/M", "codex/M"]}, roles={"developer": role}))
    site.install("pi", "codex")
    put(site.bin / "package.json", {"name": registry.get("pi").package, "version": version})
    site.run("run", "developer", "hello")
    assert site.launches() == launches


def test_the_placeholders_of_a_template():
    called = Invocation("fix", "", ["a b", "$1", "c"], {}, None, Path())
    filled = registry.get("pi").roles.command_files.fill("$1|$2|$4|$0|${4:-d}|${@:2}|${@:1:1}|$@|$ARGUMENTS", called)
    assert filled == "a b|$1|||d|$1 c|a b|a b $1 c|a b $1 c"
