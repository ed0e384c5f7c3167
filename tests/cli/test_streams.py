"""Streams that are non-blocking, unread, silent or abandoned, and locks that are never let go."""

import asyncio
import fcntl
import json
import os
import re
import select
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support.site import QUOTA, policy, until
from turnout import AsyncRouter

LONG_ANSWER = "yes a | head -c 300000"
BUFFERING = pytest.mark.parametrize("env", [{}, {"PYTHONUNBUFFERED": "1"}], ids=["buffered", "unbuffered"])
ENDINGS = pytest.mark.parametrize(("timeout", "code"), [("2s", 124), ("1h", 143)], ids=["deadline", "SIGTERM"])
HELLO = ["run", "developer", "hello"]


@pytest.fixture
def pipe():
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as reading, open(writer, "wb", buffering=0) as writing:
        yield reading, writing


def fill(writer):
    os.set_blocking(writer.fileno(), False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer.fileno(), b"." * 512)
    os.set_blocking(writer.fileno(), True)


def is_full(writer):
    return not select.select([], [writer], [], 0)[1]


def ending_of(running, code, once=lambda: True):
    try:
        if code == 143:
            until(once)
            running.terminate()
        running.wait(30)
    finally:
        running.kill()
    return running.returncode


@BUFFERING
@pytest.mark.parametrize("options", [[], ["--raw"]])
def test_a_late_reader_of_a_non_blocking_stdout_gets_the_whole_answer(ready, pipe, env, options):
    reader, writer = pipe
    ready.install("claude", script=LONG_ANSWER)
    os.set_blocking(writer.fileno(), False)
    running = ready.start(*HELLO, *options, stdout=writer, env=env)
    until(lambda: is_full(writer))
    time.sleep(0.2)
    assert not os.get_blocking(writer.fileno())
    writer.close()
    assert reader.read().count(b"a") == 150_000
    assert running.wait(30) == 0


@BUFFERING
@pytest.mark.parametrize(
    ("command", "stream", "code"), [(["status"], "stdout", 0), (["--help"], "stdout", 0), (["nonesuch"], "stderr", 2)]
)
def test_every_command_waits_for_a_non_blocking_stream(ready, pipe, env, command, stream, code):
    reader, writer = pipe
    expected = getattr(ready.run(*command, code=code), stream)
    fill(writer)
    os.set_blocking(writer.fileno(), False)
    running = ready.start(*command, env=env, **{stream: writer})
    writer.close()
    with suppress(subprocess.TimeoutExpired):
        running.wait(1)
    assert reader.read().lstrip(b".").decode() == expected
    assert running.wait(30) == code


@pytest.mark.parametrize("command", [["run", "developer"], ["classify", "claude", "--exit-code", 1, "--stderr", "-"]])
def test_a_slow_non_blocking_stdin_is_read_to_its_end(ready, pipe, command):
    reader, writer = pipe
    os.set_blocking(reader.fileno(), False)
    running = ready.start(*command, stdin=reader)
    for part in (QUOTA[:5], QUOTA[5:]):
        writer.write(part.encode())
        until(lambda: not select.select([reader], [], [], 0)[0])
        time.sleep(0.3)
    writer.close()
    printed = running.communicate(timeout=30)[0]
    assert ready.prompt_of("claude") == QUOTA if "run" in command else printed == "quota_exhausted\n"


@ENDINGS
@pytest.mark.parametrize("options", [[], ["--raw"], ["--json"]])
def test_an_unread_stdout_defeats_no_ending(ready, pipe, timeout, code, options):
    ready.install("claude", script=LONG_ANSWER)
    running = ready.start(*HELLO, "--timeout", timeout, *options, stdout=pipe[1])
    assert ending_of(running, code, once=lambda: is_full(pipe[1])) == code


@ENDINGS
@pytest.mark.parametrize("streams", [["stderr"], ["stdout", "stderr"]])
def test_an_unread_stderr_defeats_no_ending(ready, pipe, timeout, code, streams):
    ready.install("claude", script="sleep 100")
    fill(pipe[1])
    running = ready.start(*HELLO, "--timeout", timeout, "--json", **dict.fromkeys(streams, pipe[1]))
    assert ending_of(running, code, once=ready.launches) == code


def test_an_unread_stderr_stalls_neither_the_agent_nor_the_answer(ready, pipe):
    ready.install_failing("claude", QUOTA)
    fill(pipe[1])
    running = ready.start(*HELLO, stderr=pipe[1])
    assert (ending_of(running, 0), running.stdout.read()) == (0, "done\n")


