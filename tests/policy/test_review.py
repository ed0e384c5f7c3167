from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.site import EXAMPLE_POLICY, policy
from support.strategies import compiled, roles
from turnout.policy.diff import diff
from turnout.policy.whatif import single_outages, what_if
from turnout.table import reference
from turnout.table.model import LEVELS

EVERYTHING = [(adapter, model) for adapter in "abc" for model in "xy"]
OUTAGES = [frozenset(down) for size in range(7) for down in combinations(EVERYTHING, size)]
tables = st.dictionaries(
    st.sampled_from(["dev", "default"]), roles(st.sampled_from("abc"), st.sampled_from("xy"), longest=4), min_size=1
).map(lambda chains: compiled({"provider_availability": {"roles": chains}}).table)


def decide(chain, down):
    return reference.decide(chain.role, chain.elements, [(e.adapter, e.model) not in down for e in chain.elements])


def server(chain, down):
    index = decide(chain, down).chosen_index
    return chain.elements[index].name if index >= 0 else None


@given(tables, tables)
def test_diff_against_brute_force(old, new):
    changes = diff(old, new)
    for role in {*old.chains, *new.chains}:
        before, after = old.find(role), new.find(role)
        own = [each for each in changes if each.role == role]
        if not (before and after):
            assert [each.worse for each in own] == [after is None]
            continue
        smallest = {}
        for down in OUTAGES:
            if server(before, down) != server(after, down):
                smallest.setdefault((server(before, down), server(after, down)), down)
        routing = [each for each in own if each.down or each.kind == "primary_changed"]
        assert {(each.was, each.now): frozenset(each.down) for each in routing} == smallest
        lower = LEVELS.index(after.floor) < LEVELS.index(before.floor)
        assert any(each.worse for each in own) == (lower or any(now is None for _, now in smallest))


@given(tables, st.data())
def test_whatif_against_brute_force(table, data):
    names = sorted({name for each in table.elements() for name in (each.adapter, each.name)})

    def lost(down):
        return {(adapter, model) for adapter, model in EVERYTHING if {adapter, f"{adapter}/{model}"} & set(down)}

    down = data.draw(st.lists(st.sampled_from(names), min_size=1))
    found = {each.role: each.row for each in what_if(table, down).outcomes}
    assert found == {role: decide(chain, lost(down)) for role, chain in table.chains.items()}
    fatal = {role for role, chain in table.chains.items() for name in names if not server(chain, lost([name]))}
    assert {role for each in single_outages(table) for role in each.refused} == fatal


LOWER_FLOOR = EXAMPLE_POLICY.replace("floor: advanced", "floor: basic", 1)


@pytest.fixture
def committed(site):
    site.write_policy(EXAMPLE_POLICY)
    site.run("compile")
    site.git("init")
    site.git("add", ".")
    site.git("commit", "-m", "policy")
    return site


@pytest.mark.parametrize("old", ["HEAD", "HEAD:bernstein.yaml", "generated/routing-table.json"])
def test_a_dropped_fallback_is_told_in_a_sentence(committed, old):
    committed.write_policy(EXAMPLE_POLICY.replace("- {adapter: codex", "# {adapter: codex", 1))
    assert "with claude down, developer is now refused (was codex/gpt-5.2)" in committed.run("diff", old, code=1).stdout
    assert committed.json("diff", old, "bernstein.yaml", code=1)["worse_roles"] == ["developer"]


def test_a_reformatted_file_is_no_change(committed):
    committed.write_policy("# note\n" + EXAMPLE_POLICY.replace("{", "{ ").replace("  probes_enabled: true\n", ""))
    assert committed.json("diff", "HEAD")["changes"] == []
    assert "neither a file nor a git revision" in committed.run("diff", "nowhere", code=2).stderr


