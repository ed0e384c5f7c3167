"""Probing elements: choosing each one's probe, running them in parallel with a time limit, and caching the results."""

import hashlib
import json
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

from turnout.agents.adapters import PATH_PROBE, Adapter, Adapters
from turnout.base import awake, descriptors, files
from turnout.base.times import MINUTE
from turnout.errors import ConfigError
from turnout.health import checks
from turnout.health.checks import PROBE_FAILED, Finding
from turnout.health.fingerprints import Environment, Fingerprints
from turnout.table.model import Element

_CACHE_FORMAT = 1


class Result(NamedTuple):
    cause: str | None
    detail: str
    checked_at: float


class ProbeCache:
    """Shares costly results between a machine's processes. If it cannot be written, probes just run more often."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def place(self, adapter: str, model: str, fingerprint: str) -> Path:
        return self._folder / f"{_name(adapter)}-{_name(model)}-{_name(fingerprint)}.json"

    def read(self, place: Path) -> Result | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads(place.read_bytes())
            if stored["format_version"] == _CACHE_FORMAT:
                return Result(stored["cause"], str(stored["detail"]), float(stored["checked_at"]))
        return None

    def turn(self, place: Path) -> AbstractContextManager[None]:
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return files.locked_if_possible(place.with_suffix(".lock"))

    def write(self, place: Path, result: Result) -> None:
        with suppress(OSError):
            files.replace(place, json.dumps({"format_version": _CACHE_FORMAT, **result._asdict()}).encode(), mode=0o600)

    def forget(self, adapter: str, model: str | None) -> None:
        for place in self._folder.glob(f"{_name(adapter)}-{_name(model) if model else '*'}-*.json"):
            with suppress(OSError):
                place.unlink()


def _name(value: str) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


EXTERNAL = "external"
_DEFAULT_TIMEOUT_SECONDS = 5
_SLACK_SECONDS = 0.5
_MOST_AT_ONCE = 32

ExternalProbe = Callable[[str, str], bool | Coroutine[Any, Any, bool]]


class Probes:
    """Runs the probes of a table's elements. `on_change` is called when a probe finds something new."""

    def __init__(
        self,
        adapters: Adapters,
        project: Path,
        ttl: float,
        cache: ProbeCache,
        fingerprints: Fingerprints,
        external: ExternalProbe | None,
        on_change: Callable[[Element, Result], None],
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        self.ttl, self.cache, self.environ = ttl, cache, environ
        self._adapters, self._project, self._fingerprints = adapters, project, fingerprints
        self._external, self._on_change = external, on_change
        self._remembered: dict[tuple[str, str], tuple[Result, Environment]] = {}

    def cached(self, elements: Sequence[Element], environment: Environment, now: float) -> list[Result]:
        results = {each: result for each in elements if (result := self._known(each, environment, now))}
        unknown = [each for each in elements if each not in results]
        results |= self._at_once(unknown, lambda each, now: self._refresh(each, environment, now), now)
        # A probe that overran is remembered, so that the next dispatch does not wait for it again.
        return [results.get(each) or self._remember(each, environment, _timed_out(now)) for each in elements]

    def fresh(self, elements: Sequence[Element], now: float) -> list[Result]:
        """Probe every element now, without reading or writing any cache."""
        results = {each: result for each in elements if (result := self._free(each, now))}
        results |= self._at_once([each for each in elements if each not in results], self._probe, now)
        return [results.get(each) or _timed_out(now) for each in elements]

    def on_path(self, element: Element, now: float) -> Result:
        return Result(*checks.on_path(self._adapters[element.adapter], self._project, self.environ), now)

    def _at_once(
        self, elements: list[Element], probe: Callable[[Element, float], Result], now: float
    ) -> dict[Element, Result]:
        """Probe in parallel. The threads are daemons, as a DNS lookup or a caller's probe cannot be interrupted."""
        results: dict[Element, Result] = {}
        shortages: list[Exception] = []

        def run(element: Element) -> None:
            try:
                with descriptors.explained():
                    results[element] = probe(element, now)
            except descriptors.OutOfDescriptors as error:
                shortages.append(error)

        for first in range(0, len(elements), _MOST_AT_ONCE):
            batch = {each: Thread(target=run, args=[each], daemon=True) for each in elements[first:][:_MOST_AT_ONCE]}
            for thread in batch.values():
                thread.start()
            deadline = awake.now() + _SLACK_SECONDS
            for element, thread in batch.items():
                its_deadline = deadline + _timeout(self._adapters[element.adapter])
                while thread.is_alive() and (left := its_deadline - awake.now()) > 0:
                    thread.join(left)
        if shortages:
            raise shortages[0]
        return dict(results)

    def _free(self, element: Element, now: float) -> Result | None:
        """The result of the PATH check, if that settles it: it is the element's probe, or the program is missing."""
        is_path_probe = element.probe_kind == PATH_PROBE
        if not is_path_probe and (element.probe_kind == EXTERNAL or self._adapters[element.adapter].args is None):
            return None
        result = self.on_path(element, now)
        return result if is_path_probe or result.cause else None

    def _known(self, element: Element, environment: Environment, now: float) -> Result | None:
        before, found_in = self._remembered.get((element.adapter, element.model), (None, None))
        if self._is_current(before, now) and (found_in is environment or element.probe_kind == EXTERNAL):
            return before
        if result := self._free(element, now):
            return self._remember(element, environment, result)
        shared = self.cache.read(self._place(element, environment)) if self._is_shared(element) else None
        return shared if self._is_current(shared, now) else None

    def _refresh(self, element: Element, environment: Environment, now: float) -> Result:
        if not self._is_shared(element):
            return self._remember(element, environment, self._probe(element, now))
        place = self._place(element, environment)
        with self.cache.turn(place):
            before = self.cache.read(place)
            if before and self._is_current(before, now):
                return before  # another process probed while this one waited for its turn
            result = self._probe(element, now)
            self.cache.write(place, result)
        if result.cause != (before and before.cause):
            self._on_change(element, result)
        return result

    def _is_shared(self, element: Element) -> bool:
        """Whether other processes may reuse this probe's result.

        Not for an external probe, nor for a command in one job's own environment, as a command may read any variable.
        """
        return element.probe_kind != EXTERNAL and (element.probe_kind != "command" or self.environ is os.environ)

    def _remember(self, element: Element, environment: Environment, result: Result) -> Result:
        before = self._remembered.get((element.adapter, element.model))
        self._remembered[element.adapter, element.model] = result, environment
        if before and before[0].cause != result.cause:
            self._on_change(element, result)
        return result

    def _is_current(self, result: Result | None, now: float) -> bool:
        """Whether the result is still fresh. It may be a little newer than `now`, if we waited for another's probe."""
        return result is not None and -min(self.ttl, MINUTE) < now - result.checked_at < self.ttl

    def _place(self, element: Element, environment: Environment) -> Path:
        """Processes share a result only if they would run the same probe with the same keys, addresses and PATH."""
        adapter, model, runs_a_command = element.adapter, element.model, element.probe_kind == "command"
        setup = self._fingerprints.of_probe(adapter, model, environment, runs_a_command=runs_a_command)
        return self.cache.place(adapter, model, setup)

    def _probe(self, element: Element, now: float) -> Result:
        return Result(*self._examine(element), now)

    def _examine(self, element: Element) -> Finding:
        adapter = self._adapters[element.adapter]
        if element.probe_kind == EXTERNAL:
            return self._ask_caller(element)
        try:
            environ = adapter.environment(self.environ)
        except ConfigError as error:
            return Finding(PROBE_FAILED, str(error).rstrip("."))
        if element.probe_kind == "command":
            return checks.by_command(adapter, element.model, self._project, environ, _timeout(adapter))
        from turnout.health.lookup import look_up  # urllib is slow to import

        return look_up(adapter, element.model, environ, self._project, _timeout(adapter))

    def _ask_caller(self, element: Element) -> Finding:
        if self._external is None:
            return Finding(PROBE_FAILED, "its probe is external, and only a Python Router can be given one")
        try:
            healthy = self._external(element.adapter, element.model)
            if isinstance(healthy, Coroutine):
                import asyncio  # slow to import

                healthy = asyncio.run(healthy)
        except Exception as error:  # noqa: BLE001 - a broken probe takes out its element, not the dispatch
            descriptors.raise_if_out(error)
            return Finding(PROBE_FAILED, f"external probe raised {type(error).__name__}")
        return Finding(None, "external probe passed") if healthy else Finding(PROBE_FAILED, "external probe failed")


def _timeout(adapter: Adapter) -> float:
    return float(adapter.probe.get("timeout_seconds", _DEFAULT_TIMEOUT_SECONDS))


def _timed_out(now: float) -> Result:
    return Result(PROBE_FAILED, "probe timed out", now)
