"""Provider failover for unattended coding agents, with a receipt for every decision.

The public API is the names in `__all__`, and the module `turnout.events`. Everything in the subpackages is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from turnout.base.version import VERSION
from turnout.errors import (
    ConfigError,
    DamagedTable,
    NewerTable,
    NoHealthyProvider,
    PolicyError,
    ReceiptError,
    StateError,
    TableError,
    TurnoutError,
    UnknownRole,
)

if TYPE_CHECKING:
    from turnout import events as events
    from turnout.agents.failures import Verdict
    from turnout.api.async_router import AsyncRouter
    from turnout.api.router import Router
    from turnout.attempt.classify import classify
    from turnout.records.results import Attempt, RunResult
    from turnout.routing.plan import Route

__version__ = VERSION
__all__ = [
    "AsyncRouter",
    "Attempt",
    "ConfigError",
    "DamagedTable",
    "NewerTable",
    "NoHealthyProvider",
    "PolicyError",
    "ReceiptError",
    "Route",
    "Router",
    "RunResult",
    "StateError",
    "TableError",
    "TurnoutError",
    "UnknownRole",
    "Verdict",
    "classify",
]

# Imported on first use, so that each command starts with only what it needs.
_HOMES = {
    "AsyncRouter": "api.async_router",
    "Attempt": "records.results",
    "Route": "routing.plan",
    "Router": "api.router",
    "RunResult": "records.results",
    "Verdict": "agents.failures",
    "classify": "attempt.classify",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "events":
            return import_module("turnout.events")
        if name not in _HOMES:
            raise AttributeError(f"module 'turnout' has no attribute {name!r}")
        return getattr(import_module(f"turnout.{_HOMES[name]}"), name)
