import json
import re
import shlex
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.far_away import FarAway
from support.servers import free_port
from support.site import BAD_KEY, OPENSSL, QUOTA, REPOSITORY, Site, policy, until
from turnout import Verdict
from turnout.base import files
from turnout.health import machine
from turnout.health.server import Server

ALICE, BOB = ({"ANTHROPIC_API_KEY": f"fake-key-of-{name}"} for name in ("alice", "bob"))

# A host's scheduler: for each line on stdin, one dispatch.
ON_REQUEST = """
import sys, turnout
router = turnout.Router.load("generated/routing-table.json")
for _ in sys.stdin:
    print(router.route("developer").adapter, flush=True)
"""
UNTIL_TOLD = """
import os, sys, time, turnout
router, count = turnout.Router.load("generated/routing-table.json"), 0
while not os.path.exists(sys.argv[1]):
    route = router.route("developer")
    assert route.adapter == "codex"
    router.report(route, turnout.Verdict("ok"))
    count += 1
    time.sleep(0.02)
print(count)
"""


@pytest.fixture
def fleet(ready, redis_server, tmp_path):
    """Makes hosts that share nothing but the server. They are patient, or a busy machine would cut them off."""

    def make(size, timeout_seconds=10):
        ready.write_policy(policy(state={"url": "${FLEET}", "namespace": "ci", "timeout_seconds": timeout_seconds}))
        ready.run("compile")
        hosts = [Site(tmp_path / f"host{number}") for number in range(size)]
        for host in hosts:
            shutil.copytree(ready.project, host.project, dirs_exist_ok=True)
            host.install("claude", "codex")
            host.env["FLEET"] = redis_server.url
        return hosts

    return make


def shared_state(host):
    return [each["shared_state"] for each in host.receipts()[-1:]]


def test_sixteen_hosts(fleet, redis_server):
    hosts = fleet(16)
    schedulers = [host.start_python(ON_REQUEST, stdin=subprocess.PIPE) for host in hosts]

    def everyone_dispatches():
        for each in schedulers:
            print(file=each.stdin, flush=True)
        return [each.stdout.readline().strip() for each in schedulers]

    assert everyone_dispatches() == ["claude"] * 16
    hosts[0].report("claude/opus", BAD_KEY)
    assert everyone_dispatches() == ["codex"] + ["claude"] * 15
    hosts[0].run("release", "claude")
    hosts[1].run("hold", "claude", "--for", "1h", "--reason", "incident")
    assert everyone_dispatches() == ["codex"] * 16
    hosts[2].run("release", "claude")
    assert everyone_dispatches() == ["claude"] * 16
    hosts[3].report("claude/opus", "You've hit your usage limit. Try again in 2 hours.")
    assert everyone_dispatches() == ["codex"] * 16
    hosts[4].report("claude/opus", "You've hit your usage limit. Try again in 1s.")
    time.sleep(1.2)
    assert everyone_dispatches().count("claude") == 1
    for each in schedulers:
        each.communicate()
    (key,) = redis_server.client.keys()
    assert key == b"turnout:ci:health"
    assert redis_server.client.ttl(key) > 0
    assert all(redis_server.PASSWORD.encode() not in host.stored_bytes() for host in hosts)
    story = hosts[0].json("audit", "outages", "--no-key", *(host.audit for host in hosts))["outages"]
    assert [[each["cause"] for each in outage["causes"]] for outage in story] == [
        ["auth"],
        ["hold"],
        ["quota_exhausted"],
    ]


def test_killing_pausing_and_restarting_the_server_loses_nothing(fleet, redis_server, tmp_path):
    hosts = fleet(3, timeout_seconds=1)
    hosts[0].run("hold", "claude", "--for", "1h", "--reason", "incident")
    workers = [host.start_python(UNTIL_TOLD, tmp_path / "stop") for host in hosts]
    for act, expected in [
        (lambda: None, "connected"),
        (redis_server.pause, "degraded"),
        (redis_server.resume, "connected"),
        (redis_server.kill, "degraded"),
        (redis_server.start, "connected"),
    ]:
        act()
        until(lambda expected=expected: all(shared_state(host) == [expected] for host in hosts))
    (tmp_path / "stop").touch()
    for host, worker in zip(hosts, workers, strict=True):
        stdout, stderr = worker.communicate(timeout=60)
        assert worker.returncode == 0, stderr
        assert host.json("audit", "verify")["receipts"] == int(stdout)
    assert b"incident" in redis_server.client.get("turnout:ci:health")


