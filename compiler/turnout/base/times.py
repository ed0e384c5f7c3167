"""Times and durations as people type and read them. Inside, every time is in epoch seconds."""

import re
from datetime import UTC, datetime

MINUTE, HOUR, DAY = 60, 3600, 86400
LONGEST_DURATION = 3650 * DAY

_UNITS = {
    **dict.fromkeys(["ms", "millisecond", "milliseconds"], 0.001),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], MINUTE),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], HOUR),
    **dict.fromkeys(["d", "day", "days"], DAY),
    **dict.fromkeys(["w", "week", "weeks"], 7 * DAY),
}
_NUMBER = r"\d{1,10}(?:\.\d{1,12})?"
_PART = rf"({_NUMBER}) ?({'|'.join(_UNITS)})(?![a-z])"
DURATION = rf"{_PART}(?:,? ?(?:and )?{_PART}){{0,5}}"


def parse_duration(text: str) -> float | None:
    """Seconds in `90`, `2h`, `6h22m0s` or `2 days 17 hours`."""
    text = " ".join(text.lower().split())
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if re.fullmatch(DURATION, text):
        return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    return None


def parse_moment(text: str) -> float | None:
    """An ISO 8601 date or time. Without a zone it is UTC, as in the log."""
    try:
        moment = datetime.fromisoformat(text.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def rfc3339(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def rfc3339_or_none(moment: float | None) -> str | None:
    return None if moment is None else rfc3339(moment)


def span(seconds: float) -> str:
    """The two largest units of a duration: `2d 17h`, `5m 3s`."""
    left = max(round(seconds), 0)
    parts: list[str] = []
    for unit in "dhms":
        number, left = divmod(left, int(_UNITS[unit]))
        if number or parts:
            parts.append(f"{number}{unit}" if number else "")
    return " ".join(parts[:2]).strip() or "0s"
