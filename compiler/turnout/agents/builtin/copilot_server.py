"""Stands between Copilot CLI and an MCP server on stdio, whose command is the arguments, so that a slow one connects.

Copilot CLI greets a server with `server/discover`, and after ten seconds with the older `initialize`. A server that
starts later reads both, settles on the first, and refuses the second. So then it is started again, to read only that.
"""

import os
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress

_SECONDS_FOR_AN_ANSWER = 8  # a second greeting that comes sooner follows the server's refusal of the first


class _Server:
    def __init__(self) -> None:
        self._process = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE)
        self._is_wanted = True
        threading.Thread(target=self._end_with_it).start()

    def _end_with_it(self) -> None:
        code = self._process.wait()
        if self._is_wanted:
            os._exit(code if code >= 0 else 128 - code)

    def send(self, line: bytes) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(line)
            self._process.stdin.flush()

    def close(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()

    def discard(self) -> None:
        self._is_wanted = False
        self.close()
        self._process.terminate()


def _main() -> None:
    server, greeted_at = _Server(), None
    for line in sys.stdin.buffer:
        is_late = greeted_at is not None and time.monotonic() - greeted_at > _SECONDS_FOR_AN_ANSWER
        if is_late and re.search(rb'"method": ?"initialize"', line):
            server.discard()
            server = _Server()
        if re.search(rb'"method": ?"server/discover"', line):
            greeted_at = time.monotonic()
        elif b'"notifications/cancelled"' not in line:
            greeted_at = None
        server.send(line)
    server.close()


if __name__ == "__main__":
    _main()
