"""`make recording`: runs examples/demo.py on a terminal, and keeps its failover as an animated SVG.

The text is what the terminal showed. Only the pauses are evened out, so that each frame can be read.
"""

import subprocess
import sys
import time
from html import escape
from itertools import accumulate, pairwise
from pathlib import Path

from support.terminal import Terminal

REPOSITORY = Path(__file__).parents[1]
_COLUMNS, _CELL_WIDTH, _LINE_HEIGHT, _MARGIN = 110, 7.8, 18, 16
_FIRST, _AFTER_THE_LAST = "== 2.", "== 4."  # the demo's headings
_SHORTEST_SECONDS, _LONGEST_SECONDS, _SECONDS_AT_THE_END = 0.6, 1.5, 8
_COLOURS = {"==": "#8b949e", "$ ": "#7ee787"}

Frame = tuple[float, list[str]]


class _Here:
    """Starts a program for `Terminal`, as a test's site would."""

    def start(self, *argv: object, **options: object) -> subprocess.Popen:
        return subprocess.Popen(argv, stdin=subprocess.DEVNULL, env={"LANG": "C.UTF-8"}, **options)


def record() -> list[Frame]:
    """Each new state of the screen, with when it came."""
    terminal, frames = Terminal(_COLUMNS).start(_Here(), sys.executable, "-B", REPOSITORY / "examples/demo.py"), []
    while terminal.read():
        _, first, rest = "\n".join(terminal.lines).partition(_FIRST)
        lines = (first + rest.partition(_AFTER_THE_LAST)[0]).rstrip().splitlines()
        # A frame that is the start of the last one has only erased the live line, to draw it again.
        if lines and not (frames and lines == frames[-1][1][: len(lines)]):
            frames.append((time.monotonic(), lines))
    if terminal.finish() or not frames:
        sys.exit("\n".join(["The demo failed:", *terminal.lines]))
    return frames


def as_svg(frames: list[Frame]) -> str:
    """A viewer that does not animate shows the last frame."""
    pauses = [min(max(after - at, _SHORTEST_SECONDS), _LONGEST_SECONDS) for (at, _), (after, _) in pairwise(frames)]
    times = [0, *accumulate([*pauses, _SECONDS_AT_THE_END])]
    seen: dict[tuple[int, str], list[int]] = {}
    for number, (_, lines) in enumerate(frames):
        for row, line in enumerate(lines):
            seen.setdefault((row, line), []).append(number)
    texts = []
    for (row, line), numbers in seen.items():
        stays = numbers[-1] == len(frames) - 1
        start, end = (round(times[each] / times[-1], 3) for each in (numbers[0], numbers[-1] + 1))
        colour = next((each for sign, each in _COLOURS.items() if line.startswith(sign)), None if stays else "#79c0ff")
        look = (f' fill="{colour}"' if colour else "") + ("" if stays else ' opacity="0"')
        timing = f'values="0;1;0" keyTimes="0;{start};{end}" dur="{times[-1]:.1f}s" repeatCount="indefinite"'
        if line:
            texts.append(
                f'<text x="{_MARGIN}" y="{_MARGIN + 13 + row * _LINE_HEIGHT}"{look} xml:space="preserve">'
                f'{escape(line, quote=False)}<animate attributeName="opacity" calcMode="discrete" {timing}/></text>'
            )
    width, height = round(_COLUMNS * _CELL_WIDTH) + 2 * _MARGIN, len(frames[-1][1]) * _LINE_HEIGHT + 2 * _MARGIN
    opening = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        ' font-family="ui-monospace,Menlo,Consolas,DejaVu Sans Mono,monospace" font-size="13" fill="#e6edf3">',
        "<title>A job hits a quota on Claude Code, and finishes on Codex. Both CLIs are stand-in scripts.</title>",
        '<rect width="100%" height="100%" rx="8" fill="#0d1117"/>',
    ]
    return "\n".join([*opening, *texts, "</svg>"]) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(as_svg(record()), encoding="utf-8")
