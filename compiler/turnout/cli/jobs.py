"""The morning after: which jobs ran, and what each of them did."""

from pathlib import Path

import click

from turnout.base import places
from turnout.cli import options, output
from turnout.records.listing import STATES, list_jobs
from turnout.records.store import JobStore
from turnout.reports import job as job_reports

_USUAL_LIMIT = 50


@click.command("jobs")
@click.option(
    "--since", type=options.moment, metavar="TIME", help="Started after a time in UTC, or an age such as 24h."
)
@click.option("--state", type=click.Choice(STATES), help="Only jobs in this state.")
@click.option("--role", metavar="ROLE", shell_complete=options.complete_role, help="Only jobs of this role.")
@click.option(
    "--limit",
    type=click.IntRange(0, 10**9),
    default=_USUAL_LIMIT,
    metavar="N",
    help=f"How many to list. By default {_USUAL_LIMIT}, and 0 lists all. The totals always count all.",
)
@options.config
@options.as_json
def jobs_command(
    since: float | None, state: str | None, role: str | None, limit: int, config: Path | None, as_json: bool
) -> None:
    """List this project's jobs, newest first, with totals.

    \b
    Example:
      turnout jobs --since 24h
    """
    listing = list_jobs(_store(config), since=since, state=state, role=role, limit=limit)
    if as_json:
        output.print_json(listing.document())
    else:
        filtered = (since, state, role) != (None, None, None)
        output.write(job_reports.table(listing, filtered=filtered, colour=output.wants_colour()))


@click.command("show")
@click.argument("job")
@options.report_format(job_reports.FORMATS)
@options.output_file
@options.config
@options.as_json
def show_command(job: str, format_name: str | None, file: Path | None, config: Path | None, as_json: bool) -> None:
    """Tell one job's story: each attempt, what it did, and why it ended.

    JOB is an id, its prefix, or a task id (the newest).

    \b
    Example:
      turnout show nightly-42 --format html --output job.html
    """
    format_name = options.chosen_format(format_name, as_json)
    output.deliver(job_reports.report(_store(config).read(job), format_name), file)


def _store(config: Path | None) -> JobStore:
    return JobStore.for_reading(places.find_project(config))
