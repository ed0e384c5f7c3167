"""Seeing health, and overruling it."""

import json
from pathlib import Path

import click

from turnout.base.log import warn
from turnout.base.secrets import operator, storable_reason
from turnout.base.times import rfc3339
from turnout.cli import options, output
from turnout.errors import ConfigError
from turnout.reports.status import as_text, name_of
from turnout.routing import holds
from turnout.routing.health import Health
from turnout.routing.overview import Overview, overview

_model = click.option("--model", metavar="MODEL", help="Only this model. By default the whole adapter.")


@click.command("status")
@options.report_format(["text", "json", "prometheus"])
@options.output_file
@options.offline
@options.config
@options.as_json
def status_command(
    format_name: str | None, file: Path | None, offline: bool, config: Path | None, as_json: bool
) -> None:
    """Show each element's health, its cause and when it is back.

    Below that come the cooldowns of other accounts, endpoints or PATHs, and how much of each subscription is used.

    \b
    Example:
      turnout status --json
      turnout status --format prometheus --output turnout.prom
    """
    format_name = options.chosen_format(format_name, as_json)
    health = options.health_for(config, offline=offline, for_operator=True)
    found = overview(health)
    if format_name == "prometheus":
        report = _metrics(health, found)
    elif format_name == "json":
        report = json.dumps(found.as_json(), indent=2) + "\n"
    else:
        report = as_text(found, screen=output.screen(file))
    output.deliver(report, file, at_once=True)


def _metrics(health: Health, found: Overview) -> str:
    from turnout.records.listing import tally, waiting
    from turnout.records.store import JobStore  # the other formats do not pay for the job records
    from turnout.reports.prometheus import PERIODS, as_metrics

    store, tallies, in_line = JobStore(health.project), None, None
    try:
        tallies = {name: tally(store, found.now - seconds) for name, seconds in PERIODS.items()}
        in_line = waiting(store)
    except ConfigError as error:  # health is still worth reporting
        warn(str(error))
    return as_metrics(str(health.project), health.table, found, tallies, in_line)


@click.command("hold")
@click.argument("adapter")
@_model
@click.option(
    "--for", "seconds", type=options.duration, required=True, metavar="DURATION", help="How long, such as 2h."
)
@click.option("--reason", required=True, metavar="TEXT", help="Why. It goes into the audit log and into receipts.")
@options.config
@options.as_json
def hold_command(
    adapter: str, model: str | None, seconds: float, reason: str, config: Path | None, as_json: bool
) -> None:
    """Take an adapter or a model out of rotation.

    \b
    Example:
      turnout hold claude --for 2h --reason "provider incident"
    """
    health = options.health_for(config, for_operator=True)
    until = rfc3339(holds.hold(health, adapter, model, seconds, storable_reason(reason), operator()))
    if as_json:
        output.print_json({"ok": True, "adapter": adapter, "model": model, "until": until})
    else:
        output.say(f"{name_of(adapter, model)} is held until {until}.")


@click.command("release")
@click.argument("adapter")
@_model
@click.option("--reason", default="", metavar="TEXT", help="Why. It goes into the audit log.")
@options.config
@options.as_json
def release_command(adapter: str, model: str | None, reason: str, config: Path | None, as_json: bool) -> None:
    """End a hold or a cooldown now.

    \b
    Example:
      turnout release claude
    """
    health = options.health_for(config, for_operator=True)
    ended = holds.release(health, adapter, model, storable_reason(reason), operator())
    if as_json:
        output.print_json({"ok": True, "adapter": adapter, "model": model, "ended": ended})
    elif ended:
        output.say(f"{name_of(adapter, model)} is released from: {', '.join(ended)}.")
    else:
        output.say(f"{name_of(adapter, model)} had no hold or cooldown of its own.")
