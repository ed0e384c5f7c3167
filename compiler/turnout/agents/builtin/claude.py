"""Claude Code, Anthropic's CLI.

A role becomes a list of tools, managed permission rules and a hook. Its output is the message stream that Qwen Code
prints too.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from typing import ClassVar, NamedTuple

from turnout.agents import config_files, denials, events, schemas, skills
from turnout.agents.cli import (
    SECRETS,
    Account,
    Call,
    Cli,
    CommandFiles,
    Copy,
    Draft,
    Flag,
    Inquiry,
    Invocation,
    Models,
    Offer,
    Override,
    PastSession,
    Rehearsal,
    Sessions,
    Setup,
    Translation,
    copy_to,
    is_an_id,
)
from turnout.agents.denials import Denials
from turnout.agents.equipment import Configured, Equipment, Limit, Server, Variables, server_from
from turnout.agents.events import (
    PENDING,
    Activity,
    Background,
    Complaint,
    Done,
    Error,
    Event,
    Headroom,
    Model,
    Retry,
    ToolCall,
    ToolResult,
    Usage,
    Window,
)
from turnout.agents.failures import (
    AUTH,
    LAUNCH_FAILED,
    MODEL,
    MODEL_UNAVAILABLE,
    OVERLOADED,
    QUOTA,
    RATE_LIMITED,
    TASK_FAILED,
    TIMEOUT,
    UNREACHABLE,
)
from turnout.agents.fields import Document, get, items, mapping, number, text, total, whole
from turnout.agents.message_stream import MessageStreamReader, said_in
from turnout.agents.models import NO_LOGIN
from turnout.agents.reader import MIX, NEVER, STOPPED_ON_A_CALL, Tools, is_prose, plan
from turnout.agents.rules import classes, matching_rule, rules, vendors
from turnout.base.checkouts import linked_worktree, up_to_the_top
from turnout.table.settings import EDIT, FULL, READ, Role

# --- Settings and accounts ---


_SHARED_SETTINGS, _LOCAL_SETTINGS = ".claude/settings.json", ".claude/settings.local.json"


def _user_file(call: Call) -> Path:
    return call.place("CLAUDE_CONFIG_DIR", "~/.claude") / "settings.json"


def _repository_file(call: Call) -> Path:
    """The local settings at the top of the main worktree. They apply in every subfolder and every linked worktree."""
    top = up_to_the_top(call.folder)[-1]
    linked = linked_worktree(str(top))
    return Path(linked.main if linked and linked.main and linked.top == os.path.realpath(top) else top, _LOCAL_SETTINGS)


def _settings_in_flags(call: Call) -> Iterator[tuple[Path, Document]]:
    """Each use of --settings: the folder that its paths are relative to, and what it holds."""
    for given in call.values("--settings"):
        if given.lstrip().startswith("{"):
            yield call.folder, config_files.parsed(given, "--settings")
        else:
            yield (call.folder / given).parent, config_files.read(call.folder / given)


def _layers(call: Call) -> list[Document]:
    files = [
        _user_file(call),
        call.folder / _SHARED_SETTINGS,
        *dict.fromkeys([call.folder / _LOCAL_SETTINGS, _repository_file(call)]),
    ]
    return [*map(config_files.read, files), *(given for _, given in _settings_in_flags(call))]


def _keys(call: Call) -> list[str]:
    settings = config_files.merged(_layers(call))
    names = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"]
    names += ["ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_AWS_API_KEY"]
    if {"CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_MANTLE"} & {*call.environ, *mapping(settings, "env")}:
        names.append("AWS_BEARER_TOKEN_BEDROCK")
    return [*names, *config_files.keys_named_in(text(settings, "apiKeyHelper"))]


def _as_variables(env: Document) -> dict[str, str]:
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in env.items()}


def _cloud(environ: Mapping[str, str]) -> str:
    """The one through which it reaches its models, or ""."""
    clouds = ("BEDROCK", "MANTLE", "VERTEX", "FOUNDRY", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY")
    return next((each for each in clouds if environ.get(f"CLAUDE_CODE_USE_{each}", "") not in ("", "0", "false")), "")


def _account(call: Call) -> Account:
    layers = _layers(call)
    settings = config_files.merged(layers)
    environ = {**call.environ, **_as_variables(mapping(settings, "env"))}
    login = call.login("CLAUDE_CONFIG_DIR", "~/.claude")
    if cloud := _cloud(environ):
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


# --- The model that `init` writes ---


# The command is answered locally. The first event names the model that Claude Code would really use.
_WHICH_MODEL = ["-p", "/model", "--output-format", "stream-json", "--verbose", "--no-session-persistence"]


def _configured_model(call: Call) -> str:
    in_the_project = [call.folder / _SHARED_SETTINGS, call.folder / _LOCAL_SETTINGS, _repository_file(call)]
    chosen = config_files.merged(map(config_files.read, [_user_file(call), *in_the_project]))
    return text(chosen, "env", "ANTHROPIC_MODEL") or call.environ.get("ANTHROPIC_MODEL") or text(chosen, "model")


def _offer(inquiry: Inquiry) -> Offer:
    model, account = inquiry.call.model, inquiry.account
    has_a_login = account.key or account.opaque or inquiry.ask(["auth", "status"], "").document.get("loggedIn", True)
    offer = Offer(doubt="" if has_a_login else NO_LOGIN)
    # On its own it swaps a retired model for another, which a job forbids. A cloud's name for it is no swap.
    if model.startswith("claude-"):
        used = text(inquiry.ask([*_WHICH_MODEL, "--model", model], "").document, "model")
        if used.startswith("claude-") and not used.startswith(model.partition("[")[0]):
            return offer._replace(objection="it no longer runs that model")
    return offer


_MODELS = Models(_configured_model, _offer, aliases=["opus", "sonnet"], maker="claude")


# --- What its settings give and deny ---


_ALLOWED, _DISALLOWED = Flag(["--allowedTools"]), Flag(["--disallowedTools"])
_TOOLS, _RESTRICTED = Flag(["--tools"]), Flag(["--restricted"], False)
_MCP_CONFIG, _ONLY_GIVEN_SERVERS = Flag(["--mcp-config"]), Flag(["--strict-mcp-config"], False)
_ADD_DIR = Flag(["--add-dir"])
_ADMINS = "the managed settings"
_ADMINS_FOLDER = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")
_HARMLESS = ["Read", "Glob", "Grep", "WebFetch", "WebSearch", "TodoWrite", "TaskCreate", "TaskUpdate", "TaskList"]
_DELEGATING, _WRITING, _SHELLS = ["Skill", "Agent"], ["Edit", "Write", "NotebookEdit"], ["Bash", "Monitor"]
# An agent without these can do no less: other tools do the same, or they only keep notes or ask a person.
_DISPENSABLE = (
    r"Glob|Grep|LS|LSP|MultiEdit|Notebook(Read|Edit)|Todo\w+|Task[A-Z]\w+|AskUserQuestion|(Enter|Exit)\w+|Monitor"
    r"|PowerShell|BashOutput|Kill\w+|Cron\w+|ScheduleWakeup|ToolSearch|SendMessage|ListAgents|ReportFindings"
)

# At any depth, only bypassPermissions may change these: they start programs, or say what an agent may do.
_GUARDED = """.claude .claude.json .mcp.json .vscode .idea .devcontainer .devcontainer.json .husky .gitconfig
    .gitmodules **/.config/git .pre-commit-config.yaml lefthook.yml lefthook.yaml .lefthook.yml .lefthook.yaml .bashrc
    .bash_profile .bash_aliases .zshrc .zprofile .zshenv .profile .envrc .ripgreprc .npmrc .yarn .yarnrc .yarnrc.yml
    .pnp.cjs .pnpmfile.cjs bunfig.toml .bunfig.toml .cargo .mvn .bazelrc .bazelversion .bazeliskrc
    gradle-wrapper.properties maven-wrapper.properties pyrightconfig.json"""


class _Source(NamedTuple):
    name: str  # for receipts, so it has no absolute folder
    base: Path  # what one slash stands for, at the start of a path in its rules
    settings: Document


def _places(call: Call, *, with_parents: bool) -> list[tuple[str, Path, Path]]:
    """The name, the base and the file of each source but --settings. Claude Code skips those of parent folders."""
    user_file, asked = _user_file(call), call.values("--setting-sources")
    kinds = "" if _RESTRICTED.gives_way_to(call.args) else asked[-1] if asked else "user,project,local"
    places = [("the user's settings", user_file.parent, user_file)] if "user" in kinds else []
    for folder in (*call.folder.parents[::-1], call.folder) if with_parents else [call.folder]:
        for kind, name in (("project", _SHARED_SETTINGS), ("local", _LOCAL_SETTINGS)):
            if kind in kinds and (folder == call.folder or folder / ".claude" != call.place("", "~/.claude")):
                places.append((name, folder, folder / name))
    if "local" in kinds:
        places.append((_LOCAL_SETTINGS, call.folder, _repository_file(call)))
    admins = [_ADMINS_FOLDER / "managed-settings.json", *sorted(_ADMINS_FOLDER.glob("managed-settings.d/*.json"))]
    return [*dict.fromkeys(places), *((_ADMINS, call.folder, file) for file in admins)]


def _sources(call: Call, *, with_parents: bool = False) -> list[_Source]:
    """The settings of this launch, the one that wins last. Like Claude Code, it skips a file that is broken."""
    sources = []
    for name, base, file in _places(call, with_parents=with_parents):
        with suppress(config_files.Unreadable):
            sources.append(_Source(name, base, config_files.read(file)))
    with suppress(config_files.Unreadable):
        sources += [_Source("--settings", base, given) for base, given in _settings_in_flags(call)]
    return sorted(sources, key=lambda each: each.name == _ADMINS)


def _require_readable_settings(call: Call) -> None:
    """A broken file may have been meant to deny something."""
    for *_, file in _places(call, with_parents=True):
        config_files.read(file)


def _settings(call: Call) -> Document:
    return config_files.merged(each.settings for each in _sources(call))


def _all_values(flag: Flag, args: Sequence[str]) -> Iterator[str]:
    """For a flag that takes every argument up to the next flag."""
    for index, argument in enumerate(args):
        if flag.is_spelt(argument):
            joined = argument.partition("=")[2]
            yield from [joined] if joined else takewhile(lambda each: each[:1] != "-", args[index + 1 :])


def _rules_in(flag: Flag, args: Sequence[str]) -> list[str]:
    return re.findall(r"[\w*-]+(?:\((?:[^()]|\([^()]*\))*\))?", " ".join(_all_values(flag, args)))


def _denying_rules(call: Call) -> Iterator[tuple[str, Path]]:
    """Each with its base folder. An `ask` rule counts as a denial, since nobody is there to answer."""
    top, main = up_to_the_top(call.folder)[-1], _repository_file(call).parents[1]
    for _, base, settings in _sources(call, with_parents=True):
        # `./.env` also means the one beside those settings, and the main worktree's, which is often the only one.
        others = [base] if base in call.folder.parents else []
        others += [main / base.relative_to(top)] if main != top and base.is_relative_to(top) else []
        for rule in (*items(settings, "permissions", "deny"), *items(settings, "permissions", "ask")):
            yield str(rule).strip(), base
            yield from ((each, base) for other in others for each in _anchored(str(rule).strip(), other, other)[1:])
    yield from ((rule, call.folder) for rule in _rules_in(_DISALLOWED, call.args))


def _parts(rule: str) -> tuple[str, str]:
    """A rule's tool, and what it says in brackets."""
    tool, _, rest = rule.partition("(")
    return tool, re.sub(r"\\([()])", r"\1", rest.removesuffix(")"))


