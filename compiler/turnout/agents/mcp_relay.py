"""A program that speaks MCP on stdio, and passes each message on to a server at an address, over HTTP or SSE.

It is for a CLI that lacks one of those transports, or that would show the address or the headers on its command line.
Its argument is a private file with both. They may hold secrets, so no error names them.
"""

import base64
import json
import os
import re
import ssl
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from http.client import HTTPException, HTTPResponse
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, Request, build_opener

Message = dict[str, Any]

_SESSION, _VERSION, _STREAM = "Mcp-Session-Id", "MCP-Protocol-Version", "text/event-stream"
_MOST_REDIRECTS = 5
_FOR_THE_NETWORK = r"(?i)\w+_PROXY|SSL_CERT_\w+|NODE_EXTRA_CA_CERTS"
_printing = threading.Lock()


def definition(url: str, headers: Mapping[str, str], is_sse: bool, environ: Mapping[str, str]) -> str:
    """The content of its file. A CLI may start it with few variables, so those for the network are in there too."""
    variables = {name: value for name, value in environ.items() if re.fullmatch(_FOR_THE_NETWORK, name)}
    return json.dumps([url, dict(headers), is_sse, variables])


def argv(file: str) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, file]


class Broken(Exception):
    """Its message is for the CLI."""


class _Event(NamedTuple):
    kind: str
    data: str
    id: str
    retry_ms: str


class _NoRedirects(HTTPRedirectHandler):
    """urllib would drop a POST's body, and take the headers to any host."""

    def redirect_request(self, *_: object) -> None:
        return None


class _Address:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        parts = urlsplit(url)
        self.url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self._headers = {"User-Agent": "turnout"}
        if parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        self._headers |= headers
        self._opener = build_opener(_NoRedirects, HTTPSHandler(context=_tls() if parts.scheme == "https" else None))

    def open(self, method: str, headers: Mapping[str, str], message: Message | None = None, url: str = "") -> Any:
        body = None if message is None else json.dumps(message).encode()
        headers = {"Accept": f"application/json, {_STREAM}", "Content-Type": "application/json", **headers}
        url = urljoin(self.url, url)
        for _ in range(_MOST_REDIRECTS):
            if urlsplit(url)[:2] != urlsplit(self.url)[:2]:
                raise Broken("it points to another host, which must not get its headers")
            try:
                return self._opener.open(Request(url, body, self._headers | headers, method=method))
            except HTTPError as error:
                if error.code not in (301, 302, 307, 308):
                    raise
                url = urljoin(url, error.headers.get("Location", ""))
                error.close()
        raise Broken("it redirects without end")


def _tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    with suppress(KeyError, OSError):  # most CLIs run on Node, so this is where a company's certificate is named
        context.load_verify_locations(os.environ["NODE_EXTRA_CA_CERTS"])
    return context


class _Streamable:
    """Each message is a POST, whose response holds the answer."""

    def __init__(self, address: _Address) -> None:
        self._address, self._renewing = address, threading.Lock()
        self._session: dict[str, str] = {}
        self._hello: Message = {}

    def send(self, message: Message) -> None:
        session = self._session
        try:
            _print(self._exchange(message))
        except HTTPError as error:
            if error.code != 404 or _SESSION not in session:
                raise
            with self._renewing:  # the server has forgotten the session, as after a restart, and has done nothing
                if session is self._session:
                    list(self._exchange(self._hello))
                    list(self._exchange({"jsonrpc": "2.0", "method": "notifications/initialized"}))
            _print(self._exchange(message))

    def close(self) -> None:
        if _SESSION in self._session:
            self._address.open("DELETE", self._session).close()

    def _exchange(self, message: Message) -> Iterator[Message]:
        is_hello = message.get("method") == "initialize"
        with self._address.open("POST", {} if is_hello else self._session, message) as response:
            if is_hello:
                self._hello, given = message, response.headers.get(_SESSION)
                self._session = {_SESSION: given} if given else {}
            if not _is_a_request(message):
                return
            for each in self._messages_in(response):
                is_the_answer = "method" not in each and each.get("id") == message["id"]
                if is_hello and is_the_answer and "result" in each:
                    self._session[_VERSION] = each["result"]["protocolVersion"]
                yield each
                if is_the_answer:
                    return
        raise Broken("it gave no answer")

    def _messages_in(self, response: HTTPResponse) -> Iterator[Message]:
        if response.headers.get_content_type() != _STREAM:
            yield json.load(response)
            return
        while True:
            last = _Event("", "", "", "")
            with response, suppress(OSError, HTTPException):
                for last in _events_in(response):
                    if last.data:
                        yield json.loads(last.data)
            if not last.id:
                return
            # A server may close the stream of a long call, and expect to be asked for the rest.
            time.sleep(int(last.retry_ms or 1000) / 1000)
            response = self._address.open("GET", self._session | {"Last-Event-ID": last.id})


