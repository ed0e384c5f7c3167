"""opencode. It shares nearly everything with its fork, in `step_family`."""

from functools import partial

from turnout.clis import vendors
from turnout.clis.builtin.opencode.models import MODELS
from turnout.clis.cli import Cli
from turnout.clis.step_family import accounts, command_line, reader, rehearsal, roles, sessions
from turnout.clis.step_family.settings import Brand

_BRAND = Brand("opencode", ["opencode.jsonc", "opencode.json"], [".opencode"])

CLI = Cli(
    program="opencode",
    package="opencode-ai",
    oldest="1.19.5",
    models=MODELS,
    args=command_line.ARGS,
    flags=command_line.FLAGS,
    asks_for_events=command_line.ASKS_FOR_EVENTS,
    multi_vendor=True,
    account=partial(accounts.account, _BRAND),
    keys=lambda call: accounts.account(_BRAND, call).key_names,
    reader=reader.StepReader,
    rehearsal=rehearsal.rehearsal(_BRAND),
    roles=roles.translation(_BRAND, ["AGENTS.md", "CLAUDE.md"]),
    sessions=sessions.sessions(_BRAND),
    rules=reader.RULES,
    vendors=vendors.ALL,
    streams_unseen=True,
    tools_unseen=True,
)
