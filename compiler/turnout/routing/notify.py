"""Sending events to the operator's `notify` command. It runs in the background, and no job waits for it."""

import atexit
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from threading import Thread

from turnout.base import descriptors, places
from turnout.base.log import warn
from turnout.base.times import rfc3339
from turnout.health.checks import find_program

VERSION = 1
_SECONDS_TO_FINISH = 30
_SECONDS_WAITED_AT_EXIT = 1.5
_MOST_AT_ONCE = 32
_HOW_TO_NAME_IT = "It must be executable, and either on PATH or a path from the project's folder, such as ./page-me.sh."

_running: set[Thread] = set()


class Notifier:
    """Starts the command once for each event, with the event as a line of JSON on stdin. A failure only warns."""

    def __init__(self, command: Sequence[str], project: Path) -> None:
        self._project = project
        self._argv = [places.program_path(command[0], project), *command[1:]] if command else []

    def send(self, event: str, now: float, **facts: object) -> None:
        if not self._argv:
            return
        _running.difference_update([thread for thread in list(_running) if not thread.is_alive()])
        if len(_running) >= _MOST_AT_ONCE:
            warn(f"The notify command is still busy with {_MOST_AT_ONCE} events, so it misses this one: {event}.")
            return
        message = {"format_version": VERSION, "event": event, "at": rfc3339(now), "host": os.uname().nodename}
        thread = Thread(target=self._deliver, args=[json.dumps(message | facts) + "\n"], daemon=True)
        try:
            thread.start()
        except RuntimeError as error:  # the process is at its limit of threads, or is exiting
            warn(f"The notify command did not start: {error}.")
        else:
            _running.add(thread)

    def check(self) -> None:
        """Warn now if the command cannot start. Otherwise that shows only once there is an outage to tell of."""
        if self._argv and not find_program(self._argv[0], os.environ.get("PATH", os.defpath)):
            warn(f"The notify command {self._argv[0]} cannot start. {_HOW_TO_NAME_IT}")

    def _deliver(self, message: str) -> None:
        from turnout.base import process

        try:
            code = process.tell(self._argv, self._project, message.encode(), _SECONDS_TO_FINISH)
        except OSError as error:
            warn(f"The notify command did not start: {error.strerror}.")
        except descriptors.OutOfDescriptors as error:
            warn(f"The notify command did not start. {error}")
        else:
            if code:
                how = f"did not start. {_HOW_TO_NAME_IT}" if code == 127 else f"failed ({code})."
                warn(f"The notify command {self._argv[0]} {how}")


@atexit.register
def _let_them_finish() -> None:
    """Give the commands a moment, so that a failure can be reported. A slower one outlives us, up to its time limit."""
    # When a unit's main process exits, systemd kills all that it started. That would lose the news of a failed job.
    is_a_unit = os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid())
    deadline = time.monotonic() + (_SECONDS_TO_FINISH if is_a_unit else _SECONDS_WAITED_AT_EXIT)
    for thread in list(_running):
        thread.join(deadline - time.monotonic())
