"""Health across hosts: the local store, merged with a server's state whenever the server answers.

The local file keeps this host's own entries and a copy of the fleet's. Routing uses that copy while the server is
unreachable, and later uploads whatever the server missed or lost. The file is never locked during a call to the server.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from turnout.agents.failures import HOLD
from turnout.base import files
from turnout.base.locks import Lock
from turnout.base.log import warn
from turnout.errors import ConfigError, StateError
from turnout.health import future, machine, store
from turnout.health.keys import HEADROOM, HOST
from turnout.health.local import LocalStore
from turnout.health.machine import State
from turnout.health.server import Server, ServerDown
from turnout.health.store import CONNECTED, DEGRADED, Change, Snapshot


class Uploads:
    """A lock file that gives one process at a time the turn to upload, and holds the result of the last upload."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @contextmanager
    def turn(self, patience: float) -> Iterator[bool]:
        """Wait for the turn to upload. Yields False if another process still has it after `patience` seconds."""
        with ExitStack() as stack:
            mine = True
            try:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.enter_context(Lock(str(self._path), os.O_RDWR | os.O_CREAT, patience=patience))
            except OSError as error:
                mine = not isinstance(error, TimeoutError)
            yield mine

    def note(self, sent: State) -> None:
        """Save what the server now holds, so that the next process can skip an upload that adds nothing."""
        # Write over the old bytes, as emptying a file first makes some file systems sync it. Old bytes may remain at
        # the end, so `last_sent` reads only the first line.
        with suppress(OSError), self._path.open("r+b") as file:
            file.write(store.encode(sent))

    def last_sent(self) -> State:
        try:
            return store.decode(self._path.read_bytes().partition(b"\n")[0], str(self._path))
        except (OSError, store.DamagedState, ConfigError):
            return {}


T = TypeVar("T")

RETRY_SECONDS = 5.0
_SKEW_TOLERANCE = 0.05
_TIMEOUTS_TO_WAIT_FOR_A_TURN = 10


class _Link(NamedTuple):
    """The server's clock skew and its last failure. They are kept in a file, as most processes dispatch only once."""

    skew: float = 0
    failed_at: float = 0
    trouble: str = ""


class _Agreed(NamedTuple):
    """The last merge that left nothing to save or upload, kept so that the next read can skip the work.

    Each store returns the same object until its bytes change, so `is` tells whether the merge still holds.
    """

    local: State
    remote: State
    merged: State
    at: float


