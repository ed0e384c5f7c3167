"""Finding and ending the processes that Turnout started.

This file is also a small program, the guard, which cleans up if Turnout dies. Its second argument names its job:
- `watch GROUP MARK` ends an agent's processes when its stdin closes: when Turnout dies, even by SIGKILL.
- `keep SOCKET` does the same, but starts the agent itself, and reports its pid and exit code on the socket.
- `limit SECONDS PROGRAM...` runs a program, prints its exit code, and ends it and its children after that time.

After the arguments of the first two may come Turnout's pid, and a folder to remove once that process is gone.
"""

import errno
import marshal
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

# An agent's descendants inherit this variable, so they can be found after leaving its group and its tree.
MARK = "TURNOUT_ATTEMPT"
HAS_PROC = os.path.exists("/proc/self/stat")


def command(*arguments: str) -> list[str]:
    """The guard skips site-packages to start quickly, so its first argument says where psutil is, if it needs that."""
    return [sys.executable, "-I", "-S", __file__, "" if HAS_PROC else _folder_of_psutil(), *arguments]


def _folder_of_psutil() -> str:
    from importlib.util import find_spec

    found = find_spec("psutil")
    return os.path.dirname(os.path.dirname(found.origin)) if found and found.origin else ""


def strays(leader: int | None, mark: str) -> list[int]:
    """A living leader's descendants, and the processes that carry the mark. Empty with neither /proc nor psutil."""
    children: dict[int | None, list[int]] = {}
    found = []
    for pid, parent, is_marked in _read_proc(mark) if HAS_PROC else _ask_psutil(mark):
        children.setdefault(parent, []).append(pid)
        if is_marked:
            found.append(pid)
    found += children.pop(leader, [])
    for pid in found:
        found += children.pop(pid, [])
    return list(set(found))


def _read_proc(mark: str) -> Iterator[tuple[int, int, bool]]:
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(IndexError):
            parent = int(_read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[1])
            yield pid, parent, f"{MARK}={mark}\0".encode() in _read(f"/proc/{pid}/environ")


def _read(path: str) -> bytes:
    """Empty for a process that has ended, or is another user's."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise
        return b""


def _ask_psutil(mark: str) -> Iterator[tuple[int, int, bool]]:
    try:
        import psutil
    except ImportError:
        return
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            parent, is_marked = process.ppid(), False
            with suppress(psutil.Error, OSError):
                is_marked = process.environ().get(MARK) == mark
            yield pid, parent, is_marked


def signal_all(group: int, others: list[int], number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
    for pid in others:
        with suppress(ProcessLookupError, PermissionError):
            if os.getpgid(pid) != group:
                os.kill(pid, number)


def _end_when_orphaned(lifeline: int, group: int, mark: str, scratch: list[str]) -> None:
    with suppress(OSError):  # a socket is reset if its other end dies with something unread
        os.read(lifeline, 1)
    others = strays(None, mark)
    signal_all(group, others, signal.SIGTERM)
    time.sleep(1)
    signal_all(group, others, signal.SIGKILL)
    if scratch and os.getppid() != int(scratch[0]):  # a Turnout that is still alive may need its files
        import shutil  # most guards never get here

        shutil.rmtree(scratch[1], ignore_errors=True)


def _keep(lifeline: int, scratch: list[str]) -> None:
    """The agent gets this process's stdin, stdout and stderr. If it cannot start, nothing is reported."""
    import subprocess
    from threading import Thread

    with open(lifeline, "rb", closefd=False) as request:
        argv, environ, folder = marshal.load(request)
    agent = subprocess.Popen(argv, env=environ, cwd=folder, start_new_session=True)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # when a whole service is told to stop, the exit code is still wanted
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
    _report(lifeline, agent.pid)
    Thread(target=lambda: _report(lifeline, agent.wait()), daemon=True).start()
    _end_when_orphaned(lifeline, agent.pid, environ[MARK.encode()].decode(), scratch)


def _run_for(seconds: int, argv: list[str]) -> int:
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
    signal.alarm(seconds)
    silence = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_WRONLY, 0) for descriptor in (1, 2)]
    try:
        pid = os.posix_spawnp(argv[0], argv, os.environ, file_actions=silence)
    except OSError:
        return 127
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _report(descriptor: int, number: int) -> None:
    with suppress(OSError):  # Turnout may be gone
        os.write(descriptor, b"%d\n" % number)


if __name__ == "__main__":
    psutil_folder, job, first, *rest = sys.argv[1:]
    if psutil_folder:
        HAS_PROC = False
        sys.path.append(psutil_folder)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, the kernel throws exit codes away
    if job == "limit":
        _report(1, _run_for(int(first), rest))
    elif job == "keep":
        _keep(int(first), rest)
    else:
        _end_when_orphaned(0, int(first), rest[0], rest[1:])
