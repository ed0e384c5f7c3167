import contextlib
import json
import math
import shutil

import pytest

from support.logs import dispatch, use_sample
from support.site import Clock, policy
from turnout import NoHealthyProvider, Verdict
from turnout.audit.explain import explain
from turnout.audit.key import read_key
from turnout.audit.outages import history
from turnout.audit.receipts import DISPATCH, ReceiptForm
from turnout.audit.repeats import Repeats
from turnout.audit.verify import Entry, Verifier
from turnout.audit.writer import AuditLog
from turnout.base.times import parse_moment
from turnout.health.status import Status
from turnout.reports.outages import report
from turnout.routing.plan import Plan

START = parse_moment("2027-01-01T10:00Z")


@pytest.fixture
def outage(ready, monkeypatch):
    """Host a meets a quota at 10:00, and sees claude back at 10:30. Host b is refused in between."""
    clock, routers = Clock(START), {}
    for host in "ab":
        monkeypatch.setenv("TURNOUT_AUDIT_DIR", str(ready.root / host))
        routers[host] = ready.router(clock=clock)

    def at(minute, host, task, verdict=None):
        clock.now = START + minute * 60
        with contextlib.suppress(NoHealthyProvider):
            route = routers[host].route("developer", task)
            if verdict:
                routers[host].report(route, Verdict(verdict))

    at(0, "a", "T-1", "quota_exhausted")
    at(5, "a", "T-2")
    at(10, "b", "T-3", "overloaded")
    at(10.5, "b", "T-4")
    at(30, "a", "T-5", "ok")
    ready.run("doctor", "--failover-drill", code=None, env={"TURNOUT_AUDIT_DIR": str(ready.root / "b"), "PATH": ""})
    return ready.root / "a", ready.root / "b"


def test_hosts_are_merged_and_drills_left_out(site, outage):
    claude, codex = site.json("audit", "outages", *outage)["outages"]
    assert (claude["down_at"], claude["back_at"]) == ("2027-01-01T10:00:00Z", "2027-01-01T10:30:00Z")
    assert [each["cause"] for each in claude["causes"]] == ["quota_exhausted"]
    assert [(each["task_id"], each["moved_to"]) for each in claude["moved"]] == [
        ("T-2", "codex/gpt-5.2"),
        ("T-3", "codex/gpt-5.2"),
    ]
    assert [each["task_id"] for each in claude["refused"] + codex["refused"]] == ["T-4", "T-4"]
    assert codex["back_at"] is None


def test_a_period_selects_outages_and_tasks(site, outage):
    (claude,) = site.json("audit", "outages", *outage, "--since", "2027-01-01T10:01", "--until", "2027-01-01 10:06")[
        "outages"
    ]
    assert [each["task_id"] for each in claude["moved"]] == ["T-2"]
    assert site.json("audit", "outages", *outage, "--until", "2026-12-31")["outages"] == []


def test_records_that_do_not_verify_are_flagged(site, outage):
    (file,) = outage[0].glob("*.jsonl")
    file.write_text(file.read_text().replace("T-2", "T-9"))
    result = site.json("audit", "outages", *outage, code=1)
    assert [each["verified"] for each in result["outages"]] == [False, True]
    assert "UNVERIFIED" in site.run("audit", "outages", *outage, code=1).stdout


def test_outages_in_bernsteins_own_log(site):
    use_sample(site, "two-days")
    assert site.json("audit", "outages")["outages"]


def test_explain_finds_the_row_the_drill_and_the_receipts(ready):
    predicted = ready.json("doctor", "--failover-drill")["elements"][1]["decision_hash"]
    ready.uninstall("claude")
    dispatch(ready, 2)
    found = ready.json("explain", predicted[7:15])
    assert (found["role"], found["healthy"], found["chosen_index"], found["drill_position"]) == (
        "developer",
        [False, True],
        1,
        1,
    )
    assert [(each["task_id"], each["verified"]) for each in found["receipts"]] == [("T-0", True), ("T-1", True)]
    ready.write_policy(policy({"other": ["a/b"]}))
    assert "earlier policy" in ready.run("explain", predicted).stdout


