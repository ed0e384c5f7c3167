"""The one way from a policy's bytes to its table."""

from dataclasses import dataclass, replace
from itertools import chain, islice

from turnout.base import secrets
from turnout.errors import PolicyError, Problem
from turnout.policy import checks, shape
from turnout.policy.expand import expand
from turnout.policy.file import MAX_BYTES
from turnout.policy.source import Source
from turnout.table import codec
from turnout.table.model import Table

MAX_PROBLEMS = 500


@dataclass(frozen=True)
class Compiled:
    source: Source
    document: codec.Document
    table: Table


def compile_policy(data: bytes, file: str) -> Compiled:
    """Raises PolicyError with every problem of the file. Never runs a program that the policy names."""
    if len(data) > MAX_BYTES:
        fix = "Move what is not routing into another file."
        raise PolicyError([Problem(file, None, "the file is larger than the limit of 2 MiB.", fix)])
    source = Source(data, file)
    if refusal := checks.too_many_rows(source):
        raise PolicyError([refusal])
    found = list(islice(chain(source.problems, shape.problems(source), checks.problems(source)), MAX_PROBLEMS))
    if found:
        found = [replace(each, message=secrets.redact(each.message, {})) for each in found]
        problems = sorted(dict.fromkeys(found), key=lambda problem: problem.line or 0)
        if len(found) == MAX_PROBLEMS:
            problems.append(Problem(file, None, f"stopped after {MAX_PROBLEMS} problems.", "Fix these first."))
        raise PolicyError(problems)
    document = expand(source.data)
    return Compiled(source, document, codec.from_document(document))
