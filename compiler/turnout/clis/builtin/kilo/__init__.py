"""Kilo, a fork of opencode. What the two share is in `step_family`."""

from functools import partial

from turnout.clis import vendors
from turnout.clis.builtin.kilo.models import MODELS
from turnout.clis.builtin.kilo.reader import RULES, OwnReader
from turnout.clis.cli import Cli
from turnout.clis.step_family import accounts, command_line, rehearsal, roles, sessions
from turnout.clis.step_family.settings import Brand

_FILES, _FOLDERS = ["opencode.jsonc", "opencode.json", "kilo.jsonc", "kilo.json"], [".kilo", ".kilocode"]
_BRAND = Brand("kilo", _FILES, _FOLDERS)
_PROTECTED = ["AGENTS.md", *_FILES, *(f"{above}{folder}/*" for folder in _FOLDERS for above in ("", "*/"))]

CLI = Cli(
    program="kilo",
    package="@kilocode/cli",
    oldest="7.7.9",
    models=MODELS,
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
    keys=lambda call: accounts.account(_BRAND, call).key_names,
    reader=OwnReader,
    rehearsal=rehearsal.rehearsal(_BRAND, {"KILO_TELEMETRY_LEVEL": "off"}),
    roles=roles.translation(_BRAND, ["AGENTS.md", "CLAUDE.md"], asks_before_editing=_PROTECTED),
    sessions=sessions.sessions(_BRAND),
    rules=RULES,
    vendors=vendors.ALL,
    streams_unseen=True,
    tools_unseen=True,
)
