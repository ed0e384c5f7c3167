"""A real MCP server with two tools, which notes each start and each call, and the token that came with the call.

docs = StdioServer(tmp_path / "docs.jsonl")
entry = docs.definition("${DOCS_TOKEN}")  # for `mcpServers` in .mcp.json
...
assert docs.calls == [Called("lookup", "a word", token="the value of DOCS_TOKEN")]

`lookup` says that it only reads, which some CLIs take as leave to call it. `publish` says nothing of itself.
"""

import asyncio
import json
import os
import socket
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

TOKEN_VARIABLE, TOKEN_HEADER = "MCP_TOKEN", "X-Token"


class Called(NamedTuple):
    tool: str
    text: str
    token: str | None = None


def answer_to(tool, text):
    """What a tool returns. It is in no call's input, so a model can have it only from the server."""
    return f"{tool} answers {text[::-1]}"


class _Noted:
    def __init__(self, notes):
        self._notes = Path(notes)

    def _of_kind(self, kind):
        lines = self._notes.read_text().splitlines() if self._notes.exists() else []
        return [note[kind] for note in map(json.loads, lines) if kind in note]

    @property
    def calls(self):
        return [Called(*each) for each in self._of_kind("call")]


class StdioServer(_Noted):
    """Whoever is given its definition starts it. It then says nothing for `delay` seconds."""

    def __init__(self, notes, delay=0):
        super().__init__(notes)
        self.argv = [sys.executable, "-I", __file__, str(notes), str(delay)]

    def definition(self, token=None):
        return {"command": self.argv[0], "args": self.argv[1:]} | ({"env": {TOKEN_VARIABLE: token}} if token else {})

    @property
    def starts(self):
        """The `folder` and the `environ` of each start."""
        return self._of_kind("start")


class HttpServer(_Noted):
    """Runs in this process for the length of a `with` block. Its first answer comes `delay` seconds late.

    It may be given a `listener`, such as one made in another network namespace.
    """

    def __init__(self, notes, delay=0, *, is_sse=False, listener=None):
        super().__init__(notes)
        self._delay, self._is_sse = delay, is_sse
        self._listener = listener or socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/{'sse' if is_sse else 'mcp'}"
        self.requests = []  # the headers of each

    def definition(self, token=None):
        entry = {"type": "sse" if self._is_sse else "http", "url": self.url}
        return entry | ({"headers": {TOKEN_HEADER: token}} if token else {})

    def __enter__(self):
        import uvicorn

        server = _server(self._notes)
        self._app = server.sse_app() if self._is_sse else server.streamable_http_app()
        config = uvicorn.Config(self._serve, interface="asgi3", log_config=None, timeout_graceful_shutdown=1)
        self._uvicorn = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._uvicorn.run, args=[[self._listener]], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._uvicorn.should_exit = True
        self._thread.join()

    async def _serve(self, scope, receive, send):
        if scope["type"] == "http":
            if not self.requests:
                self._ready_at = time.monotonic() + self._delay
            self.requests.append({name.decode(): value.decode() for name, value in scope["headers"]})
            await asyncio.sleep(self._ready_at - time.monotonic())
        await self._app(scope, receive, send)


@contextmanager
def answering(respond, tls=None):
    """A server that answers each request with the status, headers and body that `respond` makes of it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            status, headers, body = respond(self.path, self.headers, message)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

        do_GET = do_DELETE = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        server.shutdown()


def _note(notes, **note):
    with open(notes, "a") as file:
        file.write(json.dumps(note) + "\n")


def _server(notes):
    from mcp.server.mcpserver import Context, MCPServer  # slow to import
    from mcp.types import ToolAnnotations

    server = MCPServer("test", log_level="ERROR")

    def called(tool, text, context):
        token = os.environ.get(TOKEN_VARIABLE) if context.headers is None else context.headers.get(TOKEN_HEADER)
        _note(notes, call=[tool, text, token])
        return answer_to(tool, text)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
    def lookup(text: str, context: Context) -> str:
        """Look a text up."""
        return called("lookup", text, context)

    @server.tool(structured_output=False)
    def publish(text: str, context: Context) -> str:
        """Publish a text."""
        return called("publish", text, context)

    return server


if __name__ == "__main__":
    _note(sys.argv[1], start={"folder": os.getcwd(), "environ": dict(os.environ)})
    time.sleep(float(sys.argv[2]))
    _server(sys.argv[1]).run()
