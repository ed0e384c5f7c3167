"""Checks that the JSON Schema cannot express. They run on invalid files too, so that every problem shows at once."""

import math
import re
from collections.abc import Iterator

from turnout.agents.adapters import Adapters, lineage
from turnout.base import secrets
from turnout.base.text import printable, quoted, suggest
from turnout.errors import Problem
from turnout.policy.paths import ADAPTERS, ROLE_SETTINGS, ROLES, Where, describe, list_at, mapping_at
from turnout.policy.source import Source

MAX_CHAIN = 12
MAX_ROWS = 262_144
_LABEL_AND_VALUE = re.compile(r"(?<!\S)(--[\w-]{1,60}(?= [^-])|[\w-]{1,60}(?==))[= ](\S+)")
_CURL_PASSWORD = re.compile(r"\bcurl\b.{0,500}? (?:-u|--user)[= ][^\s:]{0,200}:(\S+)")
_VARIABLE = re.compile(r"\$\{\w+\}|^[\"']?\$[A-Z_]+[\"']?$")  # Turnout's ${NAME}, or a shell's $NAME
# Signs that a value is not a real secret. `^\d+/` is a port and a path with an @, which only look like a password.
_PLACEHOLDER = re.compile(r"example|your|xxx|\.\.\.|[<*{\[]|^\d+/", re.I)


def too_many_rows(source: Source) -> Problem | None:
    lengths = [len(list_at(role, "chain")) for role in mapping_at(source.data, *ROLES).values()]
    rows = sum(1 << length for length in lengths if length <= MAX_CHAIN)
    if rows <= MAX_ROWS:
        return None
    message = f"the table would have {rows:,} rows, over the limit of {MAX_ROWS:,}."
    return source.problem(ROLES, message, "Shorten the longest chains: each element doubles a role's rows.")


def problems(source: Source) -> Iterator[Problem]:
    yield from _repeated_elements(source)
    yield from _broken_inheritance(source)
    yield from _broken_patterns(source)
    yield from _unusable_settings(source, ("turnout",), source.data.get("turnout"))


def _repeated_elements(source: Source) -> Iterator[Problem]:
    for role, entry in mapping_at(source.data, *ROLES).items():
        first_seen: dict[tuple[str, str], int] = {}
        for position, element in enumerate(list_at(entry, "chain")):
            adapter, model = (mapping_at(element).get(key) for key in ("adapter", "model"))
            if not (isinstance(adapter, str) and isinstance(model, str)):
                continue
            first = first_seen.setdefault((adapter.strip(), model.strip()), position)
            if first != position:
                where, name = (*ROLES, role, "chain", position), printable(f"{adapter}/{model}")
                message = f"{describe(where)} ({name}) is a duplicate of position {first}."
                yield source.problem(where, message, "Remove it: an element listed twice falls twice.")


def _broken_inheritance(source: Source) -> Iterator[Problem]:
    entries = mapping_at(source.data, *ADAPTERS)
    parents = {name: mapping_at(entry).get("extends") for name, entry in entries.items()}
    declared = {name: {"extends": parent} if isinstance(parent, str) else {} for name, parent in parents.items()}
    known = Adapters(declared).known_names()
    for name, entry in declared.items():
        where = (*ADAPTERS, name, "extends")
        if entry and entry["extends"] not in known:
            message = f"adapter {quoted(name)} extends {quoted(entry['extends'])}, which is not defined."
            yield source.problem(where, message, suggest(entry["extends"], set(known) - {name}))
        elif entry and parents.get(lineage(name, declared)[-1]) == name:
            fix = "Break the loop. To adjust a built-in adapter, leave `extends` out."
            yield source.problem(where, f"adapter {quoted(name)} extends itself.", fix)


def _broken_patterns(source: Source) -> Iterator[Problem]:
    for name, entry in mapping_at(source.data, *ADAPTERS).items():
        for index, rule in enumerate(list_at(entry, "failures")):
            where = (*ADAPTERS, name, "failures", index, "match")
            try:
                re.compile(str(mapping_at(rule).get("match")))
            except (re.error, RecursionError, OverflowError) as error:
                message = f"{describe(where)} is not a regular expression: {error}."
                yield source.problem(where, message, "Put a backslash before ( [ * + ? to match them as text.")


def _unusable_settings(source: Source, where: Where, value: object, label: str = "") -> Iterator[Problem]:
    """Finds literal secrets and NaN at any depth. `label` is the value's variable name, or the flag before it."""
    is_prose = where[:2] == ROLE_SETTINGS and where[3:4] in (("instructions",), ("output_schema",))
    is_in_an_adapter = where[:2] == ADAPTERS
    if isinstance(value, dict):
        is_env = is_in_an_adapter and where[3:] == ("env",)
        for key, item in value.items():
            yield from _unusable_settings(source, (*where, key), item, key if is_env else "")
    elif isinstance(value, list):
        for index, (before, item) in enumerate(zip(["", *value], value, strict=False)):
            flag = before if isinstance(before, str) and before.startswith("--") else ""
            yield from _unusable_settings(source, (*where, index), item, flag)
        if not is_prose and _any_literal(_CURL_PASSWORD.findall(" ".join(map(str, value)))):
            yield _literal_secret(source, where)
    elif is_prose:
        if isinstance(value, str) and _prose_holds_a_secret(value):
            yield _literal_secret(source, where)
    elif isinstance(value, float) and math.isnan(value):
        yield source.problem(where, f"{describe(where)} is not a number.", "Write a number.")
    elif (
        isinstance(value, str)
        and not (is_in_an_adapter and where[3:4] == ("failures",))
        and _is_literal_secret(label, value)
    ):
        yield _literal_secret(source, where)


def _literal_secret(source: Source, where: Where) -> Problem:
    message = f"{describe(where)} holds a literal password or key, which would be committed with the table."
    return source.problem(where, message, 'Keep it in the environment. In env and state.url, write "${NAME}".')


def _is_literal_secret(label: str, value: str) -> bool:
    labelled = [(label, value), *(match.groups() for match in _LABEL_AND_VALUE.finditer(value))]
    candidates = [text for name, text in labelled if secrets.names_a_secret(name)]
    for pattern in (secrets.KEY_SHAPE, secrets.URL_PASSWORD, secrets.BEARER):
        candidates += [match[match.lastindex or 0] for match in re.finditer(pattern, value)]
    return _any_literal(candidates)


def _prose_holds_a_secret(text: str) -> bool:
    """Prose may mention bearer tokens or `?key=value`, so only a long value with letters and digits counts."""
    for pattern, shortest in ((secrets.KEY_SHAPE, 16), (secrets.URL_PASSWORD, 7), (secrets.BEARER, 16)):
        values = [match[match.lastindex or 0] for match in re.finditer(pattern, text)]
        mixed = [each for each in values if re.search(r"\d", each) and re.search("[A-Za-z]", each)]
        if _any_literal([each for each in mixed if len(each) >= shortest and not _PLACEHOLDER.search(each)]):
            return True
    return False


def _any_literal(candidates: list[str]) -> bool:
    return any(each and not _VARIABLE.search(each) for each in candidates)
