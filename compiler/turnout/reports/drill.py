"""One drill result, in every format."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from turnout.base.text import count, printable
from turnout.drill.results import REHEARSAL_FAILED, Drill, DrillRow, Rehearsed, State
from turnout.reports.terminal import WHOLE, Screen, columns, page, short_hash

_JSON_VERSION = 1
_TEMPLATES = {"markdown": "drill.md.j2", "html": "drill.html.j2", "junit": "drill.xml.j2"}
FORMATS = ("text", "json", *_TEMPLATES)


def report(drill: Drill, format_name: str, *, screen: Screen = WHOLE) -> str:
    if format_name == "text":
        return _text(drill, screen)
    if format_name == "json":
        return json.dumps(_document(drill), indent=2) + "\n"
    from turnout.reports.render import render  # Jinja is slow to import, and text and JSON do not need it

    roles = [(role, list(rows)) for role, rows in groupby(drill.rows, lambda row: row.role)]
    notes = [*_notes(drill), *_coverage(drill)]
    values = {"state": _state, "summary": summary(drill), "notes": notes, "rehearsals": drill.rehearsals or ()}
    return render(_TEMPLATES[format_name], drill=drill, roles=roles, **values)


def summary(drill: Drill) -> str:
    rehearsals = drill.rehearsals or ()
    roles = count(len({*drill.floors, *(role for each in rehearsals for role in each.roles)}), "role")
    depth, broken = "Live drill" if drill.live else "Drill", sum(row.broken for row in drill.rows)
    if drill.ok and not drill.live and drill.rehearsals is None:  # it has tried nothing, so nothing has passed
        verdict = f"Drill found nothing broken in {roles}, {count(len(drill.rows), 'element')}."
    elif drill.ok:
        verdict = f"{depth} passed: {roles}, {count(len(drill.rows), 'element')}, none broken."
    else:
        what = count(broken, "broken element") if broken else "a rehearsal failed"
        verdict = f"{depth} failed: {what} in {len(drill.broken_roles)} of {roles} ({', '.join(drill.broken_roles)})."
    if outdated := sorted({row.adapter for row in drill.rows if row.outdated}):
        verdict += f" Upgrade {', '.join(outdated)}."
    if doubtful := _doubtful(drill):
        verdict += f" But {', '.join(doubtful)} may not work."
    if drill.job_store:
        verdict += " Jobs cannot be recorded."
    return f"{verdict} Rehearsal: {_tally(rehearsals)}." if rehearsals else verdict


def _tally(rehearsals: Sequence[Rehearsed]) -> str:
    states = Counter(each.state for each in rehearsals)
    return ", ".join(f"{states[state]} {state.replace('_', ' ')}" for state in State if states[state])


def _doubtful(drill: Drill) -> list[str]:
    return list(dict.fromkeys(f"{row.adapter}/{row.model}" for row in drill.rows if row.doubtful and not row.broken))


def _notes(drill: Drill) -> list[str]:
    alone = f"No fallback: {', '.join(drill.without_fallback)}. Give each a chain of two under provider_availability."
    return [*drill.notes, *filter(None, [alone if drill.without_fallback else None, drill.job_store])]


def _coverage(drill: Drill) -> list[str]:
    lists = {"Checked": drill.checked, "Not checked": drill.not_checked}
    lines = [f"{label}: {'; '.join(items)}." for label, items in lists.items() if items]
    return [*lines, *(f"Next: {step}" for step in [_next_step(drill)] if step)]


def _next_step(drill: Drill) -> str | None:
    if not drill.ok or drill.job_store or _doubtful(drill):
        return "mend what is reported here, and drill again."
    if not drill.rows or drill.live:
        return None
    if drill.rehearsals is None:
        return "add --rehearse to try each CLI for free, or --live to spend a few tokens."
    return "add --live to try the logins and models, for a few tokens."


def _state(row: DrillRow) -> str:
    return "BROKEN" if row.broken else "waiting" if not row.healthy else "doubtful" if row.doubtful else "ok"


def _document(drill: Drill) -> dict[str, object]:
    return {
        "format_version": _JSON_VERSION,
        "ok": drill.ok,
        "live": drill.live,
        "probes_enabled": drill.probes_enabled,
        "policy_digest": drill.policy_digest,
        "broken_roles": drill.broken_roles,
        "elements": [row._asdict() for row in drill.rows],
        "roles_without_fallback": drill.without_fallback,
        "job_store_problem": drill.job_store,
        "checked": drill.checked,
        "not_checked": drill.not_checked,
        "rehearsed": drill.rehearsals is not None,
        "rehearsals": [each._asdict() for each in drill.rehearsals or ()],
    }


def _text(drill: Drill, screen: Screen) -> str:
    cells = [
        [
            row.role,
            str(row.position),
            f"{row.adapter}/{row.model}",
            _state(row),
            row.outage,
            short_hash(row.decision_hash),
            row.detail,
        ]
        for row in drill.rows
    ]
    names = ["ROLE", "POS", "ELEMENT", "STATE", "OUTAGE", "HASH", "DETAIL"]
    heading, *body = columns([names, *cells], screen, drop=["POS", "OUTAGE", "HASH"], wrap=["DETAIL"])
    lines = [heading]
    for row, line in zip(drill.rows, body, strict=True):
        remarks = [f"fix: {row.fix}"] if row.fix and row.cause != REHEARSAL_FAILED else []  # shown with the rehearsal
        remarks += [f"note: {note}" for note in row.notes]
        lines += [line, *(f"    {printable(remark)}" for remark in remarks)]
    if drill.rehearsals:
        lines += ["", *_rehearsal_lines(drill.rehearsals, screen)]
    return page([*lines, "", *map(printable, [*_notes(drill), summary(drill), *_coverage(drill)])], screen)


def _rehearsal_lines(rehearsals: Sequence[Rehearsed], screen: Screen) -> Iterator[str]:
    cells = [
        [
            each.name,
            each.version or "-",
            ",".join(each.roles),
            "FAILED" if each.step else each.outcome,
            f"{each.step}: {each.detail}" if each.step else each.detail,
        ]
        for each in rehearsals
    ]
    names = ["REHEARSAL", "VERSION", "ROLES", "RESULT", "DETAIL"]
    heading, *body = columns([names, *cells], screen, drop=["ROLES", "VERSION"], wrap=["ROLES", "DETAIL"])
    yield heading
    for each, line in zip(rehearsals, body, strict=True):
        yield line
        remarks = [("it said", each.said), ("fix", each.fix), *(("note", note) for note in each.notes)]
        yield from (f"    {label}: {printable(words)}" for label, words in remarks if words)
