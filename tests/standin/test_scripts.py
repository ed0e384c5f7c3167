"""`turnout-claude -p`, as scripts and loops use it."""

import json
import re
import signal
import subprocess
import sys

import pytest

from support.site import QUOTA, is_alive, policy, until
from support.stand_in import AS_A_STREAM, AS_JSON, STAND_IN, blocks_in, kinds, messages_in

ANSWER = "The file is in place."
SESSION = "11111111-2222-4333-8444-555555555555"


def test_claude_gets_the_callers_flags_and_its_output_passes(site, agents):
    flags = "--allowedTools Read Grep --append-system-prompt Hush --permission-mode=plan"
    done = agents.run("-p", "Look.", *flags.split(), "--model=haiku", "--session-id", SESSION, stdin="And this.")
    assert (done.stdout, done.stderr) == ("By Claude.\n", "A remark.\n")
    ours = f"--session-id {SESSION} --model haiku --output-format stream-json --verbose"
    assert (agents.args("claude"), site.prompt_of("claude")) == (f"-p {flags} {ours}", "Look.\nAnd this.")
    (job,) = agents.jobs()
    assert (job["task_id"], job["state"], job["attempts"][0]["model"]) == (SESSION, "ok", "haiku")
    assert [each["reason"] for each in site.receipts()] == ["primary_healthy"]
    assert site.json("audit", "verify")["ok"]


@pytest.mark.parametrize("output", [[], AS_JSON, [*AS_JSON, "--verbose"], AS_A_STREAM])
def test_nothing_of_a_failed_attempt_reaches_the_caller(agents, output):
    agents.claude("is spent in mid-turn")
    done = agents.run("-p", "Build it.", *output)
    assert ANSWER in done.stdout
    assert not re.search('hit your|rate_limit|overloaded|api_error"', done.stdout)
    assert done.stderr == ""


def test_a_failover_in_mid_turn_is_one_turn(agents):
    agents.claude("is spent in mid-turn")
    messages = messages_in(agents.run("-p", "Build it.", *AS_A_STREAM, "--session-id", SESSION).stdout)
    assert " ".join(kinds(messages)) == "init assistant user assistant assistant user assistant user assistant result"
    calls, results = blocks_in(messages, "tool_use"), blocks_in(messages, "tool_result")
    assert [(each["name"], each["input"].get("command")) for each in calls] == [
        ("Bash", "make"),
        ("Edit", None),
        ("Bash", "cat f.txt"),
    ]
    assert [each["id"] for each in calls] == [each["tool_use_id"] for each in results]
    assert {each.get("session_id", SESSION) for each in messages} == {SESSION}
    *_, said, result = messages
    assert (said["message"]["model"], result["result"], result["is_error"]) == ("gpt-5.5", ANSWER, False)
    assert (result["usage"]["input_tokens"], result["usage"]["output_tokens"]) == (10_007, 102)
    codex = result["modelUsage"]["gpt-5.5"]  # it reports no cost, and a loop that adds these up must not see it as free
    assert (codex["outputTokens"], codex["costUSD"] > 0) == (100, True)
    assert result["total_cost_usd"] == pytest.approx(0.25 + codex["costUSD"])


def test_verbose_json_is_one_list_of_the_messages(agents):
    agents.claude("recovers")
    printed = agents.run("-p", "Look.", *AS_JSON, "--verbose").stdout
    assert kinds(json.loads(printed)) == ["init", "api_retry", "assistant", "result"]


def test_a_retry_from_which_claude_recovers_is_shown_in_its_place(agents):
    agents.claude("recovers")
    printed = agents.run("-p", "Look.", *AS_A_STREAM).stdout
    assert kinds(messages_in(printed)) == ["init", "api_retry", "assistant", "result"]


def test_a_fallbacks_work_is_shown_while_it_happens(site, agents):
    agents.claude("is spent")
    agents.codex(pause_after=5)
    with site.start("-p", "Build it.", *AS_A_STREAM, "--include-partial-messages", program=STAND_IN) as process:
        early = []
        while not blocks_in(early, "tool_use"):
            early.append(json.loads(process.stdout.readline()))
        (site.root / "go").touch()
        assert messages_in(process.stdout.read())[-1]["result"] == ANSWER
    deltas = [each["event"].get("delta", {}).get("text") for each in early if each["type"] == "stream_event"]
    assert [*filter(None, deltas)] == [each["text"] for each in blocks_in(early, "text")] == ["I will create the file."]


