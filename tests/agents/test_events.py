"""Events that only some CLIs have, and output that nobody would expect."""

import json
from typing import get_args

from hypothesis import given, settings
from hypothesis import strategies as st

from support.site import DATA
from support.streams import CALLS, NOW, RUNS, SAYS, events_of, ran, recording, stream
from turnout.agents.adapters import Adapters
from turnout.agents.events import Background, Event, Headroom, Model, Text, ToolCall, ToolResult, Usage, Window
from turnout.attempt.transcript import Transcript
from turnout.attempt.verdict import verdict_on


def test_headroom_from_a_subscription():
    windows = events_of("claude", recording("claude-headroom"), Headroom)[-1].windows
    assert windows == (Window("five_hour", 0.93, 1798271399), Window("seven_day", 0.13, 1798567799))


def test_headroom_usage_and_model_from_a_session_file():
    reader = Adapters({})["codex"].reader()
    limits = {"primary": {"used_percent": 95.0, "window_minutes": 300, "resets_at": NOW}, "secondary": None}
    info = {"total_token_usage": {"input_tokens": 7, "output_tokens": 2}}
    count = {"type": "event_msg", "payload": {"type": "token_count", "info": info, "rate_limits": limits}}
    assert list(reader.session_record(count)) == [
        Usage(7, 2, None, ("input_tokens", "output_tokens")),
        Headroom((Window("primary", 0.95, NOW),)),
    ]
    assert list(reader.session_record({"type": "turn_context", "payload": {"model": "gpt"}})) == [Model("gpt")]


def test_background_work_begins_and_ends():
    for cli, name in (("claude", "claude-background-command"), ("qwen", "qwen-background-subagent")):
        assert [each.tasks for each in events_of(cli, recording(name), Background)][:2] == [1, 0]


def test_denials():
    results = events_of("opencode", recording("opencode-auto-rejected"), ToolResult)
    assert [each.denied for each in results] == [False] * 7 + [True]
    failed = {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "1", "is_error": True}]}}
    denial = {"type": "system", "subtype": "permission_denied", "tool_use_id": "1"}
    assert events_of("claude", stream(CALLS, denial, failed), ToolResult)[0].denied
    assert not events_of("claude", stream(CALLS, failed), ToolResult)[0].denied


def recorded_events():
    outputs = [(run["cli"], run["stdout"]) for run in RUNS if run["mode"] != "text"]
    outputs += [(file.name.split("-")[0], file.read_text()) for file in sorted(DATA.glob("streams/*.jsonl"))]
    for cli, stdout in outputs:
        if lines := [line for line in stdout.splitlines() if line.startswith('{"')]:
            yield cli, [json.loads(line) for line in lines]


JUNK = st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5) | st.just([[]]) | st.just({"": 1})


def damaged(value, rng, junk):
    if isinstance(value, dict):
        return {
            key: rng.choice(junk) if rng.random() < 0.07 else damaged(item, rng, junk) for key, item in value.items()
        }
    return [damaged(item, rng, junk) for item in value] if isinstance(value, list) else value


def test_damaged_recordings_reach_every_event_and_crash_nothing():
    recordings, reached = list(recorded_events()), set()

    @settings(max_examples=25)
    @given(st.randoms(use_true_random=True), st.lists(JUNK, min_size=1, max_size=6), st.binary())
    def check(rng, junk, stderr):
        for cli, events in recordings:
            transcript = Transcript(Adapters({})[cli])
            found = transcript.feed_stdout(stream(*damaged(events, rng, junk)).encode(), NOW)
            reached.update(map(type, found + transcript.feed_stderr(stderr, NOW) + transcript.finish(NOW)))
            assert verdict_on(transcript, 3, NOW).kind != "ok"

    check()
    assert reached == set(get_args(Event))


def test_tokens_are_known_before_the_result():
    for cli in ("claude", "qwen"):
        *before, result = recording(f"{cli}-ok").splitlines(keepends=True)
        so_far, final = (events_of(cli, "".join(lines), Usage)[-1] for lines in (before, [*before, result]))
        assert so_far.input_tokens == final.input_tokens


def test_a_subagents_commands_count_and_its_words_do_not():
    own = [each | {"parent_tool_use_id": "task"} for each in (SAYS, *ran("./migrate"))]
    assert [each.subject for each in events_of("claude", stream(*own), ToolCall)] == ["./migrate"]
    assert [each.exit_code for each in events_of("claude", stream(*own), ToolResult)] == [0]
    assert events_of("claude", stream(*own), Text) == []
