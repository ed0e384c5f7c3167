"""A task is an id, a prompt and a folder. It runs once at a time, and is told the truth about the work so far."""

import json
import shutil
import sqlite3
import time
from contextlib import closing

import psutil
import pytest

from support.site import QUOTA, is_alive, policy, until
from support.streams import DONE, INIT, OUT_OF_CREDIT, calls, classes, echoes, ran, returns
from turnout.base import guard
from turnout.base.times import DAY
from turnout.jobs import changes
from turnout.records import database

NIGHTLY = ["--task-id", "nightly", "--resume"]
DATABASE = "jobs/jobs.sqlite"


def left_unfinished(site, script="", prompt="Monday's prompt", **options):
    site.install("claude", script=f"{script}\n{echoes(OUT_OF_CREDIT)}exit 1")
    site.install_failing("codex", QUOTA)
    job = site.json("run", "developer", prompt, *NIGHTLY, code=75, **options)["job_id"]
    site.install("claude", "codex")
    site.run("release", "codex")
    return job


def test_another_prompt_or_folder_is_a_new_job_and_the_old_one_waits(ready):
    (part := ready.project / "part").mkdir()
    ready.git("init")
    monday = left_unfinished(ready)
    for prompt, folder, cause in [("Monday's prompt", part, "another folder"), ("Tuesday's", ready.project, "")]:
        ready.install("codex", script="pwd")
        done = ready.run("run", "developer", prompt, *NIGHTLY, cwd=folder)
        assert (ready.prompt_of("codex"), done.stdout) == (prompt, f"{folder}\n")
        assert cause in done.stderr
    assert ready.json("run", "developer", "Monday's prompt", *NIGHTLY)["job_id"] == monday


def test_it_is_said_that_the_prompt_has_changed(ready):
    monday = left_unfinished(ready)
    assert f"job {monday} had another prompt" in ready.run("run", "developer", "Tuesday's", *NIGHTLY).stderr


def test_a_job_whose_check_always_fails_gets_one_more_night_and_no_more(ready):
    nights = [ready.json("run", "developer", "x", *NIGHTLY, "--check", "sh -c 'exit 1'", code=1) for _ in range(2)]
    later = ready.json("run", "developer", "x", *NIGHTLY)
    assert nights[0]["job_id"] == nights[1]["job_id"] != later["job_id"]


def test_a_job_that_ended_while_the_disk_was_full_is_known_to_be_finished(ready):
    steps = [each for number in range(80) for each in ran(f"step {number}", "o" * 3000)]
    ready.install("claude", script=echoes(INIT, *steps, DONE))
    source = """
import resource, turnout
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
print(turnout.Router.from_config().run("developer", "x", task_id="nightly").job_id)
"""
    done = ready.python(source)
    assert "Cannot use the job records" in done.stderr
    assert "is finished" in ready.run("resume", "nightly", code=2).stderr
    assert ready.json("run", "developer", "x", *NIGHTLY)["job_id"] != done.stdout.strip()
    assert ready.json("jobs")["totals"]["states"] == {"ok": 2}


@pytest.mark.parametrize("store", ["sound", "off", "damaged", "not a folder", "locked", "in another home"])
def test_two_runs_of_one_task_never_overlap(ready, store):
    ready.write_policy(policy(jobs={"keep_days": 0 if store == "off" else 14}))
    ready.run("run", "developer", "An earlier job")
    if store == "damaged":
        shutil.rmtree(ready.state / "jobs")
        (ready.state / "jobs").mkdir()
        (ready.state / DATABASE).write_text("rubbish " * 1000)
    env = {"TURNOUT_JOBS_DIR": str(ready.config / "below")} if store == "not a folder" else {}
    other_home = {"XDG_STATE_HOME": str(ready.root / "state"), "BERNSTEIN_AUDIT_KEY_PATH": str(ready.key)}
    ready.install("claude", script="[ -e ../first ] || { echo >../first; sleep 600; }; echo done")
    with closing(sqlite3.connect(ready.state / DATABASE if store == "locked" else ":memory:")) as holder:
        holder.execute("BEGIN IMMEDIATE")
        with ready.start("run", "developer", "x", *NIGHTLY, env=env) as first:
            until((ready.root / "first").exists)
            env |= other_home if store == "in another home" else {}
            for options in (NIGHTLY, NIGHTLY[:2]):
                assert "still running" in ready.run("run", "developer", "y", *options, env=env, code=2).stderr
            holder.rollback()
            ready.run("run", "developer", "x", "--task-id", "another", env=env)
            first.terminate()
    ready.run("run", "developer", "x", *NIGHTLY, env=env)


