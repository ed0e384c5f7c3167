"""Job records, written through the store's own API. To write the frozen sample of a format that is not yet released:

PYTHONPATH=tests .venv/bin/python -m support.job_records tests/data/frozen/jobs-1
"""

import itertools
import sys
import time
from pathlib import Path
from unittest import mock

from turnout.clis import events
from turnout.records import database
from turnout.records.store import JobStore

SAMPLE_PROJECT = Path("/srv/shop")
SAMPLE_TIME = 1_798_000_000.0


def create(store=None, **changes):
    store = store or JobStore(Path.cwd())
    job = {
        "folder": Path.cwd(),
        "role": "developer",
        "task_id": "t",
        "prompt": "Fix it",
        "options": {},
        "keep_days": 14,
    }
    return store.create(**job | changes)


def begun(store=None, environ=None, **changes):
    writer = create(store, **changes)
    writer.begin_attempt("claude", "opus", environ=environ)
    return writer


def run_command(writer, command, output="", exit_code=0):
    writer.add(events.ToolCall(command, "Bash", {"command": command}, events.COMMAND, command))
    writer.add(events.ToolResult(command, output, failed=bool(exit_code), exit_code=exit_code))


def usage(input_tokens=None, output_tokens=None, cost_usd=None):
    return {"input_tokens": input_tokens, "output_tokens": output_tokens, "cost_usd": cost_usd}


def _plan(*statuses):
    steps = ["Add the currency column", "Backfill old orders", "Make the tests pass"]
    return events.Plan(tuple(map(events.Step, steps, statuses)))


def _first_attempt(writer):
    writer.begin_attempt("claude", "opus", receipt="a" * 64, decision_hash="sha256:" + "b" * 64)
    writer.note({"session_id": "s-1"})
    writer.add(events.Session("s-1"))
    writer.add(events.Headroom((events.Window("five_hour", 0.97, SAMPLE_TIME + 3600),)))
    writer.add(events.Text("Orders have no currency yet. I will add the column first."))
    writer.add(_plan("completed", "in_progress", "pending"))
    writer.add(events.ToolCall("e", "Edit", {"file_path": "shop/orders.py"}, events.EDIT, "shop/orders.py"))
    writer.add(events.ToolResult("e"))
    run_command(writer, "./manage.py migrate", "Applying shop.0042_currency... OK")
    writer.add(events.ToolCall("p", "Bash", {"command": "git push"}, events.COMMAND, "git push"))
    writer.add(events.ToolResult("p", "Permission denied", failed=True, denied=True))
    writer.add(events.ToolCall("b", "Bash", {"command": "./backfill"}, events.COMMAND, "./backfill"))
    writer.add(events.Background(1))
    writer.add(events.Retry(events.Complaint("Too many requests", 429), 2))
    writer.add(events.Usage(41_200, 950, 0.31, ("cost_usd",)))
    writer.add(events.Error(events.Complaint("You've hit your limit")))
    writer.note({"changed_files": ["shop/orders.py"], "commits": ["abc1234 Add the currency column"]})
    denied = [{"tool": "Bash", "subject": "git push", "fix": "Allow it in the role's commands."}]
    ending = {"message": "You've hit your limit", "denied": denied, "usage": usage(41_200, 950, 0.31)}
    writer.end_attempt("quota_exhausted", exit_code=1, duration_seconds=75, reported_model="claude-opus-5", **ending)


def write_sample(store, keep_days=36_500):
    """A job that failed over and passed its check, with every type of event, and one that was interrupted."""
    prompt = "Store each order's currency.\nKeep old orders in euros."
    check = {"command": ["make", "test"], "passed": True, "exit_code": 0, "output": "12 passed"}
    request = {"folder": SAMPLE_PROJECT, "keep_days": keep_days}
    writer = create(store, task_id="currency", prompt=prompt, options={"on_dirty": "handoff"}, **request)
    _first_attempt(writer)
    writer.begin_attempt("codex", "gpt-5.2", receipt="c" * 64, decision_hash="sha256:" + "d" * 64)
    run_command(writer, "pytest -q", "FAILED test_totals.py::test_refund\n1 failed, 11 passed", 1)
    writer.add(_plan("completed", "completed", "completed"))
    writer.add(events.Done("Orders now have a currency."))
    writer.end_attempt("ok", exit_code=0, duration_seconds=20, usage=usage(8_800, 50))
    writer.note({"check": check})
    writer.finish("ok", answer="Orders now have a currency.", changed_files=["shop/orders.py"], check=check)
    options = {"on_dirty": "strict", "permissions": "read", "level": "read", "config": "/srv/shop/bernstein.yaml"}
    options |= {"instructions": "Be brief.", "check": ["make", "lint"], "output_schema": {"type": "object"}}
    with begun(
        store, task_id="invoices", role="reviewer", prompt="Review the invoices", options=options, **request
    ) as writer:
        writer.note({"mark": "0123456789abcdef", "head": "e" * 40 + " refs/heads/main", "hides_calls": False})
        writer.note({"session_id": "s-2", "session_home": "/srv/home/.claude", "session_usage": usage(100, 10)})
        run_command(writer, "git diff", "+ total")
        writer.note({"usage": usage(100, 10)})


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / database.FILE_NAME).unlink(missing_ok=True)
    with mock.patch.object(time, "time", side_effect=itertools.count(SAMPLE_TIME, 2)):
        write_sample(JobStore(SAMPLE_PROJECT, folder))
    database.close()
    (folder / ".gitignore").unlink(missing_ok=True)
