"""The built-in CLIs, in the order that `init` prefers them. A module is imported when a policy uses it."""

from functools import cache
from importlib import import_module

from turnout.agents.cli import Cli

# These were built in from the first release. A policy may have used any other name for an adapter of its own.
ORIGINAL = ("claude", "codex", "gemini", "opencode", "qwen")
NAMES = (*ORIGINAL, "copilot", "kilo", "pi")


@cache
def get(name: str) -> Cli:
    cli: Cli = import_module(f"turnout.agents.builtin.{name}").CLI
    return cli


def find(name: str) -> Cli | None:
    return get(name) if name in NAMES else None
