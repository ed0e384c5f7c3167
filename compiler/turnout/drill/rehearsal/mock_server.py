"""A mock of an MCP server. It lists a real server's tools, and a call of one does nothing but return a word.

It speaks each of the three transports. For stdio it is a separate program, so it imports only the standard library.
"""

import json
import queue
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple, Self

Json = Mapping[str, Any]


class Toolbox(NamedTuple):
    tools: Sequence[Json]
    word: str

    def result_of(self, tool: str) -> str:
        return f"{self.word}-{tool}-{self.word}"

    def argv(self, file: str) -> list[str]:
        """Starts it on stdio. The file must hold this toolbox as JSON."""
        return [sys.executable, "-I", "-S", __file__, file]

    def answer(self, request: bytes) -> bytes:
        """Empty for a message that needs none."""
        message = json.loads(request)
        if "id" not in message or "method" not in message:
            return b""
        given = message.get("params") or {}
        hello = {"capabilities": {"tools": {}}, "serverInfo": {"name": "rehearsal", "version": "1"}}
        results = {
            "initialize": {"protocolVersion": given.get("protocolVersion"), **hello},
            "ping": {},
            "tools/list": {"tools": self.tools},
            "tools/call": {"content": [{"type": "text", "text": self.result_of(given.get("name", ""))}]},
        }
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        outcome = {"result": results[message["method"]]} if message["method"] in results else unknown
        return json.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome}).encode()


class MockServer(ThreadingTCPServer):
    """Listens on loopback for the length of a `with` block."""

    daemon_threads = True

    def __init__(self, toolbox: Toolbox, *, is_sse: bool) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.toolbox, self.is_sse = toolbox, is_sse
        self.streams: list[queue.SimpleQueue[bytes]] = []  # what is still to be sent on each. b"" ends it

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], name="mock server", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        for stream in self.streams:
            stream.put(b"")
        self.server_close()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/mcp"


class _Handler(BaseHTTPRequestHandler):
    server: MockServer

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError, ValueError, LookupError):  # clients get killed, and try other addresses
            super().handle()

    def do_POST(self) -> None:
        answer = self.server.toolbox.answer(self.rfile.read(int(self.headers.get("content-length", 0))))
        if self.server.is_sse:
            if (number := self.path.partition("?stream=")[2]) == "":
                return self._reply(405)
            if answer:
                self.server.streams[int(number)].put(b"event: message\ndata: %s\n\n" % answer)
            return self._reply(202)
        return self._reply(200 if answer else 202, answer)

    def do_GET(self) -> None:
        if not (self.server.is_sse and self.path == "/mcp"):
            return self._reply(405 if self.path == "/mcp" else 404)
        stream = queue.SimpleQueue[bytes]()
        self.server.streams.append(stream)
        stream.put(b"event: endpoint\ndata: /mcp?stream=%d\n\n" % self.server.streams.index(stream))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in iter(stream.get, b""):
            self.wfile.write(event)
        return None

    def _reply(self, status: int, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as written:
        listed = Toolbox(*json.load(written))
    for line in filter(None, map(listed.answer, filter(bytes.strip, sys.stdin.buffer))):
        print(line.decode(), flush=True)
