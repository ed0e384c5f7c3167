"""A failure moves the jobs that would meet it too, and no other."""

import hashlib
import json
import os
import shutil
import sys

import pytest

from support.site import BAD_KEY, QUOTA, Clock, Site, policy, until
from support.streams import THREAD, classes, item, replay, stream
from turnout import Verdict
from turnout.agents.failures import FAILURES
from turnout.health import fingerprints, keys

ALICE, BOB = ({"ANTHROPIC_API_KEY": f"fake-key-of-{name}"} for name in ("alice", "bob"))
GATEWAY = {"ANTHROPIC_BASE_URL": "https://gateway.invalid"}
GENERATED_KEY = "fake-" + hashlib.sha256(b"a key as vendors make them").hexdigest()


@pytest.fixture
def job(ready, monkeypatch):
    """`job(ALICE)` is one long-lived router, with its process's environment changed to the site's and these."""
    router, changed = ready.router(), set()

    def with_environment(*variables):
        for name in changed:
            monkeypatch.delenv(name, raising=False)
        for name, value in (pair for each in (ready.env, *variables) for pair in each.items()):
            changed.add(name)
            monkeypatch.setenv(name, value)
        return router

    return with_environment


def fails(router, kind):
    route = router.route("developer")
    assert route.adapter == "claude"
    router.report(route, Verdict(kind))


def goes_to(router):
    return router.peek("developer").adapter


def routed(site, env=None):
    return site.json("route", "developer", env=env)["adapter"]


def second_project(site, content=None):
    other = Site(site.root / "second")
    other.env = site.env
    other.write_policy(content)
    return other


def test_every_class_says_whom_it_holds_for():
    assert keys.TRAIT_OF.keys() == FAILURES.keys()


@pytest.mark.parametrize(
    ("kind", "benched"),
    [
        ("overloaded", "key login proxy path runtime"),
        ("rate_limited", "proxy path runtime"),
        ("quota_exhausted", "proxy path runtime"),
        ("model_unavailable", "proxy path runtime"),
        ("auth", "proxy path runtime"),
        ("launch_failed", "key login endpoint proxy"),
        ("unreachable", "key login path runtime"),
        ("timeout", "key login path runtime"),
    ],
)
def test_whom_each_class_benches(ready, job, kind, benched):
    differences = {
        "nothing": {},
        "what_does_not_matter": {"HOME": str(ready.root), "TASK": "17"},
        "key": BOB,
        "login": {"CLAUDE_CONFIG_DIR": str(ready.root / "second-login")},
        "endpoint": GATEWAY,
        "proxy": {"HTTPS_PROXY": "http://proxy.invalid:3128"},
        "path": {"PATH": f"{ready.root}/more:{ready.bin}"},
        "runtime": {"NODE_OPTIONS": "--max-old-space-size=8192"},
    }
    fails(job(), kind)
    moved = {name for name, each in differences.items() if job(each).route("developer").adapter == "codex"}
    assert moved == {"nothing", "what_does_not_matter", *benched.split()}


@pytest.mark.parametrize("message", [BAD_KEY, QUOTA])
def test_a_recorded_failure_follows_the_key_and_not_the_project_or_the_home(ready, message):
    ready.env["XDG_STATE_HOME"] = str(ready.root / "state")
    other = second_project(ready)
    ready.report("claude/opus", message, env=ALICE)
    assert [routed(ready, each) for each in (ALICE, BOB, {})] == ["codex", "claude", "claude"]
    assert routed(other, ALICE | {"HOME": str(other.home), "CLAUDE_CONFIG_DIR": str(other.home)}) == "codex"


def test_a_job_with_no_node_on_its_path_moves_only_itself(ready):
    ready.install("claude", script="node")
    (tools := ready.root / "tools").mkdir()
    ready.script(tools / "node", "echo done")
    for _ in range(2):
        ready.run("run", "developer", "hello")
    assert ready.launches() == ["claude", "codex", "codex"]
    second_project(ready).run("run", "developer", "hello", env={"PATH": f"{tools}:{ready.bin}"})
    assert ready.launches()[3:] == ["claude"]
    assert routed(ready) == "codex"


