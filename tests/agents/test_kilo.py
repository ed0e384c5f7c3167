"""What Kilo adds to the events, errors and settings that it shares with opencode."""

import json
from pathlib import Path

import pytest

from support.streams import events_of, recording, step, stream
from turnout import classify
from turnout.agents.adapters import Adapters
from turnout.agents.cli import Call
from turnout.agents.events import Background
from turnout.agents.prepare import prepare
from turnout.table.settings import Role

REJECTED = {"type": "error", "error": "run ended with an auto-rejected permission; pass --auto for autonomous use"}
SILENT = {"type": "error", "error": "run ended without an assistant message; the model returned no output"}


def fails(status, message, code=""):
    data = {"message": message, "statusCode": status, "responseBody": json.dumps({"error": {"code": code}})}
    return {"type": "error", "error": {"name": "APIError", "data": data}}


@pytest.mark.parametrize(
    ("events", "kind", "scope"),
    [
        ([fails(401, "Unauthorized", "PAID_MODEL_AUTH_REQUIRED")], "auth", "model"),
        ([fails(401, "Unauthorized")], "auth", "adapter"),
        ([fails(401, "Unauthorized", "PROMOTION_MODEL_LIMIT_REACHED")], "quota_exhausted", "model"),
        ([fails(429, "Too Many Requests", "PROMOTION_MODEL_LIMIT_REACHED")], "quota_exhausted", "model"),
        ([fails(429, "Too Many Requests")], "rate_limited", "model"),
        ([fails(402, "Add credits to continue, or switch to a free model")], "quota_exhausted", "adapter"),
        ([fails(401, "Unauthorized"), REJECTED], "auth", "adapter"),
        ([*step("stop"), SILENT], "overloaded", "model"),
        ([*step("stop", "Done."), REJECTED], "task_failed", None),
    ],
)
def test_its_own_errors(events, kind, scope):
    verdict = classify("kilo", 1, stream(*events))
    assert (verdict.kind, verdict.scope) == (kind, scope)


def test_a_run_that_stops_at_a_question_says_what_was_asked():
    verdict = classify("kilo", 1, recording("kilo-auto-rejected"))
    assert (verdict.kind, verdict.certain) == ("task_failed", False)
    assert verdict.message.endswith("to allow: write /home/user/project/.kilo/notes.md")


def test_its_warning_about_a_cut_reply_is_no_answer():
    warning = {"type": "text", "part": {"text": "The model hit its output limit.", "ignored": True}}
    verdict = classify("kilo", 0, stream(*step("length", "Half an ans"), warning))
    assert (verdict.kind, verdict.certain) == ("task_failed", True)


def test_its_second_kind_of_log_line_is_no_error():
    log = "ERROR 2026-12-26T10:47:08 +48ms service=model-cache error=fetch failed\n"
    assert classify("kilo", 1, "", f"> code · m\nError: invalid x-api-key\n{log}").kind == "auth"
    assert classify("kilo", 1, "", f"Error: Model not found: acme/old\n{log}").kind == "model_unavailable"


def test_only_a_subagent_in_the_background_is_waited_for():
    def task(**metadata):
        return {"type": "tool_use", "part": {"tool": "task", "state": {"status": "completed", "metadata": metadata}}}

    assert events_of("kilo", stream(task(), task(background=True)), Background) == [Background(1)]


def test_it_has_its_own_settings_logins_and_variables(site):
    (site.project / ".kilo").mkdir()
    settings = {"provider": {"openai": {"options": {"baseURL": "http://own"}}}, "permission": {"edit": {"a": "deny"}}}
    (site.project / ".kilo/kilo.jsonc").write_text(json.dumps(settings))
    environ = {"HOME": str(site.home), "KILO_AUTH_CONTENT": '{"openai": {"type": "api", "key": "stored"}}'}
    adapters = Adapters({})
    assert adapters["kilo"].account("openai/m", environ, site.project)[:2] == ("http://own", "stored")
    assert adapters["opencode"].account("openai/m", environ, site.project)[:2] == ("", "")
    draft = prepare(adapters["kilo"], Role("edit"), None, Call("M", (), environ, site.project), Path("/S"))
    rules = json.loads(draft.call.environ["KILO_CONFIG_CONTENT"])["agent"]["S"]["permission"]["edit"]
    assert (rules["*"], rules["a"], rules["AGENTS.md"]) == ("allow", "deny", "deny")
