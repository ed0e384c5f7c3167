"""A job gets further turns, and whoever takes one knows all that went before."""

import asyncio
import json
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from jobs.test_resume import SESSION, claude_in_a_session
from jobs.test_true_ok import denied
from support.job_records import SAMPLE_PROJECT
from support.site import DATA, policy, until
from support.streams import DONE, OUT_OF_CREDIT, THREAD, echoes, item, ran, says
from turnout import AsyncRouter, ConfigError
from turnout.records import database
from turnout.records.request import Source
from turnout.records.store import JobStore

KEY = "sk-" + "a1" * 12


def claude_answers(site, answer, *events, then="", **result):
    claude_in_a_session(site, *events, says(answer), DONE | {"result": answer, **result}, then=then)


def codex_answers(site, answer, *events, then=""):
    done = {"type": "turn.completed", "usage": {"input_tokens": 200, "output_tokens": 20}}
    site.install("codex", script=echoes(THREAD, *events, item("agent_message", text=answer), done) + then)


def hold(site, *adapters):
    for each in adapters:
        site.run("hold", each, "--for", "1h", "--reason", "incident")


def in_order(text, *parts):
    places = [text.index(each) for each in parts]
    return places == sorted(places)


def first_turn(site, *options, prompt="Plan the parser", **run):
    return site.json("run", "developer", prompt, "--task-id", "T", *options, **run)


@pytest.fixture
def planned(ready):
    claude_answers(ready, "The plan", *ran("./survey"), total_cost_usd=1.5)
    first_turn(ready)
    return ready


@pytest.mark.parametrize("prompt", ["Now add tests", "/review 12"])
def test_a_healthy_agent_gets_the_prompt_alone_in_its_own_session(planned, prompt):
    claude_answers(planned, "Tests added", total_cost_usd=2.0)
    result = planned.json("resume", "T", prompt)
    (attempt,) = result["attempts"]
    assert (result["answer"], attempt["resumed"], attempt["session_id"]) == ("Tests added", True, SESSION)
    assert planned.prompt_of("claude") == prompt
    assert (attempt["usage"]["cost_usd"], result["usage"]["cost_usd"]) == (0.5, 2.0)
    assert [each["task_id"] for each in planned.receipts()] == ["T", "T"]


def test_the_fallback_is_told_every_turn_and_the_primary_what_it_missed(planned):
    claude_in_a_session(planned, *ran("./begin"), OUT_OF_CREDIT, then="exit 1")
    codex_answers(planned, "Built it", item("command_execution", command="./build", exit_code=0))
    assert planned.json("resume", "T", "Build it")["answer"] == "Built it"
    told = planned.prompt_of("codex")
    assert told.startswith("Build it\n")
    assert in_order(told, "| Plan the parser", "./survey", "> The plan", "# Turn 2, now", "./begin")
    assert told.count("The plan\n") == 1
    codex_answers(planned, "Documented it")
    planned.run("resume", "T", "Document it")
    planned.run("release", "claude")
    claude_answers(planned, "Shipped")
    assert planned.json("resume", "T", "Ship it")["attempts"][0]["resumed"]
    told = planned.prompt_of("claude")
    assert in_order(told, "Ship it", "./build", "> Built it", "| Document it", "> Documented it")
    assert not any(seen in told for seen in ("Plan the parser", "The plan", "Build it", "./survey", "./begin"))
    planned.run("resume", "T", "Thanks")
    assert planned.prompt_of("claude") == "Thanks"


def test_a_lost_session_gives_way_to_a_brief_of_every_turn(planned):
    planned.install("claude", script='case $* in *--resume*) echo "No conversation found" >&2; exit 1;; esac; echo ok')
    assert [each["resumed"] for each in planned.json("resume", "T", "Build it")["attempts"]] == [True, False]
    assert in_order(planned.prompt_of("claude"), "Build it", "| Plan the parser", "> The plan")


def test_a_session_is_tried_again_if_a_new_one_refused_the_prompt_too(planned):
    blocked = DONE | {"num_turns": 0, "result": "A hook blocked the prompt"}
    claude_in_a_session(planned, blocked)
    planned.run("resume", "T", "Something forbidden", code=1)
    claude_answers(planned, "Built it")
    assert planned.json("resume", "T", "Build it")["attempts"][0]["resumed"]


