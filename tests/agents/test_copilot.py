"""What is particular to Copilot CLI. The messages of its GitHub login are from its package and from public reports."""

import json
import re
import shlex
import subprocess
import sys
import time

import pytest

from agents.test_roles import added, drafted, everything_in, grades
from support.site import policy
from support.streams import NOW, RUNS, echoes, events_of, recording, stream
from turnout import classify
from turnout.agents import registry
from turnout.agents.adapters import Adapters
from turnout.agents.cli import Call
from turnout.agents.denials import Denials
from turnout.agents.events import Background, Headroom, Plan, Retry, Text, ToolCall, ToolResult, Window
from turnout.attempt.deadlines import Deadlines
from turnout.attempt.transcript import Transcript
from turnout.table.settings import Limits, Role

COPILOT = Adapters({})["copilot"]


def event(kind, **data):
    return {"type": kind, "data": data}


def says(text):
    return event("assistant.message", content=text)


def result(code=0, **more):
    return {"type": "result", "sessionId": "s", "exitCode": code, **more}


def rejected(status, message, code=None, **more):
    body = json.dumps({"message": message, "code": code})
    return event("model.call_failure", statusCode=status, errorMessage=body, errorCode=code, **more)


def tool(name, given, **outcome):
    start = event("tool.execution_start", toolCallId="1", toolName=name, arguments=given)
    return [start, event("tool.execution_complete", toolCallId="1", **{"success": True} | outcome)]


def judged(exit_code, *events):
    verdict = classify("copilot", exit_code, stream(*events), now=NOW)
    return verdict.kind if verdict.certain else "unknown"


def transcript_of(stdout):
    transcript = Transcript(COPILOT)
    transcript.feed_stdout(stdout.encode(), NOW)
    return transcript


STREAMS = event("assistant.reasoning_delta", deltaContent="Hm")
WEEKLY = (
    "You've reached your weekly rate limit. Please wait for your limit to reset on January 4, 2027 at 2:00 AM or "
    "switch to auto model to continue."
)
FOR_HOURS = (
    "Sorry, you've hit a rate limit that restricts the number of Copilot model requests you can make within a "
    "specific time period. Please try again in 2 hours."
)
GAVE_UP = "Failed to get response from the AI model; retried 5 times (total retry wait time: 6.00 seconds) Last error: "


@pytest.mark.parametrize(
    ("kind", "code", "status", "message", "expected"),
    [
        ("quota", "quota_exceeded", 402, "402 You have no quota (Request ID: 0DAE:25E807)", "quota_exhausted"),
        ("quota", "session_quota_exceeded", 402, "You've reached the spending limit for this session.", "task_failed"),
        ("rate_limit", "user_weekly_rate_limited", 429, FOR_HOURS, "quota_exhausted"),
        ("rate_limit", None, 429, WEEKLY, "quota_exhausted"),
        ("rate_limit", "user_global_rate_limited", 429, "You've hit your session rate limit.", "quota_exhausted"),
        ("rate_limit", "user_model_rate_limited", 429, "You've hit the rate limit for this model.", "rate_limited"),
        ("rate_limit", "rate_limited", 429, "Sorry, you have exceeded your Copilot token usage.", "rate_limited"),
        ("authorization", None, None, "Authorization error, you may need to run /login", "auth"),
        ("query", None, 400, "400 The requested model is not supported.", "model_unavailable"),
        ("context_limit", None, None, "Words that nobody knows.", "task_failed"),
        ("query", None, None, "Words that nobody knows.", "unknown"),
        ("query", None, None, GAVE_UP + "Unknown error", "overloaded"),
        ("query", None, None, GAVE_UP + "400 Words that nobody knows.", "unknown"),
        ("query", None, 400, GAVE_UP + "Words that nobody knows.", "unknown"),
    ],
)
def test_the_errors_of_a_github_login(kind, code, status, message, expected):
    error = event("session.error", errorType=kind, errorCode=code, statusCode=status, message=message)
    assert judged(1, error, result(1)) == expected
    if expected not in ("unknown", "task_failed") and not code:
        assert classify("copilot", 1, "", f"\n{message}\n\nResume     copilot --resume=s\n").kind == expected


