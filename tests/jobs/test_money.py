"""Budgets, daily limits, last resorts and estimates. The agents are scripts that replay events."""

import json
import re
import shutil

import pytest

from jobs.test_resume import SESSION
from support.job_records import SAMPLE_PROJECT
from support.site import DATA, QUOTA, policy, until
from support.streams import DONE, INIT, THREAD, TOOL_IS_DONE, echoes, item, recording
from turnout import ConfigError, Router
from turnout.agents.adapters import Adapters
from turnout.agents.reader import MIX, Reply
from turnout.attempt.transcript import Transcript
from turnout.health.spend import Ledger
from turnout.money.prices import Prices, cost
from turnout.records import database
from turnout.records.store import JobStore

A_DOLLAR = {"input": 1000, "output": 0}  # for each of `reply`
TOOL = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "work"}}
WAITS = "sleep 600\n"


def reply(name, block=TOOL, model="claude-sonnet-4-6", parent=None, **usage):
    message = {"id": name, "model": model, "content": [block], "usage": {"input_tokens": 1000, **usage}}
    return {"type": "assistant", "message": message, "parent_tool_use_id": parent}


def answer(name):
    return reply(name, {"type": "text", "text": "All done"})


def claude(site, *events, then=""):
    site.install("claude", script=echoes(INIT | {"session_id": SESSION}, *events) + then)


def codex(site, **usage):
    done = {"type": "turn.completed", "usage": {"input_tokens": 1000, "output_tokens": 0, **usage}}
    site.install("codex", script=echoes(THREAD, item("agent_message", text="Built"), done))


def limits(site, chain=("claude/opus", "codex/gpt-5.2"), budget=None, **adapters):
    adapters = {name: {"price": A_DOLLAR} | adapters.get(name, {}) for name in {"claude", "codex", *adapters}}
    roles = {"developer": {"budget": budget}} if budget else {}
    site.write_policy(policy({"developer": chain}, adapters=adapters, roles=roles))


def run(site, *options, **more):
    return site.json("run", "developer", "Work", *options, **more)


def causes(site):
    return [each.get("cause") for each in site.receipts()[-1]["probe_results"]]


# --- Budgets ---


@pytest.mark.parametrize("budget", [{"usd": 1.5}, {"tokens": 1500}])
def test_an_agent_that_needs_another_reply_is_ended_and_nobody_takes_over(ready, budget):
    limits(ready, budget=budget)
    claude(ready, reply("a"), TOOL_IS_DONE, reply("b"), then=WAITS)
    result = run(ready, code=1)
    assert (result["outcome"], result["usage"]["estimated_usd"], ready.launches()) == ("over_budget", 2, ["claude"])
    assert ready.json("status")["elements"][0]["healthy"]


def test_a_reply_counts_once_however_many_blocks_it_has(ready):
    limits(ready, budget={"usd": 1.5})
    claude(ready, *[reply("a")] * 3, then="sleep 0.5\n" + echoes(TOOL_IS_DONE, answer("b"), DONE))
    assert run(ready)["usage"]["estimated_usd"] == 2


@pytest.mark.parametrize("last", [[answer("a")], [reply("a", TOOL | {"name": "StructuredOutput"}), TOOL_IS_DONE]])
def test_work_that_is_finished_in_the_last_reply_is_kept(ready, last):
    limits(ready, budget={"usd": 0.5})
    claude(ready, *last, then="sleep 1\n" + echoes(DONE))
    assert run(ready)["answer"] == "All done"


def test_an_agent_that_only_talks_on_is_ended_too(ready):
    limits(ready, budget={"usd": 0.5})
    claude(ready, then="".join(f"{echoes(answer(str(each)))}sleep 0.5\n" for each in range(100)))
    assert run(ready, code=1)["outcome"] == "over_budget"


