"""A conversation that has grown too long is told apart from the task's other failures."""

import pytest

from support.streams import INIT, THREAD, stream
from turnout import classify


def claude(words, **more):
    return "claude", stream(INIT, {"type": "result", "is_error": True, "result": words, **more})


def codex(words):
    return "codex", stream(THREAD, {"type": "turn.failed", "error": {"message": words}})


def qwen(words):
    return "qwen", stream(INIT, {"type": "result", "is_error": True, "error": {"message": words}})


def copilot(kind, words):
    return "copilot", stream({"type": "session.error", "data": {"errorType": kind, "message": words}})


@pytest.mark.parametrize(
    ("run", "overflowed"),
    [
        (claude("Prompt is too long"), True),
        (claude("It will not fit", api_error="prompt_too_long"), True),
        (claude("It will not fit", terminal_reason="blocking_limit"), True),
        (claude("API Error: 413", api_error_status=413), True),
        (codex("Codex ran out of room in the model's context window. Start a new thread."), True),
        (qwen("Session token limit exceeded: 9100 tokens > 9000 limit. Please start a new session."), True),
        (qwen("[API Error: 400 Range of input length should be [1, 30720]]"), True),
        (copilot("context_limit", "It will not fit"), True),
        (claude("Reached maximum number of turns (8)"), False),
        (claude("Claude's response exceeded the 32000 output token maximum."), False),
        (claude("API Error: 413 image exceeds 5 MB", api_error_status=413), False),
        (codex("Blocked by the content filter, in a context window of 9000 tokens"), False),
    ],
)
def test_only_a_conversation_that_is_too_long_has_overflowed(run, overflowed):
    verdict = classify(run[0], 1, run[1])
    assert (verdict.kind, verdict.certain, verdict.overflowed) == ("task_failed", True, overflowed)
