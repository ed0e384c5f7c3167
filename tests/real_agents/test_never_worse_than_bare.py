"""The bare CLI is the specification of a healthy run: what ends well without Turnout ends the same way with it.

Every script has a stretch that outlasts Turnout's patience and its wait for the first output. Both are scaled down
here. With TURNOUT_TEST_DEFAULT_DEADLINES=1 they stay at their defaults, and the stretch grows to match.
"""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import pytest

from support.cli_table import CLIS
from support.mock_provider import Branch, Call, Fail, Request, Say, Step, Tokens
from support.real_cli import PROMPT, SPARE, Finished, IsolatedSite
from support.site import until

pytestmark = pytest.mark.agents

if os.environ.get("TURNOUT_TEST_DEFAULT_DEADLINES"):
    DEADLINES, LONG = {}, 135
else:
    # On a busy machine a CLI can take 30 seconds to send its first request.
    DEADLINES, LONG = {"patience_seconds": 8, "first_output_seconds": 45}, 53

# The runs mostly wait, so they overlap. But a start takes a whole core, so only this many start at once.
STARTS = threading.Semaphore(max(1, os.cpu_count() // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))))

FINAL, INTERIM = Say("The job is finished."), Say("I will wait for that.")
SUBTASK, FINDING = "Look for the owl.", "The owl is in the barn."
SUMMARY = "So far we have counted to two thousand."
# Only the command's output holds these words, so a request that mentions them proves that it ran to its end.
WORK, WORK_DONE = "sh work.sh", "the work bore fruit"
WORK_SCRIPT = f"touch begun; sleep {LONG}; echo {WORK_DONE} | tee done.txt\n"
TOOL_TIMEOUT_MS = 600_000


@dataclass(frozen=True)
class Scenario:
    script: Sequence[Step]
    branch: Branch | None = None
    proof: str | None = None  # what the CLI must have told the model by the time that it gets the final answer
    seconds: int = LONG  # the least time for which the run must go on after its first request


@dataclass(frozen=True)
class Run:
    finished: Finished
    requests: list[Request]
    status: dict | None


def slow_stream(cli):
    return Scenario([replace(FINAL, seconds=LONG)])


def long_silent_tool(cli):
    if cli == "codex":
        # It returns to the model after 30 seconds at most, so the model has to ask again.
        wait = "until [ -s done.txt ]; do sleep 1; done; cat done.txt"
        commands = [WORK] + [wait] * (LONG // 30)
        calls = [Call("exec_command", {"cmd": command, "yield_time_ms": 30_000}) for command in commands]
    elif cli == "copilot":
        calls = [shell(cli, WORK, initial_wait=TOOL_TIMEOUT_MS // 1000)]
    else:
        calls = [shell(cli, WORK) if cli == "gemini" else shell(cli, WORK, timeout=TOOL_TIMEOUT_MS)]
    return Scenario([*calls, FINAL], proof=WORK_DONE)


def error_then_recovery(cli):
    # Codex says nothing of an overload that it outlasts, but it does complain of a cut stream.
    failure = Fail("stream_cut", times=1) if cli == "codex" else Fail("overloaded", times=1)
    return Scenario([failure, replace(FINAL, seconds=LONG)])


def background_command(cli):
    if cli == "claude":
        return Scenario([shell(cli, WORK, run_in_background=True), INTERIM, FINAL], proof="completed (exit code 0)")
    if cli == "copilot":
        return Scenario([shell(cli, WORK, mode="async"), INTERIM, FINAL], proof=WORK_DONE)
    if cli in ("opencode", "kilo", "pi"):
        return None
    # The others do not wait for it: they answer and exit while it runs.
    start = shell(cli, WORK, yield_time_ms=250) if cli == "codex" else shell(cli, WORK, is_background=True)
    check = shell(cli, "sh -c 'until [ -e begun ]; do sleep 1; done; echo it has beg\"\"un'")
    return Scenario([start, check, FINAL], proof="it has begun", seconds=0)


def monitor(cli):
    if cli != "claude":
        return None
    watch = Call("Monitor", {"command": WORK, "description": "Watch the work", "timeout_ms": TOOL_TIMEOUT_MS})
    # The last line and the end of the command may wake it once or twice.
    return Scenario([watch, INTERIM, FINAL, FINAL], proof=WORK_DONE)


def subagent(cli):
    if cli == "pi":
        return None
    task, finding = {"description": "Look", "prompt": SUBTASK}, Say(FINDING, seconds=LONG)
    in_background = task | {"subagent_type": "general-purpose", "run_in_background": True}
    script, own_script = {
        "claude": ([Call("Agent", in_background), INTERIM], [finding]),
        "codex": (
            # Its tool for waiting needs the subagent's id, which a script cannot know. So the model thinks meanwhile.
            [
                Call("multi_agent_v1.spawn_agent", {"message": SUBTASK}),
                replace(shell(cli, "true"), seconds=LONG + 8),
            ],
            [finding],
        ),
        "gemini": (
            [Call("invoke_agent", {"agent_name": "generalist", "prompt": SUBTASK})],
            [Call("complete_task", {"result": {"response": FINDING}}, seconds=LONG)],
        ),
        "qwen": ([Call("agent", in_background), INTERIM], [finding]),
        "opencode": ([Call("task", task | {"subagent_type": "general"})], [Fail("overloaded", times=2), finding]),
        "copilot": (
            [Call("task", task | {"agent_type": "general-purpose", "name": "look", "mode": "background"}), INTERIM],
            [Fail("overloaded", times=2), replace(finding, text=f"{FINDING}\n")],  # Bare, it prints this too.
        ),
        "kilo": ([Call("task", task | {"subagent_type": "general", "background": True}), INTERIM], [finding]),
    }[cli]
    branch = Branch(lambda request: request.mentions(SUBTASK) and not request.mentions(PROMPT), own_script)
    return Scenario([*script, FINAL], branch, proof=FINDING)


def compaction(cli):
    if cli == "gemini":
        return None  # It shortens a conversation only between prompts, and a job has one prompt.
    asks, summary = {
        "claude": ("detailed summary of the conversation", f"<summary>{SUMMARY}</summary>"),
        "codex": ("compaction_trigger", SUMMARY),
        "qwen": ("produce the <state_snapshot> XML", f"<state_snapshot>{SUMMARY}</state_snapshot>"),
        "opencode": ("Here is the conversation so far", SUMMARY),
        "copilot": ("detailed summary of the conversation so far", SUMMARY),
        "kilo": ("Here is the conversation so far", SUMMARY),
        "pi": ("context summarization assistant", SUMMARY),
    }[cli]
    fills_the_window = replace(shell(cli, "seq 2002"), tokens=Tokens(input=900_000 if cli == "qwen" else 985_000))
    script = [shell(cli, "seq 2000"), shell(cli, "seq 2001"), fills_the_window, FINAL]
    if cli == "copilot":  # It waits for a summary only once the provider has refused the conversation.
        script[2] = Fail("prompt_too_long", times=1)
    return Scenario(script, Branch(lambda request: request.mentions(asks), [Say(summary, seconds=LONG)]), proof=SUMMARY)


SCENARIOS = [slow_stream, long_silent_tool, error_then_recovery, subagent, compaction, monitor, background_command]


def shell(cli, command, **options):
    call = CLIS[cli].shell(command)
    return replace(call, input=call.input | options)


def play(folder, cli, scenario, *, bare):
    with IsolatedSite(folder) as site, ThreadPoolExecutor(1) as background:
        (site.project / "work.sh").write_text(WORK_SCRIPT)
        provider = site.serve(cli, scenario.script, *filter(None, [scenario.branch]), allow_commands=True)
        site.write_chain(cli, SPARE, run=DEADLINES)
        if cli == "kilo" and DEADLINES:  # on a busy machine, its start alone can outlast the scaled-down wait
            site.write_chain(cli, SPARE, run=DEADLINES | {"first_output_seconds": 120})
        with STARTS:
            running = background.submit(site.bare, cli) if bare else background.submit(site.job)
            until(lambda: running.done() or any(request.step for request in provider.requests), seconds=120)
        finished = running.result()
        return Run(finished, provider.requests, None if bare else site.json("status"))


def check_that_it_took_place(scenario, run):
    scripted = [request for request in run.requests if request.step]
    played = [request.step for request in scripted]
    for step in [*scenario.script, *(scenario.branch.script if scenario.branch else [])]:
        assert played.count(step) >= getattr(step, "times", 1), f"never reached: {step}"
    assert run.finished.ended_at - scripted[0].at >= scenario.seconds
    if scenario.proof:
        assert any(request.mentions(scenario.proof) for request in scripted if request.step == FINAL)


@pytest.mark.parametrize("cli", CLIS)
def test_what_ends_well_bare_ends_the_same_under_turnout(tmp_path, subtests, cli):
    scenarios = {build.__name__: scenario for build in SCENARIOS if (scenario := build(cli))}
    with ThreadPoolExecutor(2 * len(scenarios)) as pool:
        runs = {
            (name, way): pool.submit(play, tmp_path / name / way, cli, scenario, bare=way == "bare")
            for name, scenario in scenarios.items()
            for way in ("bare", "turnout")
        }
    for name, scenario in scenarios.items():
        with subtests.test(name):
            bare, job = runs[name, "bare"].result(), runs[name, "turnout"].result()
            assert bare.finished.exit_code == 0, bare.finished.progress
            check_that_it_took_place(scenario, bare)
            # Some CLIs also print what the model said on the way.
            bare_answer = bare.finished.stdout.rstrip().splitlines()[-1]
            assert bare_answer == FINAL.text

            assert (job.finished.exit_code, job.finished.classes) == (0, ["ok"]), job.finished.progress
            assert job.finished.result["answer"] == bare_answer
            assert [element["state"] for element in job.status["elements"]] == ["up", "up"]
            check_that_it_took_place(scenario, job)
