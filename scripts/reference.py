"""`make reference`: writes the manual's pages of commands and of policy keys, from click and from the schema."""

import inspect
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from turnout.cli.main import TOPICS, cli

REPOSITORY = Path(__file__).parents[1]
_GENERATED = "<!-- Written by `make reference`, from {}. Change that, and not this page. -->"
_SHARED_BY = 4  # an option that this many commands have is described once
_TYPES = {"string": "text", "integer": "whole number", "number": "number", "boolean": "`true`, `false`"}
_NAMED_TYPES = {"seconds": "seconds", "variable": "variable"}
# What a user puts for a key of their own, by the key above it.
_PLACEHOLDERS = {"roles": "ROLE", "role_model_policy": "ROLE", "env": "VARIABLE"}
_SECTIONS = ["provider_availability", "turnout.roles.ROLE", "turnout.adapters.ADAPTER", "turnout", ""]


def pages() -> dict[Path, str]:
    schema = json.loads((REPOSITORY / "schema/policy.schema.json").read_text())
    lines = {"commands.md": _commands(), "policy-keys.md": _policy_keys(schema)}
    return {REPOSITORY / "docs" / name: "\n".join(each).rstrip() + "\n" for name, each in lines.items()}


def _commands() -> Iterator[str]:
    topics = {topic: dict(each for name in names for each in _leaves(name)) for topic, names in TOPICS.items()}
    uses = Counter(row for commands in topics.values() for each in commands.values() for row in _options(each))
    shared = [row for row, number in uses.items() if number >= _SHARED_BY]
    yield from ("# Commands", "", _GENERATED.format("the commands' help"), "")
    yield from ("`turnout COMMAND --help` says the same, with examples. Several commands share these options:", "")
    yield from _table(["Option", "Meaning"], shared)
    described_at: dict[tuple[str, str], str] = dict.fromkeys(shared, "")
    for topic, commands in topics.items():
        yield from (f"## {topic}", "")
        for name, command in commands.items():
            arguments = command.collect_usage_pieces(click.Context(command))[1:]
            yield from (f"### `{' '.join(['turnout', name, *arguments])}`", "", _prose(command), "")
            options = _options(command)
            yield from _table(["Option", "Meaning"], [row for row in options if row not in described_at])
            yield from _known_options([(row[0], described_at[row]) for row in options if row in described_at])
            described_at = dict.fromkeys(options, name) | described_at


def _leaves(name: str) -> list[tuple[str, click.Command]]:
    command = cli.get_command(click.Context(cli), name)
    inner = getattr(command, "commands", None)
    return [(f"{name} {each}", inner[each]) for each in inner] if inner else [(name, command)]


def _prose(command: click.Command) -> str:
    text = inspect.cleandoc(command.help).partition("\b\nExample:")[0]
    return _marked_up(" ".join(text.replace("\b", "").split()))


def _options(command: click.Command) -> list[tuple[str, str]]:
    records = (
        each.get_help_record(click.Context(command)) for each in command.params if isinstance(each, click.Option)
    )
    return [
        (f"`{flags}`", _marked_up(re.sub(r"  \[\d+<=x.*", "", meaning))) for flags, meaning in filter(None, records)
    ]


def _known_options(known: list[tuple[str, str]]) -> Iterator[str]:
    """Each is given with the command that describes it, or with none if it is shared."""
    flags: dict[str, list[str]] = {}
    for text, command in known:
        flags.setdefault(command, []).append(f"`{re.search(r'--[a-z-]+', text)[0]}`")
    starts = {command: f"As for `{command}`:" if command else "Shared:" for command in flags}
    if flags:
        yield from (" ".join(f"{starts[command]} {', '.join(names)}." for command, names in flags.items()), "")


def _policy_keys(schema: dict) -> Iterator[str]:
    yield from ("# Policy keys", "", _GENERATED.format("schema/policy.schema.json"), "")
    yield from (schema["description"], "A name in capitals is yours to choose, and `[]` is each item of a list.", "")
    rows = dict(_keys(schema, schema["$defs"], ""))
    for section in _SECTIONS:
        start = section and f"{section}."
        own = {path.removeprefix(start): rows.pop(path) for path in list(rows) if path.startswith(start)}
        yield from (f"## `{section}`" if section else "## Other keys", "")
        yield from _table(["Key", "Value", "Default", "Meaning"], [(f"`{key}`", *row) for key, row in own.items()])


def _keys(node: dict, definitions: dict, path: str) -> Iterator[tuple[str, tuple[str, str, str]]]:
    """Every key below this node that takes a value or has something to say."""
    node = _resolved(node, definitions)
    for name, child in node.get("properties", {}).items():
        child, inner = _resolved(child, definitions), f"{path}.{name}".lstrip(".")
        below = list(_keys(child, definitions, inner))
        if inner not in _SECTIONS and (child.get("description") or not below):
            default = f"`{json.dumps(child['default']).strip(chr(34))}`" if "default" in child else ""
            default = "required" if name in node.get("required", ()) else default
            yield inner, (_value(child, definitions), default, _marked_up(child.get("description", "")))
        yield from below
    if isinstance(each := node.get("additionalProperties"), dict):
        yield from _keys(each, definitions, f"{path}.{_PLACEHOLDERS.get(path.rpartition('.')[2], 'ADAPTER')}")
    if "items" in node:
        yield from _keys(node["items"], definitions, f"{path}[]")


def _resolved(node: dict, definitions: dict) -> dict:
    if "$ref" not in node:
        return node
    name = node["$ref"].rpartition("/")[2]
    own = {key: value for key, value in node.items() if key != "$ref"}
    return _resolved(definitions[name], definitions) | {"name": name} | own


def _value(node: dict, definitions: dict) -> str:
    node = _resolved(node, definitions)
    if "enum" in node:
        return ", ".join(f"`{each}`" for each in node["enum"])
    if node.get("name") in _NAMED_TYPES:
        return _NAMED_TYPES[node["name"]]
    if "items" in node:
        return f"list of {_value(node['items'], definitions)}".removesuffix(" of map")
    if isinstance(each := node.get("additionalProperties"), dict):
        return f"map to {_value(each, definitions)}".removesuffix(" to map")
    kinds = [node["type"]] if isinstance(node["type"], str) else node["type"]
    return " or ".join(_TYPES.get(each, "map") for each in kinds if each != "null")


def _table(heading: list[str], rows: list[tuple[str, ...]]) -> Iterator[str]:
    if rows:
        yield from (f"| {' | '.join(heading)} |", "|---" * len(heading) + "|")
        yield from (f"| {' | '.join(cell.replace('|', chr(92) + '|') for cell in row)} |" for row in rows)
        yield ""


def _marked_up(text: str) -> str:
    """Flags become code, and what Markdown would take for its own stays text."""
    parts = text.split("`")
    parts[::2] = [re.sub(r"--[a-z][a-z-]*", r"`\g<0>`", re.sub(r"[*<$]", r"\\\g<0>", each)) for each in parts[::2]]
    return "`".join(parts)


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
