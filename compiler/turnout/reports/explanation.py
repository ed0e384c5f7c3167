"""A decision hash in words."""

from os.path import basename
from textwrap import indent
from typing import Any

from turnout.audit.explain import Explanation
from turnout.audit.records import details_of
from turnout.audit.verify import Entry
from turnout.base.text import count, printable
from turnout.reports.terminal import Screen, columns, page
from turnout.table import mask

_RECEIPTS_SHOWN = 20


def document(found: Explanation) -> dict[str, Any]:
    index = found.row.chosen_index
    return {
        "ok": True,
        "decision_hash": found.row.decision_hash,
        "role": found.role,
        "chain": [each.declaration() for each in found.elements],
        "healthy": found.healthy,
        "outage": mask.describe(mask.from_health(found.healthy), len(found.healthy)),
        "chosen_index": index,
        "reason": found.row.reason,
        "adapter": found.elements[index].adapter if index >= 0 else None,
        "model": found.elements[index].model if index >= 0 else None,
        "probes_enabled": found.probing,
        "in_table": found.in_table,
        "drill_position": found.drill_position,
        "receipt_count": found.receipt_count,
        "receipts": list(map(_receipt, found.receipts)),
    }


def text(found: Explanation, screen: Screen) -> str:
    facts, index = document(found), found.row.chosen_index
    down = [each.name for each, up in zip(found.elements, found.healthy, strict=True) if not up]
    choice = f"position {index}, {found.elements[index].name}" if index >= 0 else "nobody, so the task is refused"
    mode = "" if found.probing else "; probes disabled"
    shown = f", the last {_RECEIPTS_SHOWN}:" if found.receipt_count > _RECEIPTS_SHOWN else ""
    rows = [
        ["hash", found.row.decision_hash.removeprefix("sha256:" if 0 < (screen.width or 0) <= 80 else "")],
        ["role", found.role + ("" if found.in_table else " (of an earlier policy: only the log knows this hash)")],
        ["outage", f"{facts['outage']} ({', '.join(down) or 'nothing'} down{mode})"],
        ["choice", f"{choice} ({found.row.reason})"],
        ["drill", _prediction(found)],
        ["receipts", count(found.receipt_count, "receipt") + shown],
    ]
    receipts = [
        [
            *(str(each[name] or "-") for name in ("timestamp", "kind", "task_id", "host")),
            f"{basename(each['file']) if screen.width else each['file']}:{each['line']}",
            "" if each["verified"] else "DOES NOT VERIFY",
        ]
        for each in facts["receipts"][-_RECEIPTS_SHOWN:]
    ]
    indented = screen._replace(width=screen.width and max(screen.width - 2, 1))
    # The receipts have no heading, so the columns that may go are named by a row that is not printed.
    listed = columns([["", "", "", "HOST", "FILE", ""], *receipts], indented, drop=["HOST", "FILE"])[1:]
    return page([*columns(rows, screen), *(indent(each, "  ") for each in listed)], screen)


def _prediction(found: Explanation) -> str:
    position = found.drill_position
    also_down = [each.name for each, up in list(zip(found.elements, found.healthy, strict=True))[position:] if not up]
    condition = f"when it finds {', '.join(also_down)} down" if also_down else "of a healthy drill"
    return printable(f"the row for {found.role}, position {position}, {condition}")


def _receipt(entry: Entry) -> dict[str, Any]:
    details = details_of(entry.record)
    return {
        "timestamp": entry.record.get("timestamp"),
        **{name: details.get(name) for name in ("kind", "task_id", "host")},
        "file": entry.file,
        "line": entry.line,
        "verified": entry.verified,
    }
