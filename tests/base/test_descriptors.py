"""Running out of file descriptors says so, and is held against no provider and no disk."""

import json

import pytest

from support.site import is_alive, policy, until
from support.streams import classes

PRELUDE = """
import asyncio, json, os, resource, sys, turnout
def limit(number):
    resource.setrlimit(resource.RLIMIT_NOFILE, (number, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
def use_all_but(spare):
    held = []
    try:
        while True:
            held.append(os.dup(0))
    except OSError:
        for _ in range(spare):
            os.close(held.pop())
    return held
def told(result):
    if isinstance(result, Exception):
        return f"{isinstance(result, turnout.TurnoutError)} {result}"
    return "ok" if result.ok else f"{result.exit_code == 74} {result.error}"
router = turnout.Router.from_config()
"""
MANY_JOBS = """
async def main():
    jobs = [asyncio.create_task(turnout.AsyncRouter(router).run("developer", "hi", task_id=n)) for n in range(40)]
    await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
    os.mkdir("../go")
    return await asyncio.gather(*jobs, return_exceptions=True)
limit(128)
print(json.dumps([*map(told, asyncio.run(main()))]))
"""
# With no reserve, each call in turn is the one that finds no descriptor.
EACH_SHORTAGE = """
from turnout.base import descriptors
descriptors._MOST_SPARE = 0
limit(100)
found, errors = [], []
for spare in range(30):
    held = use_all_but(spare)
    try:
        found.append(told(router.run("developer", "hi", task_id="T")))
    except Exception as error:
        found.append(told(error))
        errors.append(error)  # a caller may keep it, and with it every frame that holds a lock
    for each in held:
        os.close(each)
    if found[-1] == "ok":
        break
print(json.dumps(found))
"""


def says_so(text):
    return text.startswith("True ") and "Too many open files" in text and "ulimit -n" in text


def assert_nothing_else_is_blamed(site, ran):
    for words in ("space", "TURNOUT_JOBS_DIR", "TMPDIR", "may not write"):
        assert words not in ran.stdout + ran.stderr
    assert "codex" not in site.launches()
    assert {each["chosen_index"] for each in site.receipts()} <= {0}
    assert site.json("route", "developer")["adapter"] == "claude"


def test_more_jobs_than_the_limit_allows(ready):
    ready.install("claude", script="until [ -e ../go ]; do sleep 0.2; done; echo done")
    ran = ready.python(PRELUDE + MANY_JOBS)
    failures = [each for each in json.loads(ran.stdout) if each != "ok"]
    assert failures
    assert [each for each in failures if not says_so(each)] == []
    assert_nothing_else_is_blamed(ready, ran)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"adapters": {"claude": {"probe": {"kind": "command", "argv": ["sh", "-c", ":"]}}}},
        {"roles": {"developer": {"check": ["sh", "-c", ":"], "instructions": "Be brief."}}},
    ],
    ids=["plain", "a probe", "a check and scratch files"],
)
def test_wherever_it_strikes(ready, settings):
    ready.write_policy(policy(**settings))
    ready.git("init")
    ran = ready.python(PRELUDE + EACH_SHORTAGE)
    *failures, last = json.loads(ran.stdout)
    assert (last, len(failures) > 3) == ("ok", True)
    assert [each for each in failures if not says_so(each)] == []
    assert_nothing_else_is_blamed(ready, ran)


@pytest.mark.parametrize(
    "call", ['router.route("developer")', 'router.report(route, turnout.Verdict("overloaded"))', "router.jobs()"]
)
def test_the_log_health_and_the_records_say_so(ready, call):
    script = f"""
router.run("developer", "hi"), router.jobs(), turnout.Verdict
route = router.route("developer")
router, old = turnout.Router.from_config(), router
turnout.records.database.close()
limit(100)
use_all_but(0)
try:
    {call}
except Exception as error:
    print(told(error))
"""
    assert says_so(ready.python(PRELUDE + script).stdout)


def test_an_agent_and_its_strays_are_ended_with_no_descriptor_left(ready):
    ready.install("claude", script="setsid sleep 600 & echo $$ $! >../pids; echo >../go; wait")
    script = """
from pathlib import Path
from turnout.base.process import Child
with Child(["claude"], os.environ, Path.cwd(), b"") as child:
    while not os.path.exists("../go"):
        child.wait(0.05)
    limit(100)
    use_all_but(0)
"""
    ready.python(PRELUDE + script)
    until(lambda: not any(is_alive(int(pid)) for pid in (ready.root / "pids").read_text().split()))


def test_a_job_that_is_refused_has_no_receipt_and_can_be_resumed(ready):
    script = """
limit(100)
use_all_but(20)
try:
    router.run("developer", "hi", task_id="T")
except Exception as error:
    print(told(error))
"""
    assert says_so(ready.python(PRELUDE + script).stdout)
    assert ready.receipts() == ready.launches() == []
    assert classes(ready.json("resume", "T")) == ["ok"]


def test_a_low_limit_that_is_enough_refuses_nothing(ready):
    assert ready.python(PRELUDE + 'limit(32); print(told(router.run("developer", "hi")))').stdout == "ok\n"


def test_a_program_that_cannot_start_is_still_benched(ready):
    (ready.bin / "claude").write_text("#!/no/such/interpreter\n")
    assert classes(ready.json("run", "developer", "hi")) == ["launch_failed", "ok"]
    assert ready.json("route", "developer")["adapter"] == "codex"


def test_a_disk_that_takes_no_more_is_still_called_that(ready):
    script = """
router.route("developer")
resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
try:
    router.route("developer")
except turnout.ReceiptError as error:
    print(error)
"""
    said = ready.python(PRELUDE + script).stdout
    assert "Free some space" in said
    assert "open files" not in said
