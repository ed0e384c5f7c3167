"""A child process that can be read without blocking, and that leaves nothing behind."""

import os
import selectors
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from turnout.base import awake, guard, spawn

STDOUT = "stdout"
_SECONDS_OF_GRACE = 2.0
_CHUNK = 65536
_MOST_CHUNKS_AFTER_EXIT = 64  # more than a pipe holds


class Child:
    """A program in a session of its own. Use it in a `with` block: leaving the block ends all its processes."""

    def __init__(
        self, argv: Sequence[str], environ: Mapping[str, str], folder: Path, stdin: bytes, scratch: Path | None = None
    ) -> None:
        """`scratch` is a folder of files made for this launch, which must not stay behind if we are killed."""
        self._mark, self._owner, self._scratch = os.urandom(8).hex(), os.getpid(), scratch
        self._process = self._start(argv, {**environ, guard.MARK: self._mark}, folder)
        self._ended = False
        self._unsent = memoryview(stdin)
        self._selector = selectors.PollSelector()  # epoll would take a descriptor
        for name, stream in self._process.pipes.items():
            os.set_blocking(stream.fileno(), False)
            self._selector.register(stream, selectors.EVENT_WRITE if name == "stdin" else selectors.EVENT_READ, name)
        # The caller may wait for a lock before its first read, and Gemini CLI waits only a second for its prompt.
        self._send()

    def _start(self, argv: Sequence[str], environ: Mapping[str, str], folder: Path) -> spawn.Process:
        return spawn.guarded(argv, environ, folder, self._scratch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if os.getpid() != self._owner:
            return  # a fork that is on its way out: the agent is its parent's
        try:
            self.end(signal.SIGINT if kind is KeyboardInterrupt else signal.SIGTERM)
        finally:
            self._selector.close()
            self._process.close()

    @property
    def mark(self) -> str:
        """What all its descendants carry in their environment."""
        return self._mark

    @property
    def pid(self) -> int:
        """The program's own, which also names its process group."""
        return self._process.pid

    @property
    def exit_code(self) -> int | None:
        return self._process.wait(0)

    def read(self, timeout: float) -> Iterator[tuple[str, bytes]]:
        """Whatever arrives within the time. The prompt is sent meanwhile, so neither side waits for the other."""
        if not self._selector.get_map():
            self._process.wait(timeout)
            return
        for key, _ in self._selector.select(timeout):
            if key.data == "stdin":
                self._send()
            elif chunk := os.read(key.fd, _CHUNK):
                yield key.data, chunk
            else:
                self._close(key.data)

    def drain(self) -> Iterator[tuple[str, bytes]]:
        """What is left in the pipes. A grandchild may hold them open, so this does not wait for their end."""
        for _ in range(_MOST_CHUNKS_AFTER_EXIT):
            if not self._selector.select(0):
                return
            yield from self.read(0)

    def wait(self, seconds: float) -> None:
        """Until it exits, or for this long. What it prints is dropped, as a full pipe would keep it from exiting."""
        for _ in self._until_it_exits(seconds):
            pass

    def end(
        self, first_signal: int = signal.SIGTERM, grace: float = _SECONDS_OF_GRACE, *, spare_daemons: bool = False
    ) -> None:
        for _ in self.ending(first_signal, grace, spare_daemons=spare_daemons):
            pass

    def ending(
        self, first_signal: int, grace: float, *, spare_daemons: bool = False, tools_last: bool = False
    ) -> Iterator[tuple[str, bytes]]:
        """Ends it, and yields what it prints meanwhile.

        Agents start their tools in sessions of their own, so the group is not all there is to end. With `tools_last`,
        the agent gets a moment to exit first: if it saw a tool die, it would ask the model what to do.
        """
        if self._ended:
            return
        leader = self._process.pid
        try:
            strays = [] if spare_daemons else guard.strays(leader if self.exit_code is None else None, self._mark)
        except OSError:  # we are out of descriptors, and cannot search
            strays = []
            self._process.leave_to_the_guard()
        if tools_last:
            guard.signal_all(leader, [], first_signal)
            yield from self._until_it_exits(grace)
        guard.signal_all(leader, strays, first_signal)
        yield from self._until_it_exits(grace)
        guard.signal_all(leader, strays, signal.SIGKILL)
        while self._process.wait(1) is None:
            pass
        self._ended = True

    def _until_it_exits(self, seconds: float) -> Iterator[tuple[str, bytes]]:
        deadline = awake.now() + seconds
        while self.exit_code is None and awake.now() < deadline:
            yield from self.read(0.02)

    def _send(self) -> None:
        descriptor = self._process.pipes["stdin"].fileno()
        try:
            self._unsent = self._unsent[os.write(descriptor, self._unsent[:_CHUNK]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._unsent = self._unsent[:0]
        if not self._unsent:
            self._has_sent_all()

    def _has_sent_all(self) -> None:
        self._close("stdin")

    def _close(self, name: str) -> None:
        self._selector.unregister(self._process.pipes[name])
        self._process.close_pipe(name)


class Listening(Child):
    """A child whose stdin stays open, so that it can be told more."""

    def __init__(self, argv: Sequence[str], environ: Mapping[str, str], folder: Path) -> None:
        self._is_last = False
        super().__init__(argv, environ, folder, b"")

    def send(self, data: bytes, *, is_last: bool = False) -> None:
        """What does not fit into the pipe now is sent during `read`. After the last, its stdin is closed."""
        if self._is_last:
            return
        if not self._unsent:
            self._selector.register(self._process.pipes["stdin"], selectors.EVENT_WRITE, "stdin")
        self._unsent, self._is_last = memoryview(bytes(self._unsent) + data), is_last
        self._send()

    def awaited(self, event: int) -> list[int]:
        """The descriptors on which `read` waits for this event, for a caller that waits for others too."""
        return [each.fd for each in self._selector.get_map().values() if each.events == event]

    def _has_sent_all(self) -> None:
        if self._is_last:
            self._close("stdin")
        else:
            self._selector.unregister(self._process.pipes["stdin"])


class _Unguarded(Child):
    """For a program that ends by itself, and so is not worth a guard."""

    def _start(self, argv: Sequence[str], environ: Mapping[str, str], folder: Path) -> spawn.Process:
        return spawn.Process(argv, environ, folder)


class PrintingToAFile(Child):
    """For programs that exit without waiting for a full pipe, and so lose the rest of their output."""

    def __init__(
        self, file: IO[bytes], argv: Sequence[str], environ: Mapping[str, str], folder: Path, stdin: bytes = b""
    ) -> None:
        self._file = file
        super().__init__(argv, environ, folder, stdin)

    def _start(self, argv: Sequence[str], environ: Mapping[str, str], folder: Path) -> spawn.Process:
        return spawn.Process(argv, environ, folder, stdout=self._file)


def print_into(file: Path, argv: Sequence[str], environ: Mapping[str, str], folder: Path, seconds: float) -> bool:
    """Run a program with a file as its stdout. False if it is known to have failed, or takes too long."""
    with file.open("wb") as stdout:
        return _to_its_end(PrintingToAFile(stdout, argv, environ, folder), seconds)[0] in (0, spawn.LOST)


def ask(
    argv: Sequence[str], environ: Mapping[str, str], folder: Path, stdin: bytes = b"", seconds: float = float("inf")
) -> tuple[int | None, bytes]:
    """The exit code and stdout of a program that only reads, and so may be run twice. None if it takes too long."""
    code, printed = _to_its_end(_Unguarded(argv, environ, folder, stdin), seconds)
    return _to_its_end(Child(argv, environ, folder, stdin), seconds) if code == spawn.LOST else (code, printed)


def tell(argv: Sequence[str], folder: Path, message: bytes, seconds: int) -> int:
    """The exit code of a program that may outlive us, for up to `seconds`. It is 127 if the program did not start."""
    child = _Unguarded(guard.command("limit", str(seconds), *argv), os.environ, folder, message)
    code, printed = _to_its_end(child, float("inf"))
    return int(printed) if printed.strip().lstrip(b"-").isdigit() else code or spawn.LOST


def _to_its_end(child: Child, seconds: float) -> tuple[int | None, bytes]:
    deadline, printed = awake.now() + seconds, bytearray()
    with child:
        while (code := child.exit_code) is None and awake.now() < deadline:
            printed += b"".join(chunk for stream, chunk in child.read(0.1) if stream == STDOUT)
        printed += b"".join(chunk for stream, chunk in child.drain() if stream == STDOUT)
        child._ended = code is not None  # what it started on purpose may stay
    return code, bytes(printed)


def end_marked(mark: str) -> int:
    """End what is left of a `Child` whose parent was killed. Returns how many processes that was.

    They are found by a variable that they inherited. A stored process id could belong to another process by now.
    """
    seen = set()
    for number in (signal.SIGTERM, signal.SIGKILL) if mark else ():
        deadline, signalled = awake.now() + _SECONDS_OF_GRACE, {os.getpid()}
        while (alive := set(guard.strays(None, mark)) - {os.getpid()}) and awake.now() < deadline:
            for pid in alive - signalled:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)
            signalled |= alive
            seen |= alive
            time.sleep(0.02)
    return len(seen)