def test_a_long_answer_of_a_plain_program_arrives_whole(site, agents):
    site.write_policy({"turnout": {"adapters": {"plain": {"args": [], "permissions": {"read": []}}}}})
    site.install("plain", script="yes word | head -n 50000")
    printed = agents.run("-p", "Talk.", *AS_A_STREAM, env={"TURNOUT_CHAIN": "plain/any"}).stdout
    init, said, result = messages_in(printed)
    assert said["message"]["content"][0]["text"] == result["result"] == "\n".join(["word"] * 50_000)
    assert (init["model"], init["cwd"]) == ("any", str(site.project))


def test_a_spent_chain_ends_as_claude_does_at_its_limit(site, agents):
    agents.claude("is spent")
    site.install_failing("codex", "ERROR: Quota exceeded. Check your plan and billing details.")
    said = r"You've hit your limit · resets \d+(:\d\d)?[ap]m \(UTC\)\n"
    assert re.fullmatch(said, agents.run("-p", "Look.", code=1).stdout)
    messages = messages_in(agents.run("-p", "Look.", *AS_A_STREAM, code=1).stdout)
    assert kinds(messages) == ["init", "rate_limit_event", "assistant", "result"]
    assert (messages[2]["error"], messages[3]["is_error"], messages[3]["api_error_status"]) == ("rate_limit", True, 429)
    assert site.launches() == ["claude", "codex"]


def test_with_no_fallback_claude_has_the_last_word(agents):
    agents.claude("is spent")
    done = agents.run("-p", "Look.", env={"TURNOUT_CHAIN": "claude/opus"}, code=1)
    assert done.stdout == done.stderr == f"{QUOTA}\n"


@pytest.mark.parametrize(
    ("complaint", "launches"),
    [
        ("--dangerously-skip-permissions cannot be used with root/sudo privileges for security reasons", ["claude"]),
        ("Error: Cannot find module './yoga.wasm'", ["claude", "codex"]),
    ],
)
def test_a_command_line_that_claude_refuses_goes_to_nobody_else(site, agents, complaint, launches):
    site.install_failing("claude", complaint)
    is_refused = launches == ["claude"]
    done = agents.run("-p", "Look.", "--dangerously-skip-permissions", code=int(is_refused))
    assert (site.launches(), complaint in done.stderr) == (launches, is_refused)


def test_a_key_in_the_callers_settings_benches_nobody_else(site, agents):
    agents.claude("is spent")
    agents.run("-p", "Look.", "--settings", '{"env": {"ANTHROPIC_API_KEY": "a-key-of-this-caller"}}')
    agents.claude("works")
    assert agents.run("-p", "Look.").stdout == "By Claude.\n"
    assert b"a-key-of-this-caller" not in site.stored_bytes()


@pytest.mark.parametrize(("limit", "code"), [(2, 1), (3, 0)])
def test_a_fallback_is_held_to_the_turn_limit(agents, limit, code):
    agents.claude("is spent")
    agents.codex(pause_after=8 if code else None)
    result = json.loads(agents.run("-p", "Build it.", *AS_JSON, "--max-turns", limit, code=code).stdout)
    assert (result["subtype"], result["num_turns"]) == ("error_max_turns" if code else "success", 3)


def test_a_second_account_gets_what_is_left_of_the_limits_and_the_firsts_denials(site, agents):
    agents.claude("is spent in mid-turn")
    site.write_policy({"turnout": {"adapters": {"other": {"extends": "claude", "env": {"CLAUDE_CONFIG_DIR": "~/b"}}}}})
    (site.home / ".claude").mkdir()
    (site.home / ".claude/settings.json").write_text('{"permissions": {"deny": ["Bash(git push *)"]}}')
    limits = ["--max-budget-usd", "1", "--max-turns", "5"]
    agents.run("-p", "Build it.", *limits, env={"TURNOUT_CHAIN": "claude/opus,other/opus"}, code=1)
    assert "--disallowedTools=Bash(git push *)" in agents.args("claude")
    assert "--max-budget-usd=0.750000 --max-turns=4" in agents.args("claude")


def test_an_answer_that_misses_the_schema_fails_as_claudes_does(site, agents):
    agents.claude("is spent")
    done = agents.run("-p", "Look.", *AS_JSON, "--json-schema", '{"type": "object"}', code=1)
    assert json.loads(done.stdout)["subtype"] == "error_max_structured_output_retries"


