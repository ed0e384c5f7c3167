"""Runs that look finished and are not, and failures that are one job's own. Each stands beside its look-alike."""

import json

import pytest

from support.site import policy
from support.streams import DONE, INIT, THREAD, calls, classes, item, ran, replay, returns, says, stream
from turnout import classify

OK, MOVES_ON, ENDS, BENCHES = "ok", "moves on and benches nobody", "ends the job", "benches"
GEMINI, PI, SETTLED = (
    {"type": "init", "model": "gemini-9-pro"},
    {"type": "session", "id": "s"},
    {"type": "agent_settled"},
)
LESSER, GIVEN = {"lesser": {"output_tokens": 9}}, {"gemini-9-pro": {"output_tokens": 9}}
GEMINI_SAYS = {"type": "message", "role": "assistant", "content": "Done."}
COPILOT_ENDS = {"type": "result", "exitCode": 0, "sessionId": "s"}
PI_TOOL = [{"type": f"tool_execution_{stage}", "toolCallId": "1", "toolName": "bash"} for stage in ("start", "end")]
HOOK_OBJECTS = {"type": "user", "message": {"content": [{"type": "text", "text": "Stop hook feedback:\nNo tests"}]}}


def effect(cli, exit_code, stdout, stderr=""):
    verdict = classify(cli, exit_code, stdout if isinstance(stdout, str) else stream(*stdout), stderr)
    if verdict.kind == "ok":
        return OK
    return MOVES_ON if verdict.private or not verdict.certain else BENCHES if verdict.fails_over else ENDS


def done(answer, **more):
    return DONE | {"result": answer, **more}


def system(subtype, **more):
    return {"type": "system", "subtype": subtype, **more}


def started(kind):
    return system("task_started", task_id="t", task_type=kind, is_backgrounded=True)


def ended(status):
    return system("task_notification", task_id="t", status=status)


def copilot(kind, **data):
    return {"type": kind, "data": data}


def pi_says(said, reason="stop", **more):
    message = {"role": "assistant", "content": [{"type": "text", "text": said}], "stopReason": reason, **more}
    return {"type": "message_end", "message": message}


def gemini_ends(**stats):
    return {"type": "result", "status": "success", "stats": stats}


