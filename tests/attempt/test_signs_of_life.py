"""A CLI that prints nothing may still be adding to its session file."""

import json

import pytest

from support.site import policy
from support.streams import THREAD, classes, echoes, item

POLL = {"type": "function_call", "name": "write_stdin", "call_id": "c", "arguments": "{}"}
CUT = {"type": "error", "message": "Reconnecting... 1/5 (stream disconnected before completion: stream closed)"}


def tokens(number):
    return {"type": "token_count", "info": {"total_token_usage": {"input_tokens": number, "output_tokens": number}}}


def run_codex(site, payloads, *, printing=(), hangs=False, **limits):
    """It adds one of the payloads each half second. It prints `printing` before and after them."""
    site.write_policy(policy({"developer": ["codex/gpt-5.2", "claude/opus"]}, run=limits))
    file = site.home / ".codex/sessions/2026/01/02" / f"rollout-now-{THREAD['thread_id']}.jsonl"
    file.parent.mkdir(parents=True)
    records = (json.dumps({"timestamp": "2999-01-01T00:00:00.000Z", "payload": each}) for each in payloads)
    site.install("claude")
    site.install(
        "codex",
        script=echoes(THREAD, item("reasoning"), *printing)
        + "".join(f"echo '{record}' >>{file}; sleep 0.5\n" for record in records)
        + f"{echoes(*printing)}sleep {600 if hangs else 0.5}\n"
        + echoes(item("agent_message", text="Done"), {"type": "turn.completed"}),
    )
    return classes(site.json("run", "developer", "hello"))


@pytest.mark.parametrize(("payload", "expected"), [(POLL, ["ok"]), (tokens(7), ["timeout", "ok"])])
def test_a_growing_session_file_is_life_unless_its_requests_fail(site, payload, expected):
    assert run_codex(site, [payload] * 12, silence_seconds=3) == expected


@pytest.mark.parametrize(("counts", "expected"), [(range(1, 7), ["ok"]), ([1] * 6, ["unreachable", "ok"])])
def test_errors_are_not_in_a_row_if_the_session_file_has_replies_between_them(site, counts, expected):
    limits = {"patience_seconds": 1.5, "silence_seconds": 600}
    # Where it is to be ended, it waits for that, so that a slow machine cannot let it finish first.
    assert run_codex(site, map(tokens, counts), printing=[CUT], hangs=len(expected) > 1, **limits) == expected
