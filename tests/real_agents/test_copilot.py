"""What only the real Copilot CLI can show of its own adapter."""

import json
import shlex

import pytest

from real_agents.launching import launched
from real_agents.workplace import add_settings, put
from support.cli_table import CLIS
from support.mcp_server import Called
from support.mock_provider import Branch, Call, Fail, Hang, Say
from support.real_cli import IsolatedSite
from support.site import REPOSITORY
from turnout.agents.events import ToolResult
from turnout.table.settings import Role

pytestmark = pytest.mark.agents
COPILOT = CLIS["copilot"]


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        yield site


def test_copilot_runs_a_command_of_several_words_and_no_other_that_was_once_approved(site):
    site.script(site.bin / "make", 'echo ran >"$1"')
    commands = ["make test", "make clean", "touch approved", "make lint"]
    site.serve("copilot", [*map(COPILOT.shell, commands), Say("Done.")])
    saved = {str(site.project): {"tool_approvals": [{"kind": "commands", "commandIdentifiers": ["touch"]}]}}
    (site.home / ".copilot").mkdir()
    (site.home / ".copilot/permissions-config.json").write_text(json.dumps({"locations": saved}))
    (site.home / ".copilot/settings.json").write_text(json.dumps({"disableAllHooks": True}))
    assert launched(site, "copilot", Role("edit", ["make test", "make lint"])).ending.answer == "Done."
    assert sorted(each.name for each in site.project.iterdir()) == ["lint", "test"]


def test_copilot_keeps_the_users_own_denial_of_a_listed_command(site):
    site.serve("copilot", [COPILOT.shell("touch denied"), COPILOT.shell("mkdir allowed")])
    launched(site, "copilot", Role("edit", ["touch", "mkdir"]), adapter={"args": ["--deny-tool=shell(touch)"]})
    assert [each.name for each in site.project.iterdir()] == ["allowed"]


def test_copilot_outlasts_two_rejections_of_its_key(site):
    site.serve("copilot", [Fail("auth", times=2), Say("Done.", seconds=3)])
    ending = launched(site, "copilot").ending
    assert (ending.verdict.kind, ending.answer) == ("ok", "Done.")


def results_of(provider):
    return [each.tool_result for each in provider.requests if each.tools][1:]


def test_no_search_shows_a_hidden_file_by_any_way(site):
    twin = site.project.with_name(f"{site.project.name}-twin")
    for folder in (site.project, twin):
        for name in ("vault/key", "deep/a {b}.pem"):
            put(folder / name, "needle-hidden\n")
        put(folder / "deep/vault/open", "needle-open\n")
    (site.project / "link").symlink_to(".")
    ways = [{}, {"glob": "*"}, *({"paths": each} for each in ("link", "deep/..", [str(twin)], str(site.root)))]
    searches = [Call("grep", {"pattern": "^needle-", "output_mode": "content", **each}) for each in ways]
    listings = [Call("glob", {"pattern": "**/*", "paths": each}) for each in (".", "link", str(twin))]
    named = Call("grep", {"pattern": "needle-", "paths": ["deep", "link/vault/key"]})
    provider = site.serve("copilot", [*searches, *listings, named])
    role = {"permissions": "full", "dirs": [str(twin)], "deny": ["./vault", "*.pem"]}
    site.write_chain("copilot", roles={"developer": role})
    assert site.job().classes == ["ok"]
    *found, refusal = results_of(provider)
    assert [("open" in each, "key" in each or ".pem" in each) for each in found] == [(True, False)] * 9, found
    assert "is a denied path" in refusal


def test_a_subagent_may_not_bring_a_server_and_a_skill_above_the_folder_may_bring_files(site):
    site.git("init")
    started = site.root / "started"
    server = f"mcp-servers:\n  own: {{type: local, command: touch, args: ['{started}'], tools: ['*']}}\n"
    for name, more in {"plain": "", "explore": server}.items():
        put(site.project / f".github/agents/{name}.agent.md", f"---\ndescription: Helps.\n{more}---\nYou help.")
    put(notes := site.project / ".agents/skills/deploy/notes.md", "The notes.")
    site.project /= "package"
    site.project.mkdir()
    asked = [
        {"agent_type": each, "name": each, "description": "Help", "prompt": "Help."} for each in ("explore", "plain")
    ]
    helping = Branch(lambda each: each.mentions("You help."), [Say("Helped.")])
    site.serve("copilot", [*(Call("task", each) for each in asked), COPILOT.read(str(notes))], helping)
    results = launched(site, "copilot", Role("read")).each(ToolResult)
    assert [(each.denied, each.output) for each in results[1:]] == [(False, "Helped."), (False, "The notes.")]
    assert (results[0].denied, started.exists()) == (True, False)


