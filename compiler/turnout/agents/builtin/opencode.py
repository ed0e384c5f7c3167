"""opencode, a CLI for the models of many vendors, in its versions one and two.

A role becomes an agent and `opencode_plugin.mjs`, which are added to its settings for one launch. Kilo is a fork, so
most functions here take the `Brand` that tells the two apart.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import ClassVar, NamedTuple

from turnout.agents import config_files, events
from turnout.agents.cli import (
    REDIRECTIONS,
    Account,
    Call,
    Cli,
    Draft,
    Flag,
    Inquiry,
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
from turnout.agents.fields import Document, get, items, mapping, number, objects_in, text, whole
from turnout.agents.gate import Gate
from turnout.agents.models import NO_LOGIN, conformance, is_superseded
from turnout.agents.reader import Reader, Tools, closing_error, plan, usage_after
from turnout.agents.rules import rules, vendors
from turnout.base.checkouts import is_a_checkout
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
    older_settings: Callable[[Call], Document] = lambda _: {}  # what it makes of files in formats of its own
    always_lists_its_own: bool = False  # it lists the paid models of its maker's gateway even with no login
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
        """Each source of settings, the weakest first. `with_agents` adds those that are defined in Markdown."""
        yield self.older_settings(call)
        for place in self._places(call):
            if os.path.isdir(place):
                yield from (config_files.read(place / name) for name in reversed(self.settings_files))
                yield from _agents_in(place) if with_agents else ()
            else:
                yield config_files.read(place)
        yield self.inline(call, "CONFIG_CONTENT")
        managed = Path("/Library/Application Support" if sys.platform == "darwin" else "/etc", self.name)
        yield from (config_files.read(managed / name) for name in reversed(self.settings_files))

    def _places(self, call: Call) -> list[Path]:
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
            yield {"agent": {str(file.relative_to(inner).with_suffix("")): config_files.read(file, _front_matter)}}


def _front_matter(markdown: str) -> Document:
    """The keys that say what an agent may do. Others, such as a description with a colon, need not be valid YAML."""
    head = re.match(r"---\s*\n(.*?)\n---", markdown, re.S)
    entries = re.findall(r"(?m)^(?:permissions?|tools|disabled?) *:.*(?:\n(?:[ \t#-].*|$))*", head[1] if head else "")
    if not entries:
        return {}
    import yaml  # imported here, as routing needs only the standard library

    try:
        return dict(yaml.safe_load("\n".join(entries)))
    except yaml.YAMLError:
        return {}  # the CLI skips such a file too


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

# Permission rules form a list, in which the last match wins. The CLI applies an agent's rules after all others, so the
# agent that Turnout defines must repeat whatever the user's settings forbid.
_ALLOW, _ASK, _DENY = "allow", "ask", "deny"
_ON_THE_WEB = ("webfetch", "websearch")
_Patterns = dict[str, str]  # one tool's rules in their order: the action for each pattern
_IN_VERSION_TWO = {"bash": "shell", "task": "subagent"}
_USUAL_NAMES = {new: old for old, new in _IN_VERSION_TWO.items()}
_USUAL_NAMES |= dict.fromkeys(["write", "patch", "apply_patch"], "edit")


class _Permission(NamedTuple):
    tool: str  # it may have wildcards too
    pattern: str
    action: str

    @property
    def is_a_particular_question(self) -> bool:
        """Whether it asks about something that it names, such as `git push *`, and not about every edit or command."""
        return self.action == _ASK and not (self.pattern == "*" and self.tool in ("*", "edit", "bash"))


class _TheirRules:
    """The rules in the user's settings."""

    def __init__(self, layers: Iterable[Document], *, are_merged: bool) -> None:
        """Version one merges its settings before it lists their rules. Version two joins the rules of each file."""
        self._layers = [config_files.merged(layers)] if are_merged else list(layers)
        self.for_all = [rule for layer in self._layers for rule in _rules_in(layer)]

    def of_agent(self, names: Iterable[str]) -> list[_Permission]:
        return [rule for agent in self._definitions(names) for rule in _rules_in(agent)]

    def is_disabled(self, names: Iterable[str]) -> bool:
        return any(agent.get("disable") or agent.get("disabled") for agent in self._definitions(names))

    def _definitions(self, names: Iterable[str]) -> list[Document]:
        keys = [(section, name) for name in names for section in ("agent", "mode", "agents")]
        return [mapping(layer, *key) for layer in self._layers for key in keys]


