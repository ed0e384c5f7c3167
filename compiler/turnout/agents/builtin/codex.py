"""Codex, OpenAI's CLI.

A role becomes a sandbox, which confines every command, and `codex_hook.py`, which refuses some. Its events leave out
refused calls and the use of a subscription, so its session file is read too.
"""

import hashlib
import json
import os
import re
import shlex
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from turnout.agents import config_files, events, schemas
from turnout.agents.builtin import codex_hook
from turnout.agents.cli import (
    Account,
    Call,
    Cli,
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
    patch_that_adds,
)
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
from turnout.agents.reader import Reader, closing_error
from turnout.agents.rules import rules, vendors
from turnout.base.checkouts import git_folders
from turnout.table.settings import EDIT, FULL, READ, Role

# --- Settings and accounts ---


_CONFIG = Flag(["-c", "--config"])
_SYSTEM_SETTINGS = Path("/etc/codex/config.toml")


def _settings(call: Call, *, with_project: bool = False) -> Document:
    home = call.place("CODEX_HOME", "~/.codex")
    files = [_SYSTEM_SETTINGS, home / "config.toml"]
    files += [home / f"{profile}.config.toml" for profile in call.values("-p", "--profile")]
    if with_project:
        found = config_files.upwards(call.folder, ".codex/config.toml")
        files += reversed([each for each in found if each.parent != call.place("", "~/.codex")])
    return config_files.merged([*(config_files.read(file, config_files.toml) for file in files), _overrides(call.args)])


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
# The temp folder of a launch that has the hook. Its name in the session file tells the reader to expect the hook.
_GATED_TEMP = "tmp-behind-the-gate"
_SCHEMA = Flag(["--output-schema"])
_SANDBOXES = {READ: "read-only", EDIT: "workspace-write", FULL: "danger-full-access"}
_HOOK_SECONDS = 86_400  # Codex runs a call whose hook timed out


def _apply_role(role: Role, draft: Draft) -> None:
    if role.level:
        draft.set(_SANDBOX, _SANDBOXES[role.level])
    if role.level in (READ, EDIT):
        _close_the_ways_out(draft)
        limits = codex_hook.Limits(judge=_judge_of_their_rules(draft), path=draft.call.environ.get("PATH", os.defpath))
        writable = _confine_writes(role, limits, draft) if role.level == EDIT else []
        if role.level == READ and limits.judge:
            _add_the_hook(limits, draft)
        _keep_the_users_denials(role, writable, draft)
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


def _close_the_ways_out(draft: Draft) -> None:
    """Turns off what runs outside the sandbox: commands that a rule allows or a reviewer approves, and MCP servers."""
    draft.set(Flag(["--ignore-rules"], False))
    _default_config(draft, "approval_policy", "never")
    users, projects = _settings(draft.call), _settings(draft.call, with_project=True)
    wanted = mapping(_overrides(draft.own_args), "mcp_servers")
    servers = mapping(projects, "mcp_servers") | mapping(users, "mcp_servers")
    if disabled := {name: _disabled(server) for name, server in servers.items() if name not in wanted}:
        # As one table, because a dotted key cannot spell every name.
        _set_config(draft, "mcp_servers", wanted | disabled)
    for feature in ("apps", "plugins"):  # these bring MCP servers of their own
        _default_config(draft, f"features.{feature}", False)
    if any(map(_searches_live, (users, projects))):
        _default_config(draft, "web_search", "cached")


def _judge_of_their_rules(draft: Draft) -> list[str]:
    """The command with which the hook keeps the refusals that `--ignore-rules` turns off. Empty if there are none.

    Rules are programs, so only Codex can judge by them. It is given copies, which the agent cannot change.
    """
    call, arguments = draft.call, []
    folder = call.folder.joinpath(*call.values("-C", "--cd")[-1:]).resolve()
    homes = [each for each in config_files.upwards(folder, ".codex") if each != call.place("", "~/.codex").resolve()]
    files = [file for home in (call.place("CODEX_HOME", "~/.codex"), *homes) for file in home.glob("rules/*.rules")]
    for index, content in enumerate(map(config_files.text_in, sorted(files))):
        if re.search("forbidden|prompt", content):
            arguments += ["--rules", draft.file(f"rules/{index}.rules", content)]
    if not arguments:
        return []
    start = [call.program or CLI.program, *takewhile(lambda each: each not in ("exec", "e"), call.args)]
    return [*start, "execpolicy", "check", "--resolve-host-executables", *arguments, "--"]