WAITS = [says("Waiting."), done("Waiting.")]
COPILOT_ASKS = copilot("assistant.message", content="Testing.", toolRequests=[{"name": "bash"}])
COPILOT_SAYS = copilot("assistant.message", content="Done.")
COPILOT_DELEGATES = copilot("subagent.started", executionMode="background", toolCallId="t")
QWEN_DELEGATES = system("task_started", data={"task_id": "t", "subagent_type": "general"})
QWEN_WRITES = {"type": "assistant", "message": calls("1", "write_file")["message"] | {"usage": {"output_tokens": 9}}}
SERVER = item("command_execution", command="serve", status="in_progress") | {"type": "item.started"}
ENDINGS = {
    "a call that never ran": ("claude", [INIT, says("Next."), calls("1", "Bash"), done("Next.")], MOVES_ON),
    "a call that only the result shows": ("claude", [done("Next.", stop_reason="tool_use")], MOVES_ON),
    "a deferred call": ("claude", [INIT, done("Next.", terminal_reason="tool_deferred")], MOVES_ON),
    "an answer given by a tool": ("claude", [done("", stop_reason="tool_use", structured_output={})], OK),
    "Qwen's call that never ran": ("qwen", [INIT, calls("1", "edit"), done("")], MOVES_ON),
    "Gemini's call that never ran": ("gemini", [GEMINI, GEMINI_SAYS, {"type": "tool_use"}, gemini_ends()], MOVES_ON),
    "Copilot's call that never ran": ("copilot", [COPILOT_ASKS, COPILOT_ENDS], MOVES_ON),
    "pi's call that never ran": ("pi", [PI, pi_says("Next.", "toolUse"), SETTLED], MOVES_ON),
    "a tool that ends pi's run": ("pi", [PI, pi_says("Next.", "toolUse"), *PI_TOOL, SETTLED], OK),
    "no reply to pi's tool": ("pi", [PI, pi_says("Next.", "toolUse"), *PI_TOOL, pi_says(""), SETTLED], MOVES_ON),
    "a reply to pi's tool": ("pi", [PI, pi_says("", "toolUse"), *PI_TOOL, pi_says("Done."), SETTLED], OK),
    "a subagent at work": ("claude", [INIT, started("local_agent"), *WAITS], MOVES_ON),
    "a subagent that the CLI stops": ("claude", [INIT, started("local_agent"), *WAITS, ended("stopped")], MOVES_ON),
    "a subagent that the agent stops": ("claude", [INIT, started("local_agent"), ended("stopped"), *WAITS], OK),
    "a subagent that finishes": ("claude", [INIT, started("local_agent"), *WAITS, ended("completed"), INIT, DONE], OK),
    "a server left running": ("claude", [INIT, started("local_bash"), *WAITS], OK),
    "Codex's server": ("codex", [THREAD, SERVER, item("agent_message", text="Up."), {"type": "turn.completed"}], OK),
    "Qwen's subagent at work": ("qwen", [INIT, QWEN_DELEGATES, *WAITS], MOVES_ON),
    "Qwen's monitor": ("qwen", [INIT, system("task_started", data={"task_id": "t"}), *WAITS], OK),
    "Copilot's subagent at work": ("copilot", [COPILOT_DELEGATES, COPILOT_SAYS, COPILOT_ENDS], MOVES_ON),
    "a hook that leaves no answer": ("claude", [INIT, *ran("make"), says("Done."), HOOK_OBJECTS, done("")], ENDS),
    "a hook that is answered": ("claude", [INIT, says("Done."), HOOK_OBJECTS, says("Tested."), done("Tested.")], OK),
    "silence after reading": ("claude", [INIT, says("Hm."), calls("1", "Read"), returns("1"), done("")], MOVES_ON),
    "silence after work": ("claude", [INIT, calls("1", "Write"), returns("1"), done("")], OK),
    "Qwen at its cap on a session": ("qwen", [INIT, QWEN_WRITES, returns("1"), done("")], ENDS),
    "Qwen's silence after work": ("qwen", [INIT, QWEN_WRITES, returns("1"), system("retry"), done("")], OK),
    "an empty reply": ("codex", [THREAD, {"type": "turn.completed"}], MOVES_ON),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_exit_0(name):
    cli, events, expected = ENDINGS[name]
    assert effect(cli, 0, events) == expected


@pytest.mark.parametrize("cli", ["claude", "codex", "gemini", "copilot"])
@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("You must accept the new Terms of Service before you go on.", MOVES_ON),
        ("We've updated our privacy policy. Visit the site to review it.", MOVES_ON),
        ("Welcome!\n\nPlease log in to continue:\nhttps://example.invalid/device", MOVES_ON),
        ("Your session has expired.", MOVES_ON),
        ("Run `{cli}` once to finish the setup.", MOVES_ON),
        ("Do you trust the files in this folder?", MOVES_ON),
        ("This version of the CLI is no longer supported.", MOVES_ON),
        ("Update available: 2.0 -> 2.1\nRun npm install -g it", MOVES_ON),
        ("A coding agent\n\nUsage: {cli} [options]\n\n" + "  --flag  What it does\n" * 200, MOVES_ON),
        ("Your version of the tool (1.0.1) needs an update.", MOVES_ON),
        ("To go on, run `{cli} /login`.", MOVES_ON),
        ("Please configure an API key.", MOVES_ON),
        ("The terms of service must be accepted before use.", MOVES_ON),
        ("done", OK),
        ("Session expired errors are now retried.", OK),
        ("Update available: 2.0 -> 2.1\nRun npm install -g it\nThe answer is 4.", OK),
        ("Update available: 2.0 -> 2.1\ndone", OK),
        ("Hello\nUpdate available: 2.0 -> 2.1", OK),
        ("Added a box to accept the terms. Please log in to use it.", OK),
        ("The login page now works. Run pytest to check.", OK),
        ("Please review the diff.", OK),
        ("Run npm install to update the lock file.", OK),
        ("Usage: mytool FILE", OK),
        ("I could not push. Please log in first.", OK),
    ],
)
def test_a_notice_is_no_answer(cli, printed, expected):
    assert effect(cli, 0, printed.replace("{cli}", cli)) == expected


