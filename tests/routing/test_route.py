import json
import os
import threading

import pytest

from support.site import EXAMPLE_POLICY, Clock, policy
from turnout import NoHealthyProvider, ReceiptError, UnknownRole, Verdict

FIXED = """\
cli: codex
model: big
role_model_policy:
  qa: {provider: gemini, effort: high}
  docs: {cli: aider, provider: ignored, model: small}
"""


def test_the_first_healthy_element_serves_and_leaves_a_receipt(ready):
    ready.uninstall("claude")
    route = ready.json("route", "developer", "--task-id", "T-17")
    assert (route["adapter"], route["model"], route["chosen_index"], route["reason"]) == (
        "codex",
        "gpt-5.2",
        1,
        "failover",
    )
    (record,) = ready.records()
    assert (record["resource_id"], record["hmac"]) == ("T-17", route["receipt"])
    assert record["details"]["decision_hash"] == route["decision_hash"]
    assert [each.get("cause") for each in record["details"]["probe_results"]] == ["not_installed", None]


def test_a_refusal_is_loud_and_has_its_receipt(site):
    site.write_policy()
    result = site.run("route", "developer", code=75)
    assert "claude/opus: claude not found" in result.stderr
    assert "codex/gpt-5.2: codex not found" in result.stderr
    assert site.json("route", "developer", code=75)["retry_at"] is None
    assert [each["chosen_index"] for each in site.receipts()] == [-1, -1]


def test_the_default_chain_serves_other_roles_under_its_own_hash(ready):
    ready.write_policy(EXAMPLE_POLICY + FIXED)
    router = ready.router()
    route = router.route("qa")
    assert (route.role, route.requested_role, route.model) == ("default", "qa", "sonnet")
    assert route.decision_hash == router.table.lookup("qa", 0b11).decision_hash == router.peek("default").decision_hash


def test_role_model_policy_has_no_probe_and_no_receipt(site):
    site.write_policy(FIXED)
    router = site.router()
    assert [(r.adapter, r.model) for r in map(router.route, ["qa", "docs"])] == [("gemini", "big"), ("aider", "small")]
    assert not site.audit.exists()
    with pytest.raises(UnknownRole, match='Did you mean "docs"'):
        router.route("doc")


def test_an_adapter_may_launch_a_program_of_another_name(site):
    site.write_policy(policy({"dev": ["cursor/a", "acme/b"]}))
    site.install("cursor", "acme")
    assert site.json("route", "dev")["adapter"] == "acme"
    site.install("cursor-agent")
    assert site.json("route", "dev")["adapter"] == "cursor"


def test_offline_presumes_health_and_heeds_only_holds(site):
    site.write_policy()
    site.report("claude/opus", "Invalid API key")
    assert site.json("route", "developer", "--offline")["chosen_index"] == 0
    site.run("hold", "claude", "--for", "1h", "--reason", "incident")
    assert site.json("route", "developer", env={"TURNOUT_OFFLINE": "1"})["chosen_index"] == 1
    assert {each["probe_kind"] for receipt in site.receipts() for each in receipt["probe_results"]} == {"disabled"}
    site.run("audit", "verify")


def test_a_path_result_lasts_for_the_ttl(ready):
    clock = Clock()
    router = ready.router(clock=clock)
    router.peek("developer")
    ready.uninstall("claude")
    clock.now += 299
    assert router.peek("developer").adapter == "claude"
    clock.now += 2
    assert router.peek("developer").adapter == "codex"


def test_peek_sees_another_process_at_once_and_writes_nothing(ready):
    router = ready.router(clock=Clock())  # time stands still, so no expiry can help it
    assert router.peek("developer").adapter == "claude"
    assert not ready.audit.exists()
    ready.python(
        "import turnout; r = turnout.Router.from_config(clock=lambda: 1_798_000_000.0)\n"
        "r.report(r.peek('developer'), turnout.Verdict('auth'))"
    )
    assert router.peek("developer").adapter == "codex"
    assert ready.receipts() == []


