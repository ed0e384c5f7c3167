"""Kilo, a fork of opencode. What the two share is in `step_family`."""

import re
from functools import partial

from turnout.agents import config_files, vendors
from turnout.agents.builtin.kilo.reader import RULES, KiloReader
from turnout.agents.cli import Call, Cli
from turnout.agents.fields import Document
from turnout.agents.step_family import accounts, command_line, models, rehearsal, roles, sessions
from turnout.agents.step_family.settings import Brand

_FILES, _FOLDERS = ["opencode.jsonc", "opencode.json", "kilo.jsonc", "kilo.json"], [".kilo", ".kilocode"]
_PROTECTED = ["AGENTS.md", *_FILES, *(f"{above}{folder}/*" for folder in _FOLDERS for above in ("", "*/"))]


def _ignored_files(call: Call) -> Document:
    """The permission rules that Kilo makes of its ignore files."""
    files = (call.place("HOME", "~") / ".kilocode/.kilocodeignore", call.folder / ".kilocodeignore")
    lines = [line for file in files for line in config_files.read(file, lambda text: dict.fromkeys(text.splitlines()))]
    rules = {}
    for line in sorted((each.strip() for each in lines), key=lambda each: each.startswith("!")):
        if line and not line.startswith("#"):
            pattern = re.sub(r"/(\*\*)?$", "/*", line.removeprefix("!")).removeprefix("/").replace("**/", "*")
            rules[pattern] = "allow" if line.startswith("!") else "deny"
    return {"permission": {"read": rules, "edit": rules}} if rules else {}


_BRAND = Brand(
    "kilo",
    _FILES,
    _FOLDERS,
    editing_agent=("code", "build"),
    reading_agents=("plan", "ask", "orchestrator"),
    asks_before_editing=_PROTECTED,
    older_settings=_ignored_files,
)

CLI = Cli(
    program="kilo",
    package="@kilocode/cli",
    oldest="7.7.2",
    models=models.of(_BRAND, always_lists_its_own=True),
    args=command_line.ARGS,
    flags=command_line.FLAGS,
    asks_for_events=command_line.ASKS_FOR_EVENTS,
    env={
        # Otherwise Kilo hands the job to a running daemon, which lacks this launch's role and key, and outlives it.
        "KILO_NO_DAEMON": "1",
        # When a snapshot takes over 10 seconds, Kilo asks what to do, and by default waits two minutes in silence.
        "KILO_SNAPSHOT_TURN_TIMEOUT_MS": "15000",
    },
    multi_vendor=True,
    account=partial(accounts.account, _BRAND),
    keys=partial(accounts.keys, _BRAND),
    reader=KiloReader,
    rehearsal=rehearsal.rehearsal(_BRAND, {"KILO_TELEMETRY_LEVEL": "off"}),
    roles=roles.translation(_BRAND, ["AGENTS.md", "CLAUDE.md"]),
    sessions=sessions.sessions(_BRAND),
    rules=RULES,
    vendors=vendors.ALL,
    streams_unseen=True,
    tools_unseen=True,
)
