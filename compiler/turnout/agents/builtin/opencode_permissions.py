"""The permission rules of opencode and its forks: those in the user's settings, and how a role joins them. No I/O."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from turnout.agents import config_files
from turnout.agents.denials import Denials, escaped
from turnout.agents.equipment import Limit, Server
from turnout.agents.fields import Document, get, items, mapping, text
from turnout.agents.shell import REVIEWS
from turnout.table.settings import EDIT, FROM_NARROWEST, FULL

# Permission rules form a list, in which the last match wins. The CLI applies an agent's rules after all others, so the
# agent that Turnout defines must repeat whatever the user's settings forbid.
ALLOW, ASK, DENY = "allow", "ask", "deny"
ON_THE_WEB = ("webfetch", "websearch")
Patterns = dict[str, str]  # one tool's rules in their order: the action for each pattern
Ruleset = dict[str, Patterns]  # for each tool, in order
OUTSIDE = "external_directory"
_IN_VERSION_TWO = {"bash": "shell", "task": "subagent"}
_USUAL_NAMES = {new: old for old, new in _IN_VERSION_TWO.items()}
_USUAL_NAMES |= dict.fromkeys(["write", "patch", "apply_patch"], "edit")
_SECTIONS = ("agent", "mode", "agents")


class Permission(NamedTuple):
    tool: str  # it may have wildcards too
    pattern: str
    action: str

    @property
    def is_a_particular_question(self) -> bool:
        """Whether it asks about something that it names, such as `git push *`, and not about every edit or command."""
        return self.action == ASK and not (self.pattern == "*" and self.tool in ("*", "edit", "bash"))

    @property
    def refuses(self) -> bool:
        return self.action == DENY or self.is_a_particular_question


class TheirRules:
    """The rules in the user's settings."""

    def __init__(self, layers: Iterable[Document], *, are_merged: bool) -> None:
        """Version one merges its settings before it lists their rules. Version two joins the rules of each file."""
        self._layers = [config_files.merged(layers)] if are_merged else list(layers)
        self.for_all = [rule for layer in self._layers for rule in _rules_in(layer)]

    def of_agent(self, names: Iterable[str]) -> list[Permission]:
        return [rule for agent in self._definitions(names) for rule in _rules_in(agent)]

    def agents(self) -> list[str]:
        sections = (mapping(layer, section) for layer in self._layers for section in _SECTIONS)
        return list(dict.fromkeys(name for section in sections for name in section))

    def is_disabled(self, names: Iterable[str]) -> bool:
        return any(agent.get("disable") or agent.get("disabled") for agent in self._definitions(names))

    def _definitions(self, names: Iterable[str]) -> list[Document]:
        keys = [(section, name) for name in names for section in _SECTIONS]
        return [mapping(layer, *key) for layer in self._layers for key in keys]


def _rules_in(settings: Document) -> Iterator[Permission]:
    switches = {tool: ALLOW if is_on else DENY for tool, is_on in mapping(settings, "tools").items()}
    listed = [
        (text(each, "action"), {text(each, "resource"): get(each, "effect")}) for each in items(settings, "permissions")
    ]
    for tool, patterns in [*switches.items(), *_by_pattern(settings.get("permission")).items(), *listed]:
        for pattern, action in _by_pattern(patterns).items():
            if action in (ALLOW, ASK, DENY):
                yield Permission(_USUAL_NAMES.get(tool, str(tool)), str(pattern), action)


def _by_pattern(value: object) -> Document:
    return value if isinstance(value, dict) else {"*": value}


def forbids_every_edit(rules: Iterable[Permission]) -> bool:
    patterns = within(rules, "edit", {"*": ALLOW})
    return ALLOW not in patterns.values()


def within(theirs: Iterable[Permission], tool: str, ours: Patterns) -> Patterns:
    """One tool's rules, which allow only what both the role (`ours`) and the user's settings allow.

    Nobody is there to answer a question, so it is a denial. But where the settings ask before everything, or before
    every edit or command, the role is the answer.
    """
    joined: Patterns = dict(ours)
    for rule in (each for each in theirs if _matches(each.tool, tool)):
        is_answered = rule.action == ASK and not rule.is_a_particular_question and tool not in ON_THE_WEB
        added = _narrowed(ours, rule.pattern) if rule.action == ALLOW or is_answered else {rule.pattern: DENY}
        earlier = {} if rule.pattern == "*" else joined
        joined = {pattern: action for pattern, action in earlier.items() if pattern not in added} | added
    return joined