def _disabled(server: object) -> Document:
    """Codex ignores a project that it does not trust, and would then reject an entry with no address."""
    return {"enabled": False} | ({"url": "http://127.0.0.1"} if text(server, "url") else {"command": "false"})


def _searches_live(config: Document) -> bool:
    by_default = "live" if get(config, "features", "web_search_request") else "cached"
    return config.get("web_search", by_default) not in ("cached", "disabled")


def _confine_writes(role: Role, limits: codex_hook.Limits, draft: Draft) -> list[str]:
    """Sets up `edit`, and returns where Codex may write besides the job's folder.

    Tests need a temp folder, so it gets a private one in place of /tmp. A git folder is named through a link that
    only the hook makes, so it stays read-only to other commands, and to all if Codex does not run the hook.
    """
    temp = os.path.dirname(draft.file(f"{_GATED_TEMP}/.keep", ""))
    draft.export("TMPDIR", temp)
    runs_git = any(codex_hook.writes_to_git([*each.split(), "ARGUMENT"]) for each in role.commands)
    folders = git_folders(draft.call.folder) if runs_git else []
    # Codex takes no link on macOS, nor one to the folder that a `.git` file in the job's folder points at.
    direct = folders if sys.platform != "linux" else folders[:1] if os.path.isfile(draft.call.folder / ".git") else []
    latches = {str(draft.scratch / f"git-{n}"): each for n, each in enumerate(folders) if each not in direct}
    theirs = items(_overrides(draft.own_args), "sandbox_workspace_write", "writable_roots")
    added = draft.call.values("-C", "--cd", "--add-dir")
    own_folders = [str(draft.call.folder / str(each)) for each in (".", temp, *added, *theirs)]
    _add_the_hook(limits._replace(commands=role.commands, folders=own_folders, latches=latches), draft)
    writable = [*theirs, temp, *direct, *latches]
    _set_config(draft, "sandbox_workspace_write.writable_roots", writable)
    _default_config(draft, "sandbox_workspace_write.exclude_slash_tmp", True)
    _default_config(draft, "sandbox_workspace_write.network_access", False)
    # No hook sees what is typed into a pager or an editor. Unlike `-c`, this flag stops a release that is too old.
    draft.add("--disable", "unified_exec_tty")
    return writable


def _add_the_hook(limits: codex_hook.Limits, draft: Draft) -> None:
    """Adds the hook, and trusts it by its hash. The flag that skips that check would trust a project's hooks."""
    program = shlex.join(
        [sys.executable, "-I", "-S", codex_hook.__file__, draft.file("limits.json", json.dumps(limits._asdict()))]
    )
    # Codex takes any other exit code, as after a crash, for consent.
    handler = {"type": "command", "command": f"{program} || exit 2", "timeout": _HOOK_SECONDS, "async": False}
    hooks = mapping(_overrides(draft.own_args), "hooks")
    greeting = {} if limits.commands is None else {"SessionStart": dict[str, str]()}
    for event, matcher in (greeting | {"PreToolUse": {"matcher": "Bash|apply_patch"}}).items():
        group, theirs = {**matcher, "hooks": [handler]}, items(hooks, event)
        name = re.sub(r"\B(?=[A-Z])", "_", event).lower()
        identity = json.dumps({"event_name": name, **group}, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        trust = {"enabled": True, "trusted_hash": f"sha256:{hashlib.sha256(os.fsencode(identity)).hexdigest()}"}
        hooks[event] = [*theirs, group]
        hooks["state"] = mapping(hooks, "state") | {f"/<session-flags>/config.toml:{name}:{len(theirs)}:0": trust}
    _set_config(draft, "hooks", hooks)
    _set_config(draft, "features.hooks", True)


def _keep_the_users_denials(role: Role, writable: list[str], draft: Draft) -> None:
    """`--sandbox` makes Codex ignore the user's permission profile. If that closes any path, a profile replaces it."""
    profiles = (_paths_in_the_profile(_settings(draft.call, with_project=each)) for each in (True, False))
    closed = config_files.merged(map(_closed, profiles))
    if not closed or _SANDBOX.gives_way_to(draft.own_args):
        return
    opened = {":slash_tmp": "read"} | dict.fromkeys(writable, "write")
    profile = {"extends": ":workspace" if role.level == EDIT else ":read-only", "filesystem": opened | closed}
    draft.take(_SANDBOX)
    _set_config(draft, f"permissions.{draft.scratch.name}", profile)
    _set_config(draft, "default_permissions", draft.scratch.name)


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


def _default_config(draft: Draft, key: str, value: object) -> None:
    if get(_overrides(draft.own_args), *key.split(".")) is None:
        _set_config(draft, key, value)


def _set_config(draft: Draft, key: str, value: object) -> None:
    draft.add("-c", f"{key}={_as_toml(value)}")


_ROLES = Translation(
    _apply_role,
    instruction_files=["AGENTS.md", "AGENTS.override.md"],
    flags=[_SCHEMA],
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
        Override(Flag(["--yolo", "--dangerously-bypass-approvals-and-sandbox"], False), breaks=[READ, EDIT]),
        Override(Flag(["--approve-for-me"], False), breaks=[READ, EDIT], bends=[FULL]),
        Override(_CONFIG, r"approval_policy\W+never\W*"),
        Override(_CONFIG, r"(approval_policy|default_permissions|permissions)\b.*", breaks=[READ, EDIT]),
        Override(_CONFIG, r"features\.(codex_)?hooks\W+false\W*", breaks=[EDIT]),
        Override(Flag(["--disable"]), "(codex_)?hooks", breaks=[EDIT]),
        Override(_CONFIG, r"sandbox_workspace_write\b.*", bends=[EDIT]),
        Override(_CONFIG, r"(mcp_servers\b|features\.(apps|plugins)\W+true).*", bends=[READ, EDIT]),
        Override(Flag(["--add-dir"]), bends=[EDIT]),
        Override(Flag(["-C", "--cd"]), bends=[EDIT]),
    ],
)


