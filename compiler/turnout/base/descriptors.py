"""Running out of file descriptors. It can make any call fail, and says nothing about a provider, a file or a disk.

So code that would draw a conclusion from an `OSError` first calls `raise_if_out`. What that raises is no `OSError`,
and passes every such handler on its way to the caller.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from turnout.errors import TurnoutError

ADVICE = "Raise the limit on open files (ulimit -n), or run fewer jobs at once."
_MOST_SPARE = 64


class OutOfDescriptors(TurnoutError):
    exit_code = 74

    def __str__(self) -> str:
        return f"Too many open files: Turnout has run out of file descriptors.\n  {ADVICE}"


def are_out(error: BaseException | None) -> bool:
    """Whether that is the reason for this error, however it has been wrapped."""
    if error is None:
        return False
    if getattr(error, "sqlite_errorname", None) == "SQLITE_CANTOPEN":  # SQLite does not pass the reason on
        return _are_few()
    return _is_the_limit(error) or are_out(error.__cause__ or error.__context__)


def raise_if_out(error: BaseException) -> None:
    if are_out(error):
        raise OutOfDescriptors from error


@contextmanager
def explained() -> Iterator[None]:
    """Whatever fails in the block for want of a descriptor raises `OutOfDescriptors`."""
    try:
        yield
    except Exception as error:
        raise_if_out(error)
        raise


def require_spare() -> None:
    """For new work. The last few are kept for the jobs that are running, which need them to finish."""
    if _are_few():
        raise OutOfDescriptors


def _are_few() -> bool:
    limit = os.sysconf("SC_OPEN_MAX")
    try:
        return limit > 0 and limit - len(os.listdir("/dev/fd")) < min(limit // 4, _MOST_SPARE)
    except OSError as error:
        return _is_the_limit(error)


def _is_the_limit(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)
