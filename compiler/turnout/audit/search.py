"""Finding the logs to read."""

import os
from contextlib import suppress
from pathlib import Path

from turnout.audit import segments, spare
from turnout.audit.key import UnusableKey, key_path
from turnout.audit.writer import AuditLog
from turnout.base import places
from turnout.base.log import warn
from turnout.errors import ReceiptError


def logs_of(folder: Path) -> list[Path]:
    """The folder's log, with whatever a clean took from it put back, and then the logs that it held earlier.

    A spare that cannot be put back is read where it is.
    """
    kept = spare.find(folder, places.state_home())
    if kept is None:
        return [folder] if _holds_a_log(folder) else []
    with suppress(OSError, UnusableKey, ReceiptError):
        if kept.may_differ() and (_holds_a_log(folder) or spare.fits_the_key(kept.folder, key_path())):
            AuditLog(folder).restore()
    logs = [*filter(_holds_a_log, [folder, kept.folder])][:1]
    for earlier in kept.earlier_logs():
        if _has_another_key(earlier):
            warn(f"The earlier log in {earlier} has another key, and is left out. Name its folder to read it.")
        else:
            logs.append(earlier)
    return logs


def _holds_a_log(folder: Path) -> bool:
    """A folder that we may not list is assumed to hold one."""
    try:
        return bool(segments.list_segments(folder))
    except OSError:
        return os.path.isdir(folder)


def _has_another_key(log: Path) -> bool:
    try:
        return os.path.exists(key_path()) and not spare.fits_the_key(log, key_path())
    except (OSError, UnusableKey):
        return False  # the caller reports what it cannot read


def holds_record(folder: Path, hmac: str) -> bool:
    """Whether a line of the log claims this HMAC. It does not check that line."""
    needle = f'"hmac": "{hmac}"'.encode()
    with suppress(*segments.READ_ERRORS):
        for segment in segments.list_segments(folder):
            with segment.open() as file:
                if any(needle in line for line in segments.lines(file)):
                    return True
    return False