def test_a_dead_server_is_not_asked_on_every_dispatch_and_learns_what_it_missed(fleet, redis_server):
    one, other = fleet(2)
    redis_server.kill()
    assert "only this machine" in one.run("hold", "claude", "--for", "1h", "--reason", "incident").stderr
    assert one.json("status")["shared_state"] == "degraded"
    redis_server.start()
    before = redis_server.client.info("stats")["total_connections_received"]
    one.python(ON_REQUEST, stdin="\n" * 50)
    assert [each["shared_state"] for each in one.receipts()].count("degraded") >= 1
    assert redis_server.client.info("stats")["total_connections_received"] - before <= 1
    assert one.json("status")["shared_state"] == "connected"
    assert other.json("route", "developer")["adapter"] == "codex"


def test_a_healthy_dispatch_reads_once_and_writes_nothing(fleet, redis_server):
    (host,) = fleet(1)
    host.run("hold", "codex", "--for", "1h", "--reason", "incident")
    redis_server.client.config_resetstat()
    host.python(ON_REQUEST, stdin="\n" * 100)
    calls = {name: each["calls"] for name, each in redis_server.client.info("commandstats").items()}
    assert {name: number for name, number in calls.items() if number > 2} == {"cmdstat_get": 100, "cmdstat_time": 100}


def test_cooldowns_run_on_the_servers_clock(fleet):
    slow, other = fleet(2)
    slow.python(
        "import time, turnout; r = turnout.Router.from_config(clock=lambda: time.time() - 7200)\n"
        "r.report(r.route('developer'), turnout.Verdict('overloaded'))"
    )
    assert other.json("route", "developer")["adapter"] == "codex"


@pytest.mark.parametrize(
    "url", ["cache:6379", "redis://:hunter2/x@cache/0", "redis://:hunter2@cache:port", "redis://:hunter2@c?x=1"]
)
def test_a_bad_url_gets_the_fix_and_is_not_printed(ready, url):
    result = ready.run("route", "developer", "--json", env={"TURNOUT_STATE_URL": url}, code=2)
    assert "Write it as" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr


def test_a_wrong_password_or_a_missing_extra_is_named(ready, redis_server):
    ready.write_policy(policy(state={"timeout_seconds": 10}))
    env = {"TURNOUT_STATE_URL": redis_server.url.replace("horse", "mule")}
    assert "rejected the password" in ready.run("status", env=env).stdout
    without_redis = "import sys; sys.modules['redis'] = None; import turnout.__main__"
    assert "turnout[redis]" in ready.python(without_redis, "route", "developer", env=env, code=2).stderr


@pytest.mark.skipif(not OPENSSL, reason="needs openssl to make a certificate")
def test_tls(ready, start_redis):
    port, (cert, key) = free_port(), ready.make_a_certificate()
    server = start_redis(
        "--tls-port", str(port), "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no"
    )
    ready.write_policy(policy(state={"timeout_seconds": 10}))
    url = f"rediss://:{server.PASSWORD}@127.0.0.1:{port}/0"
    assert ready.json("status", env={"TURNOUT_STATE_URL": url})["shared_state"] == "degraded"
    ready.report("claude/opus", QUOTA, env={"TURNOUT_STATE_URL": f"{url}?ssl_ca_certs={cert}"})
    assert ready.json("status", env={"TURNOUT_STATE_URL": f"{url}?ssl_ca_certs={cert}"})["shared_state"] == "connected"
    assert json.loads(server.client.get("turnout:default:health"))["entries"][0]["cause"] == "quota_exhausted"


