"""Which jobs ran, what each of them did, and stopping one that still runs."""

import time
from collections.abc import Hashable
from pathlib import Path

import click

from turnout.base import places
from turnout.cli import options, output
from turnout.records.listing import STATES, list_jobs
from turnout.records.record import ACTIVE
from turnout.records.results import Outcome
from turnout.records.spending import GROUPS
from turnout.records.store import JobStore
from turnout.reports import job as job_reports
from turnout.reports.job_so_far import passages

_USUAL_LIMIT = 50
_SECONDS_BETWEEN_LOOKS = 0.5


@click.command("jobs")
@click.option("--since", type=options.moment, metavar="TIME", help="Ran after a time in UTC, or an age such as 24h.")
@click.option("--state", type=click.Choice(STATES), help="Only jobs in this state.")
@click.option("--role", metavar="ROLE", shell_complete=options.complete_role, help="Only jobs of this role.")
@click.option(
    "--limit",
    type=click.IntRange(0, 10**9),
    default=_USUAL_LIMIT,
    metavar="N",
    help=f"How many to list. By default {_USUAL_LIMIT}, and 0 lists all. The totals always count all.",
)
@click.option("--by", type=click.Choice(list(GROUPS)), help="Sum up tokens and estimated cost, in place of the list.")
@options.config
@options.as_json
def jobs_command(
    since: float | None,
    state: str | None,
    role: str | None,
    limit: int,
    by: str | None,
    config: Path | None,
    as_json: bool,
) -> None:
    """List this project's jobs, newest first, with totals.

    \b
    Example:
      turnout jobs --since 24h
    """
    listing = list_jobs(_store(config), since=since, state=state, role=role, limit=limit, by=by)
    if as_json:
        output.print_json(listing.document())
    else:
        filtered = (since, state, role) != (None, None, None)
        output.write(job_reports.table(listing, filtered=filtered, screen=output.screen()))


@click.command("show")
@click.argument("job")
@click.option("-f", "--follow", is_flag=True, help="Print what it does until it ends. Other formats wait for that.")
@options.report_format(job_reports.FORMATS)
@options.output_file
@options.config
@options.as_json
def show_command(
    job: str, follow: bool, format_name: str | None, file: Path | None, config: Path | None, as_json: bool
) -> None:
    """Tell one job's story: each attempt, what it did, and why it ended.

    JOB is an id, its prefix, or a task id (the newest).

    \b
    Example:
      turnout show nightly-42 --format html --output job.html
    """
    format_name = options.chosen_format(format_name, as_json)
    store = _store(config)
    record, is_live = store.read(job), follow and format_name == "text" and file is None
    printed: set[Hashable] = set()
    while follow:
        for key, text in passages(record) if is_live else ():
            output.write("" if key in printed else text)
            printed.add(key)
        if record.state not in ACTIVE:
            break
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        record = store.read(record.id)
    if not is_live:
        output.deliver(job_reports.report(record, format_name, output.screen(file)), file)


@click.command("stop")
@click.argument("job")
@options.config
@options.as_json
def stop_command(job: str, config: Path | None, as_json: bool) -> None:
    """End a running or waiting job and its agent. It can be resumed.

    JOB is an id, its prefix, or a task id (the newest).

    \b
    Example:
      turnout stop nightly-42
    """
    record, was_running = _store(config).stop(job)
    if as_json:
        output.print_json({"ok": True, "id": record.id, "state": record.state, "was_running": was_running})
    elif was_running and record.state == Outcome.INTERRUPTED:
        output.say(f"Stopped job {record.id}. To go on: turnout resume {record.id}")
    else:
        output.say(f"Job {record.id} has already ended: {record.state}.")


def _store(config: Path | None) -> JobStore:
    return JobStore.for_reading(places.find_project(config))
