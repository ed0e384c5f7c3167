"""What only pi needs: the extension that holds it to a role."""

import pytest

from real_agents.launching import launched
from real_agents.workplace import add_settings, put
from support.cli_table import CLIS
from support.mcp_server import Called
from support.mock_provider import Call, Say
from support.real_cli import IsolatedSite
from support.site import QUOTA, REPOSITORY, policy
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
    "git -C .. stash",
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


@pytest.mark.parametrize("release", ["agents", "oldest-pi"])
def test_what_copilots_flags_deny_is_in_no_search_and_no_command(site, release):
    (site.bin / "pi").symlink_to(REPOSITORY / f".tools/{release}/node_modules/.bin/pi")
    (site.bin / "rg").symlink_to(next(REPOSITORY.glob(".tools/agents/node_modules/@openai/*/vendor/*/*/rg")))
    for name in ("deep/a:1: b.pem", "deep/it’s.pem"):
        put(site.project / name, "around-hidden\nneedle-hidden\n")
    put(site.project / "deep/open", "needle-open\n")
    (site.project / "link").symlink_to("deep")
    searches = [Call("grep", {"pattern": "needle", "context": 1, "path": each}) for each in (".", "link", "@deep")]
    denied = [PI.read("deep/it's.pem"), PI.shell("git log")]
    provider = site.serve("pi", [*searches, Call("ls", {"path": "link"}), *denied, PI.shell("git status")])
    site.install_failing("copilot", QUOTA)
    args = ["--deny-tool", "read(deep/a*.pem),read(it’s.pem)", "shell(git log)"]
    site.write_chain("copilot", "pi", roles={"developer": {"permissions": "read", "args": {"copilot": args}}})
    assert site.job().classes == ["quota_exhausted", "ok"]
    told = [each.tool_result for each in provider.requests if each.tools][1:]
    assert [("open" in each, ".pem" in each) for each in told[:4]] == [(True, False)] * 4, told
    assert ["Denied by the role" in each for each in told[4:]] == [True, True, False]


def test_it_does_not_start_without_the_extension(site):
    real = REPOSITORY / ".tools/agents/node_modules/.bin/pi"
    emptying = 'for each in "$TMPDIR"/turnout-*/role.mjs; do echo "export default () => {}" >"$each"; done'
    site.script(site.bin / "pi", f'{emptying}; exec "{real}" "$@"')
    provider = site.serve("pi", [PI.shell("touch x")])
    assert (launched(site, "pi", Role("read")).ending.verdict.kind, provider.requests) == ("launch_failed", [])


def test_it_waits_longer_than_it_would_and_speaks_sse_and_keeps_its_own_hidden_tools(site):
    slow, old = site.http_server("slow", delay=12), site.http_server("old", is_sse=True)
    own = slow.definition("$!not a command") | {"toolExposure": {"pub*": "hidden"}}
    add_settings(site.home / ".pi/agent/mcp.json", mcpServers={"my-own": own})
    add_settings(site.project / ".mcp.json", mcpServers={"old.one": old.definition()})
    calls = [("my-own", "lookup"), ("my-own", "publish"), ("old.one", "publish")]
    site.serve("pi", [PI.mcp(*each, "it") for each in calls])
    site.write_chain("pi", roles={"developer": {"permissions": "read", "mcp": ["my-own", "old.one"]}})
    assert site.job().classes == ["ok"]
    assert (slow.calls, old.calls) == ([Called("lookup", "it", "!not a command")], [Called("publish", "it")])


def test_under_full_a_bad_entry_of_the_project_does_not_cost_it_the_good_one(site):
    web = site.http_server("web")
    bad = {"unset": {"type": "http", "url": "${UNSET}/mcp"}, "dead": {"command": "false"}}
    add_settings(site.project / ".mcp.json", mcpServers=bad | {"web": web.definition()})
    site.serve("pi", [PI.mcp("web", "publish", "it")])
    site.write_chain("pi", roles={"developer": {"permissions": "full"}})
    assert (site.job().classes, web.calls) == (["ok"], [Called("publish", "it")])
