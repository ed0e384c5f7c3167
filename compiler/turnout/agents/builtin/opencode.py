"""opencode, a CLI for the models of many vendors, in its versions one and two.

A role becomes rules for its agents, and `opencode_plugin.mjs`. Both are added to its settings for one launch. Kilo is a
fork, so most functions here take the `Brand` that tells the two apart.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import ClassVar, NamedTuple
from urllib.parse import unquote

from turnout.agents import config_files, events, skills
from turnout.agents.builtin.opencode_permissions import (
    ALLOW,
    ASK,
    DENY,
    ON_THE_WEB,
    OUTSIDE,
    Permission,
    Ruleset,
    TheirRules,
    as_settings,
    binding,
    for_folders,
    for_servers,
    forbids_every_edit,
    literally,
    policies_in,
    questions_denied,
    reads_only_a_few,
    tool_name,
    within,
)
from turnout.agents.cli import (
    SECRETS,
    Account,
    Call,
    Cli,
    CommandFiles,
    Draft,
    Flag,
    Inquiry,
    Invocation,
    Lost,
    Models,
    Offer,
    Override,
    PastSession,
    Rehearsal,
    Release,
    Rewrite,
    Sessions,
    Setup,
    Transfer,
    Translation,
    patch_that_adds,
)
from turnout.agents.denials import Denials, path_pattern
from turnout.agents.equipment import Configured, Equipment, Limit, Server
from turnout.agents.events import Activity, Complaint, Done, Error, Event, Retry, Session, Text, ToolResult, Usage
from turnout.agents.failures import (
    AUTH,
    LAUNCH_FAILED,
    MODEL_UNAVAILABLE,
    OVERLOADED,
    QUOTA,
    RATE_LIMITED,
    TASK_FAILED,
    UNREACHABLE,
)
from turnout.agents.fields import Document, get, items, mapping, number, objects_in, text, total, whole
from turnout.agents.models import NO_LOGIN, conformance, is_superseded
from turnout.agents.reader import Reader, Reply, Tools, closing_error, plan, usage_after
from turnout.agents.rules import rules, vendors
from turnout.base.checkouts import is_a_checkout
from turnout.errors import ConfigError
from turnout.table.settings import EDIT, FULL, READ, Role

# --- Settings and accounts ---


class Brand(NamedTuple):
    """What opencode and a fork differ in. In each list of files, an earlier name outranks a later one."""

    name: str  # names the CLI's folders and database. In capitals, it is the prefix of the CLI's variables
    settings_files: Sequence[str]
    settings_folders: Sequence[str]  # in a project
    editing_agent: Sequence[str] = ("build",)  # the names of its usual agent, today's first
    reading_agents: Sequence[str] = ("plan",)  # its own agents that cannot edit
    # Patterns of files that it asks about before an edit, whatever its rules say. A question would end the run.
    asks_before_editing: Sequence[str] = ()
    command_folders: Sequence[str] = ("commands", "command")  # in each folder of settings
    older_settings: Callable[[Call], Document] = lambda _: {}  # what it makes of files in formats of its own
    always_lists_its_own: bool = False  # it lists the paid models of its maker's gateway even with no login
    confined_env: Mapping[str, str] = {}  # what `read` and `edit` must set
    offline_env: Mapping[str, str] = {}  # what a rehearsal must set besides opencode's own switches
    version_two: Release = ()  # its first release with version two's command line and format of settings

    def is_version_two(self, call: Call) -> bool:
        return bool(self.version_two) and (call.release >= self.version_two or "--standalone" in call.args)

    def variable(self, suffix: str) -> str:
        return f"{self.name.upper()}_{suffix}"

    def data_folder(self, call: Call) -> Path:
        return call.place("XDG_DATA_HOME", "~/.local/share") / self.name

    def inline(self, call: Call, suffix: str) -> Document:
        """The JSON in one of the CLI's environment variables."""
        return config_files.parsed(call.environ.get(self.variable(suffix), ""), self.variable(suffix))

    def logins(self, call: Call) -> Document:
        return self.inline(call, "AUTH_CONTENT") or config_files.read(self.data_folder(call) / "auth.json")

    def settings(self, call: Call) -> Document:
        return config_files.merged(self.layers(call))

    def layers(self, call: Call, *, with_agents: bool = False) -> Iterator[Document]:
        return (layer for _, layer in self.sources(call, with_agents=with_agents))

    def sources(self, call: Call, *, with_agents: bool = False) -> Iterator[tuple[Path, Document]]:
        """Each source of settings, the weakest first, with the folder at which its relative paths start.

        `with_agents` adds the agents that are defined in Markdown.
        """
        yield call.folder, self.older_settings(call)
        for place in self.places(call):
            yield from ((file.parent, config_files.read(file)) for file in self.files_at(place))
            yield from ((place, agent) for agent in (_agents_in(place) if with_agents and os.path.isdir(place) else ()))
        yield call.folder, self.inline(call, "CONFIG_CONTENT")
        managed = Path("/Library/Application Support" if sys.platform == "darwin" else "/etc", self.name)
        yield from ((managed, config_files.read(file)) for file in self.files_at(managed))

    def files_at(self, place: Path) -> list[Path]:
        return [place / name for name in reversed(self.settings_files)] if os.path.isdir(place) else [place]

    def places(self, call: Call) -> list[Path]:
        """The user's and the project's settings files, and folders of settings."""
        home = call.place("XDG_CONFIG_HOME", "~/.config") / self.name
        own_file, own_folder = (
            [call.place(name, "")] if call.environ.get(name) else []
            for name in (self.variable("CONFIG"), self.variable("CONFIG_DIR"))
        )
        is_two = self.is_version_two(call)
        upwards = [call.folder, *call.folder.parents] if is_two else _project_folders(call.folder)
        if call.environ.get(self.variable("DISABLE_PROJECT_CONFIG"), "").lower() in ("1", "true"):
            upwards = []
        files = [each / name for each in reversed(upwards) for name in reversed(self.settings_files)]
        above = reversed(upwards) if is_two else [*upwards, call.place("HOME", "~")]
        folders = [each / name for each in above for name in reversed(self.settings_folders)]
        if is_two:
            return [*(own_folder or [home]), *own_file, *files, *folders]
        return [home / "config.json", home, *own_file, *files, *folders, *own_folder]


def _project_folders(folder: Path) -> list[Path]:
    """The folder and those above it, up to the top of the git checkout. Outside one, every folder above."""
    folders = [folder, *folder.parents]
    return folders[: folders.index(next(filter(is_a_checkout, folders), folders[-1])) + 1]


def _agents_in(folder: Path) -> Iterator[Document]:
    for inner in (folder / name for name in ("agent", "agents", "mode", "modes")):
        for file in sorted(inner.rglob("*.md")):
            head = skills.with_front_matter(config_files.text_in(file))[0]
            name = text(head, "name") or str(file.relative_to(inner).with_suffix(""))
            # Broken YAML is left as text, which must not take the place of another file's rules.
            kept = {key: each for key, each in head.items() if not isinstance(each, str) or each in (ALLOW, ASK, DENY)}
            yield {"agent": {name: kept}}


# For each vendor that model_lookup knows: the variables for its key and its address.
_VENDORS = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "google": ("GOOGLE_GENERATIVE_AI_API_KEY", ""),
}
# The variables from which the CLI takes a vendor's key, where that is not only VENDOR_API_KEY. The first match counts.
_OTHER_KEYS = {
    "anthropic": ["ANTHROPIC_AUTH_TOKEN"],
    "google-vertex.*": ["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_VERTEX_API_KEY"],
    "google": ["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    "amazon-bedrock": ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"],
    "github-.*": ["GITHUB_TOKEN"],
    "gitlab": ["GITLAB_TOKEN"],
    "alibaba(-cn)?": ["DASHSCOPE_API_KEY"],
    "(zai|zhipuai).*": ["ZHIPU_API_KEY"],
    "moonshotai.*": ["MOONSHOT_API_KEY"],
    "togetherai": ["TOGETHER_API_KEY"],
    "huggingface": ["HF_TOKEN"],
    "vercel": ["AI_GATEWAY_API_KEY"],
    "cloudflare.*": ["CLOUDFLARE_API_TOKEN", "CLOUDFLARE_API_KEY"],
    "databricks": ["DATABRICKS_TOKEN"],
}
_REFERENCE = r"(?:\{env:|\$\{)(\w+)\}"


