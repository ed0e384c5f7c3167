"""Finding the JSON in an agent's answer, and judging it. Models often put it in a code block, or after a sentence."""

import json
import math
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from turnout.policy.output_schema import Schema, canonical, problems

_FENCE = r"(?m)^ {0,3}```[\w ]{0,20}\r?$"
_MAY_START_JSON = r"(?m)(?:^|(?<=[.:!] ))[{\[]"
_OPENS_AN_OBJECT = r'[\[\s]*\{\s*"'
_MOST_STARTS = 50
_MOST_PROBLEMS = 10
_DEEPEST = 100


class _Unusable(ValueError):
    """JSON that parses, but that Turnout does not pass on."""


def main() -> None:
    """A job runs this in a process of its own, with the arguments of `judge` on stdin."""
    json.dump(judge(*json.load(sys.stdin)), sys.stdout)


def judge(schema: Schema, answer: str) -> tuple[str, list[str]]:
    """The answer's JSON as text, and what is wrong with it."""
    try:
        text, value = last_json(answer)
    except _Unusable as error:
        return "", [f"The answer {error}."]
    except ValueError:
        return "", ["The answer is not JSON."]
    if found := problems(schema, value):
        return "", found[:_MOST_PROBLEMS]
    if text != answer and _has_a_rival(schema, answer, text, value):
        return "", ["The answer holds two different results, and either may be meant. Give only one."]
    return text.strip(), []


def _has_a_rival(schema: Schema, answer: str, text: str, value: Any) -> bool:
    """Whether the answer has another value that fits, or goes on to give one of this value's keys another word."""
    before, _, after = answer.rpartition(text)
    others = [*_values_in(before), *_values_in(after)]
    if any(canonical(each) != canonical(value) and not problems(schema, each) for each in others):
        return True
    words = {key: each for key, each in value.items() if isinstance(each, str)} if isinstance(value, dict) else {}
    said = re.findall(r"""(\w+)["']?: *["']?(\w+)""", after)
    return any(key in words and not words[key].startswith(word) for key, word in said)


def _values_in(prose: str) -> Iterator[Any]:
    """Each object or list that is not a part of another, and each other value that has a line to itself."""
    reached = 0
    for start in (each.start() for each in re.finditer(r'(?m)[{\[]|^(?:"[^"\n]*"|[\w.-]+)\r?$', prose)):
        if start >= reached:
            with suppress(ValueError, RecursionError):
                reached = json.JSONDecoder().raw_decode(prose, start)[1]
                yield _parsed(prose[start:reached])


def last_json(answer: str) -> tuple[str, Any]:
    """The last JSON in the answer, as text and as a value. Raises ValueError if there is none, or if it is broken.

    An earlier one is never taken in its place, as that may be a draft or a quotation.
    """
    with suppress(json.JSONDecodeError):
        return answer, _parsed(answer)
    parts = re.split(_FENCE, answer)
    for text in (*_at_the_end(parts[-1].rstrip().removesuffix(".")), *reversed(parts[1:-1:2])):
        try:
            return text, _parsed(text)
        except ValueError:
            if re.match(_OPENS_AN_OBJECT, text):
                raise
    raise ValueError("there is no JSON")


def _at_the_end(prose: str) -> Iterator[str]:
    """The JSON, whole or cut off, that runs to the end of the prose. With words after it, it may be just an example."""
    reached = 0
    for start in islice((each.start() for each in re.finditer(_MAY_START_JSON, prose)), _MOST_STARTS):
        if start < reached:  # it is inside an earlier value
            continue
        try:
            reached = json.JSONDecoder().raw_decode(prose, start)[1]
        except json.JSONDecodeError as error:
            reached = error.pos
        except RecursionError:
            return
        if reached == len(prose):
            yield prose[start:]


def _parsed(text: str) -> Any:
    too_deep = _Unusable(f"is nested deeper than the limit of {_DEEPEST} levels")
    try:
        value = json.loads(text, parse_constant=_finite, parse_float=_finite, object_pairs_hook=_unambiguous)
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(_DEEPEST):
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [item for each in nested for item in each]):
            return value
    raise too_deep


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs) and any(found[key] != value for key, value in pairs):
        raise _Unusable("gives one key two different values")
    return found


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not JSON")
    return number
