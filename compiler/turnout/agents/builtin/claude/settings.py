"""Claude Code's settings files, and the account that they and the environment select."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from turnout.agents import config_files
from turnout.agents.cli import Account, Call
from turnout.agents.fields import Document, mapping, text
from turnout.base.checkouts import linked_worktree, up_to_the_top

SHARED, LOCAL = ".claude/settings.json", ".claude/settings.local.json"


def user_file(call: Call) -> Path:
    return call.place("CLAUDE_CONFIG_DIR", "~/.claude") / "settings.json"


def repository_file(call: Call) -> Path:
    """The local settings at the top of the main worktree. They apply in every subfolder and every linked worktree."""
    top = up_to_the_top(call.folder)[-1]
    linked = linked_worktree(str(top))
    return Path(linked.main if linked and linked.main and linked.top == os.path.realpath(top) else top, LOCAL)


def from_flags(call: Call) -> Iterator[tuple[Path, Document]]:
    """Each use of --settings: the folder that its paths are relative to, and what it holds."""
    for given in call.values("--settings"):
        if given.lstrip().startswith("{"):
            yield call.folder, config_files.parsed(given, "--settings")
        else:
            yield (call.folder / given).parent, config_files.read(call.folder / given)


def _layers(call: Call) -> list[Document]:
    files = [user_file(call), call.folder / SHARED, *dict.fromkeys([call.folder / LOCAL, repository_file(call)])]
    return [*map(config_files.read, files), *(given for _, given in from_flags(call))]


def keys(call: Call) -> list[str]:
    settings = config_files.merged(_layers(call))
    names = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"]
    names += ["ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_AWS_API_KEY"]
    if {"CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_MANTLE"} & {*call.environ, *mapping(settings, "env")}:
        names.append("AWS_BEARER_TOKEN_BEDROCK")
    return [*names, *config_files.keys_named_in(text(settings, "apiKeyHelper"))]


def account(call: Call) -> Account:
    layers = _layers(call)
    settings = config_files.merged(layers)
    environ = {**call.environ, **{name: str(value) for name, value in mapping(settings, "env").items()}}
    login = call.login("CLAUDE_CONFIG_DIR", "~/.claude")
    clouds = ("BEDROCK", "MANTLE", "VERTEX", "FOUNDRY", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY")
    if cloud := next((c for c in clouds if environ.get(f"CLAUDE_CODE_USE_{c}", "0") not in ("", "0", "false")), None):
        prefixes = ("AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_BEARER", "ANTHROPIC_", "GOOGLE_APPLICATION_")
        identity = " ".join(environ[name] for name in sorted(environ) if name.startswith(prefixes))
        region = environ.get("AWS_REGION") or environ.get("CLOUD_ML_REGION", "")
        return Account(f"{cloud} {region}", identity, login, opaque=f"CLAUDE_CODE_USE_{cloud} is set")
    names = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")
    name = next(filter(environ.get, chain(names, ["CLAUDE_CODE_OAUTH_TOKEN"])), "")
    opaque = "it has a login token, not a key" if name == "CLAUDE_CODE_OAUTH_TOKEN" else ""
    if not name and (helper := text(settings, "apiKeyHelper")):
        # A project's own helper, such as `cat .key`, may give another key in another project.
        where = "" if helper == text(layers[0], "apiKeyHelper") else f" in {call.folder}"
        login, opaque = f"{login} {helper}{where}", "its key comes from apiKeyHelper"
    endpoint, key = environ.get("ANTHROPIC_BASE_URL", ""), environ.get(name, "")
    return Account(endpoint, key, login, "anthropic", names, name == names[0], opaque, "/v1")
