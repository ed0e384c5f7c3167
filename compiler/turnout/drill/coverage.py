"""What a drill has checked, and what it has not. No I/O."""

from collections.abc import Mapping

from turnout.agents.adapters import PATH_PROBE
from turnout.drill.doubts import Hearing
from turnout.drill.results import Drill, State
from turnout.routing.health import Health


def with_coverage(drill: Drill, health: Health, heard: Mapping[str, Hearing], *, has_probed: bool) -> Drill:
    elements, checked, not_checked = health.table.elements(), ["programs on PATH"], list[str]()
    if any(each.probe_kind != PATH_PROBE for each in elements):
        (checked if has_probed else not_checked).append("your probes")
    checked.append("holds and cooldowns" if health.probing else "holds")
    if health.table.settings.jobs.keep_days:
        checked.append("the job store")
    if told := dict.fromkeys(each.adapter for each in elements if heard.get(each.name, Hearing()).has_answered):
        checked.append(f"what {', '.join(told)} can tell for free")
    if drill.live:
        checked.append("a small real task on each installed element")
    else:
        not_checked.append("whether the providers accept your logins, have quota and serve the models")
    if drill.rehearsals is None:
        not_checked.append("whether each CLI keeps to its role")
    else:
        if any(each.state != State.NOT_REHEARSED for each in drill.rehearsals):
            checked.append("the CLIs against a mock provider")
        if left := dict.fromkeys(each.adapter for each in drill.rehearsals if each.state == State.NOT_REHEARSED):
            not_checked.append(f"whether {', '.join(left)} would pass a rehearsal")
    return drill._replace(checked=checked, not_checked=not_checked)
