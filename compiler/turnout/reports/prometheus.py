"""Health and recent jobs in Prometheus's text format.

All are gauges. Job records expire, so a count of them can fall, which Prometheus would take for a counter's restart.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from turnout.base.text import printable
from turnout.base.times import DAY, HOUR
from turnout.health.machine import BENCHED, DUE, HELD, ON_TRIAL, UP
from turnout.health.store import DEGRADED
from turnout.records.listing import FAILOVERS, INPUT_TOKENS, JOBS, MICRODOLLARS, OUTPUT_TOKENS, UNPRICED_TOKENS, Tally
from turnout.routing.overview import DOWN, LOW, Overview
from turnout.table.model import Table

PERIODS = {"1h": HOUR, "24h": DAY}
_STATES = (UP, LOW, DUE, ON_TRIAL, BENCHED, HELD, DOWN)
_HELP = {
    "report_timestamp_seconds": "When these metrics were written.",
    "element_healthy": "1 if the element can take a job.",
    "element_state": "1 for the state that the element is in.",
    "element_return_timestamp_seconds": "When an element that is passed over is expected back.",
    "role_elements": "Elements in the role's chain.",
    "role_healthy_elements": "Elements in the role's chain that can take a job.",
    "headroom_used_ratio": "The share of a subscription's window that is used.",
    "headroom_reset_timestamp_seconds": "When the window resets.",
    "headroom_read_timestamp_seconds": "When a job last reported the window.",
    "shared_state_degraded": "1 if the fleet's server cannot be used.",
    "job_records_readable": "0 if the job records cannot be read, so that no job is counted.",
    "waiting_jobs": "Jobs that are waiting for a place, for a crowd to thin out, or for a provider.",
    "recent_jobs": "Jobs that ended or were at work within the period.",
    "recent_failovers": "Times that those jobs moved to another element after a failure.",
    "recent_tokens": "Tokens that those jobs used, as far as their CLIs tell.",
    "recent_estimated_usd": "An estimate of what those jobs cost, less their unpriced tokens.",
    "recent_unpriced_tokens": "Tokens of those jobs that have no known price.",
}


class _Sample(NamedTuple):
    metric: str
    labels: Mapping[str, str]
    value: float


def as_metrics(
    project: str,
    table: Table,
    overview: Overview,
    tallies: Mapping[str, Tally] | None,
    waiting: Mapping[str, int] | None,
) -> str:
    """`tallies` has one for each of PERIODS, and `waiting` is by role. They are None if the records cannot be read."""
    samples = [*_elements(overview), *_roles(table, overview), *_headroom(overview), *_jobs(tallies)]
    samples.append(_Sample("report_timestamp_seconds", {}, overview.now))
    if waiting is not None:
        roles = dict.fromkeys([*table.chains, *table.fixed, *waiting])
        samples += [_Sample("waiting_jobs", {"role": role}, waiting.get(role, 0)) for role in roles]
    if overview.shared:
        samples.append(_Sample("shared_state_degraded", {}, overview.shared == DEGRADED))
    lines = []
    for metric, meaning in _HELP.items():
        if own := [each for each in samples if each.metric == metric]:
            lines += [f"# HELP turnout_{metric} {meaning}", f"# TYPE turnout_{metric} gauge"]
            lines += [_line(each, project) for each in own]
    return "\n".join(lines) + "\n"


def _elements(overview: Overview) -> Iterator[_Sample]:
    for health in overview.elements:
        element, state, _, status, _ = health
        labels = {"adapter": element.adapter, "model": element.model}
        yield _Sample("element_healthy", labels, health.can_take_a_job)
        yield from (_Sample("element_state", labels | {"state": each}, each == state) for each in _STATES)
        if status.retry_at:
            yield _Sample("element_return_timestamp_seconds", labels | {"cause": status.cause or ""}, status.retry_at)


def _roles(table: Table, overview: Overview) -> Iterator[_Sample]:
    healthy = {(each.element.adapter, each.element.model) for each in overview.elements if each.can_take_a_job}
    for role, chain in table.chains.items():
        able = sum((each.adapter, each.model) in healthy for each in chain.elements)
        yield _Sample("role_elements", {"role": role}, len(chain.elements))
        yield _Sample("role_healthy_elements", {"role": role}, able)


def _headroom(overview: Overview) -> Iterator[_Sample]:
    for key, used, resets_at, read_at, _ in overview.windows:
        labels = {"adapter": key.adapter, "account": key.fingerprint.rpartition("-")[2], "window": key.model}
        yield _Sample("headroom_used_ratio", labels, used)
        yield _Sample("headroom_read_timestamp_seconds", labels, read_at)
        if resets_at:
            yield _Sample("headroom_reset_timestamp_seconds", labels, resets_at)


def _jobs(tallies: Mapping[str, Tally] | None) -> Iterable[_Sample]:
    yield _Sample("job_records_readable", {}, tallies is not None)
    for period, tally in (tallies or {}).items():
        for (role, outcome), counts in sorted(tally.items()):
            labels = {"role": role, "outcome": outcome, "within": period}
            yield _Sample("recent_jobs", labels, counts[JOBS])
            yield _Sample("recent_failovers", labels, counts[FAILOVERS])
            for direction, name in (("input", INPUT_TOKENS), ("output", OUTPUT_TOKENS)):
                if name in counts:
                    yield _Sample("recent_tokens", labels | {"direction": direction}, counts[name])
            if MICRODOLLARS in counts:
                yield _Sample("recent_estimated_usd", labels, counts[MICRODOLLARS] / 1e6)
                yield _Sample("recent_unpriced_tokens", labels, counts[UNPRICED_TOKENS])


def _line(sample: _Sample, project: str) -> str:
    labels = ",".join(f'{name}="{_escaped(value)}"' for name, value in {"project": project, **sample.labels}.items())
    return f"turnout_{sample.metric}{{{labels}}} {sample.value:.15g}"


def _escaped(value: str) -> str:
    """What cannot be printed is spelt out first, so that it can drive no terminal and is valid UTF-8."""
    return printable(value).replace("\\", "\\\\").replace('"', '\\"')
