"""A fleet's keys on a Redis or Valkey server: reading them with the server's time, and changing them atomically."""

import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from turnout.base import secrets
from turnout.errors import ConfigError
from turnout.health import future, machine, store
from turnout.health.machine import State

# In effect no limit. Each thread needs a connection, and a full pool would look like a dead server.
_MOST_CONNECTIONS = 1_000_000
_PENDING_SECONDS, _MOST_PENDING_BYTES = 10, 1 << 17
_URL_OPTIONS = re.compile(r"db|username|password|client_name|protocol|ssl_\w+")
_URL_FIX = (
    "Write it as redis://[:password@]host[:port][/db], rediss://... for TLS, or unix:///path, "
    "with no option but db and ssl_*, and percent-encode any of @ : / ? # in the password."
)


class ServerDown(Exception):
    """The server cannot be used now. The message holds nothing of the URL."""


class Server:
    """The client for the key in which a fleet keeps its health, and for the others of its namespace."""

    def __init__(self, url: str, namespace: str, timeout: float) -> None:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise ConfigError(
                "A state URL is set, but the Redis client is not installed.\n"
                "  Install Turnout with its extra, turnout[redis], or run: pip install redis"
            ) from None
        self._redis, self._timeout = redis, timeout
        self._prefix = f"turnout:{namespace}:"
        self._key = f"{self._prefix}health"
        self._pending_key = f"{self._key}:pending"
        self._decoded: tuple[bytes | None, State] = None, {}
        # Telling the server the client's name and version would cost each new connection a round trip or two.
        unnamed: Any = (
            {"driver_info": None} if hasattr(redis, "DriverInfo") else {"lib_name": None, "lib_version": None}
        )
        try:
            _check(url)
            self._client: Any = redis.Redis.from_url(
                url,
                socket_timeout=timeout,
                socket_connect_timeout=timeout,
                retry=Retry(NoBackoff(), 0),
                protocol=2,
                max_connections=_MOST_CONNECTIONS,
                **unnamed,
            )
            pool = self._client.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # rejects unknown options, and does not connect
        except (ValueError, TypeError, redis.RedisError):
            raise ConfigError(
                f"The state URL (TURNOUT_STATE_URL or turnout.state.url) is not usable.\n  {_URL_FIX}"
            ) from None

    def read(self) -> tuple[State, float]:
        """The state and the server's time, in one round trip."""
        try:
            clock, data = self._client.pipeline(transaction=False).time().get(self._key).execute()
        except (self._redis.RedisError, OSError) as error:
            raise self._down(error) from None
        return self._decode(data), clock[0] + clock[1] / 1e6

    def update(self, change: Callable[[State, float], State], *, only_merges: bool = False) -> State:
        """Apply `change` atomically, and return the server's new state. With no rival writer, it takes two round trips.

        When hosts write at once, one wins and the others retry. With `only_merges`, a host that lost also leaves its
        entries in a second, pending key, so that a retrying host that wins can write them along with its own.
        """
        deadline, lost = time.monotonic() + 6 * self._timeout, None
        try:
            with self._client.client() as client:  # one connection, as a WATCH belongs to it
                while time.monotonic() < deadline:
                    before, pending, now = self._watch(client.connection, lost)
                    after = machine.prune(change(before, now), now)
                    if not after or after == before:
                        return before
                    lost = {key: entry for key, entry in after.items() if before.get(key) != entry and only_merges}
                    after = future.merge(after, self._decode_pending(pending, now), now)
                    if self._commit(client.connection, after, now, empties_pending=len(pending) > _MOST_PENDING_BYTES):
                        return after
        except (self._redis.RedisError, OSError) as error:
            raise self._down(error) from None
        raise ServerDown("too many hosts are writing at once")

    def get(self, names: Sequence[str]) -> tuple[list[bytes | None], float]:
        """The values of other keys, and the server's time, in one round trip."""
        pipeline = self._client.pipeline(transaction=False).time()
        for name in names:
            pipeline.get(self._prefix + name)
        try:
            clock, *values = pipeline.execute()
        except (self._redis.RedisError, OSError) as error:
            raise self._down(error) from None
        return values, clock[0] + clock[1] / 1e6

    def put(self, name: str, value: bytes, seconds: int) -> None:
        try:
            self._client.set(self._prefix + name, value, ex=seconds)
        except (self._redis.RedisError, OSError) as error:
            raise self._down(error) from None

    def change(self, name: str, change: Callable[[bytes | None, float], bytes | None], seconds: int) -> None:
        """Apply `change(value, now)` to another key atomically. It may be called more than once."""
        key, deadline = self._prefix + name, time.monotonic() + 20 * self._timeout
        try:
            with self._client.client() as client:
                while time.monotonic() < deadline:
                    reads = [("UNWATCH",), ("WATCH", key), ("GET", key), ("TIME",)]
                    _, _, before, clock = self._exchange(client.connection, reads, optional=[])
                    if (after := change(before, int(clock[0]) + int(clock[1]) / 1e6)) == before:
                        return
                    writes = [("MULTI",), ("SET", key, after, "EX", seconds), ("EXEC",)]
                    if self._exchange(client.connection, writes, optional=[])[-1] is not None:
                        return
        except (self._redis.RedisError, OSError) as error:
            raise self._down(error) from None
        raise ServerDown("too many hosts are writing at once")

    def _watch(self, connection: Any, lost: State | None) -> tuple[State, bytes, float]:
        """Start a transaction, and return the state, the pending entries and the server's time.

        `lost` is what we failed to write last round. It is added to the pending key, which is read only in that case.
        """
        commands: list[tuple[object, ...]] = [("UNWATCH",), ("WATCH", self._key), ("GET", self._key), ("TIME",)]
        leave: list[tuple[object, ...]] = []
        if lost:
            leave += [("SET", self._pending_key, "", "EX", _PENDING_SECONDS, "NX")]
            leave += [("APPEND", self._pending_key, store.encode(lost)), ("GET", self._pending_key)]
        _, _, data, (seconds, microseconds), *left = self._exchange(connection, commands, optional=leave)
        pending = left[-1] if left else None
        return self._decode(data), pending or b"", int(seconds) + int(microseconds) / 1e6

    def _decode_pending(self, pending: bytes, now: float) -> State:
        state: State = {}
        for line in set(pending.splitlines()):
            with suppress(store.DamagedState, ConfigError):
                state = future.merge(state, store.decode(line, self._pending_key), now)
        return state

    def _commit(self, connection: Any, state: State, now: float, *, empties_pending: bool) -> bool:
        expiry = int(max(entry.keep_until for entry in state.values()) - now) + 1
        writes: list[tuple[object, ...]] = [("SET", self._key, store.encode(state), "EX", expiry)]
        # Emptying the pending key is safe: a host that has added to it since will lose this round, and add again.
        if empties_pending:
            writes.append(("SET", self._pending_key, "", "EX", _PENDING_SECONDS))
        return self._exchange(connection, [("MULTI",), *writes, ("EXEC",)], optional=[])[-1] is not None

    def _exchange(self, connection: Any, commands: list[Any], optional: list[Any]) -> list[Any]:
        """Send all the commands in one round trip. An `optional` one that the server refuses gives None.

        The Redis client's own transactions would take a round trip for each command before MULTI.
        """
        try:
            connection.send_packed_command(connection.pack_commands([*commands, *optional]))
            replies = [connection.read_response() for _ in commands]
            for _ in optional:
                try:
                    replies.append(connection.read_response())
                except self._redis.ResponseError:
                    replies.append(None)
        except BaseException:
            connection.disconnect()  # or the connection's next user would read our outstanding replies
            raise
        return replies

    def _decode(self, data: bytes | None) -> State:
        known, state = self._decoded
        if data != known:
            try:
                state = store.decode(data, f"The key {self._key}") if data else {}
            except store.DamagedState:
                state = {}  # the hosts will restore it from their own copies
            except ConfigError:  # one upgraded host must not stop all the others
                raise ServerDown("a newer Turnout wrote its state: upgrade this host") from None
            self._decoded = data, state
        return state

    def _down(self, error: BaseException) -> ServerDown:
        if isinstance(error, self._redis.AuthenticationError):
            return ServerDown("it rejected the password")
        if isinstance(error, self._redis.TimeoutError):
            return ServerDown(f"it did not answer within {self._timeout:g} s")
        password = self._client.connection_pool.connection_kwargs.get("password")
        text = str(error).rpartition("caused error: ")[2]  # drop the quoted command, which holds the whole state
        text = text.replace(password, "[redacted]") if password else text
        return ServerDown(secrets.redact(text, {}).rstrip("."))


def _check(url: str) -> None:
    """Reject a malformed URL. An unescaped `/` or `#` makes part of a password the host, which errors would print."""
    parts = urlsplit(url)
    has_address = parts.path if parts.scheme == "unix" else parts.hostname and parts.port != 0
    has_database = parts.scheme == "unix" or (parts.path.strip("/") or "0").isdigit()
    for option, value in parse_qsl(parts.query):
        if not _URL_OPTIONS.fullmatch(option):
            raise ValueError
        if option in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile") and not os.path.isfile(value):
            raise ConfigError(f"The file that the state URL names in {option} does not exist.")
    if not (has_address and has_database) or "@" in parts.fragment or "@" in parts.query.partition("=")[0]:
        raise ValueError
