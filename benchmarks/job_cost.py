"""What a whole job costs, in a small repository and in a huge one: `make bench-job-cost`.

The agents are shell scripts. An argument names another checkout, with its own `.venv`, to compare a small job with.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from measure import cost_of
from support.site import QUOTA, Site, policy
from support.streams import DONE, INIT, SAYS, echoes

FILES, FILES_IN_A_FOLDER, ROUNDS, SMALL_ROUNDS, TARGET = 100_000, 50, 7, 31, 2
ROLES = {"plain": ["claude/opus"], "failover": ["codex/gpt-5.2", "claude/opus"]}


def repository(root, files, python=sys.executable):
    site = Site(root)
    site.write_policy(policy(ROLES))
    site.install("claude", script="echo >>edited.txt\n" + echoes(INIT, SAYS, DONE))
    site.install_failing("codex", f"ERROR: {QUOTA}", before="echo >>edited.txt")
    site.turnout = [str(python), "-m", "turnout"]
    site.run("compile", program=site.turnout)
    for number in range(files):
        folder = site.project / f"package{number // FILES_IN_A_FOLDER**2}" / f"module{number // FILES_IN_A_FOLDER}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").touch()
    time.sleep(1)  # git reads again every file that is as new as its index
    for command in ("init", "add .", "-c gc.auto=0 commit --quiet --message start"):
        site.git(*command.split())
    return site


def cost_in(site, *argv):
    return cost_of(argv, site.project, site.env)


def job(site, role):
    if role == "failover":
        site.run("release", "codex")
    before = len(site.launches())
    cost = cost_in(site, *site.turnout, "run", role, "Edit a file", "--json")
    assert (len(site.launches()) - before, "edited.txt" in cost.printed) == (len(ROLES[role]), True)
    return cost


def against_another(scratch, checkout):
    sites = repository(scratch / "ours", 50), repository(scratch / "theirs", 50, checkout / ".venv/bin/python")
    rounds = [[job(site, "plain") for site in sites] for _ in range(SMALL_ROUNDS + 1)][1:]
    print(f"| A small job | Here | {checkout} | Ratio |\n|---|---|---|---|")
    for name, field in (("CPU time", "cpu_seconds"), ("By the clock", "seconds")):
        pairs = [[getattr(cost, field) for cost in each] for each in rounds]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {name} | {ours:.3f} s | {theirs:.3f} s | {statistics.median(a / b for a, b in pairs):.2f} |")
    print(flush=True)


def against_git(scratch):
    small, huge = repository(scratch / "small", 50), repository(scratch / "huge", FILES)
    print(f"| CPU time | 50 files | {FILES:,} files | `git status` | Added, in `git status` | Target |")
    print("|---" * 6 + "|")
    missed = False
    for role in ROLES:
        rounds = [(job(small, role), job(huge, role), cost_in(huge, huge.bin / "git", "status")) for _ in range(ROUNDS)]
        seconds = [[cost.cpu_seconds for cost in each] for each in rounds]
        cells = " | ".join(f"{statistics.median(each):.2f} s" for each in zip(*seconds, strict=True))
        ratio = statistics.median((large - usual) / status for usual, large, status in seconds)
        missed |= ratio > TARGET
        print(f"| {role} | {cells} | {ratio:.1f} | {TARGET}{', missed' if ratio > TARGET else ''} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="turnout-bench-") as name:
        for other in sys.argv[1:]:
            against_another(Path(name), Path(other).absolute())
        sys.exit(against_git(Path(name)))