def test_a_subagent_counts_at_the_price_of_its_own_model(ready):
    ready.write_policy(policy({"developer": ["claude/opus"]}))
    claude(ready, reply("a"), reply("b", model="claude-haiku-4-5", parent="1"), then=WAITS)
    result = run(ready, "--budget-usd", 0.0035, code=1)
    assert (result["outcome"], result["usage"]["estimated_usd"]) == ("over_budget", 0.003 + 0.001)


def test_a_budget_outlives_a_kill_and_a_larger_one_goes_on(ready):
    limits(ready)
    claude(ready, reply("a"), then=WAITS)
    with ready.start("run", "developer", "Work", "--task-id", "T", "--budget-usd", 1.5) as job:
        until(lambda: ready.json("jobs")["totals"]["usage"]["estimated_usd"])
        job.kill()
    assert ready.json("resume", "T", code=1)["usage"]["estimated_usd"] == 2
    assert (ready.json("resume", "T", code=1)["attempts"], len(ready.receipts())) == ([], 2)
    claude(ready, answer("c"), DONE)
    assert ready.json("resume", "T", "--budget-usd", 2.5)["usage"]["estimated_usd"] == 3
    assert ready.json("resume", "T", "One more thing", code=1)["outcome"] == "over_budget"


def test_a_total_for_the_whole_session_does_not_count_an_ended_attempt_again(ready):
    ready.write_policy(policy({"developer": ["claude/opus"]}))
    claude(ready, reply("a"), then=WAITS)
    run(ready, "--task-id", "T", "--budget-usd", 0.001, code=1)
    claude(ready, answer("b"), DONE | {"total_cost_usd": 0.007})
    assert ready.json("resume", "T", "--budget-usd", 1)["usage"]["estimated_usd"] == 0.007


def test_the_operator_hears_of_a_spent_budget(ready):
    notify = [ready.script(ready.root / "notify", f'cat >>"{ready.root}/told"')]
    ready.write_policy(policy(adapters={"claude": {"price": A_DOLLAR}}, notify=notify))
    claude(ready, reply("a"), then=WAITS)
    result = ready.router().run("developer", "Work", cwd=ready.project, budget_usd=0.5)
    told = until(lambda: (file := ready.root / "told").exists() and file.read_text().count("\n") == 2 and file)
    events = {each["event"]: each for each in map(json.loads, told.read_text().splitlines())}
    assert (events.keys(), result.exit_code) == ({"job_failed", "over_budget"}, 1)
    assert events["job_failed"]["class"] is None  # we ended it, and it did not fail
    assert (events["over_budget"]["budget"], events["over_budget"]["usage"]["estimated_usd"]) == ({"usd": 0.5}, 1)


# --- Bad limits ---

POLICY = """provider_availability:
  roles:
    developer: {chain: [{adapter: %s, model: "%s"}]}
turnout:
  %s
"""
BUDGET, DAILY = "roles: {developer: {budget: {%s}}}", "adapters: {claude: {%s}}"


@pytest.mark.parametrize(
    ("element", "setting", "words"),
    [
        *(("claude/opus", BUDGET % each, "budget") for each in ("usd: 0", "usd: -1", "usd: .nan", "usd: .inf")),
        *(("claude/opus", BUDGET % each, "budget") for each in ("dollars: 1", "tokens: 1.5", "usd: true")),
        *(("claude/opus", DAILY % each, "daily") for each in ("daily_usd: 0", "daily_usd: .nan", "daily: 3")),
        ("claude/opus", DAILY % "price: {input: 1}", "output"),
        ("claude/home-made", DAILY % "daily_usd: 5", "claude/home-made (line 3) has no known price"),
        ("codex/default", BUDGET % "usd: 5", "no known price"),
        ("opencode/acme/home-made", BUDGET % "usd: 5", "no known price"),
        ("own/gpt-5.2", f"{BUDGET % 'tokens: 5'}\n  adapters: {{own: {{args: []}}}}", "reports no usage"),
    ],
)
def test_a_limit_that_cannot_be_kept_is_an_error_with_its_line(site, element, setting, words):
    site.write_policy(POLICY % (*element.split("/", 1), setting))
    error = site.run("compile", code=2).stderr
    assert "bernstein.yaml:5:" in error
    assert words in error


