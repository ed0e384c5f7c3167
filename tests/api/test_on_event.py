"""What the callbacks of a run are told, where, and what happens when they fail."""

import asyncio
import threading

import pytest

from support.site import policy
from support.streams import DONE, INIT, OUT_OF_CREDIT, THREAD, echoes, item, ran, says
from turnout import AsyncRouter, ConfigError, events
from turnout.records.formats import EVENT_TYPES, TYPE_NAMES

WORK = echoes(INIT, says("Testing"), *ran("make test", "3 passed"), DONE)
IN_ORDER = [events.Session, events.Text, events.ToolCall, events.ToolResult, events.Usage, events.Done]


def test_the_public_events_are_those_of_a_record_and_keep_their_fields():
    assert {getattr(events, name) for name in events.__all__} == {*EVENT_TYPES.values(), events.Event}
    documented = {
        events.Session: "id",
        events.Text: "text",
        events.ToolCall: "id name input action subject",
        events.ToolResult: "id output failed exit_code denied",
        events.Plan: "steps",
        events.Usage: "input_tokens output_tokens cost_usd cumulative",
        events.Headroom: "windows overage",
        events.Background: "tasks",
        events.Retry: "complaint delay",
        events.Error: "complaint final",
        events.Done: "answer",
    }
    assert [kind for kind, names in documented.items() if not set(names.split()) <= set(kind._fields)] == []


def test_the_events_of_every_attempt_are_those_on_record(ready):
    ready.install("claude", script=echoes(INIT, *ran("./migrate"), OUT_OF_CREDIT) + "exit 1")
    router, seen = ready.router(), []
    story = router.show(router.run("developer", "hello", on_event=seen.append).job_id)
    assert [TYPE_NAMES[type(each)] for each in seen] == [e["type"] for a in story["attempts"] for e in a["events"]]
    assert (seen[1].action, seen[1].subject) == ("command", "./migrate")
    assert [each.complaint.text for each in seen if isinstance(each, events.Error)] == ["Credit balance is too low"]
    assert seen[-1].text == "done"


def test_an_event_comes_while_the_agent_is_still_at_work(ready):
    ready.install("claude", script=f"{echoes(INIT, says('Hi'))}until [ -e heard ]; do sleep 0.05; done\n{echoes(DONE)}")

    def on_event(event):
        if event == events.Text("Hi"):
            (ready.project / "heard").touch()

    assert ready.router().run("developer", "hello", on_event=on_event, timeout=60).ok


def test_a_secret_that_is_streamed_in_pieces_is_redacted(site):
    site.write_policy(policy({"developer": ["gemini/pro"]}))
    pieces = [
        {"type": "message", "role": "assistant", "content": each, "delta": True} for each in ("I saw hun", "ter2")
    ]
    start, end = {"type": "init", "session_id": "s"}, {"type": "result", "status": "success"}
    site.install("gemini", script=echoes(start, *pieces, end))
    seen = []
    site.router().run("developer", "hello", env={"DB_PASSWORD": "hunter2"}, on_event=seen.append)
    assert [each.text for each in seen if isinstance(each, events.Text)] == ["I saw [redacted]"]


@pytest.mark.parametrize("on_a_loop", [False, True])
def test_callbacks_that_raise_cost_one_warning_each(ready, caplog, on_a_loop):
    ready.install("claude", script=WORK)
    router, seen = ready.router(), []

    def broken(told):
        seen.append(type(told))
        raise OSError("the screen is gone")

    given = {"on_event": broken, "on_progress": broken}
    if on_a_loop:
        result = asyncio.run(AsyncRouter(router).run("developer", "hello", **given))
    else:
        result = router.run("developer", "hello", **given)
    assert (result.answer, ready.launches(), router.show(result.job_id)["state"]) == ("All done", ["claude"], "ok")
    assert [each for each in seen if each is not str] == IN_ORDER
    assert sorted(each.split()[0] for each in caplog.messages) == ["on_event", "on_progress"]


def test_async_callbacks_run_on_the_loop_in_order_and_before_run_returns(ready):
    ready.install("claude", script=WORK)
    seen, threads = [], set()

    async def on_event(event):
        await asyncio.sleep(0.05 if isinstance(event, events.Session | events.Done) else 0)
        seen.append(type(event))

    def on_progress(_):
        threads.add(threading.current_thread())

    asyncio.run(AsyncRouter(ready.router()).run("developer", "hello", on_event=on_event, on_progress=on_progress))
    assert (seen, threads) == (IN_ORDER, {threading.current_thread()})
    with pytest.raises(ConfigError, match="AsyncRouter"):
        ready.router().run("developer", "hello", on_event=on_event)


def test_the_start_of_a_turn_does_not_blank_the_sessions_id(ready):
    ready.uninstall("claude")
    turn = {"type": "turn.started"}, item("agent_message", text="Done"), {"type": "turn.completed"}
    ready.install("codex", script=echoes(THREAD, *turn))
    seen = []
    ready.router().run("developer", "hello", on_event=seen.append)
    assert [each.id for each in seen if isinstance(each, events.Session)] == ["t"]
