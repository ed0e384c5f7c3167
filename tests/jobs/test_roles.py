"""What a run does with its role: the check, the schema, the options and the denials."""

import asyncio
import json
import signal

import pytest

from support.site import QUOTA, is_alive, policy, until
from support.streams import DONE, INIT, classes, echoes, replay, stream
from turnout import AsyncRouter, ConfigError

SCHEMA = {"type": "object", "required": ["verdict"], "properties": {"verdict": {"enum": ["pass", "fail"]}}}
NEEDS_FIXED = ["sh", "-c", '[ -e fixed ] || { echo "test_x failed: $API_KEY"; exit 3; }']
MENDS_WHEN_TOLD = 'case $(cat ../claude.prompt) in *"test_x failed"*) echo >fixed;; esac; echo done'


def with_role(site, chain=("claude/opus", "codex/gpt"), **role):
    content = policy({"developer": list(chain)}, adapters={"acme": {"args": []}})
    content["turnout"]["roles"] = {"developer": role}
    site.write_policy(content)


def test_the_agent_is_shown_a_failed_check_and_goes_on(ready):
    with_role(ready, check=NEEDS_FIXED)
    ready.install("claude", script=MENDS_WHEN_TOLD)
    result = ready.json("run", "developer", "hello", env={"API_KEY": "a-secret-value"})
    assert (classes(result), result["check"]["passed"], len(ready.receipts())) == (["ok", "ok"], True, 2)
    assert "> test_x failed: [redacted]" in ready.prompt_of("claude")


@pytest.mark.parametrize(("retries", "launches"), [({}, 2), ({"check_retries": 0}, 1), ({"check_retries": 2}, 3)])
def test_a_check_that_keeps_failing_fails_the_job_and_benches_nobody(ready, retries, launches):
    with_role(ready, check=NEEDS_FIXED, **retries)
    result = ready.json("run", "developer", "hello", code=1)
    assert (result["outcome"], result["answer"], result["check"]["exit_code"]) == ("check_failed", "done", 3)
    assert "test_x failed" in result["error"]
    assert ready.launches() == ["claude"] * launches
    assert ready.json("route", "developer")["adapter"] == "claude"


def test_the_failure_of_a_check_follows_the_job_to_its_fallback(ready):
    with_role(ready, check=NEEDS_FIXED)
    ready.install("claude", script=f'[ -e ../once ] && {{ echo "{QUOTA}" >&2; exit 1; }}; echo >../once; echo done')
    ready.install("codex", script="echo >fixed; echo done")
    assert classes(ready.json("run", "developer", "hello")) == ["ok", "quota_exhausted", "ok"]
    assert "test_x failed" in ready.prompt_of("codex")


def test_no_check_follows_a_failure(ready):
    with_role(ready, check=["sh", "-c", "echo >checked"])
    ready.install_failing("claude", "Prompt is too long")
    assert ready.json("run", "developer", "hello", code=1)["check"] is None
    assert not (ready.project / "checked").exists()


def test_a_check_that_cannot_start_has_failed(ready):
    result = ready.json("run", "developer", "hello", "--check", "no-such-program -x", code=1)
    assert "no-such-program did not start" in result["check"]["output"]
    assert ready.launches() == ["claude"]  # no agent could mend that


def test_a_check_of_the_project_is_found_from_a_subfolder(ready):
    with_role(ready, check=["./check.sh"])
    ready.script(ready.project / "check.sh", "exit 0")
    (ready.project / "part").mkdir()
    assert ready.json("run", "developer", "x", "--config", ready.config, cwd=ready.project / "part")["check"]["passed"]


@pytest.mark.parametrize(
    ("policy_in", "job_in"), [("project", "one"), ("one", "two"), ("one", "project"), ("one", "one"), ("one", "other")]
)
def test_a_check_comes_from_the_worktree_that_the_job_works_in(ready, policy_in, job_in):
    with_role(ready, check=["./check.sh"])
    ready.script(ready.project / "check.sh", 'echo "${0%/*}"')
    for command in ("init", "add .", "commit --message start", "worktree add ../one", "worktree add ../two"):
        ready.git(*command.split())
    (folder := ready.root / job_in / "part").mkdir(parents=True)
    result = ready.json("run", "developer", "x", "--config", ready.root / policy_in / ready.config.name, cwd=folder)
    assert result["check"]["output"] == str(ready.root / (policy_in if job_in == "other" else job_in))