def test_a_limit_says_when_it_ends():
    def retry_at(message):
        error = event("session.error", errorType="rate_limit", statusCode=429, message=message)
        return classify("copilot", 1, stream(error, result(1)), now=NOW).retry_at

    assert (retry_at(WEEKLY), retry_at(FOR_HOURS)) == (time.mktime((2027, 1, 4, 2, 0, 0, 0, 0, -1)), NOW + 7200)


NOT_VALIDATED = "Error: Authentication token found but could not be validated.\n\n  Failed to fetch PAT user login"
ADVICE = "\n\nYour token may still be valid. Check your network connection and try again.\n"


@pytest.mark.parametrize(
    ("stderr", "expected", "private"),
    [
        ("Error: No authentication information found.\n\nCopilot can be authenticated with GitHub", "auth", False),
        (f"{NOT_VALIDATED} (401): Bad credentials{ADVICE}", "auth", False),
        (f"{NOT_VALIDATED}: network fetch failed: request failed{ADVICE}", "unreachable", False),
        ("Error: Access denied by policy settings (Request ID: DD28:396A99)", "auth", False),
        ('Error: Model "gpt-5.2" from --model flag is not available.', "model_unavailable", False),
        ('Error: Model "o" does not support reasoning effort configuration (requested: "low").', "launch_failed", True),
    ],
)
@pytest.mark.parametrize("stdout", ["", stream(event("session.mcp_servers_loaded", servers=[]))])
def test_what_stops_it_before_its_first_request(stdout, stderr, expected, private):
    verdict = classify("copilot", 1, stdout, stderr)
    assert (verdict.kind, verdict.private) == (expected, private)


@pytest.mark.parametrize(
    "run", [run for run in RUNS if (run["cli"], run["mode"], run["exit_code"]) == ("copilot", "json", 1)]
)
def test_a_run_that_is_killed_after_its_first_failed_request_shows_the_cause(run):
    head = re.match(r'(?s).*?"model\.call_failure"[^\n]*\n', run["stdout"])
    assert classify("copilot", None, head[0] if head else run["stdout"]).kind == run["expected"]


def test_in_text_mode_a_notice_counts_only_if_it_is_the_last_word():
    notice = "I fixed the 401.● Request failed due to a transient API error. Retrying...\n\n"
    assert classify("copilot", None, notice, "Package extraction took 12325ms\n").kind == "overloaded"
    assert classify("copilot", 143, notice + "● Operation cancelled by user\n", "\nExiting…\n").kind == "overloaded"
    assert classify("copilot", 0, notice + "Done.\n").kind == "ok"
    refusal = "\n400 Output blocked by content filtering policy\n\nResume     copilot --resume=s\n"
    assert classify("copilot", 1, notice, refusal).kind == "task_failed"


def ended_with(*events):
    """The class with which Turnout has ended the run a few seconds after these events, if it has."""
    transcript = Transcript(COPILOT)
    deadlines = Deadlines(transcript, Limits(), lambda _: True, 0)
    for each in events:
        deadlines.note(transcript.feed_stdout(stream(each).encode(), NOW), 1)
    return getattr(deadlines.overdue(10), "kind", None)


def test_a_spent_quota_ends_the_run_at_once_and_what_it_may_survive_does_not():
    quota = (429, "You exceeded your current quota, please check your plan and billing details.", "insufficient_quota")
    assert ended_with(rejected(*quota)) == "quota_exhausted"
    assert ended_with(rejected(429, "Rate limit reached. Please try again in 5s.")) is None
    assert ended_with(rejected(401, "token expired"), rejected(401, "token expired")) is None
    assert ended_with(rejected(*quota, source="subagent")) is None
    assert ended_with(rejected(*quota, interactionType="conversation-compaction")) is None
    assert ended_with(event("session.error", errorType="quota", message="No.") | {"agentId": "a"}) is None


def test_a_rejection_that_it_survived_is_forgotten():
    expired = rejected(401, "token expired")
    assert judged(0, expired, says("Done."), result()) == "ok"
    assert judged(None, expired, rejected(503, "Busy.")) == "overloaded"
    assert judged(None, expired, STREAMS) == "unknown"
    assert judged(0, event("session.error", errorType="hook", message="It failed."), says("Done."), result()) == "ok"


