"""The time that `turnout run` adds to each real CLI: `make bench-overhead`. The arguments may name some of the CLIs.

A CLI's own start varies by more than Turnout adds, so the difference between two whole runs would be mostly noise.
Instead a wrapper notes when the CLI starts and ends, and only the time before and after that is compared. The CPU time
outside the CLI is given too, because other work on the machine changes it much less.
"""

import re
import resource
import shlex
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from support import cli_table
from support.cli_table import CLIS
from support.mock_provider import Say
from support.real_cli import PROMPT, IsolatedSite

TARGET_SECONDS = 0.2
SECONDS_FOR_ALL, FEWEST_ROUNDS = 150, 3
ANSWER = "The job is done."
# Shaped like a vendor's key. The tests' key could be guessed, so its fingerprint takes a slow hash.
cli_table.KEY = "fake-4f9c2a7e1b8d3650c9e7a1f4b2d8065e"


class Timing(NamedTuple):
    before: float  # from the start of the command to the start of the CLI
    inside: float
    after: float  # from the end of the CLI to the end of the command
    cpu_outside: float

    @property
    def seconds(self):
        return self.before + self.inside + self.after


def wrap(site, cli):
    """Put a program of the CLI's name first on PATH. It runs the real one, and notes its start, end and CPU time."""
    real, notes = shutil.which(cli, path=site.env["PATH"]), site.root / "times"
    (site.bin / cli).write_text(
        f'#!{site.bin / "bash"}\nstarted=$EPOCHREALTIME\n{shlex.quote(real)} "$@"\ncode=$?\n'
        f"{{ echo $started $EPOCHREALTIME; times; }} >>{shlex.quote(str(notes))}\nexit $code\n"
    )
    (site.bin / cli).chmod(0o755)
    return notes


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(site, cli, notes, *arguments, **options):
    site.serve(cli, [Say(ANSWER)])
    notes.write_text("")
    cpu, began = cpu_of_children(), time.time()
    answer = site.run(*arguments, **options).stdout
    ended = time.time()
    assert ANSWER in answer, answer
    moments, _, used = notes.read_text().splitlines()  # this also fails if the CLI ran twice
    cli_began, cli_ended = map(float, moments.split())
    cli_cpu = sum(60 * int(minutes) + float(seconds) for minutes, seconds in re.findall(r"(\d+)m([\d.]+)s", used))
    return Timing(cli_began - began, cli_ended - cli_began, ended - cli_ended, cpu_of_children() - cpu - cli_cpu)


def rounds_of(cli, seconds):
    """Pairs of a run through Turnout and a bare one, for as long as there is time."""
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryDirectory(prefix="turnout-bench-") as scratch, IsolatedSite(Path(scratch)) as site:
        site.write_chain(cli)
        site.run("compile")
        for command in ("init", "add .", "commit --message start"):
            site.git(*command.split())
        notes, bare = wrap(site, cli), CLIS[cli].bare.format(model=CLIS[cli].model).split()
        timed(site, cli, notes, "run", "developer", PROMPT)  # the first run sets up the log, the store and the CLI
        rounds = []
        while len(rounds) < FEWEST_ROUNDS or time.monotonic() + sum(each.seconds for each in rounds[-1]) < deadline:
            ours = timed(site, cli, notes, "run", "developer", PROMPT)
            rounds.append((ours, timed(site, cli, notes, program=bare, stdin=PROMPT)))
        return rounds


def main(names):
    if unknown := [name for name in names if name not in CLIS]:
        return f"There is no CLI named {unknown[0]}. Choose from: {', '.join(CLIS)}."
    print("| CLI | Added | Before it | After it | CPU added | The CLI under `run` | The bare CLI | Rounds | Target |")
    print("|---" * 9 + "|")
    missed = False
    for cli in names:
        rounds = rounds_of(cli, SECONDS_FOR_ALL / len(CLIS))
        differences = [(ours.before - bare.before, ours.after - bare.after) for ours, bare in rounds]
        added = statistics.median(map(sum, differences))
        before, after = map(statistics.median, zip(*differences, strict=True))
        cpu = statistics.median(ours.cpu_outside - bare.cpu_outside for ours, bare in rounds)
        ours, bare = (statistics.median(each.inside for each in side) for side in zip(*rounds, strict=True))
        missed |= added > TARGET_SECONDS
        print(
            f"| {cli} | {added:.3f} s | {before:.3f} s | {after:.3f} s | {cpu:.3f} s | {ours:.1f} s | {bare:.1f} s "
            f"| {len(rounds)} | {TARGET_SECONDS} s{', missed' * (added > TARGET_SECONDS)} |",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(CLIS)))
