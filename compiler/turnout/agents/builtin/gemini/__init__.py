"""Gemini CLI: its command line and its accounts."""

import json

from turnout.agents import config_files, vendors
from turnout.agents.builtin.gemini import roles, sessions
from turnout.agents.builtin.gemini.models import MODELS
from turnout.agents.builtin.gemini.reader import RULES, GeminiReader
from turnout.agents.cli import Account, Call, Cli, Flag, Rehearsal, Setup
from turnout.agents.failures import AUTH, LAUNCH_FAILED, TASK_FAILED
from turnout.agents.fields import text

_STATUSES = (400, 401, 402, 403, 408, 413, 429, 500, 502, 503, 504)


def _account(call: Call) -> Account:
    home = call.place("GEMINI_CLI_HOME", "~")
    files = [*config_files.upwards(call.folder, ".gemini/.env", ".env"), home / ".gemini/.env", home / ".env"]
    environ = {**config_files.first_dotenv(files), **call.environ}
    login = call.login("GEMINI_CLI_HOME", "~")
    chosen = text(config_files.read(home / ".gemini/settings.json"), "security", "auth", "selectedType")
    switches = {"GOOGLE_GENAI_USE_GCA": "oauth-personal", "GOOGLE_GENAI_USE_VERTEXAI": "vertex-ai"}
    chosen = chosen or next((kind for name, kind in switches.items() if environ.get(name) == "true"), "gemini-api-key")
    if chosen == "gemini-api-key":
        endpoint, key = environ.get("GOOGLE_GEMINI_BASE_URL", ""), environ.get("GEMINI_API_KEY", "")
        return Account(endpoint, key, login, "google", ["GEMINI_API_KEY"], version="/v1beta")
    names = ["GOOGLE_CLOUD_PROJECT", *["GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS"] * (chosen == "vertex-ai")]
    identity = " ".join(filter(None, map(environ.get, names)))
    return Account(chosen if chosen == "vertex-ai" else "", identity, login, opaque=f"it logs in by {chosen}")


def _setup(url: str, key: str, model: str) -> Setup:
    settings = {
        "telemetry": {"enabled": False},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
    }
    return Setup(
        {".gemini/settings.json": json.dumps(settings)}, {"GEMINI_API_KEY": key, "GOOGLE_GEMINI_BASE_URL": url}
    )


CLI = Cli(
    program="gemini",
    package="@google/gemini-cli",
    oldest="0.72.0",
    models=MODELS,
    args=["-m", "{model}", "--approval-mode", "auto_edit", "--skip-trust", "-o", "stream-json"],
    flags=[
        Flag(["-m", "--model"]),
        roles.MODE,
        Flag(["--skip-trust"], False),
        Flag(["-o", "--output-format"]),
    ],
    asks_for_events="stream-json",
    aliases=["auto", "flash", "flash-lite", "pro"],
    account=_account,
    keys=lambda _: ["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    reader=GeminiReader,
    rehearsal=Rehearsal(
        _setup,
        write=lambda path, content: ("write_file", {"file_path": path, "content": content}),
        read=lambda path: ("read_file", {"file_path": path}),
        shell=lambda command: ("run_shell_command", {"command": command}),
        leads_away=r"(-s|-e|--sandbox|--extensions|--proxy)\b",
    ),
    roles=roles.TRANSLATION,
    sessions=sessions.SESSIONS,
    rules=RULES,
    vendors=vendors.GOOGLE,
    exit_codes={
        41: AUTH,
        **dict.fromkeys([42, 53, 54], TASK_FAILED),
        **dict.fromkeys([44, 52, 55], LAUNCH_FAILED),
        **{status % 256: status for status in _STATUSES},
    },
    streams_unseen=True,
)