@pytest.mark.parametrize("how", ["deadline", "interrupted"])
def test_a_check_ends_with_the_job(ready, how):
    with_role(ready, check=["sh", "-c", "echo $$ >pid; yes"])
    running = ready.start("run", "developer", "hello", "--json", "--timeout", "4s" if how == "deadline" else "1h")
    pid = int(until(lambda: (file := ready.project / "pid").exists() and file.read_text()))
    if how == "interrupted":
        running.send_signal(signal.SIGTERM)
    assert json.loads(running.communicate(timeout=60)[0])["outcome"] == how
    assert not is_alive(pid)


def test_the_option_replaces_the_check_and_uses_no_shell(ready):
    with_role(ready, check=NEEDS_FIXED)
    assert ready.json("run", "developer", "hello", "--check", "sh -c 'exit 0; x'")["check"]["command"][2] == "exit 0; x"
    assert ready.json("run", "developer", "hello", "--check", "")["check"] is None
    assert "no shell is used" in ready.run("run", "developer", "hello", "--check", "make a && make b", code=2).stderr


@pytest.mark.parametrize(
    "answer",
    [
        '{"verdict": "pass"}',
        'Here it is:\n```json\n{"verdict": "pass"}\n```\nAnything else?',
        'I looked at {x}.\n{"verdict": "pass"}',
        'My verdict: {"verdict": "pass"}.',
        'Here it is. {"verdict": "pass"}',
        'The fixture has:\n```json\n{"name": "shop"}\n```\nMy answer:\n{"verdict": "pass"}',
        '```json\n{\n  "verdict": "pass"\n}\n```\nSo {"verdict": "pass"} it is.',
        'The file has: {"a": ...}\n{"verdict": "pass"}',
        '```json\n{"verdict": "pass"}\n```\nI ran:\n```\n[ -e a ] && make\n```\n[1] is the source.',
    ],
)
def test_an_answer_that_fits_the_schema_is_given_as_json_alone(ready, answer):
    with_role(ready, ["acme/m"], output_schema=SCHEMA)
    replay(ready, "acme", 0, answer)
    result = ready.json("run", "developer", "hello")
    assert result["output"] == json.loads(result["answer"]) == {"verdict": "pass"}


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ('{"verdict": "maybe"}', "maybe"),
        ("Looks fine", "not JSON"),
        ('The fixture has:\n```json\n{"verdict": "fail"}\n```\nMy answer:\n{"verdict": "pass"}', "two different"),
        ('You asked for:\n```json\n{"verdict": "pass"}\n```\nI say {"verdict": "fail"}, as it is', "two different"),
        ('You asked for:\n```json\n{"verdict": "pass"}\n```\nI say {"verdict": "no",} for now', "two different"),
        ('{"verdict": "fail"}\n{"verdict": "pass"}', "two different"),
        ('{"verdict": "fail", "verdict": "pass"}', "two different"),
        ('{"verdict": NaN}', "not JSON"),
        ('{"verdict": "pass", "n": 1e999}', "not JSON"),
        ('It would be: {"verdict": "pass"} but I was denied access.', "not JSON"),
        ('{"verdict": "fail", "files": [\n{"verdict": "pass"}', "not JSON"),
        ('The fixture has:\n```\n{"verdict": "pass"}\n```\nMy answer:\n```\n{"verdict": "fail",}\n```', "not JSON"),
        ('The fixture has:\n```\n{"verdict": "pass"}\n```\nMy answer: {"verdict": "fail", "files": [', "not JSON"),
    ],
)
def test_an_answer_that_misses_the_schema_is_a_failed_check(ready, answer, problem):
    with_role(ready, ["acme/m"], output_schema="review.json")
    (ready.project / "review.json").write_text(json.dumps(SCHEMA))
    replay(ready, "acme", 0, answer)
    result = ready.json("run", "developer", "hello", code=1)
    assert (result["outcome"], result["output"], len(result["attempts"])) == ("check_failed", None, 2)
    assert problem in result["check"]["output"]
    assert all(part in ready.prompt_of("acme") for part in (f"> {answer.splitlines()[0]}", problem))