def test_a_403_is_the_keys_fault_unless_the_provider_blames_the_prompt():
    error = event("session.error", errorType="authentication", statusCode=403, message="Authentication failed")
    assert judged(1, rejected(403, "No."), error, result(1)) == "auth"
    assert judged(1, rejected(403, "Your input was flagged."), error, result(1)) == "task_failed"


FILTERED = "The model returned no content because the response was blocked by content filtering."


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([says(FILTERED), result()], "task_failed"),
        ([says(f"It printed: {FILTERED}"), result()], "ok"),
        ([says("Half"), event("abort", reason="user_abort"), result()], "unknown"),
        ([says("Stuck."), result(outcome="blocked")], "task_failed"),
        ([event("session.tools_updated"), result()], "task_failed"),
        ([says("Half")], "unknown"),
    ],
)
def test_exit_0_is_not_always_a_success(events, expected):
    assert judged(0, *events) == expected


@pytest.mark.parametrize(("reasons", "expected"), [(["length", "stop"], "ok"), (["content_filter"], "task_failed")])
def test_a_job_reads_the_file_of_the_session_that_it_named(site, reasons, expected):
    records = [event("session.usage_record", usage={"inputTokens": 7, "finishReason": each}) for each in reasons]
    records = [each | {"timestamp": "2100-01-01T00:00:00Z"} for each in (*records, event("session.shutdown"))]
    folder = "$HOME/.copilot/session-state/$id"
    script = f'for id do :; done; /bin/mkdir -p "{folder}"; {{\n{echoes(*records)}}} >"{folder}/events.jsonl"\n'
    site.install("copilot", script=script + echoes(says("Half"), result()).replace('"s"', "\"'$id'\""))
    site.write_policy(policy({"developer": ["copilot/M"]}))
    (attempt,) = site.json("run", "developer", "hello", code=None)["attempts"]
    usual = "--model M --allow-tool=write --no-ask-user --no-auto-update --output-format json"
    assert (site.root / "copilot.args").read_text().strip() == f"{usual} --session-id {attempt['session_id']}"
    assert (attempt["class"], attempt["usage"]["input_tokens"]) == (expected, 7 * len(reasons))


def test_an_answer_that_met_the_limit_on_its_length_is_whole_and_one_that_was_cut_starts_again():
    assert transcript_of(recording("copilot-continued")).answer == "First half, second half."
    cut = [event("assistant.message_delta", deltaContent="Lost"), event("model.call_failure", failureKind="transport")]
    assert transcript_of(stream(*cut, event("assistant.turn_end"), says("Whole."), result())).answer == "Whole."


def test_background_work_is_counted_and_a_subagent_neither_answers_nor_fails():
    stdout = recording("copilot-background")
    assert [each.tasks for each in events_of("copilot", stdout, Background)] == [1, 2, 1, 0]
    assert events_of("copilot", stdout, Retry) == []
    assert "In the barn." in stdout
    assert [each.text for each in events_of("copilot", stdout, Text)] == ["I will wait.", "One is over."]


def test_a_patch_names_its_files_and_a_denial_is_told_from_a_failure():
    patch = "*** Begin Patch\n*** Update File: a\n*** Move to: b c\n+*** Add File: no\n*** End Patch\n"
    assert events_of("copilot", stream(*tool("apply_patch", patch)), ToolCall)[0].subject == "a\nb c"
    errors = [("denied", "No."), ("failure", "Tool 'bash' does not exist."), ("failure", "Path does not exist")]
    calls = [tool("view", {}, success=False, error={"code": code, "message": said}) for code, said in errors]
    assert [events_of("copilot", stream(*each), ToolResult)[0].denied for each in calls] == [True, True, False]


def plans(*queries):
    stdout = stream(*(each for query in queries for each in tool("sql", {"query": query})))
    return [[tuple(step) for step in plan.steps] for plan in events_of("copilot", stdout, Plan)]


def test_the_plan_follows_the_models_sql():
    first = "INSERT INTO todos (id, title) VALUES ('a', 'It''s first'), ('b', 'Second');"
    later = "UPDATE todos SET status = 'done', updated_at = datetime('now') WHERE id = 'a';"
    later += "INSERT INTO todo_deps VALUES ('b', 'a'); DELETE FROM todos WHERE id = 'b'"
    assert plans(first, "SELECT * FROM todos", later) == [
        [("It's first", "pending"), ("Second", "pending")],
        [("It's first", "completed")],
    ]


