"""A chain that is given in one line, with or without a policy."""

import pytest

from support.site import element, policy
from turnout.errors import ConfigError
from turnout.policy import given_chain
from turnout.routing import loading


def test_it_decides_as_the_same_chain_in_a_file_does(site):
    chain = [element("claude/opus", "basic"), element("opencode/openai/gpt-5.5", "basic")]
    site.write_policy({"provider_availability": {"roles": {"default": {"chain": chain}}}})
    given, project = loading.opened(
        site.root, is_a_table=False, chain="\ufeff claude/opus , opencode/openai/gpt-5.5,\r\n"
    )
    assert project == site.root
    assert given.content_digest == loading.table_for(site.config).content_digest


def test_it_keeps_a_policys_settings_and_conformance(site):
    site.write_policy(policy(roles={"developer": {"permissions": "read"}}, run={"max_attempts": 2}))
    table, project = loading.opened(site.config, is_a_table=False, chain="codex/gpt-5.2,claude/haiku")
    assert (project, table.role("developer").level, table.settings.run.max_attempts) == (site.project, "read", 2)
    elements = [(each.name, each.conformance) for each in table.resolve("developer").elements]
    assert elements == [("codex/gpt-5.2", "advanced"), ("claude/haiku", "basic")]


def test_the_floor_refuses_only_what_the_policy_does_not_vouch_for(site):
    content = policy()
    content["provider_availability"]["roles"]["developer"]["conformance_floor"] = "advanced"
    site.write_policy(content)
    table = loading.table_for(site.config)
    given_chain.refuse_below_the_floor(table, "developer", [("codex", "gpt-5.2")], "--chain")
    with pytest.raises(ConfigError, match=r'--chain has "codex/mini", which is "basic", below the floor "advanced"'):
        given_chain.refuse_below_the_floor(table, "developer", [("codex", "mini")], "--chain")


@pytest.mark.parametrize(
    ("chain", "complaint"),
    [
        ("claude", "not ADAPTER/MODEL"),
        ("claude/", "not ADAPTER/MODEL"),
        ("/bin/sh", "not ADAPTER/MODEL"),
        ("claude/--help", "not ADAPTER/MODEL"),
        ("claude/opus codex/gpt", "not ADAPTER/MODEL"),
        ("claude/opus,claude/opus", "twice"),
        (" , ", "0 elements"),
        (",".join(f"claude/m{n}" for n in range(13)), "13 elements"),
    ],
)
def test_a_chain_that_makes_no_sense_is_refused(chain, complaint):
    with pytest.raises(ConfigError, match=complaint):
        given_chain.elements_in(chain)
