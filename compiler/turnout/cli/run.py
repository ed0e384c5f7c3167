"""Running a task, with failover."""

import json
import os
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from turnout.attempt.context import Notice, Printed
from turnout.base import awake, places
from turnout.base.text import printable, quoted, shorten
from turnout.base.times import rfc3339, rfc3339_or_none
from turnout.cli import options, output, streams
from turnout.cli.signals import stop_on_signals
from turnout.jobs import run
from turnout.jobs.run import Countdown, Host
from turnout.jobs.terms import refuse_a_typo
from turnout.records.formats import attempt_document
from turnout.records.request import ON_DIRTY, Options, Request, Source, as_utf8
from turnout.records.results import Outcome, RunResult
from turnout.records.store import JobStore
from turnout.routing import loading
from turnout.routing.dispatcher import Dispatcher
from turnout.routing.health import Health
from turnout.table.settings import PERMISSIONS

_LONGEST_PROMPT = 32 * 1024 * 1024
_SECONDS_FOR_STDIN = 3

_on_dirty = click.option(
    "--on-dirty",
    type=click.Choice(ON_DIRTY),
    help="If a failed attempt changed files: hand off (the default), or stop. `strict` also stops if it ran a command.",
)
_wait = click.option("--wait", type=options.duration, metavar="DURATION", help="When all are down, wait this long.")
_timeout = click.option("--timeout", type=options.duration, metavar="DURATION", help="The deadline. By default 6h.")
_raw = click.option("--raw", is_flag=True, help="Pass on the agent's own output as it comes, in place of the answer.")


def _command(text: str) -> list[str]:
    """Split as a shell would, though none is used. An empty text is no command."""
    lexer = shlex.shlex(text, punctuation_chars=True)
    lexer.commenters = ""
    if operator := next((word for word in lexer if not word.strip(lexer.punctuation_chars)), None):
        raise ValueError(f"no shell is used, so {operator} has no meaning. Put the commands in a script.")
    return shlex.split(text)


def _schema(given: str | None) -> dict[str, Any] | str | None:
    if given is None or not given.lstrip().startswith("{"):
        return given
    try:
        return dict(json.loads(given))
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"--output-schema is not valid JSON: {error}.") from None


