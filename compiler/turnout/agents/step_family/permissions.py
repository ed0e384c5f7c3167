"""The family's permission rules: the user's, a role's, and how the two are joined. No I/O.

Rules form a list, in which the last match wins. The CLI applies an agent's rules after all others, so the agent that
Turnout defines must repeat whatever the user's settings forbid.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from turnout.agents import config_files
from turnout.agents.fields import Document, get, items, mapping, text

ALLOW, ASK, DENY = "allow", "ask", "deny"
ON_THE_WEB = ("webfetch", "websearch")
_IN_VERSION_TWO = {"bash": "shell", "task": "subagent"}
_USUAL_NAMES = {new: old for old, new in _IN_VERSION_TWO.items()}
_USUAL_NAMES |= dict.fromkeys(["write", "patch", "apply_patch"], "edit")

Patterns = dict[str, str]  # one tool's rules in their order: the action for each pattern


class Rule(NamedTuple):
    tool: str  # it may have wildcards too
    pattern: str
    action: str

    @property
    def is_a_particular_question(self) -> bool:
        """Whether it asks about something that it names, such as `git push *`, and not about every edit or command."""
        return self.action == ASK and not (self.pattern == "*" and self.tool in ("*", "edit", "bash"))


class Theirs:
    """The rules in the user's settings."""

    def __init__(self, layers: Iterable[Document], *, are_merged: bool) -> None:
        """Version one merges its settings before it lists their rules. Version two joins the rules of each file."""
        self._layers = [config_files.merged(layers)] if are_merged else list(layers)
        self.for_all = [rule for layer in self._layers for rule in _rules_in(layer)]

    def of_agent(self, names: Iterable[str]) -> list[Rule]:
        return [rule for agent in self._definitions(names) for rule in _rules_in(agent)]

    def is_disabled(self, names: Iterable[str]) -> bool:
        return any(agent.get("disable") or agent.get("disabled") for agent in self._definitions(names))

    def _definitions(self, names: Iterable[str]) -> list[Document]:
        keys = [(section, name) for name in names for section in ("agent", "mode", "agents")]
        return [mapping(layer, *key) for layer in self._layers for key in keys]


def _rules_in(settings: Document) -> Iterator[Rule]:
    switches = {tool: ALLOW if is_on else DENY for tool, is_on in mapping(settings, "tools").items()}
    listed = [
        (text(each, "action"), {text(each, "resource"): get(each, "effect")}) for each in items(settings, "permissions")
    ]
    for tool, patterns in [*switches.items(), *_by_pattern(settings.get("permission")).items(), *listed]:
        for pattern, action in _by_pattern(patterns).items():
            if action in (ALLOW, ASK, DENY):
                yield Rule(_USUAL_NAMES.get(tool, str(tool)), str(pattern), action)


def _by_pattern(value: object) -> Document:
    return value if isinstance(value, dict) else {"*": value}


def forbids_every_edit(rules: Iterable[Rule]) -> bool:
    patterns = within(rules, "edit", {"*": ALLOW})
    return ALLOW not in patterns.values()


def within(theirs: Iterable[Rule], tool: str, ours: Patterns) -> Patterns:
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


def questions_denied(rules: Sequence[Rule], *, version_two: bool) -> Document:
    """Settings that, laid over these rules, turn their particular questions into denials."""
    if not any(rule.is_a_particular_question for rule in rules):
        return {}
    if version_two:
        # New rules go to the end of the list, so all are repeated, to keep the exceptions that follow a question.
        repeated = (rule._replace(action=DENY) if rule.is_a_particular_question else rule for rule in rules)
        return {
            "permissions": [
                {"action": _IN_VERSION_TWO.get(tool, tool), "resource": pattern, "effect": action}
                for tool, pattern, action in repeated
            ]
        }
    denials: dict[str, Patterns] = {}
    for rule in (each for each in rules if each.is_a_particular_question):
        denials.setdefault(rule.tool, {})[rule.pattern] = DENY
    # Some tools take no patterns, so `*` alone is written as a word, unless that would replace other patterns.
    with_patterns = {rule.tool for rule in rules if rule.pattern != "*"}
    return {"permission": {tool: each if tool in with_patterns else DENY for tool, each in denials.items()}}
