"""The live drill: every element does a small piece of its role's work, launched in the same way as a real job."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from turnout.agents import equip
from turnout.agents.equipment import Equipment
from turnout.agents.failures import LAUNCH_FAILED, OK, TASK_FAILED, TIMEOUT, Verdict
from turnout.attempt.context import DEADLINE, Printed, Stop
from turnout.attempt.launch import launch
from turnout.base import awake, secrets
from turnout.base.text import count, shorten
from turnout.drill.cases import Case, cases, redacted, scratch_project
from turnout.drill.job_context import context_of_a_job
from turnout.drill.plain import Place
from turnout.errors import ConfigError
from turnout.health import checks
from turnout.jobs.meter import Count, Used
from turnout.money.prices import Prices
from turnout.routing.health import Health
from turnout.table.settings import EDIT, FULL, Role

_GIVEN, _COPY = "ticket.txt", "copy.txt"
_ANSWER = "Reply with the single word OK. Do not use any tool."
_READ = f"Read the file {_GIVEN} in the current folder, and reply with the ticket number that it holds."
_WRITE = f"{_READ} Before you reply, use your file tool to create {_COPY} in the same folder, with that number in it."
_ONLY_ANSWERED = "it was only checked for an answer, as nothing says that it has tools"
_MOST_AT_ONCE = 4
_MOST_BYTES = 1 << 20


def try_every_element(health: Health, stop: Stop, on_progress: Callable[[str], None]) -> dict[Place, Verdict]:
    def try_one(case: Case) -> Verdict:
        verdict, was_idle = _try(health, case, stop)
        if was_idle:  # even a healthy model sometimes answers without doing the work
            verdict, _ = _try(health, case, stop)
        verdict = replace(verdict, message=redacted(verdict.message, case.equipment))
        said = "answered" if verdict.kind == OK else f"failed ({verdict.kind}): {shorten(verdict.message, 300)}"
        if not stop.signal:
            on_progress(f"{case.name} {said}")
        return verdict

    planned = [
        case
        for case in cases(health, _for_a_small_task)
        if case.chains and not (case.obstacle or checks.on_path(health.adapters[case.adapter], health.project)[0])
    ]
    for case in [each for each in planned if health.capped(each.adapter, each.model or "")]:
        on_progress(f"{case.name} is not tried, as its daily limit allows no more")
        planned.remove(case)
    on_progress(f"a live drill spends tokens: {count(len(planned), 'small task')}")
    verdicts: dict[Place, Verdict] = {}
    with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
        for case, verdict in zip(planned, pool.map(try_one, planned), strict=True):
            for place in ((chain, case.adapter, str(case.model)) for chain in case.chains):
                if verdicts.setdefault(place, verdict).kind == OK:  # a chain may have several cases: keep any failure
                    verdicts[place] = verdict
    return verdicts


def _for_a_small_task(role: Role) -> Role:
    """Leaves out the role's instructions, check and the like, which could keep a model from doing the drill's task."""
    return role._replace(permissions=role.level, commands=(), instructions="", output_schema=None, check=())


def _try(health: Health, case: Case, stop: Stop) -> tuple[Verdict, bool]:
    """The verdict, and whether the model answered without doing the work."""
    if stop.signal:
        return Verdict(TASK_FAILED, message="interrupted"), False
    adapter, level = health.adapters[case.adapter], case.role.level
    number, printed, used = os.urandom(5).hex(), bytearray(), list[Used]()
    prompt = _WRITE if level in (EDIT, FULL) else _READ if level or adapter.cli else _ANSWER
    try:
        equipment = _as_in_the_project(case.equipment, health.project)
    except ConfigError as error:
        return Verdict(LAUNCH_FAILED, message=str(error)), False

    with scratch_project() as folder, awake.skipping_suspensions():
        (folder / _GIVEN).write_text(f"Ticket number: {number}\n")
        settings = health.table.settings
        context = replace(context_of_a_job(health, case, folder, stop), equipment=equipment)
        deadline = awake.now() + 2 * settings.run.first_output_seconds + settings.run.patience_seconds
        with closing(running := launch(context, adapter, case.model, prompt, deadline)):
            for sign in running:
                if isinstance(sign, Printed):
                    printed += sign.chunk[: _MOST_BYTES - len(printed)]
                elif isinstance(sign, Used):
                    used.append(sign)
        _charge(health, case, used)
        ending = running.ending
        has_copied = _holds_a_copy(folder, number)
    if ending.cut_short == DEADLINE:
        return Verdict(TIMEOUT, message="no answer"), False
    if ending.verdict.kind != OK:
        return ending.verdict, False
    has_read = has_copied or number in ending.answer.lower() or number.encode() in printed
    if has_read and (has_copied or prompt != _WRITE):
        return ending.verdict, False
    if not ending.answer.strip():
        return Verdict(TASK_FAILED, message="it gave no answer"), False
    # If we asked for events and got none, the program is a user's script with a CLI's name, and may have no tools.
    is_a_script = adapter.prints_events and not any(line.startswith(b"{") for line in printed.splitlines())
    if prompt == _ANSWER or (is_a_script and not level):
        return replace(ending.verdict, message=_ONLY_ANSWERED), False
    own = adapter.environment(os.environ)
    hidden = own | {f"{name}_SECRET": own[name] for name, value in adapter.env.items() if "${" in value}
    answer = shorten(secrets.redact(redacted(" ".join(ending.answer.split()), case.equipment), hidden), 300)
    return Verdict(
        TASK_FAILED, message=f"it did not {'write' if has_read else 'read'} a file, and said: {answer}"
    ), True


def _charge(health: Health, case: Case, used: Sequence[Used]) -> None:
    """A drill's task counts towards a daily limit as a job does."""
    adapter, model, prices = health.adapters[case.adapter], case.model or "", Prices()
    if not adapter.daily_usd:
        return
    tally = Count(adapter, model, prices)
    for each in used:
        tally.take(each)
    prices.load((adapter, each) for each in tally.models)
    tally.keep_up_with_prices()
    health.charge(health.ledger(adapter.name, model), adapter.name, model, tally.usage().priced_usd or 0)


def _as_in_the_project(equipment: Equipment, project: Path) -> Equipment:
    """The agent works in a scratch folder, but its servers need their own."""
    equipment = equip.with_variables(equipment, os.environ)
    return equipment._replace(servers=[each._replace(cwd=str(project / each.cwd)) for each in equipment.servers])


def _holds_a_copy(folder: Path, number: str) -> bool:
    """Whether any new file holds the number. A model may choose another name, or add words."""
    for file in folder.iterdir():
        with suppress(OSError):
            is_a_candidate = file.name != _GIVEN and file.is_file() and file.stat().st_size < _MOST_BYTES
            if is_a_candidate and number.encode() in file.read_bytes().lower():
                return True
    return False