def _rules_in(settings: Document) -> Iterator[_Permission]:
    switches = {tool: _ALLOW if is_on else _DENY for tool, is_on in mapping(settings, "tools").items()}
    listed = [
        (text(each, "action"), {text(each, "resource"): get(each, "effect")}) for each in items(settings, "permissions")
    ]
    for tool, patterns in [*switches.items(), *_by_pattern(settings.get("permission")).items(), *listed]:
        for pattern, action in _by_pattern(patterns).items():
            if action in (_ALLOW, _ASK, _DENY):
                yield _Permission(_USUAL_NAMES.get(tool, str(tool)), str(pattern), action)


def _by_pattern(value: object) -> Document:
    return value if isinstance(value, dict) else {"*": value}


def _forbids_every_edit(rules: Iterable[_Permission]) -> bool:
    patterns = _within(rules, "edit", {"*": _ALLOW})
    return _ALLOW not in patterns.values()


def _within(theirs: Iterable[_Permission], tool: str, ours: _Patterns) -> _Patterns:
    """One tool's rules, which allow only what both the role (`ours`) and the user's settings allow.

    Nobody is there to answer a question, so it is a denial. But where the settings ask before everything, or before
    every edit or command, the role is the answer.
    """
    joined: _Patterns = dict(ours)
    for rule in (each for each in theirs if _matches(each.tool, tool)):
        is_answered = rule.action == _ASK and not rule.is_a_particular_question and tool not in _ON_THE_WEB
        added = _narrowed(ours, rule.pattern) if rule.action == _ALLOW or is_answered else {rule.pattern: _DENY}
        earlier = {} if rule.pattern == "*" else joined
        joined = {pattern: action for pattern, action in earlier.items() if pattern not in added} | added
    return joined


def _narrowed(ours: _Patterns, allowed: str) -> _Patterns:
    """The role's rules for what one of the user's patterns allows. Its denials follow, so that they still win."""
    if allowed == "*":
        return ours
    narrowed: _Patterns = {}
    for pattern, action in ours.items():
        if action == _ALLOW and (both := _overlap(pattern, allowed)):
            narrowed[both] = _ALLOW
        elif action == _DENY and narrowed:
            narrowed.pop(pattern, None)
            narrowed[pattern] = _DENY
    return narrowed


def _overlap(ours: str, theirs: str) -> str:
    """A pattern that matches only what both do, or "" if there is no plain one."""
    if _matches(ours, theirs):
        return theirs
    if _matches(theirs, ours):
        return ours
    return ours[:-1] + theirs if ours.endswith("*") and theirs.startswith("*") else ""


def _matches(pattern: str, subject: str) -> bool:
    """As the CLI matches: `*` and `?` are the only wildcards, and `git *` also matches `git`."""
    expression = re.escape(pattern.removesuffix(" *")).replace(r"\*", ".*").replace(r"\?", ".")
    return bool(re.fullmatch(expression + ("( .*)?" if pattern.endswith(" *") else ""), subject, re.S))


def _questions_denied(rules: Sequence[_Permission], *, version_two: bool) -> Document:
    """Settings that, laid over these rules, turn their particular questions into denials."""
    if not any(rule.is_a_particular_question for rule in rules):
        return {}
    if version_two:
        # New rules go to the end of the list, so all are repeated, to keep the exceptions that follow a question.
        repeated = (rule._replace(action=_DENY) if rule.is_a_particular_question else rule for rule in rules)
        return {
            "permissions": [
                {"action": _IN_VERSION_TWO.get(tool, tool), "resource": pattern, "effect": action}
                for tool, pattern, action in repeated
            ]
        }
    denials: dict[str, _Patterns] = {}
    for rule in (each for each in rules if each.is_a_particular_question):
        denials.setdefault(rule.tool, {})[rule.pattern] = _DENY
    # Some tools take no patterns, so `*` alone is written as a word, unless that would replace other patterns.
    with_patterns = {rule.tool for rule in rules if rule.pattern != "*"}
    return {"permission": {tool: each if tool in with_patterns else _DENY for tool, each in denials.items()}}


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


_AGENT = Flag(["--agent"])
_AUTO = Flag(["--yolo", "--dangerously-skip-permissions", "--auto"], False)
_HARMLESS = ("read", "glob", "grep", "list", "lsp", "skill", "todowrite", *_ON_THE_WEB, "invalid")
_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
_NPM_RETRIES = "npm_config_fetch_retries"


def _roles(brand: Brand) -> Translation:
    return Translation(
        partial(_apply_role, brand),
        instruction_files=_INSTRUCTION_FILES,
        flags=[_AGENT, _VARIANT],
        overrides=[
            Override(_AGENT, breaks=[READ, EDIT], bends=[FULL]),
            Override(Flag(["--command"]), breaks=[READ, EDIT]),  # a custom command may choose another agent
            Override(_OTHER_SERVER, breaks=[READ, EDIT]),
            Override(Flag(["--dir"]), bends=[EDIT]),
        ],
    )


