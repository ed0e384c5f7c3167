"""The report of `turnout audit outages`: a table, JSON, or a page with a timeline."""

import json
import math
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from turnout.audit.outages import MOVED, REFUSED, History, Outage
from turnout.audit.sightings import Task
from turnout.base.text import count, printable, shorten
from turnout.base.times import rfc3339, rfc3339_or_none, span
from turnout.reports.terminal import WHOLE, Screen, columns, page

FORMATS = ("text", "json", "html")
_TICKS = 5
_TASKS_NAMED_IN_TEXT = 50
_PLACE_OF_TASKS = re.compile(r'^( {6}"(?:moved|refused)": )null', re.MULTILINE)
_TASK_INDENT = "\n" + " " * 10


class Bar(NamedTuple):
    """One outage on the timeline. Positions are percentages of the timeline's width."""

    number: int
    outage: Outage
    left: float
    width: float
    refusals: list[float]


def most_tasks(format_name: str) -> float:
    """How many of an outage's tasks the format can name."""
    return _TASKS_NAMED_IN_TEXT if format_name == "text" else math.inf


def report(history: History, format_name: str, screen: Screen = WHOLE) -> str:
    return _text(history, screen) if format_name == "text" else {"json": _json, "html": _page}[format_name](history)


def _json(history: History) -> str:
    """Python indents JSON slowly and in much memory, so the long lists of tasks are written apart and then put in."""
    document = {
        "ok": not history.problems,
        "hmacs_checked": history.hmacs_checked,
        "outages": [_outage(each) for each in history.outages],
        "problems": [vars(each) for each in history.problems],
        "notes": history.notes,
    }
    lists = (_task_list(each.tasks.listed(kind)) for each in history.outages for kind in (MOVED, REFUSED))
    return _PLACE_OF_TASKS.sub(lambda place: place[1] + next(lists), json.dumps(document, indent=2) + "\n")


def _outage(outage: Outage) -> dict[str, object]:
    return {
        "adapter": outage.adapter,
        "model": outage.model,
        "down_at": rfc3339(outage.down_at),
        "last_seen_down": rfc3339(outage.last_seen_down),
        "back_at": rfc3339_or_none(outage.back_at),
        "causes": [{"cause": cause, "detail": detail} for cause, detail in outage.causes.items()],
        "hosts": sorted(outage.hosts),
        MOVED: None,  # `_json` fills in these two
        REFUSED: None,
        "verified": outage.verified,
    }


def _task_list(tasks: Sequence[Task]) -> str:
    objects = (
        f'\n        {{{_TASK_INDENT}"at": "{rfc3339(task.at)}",{_TASK_INDENT}"task_id": {json.dumps(task.task_id)},'
        f"{_TASK_INDENT}{_last_fields(task[2:])}\n        }}"
        for task in tasks
    )
    return f"[{','.join(objects)}\n      ]" if tasks else "[]"


@cache
def _last_fields(values: tuple[object, ...]) -> str:
    """Those after a task's time and id. Most tasks have the same ones."""
    return json.dumps(dict(zip(Task._fields[2:], values, strict=True)), separators=(f",{_TASK_INDENT}", ": "))[1:-1]


def _text(history: History, screen: Screen) -> str:
    if not history.outages:
        return "No outage was seen, but the log does not verify.\n" if history.problems else "No outage was seen.\n"
    rows = [["ELEMENT", "SEEN DOWN", "SEEN BACK", "FOR", "CAUSE", "HOSTS", "RECORDS"]]
    for each in history.outages:
        lasted = span(each.back_at - each.down_at) if each.back_at else f"{span(each.last_seen_down - each.down_at)}+"
        rows.append(
            [
                f"{each.adapter}/{each.model}",
                rfc3339(each.down_at),
                rfc3339_or_none(each.back_at) or "not yet",
                lasted,
                ", ".join(each.causes),
                shorten(", ".join(sorted(each.hosts)), 40),
                "UNVERIFIED" if not each.verified else "good" if history.hmacs_checked else "HMACs unchecked",
            ]
        )
    # A warning about the records must not be what goes.
    needless = ["RECORDS"] if all(row[-1] == "good" for row in rows[1:]) else []
    heading, *body = columns(rows, screen, drop=[*needless, "HOSTS", "SEEN BACK"], wrap=["CAUSE", "HOSTS"])
    lines = [heading]
    for outage, line in zip(history.outages, body, strict=True):
        lines.append(line)
        for kind in (MOVED, REFUSED):
            if named := outage.tasks.listed(kind)[:_TASKS_NAMED_IN_TEXT]:
                names = ", ".join((t.task_id or t.role) + (f" to {t.moved_to}" if t.moved_to else "") for t in named)
                lines.append(f"    {count(outage.tasks.total(kind), 'task')} {kind}: {printable(shorten(names, 400))}")
    return page(lines, screen)


def _page(history: History) -> str:
    from turnout.reports.render import render

    start, end = history.first_at or 0, history.last_at or 0
    length = max(end - start, 1)

    def position(moment: float) -> float:
        return round(min(max(moment - start, 0), length) / length * 100, 2)

    lanes: dict[str, list[Bar]] = {}
    for number, each in enumerate(history.outages, 1):
        left, right = position(each.down_at), position(each.back_at or start + length)
        refusals = sorted({round(position(task.at), 1) for task in each.tasks.listed(REFUSED)})
        lanes.setdefault(f"{each.adapter}/{each.model}", []).append(
            Bar(number, each, left, round(right - left, 2), refusals)
        )
    ticks = [start + length * step / (_TICKS - 1) for step in range(_TICKS)]
    return render("outages.html.j2", history=history, lanes=sorted(lanes.items()), ticks=ticks)
