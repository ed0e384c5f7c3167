"""Codex's own settings, as one launch sees them, and how to write one for `-c`."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from turnout.agents import config_files
from turnout.agents.cli import Call, Flag
from turnout.agents.fields import Document

CONFIG = Flag(["-c", "--config"])
_SYSTEM = Path("/etc/codex/config.toml")


def settings(call: Call, *, with_project: bool = False) -> Document:
    home = call.place("CODEX_HOME", "~/.codex")
    files = [_SYSTEM, home / "config.toml"]
    files += [home / f"{profile}.config.toml" for profile in call.values("-p", "--profile")]
    if with_project:
        found = config_files.upwards(call.folder, ".codex/config.toml")
        files += reversed([each for each in found if each.parent != call.place("", "~/.codex")])
    return config_files.merged([*(config_files.read(file, config_files.toml) for file in files), overrides(call.args)])


def overrides(args: Sequence[str]) -> Document:
    return config_files.merged(map(_override, CONFIG.values_in(args)))


def _override(setting: str) -> Document:
    """Codex splits the key of `-c KEY=VALUE` at every dot, quoted or not. The value is TOML, or else a bare string."""
    key, _, written = (each.strip() for each in setting.partition("="))
    value = written.strip("\"'")
    with suppress(ValueError, RecursionError):
        value = config_files.toml(f"value={written}")["value"]
    first, *inner = key.split(".")
    nested: object = value
    for name in reversed(inner):
        nested = {name: nested}
    return {first: nested}


def as_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_toml(key)}={as_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(as_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")