def _narrowed(ours: Patterns, allowed: str) -> Patterns:
    """The role's rules for what one of the user's patterns allows. Its denials follow, so that they still win."""
    if allowed == "*":
        return ours
    narrowed: Patterns = {}
    for pattern, action in ours.items():
        if action == ALLOW and (both := _overlap(pattern, allowed)):
            narrowed[both] = ALLOW
        elif action == DENY and narrowed:
            narrowed.pop(pattern, None)
            narrowed[pattern] = DENY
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


def questions_denied(rules: Sequence[Permission], *, version_two: bool) -> Document:
    """Settings that, laid over these rules, turn their particular questions into denials."""
    if not any(rule.is_a_particular_question for rule in rules):
        return {}
    if version_two:
        # New rules go to the end of the list, so all are repeated, to keep the exceptions that follow a question.
        repeated = (rule._replace(action=DENY) if rule.is_a_particular_question else rule for rule in rules)
        return _in_version_two(repeated)
    denials: dict[str, Patterns] = {}
    for rule in (each for each in rules if each.is_a_particular_question):
        denials.setdefault(rule.tool, {})[rule.pattern] = DENY
    # Some tools take no patterns, so `*` alone is written as a word, unless that would replace other patterns.
    with_patterns = {rule.tool for rule in rules if rule.pattern != "*"}
    return {"permission": {tool: each if tool in with_patterns else DENY for tool, each in denials.items()}}


def _in_version_two(rules: Iterable[Permission]) -> Document:
    return {
        "permissions": [
            {"action": _IN_VERSION_TWO.get(tool, tool), "resource": pattern, "effect": action}
            for tool, pattern, action in rules
        ]
    }


def as_settings(rules: Ruleset, *, version_two: bool, is_new: bool = False) -> Document:
    """Settings that put these rules after all that an agent has."""
    if version_two:
        return _in_version_two(Permission(tool, *each) for tool in rules for each in rules[tool].items())
    if is_new:
        return {"permission": {tool: each["*"] if each.keys() == {"*"} else each for tool, each in rules.items()}}
    # Version one would merge a key that the agent has into its old place. With ` *`, it is new and matches the same.
    return {"permission": {f"{tool} *": patterns for tool, patterns in rules.items()}}


def literally(path: str) -> str:
    """A pattern has no escapes, so `?` stands in for each character that the CLI would expand."""
    return re.sub(r"^[~$]|[*{]", "?", path)


def for_folders(theirs: Iterable[Permission], folders: Iterable[str]) -> Patterns:
    """Opens folders outside the project. Only a rule that names a path can close a part of them again."""
    named = (rule for rule in theirs if rule.pattern != "*")
    return within(named, OUTSIDE, {f"{literally(folder).rstrip('/')}/*": ALLOW for folder in folders})


def tool_name(server: str, tool: str) -> str:
    return re.sub(r"[^\w-]", "_", f"{server}_{tool}", flags=re.A)


def for_servers(theirs: Sequence[Permission], servers: Iterable[Server], *, otherwise: str) -> Ruleset:
    """Allows the servers' tools, less those that the user's rules refuse. Earlier rules say `otherwise` of them."""
    actions: Patterns = {}
    for server in sorted(servers, key=lambda each: len(each.name)):  # `docs_*` also matches the tools of `docs_old`
        every = f"{tool_name(server.name, '')}*"
        is_open = server.tools is not None and (otherwise != DENY or any(_matches(each, every) for each in actions))
        # Kilo hands a denial that starts with `docs_` down to subagents, without the exceptions that follow it.
        added = [(f"{every.removesuffix('_*')}*_*", DENY)] if is_open else []
        for ours in [every] if server.tools is None else [tool_name(server.name, each) for each in server.tools]:
            overlaps = ((_overlap(ours, rule.tool), rule) for rule in theirs if rule.pattern == "*")
            added += [(ours, ALLOW), *((both, DENY if rule.refuses else ALLOW) for both, rule in overlaps if both)]
        for pattern, action in added:
            actions = {each: actions[each] for each in actions if not _matches(pattern, each)} | {pattern: action}
    return {tool: {"*": action} for tool, action in actions.items()}


# --- What the user's rules mean for another CLI ---


_OTHER_TOOLS = {"task": "subagents", "skill": "skills", "grep": "grep", "glob": "glob"} | {x: x for x in ON_THE_WEB}
_RULED = {  # for each tool with patterns: its name for the user, and the permissions that have the tool
    "read": ("reading", FROM_NARROWEST),
    "edit": ("edits", (EDIT, None, FULL)),
    "bash": ("commands", (EDIT, None, FULL)),
    OUTSIDE: ("folders outside the project", (FULL,)),
}
_MOST_INNER_STARS = 4


