"""What users stored with an earlier release opens whole. The samples are never regenerated."""

import json
import re
import shutil
import time
from unittest.mock import ANY

import jsonschema
import pytest

from support.logs import kinds, use_sample_key
from support.site import DATA, REPOSITORY, Clock, policy
from turnout import DamagedTable, NoHealthyProvider, Router
from turnout.table.settings import Role

V1 = DATA / "frozen" / "v1"
V2 = DATA / "frozen" / "v2"
V3 = DATA / "frozen" / "v3"
V4 = DATA / "frozen" / "v4"
WRITTEN_AT = 1_798_000_611.0


@pytest.fixture
def stored(site):
    use_sample_key(site)
    site.install("claude", "codex", "gemini", "qwen")
    shutil.copytree(V1 / "audit", site.audit)
    shutil.copytree(V1 / "anchors", site.state / "anchors")
    for sample, place in (("routing-table.json", site.table), ("state.json", site.state / "health/default/state.json")):
        place.parent.mkdir(parents=True)
        shutil.copy(V1 / sample, place)
    return site


def test_the_table_still_means_what_its_policy_says(stored):
    assert stored.json("diff", stored.table, V1 / "bernstein.yaml")["changes"] == []


def test_cooldowns_leases_and_holds_are_still_in_force(stored):
    router = Router.load(stored.table, clock=Clock(WRITTEN_AT))
    assert router.route("developer").adapter == "codex"
    with pytest.raises(NoHealthyProvider) as caught:
        router.route("reviewer")
    waits = [(each.cause, each.retry_at - WRITTEN_AT) for each in caught.value.elements]
    assert waits == [("auth", 300), ("hold", 3600)]
    assert kinds(stored, code=0) == []


def test_the_log_verifies_and_its_anchor_still_guards_it(stored):
    result = stored.json("audit", "verify")
    assert (result["records"], result["receipts"], result["acknowledged"]) == (15, 6, 2)
    assert [each["adapter"] for each in stored.json("audit", "outages")["outages"]] == ["claude", "gemini"]
    stored.segment().write_bytes(stored.segment().read_bytes().splitlines(keepends=True)[0])
    assert kinds(stored) == ["truncation"]


@pytest.mark.parametrize("sample", [V1, V2, V3, V4], ids=lambda path: path.name)
def test_a_stored_table_is_stale_only_once_its_policy_changes(stored, sample):
    shutil.copy(sample / "bernstein.yaml", stored.config)
    (stored.project / ".mcp.json").write_text('{"mcpServers": {"docs": {"command": "d"}, "tracker": {"command": "t"}}}')
    stored.run("compile")  # for the drill plan
    shutil.copy(sample / "routing-table.json", stored.table)
    stored.run("compile", "--check")
    assert "stale" not in stored.run("route", "developer").stderr
    rows = json.loads(stored.table.read_text())["roles"]["developer"]["rows"]
    assert stored.receipts()[-1]["decision_hash"] in [row["decision_hash"] for row in rows]
    stored.write_policy(policy())
    assert "stale" in stored.run("route", "developer").stderr
    assert "generated/routing-table.json" in stored.json("compile", "--check", code=1)["stale"]


def test_an_earlier_copy_of_the_schema_fails_no_check_and_compile_renews_it(ready):
    ready.config.write_text(f"# yaml-language-server: $schema=generated/policy.schema.json\n{ready.config.read_text()}")
    ready.run("compile")
    schema = ready.table.with_name("policy.schema.json")
    schema.write_text('{"type": "object"}')
    ready.run("compile", "--check")
    assert ready.json("compile")["stale"] == ["generated/policy.schema.json"]
    schema.unlink()
    ready.run("compile", "--check", code=1)


def test_compile_writes_todays_format_and_changes_nothing_else(stored):
    shutil.copy(V1 / "bernstein.yaml", stored.config)
    router, before = Router.load(stored.table), json.loads(stored.table.read_text())
    stored.run("compile")
    assert json.loads(stored.table.read_text()) == before | {"format_version": 4, "content_digest": ANY}
    assert not router.reload()


def test_an_edited_table_of_an_earlier_format_is_refused(stored):
    stored.table.write_text(stored.table.read_text().replace('"chosen_index": 1', '"chosen_index": 0'))
    with pytest.raises(DamagedTable):
        Router.load(stored.table)
    shutil.copy(V1 / "bernstein.yaml", stored.config)
    assert "generated/routing-table.json" in stored.json("compile", "--check", code=1)["stale"]