def test_claude_is_not_asked_again_for_a_schema_that_it_has_dealt_with(site, agents):
    assert agents.run("-p", "Look.", "--json-schema", '{"type": "object"}').stdout == "By Claude.\n"
    assert site.launches() == ["claude"]


# --- Sessions ---


def test_resume_and_continue_are_turns_of_one_job(site, agents):
    session = json.loads(agents.run("-p", "One.", *AS_JSON, "--append-system-prompt", "Rhyme.").stdout)["session_id"]
    agents.run("-p", "Two.", "--resume", session)
    assert (site.prompt_of("claude"), f"--resume {session}" in agents.args("claude")) == ("Two.", True)
    agents.claude("is spent")
    assert json.loads(agents.run("-pc", "Three.", *AS_JSON).stdout)["session_id"] == session
    told = site.prompt_of("codex") + agents.args("codex")
    assert [each for each in ("One.", "Two.", "Three.", "By Claude.", "Rhyme.") if each not in told] == []
    (job,) = agents.jobs()
    assert [each["adapter"] for each in job["attempts"]] == ["claude", "claude", "claude", "codex"]


def test_continue_keeps_to_its_folder(site, agents):
    site.git("init")
    (site.project / "inner").mkdir()
    agents.run("-p", "One.")
    agents.run("-p", "Elsewhere.", "--continue", cwd=site.project / "inner")
    agents.run("-p", "Two.", "--continue")
    assert sorted(len(each["attempts"]) for each in agents.jobs()) == [1, 2]


def test_a_fork_of_what_a_fallback_did_is_a_new_job_that_knows_it(site, agents):
    agents.claude("is spent")
    agents.run("-p", "One.", "--session-id", SESSION)
    fork = json.loads(agents.run("-p", "Two.", "--resume", SESSION, "--fork-session", *AS_JSON).stdout)
    assert (fork["session_id"] != SESSION, len(agents.jobs())) == (True, 2)
    assert all(each in site.prompt_of("codex") for each in ("One.", ANSWER, "Two."))


def test_a_session_id_is_taken_only_once(site, agents):
    agents.run("-p", "One.", "--session-id", SESSION)
    done = agents.run("-p", "Two.", "--session-id", SESSION, code=1)
    assert (done.stderr, site.launches()) == (f"Error: Session ID {SESSION} is already in use.\n", ["claude"])


def test_an_unknown_session_gets_claudes_answer_even_if_claude_is_not_installed(site, agents):
    site.uninstall("claude")
    done = agents.run("-p", "Two.", "--resume", SESSION, code=1)
    assert (done.stderr, site.launches()) == (f"No conversation found with session ID: {SESSION}\n", [])


def test_turnout_resumes_such_a_job_with_no_policy_and_no_more_power(site, agents):
    agents.claude("is spent")
    agents.run("-p", "One.", "--session-id", SESSION, "--allowedTools", "Read")
    del site.env["TURNOUT_CHAIN"]
    assert site.run("resume", SESSION, "Two.").stdout == f"{ANSWER}\n"
    assert "read-only" in agents.args("codex")
    assert site.json("audit", "verify")["ok"]


def test_turnout_does_not_resume_a_job_without_what_its_program_brought(site, agents):
    agents.run("-p", "One.", "--session-id", SESSION, "--permission-prompt-tool", "mcp__guard__ask")
    assert "Let that program resume its session" in site.run("resume", SESSION, "Two.", code=2).stderr


def test_a_later_turn_may_give_more(site, agents):
    agents.claude("is spent")
    agents.run("-p", "Plan.", "--permission-mode", "plan")
    assert "read-only" in agents.args("codex")
    agents.run("-p", "Do it.", "--continue", "--permission-mode", "acceptEdits")
    assert "workspace-write" in agents.args("codex")


# --- The chain ---


@pytest.mark.parametrize(
    ("roles", "env", "model"),
    [
        ({"only": ["claude/a"]}, {}, "a"),
        ({"one": ["claude/a"], "default": ["claude/b"]}, {}, "b"),
        ({"one": ["claude/a"], "default": ["claude/b"]}, {"TURNOUT_ROLE": "one"}, "a"),
        ({"one": ["claude/a"], "two": ["claude/b"]}, {"TURNOUT_CHAIN": "claude/c"}, "c"),
    ],
)
def test_the_chain_is_the_variables_or_a_roles(site, agents, roles, env, model):
    site.write_policy(policy(roles))
    agents.run("-p", "Look.", env={"TURNOUT_CHAIN": ""} | env)
    assert f"--model {model} " in agents.args("claude")


