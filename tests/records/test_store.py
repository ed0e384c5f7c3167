"""Who owns a job, what survives its owner, what a failing disk costs, and when a record goes."""

import json
import os
import random
import shutil
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support.job_records import begun, create, end_attempt, finish, run_command, taken_over
from support.site import REPOSITORY, until
from turnout.agents import events
from turnout.base.times import DAY
from turnout.errors import ConfigError
from turnout.records import database, mirror
from turnout.records.listing import list_jobs, tally
from turnout.records.record import Changed, Launching
from turnout.records.request import Options, Source
from turnout.records.results import Usage
from turnout.records.store import JobStore

PRELUDE = f"""
import os, subprocess, sys, time
sys.path.insert(0, {str(REPOSITORY / "tests")!r})
from support.job_records import *
from turnout.records.record import Waiting
"""


@pytest.fixture
def store():
    yield JobStore(Path.cwd())
    database.close()


@pytest.fixture
def file(store):
    return Path(store.folder, database.FILE_NAME)


@pytest.fixture
def start(site):
    started = []

    def start(source):
        started.append(site.start_python(PRELUDE + source, stdin=-1))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.stdin.close()
        process.wait()


def sql(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def later(monkeypatch, days):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + days * DAY)


def test_the_files_are_private_and_where_they_were_asked_for(site, monkeypatch):
    mask = os.umask(0)
    try:
        for folder in (site.state / "jobs", site.root / "else?where"):
            with begun():
                assert folder.stat().st_mode & 0o777 == 0o700
                assert [each.stat().st_mode & 0o777 for each in folder.iterdir()] == [0o600] * 5
            monkeypatch.setenv("TURNOUT_JOBS_DIR", str(site.root / "else?where"))
    finally:
        os.umask(mask)


def test_git_ignores_the_records_and_nothing_else(site):
    site.git("init")
    create(JobStore(site.project, site.project / "records")).close()
    assert site.git("status", "--porcelain").stdout == ""
    create(JobStore(site.project, site.project)).close()
    assert not (site.project / ".gitignore").exists()


def test_a_killed_job_is_interrupted_at_once_though_its_children_live(store, start):
    owner = start("""
writer = begun()
run_command(writer, "migrate", "applied")
writer.add(events.Usage(7, None))
writer.add(Waiting(0))
subprocess.Popen(["cat"], close_fds=False)
if not os.fork():
    finish(writer, "ok")
    print(flush=True)
sys.stdin.read()
""")
    owner.stdout.readline()
    assert store.read("t").state == "waiting"
    with pytest.raises(ConfigError, match="is still running"):
        taken_over(store)
    owner.kill()
    owner.wait()
    assert (store.read("t").state, list_jobs(store).states) == ("interrupted", {"interrupted": 1})
    with taken_over(store) as writer:
        (attempt,) = writer.record.attempts
        assert (attempt.kind, attempt.usage, attempt.events[1].output) == (None, Usage(7, unpriced_tokens=7), "applied")
        writer.add(Launching("codex", None))
        assert (len(store.read("t").attempts), store.read("t").state) == (2, "running")


def test_whatever_was_recorded_survives_a_kill_at_any_moment(store, start):
    source = """
writer = taken_over(JobStore(Path.cwd()))
writer.add(Launching("claude", "opus"))
for number in range(10**6):
    run_command(writer, f"{os.getpid()}-{number}")
    print(f"{os.getpid()}-{number}", flush=True)
"""
    recorded = set()
    create().close()
    for _ in range(4):
        owner = start(source)
        recorded.add(owner.stdout.readline().strip())
        time.sleep(random.random() / 20)
        owner.send_signal(signal.SIGKILL)
        owner.wait()
        recorded.update(line.strip() for line in owner.stdout if line.endswith("\n"))
    job = store.read("t")
    assert len(job.attempts) == 4
    assert recorded <= {e.id for each in job.attempts for e in each.events if isinstance(e, events.ToolResult)}


