"""Real CLIs that print nothing: one at work, one hung, and one that waits for a login."""

import json
import re

import pytest

from support.mock_provider import Branch, Call, Say
from support.real_cli import SPARE, IsolatedSite

pytestmark = pytest.mark.agents

SILENCE_SECONDS = 15


@pytest.mark.parametrize(("poll_seconds", "expected"), [(5, ["ok"]), (300, ["timeout", "ok"])])
def test_codex_lives_as_long_as_it_polls_its_command(tmp_path, poll_seconds, expected):
    poll = {"chars": "", "yield_time_ms": poll_seconds * 1000}

    def learn_the_commands_id(request):
        if found := re.search(r"session ID (\d+)", request.tool_result):
            poll["session_id"] = int(found[1])

    begin = Call("exec_command", {"cmd": "sleep 600", "yield_time_ms": 250})
    with IsolatedSite(tmp_path / "isolated") as site:
        site.serve("codex", [begin, *[Call("write_stdin", poll)] * 5, Say("Done")], Branch(learn_the_commands_id, []))
        site.write_chain("codex", SPARE, run={"silence_seconds": SILENCE_SECONDS})
        job = site.job()
    assert job.classes == expected, job.progress
    assert job.result["attempts"][0]["duration_seconds"] > SILENCE_SECONDS


@pytest.mark.parametrize("prompt", ["Do the job.", "\nDo the job.\nTake care."], ids=["declines", "waits"])
def test_gemini_that_is_logged_out_is_given_up_on(tmp_path, prompt):
    """It takes the prompt's first line for the answer to its question."""
    with IsolatedSite(tmp_path / "isolated") as site:
        (site.home / ".gemini").mkdir()
        settings = {"security": {"auth": {"selectedType": "oauth-personal"}}}
        (site.home / ".gemini/settings.json").write_text(json.dumps(settings))
        site.env["DISPLAY"] = ":0"  # with none, it does not ask
        site.write_chain("gemini", SPARE)
        job = site.job("--timeout", "100", prompt=prompt)
    assert job.classes == ["auth", "ok"], job.progress
