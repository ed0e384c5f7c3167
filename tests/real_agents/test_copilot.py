"""What only the real Copilot CLI can show of its own adapter."""

import json

import pytest

from real_agents.launching import launched
from support.cli_table import CLIS
from support.mock_provider import Fail, Say
from support.real_cli import IsolatedSite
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