@pytest.mark.parametrize(
    ("adapter", "expected"),
    [({}, ["auth", "ok"]), ({"args": ["-p", "--output-format", "text"]}, ["ok"]), ({"output": "text"}, ["ok"])],
)
def test_a_notice_counts_only_where_events_were_asked_for(site, adapter, expected):
    site.write_policy(policy(adapters={"claude": adapter} if adapter else {}))
    site.install("codex")
    replay(site, "claude", 0, "Please accept the terms.\n")
    assert classes(site.json("run", "developer", "hello")) == expected


def failures(status, words):
    """The same error, as each CLI reports it."""
    body = json.dumps({"error": {"message": words}})
    result = {"type": "result", "is_error": True, "result": f"API Error: {status} {words}", "api_error_status": status}
    forbidden = {"type": "ForbiddenError" if status == 403 else "Error", "message": words, "code": status}
    return {
        "claude": [INIT, result | ({"api_error": "request_forbidden"} if status in (403, 446) else {})],
        "codex": [THREAD, {"type": "turn.failed", "error": {"message": f"unexpected status {status}: {words}"}}],
        "gemini": [GEMINI, {"type": "result", "status": "error", "error": forbidden}],
        "qwen": [INIT, {"type": "result", "is_error": True, "error": {"message": f"[API Error: {status} {words}]"}}],
        "opencode": [
            {"type": "error", "error": {"data": {"message": "No", "statusCode": status, "responseBody": body}}}
        ],
        "copilot": [
            copilot("model.call_failure", statusCode=status, errorMessage=body),
            COPILOT_ENDS | {"exitCode": 1},
        ],
        "pi": [PI, pi_says("", "error", errorMessage=f"{status} {body}"), SETTLED],
    }


@pytest.mark.parametrize(
    ("status", "words", "expected"),
    [
        (403, "Data loss prevention: this upload is not permitted", ENDS),
        (400, "Request content blocked due to DLP policy violations", ENDS),
        (400, "Violated guardrail policy", ENDS),
        (500, "Guardrail raised an exception, Guardrail: mask, Message: no", ENDS),
        (403, "Access denied by guardrail 'cards'", ENDS),
        (400, "Blocked entity detected: EMAIL_ADDRESS by Guardrail: presidio", ENDS),
        (446, "No.", ENDS),
        (451, "No.", ENDS),
        (424, "Response blocked due to security configurations", ENDS),
        (400, "Blocked by Model Armor Floor Setting: the prompt violated its filters", ENDS),
        (400, "The response was filtered due to the prompt triggering the content management policy", ENDS),
        (403, "Forbidden: the request contains personally identifiable information", ENDS),
        (401, "Unauthorized: prompt injection detected", ENDS),
        (403, "An AWS secret was detected in your message", ENDS),
        (403, "Your request was blocked by the company's security policy", ENDS),
        (403, "<html><title>Netskope</title><p>This activity has been blocked.</p></html>", ENDS),
        (403, "Forbidden", BENCHES),
        (403, "This key has no permission to use the API", BENCHES),
        (403, "Country, region, or territory not supported", BENCHES),
        (451, "This service is not available in your country", BENCHES),
        (403, "Request from IP 10.0.0.9 was blocked by a security policy", BENCHES),
        (403, "AccessDenied: not authorized to perform bedrock:ApplyGuardrail", BENCHES),
        (404, "No endpoints available matching your guardrail restrictions", BENCHES),
        (429, "Request too large for m on tokens per min (TPM): Limit 30000, Requested 40000.", MOVES_ON),
        (413, "Request too large for model `m` on tokens per minute (TPM): Limit 6000, Requested 7000", MOVES_ON),
        (429, "Rate limit reached for m on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000.", BENCHES),
    ],
)
def test_a_gateways_error_means_the_same_from_every_cli(status, words, expected):
    found = {cli: effect(cli, 1, events) for cli, events in failures(status, words).items()}
    assert found == dict.fromkeys(found, expected)


