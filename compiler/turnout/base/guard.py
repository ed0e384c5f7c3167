"""Finding and ending what we started. As a program, it outlives its parent just long enough for that.

`guard.py GROUP MARK` ends an agent's processes when its stdin closes: when Turnout dies, even by SIGKILL.
`guard.py SECONDS -- PROGRAM...` runs a program, and ends it and its children after that time.
"""

import os
import signal
import sys
import time
from contextlib import suppress

# An agent's descendants inherit this variable, so they can be found after leaving its group and its tree.
MARK = "TURNOUT_ATTEMPT"


def command(*arguments: str) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, *arguments]


def strays(leader: int | None, mark: str) -> list[int]:
    """A living leader's descendants, and the processes that carry the mark. Empty where there is no /proc."""
    children: dict[int | None, list[int]] = {}
    marked = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else [])):
        with suppress(OSError, IndexError):
            with open(f"/proc/{pid}/stat", "rb") as stat:
                children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(pid)
            with open(f"/proc/{pid}/environ", "rb") as environ:
                marked += [pid] * (f"{MARK}={mark}\0".encode() in environ.read())
    found = marked + children.pop(leader, [])
    for pid in found:
        found += children.pop(pid, [])
    return list(set(found))


def signal_all(group: int, others: list[int], number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
    for pid in others:
        with suppress(ProcessLookupError, PermissionError):
            if os.getpgid(pid) != group:
                os.kill(pid, number)


def _end_when_orphaned(group: int, mark: str) -> None:
    os.read(0, 1)
    others = strays(None, mark)
    signal_all(group, others, signal.SIGTERM)
    time.sleep(1)
    signal_all(group, others, signal.SIGKILL)


def _run_for(seconds: int, argv: list[str]) -> int:
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
    signal.alarm(seconds)
    try:
        return os.waitstatus_to_exitcode(os.waitpid(os.posix_spawnp(argv[0], argv, os.environ), 0)[1])
    except OSError:
        return 127


if __name__ == "__main__":
    number, second, *program = sys.argv[1:]
    if second == "--":
        sys.exit(_run_for(int(number), program))
    _end_when_orphaned(int(number), second)
