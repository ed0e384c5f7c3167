"""What the tests' mock provider adds to each protocol: thoughts, and the errors that a rehearsal never meets.

The errors are modelled on the vendors' public formats, and are not recordings.
"""

import re

from turnout.drill.rehearsal import protocols
from turnout.drill.rehearsal.protocols import Refusal, Tokens, as_json, new_id

THOUGHT = "**Thinking** about the task. "
_RETRY_AFTER = {"retry-after": "5"}
_WINDOW_SECONDS = 3600


def speaking_to(request, thoughts=0, tokens=None):
    """The request's protocol. Its reply begins with so many thoughts."""
    plain = protocols.protocol_of(request) or _of_a_lookup(request)
    richer = next(each for each in (_Messages, _Responses, _Chat, _GenerateContent) if issubclass(each, plain))
    protocol = richer(request)
    protocol.thoughts, protocol.tokens = thoughts, tokens or Tokens()
    return protocol


def _of_a_lookup(request):
    """All three vendors look up a model at `.../models/NAME`, so the end of the path does not tell them apart."""
    if "/v1beta/" in request.path:
        return protocols.GenerateContent
    return protocols.Messages if "anthropic-version" in request.headers else protocols.ChatCompletions


def with_headers(response, headers, prefix=""):
    return response._replace(headers=response.headers | {prefix + k.lower(): v for k, v in headers.items()})


class _Failing:
    def fail(self, kind):
        if kind in ("no_key", "quota"):
            return self.refuse(Refusal[kind.upper()])
        if kind == "rate_limit":
            return with_headers(self.rate_limit(), _RETRY_AFTER)
        return self.usage_limit() if kind == "usage_limit" else self.other_failure(kind)

    def usage_limit(self):
        return self.refuse(Refusal.QUOTA)

    @property
    def window_reset(self):
        return int(self.request.at) + _WINDOW_SECONDS


class _Messages(_Failing, protocols.Messages):
    is_word_by_word = False

    def blocks(self, text, call):
        thinking = {"type": "thinking", "thinking": THOUGHT * self.thoughts, "signature": "mock"}
        return ([thinking] if self.thoughts else []) + super().blocks(text, call)

    def in_pieces(self, block):
        if block["type"] == "text" and self.is_word_by_word:
            words = re.findall(r"\s*\S+\s*", block["text"])
            return block | {"text": ""}, [{"type": "text_delta", "text": each} for each in words]
        if block["type"] != "thinking":
            return super().in_pieces(block)
        thoughts = [{"type": "thinking_delta", "thinking": THOUGHT}] * self.thoughts
        return block | {"thinking": "", "signature": ""}, [*thoughts, {"type": "signature_delta", "signature": "mock"}]

    def rate_limit(self):
        throttled = (
            "This request would exceed the rate limit for your organization of 30,000 input tokens per minute. "
            "Reduce the prompt length or the maximum tokens requested, or try again later."
        )
        return self.error(429, "rate_limit_error", throttled)

    def usage_limit(self):
        window = {"status": "rejected", "reset": str(self.window_reset), "representative-claim": "five_hour"}
        window |= {"5h-utilization": "1.0", "5h-reset": str(self.window_reset)}
        response = with_headers(self.rate_limit(), window, "anthropic-ratelimit-unified-")
        return with_headers(response, {"retry-after": str(_WINDOW_SECONDS)})

    def other_failure(self, kind):
        errors = {
            "auth": (401, "authentication_error", "invalid x-api-key"),
            "model_not_found": (404, "not_found_error", f"model: {self.request.model}"),
            "overloaded": (529, "overloaded_error", "Overloaded"),
            "server_error": (500, "api_error", "Internal server error"),
            "prompt_too_long": (400, "invalid_request_error", "prompt is too long: 1214290 tokens > 1000000 maximum"),
        }
        return self.error(*errors[kind])


