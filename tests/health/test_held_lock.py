"""A process that keeps the health lock delays a job once. Processes that only take turns with it lose nothing."""

import os
import signal
import subprocess
import time

import pytest

from support.site import QUOTA, policy
from turnout import StateError, Verdict
from turnout.base import locks
from turnout.health import machine
from turnout.health.local import LocalStore

HOLDER = """
import pathlib, sys, time
from turnout.health.local import LocalStore
with LocalStore(pathlib.Path(sys.argv[1]), time.time).lock():
    input("locked\\n")
"""
# Each process holds the lock for a while, so that the last one waits longer than any single holder is waited for.
CROWD = """
import os, pathlib, sys, time
from turnout.health import machine
from turnout.health.local import LocalStore
def change(state, now):
    time.sleep(0.03)
    return machine.hold(state, "claude", str(os.getpid()), now + 600, "", now)
gate, opener = os.pipe()
for _ in range(100):
    if not os.fork():
        os.close(opener)
        os.read(gate, 1)
        LocalStore(pathlib.Path(sys.argv[1]), time.time).update(change)
        os._exit(0)
os.close(opener)
sys.exit(any([os.wait()[1] for _ in range(100)]))
"""


@pytest.fixture
def folder(ready):
    return ready.state / "health" / "default"


@pytest.fixture
def holder(ready, folder):
    with ready.start_python(HOLDER, folder, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "locked\n"
        process.send_signal(signal.SIGSTOP)
        yield process
        process.kill()


def test_a_job_gets_past_each_failure_and_waits_for_a_stopped_holder_only_once(ready, holder, monkeypatch, caplog):
    monkeypatch.setattr(locks, "PATIENCE_SECONDS", float("inf"))
    ready.write_policy(policy({"developer": ["claude/opus", "gemini/pro", "codex/gpt-5.2"]}))
    ready.install_failing("claude", QUOTA)
    ready.install_failing("gemini", QUOTA)
    looks, look = [], locks._Queue.seconds_stuck
    monkeypatch.setattr(locks._Queue, "seconds_stuck", lambda *both: looks.append(1) or look(*both))
    router = ready.router()
    assert not looks
    assert router.run("developer", "hello").ok
    assert ready.launches() == ["claude", "gemini", "codex"]
    assert ("state.lock open, and is stopped" in caplog.text, "space" in caplog.text) == (True, False)
    looks.clear()
    with pytest.raises(StateError):
        router.report(router.route("developer"), Verdict("overloaded"))
    assert len(looks) == 1


def test_the_next_holder_is_waited_for_again(ready, folder, holder, monkeypatch):
    store = LocalStore(folder, time.time)

    def hold():
        return store.update(lambda state, now: machine.hold(state, "claude", None, now + 60, "", now))

    with pytest.raises(StateError):
        hold()
    holder.kill()
    with ready.start_python(HOLDER, folder, stdin=subprocess.PIPE) as healthy:
        healthy.stdout.readline()
        pauses = []

        def let_go_at_the_third_look(_):
            pauses.append(1)
            if len(pauses) == 3:
                healthy.communicate("\n")

        monkeypatch.setattr(time, "sleep", let_go_at_the_third_look)
        assert hold().state


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="needs /proc to see that the holder is at work")
def test_a_holder_that_is_only_slow_is_waited_for(ready, folder):
    busy = 'print("locked", flush=True); end = time.monotonic() + 3\n    while time.monotonic() < end: pass'
    with ready.start_python(HOLDER.replace('input("locked\\n")', busy), folder) as slow:
        assert slow.stdout.readline() == "locked\n"
        ready.router().hold("claude", seconds=60, reason="incident")
    assert ready.router().peek("developer").adapter == "codex"


def test_a_hundred_healthy_processes_lose_no_update(ready, folder):
    ready.python(CROWD, folder)
    assert len(LocalStore(folder, time.time).load()) == 100