def test_what_came_with_a_slash_command_is_told_again_as_no_model_may_have_read_it(planned):
    hold(planned, "claude")
    codex_answers(planned, "Built it")
    planned.run("resume", "T", "Build it")
    planned.run("release", "claude")
    claude_answers(planned, "Compacted")
    planned.run("resume", "T", "/compact")
    for prompt, is_told in (("Ship it", True), ("/compact", False), ("Thanks", False)):
        planned.run("resume", "T", prompt)
        told = planned.prompt_of("claude")
        assert (told.startswith(prompt), "> Built it" in told, "Compacted" in told) == (True, is_told, False)


def test_prompts_and_answers_outlast_the_output_of_tools(ready):
    spec, plan = ("".join(f"{word} {n} of many.\n" for n in range(1200)) for word in ("Rule", "Step"))
    noise = [each for n in range(60) for each in ran(f"./probe {n}", "noise " * 300)]
    (ready.root / "said").write_text(
        "".join(json.dumps(each) + "\n" for each in [*noise, says(plan), DONE | {"result": plan}])
    )
    claude_in_a_session(ready, then="cat ../said")
    first_turn(ready, prompt=spec)
    hold(ready, "claude")
    ready.run("resume", "T", "Build it")
    told = ready.prompt_of("codex")
    assert all(f"| Rule {n} of" in told and f"> Step {n} of" in told for n in range(1200))
    assert "./probe 0 " in told
    assert 0 < told.count("> ...") < 60


def test_with_handoff_files_the_fallback_gets_the_prompts_but_no_agents_words(ready):
    ready.write_policy(policy(run={"handoff": "files"}))
    claude_answers(ready, "The plan", *ran("./survey", "what it saw"), then="echo >plan.md")
    first_turn(ready)
    hold(ready, "claude")
    codex_answers(ready, "Built it", item("command_execution", command="./build", exit_code=0), then="echo >a.py")
    ready.run("resume", "T", "Build it")
    ready.run("release", "claude")
    ready.run("resume", "T", "Ship it")
    codex, claude = ready.prompt_of("codex"), ready.prompt_of("claude")
    assert in_order(codex, "Build it", "| Plan the parser", "- plan.md")
    assert in_order(claude, "Ship it", "| Build it", "- a.py")
    assert not any(each in codex + claude for each in ("The plan", "./survey", "what it saw", "Built it", "./build"))


def test_a_turn_that_finds_nobody_keeps_its_prompt(planned):
    hold(planned, "claude", "codex")
    assert planned.json("resume", "T", "Build it", code=75)["answer"] == ""
    assert planned.json("resume", "T", code=75)["answer"] == ""
    planned.run("release", "claude")
    claude_answers(planned, "Built it")
    assert planned.run("resume", "T").stdout == "Built it\n"
    assert planned.prompt_of("claude") == "Build it"
    assert [each["answer"] for each in planned.json("show", "T")["turns"]] == ["The plan", "Built it"]


def test_a_prompt_that_no_agent_got_is_told_with_the_next(planned):
    hold(planned, "claude", "codex")
    planned.run("resume", "T", "Build it", code=75)
    planned.run("release", "claude")
    planned.run("resume", "T", "In Rust")
    assert in_order(planned.prompt_of("claude"), "In Rust", "left unfinished", "| Build it")
    assert [each["state"] for each in planned.json("show", "T")["turns"]] == ["ok", "no_healthy_provider", "ok"]


@pytest.mark.parametrize("taker", ["claude", "codex"])
@pytest.mark.parametrize("prompt", [(), ("Stop there",)])
def test_a_killed_turn_goes_on_or_is_followed_by_another(planned, taker, prompt):
    claude_in_a_session(planned, *ran("./build"), then="sleep 600")
    with planned.start("resume", "T", "Build it") as process:
        until(lambda: "./build" in planned.run("show", "T").stdout)
        assert "still running" in planned.run("resume", "T", "Meanwhile", code=2).stderr
        process.send_signal(signal.SIGKILL)
    claude_answers(planned, "Done")
    hold(planned, *{"claude"} - {taker})
    planned.run("resume", "T", *prompt)
    told, turns = planned.prompt_of(taker), planned.json("show", "T")["turns"]
    assert told.startswith((*prompt, "Build it")[0])
    assert "It ran: ./build" in told
    assert ("Plan the parser" in told) == (taker == "codex")
    assert [each["state"] for each in turns] == ["ok", *["interrupted"] * len(prompt), "ok"]


