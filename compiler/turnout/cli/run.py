"""Running a task, with failover."""

import json
import os
import shlex
import stat
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from turnout.agents import registry
from turnout.attempt.context import Printed
from turnout.base import awake, places
from turnout.base.text import printable, quoted, shorten
from turnout.base.times import rfc3339_or_none
from turnout.cli import options, output, streams
from turnout.cli.progress import Progress
from turnout.cli.signals import stop_on_signals
from turnout.errors import ConfigError, PolicyError
from turnout.jobs import choice, run
from turnout.jobs.choice import GivenChain, Policy
from turnout.jobs.run import Countdown, Host
from turnout.jobs.terms import refuse_a_typo
from turnout.records.formats import attempt_document
from turnout.records.request import ON_DIRTY, Options, Request, Source, as_utf8
from turnout.records.results import Outcome, RunResult
from turnout.records.store import JobStore, finished
from turnout.routing import loading
from turnout.routing.dispatcher import Dispatcher
from turnout.routing.health import Health
from turnout.table.settings import DEFAULT_ROLE, PERMISSIONS

_LONGEST_PROMPT = 32 * 1024 * 1024
_SECONDS_FOR_STDIN = 3

_on_dirty = click.option(
    "--on-dirty",
    type=click.Choice(ON_DIRTY),
    help="If a failed attempt changed files: hand off (the default), or stop. `strict` also stops if it ran a command.",
)
_wait = click.option("--wait", type=options.duration, metavar="DURATION", help="When all are down, wait this long.")
_timeout = click.option("--timeout", type=options.duration, metavar="DURATION", help="The deadline. By default 6h.")
_budget = click.option("--budget-usd", type=float, metavar="USD", help="The most that the whole job may cost.")
_raw = click.option(
    "--raw",
    is_flag=True,
    help="Pass on each agent's own output, in place of the answer. A failover mixes the formats of several CLIs.",
)


def _command(text: str) -> list[str]:
    """Split as a shell would, though none is used. An empty text is no command."""
    lexer = shlex.shlex(text, punctuation_chars=True)
    lexer.commenters = ""
    if operator := next((word for word in lexer if not word.strip(lexer.punctuation_chars)), None):
        raise ValueError(f"no shell is used, so {operator} has no meaning. Put the commands in a script.")
    return shlex.split(text)


def _folder(text: str) -> Path:
    if not text:
        raise ValueError("it is empty, as from a variable that is not set.")
    return Path(text)


_permissions = click.option("--permissions", type=click.Choice(PERMISSIONS), help="Narrow the role's permissions.")
_instructions = click.option("--instructions", metavar="TEXT", help="Add to the role's instructions.")
_check = click.option(
    "--check", type=_command, metavar="COMMAND", help="Run this after an ok, in place of the role's check."
)
_output_schema = click.option(
    "--output-schema", metavar="FILE", help="The JSON Schema that the answer must fit, or the schema itself."
)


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
            example = f'turnout {self.name} {self.params[0].human_readable_name} -- "-PROMPT"'
            hint = f"If that is your prompt, put -- before it, after all options: {example}"
            raise click.UsageError(f"{shorten(error.format_message(), 200)}\n  {hint}", ctx) from None


def _only_a_dash(_: click.Context, __: click.Parameter, given: str | None) -> bool:
    if given not in (None, "-"):
        raise click.UsageError(f"Got an extra argument, {quoted(str(given))}. Put quotes around the whole prompt.")
    return given is not None


_dash = click.argument("dash", metavar="[-]", required=False, callback=_only_a_dash)


