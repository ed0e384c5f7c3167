import json
import signal
import sys

import pytest

from support.site import BAD_KEY, DAEMON, QUOTA, TURNOUT, is_alive, policy, until
from support.streams import DONE, INIT, SAYS, classes, echoes, retry


def test_it_launches_what_the_receipt_names_and_prints_the_answer(ready):
    ready.install("claude", script=echoes(INIT, SAYS, DONE))
    assert ready.run("run", "developer", stdin="Fix `it`; $(rm x)\n").stdout == "All done\n"
    assert ready.prompt_of("claude") == "Fix `it`; $(rm x)\n"
    assert "--model opus --permission-mode acceptEdits" in (ready.root / "claude.args").read_text()
    receipt, outcome = ready.records()
    assert outcome["details"]["receipt_hmac"] == receipt["hmac"]
    assert (outcome["details"]["class"], outcome["details"]["reported_model"]) == ("ok", "claude-opus-5")
    assert json.loads(ready.run("run", "developer", "x", "--raw").stdout.splitlines()[0]) == INIT


def test_a_quota_fails_over_and_no_later_job_launches_that_provider(ready):
    ready.install_failing("claude", QUOTA)
    first = ready.run("run", "developer", "hello")
    assert "claude/opus failed (quota_exhausted)" in first.stderr
    assert ready.prompt_of("codex") == "hello"
    assert classes(ready.json("run", "developer", "hello")) == ["ok"]
    assert ready.launches() == ["claude", "codex", "codex"]
    assert ready.json("audit", "verify")["receipts"] == 3


def test_a_task_failure_ends_the_run_with_no_cooldown(ready):
    ready.install("claude", script="echo 'Prompt is too long'; exit 3")
    result = ready.json("run", "developer", "hello", code=1)
    assert [(each["class"], each["exit_code"]) for each in result["attempts"]] == [("task_failed", 3)]
    assert ready.json("route", "developer")["adapter"] == "claude"


@pytest.mark.parametrize("options", [[], ["--offline"]])
def test_when_all_fail_each_is_tried_once(ready, options):
    ready.install_failing("claude", QUOTA)
    ready.install_failing("codex", "ERROR: unexpected status 503")
    result = ready.json("run", "developer", "hello", *options, code=75)
    assert classes(result) == ["quota_exhausted", "overloaded"]
    assert result["retry_at"]
    assert ready.receipts()[-1]["chosen_index"] == -1


def test_attempts_are_bounded(ready):
    ready.write_policy(policy(run={"max_attempts": 1}))
    ready.install_failing("claude", QUOTA)
    assert ready.json("run", "developer", "hello", code=75)["outcome"] == "no_attempt_left"


@pytest.mark.parametrize(
    ("said", "limits", "expected"),
    [
        ([INIT, *[retry(401, "authentication_failed")] * 2], {"patience_seconds": 600}, "auth"),
        ([INIT, retry(529, "overloaded", delay=5)], {"patience_seconds": 0.3}, "overloaded"),
        ([INIT], {"first_output_seconds": 3}, "timeout"),
        ([INIT, SAYS], {"silence_seconds": 3}, "timeout"),
    ],
)
def test_it_does_not_wait_out_a_cli(ready, said, limits, expected):
    ready.write_policy(policy(run=limits))
    ready.install("claude", script=echoes(*said) + "sleep 600")
    assert classes(ready.json("run", "developer", "hello")) == [expected, "ok"]


def test_a_blip_does_not_throw_away_the_work(ready):
    ready.write_policy(policy(run={"patience_seconds": 2}))
    ready.install("claude", script=echoes(INIT, retry(529, "overloaded"), SAYS) + "sleep 3\n" + echoes(DONE))
    assert classes(ready.json("run", "developer", "hello")) == ["ok"]


def test_an_agent_that_has_recovered_and_is_streaming_is_left_alone(ready):
    streaming = {"type": "stream_event", "event": {"type": "message_start"}}
    ready.install(
        "claude", script=echoes(INIT, retry(401, "authentication_failed"), streaming) + "sleep 3\n" + echoes(DONE)
    )
    assert classes(ready.json("run", "developer", "hello")) == ["ok"]


