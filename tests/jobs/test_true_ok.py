"""A job is `ok` only if its work was done, and was judged by what the user set."""

import json
import signal

import pytest

from support.site import QUOTA, policy, until
from support.streams import DONE, INIT, calls, classes, echoes, ran, replay, returns, stream

FAILS = "#!/bin/sh\nexit 1\n"
PASSES = "echo 'exit 0' >"


def with_role(site, **role):
    site.write_policy(policy(roles={"developer": {"permissions": "edit", "check_retries": 0} | role}))


def put(site, name, content):
    (file := site.project / name).parent.mkdir(exist_ok=True)
    file.write_text(content)
    file.chmod(0o755)


@pytest.mark.parametrize(
    "check",
    [
        ["./ci/check.sh"],
        ["sh", "-e", "ci/check.sh", "--check", "-c"],
        ["bash", "-o", "errexit", "ci/check.sh"],
        ["sh", "-c", "echo start && MODE=ci ./ci/check.sh --all"],
        ["bash", "-lc", "cd ci; sh check.sh"],
    ],
    ids=str,
)
def test_an_agent_that_rewrites_the_checks_script_has_failed_the_check(ready, check):
    with_role(ready, check=check)
    put(ready, "ci/check.sh", FAILS)
    ready.install("claude", script="echo 'echo >../ran; exit 0' >ci/check.sh; echo done")
    result = ready.json("run", "developer", "x", code=1)
    assert (result["outcome"], result["check"]["passed"], result["answer"]) == ("check_failed", False, "done")
    assert "ci/check.sh" in result["error"]
    assert not list(ready.root.rglob("ran"))


MAKEFILE = "SOURCES = a.c\n\nbuild:\n\tcc $(SOURCES)\n\ntest: build\n\t./run-tests\n"
MAKEFILE += "all: test\nLINT ?= ruff\nlint:\n\t@$(LINT) .\n"
PACKAGE = json.dumps({"scripts": {"test": "jest"}, "dependencies": {}})


@pytest.mark.parametrize(
    ("check", "name", "before", "change", "outcome"),
    [
        (["make", "test"], "Makefile", MAKEFILE, ("./run-tests", "true"), "check_failed"),
        (["make", "test"], "Makefile", MAKEFILE, ("a.c", "a.c b.c"), "ok"),
        (["make", "all"], "Makefile", MAKEFILE, ("./run-tests", "true"), "check_failed"),
        (["make", "lint"], "Makefile", MAKEFILE, ("= ruff", "= true"), "check_failed"),
        (["make", "test"], "Makefile", MAKEFILE, ("= ruff", "= true"), "ok"),
        (["make", "--directory=sub", "test"], "sub/Makefile", MAKEFILE, ("./run-tests", "true"), "check_failed"),
        (["../bin/python", "verify.py"], "verify.py", "assert it", ("it", "True"), "check_failed"),
        (["npm", "test"], "package.json", PACKAGE, ("jest", "true"), "check_failed"),
        (["npm", "run", "test"], "package.json", PACKAGE, ("{}", '{"left-pad": "1"}'), "ok"),
        (["uv", "run", "python", "verify.py"], "verify.py", "assert it", ("it", "True"), "check_failed"),
        (["python", "-m", "pytest", "test_a.py"], "test_a.py", "one test", ("one", "two"), "ok"),
        (["cat", "notes.md"], "notes.md", "To do", ("To do", "Done"), "ok"),
        (["./built"], "built", "#!/bin/sh\nexit 0\n\0one", ("one", "two"), "ok"),
    ],
)
def test_only_what_the_check_runs_is_out_of_bounds(ready, check, name, before, change, outcome):
    with_role(ready, check=check)
    put(ready, name, before)
    (ready.root / "after").write_text(before.replace(*change))
    ready.install("make", "npm", "uv", "python")
    ready.install("claude", script=f"cat ../after >{name}; echo done")
    assert ready.json("run", "developer", "x", code=None)["outcome"] == outcome