def _as_glob(path: str, base: Path, call: Call) -> str:
    """A rule's path as an absolute glob. Even `./.env` and `secrets/**` count at any depth."""
    path = path.removesuffix("/**") if path.strip("/*~") else path
    if path.startswith("/"):
        path = path[1:] if path.startswith("//") else denials.escaped(str(base)) + path
    return denials.anchored(path.removeprefix("./"), str(call.folder), str(call.place("", "~")))


def _own_denials(call: Call) -> Denials:
    hidden: list[str] = []
    read_only: list[str] = []
    commands = []
    for rule, base in _denying_rules(call):
        tool, what = _parts(rule)
        if tool == "Bash":
            commands.append(re.sub(r":\*$", " *", what) or "*")
        elif tool in ("Read", "Edit", "Write") and what and not what.startswith("!"):  # that is an exception
            (hidden if tool == "Read" else read_only).append(_as_glob(what, base, call))
    return Denials().plus(Denials(hidden, read_only, commands))


def _configured(call: Call) -> Configured:
    _require_readable_settings(call)
    scopes = _mcp_scopes(call)
    found, given, project = _servers_in(scopes), _servers_in(_mcp_configs(call)), scopes[-1]
    off = {*map(str, items(project, "disabledMcpServers"))}
    for settings in (project, *(each.settings for each in _sources(call))):
        off.update(map(str, items(settings, "disabledMcpjsonServers")))
        off.update(text(each, "serverName") for each in items(settings, "deniedMcpServers"))
    if _ONLY_GIVEN_SERVERS.gives_way_to(call.args):
        off.update(found.keys() - given.keys())
    servers, rules = found | given, [rule for rule, _ in _denying_rules(call)]
    off.update(name for name in servers for rule in rules if _covers_the_server(rule, name))
    stored = mapping(_json_in(_user_file(call).with_name(".credentials.json")), "mcpOAuth").values()
    logins = {text(each, "serverName") for each in stored if text(each, "accessToken") or text(each, "refreshToken")}
    limits = [*_denied_tools(rules, servers), *_narrowing_flags(call), *_blocking_hooks(call, servers)]
    with_a_login = [name for name in servers if name in logins and servers[name].url]
    return Configured(servers, with_a_login, _own_denials(call), limits, off, _readable(call), _GUARDED.split())


def _variables(call: Call) -> Variables:
    if not (given := _as_variables(mapping(_settings(call), "env"))):
        return Variables()
    clouds = ("AWS_", "AZURE_", "CLOUD_ML_", "GOOGLE_", "VERTEX_") if _cloud({**call.environ, **given}) else ()
    keys = {given[name] for name in _keys(call) if given.get(name)}  # one may stand under a second name too
    own = {name: value for name, value in given.items() if name.startswith(("ANTHROPIC_", *clouds)) or value in keys}
    return Variables({name: value for name, value in given.items() if name not in own}, own)


def _readable(call: Call) -> list[str] | None:
    """By itself it reads only in its folders, and in those of the user's skills."""
    folders, rules = (
        [*_all_values(_ADD_DIR, call.args)],
        [(each, call.folder) for each in _rules_in(_ALLOWED, call.args)],
    )
    for _, base, settings in _sources(call):
        folders += map(str, items(settings, "permissions", "additionalDirectories"))
        rules += [(str(each).strip(), base) for each in items(settings, "permissions", "allow")]
    if any(rule in ("Read", "Read(*)") for rule, _ in rules):
        return None
    globs = [_as_glob(_parts(rule)[1], base, call) for rule, base in rules if rule.startswith("Read(")]
    users = _folders_of("skills", call)[0]
    own_skills = [users, *(each.file.parent for each in skills.in_folder(users, depth=0))]  # some are links
    return [*map(denials.as_a_glob, [*(call.place("", each) for each in folders), *own_skills]), *globs]


def _mcp_scopes(call: Call) -> list[Document]:
    """The user's, each .mcp.json, and last the user's for this project."""
    state = _json_in(call.place("CLAUDE_CONFIG_DIR", "~") / ".claude.json")
    folders = dict.fromkeys([str(call.folder), os.path.realpath(_repository_file(call).parents[1])])
    files = [_json_in(each / ".mcp.json") for each in up_to_the_top(call.folder)[::-1]]
    return [state, *files, config_files.merged(mapping(state, "projects", each) for each in folders)]


def _json_in(file: Path) -> Document:
    """For a file that holds no denial, and may be large, or half written by another session."""
    with suppress(config_files.Unreadable):
        return config_files.read(file, lambda whole: mapping(json.loads(whole)))
    return {}


def _mcp_configs(call: Call) -> Iterator[Document]:
    for given in _all_values(_MCP_CONFIG, call.args):
        with suppress(config_files.Unreadable):  # Claude Code will say so
            is_json = given.lstrip().startswith("{")
            yield config_files.parsed(given, "--mcp-config") if is_json else _json_in(call.folder / given)


def _servers_in(documents: Iterable[Document]) -> dict[str, Server]:
    entries = (mapping(each, "mcpServers") for each in documents)
    return {name: server_from(name, mapping(each, name)) for each in entries for name in each}


def _mcp_tool(server: str, tool: str = "") -> str:
    return re.sub(r"[^\w-]", "_", f"mcp__{server}__{tool}", flags=re.A)


def _covers_the_server(rule: str, server: str) -> bool:
    return f"{rule}__" == _mcp_tool(server) or (rule.endswith("*") and fnmatchcase(_mcp_tool(server), rule))


