"""`turnout explain` against `turnout audit verify`, on one long log: `make bench-explain RECEIPTS=1000000`."""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from measure import cost_of
from support.site import TURNOUT, Clock, Site, policy

ROUNDS, TARGET = 3, 2
SECONDS_BETWEEN_TASKS = 1.125


def fill(site, receipts):
    """Every receipt has the hash that is asked for, which is the most work for `explain`."""
    site.write_policy(policy({"developer": ["claude/opus", "codex/gpt-5.2", "gemini/pro"]}, audit={"sync": False}))
    site.install("claude", "codex", "gemini")
    clock = Clock()
    router = site.router(clock=clock)
    for number in range(receipts):
        clock.now += SECONDS_BETWEEN_TASKS
        router.route("developer", f"T-{number}")
    return router.peek("developer").decision_hash


def main(receipts=200_000):
    with tempfile.TemporaryDirectory(prefix="turnout-bench-") as scratch:
        site = Site(Path(scratch))
        os.environ.clear()
        os.environ.update(site.env)
        commands = {"audit verify": ["audit", "verify"], "explain": ["explain", fill(site, receipts)]}
        rounds = [
            {name: cost_of([*TURNOUT, *words], site.project) for name, words in commands.items()} for _ in range(ROUNDS)
        ]
    assert all(f"{receipts:,} receipts" in cost.printed for cost in rounds[0].values())
    print(f"{receipts:,} receipts\n\n| Command | CPU time | Peak memory |\n|---|---|---|")
    for name in commands:
        seconds = statistics.median(each[name].cpu_seconds for each in rounds)
        print(f"| `{name}` | {seconds:.1f} s | {max(each[name].mebibytes for each in rounds):.0f} MiB |")
    ratio = statistics.median(each["explain"].cpu_seconds / each["audit verify"].cpu_seconds for each in rounds)
    print(f"\n`explain` takes {ratio:.2f} times as long. The target is {TARGET}.")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
