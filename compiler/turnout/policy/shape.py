"""The JSON Schema decides what is valid. This module only rewords its errors, and adds a fix to each."""

import json
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from turnout.base.text import closest, printable, quoted, shorten, suggest
from turnout.errors import Problem
from turnout.policy import role_checks
from turnout.policy.paths import ROLE_SETTINGS, ROLES, Where, describe, flow_text
from turnout.policy.source import Source
from turnout.table.model import LEVELS

_TYPE_NAMES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "object": "a mapping",
    "array": "a list",
}


def schema_text() -> str:
    return files("turnout.schema").joinpath("policy.schema.json").read_text(encoding="utf-8")


@cache
def _validator() -> Draft202012Validator:
    return Draft202012Validator(json.loads(schema_text()))


def problems(source: Source) -> Iterator[Problem]:
    for error in _validator().iter_errors(source.data):
        where: Where = tuple(error.absolute_path)
        if "then" in error.absolute_schema_path and where[:2] == ROLES:
            yield from _below_floor(source, where)
        elif error.validator == "additionalProperties":
            yield from _unknown_keys(source, where, error)
        elif error.validator == "required":
            yield from _missing_keys(source, where, error)
        else:
            what, fix = _wrong_value(source, where, error)
            yield source.problem(where, f"{describe(where)} {what}.", fix)


def _below_floor(source: Source, where: Where) -> Iterator[Problem]:
    role = source.data["provider_availability"]["roles"][where[2]]
    element = role["chain"][where[4]]
    level = element.get("conformance", "basic")
    if level not in LEVELS:
        return  # reported as a misspelling
    name = printable(shorten(f"{element.get('adapter')}/{element.get('model')}", 120))
    verdict, fix = "is", "Use a stronger model, or lower conformance_floor."
    if "conformance" not in element:
        verdict, fix = ("declares no conformance, so it is", "Declare its conformance, or lower conformance_floor.")
    message = f'{describe(where[:5])} ({name}) {verdict} "{level}", below the floor "{role["conformance_floor"]}".'
    yield source.problem(where, message, fix)


def _unknown_keys(source: Source, where: Where, error: Any) -> Iterator[Problem]:
    known = error.schema["properties"]
    for key in error.instance:
        if key not in known:
            fix = "Put a space after the colon." if key.partition(":")[0] in known else suggest(key, known)
            fix = _belongs_elsewhere(where, key) or fix
            yield source.problem((*where, key), f"{describe(where)}: unknown key {quoted(key)}.", fix)


def _belongs_elsewhere(where: Where, key: str) -> str | None:
    """The fix for a key that belongs in the other of a role's two sections, which are easily mixed up."""
    schema: Any = _validator().schema
    for here, there, definition in ((ROLES, ROLE_SETTINGS, "role_settings"), (ROLE_SETTINGS, ROLES, "role")):
        if where[:-1] == here and key in schema["$defs"][definition]["properties"]:
            return f"Move it to {printable(shorten('.'.join(map(str, (*there, where[2]))), 200))}."
    return None


def _missing_keys(source: Source, where: Where, error: Any) -> Iterator[Problem]:
    known = error.schema.get("properties", error.validator_value)
    misspelt = {closest(key, known) for key in error.instance if key not in known and "properties" in error.schema}
    for key in error.validator_value:
        if key not in error.instance and key not in misspelt:
            yield source.problem(where, f'{describe(where)} has no "{key}".', f"Add `{key}:`.")


def _wrong_value(source: Source, where: Where, error: ValidationError) -> tuple[str, str]:
    rule: Any = error.validator_value
    value: Any = error.instance
    schema: Any = error.schema
    match error.validator:
        case "type":
            return _wrong_type(source, where, value, [rule] if isinstance(rule, str) else rule)
        case "enum" if isinstance(value, str):
            return f"cannot be {quoted(value)}", suggest(value, rule)
        case "enum":
            return f"cannot be {_kind_of(value)}", f"Choose from: {', '.join(rule)}."
        case "minItems":
            return "is empty", "List at least one entry."
        case "maxItems" | "maxProperties":
            return f"has {len(value)} entries, over the limit of {rule}", "Shorten it."
        case "minimum" | "exclusiveMinimum" | "maximum":
            bound = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most"}[error.validator]
            return f"is {shorten(source.spelling(where), 30)}", f"Make it {bound} {rule}."
        case "maxLength":
            return f"has {len(value)} characters, over the limit of {rule}", "Shorten it."
    fix = f"Write {schema['title']}."
    if "propertyNames" in error.schema_path:
        return f"has the unusable key {quoted(value)}", fix
    return "is not usable" if value.strip() else "is blank", fix


def _wrong_type(source: Source, where: Where, value: object, types: list[str]) -> tuple[str, str]:
    wanted = _TYPE_NAMES[types[0]]
    if value is None:
        return "is empty (null)", f"Give it a value: {wanted}."
    if "string" in types and not isinstance(value, dict | list):
        typed = source.spelling(where)
        if "env" in where:  # it may be a secret
            return f"is {_kind_of(value)}, not text", "Put it in quotes."
        return (
            f"is {shorten(typed, 40)}, which YAML reads as {_kind_of(value)}",
            f"Put it in quotes: {quoted(typed)}.",
        )
    if "string" in types and value == {"model": None}:
        return "is {model}, which YAML reads as a mapping", 'Put it in quotes: "{model}".'
    if isinstance(value, str) and where[:2] == ROLES and where[3:4] == ("chain",) and len(where) <= 5:
        return f"is text, not {wanted}", _as_elements(value, is_whole=len(where) == 4)
    if "array" in types and isinstance(value, str) and (fix := role_checks.as_a_list(where, value)):
        return "is one string, not a list", fix
    hint = {"array": ", such as [a, b]", "object": " of `key: value` pairs"}.get(types[0], "")
    if isinstance(value, str) and not hint:
        hint = ", such as 0.1 for 10%" if value.endswith("%") else ", with no quotes"
    return f"is {_kind_of(value)}, not {wanted}", f"Write {wanted}{hint}."


def _as_elements(text: str, *, is_whole: bool) -> str:
    named = [each.strip().partition("/") for each in shorten(text, 300).split(",") if each.strip()]
    written = ", ".join(
        f"{{adapter: {flow_text(adapter.strip())}, model: {flow_text(model.strip() or 'MODEL')}}}"
        for adapter, _, model in named or [("ADAPTER", "", "")]
    )
    return printable(f"In a policy, write {f'chain: [{written}]' if is_whole else written}")


def _kind_of(value: object) -> str:
    kinds = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list", dict: "a mapping"}
    return "empty" if value is None else kinds.get(type(value), "a date")
