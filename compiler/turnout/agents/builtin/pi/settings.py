"""Where pi keeps an account's settings, logins and sessions."""

from pathlib import Path

from turnout.agents.cli import Call

_VARIABLE, _DEFAULT = "PI_CODING_AGENT_DIR", "~/.pi/agent"


def last_value(call: Call, flag: str) -> str:
    return next(reversed(call.values(flag)), "")


def agent_folder(call: Call) -> Path:
    given = last_value(call, "--agent-dir")
    return call.place("", given) if given else call.place(_VARIABLE, _DEFAULT)


def login(call: Call) -> str:
    """The account's folder, or nothing if it is the default one."""
    folder = agent_folder(call)
    return "" if folder == call.place("", _DEFAULT) else str(folder)
