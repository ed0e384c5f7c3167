"""Qwen Code: its command line and its accounts."""

import json
from pathlib import Path

from turnout.clis import config_files, vendors
from turnout.clis.builtin.qwen import roles, sessions
from turnout.clis.builtin.qwen.models import MODELS
from turnout.clis.builtin.qwen.reader import RULES, OwnReader
from turnout.clis.cli import Account, Call, Cli, Flag, Rehearsal, Setup
from turnout.clis.failures import LAUNCH_FAILED, TASK_FAILED
from turnout.clis.fields import items, mapping, text

_KEYS = {"anthropic": "ANTHROPIC", "gemini": "GEMINI", "vertex-ai": "GOOGLE"}


def _session_file(call: Call, session: str) -> tuple[Path, str]:
    return sessions.home(call), sessions.PATTERN.format(session)


def _account(call: Call) -> Account:
    home, login = call.place("QWEN_HOME", "~/.qwen"), call.login("QWEN_HOME", "~/.qwen")
    settings = config_files.merged(config_files.read(each / "settings.json") for each in (home, call.folder / ".qwen"))
    files = [*config_files.upwards(call.folder, ".qwen/.env", ".env"), home / ".env", call.place("", "~/.env")]
    environ = {**mapping(settings, "env"), **config_files.first_dotenv(files), **call.environ}
    auth = mapping(settings, "security", "auth")
    kind = next(reversed(call.values("--auth-type")), text(auth, "selectedType") or "openai")
    prefix = _KEYS.get(kind, "OPENAI")
    # Qwen Code's settings for one model outrank its flags and the environment.
    own = next((each for each in items(settings, "modelProviders", kind) if text(each, "id") == call.model), None)
    variable = text(own, "envKey") or f"{prefix}_API_KEY"
    keys = [text(environ, text(own, "envKey")), *call.values("--openai-api-key"), text(environ, f"{prefix}_API_KEY")]
    urls = [text(own, "baseUrl"), *call.values("--openai-base-url"), text(environ, f"{prefix}_BASE_URL")]
    key, endpoint = next(filter(None, keys), text(auth, "apiKey")), next(filter(None, urls), text(auth, "baseUrl"))
    opaque = "" if kind.startswith("openai") else f"it logs in by {kind}"
    return Account(endpoint, key, login, "openai_compatible", [variable], opaque=opaque)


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
    oldest="0.24.4",
    models=MODELS,
    args=[
        *["--auth-type", "openai", "-m", "{model}", "--approval-mode", "auto-edit"],
        *["-o", "stream-json", "--include-partial-messages"],
    ],
    flags=[
        Flag(["--auth-type"]),
        Flag(["-m", "--model"]),
        roles.MODE,
        Flag(["-o", "--output-format"]),
        Flag(["--include-partial-messages"], False, yields_to="(-o|--output-?[fF]ormat)[ =](?!stream-json)"),
    ],
    asks_for_events="stream-json",
    account=_account,
    keys=lambda call: _account(call).key_names,
    reader=OwnReader,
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
