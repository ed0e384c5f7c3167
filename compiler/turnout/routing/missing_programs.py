"""What to say when none of a chain's programs is on PATH, which is the usual first failure under cron or systemd.

The advice shows the PATH, so it is for the caller's eyes only. It goes into no receipt, record or notification.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from turnout.agents.adapters import Adapter
from turnout.errors import NoHealthyProvider
from turnout.health import checks
from turnout.routing.health import Health


def advice(adapters: Sequence[Adapter], project: Path, environ: Mapping[str, str], of: str = "role") -> str:
    """Empty if one of the programs is there, or if the policy itself says where each of them should be."""
    names = dict.fromkeys(each.binary for each in adapters if "/" not in each.binary and "PATH" not in each.env)
    if not names or not all(checks.on_path(each, project, environ).cause for each in adapters):
        return ""
    path = f"PATH={environ['PATH']}" if "PATH" in environ else f"PATH is not set, so {os.defpath} was searched."
    return (
        f"No program of this {of} is on PATH (looked for {', '.join(names)}).\n  {path}\n"
        "  Install one, or add its folder to PATH. Cron and systemd do not use your shell's PATH."
    )


def advise(refusal: NoHealthyProvider, health: Health) -> None:
    """Add the advice to the refusal's message, if a missing program is among its causes."""
    if any(each.cause == checks.NOT_INSTALLED for each in refusal.elements):
        adapters = [health.adapters[each.adapter] for each in refusal.elements]
        refusal._advice = advice(adapters, health.project, os.environ)


def for_the_policy(health: Health) -> str:
    """The advice for a report on every chain."""
    adapters = [health.adapters[each.adapter] for chain in health.table.chains.values() for each in chain.elements]
    return advice(adapters, health.project, os.environ, "policy")
