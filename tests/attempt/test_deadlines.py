"""When an agent is ended, second by second, with the default limits."""

import json

import pytest

from support.streams import (
    CALLS,
    DONE,
    INIT,
    NOW,
    SAYS,
    STREAMS,
    THREAD,
    TOOL_IS_DONE,
    background,
    item,
    logged_error,
    retry,
    step,
)
from turnout.agents.adapters import Adapters
from turnout.agents.events import Activity
from turnout.attempt.deadlines import Deadlines
from turnout.attempt.transcript import Transcript
from turnout.table.settings import Limits

FAILED = {"type": "result", "is_error": True, "result": "Credit balance is too low"}
TOO_LONG = {"type": "result", "is_error": True, "result": "Prompt is too long"}
BAD_KEY, BUSY = retry(401, "authentication_failed"), retry(529, "overloaded")
CUT = {"type": "error", "message": "Reconnecting... 1/5 (stream disconnected before completion: stream closed)"}
GEMINI, GEMINI_503 = {"type": "init"}, "Attempt 1 failed with status 503. Retrying with backoff..."
QWEN_429 = "Retrying in 0s (attempt 1/10): [API Error: 429 Slow down]"
STEP = step("stop")[0]
WAKEUP = [
    {"type": "assistant", "message": {"content": [{"type": "tool_use", "id": "w", "name": "ScheduleWakeup"}]}},
    {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "w", "content": "(in 1000s)"}]}},
]
TRAFFIC = object()  # the kernel shows a reply arriving


def every(seconds, said, start=1, end=2000):
    return dict.fromkeys(range(start, end, seconds), said)


def at(seconds, said):
    return dict.fromkeys(seconds, said)


def ending(cli, timeline, *, fallback=True, sees_traffic=True, args=(), **limits):
    """The second at which it is ended, and as what. Events are printed on stdout, and a string on stderr."""
    transcript = Transcript(Adapters({cli: {"args": args}})[cli])
    deadlines = Deadlines(transcript, Limits(**limits), lambda _: fallback, 0)
    deadlines.sees_traffic = sees_traffic
    for second in range(2000):
        if said := timeline.get(second):
            deadlines.note(feed(transcript, said, NOW + second), second)
            deadlines.last_output = second
        if verdict := deadlines.overdue(second):
            return second, verdict.kind + " for this job" * verdict.private
    return None


def feed(transcript, said, now):
    if said is TRAFFIC:
        return transcript.take([Activity()], now)
    if isinstance(said, str):
        return transcript.feed_stderr(f"{said}\n".encode(), now)
    events = said if isinstance(said, list) else [said]
    return transcript.feed_stdout("".join(json.dumps(each) + "\n" for each in events).encode(), now)


def table(cases):
    return pytest.mark.parametrize(("cli", "timeline", "expected"), cases.values(), ids=cases)


@table(
    {
        "no first word": ("claude", {0: INIT}, (120, "timeout")),
        "after a word": ("claude", {0: INIT, 5: SAYS}, (905, "timeout")),
        "a word now and then": ("claude", {0: INIT, **every(800, SAYS)}, None),
        "a hung tool": ("claude", {0: INIT, 5: CALLS}, (905, "timeout for this job")),
        "a tool that the CLI does not show": ("opencode", {5: STEP}, (905, "timeout for this job")),
        "a text adapter needs no first word": ("acme", {}, (900, "timeout")),
        "a CLI that retries in silence": ("qwen", {0: INIT, 5: CALLS, 500: TOOL_IS_DONE}, (620, "timeout")),
        "but compacts in silence too": ("qwen", {0: INIT, 5: CALLS, 6: TOOL_IS_DONE, **every(9, TRAFFIC, 9)}, None),
        "a silent server": ("codex", {0: THREAD}, (120, "timeout")),
        "a first answer that streams unseen": ("codex", {0: THREAD, **every(1, TRAFFIC, 100)}, None),
    }
)
def test_silence(cli, timeline, expected):
    assert ending(cli, timeline) == expected