def test_a_job_is_resumed_although_the_store_is_locked(ready, monkeypatch):
    monkeypatch.setattr(database, "PATIENCE_SECONDS", 0.1)
    job = left_unfinished(ready)
    with closing(sqlite3.connect(ready.state / DATABASE)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        assert ready.router().run("developer", "Monday's prompt", task_id="nightly", resume=True).job_id == job
    assert ready.json("show", job)["state"] == "ok"
    database.close()


@pytest.mark.parametrize("way", ["by its id", "as a task with no record"])
def test_the_check_of_a_killed_run_is_ended_before_another_starts(ready, way):
    ready.write_policy(policy(jobs={"keep_days": 14 if way == "by its id" else 0}))
    script = ready.script(ready.root / "check", "[ -e ../pid ] && exit; trap '' TERM; echo $$ >../pid; sleep 600")
    command = ["run", "developer", "x", "--check", script, *([] if way == "by its id" else NIGHTLY)]
    with ready.start(*command) as process:
        check = int(until(lambda: (file := ready.root / "pid").exists() and file.read_text()))
        until(lambda: psutil.Process(check).environ()[guard.MARK].encode() in ready.stored_bytes())
        (its_guard,) = (each for each in psutil.Process(process.pid).children() if guard.__file__ in each.cmdline())
        its_guard.kill()
        process.kill()
    ready.run(*(["resume", ready.json("jobs")["jobs"][0]["id"]] if way == "by its id" else command))
    assert not is_alive(check)


def writes(name):
    return f"echo new >{name}\n" + echoes(calls(name, "Write", file_path=name), returns(name))


@pytest.fixture
def repository(ready):
    (ready.home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
    for name in ("old.py", "gone.py", "same.py"):
        (ready.project / name).write_text("old\n")
    for command in ("init", "add .", "commit -m first"):
        ready.git(*command.split())
    return ready


def test_a_brief_leaves_out_what_the_user_has_discarded(repository):
    site, commits = repository, "echo >made.py; git add made.py; git commit -qm 'A wrong turn'\n"
    edits = "".join(map(writes, ["old.py", "new.py", "kept.py"]))
    left_unfinished(site, echoes(INIT, *ran("./tidy")) + commits + "rm gone.py\n" + edits)
    for command in ("checkout old.py", "reset --keep HEAD~", "clean -f new.py"):
        site.git(*command.split())
    (site.project / "kept.py").write_text("improved by hand\n")
    site.run("resume", "nightly")
    told = site.prompt_of("codex")
    assert [each for each in ("old.py", "new.py", "made.py", "wrong turn") if each in told] == []
    assert all(each in told for each in ("- kept.py", "- gone.py", "./tidy", "discarded"))


def test_an_answer_is_not_given_for_work_that_was_discarded_before_its_check(repository):
    repository.install("claude", script="echo new >old.py; echo I mended old.py")
    check = "sh -c '[ -e ../checking ] || { echo >../checking; sleep 600; }'"
    with repository.start("run", "developer", "x", *NIGHTLY, "--check", check) as process:
        until((repository.root / "checking").exists)
        process.terminate()
    repository.git("checkout", "old.py")
    assert classes(repository.json("resume", "nightly")) == ["ok"]
    assert (repository.project / "old.py").read_text() == "new\n"


def test_work_that_the_user_has_committed_is_not_discarded(repository):
    left_unfinished(repository, echoes(INIT) + writes("old.py"))
    repository.git("commit", "-am", "Keep it")
    repository.run("resume", "nightly")
    assert [each in repository.prompt_of("codex") for each in ("- old.py", "discarded")] == [True, False]


def test_a_session_that_remembers_the_work_is_told_what_was_discarded(ready):
    left_unfinished(ready, echoes(INIT) + writes("new.py") + writes("kept.py"))
    (ready.project / "new.py").unlink()
    ready.run("release", "claude")
    assert ready.json("resume", "nightly")["attempts"][0]["resumed"]
    assert [each in ready.prompt_of("claude") for each in ("discarded", "- new.py", "kept.py")] == [True, True, False]


CHANGES = "echo new >old.py; echo >new.py; rm gone.py"


def test_in_a_repository_only_what_the_attempt_changed_is_listed(repository):
    for name in ("same.py", "untracked.py"):
        (repository.project / name).write_text("the user's own\n")
    commits = "echo >made.py; git add made.py same.py; git commit -qm second"
    repository.install_failing("claude", QUOTA, before=f"{CHANGES}; {commits}")
    changed = repository.json("run", "developer", "x")["changed_files"]
    assert changed == [".git/HEAD", "gone.py", "made.py", "new.py", "old.py"]


@pytest.mark.parametrize("in_git", [True, False])
def test_the_fallback_is_told_of_changes_in_a_tree_of_any_size(repository, monkeypatch, in_git):
    monkeypatch.setattr(changes, "MOST_FILES", 2)
    for number in range(5):
        (repository.project / f"untracked-{number}").touch()
    if not in_git:
        shutil.rmtree(repository.project / ".git")
    time.sleep(0.05)  # files' times are coarse
    repository.install_failing("claude", QUOTA, before=CHANGES)
    assert repository.router().run("developer", "x").ok
    told = repository.prompt_of("codex")
    assert [each in told for each in ("- old.py", "- new.py", "same.py", "untracked")] == [True, True, False, False]


TOO_LONG = {"type": "result", "is_error": True, "result": "Prompt is too long"}


def test_a_context_that_overflows_in_mid_job_gives_way_to_a_fresh_session(ready):
    overflows = echoes(INIT, *ran("./migrate"), TOO_LONG)
    ready.install("claude", script=f"[ -e ../once ] && echo done && exit; echo >../once\n{overflows}exit 1")
    result = ready.json("run", "developer", "The task")
    assert [(each["adapter"], each["resumed"]) for each in result["attempts"]] == [("claude", False)] * 2
    assert all(each in ready.prompt_of("claude") for each in ("The task", "./migrate  [exit code 0]"))
    assert ready.json("status")["cooldowns"] == []


@pytest.mark.parametrize(("work", "launches"), [([], 1), (ran("cat huge.log"), 2)])
def test_a_task_that_fits_no_session_ends(ready, work, launches):
    ready.install("claude", script=echoes(INIT, *work, TOO_LONG) + "exit 1")
    assert classes(ready.json("run", "developer", "x", code=1)) == ["task_failed"] * launches


def kept_after(site, days):
    source = f"""
import json, time, turnout
now = time.time
time.time = lambda: now() + {days * DAY}
print(json.dumps([each["state"] for each in turnout.Router.from_config().jobs()["jobs"]]))
"""
    return json.loads(site.python(source).stdout)


def test_one_look_under_a_wrong_clock_deletes_no_job_that_could_be_resumed(ready):
    job = left_unfinished(ready)
    assert kept_after(ready, 15) == kept_after(ready, 15) == ["no_healthy_provider"]
    assert ready.json("resume", job)["ok"]


def test_such_a_job_goes_a_day_after_it_was_seen_to_have_expired(ready):
    left_unfinished(ready, prompt="A private matter")
    assert kept_after(ready, 400) == kept_after(ready, 15) == ["no_healthy_provider"]
    assert kept_after(ready, 16.1) == []
    assert b"private matter" not in ready.stored_bytes()
