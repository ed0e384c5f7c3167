"""No receipt is lost to `git clean`, and the log comes back to where Bernstein looks for it."""

import gzip
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from support.logs import DISPATCH_SOME, dispatch, kinds, use_sample_key
from support.site import DATA, TURNOUT, Clock

DAY = 86400
UNSHARE = shutil.which("unshare")


def commit(site):
    (site.project / "service").mkdir()
    shutil.copy(site.config, site.project / "service")
    for command in (["add", "."], ["commit", "-m", "first"]):
        site.git(*command)
    return site


@pytest.fixture
def repository(ready):
    ready.git("init")
    return commit(ready)


@pytest.fixture(params=["linked", "copied"])
def either(request, ready):
    """A repository whose git folder takes hard links, or is on another file system."""
    if request.param == "linked":
        yield request.getfixturevalue("repository")
        return
    if not os.access("/dev/shm", os.W_OK) or os.stat("/dev/shm").st_dev == os.stat(ready.root).st_dev:
        pytest.skip("needs a second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        ready.git("init", "--separate-git-dir", f"{elsewhere}/git")
        yield commit(ready)


def clean(site, folder="."):
    site.git("-C", folder, "clean", "-ffdx")
    assert not (site.project / folder / ".sdd").exists()


def receipts(site, *arguments, **options):
    return site.json("audit", "verify", *arguments, **options)["receipts"]


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*.jsonl*")}


def three_days(site):
    clock = Clock()
    router = site.router(clock=clock)
    for _ in range(3):
        clock.now += DAY
        router.route("developer")
    return router


def append_as_another_program(site):
    """It has the key, and knows nothing of a spare or an anchor."""
    elsewhere = Path(tempfile.mkdtemp(dir=site.root))
    site.audit.mkdir(parents=True, exist_ok=True)
    shutil.copytree(site.audit, elsewhere / "log")
    env = {"TURNOUT_AUDIT_DIR": elsewhere / "log", "XDG_STATE_HOME": elsewhere, "BERNSTEIN_AUDIT_KEY_PATH": site.key}
    site.run("route", "developer", "--task-id", "B-1", env=env)
    for name, content in contents(elsewhere / "log").items():
        (site.audit / name).write_bytes(content)


def test_every_day_comes_back_before_the_next_record(either):
    router = three_days(either)
    before = contents(either.audit)
    clean(either)
    router.route("developer")
    assert contents(either.audit).keys() == before.keys()
    clean(either)
    either.run("route", "developer")
    assert len(either.receipts()) == receipts(either) == 5
    assert either.git("status", "--porcelain").stdout == ""


def test_a_command_that_only_reads_brings_it_back_too(repository):
    decision = dispatch(repository, 2)[0].decision_hash
    before = contents(repository.audit)
    for command in (
        ["audit", "verify"],
        ["audit", "verify", "."],
        ["audit", "verify", ".sdd"],
        ["audit", "verify", ".sdd/audit"],
        ["audit", "head"],
        ["audit", "outages"],
        ["explain", decision],
    ):
        clean(repository)
        repository.run(*command)
        assert contents(repository.audit) == before, command


def test_a_job_whose_agent_cleans_keeps_its_receipt(either):
    either.install("claude", script="git clean -ffdxq; echo done")
    either.run("run", "developer", "hello")
    assert either.json("audit", "verify")["records"] == 2


def test_no_receipt_is_lost_to_cleans_among_busy_writers(either):
    three_days(either)
    writers = [either.start_python(DISPATCH_SOME, 150) for _ in range(2)]
    while any(each.poll() is None for each in writers):
        either.run("clean", "-ffdxq", program=["git"], code=None)  # it fails if a file comes back under its hands
        time.sleep(0.1)
    assert [(each.returncode, each.communicate()[1]) for each in writers] == [(0, "")] * 2
    assert receipts(either) == 303


def test_an_archived_day_stays_archived(either):
    router = three_days(either)
    day = min(either.audit.glob("*.jsonl"))
    (either.audit / "archive").mkdir()
    (either.audit / f"archive/{day.name}.gz").write_bytes(gzip.compress(day.read_bytes()))
    day.unlink()
    router.route("developer")
    before = contents(either.audit)
    clean(either)
    assert receipts(either) == 4
    assert contents(either.audit) == before
    assert not day.exists()


def test_what_another_program_appended_is_kept(repository):
    dispatch(repository, 1)
    append_as_another_program(repository)
    clean(repository)
    assert receipts(repository) == 2


def test_a_reader_saves_a_day_that_only_another_program_has_written(either):
    three_days(either)
    append_as_another_program(either)
    either.run("audit", "head")
    clean(either)
    assert receipts(either) == 4


def test_a_log_that_another_program_began_after_the_clean_goes_on_beside_the_old_one(either):
    decision = dispatch(either, 2)[0].decision_hash
    clean(either)
    append_as_another_program(either)
    assert receipts(either) == 3
    either.run("route", "developer")
    clean(either)
    assert (receipts(either), receipts(either, ".sdd/audit")) == (4, 2)
    assert all(task in either.run("explain", decision).stdout for task in ("T-0", "B-1"))


def test_a_runner_with_a_new_key_for_each_job_is_not_stopped_by_the_last_log(repository):
    dispatch(repository, 2)
    clean(repository)
    fresh = {"env": {"XDG_STATE_HOME": str(repository.root / "fresh")}}
    assert receipts(repository, "--no-key", **fresh) == 2
    repository.run("run", "developer", "hello", **fresh)
    assert receipts(repository, **fresh) == 1
    assert receipts(repository, *repository.project.glob(".git/**/earlier/*")) == 2


@pytest.mark.parametrize("is_popped", [False, True])
def test_a_stash_of_ignored_files_loses_nothing(repository, is_popped):
    dispatch(repository, 1)
    repository.git("stash", "--all")
    if is_popped:
        repository.git("stash", "pop")
    dispatch(repository, 1)
    clean(repository)
    assert receipts(repository) == 2


@pytest.mark.parametrize("place", ["subfolder", "worktree", "submodule", "named folder"])
def test_wherever_the_log_is(repository, place):
    here, cleaned, env = repository.project / "service", ".", {}
    if place == "worktree":
        repository.git("worktree", "add", here := repository.root / "linked")
    elif place == "submodule":
        repository.git("clone", ".", "../origin")
        repository.git("-c", "protocol.file.allow=always", "submodule", "add", repository.root / "origin", "module")
        here = cleaned = repository.project / "module"
    elif place == "named folder":
        env = {"TURNOUT_AUDIT_DIR": "logs/audit"}
    for _ in range(2):
        repository.run("route", "developer", cwd=here, env=env)
        clean(repository, cleaned)
    assert receipts(repository, cwd=here, env=env) == 2


def test_with_a_git_folder_that_is_read_only(repository):
    program = TURNOUT
    if os.getuid() == 0:  # root writes anywhere, except from a user namespace
        if not UNSHARE or subprocess.run([UNSHARE, "--user", "sh", "-c", ":"]).returncode:
            pytest.skip("needs a user other than root, or user namespaces")
        program = [UNSHARE, "--user", *TURNOUT]
    (repository.project / ".git").chmod(0o555)
    repository.run("route", "developer", program=program)
    clean(repository)
    assert receipts(repository, program=program) == 1


def test_a_log_that_was_moved_away_gets_no_more_records(repository):
    router = three_days(repository)
    moved = repository.audit.rename(repository.root / "moved")
    before = contents(moved)
    router.route("developer")
    assert (contents(moved), receipts(repository)) == (before, 4)


def test_the_loss_of_the_spare_too_is_noticed(repository):
    dispatch(repository, 1)
    clean(repository)
    shutil.rmtree(repository.project / ".git/turnout")
    dispatch(repository, 1)
    assert kinds(repository) == ["truncation"]


def test_the_spare_does_not_hide_an_edit(repository):
    dispatch(repository, 3)
    day = repository.segment()
    edited = day.read_text().replace("T-1", "X-1")
    day.unlink()
    day.write_text(edited)
    assert kinds(repository) == ["invalid_hmac"]


@pytest.mark.parametrize("has_git", [False, True])
def test_a_retired_log_makes_way_for_a_new_one(request, ready, has_git):
    router = three_days(request.getfixturevalue("repository") if has_git else ready)
    ready.run("audit", "retire", "../old")
    for taken in ("../old", ".sdd/audit/old"):
        router.route("developer")
        ready.run("audit", "retire", taken, code=2)
    assert (receipts(ready), receipts(ready, "../old")) == (2, 3)
    assert ready.run("audit", "verify", "../old").stderr == ""  # it still has its anchor


def test_a_spare_of_an_earlier_release_still_brings_its_logs_back(repository):
    use_sample_key(repository)
    shutil.copytree(DATA / "frozen/audit-spare-1", repository.project / ".git/turnout/spare/.sdd/audit")
    assert (receipts(repository), len(repository.receipts())) == (3, 1)
