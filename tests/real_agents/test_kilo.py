"""Kilo has questions that nobody is there to answer. One run meets them all, as each start is slow."""

import json

import pytest

from real_agents.launching import launched
from support.cli_table import CLIS
from support.mock_provider import Say
from support.real_cli import IsolatedSite
from turnout.agents.events import ToolResult
from turnout.table.settings import Role

pytestmark = pytest.mark.agents


def test_neither_a_slow_snapshot_nor_a_file_of_its_own_stops_a_job(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        site.git("init")
        site.env["KILO_SNAPSHOT_TRACK_TIMEOUT_MS"] = "1"  # as in a huge repository
        (site.project / "kilo.json").write_text(json.dumps({"permission": {"edit": {"forbidden": "deny"}}}))
        denied = {"AGENTS.md": True, "sub/.kilo/notes.md": True, "forbidden": True, "sub/AGENTS.md": False}
        site.serve("kilo", [*(CLIS["kilo"].write(str(site.project / name), "x\n") for name in denied), Say("Done.")])
        run = launched(site, "kilo", Role("edit"))
    assert (run.ending.verdict.kind, run.ending.answer) == ("ok", "Done."), run.ending
    assert [each.denied for each in run.each(ToolResult)] == list(denied.values())
    assert [name for name in denied if (site.project / name).exists()] == ["sub/AGENTS.md"]
