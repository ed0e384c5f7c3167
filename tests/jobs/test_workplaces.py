"""Work outside the job's own folder counts as the agent's, wherever the role or a flag lets it work."""

import pytest

from support.site import QUOTA, policy


def run(site, role, work):
    (site.root / "other").mkdir()
    site.install_failing("codex", QUOTA, before=work)
    site.install("claude")
    site.write_policy(policy({"developer": ["codex/gpt-5.2", "claude/opus"]}, roles={"developer": role}))
    result = site.json("run", "developer", "hello", "--on-dirty", "stop", code=None, env={"WHERE": "../other"})
    return result["outcome"], result["changed_files"]


@pytest.mark.parametrize(
    "role",
    [
        {"dirs": ["../other"]},
        {"args": {"codex": ["-C", "../other"]}},
        {"args": {"codex": ["--cd=${WHERE}"]}},
        {"args": {"codex": ["--add-dir", "../other"]}},
    ],
)
@pytest.mark.parametrize(("work", "ending"), [("echo x >../other/new", ("dirty", ["../other/new"])), ("", ("ok", []))])
def test_a_change_in_another_folder_stops_the_failover(site, role, work, ending):
    assert run(site, role, work) == ending


def test_a_folder_that_the_agent_was_not_given_is_not_watched(site):
    assert run(site, {}, "echo x >../other/new") == ("ok", [])


def test_a_worktree_of_the_clis_own_may_hold_anything(site):
    assert run(site, {"args": {"codex": ["--worktree"]}}, "")[0] == "dirty"
