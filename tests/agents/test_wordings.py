"""Words against a status. Each rule that overrules or shields stands beside the message that looks most like it."""

import pytest

from support.streams import NOW
from turnout.agents import rules
from turnout.agents.adapters import Adapters
from turnout.agents.events import Complaint

UNKNOWN = "not certain"
HISTORY = "messages.19: The final block in an assistant message cannot be `thinking`."


def judged(cli, text, **structure):
    verdict = rules.judge(Complaint(text, **structure), (), Adapters({})[cli].wordings(), NOW)
    return verdict.kind if verdict.certain else UNKNOWN


@pytest.mark.parametrize("status", [None, 400, 401, 403, 404, 422, 429, 500, 503])
@pytest.mark.parametrize("cli", ["claude", "codex", "opencode"])
@pytest.mark.parametrize(
    "text",
    [
        "sensitive_words_detected",
        "The caller does not have permission. Content violates usage guidelines. · Please run /login",
        "No endpoints found that support image input",
    ],
)
def test_a_refusal_or_an_unwanted_attachment_is_the_tasks_under_any_status(cli, status, text):
    assert judged(cli, text, status=status) == "task_failed"


@pytest.mark.parametrize(
    ("status", "text", "expected"),
    [
        (404, "No endpoints found that support tool use.", "model_unavailable"),
        (404, "The model gpt-4-vision-preview has been deprecated", "model_unavailable"),
        (429, "Your usage does not comply with the Fair Usage Policy", "rate_limited"),
        (403, "Your account has been suspended under our Usage Policy", "auth"),
        (429, "Your access was terminated due to violation of our policies", "auth"),
        (429, "Your account is suspended due to insufficient balance", "quota_exhausted"),
        (429, "Rate limit reached · run /login to use another account", "rate_limited"),
        (500, "prompt is too long: 208423 tokens > 200000 maximum", "task_failed"),
        (None, "too many tokens", "task_failed"),
        (429, "too many tokens", "rate_limited"),
        (None, "Too many tokens per day. Please try again tomorrow.", "quota_exhausted"),
        (429, "request reached organization TPD rate limit", "quota_exhausted"),
        (429, "request reached organization TPM rate limit", "rate_limited"),
        (404, "The free period of this model ended.", "model_unavailable"),
        (None, "Your free period has ended.", "quota_exhausted"),
        (None, "Account budget exceeded", "quota_exhausted"),
        (None, "thinking budget exceeded", UNKNOWN),
        (500, HISTORY, UNKNOWN),
        (404, HISTORY, UNKNOWN),
        (400, "tools.3: the model's schema is not supported", UNKNOWN),
        (422, "Unprocessable: 'fix the connection error'", UNKNOWN),
        (422, "insufficient credits", "quota_exhausted"),
    ],
)
def test_words_that_look_alike(status, text, expected):
    assert judged("claude", text, status=status) == expected


@pytest.mark.parametrize("kind", ["launch_failed", "task_failed"])
def test_words_do_not_overrule_what_the_cli_knows_of_itself(kind):
    assert judged("claude", "This organization has been disabled.", kind=kind) == kind
    assert judged("claude", "invalid JSON in settings.json", fallback=kind) == kind
