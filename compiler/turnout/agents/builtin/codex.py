"""Codex, OpenAI's CLI.

A role becomes a sandbox, which confines every command and hides denied paths, and `codex_hook.py`, which refuses some
calls. Its events leave out refused calls and the use of a subscription, so its session file is read too.
"""

import hashlib
import json
import os
import re
import shlex
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product, takewhile
from pathlib import Path
from typing import NamedTuple

from turnout.agents import config_files, events, schemas
from turnout.agents.builtin import codex_hook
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
    Models,
    Offer,
    Override,
    PastSession,
    Rehearsal,
    Sessions,
    Setup,
    ToolUse,
    Translation,
    copy_to,
    fits_an_argument,
    is_an_id,
    patch_that_adds,
)
from turnout.agents.denials import Denials, as_a_glob, escaped, parts_of, path_pattern
from turnout.agents.equipment import Configured, Equipment, Limit, Server, Variables, server_from
from turnout.agents.events import (
    COMPLETED,
    PENDING,
    Activity,
    Complaint,
    Done,
    Error,
    Event,
    Headroom,
    Model,
    Plan,
    Retry,
    Session,
    Step,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    Window,
)
from turnout.agents.failures import AUTH, LAUNCH_FAILED, MODEL_UNAVAILABLE, OVERLOADED, TASK_FAILED, UNREACHABLE
from turnout.agents.fields import Document, get, items, mapping, number, text, whole
from turnout.agents.gate import files_of
from turnout.agents.models import NO_LOGIN, is_superseded
from turnout.agents.reader import MIX, Reader, Reply, closing_error
from turnout.agents.rules import rules, vendors
from turnout.agents.shell import writes_to_git
from turnout.base.checkouts import git_folders, linked_worktree, up_to_the_top
from turnout.table.settings import EDIT, FULL, READ, Role

# --- Settings and accounts ---


_CONFIG = Flag(["-c", "--config"])
_FOLDER, _MORE_FOLDERS = Flag(["-C", "--cd"]), Flag(["--add-dir"])
_SYSTEM_SETTINGS = Path("/etc/codex/config.toml")
_toml = lru_cache(16)(config_files.toml)  # a launch asks about the same files many times


def _settings(call: Call, *, with_project: bool = False) -> Document:
    files = _settings_files(call, with_project=with_project)
    return config_files.merged([*(config_files.read(file, _toml) for file in files), _overrides(call.args)])


def _settings_files(call: Call, *, with_project: bool) -> list[Path]:
    home = call.place("CODEX_HOME", "~/.codex")
    files = [_SYSTEM_SETTINGS] if "--ignore-user-config" in call.args else [_SYSTEM_SETTINGS, home / "config.toml"]
    files += [home / f"{profile}.config.toml" for profile in call.values("-p", "--profile")]
    return files + [each / "config.toml" for each in (_homes_in_the_project(call) if with_project else ())]


def _homes_in_the_project(call: Call) -> list[Path]:
    """The nearest is the last."""
    found = config_files.upwards(_folder(call), ".codex")
    return [each for each in found if each != call.place("", "~/.codex").resolve()][::-1]


def _folder(call: Call) -> Path:
    return Path(os.path.realpath(call.folder.joinpath(*_FOLDER.values_in(call.args)[-1:])))


def _trusts_the_project(call: Call) -> bool:
    """Codex reads a project's own settings only then."""
    folders, linked = up_to_the_top(_folder(call)), linked_worktree(str(_folder(call)))
    known = mapping(_settings(call), "projects")
    levels = (text(known, str(each), "trust_level") for each in (*folders, linked and linked.main))
    return next(filter(None, levels), "trusted" if "--trust" in call.args else "") == "trusted"


def _features_turned_off(call: Call, config: Document) -> set[str]:
    return {*call.values("--disable"), *(name for name, is_on in mapping(config, "features").items() if is_on is False)}


def _overrides(args: Sequence[str]) -> Document:
    return config_files.merged(map(_override, _CONFIG.values_in(args)))


def _override(setting: str) -> Document:
    """Codex splits the key of `-c KEY=VALUE` at every dot, quoted or not. The value is TOML, or else a bare string."""
    key, _, written = (each.strip() for each in setting.partition("="))
    value = written.strip("\"'")
    with suppress(ValueError, RecursionError):
        value = config_files.toml(f"value={written}")["value"]
    first, *inner = key.split(".")
    nested: object = value
    for name in reversed(inner):
        nested = {name: nested}
    return {first: nested}


