import http.client
import json
import time

import pytest

from support.mock_provider import Branch, Call, Fail, Hang, MockProvider, Say, Tokens
from turnout.drill.rehearsal import mock_provider, protocols

PATHS = ["/v1/messages", "/v1/responses", "/v1/chat/completions", "/v1beta/models/m:streamGenerateContent"]
TOOLS = [{"name": "shell"}]


def send(provider, path=PATHS[0], *, method="POST", headers=None, timeout=30, **body):
    connection = http.client.HTTPConnection(provider.url.removeprefix("http://"), timeout=timeout)
    headers = {"X-Api-Key": "fake", "Connection": "close"} | (headers or {})
    connection.request(method, path, json.dumps({"model": "m", "tools": TOOLS} | body), headers)
    return connection


def ask(provider, path=PATHS[0], **options):
    return send(provider, path, **options).getresponse()


def said(provider, **body):
    return json.load(ask(provider, **body))["content"][0]["text"]


def test_the_rehearsals_provider_makes_its_calls_and_then_has_no_quota():
    renamed = protocols.Call("old_shell", {}, alternative=protocols.Call("shell", {}))
    with mock_provider.MockProvider([renamed, protocols.Call("not_offered", {})]) as provider:
        assert ask(provider, headers={"X-Api-Key": ""}).status == 401
        assert said(provider, tools=[]) == "Done."
        assert [json.load(ask(provider))["content"][0]["name"] for _ in range(2)] == ["shell", "not_offered"]
        assert [ask(provider, path).status for path in PATHS] == [400, 429, 429, 429]


def test_steps_are_played_in_order_and_then_the_answer_is_done():
    script = [Fail("overloaded", times=2), Call("shell", {"command": "ls"}), Say("One.")]
    with MockProvider(script) as provider:
        assert [ask(provider).status for _ in range(2)] == [529, 529]
        assert json.load(ask(provider))["content"][0]["input"] == {"command": "ls"}
        assert [said(provider), said(provider)] == ["One.", "Done."]
    assert [request.step for request in provider.requests] == [script[0], *script, None]


def test_a_request_without_tools_uses_no_step_but_meets_a_lasting_outage():
    with MockProvider([Say("One."), Fail("quota")]) as provider:
        assert [said(provider, tools=[]), said(provider)] == ["Done.", "One."]
        assert [ask(provider, tools=tools).status for tools in ([], TOOLS, TOOLS)] == [400, 400, 400]


def test_a_branch_has_its_own_place_in_its_own_script():
    branch = Branch(lambda request: request.mentions('sum "it" up'), [Say("Summary.")])
    with MockProvider([Say("Main.")], branch) as provider:
        assert said(provider, system='Please sum "it" up.', tools=[]) == "Summary."
        assert said(provider, system='Please sum "it" up.') == "Done."
        assert said(provider) == "Main."


def test_requests_are_kept_with_their_headers_and_bodies():
    with MockProvider() as provider:
        ask(provider, f"{PATHS[3]}?alt=sse", tools=[{"functionDeclarations": TOOLS}, {"function": {"name": "read"}}])
    (request,) = provider.requests
    assert (request.path, request.model, request.tools) == (PATHS[3], "m", ["shell", "read"])
    assert (request.headers["x-api-key"], request.body["model"]) == ("fake", "m")


@pytest.mark.parametrize("path", PATHS)
def test_a_slow_reply_streams_thoughts_then_its_text_and_tokens(path):
    with MockProvider([Say("Hello.", seconds=1, tokens=Tokens(output=4321), headers={"x-left": "7"})]) as provider:
        started, response = time.monotonic(), ask(provider, path, stream=True)
        stream = response.read().decode()
    assert time.monotonic() - started >= 1
    assert stream.index("Thinking") < stream.index("Hello.") < stream.index(": 4321")
    assert response.headers["x-left"] == "7"


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kind", ["stream_cut", "stream_cut_early"])
def test_a_cut_stream_never_ends(path, kind):
    with MockProvider([Fail(kind)]) as provider, pytest.raises(http.client.IncompleteRead) as cut:
        ask(provider, path, stream=True).read()
    assert (b"I have started" in cut.value.partial) == (kind == "stream_cut")


@pytest.mark.parametrize("path", PATHS)
def test_limits_are_refused_with_the_headers_of_the_step(path):
    script = [Fail("rate_limit", times=1), Fail("usage_limit", headers={"Retry-After": "9"})]
    with MockProvider(script) as provider:
        responses = [ask(provider, path), ask(provider, path)]
    assert [(each.status, each.headers.get_all("retry-after")) for each in responses] == [(429, ["5"]), (429, ["9"])]


def test_a_hang_ends_with_the_mock_provider():
    with MockProvider([Hang()]) as provider:
        with pytest.raises(TimeoutError):
            ask(provider, timeout=0.2)
        waiting = send(provider)
    with pytest.raises(ConnectionError):
        waiting.getresponse()


def test_what_is_not_a_request_for_a_reply_uses_no_step():
    with MockProvider([Say("One.")]) as provider:
        assert ask(provider, headers={"X-Api-Key": ""}).status == 401
        assert ask(provider, headers={"Content-Length": "0"}).status == 400
        assert ask(provider, "/v1/other").status == 404
        assert ask(provider, "/v1/messages/count_tokens").status == 200
        assert ask(provider, "/v1/models/m", method="GET").status == 200
        assert ask(provider, "/v1/responses", method="GET", headers={"Upgrade": "websocket"}).status == 426
        assert said(provider) == "One."


def test_a_mistaken_step_is_refused_when_it_is_made():
    with pytest.raises(ValueError, match="unknown failure 'qouta'"):
        Fail("qouta")
    with pytest.raises(ValueError, match="times is 0"):
        Hang(times=0)
