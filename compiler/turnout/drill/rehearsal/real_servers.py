"""Starts a real MCP server as a job would, and asks which tools it has. It calls none, as a tool may do anything."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from turnout.agents import mcp_relay
from turnout.agents.equipment import Server
from turnout.agents.fields import Document, items, mapping, text
from turnout.attempt.context import Stop
from turnout.base import awake
from turnout.base.process import STDOUT, Listening
from turnout.base.version import VERSION

_SECONDS_TO_LIST = 60
_HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "turnout", "version": VERSION}}
_MOST_WORDS_BYTES = 64 * 1024


class NoList(Exception):
    """The message completes the sentence "the server ...". `said` is the server's own, and may hold its secrets."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


def tools_of(server: Server, environ: Mapping[str, str], project: Path, stop: Stop) -> list[Document]:
    """Raises NoList."""
    try:
        with tempfile.TemporaryDirectory(prefix="turnout-drill-") as scratch:
            argv = server.argv or _relay_to(server, environ, Path(scratch, "relay.json"))
            with Listening(argv, {**environ, **server.env}, project / server.cwd) as child:
                return _Conversation(child, stop).tools()
    except (OSError, ValueError) as error:
        raise NoList("did not start", str(error)) from None


def _relay_to(server: Server, environ: Mapping[str, str], file: Path) -> Sequence[str]:
    file.write_text(mcp_relay.definition(server.url, server.headers, server.is_sse, environ))
    return mcp_relay.argv(str(file))


class _Conversation:
    def __init__(self, child: Listening, stop: Stop) -> None:
        self._child, self._stop, self._ids = child, stop, count(1)
        self._deadline = awake.now() + _SECONDS_TO_LIST
        self._unread = self._stderr = b""

    def tools(self) -> list[Document]:
        offers = mapping(self._ask("initialize", _HELLO), "capabilities")
        self._send(method="notifications/initialized")
        pages = [self._ask("tools/list", {})] if "tools" in offers else [{}]
        while cursor := pages[-1].get("nextCursor"):
            pages.append(self._ask("tools/list", {"cursor": cursor}))
        # The end of its input lets a server tidy up, and end a container or a remote session.
        self._child.send(b"", is_last=True)
        self._child.wait(2)
        listed = (each for page in pages for each in items(page, "tools"))
        return [each for each in listed if isinstance(each, dict) and text(each, "name")]

    def _send(self, **message: Any) -> None:
        self._child.send(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def _ask(self, method: str, params: Document) -> Document:
        self._send(id=(number := next(self._ids)), method=method, params=params)
        while awake.now() < self._deadline and not self._stop.signal:
            code = self._child.exit_code
            for message in self._messages(has_exited=code is not None):
                if "method" not in message and message.get("id") == number:
                    if "error" in message:
                        raise NoList("did not list its tools", text(mapping(message, "error"), "message"))
                    return mapping(message, "result")
            if code is not None:
                raise NoList(f"exited with {code}", self._last_words)
        raise NoList("gave no answer in time", self._last_words)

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
