"""Many jobs through random outages and kills, judged afterwards by the log and the stand-ins' own notes."""

import json
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.site import element
from turnout.table.model import LEVELS

ROLES = {
    "developer": ("advanced", [("claude/opus", "expert"), ("codex/gpt", "advanced"), ("gemini/pro", "advanced")]),
    "reviewer": ("basic", [("qwen/coder", "basic"), ("claude/sonnet", "advanced"), ("gemini/pro", "advanced")]),
}
ERRORS = [
    "You've hit your usage limit. Try again in 1s.",
    "API Error: 429 Too Many Requests. Try again in 500ms.",
    "API Error: 529 Overloaded. Try again in 1s.",
    "API Error: 401 Unauthorized. Try again in 1s.",
]
CLIS = ("claude", "codex", "gemini", "qwen")


@pytest.mark.parametrize("jobs", [40, pytest.param(2000, marks=pytest.mark.soak)])
def test_no_job_is_lost_while_any_element_is_healthy(site, jobs):
    roles = {
        role: {"conformance_floor": floor, "chain": [element(*each) for each in chain]}
        for role, (floor, chain) in ROLES.items()
    }
    settings = {"state": {"lease_seconds": 2}, "run": {"max_attempts": 100}}
    site.write_policy({"provider_availability": {"roles": roles}, "turnout": settings})
    site.run("compile")
    for cli in CLIS:
        agent = f'read job; error=$(cat "{site.root}/{cli}.down" 2>&-) && {{ echo "$error" >&2; exit 1; }}'
        site.script(site.bin / cli, f'{agent}\necho "$job {cli}" >>"{site.root}/finished"; echo "$job done"')
    over, counts = threading.Event(), Counter()

    def weather():
        chance = random.Random(1)
        while not over.is_set():
            for cli in CLIS:
                if chance.random() < 0.35:
                    (site.root / "next").write_text(chance.choice(ERRORS))
                    (site.root / "next").rename(site.root / f"{cli}.down")
                else:
                    (site.root / f"{cli}.down").unlink(missing_ok=True)
            over.wait(1)

    def do(number):
        chance, job = random.Random(number), f"J{number}"
        command = ["run", chance.choice(list(ROLES)), job, "--task-id", job, "--wait", "5m", "--json"]
        if chance.random() < 0.1:  # its worker is killed, and the queue hands the job out again
            doomed = site.start(*command)
            doomed.stderr.readline()
            over.wait(chance.random() * 0.05)
            doomed.kill()
            doomed.communicate()
            counts["kills"] += 1
        result = json.loads(site.run(*command).stdout)
        assert result["answer"] == f"{job} done"
        return f"{job} {result['attempts'][-1]['adapter']}"

    storm = threading.Thread(target=weather)
    storm.start()
    try:
        with ThreadPoolExecutor(8) as pool:
            claimed = set(pool.map(do, range(jobs)))
    finally:
        over.set()
        storm.join()
    assert len(claimed) == jobs
    assert claimed <= set((site.root / "finished").read_text().splitlines())
    assert {each["kind"] for each in site.json("audit", "ack", "--reason", "kill -9")["signed_off"]} <= {"tear"}
    assert site.json("audit", "verify")["receipts"] >= jobs
    for receipt in site.receipts():
        counts[receipt["reason"]] += 1
        if receipt["chosen_index"] >= 0:
            level = receipt["chain_considered"][receipt["chosen_index"]]["conformance"]
            assert LEVELS.index(level) >= LEVELS.index(ROLES[receipt["role"]][0])
    assert counts["failover"]
    print(f"{jobs} jobs finished, none below its floor, every receipt replayed: {dict(counts)}")
