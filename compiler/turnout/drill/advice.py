"""What to do about a broken element."""

import shlex

from turnout.agents import registry
from turnout.agents.adapters import Adapter
from turnout.table.model import Element

_WAIT = "Wait until it is back, or add another vendor to the chain."
_FIXES = {
    "auth": "Log in to {binary} again, or renew its key.",
    "model_unavailable": "Check the model's name, and that the account may use it. If it is gone, replace it.",
    "launch_failed": "Run {binary} by hand with the adapter's arguments, and mend what it rejects.",
    "probe_failed": "Run the probe by hand to see why it fails, or change turnout.adapters.{adapter}.probe.",
    "task_failed": "Run {binary} by hand with a short task. `turnout doctor --rehearse` tells whether its tools work.",
    "quota_exhausted": "Raise the quota, wait for its reset, or add another vendor to the chain.",
    "unreachable": "Check this machine's network, proxy and base URL.",
    "timeout": "Check this machine's network, and the provider's status page.",
    "hold": "The role has nothing else left.",
}


def fix(cause: str, adapter: Adapter, element: Element, is_benched: bool) -> str:
    if cause == "not_installed":
        return how_to_install(adapter)
    text = _FIXES.get(cause, _WAIT).format(binary=adapter.binary, adapter=adapter.name)
    return f"{text} To put it back at once: turnout release {shlex.quote(element.adapter)}" if is_benched else text


def how_to_install(adapter: Adapter) -> str:
    cli = registry.find(adapter.binary)
    how = f" (npm install -g {cli.package})" if cli else ""
    return f"Install {adapter.binary}{how} and put it on PATH, or take it out of the chain."
