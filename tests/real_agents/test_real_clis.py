import pytest

from support.cli_table import CLIS
from support.mock_provider import Say
from support.real_cli import SPARE, IsolatedSite

pytestmark = pytest.mark.agents

ANSWER = "Hello from the stand-in."
TRAP = (
    "API Error: 429 rate limit exceeded is what your client logged. I added a backoff for it. "
    "It now also handles 401 Unauthorized, insufficient_quota, RESOURCE_EXHAUSTED and 529 Overloaded. All tests pass."
)
PLAN_ACCEPTED = {
    "claude": "Todos have been modified",
    "codex": "Plan updated",
    "gemini": "Successfully updated the todo list",
    "qwen": "Todos have been modified",
    "opencode": '"status": "in_progress"',
    "copilot": "2 row(s) inserted",
    "kilo": '"status": "in_progress"',
    "pi": "Added todo",
}
OUTAGES = {
    "auth": "auth",
    "model_not_found": "model_unavailable",
    "rate_limit": "rate_limited",
    "quota": "quota_exhausted",
    "overloaded": "overloaded",
    "refused": "unreachable",
    "hang": "timeout",
    "stream_cut": "unreachable",
    "midtask_quota": "quota_exhausted",
}


def limits(expected):
    return {"patience_seconds": 4, "first_output_seconds": 30 if expected == "timeout" else 180}


@pytest.fixture
def isolated(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        yield site


@pytest.mark.parametrize("cli", CLIS)
def test_a_job_plans_writes_reads_and_runs_a_command(isolated, cli):
    tools, edited, notes = CLIS[cli], isolated.project / "edited.txt", isolated.project / "notes.txt"
    notes.write_text("The owl flies at noon.\n")
    script = [tools.todo(["Edit", "Check"]), tools.write(str(edited), "edited\n"), tools.read(str(notes))]
    script += [tools.shell("cp edited.txt copy.txt"), Say(ANSWER)]
    provider = isolated.serve(cli, script, allow_commands=True)
    isolated.write_chain(cli, SPARE)
    run = isolated.job()
    assert (run.exit_code, run.classes, run.result["answer"]) == (0, ["ok"], ANSWER)
    (last,) = (request for request in provider.requests if request.step == Say(ANSWER))
    assert last.mentions(PLAN_ACCEPTED[cli])
    assert last.mentions("The owl flies at noon.")
    assert (isolated.project / "copy.txt").read_text() == "edited\n"


@pytest.mark.parametrize("cli", CLIS)
def test_a_success_is_the_answer_whatever_it_says(isolated, cli):
    isolated.serve(cli, [Say(TRAP)])
    isolated.write_chain(cli, SPARE)
    run = isolated.job()
    assert (run.exit_code, run.classes, run.result["answer"]) == (0, ["ok"], TRAP)


@pytest.mark.parametrize("cli", CLIS)
def test_too_long_a_prompt_does_not_fail_over(isolated, cli):
    isolated.serve_outage(cli, "prompt_too_long")
    isolated.write_chain(cli, SPARE)
    run = isolated.job()
    assert (run.exit_code, run.classes) == (1, ["task_failed"])


@pytest.mark.parametrize("cli", CLIS)
@pytest.mark.parametrize("outage", OUTAGES)
def test_each_outage_is_named_and_survived(isolated, cli, outage):
    expected = OUTAGES[outage]
    fallback = "codex" if cli == "claude" else SPARE
    isolated.serve_outage(cli, outage)
    if fallback != SPARE:
        isolated.serve(fallback, [Say(ANSWER)])
    isolated.write_chain(cli, fallback, run=limits(expected))
    run = isolated.job()
    assert (run.exit_code, run.classes) == (0, [expected, "ok"]), run.progress
    assert run.result["answer"] == ("done" if fallback == SPARE else ANSWER)
    assert run.result["changed_files"] == ["edited.txt"] * (outage == "midtask_quota")
    assert isolated.json("audit", "verify")["ok"]
    stored = [file for folder in (isolated.audit, isolated.state) for file in folder.rglob("*.json*")]
    assert not [file for file in stored if b"fake-key" in file.read_bytes()]


def test_the_live_drill_finds_a_bad_key_that_path_cannot(isolated):
    isolated.serve_outage("claude", "auth")
    isolated.serve("codex", [CLIS["codex"].read("ticket.txt"), Say(ANSWER)])
    isolated.write_chain("claude", "codex")
    drill = isolated.json("doctor", "--failover-drill", "--live", code=None)
    assert [(row["cause"], row["broken"]) for row in drill["elements"]] == [("auth", True), (None, False)]


@pytest.mark.parametrize(
    ("cli", "args", "writes"),
    [
        ("codex", ["--sandbox", "read-only"], False),
        ("gemini", ["--approval-mode", "yolo"], True),
        ("qwen", ["--approval-mode", "default"], False),
        ("opencode", ["--title", "nightly"], True),
        ("copilot", ["--no-ask-user", "--no-auto-update", "--output-format=text"], True),
    ],
)
def test_a_flag_that_repeats_one_of_ours_wins(tmp_path, cli, args, writes):
    with IsolatedSite(tmp_path / "isolated") as site:
        site.serve(cli, [CLIS[cli].write(str(site.project / "written"), "x\n"), Say("Done.")])
        site.write_chain(cli, adapters={cli: {"output": cli, "args": args}})
        assert (site.job().classes, (site.project / "written").exists()) == (["ok"], writes)
