"""GitHub Copilot CLI: its command line and its accounts."""

import json
import re
from pathlib import Path

from turnout.agents import config_files, vendors
from turnout.agents.builtin.copilot import roles, sessions
from turnout.agents.builtin.copilot.errors import RULES
from turnout.agents.builtin.copilot.models import MODELS
from turnout.agents.builtin.copilot.reader import CopilotReader
from turnout.agents.cli import Account, Call, Cli, Flag, Rehearsal, Setup, patch_that_adds

_TOKENS = ("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN")
_KEYS = ("COPILOT_PROVIDER_BEARER_TOKEN", "COPILOT_PROVIDER_API_KEY")


def _account(call: Call) -> Account:
    environ, login = call.environ, call.login("COPILOT_HOME", "~/.copilot")
    providers = _providers_file(call)
    if environ.get("COPILOT_PROVIDER_BASE_URL"):
        account = _at_own_provider(call, login)
    else:
        host = environ.get("COPILOT_GH_HOST") or environ.get("GH_HOST", "")
        token = next(filter(None, map(environ.get, _TOKENS)), "")
        account = Account("" if host == "github.com" else host, token, login, opaque="it has a GitHub login, not a key")
    if config_files.read(providers).get("providers"):  # one of these may serve the model instead
        return account._replace(login=str(providers), opaque=f"its providers are in {providers.name}")
    return account


def _at_own_provider(call: Call, login: str) -> Account:
    def setting(name: str) -> str:
        return call.environ.get(f"COPILOT_PROVIDER_{name}", "")

    endpoint, api = setting("BASE_URL"), setting("TYPE") or "openai"
    if command := setting("API_KEY_COMMAND"):
        return Account(endpoint, "", f"{login} {command}", opaque="its key comes from a command")
    key = next(filter(None, map(call.environ.get, _KEYS)), "")
    if api not in ("openai", "anthropic") or setting("WIRE_MODEL") or setting("HEADERS") or not key:
        return Account(endpoint, key, login, opaque="its provider is not asked by a plain key and the model's name")
    version = "/v1" if api == "anthropic" and not endpoint.rstrip("/").endswith("/v1") else ""
    return Account(endpoint, key, login, api, _KEYS, bool(setting("BEARER_TOKEN")), version=version)


def _keys(call: Call) -> list[str]:
    """GH_TOKEN and GITHUB_TOKEN are left out, as every agent's `gh` needs them."""
    providers = json.dumps(config_files.read(_providers_file(call)))
    command = call.environ.get("COPILOT_PROVIDER_API_KEY_COMMAND", "")
    return [_TOKENS[0], *_KEYS, *config_files.keys_named_in(f"{providers} {command}")]


def _providers_file(call: Call) -> Path:
    return call.place("COPILOT_PROVIDERS_CONFIG", str(call.place("COPILOT_HOME", "~/.copilot") / "providers.json"))


def _setup(url: str, key: str, model: str) -> Setup:
    env = {"COPILOT_PROVIDER_BASE_URL": f"{url}/v1", "COPILOT_PROVIDER_API_KEY": key, "COPILOT_OFFLINE": "true"}
    # Newer GPT models edit with a tool that only this protocol can carry.
    return Setup({}, env | ({"COPILOT_PROVIDER_WIRE_API": "responses"} if re.match(r"gpt-[5-9]", model) else {}))


CLI = Cli(
    program="copilot",
    package="@github/copilot",
    oldest="1.0.92",
    models=MODELS,
    args=["--model", "{model}", roles.ALLOW_WRITING, "--no-ask-user", "--no-auto-update", "--output-format", "json"],
    flags=[
        Flag(["--model"]),
        Flag(["--ask-user"], False),
        Flag(["--auto-update"], False),
        Flag(["--output-format"]),
    ],
    asks_for_events="--output-format[ =]json",
    account=_account,
    keys=_keys,
    reader=CopilotReader,
    rehearsal=Rehearsal(
        _setup,
        write=lambda path, content: ("create", {"path": path, "file_text": content}),
        read=lambda path: ("view", {"path": path}),
        shell=lambda command: ("bash", {"command": command, "description": "Run a command"}),
        patch=lambda path, content: ("apply_patch", {"input": patch_that_adds(path, content)}),
        leads_away=r"--(agent|additional-mcp-config|plugin-dir|config-dir|remote\S*|cloud|connect|share-gist)\b",
    ),
    roles=roles.TRANSLATION,
    sessions=sessions.SESSIONS,
    rules=RULES,
    vendors=vendors.ALL,
    session_file=lambda call, session: (sessions.home(call), sessions.PATTERN.format(session)),
    reports_headroom=True,
    streams_unseen=True,
)
