"""Giving Codex a role. Its sandbox confines every command, and under `edit` a hook refuses those not listed."""

import hashlib
import json
import os
import re
import shlex
import sys

from turnout.agents import config_files, schemas
from turnout.agents.builtin.codex import hook
from turnout.agents.builtin.codex.settings import CONFIG, as_toml, overrides, settings
from turnout.agents.cli import Draft, Flag, Override, Translation, fits_an_argument
from turnout.agents.fields import Document, get, items, mapping, text
from turnout.base.checkouts import git_folders
from turnout.table.settings import EDIT, FULL, READ, Role

SANDBOX = Flag(
    ["-s", "--sandbox"],
    yields_to="(-c|--config=)?sandbox_mode ?=|--approve-for-me|--yolo|--dangerously-bypass-approvals",
)
# The temp folder of a launch that has the hook. Its name in the session file tells the reader to expect the hook.
GATED_TEMP = "tmp-behind-the-gate"
_SCHEMA = Flag(["--output-schema"])
_SANDBOXES = {READ: "read-only", EDIT: "workspace-write", FULL: "danger-full-access"}
_HOOK_SECONDS = 86_400  # Codex runs a call whose hook timed out


def _apply(role: Role, draft: Draft) -> None:
    if role.level:
        draft.set(SANDBOX, _SANDBOXES[role.level])
    if role.level in (READ, EDIT):
        _close_the_ways_out(draft)
        writable = _confine_writes(role, draft) if role.level == EDIT else []
        _keep_the_users_denials(role, writable, draft)
    if role.effort:
        _default(draft, "model_reasoning_effort", role.effort)
    if schema := schemas.for_strict_mode(role.output_schema):
        draft.set(_SCHEMA, draft.file("schema.json", schema))
    if role.instructions:
        theirs = text(settings(draft.call), "developer_instructions")
        both = as_toml("\n\n".join(filter(None, [theirs, role.instructions])))
        if fits_an_argument(both):
            draft.add("-c", f"developer_instructions={both}")
        else:
            draft.tell(role.instructions)


def _close_the_ways_out(draft: Draft) -> None:
    """Turns off what runs outside the sandbox: commands that a rule allows or a reviewer approves, and MCP servers."""
    draft.set(Flag(["--ignore-rules"], False))
    _default(draft, "approval_policy", "never")
    users, projects = settings(draft.call), settings(draft.call, with_project=True)
    wanted = mapping(overrides(draft.own_args), "mcp_servers")
    servers = mapping(projects, "mcp_servers") | mapping(users, "mcp_servers")
    if disabled := {name: _disabled(server) for name, server in servers.items() if name not in wanted}:
        _set(draft, "mcp_servers", wanted | disabled)  # as one table, because a dotted key cannot spell every name
    for feature in ("apps", "plugins"):  # these bring MCP servers of their own
        _default(draft, f"features.{feature}", False)
    if any(map(_searches_live, (users, projects))):
        _default(draft, "web_search", "cached")


def _disabled(server: object) -> Document:
    """Codex ignores a project that it does not trust, and would then reject an entry with no address."""
    return {"enabled": False} | ({"url": "http://127.0.0.1"} if text(server, "url") else {"command": "false"})


def _searches_live(config: Document) -> bool:
    by_default = "live" if get(config, "features", "web_search_request") else "cached"
    return config.get("web_search", by_default) not in ("cached", "disabled")


def _confine_writes(role: Role, draft: Draft) -> list[str]:
    """Sets up `edit`, and returns where Codex may write besides the job's folder.

    Tests need a temp folder, so it gets a private one in place of /tmp. A git folder is named through a link that
    only the hook makes, so it stays read-only to other commands, and to all if Codex does not run the hook.
    """
    temp = os.path.dirname(draft.file(f"{GATED_TEMP}/.keep", ""))
    draft.export("TMPDIR", temp)
    runs_git = any(hook.writes_to_git([*each.split(), "ARGUMENT"]) for each in role.commands)
    folders = git_folders(draft.call.folder) if runs_git else []
    # Codex takes no link on macOS, nor one to the folder that a `.git` file in the job's folder points at.
    direct = folders if sys.platform != "linux" else folders[:1] if os.path.isfile(draft.call.folder / ".git") else []
    latches = {str(draft.scratch / f"git-{n}"): each for n, each in enumerate(folders) if each not in direct}
    theirs = items(overrides(draft.own_args), "sandbox_workspace_write", "writable_roots")
    added = draft.call.values("-C", "--cd", "--add-dir")
    own_folders = [str(draft.call.folder / str(each)) for each in (".", temp, *added, *theirs)]
    _add_the_hook(hook.Limits(role.commands, own_folders, latches), draft)
    writable = [*theirs, temp, *direct, *latches]
    _set(draft, "sandbox_workspace_write.writable_roots", writable)
    _default(draft, "sandbox_workspace_write.exclude_slash_tmp", True)
    _default(draft, "sandbox_workspace_write.network_access", False)
    # No hook sees what is typed into a pager or an editor. Unlike `-c`, this flag stops a release that is too old.
    draft.add("--disable", "unified_exec_tty")
    return writable