@table(
    {
        "a bad key": ("claude", {0: INIT, **every(1, BAD_KEY)}, (3, "auth")),
        "a token that is refreshed": ("claude", {0: INIT, 1: BAD_KEY, 30: STREAMS}, (930, "timeout")),
        "a spent quota": ("claude", {0: INIT, 1: retry(400, "billing_error")}, (3, "quota_exhausted")),
        "even pauses": ("claude", {0: INIT, **every(6, BUSY)}, (19, "overloaded")),
        "doubling pauses": ("gemini", {0: GEMINI, **at([1, 6, 16, 36], GEMINI_503)}, (16, "overloaded")),
        "errors that each hide several": ("qwen", {0: INIT, **every(17, QWEN_429, 15)}, (32, "rate_limited")),
        "no answer at all": ("claude", {0: INIT, **every(6, retry(None, "unknown"))}, (19, "unreachable")),
        "a long stated wait": ("claude", {0: INIT, 1: retry(429, "rate_limit", delay=300)}, (1, "rate_limited")),
        "errors between replies": ("claude", {0: INIT, **every(10, BUSY), **every(10, SAYS, 5)}, None),
        "one error, then a long stream": ("gemini", {0: GEMINI, 1: GEMINI_503, **every(1, TRAFFIC, 100)}, None),
        "one error in mid-task": ("codex", {0: THREAD, 1: item("reasoning"), 2: CUT}, (902, "unreachable")),
        "long streams that are cut": ("codex", {0: THREAD, **every(5, TRAFFIC), **every(500, CUT, 4)}, None),
        "short streams that are cut": ("opencode", every(1, step("unknown")), (20, "unreachable")),
        "an unknown error, again and again": (
            "opencode",
            every(5, logged_error("Odd")),
            (16, "unreachable for this job"),
        ),
        "a subagent's errors": ("opencode", {0: STEP, **every(5, logged_error("Overloaded", "mode=subagent"))}, None),
        "a first request that hung": ("gemini", {0: GEMINI, 60: "Attempt 1 failed. fetch failed"}, (60, "unreachable")),
        "a text adapter that keeps complaining": ("acme", every(2, "Error: 529, retrying"), (19, "overloaded")),
        "one that retries something else": ("acme", every(2, "Error: flaky test, retrying"), None),
        "one that complains now and then": ("acme", every(60, "Error: 529, retrying"), None),
        "a final provider error with no exit": ("claude", {0: INIT, 1: FAILED}, (3, "quota_exhausted")),
        "a final task error with no exit": ("claude", {0: INIT, 1: TOO_LONG}, (31, "task_failed")),
    }
)
def test_errors(cli, timeline, expected):
    assert ending(cli, timeline) == expected


@table(
    {
        "no exit": ("claude", {0: INIT, 1: SAYS, 2: DONE}, (32, "ok")),
        "background work": ("claude", {0: [INIT, background(1), DONE], 800: [background(0), INIT, DONE]}, (830, "ok")),
        "its next turn is slow": (
            "claude",
            {0: [INIT, background(1), DONE], 9: [background(0), INIT]},
            (909, "timeout"),
        ),
        "it never ends": ("claude", {0: [INIT, background(1), DONE]}, (900, "timeout for this job")),
        "a scheduled wake-up": ("claude", {0: [INIT, *WAKEUP, DONE], 1000: [INIT, DONE]}, (1030, "ok")),
    }
)
def test_after_a_result(cli, timeline, expected):
    assert ending(cli, timeline) == expected


@pytest.mark.parametrize(
    ("said", "pauses"),
    [
        ([INIT], {2: 1, 60: 15, 100: 5, 117: 1}),
        ([INIT, CALLS], {2: 1, 117: 15, 800: 15, 897: 1}),
        ([INIT, CALLS, BUSY], {2: 1, 400: 1}),
        ([INIT, SAYS, DONE], {2: 1, 16: 3.5, 27: 1}),
    ],
    ids=["before the first word", "during a tool", "while it retries", "after its result"],
)
def test_traffic_is_looked_for_often_only_after_output_or_an_error_and_before_a_deadline(said, pauses):
    transcript = Transcript(Adapters({})["claude"])
    deadlines = Deadlines(transcript, Limits(), lambda _: True, 0)
    deadlines.note(feed(transcript, said, NOW), 0)
    assert {second: deadlines.seconds_between_looks(second) for second in pauses} == pauses


def test_the_last_healthy_element_is_left_to_its_own_retries():
    assert ending("claude", {0: INIT, **every(30, BUSY)}, fallback=False) is None
    assert ending("claude", {0: INIT, 1: retry(429, "rate_limit", delay=1500)}, fallback=False) is None
    assert ending("claude", {0: INIT, **every(1, BAD_KEY)}, fallback=False) == (3, "auth")


def test_where_a_stream_cannot_be_seen_there_is_no_deadline_for_the_first_word():
    assert ending("codex", {0: THREAD}, sees_traffic=False) == (900, "timeout")
    assert ending("codex", {0: THREAD, **every(100, CUT)}, sees_traffic=False) is None
    assert ending("claude", {0: INIT}, sees_traffic=False) == (120, "timeout")
    assert ending("claude", {}, args=["--output-format", "text"]) == (900, "timeout")


def test_a_deadline_that_the_policy_shortened_holds_for_this_job_alone():
    assert ending("claude", {0: INIT}, first_output_seconds=10) == (10, "timeout for this job")
    assert ending("claude", {0: INIT}, silence_seconds=100) == (100, "timeout for this job")
    assert ending("claude", {0: INIT}, first_output_seconds=200) == (200, "timeout")