def test_a_bad_schema_is_refused_before_any_receipt(ready):
    for schema in ("missing.json", "{not json", '{"type": "nope"}'):
        ready.run("run", "developer", "hello", "--output-schema", schema, code=2)
    assert ready.receipts() == []


@pytest.mark.parametrize(("role", "asked"), [("read", "edit"), ("edit", "full"), (None, "full")])
def test_a_run_cannot_widen_its_role(ready, role, asked):
    with_role(ready, **({"permissions": role} if role else {}))
    assert "can only narrow" in ready.run("run", "developer", "hello", "--permissions", asked, code=2).stderr
    assert ready.launches() == []


def test_a_run_can_narrow_its_role_if_every_element_can_keep_that(ready):
    with_role(ready, ["codex/gpt"], permissions="full", instructions="Be brief.")
    ready.run("run", "developer", "hello", "--permissions", "read", "--instructions", "In French.")
    told = (ready.root / "codex.args").read_text() + ready.prompt_of("codex")
    assert all(each in told for each in ("read-only", "Be brief.", "In French."))
    with_role(ready, ["codex/gpt", "acme/m"])
    assert "acme" in ready.run("run", "developer", "hello", "--permissions", "read", code=2).stderr


def test_the_role_that_was_asked_for_applies_even_on_the_default_chain(ready):
    content = policy({"default": ["codex/gpt"]})
    ready.write_policy(content | {"turnout": {"roles": {"default": {"check": ["sh", "-c", "exit 1"]}, "docs": {}}}})
    ready.run("run", "docs", "hello")
    ready.run("run", "other", "hello", code=1)


@pytest.mark.parametrize(
    ("level", "tool", "given", "fix"),
    [
        ("edit", "Bash", {"command": "git commit -m x"}, 'add "git commit" to turnout.roles.developer.commands'),
        ("edit", "Bash", {"command": "git -C x log"}, 'add "git -C x log" to turnout.roles.developer.commands'),
        ("edit", "Bash", {"command": "ls | wc"}, "add each of its commands to turnout.roles.developer.commands"),
        ("read", "Write", {"file_path": "a.py"}, "set turnout.roles.developer.permissions to edit"),
    ],
)
def test_a_denied_call_is_shown_with_the_setting_that_would_allow_it(ready, level, tool, given, fix):
    with_role(ready, permissions=level)
    is_denied(ready, tool, given)
    done, (subject,) = ready.run("run", "developer", "hello", "--json", code=int(level != "read")), given.values()
    assert f"denied: {tool} {subject}. To allow it, {fix}" in done.stderr
    assert json.loads(done.stdout)["attempts"][0]["denied"] == [{"tool": tool, "subject": subject, "fix": fix}]
    assert subject.encode() not in ready.segment().read_bytes()


@pytest.mark.parametrize(
    ("tool", "given"),
    [("Bash", {"command": "cat .env"}), ("Bash", {"command": "git push"}), ("Write", {"file_path": ".env"})],
)
def test_a_call_that_meets_a_denial_is_not_blamed_on_the_permissions(ready, tool, given):
    with_role(ready, permissions="edit", deny=[".env"], args={"claude": ["--disallowedTools", "Bash(git push:*)"]})
    is_denied(ready, tool, given)
    assert "To allow it, remove the rule that denies it" in ready.run("run", "developer", "hello", code=1).stderr


def test_a_call_that_only_this_run_forbids_is_not_blamed_on_the_policy(ready):
    with_role(ready, permissions="edit")
    is_denied(ready, "Write", {"file_path": "a.py"})
    assert "start the job without --permissions read" in ready.run("run", "developer", "x", "--permissions=read").stderr
    assert "permissions to full" in ready.run("run", "developer", "x", "--permissions=edit", code=1).stderr


