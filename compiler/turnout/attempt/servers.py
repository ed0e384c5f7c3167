"""Tries a role's MCP servers before a launch, for a CLI that would go on without a dead one and not say so."""

import json
import os
import re
import select
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from turnout.agents.equipment import Server
from turnout.attempt.context import Stop
from turnout.base import awake, descriptors, secrets
from turnout.base.text import quoted, shorten
from turnout.errors import ConfigError

_SECONDS_TO_START = 60
_HELLO = {
    "jsonrpc": "2.0",
    "id": 0,
    "method": "initialize",
    "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "turnout", "version": "1"}},
}
_ANSWER = rb'"(result|error)" ?: ?\{'


def require_servers(servers: Sequence[Server], environ: Mapping[str, str], deadline: float, stop: Stop) -> None:
    """Raises ConfigError if one that the role names does not answer. Only its CLI can try one that is bound to it."""
    if not (required := [each for each in servers if each.is_required and not each.bound]):
        return
    from concurrent.futures import ThreadPoolExecutor

    deadline = min(deadline, awake.now() + _SECONDS_TO_START)

    def seconds_left() -> float:
        return 0 if stop.signal else max(deadline - awake.now(), 0)

    def fault_of(server: Server) -> str:
        return _ask_program(server, environ, seconds_left) if server.argv else _ask_address(server, seconds_left())

    with ThreadPoolExecutor() as threads:
        faults = list(threads.map(fault_of, required))
    for server, fault in zip(required, faults, strict=True):
        if fault:
            raise ConfigError(f"the MCP server {quoted(server.name)} did not start: {secrets.redact(fault, environ)}")


def _ask_program(server: Server, environ: Mapping[str, str], seconds_left: Callable[[], float]) -> str:
    """What it prints on stderr is not quoted: it may hold the server's secrets, and the message goes into the log."""
    from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

    # It needs no guard, as a server ends when its stdin closes.
    with Popen(server.argv, 0, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environ, start_new_session=True) as process:
        assert process.stdin
        assert process.stdout
        try:
            with suppress(BrokenPipeError):
                process.stdin.write(json.dumps(_HELLO).encode() + b"\n")
            printed, waiting = b"", select.poll()
            waiting.register(process.stdout, select.POLLIN)
            while not re.search(_ANSWER, printed):
                if not seconds_left():
                    return "it gave no answer in time"
                if waiting.poll(200):
                    if not (chunk := process.stdout.read(65536)):
                        with suppress(TimeoutExpired):
                            code = process.wait(2)
                            return "its program was not found" if code == 127 else f"it exited with {code}"
                        return "it closed its output"
                    printed = printed[-100:] + chunk
            return ""
        finally:
            process.stdin.close()
            with suppress(TimeoutExpired):
                process.wait(2)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _ask_address(server: Server, seconds: float) -> str:
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    try:
        request = Request(server.url, None if server.is_sse else json.dumps(_HELLO).encode())
        usual = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
        for name, value in {**usual, "User-Agent": "turnout", **server.headers}.items():
            request.add_unredirected_header(name, value)  # a key is only for the host that was named
        urlopen(request, timeout=max(seconds, 0.1)).close()
    except HTTPError as error:
        # Any other refusal may be about our greeting, and not about the server.
        return f"it answered with HTTP {error.code}" if error.code in (401, 403, 404) or error.code >= 500 else ""
    except (OSError, HTTPException) as error:
        descriptors.raise_if_out(error)
        reason = getattr(error, "reason", error)
        return shorten(getattr(reason, "strerror", None) or type(reason).__name__, 100)
    except ValueError:
        return "its address or one of its headers is not valid"
    return ""
