"""Which limit was met, and how long it benches."""

import pytest

from support.streams import DONE, INIT, stream
from turnout import classify
from turnout.base.times import parse_moment, rfc3339


@pytest.mark.parametrize(
    ("seen", "words", "expected"),
    [
        ("06-01T15:04", "resets 3pm (UTC)", "06-01T15:00"),
        ("06-01T16:30", "resets 3pm (UTC)", "06-01T15:00"),
        ("06-01T15:04", "resets Mon 3pm (UTC)", "06-01T15:00"),
        ("06-02T00:10", "resets 11pm (UTC)", "06-01T23:00"),
        ("06-01T22:00", "resets 2am (UTC)", "06-02T02:00"),
        ("06-01T21:00", "resets 3pm (UTC)", "06-02T15:00"),
        # In New York, the hour from 1am comes twice: at 05:00 and at 06:00 UTC.
        ("11-01T05:10", "resets 1:30am (America/New_York)", "11-01T05:30"),
        ("11-01T06:10", "resets 1:30am (America/New_York)", "11-01T06:30"),
        ("11-01T06:40", "resets 1:30am (America/New_York)", "11-01T05:30"),
        ("06-01T10:00", "It will reset at 2026-06-01 20:00:00. Retry-After: 5400", "06-01T11:30"),
        ("06-01T10:00", "It will reset at 2026-06-01 20:00:00", "06-01T12:00"),
        ("06-01T10:00", "您的限额将在 2026-06-01 20:00:00 重置", "06-01T12:00"),
        ("06-01T10:00", "It will reset at 2026-06-01 13:00:00", "06-01T13:00"),
        ("06-01T10:00", "It will reset at 2026-06-01 20:00:00 UTC", "06-01T20:00"),
    ],
)
def test_a_reset_time_errs_short(seen, words, expected):
    verdict = classify("claude", 1, stderr=f"Usage limit reached. {words}", now=parse_moment(f"2026-{seen}:00Z"))
    assert rfc3339(verdict.retry_at) == f"2026-{expected}:00Z"


@pytest.mark.parametrize(
    ("words", "kind", "scope"),
    [
        ("Too many tokens per day, please wait before trying again.", "quota_exhausted", "model"),
        ("Number of request tokens has exceeded your daily rate limit", "quota_exhausted", "adapter"),
        ("Too many tokens, please wait before trying again.", "rate_limited", "model"),
    ],
)
def test_a_daily_limit_is_no_throttle(words, kind, scope):
    verdict = classify("claude", 1, f"API Error: 429 {words}")
    assert (verdict.kind, verdict.scope) == (kind, scope)


@pytest.mark.parametrize("exit_code", [0, 1])
@pytest.mark.parametrize(
    ("words", "scope"),
    [
        ("You've hit your team's shared budget · ask an admin", "adapter"),
        ("You’ve reached your monthly allowance", "adapter"),
        ("You've reached your Fable limit. Run /usage-credits to go on.", "model"),
        ("Your team is out of usage · ask its owner", "adapter"),
        ("Your team's usage limit is set to $5", "adapter"),
        ("Opus 6 requires usage credits. Switch models to go on.", "model"),
    ],
)
def test_a_terse_notice_of_a_limit(exit_code, words, scope):
    as_a_result = stream(INIT, DONE | {"result": words, "is_error": bool(exit_code), "usage": {"output_tokens": 0}})
    for stdout in (words, as_a_result):
        verdict = classify("claude", exit_code, stdout)
        assert (verdict.kind, verdict.scope) == ("quota_exhausted", scope)


@pytest.mark.parametrize(
    "answer", ["You've reached your goal.", "You've hit your limit of ten open files, so close one."]
)
def test_an_answer_may_begin_like_one(answer):
    assert classify("claude", 0, answer).kind == "ok"