def is_denied(site, tool, given):
    call = {
        "type": "assistant",
        "message": {"content": [{"type": "tool_use", "id": "1", "name": tool, "input": given}]},
    }
    failed = {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "1", "is_error": True}]}}
    denial = {"type": "system", "subtype": "permission_denied", "tool_use_id": "1"}
    replay(site, "claude", 0, stream(INIT, call, denial, failed, DONE))


def test_python_has_the_same_options(ready):
    ready.install("claude", script=echoes(INIT, DONE | {"result": '{"verdict": "pass"}'}))
    options = {"permissions": "read", "instructions": "Review.", "check": ["sh", "-c", ":"], "output_schema": SCHEMA}
    router = ready.router()
    for result in (
        router.run("developer", "x", **options),
        asyncio.run(AsyncRouter(router).run("developer", "x", **options)),
    ):
        assert (result.output, result.check.passed) == ({"verdict": "pass"}, True)
    for mistake in ({"check": "make test"}, {"permissions": "all"}):
        with pytest.raises(ConfigError):
            router.run("developer", "hello", **mistake)


def with_roles(site, chains, **entries):
    entries = {"default": {"permissions": "edit", "commands": ["pytest"]}} | entries
    site.write_policy(policy({name: ["claude/opus"] for name in ("default", *chains)}, roles=entries))


READS = {"permissions": "read"}


@pytest.mark.parametrize("typed", ["reviwer", "Reviewer", "reveiwer", "review", "reviewers", "rewiever"])
def test_a_near_miss_of_a_role_is_refused_with_the_likely_name(ready, typed):
    with_roles(ready, [], reviewer=READS)
    assert 'Did you mean "reviewer"?' in ready.run("run", typed, "Go.", code=2).stderr
    with pytest.raises(ConfigError, match="reviewer"):
        ready.router().run(typed, "Go.")
    assert (ready.launches(), ready.receipts()) == ([], [])
    assert ready.json("route", typed)["adapter"] == "claude"


@pytest.mark.parametrize(
    ("chains", "entry"), [(["reviewer"], "reviwer"), ([], "reviwer"), (["reviwer"], "reviewer")], ids=str
)
def test_a_role_that_the_policy_misspells_is_refused(ready, chains, entry):
    with_roles(ready, chains, **{entry: READS})
    assert '"reviwer"' in ready.run("run", "reviewer", "Go.", code=2).stderr


def test_a_misspelt_default_does_not_leave_the_other_roles_unbound(ready):
    ready.write_policy(policy(roles={"defualt": READS}))
    assert '"defualt"' in ready.run("run", "developer", "Go.", code=2).stderr


@pytest.mark.parametrize("role", ["qa", "ux", "auditor", "devops", "security-reviewer", "writer", "tester2", "tester"])
def test_a_role_that_is_clearly_new_or_is_declared_runs(ready, role):
    with_roles(ready, ["developer", "tester", "tester2"], reviewer=READS, editor=READS, ui=READS, tester2={})
    ready.run("run", role, "Go.")
    assert "pytest" in ready.prompt_of("claude")


@pytest.mark.parametrize(
    ("default", "entry", "level", "commands"),
    [
        (READS, {"instructions": "Be brief."}, "read", []),
        ({"commands": ["pytest"]}, {}, "edit", ["pytest"]),
        ({"permissions": "full"}, {"commands": ["make"]}, "edit", ["make"]),
        ({"permissions": "full"}, {"commands": []}, "edit", []),
        (READS, {"commands": ["git diff"]}, "read", ["git diff"]),
        ({"commands": ["pytest"]}, {"permissions": "edit"}, "edit", []),
    ],
)
def test_an_entry_with_no_permissions_takes_those_of_default(ready, default, entry, level, commands):
    with_roles(ready, [], default=default, docs=entry)
    role = ready.router().table.role("docs")
    assert (role.level, list(role.commands)) == (level, commands)
    ready.run("run", "docs", "Go.")
    assert "dontAsk" in (ready.root / "claude.args").read_text()
