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


@pytest.mark.parametrize(
    ("prompt", "options"),
    [("", {}), (" \n", {}), ("x", {"timeout": 0}), ("x", {"wait": -1}), ("x", {"task_id": "T" * 1001})],
)
def test_both_refuse_the_same_requests(ready, prompt, options):
    ready.run("run", "developer", prompt, *(f"--{k.replace('_', '-')}={v}" for k, v in options.items()), code=2)
    with pytest.raises(ConfigError):
        ready.router().run("developer", prompt, **options)
    assert (ready.receipts(), ready.json("jobs")["jobs"]) == ([], [])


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


def begun_under_another_file(site, role):
    """A job that has failed its check, beside a usual policy that has no check and gives much more."""
    wide = {"permissions": "full", "args": {"claude": ["--add-dir", "/srv"]}}
    site.write_policy(policy(roles={"developer": wide}))
    other = site.project / "other.yaml"
    other.write_text(json.dumps(policy(roles={"developer": role | {"check": ["cat", "missing"]}})))
    return other, site.json("run", "developer", "x", "--task-id", "T", "--config", other, code=1)["job_id"]


WAYS_TO_RESUME = {
    "resume": lambda site: site.json("resume", "T", code=None),
    "resume --config": lambda site: site.json("resume", "T", "--config", site.config, code=None),
    "run --resume": lambda site: site.json("run", "developer", "x", "--task-id", "T", "--resume", code=None),
    "Router.resume": lambda site: asdict(site.router().resume("T")),
    "Router.run": lambda site: asdict(site.router().run("developer", "x", task_id="T", cwd=site.project, resume=True)),
}


@pytest.mark.parametrize("way", WAYS_TO_RESUME)
def test_no_way_in_moves_a_job_to_another_policy(ready, way):
    _, job = begun_under_another_file(ready, {"commands": ["pytest"]})
    result, args = WAYS_TO_RESUME[way](ready), (ready.root / "claude.args").read_text()
    assert (result["job_id"], result["outcome"]) == (job, "check_failed")
    assert ("pytest" in args, "/srv" in args) == (True, False)


@pytest.mark.parametrize("way", WAYS_TO_RESUME)
def test_a_policy_that_the_caller_names_can_narrow_a_resume(ready, way):
    begun_under_another_file(ready, {"permissions": "full"})
    ready.write_policy(policy(roles={"developer": {"permissions": "read"}}))
    WAYS_TO_RESUME[way](ready)
    assert ("dontAsk" in (ready.root / "claude.args").read_text()) == (way != "resume")


def test_a_job_whose_policy_is_gone_does_not_go_on_under_another(ready):
    other, job = begun_under_another_file(ready, {})
    other.unlink()
    assert "other.yaml, which is gone" in ready.run("resume", "T", code=2).stderr
    with pytest.raises(ConfigError, match="which is gone"):
        ready.router().resume("T")
    assert WAYS_TO_RESUME["run --resume"](ready)["job_id"] != job


def test_a_narrower_policy_counts_for_a_job_of_a_stale_table(ready):
    ready.write_policy(policy(roles={"developer": {"permissions": "full", "check": ["cat", "missing"]}}))
    ready.run("compile")
    Router.load(ready.table).run("developer", "x", task_id="T", cwd=ready.project)
    ready.write_policy(policy(roles={"developer": {"permissions": "read"}}))
    ready.run("resume", "T", code=1)
    assert "dontAsk" in (ready.root / "claude.args").read_text()


@pytest.mark.parametrize("began_with", ["the table", "another policy"])
@pytest.mark.parametrize(("permissions", "outcome"), [("edit", "ok"), ("full", "check_failed")])
def test_a_chain_may_be_changed_and_compiled_while_a_job_runs(ready, began_with, permissions, outcome):
    ready.write_policy(policy({"developer": ["claude/sonnet"]}, roles={"developer": {"permissions": permissions}}))
    ready.run("compile", "--out", "../next")
    ready.config.rename(ready.root / "next/policy")
    ready.write_policy(policy(roles={"developer": {"permissions": "edit"}}))
    ready.run("compile")
    (other := ready.root / "project/other.yaml").write_text(json.dumps(policy()))
    change = f"cat ../next/policy >bernstein.yaml; cat ../next/routing-table.json >{ready.table}\n"
    ready.install("claude", script=change + echoes(INIT, DONE))
    router = Router.load(ready.table) if began_with == "the table" else Router.from_config(other)
    assert router.run("developer", "x", cwd=ready.project).outcome == outcome


def test_a_signal_while_the_files_are_read_starts_no_agent(ready):
    ready.git("init")
    real = (ready.bin / "git").resolve()
    ready.uninstall("git")
    once = f'[ -e "{ready.root}/sent" ] || {{ echo >"{ready.root}/sent"; kill -TERM $PPID; }}'
    ready.script(ready.bin / "git", f'{once}\nexec "{real}" "$@"')
    ready.run("run", "developer", "x", code=143)
    assert (ready.receipts(), ready.launches()) == ([], [])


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
