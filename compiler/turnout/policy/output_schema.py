"""Loads a role's `output_schema`, checks that it is usable, and checks an answer against it."""

import json
import math
import os
import re
from collections.abc import Hashable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import extend, validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from turnout.base.text import printable, quoted, shorten
from turnout.errors import ConfigError, PolicyError
from turnout.policy.paths import Where
from turnout.policy.source import WholeFile

MAX_BYTES = 256 * 1024
MAX_DEPTH = 48
MAX_PROBLEMS = 20

Schema = Mapping[str, Any]
_NOTHING_TO_FETCH: Registry[Any] = Registry()  # left to itself, jsonschema would download a remote `$ref`


class Fault(NamedTuple):
    """Something wrong with a schema itself. `where` starts at the schema's root."""

    where: Where
    message: str
    fix: str


def load(value: Schema | str | os.PathLike[str], project: Path) -> Schema:
    """Reads and checks a schema, or raises ConfigError. A relative path starts at `project`."""
    if isinstance(value, Mapping):
        schema, name = dict(value), "The output schema"
    else:
        path = project / os.path.expanduser(value)
        name = f"The output schema {printable(shorten(str(path), 300))}"
        schema = _parse(_read(path, name), name, is_json=path.suffix.lower() == ".json")
    if fault := next(faults(schema), None):
        place = f", at {_dotted(fault.where)}," if fault.where else ""
        raise ConfigError(f"{name}{place} {fault.message}.\n  {fault.fix}")
    return schema


def problems(schema: Schema, value: object) -> list[str]:
    """How a parsed answer misses a schema from `load`, in sentences that a model can act on. Empty if it fits."""
    dialect = extend(_dialect(schema), {"uniqueItems": _unique_items})  # type: ignore[no-untyped-call]
    validator = dialect(schema, registry=_NOTHING_TO_FETCH)
    try:
        errors = [best_match([each]) for each in islice(validator.iter_errors(value), MAX_PROBLEMS)]
        return [printable(f"{shorten(each.json_path, 200)}: {_without_middle(each.message)}") for each in errors]
    except RecursionError:
        return ["$: it is nested too deeply to check, or the schema refers to itself without end"]
    except (Unresolvable, re.error, ArithmeticError, ValueError) as error:
        return [printable(f"$: it cannot be checked against the schema: {shorten(str(error), 200)}")]