def test_a_server_that_refuses_writes_still_has_its_holds_obeyed(fleet, redis_server):
    one, other = fleet(2)
    other.run("hold", "claude", "--for", "1h", "--reason", "incident")
    redis_server.client.config_set("maxmemory", 1)
    one.report("gemini/pro", QUOTA)
    assert one.json("route", "developer")["adapter"] == "codex"


def test_a_release_of_a_hold_that_this_host_never_saw_spreads_later(fleet, redis_server):
    one, other = fleet(2, timeout_seconds=3)
    other.run("hold", "claude", "--for", "30d", "--reason", "incident")
    redis_server.pause()
    one.run("release", "claude")
    redis_server.resume()
    one.run("status")
    assert other.json("route", "developer")["adapter"] == "claude"


def test_a_burst_of_threads_is_no_outage(ready, redis_server, monkeypatch):
    ready.write_policy(policy(state={"timeout_seconds": 30}, audit={"sync": False}))
    monkeypatch.setenv("TURNOUT_STATE_URL", redis_server.url)
    router = ready.router()
    redis_server.pause()
    with ThreadPoolExecutor(150) as pool:
        for _ in range(150):
            pool.submit(router.route, "developer")
        time.sleep(0.5)
        redis_server.resume()
    assert [each["shared_state"] for each in ready.receipts()] == ["connected"] * 150


def test_a_newer_hosts_state_is_left_alone_and_stops_nobody(fleet, redis_server):
    (host,) = fleet(1)
    newer = b'{"format": "turnout-health", "format_version": 2}'
    redis_server.client.set("turnout:ci:health", newer)
    host.run("hold", "claude", "--for", "1h", "--reason", "incident")
    assert "newer Turnout" in host.run("status").stdout
    assert redis_server.client.get("turnout:ci:health") == newer


def routed(hosts, env=None):
    return [host.json("route", "developer", env=env)["adapter"] for host in hosts]


@pytest.mark.parametrize("message", [QUOTA, BAD_KEY])
def test_hosts_share_a_keys_failure_with_that_key_alone(fleet, message):
    one, other = fleet(2)
    one.report("claude/opus", message, env=ALICE)
    assert routed([other], ALICE) + routed([other], BOB) + routed([one, other]) == ["codex"] + ["claude"] * 3
    assert [each["applies_to_caller"] for each in other.json("status")["cooldowns"]] == [False]


def test_a_release_while_cut_off_covers_accounts_that_this_host_never_saw(fleet, redis_server):
    one, other = fleet(2, timeout_seconds=3)
    other.report("claude/opus", QUOTA, env=ALICE)
    redis_server.pause()
    one.run("release", "claude")
    redis_server.resume()
    one.run("status")
    assert routed([other], ALICE) == ["claude"]
    other.report("claude/opus", QUOTA, env=ALICE)
    assert routed([one], ALICE) == ["codex"]


def failures_on(server):
    entries = json.loads(server.client.get("turnout:default:health"))["entries"]
    return {each["model"] for each in entries if each["cause"]}


@pytest.mark.parametrize("separate_hosts", [False, True])
def test_simultaneous_reports_to_a_far_server_go_together_and_all_arrive(
    ready, redis_server, monkeypatch, separate_hosts
):
    monkeypatch.setenv("BERNSTEIN_AUDIT_KEY_PATH", str(ready.key))
    models = [f"model-{number}" for number in range(25)]
    ready.write_policy(policy({each: [f"claude/{each}"] for each in models}, state={"timeout_seconds": 10}))
    with FarAway(redis_server.port, 0.3) as proxy, ThreadPoolExecutor(25) as pool:
        routes = list(map(ready.router().route, models))
        monkeypatch.setenv("TURNOUT_STATE_URL", redis_server.url.replace(str(redis_server.port), str(proxy.port)))
        routers = []
        for model in models:
            monkeypatch.setenv("XDG_STATE_HOME", str(ready.home / model if separate_hosts else ready.state.parent))
            routers.append(ready.router())
        list(pool.map(lambda router, route: router.report(route, Verdict("overloaded")), routers, routes))
    assert failures_on(redis_server) == set(models)
    assert redis_server.client.info("commandstats")["cmdstat_exec"]["calls"] < (150 if separate_hosts else 12)