def test_one_late_reader_of_both_streams_gets_everything_in_order(ready, pipe):
    reader, writer = pipe
    fill(writer)
    running = ready.start(*HELLO, stdout=writer, stderr=writer)
    writer.close()
    until(ready.launches)
    time.sleep(3)  # longer than an unread stderr of its own is waited for
    assert re.fullmatch(rb"\.+turnout: \S+ running claude/opus \(primary_healthy\)\ndone\n", reader.read())
    assert running.wait(30) == 0


def test_unread_remarks_take_bounded_memory_and_their_loss_is_said(site, pipe):
    reader, writer = pipe
    source = """
import sys
from turnout.cli import output
output.prepare_streams()
output.never_outlast(lambda: False)
for _ in range(3000):
    output.remark("x" * 999)
print("said")
sys.stdin.read()
output.remarks.finish()
"""
    running = site.start_python(source, stdin=subprocess.PIPE, stderr=writer)
    writer.close()
    assert running.stdout.readline() == "said\n"
    running.stdin.close()
    lines = reader.read().splitlines()
    dropped = sum(int(line.split()[-1].rstrip(b".")) for line in lines if b"dropped" in line)
    assert lines.count(b"x" * 999) == 3000 - dropped < 2000


def test_a_silent_stdin_does_not_outlast_the_deadline(ready, pipe):
    running = ready.start("run", "developer", "--timeout", "1s", "--json", stdin=pipe[0])
    assert (ending_of(running, 124), json.load(running.stdout)["outcome"]) == (124, "deadline")
    assert ready.receipts() == []


def test_an_open_stdin_does_not_outlast_a_signal(ready, pipe):
    reader, writer = pipe
    writer.write(b"half a prompt")
    running = ready.start("run", "developer", stdin=reader)
    assert ending_of(running, 143, once=lambda: not select.select([reader], [], [], 0)[0]) == 143
    assert ready.launches() == []


@BUFFERING
@pytest.mark.parametrize(
    ("command", "code"),
    [(HELLO, 0), ([*HELLO, "--json"], 0), (["route", "developer"], 0), (["route", "nobody", "--json"], 2)],
)
def test_a_reader_that_has_left_changes_no_exit_code(ready, pipe, env, command, code):
    pipe[0].close()
    ready.run(*command, stdout=pipe[1], env=env, code=code)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("command", [HELLO, [*HELLO, "--json"], ["route", "developer"]])
def test_a_result_that_a_full_disk_loses_is_a_failure(ready, command):
    with open("/dev/full", "w") as full:
        assert "No space" in ready.run(*command, stdout=full, code=74).stderr


@contextmanager
def holding_the_log(site):
    site.report("gemini/other", QUOTA)  # so that the lock exists
    with (site.audit / ".chain.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def catches_signals(running):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{running.pid}/status").read_text().splitlines())
    return int(status["SigCgt"], 16) >> (signal.SIGTERM - 1) & 1


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs /proc to see when to signal")
@ENDINGS
@pytest.mark.parametrize("on_failure", ["refuse", "warn"])
def test_a_held_log_defeats_no_ending(ready, timeout, code, on_failure):
    ready.write_policy(policy(audit={"on_failure": on_failure}))
    with holding_the_log(ready):
        running = ready.start(*HELLO, "--timeout", timeout)
        assert ending_of(running, code, once=lambda: catches_signals(running) and not time.sleep(0.5)) == code
    assert ready.launches() == []


def test_a_held_log_defeats_neither_the_librarys_timeout_nor_cancelling(ready):
    ready.install_failing("claude", QUOTA)
    router = ready.router()

    async def cancel():
        runs = [asyncio.create_task(AsyncRouter(router).run("developer", "hello")) for _ in range(3)]
        await asyncio.sleep(0.5)
        for each in runs:
            each.cancel()
        return (await asyncio.wait(runs, timeout=30))[1]

    with holding_the_log(ready):
        assert not asyncio.run(cancel())
        assert router.run("developer", "hello", timeout=1).outcome == "deadline"


def test_a_lock_that_is_let_go_in_time_costs_nothing(ready):
    with holding_the_log(ready):
        running = ready.start(*HELLO, "--timeout", "1h")
        time.sleep(2)
    assert (ending_of(running, 0), running.stdout.read()) == (0, "done\n")


def test_a_finished_job_keeps_its_answer_when_its_outcome_cannot_be_logged(ready):
    ready.install("claude", script="while [ ! -e go ]; do sleep 0.05; done; echo done")
    running = ready.start(*HELLO, "--timeout", "5s")
    until(ready.launches)
    with (ready.audit / ".chain.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (ready.project / "go").touch()
        assert (ending_of(running, 0), running.stdout.read()) == (0, "done\n")
    assert "not on record" in running.stderr.read()