@pytest.mark.parametrize(
    ("addition", "words"),
    [
        ("  adapters: {cluade: {daily_usd: 5}}", 'Did you mean "claude"'),
        ("  adapters: {paid: {max_jobs: 2}}", "no chain uses it"),
        ("budget: {usd: 5}", "under turnout.roles.ROLE"),
        ("roles: {developer: {budget: {tokens: 5}}}", "under turnout.roles.ROLE"),
        ("adapters: {claude: {daily_usd: 5}}", "under turnout.adapters.NAME"),
        ("max_jobs: 4", "under turnout.adapters.NAME"),
        ("budget: $20", ""),
        ("x-limits: {daily_usd: 5}", ""),
        ("  adapters: {codex: {max_jobs: 2}, paid: {extends: claude, max_jobs: 2}}", ""),
    ],
)
def test_a_limit_that_would_hold_for_nothing_is_an_error_with_its_line(site, addition, words):
    site.config.write_text(POLICY % ("claude", "opus", "jobs: {keep_days: 1}") + addition)
    said = site.run("validate", code=2 if words else 0).stderr
    assert (words in said, "bernstein.yaml:6:" in said) == (True, bool(words))


def test_a_runs_own_budget_is_checked_before_anything_starts(ready):
    ready.write_policy(policy({"developer": ["claude/opus", "codex/home-made"]}))
    for usd, words in ((1, "codex/home-made has no known price"), (0, "above zero"), ("nan", "above zero")):
        assert words in ready.run("run", "developer", "Work", "--budget-usd", usd, code=2).stderr
    with pytest.raises(ConfigError, match="above zero"):
        ready.router().run("developer", "Work", budget_usd="2")
    assert not ready.launches()


def test_tokens_need_no_price_and_diff_shows_a_lifted_budget(site):
    (old := site.root / "old.yaml").write_text(POLICY % ("claude", "home-made", BUDGET % "tokens: 5"))
    site.write_policy(POLICY % ("claude", "home-made", BUDGET % "tokens: 9"))
    assert "budget.tokens is now 9 (was 5)" in site.run("diff", old, code=None).stdout


# --- Prices ---


def test_aliases_and_vendors_names_have_prices(site):
    names = "claude/opus claude/sonnet[1m] claude/haiku claude/best claude/default gemini/pro gemini/auto"
    names += " gemini/flash-lite copilot/claude-sonnet-4.6 opencode/anthropic/claude-sonnet-4-6 pi/openai/gpt-5.2:high"
    names += " kilo/openrouter/anthropic/claude-sonnet-4.5 claude/us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    elements = [(Adapters({})[cli], model) for cli, _, model in (each.partition("/") for each in names.split())]
    (prices := Prices()).load(elements)
    found = {model: prices.of(adapter, model) for adapter, model in elements}
    assert [model for model, price in found.items() if not price] == []
    assert found["best"][0].output >= found["opus"][0].output > found["haiku"][0].output


def test_the_estimate_is_what_the_price_list_itself_gives(site):
    from genai_prices import Usage, calc_price

    adapter, model = Adapters({})["claude"], "claude-sonnet-4-5"
    (prices := Prices()).load([(adapter, model)])
    for size in (50_000, 200_000, 200_001):
        used = Usage(input_tokens=size, output_tokens=700, cache_read_tokens=30_000, cache_write_tokens=9000)
        ours = cost(Reply("", model, size, 700, 30_000, 9000), prices.of(adapter, model))
        assert ours == pytest.approx(float(calc_price(used, model).total_price))


