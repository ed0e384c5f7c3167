"""Turns SIGINT, SIGTERM and SIGHUP into a request to stop, so that a job can end its agent and finish its record."""

import signal

from turnout.attempt.context import Stop
from turnout.cli import output


def stop_on_signals() -> Stop:
    stop = Stop()

    def request(number: int, _: object) -> None:
        stop.signal = stop.signal or number

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup, SIGHUP stays ignored
            signal.signal(number, request)
    output.never_outlast(lambda: bool(stop.signal))
    return stop
