"""A refusal that the CLI keeps retrying, or hangs after, still ends the job."""

import pytest

from support.site import policy
from support.streams import classes, echoes

REFUSED = "echo 'Attempt 1 failed with status 500. Violated guardrail policy. Retrying with backoff...' >&2\n"
REPLY = {"type": "message", "role": "assistant", "content": "Done", "delta": True}


@pytest.mark.parametrize(
    ("script", "silence", "expected"),
    [
        (f"{REFUSED * 2}sleep 600", 900, ["task_failed"]),
        (f"{REFUSED}sleep 600", 2, ["task_failed"]),
        (f"{REFUSED}sleep 3\n{echoes(REPLY, {'type': 'result', 'status': 'success'})}", 900, ["ok"]),
    ],
    ids=["retries", "hangs", "gets through"],
)
def test_the_prompt_goes_to_no_other_vendor(site, script, silence, expected):
    site.write_policy(policy({"developer": ["gemini/pro", "codex/gpt-5.2"]}, run={"silence_seconds": silence}))
    site.install("codex")
    site.install("gemini", script=echoes({"type": "init"}) + script)
    result = site.json("run", "developer", "hello", "--timeout", 40, code=None)
    assert (classes(result), result["outcome"]) == (expected, expected[0])
