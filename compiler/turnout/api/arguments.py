"""What a Python caller passes to a job: its environment, and callbacks that must not harm the job."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from inspect import iscoroutinefunction
from typing import TypeVar

from turnout.agents.events import Event
from turnout.attempt.context import Notice
from turnout.base.log import warn
from turnout.base.text import quoted
from turnout.errors import ConfigError
from turnout.jobs.run import Events
from turnout.records.results import RunResult

_Told = TypeVar("_Told")


def follow(
    events: Events, on_progress: Callable[[str], object] | None, on_event: Callable[[Event], object] | None
) -> RunResult:
    """Run a job to its end, and tell the caller's functions of its events."""
    say, show = _guarded("on_progress", on_progress), _guarded("on_event", on_event)
    with closing(events):
        while not isinstance(event := next(events), RunResult):
            if say and isinstance(event, Notice):
                say(event.text)
            elif show and isinstance(event, Event):
                show(event)
    return event


def environ_with(env: Mapping[str, str | None]) -> dict[str, str]:
    """A copy of `os.environ` with these variables set, or removed where the value is None.

    An error never shows a value, as it may be a key.
    """
    if not isinstance(env, Mapping):
        raise ConfigError('env is a mapping of names to values, such as {"LANG": "C.UTF-8"}.')
    for name, value in env.items():
        if not (_is_passable(name) and name and "=" not in name):
            raise ConfigError("env has a name that is empty, is not text, or holds = or a NUL.")
        if value is not None and not _is_passable(value):
            raise ConfigError(f"env[{quoted(name)}] must be text with no NUL in it, or None to remove the variable.")
    return {name: value for name, value in {**os.environ.copy(), **env}.items() if value is not None}


def _is_passable(text: object) -> bool:
    try:
        return isinstance(text, str) and b"\0" not in os.fsencode(text)
    except UnicodeError:
        return False


class Guard:
    """Keeps a callback's exceptions from the job. It logs only the first, as a broken callback fails every time."""

    def __init__(self, name: str) -> None:
        self._name, self._has_warned = name, False

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - hours of an agent's work must not be lost to a progress bar
            if not self._has_warned:
                self._has_warned = True
                warn(f"{self._name} raised {error!r}. The job goes on, and its further errors are not logged.")


def _guarded(name: str, callback: Callable[[_Told], object] | None) -> Callable[[_Told], None] | None:
    if callback is None:
        return None
    if iscoroutinefunction(callback):
        raise ConfigError(f"{name} is async, and a Router cannot await it. Use AsyncRouter, or a plain function.")
    guard = Guard(name)

    def call(told: _Told) -> None:
        with guard.catching():
            callback(told)

    return call