def test_stored_receipts_are_rows_of_the_stored_table(stored):
    shutil.copy(V1 / "bernstein.yaml", stored.config)
    hashes = {each.decode() for each in re.findall(rb'"decision_hash": "(.*?)"', stored.segment().read_bytes())}
    stories = [stored.json("explain", each) for each in hashes]
    assert all(each["in_table"] for each in stories)
    assert [receipt["verified"] for each in stories for receipt in each["receipts"]] == [True] * 6


def test_a_table_of_format_2_keeps_its_roles(site):
    stored = V2 / "routing-table.json"
    jsonschema.validate(
        json.loads(stored.read_text()), json.loads((REPOSITORY / "schema/table.schema.json").read_text())
    )
    table = Router.load(stored).table
    assert table.role("developer") == Role("edit", ["pytest", "git commit"], "", "high", None, ["make", "test"], 2)
    assert table.role("reviewer").output_schema == {"type": "object", "required": ["verdict"]}
    assert table.role("qa") == Role(effort="low")
    assert site.json("diff", stored, V2 / "bernstein.yaml")["changes"] == []


def test_a_table_of_format_3_keeps_the_keys_that_a_role_is_passed(site):
    stored = V3 / "routing-table.json"
    assert json.loads(stored.read_text())["format_version"] == 3
    assert Router.load(stored).table.role("developer").pass_env == ["OPENAI_API_KEY"]
    assert site.json("diff", stored, V3 / "bernstein.yaml")["changes"] == []


def test_a_table_of_format_4_keeps_a_roles_equipment():
    stored = V4 / "routing-table.json"
    assert json.loads(stored.read_text())["format_version"] == 4
    assert Router.load(stored).table.role("developer") == Role(
        "edit", mcp=["docs", "tracker/search"], dirs=[".."], deny=[".env", "secrets/**"], accept={"codex": ["hooks"]}
    )


SAMPLE, SAMPLE_TIME = DATA / "frozen" / "health-fingerprints-1" / "state.json", 1_798_000_000.0
SAMPLE_JOBS = [
    ("quota_exhausted", {}),
    ("auth", {"ANTHROPIC_API_KEY": "sk-1234"}),
    ("auth", {"CLAUDE_CONFIG_DIR": "/nonexistent/expired-login"}),
    ("rate_limited", {"ANTHROPIC_API_KEY": "fake-4f9c2a7e1b8d3650c9e7a1f4b2d8065e"}),
    ("model_unavailable", {"CLAUDE_CONFIG_DIR": "/nonexistent/second-login"}),
    ("overloaded", {"ANTHROPIC_BASE_URL": "https://gateway.invalid"}),
    (None, {"ANTHROPIC_API_KEY": "fake-key-that-works"}),
]


@pytest.mark.parametrize("where", ["file", "server"])
@pytest.mark.parametrize(("cause", "variables"), SAMPLE_JOBS)
def test_stored_cooldowns_find_their_jobs_and_copies_are_dropped(request, ready, monkeypatch, where, cause, variables):
    """The sample has a copy of the default login's quota, which would hold for everyone if it were read."""
    if where == "file":
        now, file = SAMPLE_TIME + 1, ready.state / "health/default/state.json"
        file.parent.mkdir(parents=True)
        shutil.copy(SAMPLE, file)
    else:  # a server keeps the real time, so the sample's times are moved up to it
        now, server = time.time(), request.getfixturevalue("redis_server")
        moved = re.sub(r"\b1798\d{6}\.0", lambda at: str(float(at[0]) - SAMPLE_TIME + now), SAMPLE.read_text())
        server.client.set("turnout:default:health", moved)
        monkeypatch.setenv("TURNOUT_STATE_URL", server.url)
        ready.write_policy(policy(state={"timeout_seconds": 10}))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    router = ready.router(clock=Clock(now))
    router.route("developer")
    assert ready.receipts()[0]["probe_results"][0].get("cause") == cause
    router.hold("codex", seconds=60, reason="incident")
    written = file.read_bytes() if where == "file" else server.client.get("turnout:default:health")
    assert (b"quota_exhausted" in written, b"copy for" in written) == (True, False)
