"""Whether an agent's `ok` is accepted: its answer fits the role's schema, and the role's check passes."""

import codecs
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from turnout.attempt.context import Job
from turnout.base import awake
from turnout.base.process import STDOUT, Child
from turnout.health.checks import find_program
from turnout.jobs.protected import program_of
from turnout.records.results import Check
from turnout.records.writer import JobWriter

_OUTPUT_SHOWN = 6000
_SECONDS_FOR_A_SCHEMA = 60
_JUDGE = "import sys; sys.path[:] = sys.argv[1:]; from turnout.jobs.json_answer import main; main()"


class Acceptance(NamedTuple):
    answer: str
    output: Any = None  # the parsed answer, if the role has a schema and the answer fits it
    check: Check | None = None
    can_be_mended: bool = True  # by the agent
    was_cut_short: bool = False  # by the deadline or a signal

    @property
    def passed(self) -> bool:
        return not self.was_cut_short and (self.check is None or self.check.passed)


def examine(job: Job, record: JobWriter, answer: str, deadline: float) -> Acceptance:
    """`deadline` is on the clock of `awake`."""
    found = Acceptance(answer)
    if isinstance(job.role.output_schema, Mapping):
        found = _against_schema(job, record, answer, deadline)
    if job.role.check and found.passed:
        job.on_progress(f"checking: {' '.join(job.role.check)}")
        program, *arguments = job.role.check
        program = program_of(program, job.folder, job.project)
        is_there = "/" in program or bool(find_program(program, job.environ.get("PATH", os.defpath)))
        check = _run(job, record, [program, *arguments], deadline)
        found = found._replace(check=check, can_be_mended=is_there, was_cut_short=check.exit_code is None)
    return found


def _against_schema(job: Job, record: JobWriter, answer: str, deadline: float) -> Acceptance:
    """In a process of its own, since nothing else can end a `pattern` that backtracks."""
    question, printed = json.dumps([job.role.output_schema, answer]).encode(), bytearray()

    def keep(chunks: Iterator[tuple[str, bytes]]) -> None:
        printed.extend(b"".join(chunk for stream, chunk in chunks if stream == STDOUT))

    def failed(why: str) -> Acceptance:
        return Acceptance(answer, check=Check(None, False, None, record.redact(why)[:_OUTPUT_SHOWN]))

    try:
        child = Child([sys.executable, "-P", "-c", _JUDGE, *map(str, sys.path)], os.environ, job.project, question)
    except (OSError, ValueError) as error:
        return failed(f"Python did not start, to check the answer: {error}")._replace(can_be_mended=False)
    code = _follow(child, job, min(deadline, awake.now() + _SECONDS_FOR_A_SCHEMA), keep)
    if code is None and (job.stop.signal or awake.now() >= deadline):
        return Acceptance(answer, was_cut_short=True)
    if code != 0:
        how = f"exit code {code}" if code else f"over {_SECONDS_FOR_A_SCHEMA} seconds. A `pattern` may be backtracking"
        return failed(f"The answer could not be checked against the schema: {how}.")
    text, problems = json.loads(printed)
    if problems:
        return failed("\n".join(problems))
    return Acceptance(text, json.loads(text), Check(None, True, None, ""))


def _run(job: Job, record: JobWriter, argv: Sequence[str], deadline: float) -> Check:
    """Run the check. Its exit code is None if the deadline or a signal ended it."""
    try:
        child = Child(argv, {**job.environ, "PWD": str(job.folder)}, job.folder, b"")
    except (OSError, ValueError) as error:
        return Check(tuple(argv), False, 127, f"{argv[0]} did not start: {getattr(error, 'strerror', error)}")
    decoder, end = codecs.getincrementaldecoder("utf-8")("replace"), ""

    def keep(chunks: Iterator[tuple[str, bytes]]) -> None:
        nonlocal end
        for _, chunk in chunks:
            end = (end + decoder.decode(chunk))[-2 * _OUTPUT_SHOWN :]  # more, so that no secret is cut in two

    record.note_process(child.mark)
    code = _follow(child, job, deadline, keep)
    record.note({"mark": None})
    return Check(tuple(argv), code == 0, code, record.redact(end)[-_OUTPUT_SHOWN:].strip())


def _follow(child: Child, job: Job, deadline: float, keep: Callable[[Iterator[tuple[str, bytes]]], None]) -> int | None:
    """The exit code, or None if the deadline or a signal came first."""
    with child:
        while (code := child.exit_code) is None and not job.stop.signal and awake.now() < deadline:
            keep(child.read(0.1))
        keep(child.drain())
        child.end(job.stop.signal or signal.SIGTERM)
    return code