def test_the_models_sql_reaches_no_file_and_cannot_hold_turnout_up(tmp_path):
    endless = "INSERT INTO todos (title) WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i FROM n"
    queries = [f"ATTACH '{tmp_path}/todos' AS a", f"VACUUM INTO '{tmp_path}/todos'", endless, "DROP TABLE todos"]
    assert plans(*queries, "todos \0", "todos \ud800", "UPDATE todos SET status = 'done'") == []
    assert not (tmp_path / "todos").exists()


def test_headroom_is_read_from_the_quotas_that_the_plan_has():
    premium = {"entitlementRequests": 300, "remainingPercentage": 25, "resetDate": "2027-01-01T00:00:00Z", "overage": 0}
    others = {"chat": premium | {"isUnlimitedEntitlement": True}, "none": premium | {"entitlementRequests": 0}}
    failure = rejected(429, "Slow down.", quotaSnapshots={"premium_interactions": premium, **others})
    budget = {"entitlement": 300, "remainingPercentage": -0.3, "resetAtEpochMs": 1_798_761_600_000, "overage": 4}
    observed = event("session.quota_observation", observation={"quotaId": "credits", "budgetMetadata": budget})
    assert events_of("copilot", stream(failure, observed), Headroom) == [
        Headroom((Window("premium_interactions", 0.75, 1_798_761_600),)),
        Headroom((Window("credits", 1, 1_798_761_600),), overage=True),
    ]


def test_whose_account_it_is(site):
    def account(**environ):
        return COPILOT.account("M", {"HOME": str(site.home), **environ}, site.project)

    own = {"COPILOT_PROVIDER_BASE_URL": "http://127.0.0.1:9/v1", "COPILOT_PROVIDER_API_KEY": "key", "GH_TOKEN": "gh"}
    assert account()[:3] == ("", "", "")
    assert account(GH_TOKEN="a", GITHUB_TOKEN="b", GH_HOST="acme.ghe.com", COPILOT_HOME="/x")[:3] == (
        "acme.ghe.com",
        "a",
        "/x",
    )
    assert account(**own)[:4] == ("http://127.0.0.1:9/v1", "key", "", "openai")
    assert not account(**own).opaque
    # A GitHub token must never go to a vendor's list of models.
    assert account(GH_TOKEN="a").opaque
    assert account(**own, COPILOT_PROVIDER_API_KEY_COMMAND="vault").opaque


def test_the_command_line_of_a_level(site):
    (site.project / ".mcp.json").write_text('{"mcpServers": {"files": {"command": "x"}}}')
    reading = "--disable-builtin-mcps --disable-mcp-server=files --plugin-dir /S/plugin"
    reading += " --available-tools=view,grep,glob,sql,update_todo,web_fetch,skill"
    more = "bash,read_bash,stop_bash,list_bash,task,read_agent,write_agent,list_agents --allow-all-urls"
    git = "'--allow-tool=shell(git:*)'"
    assert added(site, "copilot", Role("read")) == f"{reading},{more} --deny-tool=write {git}"
    assert added(site, "copilot", Role("edit", ["make test", "make lint", "git commit", "CI=1 npm test"])) == (
        f"{reading},create,edit,apply_patch,{more} {git} '--allow-tool=shell(make:*)' '--allow-tool=shell(npm:*)'"
    )
    assert added(site, "copilot", Role("full", effort="low")) == "--allow-all --reasoning-effort low"


@pytest.mark.parametrize(
    ("level", "args", "grade"),
    [
        ("read", "--yolo", "error"),
        ("edit", "--allow-all-tools", "error"),
        ("edit", "--allow-tool=shell(rm)", "warning"),
        ("edit", "--allow-tool=docs", None),
        ("read", "--deny-tool=url", None),
        ("full", "--yolo", None),
    ],
)
def test_a_flag_that_changes_a_level_is_told(level, args, grade):
    assert grades("copilot", Role(level), args=args.split()) == [("permissions", grade)] * bool(grade)


def test_instructions_join_the_users_own_or_else_the_prompt(site):
    role, variable = Role(instructions="Be kind."), "COPILOT_CUSTOM_INSTRUCTIONS_DIRS"
    assert drafted(site, "copilot", role, env={variable: "/mine"}).call.environ[variable] == "/mine,/S/instructions"
    assert drafted(site, "copilot", role, args=["--no-custom-instructions"]).prompt("Go.") == "Go.\n\nBe kind."