# --- Sessions ---


_SESSION_FILE = "*/*/*/rollout-*-{}.jsonl"


def _sessions_folder(call: Call) -> Path:
    return call.place("CODEX_HOME", "~/.codex") / "sessions"


def _resume(draft: Draft, past: PastSession) -> Copy | None:
    draft.call = draft.call._replace(args=[each for each in draft.call.args if each != "-"])
    draft.set(Flag(["-C", "--cd"]), str(draft.call.folder))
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
    "it did not load Turnout's hook, so it cannot keep `permissions: edit`. "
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
        self._is_sandboxed = self._awaits_the_hook = self._hook_has_run = False
        self._has_answered = self._is_rerouted = self._is_over = self._is_done = False

    def event(self, event: Document) -> Iterable[Event] | None:
        match event.get("type"):
            case "thread.started" | "turn.started":
                return [Session(text(event, "thread_id"))]
            case "turn.completed":
                self._is_over = True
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
            self._awaits_the_hook = f"/{_GATED_TEMP}'" in str(payload.get("sandbox_policy"))
        if payload.get("role") == "developer":
            self._hook_has_run |= any(codex_hook.GREETING in text(each, "text") for each in items(payload, "content"))

    def session_record(self, record: Document) -> Iterator[Event]:
        if not self._foreseen:
            self.foresee(record)
        self._foreseen -= 1
        payload = mapping(record, "payload")
        if record.get("type") == "turn_context" and not self._is_rerouted:
            yield Model(text(payload, "model"))
        if text(payload, "type").endswith("_call_output"):
            yield from self._unshown_calls()
        # Codex skips a hook without a word. The hook's greeting comes before the prompt.
        if text(payload, "item", "type") == "UserMessage" and self._awaits_the_hook and not self._hook_has_run:
            yield Error(Complaint(_NO_HOOK, kind=LAUNCH_FAILED))
        if payload.get("type") == "token_count":
            if usage := mapping(payload, "info", "total_token_usage"):
                yield _usage(usage)
            if headroom := _headroom(mapping(payload, "rate_limits")):
                yield headroom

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
    return ToolCall(call_id, text(item, "tool") or kind, given)


def _without_shell(command: str) -> str:
    """`/bin/bash -lc 'make test'` is `make test`."""
    with suppress(ValueError):
        if len(command) < 20_000 and len(words := shlex.split(command)) == 3 and words[1] in ("-c", "-lc"):
            return words[2]
    return command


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
        if ours := re.search(rf"{codex_hook.REFUSED}(running|changing) ({_JSON_STRING})", message):
            action, subject = events.COMMAND if ours[1] == "running" else events.EDIT, str(_parsed(ours[2]))
        self._add(action, subject, ToolResult("", message, failed=True, denied=True), may_be_shown=False)

    def _add(self, action: str, subject: str, result: ToolResult, *, may_be_shown: bool) -> None:
        self._numbered += 1
        name, given = ("command_execution", {"command": subject}) if action == events.COMMAND else ("file_change", {})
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


def _from_code(use: ToolUse) -> ToolUse:
    tool, given = use
    return "exec", f"text(await tools.{tool}({json.dumps(given)}));"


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
