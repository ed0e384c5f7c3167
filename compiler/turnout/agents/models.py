"""Which model `init` writes for a CLI: the user's own, else the one that the CLI would pick, else a moving alias.

Vendors retire models every few months, so no package may name one.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from turnout.agents.cli import Account, Call, Cli
from turnout.agents.config_files import Unreadable
from turnout.agents.fields import Document
from turnout.base import secrets

OWN_DEFAULT = "default"
NO_LOGIN = "it seems to have no login or key yet"

_NAME = r"[\w~@][\w~@.:/+#\[\]-]{0,199}"
_VARIABLE = r"(?:\{env:|\$\{?)(\w+)\}?"
_LEVELS = {
    "basic": r"\b(mini|nano|lite|small|haiku|luna|free|\d{1,2}b)\b",
    "expert": r"\b(opus|fable|astra|best)\b",
}


class Answer(NamedTuple):
    """What a CLI printed. `code` is None if it did not start, or did not end in time."""

    code: int | None = None
    text: str = ""

    @property
    def document(self) -> Document:
        """The JSON object that it printed, or an empty one."""
        return next(iter(objects_in(self.text)), {})


class Inquiry(NamedTuple):
    """What a CLI's package has to go on."""

    call: Call  # its model is the one that the user configured, or ""
    account: Account
    # Runs the CLI in an empty folder, with these arguments and this stdin. The command must cost no token.
    ask: Callable[[Sequence[str], str], Answer]


class Offer(NamedTuple):
    """What a CLI's package has found out. An empty field means that it does not know."""

    model: str = ""  # from the CLI's catalogue, for a user who has configured none that works
    objection: str = ""  # why the configured model is unlikely to work
    doubt: str = ""  # why no model may work at present


class Unusable(Exception):
    """Why the CLI is to be left out of the chains, and what to do about it."""


class Models(NamedTuple):
    configured: Callable[[Call], str]
    offer: Callable[[Inquiry], Offer]  # may raise Unusable
    aliases: Sequence[str] = ()  # names that follow the vendor's releases. The first is for hard work, the last is not
    maker: str = ""  # the word with which the names of its vendor's models start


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


def objects_in(printed: str) -> list[Document]:
    """The JSON objects that start a line. Warnings and the like may stand between them."""
    found = []
    for start in re.finditer(r'^\{\s*"', printed, re.M):
        with suppress(ValueError, RecursionError):
            found.append(json.JSONDecoder().raw_decode(printed, start.start())[0])
    return found


def _line_and_version(model: str) -> tuple[str, list[int]]:
    vendor, _, name = model.rpartition("/")
    version = re.search(r"\d{1,2}([.-]\d{1,2}\b)?", name)
    return f"{vendor}/{re.split('[^a-z]', name)[0]}", list(map(int, re.findall(r"\d+", version[0] if version else "")))


def _plausible(model: str, call: Call) -> str:
    """The name with its variables filled in, or "" if it could be an option, rubbish or a secret."""
    name = re.sub(_VARIABLE, lambda each: call.environ.get(each[1], " "), model.strip())
    return name if re.fullmatch(_NAME, name, re.A) and secrets.redact(name, call.environ) == name else ""
