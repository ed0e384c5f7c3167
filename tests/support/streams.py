"""Output of the agent CLIs: recordings of the real ones, and small made-up streams in their formats."""

import json

from support.site import DATA
from turnout.agents.adapters import Adapters
from turnout.attempt.transcript import Transcript

NOW = 1_798_000_000
RUNS = [json.loads(line) for line in (DATA / "agent-runs.jsonl").read_text().splitlines()]

INIT = {"type": "system", "subtype": "init", "model": "claude-opus-5", "session_id": "s"}
SAYS = {"type": "assistant", "message": {"content": [{"type": "text", "text": "Working"}]}}
STREAMS = {"type": "stream_event", "event": {"type": "message_start"}}
CALLS = {"type": "assistant", "message": {"content": [{"type": "tool_use", "id": "1", "name": "edit"}]}}
TOOL_IS_DONE = {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "1"}]}}
DONE = {"type": "result", "subtype": "success", "is_error": False, "result": "All done"}
THREAD = {"type": "thread.started", "thread_id": "t"}


def retry(status, error, delay=0):
    event = {"type": "system", "subtype": "api_retry", "error_status": status, "error": error}
    return event | {"retry_delay_ms": delay * 1000}


def background(tasks):
    return {"type": "system", "subtype": "background_tasks_changed", "tasks": [{"task_id": "b"}] * tasks}


def item(kind, **fields):
    return {"type": "item.completed", "item": {"id": "i", "type": kind, **fields}}


def step(reason, said=None):
    text = [{"type": "text", "part": {"text": said}}] if said else []
    return [{"type": "step_start", "sessionID": "s"}, *text, {"type": "step_finish", "part": {"reason": reason}}]


def logged_error(cause, who="session.id=s small=false agent=build mode=primary"):
    return f'timestamp=2026-12-26T07:37:30Z level=ERROR run=1 message="stream error" {who} error.error="{cause}"'


def stream(*events):
    return "".join(json.dumps(each) + "\n" for each in events)


def echoes(*events):
    """For a stand-in's script."""
    return "".join(f"echo '{json.dumps(event)}'\n" for event in events)


def recording(name):
    return (DATA / "streams" / f"{name}.jsonl").read_text()


def events_of(cli, stdout, kind=object):
    events = Transcript(Adapters({})[cli]).feed_stdout(stdout.encode(), NOW)
    return [each for each in events if isinstance(each, kind)]


def from_session_file(cli, name, kind=object):
    reader, records = Adapters({})[cli].reader(), map(json.loads, recording(f"{name}.session").splitlines())
    return [each for record in records for each in reader.session_record(record) if isinstance(each, kind)]


def replay(site, cli, exit_code, stdout="", stderr=""):
    """Installs a stand-in that ends just so."""
    for name, text in (("stdout", stdout), ("stderr", stderr)):
        (site.root / name).write_text(text)
    site.install(cli, script=f'cat "{site.root}/stdout"; cat "{site.root}/stderr" >&2; exit {exit_code}')


def classes(result):
    return [each["class"] for each in result["attempts"]]


def says(text):
    return {"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}}


def calls(call_id, tool, **given):
    return {
        "type": "assistant",
        "message": {"content": [{"type": "tool_use", "id": call_id, "name": tool, "input": given}]},
    }


def returns(call_id, output="", failed=False):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": output, "is_error": failed}
    return {"type": "user", "message": {"content": [block]}}


def ran(command, output="", failed=False):
    return [calls(command, "Bash", command=command), returns(command, output, failed)]


OUT_OF_CREDIT = {"type": "result", "is_error": True, "result": "Credit balance is too low"}