def test_its_own_instruction_file_goes_to_another_cli(site):
    (site.project / ".github").mkdir()
    (site.project / ".github/copilot-instructions.md").write_text("Use tabs.")
    for primary in ("copilot", "claude"):
        assert "Use tabs." in everything_in(drafted(site, "codex", Role(), primary))
        assert "Use tabs." not in everything_in(drafted(site, "copilot", Role(), primary))


def is_refused(site, name, given):
    draft = drafted(site, "copilot", Role("edit", ["make test", "git commit"]), args=["--add-dir", "../extra"])
    (limits := site.root / "limits.json").write_text(draft.files["plugin/limits.json"])
    line = json.loads(draft.files["plugin/hooks.json"])["hooks"]["preToolUse"][0]["bash"]
    argv = [*shlex.split(line)[:-1], limits]
    call = json.dumps({"cwd": str(site.project), "toolName": name, "toolArgs": given})
    return "deny" in subprocess.run(argv, input=call, text=True, capture_output=True, check=False).stdout


@pytest.mark.parametrize(
    "line",
    [
        "make test",
        "cd src && make  test X=1 2>&1 | tail -5",
        "cd 'a b' && make test && cd ..",
        "make test >/dev/null; echo $?",
        "make test \\\n  X=$HOME",
        "git commit -m 'Use `a` and $(b); then > c' -m \"It's #1,\nfor 5$\"",
    ],
)
def test_the_gate_lets_a_listed_command_through(site, line):
    assert not is_refused(site, "bash", {"command": line})


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"{each} && make test"
            for each in ("cd", "cd -", "cd ..", "cd .git", "cd $X", "cd a; cd ..", "ls | cd a && cd ..")
        ),
        *("make", "make clean", "make tests", "make test\\\ns", "X=1 make test", "make 'clean' test", "make test '"),
        *(f"make test{between}make clean" for between in (";", " && ", "||", "|", " & ", "\n", " \\\\\n", " 2>&1&")),
        *(f"make test {each}" for each in ("$(x)", '"$(x)"', "`x`", '"`x`"', "<(x)", "${x@P}", "$'\\''\nx\n'")),
        *(f"make test {each}" for each in ("> f", ">&f", ">&1f", "&>f", ">/dev/null/../f", "<<E", "#'\nx #'")),
    ],
)
def test_the_gate_refuses_anything_else(site, line):
    assert is_refused(site, "bash", {"command": line})


def test_the_gate_keeps_edits_in_the_jobs_folders(site):
    (site.project / "link").symlink_to(site.root)
    paths = ["new/file", "../extra/file", "../project2/file", "link/file", ".git/config"]
    assert [is_refused(site, "create", {"path": each}) for each in paths] == [False, False, True, True, True]
    assert [(site.project / each).parent.is_dir() for each in paths[:3]] == [True, True, False]
    assert is_refused(site, "apply_patch", "*** Begin Patch\n*** Update File: a\n*** Move to: ../a\n*** End Patch")
    assert not is_refused(site, "view", {"path": "../a"})


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("name: helper\ndescription: Knows of hooks and mcp-servers.", False),
        ("name: 'Helper'\r\nhooks:\r\n  preToolUse: []", True),
        ('{name: "helper", "mcpServers": {}}', True),
        ("name: another", True),
    ],
)
def test_a_subagent_is_refused_if_it_is_unknown_or_could_start_a_program(site, head, expected):
    put(site.home / ".copilot/agents/some.agent.md", f"---\n{head}\n---\nhooks: are its subject.")
    assert is_refused(site, "task", {"agent_type": "helper"}) == expected
    assert not is_refused(site, "task", {"agent_type": "explore"})


def configured(site, *args, **environ):
    return registry.get("copilot").roles.configured(Call("M", args, {"HOME": str(site.home), **environ}, site.project))


def test_the_denials_in_its_flags(site):
    found = configured(site, "--deny-tool", "shell(git push),shell(rm:*)", "write(a,b)", "--deny-tool=read(/x/*)", "-s")
    assert found.denials == Denials(["/x/*"], [f"{site.project}/**/a,b"], ["git push *", "rm *"])
    assert not found.limits
    assert configured(site, "--excluded-tools=bash").denials == configured(site, "--deny-tool=shell").denials
    assert configured(site, "--deny-tool=shell").denials.commands == ["*"]