@pytest.mark.parametrize(("then", "expected"), [("sleep 2; break", ["ok"]), ("sleep 0.1", ["overloaded", "ok"])])
def test_a_plain_text_cli_is_ended_only_while_its_complaints_keep_coming(ready, then, expected):
    ready.write_policy(
        policy({"developer": ["acme/a", "codex/b"]}, adapters={"acme": {"args": []}}, run={"patience_seconds": 1})
    )
    ready.install("acme", script=f"while :; do echo 'Error: 529 Overloaded, retrying' >&2; {then}; done; echo done")
    assert classes(ready.json("run", "developer", "hello")) == expected


def test_a_wrappers_banner_is_not_the_model_speaking(ready):
    ready.write_policy(policy(run={"first_output_seconds": 3}))
    ready.install("claude", script="echo Update available; sleep 0.2\n" + echoes(INIT) + "sleep 600")
    assert classes(ready.json("run", "developer", "hello")) == ["timeout", "ok"]


def test_a_stalled_reader_of_the_raw_stream_does_not_outlast_the_deadline(ready):
    ready.install("claude", script="yes chatter")
    with ready.start("run", "developer", "hello", "--raw", "--timeout", "1s") as running:
        assert running.wait(timeout=60) == 124


@pytest.mark.skipif(sys.platform != "linux", reason="strays are found through /proc")
def test_a_failed_agent_leaves_no_daemon_at_work_in_the_tree(ready):
    ready.install_failing("claude", QUOTA, before=DAEMON)
    ready.run("run", "developer", "hello")
    until(lambda: not is_alive(int((ready.project / "pid").read_text())))


def test_another_branch_is_a_changed_work_tree(ready):
    for command in (["init"], ["commit", "--allow-empty", "-m", "first"]):
        ready.git(*command)
    ready.install_failing("claude", QUOTA, before="git checkout -qb other")
    assert ready.json("run", "developer", "hello", "--on-dirty", "stop", code=76)["changed_files"] == [".git/HEAD"]


def test_the_whole_runs_deadline_benches_nobody(ready):
    ready.install("claude", script="sleep 600")
    ready.run("run", "developer", "hello", "--timeout", "0.5s", code=124)
    assert ready.json("route", "developer")["adapter"] == "claude"


@pytest.mark.parametrize("in_git", [True, False])
def test_the_next_agent_is_told_of_changed_files(ready, in_git):
    for name in ("edited.py", "deleted.py", "mine.py"):
        (ready.project / name).write_text("before")
    if in_git:
        ready.git("init")
    ready.install_failing("claude", QUOTA, before="echo after >edited.py; rm deleted.py; echo x >'new file'")
    with (ready.project / "run.log").open("w") as log:
        result = ready.json("run", "developer", "hello", stderr=log)
    assert result["changed_files"] == ["deleted.py", "edited.py", "new file"]
    assert ready.prompt_of("codex").startswith("hello")
    assert "- new file" in ready.prompt_of("codex")


def test_on_dirty_stop_keeps_the_work(ready):
    ready.install_failing("claude", QUOTA, before="echo half >work.py")
    assert "work.py" in ready.run("run", "developer", "hello", "--on-dirty", "stop", code=76).stderr
    assert (ready.project / "work.py").read_text() == "half\n"
    assert ready.launches() == ["claude"]


def test_wait_sleeps_until_the_earliest_return(ready):
    ready.report("claude/opus", "You've hit your usage limit. Try again in 2 days.")
    ready.run("hold", "codex", "--for", "1h", "--reason", "incident")
    assert "expected back" in ready.run("run", "developer", "hello", "--wait", "10m", code=75).stderr
    waiting = ready.start("run", "developer", "hello", "--wait", "2h")
    assert "waiting" in waiting.stderr.readline()
    ready.run("hold", "codex", "--for", "1s", "--reason", "almost over")
    assert waiting.communicate(timeout=60)[0] == "done\n"
    assert ready.launches() == ["codex"]


