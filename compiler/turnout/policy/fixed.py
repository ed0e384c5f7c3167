"""Reads an entry of `role_model_policy`. Bernstein defines that section, so its values are mapped to Turnout's."""

import json
import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from turnout.agents.adapters import Adapters
from turnout.table.model import Fixed

_ANY_CLI = "auto"
# Bernstein passes any `effort` on to the CLI. These are the ones that CLIs know, each with Turnout's nearest level.
_EFFORTS = {
    "minimal": "low",
    "low": "low",
    "normal": "medium",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}

Entry = Mapping[str, Any]


def target(entry: Entry, top_level: Entry, adapters: Adapters) -> Fixed:
    """The adapter and model for an entry.

    A `provider` that names no adapter is only a label. It is used to guess one only if the file has no `cli` for it.
    """
    provider = _text(entry, "provider")
    adapter = _cli(entry) or adapter_named(provider, adapters) or _cli(top_level)
    return Fixed(
        adapter or hinted_adapter(provider, adapters) or provider, _text(entry, "model") or _text(top_level, "model")
    )


def adapter_named(provider: str | None, adapters: Adapters) -> str | None:
    if provider is None:
        return None
    known = adapters.known_names()
    return next((name for name in (provider, provider.lower()) if name in known), _providers().get(provider.lower()))


def hinted_adapter(label: str | None, adapters: Adapters) -> str | None:
    """Guesses the adapter from a `provider` that names none. Its first word is usually a CLI or a vendor."""
    return adapter_named(re.split(r"[_-]", label or "")[0], adapters)


def effort(entry: Entry) -> str | None:
    return _EFFORTS.get((_text(entry, "effort") or "").lower())


def _cli(entry: Entry) -> str | None:
    name = _text(entry, "cli")
    return None if name == _ANY_CLI else name


def _text(entry: Entry, key: str) -> str | None:
    return (entry.get(key) or "").strip() or None


@cache
def _providers() -> Mapping[str, str]:
    """Maps the other names that Bernstein accepts as a `provider` to Turnout's adapters."""
    providers: Mapping[str, str] = json.loads(files("turnout.policy").joinpath("providers.json").read_bytes())
    return providers
