"""Starting a program so that its exit code is known, and so that it does not outlive us."""

import marshal
import os
import select
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from turnout.base import children, descriptors, forks, guard

LOST = 256  # the exit code of a program whose own was collected by someone else: no program can give it
_SECONDS_FOR_A_KEEPER_TO_START = 30
_SECONDS_FOR_A_GUARD_TO_END_IT = 5


def guarded(argv: Sequence[str], environ: Mapping[str, str], folder: Path, scratch: Path | None) -> "Process":
    """Start a program with a guard, which ends it and removes `scratch` if we die.

    `environ` holds the guard's mark. Raises what `subprocess.Popen` does, or OutOfDescriptors.
    """
    to_remove = [str(os.getpid()), str(scratch)] if scratch else []
    if not children.are_ours:
        # If this fails, starting the program directly either works or says why not.
        with suppress(OSError):
            return _Kept(argv, environ, folder, to_remove)
    with forks.held_off:
        descriptors.require_spare()
        process = Process(argv, environ, folder)
    with suppress(OSError, descriptors.OutOfDescriptors):  # the agent can do its work without a guard
        watch = _guard("watch", str(process.pid), environ[guard.MARK], *to_remove)
        process.guard = Process(watch, os.environ, Path("/"))
    return process


def _guard(*arguments: str) -> list[str]:
    if not sys.executable:
        raise FileNotFoundError("this Python is embedded in another program")
    return guard.command(*arguments)


class Process:
    """Our own child, in a session of its own, with pipes that no fork keeps. `stdout` may be a file instead."""

    def __init__(
        self,
        argv: Sequence[str],
        environ: Mapping[str, str],
        folder: Path,
        pass_fds: Sequence[int] = (),
        stdout: IO[bytes] | None = None,
    ) -> None:
        pipe = subprocess.PIPE
        with forks.held_off, descriptors.explained():
            self._child = child = subprocess.Popen(
                argv,
                env=environ,
                cwd=folder,
                stdin=pipe,
                stdout=stdout or pipe,
                stderr=pipe,
                start_new_session=True,
                pass_fds=pass_fds,
            )
            streams = {"stdin": child.stdin, "stdout": child.stdout, "stderr": child.stderr}
            self.pipes: dict[str, IO[bytes]] = {name: each for name, each in streams.items() if each}
            forks.private.update(each.fileno() for each in self.pipes.values())
        self.pid = child.pid
        self.guard: Process | None = None

    def wait(self, seconds: float) -> int | None:
        """The exit code, or None if it is still running after this long."""
        deadline, pause = time.monotonic() + seconds, 0.0001
        while self._collect(os.WNOHANG) is None and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            pause = min(pause * 2, 0.05)
        return self._child.returncode

    def leave_to_the_guard(self) -> None:
        """Have the guard end it, and all that it started, as if we had died. That needs no descriptor of ours."""
        if self.guard:
            self.guard.close_pipe("stdin")
            self.guard.wait(_SECONDS_FOR_A_GUARD_TO_END_IT)

    def close_pipe(self, name: str) -> None:
        with forks.held_off:
            forks.private.discard(self.pipes[name].fileno())
            self.pipes.pop(name).close()

    def close(self) -> None:
        if self.guard:
            self.guard.close()
        if self._collect(os.WNOHANG) is None:
            self._child.kill()
            self._collect(0)
        for name in list(self.pipes):
            self.close_pipe(name)

    def _collect(self, options: int) -> int | None:
        """Not `Popen.poll`, which takes a lost exit code for 0."""
        if self._child.returncode is None:
            try:
                pid, status = os.waitpid(self._child.pid, options)
                self._child.returncode = os.waitstatus_to_exitcode(status) if pid else None
            except ChildProcessError:
                self._child.returncode = LOST
        return self._child.returncode


class _Kept(Process):
    """Our grandchild. Its parent is the guard, which tells us the exit code, so our host cannot collect it first."""

    def __init__(self, argv: Sequence[str], environ: Mapping[str, str], folder: Path, to_remove: list[str]) -> None:
        import socket  # the command line does not pay for it

        variables = {os.fsencode(name): os.fsencode(value) for name, value in environ.items()}
        request = marshal.dumps(([os.fsencode(each) for each in argv], variables, os.fsencode(folder.absolute())))
        with forks.held_off:
            descriptors.require_spare()
            self._line, theirs = socket.socketpair()
            with theirs:
                try:
                    keep = _guard("keep", str(theirs.fileno()), *to_remove)
                    super().__init__(keep, os.environ, Path("/"), [theirs.fileno()])
                except BaseException:
                    self._line.close()
                    raise
            forks.private.add(self._line.fileno())
        self._heard, self._poll = b"", select.poll()
        self._poll.register(self._line, select.POLLIN)
        self._code: int | None = None
        try:
            self._line.settimeout(_SECONDS_FOR_A_KEEPER_TO_START)
            self._line.sendall(request)
            if (pid := self._hear()) is None:
                raise ChildProcessError("the guard did not start it")
        except BaseException:
            # The guard may have started it after all, and ends it when the line closes.
            self.leave_to_the_guard()
            self.close()
            raise
        self.pid = pid

    def wait(self, seconds: float) -> int | None:
        if self._code is None and (self._heard or self._poll.poll(max(seconds, 0) * 1000)):
            code = self._hear()
            self._code = LOST if code is None else code
        return self._code

    def leave_to_the_guard(self) -> None:
        import socket

        with suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)
        super().wait(_SECONDS_FOR_A_GUARD_TO_END_IT)

    def close(self) -> None:
        super().close()
        with forks.held_off:
            forks.private.discard(self._line.fileno())
            self._line.close()

    def _hear(self) -> int | None:
        """The next number that the guard reports. None if the guard is gone."""
        while b"\n" not in self._heard:
            if not (more := self._line.recv(64)):
                return None
            self._heard += more
        number, _, self._heard = self._heard.partition(b"\n")
        return int(number)