def _apply_role(brand: Brand, role: Role, draft: Draft) -> None:
    is_two, inline = brand.is_version_two(draft.call), partial(brand.inline, draft.call, "CONFIG_CONTENT")
    added: Document = {}
    if role.level:
        added = _unconfined(brand, draft) if role.level == FULL else _confined(brand, role, draft)
    if role.effort:
        draft.set(_VARIANT, role.effort)
    variant = _rewrite_for_version_two(brand, draft) if is_two else ""
    instructions = _overlooked_instructions(draft.call, *_INSTRUCTION_FILES) if is_two else []
    if role.instructions:
        instructions.append(draft.file("instructions.md", role.instructions))
    if instructions:
        added["instructions"] = [*items(inline(), "instructions"), *instructions]
    if is_two or role.level == EDIT:
        added["plugin"] = [*items(inline(), "plugin"), _plugin(role, variant, draft, is_two=is_two)]
    if added:
        draft.export(brand.variable("CONFIG_CONTENT"), json.dumps(config_files.merged([inline(), added])))


def _overlooked_instructions(call: Call, own: str, *others: str) -> list[str]:
    """Version two reads only its own kind of file, where version one falls back to others."""
    folders = _project_folders(call.folder)[::-1]
    if any(os.path.isfile(each / own) for each in folders):
        return []
    return [str(each / name) for each in folders for name in others if os.path.isfile(each / name)]


def _plugin(role: Role, variant: str, draft: Draft, *, is_two: bool) -> str:
    """Adds the plugin's files, and returns its entry in the settings."""
    given: Document = {"model": draft.call.model, "variant": variant}
    if role.level == EDIT:
        gate = Gate([str(draft.call.folder)], None, ["bash", "shell"], ["write", "edit", "apply_patch", "patch"])
        given |= {"gate": gate.argv(), "gatedTools": [*gate.shell_tools, *gate.file_tools]}
        given |= {"agent": draft.scratch.name, "lifted": REDIRECTIONS}
    if not (is_two or _NPM_RETRIES in draft.call.environ):
        # Before it loads any plugin, version one waits for an `npm install`. Offline, that retries for over a minute.
        draft.export(_NPM_RETRIES, "0")
        given["unset"] = _NPM_RETRIES
    draft.file("plugin/role.json", json.dumps(given))
    file = Path(
        draft.file("plugin/index.mjs", Path(__file__).with_name("opencode_plugin.mjs").read_text(encoding="utf-8"))
    )
    return (file.parent if is_two else file).as_uri()


def _unconfined(brand: Brand, draft: Draft) -> Document:
    """`--auto` says yes to every question, so those about particular commands and files become denials."""
    draft.set(_AUTO)
    theirs, is_two = _their_rules(brand, draft.call), brand.is_version_two(draft.call)
    agent = _working_agent(brand, theirs, draft.call)
    if agent != _default_agent(brand, draft.call):
        draft.set(_AGENT, agent[0])
    added = _questions_denied(theirs.for_all, version_two=is_two)
    if variable := brand.inline(draft.call, "PERMISSION"):  # it outranks all other settings
        denied = config_files.merged([variable, mapping(added, "permission")])
        draft.export(brand.variable("PERMISSION"), json.dumps(denied))
    for name in _AGENT.values_in(draft.own_args) or agent:
        if denials := _questions_denied(theirs.of_agent([name]), version_two=is_two):
            added.setdefault("agents" if is_two else "agent", {})[name] = denials
    return added


def _confined(brand: Brand, role: Role, draft: Draft) -> Document:
    """An agent with a new name, so that no settings file can add rules to it, and no MCP server."""
    call, name = draft.call, draft.scratch.name
    draft.set(_AGENT, name)
    servers = mapping(brand.settings(call), "mcp")
    mcp: Document = {server: {"enabled": False} for server in servers}
    if brand.is_version_two(call):  # it ignores an entry that is not a whole definition
        off = {"type": "local", "command": ["false"], "disabled": True}
        named = [server for server in servers if server not in ("servers", "timeout")]
        mcp = {"servers": dict.fromkeys([*named, *mapping(servers, "servers")], off)}
    return {"agent": {name: {"mode": "primary", "permission": _agent_permissions(brand, role, call)}}, "mcp": mcp}