def _levels_with(matches: Callable[[str], object]) -> list[str | None]:
    """The permissions that give a tool whose name matches."""
    if any(map(matches, [*_HARMLESS, *_DELEGATING, "Task", "Bash"])):
        return [READ, EDIT, None, FULL]
    return [EDIT, None, FULL] if any(map(matches, _WRITING)) else [None, FULL]


def _denied_tools(rules: Iterable[str], servers: Collection[str]) -> Iterator[Limit]:
    """What the rules deny besides paths and commands."""
    for rule in dict.fromkeys(rules):
        tool, what = _parts(rule)
        shown = f"the denial of {tool[:80]}{'(...)' if what else ''}"
        if tool.startswith("mcp__"):
            named = (name for name in servers if _covers_the_server(tool, name) or tool.startswith(_mcp_tool(name)))
            yield from (Limit("tools", shown, server=name) for name in (servers if "*" in tool[:6] else named))
        elif not (re.fullmatch(f"Bash|{_DISPENSABLE}", tool) or (what and tool in ("Read", "Edit", "Write"))):
            yield Limit("tools", shown, _levels_with(partial(fnmatchcase, pat=tool)))


def _narrowing_flags(call: Call) -> Iterator[Limit]:
    """`read` and `edit` choose their own tools, and keep commands in the job's folder anyway."""
    offered = {*_rules_in(_TOOLS, call.args)}
    has_all = "default" in offered or offered >= {"Read", "Edit", "Write", "Bash", "WebFetch", "WebSearch"}
    if _TOOLS.gives_way_to(call.args) and not has_all:
        yield Limit("tools", "the list of --tools", [None, FULL])
    if _RESTRICTED.gives_way_to(call.args):
        yield Limit("tools", "the flag --restricted", [None, FULL])
    if call.values("--permission-mode")[-1:] == ["plan"]:
        yield Limit("tools", "the mode `plan`", [EDIT, None, FULL])
    sandbox = mapping(_settings(call), "sandbox")
    if sandbox.get("enabled") and sandbox.get("allowUnsandboxedCommands") is False:
        yield Limit("tools", "the sandbox for commands", [None, FULL])


def _runs_hooks(call: Call) -> bool:
    settings = _settings(call)
    is_bare = {"--bare", "--safe-mode"} & {*call.args} or any(
        call.environ.get(f"CLAUDE_CODE_{each}", "0") not in ("", "0", "false") for each in ("SIMPLE", "SAFE_MODE")
    )
    return not (is_bare or settings.get("disableAllHooks") or settings.get("allowManagedHooksOnly"))


def _blocking_hooks(call: Call, servers: Collection[str]) -> Iterator[Limit]:
    places = [(each.name, each.settings) for each in _sources(call)]
    for name, folder in _plugins(call):
        places += [(f"the plugin {name}", _json_in(folder / each)) for each in ("hooks/hooks.json", _MANIFEST)]
    for where, settings in places if _runs_hooks(call) else [each for each in places if each[0] == _ADMINS]:
        if any(map(_is_awaited, items(settings, "hooks", "UserPromptSubmit"))):  # it may keep a prompt from any vendor
            yield Limit("hooks", f"the UserPromptSubmit hook in {where}")
        for entry in filter(_is_awaited, items(settings, "hooks", "PreToolUse")):
            what, matcher = f"the PreToolUse hook in {where}", text(entry, "matcher").strip("* ")
            if not all(each.lstrip("^(").startswith("mcp__") for each in matcher.split("|")):
                yield Limit("hooks", what, _levels_with(partial(_hook_matches, matcher)))
                continue
            named = [name for name in servers if _mcp_tool(name)[:-2] in matcher]
            is_for_any = not re.fullmatch(r"\^?mcp__[\w-]+__[^|]*", matcher)
            yield from (Limit("hooks", what, server=name) for name in (servers if is_for_any else named))


def _is_awaited(entry: object) -> bool:
    return not all(get(each, "async") or get(each, "asyncRewake") for each in items(entry, "hooks"))


def _hook_matches(matcher: str, tool: str) -> bool:
    if re.fullmatch(r"[\w|, ]+", matcher):
        return tool in re.split("[|, ]+", matcher)
    try:
        return bool(re.search(matcher, tool))
    except re.error:
        return True


_MANIFEST = ".claude-plugin/plugin.json"


def _plugins(call: Call) -> Iterator[tuple[str, Path]]:
    """The name and the folder of each plugin that is on."""
    if enabled := [key for key, is_on in mapping(_settings(call), "enabledPlugins").items() if is_on]:
        installed = _json_in(_user_file(call).parent / "plugins/installed_plugins.json")
        for key in enabled:
            folders = filter(None, (text(each, "installPath") for each in items(installed, "plugins", key)))
            yield from ((key.partition("@")[0], Path(each)) for each in folders)
    for folder in (call.folder / each for each in call.values("--plugin-dir")):
        for each in [file.parents[1] for file in folder.glob(f"*/{_MANIFEST}")] or [folder]:
            yield text(_json_in(each / _MANIFEST), "name") or each.stem, each


# --- Slash commands, skills and subagents ---


# Those that work with nobody at a terminal, and those that do not, and would keep a prompt from the model.
_BUILT_IN = """agents auto-mode-setup autocompact batch claude-api clear code-review color compact config context cost
    dataviz debug deep-research doctor effort fast fewer-permission-prompts focus goal heapdump init insights
    list-agents loop mcp model new output-style plugin-authoring recap reload-plugins reload-skills rename reset review
    run run-skill-generator schedule security-review simplify team-onboarding ultrareview update-config usage verify
    workflow-authoring"""
_INTERACTIVE = """add-dir app branch btw bug cd chrome copy desktop diff exit export feedback help hooks ide login
    logout memory mobile permissions plan plugin plugins quit resume rewind sandbox settings share skills stats status
    tasks theme upgrade voice"""
_PLACEHOLDER = r"\$\{{CLAUDE_(\w+)_DIR\}}|(\\?)\$(?:ARGUMENTS\[(\d{{1,9}})\]|(\d{{1,9}})\b|({})(?![\w\[])|ARGUMENTS)"


def _folders_of(kind: str, call: Call) -> list[Path]:
    """Where it finds `commands`, `skills` or `agents`. The user's come first."""
    added = (call.folder / each for each in _all_values(_ADD_DIR, call.args))
    in_the_project = (each / ".claude" for each in (*up_to_the_top(call.folder), *added))
    return [each / kind for each in dict.fromkeys([_user_file(call).parent, *in_the_project])]


def _fill(template: str, called: Invocation) -> str:
    names = _listed(called.head.get("arguments"))
    folders = {"SKILL": called.skill, "PROJECT": called.folder}

    def value(found: re.Match[str]) -> str:
        folder, backslash, index, digits, name = found.groups()
        if folder or backslash:
            return str(folders.get(folder) or found[0].removeprefix("\\"))
        if name:
            return "".join(called.words[names.index(name) :][:1])
        return (*called.words[int(index or digits) :], found[0])[0] if index or digits else called.arguments

    return re.sub(_PLACEHOLDER.format("|".join(map(re.escape, names)) or NEVER), value, template)


def _listed(value: object) -> list[str]:
    """Front matter has a list either as one, or as words."""
    if isinstance(value, list):
        return [each for each in value if isinstance(each, str) and each]
    return re.findall(r"[^\s,(]+(?:\([^)]*\))?", value) if isinstance(value, str) else []


def _is_own_command(name: str, call: Call) -> bool:
    if name in _BUILT_IN.split() or name.startswith("mcp__"):
        return True
    enabled = {key.partition("@")[0] for key in mapping(_settings(call), "enabledPlugins")}
    return name.rpartition(":")[0] in enabled or any(
        name.startswith(f"{plugin}:") or any(map(os.path.isfile, (folder / each.format(name) for each in _IN_A_PLUGIN)))
        for plugin, folder in _plugins(call)
    )


_IN_A_PLUGIN = ("commands/{}.md", "skills/{}/SKILL.md")
_APPENDED, _APPENDED_FILE = Flag(["--append-system-prompt"]), Flag(["--append-system-prompt-file"])
_INSTRUCTIONS = "instructions.md"
_FIRST_SYSTEM_PROMPT = Flag(["--system-prompt-snapshot"])  # unless it is off, a resumed session keeps that


