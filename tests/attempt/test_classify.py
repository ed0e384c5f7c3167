import pytest

from support.site import QUOTA
from support.streams import NOW, RUNS, stream
from turnout import classify
from turnout.agents.adapters import Adapters
from turnout.attempt.transcript import Transcript
from turnout.attempt.verdict import verdict_on

CODEX_BANNER = "OpenAI Codex v0.177.3\n--------\nuser\n"


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run['cli']}-{run['mode']}-{run['scenario']}")
def test_runs_of_the_real_clis_however_they_are_chunked_or_saved(run):
    assert classify(run["cli"], run["exit_code"], run["stdout"], run["stderr"]).kind == run["expected"]
    transcript = Transcript(Adapters({})[run["cli"]])
    for feed, text in ((transcript.feed_stderr, run["stderr"]), (transcript.feed_stdout, run["stdout"])):
        data = text.replace("\n", "\r\n").encode()
        for start in range(0, len(data), 7):
            feed(data[start : start + 7], NOW)
    transcript.finish(NOW)
    assert verdict_on(transcript, run["exit_code"], NOW).kind == run["expected"]


@pytest.mark.parametrize(
    ("cli", "message", "kind", "scope"),
    [
        ("claude", "You've hit your weekly limit · resets Mon 9am", "quota_exhausted", "adapter"),
        ("claude", "You've hit your Sonnet limit", "quota_exhausted", "model"),
        (
            "claude",
            "API Error: Server is temporarily limiting requests (not your usage limit)",
            "rate_limited",
            "model",
        ),
        ("claude", "Reached maximum number of turns (8)", "task_failed", None),
        ("codex", "ERROR: You've hit your usage limit for GPT-6-Mini.", "quota_exhausted", "model"),
        ("codex", "Your access token could not be refreshed.", "auth", "adapter"),
        (
            "gemini",
            "You have exhausted your capacity on this model. Your quota will reset after 9s.",
            "rate_limited",
            "model",
        ),
        (
            "gemini",
            "You have exhausted your capacity on this model. Your quota will reset after 3h.",
            "quota_exhausted",
            "model",
        ),
        ("opencode", "Error: Model not found: acme/old", "model_unavailable", "model"),
        ("aider", "litellm.RateLimitError: slow down", "rate_limited", "model"),
        ("aider", "AssertionError: expected 200, got 429", "task_failed", None),
        ("codex", "stream disconnected before completion: reason: content_filter", "task_failed", None),
        ("gemini", "[API Error: 400 Invalid argument: a call must follow a user turn]", "task_failed", None),
        ("claude", "API Error: 400 the tool name mcp_rate limit is invalid", "task_failed", None),
        ("claude", "API Error: 403 You don't have access to the model.", "model_unavailable", "model"),
        ("codex", "Error: Missing optional dependency @openai/codex-linux-x64", "launch_failed", "adapter"),
        ("qwen", "[API Error: Something nobody has seen before]", "task_failed", None),
    ],
)
def test_families_of_messages(cli, message, kind, scope):
    verdict = classify(cli, 1, stderr=message)
    assert (verdict.kind, verdict.scope, verdict.message) == (kind, scope, message)


@pytest.mark.parametrize(
    ("cli", "stdout", "stderr"),
    [
        ("claude", f"The log shows this line:\n\n{QUOTA}\n", ""),
        ("claude", "API Error: 429 is what the client got, and I could not mend it.", ""),
        ("claude", stream({"type": "result", "subtype": "error_max_turns", "result": "The rate limit test fails"}), ""),
        ("claude", stream({"type": "user", "message": {"content": [{"type": "tool_result", "content": QUOTA}]}}), ""),
        ("codex", "", f"{CODEX_BANNER}Fix this:\nERROR: Quota exceeded.\nexec\nmake\nERROR: the sandbox crashed\n"),
        (
            "codex",
            "ERROR: Quota exceeded.\n",
            f"{CODEX_BANNER}Quote it\ncodex\nERROR: Quota exceeded.\ntokens used\n9\n",
        ),
        ("claude", "Your rate limiter is still broken in three places.", ""),
        ("claude", "", 'MCP server "github" failed: 401 Unauthorized\n'),
        ("codex", "", f"{CODEX_BANNER}Install it\nexec\npip install x\nERROR: HTTP error 403 while getting x\n"),
        ("aider", "", "FAILED test_api.py::test_rate_limit - assert 200 == 429\n"),
        ("gemini", "", "Error executing tool web_fetch: 429 Too Many Requests\n"),
        ("gemini", "", "Attempt 1 failed with status 503. Retrying\nError: out of memory\n"),
        ("opencode", "", "> build · m\n$ curl x\nError: 401 Unauthorized\n$ make\n"),
    ],
)
def test_prose_prompts_and_tool_output_are_no_evidence(cli, stdout, stderr):
    assert classify(cli, 1, stdout, stderr).kind == "task_failed"


