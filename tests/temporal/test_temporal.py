"""The activity and the example worker, on a real Temporal server."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import pytest
from temporalio.client import Client, WorkflowFailureError
from temporalio.exceptions import ApplicationError, CancelledError
from temporalio.testing import ActivityEnvironment

from support.servers import free_port
from support.site import REPOSITORY, is_alive, policy, until
from support.streams import DONE, INIT, echoes, says
from turnout.temporal import Activities, Result, Task

TEMPORAL = shutil.which(
    "temporal", path=os.pathsep.join([str(REPOSITORY / ".tools/temporal/bin"), *os.get_exec_path()])
)
WORKER = REPOSITORY / "examples/temporal/worker.py"
SPENT = "You've hit your limit. Try again in 8s."
SLEEPS = "echo $$ >../agent.pid; exec sleep 600"


@pytest.fixture
def server(ready):
    assert TEMPORAL, "needs `temporal`, which is temporalio-cli on conda-forge"
    port = free_port()
    argv = [TEMPORAL, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=ready.root) as process:
        try:
            ask = [TEMPORAL, "operator", "namespace", "describe", "-n", "default", "--address", f"127.0.0.1:{port}"]
            until(lambda: _listens(port) and subprocess.run(ask, capture_output=True, check=False).returncode == 0)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def start_worker(ready, server):
    """Each worker has a state folder of its own, as a machine does."""
    with ExitStack() as workers:

        def start(name):
            env = {"XDG_STATE_HOME": str(ready.root / name), "WORKER": name, "PYTHONDONTWRITEBYTECODE": "1"}
            env["BERNSTEIN_AUDIT_KEY_PATH"] = str(ready.key)
            worker = ready.start(WORKER, server, program=[sys.executable], env=env, stdout=None, stderr=None)
            workers.enter_context(worker)
            workers.callback(worker.kill)
            return worker

        yield start


async def started(server, **tasks):
    client = await Client.connect(server)
    return [
        await client.start_workflow("RunTask", task, id=name, task_queue="turnout", result_type=Result)
        for name, task in tasks.items()
    ]


async def results(handles):
    return await asyncio.wait_for(asyncio.gather(*(each.result() for each in handles), return_exceptions=True), 240)


@pytest.mark.temporal
def test_two_workers_finish_twenty_tasks_through_an_outage_and_a_killed_worker(ready, server, start_worker):
    """Both providers are spent at first. Then every agent of one worker hangs, until that worker is killed."""
    ready.write_policy(policy(state={"lease_seconds": 2}))
    agent = f"""read -r task; cat >/dev/null
        [ -e ../outage ] && {{ echo "{SPENT}" >&2; exit 1; }}
        [ $WORKER = doomed ] && {{ {SLEEPS}; }}
        echo $task >>../finished; echo $task is done"""
    for name in ("claude", "codex"):
        ready.script(ready.bin / name, agent)
    (ready.root / "outage").touch()
    doomed, _ = start_worker("doomed"), start_worker("sound")
    names = [f"task-{number}" for number in range(20)]

    async def night():
        handles = await started(server, **{name: Task("developer", name) for name in names})
        until(lambda: {each["task_id"] for each in ready.receipts() if each["chosen_index"] == -1} == {*names}, 120)
        (ready.root / "outage").unlink()
        until((ready.root / "agent.pid").exists, 120)
        doomed.kill()
        return await results(handles)

    assert [each.answer for each in asyncio.run(night())] == [f"{name} is done" for name in names]
    assert Counter((ready.root / "finished").read_text().split()) == Counter(names)
    assert not is_alive(int((ready.root / "agent.pid").read_text()))


@pytest.mark.temporal
def test_each_ending_of_a_job_ends_its_workflow_in_its_own_way(ready, server, start_worker):
    ready.script(ready.bin / "claude", f'read -r task; case $task in Sleep*) {SLEEPS};; esac; echo >made; echo "done"')
    start_worker("only")
    tasks = {
        "ok": Task("developer", "Work"),
        "fails": Task("developer", "Work", check=["sh", "-c", "echo private; exit 1"]),
        "typo": Task("nobody", "Work"),
        "quiet": Task("developer", "Sleep"),
    }

    async def night():
        *others, quiet = await started(server, **tasks)
        ended = await results(others)
        pid = int(until(lambda: (ready.root / "agent.pid").exists() and (ready.root / "agent.pid").read_text()))
        await quiet.cancel()
        return *ended, *await results([quiet]), pid, *await results(await started(server, ok=tasks["ok"]))

    ok, fails, typo, quiet, pid, again = asyncio.run(night())
    assert (ok.answer, again) == ("done", ok)
    assert (fails.cause.cause.type, fails.cause.cause.non_retryable) == ("check_failed", True)
    assert "\n" not in fails.cause.cause.message
    assert (typo.cause.cause.type, typo.cause.cause.non_retryable) == ("UnknownRole", True)
    assert isinstance(quiet, WorkflowFailureError)
    assert isinstance(quiet.cause, CancelledError)
    assert not is_alive(pid)
    assert Counter(each["task_id"] for each in ready.receipts()) == {"ok": 1, "fails": 2, "quiet": 1}


@pytest.mark.temporal
def test_a_task_with_a_mistake_fails_at_once_and_names_it(ready, server, start_worker):
    start_worker("only")
    task = {"role": "developer", "prompt": "Work"}
    mistakes = {"budget": 0.5, "permission": "read", "budget_usd": "5", "cwd": 7, "check": "make", "timeout": "1h"}
    tasks = {name: task | {name: value} for name, value in mistakes.items()} | {"role": {"prompt": "Work"}}
    tasks |= {"mapping": "Work", "schema": task | {"output_schema": 7}}

    async def night():
        return await results(await started(server, **tasks))

    for name, failure in zip(tasks, asyncio.run(night()), strict=True):
        assert (name.partition("_")[0] in failure.cause.cause.message, failure.cause.cause.non_retryable) == (
            True,
            True,
        )
    assert ready.launches() == []


@pytest.mark.temporal
def test_the_manuals_command_starts_a_task(ready, server, start_worker):
    (command,) = re.findall(r"^```sh\n(.*?)^```", (REPOSITORY / "docs/temporal.md").read_text(), re.S | re.M)
    (ready.bin / "temporal").symlink_to(TEMPORAL)
    start_worker("only")
    then_wait = f"set -e; {command}temporal workflow result --workflow-id fix-42"
    assert '"answer":"done"' in ready.run(then_wait, program=["bash", "-c"], env={"TEMPORAL_ADDRESS": server}).stdout


def test_with_every_element_down_the_retry_comes_when_the_first_is_due_back(ready):
    router = ready.router()
    router.hold("claude", seconds=7200, reason="incident")
    router.hold("codex", seconds=3600, reason="incident")
    with pytest.raises(ApplicationError) as caught:
        asyncio.run(ActivityEnvironment().run(Activities(router).run_job, Task("developer", "Work")))
    assert (caught.value.type, caught.value.non_retryable) == ("no_healthy_provider", False)
    assert 3000 < caught.value.next_retry_delay.total_seconds() <= 3600


def test_heartbeats_count_the_events_and_hold_none_of_their_words(ready):
    ready.install("claude", script=echoes(INIT, says("private"), DONE))
    environment, beats = ActivityEnvironment(), []
    environment.on_heartbeat = beats.append
    asyncio.run(environment.run(Activities(ready.router()).run_job, Task("developer", "private")))
    assert (beats[-1]["Text"], "private" in str(beats)) == (1, False)