def test_an_answer_that_awaited_its_check_is_not_taken_for_that_of_the_next_turn(ready):
    claude_answers(ready, "The plan")
    check = "sh -c '[ -e ../checking ] && exit 0; echo >../checking; sleep 600'"
    with ready.start("run", "developer", "Plan it", "--task-id", "T", "--check", check) as process:
        until((ready.root / "checking").exists)
        process.kill()
    hold(ready, "claude", "codex")
    ready.run("resume", "T", "Build it", code=75)
    ready.run("release", "codex")
    codex_answers(ready, "Built it")
    assert ready.json("resume", "T")["answer"] == "Built it"
    assert "Its answer:\n> The plan" in ready.prompt_of("codex")


def test_a_prompt_comes_as_for_run(planned):
    for arguments, stdin, prompt in [
        ([], "\ufeffFrom stdin", "From stdin"),
        (["-"], "After a dash", "After a dash"),
        (["Review this"], "The diff", "Review this\n\nThe diff"),
        (["--", "- a list"], "", "- a list"),
    ]:
        planned.run("resume", "T", *arguments, stdin=stdin)
        assert planned.prompt_of("claude") == prompt
    (file := planned.root / "next.md").write_text("From a file")
    with file.open() as stdin, planned.start("resume", "T", stdin=stdin) as process:
        assert (process.wait(), planned.prompt_of("claude")) == (0, "From a file")


def test_a_bad_prompt_leaves_the_job_as_it_was(planned):
    before = planned.json("show", "T")
    for arguments, error in [
        ([], "is finished"),
        ([" "], "no prompt"),
        (["-"], "no prompt"),
        (["Now", "add"], "Put quotes"),
        (["- a list"], "turnout resume JOB --"),
        (["caf\udce9"], "not UTF-8"),
        (["x", "--output-schema", "none.json"], "none.json"),
        (["x", "--permissions", "full"], "can only narrow"),
    ]:
        assert error in planned.run("resume", "T", *arguments, code=2).stderr
    with planned.start("resume", "T", stdin=subprocess.PIPE) as left_open:
        assert left_open.wait() == 2
    for prompt in ("", b"bytes"):
        with pytest.raises(ConfigError, match="prompt"):
            planned.router().resume("T", prompt=prompt)
    assert planned.json("show", "T") == before


def test_a_loop_that_reads_job_ids_keeps_its_stdin(ready):
    hold(ready, "claude", "codex")
    first_turn(ready, code=75)
    ready.run("release", "claude")
    (file := ready.root / "ids").write_text("T-2\nT-3\n")
    with file.open() as stdin, ready.start("resume", "T", stdin=stdin) as process:
        assert "stdin is left unread" in process.communicate()[1]
        assert (stdin.read(), ready.prompt_of("claude")) == ("T-2\nT-3\n", "Plan the parser")


def test_python_follows_up_too(planned):
    router = planned.router()
    assert router.resume("T", prompt="Build it").attempts[0].resumed
    result = asyncio.run(AsyncRouter(router).resume("T", "Test it", check=["sh", "-c", "exit 0"]))
    assert (result.ok, result.check.passed, planned.prompt_of("claude")) == (True, True, "Test it")
    assert [each["prompt"] for each in router.show("T")["turns"]] == ["Plan the parser", "Build it", "Test it"]


@pytest.mark.parametrize(("writes", "outcome"), [("", "blocked"), ("echo >b.py", "ok")])
def test_blocked_is_judged_by_what_this_turn_changed(ready, writes, outcome):
    claude_answers(ready, "Written", then="echo >a.py")
    first_turn(ready)
    claude_answers(ready, "I cannot push", *denied("git push"), then=writes)
    assert ready.json("resume", "T", "Push it", code=None)["outcome"] == outcome
    claude_answers(ready, "Very well")
    assert ready.json("resume", "T", "Never mind")["outcome"] == "ok"