@pytest.mark.parametrize(("pinned_in", "elsewhere"), [("project", "claude"), (".", "codex")])
def test_a_pinned_version_that_is_not_installed_moves_only_the_jobs_that_it_applies_to(ready, pinned_in, elsewhere):
    (ready.root / pinned_in / ".tool-versions").write_text("nodejs 18.0.0\n")
    fails(ready.router(), "launch_failed")
    assert (routed(ready), routed(second_project(ready))) == ("codex", elsewhere)


def test_mistyped_args_bench_only_that_definition(ready):
    mistyped = policy(adapters={"claude": {"args": ["--max-turn", "3"]}})
    fails(second_project(ready, mistyped).router(), "launch_failed")
    assert routed(ready) == "claude"
    ready.write_policy(mistyped)
    assert routed(ready) == "codex"


@pytest.mark.parametrize(("developer", "next_job"), [("full", "codex"), ("edit", "claude")])
def test_a_broken_sandbox_benches_codex_only_if_every_role_needs_one(ready, developer, next_job):
    content = policy({"default": ["codex/gpt", "claude/opus"]})
    content["turnout"] = {"roles": {"reviewer": {"permissions": "read"}, "developer": {"permissions": developer}}}
    ready.write_policy(content)
    no_sandbox = item("command_execution", command="ls", aggregated_output="bwrap: pivot_root: Invalid", exit_code=1)
    replay(ready, "codex", 0, stream(THREAD, no_sandbox, {"type": "turn.completed"}))
    assert classes(ready.json("run", "reviewer", "hello")) == ["launch_failed", "ok"]
    assert routed(ready) == next_job


@pytest.mark.parametrize(("args", "next_job"), [({"claude": ["--max-turn", "3"]}, "claude"), ({}, "codex")])
def test_a_flag_that_only_one_role_passes_benches_nobody(ready, args, next_job):
    content = policy()
    content["turnout"] = {"roles": {"developer": {"args": args}}}
    ready.write_policy(content)
    ready.install_failing("claude", "error: unknown option --max-turn")
    assert classes(ready.json("run", "developer", "hello")) == ["launch_failed", "ok"]
    assert routed(ready) == next_job


@pytest.mark.parametrize(
    ("settings", "elsewhere"),
    [
        ({"adapters": {"claude": {"args": ["--model", "opsu"]}}}, "claude"),
        ({"roles": {"developer": {"args": {"claude": ["--model=opsu"]}}}}, "claude"),
        ({"adapters": {"claude": {"env": {"ANTHROPIC_DEFAULT_OPUS_MODEL": "opsu"}}}}, "claude"),
        ({"adapters": {"claude": {"args": ["--model=opus"]}}}, "codex"),
        ({"adapters": {"claude": {"args": ["-p", "--model", "{model}[1m]"]}}}, "codex"),
        ({"adapters": {"claude": {"env": {"ANTHROPIC_DEFAULT_HAIKU_MODEL": "small"}}}}, "codex"),
    ],
)
def test_a_mistyped_model_in_place_of_the_chains_benches_nobody(ready, settings, elsewhere):
    ready.write_policy(policy() | {"turnout": settings})
    ready.install_failing("claude", "There is an issue with the selected model (opsu). It may not exist.")
    assert classes(ready.json("run", "developer", "hello")) == ["model_unavailable", "ok"]
    assert routed(second_project(ready)) == elsewhere


def test_a_script_of_one_project_is_not_that_of_another(ready):
    content = policy(adapters={"claude": {"binary": "sh", "args": ["agent.sh", "{model}"]}})
    ready.write_policy(content)
    other = second_project(ready, content)
    for each in (ready, other):
        (each.project / "agent.sh").touch()
    fails(ready.router(), "launch_failed")
    assert (routed(ready), routed(other)) == ("codex", "claude")


