"""What jobs cost while their agents sleep: `make bench-waiting`. Linux only. The arguments are numbers of jobs.

It counts the CPU time of Turnout's processes and their guards, from the scheduler's own figures for each thread.
"""

import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from support.site import Site, until
from support.streams import CALLS, INIT, echoes

JOBS, SECONDS_TO_SETTLE, SECONDS = (10, 100), 30, 30
TARGET = 1.0  # milliseconds a second for each job, which is 0.1 core for 100

# Like a real CLI, it keeps a connection open, so that a look for traffic has something to find.
SLEEPS = """exec bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}; echo >>../asleep; sleep 900; :'"""
IN_ONE_PROCESS = """
import asyncio, signal, sys, turnout
async def main():
    router = turnout.AsyncRouter(turnout.Router.from_config())
    jobs = asyncio.gather(*(router.run("developer", "Sleep") for _ in range(int(sys.argv[1]))), return_exceptions=True)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, jobs.cancel)
    await asyncio.wait([jobs])
asyncio.run(main())
"""


def commands(site, jobs):
    """One after another, as the start of so many at once would measure only the machine."""
    for number in range(jobs):
        yield site.start("run", "developer", "Sleep")
        until(lambda number=number: len(site.launches()) > number, 120)


def async_router(site, jobs):
    return [site.start_python(IN_ONE_PROCESS, jobs)]


def cpu_seconds(pids):
    threads = [thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()]
    return sum(int((each / "schedstat").read_text().split()[0]) for each in threads) / 1e9


def cores(start, jobs):
    with ExitStack() as stack:
        site = Site(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="turnout-bench-"))))
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=jobs))
        site.write_policy()
        site.install("claude", "codex", script=echoes(INIT, CALLS) + SLEEPS.format(port=server.getsockname()[1]))
        site.run("compile")
        (asleep := site.root / "asleep").touch()
        processes = [stack.enter_context(each) for each in start(site, jobs)]
        until(lambda: asleep.stat().st_size == jobs, 600)
        time.sleep(SECONDS_TO_SETTLE)
        pids = [each.pid for each in processes]
        pids += [child.pid for pid in pids for child in psutil.Process(pid).children()]
        before, began = cpu_seconds(pids), time.monotonic()
        time.sleep(SECONDS)
        used = (cpu_seconds(pids) - before) / (time.monotonic() - began)
        assert site.launches() == ["claude"] * jobs
        for each in processes:
            each.terminate()
    return used


def main(counts):
    print("| Through | Jobs | Cores | For each job | Target |\n|---|---|---|---|---|")
    missed = False
    for name, start in (("`turnout run`", commands), ("`AsyncRouter`", async_router)):
        for jobs in counts:
            used = cores(start, jobs)
            each = 1000 * used / jobs
            missed |= each > TARGET
            verdict = ", missed" if each > TARGET else ""
            print(f"| {name} | {jobs} | {used:.3f} | {each:.2f} ms a second | {TARGET} ms{verdict} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main([*map(int, sys.argv[1:])] or JOBS))
