"""The relay between a CLI's stdio and a real MCP server at an address."""

import json
import socket
import subprocess
from contextlib import contextmanager

import pytest

from support.mcp_server import TOKEN_HEADER, Called, HttpServer, answer_to, answering
from turnout.agents import mcp_relay

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


@contextmanager
def relay_to(url, tmp_path, *, is_sse=False):
    """Gives a function that sends a request, and returns its answer."""
    (tmp_path / "relay.json").write_text(mcp_relay.definition(url, {TOKEN_HEADER: "the-token"}, is_sse, {}))
    argv = mcp_relay.argv(str(tmp_path / "relay.json"))
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={}) as process:

        def ask(method, **params):
            print(json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}), file=process.stdin)
            process.stdin.flush()
            answer = json.loads(process.stdout.readline())
            if method == "initialize":
                print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=process.stdin)
            return answer

        yield ask
    assert process.returncode == 0


def result(message, **fields):
    return json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": HELLO | fields})


@pytest.mark.parametrize("is_sse", [False, True])
def test_a_tool_is_called_with_the_headers(tmp_path, is_sse):
    with HttpServer(tmp_path / "notes", is_sse=is_sse) as server, relay_to(server.url, tmp_path, is_sse=is_sse) as ask:
        ask("initialize", **HELLO)
        answer = ask("tools/call", name="lookup", arguments={"text": "é\nx"})
    assert answer["result"]["content"][0]["text"] == answer_to("lookup", "é\nx")
    assert server.calls == [Called("lookup", "é\nx", "the-token")]


@pytest.mark.parametrize("is_sse", [False, True])
def test_a_dead_server_is_an_error_that_does_not_name_its_address(tmp_path, is_sse):
    with socket.socket() as reserved:  # it is ours, and does not listen
        reserved.bind(("127.0.0.1", 0))
        with relay_to(f"http://127.0.0.1:{reserved.getsockname()[1]}/a-secret", tmp_path, is_sse=is_sse) as ask:
            assert ask("initialize", **HELLO)["error"]["message"] == "the MCP server failed: Connection refused"


def test_a_redirect_is_followed_only_on_the_same_host(tmp_path):
    with HttpServer(tmp_path / "notes") as other:
        targets = {"/near": "/mcp", "/far": other.url}

        def respond(path, headers, message):
            if path in targets:
                return 307, {"Location": targets[path]}, ""
            return 200, {}, result(message, login=headers["Authorization"])

        with answering(respond) as url:
            with relay_to(f"{url.replace('//', '//a:b%40@')}/near", tmp_path) as ask:
                assert ask("initialize", **HELLO)["result"]["login"] == "Basic YTpiQA=="
            with relay_to(f"{url}/far", tmp_path) as ask:
                assert "another host" in ask("initialize", **HELLO)["error"]["message"]
    assert other.requests == []


def test_a_forgotten_session_is_renewed_and_a_closed_stream_is_resumed(tmp_path):
    sessions, stream = [], {"Content-Type": "text/event-stream"}

    def respond(_, headers, message):
        if message.get("method") == "initialize":
            sessions.append(str(len(sessions)))
            return 200, {"Mcp-Session-Id": sessions[-1]}, result(message)
        if headers["Mcp-Session-Id"] == "0":
            return 404, {}, ""
        if headers["Last-Event-ID"] == "7":
            return 200, stream, f"data: {result({'id': 'ping'}, version=headers['MCP-Protocol-Version'])}\r\n\r\n"
        return 200, stream, "id: 7\nretry: 1\ndata:\n\n"

    with answering(respond) as url, relay_to(url, tmp_path) as ask:
        ask("initialize", **HELLO)
        assert ask("ping")["result"]["version"] == HELLO["protocolVersion"]
    assert sessions == ["0", "1"]