def test_cached_tokens_are_priced_as_cached_and_prices_are_looked_up_once(ready):
    ready.env["TURNOUT_PRICE_CACHE"] = str(cache := ready.root / "prices")
    ready.write_policy(policy({"developer": ["codex/gpt-5.2"]}))
    codex(ready, input_tokens=1_000_000, cached_input_tokens=900_000, output_tokens=10_000)
    usage = run(ready)["usage"]
    assert (usage["cost_usd"], usage["estimated_usd"]) == (None, pytest.approx(0.175 + 0.1575 + 0.14))
    (file,) = cache.iterdir()
    file.write_text(json.dumps({"gpt-5.2": {"tiers": [[0, 1, 0, 1, 1]]}}))
    assert run(ready)["usage"]["estimated_usd"] == 1
    file.write_text("[")
    assert run(ready)["usage"] == usage


def test_routing_under_limits_loads_no_prices(ready):
    ready.write_policy(policy(roles={"developer": {"budget": {"usd": 1}}}, adapters={"claude": {"daily_usd": 5}}))
    ready.run("compile")
    source = "import sys, turnout; turnout.Router.load(sys.argv[1]).route('developer'); print(*sys.modules)"
    assert not {"genai_prices", "turnout.money.prices"} & set(ready.python(source, ready.table).stdout.split())


@pytest.mark.parametrize("cli", ["claude", "codex", "copilot", "gemini", "opencode", "pi", "qwen"])
def test_each_reader_tells_of_the_cached_tokens_in_a_recording(cli):
    transcript = Transcript(Adapters({})[cli])
    transcript.feed_stdout(recording(f"{cli}-ok").encode(), 0)
    reader, file = transcript.output.reader, DATA / "streams" / f"{cli}-ok.session.jsonl"
    for line in file.read_text().splitlines() if file.exists() else ():
        list(reader.session_record(json.loads(line)))
    replies = {each.id or number: each for number, each in enumerate(reader.replies)}
    mix = replies.pop(MIX, None)
    cached = sum(each.cached for each in replies.values())
    assert cached >= 800 or (cli, cached) == ("codex", 0)
    assert mix is None or mix.cached == (cached or 800)


@pytest.mark.parametrize("work", [[], [{"type": "assistant", "message": {"content": [TOOL]}}]])
def test_every_sum_says_when_an_attempt_worked_and_reported_no_usage(ready, work):
    ready.install_failing("claude", QUOTA, before=echoes(INIT, *work))
    codex(ready)
    ready.run("run", "developer", "hello", "--task-id", "T")
    assert ("without 1 attempt of unknown usage" in ready.run("show", "T").stdout) == bool(work)
    for said in (ready.run("jobs").stdout, ready.run("jobs", "--by", "role").stdout):
        assert re.search(r"~\$[\d.]+(\+?)", said)[1] == "+" * bool(work)
    assert ready.json("jobs")["totals"]["uncounted_attempts"] == len(work)


def test_no_sum_poses_as_a_total(ready):
    ready.write_policy(policy({"developer": ["claude/opus"], "reviewer": ["codex/home-made"]}))
    claude(ready, answer("a"), DONE | {"total_cost_usd": 0.25})
    codex(ready)
    assert run(ready)["usage"]["estimated_usd"] == 0.25
    assert "Usage: 1,000 tokens in, 0 tokens out, an estimated $0.25." in ready.run("jobs").stdout
    assert ready.json("run", "reviewer", "Look")["usage"]["estimated_usd"] is None
    usage = ready.json("jobs")["totals"]["usage"]
    assert (usage["estimated_usd"], usage["priced_usd"], usage["unpriced_tokens"]) == (None, 0.25, 1000)
    assert "an estimated $0.25 plus 1,000 tokens with no price" in ready.run("jobs").stdout
    groups = {"role": "developer reviewer", "account": "claude codex", "model": "claude-sonnet-4-6 home-made"}
    for by, names in groups.items():
        found = [(each[by], each["usage"]["estimated_usd"]) for each in ready.json("jobs", "--by", by)["totals"]["by"]]
        assert found == list(zip(names.split(), [0.25, None], strict=True))
    rows = [line.split() for line in ready.run("jobs", "--by", "account").stdout.splitlines()]
    assert rows[1:3] == [["claude", "1", "1,000/0", "~$0.25"], ["codex", "1", "1,000/0", "unpriced"]]
    metrics = ready.run("status", "--format", "prometheus").stdout.splitlines()
    for name, role, value in (("estimated_usd", "developer", " 0.25"), ("unpriced_tokens", "reviewer", " 1000")):
        assert any(f"turnout_recent_{name}{{" in each and role in each and each.endswith(value) for each in metrics)


