"""Roles in `diff` and in the drill plan."""

import pytest
import yaml
from markdown_it import MarkdownIt

from support.site import policy
from turnout.policy.compiler import compile_policy
from turnout.policy.diff import diff

READ, EDIT, FULL = ({"permissions": level} for level in ("read", "edit", "full"))
HOSTILE = "<script>a</script> | [b](http://c) `d`\n# e \x1b[2J"


def with_roles(roles):
    return policy() | {"turnout": {"roles": roles}}


def changes(old, new):
    tables = [compile_policy(yaml.safe_dump(each).encode(), "p.yaml").table for each in (old, new)]
    return [(each.role, each.kind, each.worse) for each in diff(*tables)]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (READ, EDIT, {"permissions_widened": True}),
        (EDIT, {}, {"permissions_widened": True}),
        ({}, FULL, {"permissions_widened": True}),
        ({}, READ, {"permissions_narrowed": False}),
        (FULL, {"commands": ["make"]}, {"permissions_narrowed": False}),
        (EDIT, {"commands": ["make"]}, {"commands_added": True}),
        ({"commands": ["git commit"]}, {"commands": ["git"]}, {"commands_added": True}),
        ({"commands": ["git"]}, {"commands": ["git commit"]}, {"commands_removed": False}),
        ({"commands": ["git"]}, {"commands": ["git", "gitk"]}, {"commands_added": True}),
        ({"commands": ["a", "b"]}, {"commands": ["b", "a"]}, {}),
        (EDIT, EDIT | {"mcp": ["docs/search"]}, {"mcp_added": True}),
        ({"mcp": ["docs"]}, {"mcp": ["docs/search"]}, {"mcp_removed": False}),
        (FULL, FULL | {"mcp": ["docs"]}, {"mcp_removed": False}),
        (FULL | {"mcp": []}, FULL, {"mcp_added": True}),
        ({"deny": [".env"]}, {"dirs": [".."]}, {"dirs_added": True, "deny_removed": True}),
        ({}, {"deny": [".env"], "accept": {"codex": ["hooks", "effort"]}}, {"deny_added": False, "accept_added": True}),
        ({"check": ["make"]}, {"check": []}, {"check_dropped": True}),
        ({"check": ["make"]}, {"check": ["tox"]}, {"check_changed": False}),
        ({"output_schema": "s.json"}, {}, {"output_schema_dropped": True}),
        ({}, {"check_retries": 1}, {}),
        ({}, {"check_retries": 0, "effort": "low"}, {"check_retries_changed": False, "effort_changed": False}),
        ({}, {"instructions": "a", "args": {"claude": ["b"]}}, {"instructions_changed": False, "args_changed": False}),
    ],
)
def test_wider_powers_and_a_lost_check_are_worse(before, after, expected):
    found = changes(with_roles({"developer": before}), with_roles({"developer": after}))
    assert found == [("developer", kind, worse) for kind, worse in expected.items()]


def test_a_role_is_compared_by_what_it_gets():
    old, new = with_roles({"developer": READ, "default": FULL}), with_roles({"default": FULL})
    assert changes(old, new) == [("developer", "permissions_widened", True)]
    old, new = with_roles({"default": READ}), with_roles({"default": FULL})
    assert ("developer", "permissions_widened", True) in changes(old, new)


def test_a_new_role_is_not_worse_off():
    assert not any(worse for *_, worse in changes({}, with_roles({"developer": FULL})))


def test_every_format_shows_a_role_and_escapes_it(site):
    (site.project / "old.yaml").write_text(yaml.safe_dump(with_roles({"developer": READ | {"check": ["make"]}})))
    site.write_policy(with_roles({"developer": FULL | {"instructions": HOSTILE}}))
    text = site.run("diff", "old.yaml", code=1).stdout
    assert "WORSE   the permissions of developer are widened from read to full" in text
    assert "\x1b" not in text
    assert site.json("diff", "old.yaml", code=1)["worse_roles"] == ["developer"]
    site.run("compile")
    plan = (site.table.parent / "drill-plan.md").read_text()
    assert "| developer | permissions | full |" in plan
    for markdown in (plan, site.run("diff", "old.yaml", "--format", "markdown", code=1).stdout):
        html = MarkdownIt().enable("table").render(markdown)
        assert "&lt;script&gt;a&lt;/script&gt; | [b](http://c) `d`" in html
        assert "\x1b" not in html