def test_a_key_that_the_policy_hands_over_counts_and_so_does_its_absence(ready):
    ready.write_policy(policy(adapters={"claude": {"env": {"ANTHROPIC_API_KEY": "${TEAM_KEY}"}}}))
    ready.report("claude/opus", QUOTA, env={"TEAM_KEY": "fake-key-of-alice"})
    assert [routed(ready, {"TEAM_KEY": each}) for each in ("fake-key-of-alice", "other", "")] == [
        "codex",
        "claude",
        "claude",
    ]
    assert routed(second_project(ready), ALICE) == "codex"


@pytest.mark.parametrize(("declared", "with_more_keys"), [({}, "kimi"), ({"key_env": ["KIMI_API_KEY"]}, "codex")])
def test_a_program_of_the_users_own_is_benched_for_the_keys_that_it_may_have_read(ready, declared, with_more_keys):
    adapters = {"kimi": {"args": ["--model", "{model}"], **declared}}
    ready.write_policy(policy({"developer": ["kimi/k2", "codex/gpt"]}, adapters=adapters))
    ready.install("kimi")
    ready.report("kimi/k2", BAD_KEY, env=(stale := {"KIMI_API_KEY": "stale"}))
    jobs = [stale, stale | {"TASK": "17"}, {"KIMI_API_KEY": "good"}, stale | ALICE]
    assert [routed(ready, each) for each in jobs] == ["codex", "codex", "kimi", with_more_keys]


def test_a_private_verdict_benches_nobody(job):
    job().report(job().route("developer"), Verdict("timeout", private=True))
    assert goes_to(job()) == "claude"


def test_a_key_in_a_projects_own_settings_counts(ready):
    (ready.project / ".claude").mkdir()
    (ready.project / ".claude" / "settings.json").write_text(json.dumps({"env": ALICE}))
    ready.report("claude/opus", BAD_KEY)
    other = second_project(ready)
    assert [routed(ready), routed(other), routed(other, ALICE)] == ["codex", "claude", "codex"]


def put_settings(file, **settings):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(settings))


def test_a_key_in_the_folder_where_the_agent_works_counts(ready):
    put_settings((folder := ready.root / "elsewhere") / ".claude/settings.json", env=ALICE)
    ready.install_failing("claude", BAD_KEY)
    ready.run("run", "developer", "hello", "--config", ready.config, cwd=folder)
    ready.router().run("developer", "hello", cwd=folder)
    assert ready.launches() == ["claude", "codex", "codex"]
    assert [routed(ready), routed(ready, ALICE)] == ["claude", "codex"]


def test_the_main_worktrees_local_settings_count_in_a_linked_one(ready):
    for command in (["init"], ["add", "."], ["commit", "-m", "first"], ["worktree", "add", "../linked"]):
        ready.git(*command)
    put_settings(ready.project / ".claude/settings.local.json", env=ALICE)
    ready.report("claude/opus", BAD_KEY, cwd=ready.root / "linked")
    other = second_project(ready)
    assert [routed(ready), routed(other), routed(other, ALICE)] == ["codex", "claude", "codex"]


@pytest.mark.parametrize("given", ["own.json", json.dumps({"env": ALICE})])
def test_a_key_in_settings_that_args_name_counts(ready, given):
    ready.write_policy(policy(adapters={"claude": {"args": ["--settings", given]}}))
    put_settings(ready.project / "own.json", env=ALICE)
    ready.report("claude/opus", BAD_KEY)
    other = second_project(ready)
    assert [routed(ready), routed(other), routed(other, ALICE)] == ["codex", "claude", "codex"]


