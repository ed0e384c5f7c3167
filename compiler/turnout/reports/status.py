"""`turnout status` for a terminal."""

from turnout.base.text import printable
from turnout.base.times import rfc3339, span
from turnout.health.status import Cooldown, Status
from turnout.health.store import DEGRADED
from turnout.reports.terminal import Screen, columns, page
from turnout.routing.overview import Overview, WindowUse

_BAR_WIDTH = 20
_NARROW = 100  # in columns


def as_text(overview: Overview, *, screen: Screen) -> str:
    now = overview.now
    rows = [
        [element.name, state, status.cause or "", _back_in(status, now), status.detail]
        for element, state, _, status, _ in overview.elements
    ]
    lines = columns(
        [["ELEMENT", "STATE", "CAUSE", "BACK IN", "DETAIL"], *rows], screen, drop=["CAUSE"], wrap=["DETAIL"]
    )
    if notes := [f"{each.element.name}: {note}" for each in overview.elements for note in each.obstacles]:
        lines += ["", *map(printable, notes)]
    if others := [_cooldown_row(each, now) for each in overview.cooldowns if not each.is_callers]:
        lines += ["", "These cooldowns apply only to other jobs:"]
        lines += columns([["ELEMENT", "STATE", "CAUSE", "BACK IN", "FOR"], *others], screen, wrap=["FOR"])
    if windows := [_window_row(each, now, screen) for each in overview.windows]:
        heading = ["SUBSCRIPTION", "WINDOW", "USED", "RESETS", "READ"]
        lines += ["", *columns([heading, *windows], screen, drop=["READ"], wrap=["RESETS"])]
    if overview.shared == DEGRADED:
        lines += ["", f"Shared state: degraded ({printable(overview.trouble)}). The above is what this machine knows."]
    elif overview.shared:
        lines += ["", f"Shared state: {overview.shared}."]
    return page(lines, screen)


def name_of(adapter: str, model: str | None) -> str:
    return f"{adapter}/{model}" if model else adapter


def _back_in(status: Status, now: float) -> str:
    return span(status.retry_at - now) if status.retry_at else ""


def _cooldown_row(cooldown: Cooldown, now: float) -> list[str]:
    key, status, _ = cooldown
    return [name_of(key.adapter, key.model), status.phase, status.cause or "", _back_in(status, now), key.whose]


def _window_row(window: WindowUse, now: float, screen: Screen) -> list[str]:
    key, reset = window.key, window.resets_at
    width = _BAR_WIDTH // 2 if screen.width and screen.width < _NARROW else _BAR_WIDTH
    bar = "#" * int(min(window.used, 1) * width + 1e-9)
    return [
        key.adapter if window.is_callers else f"{key.adapter} ({key.whose})",
        key.model,
        f"[{bar:.<{width}}] {window.used:4.0%}",
        f"{rfc3339(reset)}, in {span(reset - now)}" if reset else "not known",
        f"{span(now - window.read_at)} ago",
    ]
