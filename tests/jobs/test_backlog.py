"""A list of tasks that is run more than once, and a job that is watched and stopped while it runs."""

import asyncio
import json
import shutil
import signal
import time

import pytest

from support.site import QUOTA, TURNOUT, is_alive, policy, until
from support.streams import DONE, INIT, echoes, says
from turnout import AsyncRouter

XARGS = shutil.which("xargs")
HANGS = "echo $$ >../pid; exec sleep 600"


def agents_pid(site):
    return int(until(lambda: (site.root / "pid").exists() and (site.root / "pid").read_text()))


def test_a_second_pass_over_a_list_starts_only_the_unfinished_tasks(ready):
    agent = """read -r task; echo $task >>../started
        case $task in *[24]) [ -e ../mended ] || { echo Prompt is too long >&2; exit 1; };; esac; echo $task is done"""
    ready.script(ready.bin / "claude", agent)
    each = ["-P3", "-I{}", *TURNOUT, "run", "developer", "Fix-{}", "--task-id", "T-{}", "--once"]
    ready.run(*each, program=[XARGS], stdin="1\n2\n3\n4\n", code=123)
    (ready.root / "started").unlink()
    (ready.root / "mended").touch()
    answers = ready.run(*each, program=[XARGS], stdin="1\n2\n3\n4\n").stdout
    assert sorted((ready.root / "started").read_text().split()) == ["Fix-2", "Fix-4"]
    assert sorted(answers.splitlines()) == [f"Fix-{number} is done" for number in (1, 2, 3, 4)]


def test_a_finished_task_gives_its_stored_result_and_no_receipt(ready):
    ready.install("claude", script="""echo >made; echo '{"verdict": "pass"}'""")
    router, task = ready.router(), {"task_id": "T", "once": True, "output_schema": {"type": "object"}}
    first = router.run("developer", "Judge", **task)
    ready.install("claude", script="""echo '{"verdict": "another turn"}'""")
    router.resume("T", "And now?")
    again = router.run("developer", "Judge", **task)
    assert (again.ok, again.attempts, again.job_id, len(ready.receipts())) == (True, (), first.job_id, 2)
    assert (again.answer, again.output, again.all_changed_files) == (first.answer, {"verdict": "pass"}, ("made",))


@pytest.mark.parametrize(
    "other", [["Other", "--task-id=T"], ["Same", "--task-id=U"], ["Same", "--task-id=T", "--cwd=sub"]]
)
def test_another_id_prompt_or_folder_is_another_task(ready, other):
    (ready.project / "sub").mkdir()
    for arguments in (["Same", "--task-id=T"], other, ["Same", "--task-id=T"], other):
        ready.run("run", "developer", *arguments, "--once")
    assert ready.run("run", "developer", *other, "--once", "--raw").stdout == "done\n"
    assert ready.launches() == ["claude"] * 2


@pytest.mark.parametrize(
    ("answer", "loss"),
    [
        ("a finding, " * 20_000, ""),
        ("a finding, " * 400_000, "too long to store"),
        ("sk-ant-" + "a1B2" * 9, "a secret"),
    ],
    ids=["long", "huge", "secret"],
)
def test_a_stored_answer_is_whole_or_says_what_it_lacks(ready, answer, loss):
    (ready.root / "answer").write_text(answer)
    ready.install("claude", script="cat ../answer")
    first, again = (ready.run("run", "developer", "Audit", "--task-id=T", "--once") for _ in range(2))
    assert (again.stdout == first.stdout, len(again.stderr.splitlines())) == (not loss, 1 + bool(loss))
    assert loss in again.stderr


def test_a_finished_tasks_folder_may_be_gone(ready):
    (folder := ready.project / "worktree").mkdir()
    task = ["run", "developer", "Work", "--cwd", folder, "--once", "--task-id"]
    ready.run(*task, "T")
    folder.rmdir()
    assert ready.run(*task, "T").stdout == "done\n"
    assert "does not exist" in ready.run(*task, "U", code=2).stderr
    assert "is empty" in ready.run("run", "developer", "Work", "--cwd", "", code=2).stderr


def test_once_starts_nothing_if_it_cannot_know(ready):
    task = ["run", "developer", "Pay", "--once"]
    assert "--once needs --task-id" in ready.run(*task, code=2).stderr
    ready.run(*task, "--task-id=T")
    for file in (ready.state / "jobs").glob("*.sqlite*"):
        file.write_bytes(b"no database" * 100)
    assert "Cannot use the job records" in ready.run(*task, "--task-id=T", code=2).stderr
    ready.write_policy(policy(jobs={"keep_days": 0}))
    assert "keep_days" in ready.run(*task, "--task-id=T", code=2).stderr
    assert ready.launches() == ["claude"]


def test_cwd_is_the_agents_folder_under_the_callers_policy(ready):
    (ready.root / "elsewhere").mkdir()
    ready.install("claude", script="echo >made; pwd")
    result = ready.json("run", "developer", "hello", "--cwd", "../elsewhere")
    assert (result["answer"], result["all_changed_files"]) == (str(ready.root / "elsewhere"), ["made"])
    assert "does not exist" in ready.run("run", "developer", "hello", "--cwd", "nowhere", code=2).stderr


def test_the_morning_after_lists_an_older_job_that_was_resumed_in_the_night(ready):
    ready.run("run", "developer", "Work", "--task-id=resumed")
    ready.run("run", "developer", "Work", "--task-id=idle")
    evening = time.time()
    ready.run("resume", "resumed", "Go on")
    assert [each["task_id"] for each in ready.router().jobs(since=evening)["jobs"]] == ["resumed"]


