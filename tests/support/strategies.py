"""Policies that are valid by construction."""

import yaml
from hypothesis import strategies as st

from turnout.policy.compiler import compile_policy
from turnout.table.model import LEVELS

names = st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=8).filter(str.strip)
PROBES = [{"kind": "binary_path"}, {"kind": "external"}, {"kind": "model_lookup"}, {"kind": "command", "argv": ["x"]}]


@st.composite
def roles(draw, adapters=names, models=names, *, respect_floor=True, longest=5):
    floor = draw(st.sampled_from([None, *LEVELS]))
    allowed = [None, *LEVELS] if floor in (None, "basic") or not respect_floor else LEVELS[LEVELS.index(floor) :]
    pairs = st.tuples(adapters, models)
    chain = []
    for adapter, model in draw(st.lists(pairs, min_size=1, max_size=longest, unique_by=_stripped)):
        level = draw(st.sampled_from(allowed))
        chain.append({"adapter": adapter, "model": model} | ({"conformance": level} if level else {}))
    return {"chain": chain} | ({"conformance_floor": floor} if floor else {})


def _stripped(pair):
    return tuple(each.strip() for each in pair)


@st.composite
def policies(draw, *, respect_floor=True):
    chains = draw(st.dictionaries(names, roles(respect_floor=respect_floor), min_size=1, max_size=3))
    used = sorted({each["adapter"].strip() for role in chains.values() for each in role["chain"]})
    probes = draw(st.dictionaries(st.sampled_from(used), st.sampled_from(PROBES)))
    return {
        "provider_availability": {"roles": chains, "probes_enabled": draw(st.booleans())},
        "turnout": {"adapters": {adapter: {"probe": probe} for adapter, probe in probes.items()}},
    }


def compiled(policy, **style):
    return compile_policy(yaml.safe_dump(policy, **style).encode(), "bernstein.yaml")
