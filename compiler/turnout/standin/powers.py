"""What the caller's flags give to Claude Code, in the keys of a role. A fallback gets that, and never more.

Where a role could only give more than was asked for, or less, the job stays on Claude elements.
"""

import json
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from turnout.agents import config_files, equip, registry, skills
from turnout.agents.cli import Call
from turnout.agents.config_files import Unreadable
from turnout.agents.equipment import Server, server_from
from turnout.agents.fields import Document, get, items, mapping, text
from turnout.agents.shell import REVIEWS
from turnout.base.text import quoted
from turnout.standin.flags import CLAUDE, Flags
from turnout.standin.sessions import SESSION_FLAGS
from turnout.table.settings import EDIT, FULL, READ

PLAN, DEFAULT, ACCEPT_EDITS, BYPASS = "plan", "default", "acceptEdits", "bypassPermissions"
MODES = {PLAN: 0, DEFAULT: 1, "manual": 1, "dontAsk": 1, ACCEPT_EDITS: 2, "auto": 2, BYPASS: 3}  # from the narrowest

CARRIED = """--permission-mode --dangerously-skip-permissions --allowedTools --disallowedTools --tools --add-dir
    --system-prompt --system-prompt-file --append-system-prompt --append-system-prompt-file --mcp-config --settings
    --strict-mcp-config --json-schema --effort --max-turns --max-budget-usd"""
# These say how Claude Code talks to its caller or to its model, or take away what no fallback has.
_HARMLESS = """--print --verbose --output-format --input-format --include-partial-messages --replay-user-messages
    --include-hook-events --forward-subagent-text --await-initialize --initialize-fields --prompt-suggestions --name
    --model --fallback-model --betas --thinking --thinking-display --max-thinking-tokens --autocompact --debug
    --debug-file --debug-to-stderr --no-session-persistence --allow-account-switch --system-prompt-snapshot
    --exclude-dynamic-system-prompt-sections --allow-dangerously-skip-permissions --permission-prompts --no-chrome
    --setting-sources --bare --ax-screen-reader"""
_REASONS = {"--permission-prompt-tool": "a permission callback"}
_EFFORTS = {"low": "low", "medium": "medium", "high": "high", "xhigh": "high", "max": "high"}
_ADMINS = Path(
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code",
    "managed-settings.json",
)
WEB = ("WebSearch", "WebFetch")
_ANYWHERE = ("", "*", "**", "./**", "/**")
# A role that reads can do what these do.
_ONLY_READS = rf"(cat|find|grep|head|ls|pwd|rg|tail|wc|{'|'.join(REVIEWS)})([ :].*)?"
_FIRST_WORDS = r"([\w./][\w ./:=@+%-]*?)(?::\*| \*)"


class Bound(Exception):
    """What no other CLI can keep. It goes into receipts, so it quotes no value of the caller's."""


class Rule(NamedTuple):
    tool: str
    scope: str


def mode_of(flags: Flags) -> str:
    return BYPASS if flags.has("--dangerously-skip-permissions") else flags.value("--permission-mode")


def role_of(flags: Flags, mode: str, place: equip.Place) -> dict[str, Any]:
    """`mode` is the permission mode as it is now, or "" if nobody has named one. Raises Bound."""
    for each in flags.uses:
        if each.name not in (*CARRIED.split(), *_HARMLESS.split(), *SESSION_FLAGS) or not each.is_known:
            raise Bound(_REASONS.get(each.name) or f"the flag {_named(each.name)}")
    if mode and mode not in MODES:
        raise Bound(f"the permission mode {_named(mode)}")
    turn_limit(flags)
    try:
        settings = config_files.merged(_layers(flags, place))
        mode = _narrowed(mode, settings)
        level, commands = _level(flags, mode)
        if level == FULL and get(settings, "sandbox", "enabled"):
            raise Bound("Claude Code's sandbox")
        role = {"permissions": level, "commands": commands, "mcp": _servers(flags, mode, place)}
    except Unreadable as error:
        raise Bound(f"whatever {error} holds, as that cannot be read") from None
    folders = (os.path.join(place.folder, os.path.expanduser(each)) for each in flags.values("--add-dir"))
    dirs = list(filter(os.path.isdir, folders))
    # Claude Code finds skills in these folders too. Every CLI is told of the project's own.
    offer = skills.offer([skill for each in dirs for skill in skills.in_folder(Path(each, ".claude/skills"))])
    role |= {"dirs": dirs, "instructions": offer, "effort": _EFFORTS.get(flags.value("--effort"))}
    return role | {"output_schema": _schema(flags.value("--json-schema"))}


def _named(word: str) -> str:
    """A prompt may have been taken for a flag or its value, as when it starts with a dash."""
    return quoted(word) if re.fullmatch(r"-{0,2}[a-z][a-zA-Z-]{0,39}", word) else "that was given"


