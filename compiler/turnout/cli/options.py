"""The options that several commands share, and what they lead to."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnout.base import places
from turnout.base.text import quoted
from turnout.base.times import DAY, LONGEST_DURATION, parse_duration, parse_moment
from turnout.errors import ConfigError, PolicyError
from turnout.routing.loading import table_for

if TYPE_CHECKING:
    from turnout.routing.health import Health

FILE = click.Path(path_type=Path, readable=False)

config = click.option(
    "--config",
    type=FILE,
    metavar="FILE",
    help="The policy. By default TURNOUT_CONFIG, else the nearest bernstein.yaml.",
)
chain = click.option(
    "--chain",
    metavar="CLI/MODEL,...",
    help="The CLIs and their models, best first. By default TURNOUT_CHAIN.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
offline = click.option("--offline", is_flag=True, help="Route with probes disabled, as TURNOUT_OFFLINE=1 does.")
task_id = click.option("--task-id", default="", metavar="ID", help="Your name for the task, for its receipt.")
output_file = click.option("--output", "-o", "file", type=FILE, metavar="FILE", help="Write here, not to stdout.")


def report_format(formats: Sequence[str]) -> Callable[[Any], Any]:
    return click.option("--format", "format_name", type=click.Choice(formats), help="How to report. By default text.")


def chosen_format(format_name: str | None, as_json: bool) -> str:
    if as_json and format_name not in (None, "json"):
        raise click.UsageError(f"--json and --format {format_name} ask for different things.")
    return "json" if as_json else format_name or "text"


def duration(text: str) -> float:
    seconds = parse_duration(text)
    if seconds is None or seconds > LONGEST_DURATION:
        raise ValueError(f"{quoted(text)} is not a duration of up to ten years, such as 90s, 15m or 2h30m.")
    return seconds


def moment(text: str) -> float:
    """An ISO 8601 time, epoch seconds, or how long ago."""
    if (written := parse_moment(text)) is not None:
        return written
    seconds = parse_duration(text)
    if seconds is None:
        raise ValueError(f"{quoted(text)} is neither a time, such as 2026-11-02T23:00Z, nor an age, such as 2h.")
    return seconds if text.strip()[-1].isdigit() and seconds > LONGEST_DURATION else time.time() - seconds


def end_moment(text: str) -> float:
    """As `moment`, but a bare date means the end of that day."""
    is_date = len(text.strip()) == len("2026-11-02") and text.count("-") == 2
    return moment(text) + (DAY - 1e-6) * is_date


def complete_role(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    try:
        table = table_for(places.find_config(context.params.get("config")))
    except ConfigError:
        return []
    return [role for role in {**table.chains, **table.fixed} if role.startswith(start) and role.isprintable()]


def health_for(config: Path | None, *, offline: bool = False, for_operator: bool = False) -> "Health":
    from turnout.routing.health import Health

    try:
        path = places.find_config(config)
    except PolicyError as missing:
        if not for_operator:
            raise
        from turnout.cli import no_policy

        return no_policy.health(missing, offline=offline)
    return Health(table_for(path), places.project_of_config(path), offline=offline, for_operator=for_operator)


def audit_folders(config: Path | None) -> list[Path]:
    """The policy is not read, so an operator can get at the log even when the policy is broken."""
    return holding_logs(places.audit_folders(places.find_project(config)))


def holding_logs(folders: list[Path]) -> list[Path]:
    """The logs that these folders hold or once held, or else the first folder."""
    from turnout.audit.search import logs_of

    return [log for folder in folders for log in logs_of(folder)] or folders[:1]
