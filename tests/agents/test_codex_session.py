"""Commands that Codex prints no event for, which show only in its session file."""

import json

import pytest

from support.site import policy, until
from support.streams import THREAD, echoes, item
from turnout import events

REFUSAL = "touch: cannot touch '/a': Read-only file system"
CALL = {"type": "function_call", "name": "exec_command", "call_id": "c", "arguments": json.dumps({"cmd": "touch /a"})}
RESULT = {"type": "function_call_output", "call_id": "c", "output": f"Process exited with code 1\nOutput:\n{REFUSAL}"}


@pytest.mark.parametrize("has_an_event", [False, True])
def test_a_command_is_reported_once_though_its_event_is_still_in_the_pipe(site, has_an_event):
    site.write_policy(policy({"developer": ["codex/gpt-5.2"]}))
    file = site.home / ".codex/sessions/2026/01/02" / f"rollout-now-{THREAD['thread_id']}.jsonl"
    file.parent.mkdir(parents=True)
    command = item("command_execution", command="touch /a", exit_code=1, aggregated_output=REFUSAL)
    site.install(
        "codex",
        script=f"{echoes(THREAD)}until [ -e ../go ]; do sleep 0.02; done\n{echoes(*[command] * has_an_event)}"
        f"echo >../printed; until [ -e ../over ]; do sleep 0.02; done\n"
        + echoes(item("agent_message", text="Done"), {"type": "turn.completed"}),
    )
    calls = []

    def fall_behind(event):
        if isinstance(event, events.Session):
            (site.root / "go").touch()
            until((site.root / "printed").exists)
            records = [{"timestamp": "2999-01-01T00:00:00.000Z", "payload": each} for each in (CALL, RESULT)]
            file.write_text("".join(f"{json.dumps(each)}\n" for each in records))
        elif isinstance(event, events.ToolCall):
            calls.append(event.subject)
            (site.root / "over").touch()

    assert site.router().run("developer", "hello", on_event=fall_behind, timeout=60).answer == "Done"
    assert calls == ["touch /a"]