def instructions_of(flags: Flags, folder: Path) -> str:
    """Raises Bound. Another CLI keeps its own system prompt, as that explains its tools, and is given these too."""
    parts = []
    for name in ("--system-prompt", "--append-system-prompt"):
        parts.append(flags.value(name))
        try:
            parts += [(folder / each).read_text("utf-8-sig", "replace") for each in flags.values(f"{name}-file")[-1:]]
        except (OSError, ValueError):
            raise Bound(f"{name}-file, as it cannot be read") from None
    return "\n\n".join(filter(str.strip, parts)).encode(errors="replace").decode()


def budget_of(flags: Flags, spent_before: float) -> dict[str, float]:
    """The flag is for one call, and a budget for the whole job, which earlier calls may have begun. Raises Bound."""
    if not flags.has("--max-budget-usd"):
        return {}
    with suppress(ValueError):
        if 0 < (usd := float(flags.value("--max-budget-usd"))) < math.inf:
            return {"usd": round(spent_before + usd, 9)}
    raise Bound("that --max-budget-usd")


def turn_limit(flags: Flags) -> int:
    """0 for none. Raises Bound."""
    if not re.fullmatch("[0-9]{1,9}", limit := flags.value("--max-turns", "0").strip()):
        raise Bound("that --max-turns")
    return int(limit)


# --- Tools ---


def _rules(flags: Flags, name: str) -> list[Rule]:
    """Commas and spaces separate them, except within brackets. Claude Code skips one that is not whole."""
    written = (rule for each in flags.values(name) for rule in re.findall(r"(?:\([^)]*\)?|[^\s,(])+", each))
    found = (re.fullmatch(r"([^()]+)(?:\((.*)\))?", each, re.S) for each in written)
    return [Rule(each[1], (each[2] or "").strip()) for each in found if each]


def _has(flags: Flags, tool: str) -> bool:
    listed = {each.tool for each in _rules(flags, "--tools")} if flags.has("--tools") else {"default"}
    denied = {each.tool for each in _rules(flags, "--disallowedTools") if each.scope in ("", "*")}
    return bool({tool, "default"} & listed) and not {tool, "*"} & denied


def may_use(tool: str, flags: Flags, mode: str) -> bool:
    """For a tool that Claude Code would otherwise ask about. Raises Bound."""
    scopes = {each.scope for each in _rules(flags, "--allowedTools") if each.tool == tool}
    is_allowed = mode == BYPASS or bool({"", "*", "domain:*"} & scopes)
    if scopes and not is_allowed and _has(flags, tool):
        raise Bound(f"a rule that allows {tool} for some addresses only")
    return is_allowed and _has(flags, tool)


def without_the_web(flags: Flags) -> Flags:
    """Under `read` and `edit` every CLI can do without the web, so to deny that is no limit that binds only one."""
    denied = _rules(flags, "--disallowedTools")
    if (rules := [each for each in denied if each.tool not in WEB or each.scope]) == denied:
        return flags
    spelt = [f"{tool}({scope})" if scope else tool for tool, scope in rules]
    rest = flags._replace(uses=[each for each in flags.uses if each.name != "--disallowedTools"])
    return rest.plus("--disallowedTools", *spelt) if spelt else rest


def rules_for_reading(flags: Flags, mode: str) -> list[str]:
    """The arguments with which Claude Code may read outside its folders. `plan` may, with no rule."""
    scopes = [each.scope for each in _rules(flags, "--allowedTools") if each.tool == "Read"]
    if mode in (PLAN, BYPASS) or "" in scopes:
        return ["--allowedTools=Read"]
    return [f"--allowedTools=Read({each})" for each in scopes]


def _level(flags: Flags, mode: str) -> tuple[str, list[str]]:
    has = partial(_has, flags)
    if not has("Read"):
        raise Bound("a list of tools without Read")
    if mode == PLAN:
        return READ, []
    allowed = [each for each in _rules(flags, "--allowedTools") if has(each.tool)]
    edits = [each.scope for each in allowed if each.tool == "Edit" or each == ("Write", "")]  # it ignores Write(path)
    can_edit = has("Edit") or has("Write")
    may_edit = can_edit and (MODES[mode] >= MODES[ACCEPT_EDITS] or any(each in _ANYWHERE for each in edits))
    commands = [each.scope for each in allowed if each.tool == "Bash"]
    if has("Bash") and (mode == BYPASS or {"", "*"} & set(commands)):
        if not can_edit:
            raise Bound("commands with no tool that edits")
        return FULL, []
    if edits and not may_edit:
        raise Bound("a rule that allows edits of some paths only")
    return EDIT if may_edit else READ, list(_commands(commands, may_edit=may_edit))


def _commands(scopes: Sequence[str], *, may_edit: bool) -> Iterator[str]:
    for scope in (each for each in scopes if not re.fullmatch(_ONLY_READS, each)):
        if not may_edit:
            raise Bound("a rule that allows a command but no edits")
        if not (found := re.fullmatch(_FIRST_WORDS, scope)):
            raise Bound("a rule for a command that does not end in :* or has another wildcard")
        yield " ".join(found[1].split())


# --- Settings and servers ---


