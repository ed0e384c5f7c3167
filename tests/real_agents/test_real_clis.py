import pytest

from support.mock_provider import ANSWER, TRAP
from support.real_cli import ELEMENTS, run_isolated

pytestmark = pytest.mark.agents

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


def classes(run):
    return [attempt["class"] for attempt in run["result"]["attempts"]]


@pytest.mark.parametrize("cli", ELEMENTS)
@pytest.mark.parametrize(("scenario", "answer"), [("edit", ANSWER), ("ok_trap", TRAP)], ids=["edit", "talks_of_429"])
def test_a_success_is_the_answer_whatever_it_says(tmp_path, cli, scenario, answer):
    run = run_isolated(tmp_path, cli, scenario)
    assert (run["exit_code"], classes(run), run["result"]["answer"]) == (0, ["ok"], answer)
    assert run["edited"] == (scenario == "edit")


@pytest.mark.parametrize("cli", ELEMENTS)
def test_too_long_a_prompt_does_not_fail_over(tmp_path, cli):
    run = run_isolated(tmp_path, cli, "prompt_too_long")
    assert (run["exit_code"], classes(run)) == (1, ["task_failed"])


@pytest.mark.parametrize("cli", ELEMENTS)
@pytest.mark.parametrize("scenario", OUTAGES)
def test_each_outage_is_named_and_survived(tmp_path, cli, scenario):
    expected = OUTAGES[scenario]
    fallback = "codex" if cli == "claude" else None
    run = run_isolated(tmp_path, cli, scenario, fallback=fallback, limits=limits(expected))
    assert (run["exit_code"], classes(run)) == (0, [expected, "ok"]), run["progress"]
    assert run["result"]["answer"] == (ANSWER if fallback else "done")
    assert run["verified"]
    assert not run["key_stored"]
    assert run["result"]["changed_files"] == ["edited.txt"] * (scenario == "midtask_quota")


def test_the_live_drill_finds_a_bad_key_that_path_cannot(tmp_path):
    run = run_isolated(tmp_path, "claude", "auth", fallback="codex", command=["doctor", "--failover-drill", "--live"])
    assert [(row["cause"], row["broken"]) for row in run["result"]["elements"]] == [("auth", True), (None, False)]