def test_the_check_runs_after_every_turn_and_an_old_failure_is_only_news(ready):
    claude_answers(ready, "Done")
    first_turn(ready, "--check", "sh -c '[ -e fixed ] || { echo not fixed; exit 1; }'", code=1)
    claude_answers(ready, "Fixed", then="echo >fixed")
    assert ready.json("resume", "T", "Use a file")["check"]["passed"]
    told = ready.prompt_of("claude")
    assert in_order(told, "Use a file", "> not fixed")
    assert "mend it" not in told
    claude_answers(ready, "Tidied", then="rm -f fixed")
    result = ready.json("resume", "T", "Tidy up", code=1)
    assert (result["outcome"], len(result["attempts"])) == ("check_failed", 2)
    assert "mend it" in ready.prompt_of("claude")
    assert ready.json("resume", "T", "Explain", "--check", "")["check"] is None


def test_a_schema_holds_for_later_turns_until_it_is_changed_or_taken_back(ready):
    ready.install("claude", script="echo '{\"steps\": 2}'")
    first_turn(ready, "--output-schema", '{"required": ["steps"]}')
    assert ready.json("resume", "T", "Again")["output"] == {"steps": 2}
    (schema := ready.root / "other.json").write_text('{"required": ["files"]}')
    ready.run("resume", "T", "Which files?", "--output-schema", schema, code=1)
    schema.unlink()
    ready.run("resume", "T", code=1)
    ready.install("claude", script="echo In plain words")
    assert ready.json("resume", "T", "Explain", "--output-schema", "")["answer"] == "In plain words"
    assert "does not fit" not in ready.prompt_of("claude")


def test_only_a_new_prompt_that_asks_for_it_gets_more_permissions(ready):
    def may_edit(*arguments):
        ready.run("resume", "T", *arguments, code=None)
        return "NotebookEdit" in (ready.root / "claude.args").read_text()

    ready.write_policy(policy(roles={"developer": {"permissions": "edit"}}))
    first_turn(ready, "--permissions", "read", "--check", "sh -c 'exit 1'", code=1)
    assert not may_edit("--permissions", "edit")
    assert not may_edit("Think again")
    assert may_edit("Build it", "--permissions", "edit")
    assert may_edit()
    (other := ready.project / "other.yaml").write_text(json.dumps(policy(roles={"developer": {"permissions": "read"}})))
    assert not may_edit("Build more", "--permissions", "edit", "--config", other)


@pytest.mark.parametrize("on_dirty", ["stop", "strict"])
@pytest.mark.parametrize(("works", "code"), [(False, 0), (True, 76)])
def test_on_dirty_minds_only_unfinished_work(ready, on_dirty, works, code):
    claude_answers(ready, "Migrated", *ran("./migrate"), then="echo >a.py")
    first_turn(ready, "--on-dirty", on_dirty)
    claude_in_a_session(ready, *ran("./seed") * works, OUT_OF_CREDIT, then="echo >b.py;" * works + "exit 1")
    ready.run("resume", "T", "Seed it", code=code)
    assert ("codex" in ready.launches()) == (not works)


def test_each_turn_has_its_own_changes_and_the_job_has_them_all(ready):
    ready.git("init")
    claude_answers(ready, "Written", *ran("./write"), then="echo >a.py; echo >b.py")
    first_turn(ready)
    claude_answers(ready, "Moved", *ran("./move"), then="rm b.py; echo >c.py")
    assert ready.json("resume", "T", "Move b")["all_changed_files"] == ["a.py", "b.py", "c.py"]
    hold(ready, "claude")
    ready.run("resume", "T", "Look")
    assert "discarded" not in ready.prompt_of("codex")  # the agent itself removed b.py
    assert [each["changed_files"] for each in ready.json("show", "T")["turns"]] == [
        ["a.py", "b.py"],
        ["b.py", "c.py"],
        [],
    ]
    (ready.project / "c.py").unlink()
    ready.run("release", "claude")
    ready.run("resume", "T", "Try again")
    assert "Do not count on these:\n- c.py" in ready.prompt_of("claude")


def test_run_with_resume_does_not_pass_off_a_later_turn_as_its_own(planned):
    hold(planned, "claude", "codex")
    job = planned.json("resume", "T", "Build it", code=75)["job_id"]
    planned.run("release", "claude")
    again = planned.run("run", "developer", "Plan the parser", "--task-id", "T", "--resume")
    assert f"turnout resume {job}" in again.stderr
    assert planned.prompt_of("claude") == "Plan the parser"
    assert planned.json("show", job)["state"] == "no_healthy_provider"