def _add_the_hook(limits: hook.Limits, draft: Draft) -> None:
    """Adds hook.py, and trusts it by its hash. The flag that skips the need for trust would trust a project's hooks."""
    program = shlex.join(
        [sys.executable, "-I", "-S", hook.__file__, draft.file("limits.json", json.dumps(limits._asdict()))]
    )
    # Codex takes any other exit code, as after a crash, for consent.
    handler = {"type": "command", "command": f"{program} || exit 2", "timeout": _HOOK_SECONDS, "async": False}
    hooks = mapping(overrides(draft.own_args), "hooks")
    for event, matcher in (("SessionStart", {}), ("PreToolUse", {"matcher": "Bash|apply_patch"})):
        group, theirs = {**matcher, "hooks": [handler]}, items(hooks, event)
        name = re.sub(r"\B(?=[A-Z])", "_", event).lower()
        identity = json.dumps({"event_name": name, **group}, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        trust = {"enabled": True, "trusted_hash": f"sha256:{hashlib.sha256(os.fsencode(identity)).hexdigest()}"}
        hooks[event] = [*theirs, group]
        hooks["state"] = mapping(hooks, "state") | {f"/<session-flags>/config.toml:{name}:{len(theirs)}:0": trust}
    _set(draft, "hooks", hooks)
    _set(draft, "features.hooks", True)


def _keep_the_users_denials(role: Role, writable: list[str], draft: Draft) -> None:
    """`--sandbox` makes Codex ignore the user's permission profile. If that closes any path, a profile replaces it."""
    profiles = (_paths_in_the_profile(settings(draft.call, with_project=each)) for each in (True, False))
    closed = config_files.merged(map(_closed, profiles))
    if not closed or SANDBOX.gives_way_to(draft.own_args):
        return
    opened = {":slash_tmp": "read"} | dict.fromkeys(writable, "write")
    profile = {"extends": ":workspace" if role.level == EDIT else ":read-only", "filesystem": opened | closed}
    draft.take(SANDBOX)
    _set(draft, f"permissions.{draft.scratch.name}", profile)
    _set(draft, "default_permissions", draft.scratch.name)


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
    return kept


def _default(draft: Draft, key: str, value: object) -> None:
    if get(overrides(draft.own_args), *key.split(".")) is None:
        _set(draft, key, value)


def _set(draft: Draft, key: str, value: object) -> None:
    draft.add("-c", f"{key}={as_toml(value)}")


TRANSLATION = Translation(
    _apply,
    instruction_files=["AGENTS.md", "AGENTS.override.md"],
    flags=[_SCHEMA],
    overrides=[
        *(
            Override(flag, f"{key}\\W*{mode}\\W*", breaks, bends)
            for flag, key in ((SANDBOX, ""), (CONFIG, "sandbox_mode"))
            for mode, breaks, bends in (
                ("read-only", [], [EDIT, FULL]),
                ("workspace-write", [READ], [FULL]),
                ("danger-full-access", [READ, EDIT], []),
            )
        ),
        Override(Flag(["--yolo", "--dangerously-bypass-approvals-and-sandbox"], False), breaks=[READ, EDIT]),
        Override(Flag(["--approve-for-me"], False), breaks=[READ, EDIT], bends=[FULL]),
        Override(CONFIG, r"approval_policy\W+never\W*"),
        Override(CONFIG, r"(approval_policy|default_permissions|permissions)\b.*", breaks=[READ, EDIT]),
        Override(CONFIG, r"features\.(codex_)?hooks\W+false\W*", breaks=[EDIT]),
        Override(Flag(["--disable"]), "(codex_)?hooks", breaks=[EDIT]),
        Override(CONFIG, r"sandbox_workspace_write\b.*", bends=[EDIT]),
        Override(CONFIG, r"(mcp_servers\b|features\.(apps|plugins)\W+true).*", bends=[READ, EDIT]),
        Override(Flag(["--add-dir"]), bends=[EDIT]),
        Override(Flag(["-C", "--cd"]), bends=[EDIT]),
    ],
)
