"""Which model `init` writes for Codex."""

from contextlib import suppress

from turnout.agents import config_files
from turnout.agents.builtin.codex.settings import settings
from turnout.agents.cli import Call
from turnout.agents.fields import Document, get, items, number, text
from turnout.agents.models import NO_LOGIN, Inquiry, Models, Offer, is_superseded


def _configured(call: Call) -> str:
    chosen = settings(call, with_project=True)
    return text(chosen, "profiles", text(chosen, "profile"), "model") or text(chosen, "model")


def _offer(inquiry: Inquiry) -> Offer:
    model, account, catalogue = inquiry.call.model, inquiry.account, _catalogue(inquiry)
    is_logged_out = not (account.key or account.opaque) and inquiry.ask(["login", "status"], "").code == 1
    current = [
        name
        for name, each in catalogue.items()
        if each.get("visibility", "list") == "list"
        and not each.get("upgrade")
        and (each.get("supported_in_api", True) or not account.key)
    ]
    offer = Offer(next(iter(current), ""), doubt=NO_LOGIN if is_logged_out else "")
    # A ChatGPT login loses a model soon after it has a successor. A key keeps it until it is retired for everyone.
    keeps_old_models = account.key or account.endpoint
    upgrade = get(catalogue, model, "upgrade")
    if upgrade and not account.endpoint and (not account.key or get(upgrade, "retirement_at")):
        successor = text(upgrade, "model")
        return offer._replace(
            model=successor if successor in current else offer.model, objection="it is retiring that one"
        )
    if not keeps_old_models and is_superseded(model, catalogue):
        return offer._replace(objection="it no longer lists that one")
    return offer


def _catalogue(inquiry: Inquiry) -> dict[str, Document]:
    """Each model by its name, in the order in which Codex prefers them."""
    listed = items(inquiry.ask(["debug", "models"], "").document, "models")
    with suppress(config_files.Unreadable):
        cache = inquiry.call.place("CODEX_HOME", "~/.codex") / "models_cache.json"
        listed = listed or items(config_files.read(cache), "models")
    named = (each for each in listed if text(each, "slug"))
    return {each["slug"]: each for each in sorted(named, key=lambda each: number(each, "priority") or 0)}


MODELS = Models(_configured, _offer, maker="gpt")