def test_a_successful_agent_may_quote_a_limit_word_for_word():
    warning = {
        "type": "rate_limit_event",
        "rate_limit_info": {"status": "allowed_warning", "overageStatus": "rejected"},
    }
    result = {"type": "result", "is_error": False, "result": QUOTA, "usage": {"output_tokens": 20}}
    assert classify("claude", 0, stream(warning, result)).kind == "ok"
    assert (
        classify("claude", 0, "It printed:\n" + stream({"type": "result", "is_error": True, "result": QUOTA})).kind
        == "ok"
    )


@pytest.mark.parametrize(
    ("cli", "stdout", "stderr", "kind"),
    [
        ("claude", "API Error: Rate limit reached\n", "", "rate_limited"),
        (
            "qwen",
            stream({"type": "result", "result": "[API Error: 401 no]", "usage": {"output_tokens": 0}}),
            "",
            "auth",
        ),
        ("claude", "You've hit your Opus limit\n", "", "quota_exhausted"),
        ("codex", "nvm: using 22\n" + stream({"type": "thread.started"}, {"type": "turn.failed"}), "", "task_failed"),
        ("opencode", "", "Error: AI_APICallError: No auth credentials found\n", "auth"),
        ("codex", stream({"type": "thread.started"}, {"type": "turn.started"}), "", "task_failed"),
    ],
)
def test_exit_0_is_no_proof_of_success(cli, stdout, stderr, kind):
    assert classify(cli, 0, stdout, stderr).kind == kind


def test_qwen_code_names_the_cause_of_its_late_retries_on_stderr():
    stdout = stream({"type": "system", "subtype": "retry", "data": {"preserveText": False}})
    stderr = "Retrying in 60s (attempt 1/10): [API Error: 503 The engine is overloaded.]\nOperation cancelled.\n"
    assert classify("qwen", None, stdout, stderr).kind == "overloaded"


def test_a_rejected_limit_event_gives_the_class_and_the_reset():
    limit = {"status": "rejected", "resetsAt": NOW + 5000, "rateLimitType": "seven_day_opus"}
    failure = {"type": "result", "is_error": True, "api_error_status": 429, "result": "API Error: Rate limit reached"}
    verdict = classify("claude", 1, stream({"type": "rate_limit_event", "rate_limit_info": limit}, failure), now=NOW)
    assert (verdict.kind, verdict.scope, verdict.retry_at) == ("quota_exhausted", "model", NOW + 5000)


@pytest.mark.parametrize("unit", ["a", " ", "model ", "[", '{"a":', "resets ", "\x1b[", "sk-", "Error: ", "1"])
def test_a_10_mb_line_is_judged_like_any_other(unit):
    line = unit * (10_000_000 // len(unit))
    assert classify("claude", 1, line, f"{line}\nError: 529 Overloaded").kind == "overloaded"


def test_the_command_needs_no_policy(site):
    (site.project / "out").write_text(QUOTA)
    result = site.json("classify", "claude", "--exit-code", 1, "--stdout", "out", "--ended-at", "2026-07-01T09:00Z")
    assert (result["class"], result["scope"], result["retry_at"]) == (
        "quota_exhausted",
        "adapter",
        "2026-07-01T12:00:00Z",
    )
    assert 'Did you mean "claude"' in site.run("classify", "claud", "--exit-code", 1, code=2).stderr


@pytest.mark.parametrize(
    "answer", ['{"type": "error", "message": "rate limit"}', '{"error": {"code": 429}}', '{"type": "user"}']
)
@pytest.mark.parametrize("cli", ["claude", "codex", "gemini"])
def test_a_plain_answer_may_be_json(cli, answer):
    assert classify(cli, 0, answer).kind == "ok"