class SharedStore:
    """The health store for a fleet: the local file and the server, kept in step.

    A server that has just failed is left alone for a while. `insist`, for an operator's commands, tries it anyway.
    """

    def __init__(
        self, local: LocalStore, url: str, namespace: str, timeout: float, clock: Callable[[], float], insist: bool
    ) -> None:
        self._local, self._clock, self._timeout, self._insist = local, clock, timeout, insist
        self.server = Server(url, namespace, timeout)
        address = hashlib.sha256(url.rpartition("@")[2].partition("?")[0].encode(errors="replace"))
        self._link_path = local.folder / f"link-1-{address.hexdigest()[:16]}.json"
        self._link = _Link()
        self._agreed: _Agreed | None = None
        self._uploads = Uploads(local.folder / f"uploads-{address.hexdigest()[:16]}.lock")
        self._patience = _TIMEOUTS_TO_WAIT_FOR_A_TURN * timeout

    def read(self) -> Snapshot:
        link, local = self._load_link(), self._local.load()
        if self._may_try(link):
            started = time.monotonic()
            try:
                remote, now = self.server.read()
            except ServerDown as error:
                link = self._failed(link, error)
            else:
                return self._reconcile(local, remote, now, self._answered(link, now, time.monotonic() - started))
        now = self._clock() + link.skew
        state = future.corrected(local, now)
        if state is not local:
            with suppress(StateError):
                return self._alone(_unchanged, link)
        return Snapshot(state, now, link.skew, DEGRADED, link.trouble)

    def update(self, change: Change) -> Snapshot:
        link = self._load_link()
        known: State = {}
        if not self._may_try(link):
            return self._alone(change, link)
        with self._uploads.turn(self._patience):
            if (latest := self._load_link()).trouble and not link.trouble and not self._insist:
                return self._alone(change, latest)  # the server failed while we waited for our turn
            now = self._clock() + link.skew
            local = future.corrected(self._local.load(), now)
            if not self._insist and change(local, now) == local:
                # There is nothing to change, as when another process on this host has already claimed the trial.
                return Snapshot(local, now, link.skew, CONNECTED)
            result = Snapshot(local, now)

            def merged_change(remote: State, now: float) -> State:
                nonlocal known, result
                known = remote  # worth keeping even if the server then refuses to write
                state = change(future.merge(self._local.load(), remote, now), now)
                result = Snapshot(state, now, now - self._clock(), CONNECTED)
                return _of_the_fleet(state)

            try:
                self._uploads.note(self.server.update(merged_change))
            except ServerDown as error:
                return self._alone(change, self._failed(link, error), known)
            try:
                self._local.update(_unchanged, result.skew, result.state)
            except StateError as error:  # the server has the change, so the update has succeeded
                warn(str(error))
        self._recovered(link)
        return result

    def report(self, change: Change) -> Snapshot:
        link = self._load_link()
        if not self._may_try(link):
            return self._alone(change, link)
        try:
            remote, now = self.server.read()
        except ServerDown as error:
            return self._alone(change, self._failed(link, error))
        result = self._local.update(change, now - self._clock(), remote)
        ours = _of_the_fleet(machine.prune(result.state, result.now))
        news = {key: entry for key, entry in ours.items() if remote.get(key) != entry}
        link = self._send(news, result.now, link) if news else self._recovered(link)
        return result._replace(shared=DEGRADED if link.trouble else CONNECTED, trouble=link.trouble)

    def if_up(self, call: Callable[[Server, float], T]) -> T | None:
        """`call(server, now)`, for what a job can do without. None if the server cannot be used."""
        link = self._load_link()
        try:
            return call(self.server, self._clock() + link.skew) if self._may_try(link) else None
        except ServerDown as error:
            self._failed(link, error)
            return None

    def skew(self) -> float:
        return self._load_link().skew

    def change(self, name: str, change: Callable[[bytes | None, float], bytes | None], seconds: int) -> None:
        """As the server's own `change`, but it raises StateError."""

        def changed(server: Server, _: float) -> bool:
            server.change(name, change, seconds)
            return True

        if not self.if_up(changed):
            raise StateError("the shared state server cannot be used")
        self._recovered(self._load_link())

    def _reconcile(self, local: State, remote: State, now: float, link: _Link) -> Snapshot:
        last = self._agreed
        if last and last.local is local and last.remote is remote and last.at <= now:
            return Snapshot(last.merged, self._clock() + link.skew, link.skew, CONNECTED)
        merged = future.merge(machine.prune(local, now), remote, now)
        if must_save := _routes_otherwise(local, merged, now) or future.corrected(local, now) is not local:
            with suppress(StateError):
                merged = self._local.update(_unchanged, now - self._clock(), remote).state
        must_upload = _routes_otherwise(remote, merged, now)
        if must_upload and not link.trouble:
            with self._uploads.turn(0) as mine:  # if another process is uploading, a dispatch does not wait
                if mine and (link := self._upload(link)).trouble:
                    return Snapshot(merged, self._clock() + link.skew, link.skew, DEGRADED, link.trouble)
        if not (must_save or must_upload):
            self._agreed = _Agreed(local, remote, merged, now)
        return Snapshot(merged, self._clock() + link.skew, link.skew, CONNECTED)

    def _send(self, news: State, now: float, link: _Link) -> _Link:
        with self._uploads.turn(self._patience):
            if (latest := self._load_link()).trouble and not link.trouble:
                return latest  # the server failed while we waited for our turn
            sent = future.corrected(self._uploads.last_sent(), now)
            return self._recovered(link) if machine.merge(sent, news) == sent else self._upload(link)

    def _upload(self, link: _Link) -> _Link:
        def merged(remote: State, now: float) -> State:
            return _of_the_fleet(future.merge(self._local.load(), remote, now))

        try:
            self._uploads.note(self.server.update(merged, only_merges=True))
        except ServerDown as error:
            return self._failed(link, error)
        return self._recovered(link)

    def _alone(self, change: Change, link: _Link, remote: State | None = None) -> Snapshot:
        return self._local.update(change, link.skew, remote)._replace(shared=DEGRADED, trouble=link.trouble)

    def _recovered(self, link: _Link) -> _Link:
        return self._save_link(_Link(link.skew)) if link.trouble else link

    def _may_try(self, link: _Link) -> bool:
        if not link.trouble or self._insist:
            return True
        if _is_recent(link):
            return False
        # Only one process retries the server, so that only one has to wait if it times out again.
        with ExitStack() as stack:
            with suppress(OSError):
                stack.enter_context(Lock(str(self._link_path.with_suffix(".lock")), os.O_RDWR | os.O_CREAT, brief=True))
            if _is_recent(link := self._load_link()):
                return False
            self._save_link(link._replace(failed_at=time.time()))
        return True

    def _answered(self, link: _Link, server_time: float, seconds: float) -> _Link:
        skew = server_time - self._clock()
        steady = abs(skew - link.skew) <= _SKEW_TOLERANCE + seconds
        renewed = _Link(link.skew if steady else skew)
        # A new connection takes several round trips, so a slow server can delay us without any one timing out.
        if seconds > 2 * self._timeout:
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


def _unchanged(state: State, _: float) -> State:
    return state


def _of_the_fleet(state: State) -> State:
    return {key: entry for key, entry in state.items() if key.realm != HOST}


def _routes_otherwise(copy: State, merged: State, now: float) -> bool:
    """Whether `copy` lacks something in `merged` that could change a route, and so must be updated now.

    Plain successes differ all the time, and can wait. A release cannot: it may end a cooldown that this host never saw.
    """
    return any(
        (copied := copy.get(key)) != entry
        and (entry.cause or (copied and copied.cause) or key.realm in (HOLD, HEADROOM))
        for key, entry in merged.items()
        if key.realm != HOST and now < entry.keep_until
    )
