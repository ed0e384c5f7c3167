"""`turnout jobs` and `turnout show`."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from support.job_records import (
    SAMPLE_PROJECT,
    begun,
    create,
    end_attempt,
    finish,
    run_command,
    usage,
    write_sample,
)
from support.markup import HOSTILE, Page
from support.site import DATA, policy
from turnout.agents import events
from turnout.base.times import DAY
from turnout.records import database
from turnout.records.record import Changed, Denied, Examined, Launching
from turnout.records.results import Check, Denial
from turnout.records.store import JobStore

FORMATS = ["text", "json", "markdown", "html"]


def tasks(site, *arguments, **options):
    return [each["task_id"] for each in site.json("jobs", *arguments, **options)["jobs"]]


def test_with_no_jobs_nothing_is_created(site):
    assert site.json("jobs") == {
        "ok": True,
        "jobs": [],
        "totals": {"jobs": 0, "states": {}, "usage": usage(), "uncounted_attempts": 0},
    }
    assert "no recorded job" in site.run("jobs").stdout
    assert 'no job "x"' in site.json("show", "x", code=2)["error"]
    assert not site.state.exists()


def test_filters_and_totals(site, monkeypatch):
    with monkeypatch.context() as patch:
        now = time.time()
        patch.setattr(time, "time", lambda: now - 2 * DAY)
        finish(create(task_id="old"), "ok")
        finish(create(task_id="expired", keep_days=1), "ok")
    write_sample(JobStore(site.project))
    create(JobStore(site.root), task_id="of another project").close()
    begun(task_id="abandoned")  # its writer is gone, with no last word
    with create(task_id="live"):
        assert tasks(site) == ["live", "abandoned", "invoices", "currency", "old"]
        assert tasks(site, "--state", "running") == ["live"]
        assert tasks(site, "--state", "interrupted") == ["abandoned", "invoices"]
        assert tasks(site, "--state", "ok", "--since", "24h") == ["currency"]
        assert tasks(site, "--role", "reviewer", "--limit", 0) == ["invoices"]
        listed, text = site.json("jobs", "--limit", 1), site.run("jobs", "--limit", 4).stdout
    assert [(each["state"], each["usage"]) for each in listed["jobs"]] == [("running", usage())]
    states = {"ok": 2, "interrupted": 2, "running": 1}
    assert listed["totals"] == {
        "jobs": 5,
        "states": states,
        "usage": usage(50_100, 1010, 0.31, 8960),
        "uncounted_attempts": 0,
    }
    assert site.json("jobs", "--role", "reviewer")["totals"]["usage"] == usage(100, 10, unpriced=110)
    for words in ("codex/gpt-5.2 (try 2)", "50,000/1,000", "5 jobs: ", "50,100 tokens in", "newest 4. --limit 0"):
        assert words in text
    assert site.run("jobs", "--role", "nobody").stdout == "No job matches.\n"
    for bad in (["--state", "good"], ["--since", "soon"], ["--limit", "-1"]):
        site.run("jobs", *bad, code=2)


def test_worktrees_are_one_project_and_a_broken_policy_is_no_obstacle(site):
    site.write_policy("not: [yaml")
    for command in (["init"], ["add", "."], ["commit", "-m", "policy"], ["worktree", "add", site.root / "linked"]):
        site.git(*command)
    create(task_id="main").close()
    create(JobStore(site.root / "linked"), task_id="linked").close()
    assert tasks(site) == tasks(site, cwd=site.root / "linked") == ["linked", "main"]
    assert tasks(site, cwd=site.home) == []
    assert site.json("show", "linked", "--config", site.config, cwd=site.home)["task_id"] == "linked"


@pytest.mark.parametrize("format_name", ["text", "markdown", "html"])
def test_the_story_has_all_its_parts(site, format_name):
    write_sample(JobStore(site.project))
    site.run("show", "currency", "--format", format_name, "--output", "out/job")
    story = (site.project / "out/job").read_text()
    story = story if format_name == "text" else Page(MarkdownIt().render(story) if "#" in story[:1] else story).text
    for words in [
        *("Store each order's currency.", "claude/opus", "failed (quota_exhausted, exit 1)", "You've hit your limit"),
        *("Backfill old orders", "./manage.py migrate", "0042_currency... OK", "result unknown", "shop/orders.py"),
        *("abc1234 Add", "Allow it in the role's commands.", "make test", "12 passed", "50,000 tokens in", "$0.31"),
        "Orders now have a currency.",
    ]:
        assert words in story
    assert "cut off" in site.run("show", "invoices", "--format", format_name).stdout


def test_a_running_command_is_not_called_cut_off(site):
    with create() as writer:
        assert all(site.run("show", "t", "--format", each).stdout for each in FORMATS)
        writer.add(Launching("claude", None))
        writer.add(events.ToolCall("1", "Bash", {}, events.COMMAND, "make"))
        assert "make  (running)" in site.run("show", "t").stdout
    story = site.run("show", "t").stdout
    assert "make  (result unknown)" in story
    assert f"turnout resume {writer.record.id}" in story


@pytest.mark.parametrize("flags", [[], ["--follow"], ["--format", "markdown"], ["--format", "html"]])
def test_an_error_is_told_again_only_if_something_happened_in_between(site, flags):
    writer, complaint = create(), events.Complaint("No credit")
    writer.add(Launching("claude", None))
    writer.add(events.Error(complaint))
    run_command(writer, "make", "built", 0)
    writer.add(events.Error(complaint))
    writer.add(events.Error(complaint, final=True))
    end_attempt(writer, "quota_exhausted", "No credit")
    finish(writer, "no_healthy_provider")
    assert site.run("show", "t", *flags).stdout.count("No credit") == 2


def test_an_attempt_that_turnout_stopped_is_not_said_to_have_failed(ready):
    ready.install("claude", script="exec sleep 600")
    ready.run("run", "developer", "hi", "--task-id", "t", "--timeout", "3s", code=124)
    assert "claude/opus: stopped (deadline)" in ready.run("show", "t").stdout
    assert "has ended: deadline" in ready.run("show", "t", "--follow").stdout


def test_the_prompt_is_shown_redacted_where_the_secret_is_not_known(site):
    begun(prompt="log in with correct-horse", environ={"DB_PASSWORD": "correct-horse"}).close()
    for command in (["jobs"], ["jobs", "--json"], *(["show", "t", "--format", each] for each in FORMATS)):
        assert "log in with [redacted]" in site.run(*command).stdout


def job_that_says(words):
    writer = create(prompt=words, task_id=words, role=words, folder=Path(words))
    writer.add(Launching(words, words, decision_hash=words))
    for event in (events.Text(words), events.Plan((events.Step(words, words),)), events.Error(events.Complaint(words))):
        writer.add(event)
    run_command(writer, words, words, 1)
    writer.add(events.ToolCall("2", words, {}, events.OTHER, words))
    writer.add(Denied(Denial(words, words, words)))
    writer.add(Changed([words], commits=[words]))
    end_attempt(writer, "quota_exhausted", words, model=words + "2")
    writer.add(Examined(words, Check((words,), False, 1, words)))
    finish(writer, "dirty", answer=words, error=words, check=Check((words,), False, 2, words))
    return writer.record.id


@pytest.mark.parametrize("line_break", [" ", "\n"])
def test_an_agents_text_stays_text(site, line_break):
    attacks = [*HOSTILE, "```", "````text", "</pre><img src=x>", "# Answer", "\r", "\udce9", "![a](http://b)"]
    words = line_break.join(each.replace("\n", line_break) for each in attacks)
    hostile, plain = job_that_says(words), job_that_says(line_break.join(["plain", "words"]))
    assert site.json("show", hostile)["answer"] == words
    assert site.run("jobs").stdout.count("\n") == 5
    for format_name in ("text", "markdown", "html"):
        shown, harmless = (site.run("show", each, "--format", format_name).stdout for each in (hostile, plain))
        assert shown.replace("\n", "").isprintable()
        if format_name == "text":
            headings = ([line for line in each.splitlines() if line[:1].strip()] for each in (shown, harmless))
            assert len(next(headings)) == len(next(headings))
        else:
            render = MarkdownIt("commonmark").enable("table").render if format_name == "markdown" else str
            assert Page(render(shown)).tags == Page(render(harmless)).tags
            assert "</pre><img src=x>" in Page(render(shown)).text


@pytest.mark.parametrize(
    ("statement", "error", "list_code"),
    [
        ("PRAGMA user_version = 2", "Upgrade Turnout", 2),
        ("UPDATE parts SET body = '[1'", "is damaged", 0),
        ("DELETE FROM parts", "is damaged", 0),
        (None, "Remove jobs.sqlite", 2),
    ],
)
def test_a_store_that_cannot_be_read_is_refused_clearly(site, statement, error, list_code):
    begun().close()
    database.close()
    file = site.state / "jobs" / database.FILE_NAME
    if statement:
        with closing(sqlite3.connect(file, isolation_level=None)) as connection:
            connection.execute(statement)
    else:
        file.write_bytes(b"rubbish " * 1000)
    before = file.read_bytes()
    assert error in site.run("show", "t", code=2).stderr
    site.run("jobs", code=list_code)
    assert file.read_bytes() == before


def test_the_frozen_records_of_format_1_open_whole(site):
    shutil.copytree(DATA / "frozen" / "jobs-1", site.state / "jobs")
    config = ["--config", SAMPLE_PROJECT / "bernstein.yaml"]
    totals = {
        "jobs": 2,
        "states": {"interrupted": 1, "ok": 1},
        "usage": usage(50_100, 1010, 0.31, 8960),
        "uncounted_attempts": 0,
    }
    assert site.json("jobs", *config)["totals"] == totals
    job = json.loads(site.run("show", "currency", "--format", "json", *config).stdout)
    first, second = job["attempts"]
    assert (job["answer"], job["changed_files"]) == ("Orders now have a currency.", ["shop/orders.py"])
    assert (first["class"], first["session_id"], first["denied"][0]["subject"]) == (
        "quota_exhausted",
        "s-1",
        "git push",
    )
    assert job["check"] == second["check"]
    assert (job["check"]["command"], second["events"][1]["exit_code"]) == (["make", "test"], 1)
    types = "background done error headroom plan retry session text tool_call tool_result usage"
    assert " ".join(sorted({each["type"] for each in first["events"] + second["events"]})) == types


@pytest.mark.parametrize("adapter", ["claude", "codex"])
def test_a_frozen_job_of_format_1_goes_on_with_its_session_and_its_options(site, adapter):
    shutil.copytree(DATA / "frozen" / "jobs-1", site.state / "jobs")
    job = JobStore(SAMPLE_PROJECT).read("invoices").id
    database.close()
    with closing(sqlite3.connect(site.state / "jobs" / database.FILE_NAME, isolation_level=None)) as connection:
        for there, here in (("/srv/shop", site.project), ("/srv/home/.claude", site.home / ".claude/projects")):
            connection.execute("UPDATE parts SET body = replace(body, ?, ?)", (there, str(here)))
    site.write_policy(policy({"reviewer": [f"{adapter}/m"]}, roles={"reviewer": {"permissions": "full"}}))
    site.install(adapter, "make", script="echo {}")
    (sessions := site.home / ".claude/projects/-shop").mkdir(parents=True)
    (sessions / "s-2.jsonl").write_text("{}\n")
    if adapter == "codex":  # it is strict, and has run a command
        site.run("resume", job, code=76)
    result = site.json("resume", job)
    assert (result["output"], result["check"]["command"]) == ({}, ["make", "lint"])
    told = (site.root / f"{adapter}.args").read_text() + site.prompt_of(adapter)
    expected = {"claude": ["s-2", "dontAsk"], "codex": ["Review the invoices", "read-only", "Be brief."]}
    assert all(each in told for each in ["git diff  [exit code 0]", *expected[adapter]])
