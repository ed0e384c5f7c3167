"""The results of `diff` and `whatif`."""

from collections.abc import Sequence

from turnout.base.text import count, printable
from turnout.policy.diff import Change
from turnout.policy.whatif import Outcome, Scenario
from turnout.reports.terminal import Screen, columns, page, short_hash

Document = dict[str, object]


def worse_roles(changes: Sequence[Change]) -> list[str]:
    return sorted({each.role for each in changes if each.worse and each.role is not None})


def diff_document(changes: Sequence[Change]) -> Document:
    listed = [{**vars(each), "down": [f"{adapter}/{model}" for adapter, model in each.down]} for each in changes]
    return {"ok": not worse_roles(changes), "worse_roles": worse_roles(changes), "changes": listed}


def diff_text(changes: Sequence[Change]) -> str:
    lines = [f"{'WORSE  ' if each.worse else 'change '} {printable(each.message)}" for each in changes]
    if lines:
        lines.append("")
    return "\n".join([*lines, printable(_diff_summary(changes))]) + "\n"


def diff_markdown(changes: Sequence[Change]) -> str:
    from turnout.reports.render import render

    return render("diff.md.j2", changes=changes, summary=_diff_summary(changes))


def _diff_summary(changes: Sequence[Change]) -> str:
    if not changes:
        return "No change in routing."
    worse = worse_roles(changes)
    return f"{count(len(changes), 'change')}. " + (
        f"Worse off: {', '.join(worse)}." if worse else "No role is worse off."
    )


def scenario_document(scenario: Scenario) -> Document:
    roles = list(map(_outcome, scenario.outcomes))
    return {"ok": not scenario.refused, "down": scenario.down, "refused": scenario.refused, "roles": roles}


def survey_document(scenarios: Sequence[Scenario]) -> Document:
    fatal = [{"down": each.down[0], "roles": each.refused} for each in scenarios if each.refused]
    return {"ok": not fatal, "single_points_of_failure": fatal, "outages": list(map(scenario_document, scenarios))}


def scenarios_text(scenarios: Sequence[Scenario], *, screen: Screen) -> str:
    rows = [["DOWN", "ROLE", "GOES TO", "CONFORMANCE", "OUTAGE", "HASH"]]
    for scenario in scenarios:
        if not scenario.outcomes:
            rows.append([", ".join(scenario.down), "(none moves)", "", "", "", ""])
        for each in scenario.outcomes:
            target = [each.chosen.name, each.chosen.conformance] if each.chosen else ["REFUSED", ""]
            rows.append([", ".join(scenario.down), each.role, *target, each.outage, short_hash(each.row.decision_hash)])
    return page(columns(rows, screen, drop=["OUTAGE", "CONFORMANCE", "HASH"], wrap=["DOWN"]), screen)


def single_points_text(scenarios: Sequence[Scenario]) -> str:
    lines = [
        printable(f"Single point of failure: {each.down[0]}, for {', '.join(each.refused)}.")
        for each in scenarios
        if each.refused
    ]
    return "\n" + "\n".join(lines or ["No single point of failure."]) + "\n"


def _outcome(outcome: Outcome) -> Document:
    chosen = outcome.chosen.declaration() if outcome.chosen else dict.fromkeys(["adapter", "model", "conformance"])
    return {
        "role": outcome.role,
        **chosen,
        "outage": outcome.outage,
        "chosen_index": outcome.row.chosen_index,
        "reason": outcome.row.reason,
        "decision_hash": outcome.row.decision_hash,
    }