def test_the_callers_model_is_not_held_to_the_floor_but_a_chain_is(site, agents):
    content = policy()
    content["provider_availability"]["roles"]["developer"]["conformance_floor"] = "advanced"
    site.write_policy(content)
    agents.run("-p", "Look.", "--model", "haiku", env={"TURNOUT_CHAIN": ""})
    assert site.receipts()[0]["chain_considered"][0] == {"adapter": "claude", "model": "haiku", "conformance": "basic"}
    assert "below the floor" in agents.run("-p", "Look.", code=1).stderr


@pytest.mark.parametrize("roles", [None, {"one": ["claude/a"], "two": ["claude/b"]}])
def test_with_no_chain_claude_runs_alone(site, agents, roles):
    if roles:
        site.write_policy(policy(roles))
    done = agents.run("-p", "Look.", env={"TURNOUT_CHAIN": " "}, stdin="And this.")
    assert (agents.args("claude"), site.prompt_of("claude")) == ("-p Look.", "And this.")
    assert re.search(r"runs alone\. To add a fallback, .*TURNOUT_CHAIN=claude/opus,codex/MODEL\n", done.stderr)


@pytest.mark.parametrize(
    ("env", "complaint"),
    [({"TURNOUT_CHAIN": "claude"}, "not ADAPTER/MODEL"), ({"TURNOUT_ROLE": "develper"}, 'Did you mean "developer"')],
)
def test_a_slip_in_a_variable_starts_nothing(site, agents, env, complaint):
    site.write_policy()
    assert complaint in agents.run("-p", "Look.", env=env, code=1).stderr
    assert site.launches() == []


# --- What is not a job ---


@pytest.mark.parametrize(
    "arguments",
    ["", "Look.", "--version", "mcp add x -- serve -p 80", "doctor -p", "-p x --output-format yaml", "-p x --bg", "-p"],
)
def test_the_rest_goes_straight_to_claude(site, agents, arguments):
    site.install("claude", script="exit 7")
    agents.run(*arguments.split(), code=7)
    assert (agents.args("claude"), site.audit.exists()) == (arguments, False)


@pytest.mark.parametrize("how", ["a link", "a wrapper", "a wrapper that starts a child"])
def test_under_claudes_name_it_never_starts_itself(site, agents, how):
    (first := site.root / "first").mkdir()
    script = site.root / "turnout-claude"
    script.write_text(f"#!{sys.executable}\nfrom turnout.standin.main import main\nmain()\n")
    script.chmod(0o755)
    if how == "a link":
        (first / "claude").symlink_to(script)
    else:
        site.script(first / "claude", f'{"exec" if how == "a wrapper" else ""} "{script}" "$@"')
    site.env["PATH"] = f"{first}:{site.bin}"
    site.write_policy()
    assert site.run("-p", "Look.", program=["claude"]).stdout == "By Claude.\n"
    assert site.run("run", "developer", "Look.").stdout == "By Claude.\n"
    site.run("--version", program=["claude"])
    assert (site.launches(), len(site.receipts())) == (["claude"] * 3, 2)
    site.uninstall("claude")
    assert "command not found" in site.run("--version", program=["claude"], code=127).stderr
    assert site.run("-p", "Look.", program=["claude"]).stdout == f"{ANSWER}\n"


def test_an_agents_own_call_is_a_job_too(site, agents):
    inner = f"TURNOUT_CHAIN=codex/gpt-5.5 {' '.join(STAND_IN)} -p Inner."
    site.install("claude", script=inner)
    assert agents.run("-p", "Outer.").stdout == f"{ANSWER}\n"
    assert len(agents.jobs()) == 2


# --- Endings ---


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL, "its reader goes"])
def test_the_agent_goes_with_its_client(site, agents, how):
    agents.claude("is spent")
    agents.codex(pause_after=3)
    with site.start("-p", "Build it.", program=STAND_IN) as process:
        agent = int(until(lambda: (file := site.root / "pid").exists() and file.read_text()))
        process.stdout.close() if isinstance(how, str) else process.send_signal(how)
        assert process.wait(60) == (-9 if how == signal.SIGKILL else 143)
    until(lambda: not is_alive(agent))
    assert [each["state"] for each in agents.jobs()] == ["interrupted"]


