"""What job records cost: `make bench-jobs`."""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from measure import cost_of
from support.job_records import write_sample
from support.site import TURNOUT, Site
from support.streams import DONE, INIT, echoes, stream
from turnout.records import database
from turnout.records.store import JobStore

JOBS, EXPIRED, TRANSCRIPT_MB, ROUNDS = 100_000, 50_000, 300, 5
LIST_SECONDS, EXPIRED_SECONDS, PEAK_MIB = 0.3, 1, 80


def prepared(scratch, name):
    site = Site(scratch / name)
    site.write_policy()
    site.install("claude", "codex", script=echoes(INIT, DONE))
    site.run("compile")
    return site


def cost(site, *arguments):
    return cost_of([*TURNOUT, *arguments], site.project, site.env)


def cpu_seconds(site, *arguments):
    return statistics.median(cost(site, *arguments).cpu_seconds for _ in range(ROUNDS))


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
        connection.executemany(  # a list reads no other part of these records
            "INSERT INTO parts SELECT ?1, kind, number, padding, body FROM parts"
            " WHERE job = ?3 AND kind IN ('request', 'attempt')",
            reversed(copies),
        )
    database.close()
    assert site.json("jobs")["totals"]["jobs"] == JOBS


def listing(scratch):
    site = prepared(scratch, "listing")
    fill(site)
    for options in ([], ["--state", "interrupted"], ["--role", "nobody"]):
        took = cpu_seconds(site, "jobs", *options)
        yield f"`{' '.join(['turnout jobs', *options])}` over {JOBS:,} jobs", took, LIST_SECONDS, " s of CPU"
    usual = cpu_seconds(site, "jobs")
    with database.transaction(str(site.state / "jobs"), write=True) as connection:
        change = "expires_at = updated_at - 1000, updated_at = updated_at - 15 * 86400"
        connection.execute(f"UPDATE jobs SET {change} WHERE number <= ?", [EXPIRED])
    database.close()
    took = cpu_seconds(site, "jobs")
    yield f"`turnout jobs` once {EXPIRED:,} have expired ({took / usual:.1f}x)", took, EXPIRED_SECONDS, " s of CPU"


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
    run = cost(site, "run", "developer", "Work", "--task-id", "work")
    (attempt,) = site.json("show", "work")["attempts"]
    calls = sum(each["type"] == "tool_call" for each in attempt["events"])
    assert calls + attempt["dropped_commands"] == repeats * len(turns) // 2
    stored = (site.state / "jobs" / database.FILE_NAME).stat().st_size / 1e6
    work = (
        f"Peak memory of a run that prints {TRANSCRIPT_MB} MB ({stored:.0f} MB kept, in {run.cpu_seconds:.0f} s of CPU)"
    )
    yield work, run.mebibytes, PEAK_MIB, " MiB"


def main():
    print("| Work | Measured | Target |\n|---|---|---|")
    missed = False
    with tempfile.TemporaryDirectory(prefix="turnout-bench-") as name:
        scratch = Path(os.path.realpath(name))
        for rows in (listing(scratch), transcript(scratch)):
            for work, measured, target, unit in rows:
                missed |= measured > target
                print(
                    f"| {work} | {measured:.3g}{unit} | {target}{unit}{', missed' * (measured > target)} |", flush=True
                )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
