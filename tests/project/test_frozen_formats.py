"""What users stored with an earlier release opens whole. The samples are never regenerated."""

import shutil

import pytest

from support.logs import kinds, use_sample_key
from support.site import DATA, Clock
from turnout import NoHealthyProvider, Router

V1 = DATA / "frozen" / "v1"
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
