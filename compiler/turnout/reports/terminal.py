"""Tables and lines of text. Users' text is escaped on the way in, so the only escape codes are ours.

A pipe or a file gets everything. A terminal gets what fits, and only then is `rich` imported, to measure and wrap.
"""

import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from turnout.base.text import printable

_COLOURS = {"ok": 32, "up": 32, "BROKEN": 31, "REFUSED": 31, "down": 31, "waiting": 33, "held": 33, "benched": 33}
_COLOURS |= {"passed": 32, "FAILED": 31, "not rehearsed": 33, "doubtful": 33}
_WIDEST_COLUMN = 48
_LEAST_WRAPPED, _LEAST_CLIPPED = 32, 22  # a column is squeezed this far before another is dropped
_GAP = "  "


class Screen(NamedTuple):
    """Where a report goes. A pipe or a file has no width."""

    width: int | None = None
    colour: bool = False


WHOLE = Screen()


def columns(
    rows: Sequence[Sequence[str]],
    screen: Screen = WHOLE,
    *,
    drop: Sequence[str] = (),
    wrap: Collection[str] = (),
    clip: Collection[str] = (),
) -> list[str]:
    """One text for each row. Colour adds no information, so nothing is lost without it.

    Columns are named by their headings. On a narrow screen those of `wrap` and `clip` shrink first, and then those of
    `drop` go, in that order. If that is not enough, a last column of `wrap` goes below its row. Only then is a name
    broken over two lines.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    if screen.width and cells:
        return _fitted(cells, screen.width, screen.colour, drop, wrap, clip)
    widths = [min(max(map(_width, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    return [
        _GAP.join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


def page(lines: Iterable[str], screen: Screen) -> str:
    """Joins lines that are already escaped. On a screen, a long one goes on below, further in."""
    text = "\n".join(lines)
    if screen.width:
        text = "\n".join(part for line in text.split("\n") for part in _hanging(line, screen.width))
    return text + "\n"


def clipped(text: str, width: int) -> str:
    from rich.cells import cell_len, set_cell_size

    return text if cell_len(text) <= width else (set_cell_size(text, max(width - 3, 0)) + "..."[:width])


def short_hash(decision_hash: str) -> str:
    return decision_hash.removeprefix("sha256:")[:12]


def _fitted(
    cells: list[list[str]], room: int, colour: bool, drop: Sequence[str], wrap: Collection[str], clip: Collection[str]
) -> list[str]:
    from rich.cells import cell_len

    headings = cells[0]
    widths = {index: max(map(cell_len, column)) for index, column in enumerate(zip(*cells, strict=True))}
    floors = dict.fromkeys(wrap, _LEAST_WRAPPED) | dict.fromkeys(clip, _LEAST_CLIPPED)
    least = {index: min(each, floors.get(headings[index], each)) for index, each in widths.items()}

    def is_too_wide(by: dict[int, int]) -> bool:
        return sum(by[index] for index in widths) + len(_GAP) * (len(widths) - 1) > room

    # A column that says nothing is the least useful of all.
    blank = [each for i, each in enumerate(headings) if each in drop and all(row[i] in ("", "-") for row in cells[1:])]
    for name in dict.fromkeys([*blank, *drop]):
        if name in headings and is_too_wide(least):
            del widths[headings.index(name)]
    last = max(widths)
    goes_below = headings[last] in wrap and len(widths) > 1 and is_too_wide(least)
    if goes_below:
        del widths[last]
    widths = {index: min(each, room) for index, each in widths.items()}
    while is_too_wide(widths) and max(widths.values()) > 2:
        widths[max(widths, key=lambda index: (widths[index] > least[index], widths[index]))] -= 1

    def lines_of(row: list[str], index: int) -> list[str]:
        cell, width = row[index], widths[index]
        parts = [clipped(cell, width)] if headings[index] in clip else _wrapped(cell, width)
        return [_painted(each, colour) + " " * (width - cell_len(each)) for each in parts]

    def text_of(row: list[str]) -> str:
        lines = zip_longest(*(lines_of(row, index) for index in widths), fillvalue="")
        below = _hanging(f"    {row[last]}", room) if goes_below and row is not headings and row[last] else []
        return "\n".join([*(_GAP.join(map(_or_blank, line, widths.values())).rstrip() for line in lines), *below])

    return list(map(text_of, cells))


def _or_blank(part: str, width: int) -> str:
    return part or " " * width


def _hanging(line: str, room: int) -> list[str]:
    from rich.cells import cell_len

    if cell_len(line) <= room or "\x1b" in line:  # only a table has colours, and it fits
        return [line]
    words = line.lstrip(" ")
    margin = " " * min(len(line) - len(words), room // 2)
    first, *rest = _wrapped(words, max(room - len(margin) - len(_GAP), 2))
    return [margin + first, *(margin + _GAP + each for each in rest)]


def _wrapped(text: str, width: int) -> list[str]:
    from rich.cells import cell_len

    if cell_len(text) <= width:
        return [text]
    from rich.console import Console
    from rich.text import Text  # which, unlike a string, is never read as markup

    return [line.plain.rstrip() for line in Text(text).wrap(Console(), width, overflow="fold")]


def _painted(cell: str, colour: bool) -> str:
    return f"\x1b[{_COLOURS[cell]}m{cell}\x1b[0m" if colour and cell in _COLOURS else cell


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)