class _OpenAi(_Failing):
    def rate_limit(self):
        throttled = (
            f"Rate limit reached for {self.request.model} in organization org-mock on tokens per min (TPM): "
            "Limit 30000, Used 28000, Requested 9000. Please try again in 5s."
        )
        return self.error(429, "tokens", "rate_limit_exceeded", throttled)

    def other_failure(self, kind):
        invalid = "invalid_request_error"
        bad_key = (
            "Incorrect API key provided: fake-key****test. "
            "You can find your API key at https://platform.openai.com/account/api-keys."
        )
        no_model = f"The model `{self.request.model}` does not exist or you do not have access to it."
        broken = "The server had an error while processing your request. Sorry about that!"
        too_long = "Your input exceeds the context window of this model. Please adjust your input and try again."
        errors = {
            "auth": (401, invalid, "invalid_api_key", bad_key),
            "model_not_found": (404, invalid, "model_not_found", no_model),
            "overloaded": (503, "server_error", None, "The engine is currently overloaded, please try again later."),
            "server_error": (500, "server_error", None, broken),
            "prompt_too_long": (400, invalid, "context_length_exceeded", too_long),
        }
        return self.error(*errors[kind])


class _Responses(_OpenAi, protocols.Responses):
    def items(self, text, call):
        items = []
        if self.thoughts:
            summary = [{"type": "summary_text", "text": THOUGHT * self.thoughts}]
            items.append({"type": "reasoning", "id": new_id("rs"), "summary": summary})
        if self._asks_to_compact():
            items.append({"type": "compaction", "id": new_id("cmp"), "encrypted_content": text})
            text = ""
        return items + super().items(text, call)

    def _asks_to_compact(self):
        """Here the provider shortens a conversation, and returns it as an item that the client cannot read."""
        conversation = self.request.body.get("input")
        last = conversation[-1] if isinstance(conversation, list) and conversation else None
        return isinstance(last, dict) and last.get("type") == "compaction_trigger"

    def in_pieces(self, item):
        if item["type"] != "reasoning":
            return super().in_pieces(item)
        thought = {"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": THOUGHT}
        return item | {"summary": []}, [thought] * self.thoughts

    def usage_limit(self):
        error = {"type": "usage_limit_reached", "message": "The usage limit has been reached", "plan_type": "plus"}
        window = {"used-percent": "100", "window-minutes": "300", "reset-at": str(self.window_reset)}
        response = as_json(429, {"error": error | {"resets_at": self.window_reset}})
        return with_headers(response, window, "x-codex-primary-")


class _Chat(_OpenAi, protocols.ChatCompletions):
    def encode(self, text, call):
        whole, events = super().encode(text, call)
        choice = events[0]["choices"][0] | {"delta": {"role": "assistant", "reasoning_content": THOUGHT}}
        return whole, [events[0] | {"choices": [choice]}] * self.thoughts + events


class _GenerateContent(_Failing, protocols.GenerateContent):
    def encode(self, text, call):
        whole, events = super().encode(text, call)
        return whole, [self.body([{"text": THOUGHT, "thought": True}])] * self.thoughts + events

    def rate_limit(self):
        return self.exhausted("Minute", 5)

    def other_failure(self, kind):
        if kind == "auth":
            why = {"reason": "API_KEY_INVALID", "domain": "googleapis.com"}
            return self.error(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key.", ErrorInfo=why)
        no_model = (
            f"models/{self.request.model} is not found for API version v1beta, or is not supported for "
            "generateContent. Call ListModels to see the list of available models and their supported methods."
        )
        too_long = "The input token count (1214290) exceeds the maximum number of tokens allowed (1048576)."
        errors = {
            "model_not_found": (404, "NOT_FOUND", no_model),
            "overloaded": (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
            "server_error": (500, "INTERNAL", "An internal error has occurred. Please retry."),
            "prompt_too_long": (400, "INVALID_ARGUMENT", too_long),
        }
        return self.error(*errors[kind])