def test_stop_ends_the_agent_and_leaves_a_job_to_resume(ready):
    ready.install("claude", script=HANGS)
    with ready.start("run", "developer", "hello", "--task-id", "T") as job:
        pid = agents_pid(ready)
        assert "Stopped job" in ready.run("stop", "T").stdout
        assert (is_alive(pid), job.wait(60)) == (False, 128 + signal.SIGTERM)
    ready.install("claude")
    ready.run("resume", "T")
    assert ready.json("stop", "T") | {"id": ""} == {"ok": True, "id": "", "state": "ok", "was_running": False}
    assert ready.launches() == ["claude"] * 2
    assert "has no job" in ready.run("stop", "U", code=2).stderr


def test_a_request_to_stop_dies_with_its_run(ready):
    ready.install("claude", script=HANGS)
    with ready.start("run", "developer", "hello", "--task-id", "T") as job:
        agents_pid(ready)
        job.send_signal(signal.SIGSTOP)
        with ready.start("stop", "T") as stop:
            until(lambda: any(each.stat().st_size for each in (ready.state / "jobs").glob("*.lock")))
            job.kill()
            assert stop.wait(60) == 0
    ready.install("claude")
    ready.run("resume", "T")


def test_stop_ends_one_waiting_job_of_a_process_and_no_other(ready):
    router = AsyncRouter(ready.router())
    for name in ("claude", "codex"):
        router.router.hold(name, seconds=3600, reason="incident")

    async def two_jobs():
        jobs = [asyncio.create_task(router.run("developer", "hello", task_id=name, wait=7200)) for name in "AB"]
        await asyncio.to_thread(until, lambda: len(router.router.jobs(state="waiting")["jobs"]) == 2)
        assert await router.stop("A")
        await router.release("codex")
        return [each.outcome for each in await asyncio.gather(*jobs)]

    assert asyncio.run(two_jobs()) == ["interrupted", "ok"]


def test_follow_tells_each_thing_once_and_while_it_happens(ready):
    call = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "make \x1b[2Jall"}}
    works = echoes(INIT, says("I will build it."), {"type": "assistant", "message": {"content": [call]}})
    ready.install_failing("claude", QUOTA, before=f"{works}\necho $$ >../pid; until [ -e ../go ]; do sleep 0.05; done")
    with ready.start("run", "developer", "Build it", "--task-id", "T"):
        agents_pid(ready)
        with ready.start("show", "T", "--follow") as follow, ready.start("show", "T", "-f", "--json") as at_the_end:
            so_far = []
            while not so_far or "tool: Bash make" not in so_far[-1]:
                so_far.append(follow.stdout.readline())
                assert so_far[-1]
            (ready.root / "go").touch()
            told = "".join(so_far) + follow.stdout.read()
            assert json.load(at_the_end.stdout)["state"] == "ok"
    marks = ["Build it", "said: I will build it.", "tool: Bash", "ended: quota_exhausted", "2, codex", "Finished."]
    assert [told.count(each) for each in marks] == [1] * len(marks)
    assert sorted(marks, key=told.index) == marks
    assert (follow.returncode, "\x1b" in told) == (0, False)


def test_jobs_shows_what_each_did_so_that_an_idle_ok_stands_out(ready):
    ready.git("init")
    ready.git("commit", "--allow-empty", "-m", "First")
    denied = [
        {"type": "assistant", "message": {"content": [{"type": "tool_use", "id": "1", "name": "Bash", "input": {}}]}},
        {"type": "system", "subtype": "permission_denied", "tool_use_id": "1"},
        {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "1", "is_error": True}]}},
    ]
    commit = "echo >a; echo >b; git add a b; git -c user.name=t -c user.email=t@example.invalid commit -qm Two"
    for script in (f"{commit}\n{echoes(INIT, *denied, says('Done'), DONE)}", "echo done"):
        ready.install("claude", script=script)
        ready.run("run", "developer", "hello")
    listed = [(each["files_changed"], each["commits"], each["denials"]) for each in ready.json("jobs")["jobs"]]
    assert listed == [(0, 0, 0), (2, 1, 1)]
    _, idle, busy, *_ = ready.run("jobs").stdout.splitlines()
    assert (" nothing " in idle, " 2 files, 1 commit, 1 denied " in busy) == (True, True)


@pytest.mark.parametrize(("later", "launches"), [(["--check="], 1), ([], 0)])
def test_a_later_turn_finishes_a_task_only_if_it_was_checked(ready, later, launches):
    task = ["run", "developer", "Fix", "--task-id=T", "--once", "--check=cat ../mended"]
    ready.run(*task, code=1)
    (ready.root / "mended").touch()
    ready.run("resume", "T", "Why did it fail?", *later)
    before = len(ready.launches())
    ready.run(*task)
    assert len(ready.launches()) - before == launches


def test_once_goes_on_with_an_unfinished_later_turn(ready):
    task = ["run", "developer", "Fix", "--task-id=T", "--once"]
    ready.install_failing("claude", QUOTA)
    ready.uninstall("codex")
    first = ready.json(*task, code=75)
    ready.run("resume", "T", "And mind the tests.", code=75)
    ready.install("codex")
    assert ready.json(*task)["job_id"] == first["job_id"]
    assert "And mind the tests." in ready.prompt_of("codex")
