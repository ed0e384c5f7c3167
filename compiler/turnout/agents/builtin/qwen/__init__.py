"""Qwen Code: its command line."""

import json
from pathlib import Path

from turnout.agents import vendors
from turnout.agents.builtin.qwen import logins, roles, sessions
from turnout.agents.builtin.qwen.models import MODELS
from turnout.agents.builtin.qwen.reader import RULES, QwenReader
from turnout.agents.cli import Call, Cli, Flag, Rehearsal, Setup
from turnout.agents.failures import LAUNCH_FAILED, TASK_FAILED


def _session_file(call: Call, session: str) -> tuple[Path, str]:
    return sessions.home(call), sessions.PATTERN.format(session)


def _setup(url: str, key: str, model: str) -> Setup:
    settings = {
        "telemetry": {"enabled": False},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
    }
    return Setup({".qwen/settings.json": json.dumps(settings)}, {"OPENAI_API_KEY": key, "OPENAI_BASE_URL": f"{url}/v1"})


CLI = Cli(
    program="qwen",
    package="@qwen-code/qwen-code",
    oldest="0.23.0",
    models=MODELS,
    args=[
        *["-m", "{model}", "--approval-mode", "auto-edit"],
        *["-o", "stream-json", "--include-partial-messages"],
    ],
    flags=[
        Flag(["-m", "--model"]),
        roles.MODE,
        Flag(["-o", "--output-format"]),
        Flag(["--include-partial-messages"], False, yields_to="(-o|--output-?[fF]ormat)[ =](?!stream-json)"),
    ],
    asks_for_events="stream-json",
    account=logins.account,
    keys=logins.keys,
    reader=QwenReader,
    rehearsal=Rehearsal(
        _setup,
        write=lambda path, content: ("write_file", {"file_path": path, "content": content}),
        read=lambda path: ("read_file", {"file_path": path}),
        shell=lambda command: ("run_shell_command", {"command": command}),
        leads_away=r"(-s|-e|--sandbox|--extensions|--proxy|--mcp-?[cC]onfig|--telemetry)\b",
    ),
    roles=roles.TRANSLATION,
    sessions=sessions.SESSIONS,
    rules=RULES,
    vendors=vendors.ALL,
    exit_codes={**dict.fromkeys([42, 53, 55], TASK_FAILED), **dict.fromkeys([44, 52], LAUNCH_FAILED)},
    session_file=_session_file,
    streams_unseen=True,
    retries_unseen=True,
)