def test_explain_refuses_to_guess(site):
    site.write_policy(policy({"dev": [f"a/{n}" for n in range(7)]}))
    assert "ambiguous" in site.run("explain", "a", code=2).stderr
    assert "not a decision hash" in site.run("explain", "xyz", code=2).stderr
    assert site.json("explain", "0" * 20, code=1)["ok"] is False


def test_a_success_on_another_host_ends_an_outage_unless_its_job_is_older(ready, monkeypatch):
    clock, routes = Clock(START), {}

    def job(host):
        monkeypatch.setenv("TURNOUT_AUDIT_DIR", str(ready.root / host))
        clock.now += 600
        router = ready.router(clock=clock)
        routes[host] = router.route("developer")
        return lambda kind: router.report(routes[host], Verdict(kind))

    slow = job("a")
    job("b")("overloaded")
    clock.now += 1
    slow("ok")
    job("c")("ok")
    (outage,) = ready.json("audit", "outages", *(ready.root / host for host in "abc"))["outages"]
    assert (outage["down_at"], outage["back_at"]) == ("2027-01-01T10:20:00Z", "2027-01-01T10:30:01Z")


def test_a_release_ends_an_outage_and_a_missing_key_is_said(ready):
    ready.run("hold", "claude", "--for", "1h", "--reason", "incident")
    dispatch(ready, 1)
    ready.run("release", "claude")
    assert ready.json("audit", "outages")["outages"][0]["back_at"]
    ready.key.unlink()
    assert "HMACs unchecked" in ready.run("audit", "outages").stdout


def test_a_release_ends_only_what_it_released(ready):
    ready.uninstall("claude")
    dispatch(ready, 1)
    ready.report("codex/gpt-5.2", "ERROR: unexpected status 401")
    for command in ("hold claude --for 1h --reason x", "release claude", "release codex --model gpt-5.2"):
        ready.run(*command.split())
    assert [each["back_at"] for each in ready.json("audit", "outages")["outages"]] == [None, None]


def test_an_outage_that_spans_dropped_records_is_flagged(ready):
    for _ in range(2):
        ready.uninstall("claude")
        dispatch(ready, 1)
        ready.install("claude")
        dispatch(ready, 1)
    lines = ready.segment().read_bytes().splitlines(keepends=True)
    ready.segment().write_bytes(b"".join([lines[0], *lines[2:]]))
    assert [each["verified"] for each in ready.json("audit", "outages", code=1)["outages"]] == [False]


def test_an_older_copy_of_a_log_adds_nothing(ready):
    ready.uninstall("claude")
    dispatch(ready, 2)
    copy = shutil.copytree(ready.audit, ready.root / "copy")
    ready.install("claude")
    dispatch(ready, 1)
    alone = ready.json("audit", "outages", "--no-key")["outages"]
    assert ready.json("audit", "outages", "--no-key", copy, ready.audit)["outages"] == alone


def test_a_long_outage_counts_each_task_once_and_names_the_first(ready):
    ready.write_policy(policy(audit={"sync": False}))
    ready.uninstall("claude")
    dispatch(ready, 120)
    copy = shutil.copytree(ready.audit, ready.root / "copy")
    assert "120 tasks moved: T-0 to codex/gpt-5.2, T-1 to" in ready.run("audit", "outages", copy, ready.audit).stdout
    (outage,) = ready.json("audit", "outages", copy, ready.audit)["outages"]
    assert [each["task_id"] for each in outage["moved"]] == [f"T-{number}" for number in range(120)]


def test_the_json_holds_any_task_id_as_text(ready):
    ready.uninstall("claude")
    names = ["plain", '\n      "moved": null', "é\\1", ""]
    for name in names:
        ready.router().route("developer", name)
    printed = ready.run("audit", "outages", "--json").stdout
    assert printed == json.dumps(json.loads(printed), indent=2) + "\n"
    assert [each["task_id"] for each in json.loads(printed)["outages"][0]["moved"]] == names