def _documents(flags: Flags, name: str, folder: Path) -> Iterator[Document]:
    for given in flags.values(name):
        if given.lstrip().startswith("{"):
            yield config_files.parsed(given, name)
        elif os.path.isfile(folder / given):
            yield config_files.read(folder / given)
        else:
            raise Unreadable(name)


def _layers(flags: Flags, place: equip.Place) -> list[Document]:
    user = Call("", (), place.environ, place.folder).place("CLAUDE_CONFIG_DIR", "~/.claude") / "settings.json"
    project = place.folder / ".claude"
    files = {"user": user, "project": project / "settings.json", "local": project / "settings.local.json"}
    read = [config_files.read(files[each]) for each in files if each in flags.value("--setting-sources", each)]
    return [*read, *_documents(flags, "--settings", place.folder), config_files.read(_ADMINS)]


def with_its_settings(flags: Flags, mode: str, folder: Path) -> tuple[Flags, str]:
    """The flags and the mode, with what --settings allows. Raises Bound."""
    try:
        return _widened(flags, mode, [*_documents(flags, "--settings", folder)][-1:])
    except Unreadable as error:
        raise Bound(f"whatever {error} holds, as that cannot be read") from None


def files_allow_more(flags: Flags, mode: str, place: equip.Place) -> bool:
    """Whether Claude Code's settings files let it edit or run something that the flags do not."""
    try:
        layers = _layers(flags, place)
        (wider, wider_mode), (flags, mode) = _widened(flags, mode, layers), with_its_settings(flags, mode, place.folder)
        return _level(wider, wider_mode or DEFAULT) != _level(flags, mode or DEFAULT)
    except (Bound, Unreadable):  # a rule that no role can express
        return True


def _widened(flags: Flags, mode: str, layers: Sequence[Document]) -> tuple[Flags, str]:
    rules = [str(rule) for each in layers for rule in items(each, "permissions", "allow")]
    by_default = text(config_files.merged(layers), "permissions", "defaultMode")
    may_edit = not mode and MODES.get(by_default, 0) >= MODES[ACCEPT_EDITS]
    return flags.plus("--allowedTools", *rules) if rules else flags, ACCEPT_EDITS if may_edit else mode


def _narrowed(mode: str, settings: Document) -> str:
    """Settings files only ever narrow, as a fallback gets no more than the caller has asked for."""
    if mode == BYPASS and text(settings, "permissions", "disableBypassPermissionsMode") == "disable":
        return DEFAULT
    return mode or (PLAN if text(settings, "permissions", "defaultMode") == PLAN else DEFAULT)


def _servers(flags: Flags, mode: str, place: equip.Place) -> list[str] | None:
    given: dict[str, Server] = {}
    for entries in (mapping(each, "mcpServers") for each in _documents(flags, "--mcp-config", place.folder)):
        if any(text(entries, name, "type") == "sdk" for name in entries):
            raise Bound("an in-process tool")
        given |= {name: server_from(name, mapping(entries, name)) for name in entries}
    in_project = equip.project_servers(place)
    if any(name in in_project and in_project[name].entry != given[name].entry for name in given):
        raise Bound("an MCP server that --mcp-config and .mcp.json define differently")
    skips_project = flags.has("--strict-mcp-config", "--bare") or "project" not in flags.value(
        "--setting-sources", "project"
    )
    servers = given if skips_project else in_project | given
    if mode == PLAN:
        return []
    if mode == BYPASS and not (given or skips_project):
        return None
    denied = {each.tool.removesuffix("__*") for each in _rules(flags, "--disallowedTools")}
    wanted = servers if mode == BYPASS else _allowed_servers(flags, servers, others_exist=not skips_project)
    kept = [each for each in wanted if not {"mcp", f"mcp__{_as_in_a_tool(each.partition('/')[0])}"} & denied]
    call = Call("", flags.words(only=["--settings", "--setting-sources", "--mcp-config"]), place.environ, place.folder)
    off = registry.get(CLAUDE).roles.configured(call).servers_off if kept else ()
    return [each for each in kept if each.partition("/")[0] not in off]


def _allowed_servers(flags: Flags, servers: Mapping[str, Server], *, others_exist: bool) -> Iterator[str]:
    """A server that we have not seen may be in the user's settings, where the role will look for it."""
    names = {_as_in_a_tool(name): name for name in servers}
    for rule in _rules(flags, "--allowedTools"):
        if not (found := re.fullmatch(r"mcp__(.+?)(?:__(.+))?", rule.tool)):
            continue
        server, tool = found[1], "" if found[2] == "*" else found[2] or ""
        if "*" in server + tool or rule.scope:
            raise Bound("a rule with a pattern for MCP tools")
        if server in names or others_exist:
            yield "/".join(filter(None, [names.get(server, server), tool]))


def _as_in_a_tool(server: str) -> str:
    return re.sub(r"[^\w-]", "_", server, flags=re.A)


def _schema(given: str) -> Document | None:
    try:
        return dict(json.loads(given)) if given else None
    except (ValueError, TypeError, RecursionError):
        raise Bound("that --json-schema") from None
