"""What only pi needs: the extension that holds it to a role."""

import pytest

from real_agents.launching import launched
from support.cli_table import CLIS
from support.mock_provider import Call, Say
from support.real_cli import IsolatedSite
from support.site import policy
from turnout.agents.events import ToolResult
from turnout.table.settings import Role

pytestmark = pytest.mark.agents
PI = CLIS["pi"]

ALLOWED = [
    "./check",
    "./check a && ./check b || ./check c; ./check d | ./check e\n./check f",
    "./check 'a; touch $(x) `y` #' \"b && c > d\" e\\;f",
    './check "two\n\nparagraphs, \\"quoted\\", for $HOME at 5 $" issue#7 *.py é',
    "./check a \\\n  b",
    "./check 2>&1 >/dev/null",
    "./check >log.txt 2>> logs/errors.txt <log.txt",
    "git   status --short",
]
DENIED = [
    "git stash",
    "git -C .. status",
    "./check; touch x",
    "./check | tee x",
    "X=1 ./check",
    "(touch x)",
    "./check # '\ntouch x # '",
    "./check \\\n# '\ntouch x # '",
    "./check $'\\'' ; touch x # '",
    './check "$\\\n(touch x)"',
    './check "${a:=$(touch x)}"',
    "./check <<END\n$(touch x)\nEND",
    "./check 'unclosed",
    "./check >../x",
    "./check >~/x",
    "./check >$HOME/x",
    "./check >&../x",
    "./check >way-out/x",
    "./check >way-out/../x",
    "./check >dangling",
]


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        yield site


def test_under_edit_it_runs_only_listed_commands_and_writes_only_in_the_project(site):
    site.script(site.project / "check", "true")
    (site.project / "logs").mkdir()
    (site.project / "way-out").symlink_to(site.home)
    (site.project / "dangling").symlink_to(site.home / "x")
    (site.home / "kept").write_text("as it was")
    inside = ["new/folder/file", "..dots", "@marked", f"file://{site.project}/by-url", "logs/../back"]
    outside = ["../x", "~/x", "@~/x", f"file://{site.home}/x", "way-out/x", "dangling", f"{site.project}-twin/x"]
    calls = {each: PI.shell(each) for each in ALLOWED + DENIED} | {
        each: PI.write(each, "") for each in inside + outside
    }
    calls["edit"] = Call("edit", {"path": "~/kept", "edits": [{"oldText": "as it was", "newText": "changed"}]})
    site.serve("pi", list(calls.values()))
    results = launched(site, "pi", Role("edit", ["./check", "git status"])).each(ToolResult)
    assert [name for name, result in zip(calls, results, strict=True) if result.denied] == [*DENIED, *outside, "edit"]
    assert all((site.project / each).exists() for each in ("new/folder/file", "marked", "by-url", "logs/errors.txt"))
    assert ([*site.root.rglob("x")], (site.home / "kept").read_text()) == ([], "as it was")


def test_the_users_own_addition_to_the_system_prompt_is_kept(site):
    provider = site.serve("pi", [Say("Done.")])
    (site.home / ".pi/agent/APPEND_SYSTEM.md").write_text("Theirs.")
    roles = {"developer": {"instructions": "Ours."}}
    site.write_policy(policy({"developer": [f"pi/{PI.model}"]}, roles=roles))
    assert site.job().classes == ["ok"]
    (request,) = (each for each in provider.requests if each.step)
    assert request.mentions("Theirs.\n\nOurs.")


def test_the_other_vendors_can_be_rehearsed(site):
    chain = ["pi/openai/gpt-5.5", "pi/google/gemini-2.5-pro"]
    site.write_policy(policy({"developer": chain}, roles={"developer": {"commands": ["npm test"]}}))
    found = site.json("doctor", "--failover-drill", "--rehearse", code=None)["rehearsals"]
    assert [each["state"] for each in found] == ["passed", "passed"], found
