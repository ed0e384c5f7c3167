"""Reads Turnout's sections of the policy file into JSON values, and remembers the line of each."""

from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from turnout.base.text import closest, quoted
from turnout.errors import PolicyError, Problem
from turnout.policy import yaml_tree
from turnout.policy.paths import ROLES, Where
from turnout.policy.yaml_tree import Node
from turnout.table.settings import PERMISSIONS

SECTIONS = {
    "provider_availability": {"roles", "probe_ttl_minutes", "probes_enabled"},
    "turnout": {"adapters", "audit", "state", "notify", "run", "roles"},
    "role_model_policy": {"default"},
}
ADAPTERS_LIMITS = ("daily_usd", "max_jobs", "last_resort")
_FIXED_KEYS = ("cli", "provider", "model")
_SET_ASIDE = ("x-", ".", "_")  # how people name a top-level key that no tool is to read

_TAG = "tag:yaml.org,2002:"
_MEANINGS = {"bool": "true or false", "int": "a number", "float": "a number", "timestamp": "a date", "null": "null"}
_constructor = yaml.constructor.SafeConstructor()
_SCALARS = {_TAG + name: _constructor.yaml_constructors[_TAG + name] for name in (*_MEANINGS, "str")}


class Source:
    """A parsed policy file: `data` has Turnout's sections, and `problems` the mistakes found in reading them.

    Other tools' sections are never converted, so their YAML tags and their mistakes cause no error.
    """

    def __init__(self, data: bytes, file: str) -> None:
        self.file = file
        self.problems: list[Problem] = []
        self.data: dict[str, Any] = {}
        self.pinned: dict[str, str] = {}  # the top-level `cli` and `model`
        self._places: dict[Where, tuple[int, Node]] = {}
        self._foreign: list[tuple[Node, Node]] = []
        if root := yaml_tree.parse(data, file):
            self._read_top_level(root)

    def problem(self, where: Sequence[str | int], message: str, fix: str) -> Problem:
        return Problem(self.file, self.line(where), message, fix)

    def line(self, where: Sequence[str | int]) -> int:
        """The line of a key. If the file lacks the key, the line of its nearest parent."""
        place = tuple(where)
        while place and place not in self._places:
            place = place[:-1]
        return self._places[place][0] if place else 1

    def spelling(self, where: Sequence[str | int]) -> str:
        """A scalar as it was typed: `5.10`, where the value is 5.1."""
        return self._places[tuple(where)][1].text

    def stray_roles(self) -> list[Node]:
        """Top-level keys that look like a misplaced role: they hold a chain that no YAML alias brings into use."""
        used = {node for _, node in self._places.values()}
        return [
            key
            for key, value in self._foreign
            for name, chain in (value.pairs() if value.kind == "mapping" else ())
            if name.text == "chain" and chain not in used and _has_grandchild(chain, "adapter")
        ]

    def stray_permissions(self) -> list[Node]:
        """Top-level keys that look like misplaced role settings: they hold `permissions` that no YAML alias uses."""
        used = {node for _, node in self._places.values()}
        return [
            key
            for key, value in self._foreign
            if any(
                name.text == "permissions" and level.text in PERMISSIONS and level not in used
                for role in (value.children if key.text == "roles" else [value])
                for name, level in (role.pairs() if role.kind == "mapping" else ())
            )
        ]

    def stray_limits(self) -> Iterator[tuple[Node, Node]]:
        """Each top-level key that is ignored though it holds a limit on spend or jobs, with that limit's key."""
        used = {node for _, node in self._places.values()}
        for key, value in self._foreign:
            is_ours = key.text in ("roles", "adapters")
            entries = [each for _, each in value.pairs()] if is_ours and value.kind == "mapping" else []
            for name, limit in [(key, value), *(pair for x in entries if x.kind == "mapping" for pair in x.pairs())]:
                is_a_budget = name.text == "budget" and any(each.text in ("usd", "tokens") for each in limit.children)
                if (is_a_budget or name.text in ADAPTERS_LIMITS) and limit not in used:  # Bernstein has a `budget` too
                    yield key, name

    def _report(self, node: Node, message: str, fix: str) -> None:
        self.problems.append(Problem(self.file, node.line, message, fix))

    def _read_top_level(self, root: Node) -> None:
        if root.kind != "mapping":
            message, fix = ("the file is not a mapping of keys to values.", "Start with `provider_availability:`.")
            raise PolicyError([Problem(self.file, root.line, message, fix)])
        entries = self._entries(root, (), only=[*SECTIONS, "cli", "model"])
        self.pinned = self._as_typed(entries, (), ["cli", "model"])
        ours = [*SECTIONS, "cli", "model"] if "role_model_policy" in entries else SECTIONS
        for name, (key, value) in entries.items():
            if name in ours:
                self.data[name] = self._convert(value, (name,), key.line)
            elif name.startswith("\N{NO-BREAK SPACE}"):
                self._report(key, "this line is indented with no-break spaces.", "Replace them with ordinary ones.")
            elif meant := _misspelt_section(name, value, present=list(entries)):
                self._report(key, f"unknown top-level key {quoted(name)}.", f'Did you mean "{meant}"?')
            elif (
                name == "roles"
                and _has_grandchild(value, "chain")
                and not _has_roles(entries.get("provider_availability"))
            ):
                self._report(key, '"roles" is at the top level.', "Indent it under `provider_availability:`.")
            elif not name.startswith(_SET_ASIDE):
                self._foreign.append((key, value))

    def _convert(self, node: Node, where: Where, line: int) -> Any:
        self._places[where] = line, node
        if node.kind == "scalar":
            return self._scalar(node)
        if node.kind == "sequence":
            return [self._convert(item, (*where, index), item.line) for index, item in enumerate(node.children)]
        # An entry of role_model_policy has many more keys, all of them Bernstein's.
        only = _FIXED_KEYS if len(where) == 2 and where[0] == "role_model_policy" else None
        entries = self._entries(node, where, only)
        mapping = {
            name: self._convert(value, (*where, name), key.line)
            for name, (key, value) in entries.items()
            if only is None or name in only
        }
        return mapping | (self._as_typed(entries, where, ["effort"]) if only else {})

    def _as_typed(self, entries: dict[str, tuple[Node, Node]], where: Where, names: list[str]) -> dict[str, str]:
        """The text of these keys, as typed. They are Bernstein's, so a bad value is never reported as a mistake."""
        found = {name: entries[name] for name in names if name in entries}
        self._places |= {(*where, name): (key.line, value) for name, (key, value) in found.items()}
        return {name: value.text for name, (_, value) in found.items() if value.text and value.tag != _TAG + "null"}

    def _scalar(self, node: Node) -> Any:
        try:
            return _SCALARS[node.tag](_constructor, yaml.ScalarNode(node.tag, node.text))
        except (LookupError, ValueError, AttributeError, OverflowError):
            tag = node.tag.replace(_TAG, "!!")
            self._report(node, f"this value cannot be read as {tag}.", "Write it in quotes, with no tag.")
            return node.text

    def _entries(self, node: Node, where: Where, only: Sequence[str] | None) -> dict[str, tuple[Node, Node]]:
        """A mapping's keys after `<<` merges. Mistakes are reported for the keys in `only`, or for all."""
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        noun = "role" if where == ROLES else "key"
        for key, value in node.pairs():
            if key.tag == _TAG + "merge":
                merged |= self._merged(value, where, only)
                continue
            if only is None:
                self._check_key(key, noun)
            if key.text in own and (only is None or key.text in only):
                first = own[key.text][0].line
                message = f"{noun} {quoted(key.text)} is defined twice (first on line {first})."
                self._report(key, message, "Keep one: the second would silently replace the first.")
            own.setdefault(key.text, (key, value))
        return merged | own

    def _merged(self, value: Node, where: Where, only: Sequence[str] | None) -> dict[str, tuple[Node, Node]]:
        entries: dict[str, tuple[Node, Node]] = {}
        for parent in value.children if value.kind == "sequence" else [value]:
            if parent.kind == "mapping":
                entries = self._entries(parent, where, only) | entries
            else:
                self._report(parent, "`<<` can only merge mappings.", "Point it at the anchor of a mapping.")
        return entries

    def _check_key(self, key: Node, noun: str) -> None:
        if key.kind != "scalar":
            self._report(key, f"this {noun} is a {key.kind}, not a name.", "Write a name before the colon.")
        elif meaning := _MEANINGS.get(key.tag.removeprefix(_TAG)):
            message = f"YAML reads the {noun} {quoted(key.text)} as {meaning}, not as a name."
            self._report(key, message, f"Put it in quotes: {quoted(key.text)}.")


class WholeFile(Source):
    """A YAML file that is ours from top to bottom, read with the same limits and checks as a policy."""

    value: Any = None

    def _read_top_level(self, root: Node) -> None:
        self.value = self._convert(root, ("",), root.line)


def _misspelt_section(name: str, value: Node, present: list[str]) -> str | None:
    """The section that `name` is probably a typo of, if any.

    A similar name may be another tool's (`burnout:`), so it must be very close or hold that section's keys.
    """
    meant = closest(name, [section for section in SECTIONS if section not in present], cutoff=0.75)
    if meant is None or name.startswith(_SET_ASIDE):
        return None
    holds_our_keys = value.kind == "mapping" and any(key.text in SECTIONS[meant] for key, _ in value.pairs())
    return meant if holds_our_keys or closest(name, [meant], cutoff=0.95) else None


def _has_grandchild(node: Node, text: str) -> bool:
    return any(each.text == text for child in node.children for each in child.children)


def _has_roles(section: tuple[Node, Node] | None) -> bool:
    return section is not None and any(each.text == "roles" for each in section[1].children)
