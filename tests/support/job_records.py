"""Job records, written through the store's own API."""

from pathlib import Path

from turnout.agents import events
from turnout.agents.failures import Verdict
from turnout.attempt.context import Ending, Started
from turnout.records.record import Changed, Denied, Ended, Examined, Finished, Launching, Resumed
from turnout.records.request import Options, Request
from turnout.records.results import Check, Denial, Outcome
from turnout.records.store import JobStore

SAMPLE_PROJECT = Path("/srv/shop")
SAMPLE_TIME = 1_798_000_000.0


def create(store=None, *, keep_days=14, environ=None, **changes):
    request = Request("developer", "Fix it", Path.cwd(), "t")._replace(**changes)
    return (store or JobStore(Path.cwd())).create(request, None, keep_days, environ or {})


def begun(store=None, **changes):
    writer = create(store, **changes)
    writer.add(Launching("claude", "opus"))
    return writer


def taken_over(store, name="t", keep_days=1, prompt=None):
    writer = store.take_over(store.read(name).id, keep_days, {}, for_a_turn=prompt is not None)
    writer.add(Resumed(Options(), None, prompt=prompt))
    return writer


def run_command(writer, command, output="", exit_code=0):
    writer.add(events.ToolCall(command, "Bash", {"command": command}, events.COMMAND, command))
    writer.add(events.ToolResult(command, output, failed=bool(exit_code), exit_code=exit_code))


def end_attempt(writer, kind, message="", exit_code=None, model=""):
    writer.add(Ended(Ending(Verdict(kind, message=message), exit_code, model=model), 20))


def finish(writer, outcome, **result):
    writer.add(Finished(Outcome(outcome), **result))


def usage(input_tokens=None, output_tokens=None, cost_usd=None, unpriced=None):
    """As JSON has it, where only the CLI has priced anything."""
    estimate = {"estimated_usd": None if unpriced else cost_usd, "priced_usd": cost_usd, "unpriced_tokens": unpriced}
    return {"input_tokens": input_tokens, "output_tokens": output_tokens, "cost_usd": cost_usd, **estimate}


def _plan(*statuses):
    steps = ["Add the currency column", "Backfill old orders", "Make the tests pass"]
    return events.Plan(tuple(map(events.Step, steps, statuses)))


def _first_attempt(writer):
    writer.add(Launching("claude", "opus", "a" * 64, "sha256:" + "b" * 64))
    writer.add(events.Session("s-1"))
    writer.add(events.Headroom((events.Window("five_hour", 0.97, SAMPLE_TIME + 3600),)))
    writer.add(events.Text("Orders have no currency yet. I will add the column first."))
    writer.add(_plan("completed", "in_progress", "pending"))
    writer.add(events.ToolCall("e", "Edit", {"file_path": "shop/orders.py"}, events.EDIT, "shop/orders.py"))
    writer.add(events.ToolResult("e"))
    run_command(writer, "./manage.py migrate", "Applying shop.0042_currency... OK")
    writer.add(events.ToolCall("p", "Bash", {"command": "git push"}, events.COMMAND, "git push"))
    writer.add(events.ToolResult("p", "Permission denied", failed=True, denied=True))
    writer.add(Denied(Denial("Bash", "git push", "Allow it in the role's commands.")))
    writer.add(events.ToolCall("b", "Bash", {"command": "./backfill"}, events.COMMAND, "./backfill"))
    writer.add(events.Background(1))
    writer.add(events.Retry(events.Complaint("Too many requests", 429), 2))
    writer.add(events.Usage(41_200, 950, 0.31, ("cost_usd",)))
    writer.add(events.Error(events.Complaint("You've hit your limit")))
    writer.add(Changed(["shop/orders.py"], commits=["abc1234 Add the currency column"]))
    end_attempt(writer, "quota_exhausted", "You've hit your limit", 1, "claude-opus-5")


def write_sample(store):
    """A job that failed over and passed its check, with every type of event, and one that was interrupted."""
    request, answer = {"folder": SAMPLE_PROJECT, "keep_days": 36_500}, "Orders now have a currency."
    prompt = "Store each order's currency.\nKeep old orders in euros."
    writer = create(store, task_id="currency", prompt=prompt, **request)
    _first_attempt(writer)
    writer.add(Launching("codex", "gpt-5.2", "c" * 64, "sha256:" + "d" * 64))
    run_command(writer, "pytest -q", "FAILED test_totals.py::test_refund\n1 failed, 11 passed", 1)
    for event in (_plan("completed", "completed", "completed"), events.Usage(8_800, 50), events.Done(answer)):
        writer.add(event)
    writer.add(Changed([]))
    end_attempt(writer, "ok", exit_code=0)
    writer.add(Examined(answer, Check(("make", "test"), True, 0, "12 passed")))
    finish(writer, "ok", answer=answer)
    with begun(store, task_id="invoices", role="reviewer", prompt="Review the invoices", **request) as writer:
        for event in (Started("0123456789abcdef", "/srv/home/.claude"), events.Session("s-2"), events.Usage(100, 10)):
            writer.add(event)
        run_command(writer, "git diff", "+ total")