@pytest.mark.parametrize(("is_the_users", "elsewhere"), [(False, "claude"), (True, "codex")])
def test_a_projects_own_key_helper_is_an_account_of_its_own(ready, is_the_users, elsewhere):
    other = second_project(ready)
    for top in [ready.home] if is_the_users else [ready.project, other.project]:
        put_settings(top / ".claude/settings.json", apiKeyHelper="cat .key")
    ready.report("claude/opus", BAD_KEY)
    assert [routed(ready), routed(other)] == ["codex", elsewhere]


def test_a_success_clears_only_what_applies_to_its_job(job):
    fails(job(ALICE), "quota_exhausted")
    under_way = job(BOB).route("developer")
    job(BOB).report(under_way, Verdict("ok"))
    assert (goes_to(job(ALICE)), goes_to(job(BOB))) == ("codex", "claude")


def test_one_accounts_trial_ends_the_endpoints_outage_for_all(ready, monkeypatch):
    router = ready.router(clock=(clock := Clock()))
    fails(router, "overloaded")
    clock.now += 61
    monkeypatch.setenv("ANTHROPIC_API_KEY", "fake-key-of-bob")
    trial = router.route("developer")
    assert trial.lease
    router.report(trial, Verdict("ok"))
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert (router.route("developer").adapter, router.route("developer").lease) == ("claude", None)


def test_an_outcome_belongs_to_the_environment_that_its_task_was_routed_in(job):
    of_alice, _ = job(ALICE).route("developer"), job(BOB).route("developer")
    job(BOB).report(of_alice, Verdict("quota_exhausted"))
    assert [goes_to(job(each)) for each in (BOB, ALICE, BOB)] == ["claude", "codex", "claude"]


def test_a_router_probes_again_when_its_path_changes(ready, job):
    (elsewhere := ready.root / "elsewhere").mkdir()
    shutil.copy(ready.bin / "codex", elsewhere)
    paths = [{}, {"PATH": str(elsewhere)}, {}]
    assert [job(each).route("developer").adapter for each in paths] == ["claude", "codex", "claude"]


def test_a_command_probe_is_shared_only_on_the_same_path(ready):
    probe = {"kind": "command", "argv": ["sh", "-c", "echo >>asked; node"]}
    ready.write_policy(policy(adapters={"claude": {"probe": probe}}))
    (tools := ready.root / "tools").mkdir()
    ready.script(tools / "node", "true")
    with_node = {"PATH": f"{tools}:{ready.bin}"}
    assert [routed(ready, each) for each in ({}, with_node, {"TASK": "17"}, with_node)] == ["codex", "claude"] * 2
    assert (ready.project / "asked").read_text() == "\n\n"


def test_each_host_has_its_own_localhost(ready, job, monkeypatch):
    local = {"ANTHROPIC_BASE_URL": "http://localhost:9"}
    for endpoint in (local, GATEWAY):
        fails(job(endpoint), "overloaded")
    name = os.uname()
    monkeypatch.setattr(os, "uname", lambda: os.uname_result((name[0], "another-host", *name[2:])))
    assert (goes_to(job(local)), goes_to(job(GATEWAY))) == ("claude", "codex")


def test_a_warm_peek_calls_only_the_clock_even_while_an_account_is_benched(ready, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "fake-key-of-alice")
    router, called = ready.router(clock=Clock()), []
    fails(router, "quota_exhausted")
    router.peek("developer")
    sys.setprofile(lambda _, event, function: event == "c_call" and called.append(function.__name__))
    route = router.peek("developer")
    sys.setprofile(None)
    assert route.adapter == "codex"
    assert set(called) <= {"get", "getattr", "setprofile"}


def test_a_dispatch_makes_no_fingerprint_while_the_adapter_is_well(job, monkeypatch):
    router = job(ALICE)
    router.report(router.route("developer"), Verdict("ok"))
    monkeypatch.setattr(fingerprints, "_Setup", None)
    assert job(BOB).route("developer").adapter == "claude"


