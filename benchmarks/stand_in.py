"""`turnout-claude` against bare `claude`, as a client sees them: `make bench-stand-in`.

Both get the same command line, in turns, and the mock provider streams its reply word by word.
"""

import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from support import cli_table
from support.mock_provider import Say
from support.real_cli import ELEMENTS, PROMPT, IsolatedSite

MESSAGES, ROUNDS = 10_000, 15
TARGET_SECONDS, TARGET_RATIO = 0.2, 1.1
FLAGS = ["--model", "sonnet", "--output-format", "stream-json", "--verbose", "--include-partial-messages"]
# Shaped like a vendor's key. The tests' key could be guessed, so its fingerprint takes a slow hash.
cli_table.KEY = "fake-4f9c2a7e1b8d3650c9e7a1f4b2d8065e"


class Timing(NamedTuple):
    """Seconds from the start of the program, but for `stream`, which is from the reply's first word to its last."""

    first_message: float
    stream: float
    result: float


def timed(site, program):
    reply = " ".join(["word"] * MESSAGES)
    site.serve("claude", [Say(reply, is_word_by_word=True)])
    began = time.perf_counter()
    with site.start("-p", PROMPT, *FLAGS, program=[program]) as process:
        lines = [(time.perf_counter() - began, line) for line in process.stdout]
        assert process.wait() == 0, process.stderr.read()
    words = [at for at, line in lines if '"text_delta"' in line]
    ended_at, result = lines[-1]
    assert (len(words), json.loads(result)["result"]) == (MESSAGES, reply)
    return Timing(lines[0][0], words[-1] - words[0], ended_at)


def main():
    with tempfile.TemporaryDirectory(prefix="turnout-bench-") as scratch, IsolatedSite(Path(scratch)) as site:
        site.git("init")
        site.env["TURNOUT_CHAIN"] = f"{ELEMENTS['claude']},{ELEMENTS['codex']}"
        programs = [Path(sys.executable).with_name("turnout-claude"), shutil.which("claude", path=site.env["PATH"])]
        # The first round sets up the log, the store and the CLI.
        _, *rounds = ([timed(site, each) for each in programs] for _ in range(1 + ROUNDS))
    ours, bare = (Timing(*map(statistics.median, zip(*side, strict=True))) for side in zip(*rounds, strict=True))
    added = statistics.median(one.first_message - other.first_message for one, other in rounds)
    ratio = statistics.median(one.stream / other.stream for one, other in rounds)
    whole = statistics.median(one.result / other.result for one, other in rounds)
    is_late, is_slow = added > TARGET_SECONDS, ratio > TARGET_RATIO
    print("| Time | `turnout-claude` | `claude` | Difference | Target |\n|---|---|---|---|---|")
    rows = [
        ("To the first message", f"{added:.2f} s more", f"{TARGET_SECONDS} s more{', missed' * is_late}"),
        (f"For {MESSAGES:,} streamed messages", f"{ratio:.2f} times", f"{TARGET_RATIO} times{', missed' * is_slow}"),
        ("From the start to the result", f"{whole:.2f} times", ""),
    ]
    for (name, difference, target), one, other in zip(rows, ours, bare, strict=True):
        print(f"| {name} | {one:.2f} s | {other:.2f} s | {difference} | {target} |")
    return int(is_late or is_slow)


if __name__ == "__main__":
    sys.exit(main())