def test_of_racing_processes_that_set_the_store_up_each_gets_its_record(store, file, start):
    source = """
print(flush=True); sys.stdin.readline()
writer = create()
print(flush=True); sys.stdin.read()
"""
    racers = [start(source) for _ in range(4)]
    for each in racers:
        each.stdout.readline()
    for each in racers:
        print(file=each.stdin, flush=True)
    for each in racers:
        each.stdout.readline()
    assert list_jobs(store).states == {"running": 4}
    database.close()
    assert sql(file, "PRAGMA page_size") == [(database.PAGE_SIZE,)]


def test_threads_and_their_forks_write_at_once(site, store, file):
    source = """
import warnings; warnings.simplefilter("ignore")
from concurrent.futures import ThreadPoolExecutor
def job():
    writer = begun()
    for number in range(5):
        run_command(writer, str(number))
    finish(writer, "ok")
def work(_):
    with begun() as writer:
        if not (child := os.fork()):
            job()
            os._exit(0)
        job()
        assert os.waitpid(child, 0)[1] == 0
        finish(writer, "dirty")
with ThreadPoolExecutor(6) as pool:
    list(pool.map(work, range(12)))
"""
    assert site.python(PRELUDE + source).stderr == ""
    assert list_jobs(store).states == {"ok": 24, "dirty": 12}
    assert {len(store.read(each.id).attempts[0].events) for each in list_jobs(store, state="ok").jobs} == {10}
    assert sql(file, "PRAGMA integrity_check") == [("ok",)]
    assert list(file.parent.glob("*.lock")) == []


def test_a_job_that_is_being_looked_at_can_be_taken_over_and_never_looks_interrupted(store):
    finish(create(), "dirty")

    def resume_often():
        for _ in range(40):
            finish(taken_over(store), "dirty")

    with ThreadPoolExecutor() as pool:
        resuming, seen = pool.submit(resume_often), set()
        while not resuming.done():
            seen |= {store.read("t").state, *list_jobs(store).states}
    resuming.result()
    assert seen <= {"dirty", "running"}


def test_a_job_that_is_taken_over_keeps_its_request_and_loses_its_result(store):
    finish(create(prompt="old"), "deadline")
    finish(create(prompt="first", options=Options("strict", wait=5)), "no_healthy_provider", error="All down")
    writer, job = taken_over(store), store.read("t")
    assert (job.request.prompt, job.request.options, job.turn.error) == ("first", Options("strict"), None)
    finish(writer, "ok")
    with pytest.raises(ConfigError, match="is finished"):
        taken_over(store)


def test_a_job_is_named_by_its_id_a_prefix_or_its_task(site, store, monkeypatch):
    with pytest.raises(ConfigError, match='no job "t"'):
        store.read("t")
    for job_id, task in (("abcd11111111", "t"), ("abcd22222222", "t"), ("123456789012", "abcd2")):
        monkeypatch.setattr(os, "urandom", lambda _, job_id=job_id: bytes.fromhex(job_id))
        create(task_id=task).close()
    assert [store.read(name).id[4] for name in ("abcd11111111", "abcd1", "t", "abcd2")] == ["1", "1", "2", "5"]
    for name, error in [("abcd", "Several"), ("12", "Did you mean"), ("", "no job"), ("%", "no job"), ("_", "no job")]:
        with pytest.raises(ConfigError, match=error):
            store.read(name)
    other = JobStore(site.root)
    assert other.read("abcd11111111").project == str(site.project)
    for name in ("t", "abcd1"):
        with pytest.raises(ConfigError, match="no job"):
            other.read(name)


def whole_job(writer):
    writer.add(Launching("claude", "opus"))
    for number in range(20):
        run_command(writer, f"step {number}")
    end_attempt(writer, "ok")
    finish(writer, "ok", answer="Done")
    assert (len(writer.record.attempts[-1].events), writer.record.turn.answer) == (40, "Done")