def test_a_cause_that_is_no_failure_is_named_like_any_other(ready):
    """A subscription that is nearly spent still works."""
    chain, log = ready.router().table.chains["developer"], AuditLog(ready.audit, sync=False)
    up, low = Status(None, "found", START), Status("low_headroom", "4% of its week is left", START)
    for number, first in enumerate([low, low, up]):
        log.append(ReceiptForm(DISPATCH, Plan(chain, "developer", [first, up], True).details()).fill(f"T-{number}"))
    (outage,) = ready.json("audit", "outages")["outages"]
    assert outage["causes"] == [{"cause": "low_headroom", "detail": "4% of its week is left"}]
    assert [each["task_id"] for each in outage["moved"]] == ["T-0", "T-1"]
    assert outage["back_at"]


DAMAGE = {
    "none": lambda lines, at: lines,
    "dropped": lambda lines, at: lines[:at] + lines[at + 2 :],
    "repeated": lambda lines, at: lines[: at + 2] + lines[at:],
    "edited": lambda lines, at: [*lines[:at], lines[at].replace(b"T-", b"X-"), *lines[at + 1 :]],
    "torn": lambda lines, at: [*lines[:at], lines[at][:200] + b"\n", *lines[at + 1 :]],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_short_cut_for_repeated_decisions_changes_no_story(ready, monkeypatch, damage):
    ready.write_policy(policy(audit={"sync": False}))
    clock = Clock(START)
    router = ready.router(clock=clock)
    for number in range(40):
        clock.now += 301.5  # so that each receipt has its own probe time
        with contextlib.suppress(NoHealthyProvider):
            route = router.route("developer", f"T-{number}")
            if kind := {3: "quota_exhausted", 6: "quota_exhausted", 15: "ok"}.get(number % 20):
                router.report(route, Verdict(kind))
    lines = ready.segment().read_bytes().splitlines(keepends=True)
    assert sum(not isinstance(each, Entry) for each in Verifier(ready.audit, None).entries()) > 20

    def stories():
        for at in range(0, len(lines), 3):
            ready.segment().write_bytes(b"".join(DAMAGE[damage](lines, at)))
            for key in (read_key(ready.key), None):
                yield report(history([ready.audit], key, 0, math.inf), "json")

    quick = list(stories())
    assert all('"moved_to": "codex/gpt-5.2"' in each and '"moved_to": null' in each for each in quick)
    monkeypatch.setattr(Repeats, "accept", lambda *_: None)
    assert quick == list(stories())


@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "count", "unsound"),
    [
        (b"T-3", b"T-3", 6, []),
        (b"T-3", b"X-3", 6, "if signed"),
        (b'"chosen_index": 0', b'"chosen_index": 1', 6, [4]),
        (b'"prev_chain_digest": "', b'"prev_chain_digest": "0', 6, [4]),
        (b'"scheme": 2', b'"scheme":2', 6, [4]),
        (b'"prev_hmac": "', b'"prev_hmac": "x', 5, []),
        (b"}\n", b"\n", 5, []),
    ],
)
def test_explain_marks_a_changed_receipt_among_its_repeats(ready, signed, old, new, count, unsound):
    decision = dispatch(ready, 6)[0].decision_hash
    lines = ready.segment().read_bytes().splitlines(keepends=True)
    assert old in lines[3]
    ready.segment().write_bytes(b"".join([*lines[:3], lines[3].replace(old, new), *lines[4:]]))
    found = explain(decision, None, [ready.audit], read_key(ready.key) if signed else None)
    assert found.receipt_count == count
    expected = ([4] if signed else []) if unsound == "if signed" else unsound
    assert [each.line for each in found.receipts if not each.verified] == expected


def test_explain_counts_every_receipt_and_lists_the_latest_of_all_logs(ready, monkeypatch):
    monkeypatch.setattr("turnout.audit.explain.MOST_RECEIPTS_LISTED", 3)
    clock, routers = Clock(START), []
    for host in "ab":
        monkeypatch.setenv("TURNOUT_AUDIT_DIR", str(ready.root / host))
        routers.append(ready.router(clock=clock))
    for number in range(10):
        clock.now += 301.5
        route = routers[number % 2].route("developer", f"T-{number}")
        routers[number % 2].report(route, Verdict("ok"))  # an outcome has the hash too, and is no receipt
    found = explain(route.decision_hash, None, [ready.root / host for host in "ab"], read_key(ready.key))
    assert found.receipt_count == 10
    assert [each.record["details"]["task_id"] for each in found.receipts] == ["T-7", "T-8", "T-9"]
