"""Holding an agent's answer to the role's schema, and its work to the role's check."""

import codecs
import json
import os
import signal
import sys
from collections.abc import Iterator, Mapping

from turnout.attempt.context import Context, Notice
from turnout.base import awake
from turnout.base.process import STDOUT, Child
from turnout.health.checks import find_program
from turnout.jobs.protected import program_of
from turnout.records.record import Checking, Event, Examined
from turnout.records.results import Check

_OUTPUT_KEPT = 24_000  # more than the record keeps, so that no secret is cut in two
_SECONDS_FOR_A_SCHEMA = 60
_JUDGE = "import sys; sys.path[:] = sys.argv[1:]; from turnout.jobs.json_answer import main; main()"


def examine(context: Context, answer: str, deadline: float) -> Iterator[Event]:
    """The last event is `Examined`. `deadline` is on the clock of `awake`."""
    role, found = context.role, Examined(answer)
    if isinstance(role.output_schema, Mapping):
        found = _against_schema(context, answer, deadline)
    if not role.check or found.was_cut_short or (found.check and not found.check.passed):
        yield found
        return
    yield Notice(f"checking: {' '.join(role.check)}")
    argv = program_of(role.check[0], context.folder, context.project), *role.check[1:]
    try:
        child = Child(argv, {**context.environ, "PWD": str(context.folder)}, context.folder, b"")
    except (OSError, ValueError) as error:
        check = Check(argv, False, 127, f"{argv[0]} did not start: {getattr(error, 'strerror', error)}")
        is_there = "/" in argv[0] or find_program(argv[0], context.environ.get("PATH", os.defpath))
        yield found._replace(check=check, can_be_mended=bool(is_there))
        return
    decoder, end = codecs.getincrementaldecoder("utf-8")("replace"), ""
    with child:
        yield Checking(child.mark)
        for _, chunk in _output(child, context, deadline):
            end = (end + decoder.decode(chunk))[-_OUTPUT_KEPT:]
        code = child.exit_code
        child.end(context.stop.signal or signal.SIGTERM)
    yield found._replace(check=Check(argv, code == 0, code, end.strip()), was_cut_short=code is None)


def _against_schema(context: Context, answer: str, deadline: float) -> Examined:
    """In a process of its own, since nothing else can end a `pattern` that backtracks."""

    def failed(why: str) -> Examined:
        return Examined(answer, Check(None, False, None, why))

    argv = [sys.executable, "-P", "-c", _JUDGE, *map(str, sys.path)]
    try:
        child = Child(argv, os.environ, context.project, json.dumps([context.role.output_schema, answer]).encode())
    except (OSError, ValueError) as error:
        return failed(f"Python did not start, to check the answer: {error}")._replace(can_be_mended=False)
    with child:
        output = _output(child, context, min(deadline, awake.now() + _SECONDS_FOR_A_SCHEMA))
        printed, code = b"".join(chunk for stream, chunk in output if stream == STDOUT), child.exit_code
    if code is None and (context.stop.signal or awake.now() >= deadline):
        return Examined(answer, was_cut_short=True)
    if code != 0:
        how = f"exit code {code}" if code else f"over {_SECONDS_FOR_A_SCHEMA} seconds. A `pattern` may be backtracking"
        return failed(f"The answer could not be checked against the schema: {how}.")
    text, problems = json.loads(printed)
    return failed("\n".join(problems)) if problems else Examined(text, Check(None, True, None, ""), json.loads(text))


def _output(child: Child, context: Context, deadline: float) -> Iterator[tuple[str, bytes]]:
    """What it prints until it exits, or the deadline or a signal comes."""
    while child.exit_code is None and not context.stop.signal and awake.now() < deadline:
        yield from child.read(0.1)
    yield from child.drain()
