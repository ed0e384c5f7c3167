"""An attempt's own tokens and cost, where a CLI counts those of the whole session. No I/O."""

from collections.abc import Mapping
from dataclasses import asdict

from turnout.clis import events
from turnout.records.record import USAGE_FIELDS, total_usage
from turnout.records.results import Usage


def own_usage(reported: events.Usage, session_so_far: Mapping[str, float | None]) -> Usage:
    own = {}
    for name in USAGE_FIELDS:
        value, before = getattr(reported, name), session_so_far.get(name) or 0
        # If the total has shrunk, the CLI has started counting again, as it does after a kill.
        is_cumulative = name in reported.cumulative and value is not None and value >= before
        own[name] = round(value - before, 9) if is_cumulative else value
    return Usage(**own)


def session_total(session_so_far: Mapping[str, float | None], own: Usage) -> dict[str, float | None]:
    return total_usage([session_so_far, asdict(own)])