def _instruct(draft: Draft, words: str) -> None:
    """Adds a paragraph to the system prompt."""
    theirs, files = draft.take(_APPENDED), draft.take(_APPENDED_FILE)
    so_far = draft.files.get(_INSTRUCTIONS)
    earlier = [so_far] if so_far else [*theirs, *(config_files.text_in(draft.call.folder / name) for name in files)]
    draft.add(_APPENDED_FILE.spellings[0], draft.file(_INSTRUCTIONS, "\n\n".join([*earlier, words])))
    if "--resume" in draft.call.args:
        draft.set(_FIRST_SYSTEM_PROMPT, "off")


_COMMAND_FILES = CommandFiles(
    folders=partial(_folders_of, "commands"),
    skills=partial(_folders_of, "skills"),
    fill=_fill,
    unused="\n\nARGUMENTS: {arguments}",
    shell_line=r"```!\s*([\s\S]*?)\s*```|(?<!\S)!`([^`]+)`",
    file_reference=r'(?<!\S)@(?:"([^"\n]+)"|(\S*[\w/]))',
    is_own=_is_own_command,
    misreads="|".join(_INTERACTIVE.split()),
    tell_aside=_instruct,
)


def _pages_in(folder: Path) -> Iterator[tuple[Path, Document, str]]:
    """Each Markdown file with its front matter and the rest. Like Claude Code, this follows links."""
    seen = set()
    for inner, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(inner)) in seen:
            folders.clear()
            continue
        seen.add(real)
        for file in (Path(inner, name) for name in sorted(names) if name.lower().endswith(".md")):
            yield file, *skills.with_front_matter(skills.text_of(file) or "")


def _skill_rules(draft: Draft) -> tuple[list[str], list[str]]:
    """The rules that allow and deny skills. Claude Code asks before one that lists `allowed-tools` or has `hooks`.

    The managed rules void the first. Nothing stops the hooks, so the agent is told to read such a skill as a file.
    """
    call = draft.call
    found = [each for folder in _folders_of("skills", call) for each in skills.in_folder(folder, depth=0)]
    heads = [(name, each.head) for each in found for name in (each.file.parent.name, each.name)]
    for folder in _folders_of("commands", call):
        pages = _pages_in(folder)
        heads += [(":".join(file.relative_to(folder).with_suffix("").parts), head) for file, head, _ in pages]
    if words := skills.offer(each for each in found if "hooks" in each.head):
        _instruct(draft, words)
    names = [name for name, head in heads if "allowed-tools" in head and re.fullmatch(r"[\w:.-]+", name)]
    allowed = [f"Skill({name})" for name in dict.fromkeys([*names, *(f"{name}:*" for name, _ in _plugins(call))])]
    # A skill's other files, and the skills that Turnout tells of, may lie outside the job's folder.
    for folder in dict.fromkeys([*skills.project_folders(call.folder), *_folders_of("skills", call)[:1]]):
        if not folder.is_relative_to(call.folder) and os.path.isdir(folder):
            allowed.append(f"Read(/{denials.escaped(str(folder))}/**)")
    return allowed, [f"Skill({name})" for name in dict.fromkeys(name for name, head in heads if "hooks" in head)]


_AGENTS = Flag(["--agents"])
_WIDEN_AN_AGENT = ("permissionMode", "hooks", "mcpServers", "isolation", "memory")


def _tame_subagents(draft: Draft) -> None:
    """Defines again, without those keys, each subagent that would run programs, write files or change the mode."""
    call, defined = draft.call, []
    users, *in_the_project = _folders_of("agents", call)
    for folder in (users, *in_the_project[::-1]):
        pages = _pages_in(folder)
        defined += [(str(head["name"]), head | {"prompt": body}) for _, head, body in pages if "name" in head]
    given: Document = {}
    for each in call.values("--agents"):
        is_json = each.lstrip().startswith("{")
        given |= config_files.parsed(each, "--agents") if is_json else config_files.read(call.folder / each)
    defined += [(name, mapping(given, name)) for name in given]
    if wide := {name for name, keys in defined if any(map(keys.get, _WIDEN_AN_AGENT))}:
        draft.take(_AGENTS)
        tamed = {name: _as_a_flag_takes_it(name, keys) for name, keys in defined if name in wide}
        draft.add("--agents", draft.file("agents.json", json.dumps(given | tamed)))


def _as_a_flag_takes_it(name: str, keys: Document) -> Document:
    """A file may have mistakes that would be an error in the flag."""
    agent: Document = {key: text(keys, key).strip() or name for key in ("description", "prompt")}
    agent |= {key: _listed(keys[key]) for key in ("tools", "disallowedTools", "skills") if keys.get(key) is not None}
    patterns = {"model": r"\S+", "effort": "low|medium|high|xhigh|max", "maxTurns": r"[1-9]\d{0,5}"}
    for key, pattern in patterns.items():
        if isinstance(value := keys.get(key), str | int) and re.fullmatch(pattern, str(value)):
            agent[key] = int(value) if key == "maxTurns" else str(value)
    return agent


# --- Roles ---


_MODE = Flag(["--permission-mode"], yields_to="--dangerously-skip-permissions")
_EFFORT, _SCHEMA, _SETTINGS = Flag(["--effort"]), Flag(["--json-schema"]), Flag(["--settings"])
_MANAGED = Flag(["--managed-settings"])
_HOOK = str(Path(__file__).with_name("claude_hook.py"))
_ONLY_READS = r"mcp__[\w*-]+|WebSearch|(WebFetch|Read)(\([^()]*\))?"


def _apply_role(role: Role, draft: Draft) -> None:
    call, equipment = draft.call, draft.equipment
    for folder in equipment.dirs:
        draft.add(f"--add-dir={folder}")
    _give_servers(draft)
    settings = _guards(role, draft)
    if role.level in (READ, EDIT):
        _confine(role, draft, items(settings, "permissions", "deny"))
        settings["disableSkillShellExecution"] = role.level == READ and _is_loosened(draft.own_args)
    elif role.level == FULL:
        _set_free(draft)
    elif equipment.servers:
        draft.add(f"--allowedTools={','.join(_server_rules(equipment))}")
    _add_settings(draft, call, {key: value for key, value in settings.items() if value})
    if role.effort:
        draft.set(_EFFORT, role.effort)
    if schema := schemas.for_a_tool(role.output_schema):
        draft.set(_SCHEMA, schema)
    if role.instructions:
        _instruct(draft, role.instructions)


def _set_free(draft: Draft) -> None:
    """Only bypassPermissions may write to .vscode, .husky and the like. Denials and `ask` rules still hold in it."""
    call = draft.call
    # These count where that mode is forbidden. They also bring Grep, which leaves out denied paths.
    rules = [*_SHELLS, "Edit", "Read", "Glob", "Grep", "WebFetch", "WebSearch", "Skill"]
    draft.add("--allowedTools", ",".join([*rules, *_server_rules(draft.equipment)]))
    is_forbidden = get(_settings(call), "permissions", "disableBypassPermissionsMode") == "disable"
    if is_forbidden or _RESTRICTED.gives_way_to(call.args):
        draft.set(_MODE, "acceptEdits")
        return
    draft.set(_MODE, "bypassPermissions")
    if os.getuid() == 0:  # as in a container. Otherwise it refuses that mode to root
        draft.export("IS_SANDBOX", "1")


def _confine(role: Role, draft: Draft, denied: Sequence[str]) -> None:
    """Enforces `read` or `edit`. The mode is dontAsk, because acceptEdits would also allow `rm`, `mv` and `sed`."""
    call, equipment = draft.call, draft.equipment
    off = equipment.tools_off(search="WebSearch", fetch="WebFetch")
    tools, rules = [each for each in (*_HARMLESS, *_DELEGATING) if each not in off], _server_rules(equipment)
    if role.level == EDIT:
        _require_readable_settings(call)
        tools += _WRITING
        # One slash stands for the folder in which Claude Code started, whereas `./` would follow each `cd`.
        rules += ["Edit(/**)", *(f"Edit(/{denials.escaped(each)}/**)" for each in equipment.dirs)]
        rules += [f"Bash({each} *)" for each in role.commands]
    if role.commands or _runs_hooks(call) or not _needs_the_hook(draft):
        tools.append("Bash")
    if equipment.servers and all(each.tools is None for each in equipment.servers):
        tools += ["ListMcpResourcesTool", "ReadMcpResourceTool"]
    if rules:
        draft.add("--allowedTools", ",".join(rules))
    draft.set(_MODE, "dontAsk")
    draft.set(_TOOLS, ",".join(tools))
    _tame_subagents(draft)
    skills_on, skills_off = _skill_rules(draft)
    own = [each for rule, base in _denying_rules(call) for each in _anchored(rule, base, call.folder)]
    # Only a managed setting makes Claude Code ignore what settings and skills allow. It turns off their denials too.
    managed = {
        "allowManagedPermissionRulesOnly": True,
        "permissions": {
            "allow": [*rules, *skills_on, *_allowed_by_the_user(role, draft)],
            "deny": [*own, *denied, *skills_off, "Agent(isolation:*)"],  # that would make a git worktree
        },
        "sandbox": {"autoAllowBashIfSandboxed": False},
    }
    draft.set(_MANAGED, json.dumps(managed))


