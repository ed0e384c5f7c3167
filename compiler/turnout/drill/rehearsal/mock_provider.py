"""A mock of a model provider. It listens on loopback, plays a script, and keeps what it was asked."""

import json
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Self

from turnout.drill.rehearsal.protocols import Call, Json, Refusal, Request, Response, answer_aside, protocol_of


class MockProvider(ThreadingTCPServer):
    """For the length of a `with` block, its model makes these calls, one in each turn. Then its quota is spent.

    Any key is accepted, but a request with none is refused.
    """

    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, calls: Iterable[Call]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self._calls = list(calls)
        self._requests: list[Request] = []
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], name="mock provider", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}"

    @property
    def requests(self) -> list[Request]:
        """Every request so far, oldest first."""
        with self._lock:
            return list(self._requests)

    def receive(self, request: Request) -> Response:
        with self._lock:
            request = replace(request, step=self._next_step(request))
            self._requests.append(request)
        return self._answer(request)

    def _next_step(self, request: Request) -> Call | Refusal | None:
        if not protocol_of(request):
            return None
        if not request.has_key:
            return Refusal.NO_KEY
        if not self._calls:
            return Refusal.QUOTA
        # Clients also ask for titles and the like. They offer no tools then, and must not use up the task's calls.
        return self._calls.pop(0) if request.tools else None

    def _answer(self, request: Request) -> Response:
        if not (protocol := protocol_of(request)):
            return answer_aside(request)
        if isinstance(request.step, Refusal):
            return protocol(request).refuse(request.step)
        if request.step:
            return protocol(request).reply("", request.step.among(request.tools))
        return protocol(request).reply("Done.", None)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: MockProvider

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):  # Clients give up, and get killed.
            super().handle()

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(time.time(), self.command, self.path.partition("?")[0], headers, self._read_body())
        response = self.server.receive(request)
        self.send_response(response.status)
        for name, value in {**response.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            for chunk in response.chunks:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_POST

    def _read_body(self) -> Json:
        try:
            body = json.loads(self.rfile.read(max(0, int(self.headers.get("content-length", 0)))))
        except ValueError:
            return {}
        return body if isinstance(body, dict) else {}