def canonical(value: object) -> Hashable:
    """Equal for two values just when JSON Schema takes them for equal: 1 is 1.0, but is not true."""
    if isinstance(value, dict):
        return frozenset((key, canonical(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(canonical, value))
    return (bool, value) if isinstance(value, bool) else value


def _unique_items(_validator: object, is_wanted: bool, value: object, _schema: object) -> Iterator[ValidationError]:
    """jsonschema compares every pair of objects, which takes minutes for some thousands."""
    if is_wanted and isinstance(value, list) and len(set(map(canonical, value))) < len(value):
        yield ValidationError("it has the same item twice")


def faults(schema: Schema) -> Iterator[Fault]:
    if found := list(islice(_not_json(schema, ()), MAX_PROBLEMS)):
        yield from found
    elif len(json.dumps(schema)) > MAX_BYTES:
        yield Fault((), "is larger than the limit of 256 KiB", "Shorten it.")
    else:
        try:
            _dialect(schema).check_schema(schema)
        except SchemaError as error:
            message = f"is not valid JSON Schema: {printable(_without_middle(error.message))}"
            yield Fault(tuple(error.absolute_path), message, _fix_for(error))
        except (RecursionError, OverflowError):
            yield Fault((), "has a pattern that is too large to compile", "Simplify it.")
        else:
            yield from _unusable_parts(schema)


def _fix_for(error: SchemaError) -> str:
    if error.validator == "format":
        return "Write a regular expression that Python's `re` accepts."
    if error.instance is None or isinstance(error.instance, bool):
        return "Check the keyword's value. In YAML, put quotes around null, yes, no, on and off to keep them as text."
    if error.absolute_path and error.absolute_path[-1] == "type":
        return "Choose from: object, array, string, number, integer, boolean, null."
    return "Correct the keyword's value. A number takes no quotes."


def _dialect(schema: Schema) -> Any:
    try:
        return validator_for({"$schema": str(schema.get("$schema"))}, default=Draft202012Validator)
    except ValueError:  # not even a URL
        return Draft202012Validator


def _not_json(value: object, where: Where) -> Iterator[Fault]:
    if len(where) > MAX_DEPTH:
        yield Fault((), f"is nested deeper than the limit of {MAX_DEPTH} levels", "Flatten it with $defs.")
    elif isinstance(value, dict) and all(isinstance(key, str) for key in value):
        for key, item in value.items():
            yield from _not_json(item, (*where, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _not_json(item, (*where, index))
    elif not (isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value))):
        yield Fault(
            where,
            f"is {printable(shorten(str(value), 40))}, which JSON cannot hold",
            "Write a finite number, or text in quotes.",
        )


def _unusable_parts(schema: Schema) -> Iterator[Fault]:
    """Faults that the meta-schema allows, and that would otherwise show only after an agent had done its work."""
    dialect = _dialect(schema)
    if schema and not any(key in dialect.VALIDATORS for key in schema):
        fix = "Describe the answer, as in {type: object, required: [verdict]}. An example of it is not a schema."
        yield Fault((), "has no keyword of JSON Schema, so any answer would pass", fix)
    root = specification_with(dialect.ID_OF(dialect.META_SCHEMA)).create_resource(schema)
    waiting = [(root, _NOTHING_TO_FETCH.resolver_with_root(root))]
    while waiting:
        part, resolver = waiting.pop()
        if not isinstance(part.contents, dict):
            continue
        for reference in filter(None, map(part.contents.get, ("$ref", "$dynamicRef"))):
            try:
                if resolver.lookup(reference).contents is part.contents:
                    yield Fault((), f"has a $ref to itself, {quoted(reference)}", "Point it at another part.")
            except (Unresolvable, ValueError, TypeError, AttributeError):
                fix = "Turnout fetches no other file or address. Put the part under $defs, and write #/$defs/NAME."
                yield Fault((), f"refers to {quoted(str(reference))}, which is not in it", fix)
        choices = part.contents.get("enum", ())
        if part.contents.get("type") == "string" and any(isinstance(each, bool) for each in choices):
            fix = "YAML reads yes, no, on and off as true or false. Put them in quotes."
            yield Fault((), "has true or false in an enum of strings", fix)
        try:
            waiting += [(each, resolver.in_subresource(each)) for each in part.subresources()]
        except (ValueError, TypeError, AttributeError):
            yield Fault((), "has an $id or a part that cannot be read", "Remove the $id, or update the $schema.")


def _read(path: Path, name: str) -> bytes:
    try:
        with open(path, "rb", opener=_without_waiting_for_a_writer) as file:
            os.set_blocking(file.fileno(), True)
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "that is not a usable path"
        raise ConfigError(f"{name} cannot be read: {cause}.\n  Give the path of a JSON or YAML file.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{name} is larger than the limit of 256 KiB.\n  Shorten it.")
    return data


def _without_waiting_for_a_writer(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def _parse(data: bytes, name: str, *, is_json: bool) -> dict[str, Any]:
    try:
        schema = json.loads(data)
    except (ValueError, RecursionError) as error:
        if is_json and data.strip():
            cause = f"line {error.lineno}: {error.msg}" if isinstance(error, json.JSONDecodeError) else "not readable"
            fix = "Save it as UTF-8, with no comments, no Markdown fence and no comma before a closing bracket."
            raise ConfigError(f"{name} is not valid JSON ({cause}).\n  {fix}") from None
        schema = _parse_yaml(data, name)
    if not isinstance(schema, dict):
        what = "is empty" if schema is None else "is not a mapping of keywords"
        raise ConfigError(f'{name} {what}.\n  Write a JSON Schema, such as {{"type": "object"}}.')
    return schema


def _parse_yaml(data: bytes, name: str) -> Any:
    try:
        file = WholeFile(data, name)
        if not file.problems:
            return file.value
        problem = file.problems[0]
    except PolicyError as error:
        problem = error.problems[0]
    raise ConfigError(f"{name}, line {problem.line}: {problem.message}\n  {problem.fix}")


def _dotted(where: Where) -> str:
    return printable(shorten(".".join(map(str, where)), 200))


def _without_middle(message: str) -> str:
    """Shortens a message in the middle, as jsonschema quotes the whole value first and says what is wrong last."""
    return message if len(message) <= 400 else f"{message[:150]} ... {message[-245:]}"
