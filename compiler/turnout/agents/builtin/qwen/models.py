"""Which model `init` writes for Qwen Code."""

import re

from turnout.agents import config_files
from turnout.agents.builtin.qwen import settings
from turnout.agents.cli import Call
from turnout.agents.fields import Document, items, mapping, text
from turnout.agents.models import NO_LOGIN, Inquiry, Models, Offer, Unusable

_VARIABLES = {"anthropic": ["ANTHROPIC_MODEL"], "gemini": ["GEMINI_MODEL"], "vertex-ai": ["GOOGLE_MODEL"]}
# The command is answered locally, and the first event names the model.
_WHICH_MODEL = ["--no-chat-recording", "-o", "stream-json", "/model"]


def _configured(call: Call) -> str:
    chosen, home = _settings(call), settings.home(call)
    files = [*config_files.upwards(call.folder, ".qwen/.env", ".env"), home / ".env", call.place("", "~/.env")]
    variables = {**mapping(chosen, "env"), **config_files.first_dotenv(files), **call.environ}
    found = [
        re.sub(r"^\$runtime\|[^|]*\|", "", text(chosen, "model", "name") or text(chosen, "model")),
        *(text(variables, name) for name in _VARIABLES.get(_login(chosen), ["OPENAI_MODEL", "QWEN_MODEL"])),
        *(text(each, "id") for each in items(chosen, "modelProviders", _login(chosen))),
    ]
    return next(filter(None, found), "")


def _offer(inquiry: Inquiry) -> Offer:
    chosen = _settings(inquiry.call)
    if _login(chosen) == "qwen-oauth":
        raise Unusable("it has only a Qwen OAuth login, which is discontinued. Give it a key with its /auth")
    if not (inquiry.account.key or mapping(chosen, "security", "auth")):
        return Offer(doubt=NO_LOGIN)
    if inquiry.call.model:
        return Offer()
    return Offer(text(inquiry.ask(["--auth-type", _login(chosen), *_WHICH_MODEL], "").document, "model"))


def _settings(call: Call) -> Document:
    return config_files.merged(settings.layers(call))


def _login(chosen: Document) -> str:
    return text(chosen, "security", "auth", "selectedType") or "openai"


MODELS = Models(_configured, _offer, maker="qwen")
