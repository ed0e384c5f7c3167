"""The code that only macOS needs, run on any system."""

import errno
import fcntl
import os
import signal

import pytest

from support.site import DAEMON, QUOTA, is_alive, until

WITHOUT_PROC = "from turnout.base import guard; guard.HAS_PROC = False; guard._read_proc = None\n"
COMMAND_LINE = "from turnout.cli.main import main; main()"
LIBRARY = "import turnout; turnout.Router.from_config().run('developer', 'hello')"


def daemon_of(site):
    return int(until(lambda: (file := site.project / "pid").exists() and file.read_text()))


def test_psutil_finds_a_failed_agents_daemon(ready):
    ready.install_failing("claude", QUOTA, before=DAEMON)
    ready.python(WITHOUT_PROC + COMMAND_LINE, "run", "developer", "hello")
    until(lambda: not is_alive(daemon_of(ready)))


def test_a_good_agents_daemon_stays(ready):
    ready.install("claude", script=f"{DAEMON}; echo done")
    ready.python(WITHOUT_PROC + COMMAND_LINE, "run", "developer", "hello")
    assert is_alive(daemon_of(ready))
    os.kill(daemon_of(ready), signal.SIGKILL)


@pytest.mark.parametrize("way_in", [COMMAND_LINE, LIBRARY], ids=["command line", "library"])
def test_the_guard_finds_psutil_though_it_skips_site_packages(ready, way_in):
    ready.install("claude", script=f"{DAEMON}; echo >ready; sleep 100")
    with ready.start_python(WITHOUT_PROC + way_in, "run", "developer", "hello") as running:
        until((ready.project / "ready").exists)
        running.kill()
    until(lambda: not is_alive(daemon_of(ready)))


@pytest.mark.parametrize(("refusal", "expected"), [(None, {"full"}), (errno.ENOTSUP, {"full", "plain"})])
def test_a_sync_is_a_full_one_where_the_file_system_has_that(ready, monkeypatch, refusal, expected):
    calls = []

    def control(descriptor, command):
        calls.append("full" if command == 51 else command)
        if refusal:
            raise OSError(refusal, os.strerror(refusal))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("plain"))
    ready.router().route("developer")
    assert set(calls) == expected
