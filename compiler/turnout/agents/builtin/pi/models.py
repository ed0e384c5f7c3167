"""Which model `init` writes for pi."""

import re

from turnout.agents import config_files
from turnout.agents.builtin.pi import settings
from turnout.agents.cli import Call
from turnout.agents.fields import text
from turnout.agents.models import NO_LOGIN, Inquiry, Models, Offer, is_superseded, objects_in


def _configured(call: Call) -> str:
    folders = (settings.agent_folder(call), call.folder / ".pi")
    chosen = config_files.merged(config_files.read(each / "settings.json") for each in folders)
    vendor, model = text(chosen, "defaultProvider"), text(chosen, "defaultModel")
    return f"{vendor}/{model}" if vendor and model else model


def _offer(inquiry: Inquiry) -> Offer:
    """pi lists, and picks from, only the models of vendors that it has a key or a login for."""
    model, table = inquiry.call.model, inquiry.ask(["--list-models"], "").text
    listed = ["/".join(each) for each in re.findall(r"^(\S+) {2,}(\S+) {2,}\d", table, re.M)]
    if not listed:
        return Offer(doubt=NO_LOGIN if table.startswith("No models") else "")
    if model in listed:
        return Offer()
    if "/" not in model:
        objection = "that does not say the vendor"
    elif not any(each.partition("/")[0] == model.partition("/")[0] for each in listed):
        objection = "it has no key or login for that vendor"
    elif is_superseded(model, listed):
        objection = "it no longer lists that one"
    else:
        return Offer()
    state = inquiry.ask(["--mode", "rpc", "--no-session"], '{"type": "get_state"}\n')
    picked = (
        "/".join(text(each, "data", "model", key) for key in ("provider", "id")) for each in objects_in(state.text)
    )
    namesakes = (each for each in listed if each.partition("/")[2] == model)
    return Offer(next((each for each in (*namesakes, *picked) if each in listed), ""), objection)


MODELS = Models(_configured, _offer)
