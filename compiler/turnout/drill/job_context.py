"""What a job would launch a case with. The plain drill launches no agent, and does not load this."""

from dataclasses import replace
from pathlib import Path

from turnout.attempt.context import Context, Stop
from turnout.drill.cases import Case
from turnout.jobs.keys import environ_for
from turnout.routing.health import Health


def context_of_a_job(health: Health, case: Case, folder: Path, stop: Stop) -> Context:
    """With the variables that a job would give the case's agent."""
    context = Context(health.project, folder, health.table.settings, case.role, stop=stop, clock=health.clock)
    environ = environ_for(context, health.table, case.roles[0], health.adapters[case.adapter], case.model)
    return replace(context, environ=environ)
