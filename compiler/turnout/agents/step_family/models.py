"""Which model `init` writes for a CLI of the family.

Its own default will not do: that can be a free model, whose vendor the user has never agreed to send code to.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from turnout.agents import config_files
from turnout.agents.cli import Call
from turnout.agents.fields import Document, get, items, mapping, number, text
from turnout.agents.models import NO_LOGIN, Inquiry, Models, Offer, conformance, is_superseded, objects_in
from turnout.agents.step_family.settings import Brand

# The CLI offers these to anyone who has a token for other work, such as GITHUB_TOKEN.
_WITH_AMBIENT_KEYS = r"github|gitlab|amazon|google-vertex|huggingface|cloudflare|databricks"
_CODING_LINES = r"\b(opus|sonnet|gpt)\b"  # preferred where a gateway has hundreds of models


class _Listed(NamedTuple):
    vendor: str
    name: str  # with the vendor
    can_work: bool  # it calls tools, writes text, and is not on its way out
    price: float
    released: str  # sorts by time


def of(brand: Brand, *, always_lists_its_own: bool = False) -> Models:
    """`always_lists_its_own`: the CLI lists the paid models of its maker's gateway even to a user with no login."""
    return Models(partial(_configured, brand), partial(_offer, brand, always_lists_its_own))


def _configured(brand: Brand, call: Call) -> str:
    settings, recent = brand.settings(call), []
    with suppress(config_files.Unreadable):
        state = call.place("XDG_STATE_HOME", "~/.local/state") / brand.name
        recent = items(config_files.read(state / "model.json"), "recent")
    agent = text(settings, "default_agent") or "build"
    given = [*(get(settings, section, agent, "model") for section in ("agent", "agents")), settings.get("model")]
    return next(filter(None, map(_name, [*given, *recent])), "")


def _name(given: object) -> str:
    if isinstance(given, str):
        return given
    vendor, model = text(given, "providerID"), text(given, "modelID") or text(given, "model")
    return f"{vendor}/{model}" if vendor and model else ""


def _offer(brand: Brand, always_lists_its_own: bool, inquiry: Inquiry) -> Offer:
    call, settings = inquiry.call, brand.settings(inquiry.call)
    model, vendor = call.model, call.model.partition("/")[0]
    declared = mapping(settings, "provider") | mapping(settings, "providers")
    # The CLI is asked outside the project, and so does not list a model that only the project defines.
    if model.partition("/")[2] in mapping(declared, vendor, "models") or not (listed := list(_catalogue(inquiry))):
        return Offer()
    logins = brand.inline(call, "AUTH_CONTENT") or config_files.read(brand.data_folder(call) / "auth.json")
    named = [*logins, *declared]
    if call.environ.get(brand.variable("API_KEY")) or not always_lists_its_own:
        named.append(brand.name)
    usable = [each for each in listed if each.can_work and _is_the_users(each, brand, [vendor, *named])]
    preferred = [vendor, *named, "anthropic", "openai", "google", *(each.vendor for each in usable)]
    best = next(filter(None, (_best([each for each in usable if each.vendor == name]) for name in preferred)), "")
    if not model:
        return Offer(best, doubt="" if best else NO_LOGIN)
    if vendor not in {*declared, *(each.vendor for each in listed)}:
        return Offer(best, "it has no key or login for that vendor")
    is_gone = is_superseded(model.partition("#")[0], (each.name for each in listed))
    return Offer(best, "it no longer lists that one" if is_gone else "")


def _is_the_users(model: _Listed, brand: Brand, named: Collection[str]) -> bool:
    if model.vendor == brand.name:  # its maker's gateway, whose free models need no login
        return model.price > 0 and model.vendor in named
    return model.vendor in named or not re.match(_WITH_AMBIENT_KEYS, model.vendor)


def _best(models: Sequence[_Listed]) -> str:
    """A vendor's newest model that is neither small, nor a variant such as `-fast`, nor among the dearest."""
    names = {each.name for each in models}
    for is_wanted in (
        lambda each: re.search(_CODING_LINES, each.name),
        lambda each: conformance(each.name) != "basic",
        lambda each: each.name.rpartition("-")[0] not in names or re.search(r"-\d$", each.name),
    ):
        models = list(filter(is_wanted, models)) or models
    if not models:
        return ""
    newest = sorted(models, key=lambda each: each.released, reverse=True)[:5]
    usual_price = sorted(each.price for each in newest)[(len(newest) - 1) // 2]
    return next(each.name for each in newest if each.price <= usual_price)


def _catalogue(inquiry: Inquiry) -> Iterator[_Listed]:
    """The models of each vendor that the CLI has a key or a login for, or needs none for."""
    answer = inquiry.ask(["models", "--verbose"], "")
    if answer.code and "--standalone" in answer.text:  # the help of version 2, which has no such flag
        entries = items(inquiry.ask(["api", "--standalone", "get", "/api/model"], "").document, "data")
    else:
        entries = objects_in(answer.text)
    return (_listed(each) for each in entries if text(each, "providerID") and text(each, "id"))


def _listed(entry: Document) -> _Listed:
    """Reads the entries of both versions."""
    can, output = mapping(entry, "capabilities"), get(entry, "capabilities", "output")
    outputs = [kind for kind, has in output.items() if has] if isinstance(output, dict) else output
    can_work = (can.get("toolcall") or can.get("tools")) and outputs == ["text"] and entry.get("status") == "active"
    price = number(next(iter(items(entry, "cost")), entry.get("cost")), "output") or 0
    released = text(entry, "release_date") or str(get(entry, "time", "released") or 0).zfill(16)
    name = f"{entry['providerID']}/{entry['id']}"
    return _Listed(entry["providerID"], name, bool(can_work), price, released)
