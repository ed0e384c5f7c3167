"""Starts a real MCP server, to see that it answers or to learn its tools. It calls none, as a tool may do anything."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from math import inf
from pathlib import Path
from typing import Any

from turnout.agents.equipment import Server
from turnout.agents.fields import Document, items, mapping, text
from turnout.attempt.context import Stop
from turnout.base import awake, secrets
from turnout.base.process import STDOUT, Listening
from turnout.base.text import quoted
from turnout.base.version import VERSION
from turnout.errors import ConfigError

_SECONDS_TO_ANSWER, _SECONDS_TO_TIDY_UP = 60, 2
_HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "turnout", "version": VERSION}}
_MOST_WORDS_BYTES = 64 * 1024
_NOT_FOUND = 127


class ServerFault(Exception):
    """The message completes the sentence "the server ...". `said` is the server's own, and may hold its secrets."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


def require_servers(servers: Sequence[Server], environ: Mapping[str, str], deadline: float, stop: Stop) -> None:
    """For a CLI that would go on without a dead server, and not say so. Raises ConfigError if one does not answer."""

    def fault_of(server: Server) -> str:
        try:
            with _conversation(server, environ, Path("/"), stop, deadline) as talk:
                # Any other error may be about our greeting, and not about the server.
                return text(talk.answer_to("initialize", _HELLO), "error", "data", "turnout_outage")
        except ServerFault as fault:
            return f"it {fault}"

    with ThreadPoolExecutor() as threads:
        faults = list(threads.map(fault_of, servers))
    for server, fault in zip(servers, faults, strict=True):
        if fault:
            raise ConfigError(f"the MCP server {quoted(server.name)} did not start: {secrets.redact(fault, environ)}")


def tools_of(server: Server, environ: Mapping[str, str], project: Path, stop: Stop) -> list[Document]:
    """Raises ServerFault."""
    with _conversation(server, environ, project, stop) as talk:
        offers = mapping(talk.result_of("initialize", _HELLO), "capabilities")
        talk.send(method="notifications/initialized")
        pages = [talk.result_of("tools/list", {})] if "tools" in offers else [{}]
        while cursor := pages[-1].get("nextCursor"):
            pages.append(talk.result_of("tools/list", {"cursor": cursor}))
    listed = (each for page in pages for each in items(page, "tools"))
    return [each for each in listed if isinstance(each, dict) and text(each, "name")]


@contextmanager
def _conversation(
    server: Server, environ: Mapping[str, str], project: Path, stop: Stop, deadline: float = inf
) -> Iterator["_Conversation"]:
    try:
        with tempfile.TemporaryDirectory(prefix="turnout-") as scratch:
            argv = server.argv or _relay_to(server, environ, Path(scratch, "relay.json"))
            folder = project / server.cwd if server.argv else Path(scratch)
            with Listening(argv, {**environ, **server.env}, folder) as child:
                yield _Conversation(child, stop, min(deadline, awake.now() + _SECONDS_TO_ANSWER))
                # The end of its input lets a server tidy up, and end a container or a remote session.
                child.send(b"", is_last=True)
                child.wait(_SECONDS_TO_TIDY_UP)
    except (OSError, ValueError) as error:
        raise ServerFault("could not be started", str(error)) from None


def _relay_to(server: Server, environ: Mapping[str, str], file: Path) -> Sequence[str]:
    from turnout.agents import mcp_relay  # urllib is slow to import

    file.write_text(mcp_relay.definition(server.url, server.headers, server.is_sse, environ))
    return mcp_relay.argv(str(file))


class _Conversation:
    """Its questions raise ServerFault."""

    def __init__(self, child: Listening, stop: Stop, deadline: float) -> None:
        self._child, self._stop, self._deadline, self._ids = child, stop, deadline, count(1)
        self._unread = self._stderr = b""

    def send(self, **message: Any) -> None:
        self._child.send(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def result_of(self, method: str, params: Document) -> Document:
        if "error" in (answer := self.answer_to(method, params)):
            raise ServerFault("did not list its tools", text(answer, "error", "message"))
        return mapping(answer, "result")

    def answer_to(self, method: str, params: Document) -> Document:
        self.send(id=(number := next(self._ids)), method=method, params=params)
        while awake.now() < self._deadline and not self._stop.signal:
            code = self._child.exit_code
            for message in self._messages(has_exited=code is not None):
                # An error has no id if the server could not read the question.
                if "method" not in message and (message.get("id") == number or message.keys() >= {"jsonrpc", "error"}):
                    return message
            if code is not None:
                raise ServerFault("was not found" if code == _NOT_FOUND else f"exited with {code}", self._last_words)
        raise ServerFault("gave no answer in time", self._last_words)

    def _messages(self, *, has_exited: bool) -> list[Document]:
        for stream, chunk in self._child.drain() if has_exited else self._child.read(0.1):
            if stream == STDOUT:
                self._unread += chunk
            else:
                self._stderr = (self._stderr + chunk)[-_MOST_WORDS_BYTES:]
        *lines, self._unread = self._unread.split(b"\n")
        messages = []
        for line in lines:
            with suppress(ValueError, RecursionError):  # some servers also log there
                messages.append(json.loads(line))
        return [each for each in messages if isinstance(each, dict)]

    @property
    def _last_words(self) -> str:
        return "\n".join(self._stderr.decode(errors="replace").strip().splitlines()[-3:])
