"""Finds, in an error message, the time at which a provider will be back. No I/O, except to load time zones."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from turnout.base.times import DAY, DURATION, HOUR, LONGEST_DURATION, MINUTE, parse_duration

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_OFFSETS = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "KST": 9, "AEST": 10}
_OFFSETS |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AEDT": 11}
_ZONES = {"PT": "America/Los_Angeles", "Pacific Time": "America/Los_Angeles", "ET": "America/New_York"}
_IN_FIGURES = {"noon": "12pm", "midnight": "12am", "an hour": "1 hour", "a minute": "1 minute", "a day": "1 day"}

# A time counts only after words that promise a return: "discontinued on" and "every 5h" do not.
_CUE = re.compile(
    r"(?:\bresets?(?:_?at|_in_seconds|_?time)?|\b(?:try|available) again|\bretry(?:[-_ ]?(?:after|delay))?"
    r"|将[在于]|\bregain access|\b(?:refresh|renew)(?:e?s)?|\bwait|\buntil|\blimit reached\|)"
    r"[\\\"':= ]{0,6}(?:(?:in|after|at|on|for|about|around|approximately) ){0,2}~?",
    re.I,
)
_EPOCH = re.compile(r"(1\d{9}|2\d{9})(\d{3})?\b")
_WAIT = re.compile(DURATION, re.I)
_BARE_SECONDS = re.compile(r"(?<=after|conds)[\\\"':= ]{1,6}(\d{1,7})\b(?![:-]| ?[ap]\.?m)", re.I)
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DATE = (
    rf"(?:(?P<relative>today|tomorrow)|(?P<weekday>{'|'.join(_WEEKDAYS)})(?:day|sday|nesday|rsday|urday|s|rs)?\b)?,? ?"
    rf"(?:(?P<iso>\d{{4}}-\d\d-\d\d)T?"
    rf"|(?:(?P<month>{_MONTH}) (?P<day>\d\d?)|(?P<day_first>\d\d?)(?:st|nd|rd|th)? (?P<month_last>{_MONTH}))"
    r"(?:st|nd|rd|th)?(?:,? (?P<year>\d{4}))?)?"
)
_TIME = (
    r"(?:(?P<hour>\d\d?)(?=:\d\d| ?[ap]\.?m\b)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d{1,9})?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?)?"
)
_ZONE = (
    r"(?: ?\((?P<zone>[\w/+: -]{1,40})\)"
    r"| ?(?P<offset>(?:UTC|GMT)?[+-]\d\d?:?(?:\d\d)?|(?:UTC|(?-i:Z|[A-Z]{1,3}T|[A-Z][a-z]+(?:/\w+| Time)))\b))?"
)
_CALENDARS = [
    re.compile(rf"{_DATE},? ?(?:at )?{_TIME}{_ZONE}", re.I),
    re.compile(rf"{_TIME},? ?(?:on )?{_DATE}{_ZONE}", re.I),
]
_STOPWATCH = re.compile(r"(?<=in )(\d\d?):(\d\d)(?::(\d\d))?( ?min)?", re.I)
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?", re.I)


# A time that has just passed is a limit that is slow to lift, or a clock that is a little out. It is not tomorrow's.
_JUST_PASSED = 3 * HOUR
# A server writes a full date in its own zone, which for several vendors is Beijing's. A CLI writes the machine's.
_ZONES_OF_SERVERS = (None, UTC, timezone(timedelta(hours=8)))


class _Reading(NamedTuple):
    moment: float
    is_a_guess: bool = False  # the message names no zone


def reset_time(message: str, now: float) -> float | None:
    """The time that the message names, in epoch seconds. If it names several, an exact one outranks a guess."""
    text = re.sub(rf"\b({'|'.join(_IN_FIGURES)})\b", lambda word: _IN_FIGURES[word[0]], " ".join(message.split()))
    readings = []
    for cue in _CUE.finditer(text):
        with suppress(ValueError, OverflowError, OSError):
            if (reading := _reading(text, cue, now)) and reading.moment < now + LONGEST_DURATION:
                readings.append(reading)
    return min(readings, key=lambda each: each.is_a_guess).moment if readings else None


def _reading(text: str, cue: re.Match[str], now: float) -> _Reading | None:
    if epoch := _EPOCH.match(text, cue.end()):
        return _Reading(float(epoch[1]))
    if (wait := _WAIT.match(text, cue.end())) and (seconds := parse_duration(wait[0])) is not None:
        return _Reading(now + seconds)
    if watch := _STOPWATCH.match(text, cue.end()):
        seconds = int(watch[1]) * HOUR + int(watch[2]) * MINUTE + int(watch[3] or 0)
        return _Reading(now + (seconds / 60 if watch[4] else seconds))
    written = max(filter(None, (each.match(text, cue.end()) for each in _CALENDARS)), key=lambda each: each.end())
    if any(written[name] for name in ("iso", "month", "month_last", "hour", "relative", "weekday")):
        return _on_the_calendar(written, now)
    bare = _BARE_SECONDS.search(text, cue.start(), cue.end() + 16)
    return _Reading(now + int(bare[1])) if bare else None


def _on_the_calendar(written: re.Match[str], now: float) -> _Reading | None:
    """Of the moments that the words may mean, takes the soonest. To come back early costs only one failed try."""
    zone = _zone(written["zone"] or written["offset"])
    hour = int(written["hour"] or 0)
    if written["half"]:
        hour = hour % 12 + (12 if written["half"].lower() == "p" else 0)
    clock = time(hour, int(written["minute"] or 0), int(written["second"] or 0))
    moments = sorted(
        datetime.combine(day, clock.replace(fold=fold), each).timestamp()
        for day in _possible_days(written, datetime.fromtimestamp(now, zone).date())
        for each in (_ZONES_OF_SERVERS if written["iso"] and not zone else [zone])
        for fold in (0, 1)  # an hour comes twice when the clocks go back
    )
    earliest = now - (DAY if written["month"] or written["month_last"] else _JUST_PASSED)
    soon = [moment for moment in moments if now < moment <= now + HOUR]
    likeliest = soon or [moment for moment in moments if moment > earliest] or moments[-1:]
    return _Reading(likeliest[0], is_a_guess=zone is None) if likeliest else None


def _possible_days(written: re.Match[str], today: date) -> Iterator[date]:
    if written["iso"]:
        yield date.fromisoformat(written["iso"])
    elif month := written["month"] or written["month_last"]:
        for year in [int(written["year"])] if written["year"] else range(today.year - 1, today.year + 2):
            with suppress(ValueError):  # 29 February
                yield date(year, _MONTHS.index(month[:3].lower()) + 1, int(written["day"] or written["day_first"]))
    elif written["relative"]:
        yield today + timedelta(days=written["relative"].lower() == "tomorrow")
    else:
        for day in (today + timedelta(days=ahead) for ahead in range(-1, 8)):
            if not written["weekday"] or _WEEKDAYS[day.weekday()] == written["weekday"].lower():
                yield day


def _zone(name: str | None) -> tzinfo | None:
    """An unknown zone raises ValueError: no reset time is better than one that is hours out."""
    if name is None:
        return None
    if name.upper() in _OFFSETS:
        return timezone(timedelta(hours=_OFFSETS[name.upper()])) if _OFFSETS[name.upper()] else UTC
    if offset := _OFFSET.fullmatch(name):
        distance = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-distance if offset[1] == "-" else distance)
    try:
        return ZoneInfo(_ZONES.get(name, name))
    except KeyError:
        raise ValueError(name) from None