def test_a_refusal_is_found_behind_the_styles_of_a_proxys_page():
    page = f"<html><style>{'p {margin: 0} ' * 500}</style><p>Zscaler has <b>blocked</b> this upload</p></html>"
    assert effect("claude", 1, failures(403, page)["claude"]) == ENDS


@pytest.mark.parametrize(
    ("between", "expected"), [([], ["task_failed"]), ([item("agent_message", text="Hm")], ["rate_limited", "ok"])]
)
def test_a_refusal_outlasts_the_errors_of_its_retries(site, between, expected):
    retry = {"type": "error", "message": "Reconnecting... 1/5 (unexpected status 403: Blocked by a DLP rule)"}
    site.write_policy(policy({"developer": ["codex/m", "claude/opus"]}))
    site.install("claude")
    replay(site, "codex", 1, stream(THREAD, retry, *between, failures(429, "Slow down")["codex"][1]))
    assert classes(site.json("run", "developer", "hello", code=None)) == expected


def gemini_fails(kind, words):
    return [GEMINI, {"type": "result", "status": "error", "error": {"type": kind, "message": words}}]


def qwen_fails(words):
    return [INIT, {"type": "result", "is_error": True, "error": {"message": f"[API Error: {words}]"}}]


def pi_fails(words):
    return [PI, pi_says("", "error", errorMessage=words), SETTLED]


@pytest.mark.parametrize(
    ("cli", "events", "expected"),
    [
        ("gemini", gemini_fails("INVALID_STREAM", "Something new"), MOVES_ON),
        ("gemini", gemini_fails("Error", "The model returned an empty response with no text"), MOVES_ON),
        ("gemini", gemini_fails("Error", "The model is overloaded"), BENCHES),
        ("qwen", qwen_fails("Model stream ended with empty response text."), MOVES_ON),
        ("qwen", qwen_fails("Model stream ended without a finish reason."), MOVES_ON),
        ("qwen", qwen_fails("Model response contained a malformed tool call."), MOVES_ON),
        ("qwen", qwen_fails("503 Busy"), BENCHES),
        ("pi", pi_fails("Provider stopped with: MALFORMED_FUNCTION_CALL"), MOVES_ON),
        ("pi", pi_fails("Credential store modify failed for anthropic: Lock file is already being held"), MOVES_ON),
        ("pi", pi_fails("OAuth refresh failed for openai: Your refresh token has already been used"), MOVES_ON),
        ("pi", pi_fails("OAuth refresh failed for anthropic: invalid_grant"), BENCHES),
    ],
)
def test_one_bad_reply_or_a_lost_race_benches_nobody(site, cli, events, expected):
    assert effect(cli, 1, events) == expected
    site.write_policy(policy({"developer": [f"{cli}/v/m"]}))
    site.install(cli)
    site.run("classify", cli, "--exit-code", 1, "--stdout", "-", "--model", "v/m", "--record", stdin=stream(*events))
    assert (site.json("status")["elements"][0]["state"] == "up") == (expected == MOVES_ON)