@pytest.mark.parametrize(
    ("args", "levels"),
    [
        ("--deny-tool=write", "edit full"),
        ("--excluded-tools=apply_patch", "edit full"),
        ("--excluded-tools web_fetch", "read edit full"),
        ("--deny-url=example.invalid", "read edit full"),
        ("--available-tools=view", "full"),
        ("--deny-tool=docs(publish)", "read edit full"),
        ("--excluded-tools=docs-publish", "read edit full"),
        ("--deny-tool=other(publish),memory --excluded-tools=ask_user --allow-tool=write", ""),
    ],
)
def test_a_withheld_tool_is_a_limit_where_it_takes_something_from_a_role_with_one_server(site, args, levels):
    limits = [each for each in configured(site, *args.split()).limits if each.server in ("", "docs")]
    assert [each for each in ("read", "edit", "full") if any(each in x.levels for x in limits)] == levels.split()


def test_only_a_hook_that_can_block_and_that_it_would_load_is_a_limit(site):
    hook = [{"type": "command", "bash": "true"}]
    put(site.project / ".github/hooks/guard.json", {"hooks": {"preToolUse": hook}})
    put(site.home / ".copilot/hooks/log.json", {"hooks": {"postToolUse": hook, "preToolUse": []}})
    put(site.home / ".copilot/hooks/broken.json", "{")
    assert not configured(site).limits
    (limit,) = configured(site, COPILOT_ALLOW_ALL="true").limits
    assert limit[:2] == ("hooks", "the preToolUse hook in .github/hooks/guard.json")
    put(site.home / ".copilot/settings.json", {"disableAllHooks": True})
    assert not configured(site, COPILOT_ALLOW_ALL="true").limits


def test_its_servers_and_their_logins(site):
    own = {"docs": {"command": "docs", "env": {"KEY": "$KEY"}, "tools": ["a"]}, "web": {"url": "https://a.invalid/"}}
    put(site.home / ".copilot/mcp-config.json", {"mcpServers": own})
    put(site.home / ".copilot/mcp-oauth-config/1.json", {"serverUrl": "https://a.invalid"})
    put(site.project / ".mcp.json", {"mcpServers": {"untrusted": {"command": "x"}}})
    found = configured(site, "--additional-mcp-config", '{"mcpServers": {"added": {"url": "https://b.invalid"}}}')
    assert (list(found.servers), found.logins) == (["docs", "web", "added"], ["web"])
    assert (found.servers["docs"].env, found.servers["docs"].tools) == ({"KEY": "${KEY}"}, ["a"])


@pytest.mark.parametrize(
    ("is_trusted", "role", "launches"),
    [
        (True, {"permissions": "edit"}, ["pi"]),
        (True, {"permissions": "full", "deny": [".env"]}, ["pi"]),
        (True, {"permissions": "edit", "accept": {"copilot": ["hooks"]}}, ["pi"]),
        (True, {"permissions": "read"}, ["copilot"]),
        (False, {"permissions": "edit"}, ["copilot"]),
    ],
)
def test_it_gets_no_job_that_needs_the_hook_where_the_project_turns_hooks_off(site, is_trusted, role, launches):
    put(site.project / ".claude/settings.json", {"disableAllHooks": True})
    put(site.home / ".copilot/config.json", {"trustedFolders": [str(site.root)] * is_trusted})
    site.write_policy(policy({"developer": ["copilot/M", "pi/anthropic/M"]}, roles={"developer": role}))
    site.install("copilot", "pi")
    site.run("run", "developer", "hello")
    assert site.launches() == launches


def test_a_server_that_refuses_the_first_greeting_at_once_is_started_only_once():
    greetings = '{"method":"server/discover"}\n{"method":"initialize"}\n'
    argv = [sys.executable, "-m", "turnout.agents.builtin.copilot_server", "sh", "-c", "echo started; cat; exit 3"]
    ended = subprocess.run(argv, input=greetings, text=True, capture_output=True, check=False)
    assert (ended.returncode, ended.stdout) == (3, f"started\n{greetings}")