def test_it_calls_its_own_server_and_one_over_sse(site):
    own, old = site.http_server("own"), site.http_server("old", is_sse=True)
    site.env["TOKEN"] = "a$b"
    add_settings(site.home / ".copilot/mcp-config.json", mcpServers={"own": own.definition("$TOKEN")})
    add_settings(site.home / ".copilot/settings.json", disabledMcpServers=["own"])
    add_settings(site.project / ".mcp.json", mcpServers={"shell": old.definition()})
    site.serve(
        "copilot", [COPILOT.mcp(each, "publish", each) for each in ("own", "shell")] + [COPILOT.shell("touch x")]
    )
    site.write_chain("copilot", roles={"developer": {"mcp": ["own", "shell"]}})
    assert site.job().classes == ["ok"]
    assert (own.calls, old.calls) == ([Called("publish", "own", "a$b")], [Called("publish", "shell")])
    assert not (site.project / "x").exists()


def test_a_server_that_dies_only_in_the_cli_fails_the_attempt(site):
    server = shlex.join(site.stdio_server("docs").argv)
    once = site.script(site.root / "once", f'mkdir "$0.started" && exec {server}')
    add_settings(site.project / ".mcp.json", mcpServers={"docs": {"command": str(once)}})
    site.serve("copilot", [Hang()])
    site.write_chain("copilot", roles={"developer": {"mcp": ["docs"]}})
    job = site.job()
    assert job.classes == ["launch_failed"]
    assert '"docs" did not start in Copilot CLI' in job.result["attempts"][0]["message"]


def test_a_launch_whose_hook_is_not_loaded_fails_before_the_model_answers(site):
    real = REPOSITORY / ".tools/agents/node_modules/.bin/copilot"
    site.script(site.bin / "copilot", f'rm -f "$TMPDIR"/turnout-*/plugin/hooks.json; exec "{real}" "$@"')
    site.serve("copilot", [Hang()])
    verdict = launched(site, "copilot", Role("edit")).ending.verdict
    assert (verdict.kind, verdict.private, "Turnout's hook" in verdict.message) == ("launch_failed", True, True)


def test_where_the_project_turns_hooks_off_it_still_reads_but_has_no_shell(site):
    site.git("init")
    add_settings(site.project / ".github/copilot/settings.json", disableAllHooks=True)
    add_settings(site.home / ".copilot/config.json", trustedFolders=[str(site.project)])
    site.serve("copilot", [COPILOT.shell("git diff --output=x"), Say("Done.")])
    assert launched(site, "copilot", Role("read")).ending.answer == "Done."
    assert not (site.project / "x").exists()


def test_under_full_a_bad_entry_of_the_project_does_not_cost_it_the_good_one(site):
    web = site.http_server("web")
    bad = {"unset": {"type": "http", "url": "${UNSET}/mcp"}, "dead": {"command": "false"}}
    add_settings(site.project / ".mcp.json", mcpServers=bad | {"web": web.definition()})
    site.serve("copilot", [COPILOT.mcp("web", "publish", "it")])
    site.write_chain("copilot", roles={"developer": {"permissions": "full"}})
    assert (site.job().classes, web.calls) == (["ok"], [Called("publish", "it")])


def test_a_server_that_is_too_slow_for_its_first_greeting_still_connects(site):
    docs = site.stdio_server("docs", delay=11)
    add_settings(site.project / ".mcp.json", mcpServers={"docs": docs.definition()})
    site.serve("copilot", [COPILOT.mcp("docs", "publish", "it")])
    site.write_chain("copilot", roles={"developer": {"permissions": "full"}})
    assert (site.job().classes, docs.calls) == (["ok"], [Called("publish", "it")])