@pytest.mark.parametrize(
    ("cli", "events", "is_told"),
    [
        ("claude", [INIT, system("model_fallback", fallback_model="lesser"), DONE], True),
        ("claude", [INIT, system("model_refusal_fallback", fallback_model="lesser", scope="local"), DONE], False),
        ("qwen", [INIT, system("model_fallback", data={"toModel": "lesser"}), DONE], True),
        ("gemini", [GEMINI, GEMINI_SAYS, gemini_ends(models=LESSER)], True),
        (
            "gemini",
            [GEMINI, GEMINI_SAYS, gemini_ends(models=LESSER | GIVEN)],
            False,
        ),
        ("copilot", [copilot("session.model_change", newModel="lesser", cause="x"), COPILOT_SAYS, COPILOT_ENDS], True),
        ("copilot", [copilot("session.model_change", newModel="lesser"), COPILOT_SAYS, COPILOT_ENDS], False),
        ("pi", [PI, pi_says("Done.", provider="v", model="m9", responseModel="lesser"), SETTLED], True),
    ],
)
def test_a_change_of_model_is_told(site, cli, events, is_told):
    site.write_policy(policy({"developer": [f"{cli}/v/m9"]}))
    replay(site, cli, 0, stream(*events))
    assert ("lesser" in site.run("run", "developer", "hello").stderr) == is_told


@pytest.mark.parametrize(("given", "expected"), [("v/m-2", "ok"), ("M-2:high", "ok"), ("v/m", "model_unavailable")])
def test_classify_knows_that_pi_chose_another_model(site, given, expected):
    events = stream(PI, pi_says("Done.", provider="v", model="m-2-20260101"), SETTLED)
    found = site.json("classify", "pi", "--exit-code", 0, "--stdout", "-", "--model", given, stdin=events)
    assert (found["class"], found["private"]) == (expected, expected != "ok")


@pytest.mark.parametrize(("total", "expected"), [(1305, 305), (1005, 5), (None, 5)])
@pytest.mark.parametrize("cli", ["gemini", "qwen"])
def test_output_tokens_include_thinking(site, cli, total, expected):
    usage = {"input_tokens": 1000, "output_tokens": 5, "total_tokens": total}
    events = {"gemini": [GEMINI, GEMINI_SAYS, gemini_ends(**usage)], "qwen": [INIT, DONE | {"usage": usage}]}
    site.write_policy(policy({"developer": [f"{cli}/m"]}))
    replay(site, cli, 0, stream(*events[cli]))
    assert site.json("run", "developer", "hello")["usage"]["output_tokens"] == expected


@pytest.mark.parametrize("depth", [900, 1100, 100_000])
def test_an_event_that_is_nested_without_end_is_passed_over(site, depth):
    events = stream(
        INIT, calls("1", "Bash", command="DEEP"), returns("1"), done("Done.", structured_output="DEEP"), DONE
    )
    site.write_policy()
    replay(site, "claude", 0, events.replace('"DEEP"', "[" * depth + "]" * depth))
    assert site.json("run", "developer", "hello")["answer"] == "All done"


@pytest.mark.parametrize("pattern", [r"^(a|aa)+$", r"(.*a){25}$", "((a{1000}){1000}){1000}"])
def test_a_rule_that_would_take_for_ever_is_skipped_and_the_others_hold(site, pattern):
    rules = [{"match": pattern, "class": "auth"}, {"match": "no juice", "class": "quota_exhausted"}]
    site.write_policy(policy({"developer": ["own/m", "codex/m"]}, adapters={"own": {"args": [], "failures": rules}}))
    site.install("codex")
    replay(site, "own", 1, stderr=f"{'a' * 90}!\n" * 2000 + "no juice\n")
    finished = site.run("run", "developer", "hello", "--json")
    assert classes(json.loads(finished.stdout)) == ["quota_exhausted", "ok"]
    assert finished.stderr.count("takes too long") == 1