@pytest.mark.parametrize("damage", ["not a folder", "not a database", "newer", "removed", "emptied"])
def test_a_record_that_cannot_be_written_costs_one_warning(store, file, caplog, monkeypatch, damage):
    monkeypatch.setattr(mirror, "_SECONDS_BETWEEN_RETRIES", 0)
    writer = create()
    database.close()
    if damage in ("removed", "not a folder"):
        shutil.rmtree(store.folder)
    if damage == "not a folder":
        file.parent.touch()
    elif damage == "not a database":
        file.write_bytes(b"rubbish " * 1000)
    elif damage != "removed":
        sql(file, "PRAGMA user_version = 2" if damage == "newer" else "DELETE FROM jobs")
    whole_job(writer)
    assert len(caplog.messages) == 1
    assert store.folder in caplog.text
    assert file.parent.exists() == (damage != "removed")
    whole_job(create())
    assert len(caplog.messages) == (1 if damage in ("removed", "emptied") else 2)


def test_a_full_disk_costs_one_warning(site, store):
    source = """
import resource
writer = begun()
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
for number in range(200):
    run_command(writer, str(number), "o" * 3000)
finish(writer, "ok")
print(len(writer.record.attempts[0].events))
"""
    result = site.python(PRELUDE + source)
    assert (result.stdout, result.stderr.count("Cannot use the job records")) == ("400\n", 1)
    assert 0 < len(store.read("t").attempts[0].events) < 400


def test_a_store_that_was_locked_for_a_while_catches_up(store, file, start, caplog, monkeypatch):
    monkeypatch.setattr(database, "PATIENCE_SECONDS", 0.1)
    early = begun(task_id="early")
    holder = start(f"""
import sqlite3
connection = sqlite3.connect({str(file)!r})
connection.execute("BEGIN IMMEDIATE")
print(flush=True); sys.stdin.read()
""")
    holder.stdout.readline()
    late = begun(task_id="late")
    for writer in (early, late):
        run_command(writer, "migrate")
    assert caplog.text.count("database is locked") == 2
    assert list_jobs(store).states == {"running": 1}
    holder.stdin.close()
    until(lambda: holder.poll() is not None)
    for writer in (early, late):
        finish(writer, "ok")
        assert store.read(writer.record.id).attempts == writer.record.attempts
    assert (list_jobs(store).states, len(caplog.messages)) == ({"ok": 2}, 2)


def test_short_runs_leave_a_short_log_and_lose_nothing(site, store, file):
    log, sizes = Path(f"{file}-wal"), []
    for _ in range(8):
        site.python(PRELUDE + "writer = begun(prompt='p' * 50_000); finish(writer, 'ok')")
        sizes.append(log.stat().st_size if log.exists() else 0)
    assert min(sizes) == 0 < max(sizes) < 500_000
    assert list_jobs(store).states == {"ok": 8}


def test_with_keep_days_0_nothing_reaches_the_disk(site):
    whole_job(create(keep_days=0))
    assert not site.state.exists()


def test_resuming_with_keep_days_0_takes_the_record_off_the_disk(site, store):
    begun(prompt="the old prompt").close()
    writer = taken_over(store, keep_days=0)
    assert writer.record.request.prompt == "the old prompt"
    whole_job(writer)
    assert [each for each in (b"the old prompt", b"step 1") if each in site.stored_bytes()] == []


def test_each_job_goes_after_its_own_days_and_leaves_no_trace(site, store, file, monkeypatch):
    chance = random.Random(1)
    writers = [begun(prompt=f"kept-{n}-days", keep_days=n) for n in (1, 30) * 6]
    for _ in range(600):
        writer = chance.choice(writers)
        words = ("kept-1-days ", "kept-30-days ")[writers.index(writer) % 2]
        writer.add(events.Text(words * chance.choice([1, 5, 9, 20, 40, 100])))
        writer.add(Changed([words] * chance.randrange(50)))
    for writer in writers:
        finish(writer, "ok")
    running = begun(task_id="slow", keep_days=1)
    later(monkeypatch, 0.9)
    create().close()
    assert sum(list_jobs(store).states.values()) == 14
    later(monkeypatch, 0.2)
    until(lambda: create(keep_days=0).close() or sql(file, "SELECT count(*) FROM jobs") == [(8,)])
    assert store.read(running.record.id).state == "running"
    assert b"kept-30-days" in site.stored_bytes()
    assert b"kept-1-days" not in site.stored_bytes()
    database.close()
    assert sql(file, "PRAGMA page_size") + sql(file, "PRAGMA freelist_count") == [(database.PAGE_SIZE,), (0,)]