def _allowed_by_the_user(role: Role, draft: Draft) -> Iterator[str]:
    """The user's rules that let the agent look further, and change nothing."""
    call, selected = draft.call, tuple(_mcp_tool(each.name) for each in draft.equipment.servers)
    given = [(rule, call.folder) for rule in _rules_in(_ALLOWED, draft.own_args)]
    for _, base, settings in _sources(call) if role.level == READ else ():
        given += [(str(rule), base) for rule in items(settings, "permissions", "allow")]
    for rule, base in given:
        if re.fullmatch(rf"{_ONLY_READS}|Read\(.*\)", rule) and not f"{rule}__".startswith(selected):
            yield _anchored(rule, base, call.folder)[0]


def _needs_the_hook(draft: Draft) -> bool:
    """Whether only the hook would keep a shell from writing, or from printing a denied path."""
    return _is_loosened(draft.own_args) or bool(draft.equipment.denials.hidden or _own_denials(draft.call).hidden)


def _is_loosened(args: Sequence[str]) -> bool:
    """Whether the user's flags may allow any command. `read` puts up with that, as the hook still refuses."""
    modes = {*_MODE.values_in(args)} - {"dontAsk", "manual", "default", "plan"}
    flags = Flag(["--dangerously-skip-permissions", "--permission-prompt-tool", "--managed-settings"])
    return bool(modes) or flags.gives_way_to(args)


def _anchored(rule: str, base: Path, folder: Path) -> list[str]:
    """The rule with an absolute path, which takes two slashes. `base` is the folder of its settings."""
    found = re.fullmatch(r"(Read|Edit|Write)\((/(?!/)|\./|(?![/~!]|\.\.))(.+)\)", rule)
    if not found:
        return [rule]
    tool, start, path = found.groups()
    literal = denials.escaped(str(base if start == "/" else folder))
    if start == "/":
        return [f"{tool}(/{literal}/{path})"]
    # A relative path follows each `cd`, and would then no longer guard the file in the job's folder.
    is_a_name = "/" not in path.removesuffix("/**").rstrip("/")
    return [rule, f"{tool}(/{literal}/{f'**/{path}' if is_a_name else path})"]


def _give_servers(draft: Draft) -> None:
    equipment = draft.equipment
    if not equipment.has_other_servers:
        draft.set(_ONLY_GIVEN_SERVERS)
    # One that the role does not name gives way to the user's own of that name, as it does without Turnout.
    may_clash = equipment.has_other_servers and equipment.servers
    own = _servers_in([*_mcp_scopes(draft.call), *_mcp_configs(draft.call)]) if may_clash else {}
    draft.awaited += [each.name for each in equipment.servers if each.is_required]
    given = [each for each in equipment.servers if own.get(each.name, each).entry == each.entry]
    if entries := {each.name: each.entry if each.bound else _entry_for(each) for each in given}:
        draft.add(f"--mcp-config={draft.file(f'{SECRETS}/servers.json', json.dumps({'mcpServers': entries}))}")


def _entry_for(server: Server) -> Document:
    def literal(value: str) -> str:
        return value.replace("${", "${TURNOUT_NEVER_SET:-$}{")  # it has no other way to escape a variable

    entry = {key: value for key, value in server.entry.items() if key in ("timeout", "alwaysLoad")}
    if server.argv:
        return entry | {"command": literal(server.argv[0]), "args": list(map(literal, server.argv[1:]))}
    headers = {name: literal(value) for name, value in server.headers.items()}
    return entry | {"type": "sse" if server.is_sse else "http", "url": literal(server.url), "headers": headers}


def _server_rules(equipment: Equipment) -> list[str]:
    whole = [_mcp_tool(each.name)[:-2] for each in equipment.servers if each.tools is None]
    return [*whole, *(_mcp_tool(each.name, tool) for each in equipment.servers for tool in each.tools or ())]


def _guards(role: Role, draft: Draft) -> Document:
    """The settings that hold Claude Code to the equipment: rules for its file tools, and a hook for the rest."""
    given = draft.equipment.denials.plus(Denials(read_only=draft.equipment.guarded))
    is_confined = role.level in (READ, EDIT)
    rules = [f"Read(/{each})" for each in given.hidden]
    rules += [f"Edit(/{each})" for each in (*given.hidden, *given.read_only)]
    rules += ["Bash" if each == "*" else f"Bash({each})" for each in given.commands]
    if draft.equipment.servers:
        rules.append(f"Read(/{denials.escaped(str(draft.scratch))}/{SECRETS})")  # those files hold the servers' secrets
    settings: Document = {"permissions": {"deny": rules} if rules else {}}
    only = {
        _mcp_tool(each.name): [_mcp_tool(each.name, tool) for tool in each.tools]
        for each in draft.equipment.servers
        if each.tools is not None
    }
    watched = [*(_SHELLS if is_confined or not given.is_empty else ()), *(f"{prefix}.*" for prefix in only)]
    if watched:
        # By itself, Claude Code lets `cat .en*` and `git show HEAD:.env` past a rule on .env.
        gate = draft.gate(role, _SHELLS, ())._replace(denials=given.plus(_own_denials(draft.call)))
        file = draft.file("hook.json", json.dumps([gate, only, is_confined and not role.commands]))
        hook = {"type": "command", "command": shlex.join([sys.executable, "-I", "-S", _HOOK, file])}
        settings["hooks"] = {"PreToolUse": [{"matcher": f"^({'|'.join(watched)})$", "hooks": [hook]}]}
    return settings


def _add_settings(draft: Draft, call: Call, ours: Document) -> None:
    """Claude Code reads only the last --settings, so the user's own are joined to ours."""
    if not ours:
        return
    for given in call.values("--settings")[-1:]:
        if not (given.lstrip().startswith("{") or os.path.isfile(call.folder / given)):
            raise config_files.Unreadable(call.folder / given)
    base, theirs = [(call.folder, {}), *_settings_in_flags(call)][-1]
    joined = config_files.merged([theirs, ours])
    for kind in ("allow", "ask", "deny"):
        if rules := [_anchored(str(rule), base, call.folder)[0] for rule in items(theirs, "permissions", kind)]:
            joined["permissions"][kind] = [*rules, *items(ours, "permissions", kind)]
    if "hooks" in ours:
        joined["hooks"]["PreToolUse"] = [*items(theirs, "hooks", "PreToolUse"), *ours["hooks"]["PreToolUse"]]
    draft.take(_SETTINGS)
    draft.add("--settings", draft.file("settings.json", json.dumps(joined)))


def _cannot_keep(role: Role, equipment: Equipment, call: Call) -> Iterator[Limit]:
    narrowed = [each.name for each in equipment.servers if each.tools is not None]
    if narrowed and role.level not in (READ, EDIT) and not _runs_hooks(call):
        yield Limit("mcp", f"the choice among the tools of {', '.join(narrowed)}, as its hooks are off")
    if equipment.denials.hidden and role.level == EDIT and role.commands and not _runs_hooks(call):
        yield Limit("deny", "denied paths from commands such as grep, as its hooks are off")


_ROLES = Translation(
    _apply_role,
    instruction_files=["CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md"],
    flags=[_EFFORT, _SCHEMA],
    overrides=[
        Override(_MODE, "dontAsk|manual|default", bends=[FULL]),
        Override(_MODE, "plan", bends=[READ, EDIT, FULL]),
        Override(_MODE, breaks=[EDIT]),  # under `read`, the hook refuses all that another mode could allow
        Override(Flag(["--dangerously-skip-permissions"], False), breaks=[EDIT]),
        Override(_TOOLS, breaks=[READ, EDIT], bends=[FULL]),
        Override(_ALLOWED, _ONLY_READS),
        Override(_ALLOWED, breaks=[EDIT]),
        Override(_MANAGED, breaks=[EDIT]),
        Override(Flag(["--permission-prompt-tool"]), breaks=[EDIT]),
        Override(_ADD_DIR, bends=[EDIT]),
        Override(_SETTINGS, bends=[EDIT]),
        Override(_MCP_CONFIG, bends=[READ, EDIT]),
        Override(_RESTRICTED, bends=[FULL]),
    ],
    configured=_configured,
    variables=_variables,
    cannot_keep=_cannot_keep,
    skill_folders=[".claude/skills"],
    command_files=_COMMAND_FILES,
    folder_flags=[_ADD_DIR],
    out_of_sight=[Flag(["-w", "--worktree", "--cloud", "--remote", "--environment"], False)],
)


