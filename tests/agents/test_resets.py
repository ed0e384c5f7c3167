import time

import pytest

from turnout.agents.rules.resets import reset_time
from turnout.base.times import parse_moment, rfc3339_or_none

NOW = parse_moment("2026-03-28T12:00:00Z")  # a Saturday; Europe's clocks change that night


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("resets 4:20am (Europe/Warsaw)", "2026-03-29T02:20:00Z"),
        ("resets 2pm (Europe/Warsaw)", "2026-03-28T13:00:00Z"),
        ("resets 12am (Asia/Calcutta)", "2026-03-28T18:30:00Z"),
        ("resets 12pm (US/Pacific)", "2026-03-28T19:00:00Z"),
        ("resets 4:20\u202fPM (UTC+2)", "2026-03-28T14:20:00Z"),
        ("resets 11:59am", "2026-03-28T11:59:00Z"),
        ("resets at 17:00 EDT", "2026-03-28T21:00:00Z"),
        ("resets Mon 9am", "2026-03-30T09:00:00Z"),
        ("resets tomorrow at 9am", "2026-03-29T09:00:00Z"),
        ("resets Apr 2 at 7pm", "2026-04-02T19:00:00Z"),
        ("resets Jan 2, 8pm (Europe/Budapest)", "2027-01-02T19:00:00Z"),
        ("resets 3 April", "2026-04-03T00:00:00Z"),
        ("try again at Apr 28th, 2026 9:02 PM.", "2026-04-28T21:02:00Z"),
        ("You will regain access on 2026-06-01 at 00:00 UTC.", "2026-06-01T00:00:00Z"),
        ("resets at 2026-04-01T10:00:00+05:30", "2026-04-01T04:30:00Z"),
        ("try again in 2 days 17 hours 14 minutes.", "2026-03-31T05:14:00Z"),
        ("Your quota will reset\nafter 6h22m0s.", "2026-03-28T18:22:00Z"),
        ("Please try again in 3.646s. Visit", "2026-03-28T12:00:03Z"),
        ("resets 5pm PT", "2026-03-29T00:00:00Z"),
        ("resets 5pm Europe/Warsaw", "2026-03-28T16:00:00Z"),
        ("resets 3pm on Apr 2", "2026-04-02T15:00:00Z"),
        ("resets 9am Monday (Europe/Warsaw)", "2026-03-30T07:00:00Z"),
        ("resets at midnight UTC", "2026-03-29T00:00:00Z"),
        ("resets in 01:30:00", "2026-03-28T13:30:00Z"),
        ("try again in an hour", "2026-03-28T13:00:00Z"),
        ("resets 5pm IST", None),
        ("resets monthly", None),
        ("Retry-After: 90", "2026-03-28T12:01:30Z"),
        ('"resets_in_seconds": 600', "2026-03-28T12:10:00Z"),
        ("usage limit reached|1774710000", "2026-03-28T15:00:00Z"),
        ('"resetsAt":1774710000000', "2026-03-28T15:00:00Z"),
        ("Limits reset every 5h and every week.", None),
        ("The free tier was discontinued on 2026-04-15", None),
        ("try again later", None),
        ("resets 5pm (Mars/Olympus)", None),
        ("resets 5pm (America)", None),
        ("resets Feb 30, 25:61", None),
        ("try again in 9999999999 weeks", None),
    ],
)
def test_spellings(text, expected):
    assert rfc3339_or_none(reset_time(text, NOW)) == expected


def test_a_time_with_no_zone_is_the_machines(monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    time.tzset()
    assert rfc3339_or_none(reset_time("try again at 11:31 PM.", NOW)) == "2026-03-28T14:31:00Z"
