"""What job records cost: `make bench-jobs`.

The argument is the build to compare a run with: a git revision, or the path of a checkout.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.job_records import write_sample
from support.site import REPOSITORY, Site
from support.streams import DONE, INIT, echoes, stream
from turnout.records import database
from turnout.records.store import JobStore

JOBS, TRANSCRIPT_MB, ROUNDS = 100_000, 300, 41
LIST_SECONDS, PEAK_MB, RUN_RATIO = 0.3, 80, 1.25

# Run from a small process of its own: a child's peak memory includes that of the parent it was forked from.
MEASURE_PEAK = """
import os, sys
pid = os.posix_spawn(sys.executable, [sys.executable, "-m", "turnout", *sys.argv[1:]], os.environ)
_, status, usage = os.wait4(pid, 0)
print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def prepared(scratch, name, checkout=REPOSITORY):
    """Every build runs from its source, on this interpreter, with its bytecode cached."""
    site = Site(scratch / name)
    site.env |= {"PYTHONPATH": str(checkout / "compiler"), "PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}
    site.write_policy()
    site.install("claude", "codex", script=echoes(INIT, DONE))
    site.run("compile")
    assert site.python("import turnout; print(turnout.__file__)").stdout.startswith(str(checkout))
    return site


def seconds(site, *arguments):
    started = time.perf_counter()
    site.run(*arguments)
    return time.perf_counter() - started


def fill(site):
    """Copies of two recorded jobs, one every ten seconds. One in twenty is unfinished."""
    store = JobStore(site.project, site.state / "jobs")
    write_sample(store)
    finished, unfinished = (store.read(task).id for task in ("currency", "invoices"))
    copies = [(f"{n:012x}", 10 * n, finished if n % 20 else unfinished) for n in range(JOBS - 2)]
    with database.transaction(store.folder, write=True) as connection:
        connection.executemany(
            "INSERT INTO jobs SELECT NULL, ?1, project, task_id || ?2, role, state, started_at - ?2, updated_at - ?2,"
            " expires_at, attempts, adapter, model, input_tokens, output_tokens, cost_usd FROM jobs WHERE id = ?3",
            reversed(copies),
        )
        connection.executemany(  # a list reads no other part of a record
            "INSERT INTO parts SELECT ?1, kind, number, padding, body FROM parts WHERE job = ?3 AND kind = 'request'",
            reversed(copies),
        )
    database.close()
    assert site.json("jobs")["totals"]["jobs"] == JOBS


def listing(scratch):
    site = prepared(scratch, "listing")
    fill(site)
    for options in ([], ["--state", "interrupted"], ["--role", "nobody"]):
        took = statistics.median(seconds(site, "jobs", *options) for _ in range(7))
        yield f"`{' '.join(['turnout jobs', *options])}` over {JOBS:,} jobs", took, LIST_SECONDS, " s"


def transcript(scratch):
    """The agent talks, runs a command, and gets from 1 kB to 1 MB of output, again and again."""
    site, turns = prepared(scratch, "transcript"), []
    for number, size in enumerate([1_000, 5_000, 20_000, 100_000] * 8 + [1_000_000]):
        call = {"type": "tool_use", "id": f"c{number}", "name": "Bash", "input": {"command": f"make step-{number}"}}
        result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": "a line of output 42\n" * (size // 20)}
        turns.append({"type": "assistant", "message": {"content": [{"type": "text", "text": "Next step."}, call]}})
        turns.append({"type": "user", "message": {"content": [result]}})
    size = (site.root / "turns").write_text(stream(*turns))
    repeats = -(-TRANSCRIPT_MB * 10**6 // size)
    site.install("claude", script=echoes(INIT) + f'cat "{site.root}/turns"\n' * repeats + echoes(DONE))
    started = time.perf_counter()
    result = site.python(MEASURE_PEAK, "run", "developer", "Work", "--json")
    took = time.perf_counter() - started
    (attempt,) = site.json("show", json.loads(result.stdout)["job_id"])["attempts"]
    calls = sum(each["type"] == "tool_call" for each in attempt["events"])
    assert calls + attempt["dropped_commands"] == repeats * len(turns) // 2
    stored = (site.state / "jobs" / database.FILE_NAME).stat().st_size / 1e6
    work = f"Peak memory of a run that prints {TRANSCRIPT_MB} MB ({stored:.0f} MB kept, in {took:.0f} s)"
    yield work, float(result.stderr.split()[-1]), PEAK_MB, " MB"


def idle_run(scratch, other):
    checkout = Path(other).absolute()
    if not (checkout / "compiler").is_dir():
        (checkout := scratch / "checkout").mkdir()
        archive = subprocess.run(["git", "archive", other], cwd=REPOSITORY, stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "-x"], cwd=checkout, input=archive.stdout, check=True)
    sites = [prepared(scratch, "ours"), prepared(scratch, "theirs", checkout)]
    rounds = [[seconds(site, "run", "developer", "Nothing") for site in sites] for _ in range(ROUNDS + 2)][2:]
    ours, theirs = (statistics.median(each) * 1000 for each in zip(*rounds, strict=True))
    assert sites[0].json("jobs")["totals"]["states"] == {"ok": ROUNDS + 2}
    work = f"A run of an agent that does nothing ({ours:.0f} ms), against {other} ({theirs:.0f} ms)"
    yield work, statistics.median(mine / yours for mine, yours in rounds), RUN_RATIO, "x"


def main(other):
    print("| Work | Measured | Target |\n|---|---|---|")
    missed = False
    with tempfile.TemporaryDirectory(prefix="turnout-bench-") as name:
        scratch = Path(os.path.realpath(name))
        for rows in (listing(scratch), transcript(scratch), idle_run(scratch, other)):
            for work, measured, target, unit in rows:
                missed |= measured > target
                print(
                    f"| {work} | {measured:.3g}{unit} | {target}{unit}{', missed' * (measured > target)} |", flush=True
                )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