# --- Daily limits ---


def test_an_account_at_its_limit_hands_over_and_is_passed_over(ready):
    limits(ready, claude={"daily_usd": 2.5})
    codex(ready)
    claude(ready, answer("a"), DONE)
    assert [each["adapter"] for each in run(ready)["attempts"]] == ["claude"]
    claude(ready, reply("a"), TOOL_IS_DONE, reply("b"), then=WAITS)
    assert [each["class"] for each in run(ready)["attempts"]] == ["quota_exhausted", "ok"]
    assert (ready.json("route", "developer")["adapter"], causes(ready)) == ("codex", ["daily_limit", None])
    ready.run("audit", "verify")
    assert ready.json("audit", "outages")["outages"] == []
    assert ready.json("route", "developer", env={"ANTHROPIC_API_KEY": "another"}, code=0)["adapter"] == "claude"
    ready.uninstall("codex")
    ready.run("hold", "codex", "--for", "48h", "--reason", "incident")
    for offline in ([], ["--offline"]):
        result = run(ready, *offline, code=75)
        assert result["retry_at"]
        assert "an estimated $3.00 of its daily $2.50" in result["error"]


def test_a_live_drill_counts_towards_the_limit_and_keeps_it_and_the_operator_hears_once(ready):
    notify = [ready.script(ready.root / "notify", f'cat >>"{ready.root}/told"')]
    adapters = {"claude": {"price": A_DOLLAR, "daily_usd": 1.5}}
    ready.write_policy(policy({"developer": ["claude/opus"]}, adapters=adapters, notify=notify))
    ready.install("claude", script="cat ticket.txt >copy.txt\n" + echoes(INIT, answer("a"), DONE))
    drills = [ready.run("doctor", "--live", code=None).stderr for _ in range(3)]
    assert (ready.launches(), ["is not tried" in each for each in drills]) == (["claude"] * 2, [False, False, True])
    told = until(lambda: (file := ready.root / "told").exists() and file.read_text())
    assert [(each["event"], each["cause"]) for each in map(json.loads, told.splitlines())] == [("down", "daily_limit")]


def test_a_job_that_still_runs_or_was_killed_counts(ready):
    limits(ready, claude={"daily_usd": 1.5})
    claude(ready, reply("a"), then=WAITS)
    with ready.start("run", "developer", "Work") as job:
        until(lambda: ready.json("jobs")["totals"]["usage"]["estimated_usd"])
        codex(ready)
        assert [each["adapter"] for each in run(ready)["attempts"]] == ["claude", "codex"]
        job.kill()
    assert ready.json("route", "developer")["adapter"] == "codex"


def test_a_role_with_no_chain_has_the_limit_too(ready):
    settings = policy(adapters={"claude": {"daily_usd": 0.5, "price": A_DOLLAR}})
    ready.write_policy(settings | {"role_model_policy": {"scribe": {"cli": "claude", "model": "opus"}}})
    claude(ready, answer("a"), DONE)
    ready.run("run", "scribe", "Write")
    assert "of its daily $0.50" in ready.run("run", "scribe", "Write", code=75).stderr