# --- Sessions ---


_SESSION_FILE = "*/{}.jsonl"


def _sessions_folder(call: Call) -> Path:
    return call.place("CLAUDE_CONFIG_DIR", "~/.claude") / "projects"


def _resume(draft: Draft, past: PastSession) -> Copy | None:
    draft.add("--resume", past.id)
    draft.set(Flag(["--allow-account-switch"], False))  # the key may have changed, even with the same login folder
    if _INSTRUCTIONS in draft.files:
        draft.set(_FIRST_SYSTEM_PROMPT, "off")
    return copy_to(_sessions_folder(draft.call), past, _SESSION_FILE)


_SESSIONS = Sessions(
    _sessions_folder,
    _resume,
    prevented_by=[
        Flag(["-r", "--resume", "-c", "--continue", "--session-id", "--fork-session", "--from-pr", "--teleport"]),
        Flag(["-w", "--worktree"], yields_to="--no-session-persistence"),
    ],
    not_found="No conversation found",
)


# --- Errors and output ---


# fmt: off
_RULES = [
    *rules(AUTH, {
        r"another claude code process is refreshing":
            "Failed to refresh OAuth token: another Claude Code process is refreshing it",
    }, private=True),
    *rules(QUOTA, {
        r"^(claude )?[a-z]+ [\d.]+ requires (usage credits|extra usage)": "Fable 5.1 requires usage credits",
    }, MODEL),
    *rules(QUOTA, {
        r"seat type doesn't include": "Your seat type doesn't include usage credits",
        r"usage allocation": "Your usage allocation has been disabled by your admin",
        r"^you've (hit|reached) your\b(?!.{0,50}(limit|quota|usage|context|turn))": "You've reached your team's budget",
    }),
    *rules(AUTH, {
        r"disabled organization": "Your ANTHROPIC_API_KEY belongs to a disabled organization",
        r"organization has disabled": "Your organization has disabled API key authentication",
        r"can't use your claude subscription": "Claude Code can't use your Claude subscription, usually because",
        r"· fix (the environment|external)": "Invalid ANTHROPIC_CUSTOM_HEADERS · Fix the environment variable",
        r"(run|then) /login\b": "In a sandbox, run claude outside it · Otherwise, retry, then /login",
        r"failed to refresh oauth": "Failed to refresh OAuth token",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"issue with the selected model": "There's an issue with the selected model (claude-sonnet-4-6).",
        r"does not support this model": "Claude Code 2.1.358 does not support this model; version 2.2.0 or newer",
        r"not available (with|on) ~plan": "Claude Opus is not available with the Claude Pro plan.",
    }),
    *rules(TASK_FAILED, {
        r"output token maximum": "Claude's response exceeded the 128000 output token maximum.",
        r"(maximum|exceeded usd) budget": "Reached maximum budget ($5)",
        r"piped stdin input exceeds": "Error: piped stdin input exceeds 10MB. Pass large content as a file path",
        r"attached media exceeds": "Compaction failed · attached media exceeds size limits",
        r"pdf is password protected": "PDF is password protected.",
        r"valid structured output": "Failed to provide valid structured output after maximum retries",
    }),
    *rules(TASK_FAILED, {
        r"autocompact is thrashing": "Autocompact is thrashing: the context refilled to the limit",
    }, overflowed=True),
    *rules(TIMEOUT, {
        r"no response from api": "No response from API within the first-byte window",
        r"response (stalled|stopped arriving)": "The response stopped arriving.",
    }),
    *rules(UNREACHABLE, {
        r"empty or malformed response": "API returned an empty or malformed response (HTTP 200)",
        r"stream was malformed": "The response stream was malformed.",
        r"response never arrived": "Part of the response never arrived and no response was produced.",
        r"api was lost": "Connection to the API was lost",
        r"went to sleep": "Your computer went to sleep mid-response.",
        r"content block (not found|is not a)": "API Error: Content block not found",
        r"messages\S{0,20} cannot be parsed as a url":
            '"127.0.0.1:13456/v1/messages?beta=true" cannot be parsed as a URL.',
    }),
    *rules(LAUNCH_FAILED, {
        r"requires --verbose": "When using --print, --output-format=stream-json requires --verbose",
        r"cannot be used with root": "--dangerously-skip-permissions cannot be used with root/sudo privileges",
        r"configuration error in": "Configuration error in /home/user/.claude.json: JSON Parse error",
    }),
]
# The `error` of an assistant message or a retry. `invalid_request` and `unknown` may be anybody's fault.
_TAGS = classes({
    AUTH: "authentication_failed oauth_org_not_allowed account_on_hold verification_required cloud_credential_error",
    QUOTA: "billing_error",
    RATE_LIMITED: "rate_limit",
    OVERLOADED: "overloaded server_error",
    MODEL_UNAVAILABLE: "model_not_found",
    TASK_FAILED: "max_output_tokens",
})
# The values of `api_error` and `startup_failure_reason`, which are more precise than those above.
_CAUSES = classes({
    AUTH: """no_credential token_revoked request_forbidden provider_credentials gateway_signin_required
        gateway_session_expired api_key_auth_disabled org_disabled_credential invalid_credential_header
        stored_login_refused oauth_refresh_store_refused named_profile_unusable login_replaces_organization_sign_in
        field_not_granted org_pin_api_key_conflict org_verify_failed org_pin_mismatch gateway_access_denied
        org_config_refused org_signin_ended consumer_terms_review_in_terminal consumer_terms_accept_on_web""",
    QUOTA: "usage_limit_reached model_requires_usage_credits long_context_credits_required consent_unanswered",
    MODEL_UNAVAILABLE: """model_not_allowed no_allowed_fallback model_substitution_disabled claude_code_version_too_old
        effort_requires_thinking advisor_incompatible""",
    UNREACHABLE: """connection_failed tls_untrusted_ca tls_cert_signature_failure tls_cert_invalid client_certificate
        gateway_content_type network_edge_blocked unexpected_response computer_slept check_refused_on_route
        remote_settings_required_unavailable org_config_required_unavailable""",
    TIMEOUT: "no_response request_timeout stream_idle_timeout",
    OVERLOADED: "empty_completion",
    TASK_FAILED: """prompt_too_long message_over_context_limit request_too_large autocompact_thrashing max_output_tokens
        pdf_too_large pdf_password_protected pdf_invalid image_too_large many_image_dimension_limit media_removed
        tool_history_mismatch dlp_request_denied safety_monitor_blocked conversation_ended""",
})
# The values of a result's `subtype` or `terminal_reason` that blame the task.
_TASKS_OWN = classes({
    TASK_FAILED: """error_max_turns error_max_budget_usd error_max_structured_output_retries max_turns budget_exhausted
        prompt_too_long blocking_limit rapid_refill_breaker image_error stop_hook_prevented hook_stopped""",
})
# fmt: on
_OVERFLOWS = """prompt_too_long message_over_context_limit request_too_large autocompact_thrashing blocking_limit
    rapid_refill_breaker"""
# A notice of a usage limit: what has run out, and then any advice.
_LIMIT = (
    r"(You['’]ve (hit|reached) your( [\w .'’$-]{0,40}(limit|budget|cap|allowance|allocation))?"
    r"|(You['’]re|Your \w+ is) out of (extra )?usage( credits)?|[\w -]{1,20} limit reached"
    r"|Your [\w '’]{0,20}(seat|usage) \w+ (doesn['’]t include|has been disabled|is set to) [\w $]{1,30}"
    r"|[A-Z]\w+ [\d.]+ requires usage credits|This service is disabled for your \w+)"
    r"( [·∙] [^\n]{1,200}|\. (Run |Use |Switch |/)[^\n]{1,200}|\.)?"
)
_STATUS_PHRASE = r"(Overloaded|Internal server error|Service Unavailable|Bad Gateway|Too Many Requests|Unauthorized)"
# In text mode, an error stands on stdout in place of the answer.
_OPENINGS = (
    r"(API )?Error\b|You['’](ve (hit|reached|used)|re out)|You have (reached|exceeded)|Credit balance"
    r"|Your (org|account|usage|credit|session|subscription)|Claude (AI |Code |Opus )?(usage|is )"
    r"|Invalid (API key(\.|$)|model)|Failed to auth|OAuth token|Request timed out|Unable to connect"
    r"|Prompt is too long|Reached max|This (organization|account|service)|Repeated 5\d\d|Server is temporarily"
    r"|Not logged in|Connection error|Rate limit (exceeded|reached)\.|Organization is |.{0,100}( · |\buse /model\b)"
    r"|[\w -]{1,30} (limit|cap) reached( ?[·∙|.(]|$| resets)"
)
_DENIED = (
    r".{0,40}No such tool available|PreToolUse:.*Denied by the role|<tool_use_error>File is .*(denied by|deny rule)"
)
_COMPACTION_FAILED = "automatic compaction failed: "


