"""opencode. It shares nearly everything with its fork, in `step_family`."""

from functools import partial

from turnout.agents import vendors
from turnout.agents.cli import Cli, Rewrite
from turnout.agents.step_family import accounts, command_line, models, reader, rehearsal, roles, sessions
from turnout.agents.step_family.settings import Brand

_BRAND = Brand("opencode", ["opencode.jsonc", "opencode.json"], [".opencode"], version_two=(2,))

CLI = Cli(
    program="opencode",
    package="opencode-ai",
    other_packages=["@opencode/cli"],
    rewrite=Rewrite(_BRAND.version_two, command_line.REJECTED_BY_VERSION_TWO),
    oldest="1.18.3",
    models=models.of(_BRAND),
    args=command_line.ARGS,
    flags=command_line.FLAGS,
    asks_for_events=command_line.ASKS_FOR_EVENTS,
    multi_vendor=True,
    account=partial(accounts.account, _BRAND),
    keys=partial(accounts.keys, _BRAND),
    reader=reader.StepReader,
    rehearsal=rehearsal.rehearsal(_BRAND),
    roles=roles.translation(_BRAND, ["AGENTS.md", "CLAUDE.md"]),
    sessions=sessions.sessions(_BRAND),
    rules=reader.RULES,
    vendors=vendors.ALL,
    streams_unseen=True,
    tools_unseen=True,
)
