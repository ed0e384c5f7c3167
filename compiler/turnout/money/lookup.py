"""Looks models up in genai-prices' own data, and prints their prices as JSON. It uses no network.

This is a program of its own, because that package is slow to import and large in memory. stdin has a list of names.
A name that starts with `~` is a maker and a word, such as `~maker large`, and stands for the newest such model.
"""

import json
import re
import sys
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import Any

_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")


def main() -> None:
    from genai_prices.data_snapshot import get_snapshot

    data, now = get_snapshot(), datetime.now(UTC)
    names = json.load(sys.stdin)
    # A reply will name the model behind an alias, and a job should not have to wait for that one then.
    names += [model.id for name in names if name[:1] == "~" for model in _made_by(data, name[1:].partition(" ")[0])]
    found = {name: _newest(data, name[1:]) if name[:1] == "~" else _named(data, name) for name in set(names)}
    json.dump({name: _entry(model, now) if model else {"tiers": []} for name, model in found.items()}, sys.stdout)


def _named(data: Any, name: str) -> Any:
    """The vendor's own price for `vendor/model`, or else the maker's. A CLI may add `:high` or `#high` to a name."""
    for each in dict.fromkeys([name, re.sub(r"[:#][a-z]+$", "", name).removesuffix("[1m]")]):
        vendor, _, rest = each.partition("/")
        last = each.rpartition("/")[2]
        for model, provider in ((rest, vendor), (last, None), (last, "aws" if re.match(r"[a-z]+\.", last) else "-")):
            with suppress(LookupError):
                return data.find_provider_model(model, None, provider, None)[1]
    return None


def _made_by(data: Any, maker: str) -> list[Any]:
    with suppress(LookupError):
        return [each for each in data.find_provider(f"{maker}-", None, None).models if each.id.startswith(maker)]
    return []


def _newest(data: Any, query: str) -> Any:
    maker, _, word = query.partition(" ")
    pattern = rf"{maker}(-[\d.]+)*-{re.escape(word)}(-\d\d?)*(-preview)?"
    line = [each for each in _made_by(data, maker) if re.fullmatch(pattern, each.id)]
    return max(line, key=lambda each: list(map(int, re.findall(r"\d+", each.id))), default=None)


def _entry(model: Any, now: datetime) -> dict[str, Any]:
    """A price that depends on the hour is taken at its dearest. One that is to change holds only until then."""
    hours = (datetime.combine(now, time(), UTC) + timedelta(hours=hour) for hour in range(24))
    tiers = max((_tiers(model.get_prices(each)) for each in hours), key=lambda each: each[0][1:3] if each else [])
    dated = model.prices if isinstance(model.prices, list) else []
    dates = (getattr(each.constraint, "start_date", None) for each in dated)
    changes = [datetime.combine(each, time(), UTC).timestamp() for each in dates if each and each > now.date()]
    return {"tiers": tiers, "until": min(changes, default=None)}


def _tiers(prices: Any) -> list[list[float]]:
    """Each is the size of request above which it holds, and the four rates."""
    fresh, written, cached, stored = (getattr(prices, name, None) for name in _RATES)
    if fresh is None or written is None:
        return []
    rates = [fresh, written, *(fresh if each is None else each for each in (cached, stored))]
    starts = sorted({0, *(tier.start for each in rates for tier in getattr(each, "tiers", ()))})
    return [[start, *(_rate_from(each, start) for each in rates)] for start in starts]


def _rate_from(rate: Any, start: int) -> float:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(rate, "base", rate))


if __name__ == "__main__":
    main()
