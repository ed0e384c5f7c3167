"""Compiles a policy's bytes into its table. All compiling goes through here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from turnout.base import secrets
from turnout.errors import PolicyError, Problem
from turnout.policy import checks, limits, role_checks, role_equipment, role_fit, shape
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
    passed_over: Sequence[Problem] = ()  # warnings of the elements that jobs in the project would skip


def compile_policy(data: bytes, file: str, project: Path | None = None) -> Compiled:
    """Raises PolicyError with every problem of the file. Never runs a program that the policy names.

    Given the project's folder, it also checks the files, servers and folders that roles name, which no table holds.
    """
    if len(data) > MAX_BYTES:
        fix = "Move what is not routing into another file."
        raise PolicyError([Problem(file, None, "the file is larger than the limit of 2 MiB.", fix)])
    source = Source(data, file)
    if refusal := checks.too_many_rows(source):
        raise PolicyError([refusal])
    in_files = role_checks.unusable_schema_files(source, project) if project else ()
    _refuse(
        file,
        chain(source.problems, shape.problems(source), checks.problems(source), role_checks.problems(source), in_files),
    )
    document = expand(source.data)
    table = codec.from_document(document)
    _refuse(file, chain(role_fit.findings(source, table, "error"), limits.problems(source, table)))
    errors, passed_over = role_equipment.findings(source, table, project) if project else ([], [])
    _refuse(file, errors)
    return Compiled(source, document, table, passed_over)


def _refuse(file: str, all_problems: Iterable[Problem]) -> None:
    if found := list(islice(all_problems, MAX_PROBLEMS)):
        found = [
            replace(each, message=secrets.redact(each.message, {}), fix=secrets.redact(each.fix, {})) for each in found
        ]
        problems = sorted(dict.fromkeys(found), key=lambda problem: problem.line or 0)
        if len(found) == MAX_PROBLEMS:
            problems.append(Problem(file, None, f"stopped after {MAX_PROBLEMS} problems.", "Fix these first."))
        raise PolicyError(problems)