@click.command("run", cls=_TakesAPrompt)
@click.argument("role", required=False, shell_complete=options.complete_role)
@click.argument("prompt", required=False)
@_dash
@options.chain
@options.task_id
@click.option("--resume", is_flag=True, help="Go on with an unfinished job of this task id, prompt and folder.")
@click.option("--once", is_flag=True, help="As --resume, but if the task has already ended ok, only print its answer.")
@click.option("--cwd", type=_folder, metavar="DIR", help="The agent's folder. The policy is still found from here.")
@_on_dirty
@_wait
@_timeout
@_budget
@_permissions
@_instructions
@_check
@_output_schema
@_raw
@options.offline
@options.config
@options.as_json
def run_command(
    role: str | None,
    prompt: str | None,
    dash: bool,
    chain: str | None,
    task_id: str,
    resume: bool,
    once: bool,
    cwd: Path | None,
    on_dirty: str | None,
    wait: float | None,
    timeout: float | None,
    budget_usd: float | None,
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

    With --chain, no policy file is needed. ROLE may be left out unless the policy has several and no
    default. A lone argument is the prompt if it has a space in it, and else the role.

    The prompt is the argument, stdin, or the two joined. Beside an argument, stdin has 3 seconds to
    begin, unless a last argument of - says to wait. If the prompt starts with a dash, put -- before it.
    The answer goes to stdout, and progress to stderr.

    \b
    Example:
      turnout run --chain claude/opus,codex/MODEL "Fix the failing test"
      turnout run developer "Fix the failing test" --wait 2h
    """
    chosen = Options(on_dirty, permissions, instructions, check, _schema(output_schema), wait or 0, timeout, budget_usd)
    if (resume or once) and not task_id:
        flag = "--once" if once else "--resume"
        raise click.UsageError(f"{flag} needs --task-id. To go on with a job by its own id, use `turnout resume`.")
    given = choice.given(chain)
    policy = _policy(config, given, role if prompt in (None, "-") else prompt)
    lone_word = role if prompt is None and role else ""
    if prompt in (None, "-") and _is_a_prompt(role, policy):
        role, prompt, dash, lone_word = None, role, dash or prompt == "-", ""
    elif role is not None:
        _refuse_what_is_no_role(role, prompt or "", policy)
    role = _role(role, policy)
    source = policy.source(role, given)
    host = _host(source, timeout, offline, raw, as_json, policy)
    host.dispatcher.table.resolve(role)  # before waiting on stdin
    refuse_a_typo(host.dispatcher.table, role)
    if (text := _prompt(prompt, dash, host.countdown.must_end, lone_word)) is None:
        return _finish(host, _without_a_prompt(host), raw, as_json)
    if role != DEFAULT_ROLE and policy.path == policy.project and not permissions:
        output.progress(
            f"there is no policy file, so role {quoted(role)} has no settings, and its agent may edit files"
        )
    request = Request(role, text, Path(os.path.realpath(cwd or ".")), task_id, source, chosen)
    return _show(host, lambda host: run.start(host, request, or_resume=resume, once=once), task_id, raw, as_json)


@click.command("resume", cls=_TakesAPrompt)
@click.argument("name", metavar="JOB")
@click.argument("prompt", required=False)
@_dash
@_on_dirty
@_wait
@_timeout
@_budget
@_permissions
@_instructions
@_check
@_output_schema
@_raw
@options.offline
@options.config
@options.as_json
def resume_command(
    name: str,
    prompt: str | None,
    dash: bool,
    on_dirty: str | None,
    wait: float | None,
    timeout: float | None,
    budget_usd: float | None,
    permissions: str | None,
    instructions: str | None,
    check: list[str] | None,
    output_schema: str | None,
    raw: bool,
    offline: bool,
    config: Path | None,
    as_json: bool,
) -> int:
    """Go on with an unfinished job, or give any job another turn.

    JOB is a job's id, the start of one, or a task id. It goes on in its own folder and under its own
    policy file. A prompt is given as for `run`, but for an unfinished job stdin is read only beside
    an argument, which may be - alone.

    \b
    Example:
      turnout resume T-17 --wait 2h
      turnout resume T-17 "Now add tests"
    """
    chosen = Options(on_dirty, permissions, instructions, check, _schema(output_schema), wait or 0, timeout, budget_usd)
    record = JobStore(places.find_project(config)).read(name)
    source = run.own_source(record)
    # A table may be older than the policy beside it, which then still has a say.
    if config or source is None or (source.is_a_table and places.locate_config(None)):
        source = Source(Path(os.path.abspath(places.find_config(config))))
    host = _host(source, timeout, offline, raw, as_json)
    # In `while read job; do turnout resume $job; done`, stdin is not ours.
    if prompt is None and record.state != Outcome.OK:
        if streams.has_unread_input():
            output.progress("stdin is left unread. If it holds a prompt for another turn, add a last argument of -")
    elif prompt is None and not _has_a_prompt_on_stdin(host):
        raise finished(record.id)
    elif (prompt := _prompt(prompt, dash, host.countdown.must_end)) is None:
        return _finish(host, _without_a_prompt(host), raw, as_json)
    return _show(host, lambda host: run.resume(host, record, chosen, prompt), record.request.task_id, raw, as_json)


def _policy(config: Path | None, given: GivenChain | None, prompt: str | None) -> Policy:
    try:
        path = places.locate_config(config) if given else places.find_config(config)
    except PolicyError as missing:
        from turnout.cli import no_policy

        raise no_policy.with_the_line_to_type(missing, prompt) from None
    return Policy.at(path)


def _is_a_prompt(argument: str | None, policy: Policy) -> bool:
    """Whether a lone argument is. A role of the policy may have a space in its name."""
    if argument is None or argument.strip() in map(str.strip, policy.table.named_roles()):
        return False
    return argument == "-" or len(argument.split()) > 1


def _refuse_what_is_no_role(role: str, prompt: str, policy: Policy) -> None:
    """`default` would serve it, with a part of the prompt or of the chain lost. And a role goes into receipts."""
    if role.strip() in map(str.strip, policy.table.named_roles()):
        return
    adapter, slash, _ = role.partition("/")
    if slash and adapter in (*registry.NAMES, *policy.table.settings.adapters):
        raise click.UsageError(f"{quoted(role)} would be taken for the role. Put no space in the value of --chain.")
    if len(role.split()) > min(len(prompt.split()) or 1, 2):
        raise click.UsageError(
            f"{quoted(shorten(role, 60))} would be taken for the role, which comes first. Put quotes around the whole "
            "prompt.\n  If it is a role, name it in the policy."
        )


def _role(named: str | None, policy: Policy) -> str:
    if named is not None:
        policy.refuse_an_unknown(named)
        return named
    if (role := policy.usual_role()) is None:
        roles = shorten(", ".join(map(quoted, policy.table.named_roles())), 200)
        raise ConfigError(
            f'The policy has several roles and no "default", so name one: turnout run ROLE PROMPT\n  It has {roles}.'
        )
    return role


def _host(
    source: Source, timeout: float | None, offline: bool, raw: bool, as_json: bool, policy: Policy | None = None
) -> Host:
    """`policy` is that of the source, if it has been read already."""
    if raw and as_json:
        raise click.UsageError("--raw and --json both want stdout.")

    def opened(source: Source) -> Dispatcher:
        return Dispatcher(
            Health(*loading.opened(source.path, is_a_table=source.is_a_table, chain=source.chain), offline=offline)
        )

    if policy:
        dispatcher = Dispatcher(Health(policy.table_of(source), policy.project, offline=offline))
    else:
        dispatcher = opened(source)
    click.get_current_context().with_resource(awake.skipping_suspensions())
    countdown = Countdown(timeout or dispatcher.table.settings.run.timeout_seconds, stop_on_signals())
    output.never_outlast(countdown.must_end)
    return Host(source, dispatcher, opened, countdown)


def _show(host: Host, job: Callable[[Host], run.Events], task_id: str, raw: bool, as_json: bool) -> int:
    progress = Progress(task_id, raw=raw)
    with progress.live_line(), closing(job(host._replace(watch=progress.watch))) as events:
        while not isinstance(event := next(events), RunResult):
            progress.tell(event)
            if isinstance(event, Printed) and raw:
                _pass_on(event.chunk)
    code = _finish(host, event, raw, as_json)
    progress.sum_up(event)
    return code


def _finish(host: Host, result: RunResult, raw: bool, as_json: bool) -> int:
    stop = host.countdown.stop
    if as_json:
        output.print_json(_document(result))
    elif result.answer and not (raw and result.attempts):  # with no attempt, no agent has printed it
        # A pipe gets the answer as it is. A terminal gets no escape codes from a model.
        output.write((printable(result.answer, keep="\n\t") if sys.stdout.isatty() else result.answer) + "\n")
    if result.error:
        output.remark(f"turnout: {result.error}")
        if result.job_id and host.dispatcher.table.settings.jobs.keep_days:
            more = " --budget-usd USD" if result.outcome == Outcome.OVER_BUDGET else ""
            output.progress(f"see `turnout show {result.job_id}`, or go on with `turnout resume {result.job_id}{more}`")
    if output.results.was_cut:
        output.progress("stdout was not being read, so the output is incomplete.")
        result = replace(result, outcome=_cut_short(host)) if result.ok else result
    return 128 + stop.signal if stop.signal and result.outcome == Outcome.INTERRUPTED else result.exit_code


def _cut_short(host: Host) -> str:
    return str(Outcome.INTERRUPTED if host.countdown.stop.signal else Outcome.DEADLINE)


def _without_a_prompt(host: Host) -> RunResult:
    return RunResult(_cut_short(host), "", (), "Stopped waiting for the end of the prompt on stdin.")


def _has_a_prompt_on_stdin(host: Host) -> bool:
    has_begun = not sys.stdin.isatty() and streams.has_input_within(_SECONDS_FOR_STDIN, host.countdown.must_end)
    return has_begun and streams.has_unread_input()


def _prompt(argument: str | None, must_wait: bool, must_end: Callable[[], bool], lone_word: str = "") -> str | None:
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
        is_piped_by_hand = os.isatty(2) and stat.S_ISFIFO(os.fstat(0).st_mode)  # programs often close an empty pipe
        if len(parts) > 1 and not data and (must_wait or is_piped_by_hand):
            output.progress("stdin was empty, so the prompt is the argument alone")
    else:  # many programs leave their children's stdin open, and never write to it
        output.progress(
            f"nothing came on stdin in {_SECONDS_FOR_STDIN} seconds, so the job goes on without. "
            "To wait for it, add a last argument of -. To skip this wait, add </dev/null"
        )
    if not (prompt := "\n\n".join(filter(str.strip, parts))):
        hint = f"\n  {quoted(lone_word)} was taken for the role. A prompt of one word needs a role before it."
        raise click.UsageError(f"There is no prompt. Give it as an argument, or on stdin.{hint if lone_word else ''}")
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