class _TakesAPrompt(click.Command):
    """A prompt that starts with a dash, as a Markdown list does, is taken for an option. This says what to do."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = list(args)  # the parser empties its list
        try:
            return super().parse_args(ctx, args)
        except (click.NoSuchOption, click.BadOptionUsage) as error:
            is_a_sentence = any(each.startswith(error.option_name) and len(each.split()) > 1 for each in given)
            is_unlike_any_option = isinstance(error, click.NoSuchOption) and not error.possibilities
            if not (is_a_sentence or is_unlike_any_option):
                raise
            hint = 'If that is your prompt, put -- before it, after all options: turnout run ROLE -- "-PROMPT"'
            raise click.UsageError(f"{shorten(error.format_message(), 200)}\n  {hint}", ctx) from None


@click.command("run", cls=_TakesAPrompt)
@click.argument("role", shell_complete=options.complete_role)
@click.argument("prompt", required=False)
@click.argument("dash", metavar="[-]", required=False)
@options.task_id
@click.option("--resume", is_flag=True, help="Go on with an unfinished job of this task id, prompt and folder.")
@_on_dirty
@_wait
@_timeout
@click.option("--permissions", type=click.Choice(PERMISSIONS), help="Narrow the role's permissions.")
@click.option("--instructions", metavar="TEXT", help="Add to the role's instructions.")
@click.option("--check", type=_command, metavar="COMMAND", help="Run this after an ok, in place of the role's check.")
@click.option("--output-schema", metavar="FILE", help="The JSON Schema that the answer must fit, or the schema itself.")
@_raw
@options.offline
@options.config
@options.as_json
def run_command(
    role: str,
    prompt: str | None,
    dash: str | None,
    task_id: str,
    resume: bool,
    on_dirty: str | None,
    wait: float | None,
    timeout: float | None,
    permissions: str | None,
    instructions: str | None,
    check: list[str] | None,
    output_schema: str | None,
    raw: bool,
    offline: bool,
    config: Path | None,
    as_json: bool,
) -> int:
    """Run a role's agent, and fail over when its provider does.

    The prompt is the argument, stdin, or the two joined. Beside an argument, stdin has 3 seconds to
    begin, unless a last argument of - says to wait. If the prompt starts with a dash, put -- before it.
    The answer goes to stdout, and progress to stderr.

    \b
    Example:
      turnout run developer "Fix the failing test" --wait 2h
    """
    chosen = Options(on_dirty, permissions, instructions, check, _schema(output_schema), wait or 0, timeout)
    if dash not in (None, "-"):
        raise click.UsageError(f"Got an extra argument, {quoted(str(dash))}. Put quotes around the whole prompt.")
    if resume and not task_id:
        raise click.UsageError("--resume needs --task-id. To go on with a job by its own id, use `turnout resume`.")
    source = Source(Path(os.path.abspath(places.find_config(config))))
    host = _host(source, timeout, offline, raw, as_json)
    host.dispatcher.table.resolve(role)  # before waiting on stdin
    refuse_a_typo(host.dispatcher.table, role)
    if (text := _prompt(prompt, dash is not None, host.countdown.must_end)) is None:
        result = RunResult(_cut_short(host), "", (), "Stopped waiting for the end of the prompt on stdin.")
    else:
        request = Request(role, text, Path.cwd(), task_id, source, chosen)
        result = _show(run.start(host, request, or_resume=resume), task_id, raw)
    return _finish(host, result, raw, as_json)


@click.command("resume")
@click.argument("name", metavar="JOB")
@_on_dirty
@_wait
@_timeout
@_raw
@options.offline
@options.config
@options.as_json
def resume_command(
    name: str,
    on_dirty: str | None,
    wait: float | None,
    timeout: float | None,
    raw: bool,
    offline: bool,
    config: Path | None,
    as_json: bool,
) -> int:
    """Go on with an unfinished job, in its own folder and under its own policy file.

    JOB is a job's id, the start of one, or a task id.

    \b
    Example:
      turnout resume T-17 --wait 2h
    """
    chosen = Options(on_dirty, wait=wait or 0, timeout=timeout)
    record = JobStore(places.find_project(config)).read(name)
    source = run.own_source(record)
    # A table may be older than the policy beside it, which then still has a say.
    if config or source is None or (source.is_a_table and places.locate_config(None)):
        source = Source(Path(os.path.abspath(places.find_config(config))))
    host = _host(source, timeout, offline, raw, as_json)
    result = _show(run.resume(host, record, chosen), record.request.task_id, raw)
    return _finish(host, result, raw, as_json)


def _host(source: Source, timeout: float | None, offline: bool, raw: bool, as_json: bool) -> Host:
    if raw and as_json:
        raise click.UsageError("--raw and --json both want stdout.")

    def opened(source: Source) -> Dispatcher:
        return Dispatcher(Health(*loading.opened(source.path, is_a_table=source.is_a_table), offline=offline))

    dispatcher = opened(source)
    click.get_current_context().with_resource(awake.skipping_suspensions())
    countdown = Countdown(timeout or dispatcher.table.settings.run.timeout_seconds, stop_on_signals())
    output.never_outlast(countdown.must_end)
    return Host(source, dispatcher, opened, countdown)


def _show(events: run.Events, task_id: str, raw: bool) -> RunResult:
    """Off a terminal each line has the time and the task id, as a log is read hours later and may mix several jobs."""
    task, is_a_log = f"[{task_id}] " if task_id else "", not os.isatty(2)
    with closing(events):
        while not isinstance(event := next(events), RunResult):
            if isinstance(event, Notice):
                output.progress(f"{rfc3339(time.time())} {task}{event.text}" if is_a_log else event.text)
            elif isinstance(event, Printed) and raw:
                _pass_on(event.chunk)
    return event


def _finish(host: Host, result: RunResult, raw: bool, as_json: bool) -> int:
    stop = host.countdown.stop
    if as_json:
        output.print_json(_document(result))
    elif result.answer and not raw:
        # A pipe gets the answer as it is. A terminal gets no escape codes from a model.
        output.write((printable(result.answer, keep="\n\t") if sys.stdout.isatty() else result.answer) + "\n")
    if result.error:
        output.remark(f"turnout: {result.error}")
        if result.job_id and host.dispatcher.table.settings.jobs.keep_days:
            output.progress(f"see `turnout show {result.job_id}`, or go on with `turnout resume {result.job_id}`")
    if output.results.was_cut:
        output.progress("stdout was not being read, so the output is incomplete.")
        result = replace(result, outcome=_cut_short(host)) if result.ok else result
    return 128 + stop.signal if stop.signal and result.outcome == Outcome.INTERRUPTED else result.exit_code


def _cut_short(host: Host) -> str:
    return str(Outcome.INTERRUPTED if host.countdown.stop.signal else Outcome.DEADLINE)


def _prompt(argument: str | None, must_wait: bool, must_end: Callable[[], bool]) -> str | None:
    """The argument, then stdin. None if a signal or the deadline comes while we wait for stdin."""
    parts = [] if argument in (None, "-") else [as_utf8(str(argument), "The prompt")]
    if sys.stdin.isatty():
        pass
    elif must_wait or not parts or streams.has_input_within(_SECONDS_FOR_STDIN, must_end):
        if (data := streams.read_input(_LONGEST_PROMPT + 1, must_end)) is None:
            return None
        if len(data) > _LONGEST_PROMPT:
            raise click.UsageError("The prompt is longer than the limit of 32 MiB.")
        parts.append(as_utf8(data.decode("utf-8-sig", errors="surrogateescape"), "The prompt on stdin"))
        if must_wait and len(parts) > 1 and not data:
            output.progress("stdin was empty, so the prompt is the argument alone")
    else:  # many programs leave their children's stdin open, and never write to it
        output.progress(
            f"nothing came on stdin in {_SECONDS_FOR_STDIN} seconds, so the job goes on without. "
            "To wait for it, add a last argument of -. To skip this wait, add </dev/null"
        )
    if not (prompt := "\n\n".join(filter(str.strip, parts))):
        raise click.UsageError("There is no prompt. Give it as an argument, or on stdin.")
    return prompt


def _pass_on(chunk: bytes) -> None:
    """For --raw. If our reader stalls, the agent waits, as in any pipe. A signal or the deadline still ends the job."""
    try:
        output.results.send(chunk)
    except OSError as error:
        output.progress(f"cannot pass on the output ({error.strerror}). The job goes on without.")


def _document(result: RunResult) -> dict[str, object]:
    return {
        "ok": result.ok,
        **asdict(replace(result, output=None)),
        "output": result.output,
        "attempts": list(map(attempt_document, result.attempts)),
        "retry_at": rfc3339_or_none(result.retry_at),
    }
