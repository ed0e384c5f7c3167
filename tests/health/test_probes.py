import pytest

from support.servers import free_port
from support.site import is_alive, policy, until

KEYS = dict.fromkeys(["ANTHROPIC_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY", "OPENAI_API_KEY"], "fake-key-for-a-test")


def probed_by(site, script, **options):
    probe = {"kind": "command", "argv": [site.script(site.root / "probe", script), "{model}"], **options}
    site.write_policy(policy({"developer": ["claude/opus", "claude/sonnet"]}, adapters={"claude": {"probe": probe}}))


def looked_up(site, name, base_url, env=KEYS, **options):
    adapter = name.partition("/")[0]
    site.install(adapter)
    probe = {"kind": "model_lookup", "base_url": base_url, **options}
    site.write_policy(policy({"dev": [name]}, adapters={adapter: {"probe": probe}}))
    (row,) = site.json("doctor", "--failover-drill", code=None, env=env)["elements"]
    return row


def test_a_command_is_asked_once_for_each_model_by_all_processes(ready):
    probed_by(ready, 'echo "$1" >>asked; [ "$1" = sonnet ]')
    jobs = [ready.start("route", "developer") for _ in range(4)]
    assert [job.communicate(timeout=60)[0] for job in jobs] == ["claude\tsonnet\n"] * 4
    assert sorted((ready.project / "asked").read_text().split()) == ["opus", "sonnet"]
    assert ready.receipts()[0]["probe_results"][0]["probe_kind"] == "command"
    ready.run("doctor", "--failover-drill", code=1)
    assert len((ready.project / "asked").read_text().split()) == 4


def test_probes_run_at_once(ready):
    probed_by(ready, 'echo >"$1"; until [ -e opus ] && [ -e sonnet ]; do sleep 0.05; done')
    ready.run("doctor", "--failover-drill")


def test_a_probe_that_hangs_is_ended_and_has_failed(ready):
    probed_by(ready, '[ "$1" = sonnet ] || { sleep 600 & echo $! >pid; wait; }', timeout_seconds=3)
    assert "timed out" in ready.run("route", "developer").stderr
    until(lambda: not is_alive(int((ready.project / "pid").read_text())))


def test_no_probe_vouches_for_a_missing_program(site):
    probed_by(site, "true")
    assert site.json("route", "developer", code=75)["elements"][0]["cause"] == "not_installed"


def test_a_callers_own_probe(ready):
    external = {"probe": {"kind": "external"}}
    ready.write_policy(policy({"dev": ["a/raises", "a/down", "a/up"]}, adapters={"a": external}))
    router = ready.router(probe=lambda adapter, model: {"down": False, "up": True}[model])
    assert router.route("dev").model == "up"
    assert ready.receipts()[0]["probe_results"][0]["detail"] == "external probe raised KeyError"


@pytest.mark.parametrize(
    ("name", "base", "path"),
    [
        ("claude/claude-x", "", "/v1/models/claude-x"),
        ("codex/gpt-x", "/v1", "/v1/models/gpt-x"),
        ("gemini/gemini-x", "", "/v1beta/models/gemini-x"),
        ("opencode/anthropic/claude-x", "", "/v1/models/claude-x"),
    ],
)
@pytest.mark.parametrize(
    ("scenario", "cause"), [("ok", None), ("auth", "auth"), ("model_not_found", "model_unavailable")]
)
def test_model_lookup(site, provider, name, base, path, scenario, cause):
    assert looked_up(site, name, f"{provider.url}/{scenario}{base}")["cause"] == cause
    assert [(each.method, each.path, each.has_key) for each in provider.requests] == [
        ("GET", f"/{scenario}{path}", True)
    ]


def test_model_lookup_minds_aliases_missing_keys_and_the_network(site, provider):
    assert looked_up(site, "claude/opus", f"{provider.url}/model_not_found")["healthy"]
    assert looked_up(site, "claude/opus", f"{provider.url}/auth")["cause"] == "auth"
    assert "ANTHROPIC_API_KEY is not set" in looked_up(site, "claude/opus", provider.url, env={})["detail"]
    assert looked_up(site, "claude/opus", f"http://127.0.0.1:{free_port()}")["cause"] == "unreachable"
    assert "timed out" in looked_up(site, "claude/opus", f"{provider.url}/hang", timeout_seconds=0.3)["detail"]


def test_an_async_probe_is_awaited(ready):
    async def probe(adapter, model):
        return model == "up"

    ready.write_policy(policy({"dev": ["a/down", "a/up"]}, adapters={"a": {"probe": {"kind": "external"}}}))
    assert ready.router(probe=probe).route("dev").model == "up"


def test_a_result_for_one_key_is_not_served_to_another(ready):
    probed_by(ready, '[ "$ANTHROPIC_API_KEY" = the-new-key ]')
    ready.run("route", "developer", env={"ANTHROPIC_API_KEY": "the-old-key"}, code=75)
    assert ready.json("route", "developer", env={"ANTHROPIC_API_KEY": "the-new-key"})["model"] == "opus"
    assert b"the-new-key" not in ready.stored_bytes()


def test_a_probe_does_not_outlive_turnout(ready):
    probed_by(ready, 'sleep 1; echo $$ >"$1"; sleep 600', timeout_seconds=600)
    with ready.start("route", "developer") as routing:
        pid = int(until(lambda: (ready.project / "opus").exists() and (ready.project / "opus").read_text()))
        routing.kill()
    until(lambda: not is_alive(pid))


@pytest.mark.parametrize(("name", "base"), [("claude/opus", ""), ("gemini/pro", ""), ("codex/default", "/v1")])
def test_model_lookup_asks_no_vendor_about_an_alias(site, provider, name, base):
    assert looked_up(site, name, f"{provider.url}/ok{base}")["healthy"]
    assert [each.path.rpartition("/")[2] for each in provider.requests] == ["models"]
