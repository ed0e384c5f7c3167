"""What the CLIs themselves say against an element: that they are logged out, or that its model is retired.

A doubt changes no health, hash or exit code. Dispatch would still choose the element, and the CLI may be wrong.
"""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Lock
from typing import NamedTuple

from turnout.agents.adapters import Adapter
from turnout.agents.cli import Answer, Call, Inquiry, Unusable
from turnout.agents.config_files import Unreadable
from turnout.agents.models import NO_LOGIN, leaves_the_choice
from turnout.base import places, secrets
from turnout.base.text import shorten
from turnout.errors import ConfigError
from turnout.health import checks, inquiry
from turnout.routing.health import Health
from turnout.table.model import Element

_SECONDS_FOR_ALL = 10
_MOST_AT_ONCE = 8


class Hearing(NamedTuple):
    doubts: Sequence[str] = ()
    has_answered: bool = False  # it was asked something, and answered each question in time


@contextmanager
def hearings(health: Health, elements: Sequence[Element]) -> Iterator[Callable[[], Mapping[str, Hearing]]]:
    """A CLI takes a second or more, so all are asked at once, while the caller does the rest of the drill.

    What this yields waits for them, and gives each element's hearing by its name.
    """
    questions = _Questions()
    with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
        try:
            pending = {
                each.name: pool.submit(_hear, health.adapters[each.adapter], each.model, health.project, questions)
                for each in elements
            }
            yield lambda: {name: each.result() for name, each in pending.items()}
        finally:
            questions.is_over.set()  # after Ctrl-C, the pool would wait for every CLI


class _Questions:
    """Puts each question to an adapter once, however many of its models there are."""

    def __init__(self) -> None:
        self.is_over, self._deadline, self._lock = Event(), time.monotonic() + _SECONDS_FOR_ALL, Lock()
        self._answers: dict[tuple[str, ...], Future[Answer]] = {}

    def put(self, adapter: Adapter, call: Call, arguments: Sequence[str], stdin: str) -> Answer:
        assert adapter.cli
        with self._lock:
            answer = self._answers.setdefault((adapter.name, stdin, *arguments), own := Future[Answer]())
        if answer is own:
            said = Answer()
            try:
                said = inquiry.ask(
                    adapter.cli, call.program, call.environ, self._deadline, self.is_over, arguments, stdin
                )
            finally:
                own.set_result(said)
        return answer.result()


def _hear(adapter: Adapter, model: str, project: Path, questions: _Questions) -> Hearing:
    answers: list[Answer] = []

    def ask(arguments: Sequence[str], stdin: str) -> Answer:
        answers.append(questions.put(adapter, call, arguments, stdin))
        return answers[-1]

    try:
        for_jobs = adapter.cli.env.items() if adapter.cli else ()  # they would hide that it replaces a model
        environ = adapter._replace(env=dict(adapter.env.items() - for_jobs)).environment(os.environ)
        program = checks.find_program(places.program_path(adapter.binary, project), environ.get("PATH", os.defpath))
        # Another name may be a launcher, such as ssh or docker, whose CLI has settings that we cannot see.
        if not (adapter.cli and program and Path(program).name == adapter.cli.program):
            return Hearing()
        named = "" if leaves_the_choice(adapter.cli, model) else model
        call = Call(named, adapter.arguments(named or None), environ, project, declared=adapter.env, program=program)
        offer = adapter.cli.models.offer(Inquiry(call, adapter.account(model, environ, project), ask))
    except (ConfigError, Unreadable, OSError, ValueError):  # the drill says elsewhere why it cannot be launched
        return Hearing()
    except Unusable as reason:
        return Hearing([f"{adapter.binary} is unlikely to work: {reason}."])
    doubts = []
    if offer.doubt:
        fix = " Log in to it, or give it a key." if offer.doubt == NO_LOGIN else ""
        doubts.append(f"{adapter.binary} may not work: {offer.doubt}.{fix}")
    if offer.objection:
        offered = shorten(secrets.redact(offer.model, environ), 200)
        fix = f"It offers {offered}." if offered else "Put another model in the chain."
        doubts.append(f"{adapter.binary} may not serve {model}: {offer.objection}. {fix}")
    return Hearing(doubts, bool(answers) and all(each.code is not None for each in answers))