def test_hold_and_release_cover_every_account_and_status_shows_them_all(ready):
    ready.report("claude/opus", QUOTA, env=ALICE)
    ready.report("claude/opus", BAD_KEY)
    status = ready.json("status", env=ALICE)
    assert [each["cause"] for each in status["elements"]] == ["quota_exhausted", None]
    listed = [(each["cause"], each["holds_for"], each["applies_to_caller"]) for each in status["cooldowns"]]
    assert listed == [("quota_exhausted", "account", True), ("auth", "account", False)]
    own, others = ready.run("status", env=BOB).stdout.split("only to other jobs")
    assert "benched" not in own
    assert "quota_exhausted" in others
    assert "the default account" in others
    ready.run("hold", "claude", "--for", "1h", "--reason", "incident", env=ALICE)
    assert routed(ready, BOB) == "codex"
    assert sorted(ready.json("release", "claude", env=BOB)["ended"]) == ["auth", "hold", "quota_exhausted"]
    assert [routed(ready, each) for each in (ALICE, BOB, {})] == ["claude"] * 3
    assert ready.json("status")["cooldowns"] == []


def test_the_drill_fails_for_the_rejected_key_and_tells_the_others(ready):
    ready.report("claude/opus", BAD_KEY, env=ALICE)
    assert ready.json("doctor", "--failover-drill", env=ALICE, code=1)["elements"][0]["cause"] == "auth"
    row = ready.json("doctor", "--failover-drill", env=BOB)["elements"][0]
    assert row["healthy"]
    assert any("out for other jobs" in note and "auth" in note for note in row["notes"])


def test_a_notification_says_whom_it_holds_for(ready):
    ready.write_policy(policy(notify=["sh", "-c", "cat >>events"]))
    ready.report("claude/opus", QUOTA, env=ALICE)
    event = json.loads(until(lambda: (events := ready.project / "events").exists() and events.read_text()))
    (cooldown,) = ready.json("status")["cooldowns"]
    assert (event["event"], event["holds_for"], event["fingerprint"]) == ("down", "account", cooldown["fingerprint"])


def test_no_secret_is_stored(ready, job):
    ready.write_policy(policy(adapters={"claude": {"probe": {"kind": "command", "argv": ["sh", "-c", ":"]}}}))
    urls = {"ANTHROPIC_BASE_URL": "https://me:hunter2@gateway.invalid", "HTTPS_PROXY": "http://me:hunter3@p.invalid"}
    for kind in FAILURES:
        job(ALICE, urls)
        fails(ready.router(), kind)
        stored = ready.stored_bytes()
        assert not [each for each in (b"alice", b"hunter", b".invalid") if each in stored]
        ready.run("release", "claude")


@pytest.mark.parametrize(
    ("secret", "is_guessable"),
    [
        ("sk-1234", True),
        ("correct-horse-battery-staple-of-the-team-2026", True),
        ("a1" * 30, True),
        (GENERATED_KEY, False),
    ],
)
def test_only_a_guessable_key_pays_for_the_slow_hash_and_keeps_few_bits(secret, is_guessable, monkeypatch):
    fingerprints._slow_digest.cache_clear()
    slow, calls = hashlib.scrypt, []
    monkeypatch.setattr(hashlib, "scrypt", lambda *args, **options: calls.append(1) or slow(*args, **options))
    one, again, elsewhere = (fingerprints.digest([namespace], [secret]) for namespace in ("one", "one", "other"))
    assert one == again != elsewhere
    assert (len(calls), len(one)) == ((2, 5) if is_guessable else (0, 16))


def test_successes_under_ever_new_keys_do_not_grow_the_state(ready, job):
    fails(job(ALICE), "quota_exhausted")
    sizes = []
    for number in range(120):
        router = job({"ANTHROPIC_API_KEY": f"{GENERATED_KEY}{number}"})
        router.report(router.route("developer"), Verdict("ok"))
        sizes.append(len(json.loads((ready.state / "health/default/state.json").read_bytes())["entries"]))
    assert sizes[60] == sizes[-1]
    assert goes_to(job(ALICE)) == "codex"