def test_closed_streams_do_no_harm(site, agents):
    assert site.run("-c", '"$@" -p Look. <&- 2>&-', "sh", *STAND_IN, program=["sh"]).stdout == "By Claude.\n"


def test_a_script_that_is_left_running_by_its_shell_finishes(site, agents):
    agents.claude("is spent")
    agents.codex(pause_after=3)
    line = '"$@" -p Build. >../out 2>&1 & until [ -e ../pid ]; do sleep 0.02; done'
    site.start("-c", line, "sh", *STAND_IN, program=["sh"], stdout=subprocess.DEVNULL, stderr=None).wait(60)
    (site.root / "go").touch()
    assert until((site.root / "out").read_text) == f"{ANSWER}\n"


def test_the_callers_budget_is_for_one_call_and_holds_on_another_cli(agents):
    agents.claude("is spent")
    calling = ["-p", "Build it.", *AS_JSON, "--max-budget-usd"]
    result = json.loads(agents.run(*calling, "0.2", code=1).stdout)
    assert (result["subtype"], agents.jobs()[0]["state"]) == ("error_max_budget_usd", "over_budget")
    assert [each["adapter"] for each in agents.jobs()[0]["attempts"]] == ["claude"]
    assert json.loads(agents.run(*calling, "0.2", "--resume", result["session_id"]).stdout)["result"] == ANSWER


@pytest.mark.parametrize("words", [["--- Merge with Acme"], ["--permission-mode", "Merge with Acme"]])
def test_a_prompt_that_is_taken_for_a_flag_stays_out_of_the_receipts(site, agents, words):
    agents.claude("is spent")
    for _ in range(2):
        agents.run("-p", *words, stdin="The diff", code=1)
    assert "it cannot keep the" in site.segment().read_text()
    assert "Acme" not in site.segment().read_text()


def test_a_comma_in_the_callers_model_adds_no_element(agents):
    agents.run("-p", "Look.", "--model", "gateway,vendor/model")
    assert " --model gateway,vendor/model " in agents.args("claude")


def test_a_budget_that_a_resume_has_raised_holds_for_the_program_too(site, agents):
    site.write_policy(policy(roles={"developer": {"budget": {"usd": 0.1}}}))
    agents.run("-p", "One.", "--session-id", SESSION)
    refused = agents.run("-p", "Two.", "--resume", SESSION, code=1)
    assert "raise turnout.roles.developer.budget.usd" in refused.stderr
    assert "()" not in refused.stdout
    site.run("resume", SESSION, "--budget-usd=50")
    agents.claude("is spent in mid-turn")
    done = agents.run("-p", "Three.", "--resume", SESSION, "--max-budget-usd=0.000001", code=1)
    assert "the limit which the program gave" in done.stderr
    assert "codex" not in site.launches()


def test_the_callers_budget_holds_across_accounts_when_the_job_is_kept_on_claude(site, agents):
    del site.env["TURNOUT_CHAIN"]
    second = {"extends": "claude", "env": {"CLAUDE_CONFIG_DIR": str(site.home / "second")}}
    site.write_policy(policy({"developer": ["claude/opus", "second/opus"]}, adapters={"second": second}))
    agents.claude("is spent in mid-turn")
    done = agents.run("-p", "Build it.", *AS_JSON, "--agent=mine", "--max-budget-usd=0.2", code=1)
    assert (json.loads(done.stdout)["subtype"], site.launches()) == ("error_max_budget_usd", ["claude"])


@pytest.mark.parametrize(
    ("settings", "launches"),
    [
        ({"adapters": {"claude": {"daily_usd": 5}}}, []),
        ({"roles": {"developer": {"budget": {"tokens": 5}}}}, []),
        ({"adapters": {"codex": {"max_jobs": 1}}}, ["claude"]),
    ],
)
def test_a_pipe_is_no_way_round_the_policys_limits(site, agents, settings, launches):
    site.write_policy(policy(**settings))
    done = agents.run("-p", "Look.", "--mcp-config", "/dev/stdin", stdin="{}", code=0 if launches else 1)
    assert ("Use a file" in done.stderr, site.launches()) == (True, launches)


def test_a_script_is_told_when_its_job_is_stopped(site, agents):
    agents.claude("is spent")
    agents.codex(pause_after=2)
    with site.start("-p", "Build it.", "--session-id", SESSION, program=STAND_IN) as running:
        until((site.root / "pid").exists)
        site.run("stop", SESSION)
        assert ("was stopped" in running.communicate(timeout=60)[1], running.returncode) == (True, 1)
