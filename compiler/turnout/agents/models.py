"""Which model `init` writes for a CLI: the user's own, else the one that the CLI would pick, else a moving alias.

Vendors retire models every few months, so no CLI's module may name one.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from turnout.agents.cli import Answer, Call, Cli, Inquiry, Offer, Unusable
from turnout.agents.config_files import Unreadable
from turnout.base import secrets

OWN_DEFAULT = "default"
NO_LOGIN = "it seems to have no login or key yet"

_NAME = r"[\w~@][\w~@.:/+#\[\]-]{0,199}"
_VARIABLE = r"(?:\{env:|\$\{?)(\w+)\}?"
_LEVELS = {
    "basic": r"\b(mini|nano|lite|small|haiku|luna|free|\d{1,2}b)\b",
    "expert": r"\b(opus|fable|astra|best)\b",
}


class Choice(NamedTuple):
    models: Sequence[str]  # the first is for hard work, and the last for other roles. Empty if the CLI is left out
    source: str = ""
    remarks: Sequence[str] = ()
    is_doubtful: bool = False


def choose(cli: Cli, call: Call, ask: Callable[[Sequence[str], str], Answer]) -> Choice:
    configured, doubts = "", list[str]()
    try:
        configured = _plausible(cli.models.configured(call), call)
        call = call._replace(model=configured)
        offer = cli.models.offer(Inquiry(call, cli.account(call), ask))
    except Unreadable as error:
        offer = Offer(doubt=f"{error.place} cannot be read")
    except Unusable as reason:
        return Choice([], remarks=[str(reason)])
    if offer.doubt:
        doubts.append(offer.doubt)
    offered = _plausible(offer.model, call)
    if configured and not (offer.objection and (offered or cli.models.aliases)):
        doubts += filter(None, [offer.objection])
        return Choice([configured], f"from your settings for {cli.program}", doubts, bool(doubts))
    remarks = [f"your settings name {configured}, but {offer.objection}", *doubts] if configured else doubts
    if offered:
        return Choice([offered], f"from the catalogue of {cli.program}", remarks, bool(doubts))
    if cli.models.aliases:
        return Choice(cli.models.aliases, f"an alias that {cli.program} keeps up to date", remarks, bool(doubts))
    if leaves_the_choice(cli, OWN_DEFAULT):
        return Choice([OWN_DEFAULT], f"{cli.program} named no model, and picks one for each job", remarks, True)
    return Choice([], remarks=[offer.doubt or "it named no model that you have a key or a login for"])


def leaves_the_choice(cli: Cli | None, model: str | None) -> bool:
    """Whether the CLI is to be given no model. One with several vendors must be told, or it gets no key."""
    return model == OWN_DEFAULT and cli is not None and not cli.multi_vendor and model not in cli.aliases


def conformance(model: str) -> str:
    """A guess from the words that vendors use for their smallest and their largest models."""
    return next((level for level, words in _LEVELS.items() if re.search(words, model, re.I)), "advanced")


def is_superseded(model: str, listed: Iterable[str]) -> bool:
    """Whether a catalogue lacks the model, and has a later one of its line. Any other may just be new, or private."""
    listed, (line, version) = list(listed), _line_and_version(model)
    later = (each for each in map(_line_and_version, listed) if each[0] == line and each[1] > version)
    return model not in listed and bool(version) and any(later)


def _line_and_version(model: str) -> tuple[str, list[int]]:
    vendor, _, name = model.rpartition("/")
    version = re.search(r"\d{1,2}([.-]\d{1,2}\b)?", name)
    return f"{vendor}/{re.split('[^a-z]', name)[0]}", list(map(int, re.findall(r"\d+", version[0] if version else "")))


def _plausible(model: str, call: Call) -> str:
    """The name with its variables filled in, or "" if it could be an option, rubbish or a secret."""
    name = re.sub(_VARIABLE, lambda each: call.environ.get(each[1], " "), model.strip())
    return name if re.fullmatch(_NAME, name, re.A) and secrets.redact(name, call.environ) == name else ""
