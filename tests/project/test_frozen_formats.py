"""What users stored with an earlier release opens whole. The samples are never regenerated."""

import json
import shutil

import jsonschema
import pytest

from support import released
from support.logs import kinds, use_sample_key
from support.site import DATA, REPOSITORY, Clock, policy
from turnout import NoHealthyProvider, Router
from turnout.table.settings import Role

V1 = DATA / "frozen" / "v1"
V2 = DATA / "frozen" / "v2"
V3 = DATA / "frozen" / "v3"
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


def test_a_policy_with_nothing_new_compiles_to_the_same_bytes(site):
    shutil.copy(V1 / "bernstein.yaml", site.config)
    site.run("compile")
    assert site.table.read_bytes() == (V1 / "routing-table.json").read_bytes()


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


@pytest.mark.parametrize(
    "addition",
    [
        {"turnout": {"roles": {"developer": {"permissions": "read"}}}},
        {"turnout": {"adapters": {"codex": {"permissions": {"read": []}}}}},
        {"turnout": {"adapters": {"codex": {"env": {"NAME": None}}}}},
        {"turnout": {"run": {"on_unrecognised": "stop"}}},
        {"turnout": {"run": {"project_instructions": False}}},
        {"role_model_policy": {"qa": {"effort": "low"}}},
    ],
    ids=str,
)
def test_the_first_release_refuses_a_table_that_it_would_misread(site, tmp_path, addition):
    site.write_policy(policy() | addition)
    site.run("compile")
    refusal = site.run("diff", site.table, site.table, program=released.unpack(tmp_path / "old"), code=2)
    assert "Upgrade Turnout" in refusal.stderr


def test_the_first_release_agrees_on_every_setting_that_it_had(site, tmp_path):
    probe = {"kind": "model_lookup", "base_url": "https://example.invalid", "timeout_seconds": 1.5}
    adapter = {
        "probe": probe,
        "api": "openai",
        "key_env": ["K"],
        "aliases": ["a"],
        "output": "codex",
        "multi_vendor": True,
    }
    run = {"first_output_seconds": 1, "silence_seconds": 2, "timeout_seconds": 3, "max_attempts": 4}
    state = {"url": "${URL}", "namespace": "ci", "timeout_seconds": 1}
    site.write_policy(policy(adapters={"acme": adapter}, run=run, state=state, notify=["./page"]))
    site.run("compile")
    site.run("compile", "--check", program=released.unpack(tmp_path / "old"))
