"""Health across hosts: the local store, merged with a server's whenever that answers.

The local file keeps this host's own entries and a copy of the fleet's. That copy serves while the server is
away, and hands back whatever the server missed or forgot.
"""

import hashlib
import json
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from turnout.base import files
from turnout.base.log import warn
from turnout.errors import StateError
from turnout.health import machine
from turnout.health.local import LocalStore
from turnout.health.machine import State
from turnout.health.server import Server, ServerDown
from turnout.health.store import CONNECTED, DEGRADED, Change, Snapshot

RETRY_SECONDS = 5.0
_SKEW_TOLERANCE = 0.05


class _Link(NamedTuple):
    """What this machine knows of the server. It is in a file, as most processes dispatch only once."""

    skew: float = 0
    failed_at: float = 0
    trouble: str = ""


class SharedStore:
    """With `insist`, a server that failed a moment ago is tried anyway: an operator is waiting."""

    def __init__(
        self, local: LocalStore, url: str, namespace: str, timeout: float, clock: Callable[[], float], insist: bool
    ) -> None:
        self._local, self._clock, self._timeout, self._insist = local, clock, timeout, insist
        self._server = Server(url, namespace, timeout)
        address = hashlib.sha256(url.rpartition("@")[2].partition("?")[0].encode(errors="replace"))
        self._link_path = local.folder / f"link-1-{address.hexdigest()[:16]}.json"
        self._link = _Link()

    def read(self) -> Snapshot:
        link, local = self._load_link(), self._local.load()
        if self._may_try(link):
            started = time.monotonic()
            try:
                remote, now = self._server.read()
            except ServerDown as error:
                link = self._failed(link, error)
            else:
                link = self._answered(link, now, time.monotonic() - started)
                merged = machine.merge(machine.prune(local, now), remote)
                if not link.trouble and _disagree(merged, local, remote, now):
                    with suppress(StateError):
                        return self.update(lambda state, _: machine.merge(state, remote))
                return Snapshot(merged, self._clock() + link.skew, link.skew, CONNECTED)
        return Snapshot(local, self._clock() + link.skew, link.skew, DEGRADED, link.trouble)

    def update(self, change: Change) -> Snapshot:
        with self._local.lock() as lock:
            link, local = self._load_link(), self._local.load()
            known, result = local, None

            def merged_change(remote: State, now: float) -> State:
                nonlocal known, result
                known = machine.merge(local, remote)  # worth keeping even if the server then refuses to write
                result = Snapshot(change(known, now), now, now - self._clock(), CONNECTED)
                return {key: entry for key, entry in result.state.items() if key.realm != machine.HOST}

            if self._may_try(link):
                try:
                    self._server.update(merged_change)
                except ServerDown as error:
                    link, result = self._failed(link, error), None
            if result is None:
                now = self._clock() + link.skew
                result = Snapshot(change(known, now), now, link.skew, DEGRADED, link.trouble)
            elif link.trouble:
                self._save_link(_Link(link.skew))
            if result.state != local:
                self._local.save(machine.prune(result.state, result.now), lock)
        return result

    def _may_try(self, link: _Link) -> bool:
        if not link.trouble or self._insist:
            return True
        if _is_recent(link):
            return False
        with ExitStack() as stack:  # of all who find it due, one pays the time-out
            with suppress(OSError):
                stack.enter_context(files.locked(self._link_path.with_suffix(".lock")))
            if _is_recent(link := self._load_link()):
                return False
            self._save_link(link._replace(failed_at=time.time()))
        return True

    def _answered(self, link: _Link, server_time: float, seconds: float) -> _Link:
        skew = server_time - self._clock()
        steady = abs(skew - link.skew) <= _SKEW_TOLERANCE + seconds
        renewed = _Link(link.skew if steady else skew)
        if seconds > 2 * self._timeout:  # a new connection takes several answers, each just in time
            return self._failed(renewed, ServerDown(f"it took {seconds:.1f} s to answer"))
        if renewed != link:
            self._save_link(renewed)
        return renewed

    def _failed(self, link: _Link, error: ServerDown) -> _Link:
        if not link.trouble:
            warn(f"The shared state server cannot be used ({error}). Going on from this machine's state.")
        return self._save_link(_Link(link.skew, time.time(), str(error) or "no answer"))

    def _load_link(self) -> _Link:
        try:
            skew, failed_at, trouble = json.loads(self._link_path.read_bytes())
            return _Link(float(skew), float(failed_at), str(trouble))
        except (OSError, ValueError, TypeError):
            return self._link

    def _save_link(self, link: _Link) -> _Link:
        self._link = link
        with suppress(OSError):
            self._link_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.replace(self._link_path, json.dumps(link).encode(), mode=0o600)
        return link


def _is_recent(link: _Link) -> bool:
    return bool(link.trouble) and 0 <= time.time() - link.failed_at < RETRY_SECONDS


def _disagree(merged: State, local: State, remote: State, now: float) -> bool:
    """Whether either copy would route otherwise. Mere successes differ all the time, and can wait."""
    return any(
        (copied := copy.get(key)) != entry and (entry.cause or (copied and copied.cause))
        for key, entry in merged.items()
        if key.realm != machine.HOST and now < entry.keep_until
        for copy in (local, remote)
    )
