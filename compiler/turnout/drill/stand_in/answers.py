"""The HTTP response that a request gets. No I/O: the server sends it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from turnout.drill.stand_in.failures import Refusal
from turnout.drill.stand_in.protocols import Protocol, protocol_of, refusals_for_lookup
from turnout.drill.stand_in.protocols.wire import server_sent
from turnout.drill.stand_in.request import Request
from turnout.drill.stand_in.script import Playback
from turnout.drill.stand_in.steps import Call, Fail, Hang, Reply, Say, Step

_UNSCRIPTED = Say("Done.")
_INTERRUPTED = Say("I have started on the task and")
# A lookup generates nothing, so limits and overload do not touch it.
_LOOKUP_FAILURES = ("no_key", "auth", "model_not_found", "server_error")


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    parts: Sequence[bytes | float]  # bytes to send, and seconds to pause between them
    cut: bool = False  # drop the connection in place of ending the body


def answer(request: Request, playback: Playback) -> tuple[Step | None, Response | Hang]:
    """The step that the request meets, if any, and the response."""
    if "upgrade" in request.headers:
        return None, _error(426, "WebSockets are not supported")
    if request.method != "POST":
        return _look_up(request, playback) if "/models/" in f"{request.path}/" else (None, _error(404, "unknown path"))
    if not request.body:
        return None, _error(400, "the body is not a JSON object")
    if request.path.endswith(("/count_tokens", ":countTokens")):
        return None, _json(200, {"input_tokens": 10, "totalTokens": 10}, {})
    if not (protocol := protocol_of(request)):
        return None, _error(404, "unknown path")
    step = playback.next_step(request) if request.has_key else Fail("no_key")
    if isinstance(step, Hang):
        return step, step
    if isinstance(step, Fail):
        return step, _fail(step, request, protocol)
    return step, _reply(step or _UNSCRIPTED, request, protocol)


def _look_up(request: Request, playback: Playback) -> tuple[Step | None, Response | Hang]:
    step = playback.outage(request) if request.has_key else Fail("no_key")
    if isinstance(step, Hang):
        return step, step
    if step and step.kind in _LOOKUP_FAILURES:
        return step, _refuse(refusals_for_lookup(request)(step.kind, request), step)
    model = {"id": request.model, "name": f"models/{request.model}", "object": "model", "type": "model"}
    return None, _json(200, model, {})


def _reply(reply: Reply, request: Request, protocol: Protocol) -> Response:
    offered = reply if isinstance(reply, Call) else None
    while offered and offered.tool not in request.tools:
        offered = offered.alternative
    reply = offered or reply
    encoded = protocol.encode(reply, request)
    if not request.wants_stream:
        whole = _json(200, encoded.whole, reply.headers)
        return Response(200, whole.headers, [reply.seconds, *whole.parts])
    thinking: list[bytes | float] = [server_sent(encoded.thought), 1]
    rest = map(server_sent, [*encoded.content, *encoded.closing])
    parts = [*map(server_sent, encoded.opening), *thinking * reply.seconds, *rest]
    return Response(200, {"content-type": "text/event-stream", **reply.headers}, parts)


def _fail(step: Fail, request: Request, protocol: Protocol) -> Response:
    if step.kind not in ("stream_cut", "stream_cut_early"):
        return _refuse(protocol.refuse(step.kind, request), step)
    encoded = protocol.encode(_INTERRUPTED, request)
    if request.wants_stream:
        events = [*encoded.opening, *encoded.content] if step.kind == "stream_cut" else encoded.opening
        content_type, sent = "text/event-stream", [server_sent(event) for event in events]
    else:
        content_type, sent = "application/json", [json.dumps(encoded.whole).encode()[:60]]
    # The pause lets the client read what came, before it learns that no more will.
    return Response(200, {"content-type": content_type, **step.headers}, [*sent, 0.3], cut=True)


def _refuse(refusal: Refusal, step: Fail) -> Response:
    own = {name.lower(): value for name, value in step.headers.items()}
    return _json(refusal.status, refusal.body, {**refusal.headers, **own})


def _error(status: int, message: str) -> Response:
    return _json(status, {"error": {"message": message}}, {})


def _json(status: int, body: Mapping[str, object], headers: Mapping[str, str]) -> Response:
    return Response(status, {"content-type": "application/json", **headers}, [json.dumps(body).encode()])