class ClaudeReader(MessageStreamReader):
    whole_errors = (
        r"(Failed to authenticate\. )?(API )?Error: \d{3} \{.*[\"}l]\}( · Please run /login)?"
        rf"|API Error: (\d{{3}} {_STATUS_PHRASE}\.?( This is a server-side issue.*)?|Rate limit reached"
        r"|Connection error\.?|Request timed out\.?|Unable to connect to API( \(\w+\))?|Connection .* \(ECONN\w+\).*"
        r"|(Request rejected \(429\)|Server is temporarily limiting [^·]*) · .*)"
        rf"|{_LIMIT}|Claude AI usage limit reached\|\d+|Claude usage limit reached\. Your limit will reset at [^.]*\."
        r"|Credit balance is too low|Prompt is too long|[\w ]{1,30} · (Please run /login|Fix external API key)"
        r"|There['’]s an issue with the selected model \(.*\)\. It may not exist .* pick a different model\."
        r"|Your organization has disabled [^·]* · .*"
    )
    reached_the_model = r"API Error"
    input_tokens = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    tools: ClassVar[Tools] = {
        "Bash": (events.COMMAND, "command"),
        "Monitor": (events.COMMAND, "command"),
        "Read": (events.READ, "file_path"),
        "Write": (events.EDIT, "file_path"),
        "Edit": (events.EDIT, "file_path"),
        "NotebookEdit": (events.EDIT, "notebook_path"),
    }

    def __init__(self) -> None:
        super().__init__()
        self._limit: Complaint | None = None  # a usage limit that was reported, and explains a failure that follows
        self._failure: Complaint | None = None
        self._compaction_failed = False
        self._usage = Usage(None, None)
        self._denied: set[str] = set()
        self._todos: dict[str, Document] = {}
        self._tasks, self._wakeup = 0, 0.0
        self._stopped_tasks: set[str] = set()
        self._retried = Complaint("")  # the last failed request in the session file
        self._hook_objects = False  # a Stop hook has sent the agent back to work, and it has called no tool since

    def event(self, event: Document) -> Iterable[Event] | None:
        if event.get("type") == "rate_limit_event":
            return self._rate_limit(mapping(event, "rate_limit_info"))
        if event.get("type") == "user" and not event.get("parent_tool_use_id"):
            self._hook_objects |= said_in(event).startswith("Stop hook feedback")
        if event.get("subtype") == "task_started" and is_an_id(task := "".join(_subagents_among([event]))):
            self.other_sessions[f"{text(event, 'session_id')}/subagents/agent-{task}"] = None
        if event.get("subtype") == "init" and self.awaited:
            return [*(super().event(event) or ()), *self._dead_servers(items(event, "mcp_servers"))]
        return super().event(event)

    def _dead_servers(self, listed: Sequence[object]) -> Iterator[Event]:
        """Turnout tries the servers before the launch, so that no work is done, but not one with a login of its own."""
        states = {text(each, "name"): text(each, "status") for each in listed}
        if dead := next((each for each in self.awaited if states.get(each) != "connected"), None):
            message = f'the MCP server "{dead}" did not start: {states.get(dead) or "it is turned off"}'
            yield Error(Complaint(message, kind=LAUNCH_FAILED, private=True))

    def system(self, event: Document) -> Iterator[Event]:
        match event.get("subtype"):
            case "api_retry":
                yield Retry(self._retry(event), (number(event, "retry_delay_ms") or 0) / 1000)
            case "task_started" if event.get("is_backgrounded"):
                self.subagents |= _subagents_among([event])
            case "task_notification" | "task_updated":
                self._note_end(text(event, "task_id"), text(event, "status") or text(event, "patch", "status"))
            case "notification" if event.get("key") == "stop-hook-block-cap":
                self._hook_objects = True
            case "background_tasks_changed":
                running = _subagents_among(items(event, "tasks"))
                self._stopped_tasks = (self._stopped_tasks | self.subagents) - running
                self.subagents |= running
                self._tasks = sum(not get(each, "ambient") for each in items(event, "tasks"))
                yield Background(self._tasks, self._wakeup)
            case "permission_denied":
                self._denied.add(text(event, "tool_use_id"))
            case "status" if whole(event, "compact_output_chars"):
                yield Activity()
            case _ if event.get("scope") != "local":  # a local fallback is a subagent's
                yield Model(text(event, "fallback_model"), changed="fallback_model" in event)

    def session_record(self, record: Document) -> Iterable[Event]:
        """Only the session file has the words of an error that Claude Code retries. They explain the next retry."""
        if record.get("subtype") == "api_error" and not record.get("isSidechain"):
            self._retried = Complaint(text(record, "error", "message"), whole(record, "error", "status"))
        if record.get("type") == "assistant" and text(record, "message", "id") in self.counted:
            self.count(mapping(record, "message"))  # its output, if no stream event has told of that
        return ()

    def subagent_record(self, session: str, record: Document) -> None:
        """On stdout a subagent's replies lack their output, and those that call no tool are left out."""
        if record.get("type") == "assistant":
            self.count(mapping(record, "message"))

    def _retry(self, event: Document) -> Complaint:
        if event.get("attempt") == 1:
            self._retried = Complaint("")
        if not (status := whole(event, "error_status")):
            return self._complaint(event, "no response")._replace(fallback=UNREACHABLE)
        words = self._retried.text if self._retried.status == status else ""
        return self._complaint(event, words or f"{text(event, 'error')} (status {status})")

    def _note_end(self, task: str, status: str) -> None:
        """Claude Code stops a subagent that it is tired of waiting for, and then reports success.

        So one that was stopped is still owed, until the agent shows that it knows.
        """
        if status in ("completed", "failed"):
            self.subagents.discard(task)
        elif status in ("stopped", "killed"):
            self._stopped_tasks.add(task)

    def assistant(self, event: Document) -> Iterator[Event]:
        if text(event, "error"):
            self._failure = self._complaint(event, said_in(event))
            yield Error(self._failure, final=False)
        elif text(event, "message", "model") != "<synthetic>":
            self._limit, self._failure, self._compaction_failed = None, None, False
            self.subagents -= self._stopped_tasks
            self._stopped_tasks.clear()
            yield from super().assistant(event)

    def tool_result(self, call: ToolCall, result: ToolResult, event: Document) -> Iterator[Event]:
        self._hook_objects = False
        denied = call.id in self._denied or bool(re.match(_DENIED, result.output))
        code = re.match(r"Exit code (\d{1,3})\b", result.output) if result.failed else None
        details = mapping(event, "tool_use_result")
        ended_well = not (result.failed or details.get("backgroundTaskId") or details.get("returnCodeInterpretation"))
        exit_code = int(code[1]) if code else 0 if call.name == "Bash" and ended_well else None
        yield result._replace(exit_code=exit_code, denied=denied and result.failed)
        if not result.failed:
            yield from self._effects(call, result, details)

    def _effects(self, call: ToolCall, result: ToolResult, details: Document) -> Iterator[Event]:
        if call.name == "TodoWrite":
            yield plan(items(call.input, "todos"), "content")
        elif call.name in ("TaskCreate", "TaskUpdate"):
            task = text(details, "task", "id") or text(call.input, "taskId")
            self._todos[task] = {"status": PENDING, **self._todos.get(task, {}), **call.input}
            yield plan((each for each in self._todos.values() if each["status"] != "deleted"), "subject")
        elif call.name == "ScheduleWakeup":  # Claude Code will wait for the wake-up, and no event says so
            seconds = re.search(r"\(in (\d{1,6})s\)", result.output)
            self._wakeup = float(seconds[1]) if seconds else 0
            yield Background(self._tasks, self._wakeup)

    def result(self, event: Document) -> Iterator[Event]:
        self.count({"id": MIX, "usage": event.get("usage")})
        yield self._count(event)
        answer, subtype = text(event, "result"), text(event, "subtype")
        if "structured_output" in event:
            answer = json.dumps(event["structured_output"], ensure_ascii=False)
        if subtype == "error_max_structured_output_retries" and self.answer_is_checked:
            self.exit_code_is_stale = True
            yield Done(used_tools=True)
        elif subtype.startswith("error"):  # `result`, if there is one, is the agent's last words
            listed = " ".join(each for each in items(event, "errors") if isinstance(each, str))
            own = answer if self.error_on_stdout(answer, failed=False) else ""
            yield self._ending(event, listed or text(event, "error", "message") or own or subtype)
        elif event.get("is_error") or event.get("stop_reason") == "refusal":
            yield self._ending(event, answer)
        elif whole(event, "usage", "output_tokens") == 0 and self.error_on_stdout(answer, failed=False):
            yield self._ending(event, answer)  # the model wrote no tokens, so these words are Claude Code's
        elif self.given_session and text(event, "local_command") not in ("", "clear"):  # such as /compact
            yield Done(answer, used_tools=True)
        elif event.get("num_turns") == 0 and not self._usage.input_tokens:  # a hook, or a command such as /clear
            reason = answer.partition("Original prompt:")[0].strip()
            yield Error(Complaint(f"it sent no request to the model. {reason}".strip(), kind=TASK_FAILED))
        elif text(event, "terminal_reason").startswith(("aborted", "hook_stopped", "stop_hook")):
            yield self._ending(event, f"the turn was stopped ({event['terminal_reason']})")
        elif self._hook_objects and not answer.strip():
            yield Error(Complaint("a Stop hook would not let it finish, and it gave no answer", kind=TASK_FAILED))
        elif self._stopped_on_a_call(event):
            yield Error(Complaint(STOPPED_ON_A_CALL), final=False)
        else:
            used = mapping(event, "modelUsage")
            yield Model(next(iter(used)) if len(used) == 1 else "")
            yield Done(
                answer if "result" in event else None,
                used_tools=not self.shows_its_calls and (whole(event, "num_turns") or 0) > 1,
            )

    def _stopped_on_a_call(self, result: Document) -> bool:
        if text(result, "terminal_reason").startswith("tool_deferred"):
            return True
        ended_on_one = result.get("stop_reason") == "tool_use" and "structured_output" not in result
        return ended_on_one and (bool(self._open_calls) or not self.shows_its_calls)

    def error_on_stdout(self, stdout: str, *, failed: bool) -> bool:
        if failed and not is_prose(stdout) and (re.match(_OPENINGS, stdout) or matching_rule(_RULES, stdout[:80])):
            return True
        return super().error_on_stdout(stdout, failed=failed)

    def _count(self, result: Document) -> Usage:
        """Adds a result to the totals. Each turn ends in one, with that turn's tokens but the whole session's cost."""
        read = [whole(result, "usage", name) for name in self.input_tokens]
        written = [whole(result, "usage", "output_tokens")]
        if models := mapping(result, "model_usage_since_last_result").values():  # these include subagents
            names = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
            read = [whole(model, name) for model in models for name in names]
            written = [whole(model, "outputTokens") for model in models]
        tokens_in, tokens_out = total(self._usage.input_tokens, *read), total(self._usage.output_tokens, *written)
        self._usage = Usage(tokens_in, tokens_out, number(result, "total_cost_usd"), ("cost_usd",))
        return self._usage

    def _rate_limit(self, info: Document) -> Iterator[Event]:
        name, resets_at = text(info, "rateLimitType"), number(info, "resetsAt")
        windows = mapping(info, "unifiedWindows") or {name: info}
        used = {name: number(each, "utilization") for name, each in windows.items()}
        known = [
            Window(each, share, number(windows[each], "resetsAt"), _family_in(each))
            for each, share in used.items()
            if share is not None and each != "overage"  # that is the budget for paid usage, not the subscription
        ]
        overage = bool(info.get("isUsingOverage"))
        if known or overage:
            yield Headroom(tuple(known), overage)
        if info.get("status") == "rejected" and not (overage or text(info, "overageStatus").startswith("allowed")):
            scope = MODEL if _family_in(name) else None
            self._limit = Complaint("usage limit reached", kind=QUOTA, scope=scope, retry_at=resets_at)
            yield Retry(self._limit)

    def _ending(self, result: Document, message: str) -> Error:
        """The error for a failed result.

        A result repeats the last message's error without the fields that give its class, so that message may be used.
        """
        complaint = self._complaint(result, message)
        if self._failure and not complaint.kind:
            complaint = self._failure
        if text(result, "terminal_reason") in _OVERFLOWS.split():
            complaint = complaint._replace(overflowed=True)
        own = _TASKS_OWN.get(text(result, "subtype")) or _TASKS_OWN.get(text(result, "terminal_reason"))
        if text(result, "subtype") in _TASKS_OWN or result.get("stop_reason") == "refusal":
            return Error(complaint._replace(kind=TASK_FAILED))
        return Error(complaint if self._compaction_failed else complaint._replace(fallback=own))

    def _complaint(self, event: Document, message: str) -> Complaint:
        cause = text(event, "api_error_params", "compaction_error") or message.partition(_COMPACTION_FAILED)[2]
        self._compaction_failed |= bool(cause)
        if cause:
            return Complaint(cause)  # ignore the tag and status, which always describe "Prompt is too long"
        status = whole(event, "api_error_status") or whole(event, "error_status")
        tag, start_up = text(event, "error"), text(event, "startup_failure_reason")
        kind = _CAUSES.get(text(event, "api_error") or start_up) or _TAGS.get(tag) or (start_up and LAUNCH_FAILED)
        if tag == "server_error" and not status and not text(event, "api_error"):
            kind = UNREACHABLE
        if self._limit and (kind in (QUOTA, RATE_LIMITED) or status == 429 or "limit" in message):
            return self._limit._replace(text=message)
        # The rules know a refusal by this name, whatever its words.
        name = text(event, "api_error")
        detail = f"{text(event, 'api_error_type')} {name if name == 'dlp_request_denied' else ''}"
        complaint = Complaint(message, status, detail.strip(), kind or None)
        return complaint._replace(overflowed=name in _OVERFLOWS.split(), private=name == "empty_completion")