def _keys(brand: Brand, call: Call) -> list[str]:
    """The variables for the keys of the model's vendor, and of any other whose models the user's agents have."""
    settings = brand.settings(call)
    agents = [*mapping(settings, "agent").values(), *mapping(settings, "agents").values()]
    models = [*(call.values("-m", "--model") or [call.model or text(settings, "model")]), text(settings, "small_model")]
    names = [brand.variable("AUTH_CONTENT")]
    for vendor in filter(None, (each.partition("/")[0] for each in [*models, *(text(a, "model") for a in agents)])):
        # A plan or a region, as in minimax-cn, mostly takes the key of its vendor.
        names += [_key_name(vendor), _key_name(vendor.partition("-")[0])]
        names += next((others for pattern, others in _OTHER_KEYS.items() if re.fullmatch(pattern, vendor)), [])
        for provider in (mapping(settings, section, vendor) for section in ("provider", "providers")):
            names += [*map(str, items(provider, "env")), *re.findall(_REFERENCE, json.dumps(provider))]
    # An address or a region may be meant for other programs too.
    return [name for name in dict.fromkeys(names) if not re.search("(URL|HOST|ENDPOINT|REGION|PROFILE)$", name)]


def _key_name(vendor: str) -> str:
    return _VENDORS[vendor][0] if vendor in _VENDORS else f"{re.sub('[-.]', '_', vendor.upper())}_API_KEY"


def _account(brand: Brand, call: Call) -> Account:
    vendor = call.model.partition("/")[0]
    settings = brand.settings(call)
    options = mapping(settings, "provider", vendor, "options") | mapping(settings, "providers", vendor, "settings")
    key_name, url_name = _VENDORS.get(vendor, (_key_name(vendor), ""))
    stored = get(brand.logins(call), vendor)
    key, endpoint = (
        re.sub(_REFERENCE, lambda name: call.environ.get(name[1], ""), text(options, option))
        for option in ("apiKey", "baseURL")
    )
    has_login = text(stored, "type") == "oauth" and not key
    key = "" if has_login else key or text(stored, "key") or call.environ.get(key_name, "")
    endpoint = endpoint or call.environ.get(url_name, "")
    opaque = "its key is in a file" if "{file:" in key + endpoint else ""
    if has_login:
        opaque = "it has a login, not a key"
    api = vendor if vendor in _VENDORS else None
    endpoint = "" if endpoint == "https://api.anthropic.com" else endpoint  # the one address that needs no /v1
    return Account(endpoint, key, call.login("XDG_DATA_HOME", "~/.local/share"), api, [key_name], opaque=opaque)


# --- The model that `init` writes ---


# The CLI's own default will not do: that can be a free model, whose vendor the user never agreed to send code to.
# The CLI offers these to anyone who has a token for other work, such as GITHUB_TOKEN.
_WITH_AMBIENT_KEYS = r"github|gitlab|amazon|google-vertex|huggingface|cloudflare|databricks"
_CODING_LINES = r"\b(opus|sonnet|gpt)\b"  # preferred where a gateway has hundreds of models


class _Listed(NamedTuple):
    vendor: str
    name: str  # with the vendor
    can_work: bool  # it calls tools, writes text, and is not on its way out
    price: float
    released: str  # sorts by time


def _configured_model(brand: Brand, call: Call) -> str:
    settings, recent = brand.settings(call), []
    with suppress(config_files.Unreadable):
        state = call.place("XDG_STATE_HOME", "~/.local/state") / brand.name
        recent = items(config_files.read(state / "model.json"), "recent")
    agent = text(settings, "default_agent") or "build"
    given = [*(get(settings, section, agent, "model") for section in ("agent", "agents")), settings.get("model")]
    return next(filter(None, map(_model_name, [*given, *recent])), "")


def _model_name(given: object) -> str:
    if isinstance(given, str):
        return given
    vendor, model = text(given, "providerID"), text(given, "modelID") or text(given, "model")
    return f"{vendor}/{model}" if vendor and model else ""


def _offer(brand: Brand, inquiry: Inquiry) -> Offer:
    call, settings = inquiry.call, brand.settings(inquiry.call)
    model, vendor = call.model, call.model.partition("/")[0]
    declared = mapping(settings, "provider") | mapping(settings, "providers")
    # The CLI is asked outside the project, and so does not list a model that only the project defines.
    if model.partition("/")[2] in mapping(declared, vendor, "models") or not (listed := list(_catalogue(inquiry))):
        return Offer()
    named = [*brand.logins(call), *declared]
    if call.environ.get(brand.variable("API_KEY")) or not brand.always_lists_its_own:
        named.append(brand.name)
    usable = [each for each in listed if each.can_work and _is_the_users(each, brand, [vendor, *named])]
    preferred = [vendor, *named, "anthropic", "openai", "google", *(each.vendor for each in usable)]
    best = next(filter(None, (_best_model([each for each in usable if each.vendor == name]) for name in preferred)), "")
    if not model:
        return Offer(best, doubt="" if best else NO_LOGIN)
    if vendor not in {*declared, *(each.vendor for each in listed)}:
        return Offer(best, "it has no key or login for that vendor")
    is_gone = is_superseded(model.partition("#")[0], (each.name for each in listed))
    return Offer(best, "it no longer lists that one" if is_gone else "")


def _is_the_users(model: _Listed, brand: Brand, named: Collection[str]) -> bool:
    if model.vendor == brand.name:  # its maker's gateway, whose free models need no login
        return model.price > 0 and model.vendor in named
    return model.vendor in named or not re.match(_WITH_AMBIENT_KEYS, model.vendor)


