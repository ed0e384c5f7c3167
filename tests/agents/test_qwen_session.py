"""Qwen Code's silent retries, which show only in its session file."""

import json

import pytest

from support.site import policy, until
from support.streams import echoes
from turnout import events

SESSION = "57b2c264-2686-40ac-a43f-44ee734e0502"
INIT = {"type": "system", "subtype": "init", "session_id": SESSION}
CALLS_A_TOOL = {"type": "assistant", "message": {"content": [{"type": "tool_use", "name": "edit"}]}}
TOOL_IS_DONE = {"type": "user", "message": {"content": [{"type": "tool_result"}]}}
DONE = {"type": "result", "subtype": "success", "result": "All done"}


def failed_request(prompt_id=f"{SESSION}########0", timestamp="2999-01-01T00:00:00.000Z"):
    event = {"event.name": "qwen-code.api_error", "prompt_id": prompt_id, "status_code": 429}
    event["error_message"] = "429 You exceeded your current quota, please check your plan and billing details."
    return {"timestamp": timestamp, "type": "system", "subtype": "ui_telemetry", "systemPayload": {"uiEvent": event}}


def set_up(site, root=".qwen", env=None):
    """Returns the session file."""
    chats = site.home / root / "projects" / "-some-project" / "chats"
    chats.mkdir(parents=True)
    settings = {"run": {"patience_seconds": 0.2, "first_output_seconds": 20}, "adapters": {"qwen": {"env": env or {}}}}
    site.write_policy(policy({"developer": ["qwen/coder", "codex/gpt-5.2"]}, **settings))
    site.install("codex")
    return chats / f"{SESSION}.jsonl"


def classes_of_a_run(site, *, says, notes, then, **place):
    file = set_up(site, **place)
    site.install("qwen", script=f"{echoes(*says)}({echoes(*notes)}) >>'{file}'\n{then}")
    return [each["class"] for each in site.json("run", "developer", "hello")["attempts"]]


@pytest.mark.parametrize("says", [[INIT], [INIT, CALLS_A_TOOL, TOOL_IS_DONE]], ids=["at_once", "in_mid_task"])
def test_a_silent_retry_fails_over_with_its_cause(site, says):
    notes = ["not a record", failed_request()]
    assert classes_of_a_run(site, says=says, notes=notes, then="sleep 600") == ["quota_exhausted", "ok"]


@pytest.mark.parametrize(("lines_read", "last_read"), [(1, events.Session), (2, events.ToolCall)])
def test_a_retry_counts_though_earlier_output_is_still_in_the_pipe(site, lines_read, last_read):
    says, file = [INIT, CALLS_A_TOOL, TOOL_IS_DONE], set_up(site)
    script = [echoes(*says[:lines_read]), "until [ -e ../go ]; do sleep 0.02; done", echoes(*says[lines_read:])]
    site.install("qwen", script="\n".join([*script, f"({echoes(failed_request())}) >>'{file}'", "sleep 600"]))

    def fall_behind(event):
        if isinstance(event, last_read):
            (site.root / "go").touch()
            until(lambda: file.exists() and file.read_text())

    attempts = site.router().run("developer", "hello", on_event=fall_behind).attempts
    assert [each.kind for each in attempts] == ["quota_exhausted", "ok"]


@pytest.mark.parametrize("env", [{"QWEN_HOME": "~/team"}, {"QWEN_HOME": "~/other", "QWEN_RUNTIME_DIR": "../home/team"}])
def test_the_file_is_found_where_the_adapter_has_moved_it(site, env):
    found = classes_of_a_run(site, says=[INIT], notes=[failed_request()], then="sleep 600", root="team", env=env)
    assert found == ["quota_exhausted", "ok"]


@pytest.mark.parametrize(
    ("says", "note"),
    [
        pytest.param([INIT], failed_request(prompt_id=f"{SESSION}#explorer#0"), id="a_subagents"),
        pytest.param([INIT], failed_request(timestamp="2020-01-01T00:00:00.000Z"), id="before_a_resume"),
        pytest.param([INIT], {"type": "tool_result", "message": json.dumps(failed_request())}, id="quoted"),
        pytest.param([INIT, CALLS_A_TOOL], failed_request(), id="overcome"),
    ],
)
def test_other_errors_in_the_file_are_no_evidence(site, says, note):
    assert classes_of_a_run(site, says=says, notes=[note], then=f"sleep 1.5; echo '{json.dumps(DONE)}'") == ["ok"]
