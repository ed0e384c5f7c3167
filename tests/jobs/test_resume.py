"""A job goes on where it was, whatever stopped it."""

import asyncio
import json
import signal
import sys

import psutil
import pytest

from support.site import QUOTA, is_alive, policy, until
from support.streams import DONE, INIT, OUT_OF_CREDIT, THREAD, calls, classes, echoes, item, ran
from turnout import AsyncRouter, ConfigError
from turnout.base import guard

MIGRATES = "echo >a.py\n" + echoes(INIT, *ran("./migrate"))
SECRET_PROMPT = "the confidential prompt"


def usage(tokens):
    return {"usage": {"input_tokens": tokens, "output_tokens": tokens // 10}}


def running_job(site, script):
    site.install("claude", script=f"{script}\necho $$ >../pid; sleep 600")
    process = site.start("run", "developer", "The task", "--task-id", "T-1")
    until(lambda: (site.root / "pid").exists() and "./migrate" in site.run("show", "T-1").stdout)
    return process


def test_after_a_kill_another_cli_goes_on_with_a_new_receipt(ready):
    with running_job(ready, MIGRATES + echoes(calls("d", "Bash", command="./deploy"))) as process:
        until(lambda: "./deploy" in ready.run("show", "T-1").stdout)
        process.kill()
    assert ready.json("jobs")["jobs"][0]["state"] == "interrupted"
    ready.run("hold", "claude", "--for", "1h", "--reason", "incident")
    result = ready.json("resume", "T-1")
    assert (classes(result), result["all_changed_files"]) == (["ok"], None)
    for part in (
        "The task",
        "was interrupted",
        "./migrate  [exit code 0]",
        "./deploy  [cut off: result unknown]",
        "- a.py",
    ):
        assert part in ready.prompt_of("codex")
    assert [each["task_id"] for each in ready.receipts()] == ["T-1", "T-1"]
    assert [(each["id"], each["state"]) for each in ready.json("jobs")["jobs"]] == [(result["job_id"], "ok")]


@pytest.mark.skipif(sys.platform != "linux", reason="the next agent looks for the stray in /proc")
def test_what_a_dead_attempt_left_running_is_ended_first(ready):
    with running_job(ready, MIGRATES + "setsid sh -c 'trap \"\" TERM; echo $$ >../stray; sleep 600' &") as process:
        stray = int(until(lambda: (file := ready.root / "stray").exists() and file.read_text()))
        (its_guard,) = (each for each in psutil.Process(process.pid).children() if guard.__file__ in each.cmdline())
        its_guard.kill()
        process.kill()
    assert is_alive(stray)
    looks = f'case $(cat /proc/{stray}/stat 2>&-) in "" | *") "[ZX]*) echo gone;; *) echo alive;; esac'
    ready.install("claude", script=looks)
    done = ready.run("resume", "T-1")
    assert (done.stdout, "had left running" in done.stderr) == ("gone\n", True)


def test_after_exit_75_the_job_goes_on_in_its_folder_from_anywhere(ready):
    folder = ready.project / "part"
    folder.mkdir()
    ready.install("claude", script=MIGRATES + echoes(OUT_OF_CREDIT | usage(1000)) + "exit 1")
    ready.install_failing("codex", QUOTA)
    first = ready.run("run", "developer", "The task", "--json", "--config", ready.config, cwd=folder, code=75)
    job = json.loads(first.stdout)["job_id"]
    assert f"turnout resume {job}" in first.stderr
    ready.run("release", "codex")
    answer = echoes(THREAD, item("agent_message", text="Done"), {"type": "turn.completed", **usage(200)})
    ready.install("codex", script=f"echo >b.py\n{answer}")
    result = ready.json("resume", job, cwd=ready.home)
    assert (result["job_id"], result["all_changed_files"]) == (job, ["a.py", "b.py"])
    assert (folder / "b.py").exists()
    assert result["usage"].items() >= {"input_tokens": 1200, "output_tokens": 120, "cost_usd": None}.items()
    logged = [each["details"]["usage"]["input_tokens"] for each in ready.records("routing.attempt_outcome")]
    assert logged == [1000, None, 200]


def test_a_resume_keeps_the_jobs_options_and_has_a_deadline_of_its_own(ready):
    ready.install("claude", script="sleep 600")
    check = "sh -c '[ -e fixed ] || { echo not fixed; exit 1; }'"
    options = ["--task-id", "T-1", "--permissions", "read", "--check", check]
    ready.run("run", "developer", "The task", *options, "--timeout", "1s", code=124)
    ready.install("claude", script="sleep 1.1; echo done")
    assert ready.json("resume", "T-1", code=1)["outcome"] == "check_failed"
    assert "dontAsk" in (ready.root / "claude.args").read_text()
    ready.install("claude", script="echo >fixed; echo done")
    assert ready.json("resume", "T-1")["check"]["passed"]
    assert "> not fixed" in ready.prompt_of("claude")


def cut_off_in_its_check(site, how, answer="The report"):
    site.install("claude", script=f"echo {answer}")
    check = "sh -c '[ -e ../code ] && exit $(cat ../code); echo >../checking; sleep 600'"
    with site.start("run", "developer", "The task", "--task-id", "T-1", "--check", check) as process:
        until((site.root / "checking").exists)
        process.send_signal(how)
    site.install("claude", script="echo 0 >../code; echo Mended")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_that_was_stopped_in_its_check_needs_no_agent_to_finish(ready, how):
    cut_off_in_its_check(ready, how)
    (ready.root / "code").write_text("0")
    result = ready.json("resume", "T-1")
    assert (result["answer"], result["check"]["passed"], result["attempts"]) == ("The report", True, [])
    assert (ready.launches(), ready.json("show", "T-1")["answer"]) == (["claude"], "The report")


def test_if_that_check_then_fails_the_agent_is_shown_it(ready):
    cut_off_in_its_check(ready, signal.SIGTERM)
    (ready.root / "code").write_text("3")
    assert ready.json("resume", "T-1")["answer"] == "Mended"
    assert "exited with 3" in ready.prompt_of("claude")


def test_an_answer_with_a_secret_is_not_kept_for_that_but_asked_for_again(ready):
    cut_off_in_its_check(ready, signal.SIGTERM, answer="sk-" + "a1" * 12)
    assert b"a1" * 12 not in ready.stored_bytes()
    assert ready.json("resume", "T-1")["answer"] == "Mended"


def test_options_that_a_resume_adds_stay_with_the_job(ready):
    command = ["run", "developer", "The task", "--task-id", "T-1", "--resume"]
    ready.run(*command, "--check", "sh -c 'exit 2'", "--instructions", "Be brief.", code=1)
    ready.run(*command, "--check", "sh -c 'exit 3'", "--permissions", "read", code=1)
    assert ready.json("resume", "T-1", code=1)["check"]["exit_code"] == 3
    assert all(each in (ready.root / "claude.args").read_text() for each in ("dontAsk", "--append-system-prompt"))


def test_run_with_resume_starts_a_task_or_goes_on_with_it(ready):
    command = ["run", "developer", "The task", "--task-id", "T-1", "--resume"]
    ready.install_failing("claude", "Prompt is too long")
    hopeless = ready.json(*command, code=1)["job_id"]
    ready.install("claude")
    first = ready.json(*command, "--check", "sh -c '[ -e fixed ]'", code=1)["job_id"]
    assert first != hopeless
    (ready.project / "fixed").touch()
    assert ready.json(*command)["job_id"] == first
    assert ready.json(*command)["job_id"] != first
    assert "needs --task-id" in ready.run("run", "developer", "x", "--resume", code=2).stderr


def test_two_processes_never_run_one_job(ready):
    with running_job(ready, MIGRATES) as process:
        for command in (["resume", "T-1"], ["run", "developer", "The task", "--task-id", "T-1", "--resume"]):
            assert "still running" in ready.run(*command, code=2).stderr
        process.terminate()
    ready.install("claude", script="sleep 1; echo done")
    racers = [ready.start("resume", "T-1") for _ in range(4)]
    assert sorted(each.communicate(timeout=60)[0] for each in racers) == ["", "", "", "done\n"]


def test_a_job_that_cannot_go_on_says_why(ready):
    assert "nope" in ready.run("resume", "nope", code=2).stderr
    ready.run("run", "developer", "hello", "--task-id", "over")
    assert "is finished" in ready.run("resume", "over", code=2).stderr
    (folder := ready.root / "tree").mkdir()
    ready.install_failing("claude", "Prompt is too long")
    ready.run("run", "developer", "hello", "--task-id", "lost", "--config", ready.config, cwd=folder, code=1)
    folder.rmdir()
    assert f"its folder {folder} is gone" in ready.run("resume", "lost", code=2).stderr
    assert ready.json("jobs")["jobs"][0]["state"] == "task_failed"


def test_a_job_that_waits_says_so(ready):
    for adapter in ("claude", "codex"):
        ready.run("hold", adapter, "--for", "1h", "--reason", "incident")
    with ready.start("run", "developer", "hello", "--wait", "2h") as process:
        process.stderr.readline()
        assert ready.json("jobs")["jobs"][0]["state"] == "waiting"
        process.terminate()


def test_python_resumes_too(ready):
    router = ready.router()
    for name in ("claude", "codex"):
        ready.install(name, script="echo Odd; exit 1")
    first = router.run("developer", "hello", task_id="T-1")
    assert router.run("developer", "hello", task_id="T-1", resume=True).job_id == first.job_id
    assert router.resume(first.job_id[:6]).outcome == "task_failed"
    ready.install("claude")
    assert asyncio.run(AsyncRouter(router).resume("T-1")).ok
    with pytest.raises(ConfigError, match="is finished"):
        router.resume("T-1")


@pytest.mark.parametrize("keep_days", [0, 14])
def test_only_the_jobs_record_holds_its_prompt(ready, redis_server, keep_days):
    notify = [ready.script(ready.root / "notify", f"cat >>{ready.root}/notified")]
    ready.write_policy(policy(jobs={"keep_days": keep_days}, notify=notify, state={"timeout_seconds": 10}))
    ready.install("claude", script=echoes(INIT, *ran(f"echo {SECRET_PROMPT}"), OUT_OF_CREDIT) + "exit 1")
    env = {"TURNOUT_STATE_URL": redis_server.url, "TURNOUT_JOBS_DIR": str(ready.root / "records")}
    ready.run("run", "developer", SECRET_PROMPT, "--instructions", "confidential too", env=env)
    assert ready.prompt_of("codex").count(SECRET_PROMPT) == 2  # the brief needs no disk
    shared = b"".join(redis_server.client.get(key) for key in redis_server.client.scan_iter())
    notified = until(lambda: (file := ready.root / "notified").exists() and file.read_bytes())
    assert shared
    assert b"confidential" not in ready.stored_bytes() + shared + notified
    recorded = b"".join(file.read_bytes() for file in ready.root.glob("records/**/*") if file.is_file())
    assert (b"confidential" in recorded) == bool(keep_days)


def test_a_record_that_cannot_be_written_costs_a_warning(ready):
    ready.install("claude", script=echoes(INIT, DONE))
    done = ready.run("run", "developer", "hello", env={"TURNOUT_JOBS_DIR": str(ready.config / "below-a-file")})
    assert (done.stdout, done.stderr.count("The job goes on")) == ("All done\n", 1)


SESSION = "57b2c264-2686-40ac-a43f-44ee734e0502"


def claude_in_a_session(site, *events, then=""):
    """Like the real one, it keeps its session in a file."""
    folder = site.home / ".claude/projects/-project"
    keeps_it = f"/bin/mkdir -p {folder}; echo {{}} >>{folder}/{SESSION}.jsonl\n"
    site.install("claude", script=keeps_it + echoes(INIT | {"session_id": SESSION}, *events) + then)


def test_a_cli_that_comes_back_is_told_only_what_others_did_since(ready):
    claude_in_a_session(ready, *ran("./migrate"), OUT_OF_CREDIT | {"total_cost_usd": 1.5}, then="exit 1")
    limit = {"type": "turn.failed", "error": {"message": "Quota exceeded."}}
    ready.install("codex", script=echoes(THREAD, item("command_execution", command="./deploy", exit_code=0), limit))
    ready.run("run", "developer", "The task", "--task-id", "T-1", code=75)
    ready.run("release", "claude")
    claude_in_a_session(ready, DONE | {"total_cost_usd": 2.0})
    result = ready.json("resume", "T-1")
    (attempt,), told = result["attempts"], ready.prompt_of("claude")
    assert f"--resume {SESSION}" in (ready.root / "claude.args").read_text().replace("=", " ")
    assert (attempt["resumed"], attempt["session_id"]) == (True, SESSION)
    assert [part in told for part in ("./deploy", "./migrate", "The task")] == [True, False, False]
    assert (attempt["usage"]["cost_usd"], result["usage"]["cost_usd"]) == (0.5, 2.0)


def test_a_session_that_cannot_go_on_gives_way_to_a_brief_and_benches_nobody(ready):
    ready.write_policy(policy(run={"max_attempts": 1}))
    claude_in_a_session(ready, *ran("./migrate"), OUT_OF_CREDIT, then="exit 1")
    ready.run("run", "developer", "The task", "--task-id", "T-1", code=75)
    ready.run("release", "claude")
    ready.install("claude", script='case $* in *--resume*) echo "No conversation found" >&2; exit 1;; esac; echo done')
    attempts = ready.json("resume", "T-1")["attempts"]
    assert [(each["adapter"], each["resumed"]) for each in attempts] == [("claude", True), ("claude", False)]
    assert all(part in ready.prompt_of("claude") for part in ("The task", "./migrate"))
    assert ready.json("status")["cooldowns"] == []


def test_a_failed_check_is_shown_in_the_agents_own_session(ready):
    claude_in_a_session(ready, *ran("./migrate"), DONE)
    result = ready.json("run", "developer", "The task", "--check", "sh -c 'echo not yet; exit 1'", code=1)
    assert [each["resumed"] for each in result["attempts"]] == [False, True]
    assert [part in ready.prompt_of("claude") for part in ("> not yet", "./migrate")] == [True, False]


def test_run_with_resume_leaves_another_roles_job_alone(ready):
    ready.write_policy(policy({"developer": ["claude/opus"], "reviewer": ["codex/gpt"]}))
    options = ["--task-id", "T-1", "--resume"]
    failed = ready.json("run", "developer", "x", *options, "--check", "sh -c 'exit 1'", code=1)["job_id"]
    assert ready.json("run", "reviewer", "x", *options)["attempts"][0]["adapter"] == "codex"
    assert ready.json("run", "developer", "x", *options, code=1)["job_id"] == failed


def test_after_a_kill_a_session_is_reminded_of_its_commands_and_strict_remembers_them(ready):
    claude_in_a_session(ready, *ran("./migrate"), then="sleep 600")
    with ready.start("run", "developer", "The task", "--task-id", "T-1", "--on-dirty", "strict") as process:
        until(lambda: "tool_result" in ready.run("show", "T-1", "--json", code=None).stdout)
        process.kill()
    claude_in_a_session(ready, OUT_OF_CREDIT, then="exit 1")
    assert ready.json("resume", "T-1", code=76)["attempts"][0]["resumed"]
    assert "./migrate  [exit code 0]" in ready.prompt_of("claude")


@pytest.mark.parametrize("on_dirty", ["stop", "strict"])
def test_a_job_that_stopped_as_dirty_is_handed_over_only_when_it_is_resumed_by_name(ready, on_dirty):
    claude_in_a_session(ready, *ran("./migrate"), OUT_OF_CREDIT, then="echo >a.py; exit 1")
    nightly = ["run", "developer", "The task", "--task-id", "T-1", "--resume", "--on-dirty", on_dirty]
    for _ in range(2):
        assert "a.py" in ready.json(*nightly, code=76)["error"]
    assert ready.launches() == ["claude"]
    assert ready.json("resume", "T-1")["attempts"][0]["adapter"] == "codex"


@pytest.mark.parametrize(("on_dirty", "code"), [("strict", 76), ("stop", 0), ("handoff", 0)])
def test_after_a_kill_strict_keeps_a_command_from_another_agent(ready, on_dirty, code):
    claude_in_a_session(ready, *ran("./migrate"), then="sleep 600")
    with ready.start("run", "developer", "The task", "--task-id", "T-1", "--on-dirty", on_dirty) as process:
        until(lambda: "tool_result" in ready.run("show", "T-1", "--json", code=None).stdout)
        process.kill()
    ready.run("hold", "claude", "--for", "1h", "--reason", "incident")
    ready.run("resume", "T-1", code=code)
    assert ("codex" in ready.launches()) == (code == 0)


def test_a_resume_says_so_if_the_policy_has_changed_its_permissions(ready):
    ready.write_policy(policy(roles={"developer": {"permissions": "read"}}))
    ready.run("run", "developer", "x", "--task-id", "T-1", "--check", "sh -c 'exit 1'", code=1)
    ready.write_policy(policy(roles={"default": {"permissions": "full"}}))
    assert "from read to full" in ready.run("resume", "T-1", code=1).stderr
