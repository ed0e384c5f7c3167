"""A live drill gives each agent the keys that a job would."""

import pytest

from support.site import policy


@pytest.mark.parametrize(("role", "seen"), [({}, "own,"), ({"pass_env": ["CODEX_API_KEY"]}, "own,other")])
def test_an_agent_gets_no_other_elements_key_unless_the_role_passes_it(ready, role, seen):
    ready.write_policy(policy(roles={"developer": {"effort": "low", **role}}))
    ready.install("claude", script=f'echo "$ANTHROPIC_API_KEY,$CODEX_API_KEY" >{ready.root}/seen; echo OK')
    ready.run("doctor", "--live", env={"ANTHROPIC_API_KEY": "own", "CODEX_API_KEY": "other"}, code=None)
    assert (ready.root / "seen").read_text().strip() == seen