class _Sse:
    """The older transport. One stream brings all answers, after the address to which messages go."""

    def __init__(self, address: _Address) -> None:
        self._address, self._connecting = address, threading.Lock()
        self._endpoint = ""

    def send(self, message: Message) -> None:
        with self._connecting:
            if not self._endpoint:
                events = _events_in(self._address.open("GET", {"Accept": _STREAM}))
                self._endpoint = next((each.data for each in events if each.kind == "endpoint"), "")
                if not self._endpoint:
                    raise Broken("it does not speak SSE")
                threading.Thread(target=self._listen, args=[events], daemon=True).start()
        self._address.open("POST", {}, message, self._endpoint).close()

    def close(self) -> None:
        """The session ends with the stream."""

    def _listen(self, events: Iterator[_Event]) -> None:
        try:
            _print(json.loads(each.data) for each in events if each.data and each.kind in ("", "message"))
        finally:
            os._exit(1)  # no answer can come now, and this tells the CLI so


def _events_in(lines: Iterable[bytes]) -> Iterator[_Event]:
    fields: dict[str, str] = {}
    data = []
    for line in (each.decode("utf-8-sig", "replace").rstrip("\r\n") for each in lines):
        name, _, value = line.partition(":")
        if name == "data":
            data.append(value.removeprefix(" "))
        elif line:
            fields[name] = value.strip()
        else:
            yield _Event(fields.pop("event", ""), "\n".join(data), fields.get("id", ""), fields.get("retry", ""))
            data.clear()


def _is_a_request(message: Message) -> bool:
    return "method" in message and "id" in message


def _print(messages: Iterable[Message]) -> None:
    for message in messages:
        with _printing:
            print(json.dumps(message), flush=True)


def _pass_on(message: Message, server: _Streamable | _Sse) -> None:
    try:
        server.send(message)
    except Exception as error:  # noqa: BLE001 - the CLI would wait for ever for a request with no answer
        if _is_a_request(message):
            fault = {"code": -32603, "message": f"the MCP server failed: {_reason(error)}"}
            fault |= {"data": {"turnout_outage": _reason(error)}} if _is_an_outage(error) else {}
            _print([{"jsonrpc": "2.0", "id": message["id"], "error": fault}])


def _is_an_outage(error: Exception) -> bool:
    """Whether no client would be served. Another refusal may be about this message, or about the relay's own limits."""
    if isinstance(error, HTTPError):
        return error.code in (401, 403, 404) or error.code >= 500
    return not isinstance(error, Broken)


def _reason(error: Exception) -> str:
    if isinstance(error, HTTPError):
        return f"it answered with HTTP {error.code}"
    cause = getattr(error, "reason", error)
    return str(error) if isinstance(error, Broken) else getattr(cause, "strerror", None) or type(cause).__name__


def _main(url: str, headers: Mapping[str, str], is_sse: bool) -> None:
    server = (_Sse if is_sse else _Streamable)(_Address(url, headers))
    for message in map(json.loads, filter(bytes.strip, sys.stdin.buffer)):
        if _is_a_request(message):
            threading.Thread(target=_pass_on, args=[message, server], daemon=True).start()
        else:  # these are quick, and must arrive before what follows them
            _pass_on(message, server)
    threading.Timer(2, os._exit, [0]).start()
    with suppress(OSError, HTTPException, Broken):
        server.close()
    os._exit(0)


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as written:
        *server, variables = json.load(written)
    os.environ.update(variables)
    _main(*server)