@pytest.mark.skipif(sys.platform != "linux", reason="strays are found through /proc")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_reaches_the_agent_and_leaves_no_orphan(ready, number):
    traps = "trap 'echo SIGINT >got; exit' INT; trap 'echo SIGTERM >got; exit' TERM"
    ready.install("claude", script=f'{traps}\n{DAEMON}; sleep 600 & echo "$$ $! $(cat pid)" >pids; wait')
    running = ready.start("run", "developer", "hello")
    pids = until(lambda: (file := ready.project / "pids").exists() and file.read_text().split())
    running.send_signal(number)
    running.communicate(timeout=60)
    until(lambda: not any(is_alive(int(pid)) for pid in pids))
    assert (ready.project / "got").read_text().strip() == ("SIGINT" if number == signal.SIGINT else "SIGTERM")
    assert running.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert ready.launches() == ["claude"]


def test_a_background_process_that_holds_the_pipes_does_not_hold_up_the_run(ready):
    ready.install("claude", script="sleep 600 & echo $!")
    pid = int(ready.run("run", "developer", "hello").stdout)
    until(lambda: not is_alive(pid))


def test_an_agent_may_print_more_than_would_fit_in_memory(ready):
    ready.install("claude", script="yes chatter | head -c 300000000; yes | tr -d '\\n' | head -c 50000000; echo END")
    limited = ["sh", "-c", 'ulimit -v 200000 2>&-; exec "$@"', "sh", *TURNOUT]
    result = ready.run("run", "developer", "x" * 100_000, program=limited)
    assert result.stdout.endswith("yEND\n")
    assert "only its end was kept" in result.stderr


def test_what_an_adapter_takes_from_a_variable_is_hidden_unless_it_is_a_path(ready):
    team = {"extends": "claude", "env": {"HEADER": "x-id ${BADGE}", "FOLDER": "${HOME}/team"}}
    ready.write_policy(policy({"developer": ["team/opus", "codex/gpt"]}, adapters={"team": team}))
    ready.install("claude", script=f'echo "{BAD_KEY}: $BADGE in $FOLDER" >&2; exit 1')
    attempts = ready.json("run", "developer", "hello", env={"BADGE": "open-sesame"})["attempts"]
    assert attempts[0]["message"].endswith(f"[redacted] in {ready.home}/team")


def test_no_key_is_stored(ready):
    key = "team-key-0123456789"
    team = {"extends": "claude", "env": {"ANTHROPIC_API_KEY": "${TEAM}"}, "args": ["--max-turns", "3"]}
    ready.write_policy(policy({"developer": ["team/opus", "codex/gpt"]}, adapters={"team": team}))
    ready.run("compile")
    ready.install("claude", script=f'echo "{BAD_KEY}: $ANTHROPIC_API_KEY." >&2; exit 1')
    result = ready.run("run", "developer", "hello", "--json", env={"TEAM": key})
    assert "[redacted]" in result.stderr
    assert (ready.root / "claude.args").read_text().endswith("--max-turns 3\n")
    assert key not in result.stdout + result.stderr
    assert key.encode() not in ready.stored_bytes()
    ready.run("release", "team")
    assert "TEAM, which is not set" in ready.run("run", "developer", "hello").stderr
    assert ready.json("route", "developer")["adapter"] == "team"


def test_a_declared_adapter_has_its_own_rules(ready):
    rules = [{"match": "wallet is empty", "class": "quota_exhausted", "scope": "model"}]
    acme = {"binary": "./acme.sh", "args": ["--model", "{model}"], "failures": rules}
    ready.write_policy(policy({"developer": ["acme/big", "acme/small"]}, adapters={"acme": acme}))
    ready.script(
        ready.project / "acme.sh",
        '[ "$2" = small ] && echo "Fixed the wallet is empty page" || echo "acme: wallet is empty"',
    )
    assert classes(ready.json("run", "developer", "hello")) == ["quota_exhausted", "ok"]


def test_there_must_be_a_prompt(ready):
    assert "no prompt" in ready.run("run", "developer", stdin=" \n", code=2).stderr
    assert ready.receipts() == []
