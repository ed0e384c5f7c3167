"""How long 100 equal jobs take under `max_jobs: 4`, and what their waiting costs: `make bench-makespan`."""

import os
import sys
import tempfile
import time
from pathlib import Path

from support.crowd import Streams, until_there_is
from support.servers import RedisServer
from support.site import Site, policy, until

PLACES, SECONDS, SECONDS_WATCHED, TARGET = 4, 5, 10, 1.1


def cpu_seconds(jobs):
    fields = [Path(f"/proc/{each.pid}/stat").read_text().rpartition(")")[2].split() for each in jobs]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def measured(site, count, hosts):
    """The clock starts once every job is a process that runs or waits, so Python's start is not in it."""
    streams = Streams(site.root / "streams")
    site.write_policy(policy(adapters={"claude": {"max_jobs": PLACES}}))
    site.script(site.bin / "claude", until_there_is("go") + streams.script(SECONDS))
    site.run("compile")
    jobs = []
    for number in range(count):
        host = site.root / f"host-{number % hosts}"
        env = {"XDG_STATE_HOME": str(host), "TURNOUT_AUDIT_DIR": str(host / "log")}
        jobs.append(site.start("run", "developer", "Go.", env=env))
        jobs[-1].stderr.readline()
    time.sleep(SECONDS_WATCHED)
    before = cpu_seconds(jobs[PLACES:])
    time.sleep(SECONDS_WATCHED)
    cores = (cpu_seconds(jobs[PLACES:]) - before) / SECONDS_WATCHED
    started = time.monotonic()
    (site.project / "go").touch()
    until(lambda: time.sleep(1) or len(streams.started()) == count, 10 * count * SECONDS)
    assert all(each.communicate()[0] == "done\n" for each in jobs)
    seconds = time.monotonic() - started
    assert streams.most_at_once() == PLACES
    return seconds, cores


def main(count=100):
    ideal = -(-count // PLACES) * SECONDS
    with tempfile.TemporaryDirectory(prefix="turnout-bench-") as scratch:
        rows = {"One machine": measured(Site(Path(scratch, "alone")), count, 1)}
        server, site = RedisServer(scratch), Site(Path(scratch, "fleet"))
        try:
            site.env["TURNOUT_STATE_URL"] = server.url
            rows["Two state folders, one Redis"] = measured(site, count, 2)
        finally:
            server.kill()
    print(f"| {count} jobs of {SECONDS} s, {PLACES} places | Makespan | Ideal | Ratio | Target | CPU of the line |")
    print("|---|---|---|---|---|---|")
    for name, (seconds, cores) in rows.items():
        print(f"| {name} | {seconds:.1f} s | {ideal} s | {seconds / ideal:.3f} | {TARGET} | {cores:.3f} cores |")
    return int(any(seconds > TARGET * ideal for seconds, _ in rows.values()))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
