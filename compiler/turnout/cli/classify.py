"""Judging a run that someone else launched."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

import click

from turnout.agents.adapters import Adapters
from turnout.attempt.classify import CHUNK, classify_output
from turnout.base import places
from turnout.base.text import quoted, suggest
from turnout.base.times import rfc3339_or_none
from turnout.cli import options, output
from turnout.errors import ConfigError
from turnout.routing import journal
from turnout.routing.health import Health
from turnout.routing.journal import Journal, Outcome
from turnout.routing.loading import table_for
from turnout.table.model import Table


@click.command("classify")
@click.argument("adapter")
@click.option("--exit-code", type=int, required=True, metavar="N", help="The agent's exit code.")
@click.option("--stdout", type=click.File("rb"), metavar="FILE", help="What it printed on stdout.")
@click.option("--stderr", type=click.File("rb"), metavar="FILE", help="What it printed on stderr.")
@click.option("--model", metavar="MODEL", help="The model that it ran, as the policy spells it.")
@click.option("--record", is_flag=True, help="Report the verdict to health. Needs --model.")
@click.option("--started-at", type=options.moment, metavar="TIME", help="When it started. By default now.")
@click.option("--ended-at", type=options.moment, metavar="TIME", help="When it ended. By default now.")
@options.task_id
@options.config
@options.as_json
def classify_command(
    adapter: str,
    exit_code: int,
    stdout: BinaryIO | None,
    stderr: BinaryIO | None,
    model: str | None,
    record: bool,
    started_at: float | None,
    ended_at: float | None,
    task_id: str,
    config: Path | None,
    as_json: bool,
) -> None:
    """Say why a finished run ended, and whether to fail over.

    Prints the class. A built-in adapter needs no policy.

    \b
    Example:
      turnout classify claude --exit-code 1 --stdout out.txt --model opus --record
    """
    adapter, model = adapter.strip(), (model or "").strip()
    if record and not model:
        raise click.UsageError("--record needs --model.")
    path = places.locate_config(config)
    table = table_for(path) if path else Table.empty()
    adapters = Adapters(table.settings.adapters)
    known = [*adapters.known_names(), *(each.adapter for each in table.elements())]
    if adapter not in known:
        raise ConfigError(f"Unknown adapter {quoted(adapter)}. {suggest(adapter, known)}")
    project, now = places.project_of_config(path) if path else Path.cwd(), ended_at or time.time()
    streams = _chunks(stdout), _chunks(stderr)
    verdict, headroom = classify_output(adapters[adapter], exit_code, *streams, now, project, model)
    if record:
        health = Health(table, project)
        if path and (adapter, model) not in [(each.adapter, each.model) for each in table.elements()]:
            output.progress(f"no chain of {path} uses {adapter}/{model}: is it spelt as in the policy?")
        logged = {"exit_code": exit_code, "started_at": started_at}
        outcome = Outcome(adapter, model, task_id, verdict, started_at or ended_at, logged)
        journal.record_outcome(health, Journal(health) if path else None, outcome)
        if headroom:
            health.record_headroom(adapter, model, headroom, now, started_at)
    retry_at = rfc3339_or_none(verdict.retry_at)
    if as_json:
        facts = {"class": verdict.kind, "scope": verdict.scope, "retry_at": retry_at, "fails_over": verdict.fails_over}
        facts |= {"certain": verdict.certain, "private": verdict.private}
        facts |= {"overflowed": verdict.overflowed, "refused": verdict.refused}
        output.print_json({**facts, "message": verdict.message})
        return
    output.say(verdict.kind)
    if verdict.private:
        output.progress("this holds for the one job, and benches nobody")
    elif not verdict.certain:
        output.progress("Turnout does not know this failure, so another agent might yet do the task")
    elif verdict.fails_over:
        output.progress(f"this benches the {verdict.scope}" + (f" until {retry_at}" if retry_at else ""))
    if verdict.message:
        output.progress(verdict.message)


def _chunks(file: BinaryIO | None) -> Iterator[bytes]:
    return iter(partial(file.read, CHUNK), b"") if file else iter(())