def _as_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_as_toml(key)}={_as_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_as_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")


def _account(call: Call) -> Account:
    home, login = call.place("CODEX_HOME", "~/.codex"), call.login("CODEX_HOME", "~/.codex")
    config = _settings(call)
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
    config, account = _settings(call), _account(call)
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


# --- The model that `init` writes ---


def _configured_model(call: Call) -> str:
    chosen = _settings(call, with_project=True)
    return text(chosen, "profiles", text(chosen, "profile"), "model") or text(chosen, "model")


def _offer(inquiry: Inquiry) -> Offer:
    model, account, catalogue = inquiry.call.model, inquiry.account, _catalogue(inquiry)
    is_logged_out = not (account.key or account.opaque) and inquiry.ask(["login", "status"], "").code == 1
    current = [
        name
        for name, each in catalogue.items()
        if each.get("visibility", "list") == "list"
        and not each.get("upgrade")
        and (each.get("supported_in_api", True) or not account.key)
    ]
    offer = Offer(next(iter(current), ""), doubt=NO_LOGIN if is_logged_out else "")
    # A ChatGPT login loses a model soon after it has a successor. A key keeps it until it is retired for everyone.
    keeps_old_models = account.key or account.endpoint
    upgrade = get(catalogue, model, "upgrade")
    if upgrade and not account.endpoint and (not account.key or get(upgrade, "retirement_at")):
        successor = text(upgrade, "model")
        return offer._replace(
            model=successor if successor in current else offer.model, objection="it is retiring that one"
        )
    if not keeps_old_models and is_superseded(model, catalogue):
        return offer._replace(objection="it no longer lists that one")
    return offer


def _catalogue(inquiry: Inquiry) -> dict[str, Document]:
    """Each model by its name, in the order in which Codex prefers them."""
    listed = items(inquiry.ask(["debug", "models"], "").document, "models")
    with suppress(config_files.Unreadable):
        cache = inquiry.call.place("CODEX_HOME", "~/.codex") / "models_cache.json"
        listed = listed or items(config_files.read(cache), "models")
    named = (each for each in listed if text(each, "slug"))
    return {each["slug"]: each for each in sorted(named, key=lambda each: number(each, "priority") or 0)}


_MODELS = Models(_configured_model, _offer, maker="gpt")


# --- Roles ---


_SANDBOX = Flag(
    ["-s", "--sandbox"],
    yields_to="(-c|--config=)?sandbox_mode ?=|--approve-for-me|--yolo|--dangerously-bypass-approvals",
)
_YOLO = Flag(["--yolo", "--dangerously-bypass-approvals-and-sandbox"], False)
_REVIEWER, _APPROVAL = Flag(["--approve-for-me"], False), Flag(["-a", "--ask-for-approval"])
_ELSEWHERE = Flag(["--cloud", "--remote"])
_SCHEMA = Flag(["--output-schema"])
_SANDBOXES = {READ: "read-only", EDIT: "workspace-write", FULL: "danger-full-access"}
_SKILL_FOLDERS = [".agents/skills", ".codex/skills"]
_HOOK_SECONDS = 86_400  # Codex runs a call whose hook timed out


def _apply_role(role: Role, draft: Draft) -> None:
    _adapt_flags_that_exec_lacks(draft)
    if role.level:
        draft.set(_SANDBOX, _SANDBOXES[role.level])
    # A level that the adapter declares replaces Turnout's flags, so then only `mcp` turns servers off.
    _give_servers(draft, has_others=draft.equipment.has_other_servers or (not role.level and role.mcp is None))
    _confine(role, draft)
    _keep_gits_variables(draft)
    if any(map(os.path.isdir, _skills_in_the_project(draft.call))):
        _default_config(draft, "features.omit_skill_descriptions", False)  # or the model gets only their names
    if role.effort:
        _default_config(draft, "model_reasoning_effort", role.effort)
    if schema := schemas.for_strict_mode(role.output_schema):
        draft.set(_SCHEMA, draft.file("schema.json", schema))
    if role.instructions:
        theirs = text(_settings(draft.call), "developer_instructions")
        both = _as_toml("\n\n".join(filter(None, [theirs, role.instructions])))
        if fits_an_argument(both):
            draft.add("-c", f"developer_instructions={both}")
        else:
            draft.tell(role.instructions)


def _adapt_flags_that_exec_lacks(draft: Draft) -> None:
    """Only interactive Codex has these. `exec` rejects them after its name, and ignores them before it."""
    search = Flag(["--search"], False)
    settings = [f"approval_policy={each}" for each in draft.take(_APPROVAL)]
    settings += ["web_search=live" for _ in draft.take(search)]
    draft.take(Flag(["--alt-screen", "--daemon"], False))  # which are written with `--no-`
    added = [word for each in settings for word in ("-c", each)]
    draft.add(*added)
    draft.own_args = [*draft.own_args, *added]


def _confine(role: Role, draft: Draft) -> None:
    call, denials, writable = draft.call, draft.equipment.denials, list[str]()
    limits = codex_hook.Limits(is_a_reader=role.level == READ, guarded=draft.equipment.guarded)
    for folder in draft.equipment.dirs:
        if _sandbox_mode(call) not in (_SANDBOXES[READ], _SANDBOXES[FULL]):
            draft.add("--add-dir", folder)
    if role.level in (READ, EDIT):
        _close_the_ways_out(draft)
        limits = limits._replace(judge=_judge_of_their_rules(draft), path=call.environ.get("PATH", os.defpath))
    if role.level == EDIT:
        limits, writable = _confine_writes(role, limits, draft)
    if readable := draft.equipment.readable:
        own = [*_workspace(call), *map(Path, limits.folders or ()), call.place("CODEX_HOME", "~/.codex") / "memories"]
        limits = limits._replace(readable=[*readable, *map(as_a_glob, own)])
    theirs: Document = {}
    with suppress(config_files.Unreadable):  # Codex reads newer TOML than Python. Only `read` and `edit` need it
        theirs = {} if _SANDBOX.gives_way_to(draft.own_args) else _closed_by_their_profile(call)
    closes_paths = bool(theirs or denials.hidden or denials.read_only)
    closes_paths |= bool(draft.equipment.servers) and role.level in (READ, EDIT)  # their secrets are in scratch
    if closes_paths and _sandbox_mode(call) == _SANDBOXES[FULL] and not _has_a_sandbox(call):
        draft.notes.append("Codex's sandbox cannot start here, so a script that it runs could read a denied path")
        denials, limits = denials.plus(_as_denials(theirs, call)), limits._replace(checks_searches=True)
    elif closes_paths:
        limits = limits._replace(in_sight=[] if theirs else _left_in_sight(denials, call))
        _set_profile(draft, writable, theirs, denials, limits.in_sight)
    if (role.level == EDIT or not denials.is_empty) and not _has_no_hooks(call):
        draft.awaited.append(codex_hook.GREETING)
    if role.level in (READ, EDIT) or not denials.is_empty:
        _add_the_hook(limits._replace(denials=denials), draft)
    if role.level == EDIT or denials.commands:
        # No hook sees what is typed into a pager or a shell. Unlike `-c`, this flag stops a release that is too old.
        draft.add("--disable", "unified_exec_tty")


def _keep_gits_variables(draft: Draft) -> None:
    """The user's settings may give commands only a few variables, and so drop what `git_review.py` has set.

    Any other setting of git's may hold a token, and so stays off the command line.
    """
    given = draft.call.environ.get("GIT_CONFIG_PARAMETERS", "")
    keys = r"core\.attributesFile|safe\.bareRepository|diff\.[^'=]+textconv"
    if ours := re.findall(rf"'(?:{keys})=(?:'\\''|[^'])*'", given):
        policy = mapping(_settings(draft.call, with_project=True), "shell_environment_policy")
        if policy.get("inherit", "all") != "all":
            _set_config(draft, "shell_environment_policy.set.GIT_CONFIG_PARAMETERS", " ".join(ours))


def _skills_in_the_project(call: Call) -> list[Path]:
    return [each / skills for each in up_to_the_top(_folder(call)) for skills in _SKILL_FOLDERS]


def _skills(call: Call) -> list[Path]:
    users = call.place("CODEX_HOME", "~/.codex") / "skills", call.place("", "~/.agents/skills")
    return [*_skills_in_the_project(call), *users]


def _has_no_hooks(call: Call) -> bool:
    return bool({"hooks", "codex_hooks"} & _features_turned_off(call, _overrides(call.args)))


def _close_the_ways_out(draft: Draft) -> None:
    """Turns off what runs outside the sandbox: commands that a rule allows or a reviewer approves, and live search."""
    draft.set(Flag(["--ignore-rules"], False))
    _default_config(draft, "approval_policy", "never")
    if not draft.equipment.may_search:
        _set_config(draft, "web_search", "disabled")
    elif any(_searches_live(_settings(draft.call, with_project=each)) for each in (True, False)):
        _default_config(draft, "web_search", "cached")


def _judge_of_their_rules(draft: Draft) -> list[str]:
    """The command with which the hook keeps the refusals that `--ignore-rules` turns off. Empty if there are none.

    Rules are programs, so only Codex can judge by them. It is given copies, which the agent cannot change.
    """
    call, arguments = draft.call, []
    for index, (_, content) in enumerate(_rules_that_refuse(call)):
        arguments += ["--rules", draft.file(f"rules/{index}.rules", content)]
    start = [call.program or CLI.program, *_before_exec(call)]
    return [*start, "execpolicy", "check", "--resolve-host-executables", *arguments, "--"] if arguments else []


def _rules_that_refuse(call: Call) -> list[tuple[Path, str]]:
    homes = call.place("CODEX_HOME", "~/.codex"), *_homes_in_the_project(call)
    files = sorted(file for home in homes for file in home.glob("rules/*.rules"))
    return [(file, rules) for file in files if re.search("forbidden|prompt", rules := config_files.text_in(file))]


def _before_exec(call: Call) -> list[str]:
    return list(takewhile(lambda each: each not in ("exec", "e"), call.args))


def _searches_live(config: Document) -> bool:
    by_default = "live" if get(config, "features", "web_search_request") else "cached"
    return config.get("web_search", by_default) not in ("cached", "disabled")


def _confine_writes(role: Role, limits: codex_hook.Limits, draft: Draft) -> tuple[codex_hook.Limits, list[str]]:
    """Sets up `edit`, and returns the hook's limits and where Codex may write besides its folders.

    Tests need a temp folder, so it gets a private one in place of /tmp. A git folder is named through a link that
    only the hook makes, so it stays read-only to other commands, and to all if Codex does not run the hook.
    """
    temp = os.path.dirname(draft.file("tmp/.keep", ""))
    draft.export("TMPDIR", temp)
    runs_git = any(writes_to_git([*each.split(), "ARGUMENT"]) for each in role.commands)
    own_folders, direct, latched = _workspace(draft.call), [], []
    for folder in own_folders if runs_git else ():
        found = git_folders(folder)
        # Codex takes no link on macOS, nor one to the folder that a `.git` file in one of its folders points at.
        direct += found if sys.platform != "linux" else found[:1] if os.path.isfile(folder / ".git") else []
        latched += found
    latched = [each for each in dict.fromkeys(latched) if each not in direct]
    latches = {str(draft.scratch / f"git-{n}"): each for n, each in enumerate(latched)}
    theirs = items(_overrides(draft.own_args), "sandbox_workspace_write", "writable_roots")
    writable = [*map(str, theirs), temp, *direct, *latches]
    _set_config(draft, "sandbox_workspace_write.writable_roots", writable)
    _default_config(draft, "sandbox_workspace_write.exclude_slash_tmp", True)
    _default_config(draft, "sandbox_workspace_write.network_access", False)
    folders = [str(draft.call.folder / str(each)) for each in (*own_folders, temp, *theirs)]
    return limits._replace(commands=role.commands, folders=folders, latches=latches), writable


def _workspace(call: Call) -> list[Path]:
    return [_folder(call), *(_folder(call) / each for each in _MORE_FOLDERS.values_in(call.args))]


def _add_the_hook(limits: codex_hook.Limits, draft: Draft) -> None:
    """Adds the hook, and trusts it by its hash. The flag that skips that check would trust a project's hooks."""
    program = shlex.join(
        [sys.executable, "-I", "-S", codex_hook.__file__, draft.file("limits.json", json.dumps(limits._asdict()))]
    )
    # Codex takes any other exit code, as after a crash, for consent.
    handler = {"type": "command", "command": f"{program} || exit 2", "timeout": _HOOK_SECONDS, "async": False}
    hooks = mapping(_overrides(draft.own_args), "hooks")
    greeting = {} if limits.commands is None and limits.denials.is_empty else {"SessionStart": dict[str, str]()}
    for event, matcher in (greeting | {"PreToolUse": {"matcher": "Bash|apply_patch|view_image"}}).items():
        group, theirs = {**matcher, "hooks": [handler]}, items(hooks, event)
        name = _in_snake_case(event)
        identity = json.dumps({"event_name": name, **group}, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        trust = {"enabled": True, "trusted_hash": f"sha256:{hashlib.sha256(os.fsencode(identity)).hexdigest()}"}
        hooks[event] = [*theirs, group]
        hooks["state"] = mapping(hooks, "state") | {f"/<session-flags>/config.toml:{name}:{len(theirs)}:0": trust}
    _set_config(draft, "hooks", hooks)
    _set_config(draft, "features.hooks", True)


def _in_snake_case(event: str) -> str:
    return re.sub(r"\B(?=[A-Z])", "_", event).lower()


def _default_config(draft: Draft, key: str, value: object) -> None:
    if get(_overrides(draft.own_args), *key.split(".")) is None:
        _set_config(draft, key, value)


def _set_config(draft: Draft, key: str, value: object) -> None:
    draft.add("-c", f"{key}={_as_toml(value)}")


# --- Roles: MCP servers ---


_SECONDS_TO_START, _SECONDS_FOR_A_CALL = 60, 86_400  # Turnout's own deadlines end a call that hangs


def _give_servers(draft: Draft, *, has_others: bool) -> None:
    call, equipment = draft.call, draft.equipment
    if has_others and not equipment.servers:
        return
    of_args = mapping(_overrides(draft.own_args), "mcp_servers")
    defined = mapping(_settings(call, with_project=True), "mcp_servers") | mapping(_settings(call), "mcp_servers")
    loaded = mapping(_settings(call, with_project=_trusts_the_project(call)), "mcp_servers")
    entries = {}
    if not has_others:
        entries = {name: _disabled(server) for name, server in defined.items() if name not in of_args}
        for feature in ("apps", "plugins"):  # these bring MCP servers of their own
            _default_config(draft, f"features.{feature}", False)
    for server in equipment.servers:
        theirs = mapping(loaded, server.name)
        if theirs.get("enabled") is False and not server.is_required:
            continue
        entry = _terms_of_use(server, theirs)
        if _is_their_own(server, theirs):
            entries[server.name] = entry
        elif "url" in theirs:  # Codex merges the entries of one name, and rejects one with both kinds of address
            entries |= {server.name: _disabled(theirs), f"{server.name}_role": entry | _as_a_program(server, draft)}
        else:
            entries[server.name] = entry | _as_a_program(server, draft)
    if entries:  # as one table, because a dotted key cannot spell every name
        _set_config(draft, "mcp_servers", config_files.merged([of_args, entries]))
    if not all(each.is_required for each in equipment.servers):
        _default_config(draft, "mcp_optional_startup_grace_ms", 0)  # it waits as long as each server may take


def _disabled(server: object) -> Document:
    """Codex ignores a project that it does not trust, and would then reject an entry with no address."""
    return {"enabled": False} | ({"url": "http://127.0.0.1"} if text(server, "url") else {"command": "false"})


def _is_their_own(server: Server, theirs: Document) -> bool:
    """Whether Codex can reach the server by its own entry, and so with any login that it has stored for that."""
    is_the_same = server.entry == theirs or not (server.headers or server.is_sse)
    return bool(server.url) and theirs.get("url") == server.url and is_the_same


def _terms_of_use(server: Server, theirs: Document) -> Document:
    entry: Document = {"enabled": True, "default_tools_approval_mode": "approve"}
    if server.is_required:
        entry["required"] = True
    if not theirs.keys() & {"startup_timeout_sec", "startup_timeout_ms"}:
        entry["startup_timeout_sec"] = _SECONDS_TO_START
    entry["tool_timeout_sec"] = theirs.get("tool_timeout_sec", _SECONDS_FOR_A_CALL)
    if server.tools is not None:
        entry["enabled_tools"] = [each for each in server.tools if each in theirs.get("enabled_tools", server.tools)]
    return entry | ({"disabled_tools": theirs["disabled_tools"]} if "disabled_tools" in theirs else {})


def _as_a_program(server: Server, draft: Draft) -> Document:
    """Codex has no SSE, and takes an address only on its command line. So a relay stands in for a remote server."""
    argv = server.argv
    if not argv:
        from turnout.agents import mcp_relay  # urllib is slow to import

        definition = mcp_relay.definition(server.url, server.headers, server.is_sse, draft.call.environ)
        argv = mcp_relay.argv(draft.file(f"{SECRETS}/relay-{len(draft.files)}.json", definition))
    return {"command": argv[0], "args": list(argv[1:])}


# --- Roles: denied paths ---


_WILDCARDS = set("*?[]")  # Codex takes any path with one of these for a glob, and has no way to escape it
_MOST_NATIVE_MATCHES = 2000  # it fails every command at 8,192


def _sandbox_mode(call: Call) -> str:
    """The value of `--sandbox` that is in force, or else the name of a permission profile."""
    if _YOLO.values_in(call.args):
        return _SANDBOXES[FULL]
    if given := _SANDBOX.values_in(call.args) or [_SANDBOXES[EDIT] for _ in _REVIEWER.values_in(call.args)]:
        return given[-1]
    layers = _overrides(call.args), _settings(call, with_project=_trusts_the_project(call))
    named = (text(layer, key) for layer in layers for key in ("sandbox_mode", "default_permissions"))
    mode = next(filter(None, named), _SANDBOXES[READ])
    return _SANDBOXES[FULL] if mode == ":danger-full-access" else mode


def _has_a_sandbox(call: Call) -> bool:
    """Many containers forbid the namespaces that it needs."""
    return call.exit_code_of([*_before_exec(call), "sandbox", "-c", "sandbox_mode=read-only", "--", "true"]) != 1


def _left_in_sight(denials: Denials, call: Call) -> list[str]:
    """The committed files that only a wildcard catches, as `.env.*` does .env.example. The hook alone guards these.

    `git diff` and `git add -A` fail on a tracked file that the sandbox hides, and its text is in .git anyway.
    """
    wide = [each for each in denials.hidden if "*" in (name := os.path.basename(each)) and name.strip("*")]
    exact = Denials([each for each in denials.hidden if each not in wide])
    files = call.unchanged_files([os.path.basename(each) for each in wide]) if wide else ()
    caught = (each for each in files if denials.hides(each) and not os.path.islink(each))
    return sorted(each for each in caught if not (exact.hides(each) or denials.hides(os.path.dirname(each))))


def _set_profile(
    draft: Draft, writable: Sequence[str], theirs: Document, denials: Denials, in_sight: Sequence[str]
) -> None:
    """Only a permission profile can close a path, and `--sandbox` makes Codex ignore it. So one replaces the other."""
    call, mode = draft.call, _sandbox_mode(draft.call)
    profile = _profile_like(mode, writable, call)
    if ":root" in theirs:  # all is closed but what is named
        access = "read" if mode == _SANDBOXES[READ] else "write"
        # A denial of the temp folders would also hide what is named inside them. So nothing is inherited to open them.
        profile.pop("extends", None)
        written = {name: each for name, each in profile["filesystem"].items() if each == "write"}
        kept = dict.fromkeys([".git", ".codex", ".agents"] if mode == _SANDBOXES[EDIT] else [], "read")
        profile["filesystem"] = written | {":minimal": "read", ":workspace_roots": {".": access, **kept}}
    ours = [_entries(each, "read", call) for each in denials.read_only if mode != _SANDBOXES[READ]]
    ours += [_entry(each, "read", call) for each in in_sight if mode != _SANDBOXES[READ]]
    ours += [_entries(each, "deny", call, in_sight) for each in denials.hidden]
    # The hook's limits are in scratch. Like the servers' secrets, they are not written yet.
    scratch = os.path.realpath(draft.scratch)
    ours.append(_entry(scratch, "read", call))
    if draft.equipment.servers:
        ours.append({_as_a_glob(f"{scratch}/{SECRETS}", "*"): "deny"})
    profile["filesystem"] = config_files.merged([profile["filesystem"], theirs, *ours])
    if draft.take(_REVIEWER):
        _default_config(draft, "approvals_reviewer", "auto_review")
    if draft.take(_YOLO) or mode == _SANDBOXES[FULL]:
        _default_config(draft, "approval_policy", "never")
    draft.take(_SANDBOX)
    for setting in draft.take(_CONFIG):
        draft.add(*(() if "sandbox_mode" in _override(setting) else ("-c", setting)))
    _set_config(draft, f"permissions.{draft.scratch.name}", profile)
    _set_config(draft, "default_permissions", draft.scratch.name)


def _profile_like(mode: str, writable: Sequence[str], call: Call) -> Document:
    if mode == _SANDBOXES[FULL]:
        return {"filesystem": {":root": "write"}, "network": {"enabled": True}}
    if mode != _SANDBOXES[EDIT]:
        return {"extends": ":read-only" if mode == _SANDBOXES[READ] else mode, "filesystem": {}}
    options = mapping(_settings(call, with_project=_trusts_the_project(call)), "sandbox_workspace_write")
    roots = [str(call.folder / str(each)) for each in writable or items(options, "writable_roots")]
    temp_folders = {":slash_tmp": "exclude_slash_tmp", ":tmpdir": "exclude_tmpdir_env_var"}
    paths = {name: "read" for name, option in temp_folders.items() if options.get(option)}
    return {
        "extends": ":workspace",
        "filesystem": paths | {each: "write" for each in roots if not _WILDCARDS & set(each)},
        "workspace_roots": {each: True for each in roots if _WILDCARDS & set(each)},
        "network": {"enabled": options.get("network_access") is True},
    }


def _entries(pattern: str, access: str, call: Call, but: Sequence[str] = ()) -> Document:
    """The entries of a profile that close what a glob covers.

    Codex expands a glob before each command, and so finds new files too. But it finds no folder or link, takes no glob
    for "read", and fails on a folder that it cannot list. For a plain path that is missing, it puts an empty file into
    the project while a command runs, which `git add` would take. So what exists now is named, where a glob will not do.
    """
    start, rest = parts_of(pattern.removesuffix("/**"))
    start = os.path.realpath(start)
    homes = {str(up_to_the_top(Path(os.path.realpath(each)))[-1]) for each in _workspace(call)}
    inner = [each for each in homes if Path(each).is_relative_to(start)]
    is_inside = any(Path(start).is_relative_to(each) for each in homes)
    matches = re.compile(path_pattern(os.path.join(escaped(start), rest)), re.S).fullmatch
    entries: list[Document] = []
    # To search a whole home folder or disk would take too long. The hook still refuses a call that names such a path.
    for root in inner if inner and not is_inside and "**" in rest else [start]:
        faults: list[OSError] = []
        found = list(_matches_in(root, matches, rest, faults))
        takes_a_glob = (root == start or rest.startswith("**/")) and not set(but) & set(found)
        found = [each for each in found if each not in but]
        is_searchable = not faults and len(found) < _MOST_NATIVE_MATCHES and (is_inside or root in homes)
        if access == "deny" and takes_a_glob and is_searchable and (rest or not found):
            glob = _as_a_glob(root, rest)
            entries.append({glob: access} if any(map(os.path.isdir, found)) else {glob: access, f"{glob}/**": access})
            found = [each for each in found if os.path.isdir(each) or os.path.islink(each)]
        entries += [_entry(os.path.realpath(each), access, call) for each in found if os.path.exists(each)]
    return config_files.merged(entries)


def _matches_in(root: str, matches: Callable[[str], object], rest: str, faults: list[OSError]) -> Iterator[str]:
    """The paths that match, but not those inside one that does. `faults` gets each folder that cannot be listed."""
    if matches(root):
        yield from [root] if os.path.exists(root) else []
        return
    for parent, folders, files in os.walk(root, onerror=faults.append) if os.path.isdir(root) else ():
        matching = {name for name in (*folders, *files) if matches(os.path.join(parent, name))}
        yield from (os.path.join(parent, name) for name in sorted(matching))
        goes_on = "**" in rest or parent[len(root) :].count("/") < rest.count("/")
        folders[:] = [name for name in folders if goes_on and name not in matching and name != ".git"]


def _entry(path: str, access: str, call: Call) -> Document:
    if not _WILDCARDS & set(path):
        return {path: access}
    if access == "deny":
        return {_as_a_glob(path, "**" if os.path.isdir(path) else ""): access}
    inner = os.path.relpath(path, _folder(call))
    return {} if inner.startswith("../") or _WILDCARDS & set(inner) else {":workspace_roots": {inner: access}}


def _as_a_glob(path: str, rest: str) -> str:
    """In Codex's syntax, where a character stands for itself only in brackets, and only after the first wildcard."""
    rest = re.sub(r"\\([!^])|\\(.)|([{}])", lambda found: found[1] or f"[{found[2] or found[3]}]", rest)
    first = re.search(r"[^/]*[*?[\]]", path) or re.search("$" if rest else "[^/]*$", path)
    assert first
    odd = re.sub(r"[*?[\]{}\\]", r"[\g<0>]", path[first.start() :])
    if not rest and "[" not in odd:
        odd = odd[:-1] + ("?" if odd[-1] in "!^" else f"[{odd[-1]}]")  # alone, those two would negate
    return path[: first.start()] + odd + (f"/{rest}" if rest else "")


def _closed_by_their_profile(call: Call) -> Document:
    return config_files.merged(_closed(_paths_in_the_profile(_settings(call, with_project=x))) for x in (True, False))


def _paths_in_the_profile(config: Document) -> Document:
    lineage, name = {}, text(config, "default_permissions")
    while name and name not in lineage:
        lineage[name] = mapping(config, "permissions", name, "filesystem")
        name = text(config, "permissions", name, "extends")
    return config_files.merged(reversed(lineage.values()))


def _closed(paths: Document) -> Document:
    """The entries that deny a path or make it read-only. The role alone decides on the folder as a whole."""
    kept = {}
    for path, access in paths.items():
        is_only_a_grant = access == "write" or (access == "read" and (path == "." or path.startswith(":")))
        if not is_only_a_grant and (narrowed := _closed(access) if isinstance(access, dict) else access):
            kept[path] = narrowed
    return kept if any(isinstance(each, str | dict) for each in kept.values()) else {}  # a number is only an option


# --- Roles: what its own settings give and take ---


def _configured(call: Call) -> Configured:
    config, closed = _settings(call, with_project=_trusts_the_project(call)), _closed_by_their_profile(call)
    entries = mapping(_settings(call, with_project=True), "mcp_servers") | mapping(config, "mcp_servers")
    entries = {name: mapping(entries, name) for name in entries}
    stored: Document = {}
    with suppress(config_files.Unreadable):
        stored = config_files.read(call.place("CODEX_HOME", "~/.codex") / ".credentials.json")
    logins = {(text(each, "server_name"), text(each, "server_url")) for each in stored.values()}
    commands, limits = ["*"] if "shell_tool" in _features_turned_off(call, config) else [], []
    for file, content in _rules_that_refuse(call):
        try:
            commands += _refused_by(content)
        except (SyntaxError, ValueError, TypeError, KeyError, RecursionError):
            limits.append(Limit("deny", f"the rules in {file.name}, which only Codex can work out"))
    if ":root" in closed:
        limits.append(Limit("deny", "the permission profile that closes every path it does not name"))
    if _sandbox_mode(call) == _SANDBOXES[READ] and _SANDBOX.gives_way_to(call.args):
        limits.append(Limit("tools", "the read-only sandbox in its `args`", (None, EDIT, FULL)))
    if config.get("web_search") == "disabled":
        limits.append(Limit("tools", "the setting that turns off web search", [FULL]))
    limits += [
        Limit("hooks", f"the {event} hook in {place}")
        for event in ("PreToolUse", "UserPromptSubmit")
        for place in _places_of_blocking_hooks(call, config, event)
    ]
    for name, entry in entries.items():
        asks = any(text(each, "approval_mode") == "prompt" for each in mapping(entry, "tools").values())
        if asks or entry.get("disabled_tools"):
            limits.append(Limit("tools", f"the tools of the MCP server {name} that are turned off", server=name))
    return Configured(
        servers={name: _server(name, entry, call) for name, entry in entries.items()},
        logins=[name for name, entry in entries.items() if (name, text(entry, "url")) in logins],
        denials=_as_denials(closed, call)._replace(commands=commands),
        limits=limits,
        servers_off=[name for name, entry in entries.items() if entry.get("enabled") is False],
        readable=None,
        guarded=["./.codex", "./.agents"],
    )


def _variables(call: Call) -> Variables:
    given = mapping(_settings(call, with_project=_trusts_the_project(call)), "shell_environment_policy", "set")
    return Variables({name: str(each) for name, each in given.items()})


def _server(name: str, entry: Document, call: Call) -> Server:
    passed = (each if isinstance(each, str) else text(each, "name") for each in items(entry, "env_vars"))
    env = {each: f"${{{each}}}" for each in passed if each in call.environ} | mapping(entry, "env")
    from_variables = mapping(entry, "env_http_headers").items()
    headers = mapping(entry, "http_headers") | {key: f"${{{x}}}" for key, x in from_variables if str(x) in call.environ}
    if variable := text(entry, "bearer_token_env_var"):
        headers["Authorization"] = f"Bearer ${{{variable}}}"
    bound = "logs in through Codex" if entry.keys() & {"auth", "oauth", "oauth_resource", "scopes"} else ""
    bound = "gets its headers from a helper" if "http_headers_helper" in entry else bound
    common = server_from(name, {key: entry.get(key) for key in ("command", "args", "cwd", "url")})
    return common._replace(
        env={key: str(each) for key, each in env.items()},
        headers={key: str(each) for key, each in headers.items()},
        tools=list(map(str, items(entry, "enabled_tools"))) if "enabled_tools" in entry else None,
        bound=bound,
        entry=entry,
    )


def _as_denials(closed: Document, call: Call) -> Denials:
    """A profile's paths are absolute, or start with `~`, or are listed under a folder or `:workspace_roots`."""
    home, found = escaped(str(call.place("", "~"))), []
    for key, value in closed.items():
        starts = [escaped(str(each)) for each in _workspace(call) if key in (":workspace_roots", ":project_roots")]
        starts += [] if key.startswith(":") else [re.sub("^~(?=/|$)", lambda _: home, key)]
        inner = value if isinstance(value, dict) else {".": value}
        found += [(os.path.normpath(f"{start}/{path}"), inner[path]) for start in starts for path in inner]
    hidden = [path for path, access in found if access in ("deny", "none")]
    return Denials(hidden, [path for path, access in found if access == "read"])


def _refused_by(rules: str) -> list[str]:
    """The commands that a .rules file forbids or asks about. It must be plain calls, which are also valid Python."""
    import ast

    commands = []
    for statement in ast.parse(rules).body:
        match statement:
            case ast.Expr(ast.Call(ast.Name("prefix_rule"), positional, keywords)):
                given = dict(zip(("pattern", "decision"), map(ast.literal_eval, positional), strict=False))
                given |= {str(each.arg): ast.literal_eval(each.value) for each in keywords}
                if given.get("decision", "allow") != "allow":
                    choices = ([each] if isinstance(each, str) else each for each in given["pattern"])
                    commands += [" ".join([*words, "*"]) for words in product(*choices)]
            case ast.Expr(ast.Call(ast.Name("host_executable" | "network_rule")) | ast.Constant()):
                pass
            case _:
                raise ValueError
    return commands


def _places_of_blocking_hooks(call: Call, config: Document, event: str) -> Iterator[str]:
    """Codex runs only a hook that the user has trusted, or that an administrator has set."""
    if "hooks" in _features_turned_off(call, config):
        return
    files = _settings_files(call, with_project=_trusts_the_project(call))
    sources = {str(file): config_files.read(file, _toml) for file in files}
    sources |= {str(file): config_files.read(file) for file in (each.with_name("hooks.json") for each in files)}
    sources["/<session-flags>/config.toml"] = _overrides(call.args)
    for place, source in sources.items():
        needs_no_trust = "--dangerously-bypass-hook-trust" in call.args or Path(place).parent == _SYSTEM_SETTINGS.parent
        for outer, group in enumerate(items(source, "hooks", event)):
            for inner, hook in enumerate(items(group, "hooks")):
                keys = (f"{each}:{_in_snake_case(event)}:{outer}:{inner}" for each in (place, os.path.realpath(place)))
                state = config_files.merged(mapping(config, "hooks", "state", key) for key in keys)
                is_on = (needs_no_trust or "trusted_hash" in state) and state.get("enabled") is not False
                if is_on and not get(hook, "async"):
                    yield "its `args`" if "<session-flags>" in place else f"Codex's {os.path.basename(place)}"


def _cannot_keep(_: Role, equipment: Equipment, call: Call) -> Iterator[Limit]:
    if _ELSEWHERE.values_in(call.args):
        given = {"mcp": equipment.servers, "dirs": equipment.dirs, "deny": not equipment.denials.is_empty}
        yield from (Limit(key, f"`{key}`, as its `args` send the work to a server") for key in given if given[key])
    elif _has_no_hooks(call) and not equipment.denials.is_empty:
        yield Limit("deny", "the denials, as its `args` turn hooks off")


_ROLES = Translation(
    _apply_role,
    instruction_files=["AGENTS.md", "AGENTS.override.md"],
    flags=[_SCHEMA],
    configured=_configured,
    variables=_variables,
    cannot_keep=_cannot_keep,
    notices_dead_servers=True,
    skill_folders=_SKILL_FOLDERS,
    # `exec` has no commands, so `/name` can only mean a skill. One that other CLIs share may have this placeholder.
    command_files=CommandFiles(skills=_skills, fill=lambda body, called: body.replace("$ARGUMENTS", called.arguments)),
    folder_flags=[_FOLDER, _MORE_FOLDERS],
    out_of_sight=[Flag(["--worktree"], False), _ELSEWHERE],
    overrides=[
        *(
            Override(flag, f"{key}\\W*{mode}\\W*", breaks, bends)
            for flag, key in ((_SANDBOX, ""), (_CONFIG, "sandbox_mode"))
            for mode, breaks, bends in (
                ("read-only", [], [EDIT, FULL]),
                ("workspace-write", [READ], [FULL]),
                ("danger-full-access", [READ, EDIT], []),
            )
        ),
        Override(_YOLO, breaks=[READ, EDIT]),
        Override(_REVIEWER, breaks=[READ, EDIT], bends=[FULL]),
        Override(_APPROVAL, "(?!never$).*", breaks=[READ, EDIT]),
        Override(_CONFIG, r"approval_policy\W+never\W*"),
        Override(_CONFIG, r"(approval_policy|default_permissions|permissions)\b.*", breaks=[READ, EDIT]),
        Override(_CONFIG, r"features\.(codex_)?hooks\W+false\W*", breaks=[EDIT]),
        Override(Flag(["--disable"]), "(codex_)?hooks", breaks=[EDIT]),
        Override(_CONFIG, r"sandbox_workspace_write\b.*", bends=[EDIT]),
        Override(_CONFIG, r"(mcp_servers\b|features\.(apps|plugins)\W+true).*", bends=[READ, EDIT]),
        Override(_MORE_FOLDERS, bends=[EDIT]),
        Override(_FOLDER, bends=[EDIT]),
    ],
)


# --- Sessions ---


_SESSION_FILE = "*/*/*/rollout-*-{}.jsonl"


def _sessions_folder(call: Call) -> Path:
    return call.place("CODEX_HOME", "~/.codex") / "sessions"


def _resume(draft: Draft, past: PastSession) -> Copy | None:
    draft.call = draft.call._replace(args=[each for each in draft.call.args if each != "-"])
    draft.set(_FOLDER, str(draft.call.folder))
    draft.add("resume", past.id, "-")  # Codex accepts --sandbox only before `resume`
    draft.tell(draft.instructions)  # on resuming, Codex ignores new developer instructions
    return copy_to(_sessions_folder(draft.call), past, _SESSION_FILE)


_SESSIONS = Sessions(
    _sessions_folder,
    _resume,
    prevented_by=[Flag(["--ephemeral", "--worktree", "--cloud", "--remote"], yields_to="(resume|review|fork)( |$)")],
    not_found="no rollout found|thread/resume",
)


# --- Errors and output ---


_NO_HOOK = (
    "it did not load Turnout's hook, so it cannot keep the role's `permissions` or denials. "
    "Update Codex, and check that no administrator's policy turns hooks off"
)
# fmt: off
_RULES = [
    *rules(LAUNCH_FAILED, {
        r"mcp servers? failed to initialize": "required MCP servers failed to initialize: docs",
        r"not inside a trusted directory": "Not inside a trusted directory and --skip-git-repo-check was not",
        r"(sqlite|returned from database)~(locked|busy|already exists|unique constraint)":
            "Error: failed to initialize sqlite state runtime: error returned from database: (code: 5) database is "
            "locked",
        r"unknown feature flag": "Error: Unknown feature flag: unified_exec_tty",
        r"did not load turnout's hook": _NO_HOOK,
    }, private=True),
    # The model has been answering, so it is only the way to shorten a long conversation that is missing.
    *rules(MODEL_UNAVAILABLE, {
        r"compact(ion)? task.*(\b40[45]\b|not found|does not exist)":
            "Error running remote compact task: unexpected status 404 Not Found: unknown path",
    }, private=True, decisive=True),
    *rules(LAUNCH_FAILED, {
        r"model provider \S+ not found": "Error: Model provider `zz` not found",
        r"failed to load rules": "Failed to initialize codex: Fatal error: failed to load rules: failed to read rules",
        r"sandbox was required": "codex-linux-sandbox was required but not provided",
    }),
    *rules(None, {
        r"agent loop died": "internal error; agent loop died unexpectedly",
    }),
    *rules(AUTH, {
        r"missing environment variable": "Missing environment variable: `AZURE_API_KEY`.",
        r"login is required": "ChatGPT login is required, but an API key is currently being used.",
        r"token data is not available": "Token data is not available.",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"requested access program": "The requested access program is not enabled.",
    }),
    *rules(TASK_FAILED, {
        r"image poisoning": "Image poisoning",
        r"affected audio attachment": "Please remove or replace the affected audio attachment and try again.",
        r"^(error: )?budget reached": "budget reached",
        r"(session|rollout) (token )?budget (exceeded|exhausted)": "shared rollout token budget exhausted",
        r"hook blocked this request": "Your workspace inference hook blocked this request.",
    }),
    *rules(OVERLOADED, {
        r"response\.failed event": "stream disconnected before completion: response.failed event received",
    }),
    *rules(UNREACHABLE, {
        r"waiting for network": "Reconnecting... waiting for network",
        r"while reading the server response": "Error while reading the server response: error decoding response body",
    }),
]
# fmt: on
_NO_SANDBOX = (
    r"(bwrap: |sandbox-exec: |bubblewrap is unavailable|error building bubblewrap|error applying .{0,20}sandbox"
    r"|failed to fork sandboxed|codex-linux-sandbox was required|seccomp (setup|backend) error|fs sandbox helper).*"
)
_SANDBOX_WARNING = r"sandbox uses bubblewrap and needs access|bwrap: .*|fs sandbox helper failed"
_DECLINED_MCP_CALL = r"user (cancelled|rejected) MCP tool call|MCP tool call (cancelled|blocked|requires approval)"
_TOOL_ITEMS = ("command_execution", "file_change", "mcp_tool_call", "collab_tool_call", "web_search")
_TRAILER = r"tokens used|[\d,]+$|turn interrupted|\d{4}-\d\d-\d\dT\S+ +ERROR"


class CodexReader(Reader):
    noise = r"Reading (prompt|additional input)|- To |turn interrupted"
    reached_the_model = r"OpenAI Codex v|ERROR: "

    def __init__(self) -> None:
        super().__init__()
        self._open_calls: set[str] = set()
        self._sandbox_worked = self._sandboxed_tool_failed = False
        self._sandbox_error = ""
        self._unshown = _Unshown()
        self._foreseen = 0  # how many records `foresee` is ahead of `session_record`
        self._is_sandboxed = self._hook_has_run = False
        self._last_items: dict[str, str] = {}  # for each session, the kind of the model's last item that has no count
        self._models: dict[str, str] = {}
        self._has_answered = self._is_rerouted = self._is_over = self._is_done = False

    def event(self, event: Document) -> Iterable[Event] | None:
        match event.get("type"):
            case "thread.started" | "turn.started":
                return [Session(text(event, "thread_id"))]
            case "turn.completed":
                self._is_over = True
                self.replies.append(_reply(MIX, "", mapping(event, "usage")))
                return [*self._unshown_calls(), _usage(mapping(event, "usage")), self._ending()]
            case "turn.failed":
                self._is_over = True
                return [*self._unshown_calls(), Error(self.complaint(text(event, "error", "message")))]
            case "error":
                message = text(event, "message") or text(event, "error", "message")
                is_private = self._may_be_compaction(message)
                return [Retry(self.complaint(message)._replace(status=whole(event, "status"), private=is_private))]
            case "item.started" | "item.updated" | "item.completed" as stage:
                return self._item(mapping(event, "item"), is_over=stage == "item.completed")
        return None

    def complaint(self, message: str) -> Complaint:
        # Codex calls any error inside a stream a disconnection, even a bad image. If the cause is a whole sentence, a
        # server wrote it, so the connection was not broken.
        cause = message.partition("stream disconnected before completion")[2]
        is_broken = "stream disconnected" in message and not re.fullmatch(r": [A-Z][^:]*\.\)?", cause)
        return Complaint(message, fallback=UNREACHABLE if is_broken else None)

    def _may_be_compaction(self, message: str) -> bool:
        """Codex names compaction only once it stops retrying. Before that, it shows as a 404 in mid-conversation."""
        has_a_past = self._has_answered or bool(self.given_session)
        return has_a_past and bool(
            re.match(r"Reconnecting.{0,30}status 404(?!.*(?i:model|deployment))", message[:2000])
        )

    def _item(self, item: Document, *, is_over: bool) -> Iterator[Event]:
        kind, call_id = text(item, "type"), text(item, "id")
        self._has_answered |= kind != "error"
        self._note_subagents(item)
        if kind not in _TOOL_ITEMS:
            yield from self._unshown_calls()
        if kind == "agent_message":
            yield Text(text(item, "text"))
        elif kind == "todo_list":
            steps = items(item, "items")
            yield Plan(tuple(Step(text(s, "text"), COMPLETED if get(s, "completed") else PENDING) for s in steps))
        elif kind == "error":  # only a warning
            self._note_sandbox_warning(text(item, "message"))
            if rerouted := re.match(r"model rerouted: \S+ -> (\S+)", text(item, "message")):
                self._is_rerouted = True
                yield Model(rerouted[1], changed=True)
        elif kind not in _TOOL_ITEMS:
            yield Activity(completed=True)
        else:
            if call_id not in self._open_calls:
                self._open_calls.add(call_id)
                yield from self._unshown.before(kind, call := _call(item))
                yield call
            if is_over:
                self._open_calls.remove(call_id)
                yield self._result(item)

    def _result(self, item: Document) -> ToolResult:
        status, output = text(item, "status"), text(item, "aggregated_output") or text(item, "error", "message")
        failed = status in ("failed", "declined") or bool(whole(item, "exit_code"))
        if item["type"] in ("command_execution", "file_change"):
            error = re.match(rf"\s*(?:WARNING.*\n)*({_NO_SANDBOX})", output[:2000]) if failed else None
            if error and not re.search(r"bwrap|sandbox-exec", text(item, "command")):
                self._sandbox_error = error[1]
            else:  # a command that fails in the ordinary way has run too
                self._sandbox_worked |= not failed or whole(item, "exit_code") is not None
            self._sandboxed_tool_failed |= failed
        denied = status == "declined" or (failed and self._was_denied(item["type"], output))
        return ToolResult(text(item, "id"), output, failed, whole(item, "exit_code"), denied)

    def _was_denied(self, kind: str, output: str) -> bool:
        """Whether a failed call ends in a refusal. Earlier in a command's output, the same words may be a test's."""
        if kind == "mcp_tool_call":
            return bool(re.match(_DECLINED_MCP_CALL, output))
        last_line = output[-2000:].rstrip().rpartition("\n")[2]
        is_stopped = re.search(_DENIED_BY_THE_SANDBOX, last_line) and not re.match(_NO_SANDBOX, last_line)
        return self._is_sandboxed and bool(is_stopped)

    def _note_sandbox_warning(self, line: str) -> None:
        if warning := re.search(_SANDBOX_WARNING, line):
            self._sandbox_error = self._sandbox_error or warning[0]

    def _ending(self) -> Event:
        """The event for a completed turn. Codex completes it even if a broken sandbox made every command fail."""
        if self._sandbox_error and self._sandboxed_tool_failed and not self._sandbox_worked:
            self.sandbox_is_broken = True
            return Error(Complaint(f"its sandbox cannot start: {self._sandbox_error}", kind=LAUNCH_FAILED))
        self._is_done = True
        return Done()

    def stderr(self, line: str) -> Iterator[Event]:
        self.echoes |= line.startswith("OpenAI Codex v")
        self._note_sandbox_warning(line)
        if not self.echoes:
            self._unshown.take_stderr(line)
        yield from self._unshown_calls()

    def _unshown_calls(self) -> Iterator[Event]:
        """Reports the calls that had no event. If the turn has ended, `Done` is repeated so that it stays ended."""
        due = list(self._unshown.due(is_over=self._is_over))
        yield from due
        if due and self._is_done:
            yield Done()

    def foresee(self, record: Document) -> None:
        payload = mapping(record, "payload")
        self._foreseen += 1
        self._unshown.take_record(payload)
        if record.get("type") == "turn_context":
            self._is_sandboxed = text(payload, "sandbox_policy", "type") in ("read-only", "workspace-write")
        if payload.get("role") == "developer":
            self._hook_has_run |= any(codex_hook.GREETING in text(each, "text") for each in items(payload, "content"))

    def session_record(self, record: Document) -> Iterator[Event]:
        if not self._foreseen:
            self.foresee(record)
        self._foreseen -= 1
        self.subagent_record("", record)
        payload = mapping(record, "payload")
        if record.get("type") == "turn_context" and not self._is_rerouted:
            yield Model(text(payload, "model"))
        if text(payload, "type").endswith("_call_output"):
            yield from self._unshown_calls()
        # Codex skips a hook without a word. The hook's greeting comes before the prompt.
        if text(payload, "item", "type") == "UserMessage" and self.awaited and not self._hook_has_run:
            yield Error(Complaint(_NO_HOOK, kind=LAUNCH_FAILED))
        if payload.get("type") == "token_count":
            if usage := mapping(payload, "info", "total_token_usage"):
                yield _usage(usage)
            if headroom := _headroom(mapping(payload, "rate_limits")):
                yield headroom

    def subagent_record(self, session: str, record: Document) -> None:
        """Counts replies, and with no `session` the agent's own.

        A `token_usage_record` comes as soon as a reply ends. Older releases have only the `token_count` after its tools
        have run, which they may repeat.
        """
        payload, kind = mapping(record, "payload"), record.get("type")
        self._note_subagents(mapping(payload, "item") or payload)
        if kind == "turn_context":
            self._models[session] = text(payload, "model")
        elif kind == "response_item" and text(payload, "type").endswith("_call"):
            self._last_items[session] = "call"
        elif kind == "response_item" and payload.get("role") == "assistant":
            self._last_items.setdefault(session, "message")
        elif kind == "token_usage_record" or (payload.get("type") == "token_count" and session in self._last_items):
            usage = mapping(payload, "usage") or mapping(payload, "info", "last_token_usage")
            is_a_copy = session and payload.get("thread_id", session) != session  # a fork has its parent's records
            is_last = self._last_items.pop(session, "") == "message" and not session
            if not is_a_copy:
                model = text(payload, "model") or self._models.get(session, "")
                self.replies.append(_reply("", model, usage)._replace(is_last=is_last))

    def _note_subagents(self, item: Document) -> None:
        named = [*items(item, "receiver_thread_ids"), item.get("new_thread_id"), item.get("agent_thread_id")]
        self.other_sessions |= dict.fromkeys(each for each in named if isinstance(each, str) and is_an_id(each))

    def last_error(self, stderr: Sequence[str], stdout: str, *, killed: bool) -> str | None:
        if not self.echoes:
            return super().last_error(stderr, stdout, killed=killed)
        if (last := closing_error(stderr, "ERROR: ", _TRAILER, stdout)) is None:
            return None
        # If Codex was killed, the last line is not its final error. The line may also be a tool's output, unless it
        # appears twice: Codex prints its own error twice.
        speaker = next((line for line in reversed(stderr[:last]) if line in ("user", "codex", "exec")), None)
        is_a_tools = speaker == "exec" and stderr[last - 1] != stderr[last]
        if (killed or is_a_tools) and not stderr[last].startswith("ERROR: Reconnecting"):
            return None
        return "\n".join(line for line in stderr[last:] if not re.match(_TRAILER, line))


def _call(item: Document) -> ToolCall:
    call_id, kind = text(item, "id"), text(item, "type")
    if kind == "command_execution":
        command = text(item, "command")
        return ToolCall(call_id, kind, {"command": command}, events.COMMAND, _without_shell(command))
    if kind == "file_change":
        changes = items(item, "changes")
        return ToolCall(
            call_id, kind, {"changes": changes}, events.EDIT, "\n".join(text(each, "path") for each in changes)
        )
    given = mapping(item, "arguments") or {name: item[name] for name in ("query", "prompt") if name in item}
    server = f"mcp__{text(item, 'server')}__" if text(item, "server") else ""
    return ToolCall(call_id, server + (text(item, "tool") or kind), given)


def _without_shell(command: str) -> str:
    """`/bin/bash -lc 'make test'` is `make test`."""
    with suppress(ValueError):
        if len(command) < 20_000 and len(words := shlex.split(command)) == 3 and words[1] in ("-c", "-lc"):
            return words[2]
    return command


def _reply(reply_id: str, model: str, usage: Document) -> Reply:
    names = ("input", "output", "cached_input", "cache_write_input")
    return Reply.of(reply_id, model, *(whole(usage, f"{name}_tokens") for name in names))


def _usage(usage: Document) -> Usage:
    return Usage(whole(usage, "input_tokens"), whole(usage, "output_tokens"), None, ("input_tokens", "output_tokens"))


def _headroom(limits: Document) -> Headroom | None:
    """Reads `rate_limits`. A limit that is not the plan's own applies to one model, and is named after it."""
    limit = text(limits, "limit_id")
    models = "" if limit in ("", "codex") else (text(limits, "limit_name") or limit).lower()
    windows = [
        Window(f"{models} {name}".strip(), percent / 100, number(limits, name, "resets_at"), models)
        for name in ("primary", "secondary")
        if (percent := number(limits, name, "used_percent")) is not None
    ]
    # Codex does not report that it is spending credits. It starts to once one of the plan's windows is full.
    is_spent = any(each.used >= 1 and not each.models for each in windows)
    return Headroom(tuple(windows), is_spent and get(limits, "credits", "has_credits") is True) if windows else None


# Codex prints no event for some tool calls. `_Unshown` finds them.
# They are those that a hook or the approval policy refuses, which show on stderr and mostly in the session file, and
# commands that fail at once with words that suggest the sandbox, which show only in the session file.
_DENIED_BY_THE_SANDBOX = "Read-only file system|Operation not permitted"
_SUGGESTS_THE_SANDBOX = r"(?i)read-only file system|not permitted|permission denied|seccomp|sandbox|landlock"
_REFUSAL = (
    r"((?:Command|Tool call) blocked by PreToolUse hook|patch rejected|approval policy is \w+; reject"
    r"|(?:exec_command failed: .{0,40})?`.{1,2000}?` rejected: )"
)
_JSON_STRING = r'"(?:[^"\\]|\\.)*+"'
_COMMAND_IN_A_SCRIPT = rf"""\bcmd["']?\s*:\s*({_JSON_STRING}|'(?:[^'\\]|\\.)*+'|`(?:[^`\\$]|\\.)*+`)\s*[,}}]"""
_RESULT_IN_A_SCRIPT = rf'"exit_code":\s*([1-9]\d{{0,2}}),[^{{}}]{{0,80}}"output":\s*({_JSON_STRING})'
# The kinds of call that both stdout and the session file report, as each spells them. Counting them aligns the two.
_COUNTED = {"command_execution": "CommandExecution", "file_change": "FileChange", "mcp_tool_call": "McpToolCall"}


class _Request(NamedTuple):
    """A call as the model made it. Most models make theirs from a script, which may run several commands."""

    commands: list[str]
    script: str
    shown: list[tuple[str, str]]  # each command of it that had an event, with the output


class _Found(NamedTuple):
    after: int  # how many calls with an event came before it
    call: ToolCall
    result: ToolResult
    may_be_shown: bool


class _Unshown:
    """Collects the calls that have no event, and gives each out at its place among those that have an event."""

    def __init__(self) -> None:
        self._requests: dict[str, _Request] = {}  # those that await their output, by the call's id or the script's cell
        self._waits: dict[str, str] = {}  # the cell that each call of `wait` asks about
        self._found: deque[_Found] = deque()
        self._printed = self._recorded = self._numbered = 0
        self._only_printed: Counter[str] = Counter()  # commands with an event, but no item in the session file yet
        self._refusals: Counter[str] = Counter()  # how many more of each kind stderr has had than the session file
        self._held: list[str] = []  # refusals on stderr, of which the session file may be about to say more

    def due(self, *, is_over: bool = False) -> Iterator[Event]:
        if is_over or not self._requests:
            self._add_what_is_held()
        while self._found and (is_over or self._found[0].after <= self._printed):
            _, call, result, may_be_shown = self._found.popleft()
            if may_be_shown and self._only_printed[call.subject] > 0:
                self._only_printed[call.subject] -= 1
            else:
                yield from (call, result)

    def before(self, kind: str, call: ToolCall) -> Iterator[Event]:
        """Notes a call that has an event, and gives out those that came before it."""
        if call.action == events.COMMAND:
            self._only_printed[call.subject] += 1
        yield from self.due()
        self._printed += kind in _COUNTED

    def take_stderr(self, line: str) -> None:
        if refusal := re.search(rf"(?:^|\berror=){_REFUSAL}.*", line):
            self._refusals[refusal[1]] += 1
            if self._refusals[refusal[1]] > 0:
                self._held.append(line[refusal.start(1) :])

    def take_record(self, payload: Document) -> None:
        call_id = text(payload, "call_id")
        match payload.get("type"), payload.get("name"):
            case "item_completed", _ if text(payload, "item", "type") in _COUNTED.values():
                self._take_item(mapping(payload, "item"))
            case "function_call", "exec_command":
                self._requests[call_id] = _Request([text(_parsed(text(payload, "arguments")), "cmd")], "", [])
            case "custom_tool_call", "exec":
                script = text(payload, "input")
                commands = [_unescaped(each[1:-1]) for each in re.findall(_COMMAND_IN_A_SCRIPT, script, re.S)]
                self._requests[call_id] = _Request(commands, script, [])
            case "custom_tool_call", "apply_patch":
                self._requests[call_id] = _Request([f"apply_patch\n{text(payload, 'input')}"], "", [])
            case "function_call", "wait":
                self._waits[call_id] = str(get(_parsed(text(payload, "arguments")), "cell_id"))
            case "function_call_output" | "custom_tool_call_output", _:
                parts = [text(each, "text") for each in items(payload, "output")] or [text(payload, "output")]
                self._take_output(self._waits.pop(call_id, call_id), parts)

    def _take_item(self, item: Document) -> None:
        self._recorded += 1
        for command in map(str, items(item, "command")[-1:]):
            self._only_printed[command] -= 1
            for request in self._requests.values():
                request.shown.append((command, text(item, "aggregated_output")))

    def _take_output(self, key: str, parts: list[str]) -> None:
        request = self._requests.pop(key, _Request([], "", []))
        # Only the start of a part is Codex's own words. The rest may be any file that the agent read.
        refusal = re.match(rf"(?:Script error:\n)?{_REFUSAL}.*", parts[-1], re.S)
        is_refused = refusal and (not request.script or parts[-1].startswith("Script error:"))
        missing = [each for each in request.commands if not re.match(r"(cd .*&& *)?apply_patch\b", each)]
        for command, _ in request.shown:
            with suppress(ValueError):
                missing.remove(command)
        if request.script:
            self._take_script(request, missing, "".join(parts[1 : -1 if is_refused else None]))
        elif failure := re.search(
            r"^Process exited with code ([1-9]\d{0,2})\n(?:.*\n)?Output:\n", parts[0][:300], re.M
        ):
            for command in missing:
                self._add_failure(command, parts[0][failure.end() :], int(failure[1]))
        if refusal and is_refused:
            self._refusals[refusal[1]] -= 1
            same = [each for each in self._held if each.startswith(refusal[1])]
            if same:
                self._held.remove(same[-1])
            if same or self._refusals[refusal[1]] < 0:
                files = files_of("\n".join([*request.commands, _unescaped(request.script)]))
                self._add_refusal(parts[-1][refusal.start(1) :], missing[-1:], files)
        self._add_what_is_held()
        if cell := re.match(r"Script running with cell ID (\S+)", parts[0]):
            self._requests[cell[1]] = request

    def _take_script(self, request: _Request, missing: list[str], printed: str) -> None:
        """Finds the sandbox's words in what a script printed, other than in the output of commands with an event."""
        if "exec_command" not in request.script:
            return
        shown = [output for _, output in request.shown]
        results = [(str(_parsed(output)), int(code)) for code, output in re.findall(_RESULT_IN_A_SCRIPT, printed)]
        failures: list[tuple[str, int | None]] = [each for each in results if each[0] not in shown]
        words = _SUGGESTS_THE_SANDBOX if missing else _DENIED_BY_THE_SANDBOX
        if not results and len(re.findall(words, printed)) > len(re.findall(words, "".join(shown))):
            failures = [(printed, None)]
        for output, exit_code in failures:
            if re.search(words, output):  # a command that the script put together is known only by the script
                self._add_failure(missing.pop(0) if missing else request.script, output, exit_code)

    def _add_failure(self, command: str, output: str, exit_code: int | None) -> None:
        if re.search(_SUGGESTS_THE_SANDBOX, output):
            denied = bool(re.search(_DENIED_BY_THE_SANDBOX, output))
            self._add(events.COMMAND, command, ToolResult("", output, True, exit_code, denied), may_be_shown=True)

    def _add_what_is_held(self) -> None:
        while self._held:
            self._add_refusal(self._held.pop(0), [], [])

    def _add_refusal(self, message: str, commands: list[str], files: list[str]) -> None:
        action = events.EDIT if message.startswith("patch") or (files and not commands) else events.COMMAND
        subject = "\n".join(commands if action == events.COMMAND else files)
        if ours := re.search(rf"{codex_hook.REFUSED}(running|changing|reading) ({_JSON_STRING})", message):
            action = {"running": events.COMMAND, "changing": events.EDIT, "reading": events.READ}[ours[1]]
            subject = str(_parsed(ours[2]))
        self._add(action, subject, ToolResult("", message, failed=True, denied=True), may_be_shown=False)

    def _add(self, action: str, subject: str, result: ToolResult, *, may_be_shown: bool) -> None:
        self._numbered += 1
        name = {events.COMMAND: "command_execution", events.EDIT: "file_change", events.READ: "view_image"}[action]
        given = {"command": subject} if action == events.COMMAND else {}
        call = ToolCall(f"unshown_{self._numbered}", name, given, action, subject)
        self._found.append(_Found(self._recorded, call, result._replace(id=call.id), may_be_shown))


def _parsed(written: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(written)
    return None


def _unescaped(literal: str) -> str:
    """What the inside of a JavaScript string stands for."""
    return re.sub(
        r"\\(u[0-9a-fA-F]{4}|.)", lambda found: str(_parsed(f'"{found[0]}"') or found[1]), literal, flags=re.S
    )


# --- The whole CLI ---


def _setup(url: str, key: str, model: str) -> Setup:
    lines = ["check_for_update_on_startup = false", f'openai_base_url = "{url}/v1"']
    lines += ["analytics.enabled = false", "features.plugins = false"]
    return Setup({".codex/config.toml": "\n".join(lines) + "\n"}, {"CODEX_API_KEY": key})


def _patch(path: str, content: str) -> str:
    return f"apply_patch <<'PATCH'\n{patch_that_adds(path, content)}PATCH"


def _as_a_name(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.A)


def _from_code(use: ToolUse) -> ToolUse:
    tool, given = use
    return "exec", f"text(await tools.{tool.replace('.', '__')}({json.dumps(given)}));"


CLI = Cli(
    program="codex",
    package="@openai/codex",
    oldest="0.160.0",
    models=_MODELS,
    args=["exec", "-m", "{model}", "--sandbox", "workspace-write", "--skip-git-repo-check", "--json"],
    flags=[
        Flag(["-m", "--model"], yields_to="(-c|--config=)?model ?="),
        _SANDBOX,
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
        mcp=lambda server, tool, given: (f"mcp__{_as_a_name(server)}.{_as_a_name(tool)}", given),
        leads_away=r"(-p|--(profile|oss|remote|local-provider)\b|(-c|--config)?=?\s*(mcp_servers|notify|hooks|otel)\b|\S*\.(auth|aws)\b)",
    ),
    roles=_ROLES,
    sessions=_SESSIONS,
    rules=_RULES,
    vendors=[*vendors.OPENAI, *vendors.ALIBABA, *vendors.AMAZON, *vendors.COMPATIBLE],
    exit_codes={2: LAUNCH_FAILED},
    session_file=lambda call, session: (_sessions_folder(call), _SESSION_FILE.format(session)),
    reports_headroom=True,
    streams_unseen=True,
)
