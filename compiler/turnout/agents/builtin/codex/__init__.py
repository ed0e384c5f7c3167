"""Codex: its command line and its accounts."""

import json
import shlex
from pathlib import Path

from turnout.agents import config_files, vendors
from turnout.agents.builtin.codex import roles, sessions
from turnout.agents.builtin.codex.models import MODELS
from turnout.agents.builtin.codex.reader import RULES, CodexReader
from turnout.agents.builtin.codex.settings import settings
from turnout.agents.cli import Account, Call, Cli, Flag, Rehearsal, Setup, ToolUse, patch_that_adds
from turnout.agents.failures import LAUNCH_FAILED
from turnout.agents.fields import mapping, text


def _session_file(call: Call, session: str) -> tuple[Path, str]:
    return sessions.home(call), sessions.PATTERN.format(session)


def _account(call: Call) -> Account:
    home, login = call.place("CODEX_HOME", "~/.codex"), call.login("CODEX_HOME", "~/.codex")
    config = settings(call)
    name = text(config, "model_provider") or ("oss" if "--oss" in call.args else "openai")
    provider = mapping(config, "model_providers", name)
    endpoint = text(config, "openai_base_url") if name == "openai" else text(provider, "base_url") or name
    if variable := text(provider, "env_key"):
        return Account(endpoint, call.environ.get(variable, ""), login, "openai", [variable])
    if name != "openai" and not provider.get("requires_openai_auth"):
        return Account(endpoint, "", login, opaque=f"its provider {name} names no key")
    # Codex does not use the variable OPENAI_API_KEY, which may hold another vendor's key.
    stored = {} if call.environ.get("CODEX_API_KEY") else config_files.read(home / "auth.json")
    key = call.environ.get("CODEX_API_KEY") or text(stored, "OPENAI_API_KEY")
    opaque = "it has a login, not a key" if stored and not key else ""
    return Account(endpoint, key, login, "openai", ["CODEX_API_KEY"], opaque=opaque)


def _keys(call: Call) -> list[str]:
    config, account = settings(call), _account(call)
    name = text(config, "model_provider")
    headers = mapping(config, "model_providers", name, "env_http_headers")
    keys = ["CODEX_API_KEY", "CODEX_ACCESS_TOKEN", *account.key_names, *map(str, headers.values())]
    if name.startswith("amazon-bedrock"):
        keys += ["AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
    # People set this for Codex, and no other vendor's agent should get it. Beside another address, it is not OpenAI's.
    address = call.environ.get("OPENAI_BASE_URL", "").rstrip("/")
    if "CODEX_API_KEY" in account.key_names and address in (
        "",
        "https://api.openai.com/v1",
        account.endpoint.rstrip("/"),
    ):
        keys.append("OPENAI_API_KEY")
    return keys


def _setup(url: str, key: str, model: str) -> Setup:
    lines = ["check_for_update_on_startup = false", f'openai_base_url = "{url}/v1"']
    lines += ["analytics.enabled = false", "features.plugins = false"]
    return Setup({".codex/config.toml": "\n".join(lines) + "\n"}, {"CODEX_API_KEY": key})


def _patch(path: str, content: str) -> str:
    return f"apply_patch <<'PATCH'\n{patch_that_adds(path, content)}PATCH"


def _from_code(use: ToolUse) -> ToolUse:
    tool, given = use
    return "exec", f"text(await tools.{tool}({json.dumps(given)}));"


CLI = Cli(
    program="codex",
    package="@openai/codex",
    oldest="0.160.0",
    models=MODELS,
    args=["exec", "-m", "{model}", "--sandbox", "workspace-write", "--skip-git-repo-check", "--json"],
    flags=[
        Flag(["-m", "--model"], yields_to="(-c|--config=)?model ?="),
        roles.SANDBOX,
        Flag(["--skip-git-repo-check"], False),
        Flag(["--json", "--experimental-json"], False),
    ],
    asks_for_events="--(experimental-)?json",
    account=_account,
    keys=_keys,
    reader=CodexReader,
    rehearsal=Rehearsal(
        _setup,
        write=lambda path, content: ("exec_command", {"cmd": _patch(path, content)}),
        read=lambda path: ("exec_command", {"cmd": f"cat {shlex.quote(path)}"}),
        shell=lambda command: ("exec_command", {"cmd": command}),
        from_code=_from_code,
        leads_away=r"(-p|--(profile|oss|remote|local-provider)\b|(-c|--config)?=?\s*(mcp_servers|notify|hooks|otel)\b|\S*\.(auth|aws)\b)",
    ),
    roles=roles.TRANSLATION,
    sessions=sessions.SESSIONS,
    rules=RULES,
    vendors=[*vendors.OPENAI, *vendors.ALIBABA, *vendors.AMAZON, *vendors.COMPATIBLE],
    exit_codes={2: LAUNCH_FAILED},
    session_file=_session_file,
    reports_headroom=True,
    streams_unseen=True,
)
