"""A tiny program that outlives its parent just long enough to end a process group.

`guard.py GROUP` ends that group when its stdin closes unread: when Turnout dies, even by SIGKILL.
`guard.py SECONDS PROGRAM...` runs a program, and ends it and its children after that time.
"""

import os
import signal
import sys
import time
from contextlib import suppress


def command(*arguments: str) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, *arguments]


def _end_when_orphaned(group: int) -> None:
    if not os.read(0, 1):
        with suppress(OSError):
            os.killpg(group, signal.SIGTERM)
            time.sleep(1)
            os.killpg(group, signal.SIGKILL)


def _run_for(seconds: int, argv: list[str]) -> int:
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
    signal.alarm(seconds)
    try:
        return os.waitstatus_to_exitcode(os.waitpid(os.posix_spawnp(argv[0], argv, os.environ), 0)[1])
    except OSError:
        return 127


if __name__ == "__main__":
    number, *program = sys.argv[1:]
    if program:
        sys.exit(_run_for(int(number), program))
    _end_when_orphaned(int(number))
