"""The price of a model: the adapter's own, or its list price. List prices are looked up once, and then cached."""

import json
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

from turnout.agents.adapters import Adapter
from turnout.agents.models import leaves_the_choice
from turnout.agents.reader import Reply
from turnout.base import descriptors, files, places, process
from turnout.base.log import warn

_VERSION = 1
_SECONDS_FOR_A_LOOKUP = 60
_NAME = r"[\w@][\w~@.:/+#\[\]-]{0,199}"


class Tier(NamedTuple):
    """Dollars for a million tokens, in a request with more input than `above`."""

    above: float
    input: float
    output: float
    cached_input: float
    cache_write: float


Price = Sequence[Tier]  # empty if none is known


def cost(reply: Reply, price: Price) -> float:
    tier = next((each for each in reversed(price) if reply.input > each.above and not reply.is_a_sum), price[0])
    fresh = max(reply.input - reply.cached - reply.stored, 0)
    read = fresh * tier.input + reply.cached * tier.cached_input + reply.stored * tier.cache_write
    return (read + reply.output * tier.output) / 1e6


class Prices:
    """`of` never waits. It knows a model that is not in the cache only after `load`."""

    def __init__(self) -> None:
        self._known: dict[str, Any] | None = None
        self._loading: Thread | None = None
        self.lookups = 0  # how many have ended

    def of(self, adapter: Adapter, *models: str) -> Price:
        """That of the first of these models which has one."""
        if own := adapter.price:
            cached, stored = (own.get(name, own["input"]) for name in ("cached_input", "cache_write"))
            return [Tier(0, own["input"], own["output"], cached, stored)]
        for model in models:
            entries = (self._entries().get(name, {}) for name in _names(adapter, model))
            if prices := [[Tier(*tier) for tier in each["tiers"]] for each in entries if each.get("tiers")]:
                return max(prices, key=lambda each: each[0].output)
        return []

    def load(self, elements: Iterable[tuple[Adapter, str]], *, wait: bool = True) -> None:
        if self._loading and wait:
            self._loading.join()
        elif self._loading and self._loading.is_alive():
            return
        names = {name for adapter, model in elements if not adapter.price for name in _names(adapter, model)}
        if not (missing := sorted(name for name in names if name not in self._entries())):
            return
        if wait:
            self._look_up(missing)
        else:
            with suppress(RuntimeError):  # no thread is to be had, so the lookup is left until it is needed
                (thread := Thread(target=self._look_up, args=[missing], daemon=True)).start()
                self._loading = thread

    def _entries(self) -> dict[str, Any]:
        if self._known is None:
            self._known = _cached()
        return self._known

    def _look_up(self, names: Sequence[str]) -> None:
        argv, asked = [sys.executable, "-P", str(Path(__file__).with_name("lookup.py"))], json.dumps(names).encode()
        try:
            found = json.loads(process.ask(argv, os.environ, Path("/"), asked, _SECONDS_FOR_A_LOOKUP)[1])
        except (OSError, ValueError, descriptors.OutOfDescriptors):
            warn("The list prices cannot be read. Check that the package genai-prices is installed.")
            self._known = self._entries() | {name: {} for name in names}
            return
        self._known, self.lookups = self._entries() | found, self.lookups + 1
        with suppress(OSError):
            (file := _cache_file()).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.replace(file, json.dumps(_cached() | found).encode(), mode=0o600)


def why_unlimited(prices: Prices, adapter: Adapter, model: str, *, in_dollars: bool) -> tuple[str, str] | None:
    """Why no limit can be kept on this element, and the fix. Call `prices.load` first."""
    if adapter.args is None:  # no job can start it
        return None
    if not adapter.prints_events:
        return "reports no usage", "Let it print its CLI's events, or take it out of this chain."
    if in_dollars and not prices.of(adapter, model):
        fix = (
            f"Give turnout.adapters.{adapter.name}.price the dollars for a million tokens: {{input: 1.25, output: 10}}"
        )
        is_unnamed = adapter.cli and leaves_the_choice(adapter.cli, model)
        return "has no known price", f"Name the model. Or: {fix}" if is_unnamed else fix
    return None


def _names(adapter: Adapter, model: str) -> list[str]:
    """What to look up. An alias stands for the newest of its line, and one that names no line for the dearest."""
    cli, alias = adapter.speaks, model.partition("[")[0]
    if not (cli and cli.models.maker and alias in cli.aliases):
        return [model] if re.fullmatch(_NAME, model, re.A) else []
    lines = [each for each in cli.aliases if each not in cli.open_aliases]
    return [f"~{cli.models.maker} {each}" for each in ([alias] if alias in lines else lines)]


def _cache_file() -> Path:
    """Each release of the prices has its own."""
    spec = find_spec("genai_prices")
    data = Path(spec.origin if spec and spec.origin else "missing").with_name("data.py").stat()
    folder = os.environ.get("TURNOUT_PRICE_CACHE") or places.cache_home() / "turnout" / "prices"
    return Path(folder, f"{_VERSION}-{data.st_size}-{data.st_mtime_ns}.json")


def _cached() -> dict[str, Any]:
    try:
        stored, now = json.loads(_cache_file().read_bytes()), time.time()
        for each in stored.values():
            each["tiers"] = [Tier(*map(float, tier)) for tier in each["tiers"]]
        return {name: each for name, each in stored.items() if now < (each.get("until") or now + 1)}
    except (OSError, ValueError, TypeError, LookupError, AttributeError):
        return {}