def test_a_later_prompt_is_whole_for_agents_and_redacted_for_people(planned):
    planned.run("resume", "T", f"Use {KEY} and own-secret", env={"DB_PASSWORD": "own-secret"})
    hold(planned, "claude")
    done = planned.run("resume", "T", "Go on")
    assert f"| Use {KEY} and own-secret" in planned.prompt_of("codex")
    shown = [planned.run("show", "T", "--format", each).stdout for each in ("text", "json", "markdown", "html")]
    assert all("redacted" in each for each in shown)
    told = "".join([*shown, done.stderr, planned.run("jobs", "--json").stdout, json.dumps(planned.records())])
    assert not any(secret in told for secret in (KEY, "own-secret"))


def test_show_tells_the_turns_in_order_and_jobs_has_one_job(planned):
    claude_in_a_session(planned, OUT_OF_CREDIT | {"total_cost_usd": 1.75}, then="exit 1")
    codex_answers(planned, "Built it")
    planned.run("resume", "T", "Build <it>")
    for name in ("text", "markdown", "html"):
        page = planned.run("show", "T", "--format", name).stdout
        assert in_order(page, "Turn 1 of 2", "Plan the parser", "The plan", "Turn 2 of 2", "Build ", "Built it")
        assert ("<it>" in page) == (name != "html")
    job, (listed,) = planned.json("show", "T"), planned.json("jobs")["jobs"]
    assert (job["prompt"], job["answer"]) == ("Plan the parser", "Built it")
    assert [(each["attempts"], each["usage"]["cost_usd"]) for each in job["turns"]] == [([1], 1.5), ([2, 3], 0.25)]
    assert job["usage"] == listed["usage"]
    assert job["usage"].items() >= {"input_tokens": 200, "output_tokens": 20, "cost_usd": 1.75}.items()
    assert (listed["turns"], listed["attempts"], listed["title"]) == (2, 3, "Plan the parser")
    assert "codex/gpt-5.2 (turn 2, try 2)" in planned.run("jobs").stdout


def thawed(site, sample, task):
    """The id of a frozen job, which is moved to this project and meets the fallback."""
    shutil.copytree(DATA / "frozen" / sample, site.state / "jobs")
    job = JobStore(SAMPLE_PROJECT).read(task).id
    database.close()
    with closing(sqlite3.connect(site.state / "jobs" / database.FILE_NAME, isolation_level=None)) as connection:
        connection.execute("UPDATE parts SET body = replace(body, ?, ?)", (str(SAMPLE_PROJECT), str(site.project)))
    site.write_policy(policy({"developer": ["gemini/pro"]}))
    site.install("gemini", "make")
    return job


def test_a_frozen_job_of_format_1_gets_another_turn(site):
    job = thawed(site, "jobs-1", "currency")
    assert site.json("resume", job, "Add dollars")["usage"]["input_tokens"] == 50_000
    told = site.prompt_of("gemini")
    assert in_order(told, "Add dollars", "| Keep old orders in euros.", "migrate", "> Orders now have a currency.")
    assert [each["attempts"] for each in site.json("show", job)["turns"]] == [[1, 2], [3]]


def test_the_frozen_records_of_format_2_open_whole_and_go_on(site):
    job = thawed(site, "jobs-2", "refunds")
    turns = [
        (each["state"], each["prompt"], each["answer"], each["attempts"]) for each in site.json("show", job)["turns"]
    ]
    assert turns == [
        ("ok", "Plan refunds", "First the model, then the page.", [1]),
        ("no_healthy_provider", "Build the model", "", []),
        ("interrupted", "Build both", "", [2]),
    ]
    site.run("resume", job)
    told = site.prompt_of("gemini")
    assert in_order(told, "Build both", "| Plan refunds", "> First the model", "| Build the model", "./migrate")
    request = JobStore(SAMPLE_PROJECT).read("given").request
    assert request.source == Source(site.project, chain="claude/opus,codex/gpt-5.2")
    assert request.options.grant["role"] == {"permissions": "read"}
    database.close()
