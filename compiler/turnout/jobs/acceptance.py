"""Whether an agent's `ok` is accepted: its answer fits the role's schema, and the role's check passes."""

import codecs
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from turnout.attempt.job import Job
from turnout.base import awake, secrets
from turnout.base.checkouts import counterpart
from turnout.base.process import Child
from turnout.health.checks import find_program
from turnout.jobs.json_answer import last_json
from turnout.jobs.results import Check

_OUTPUT_SHOWN = 6000
_MOST_PROBLEMS = 10


class Acceptance(NamedTuple):
    answer: str
    output: Any = None  # the parsed answer, if the role has a schema and the answer fits it
    check: Check | None = None
    can_be_mended: bool = True  # by the agent

    @property
    def passed(self) -> bool:
        return self.check is None or self.check.passed


def examine(job: Job, answer: str, deadline: float) -> Acceptance:
    """`deadline` is on the clock of `awake`."""
    found = Acceptance(answer)
    if isinstance(job.role.output_schema, Mapping):
        found = _against_schema(answer, job.role.output_schema, job.environ)
    if job.role.check and found.passed:
        job.on_progress(f"checking: {' '.join(job.role.check)}")
        program, *arguments = job.role.check
        if "/" in program and not os.path.exists(job.folder / program):  # the job may have begun in a subfolder
            of_the_project = counterpart(job.project, job.folder) / program
            program = str(of_the_project) if os.path.exists(of_the_project) else program
        is_there = "/" in program or bool(find_program(program, job.environ.get("PATH", os.defpath)))
        found = found._replace(check=_run(job, [program, *arguments], deadline), can_be_mended=is_there)
    return found


def _against_schema(answer: str, schema: Mapping[str, Any], environ: Mapping[str, str]) -> Acceptance:
    from turnout.policy import output_schema  # jsonschema is slow to import

    try:
        text, value = last_json(answer)
    except ValueError:
        return Acceptance(answer, check=Check(None, False, None, "The answer is not JSON."))
    if problems := output_schema.problems(schema, value):
        output = secrets.redact("\n".join(problems[:_MOST_PROBLEMS]), environ)[:_OUTPUT_SHOWN]
        return Acceptance(answer, check=Check(None, False, None, output))
    return Acceptance(text.strip(), value, Check(None, True, None, ""))


def _run(job: Job, argv: Sequence[str], deadline: float) -> Check:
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

    with child:
        while (code := child.exit_code) is None and not job.stop.signal and awake.now() < deadline:
            keep(child.read(0.1))
        keep(child.drain())
        child.end(job.stop.signal or signal.SIGTERM)
    return Check(tuple(argv), code == 0, code, secrets.redact(end, job.environ)[-_OUTPUT_SHOWN:].strip())
