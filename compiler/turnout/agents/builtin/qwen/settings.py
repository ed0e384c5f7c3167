"""Qwen Code's settings files."""

import sys
from pathlib import Path

from turnout.agents import config_files
from turnout.agents.cli import Call
from turnout.agents.fields import Document

SYSTEM, DEFAULTS = "QWEN_CODE_SYSTEM_SETTINGS_PATH", "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
_SYSTEM_FOLDER = "/Library/Application Support/QwenCode" if sys.platform == "darwin" else "/etc/qwen-code"


def home(call: Call) -> Path:
    return call.place("QWEN_HOME", "~/.qwen")


def system_file(call: Call) -> Path:
    return call.place(SYSTEM, f"{_SYSTEM_FOLDER}/settings.json")


def defaults_file(call: Call) -> Path:
    return call.place(DEFAULTS, str(system_file(call).with_name("system-defaults.json")))


def layers(call: Call) -> list[Document]:
    """The settings, from the weakest to the system's."""
    files = [defaults_file(call), home(call) / "settings.json", call.folder / ".qwen/settings.json", system_file(call)]
    return [config_files.read(each) for each in files]