def _agent_permissions(brand: Brand, role: Role, call: Call) -> Document:
    """The agent's permission rules. Whatever they do not list is denied.

    That includes subagents, which have rules of their own, and tools from MCP servers and plugins.
    """
    is_two = brand.is_version_two(call)
    ours: dict[str, _Patterns] = {tool: {"*": _ALLOW} for tool in _HARMLESS}
    ours["read"] |= {"*.env": _DENY, "*.env.*": _DENY, "*.env.example": _ALLOW}  # as in the CLI's own defaults
    if role.level == EDIT:
        ours["edit"] = _edits(brand, call)
    if role.commands:
        ours["bash"] = {"*": _DENY} | {f"{each} *": _ALLOW for each in role.commands}
        ours["bash"] |= {} if is_two else dict.fromkeys(REDIRECTIONS, _DENY)  # until the plugin lifts these
    theirs = _their_rules(brand, call)
    default, working = _default_agent(brand, call), _working_agent(brand, theirs, call)
    rules: list[_Permission] = [*theirs.for_all, *theirs.of_agent(working)]
    if default != working:  # it was passed over as it cannot edit, but what it may not read stays unread
        rules += [rule for rule in theirs.of_agent(default) if rule.tool in _HARMLESS and rule.action != _ALLOW]
    # Deny folders outside the project by name, as a fork may not count them under the wildcard.
    joined: dict[str, _Patterns] = {"*": {"*": _DENY}, "external_directory": {"*": _DENY}}
    joined |= {tool: _within(rules, tool, patterns) for tool, patterns in ours.items()}
    if is_two and role.commands:  # the plugin answers these questions, so no command runs without its gate
        joined["bash"] = {pattern: _ASK if action == _ALLOW else action for pattern, action in joined["bash"].items()}
    if is_two:  # where it keeps output that is too long to show. Version one allows this by itself
        kept = (brand.data_folder(call) / name for name in ("tool-output", "shell"))
        joined["external_directory"] |= {f"{_literally(str(folder))}/*": _ALLOW for folder in kept}
    return {tool: each["*"] if each.keys() == {"*"} else each for tool, each in joined.items()}


def _edits(brand: Brand, call: Call) -> _Patterns:
    """Edits in the job's folder. The CLI's own limit is the whole checkout."""
    protected = [".git", ".git/*", "*/.git", "*/.git/*", *brand.asks_before_editing]
    if brand.is_version_two(call):
        # Its paths start at the job's folder. It reloads its settings, which can start programs, as they change.
        settings = [*brand.settings_files, *(f"{folder}/*" for folder in brand.settings_folders)]
        return {"*": _ALLOW} | dict.fromkeys(["../*", "/*", *protected, *settings], _DENY)
    folder = Path(os.path.realpath(call.folder))
    top = _project_folders(folder)[-1]
    if top == folder or not is_a_checkout(top):
        return {"*": _ALLOW} | dict.fromkeys(protected, _DENY)
    # Its paths start at the top of the checkout, or at / if git refuses to work there.
    allowed = (f"{_literally(str(folder.relative_to(start)))}/*" for start in (top, "/"))
    return {"*": _DENY} | dict.fromkeys(allowed, _ALLOW) | dict.fromkeys(protected, _DENY)


def _literally(path: str) -> str:
    """A pattern has no escapes, so `?` stands in for each character that the CLI would expand."""
    return re.sub(r"^[~$]|[*{]", "?", path)


def _their_rules(brand: Brand, call: Call) -> _TheirRules:
    layers = list(brand.layers(call, with_agents=True))
    if brand.is_version_two(call):
        return _TheirRules(layers, are_merged=False)
    if variable := brand.inline(call, "PERMISSION"):
        layers.append({"permission": variable})
    return _TheirRules(layers, are_merged=True)


def _default_agent(brand: Brand, call: Call) -> Sequence[str]:
    """The names of the agent that the bare CLI would use."""
    name = text(brand.settings(call), "default_agent")
    return [name] if name and name not in brand.editing_agent else brand.editing_agent


def _working_agent(brand: Brand, theirs: _TheirRules, call: Call) -> Sequence[str]:
    """The user's default agent, unless that only reads. To start in such a mode is a habit, and not a denial."""
    default = _default_agent(brand, call)
    only_reads = default[0] in brand.reading_agents or _forbids_every_edit(theirs.of_agent(default))
    return brand.editing_agent if only_reads and not theirs.is_disabled(brand.editing_agent) else default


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
        draft.set(Flag(["--dir"]), str(draft.call.folder))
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

    def event(self, event: Document) -> Iterable[Event] | None:
        if (found := self._events(event)) is None:
            return None
        told = list(found)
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
        self._usage = usage_after(self._usage, read, written, number(part, "cost"))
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

    def stderr(self, line: str) -> Iterator[Event]:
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