def test_spend_ages_out_and_a_damaged_count_passes_the_account_over(tmp_path):
    now = 1_798_000_000
    ledger = Ledger(tmp_path, "account", lambda: now, None)
    ledger.add(3)
    now += 3600
    back = ledger.add(1).status(2, now).retry_at
    assert 0 < back - (now + 23 * 3600) <= 600
    now = back - 1
    assert ledger.add().status(2, now).cause == "daily_limit"
    now = back
    assert ledger.add().status(2, now) is None
    (file := tmp_path / "spend-1/account.json").write_text("{")
    now = file.stat().st_mtime
    assert ledger.add().status(2, now).cause == "spend_unknown"


def test_the_frozen_spend_of_format_1_opens(tmp_path):
    (tmp_path / "spend-1").mkdir()
    (tmp_path / "spend-1/account.json").write_bytes((DATA / "frozen/spend-1/account.json").read_bytes())
    assert sum(Ledger(tmp_path, "account", lambda: 1_798_003_600, None).add().minutes.values()) == 4


def test_a_fleet_shares_the_limit_and_without_its_server_nobody_spends(ready, redis_server):
    ready.env["TURNOUT_STATE_URL"] = redis_server.url
    elsewhere = {"XDG_STATE_HOME": str(ready.root / "elsewhere"), "BERNSTEIN_AUDIT_KEY_PATH": str(ready.key)}
    limits(ready, claude={"daily_usd": 1.5})
    claude(ready, answer("a"), DONE)
    codex(ready)
    served = [run(ready, env=each)["attempts"][0]["adapter"] for each in ({}, elsewhere, {}, elsewhere)]
    assert served == ["claude", "claude", "codex", "codex"]
    limits(ready, claude={"daily_usd": 100})
    assert ready.json("route", "developer")["adapter"] == "claude"
    redis_server.kill()
    assert (ready.json("route", "developer")["adapter"], causes(ready)) == ("codex", ["spend_unknown", None])


# --- Last resorts ---


@pytest.mark.parametrize(
    ("held", "wait", "served"), [("4s", "1m", "claude"), ("1h", "1m", "codex"), ("1h", "", "codex")]
)
def test_a_last_resort_serves_only_if_nothing_better_is_due_back(ready, held, wait, served):
    limits(ready, codex={"last_resort": True})
    ready.run("hold", "claude", "--for", held, "--reason", "incident")
    run(ready, *(["--wait", wait] if wait else []))
    assert ready.launches() == [served]


def test_a_spared_last_resort_is_in_the_receipt_and_is_no_outage(ready):
    limits(ready, codex={"last_resort": True})
    ready.install_failing("claude", "API Error: 529 Overloaded")
    with ready.start("run", "developer", "Work", "--wait", "1h") as job:
        until(lambda: ready.json("jobs", "--state", "waiting")["jobs"])
        assert causes(ready) == ["overloaded", "last_resort"]
        ready.install("claude")
        ready.run("release", "claude")
        assert job.wait(60) == 0
    assert ready.launches() == ["claude", "claude"]
    ready.run("audit", "verify")
    assert "codex" not in json.dumps([each["adapter"] for each in ready.json("audit", "outages")["outages"]])


# --- What is stored ---


def test_a_frozen_table_keeps_its_limits(site):
    stored = DATA / "frozen/v4-limits/routing-table.json"
    table = Router.load(stored).table
    paid = Adapters(table.settings.adapters)["paid"]
    assert table.role("developer").budget == {"usd": 2, "tokens": 3_000_000}
    assert (paid.daily_usd, paid.last_resort, paid.price) == (20, True, {"input": 1.25, "output": 10})


def test_a_frozen_job_keeps_its_budget_and_its_estimate(site):
    shutil.copytree(DATA / "frozen/jobs-2-budget", site.state / "jobs")
    job = JobStore(SAMPLE_PROJECT).read("thrift")
    database.close()
    assert (job.state, job.request.options.budget_usd) == ("over_budget", 0.5)
    assert (job.usage.input_tokens, job.usage.priced_usd, job.usage.unpriced_tokens) == (9000, 0.75, 40)
