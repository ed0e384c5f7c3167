"""The command and the library are two ways into one loop, so the same job ends the same way in each."""

import asyncio
import json
import signal
from dataclasses import asdict

import pytest

from support.site import QUOTA, Site, policy, until
from support.streams import DONE, INIT, OUT_OF_CREDIT, calls, echoes, ran, returns
from turnout import AsyncRouter, ConfigError, Router

WORKS = "echo >a.py\n" + echoes(INIT, *ran("./migrate"))
DENIED = [calls("d", "Bash", command="make"), {"type": "system", "subtype": "permission_denied", "tool_use_id": "d"}]
JOBS = {
    "ok": (WORKS + echoes(DONE), {}),
    "ok after a failover": (WORKS + echoes(OUT_OF_CREDIT) + "exit 1", {}),
    "dirty": (WORKS + echoes(OUT_OF_CREDIT) + "exit 1", {"on_dirty": "stop"}),
    "task_failed": ("echo 'Prompt is too long' >&2; exit 1", {}),
    "check_failed": (echoes(INIT, DONE), {"check": ["cat", "missing"], "permissions": "read"}),
    "ok with a schema": (echoes(INIT, DONE | {"result": "[1]"}), {"output_schema": {"type": "array"}}),
    "blocked": (echoes(INIT, *DENIED, returns("d", failed=True), DONE), {"instructions": "Be brief."}),
    "no_healthy_provider": (f"echo 'exit 127' >../bin/codex; echo \"{QUOTA}\" >&2; exit 1", {}),
}


def by_the_command(site, options):
    spelt = {"check": " ".join, "output_schema": json.dumps}
    flags = [f"--{name.replace('_', '-')}={spelt.get(name, str)(value)}" for name, value in options.items()]
    done = site.run("run", "developer", "The task", "--json", *flags, code=None)
    result = json.loads(done.stdout)
    result["attempts"] = [each | {"kind": each.pop("class")} for each in result["attempts"]]
    told = [line.split(" ", 2)[2] for line in done.stderr.splitlines() if line.startswith("turnout: 2")]
    return result | {"exit_code": done.returncode, "told": told}


def by_the_library(site, options, *, is_async):
    told, router = [], site.router()
    given = {"cwd": site.project, "on_progress": told.append, **options}
    run = AsyncRouter(router).run if is_async else router.run
    result = run("developer", "The task", **given)
    result = asyncio.run(result) if is_async else result
    return json.loads(json.dumps(asdict(result))) | {"ok": result.ok, "exit_code": result.exit_code, "told": told}


def comparable(site, result):
    """Without ids and times."""
    attempts = [each | {"receipt": "", "duration_seconds": 0, "class": ""} for each in result["attempts"]]
    error = result["error"] and result["error"].partition("until")[0]
    same = result | {"attempts": attempts, "error": error, "job_id": "", "retry_at": bool(result["retry_at"])}
    receipts = [each["chosen_index"] for each in site.receipts()]
    return same, receipts, [site.prompt_of(each) for each in site.launches()]


@pytest.mark.parametrize("job", JOBS)
def test_a_job_ends_alike_in_the_command_and_in_both_routers(tmp_path, monkeypatch, job):
    (script, options), endings = JOBS[job], []
    for way in ("command", "library", "async"):
        site = Site(tmp_path / way)
        site.write_policy()
        site.install("codex")
        site.install("claude", script=script)
        for name, value in site.env.items():
            monkeypatch.setenv(name, value)
        is_async = way == "async"
        result = by_the_command(site, options) if way == "command" else by_the_library(site, options, is_async=is_async)
        endings.append(comparable(site, result))
    assert endings[0] == endings[1] == endings[2]
    assert endings[0][0]["outcome"] == job.split()[0]


@pytest.mark.parametrize(("prompt", "timeout"), [("", None), (" \n", None), ("The task", 0)])
def test_both_refuse_the_same_requests(ready, prompt, timeout):
    ready.run("run", "developer", prompt, *([] if timeout is None else ["--timeout", timeout]), code=2)
    with pytest.raises(ConfigError):
        ready.router().run("developer", prompt, timeout=timeout)
    assert ready.receipts() == []


@pytest.mark.parametrize("began_with", ["a policy", "a table"])
@pytest.mark.parametrize("way", ["command", "library"])
def test_a_job_resumes_under_the_file_that_it_began_with(ready, began_with, way):
    review = ready.project / "review.yaml"
    review.write_text(json.dumps(policy({"developer": ["codex/gpt"]}, roles={"default": {"permissions": "read"}})))
    ready.write_policy(policy(roles={"default": {"permissions": "full"}}))
    ready.run("compile", "--config", review, "--out", "tables")
    (ready.project / "tables/routing-table.json").rename(table := ready.project / "review.json")
    router = Router.from_config(review) if began_with == "a policy" else Router.load(table)
    job = router.run("developer", "x", check=["cat", "../fixed"]).job_id
    ready.install("codex", script="echo >../fixed; echo done")
    assert ready.json("resume", job)["ok"] if way == "command" else ready.router().resume(job).ok
    assert ("claude" in ready.launches(), "read-only" in (ready.root / "codex.args").read_text()) == (False, True)


def test_a_resume_gets_no_more_than_the_job_began_with(ready):
    ready.write_policy(policy(roles={"default": {"permissions": "read"}}))
    job = ready.json("run", "developer", "x", "--check", "cat missing", code=1)["job_id"]
    ready.write_policy(policy(roles={"default": {"permissions": "full"}}))
    assert ready.run("resume", job, code=1).stderr.count("a resume gets no more") == 1
    assert "dontAsk" in (ready.root / "claude.args").read_text()


def test_a_job_that_is_stopped_as_dirty_stays_so_and_leaves_no_idle_receipt(ready):
    ready.install_failing("claude", QUOTA, before="echo >a.py")
    router = ready.router()
    assert router.run("developer", "x", task_id="T", on_dirty="stop").outcome == "dirty"
    assert router.run("developer", "x", task_id="T", resume=True).outcome == "dirty"
    assert (len(ready.receipts()), ready.launches()) == (1, ["claude"])
    assert router.resume("T").ok
    assert [each["details"]["attempt"] for each in ready.records("routing.attempt_outcome")] == [1, 2]


def test_a_roles_warning_is_printed_once(ready):
    ready.write_policy(policy({"developer": ["codex/gpt"]}, adapters={"codex": {"args": ["--add-dir", "/srv"]}}))
    command = ["run", "developer", "x", "--task-id", "T", "--resume", "--permissions", "edit", "--check", "cat missing"]
    assert [ready.run(*command, code=1).stderr.count("with these options") for _ in range(2)] == [1, 1]


def test_what_an_agent_says_after_a_signal_is_kept(ready):
    last_words = ready.script(ready.root / "last-words", echoes(returns("m", "migrated")))
    script = f"trap '{last_words}; exit 143' TERM\n{echoes(INIT, calls('m', 'Bash', command='./migrate'))}"
    ready.install("claude", script=f"{script}echo >../running; sleep 600 & wait")
    with ready.start("run", "developer", "x", "--task-id", "T", "--raw") as process:
        until((ready.root / "running").exists)
        process.send_signal(signal.SIGTERM)
        assert "migrated" in process.communicate(timeout=60)[0]
    assert "| migrated" in ready.run("show", "T").stdout