def _best_model(models: Sequence[_Listed]) -> str:
    """A vendor's newest model that is neither small, nor a variant such as `-fast`, nor among the dearest."""
    names = {each.name for each in models}
    for is_wanted in (
        lambda each: re.search(_CODING_LINES, each.name),
        lambda each: conformance(each.name) != "basic",
        lambda each: each.name.rpartition("-")[0] not in names or re.search(r"-\d$", each.name),
    ):
        models = list(filter(is_wanted, models)) or models
    if not models:
        return ""
    newest = sorted(models, key=lambda each: each.released, reverse=True)[:5]
    usual_price = sorted(each.price for each in newest)[(len(newest) - 1) // 2]
    return next(each.name for each in newest if each.price <= usual_price)


def _catalogue(inquiry: Inquiry) -> Iterator[_Listed]:
    """The models of each vendor that the CLI has a key or a login for, or needs none for."""
    answer = inquiry.ask(["models", "--verbose"], "")
    if answer.code and "--standalone" in answer.text:  # the help of version 2, which has no such flag
        entries = items(inquiry.ask(["api", "--standalone", "get", "/api/model"], "").document, "data")
    else:
        entries = objects_in(answer.text)
    return (_listed(each) for each in entries if text(each, "providerID") and text(each, "id"))


def _listed(entry: Document) -> _Listed:
    """Reads the entries of both versions."""
    can, output = mapping(entry, "capabilities"), get(entry, "capabilities", "output")
    outputs = [kind for kind, has in output.items() if has] if isinstance(output, dict) else output
    can_work = (can.get("toolcall") or can.get("tools")) and outputs == ["text"] and entry.get("status") == "active"
    price = number(next(iter(items(entry, "cost")), entry.get("cost")), "output") or 0
    released = text(entry, "release_date") or str(get(entry, "time", "released") or 0).zfill(16)
    name = f"{entry['providerID']}/{entry['id']}"
    return _Listed(entry["providerID"], name, bool(can_work), price, released)


# --- Roles ---

_VARIANT, _OTHER_SERVER = Flag(["--variant"]), Flag(["--attach", "--server"])
_MODEL, _LOG_LEVEL = Flag(["-m", "--model"]), Flag(["--log-level"])


def _rewrite_for_version_two(brand: Brand, draft: Draft) -> str:
    """Returns the variant of the model that was asked for, or ""."""
    for level in draft.take(_LOG_LEVEL)[-1:]:
        draft.add("--log-level", level.lower())
        draft.export(brand.variable("LOG_LEVEL"), level)  # the flag does not reach its server
    if "--standalone" not in draft.call.args and not _OTHER_SERVER.gives_way_to(draft.call.args):
        draft.add("--standalone")  # the shared server lacks this launch's role and key, and outlives it
    variant = "".join(draft.take(_VARIANT)[-1:])
    for model in draft.take(_MODEL)[-1:] if variant else ():
        draft.add("-m", model if "#" in model else f"{model}#{variant}")
    return variant


_AGENT, _FOLDER, _PURE = Flag(["--agent"]), Flag(["--dir"]), Flag(["--pure"], False)
_AUTO = Flag(["--yolo", "--dangerously-skip-permissions", "--auto"], False)
_HARMLESS = ("read", "glob", "grep", "list", "lsp", "skill", "todowrite", *ON_THE_WEB, "invalid")
_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
_NPM_RETRIES = "npm_config_fetch_retries"
_OWN_SUBAGENTS = {"general": [], "explore": [Permission("edit", "*", DENY)]}  # with what each is denied by itself
_SHELL_TOOLS = ("bash", "shell", "background_process", "interactive_terminal")
_FILE_TOOLS = ("write", "edit", "apply_patch", "patch", "notebook_edit")
_READ_TOOLS = ("read", "list", "lsp", "notebook_read", "send_file")
_SKILLS, _SHARED_SKILLS = ("skills", "skill"), (".agents/skills", ".claude/skills")
_NO_PLUGIN = "turnout-without-its-plugin"  # in the name of an agent that is missing unless the plugin has run


def _roles(brand: Brand) -> Translation:
    own_skills = (f"{folder}/{name}" for folder in brand.settings_folders for name in _SKILLS)
    return Translation(
        partial(_apply_role, brand),
        instruction_files=_INSTRUCTION_FILES,
        flags=[_AGENT, _VARIANT],
        overrides=[
            Override(_AGENT, breaks=[READ, EDIT], bends=[FULL]),
            Override(Flag(["--command"]), breaks=[READ, EDIT]),  # a custom command may choose another agent
            Override(_OTHER_SERVER, breaks=[READ, EDIT]),
            Override(_FOLDER, bends=[EDIT]),
        ],
        configured=partial(_configured, brand),
        cannot_keep=partial(_cannot_keep, brand),
        notices_dead_servers=True,
        skill_folders=[*_SHARED_SKILLS, *own_skills],
        command_files=_command_files(brand),
        folder_flags=[_FOLDER],
        out_of_sight=[_OTHER_SERVER],
    )


def _apply_role(brand: Brand, role: Role, draft: Draft) -> None:
    is_two, inline = brand.is_version_two(draft.call), brand.inline(draft.call, "CONFIG_CONTENT")
    equipment, is_confined = draft.equipment, role.level in (READ, EDIT)
    is_equipped = bool(equipment.servers) or not (equipment.has_other_servers and equipment.denials.is_empty)
    obstacle = _obstacle_to_plugins(brand, draft.call)
    if obstacle and role.level == EDIT:
        raise ConfigError(f"only Turnout's plugin can hold it to `edit`, and it is not loaded with {obstacle}.")
    if is_confined:
        added = _confined(brand, role, draft, has_plugin=not obstacle)
    else:
        has_rules = role.level or is_equipped or equipment.dirs or equipment.is_metered
        added = _unconfined(brand, role, draft) if has_rules else {}
    if equipment.is_metered:
        draft.notes.append(f"{brand.name} does not report what its subagents spend, so under a limit it starts none")
    if role.effort:
        draft.set(_VARIANT, role.effort)
    variant = _rewrite_for_version_two(brand, draft) if is_two else ""
    instructions = _overlooked_instructions(draft.call, *_INSTRUCTION_FILES) if is_two else []
    if role.instructions:
        instructions.append(draft.file("instructions.md", role.instructions))
    if instructions:
        added["instructions"] = [*items(inline, "instructions"), *instructions]
    if not equipment.has_other_servers:
        added["mcp"] = _other_servers_off(brand, draft)
    settings, needs_plugin = config_files.merged([inline, added]), is_confined or is_equipped
    if obstacle and (is_confined or equipment.servers):
        lost = "it cannot run git, or start a subagent" if is_confined else "it gets no server of .mcp.json"
        draft.notes.append(f"with {obstacle}, {brand.name} lacks Turnout's plugin, so {lost}")
    if is_two or (needs_plugin and not obstacle):
        settings = _with_plugin(brand, role, draft, settings, variant, is_needed=needs_plugin and not obstacle)
    if settings != inline:
        draft.export(brand.variable("CONFIG_CONTENT"), json.dumps(settings))


def _other_servers_off(brand: Brand, draft: Draft) -> Document:
    """The plugin also removes those that Turnout cannot see, but in version two they have started by then."""
    kept = {each.name for each in draft.equipment.servers}
    names = [name for name in _servers_in(brand.settings(draft.call)) if name not in kept]
    if brand.is_version_two(draft.call):  # it ignores an entry that is not a whole definition
        return {"servers": {name: {"type": "local", "command": ["false"], "disabled": True} for name in names}}
    return {name: {"enabled": False} for name in names}


def _obstacle_to_plugins(brand: Brand, call: Call) -> str:
    """The flag or the variable with which the CLI would not load this launch's plugin, or ""."""
    if _OTHER_SERVER.gives_way_to(call.args):
        return "another server"
    if brand.is_version_two(call):
        return ""
    if any(_PURE.is_spelt(each) and not re.match("--no-|.*=false", each) for each in call.args):
        return "--pure"
    return brand.variable("PURE") if call.environ.get(brand.variable("PURE"), "").lower() in ("1", "true") else ""


def _cannot_keep(brand: Brand, role: Role, equipment: Equipment, call: Call) -> Iterator[Limit]:
    required = [each for each in equipment.servers if each.is_required]
    if obstacle := _obstacle_to_plugins(brand, call):
        if not equipment.denials.is_empty:
            yield Limit("deny", f"the denials, as it runs with {obstacle}")
        if required:
            yield Limit("mcp", f"the role's MCP servers, as it runs with {obstacle}")
    with suppress(config_files.Unreadable):  # its launch will say so
        for server in required:
            if {"*": ALLOW} not in for_servers(_working_rules(brand, call), [server], otherwise=DENY).values():
                yield Limit("mcp", f"the MCP server {server.name}, whose tools its settings deny")


def _overlooked_instructions(call: Call, own: str, *others: str) -> list[str]:
    """Version two reads only its own kind of file, where version one falls back to others."""
    folders = _project_folders(call.folder)[::-1]
    if any(os.path.isfile(each / own) for each in folders):
        return []
    return [str(each / name) for each in folders for name in others if os.path.isfile(each / name)]


def _with_plugin(
    brand: Brand, role: Role, draft: Draft, settings: Document, variant: str, *, is_needed: bool
) -> Document:
    """Adds the plugin's files, and returns the settings with it."""
    call, equipment, is_two = draft.call, draft.equipment, brand.is_version_two(draft.call)
    source = Path(__file__).with_name("opencode_plugin.mjs").read_text(encoding="utf-8")
    file = Path(draft.file("plugin/index.mjs", source))
    settings = settings | {"plugin": [*items(settings, "plugin"), (file.parent if is_two else file).as_uri()]}
    # The plugin sets these. Kilo reads its settings again when the user's change, and must not find the lock then.
    environ: Document = {brand.variable("CONFIG_CONTENT"): json.dumps(settings)}
    if not (is_two or _NPM_RETRIES in call.environ):
        # Before it loads any plugin, version one waits for an `npm install`. Offline, that retries for over a minute.
        draft.export(_NPM_RETRIES, "0")
        environ[_NPM_RETRIES] = None
    lock, key = _lock(brand, draft) if is_needed else ({}, None)
    gates, hidden = _gates(brand, role, draft)
    given: Document = {
        "model": call.model,
        "variant": variant,
        "isConfined": role.level in (READ, EDIT),
        "lock": key,
        "environ": environ,
        "gates": gates,
        "shellTools": _SHELL_TOOLS,
        "hidden": list(map(path_pattern, hidden)),
        "required": [each.name for each in equipment.servers if each.is_required],
        "serverTools": [
            (tool_name(each.name, ""), each.tools and [tool_name(each.name, tool) for tool in each.tools])
            for each in sorted(equipment.servers, key=lambda each: -len(each.name))
        ],
        "hasOtherServers": equipment.has_other_servers,
        "unmarked": {} if is_two else dict(_settings_without_a_schema(brand, call)),
    }
    servers = {each.name: _definition(brand, draft, each, n) for n, each in enumerate(equipment.servers)}
    given["serversFile"] = draft.file(f"{SECRETS}/servers.json", json.dumps(servers))
    draft.file("plugin/role.json", json.dumps(given))
    return config_files.merged([settings, lock])


def _lock(brand: Brand, draft: Draft) -> tuple[Document, Document]:
    """Leaves the launch with no agent to start. Returns the settings that do so, and how the plugin undoes it."""
    chosen = "".join(_AGENT.values_in(draft.call.args)[-1:])
    if brand.is_version_two(draft.call):
        copy = f"{draft.scratch.name}-{_NO_PLUGIN}"
        draft.take(_AGENT)
        draft.add("--agent", copy)
        return {}, {"agent": chosen or _default_agent(brand, draft.call)[0], "copy": copy}
    # Version one falls back to its default agent.
    theirs = _their_rules(brand, draft.call)
    name = "" if not chosen or theirs.is_disabled([chosen]) else _as_defined(brand, theirs, chosen)
    lock = {"default_agent": _NO_PLUGIN, "agent": {name: {"disable": True}} if name else {}}
    default = brand.settings(draft.call).get("default_agent")
    return lock, {"agent": name, "missingAgent": _NO_PLUGIN, "defaultAgent": default}


def _gates(brand: Brand, role: Role, draft: Draft) -> tuple[dict[str, list[str]], Sequence[str]]:
    """The gate's command line for each tool that needs it, and the paths that no search may show."""
    gate = wider = draft.gate(role, _SHELL_TOOLS, _FILE_TOOLS, _READ_TOOLS)
    if role.level in (READ, EDIT):
        # The CLI holds only `read` to the user's rules for reading, and not a search or `git show`.
        rules = _working_rules(brand, draft.call)
        unread = _binding(brand, draft.call, [rule for rule in rules if rule.tool != OUTSIDE])[0].hidden
        wider = gate._replace(denials=gate.denials.plus(Denials(unread)), reviews=not reads_only_a_few(rules))
    elif gate.denials.is_empty:
        return {}, ()
    gates = dict.fromkeys([*_FILE_TOOLS, *(_READ_TOOLS if gate.denials.hidden else ())], gate.argv())
    return gates | dict.fromkeys(_SHELL_TOOLS, wider.argv()), wider.denials.hidden


def _definition(brand: Brand, draft: Draft, server: Server, number: int) -> Document | None:
    if server.bound:
        return None
    if server.is_sse and server.url and brand.is_version_two(draft.call):  # it has dropped that transport
        from turnout.agents import mcp_relay

        relayed = mcp_relay.definition(server.url, server.headers, server.is_sse, draft.call.environ)
        server = server._replace(argv=mcp_relay.argv(draft.file(f"{SECRETS}/relay-{number}.json", relayed)))
    if server.argv:
        return {"type": "local", "command": server.argv}
    return {"type": "remote", "url": server.url, "headers": server.headers}


def _settings_without_a_schema(brand: Brand, call: Call) -> Iterator[tuple[str, str]]:
    """The project's files of settings that the CLI will change as it starts, with their text."""
    project, home = _project_folders(call.folder), call.place("HOME", "~")
    for place in (each for each in brand.places(call) if each.parent in project and each.parent != home):
        for file in brand.files_at(place):
            with suppress(OSError, ValueError):
                if '"$schema"' not in (content := file.read_bytes().decode()):
                    yield str(file), content


def _unconfined(brand: Brand, role: Role, draft: Draft) -> Document:
    """Rules for the equipment, after those of each agent."""
    added = _with_every_question_answered(brand, draft) if role.level == FULL else {}
    equipment, is_two = draft.equipment, brand.is_version_two(draft.call)
    theirs, servers = _their_rules(brand, draft.call), [each for each in equipment.servers if each.is_required]
    chosen = _AGENT.values_in(draft.call.args)[-1:] or _default_agent(brand, draft.call)[:1]
    for name in dict.fromkeys([*(_as_defined(brand, theirs, each) for each in chosen), *_subagents(brand, theirs)]):
        rules = [*theirs.for_all, *theirs.of_agent([name])]
        ours = for_servers(rules, servers, otherwise=ALLOW)
        ours |= {OUTSIDE: for_folders(rules, equipment.dirs)} if equipment.dirs else {}
        ours |= {"semantic_search": {"*": DENY}} if equipment.denials.hidden else {}  # it quotes from an index
        ours |= {"task": {"*": DENY}} if equipment.is_metered else {}
        if ours:
            agents = added.setdefault("agents" if is_two else "agent", {})
            agents[name] = _after(agents.get(name, {}), as_settings(ours, version_two=is_two))
    return _after_the_inline(brand, draft.call, added)


def _after(earlier: Document, later: Document) -> Document:
    """Merges two documents with rules, and joins version two's lists of them."""
    listed = [*items(earlier, "permissions"), *items(later, "permissions")]
    return config_files.merged([earlier, later, {"permissions": listed} if listed else {}])


def _after_the_inline(brand: Brand, call: Call, added: Document) -> Document:
    """Keeps the lists of rules in the user's inline settings, which a plain merge would replace."""
    inline = mapping(brand.inline(call, "CONFIG_CONTENT"), "agents")
    agents = {name: _after(mapping(inline, name), agent) for name, agent in mapping(added, "agents").items()}
    return added | ({"agents": agents} if agents else {})


def _with_every_question_answered(brand: Brand, draft: Draft) -> Document:
    """`--auto` says yes to every question, so those about particular commands and files become denials."""
    draft.set(_AUTO)
    theirs, is_two = _their_rules(brand, draft.call), brand.is_version_two(draft.call)
    agent = _working_agent(brand, theirs, draft.call)
    if agent != _default_agent(brand, draft.call):
        draft.set(_AGENT, agent[0])
    added = questions_denied(theirs.for_all, version_two=is_two)
    if variable := brand.inline(draft.call, "PERMISSION"):  # it outranks all other settings
        denied = config_files.merged([variable, mapping(added, "permission")])
        draft.export(brand.variable("PERMISSION"), json.dumps(denied))
    for name in [*(_AGENT.values_in(draft.own_args) or agent), *_subagents(brand, theirs)]:
        if denials := questions_denied(theirs.of_agent([name]), version_two=is_two):
            added.setdefault("agents" if is_two else "agent", {})[name] = denials
    return added


def _confined(brand: Brand, role: Role, draft: Draft, *, has_plugin: bool) -> Document:
    """An agent with a new name, so that no settings file can add rules to it, and the same rules for each subagent."""
    call, name, is_two = draft.call, draft.scratch.name, brand.is_version_two(draft.call)
    draft.set(_AGENT, name)
    for variable, value in brand.confined_env.items():
        draft.export(variable, value)
    theirs, rules = _their_rules(brand, call), _working_rules(brand, call)
    subagents = _subagents(brand, theirs) if has_plugin and not draft.equipment.is_metered else []
    off = draft.equipment.tools_off(search="websearch", fetch="webfetch")
    ours: Ruleset = {tool: {"*": ALLOW} for tool in _HARMLESS if tool not in off}
    ours["read"] |= {"*.env": DENY, "*.env.*": DENY, "*.env.example": ALLOW}  # as in the CLI's own defaults
    if has_plugin:  # its gate says which commands run, and where files are written
        ours |= {"bash": {"*": ALLOW}, "task": {"*": DENY} | {literally(each): ALLOW for each in subagents}}
    if role.level == EDIT:
        ours["edit"] = {"*": ALLOW} | dict.fromkeys(_not_to_edit(brand, draft), DENY)
    # Where version two keeps output that is too long to show. Version one allows this by itself.
    kept = [str(brand.data_folder(call) / each) for each in ("tool-output", "shell")] if is_two else []

    def held(rules: Sequence[Permission], *, is_new: bool = False) -> Document:
        """Whatever is not listed is denied, such as the tools of plugins."""
        joined = {"*": {"*": DENY}} | for_servers(rules, draft.equipment.servers, otherwise=DENY)
        # Deny folders outside the project by name, as a fork may not count them under the wildcard.
        joined[OUTSIDE] = {"*": DENY} | for_folders(rules, draft.equipment.dirs) | for_folders((), kept)
        joined |= {tool: within(rules, tool, patterns) for tool, patterns in ours.items()}
        return as_settings(joined, version_two=is_two, is_new=is_new)

    agents = {each: held([*rules, *_OWN_SUBAGENTS.get(each, ()), *theirs.of_agent([each])]) for each in subagents}
    agents[name] = {"mode": "primary", **held(rules, is_new=True)}
    return {"agents" if is_two else "agent": agents}


def _not_to_edit(brand: Brand, draft: Draft) -> list[str]:
    if not brand.is_version_two(draft.call):
        return list(brand.asks_before_editing)
    # It reloads its settings, which can start programs, as they change. Its paths start at the job's folder.
    names = [*brand.settings_files, *(f"{folder}/*" for folder in brand.settings_folders)]
    above = [f"{literally(str(each))}/" for each in draft.call.folder.parents if draft.equipment.dirs]
    return [start + name for start in ("", "*../", *above) for name in names]


def _subagents(brand: Brand, theirs: TheirRules) -> list[str]:
    primary = (*brand.editing_agent, *brand.reading_agents, "compaction", "summary", "title")
    names = dict.fromkeys([*_OWN_SUBAGENTS, *theirs.agents()])
    return [name for name in names if name not in primary and not theirs.is_disabled([name])]


def _as_defined(brand: Brand, theirs: TheirRules, agent: str) -> str:
    """The name that the user's settings have for it. Settings under its other name would replace those."""
    names = brand.editing_agent if agent in brand.editing_agent else ()
    return next((name for name in names if name in theirs.agents()), agent)


def _working_rules(brand: Brand, call: Call) -> list[Permission]:
    """The user's rules for the agent that does the job."""
    theirs = _their_rules(brand, call)
    default, working = _default_agent(brand, call), _working_agent(brand, theirs, call)
    rules = [*theirs.for_all, *theirs.of_agent(working)]
    if default != working:  # it was passed over as it cannot edit, but what it may not read stays unread
        rules += [rule for rule in theirs.of_agent(default) if rule.tool in _HARMLESS and rule.action != ALLOW]
    return rules


def _their_rules(brand: Brand, call: Call) -> TheirRules:
    layers = list(brand.layers(call, with_agents=True))
    if brand.is_version_two(call):
        return TheirRules(layers, are_merged=False)
    if variable := brand.inline(call, "PERMISSION"):
        layers.append({"permission": variable})
    return TheirRules(layers, are_merged=True)


def _default_agent(brand: Brand, call: Call) -> Sequence[str]:
    """The names of the agent that the bare CLI would use."""
    name = text(brand.settings(call), "default_agent")
    return [name] if name and name not in brand.editing_agent else brand.editing_agent


def _working_agent(brand: Brand, theirs: TheirRules, call: Call) -> Sequence[str]:
    """The user's default agent, unless that only reads. To start in such a mode is a habit, and not a denial."""
    default = _default_agent(brand, call)
    only_reads = default[0] in brand.reading_agents or forbids_every_edit(theirs.of_agent(default))
    return brand.editing_agent if only_reads and not theirs.is_disabled(brand.editing_agent) else default


def _command_files(brand: Brand) -> CommandFiles:
    """`run` expands a command only with `--command`, which lets it choose an agent. So Turnout expands them."""

    def within_settings(names: Sequence[str], call: Call) -> list[Path]:
        return [place / name for place in reversed(brand.places(call)) if os.path.isdir(place) for name in names]

    def skill_folders(call: Call) -> list[Path]:
        starts = [*_project_folders(call.folder), call.place("HOME", "~")]
        return [*within_settings(_SKILLS, call), *(start / name for start in starts for name in _SHARED_SKILLS)]

    def in_settings(call: Call) -> dict[str, str]:
        settings = brand.settings(call)
        commands = mapping(settings, "command") | mapping(settings, "commands")
        return {name: text(command, "template") for name, command in commands.items()}

    return CommandFiles(
        partial(within_settings, brand.command_folders),
        skill_folders,
        in_settings,
        separator="/",
        fill=_filled,
        shell_line=r"!`([^`]+)`",
        file_reference=r"(?<![\w`])@(\.?[^\s`,.]+(?:\.[^\s`,.]+)*)",
    )


def _filled(piece: str, called: Invocation) -> str:
    """The highest of `$1`, `$2` and so on takes all the words that are left."""
    last = max(map(int, re.findall(r"\$(\d{1,9})", called.template)), default=0)

    def value(found: re.Match[str]) -> str:
        if not found[1]:
            return called.arguments
        place = int(found[1])
        return " ".join(called.words[place - 1 : None if place == last else place]) if place else ""

    return re.sub(r"\$ARGUMENTS|\$(\d{1,9})", value, piece)


# --- What its settings hold, for when it is the primary ---


_HOOKS_THAT_BLOCK = rb"execute\.before|create\.before|permission\.ask|[\"'`]evaluate[\"'`]"
_RELATIVE_IMPORT = rb"""(?:from|import|require)[ (]*["'](\.\.?/[^"'\0]+)"""
_SCRIPTS = (".js", ".ts", ".mjs", ".mts", ".cjs")


def _configured(brand: Brand, call: Call) -> Configured:
    sources = list(brand.sources(call))
    if not call.release and any(layer.keys() & {"permissions", "agents"} for _, layer in sources):
        call = call._replace(release=brand.version_two)  # behind a wrapper, only its settings tell its version
        sources = list(brand.sources(call))
    entries = config_files.merged(_with_references(_servers_in(layer), folder, call) for folder, layer in sources)
    defined = {name: entry for name, entry in entries.items() if entry.get("command") or entry.get("url")}
    servers = {name: _server(name, entry, has_sse=not brand.is_version_two(call)) for name, entry in defined.items()}
    off = [name for name, entry in entries.items() if entry.get("enabled") is False or entry.get("disabled")]
    theirs, chosen = _their_rules(brand, call), _AGENT.values_in(call.args)[-1:]
    rules = [*theirs.for_all, *theirs.of_agent(chosen)] if chosen else _working_rules(brand, call)
    names = dict.fromkeys([*servers, *_servers_of_the_project(call)])
    off += [name for name in names if {"*": ALLOW} not in for_servers(rules, [Server(name)], otherwise=DENY).values()]
    denials, limits = _binding(brand, call, rules, names)
    if policies := [rule for _, layer in reversed(sources) for rule in policies_in(layer)]:
        more, further = _binding(brand, call, policies, names)
        denials, limits = denials.plus(more), [*limits, *further]
    agent = chosen or _default_agent(brand, call)
    if agent[0] in brand.reading_agents or (not chosen and agent != _working_agent(brand, theirs, call)):
        limits.append(Limit("tools", f"the agent {agent[0]}, which only reads", (None, FULL) if chosen else (None,)))
    if not _obstacle_to_plugins(brand, call):
        limits += (Limit("hooks", what) for what in dict.fromkeys(_plugins_that_block(brand, call, sources)))
    return Configured(servers, _logins_to(brand, call, servers), denials, limits, off)


def _binding(
    brand: Brand, call: Call, rules: Sequence[Permission], servers: Iterable[str] = ()
) -> tuple[Denials, list[Limit]]:
    top = _project_folders(call.folder)[-1]
    start = top if is_a_checkout(top) and not brand.is_version_two(call) else call.folder
    return binding(rules, servers, str(start), str(call.place("HOME", "~")))


def _servers_in(settings: Document) -> Document:
    """Version two has them one level down."""
    entries = {name: mapping(settings, "mcp", name) for name in mapping(settings, "mcp")}
    for section in ("timeout", "servers"):
        if section in entries and not text(entries[section], "type"):
            inner = entries.pop(section)
            entries |= {name: mapping(inner, name) for name in inner if section == "servers"}
    return entries


def _servers_of_the_project(call: Call) -> Iterator[str]:
    for folder in _project_folders(call.folder):
        with suppress(config_files.Unreadable):
            yield from mapping(config_files.read(folder / ".mcp.json"), "mcpServers")


def _with_references(entries: Document, folder: Path, call: Call) -> Document:
    """With `${VAR}` for `{env:VAR}`, and with the text of each `{file:PATH}`."""

    def meaning(found: re.Match[str]) -> str:
        if found[1] == "env":
            return f"${{{found[2]}}}"
        name = json.loads(f'"{found[2]}"')
        return json.dumps(config_files.text_in(call._replace(folder=folder).place("", name)).strip())[1:-1]

    return dict(json.loads(re.sub(r'\{(env|file):((?:[^}"\\]|\\.)+)\}', meaning, json.dumps(entries))))


def _server(name: str, entry: Document, *, has_sse: bool) -> Server:
    sections = (mapping(entry, each) for each in ("environment", "headers"))
    env, headers = ({key: str(value) for key, value in each.items()} for each in sections)
    url = text(entry, "url") if text(entry, "type") != "local" else ""
    argv = [] if url else list(map(str, items(entry, "command")))
    bound = "logs in through OAuth" if url and entry.get("oauth") else ""
    # Version one tries both transports, so its settings do not name one.
    is_sse = has_sse and url.partition("?")[0].rstrip("/").endswith("/sse")
    return Server(name, argv, env, text(entry, "cwd"), url, headers, is_sse, bound=bound, entry=entry)


def _logins_to(brand: Brand, call: Call, servers: Mapping[str, Server]) -> list[str]:
    remote = [each for each in servers.values() if each.url and each.entry.get("oauth") is not False]
    if not remote:
        return []
    import hashlib
    import sqlite3

    in_a_file, in_the_database, address = {}, set(), f"{_database(brand, call).as_uri()}?mode=ro"
    with suppress(config_files.Unreadable):
        in_a_file = config_files.read(brand.data_folder(call) / "mcp-auth.json")
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        in_the_database = {row[0] for row in database.execute("SELECT integration_id FROM credential")}

    def has_login(server: Server) -> bool:
        """Version one keeps it in the file, and version two in the database."""
        url = re.sub(_REFERENCE, lambda name: call.environ.get(name[1], ""), server.url)
        stored = mapping(in_a_file, server.name)
        digest = hashlib.sha1(f"{server.name}\0{url}".encode(errors="replace"), usedforsecurity=False).hexdigest()
        is_in_the_file = bool(stored.get("tokens")) and stored.get("serverUrl", url) == url
        return is_in_the_file or f"mcp_{digest[:16]}" in in_the_database

    return [each.name for each in remote if has_login(each)]


def _plugins_that_block(brand: Brand, call: Call, sources: Iterable[tuple[Path, Document]]) -> Iterator[str]:
    """Only its code tells which hooks a plugin has. One that is not installed yet may have any."""
    folders = [place / name for place in brand.places(call) for name in ("plugin", "plugins")]
    files = [(each.name, each) for folder in folders if os.path.isdir(folder) for each in sorted(folder.iterdir())]
    cache = call.place("XDG_CACHE_HOME", "~/.cache") / brand.name
    for folder, layer in sources:
        for entry in [*items(layer, "plugin"), *items(layer, "plugins")]:
            spec = str(entry[0] if isinstance(entry, list) and entry else text(entry, "package") or entry)
            if spec.startswith(("file://", ".", "/", "~")):
                file = call._replace(folder=folder).place("", unquote(spec.removeprefix("file://")))
                files.append((file.name, file))
            elif package := re.match(r"(@[\w.-]+/)?\w[\w.-]*", spec):
                within_cache = ("", f"*/{package[0]}*/", f"*/{package[0]}*/*/")
                found = [each for start in within_cache for each in cache.glob(f"{start}node_modules/{package[0]}")]
                if not found:
                    yield f"the plugin {package[0]}, which is not installed yet and may block a tool call"
                files += ((package[0], each) for each in found)
    yield from (f"the plugin {name}, which can block a tool call" for name, each in files if _can_block(each))


def _can_block(plugin: Path) -> bool:
    left, seen = [str(plugin)], set()
    while left:
        if (path := os.path.realpath(left.pop())) in seen:
            continue
        seen.add(path)
        with suppress(OSError):
            if os.path.isdir(path):
                left += (os.path.join(path, name) for name in os.listdir(path) if name not in ("node_modules", ".git"))
            elif path.endswith(_SCRIPTS) and not path.endswith(".d.ts") and os.path.isfile(path):
                if re.search(_HOOKS_THAT_BLOCK, code := Path(path).read_bytes()):
                    return True
                for name in re.findall(_RELATIVE_IMPORT, code):
                    stem = re.sub(r"\.[mc]?[jt]s$", "", os.path.join(os.path.dirname(path), os.fsdecode(name)))
                    left += (stem + middle + end for middle in ("", "/index") for end in _SCRIPTS)
    return False


# --- Sessions ---


def _sessions(brand: Brand) -> Sessions:
    return Sessions(
        partial(_database, brand),
        partial(_resume, brand),
        prevented_by=[Flag(["-s", "--session", "-c", "--continue", "--fork", "--attach", "--server", "--command"])],
        not_found="Session not found",
    )


def _database(brand: Brand, call: Call) -> Path:
    return brand.data_folder(call) / (call.environ.get(brand.variable("DB")) or f"{brand.name}.db")


def _resume(brand: Brand, draft: Draft, past: PastSession) -> Transfer | None:
    is_two, is_here = brand.is_version_two(draft.call), str(_database(brand, draft.call)) == past.home
    if not is_two:  # version one hangs if it thinks that the session is another folder's
        draft.set(_FOLDER, str(draft.call.folder))
    draft.add("--session", past.id)
    if is_here and not is_two:
        return None
    if not os.path.isfile(past.home):
        raise Lost(f"{past.home} is gone")
    # The database also holds logins, so the new account must neither copy it nor work in it.
    start, file = list(takewhile(lambda each: each != "run", draft.call.args)), draft.file("session.json", "")
    start, end = ([*start, "session"], ["--standalone"]) if is_two else (start, [])
    # Version two would begin an empty session in place of a missing one, so an export proves that it is there.
    importing = [] if is_here else [*start, "import", file, *end]
    return Transfer([*start, "export", past.id, *end], {brand.variable("DB"): past.home}, file, importing)


# --- Errors and output ---


# fmt: off
RULES = [
    # Jobs that start at the same moment race for its one database.
    *rules(LAUNCH_FAILED, {
        r"database is locked": "Error: Unexpected error database is locked",
    }, private=True),
    *rules(LAUNCH_FAILED, {
        r"configuration is invalid at": "Error: Configuration is invalid at /home/user/.config/opencode/opencode.json",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"^model unavailable: \S+$": "Model unavailable: anthropic/claude-sonnet-9",
    }),
    *rules(AUTH, {
        r"blocked by a gateway or proxy": "Forbidden: request was blocked by a gateway or proxy.",
    }),
    *rules(UNREACHABLE, {
        r"(invalid json|failed to process successful) response": "Failed to process successful response",
        r"empty response body": "Empty response body",
    }),
]
# fmt: on
_TYPES = {
    "ProviderAuthError": AUTH,
    "ContentFilterError": TASK_FAILED,
    "MessageOutputLengthError": TASK_FAILED,
    "StructuredOutputError": TASK_FAILED,
}
# For version two's errors: the class to use if neither the message nor the status gives one.
_FALLBACKS = {
    "provider.auth": AUTH,
    "provider.rate-limit": RATE_LIMITED,
    "provider.internal": OVERLOADED,
    "provider.transport": UNREACHABLE,
    "provider.timeout": UNREACHABLE,
    "provider.no-route": MODEL_UNAVAILABLE,
}
_SPENT = r"provider\.(quota|(?!rate)[\w-]+-limit)"
_VERSION_TWO, _RETRY = "turnout-plugin: version two", "turnout-plugin: retry "  # the plugin prints these
_CANNOT_START = "turnout-plugin: cannot start: "
_LOCKED = rf"{_NO_PLUGIN}\W+not found|(?i:agent not found)\W+\S*{_NO_PLUGIN}"
_LOG_FIELD = r'([\w.]+)=("(?:[^"\\]|\\.)*"?|\S*)'
_DENIAL = (
    r"The user (has specified a rule which prevents|rejected permission)|Model tried to call unavailable tool"
    r"|Denied by the role: |Permission denied: \w+$|This non-interactive run cannot ask the user for permission"
    r"|No tool named \S+ is currently available|Blocked by .*policy"
)


class OpencodeReader(Reader):
    log_line = "timestamp="
    noise = r"timestamp=|turnout-plugin: |Performing one time database|sqlite-migration|Database migration"
    reached_the_model = r'> \S+ · |timestamp=.* message="stream error"|(Error: )?AI_\w+Error'
    whole_errors = r"Error: AI_\w+Error: .*"
    tools: ClassVar[Tools] = {
        "bash": (events.COMMAND, "command"),
        "read": (events.READ, "filePath"),
        "write": (events.EDIT, "filePath"),
        "edit": (events.EDIT, "filePath"),
        "apply_patch": (events.EDIT, ""),
        "shell": (events.COMMAND, "command"),
        "patch": (events.EDIT, ""),
    }

    def __init__(self) -> None:
        super().__init__()
        self._session = self._logged_cause = self._refusal = ""
        self._usage = Usage(None, None)
        self._step_called_a_tool = self._is_between_tries = False
        # For version two:
        self._is_version_two = self._ends_in_text = False
        # It prints `step_start` for a failed request too, before or after the plugin's report of the failure.
        self._step_is_open = self._failed_start_is_due = False
        self._step_has_text = self._text_was_cut = False  # after a cut, it asks the model for only the rest
        self._open_error: Error | None = None
        self.cannot_start: Error | None = None  # it explains the vague error that the CLI then gives

    def event(self, event: Document) -> Iterable[Event] | None:
        if (found := self._events(event)) is None:
            return None
        told = list(found)
        if event.get("type") == "error" and (failure := self._failed_start(json.dumps(event))):
            return [failure]
        # Before 2.2, it mostly exits without its last `step_finish`.
        self._ends_in_text = event.get("type") == "text"
        self.may_omit_its_result = self._is_version_two and self._ends_in_text
        # After its last error, version two prints whatever it had missed of the steps before. That is no recovery.
        if self._open_error and not any(isinstance(each, Done) for each in told):
            told.append(self._open_error)
        return told

    def _events(self, event: Document) -> Iterable[Event] | None:
        part = mapping(event, "part")
        match event.get("type"):
            case "step_start":
                self._session, self._step_called_a_tool = text(event, "sessionID"), False
                self._is_between_tries = self._step_has_text = False
                if not text(part, "id").endswith("_step-start"):  # such is the id of one that is printed late
                    self._open_error = None
                self._step_is_open, self._failed_start_is_due = not self._failed_start_is_due, False
                return [Session(self._session), Activity()] if self._step_is_open else [Session(self._session)]
            case "reasoning":
                return [Activity()]
            case "text" if part.get("synthetic"):  # the CLI wrote this after a compaction, whose summary is no answer
                return [Session(self._session), Text(""), Activity()]
            case "text":
                continues, self._text_was_cut, self._step_has_text = self._text_was_cut, False, True
                return [] if self._is_between_tries else [Text(text(part, "text"), continues)]
            case "tool_use":
                return self._tool(part)
            case "step_finish":
                self._step_is_open = False
                return [self._count(part), *self._step_ending(text(part, "reason"))]
            case "error":
                self.exit_code_is_stale = True
                if text(event, "error", "type"):  # version two, which goes on after some errors and exits after others
                    self._open_error = Error(_complaint(mapping(event, "error")), final=False)
                    self._text_was_cut |= self._step_has_text
                    return []
                return [self._error(text(event, "error", "name"), mapping(event, "error", "data"))]
        return None

    def _tool(self, part: Document) -> Iterator[Event]:
        self._step_called_a_tool, state = True, mapping(part, "state")
        call = self.tool_call(text(part, "callID") or text(part, "id"), text(part, "tool"), mapping(state, "input"))
        if call.action in (events.READ, events.EDIT) and not call.subject:
            call = call._replace(subject=text(call.input, "path"))
        if is_withheld := call.name == "invalid" and "unavailable tool" in text(call.input, "error"):
            call = self.tool_call(call.id, text(call.input, "tool"), {})
        outcome = mapping(state, "metadata", "metadata") or mapping(state, "metadata")
        error, code = text(state, "error"), whole(outcome, "exit")
        denied = is_withheld or bool(re.match(_DENIAL, error))
        self._refusal = f"{call.name} {call.subject}".strip() if "rejected permission" in error else self._refusal
        failed = state.get("status") == "error" or bool(code) or denied
        yield from (call, ToolResult(call.id, text(state, "output") or error, failed, code, denied))
        if call.name == "todowrite" and not failed:
            yield plan(items(call.input, "todos"), "content")

    def _step_ending(self, reason: str) -> Iterator[Event]:
        if reason in ("unknown", "other"):  # the CLI repeats the request at once, and never gives up
            self._is_between_tries = True
            yield Retry(Complaint("the reply was empty, or its stream was cut", kind=UNREACHABLE))
        elif self._refusal:
            refusal, self._refusal = self._refusal, ""
            yield Error(Complaint(f"it stopped, as nobody was there to allow: {refusal[:200]}"), final=False)
        elif reason == "tool-calls" or self._step_called_a_tool:
            yield Activity(completed=True)
        elif reason in ("length", "content-filter"):
            yield Error(Complaint(f"the reply was cut off, with reason {reason}", kind=TASK_FAILED), final=False)
        elif reason == "error":
            yield Error(Complaint("the provider ended its reply with an error", fallback=OVERLOADED))
        else:
            yield Done()

    def _count(self, part: Document) -> Usage:
        tokens = mapping(part, "tokens")
        read = [whole(tokens, "input"), whole(tokens, "cache", "read"), whole(tokens, "cache", "write")]
        written = [whole(tokens, "output"), whole(tokens, "reasoning")]
        self._usage = usage_after(self._usage, read, written, cost := number(part, "cost"))
        self.replies.append(Reply.of("", "", total(*read), total(*written), *read[1:])._replace(cost_usd=cost))
        return self._usage

    def _error(self, name: str, data: Document) -> Error:
        message, status = text(data, "message") or name, whole(data, "statusCode")
        wait = text(data, "responseHeaders", "retry-after")
        detail = f"{text(data, 'responseBody')[:1500]} {f'retry-after: {wait}' if wait else ''}"
        fallback = (OVERLOADED if status else UNREACHABLE) if data.get("isRetryable") is True else None
        if name == "ContextOverflowError":  # some throttles get this name too, and the CLI may still compact
            return Error(Complaint(message, status, detail, fallback=TASK_FAILED, overflowed=True), final=False)
        if name == "UnknownError" and message.startswith("Unexpected server error"):
            # When a model is missing from the CLI's catalogue, its events give only this vague error.
            cause = self._logged_cause
            return Error(
                Complaint(cause) if cause else Complaint("an error that it did not explain", fallback=MODEL_UNAVAILABLE)
            )
        return Error(Complaint(message, status, detail, _TYPES.get(name), fallback))

    def _failed_start(self, report: str) -> Error | None:
        """`report` is an error or a line of stderr."""
        reason = report.removeprefix(_CANNOT_START) if report.startswith(_CANNOT_START) else ""
        if re.search(_LOCKED, report):
            reason = "it did not load Turnout's plugin, which holds it to its role"
        if reason:
            self.cannot_start = Error(Complaint(reason, kind=LAUNCH_FAILED, private=True))
        return self.cannot_start

    def stderr(self, line: str) -> Iterator[Event]:
        if not self._session and (failure := self._failed_start(line)):
            yield failure
        if line == _VERSION_TWO:
            self._is_version_two, self.may_omit_its_result = True, self._ends_in_text
        if line.startswith(_RETRY):
            yield from self._reported_retry(line.removeprefix(_RETRY))
        self.echoes |= bool(re.match(r"> \S+ · ", line))
        log = _log_fields(line) if re.match(r"timestamp=\S+ level=ERROR ", line) else {}
        cause = log.get("error.error") or log.get("error.error.message") or log.get("error", "")
        if log.get("message") == "failed" and "ref" in log:
            self._logged_cause = cause
        # Ignore a subagent's failed requests. Its successes are not shown, so nothing would reset their count.
        is_main = log.get("mode") != "subagent" and self._session in ("", log.get("session.id", self._session))
        if log.get("message") == "stream error" and log.get("small") != "true" and is_main:
            yield Retry(Complaint(cause, detail=log.get("error.error.type", "")))

    def _reported_retry(self, line: str) -> Iterator[Event]:
        try:
            report = json.loads(line)
        except (ValueError, RecursionError):
            return
        if self._session in ("", text(report, "sessionID")):  # and not a subagent's
            self._failed_start_is_due, self._step_is_open = not self._step_is_open, False
            yield Retry(_complaint(mapping(report, "error")), (number(report, "delay") or 0) / 1000)

    def last_error(self, stderr: Sequence[str], stdout: str, *, killed: bool) -> str | None:
        if not self.echoes:
            return super().last_error(stderr, stdout, killed=killed)
        last = closing_error(stderr, "Error: ", self.log_line, stdout)
        return None if last is None or killed else "\n".join(self.without_noise(stderr[last:]))


def _complaint(error: Document) -> Complaint:
    """From one of version two's errors."""
    name, status, wait = text(error, "type"), whole(error, "status"), number(error, "retryAfterMs")
    detail = f"{text(error, 'response', 'body')[:1500]} {f'retry-after: {wait / 1000:.0f}' if wait else ''}"
    kind = QUOTA if re.fullmatch(_SPENT, name) else TASK_FAILED if name == "provider.content-filter" else None
    status = None if status == 200 else status  # the stream broke after it had begun
    return Complaint(text(error, "message") or name, status, detail, kind, _FALLBACKS.get(name))


def _log_fields(line: str) -> dict[str, str]:
    found = dict(re.findall(_LOG_FIELD, line))
    for name, value in found.items():
        with suppress(ValueError):  # a long line was cut
            found[name] = json.loads(value) if value.startswith('"') else value
    return found


# --- The whole CLI ---


def _rehearsal(brand: Brand) -> Rehearsal:
    return Rehearsal(
        partial(_setup, brand),
        # Version two has renamed `filePath`, and each version ignores the other's name.
        write=lambda path, content: ("write", {"filePath": path, "path": path, "content": content}),
        read=lambda path: ("read", {"filePath": path, "path": path}),
        shell=lambda command: ("bash", {"command": command, "description": "Run a command"}),
        patch=lambda path, content: ("apply_patch", {"patchText": patch_that_adds(path, content)}),
        mcp=lambda server, tool, given: (tool_name(server, tool), given),
        renamed={"apply_patch": "patch", "bash": "shell"},
        leads_away=r"--(attach|server|share|agent|command|cloud-fork)\b",
    )


def _setup(brand: Brand, url: str, key: str, model: str) -> Setup | None:
    vendor, _, name = model.partition("/")
    if vendor not in _VENDORS:
        return None
    options = {"baseURL": url + ("/v1beta" if vendor == "google" else "/v1")}
    # Without the network, its catalogue of models is the one that it was built with.
    provider = {vendor: {"options": options, "models": {name: {}}}}
    config = {"autoupdate": False, "share": "disabled", "enabled_providers": [vendor], "provider": provider}
    config["$schema"] = "https://opencode.ai/config.json"  # or the CLI would add its own
    switches = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    env = {brand.variable(f"DISABLE_{each}"): "1" for each in switches}
    env |= {_VENDORS[vendor][0]: key, "npm_config_offline": "true", **brand.offline_env}
    return Setup({f".config/{brand.name}/{brand.name}.json": json.dumps(config)}, env)


def cli_of(brand: Brand, *, package: str, oldest: str) -> Cli:
    """What opencode and a fork have in common. Each then replaces the fields in which it differs."""
    return Cli(
        program=brand.name,
        package=package,
        oldest=oldest,
        models=Models(partial(_configured_model, brand), partial(_offer, brand)),
        args=["run", "-m", "{model}", "--title", "turnout", "--format", "json", "--print-logs", "--log-level", "ERROR"],
        flags=[_MODEL, Flag(["--title"]), Flag(["--format"]), Flag(["--print-logs"], False), _LOG_LEVEL],
        asks_for_events="--format[ =]json",
        multi_vendor=True,
        account=partial(_account, brand),
        keys=partial(_keys, brand),
        reader=OpencodeReader,
        rehearsal=_rehearsal(brand),
        roles=_roles(brand),
        sessions=_sessions(brand),
        rules=RULES,
        vendors=vendors.ALL,
        streams_unseen=True,
        tools_unseen=True,
    )


_BRAND = Brand("opencode", ["opencode.jsonc", "opencode.json"], [".opencode"], version_two=(2,))
CLI = cli_of(_BRAND, package="opencode-ai", oldest="1.18.3")._replace(
    other_packages=["@opencode/cli"],
    rewrite=Rewrite(_BRAND.version_two, r"Invalid value for flag --log-level|Unrecognized flag: --(dir|variant) "),
)
