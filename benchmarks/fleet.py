"""What a dispatch costs with a shared store, on a server that this starts on loopback: `make bench-fleet`."""

import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from support.servers import RedisServer
from support.site import Site, policy
from turnout import Verdict

DISPATCHES = 5000
ROLES = {
    "developer": ["claude/opus", "codex/gpt-5.2", "gemini/gemini-3-pro"],
    "reviewer": ["gemini/gemini-3-pro", "qwen/qwen3-coder", "claude/sonnet"],
}


def measure(name, work, calls, server):
    def counters():
        found = server.client.info("all")
        cpu = found["used_cpu_user"] + found["used_cpu_sys"]
        return [
            found["total_commands_processed"],
            found["total_writes_processed"],
            found["total_net_output_bytes"],
            cpu * 1e6,
        ]

    before, started = counters(), time.perf_counter()
    for _ in range(calls):
        work()
    rate = calls / (time.perf_counter() - started)
    commands, replies, sent, cpu = ((new - old) / calls for old, new in zip(before, counters(), strict=True))
    print(f"| {name} | {rate:,.0f} | {commands:.1f} | {replies:.1f} | {sent:,.0f} | {cpu:.0f} us |")


def main():
    with tempfile.TemporaryDirectory(prefix="turnout-bench-") as scratch:
        site, server = Site(Path(scratch)), RedisServer(scratch)
        try:
            os.environ.clear()
            os.environ.update(site.env)
            site.install("claude", "codex", "gemini", "qwen")
            site.write_policy(policy(ROLES, audit={"sync": False}))
            alone = site.router()
            os.environ["TURNOUT_STATE_URL"] = server.url
            shared = site.router()
            for role, chain in ROLES.items():
                fallen = []
                for _ in chain:
                    fallen.append(shared.route(role))
                    shared.report(fallen[-1], Verdict("overloaded"))
                for route in fallen:
                    shared.report(replace(route, dispatched_at=None), Verdict("ok"))
            route = replace(shared.route("developer"), dispatched_at=None)  # so that each report is news
            print(f"Redis {server.client.info()['redis_version']}; one process; five elements, each with a history\n")
            print("| Work | A second | Commands | Round trips | Bytes sent | Server CPU |\n|---|---|---|---|---|---|")
            measure("dispatch, local state", lambda: alone.route("developer"), DISPATCHES, server)
            measure("dispatch, shared state", lambda: shared.route("developer"), DISPATCHES, server)
            measure("report, shared state", lambda: shared.report(route, Verdict("ok")), DISPATCHES // 5, server)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