def binding(rules: Sequence[Permission], servers: Iterable[str], top: str, home: str) -> tuple[Denials, list[Limit]]:
    """The rules as denials, and as limits where denials cannot say it. Relative paths start at `top`.

    Denials have no exceptions. So a denial of some paths or commands counts whole, and one of all but a few is a limit.
    """
    rules = [rule._replace(action=DENY if rule.refuses else ALLOW) for rule in rules]
    limits = [Limit("tools", f"the denial of {name}") for tool, name in _OTHER_TOOLS.items() if _denied(rules, tool)]
    for server in servers:
        if {"*": DENY} in for_servers(rules, [Server(server)], otherwise=DENY).values():
            limits.append(Limit("tools", f"the denial of tools of the MCP server {server}", server=server))
    found: dict[str, list[str]] = {}
    for tool, (what, levels) in _RULED.items():
        is_total, found[tool] = ALLOW not in within(rules, tool, {"*": ALLOW}).values(), []
        for pattern in _denied(rules, tool):
            globs = [pattern.replace("?", "*")] if tool == "bash" else _globs(pattern, top, home)
            is_wide = pattern == "*" if tool == "bash" else Denials(globs).hides(f"{top}/any-file-at-all")
            if not is_wide or (is_total and tool == "bash"):
                found[tool] += globs
            elif is_total:
                limits.append(Limit("tools", f"the denial of {what}", levels))
            else:
                limits.append(Limit("deny", f"the denial of {what}, with its exceptions", levels))
    commands = within(rules, "bash", {"*": ALLOW})
    if commands["*"] == DENY and "*" not in found["bash"]:  # of such a list, this is all that matters under `read`
        allowed = [pattern for pattern, action in commands.items() if action == ALLOW]
        reviews = (f"{each} *" for each in REVIEWS)
        found["bash"] += (each for each in reviews if not any(_overlap(each, pattern) for pattern in allowed))
    return Denials([*found["read"], *found[OUTSIDE]], found["edit"], found["bash"]), limits


def policies_in(settings: Document) -> Iterator[Permission]:
    """Version two's policies, which refuse a call whatever the rules say, in the form of rules."""
    for policy in [*items(settings, "experimental", "policies"), *items(settings, "policies")]:
        kind, resource, action = (text(policy, key) for key in ("action", "resource", "effect"))
        if kind == "tool.use":
            tool, _, pattern = resource.partition(":")
            yield Permission(_USUAL_NAMES.get(tool, tool), pattern or "*", action)
        elif kind == "mcp.use" and resource != "*":
            yield Permission(f"{resource}_*", "*", action)
        elif kind == "skill.use":
            yield Permission("skill", resource, action)


def reads_only_a_few(rules: Iterable[Permission]) -> bool:
    return "*" in _denied(rules, "read")


def _denied(rules: Iterable[Permission], tool: str) -> list[str]:
    """The patterns that a tool is denied, less those that a later rule allows again in full."""
    joined = list(within(rules, tool, {"*": ALLOW}).items())
    return [
        pattern
        for place, (pattern, action) in enumerate(joined)
        if action == DENY and not any(later == ALLOW and _matches(each, pattern) for each, later in joined[place:])
    ]


def _globs(pattern: str, top: str, home: str) -> list[str]:
    """The globs of `Denials` that cover a pattern, in which `*` also matches slashes."""
    if from_home := re.match(r"(~|\$HOME)(/|$)", pattern):
        top, pattern = home, pattern[from_home.end() :]
    # As a folder covers all that is in it, a star at the end need not cross slashes.
    pattern = re.sub(r"[\\[\]]", r"\\\g<0>", re.sub(r"(?<=.)/\*+$", "", pattern))
    choices: list[list[str]] = []
    for part in re.finditer(r"(?P<folders>(?<![^/])\*\*+/)|(?P<first>^\*+)|(?P<inner>\*+(?=[^*]))|\*+|[^*]+", pattern):
        crossing = ["*", "*/**/*"] if sum(len(each) > 1 for each in choices) < _MOST_INNER_STARS else ["*"]
        by_kind = {"folders": ["**/"], "first": ["**/*"], "inner": crossing}
        choices.append(by_kind.get(part.lastgroup or "", ["*" if "*" in part[0] else part[0]]))
    return [os.path.normpath(os.path.join(escaped(top), "".join(parts))) for parts in product(*choices)]
