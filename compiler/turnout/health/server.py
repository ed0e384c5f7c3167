"""One key on a Redis or Valkey server: reading it with the server's time, and changing it atomically."""

import os
import re
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from turnout.base import secrets
from turnout.errors import ConfigError
from turnout.health import machine, store
from turnout.health.machine import State

_MOST_CONNECTIONS = 1_000_000  # one for each thread that asks: a full pool would pass for a dead server
_URL_OPTIONS = re.compile(r"db|username|password|client_name|protocol|ssl_\w+")
_URL_FIX = (
    "Write it as redis://[:password@]host[:port][/db], rediss://... for TLS, or unix:///path, "
    "with no option but db and ssl_*, and percent-encode any of @ : / ? # in the password."
)


class ServerDown(Exception):
    """The server cannot be used now. The message holds nothing of the URL."""


class Server:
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
        self._key = f"turnout:{namespace}:health"
        self._decoded: tuple[bytes | None, State] = None, {}
        try:
            _check(url)
            self._client: Any = redis.Redis.from_url(
                url,
                socket_timeout=timeout,
                socket_connect_timeout=timeout,
                retry=Retry(NoBackoff(), 0),
                protocol=2,
                max_connections=_MOST_CONNECTIONS,
            )
            pool = self._client.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # rejects unknown options, and does not connect
        except (ValueError, TypeError, redis.RedisError):
            raise ConfigError(
                f"The state URL (TURNOUT_STATE_URL or turnout.state.url) is not usable.\n  {_URL_FIX}"
            ) from None

    def read(self) -> tuple[State, float]:
        """One round trip."""
        try:
            clock, data = self._client.pipeline(transaction=False).time().get(self._key).execute()
        except (self._redis.RedisError, OSError) as error:
            raise self._down(error) from None
        return self._decode(data), clock[0] + clock[1] / 1e6

    def update(self, change: Callable[[State, float], State]) -> None:
        deadline = time.monotonic() + 4 * self._timeout
        while time.monotonic() < deadline:
            try:
                return self._try_update(change)
            except self._redis.WatchError as error:
                if isinstance(error.__context__, self._redis.ConnectionError | self._redis.TimeoutError):
                    raise self._down(error.__context__) from None
            except (self._redis.RedisError, OSError) as error:
                raise self._down(error) from None
        raise ServerDown("too many hosts are writing at once")

    def _try_update(self, change: Callable[[State, float], State]) -> None:
        with self._client.pipeline() as transaction:
            transaction.watch(self._key)
            before = self._decode(transaction.get(self._key))
            seconds, microseconds = transaction.time()
            now = seconds + microseconds / 1e6
            after = machine.prune(change(before, now), now)
            if after and after != before:
                expiry = max(entry.keep_until for entry in after.values()) - now
                transaction.multi()
                transaction.set(self._key, store.encode(after), ex=int(expiry) + 1)
                transaction.execute()

    def _decode(self, data: bytes | None) -> State:
        known, state = self._decoded
        if data != known:
            try:
                state = store.decode(data, f"The key {self._key}") if data else {}
            except store.DamagedState:
                state = {}  # the hosts' copies mend it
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
        text = str(error).rpartition("caused error: ")[2]  # after the command, with all its data
        text = text.replace(password, "[redacted]") if password else text
        return ServerDown(secrets.redact(text, {}).rstrip("."))


def _check(url: str) -> None:
    """An unescaped `/` or `#` in a password turns part of it into the host, which errors would then print."""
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
