"""The time and memory of one command."""

import subprocess
import sys
from typing import NamedTuple

# A small process starts the command, because a child's peak memory includes that of the parent it was forked from.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(pid, 0)
mebibytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, mebibytes, status)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float
    printed: str  # stdout and stderr


def cost_of(argv, folder, environ=None):
    """The command has to succeed. Its first word is the path of a program."""
    ran = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *argv],
        cwd=folder,
        env=environ,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    *figures, status = ran.stdout.split()
    assert status == "0", (argv, ran.stderr[-2000:])
    return Cost(*map(float, figures), ran.stderr)
