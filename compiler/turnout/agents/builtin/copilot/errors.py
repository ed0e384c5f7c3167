"""How Copilot CLI types and words its errors."""

import json
import re
from contextlib import suppress

from turnout.agents.events import Complaint
from turnout.agents.failures import (
    AUTH,
    LAUNCH_FAILED,
    MODEL_UNAVAILABLE,
    OVERLOADED,
    QUOTA,
    RATE_LIMITED,
    TASK_FAILED,
    UNREACHABLE,
)
from turnout.agents.fields import Document, text, whole
from turnout.agents.rules import classes, rules, status_of

# fmt: off
RULES = [
    *rules(QUOTA, {
        # GitHub calls these rate limits, but they last for hours or days and hold for every model.
        r"(weekly|session) rate limit": "You've reached your weekly rate limit.",
        r"run out of your included": "You've run out of your included AI credits for the month.",
        r"premium request allowance": "You have exceeded your premium request allowance.",
        r"configure which license":
            "You have multiple GitHub Copilot licenses from organizations or enterprises. Configure which license",
    }),
    *rules(RATE_LIMITED, {
        r"exceeded your copilot token usage": "Sorry, you have exceeded your Copilot token usage.",
        r"(hit|reached) (a|the|your)( global)? rate limit": "You've hit the rate limit for this model.",
    }),
    # A limit of one session says nothing of the account.
    *rules(TASK_FAILED, {
        r"spending limit for this session": "You've reached the spending limit for this session.",
        r"session limit reached\W~(increase|AI credits)":
            "Session limit reached. Increase or unset the session limit to continue.",
        r"no prompt provided": "No prompt provided. Run in an interactive terminal or provide a prompt with -p",
    }),
    *rules(TASK_FAILED, {
        r"rejected the prompt as too long": "The provider rejected the prompt as too long, but automatic recovery",
    }, overflowed=True),
    *rules(UNREACHABLE, {
        r"user login.{0,100}fetch failed": "Failed to fetch OAuth user login: network fetch failed",
    }),
    *rules(AUTH, {
        r"authorization error": "Authorization error, you may need to run /login",
        r"no authentication information": "Error: No authentication information found.",
        r"token found but could not be validated": "Error: Authentication token found but could not be validated.",
        r"classic personal access tokens": "Error: Classic Personal Access Tokens (ghp_) are not supported by Copilot.",
        r"does not have copilot requests": "The provided personal access token (PAT) does not have Copilot Requests",
        r"access denied by (copilot )?policy": "Error: Access denied by policy settings",
        r"not (licensed|authorized) to use (this )?copilot": "You are not licensed to use Copilot.",
        r"copilot pro trials? (have been temporarily )?paused": "Error: Copilot Pro trial paused",
    }),
    *rules(LAUNCH_FAILED, {
        r"does not support reasoning effort":
            'Error: Model "auto" does not support reasoning effort configuration (requested: "xhigh").',
        r"reasoning effort \S+ is not supported":
            "Reasoning effort 'medium' is not supported for model 'claude-haiku-4.5'",
        r"no such agent:": "No such agent: reviewer, available: ",
    }, private=True),
    *rules(LAUNCH_FAILED, {
        r"no platform package found": "GitHub Copilot CLI: no platform package found. Reinstall with `npm install",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"no (supported )?model available": "No model available. Check policy enablement under GitHub Settings",
        r"(from --model flag is not available|not found on provider)":
            'Error: Model "gpt-5.2" from --model flag is not available.',
        r"no endpoints available for this model":
            "no endpoints available for this model under your current plan and policies",
    }),
    *rules(OVERLOADED, {
        r"no response was returned": "No response was returned. Send your message again to retry.",
    }, private=True),
    *rules(OVERLOADED, {
        r"due to a transient api error": "Request failed due to a transient API error. Retrying...",
    }),
    *rules(UNREACHABLE, {
        r"native model http request(?!.{0,300}time(d )?out)":
            "Failed native model HTTP request: error decoding response body: error reading a body from connection",
        r"response was interrupted": "Response was interrupted due to a server error. Retrying...",
    }),
]
# The `errorCode` of a failed request, or of the session.
_CODES = classes({
    QUOTA: "quota_exceeded billing_not_configured additional_spend_limit_reached user_weekly_rate_limited",
    RATE_LIMITED: "user_global_rate_limited user_model_rate_limited integration_rate_limited",
    MODEL_UNAVAILABLE: "model_not_supported no_available_model_endpoints",
    OVERLOADED: "model_overloaded",
    TASK_FAILED: "session_quota_exceeded model_max_prompt_tokens_exceeded",
})
# The `errorType` of a session's error. Any 429 is `rate_limit`, and an error of no listed type is `query`.
_TYPES = classes({
    AUTH: "authentication authorization",
    QUOTA: "quota",
    RATE_LIMITED: "rate_limit",
    TASK_FAILED: "context_limit",
})
# fmt: on
_COUNT_OF_RETRIES = r"(Execution failed: )?(Error: )?Failed to get response from the AI model;.{0,200}?Last error: "


def from_words(message: str) -> Complaint:
    """An error with no status that Copilot CLI retried until it gave up is taken for the server's."""
    words, was_retried = re.subn(_COUNT_OF_RETRIES, "", message)
    return Complaint(words, fallback=OVERLOADED if was_retried and not status_of(Complaint(words)) else None)


def from_request(failure: Document) -> Complaint:
    """From `model.call_failure`, whose message is the provider's error as JSON."""
    message = body = text(failure, "errorMessage")
    with suppress(ValueError, RecursionError):
        error = json.loads(body)
        message = text(error) or text(error, "message") or text(error, "error", "message") or body
    status, kind = _status(failure), _CODES.get(text(failure, "errorCode"))
    fallback = UNREACHABLE if failure.get("failureKind") == "transport" else None
    detail = "" if body == message else body
    return Complaint(message or "a request failed", status, detail, kind, fallback, overflowed=_overflowed(failure))


def from_session(error: Document, last_request: Complaint | None) -> Complaint:
    """Reads `session.error`. Copilot CLI rewords some errors, so the last failed request supplies the original."""
    status, said = _status(error), from_words(text(error, "message"))
    fallback = None if status else said.fallback
    kind = _CODES.get(text(error, "errorCode")) or _TYPES.get(text(error, "errorType"))
    if last_request is None or last_request.status != status:
        return Complaint(said.text, status, kind=kind, fallback=fallback, overflowed=_overflowed(error))
    if kind == AUTH and status == 403:  # Copilot CLI gives this type to every 403, even for a refused prompt
        kind = None
    return last_request._replace(
        text=said.text,
        detail=last_request.detail or last_request.text,
        kind=last_request.kind or kind,
        fallback=last_request.fallback or fallback,
        overflowed=last_request.overflowed or _overflowed(error),
    )


def _overflowed(data: Document) -> bool:
    return data.get("errorType") == "context_limit" or data.get("errorCode") == "model_max_prompt_tokens_exceeded"


def _status(data: Document) -> int | None:
    """The HTTP status, if it is an error's. An error inside a stream comes with status 200, which says nothing."""
    status = whole(data, "statusCode")
    return status if status and status >= 400 else None
