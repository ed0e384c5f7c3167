"""Deciding where a task goes, for callers that launch the agent themselves."""

import os
from pathlib import Path

import click

from turnout.agents.adapters import Adapter
from turnout.base import secrets
from turnout.base.text import printable, quoted
from turnout.cli import options, output
from turnout.errors import NoHealthyProvider
from turnout.routing import missing_programs
from turnout.routing.dispatcher import Dispatcher, describe_refusal

_KEYS = (
    "role",
    "requested_role",
    "adapter",
    "model",
    "conformance",
    "chosen_index",
    "reason",
    "decision_hash",
    "task_id",
    "receipt",
)


@click.command("route")
@click.argument("role", shell_complete=options.complete_role)
@options.task_id
@options.offline
@options.config
@options.as_json
def route_command(role: str, task_id: str, offline: bool, config: Path | None, as_json: bool) -> int:
    """Choose a role's adapter and model, and write the receipt.

    Prints the two with a tab between them. Exits 75 when nothing is healthy.

    \b
    Example:
      turnout route developer --task-id T-17
    """
    health = options.health_for(config, offline=offline)
    try:
        route, plan = Dispatcher(health).dispatch(role, task_id, None)
    except NoHealthyProvider as refusal:
        missing_programs.advise(refusal, health)
        output.remark(str(refusal))
        if as_json:
            nobody = {"adapter": None, "model": None, "chosen_index": -1}
            output.print_json({"ok": False, "error": str(refusal), **nobody, **describe_refusal(refusal)})
        return refusal.exit_code
    if as_json:
        variables = _variables(health.adapters[route.adapter], route.model or "") if route.adapter else None
        chosen = {key: getattr(route, key) for key in _KEYS}
        output.print_json({"ok": True, **chosen, "trial": bool(route.lease), "env": variables})
        return 0
    if route.role != role:
        output.progress(f"role {quoted(role)} has no chain, so {route.role} serves it")
    for each in plan.passed_over() if plan else ():
        output.progress(f"skipping {each.adapter}/{each.model}: {each.detail}")
    output.progress(f"{route.reason}, {route.decision_hash or 'with no probe and no receipt'}")
    output.write(f"{printable(route.adapter or '-')}\t{printable(route.model or '-')}\n")
    return 0


def _variables(adapter: Adapter, model: str) -> dict[str, object]:
    """Names only. Even a value that the policy spells out may be a secret."""
    from turnout.jobs.keys import keys_of

    return {
        "set": {name: [*dict.fromkeys(secrets.REFERENCE.findall(value))] for name, value in adapter.env.items()},
        "unset": list(adapter.unset),
        "keys": sorted(set(keys_of(adapter, model, os.environ, Path.cwd())).difference(adapter.unset)),
    }
