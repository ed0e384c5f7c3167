"""`turnout doctor`: the plain drill, and on request a rehearsal or a live drill."""

from pathlib import Path

import click

from turnout.cli import options, output
from turnout.drill.plain import drill
from turnout.errors import ConfigError
from turnout.reports import drill as reports
from turnout.routing import missing_programs


@click.command("doctor")
@click.option("--failover-drill", is_flag=True, expose_value=False, help="Drill every chain. This is the default.")
@click.option("--rehearse", is_flag=True, help="Also try each installed CLI against a mock provider. Needs no key.")
@click.option("--live", is_flag=True, help="Also give each element a small task. This spends tokens.")
@click.option("--allow-empty", is_flag=True, help="Pass a policy that has no chain.")
@options.report_format(reports.FORMATS)
@options.output_file
@options.offline
@options.config
@options.as_json
def doctor_command(
    rehearse: bool,
    live: bool,
    allow_empty: bool,
    format_name: str | None,
    file: Path | None,
    offline: bool,
    config: Path | None,
    as_json: bool,
) -> int:
    """Find broken fallbacks before an outage does.

    The plain drill starts no agent, and says what that leaves unchecked. It asks each CLI about its login and
    models, unless probes are disabled. Exits 1 when any element is broken, or fails its rehearsal.

    \b
    Example:
      turnout doctor --rehearse
      turnout doctor --format html --output drill.html
    """
    format_name = options.chosen_format(format_name, as_json)
    health = options.health_for(config, offline=offline, for_operator=True)
    if not health.table.chains and not allow_empty:
        raise ConfigError(
            "The policy has no chain, so there is nothing to drill.\n"
            "  Declare roles under provider_availability, run `turnout init`, or pass --allow-empty."
        )
    health.notifier.check()
    verdicts = rehearsals = None
    if rehearse or live:
        from turnout.cli.signals import stop_on_signals
        from turnout.drill.live import try_every_element
        from turnout.drill.rehearsal.run import rehearse_every_case

        stop = stop_on_signals()
        if rehearse:
            rehearsals = rehearse_every_case(health, stop, output.progress)
        if live and not stop.signal:
            verdicts = try_every_element(health, stop, output.progress)
        if stop.signal:
            return 128 + stop.signal
    result = drill(health, verdicts, rehearsals)
    output.deliver(reports.report(result, format_name, screen=output.screen(file)), file)
    if file:
        output.remark(f"{reports.summary(result)} The report is in {file}.")
    if not result.ok and (advice := missing_programs.for_the_policy(health)):
        output.remark(advice)
    return int(not result.ok)