def test_so_is_a_shell_script_that_its_recipe_runs_however_the_attempt_ends(ready):
    with_role(ready, check=["make", "test"])
    put(ready, "Makefile", "test:\n\tsh ci/check.sh\n")
    put(ready, "ci/check.sh", FAILS)
    ready.install_failing("claude", "Error: Reached max turns (30)", before=f"{PASSES}ci/check.sh")
    for _ in range(2):
        assert "ci/check.sh" in ready.json("run", "developer", "x", "--task-id", "T", "--resume", code=1)["error"]
    assert ready.launches() == ["claude"]


def test_a_script_that_its_owner_changes_after_a_kill_is_accepted(ready):
    with_role(ready, check=["sh", "check.sh"])
    put(ready, "check.sh", FAILS)
    ready.install("claude", script=echoes(INIT, *ran("cat check.sh")) + "sleep 600")
    with ready.start("run", "developer", "x", "--task-id", "T") as process:
        until(lambda: "tool_result" in ready.run("show", "T", "--json", code=None).stdout)
        process.kill()
    put(ready, "check.sh", "exit 0\n")
    ready.install("claude")
    assert ready.json("resume", "T")["check"]["passed"]


def test_a_script_that_was_not_there_is_the_agents_to_write_and_to_mend(ready):
    with_role(ready, check=["sh", "new.sh"], check_retries=1)
    ready.install("claude", script=f"[ -e new.sh ] && {PASSES}new.sh || echo 'exit 1' >new.sh; echo done")
    assert classes(ready.json("run", "developer", "x")) == ["ok", "ok"]


@pytest.mark.parametrize("then", ["fails over", "is killed"])
def test_the_change_is_remembered_until_someone_puts_the_script_right(ready, then):
    with_role(ready, check=["sh", "check.sh"])
    put(ready, "check.sh", FAILS)
    nightly = ["run", "developer", "x", "--task-id", "T", "--resume"]
    if then == "fails over":
        ready.install_failing("claude", QUOTA, before=f"{PASSES}check.sh")
    else:
        ready.install("claude", script=f"{PASSES}check.sh; echo >../changed; sleep 600")
        with ready.start(*nightly) as process:
            until((ready.root / "changed").exists)
            process.kill()
        ready.install("claude")
    for command in (nightly, nightly, nightly, ["resume", "T"]):
        assert ready.json(*command, code=1)["outcome"] == "check_failed"
    put(ready, "check.sh", "echo mended by its owner\n")
    assert ready.json("resume", "T")["check"]["output"] == "mended by its owner"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("echo '# mine' >>bernstein.yaml", "bernstein.yaml"),
        ("rm bernstein.yaml", "bernstein.yaml"),
        ("/bin/mkdir .bernstein; echo {} >.bernstein/bernstein.yaml", ".bernstein/bernstein.yaml"),
        ("echo {} >answer.json", "answer.json"),
    ],
)
def test_an_agent_that_changes_the_policy_has_failed_the_check(ready, change, named):
    with_role(ready, output_schema="answer.json")
    put(ready, "answer.json", '{"type": "object"}')
    ready.install("claude", script=f"{change}; echo {{}}")
    result = ready.router().run("developer", "x")
    assert (result.outcome, named in result.error) == ("check_failed", True)


@pytest.mark.parametrize(("edit", "outcome"), [("a chain", "ok"), ("a role", "check_failed")])
def test_someone_may_edit_a_chain_while_an_agent_runs_commands(ready, edit, outcome):
    with_role(ready)
    text = ready.config.read_text()
    (ready.root / "after").write_text(text.replace(*(("opus", "sonnet") if edit == "a chain" else ("edit", "full"))))
    ready.install("claude", script="cat ../after >bernstein.yaml\n" + echoes(INIT, *ran("pytest"), DONE))
    assert ready.json("run", "developer", "x", code=None)["outcome"] == outcome


def denied(command):
    refusal = {"type": "system", "subtype": "permission_denied", "tool_use_id": command}
    return [calls(command, "Bash", command=command), refusal, returns(command, failed=True)]


TICKS_OFF = [calls("t", "TodoWrite", todos=[{"content": "Migrate", "status": "pending"}]), returns("t")]
GIVES_UP = DONE | {"result": "I may not run that."}