def test_an_expired_job_that_is_still_to_be_removed_is_not_shown(store, file, monkeypatch):
    expired = create(task_id="expired", keep_days=1)
    finish(expired, "ok")
    finish(create(task_id="kept", keep_days=3), "ok")
    begun(task_id="unfinished", keep_days=1).close()  # it has a day of grace
    with begun(task_id="running", keep_days=0.5):
        later(monkeypatch, 2)
        listing = list_jobs(store)
        assert [each.task_id for each in listing.jobs] == ["running", "unfinished", "kept"]
        assert listing.states == {"running": 1, "interrupted": 1, "ok": 1}
        assert sum(counts["jobs"] for counts in tally(store, 0).values()) == 3
        assert not list(store.of_task("expired", "developer"))
        for name in ("expired", expired.record.id, expired.record.id[:6]):
            with pytest.raises(ConfigError, match="has no job"):
                store.read(name)
        assert sql(file, "SELECT count(*) FROM jobs") == [(4,)]


def test_a_new_turn_renews_a_record_and_all_its_prompts_go_with_it(site, store, monkeypatch):
    finish(create(keep_days=1), "ok")
    later(monkeypatch, 0.9)
    finish(taken_over(store, prompt="the second prompt"), "ok", answer="the second answer")
    later(monkeypatch, 0.9)
    assert [each.prompt for each in store.read("t").turns] == ["Fix it", "the second prompt"]
    later(monkeypatch, 0.2)
    with pytest.raises(ConfigError, match="has no job"):
        taken_over(store, prompt="too late")
    store.tidy()
    assert b"the second" not in site.stored_bytes()


def test_the_time_between_turns_does_not_count_as_work(site, store, monkeypatch):
    finish(create(), "ok")
    later(monkeypatch, 3)
    writer = taken_over(store, prompt="Again")
    later(monkeypatch, 0.25)
    finish(writer, "ok")
    assert " 6h" in site.run("jobs").stdout
    assert "Took: 6h" in site.run("show", "t").stdout


def test_a_turn_that_never_reached_the_store_leaves_the_job_finished(store, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    finish(create(), "ok", answer="Done")
    with monkeypatch.context() as full:
        full.setattr(mirror.Mirror, "_write", fail)
        finish(taken_over(store, prompt="Again"), "deadline")
    assert (store.read("t").state, store.read("t").turn.answer) == ("ok", "Done")
    with pytest.raises(ConfigError, match="is finished"):
        taken_over(store)


def test_a_record_has_the_lowest_format_that_holds_it_and_a_later_format_is_refused(store, file):
    """The releases that know only format 1 refuse a record with no `options`."""
    for task, changes in [
        ("plain", {}),
        ("turns", {}),
        ("grant", {"options": Options(grant={"permissions": "read"}, own_args={"claude": ["a secret"]})}),
        ("chain", {"source": Source(Path.cwd(), chain="claude/opus")}),
    ]:
        finish(create(task_id=task, **changes), "ok")
    finish(taken_over(store, "turns", prompt="Again"), "ok")
    requests = [json.loads(body) for (body,) in sql(file, "SELECT body FROM parts WHERE kind = 'request'")]
    assert [each["task_id"] for each in requests if "options" in each] == ["plain"]
    assert store.read("grant").request.options == Options(grant={"permissions": "read"})
    assert store.read("chain").request.source == Source(Path.cwd(), chain="claude/opus")
    database.close()
    sql(file, """UPDATE parts SET body = replace(body, '"format":2', '"format":3')""")
    with pytest.raises(ConfigError, match="Upgrade Turnout"):
        store.read("turns")
    assert (store.read("plain").state, list_jobs(store).states) == ("ok", {"ok": 4})