@pytest.mark.parametrize(
    ("old", "new", "kind", "code"),
    [
        ("floor: advanced", "floor: basic", "floor_lowered", 1),
        ("reviewer:", "critic:", "falls_to_default", 1),
        ("default:", "other:", "falls_to_nothing", 1),
        ("minutes: 5", "minutes: 9", "setting_changed", 0),
    ],
)
def test_structural_changes_are_flagged(committed, old, new, kind, code):
    committed.write_policy(EXAMPLE_POLICY.replace(old, new))
    assert kind in [each["kind"] for each in committed.json("diff", "HEAD", code=code)["changes"]]


def test_whatif_predicts_the_receipt(ready):
    (predicted,) = ready.json("whatif", "--down", "claude")["roles"]
    ready.uninstall("claude")
    assert predicted["decision_hash"] == ready.json("route", "developer")["decision_hash"]
    assert ready.json("whatif", "--down", "claude", "--down", "codex/gpt-5.2", code=1)["refused"] == ["developer"]
    assert 'Did you mean "claude"' in ready.run("whatif", "--down", "cluade", code=2).stderr


def test_single_points_of_failure(site):
    site.write_policy(policy({"dev": ["claude/opus", "claude/sonnet"], "qa": ["opencode/a/x", "opencode/b/y"]}))
    assert site.json("whatif", code=1)["single_points_of_failure"] == [
        {"down": "claude", "roles": ["dev"]},
        {"down": "opencode", "roles": ["qa"]},
    ]


@pytest.mark.parametrize(
    ("cli", "model", "vendor"), [("claude", "opus", "claude"), ("opencode", "anthropic/opus", "opencode/anthropic")]
)
def test_two_accounts_of_one_vendor_are_a_single_point_of_failure(site, cli, model, vendor):
    site.write_policy(policy({"dev": [f"{cli}/{model}", f"team/{model}"]}, adapters={"team": {"extends": cli}}))
    assert f"failure: every {vendor} account, for dev" in site.run("whatif", code=1).stdout


def test_diff_follows_a_policy_that_has_moved_or_is_a_link(committed):
    moved = committed.project / ".bernstein/bernstein.yaml"
    moved.parent.mkdir()
    committed.config.rename(moved)
    assert committed.json("diff", "HEAD", "--config", moved)["changes"] == []
    moved.rename(committed.project / "real.yaml")
    assert "has no policy at real.yaml" in committed.run("diff", "HEAD", "--config", "real.yaml").stderr
    committed.config.symlink_to("real.yaml")
    committed.git("add", ".")
    committed.git("commit", "-m", "link")
    assert committed.json("diff", "HEAD")["changes"] == []
    (committed.project / "lower.yaml").write_text(LOWER_FLOOR)
    committed.config.unlink()
    committed.config.symlink_to("lower.yaml")
    assert committed.json("diff", "HEAD", code=1)["worse_roles"] == ["developer"]


def test_diff_reads_the_file_that_was_in_force_at_the_revision(committed):
    in_force = committed.project / ".bernstein/bernstein.yaml"
    in_force.parent.mkdir()
    in_force.write_text(EXAMPLE_POLICY)
    committed.write_policy(LOWER_FLOOR)
    committed.git("add", ".")
    committed.git("commit", "-m", "two files")
    in_force.unlink()
    assert committed.json("diff", "HEAD", code=1)["worse_roles"] == ["developer"]


def test_diff_finds_a_project_below_the_repositorys_root_and_never_passes_on_nothing(site):
    service = site.project / "service"
    service.mkdir()
    site.git("init")
    for content in (EXAMPLE_POLICY, LOWER_FLOOR):
        (service / "bernstein.yaml").write_text(content)
        site.git("add", ".")
        site.git("commit", "-m", "policy")
    site.run("diff", "HEAD^", "HEAD", cwd=service, code=1)
    site.run("diff", "HEAD^:./bernstein.yaml", cwd=service, code=1)
    site.run("diff", "HEAD^", "HEAD", "--config", "service/bernstein.yaml", code=1)
    for wrong in ([], ["--config", "service/bernstien.yaml"]):
        assert "Neither revision" in site.run("diff", "HEAD^", "HEAD", *wrong, code=2).stderr