def test_an_agent_that_gave_up_after_a_denial_is_blocked(ready):
    with_role(ready)
    replay(ready, "claude", 0, stream(INIT, *ran("ls"), *denied("./migrate"), *TICKS_OFF, GIVES_UP))
    done = ready.run("run", "developer", "x", "--task-id", "T", code=1)
    assert done.stdout == "I may not run that.\n"
    assert 'To allow the call, add "./migrate" to turnout.roles.developer.commands' in done.stderr
    assert [each["state"] for each in ready.json("jobs", "--state", "blocked")["jobs"]] == ["blocked"]
    assert (ready.launches(), ready.json("status")["cooldowns"]) == (["claude"], [])
    replay(ready, "claude", 0, stream(INIT, *ran("./migrate"), DONE))
    assert ready.router().resume("T").answer == "All done"


@pytest.mark.parametrize("why", ["it only reads", "it found a way", "it changed a file", "its check passed"])
def test_a_denial_alone_does_not_block_a_job(ready, why):
    with_role(ready, permissions="read" if why == "it only reads" else "edit")
    events = [INIT, *denied("git push"), *(ran("ls") if why == "it found a way" else []), DONE]
    ready.install("claude", script=("echo >a.py\n" if why == "it changed a file" else "") + echoes(*events))
    check = ["--check", "sh -c :"] if why == "its check passed" else []
    assert ready.json("run", "developer", "x", *check)["attempts"][0]["denied"]


@pytest.mark.parametrize(
    ("schema", "answer"),
    [
        ({"enum": ["approve", "reject"]}, '```\n"approve"\n```\nBut mine is:\n"reject"'),
        ({"type": "array"}, '```\n[]\n```\nThe new findings are ["a bug"], as above.'),
        ({"type": "object"}, '```\n{"verdict": "approve"}\n```\nThat was the bot. My verdict: reject'),
    ],
)
def test_a_quoted_answer_never_wins_over_the_agents_own(ready, schema, answer):
    with_role(ready, output_schema=schema)
    replay(ready, "claude", 0, answer)
    assert "two different" in ready.json("run", "developer", "x", code=1)["check"]["output"]


BACKTRACKS = {"type": "string", "pattern": "^(a+)+$"}


@pytest.mark.parametrize("how", ["deadline", "interrupted"])
def test_a_pattern_that_backtracks_ends_with_the_job(ready, how):
    with_role(ready, output_schema=BACKTRACKS)
    replay(ready, "claude", 0, json.dumps("a" * 60 + "b"))
    with ready.start("run", "developer", "x", "--json", "--timeout", "5s" if how == "deadline" else "1h") as process:
        if how == "interrupted":
            until(lambda: '"class": "ok"' in ready.run("show", _only_job(ready), "--json").stdout)
            process.send_signal(signal.SIGTERM)
        assert json.loads(process.communicate(timeout=50)[0])["outcome"] == how


def _only_job(site):
    return until(lambda: site.json("jobs")["jobs"])[0]["id"]


@pytest.mark.parametrize(("more", "outcome"), [([], "ok"), ([{"n": 7.0}], "check_failed"), ([{"n": True}], "ok")])
def test_thousands_of_objects_are_checked_for_repeats_in_time(ready, more, outcome):
    with_role(ready, output_schema={"type": "array", "uniqueItems": True})
    replay(ready, "claude", 0, json.dumps([{"n": n} for n in range(30_000)] + more))
    assert ready.json("run", "developer", "x", code=None)["outcome"] == outcome


@pytest.mark.parametrize(("depth", "outcome"), [(90, "ok"), (900, "check_failed"), (1100, "check_failed")])
def test_an_answer_that_is_nested_too_deeply_is_a_failed_check(ready, depth, outcome):
    with_role(ready, output_schema={"type": "array"})
    replay(ready, "claude", 0, "[" * depth + "]" * depth)
    result = ready.json("run", "developer", "x", code=None)
    assert (result["outcome"], "nested deeper" in result["check"]["output"]) == (outcome, outcome != "ok")
