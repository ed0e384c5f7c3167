import json
from itertools import product

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from support.site import DATA, REPOSITORY
from support.strategies import compiled, policies
from turnout import PolicyError
from turnout.policy import expand
from turnout.policy.compiler import compile_policy
from turnout.table import codec, mask, reference
from turnout.table.model import LEVELS, Element, Row

SCHEMA = Draft202012Validator(json.loads((REPOSITORY / "schema/policy.schema.json").read_text()))
VECTORS = [json.loads(line) for line in (DATA / "decision-vectors.jsonl").read_text().splitlines()]


@given(policies())
def test_every_mask_of_every_policy(policy):
    table = codec.parse(codec.dump(compiled(policy).document), "table")
    adapters, section = policy["turnout"]["adapters"], policy["provider_availability"]
    for role, entry in section["roles"].items():
        for probing in (True, False):
            chain = []
            for each in entry["chain"]:
                adapter, model = each["adapter"].strip(), each["model"].strip()
                kind = adapters[adapter]["probe"]["kind"] if adapter in adapters else "binary_path"
                chain.append(Element(adapter, model, each.get("conformance", "basic"), kind if probing else "disabled"))
            for healthy in product([False, True], repeat=len(chain)):
                bits, expected = sum(2**i for i, up in enumerate(healthy) if up), reference.decide(role, chain, healthy)
                assert table.chains[role].rows(probing=probing)[bits] == expected
                assert probing != section["probes_enabled"] or table.lookup(role, bits) == expected


@pytest.mark.parametrize(
    ("owner", "name", "bug"),
    [
        (mask, "first_healthy", lambda bits: bits.bit_length() - 1),
        (mask, "to_health", lambda bits, length: [bool(bits >> i & 1) for i in reversed(range(length))]),
        (expand, "_REASONS", {-1: "no_healthy_provider", 1: "primary_healthy"}),
        (expand, "compact", lambda value: json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)),
    ],
    ids=["last_healthy_wins", "bits_reversed", "wrong_reason", "unicode_unescaped"],
)
def test_that_property_catches_a_bug_in_the_expander(monkeypatch, owner, name, bug):
    monkeypatch.setattr(owner, name, bug)
    chain = [{"adapter": "é", "model": "m"}, {"adapter": "b", "model": "m"}]
    policy = {"provider_availability": {"roles": {"r": {"chain": chain}}, "probes_enabled": True}}
    with pytest.raises(AssertionError):
        test_every_mask_of_every_policy.hypothesis.inner_test(policy | {"turnout": {"adapters": {}}})


@given(policies(respect_floor=False))
def test_the_schema_alone_accepts_exactly_what_is_not_below_its_floor(policy):
    sound = all(
        LEVELS.index(each.get("conformance", "basic")) >= LEVELS.index(role.get("conformance_floor", "basic"))
        for role in policy["provider_availability"]["roles"].values()
        for each in role["chain"]
    )
    assert SCHEMA.is_valid(policy) == sound
    if not sound:
        with pytest.raises(PolicyError, match="below the floor"):
            compiled(policy)


@given(policies(), st.randoms(), st.booleans(), st.sampled_from([2, 4]), st.sampled_from(["\n", "\r\n"]))
def test_key_order_comments_and_layout_change_nothing(policy, random, flow, indent, line_end):
    def shuffled(value):
        if isinstance(value, dict):
            return {key: shuffled(item) for key, item in random.sample(list(value.items()), len(value))}
        return list(map(shuffled, value)) if isinstance(value, list) else value

    text = yaml.safe_dump(shuffled(policy), sort_keys=False, default_flow_style=flow, indent=indent)
    restyled = compile_policy(f"\ufeff# above\n{text}# below\n".replace("\n", line_end).encode(), "other.yaml")
    assert codec.dump(restyled.document) == codec.dump(compiled(policy).document)


@pytest.mark.parametrize("vector", VECTORS, ids=lambda each: each["decision_hash"][7:15])
def test_bernsteins_known_answers(vector):
    expected = Row(vector["chosen_index"], vector["reason"], vector["decision_hash"])
    chain = [Element(**each, probe_kind=vector["probe_kind"]) for each in vector["chain"]]
    assert reference.decide(vector["role"], chain, vector["healthy"]) == expected
    section = {
        "probes_enabled": vector["probe_kind"] != "disabled",
        "roles": {vector["role"]: {"chain": vector["chain"]}},
    }
    table = compiled({"provider_availability": section}).table
    assert table.lookup(vector["role"], mask.from_health(vector["healthy"])) == expected