def test_the_state_file_is_not_locked_while_the_server_is_asked(ready, redis_server):
    ready.write_policy(policy(state={"timeout_seconds": 60}))
    redis_server.client.client_pause(60_000, all=False)  # reads are answered, and writes wait
    env = {"TURNOUT_STATE_URL": redis_server.url}
    for command in (["hold", "codex", "--for", "1h", "--reason", "incident"], ["run", "developer", "hello"]):
        with ready.start(*command, env=env) as waiting:
            until(lambda: redis_server.client.info("clients")["blocked_clients"])
            ready.report("gemini/pro", QUOTA)
            assert waiting.poll() is None
            waiting.kill()
        until(lambda: not redis_server.client.info("clients")["blocked_clients"])


def test_the_documented_acl_is_enough_and_needs_time(fleet, redis_server):
    (rule,) = re.findall(r"ACL SETUSER .*", (REPOSITORY / "docs" / "fleets.md").read_text())
    redis_server.client.execute_command(*shlex.split(rule.replace("$PASSWORD", "for-the-hosts")))
    one, other = fleet(2)
    one.env["FLEET"] = other.env["FLEET"] = url = f"redis://turnout:for-the-hosts@127.0.0.1:{redis_server.port}/1"
    one.run("hold", "claude", "--for", "1h", "--reason", "incident")
    assert routed([other]) == ["codex"]
    other.run("release", "claude")
    other.report("claude/opus", QUOTA)
    assert routed([one]) == ["codex"]
    assert "gemini" in overtaken_once(url)
    assert redis_server.client.acl_log() == []
    redis_server.client.execute_command("ACL", "SETUSER", "turnout", "-append")
    assert "qwen" in overtaken_once(url, "qwen")
    redis_server.client.execute_command("ACL", "SETUSER", "turnout", "-time")
    assert "'time'" in one.run("status").stdout


def overtaken_once(url, adapter="gemini"):
    """Write while another host gets in between. Returns the adapters that the server then knows."""
    ours, theirs = Server(url, "race", 10), Server(url, "race", 10)
    interruptions = [lambda state, now: machine.hold(state, "codex", None, now + 60, "", now)]

    def change(state, now):
        if interruptions:
            theirs.update(interruptions.pop())
        return machine.hold(state, adapter, None, now + 60, "", now)

    ours.update(change, only_merges=True)
    return {key.adapter for key in theirs.read()[0]}


@pytest.mark.parametrize(
    ("definition", "variables", "elsewhere"),
    [
        ({"binary": "claude", "env": {"MINE_API_KEY": "${ANTHROPIC_API_KEY}"}}, ALICE, "codex"),
        ({"binary": "claude", "env": {"NO_COLOR": "1"}}, ALICE, "mine"),
        ({"extends": "claude"}, {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "ci"}, "mine"),
    ],
)
def test_a_rejected_key_is_shared_but_not_a_login_with_settings(fleet, definition, variables, elsewhere):
    one, other = fleet(2)
    for host in (one, other):
        settings = {"state": {"url": "${FLEET}", "timeout_seconds": 10}, "adapters": {"mine": definition}}
        host.write_policy(policy({"developer": ["mine/opus", "codex/gpt-5.2"]}, **settings))
        host.run("compile")
    one.python(
        "import turnout; r = turnout.Router.from_config(); r.report(r.route('developer'), turnout.Verdict('auth'))",
        env=variables,
    )
    assert routed([one, other], variables) == ["codex", elsewhere]


def test_a_process_that_hangs_in_its_turn_does_not_keep_reports_from_the_fleet(fleet):
    one, other = fleet(2, timeout_seconds=1)
    one.run("hold", "codex", "--for", "1h", "--reason", "incident")
    (turn,) = one.state.rglob("uploads-*.lock")
    with files.locked(turn):
        one.report("claude/opus", QUOTA)
    assert [each["cause"] for each in other.json("status")["elements"]] == ["quota_exhausted", "hold"]