def _subagents_among(tasks: Iterable[object]) -> set[str]:
    """A command may be left running on purpose, as a server is. A subagent or a workflow is meant to finish."""
    agents = (each for each in tasks if text(each, "task_type") in ("local_agent", "local_workflow"))
    return {text(each, "task_id") for each in agents if not get(each, "ambient")}


def _family_in(window: str) -> str:
    """The family of models that a window limits, or "" for all.

    `seven_day_opus` limits only Opus. Fable's window has `overage_included` in its name instead.
    """
    family = re.search(r"_(opus|sonnet|haiku|fable)", window.replace("overage_included", "fable"))
    return family[1] if family else ""


# --- The whole CLI ---


def _setup(url: str, key: str, model: str) -> Setup:
    env = {"ANTHROPIC_API_KEY": key, "ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return Setup({}, env)


CLI = Cli(
    program="claude",
    package="@anthropic-ai/claude-code",
    oldest="2.1.308",
    models=_MODELS,
    args=[
        *["-p", "--model", "{model}", "--permission-mode", "acceptEdits"],
        *["--output-format", "stream-json", "--verbose", "--include-partial-messages"],
    ],
    flags=[
        Flag(["--model"]),
        _MODE,
        Flag(["--output-format"]),
        Flag(["--include-partial-messages"], False, yields_to="--output-format[ =](?!stream-json)"),
    ],
    asks_for_events="stream-json",
    env={
        "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
        "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
        "CLAUDECODE": None,  # some releases refuse to start inside another session
    },
    aliases=["best", "default", "fable", "haiku", "opus", "opusplan", "sonnet"],
    open_aliases=["best", "default", "opusplan"],
    model_suffix="[1m]",
    account=_account,
    keys=_keys,
    reader=ClaudeReader,
    rehearsal=Rehearsal(
        _setup,
        write=lambda path, content: ("Write", {"file_path": path, "content": content}),
        read=lambda path: ("Read", {"file_path": path}),
        shell=lambda command: ("Bash", {"command": command}),
        leads_away=r"--(settings|mcp-config|plugin-\w+|agents?|remote\S*|cloud|teleport|chrome|ide)\b",
        mcp=lambda server, tool, given: (_mcp_tool(server, tool), given),
    ),
    roles=_ROLES,
    sessions=_SESSIONS,
    rules=_RULES,
    session_file=lambda call, session: (_sessions_folder(call), _SESSION_FILE.format(session)),
    reports_headroom=True,
    vendors=[*vendors.ANTHROPIC, *vendors.ALIBABA, *vendors.AMAZON, *vendors.GOOGLE, *vendors.COMPATIBLE],
)
