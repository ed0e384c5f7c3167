"""The plain drill says what it knows. The stand-ins answer as the real CLIs do in tests/real_agents/test_init.py."""

import json
import sqlite3
from contextlib import closing

import pytest

from support.site import policy

CATALOGUE = {"models": [{"slug": "gpt-9"}, {"slug": "gpt-7", "upgrade": {"model": "gpt-9"}}]}


@pytest.fixture
def clis(site):
    """Each is logged in unless its environment has OUT."""
    site.write_policy(policy({"dev": ["claude/opus", "codex/gpt-9"]}))
    logged_in = '[ "$OUT" ] && is=false || is=true; echo "{\\"loggedIn\\": $is}"'
    site.install("claude", script=f'[ "$*" = "auth status" ] || exit 0; {logged_in}')
    site.install("codex", script=f'case "$1" in login) [ -z "$OUT" ];; debug) echo \'{json.dumps(CATALOGUE)}\';; esac')
    return site


def doubtful(site, *options, **more):
    return [row["doubtful"] for row in site.json("doctor", *options, **more)["elements"]]


def test_a_plain_drill_claims_no_pass_and_names_the_next_step(clis):
    *_, verdict, checked, not_checked, step = clis.run("doctor").stdout.splitlines()
    assert verdict == "Drill found nothing broken in 1 role, 2 elements."
    assert checked.endswith("the job store; what claude, codex can tell for free.")
    assert not_checked.startswith("Not checked: whether the providers accept your logins")
    assert "--rehearse" in step
    assert list(clis.home.rglob("jobs")) == []


def test_a_logged_out_cli_is_reported_in_every_format_and_changes_no_decision(clis):
    before, after = clis.json("doctor"), clis.json("doctor", env={"OUT": "1"})
    assert [row.pop("doubtful") for row in before["elements"] + after["elements"]] == [False, False, True, True]
    assert [len(row.pop("notes")) for row in before["elements"] + after["elements"]] == [0, 0, 1, 1]
    assert before == after
    for format_name in ("text", "markdown", "html", "junit"):
        assert "no login or key" in clis.run("doctor", "--format", format_name, env={"OUT": "1"}).stdout
    assert "But claude/opus, codex/gpt-9 may not work." in clis.run("doctor", env={"OUT": "1"}).stdout


def test_a_key_needs_no_login(clis):
    assert doubtful(clis, env={"OUT": "1", "ANTHROPIC_API_KEY": "a", "CODEX_API_KEY": "b"}) == [False, False]


def test_each_account_is_asked_in_its_own_environment(clis):
    second = {"extends": "claude", "env": {"OUT": "1"}}
    clis.write_policy(policy({"dev": ["claude/opus", "second/opus"]}, adapters={"second": second}))
    assert doubtful(clis) == [False, True]


def test_a_retired_model_is_reported_but_not_a_private_one_and_each_question_is_put_once(clis):
    clis.write_policy(policy({"dev": ["codex/gpt-7", "codex/gpt-9", "codex/ours", "codex/default"]}))
    rows = clis.json("doctor")["elements"]
    assert [row["doubtful"] for row in rows] == [True, False, False, False]
    assert rows[0]["notes"] == ["codex may not serve gpt-7: it is retiring that one. It offers gpt-9."]
    assert len(clis.launches()) == 3  # its version, its login and its catalogue


def test_with_probes_disabled_no_cli_is_asked_and_the_drill_does_not_say_so(clis):
    report = clis.json("doctor", "--offline", env={"OUT": "1"})
    assert not any(row["doubtful"] for row in report["elements"])
    assert not any("claude" in each for each in report["checked"])


def damaged(folder):
    folder.mkdir()
    (folder / "jobs.sqlite").write_text("not a database" * 99)


def from_the_future(folder):
    folder.mkdir()
    with closing(sqlite3.connect(folder / "jobs.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (damaged, "Remove jobs.sqlite"),
        (from_the_future, "Upgrade Turnout"),
        (lambda folder: folder.write_text(""), "not a folder"),
        (lambda folder: (folder / "jobs.sqlite").mkdir(parents=True), "not a file"),
    ],
)
def test_a_job_store_that_cannot_be_opened_is_reported_unless_no_job_is_kept(clis, spoil, said):
    spoil(folder := clis.root / "jobs")
    clis.env["TURNOUT_JOBS_DIR"] = str(folder)
    assert said in clis.json("doctor")["job_store_problem"]
    assert "Jobs cannot be recorded." in clis.run("doctor").stdout
    clis.write_policy(policy(jobs={"keep_days": 0}))
    assert clis.json("doctor")["job_store_problem"] is None


def test_a_job_store_in_use_is_fine(ready):
    ready.run("run", "Do it")
    assert ready.json("doctor")["job_store_problem"] is None
