"""What a held health lock adds to a job with two failovers, and what a crowd of jobs loses: `make bench-held-lock`."""

import fcntl
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import cost_of
from support.site import QUOTA, TURNOUT, Site, policy

ROUNDS, TARGET_SECONDS = 3, 2
RUN_ON_CUE = """
import sys, turnout
router = turnout.Router.load("generated/routing-table.json")
input("ready\\n")
assert router.run(sys.argv[1], "hello").ok
"""


def seconds_of_a_job(site, *, held):
    for adapter in ("claude", "gemini"):
        site.run("release", adapter)
    with next(site.state.rglob("state.lock")).open() as lock:
        if held:
            fcntl.flock(lock, fcntl.LOCK_EX)
        cost = cost_of([*TURNOUT, "run", "developer", "hello"], site.project)
    assert site.launches()[-3:] == ["claude", "gemini", "codex"]
    return cost.seconds


def failures_kept_of_a_crowd(site, crowd):
    """Each job is a process, and all fail over at once, each from a model of its own."""
    roles = {f"role-{number}": [f"claude/model-{number}", "codex/gpt-5.2"] for number in range(crowd)}
    site.write_policy(policy(roles))
    site.install_failing("claude", 'API Error: 529 {"type":"error","error":{"type":"overloaded_error"}}')
    site.run("compile")
    site.run("release", "claude")
    jobs = [site.start_python(RUN_ON_CUE, role, stdin=subprocess.PIPE) for role in roles]
    for job in jobs:
        job.stdout.readline()
    for job in jobs:
        print(file=job.stdin, flush=True)
    warned = sum("Cannot write the health" in job.communicate()[1] for job in jobs)
    assert not any(job.returncode for job in jobs)
    # Counted in the file, as the first cooldowns may be over before the last job is.
    return next(site.state.rglob("state.json")).read_text().count('"cause": "overloaded"'), warned


def main(crowd=100):
    with tempfile.TemporaryDirectory(prefix="turnout-bench-") as scratch:
        site = Site(Path(scratch))
        os.environ.clear()
        os.environ.update(site.env)
        site.write_policy(policy({"developer": ["claude/opus", "gemini/pro", "codex/gpt-5.2"]}))
        site.install("codex")
        for name in ("claude", "gemini"):
            site.install_failing(name, QUOTA)
        rounds = [(seconds_of_a_job(site, held=False), seconds_of_a_job(site, held=True)) for _ in range(ROUNDS)]
        kept, warned = failures_kept_of_a_crowd(site, crowd)
    free, held = map(statistics.median, zip(*rounds, strict=True))
    print("| A job with two failovers | Lock free | Lock held | Added | Target |\n|---|---|---|---|---|")
    print(f"| Wall time | {free:.2f} s | {held:.2f} s | {held - free:.2f} s | {TARGET_SECONDS} s |\n")
    print(f"{crowd} jobs at once: health has {kept} of their failures, and {warned} gave up on the lock.")
    return int(held - free > TARGET_SECONDS or kept < crowd or warned > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
