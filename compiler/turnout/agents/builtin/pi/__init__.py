"""pi: its command line, and how a rehearsal drives it."""

import json

from turnout.agents import vendors
from turnout.agents.builtin.pi import accounts, roles, sessions
from turnout.agents.builtin.pi.models import MODELS
from turnout.agents.builtin.pi.reader import RULES, PiReader
from turnout.agents.cli import Cli, Flag, Rehearsal, Setup

_PATHS = {"anthropic": "", "openai": "/v1", "google": "/v1beta"}


def _setup(url: str, key: str, model: str) -> Setup | None:
    vendor = model.partition("/")[0]
    if vendor not in _PATHS:
        return None
    models = {"providers": {vendor: {"baseUrl": url + _PATHS[vendor]}}}
    env = {accounts.key_names(vendor)[-1]: key, "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
    return Setup({".pi/agent/models.json": json.dumps(models)}, env)


CLI = Cli(
    program="pi",
    package="@earendil-works/pi-coding-agent",
    oldest="0.87.1",
    models=MODELS,
    args=["-p", "--model", "{model}", "--mode", "json"],
    flags=[Flag(["-p", "--print"], False), Flag(["--model"]), Flag(["--mode"])],
    asks_for_events="--mode json",
    multi_vendor=True,
    account=accounts.account,
    keys=accounts.keys,
    reader=PiReader,
    rehearsal=Rehearsal(
        _setup,
        write=lambda path, content: ("write", {"path": path, "content": content}),
        read=lambda path: ("read", {"path": path}),
        shell=lambda command: ("bash", {"command": command}),
        leads_away=r"(-e|--extension|--agent-dir|--session-dir)\b",
    ),
    roles=roles.TRANSLATION,
    sessions=sessions.SESSIONS,
    rules=RULES,
    vendors=vendors.ALL,
)
