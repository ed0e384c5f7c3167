"""What a change or an outage would do."""

from pathlib import Path

import click

from turnout.base import places
from turnout.cli import options, output
from turnout.errors import ConfigError
from turnout.policy.diff import diff
from turnout.policy.whatif import single_outages, what_if
from turnout.reports import review
from turnout.reports.terminal import page
from turnout.routing.loading import table_for


@click.command("diff")
@click.argument("old")
@click.argument("new", required=False)
@options.report_format(["text", "json", "markdown"])
@options.config
@options.as_json
def diff_command(old: str, new: str | None, format_name: str | None, config: Path | None, as_json: bool) -> int:
    """Say what a change of policy changes in routing, and in what each role may do.

    OLD and NEW are policies, compiled tables, git revisions or REVISION:PATH. NEW is by default the working
    copy. Exits 1 when a role is worse off.

    \b
    Example:
      turnout diff origin/main --format markdown
    """
    from turnout.policy.versions import tables_to_compare

    format_name = options.chosen_format(format_name, as_json)
    changes = diff(*tables_to_compare(old, new, config))
    if format_name == "json":
        output.print_json(review.diff_document(changes))
    else:
        output.write(review.diff_markdown(changes) if format_name == "markdown" else review.diff_text(changes))
    return int(bool(review.worse_roles(changes)))


@click.command("whatif")
@click.option("--down", multiple=True, metavar="ADAPTER[/MODEL]", help="What is down. Repeat it for more.")
@options.config
@options.as_json
def whatif_command(down: tuple[str, ...], config: Path | None, as_json: bool) -> int:
    """Say where each role goes in an outage.

    With no --down: each single outage, and the single points of failure. Exits 1 when a role is refused.

    \b
    Example:
      turnout whatif --down claude --down codex/gpt-5.2
    """
    table = table_for(places.find_config(config))
    if not table.chains:
        raise ConfigError("The policy has no chain, so nothing can fail over. Run `turnout init`.")
    scenarios = [what_if(table, down)] if down else single_outages(table)
    if as_json:
        output.print_json(review.scenario_document(scenarios[0]) if down else review.survey_document(scenarios))
    else:
        output.write(review.scenarios_text(scenarios, screen=output.screen()))
        output.write("" if down else page(review.single_points_text(scenarios).splitlines(), output.screen()))
    return int(any(each.refused for each in scenarios))