def test_no_receipt_means_no_dispatch_unless_the_policy_says_warn(ready):
    (ready.project / ".sdd").write_text("a file is in the way")
    assert "Cannot write" in ready.json("route", "developer", code=74)["error"]
    ready.run("run", "developer", "hello", code=74)
    assert ready.launches() == []
    ready.write_policy(policy(audit={"on_failure": "warn"}))
    assert "without a receipt" in ready.run("route", "developer").stderr


def test_a_trial_that_got_no_receipt_goes_to_the_next_dispatch(ready):
    clock = Clock()
    router = ready.router(clock=clock)
    router.report(router.route("developer"), Verdict("overloaded"))
    clock.now += 61
    ready.key.chmod(0o644)
    with pytest.raises(ReceiptError, match="chmod 600"):
        ready.router(clock=clock).route("developer")
    ready.key.chmod(0o600)
    assert router.route("developer").lease


def test_the_log_ignores_itself_in_git_and_can_be_moved(ready):
    ready.git("init")
    ready.run("route", "developer")
    assert ".sdd" not in ready.git("status", "--short").stdout
    ready.run("route", "developer", env={"TURNOUT_AUDIT_DIR": str(ready.root / "elsewhere")})
    assert ready.json("audit", "verify", ready.root / "elsewhere")["receipts"] == 1


def test_routing_from_a_table_needs_only_the_standard_library(ready):
    ready.run("compile")
    loaded = ready.python(
        "import sys; before = set(sys.modules); import turnout\n"
        "turnout.Router.load('generated/routing-table.json').route('developer')\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)\n"
        "print('turnout.table.reference' in sys.modules)"
    )
    assert loaded.stdout.split() == ["turnout", "False"]


def test_a_compiled_project_starts_without_parsing_yaml(ready):
    ready.run("compile")
    imports = ready.run("doctor", "--failover-drill", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert "click" in imports
    assert not {"yaml", "jsonschema", "jinja2"} & set(imports)


def test_a_refusal_says_when_to_retry(ready):
    clock = Clock()
    router = ready.router(clock=clock)
    for seconds in (900, 600):
        router.report(router.route("developer"), Verdict("quota_exhausted", retry_at=clock.now + seconds))
    with pytest.raises(NoHealthyProvider) as caught:
        router.route("developer")
    assert caught.value.retry_at == clock.now + 600


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_one_router_serves_threads_and_forks(ready):
    ready.write_policy(policy(audit={"sync": False}))
    router = ready.router()

    def work():
        for _ in range(200):
            router.route("developer")

    router.route("developer")
    threads, children = [threading.Thread(target=work) for _ in range(4)], []
    for thread in threads:
        thread.start()
        if not (child := os.fork()):
            try:
                work()
            finally:
                os._exit(0)
        children.append(child)
    for thread, child in zip(threads, children, strict=True):
        thread.join()
        os.waitpid(child, 0)
    assert ready.json("audit", "verify")["receipts"] == 1601


def test_route_names_the_variables_of_its_element_and_shows_no_value(ready):
    env = {"ANTHROPIC_API_KEY": "${PAID_KEY}", "CLAUDE_CONFIG_DIR": "~/second-login", "ANTHROPIC_AUTH_TOKEN": None}
    adapters = {"paid": {"extends": "claude", "env": env}}
    ready.write_policy(policy({"developer": ["paid/opus"], "reviewer": ["codex/gpt"]}, adapters=adapters))
    done = ready.run("route", "developer", "--json", env={"PAID_KEY": "the-paid-key"})
    paid = json.loads(done.stdout)["env"]
    assert paid["set"].items() >= {"ANTHROPIC_API_KEY": ["PAID_KEY"], "CLAUDE_CONFIG_DIR": []}.items()
    assert "ANTHROPIC_AUTH_TOKEN" in paid["unset"]
    assert ["ANTHROPIC_API_KEY" in paid["keys"], "ANTHROPIC_AUTH_TOKEN" in paid["keys"]] == [True, False]
    assert not any(value in done.stdout + done.stderr for value in ("the-paid-key", "second-login"))
    assert "CODEX_API_KEY" in ready.json("route", "reviewer")["env"]["keys"]
