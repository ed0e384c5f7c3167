"""A healthy agent is not ended, with real processes and sockets. tests/real_agents does this with the real CLIs."""

import sys

import pytest

from support.mock_provider import Hang, MockProvider, Say
from support.site import QUOTA, policy
from support.streams import CALLS, DONE, INIT, THREAD, background, classes, echoes, item, retry

ASKS_ITS_MODEL = """import json, sys, urllib.request
body = json.dumps({"model": "m", "stream": True, "tools": [{"name": "x"}], "input": "x" * 5000}).encode()
urllib.request.urlopen(urllib.request.Request(sys.argv[1], body, {"authorization": "Bearer k"})).read()
"""
KEEPS_RETRYING = echoes(INIT) + f"for i in 1 2 3 4 5; do {echoes(retry(529, 'overloaded'))} sleep 0.2; done\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of a socket's traffic")
@pytest.mark.parametrize(("step", "expected"), [(Say("Hello", seconds=9), ["ok"]), (Hang(), ["timeout", "ok"])])
def test_a_slow_stream_is_told_from_a_silent_server(ready, step, expected):
    ready.write_policy(policy({"developer": ["codex/a", "claude/b"]}, run={"first_output_seconds": 6}))
    (ready.root / "ask.py").write_text(ASKS_ITS_MODEL)
    with MockProvider([step]) as provider:
        ask = f"{sys.executable} -I -S {ready.root}/ask.py {provider.url}/v1/responses || exit 1\n"
        answer = echoes(item("agent_message", text="Hello"), {"type": "turn.completed"})
        ready.install("codex", script=echoes(THREAD) + ask + answer)
        assert classes(ready.json("run", "developer", "hello")) == expected
        assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("roles", "limits", "expected"),
    [
        (["claude/a", "codex/b"], {}, ["overloaded", "ok"]),
        (["claude/a"], {}, ["ok"]),
        (["claude/a", "missing/b"], {}, ["ok"]),
        (["claude/a", "codex/b"], {"max_attempts": 1}, ["ok"]),
    ],
)
def test_a_transient_error_ends_an_attempt_only_if_another_can_follow(ready, roles, limits, expected):
    ready.write_policy(policy({"developer": roles}, run={"patience_seconds": 0.3, **limits}))
    # Where it is to be ended, it retries until then, so that a slow machine cannot let it finish first.
    retries = f"while true; do {KEEPS_RETRYING.removeprefix(echoes(INIT))} done\n" if len(expected) > 1 else "sleep 1\n"
    ready.install("claude", script=KEEPS_RETRYING + retries + echoes(DONE))
    assert classes(ready.json("run", "developer", "hello")) == expected


def test_nor_if_the_fallback_has_already_failed_or_changed_files_would_stop_the_run(ready):
    ready.write_policy(
        policy({"developer": ["codex/b", "claude/a"], "own": ["claude/a", "qwen/c"]}, run={"patience_seconds": 0.3})
    )
    ready.install("qwen")
    ready.install_failing("codex", QUOTA)
    ready.install("claude", script="echo x >>work.py\n" + KEEPS_RETRYING + echoes(DONE))
    assert classes(ready.json("run", "developer", "hello")) == ["quota_exhausted", "ok"]
    assert classes(ready.json("run", "own", "hello", "--on-dirty", "stop")) == ["ok"]


def test_the_answer_is_that_of_the_turn_after_the_background_work(ready):
    interim = echoes(INIT, background(1), DONE | {"result": "Started"})
    ready.install("claude", script=interim + "sleep 0.5\n" + echoes(background(0), INIT, DONE))
    assert ready.run("run", "developer", "hello").stdout == "All done\n"


@pytest.mark.parametrize(("said", "limit"), [([INIT, CALLS], "silence_seconds"), ([INIT], "first_output_seconds")])
def test_a_hung_tool_or_a_short_deadline_moves_the_job_and_benches_nobody(ready, said, limit):
    ready.write_policy(policy(run={limit: 1}))
    ready.install("claude", script=echoes(*said) + "sleep 600")
    assert classes(ready.json("run", "developer", "hello")) == ["timeout", "ok"]
    assert ready.json("route", "developer")["adapter"] == "claude"


@pytest.mark.parametrize(("place", "next_job"), [("project", "claude"), ("home", "codex")])
def test_a_projects_broken_settings_do_not_bench_the_cli_for_other_projects(ready, place, next_job):
    ready.git("init")
    (ready.root / ".git").mkdir()
    (folder := ready.project / "part").mkdir()
    error = f"Error: {ready.root}/{place}/.claude/settings.json is not valid"
    ready.install_failing("claude", error)
    result = ready.json("run", "developer", "hello", "--config", ready.config, cwd=folder)
    assert classes(result) == ["launch_failed", "ok"]
    assert ready.report("claude/opus", error)["private"] == (place == "project")
    assert ready.json("route", "developer")["adapter"] == next_job


@pytest.mark.parametrize("prompt", ["x" * 2_000_000, "a NUL\0 in it"], ids=["huge", "nul"])
def test_nor_does_a_prompt_that_the_cli_will_not_take(ready, prompt):
    ready.install_failing("claude", "Error: lorem ipsum")
    assert [each.kind for each in ready.router().run("developer", prompt).attempts] == ["launch_failed", "ok"]
    assert ready.json("route", "developer")["adapter"] == "claude"
