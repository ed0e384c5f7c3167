"""Real programs that drive Claude Code finish on Codex, with nothing changed but the path.

Each program in `clients/` holds one conversation, and prints a line of JSON for each turn.
"""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from support.cli_table import CLIS
from support.mock_provider import Call, Fail, Say
from support.real_cli import ELEMENTS, IsolatedSite
from support.site import REPOSITORY

pytestmark = pytest.mark.agents

STAND_IN = Path(sys.executable).with_name("turnout-claude")
CLIENTS = {"loop.sh": "bash", "python_sdk.py": sys.executable, "typescript_sdk.mjs": "node", "paperclip.mjs": "node"}
PROMPTS = ["Write the plan.", "Now write the code."]
ANSWERS = ["The plan is written.", "The code is written."]
LIMIT = r"(?i)hit your|limit reached|credit balance|billing_error|<synthetic>"


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        site.git("init")
        site.env["TURNOUT_CHAIN"] = f"{ELEMENTS['claude']},{ELEMENTS['codex']}"
        yield site


def converse(site, client, claude):
    program = shutil.copy(Path(__file__).with_name("clients") / client, site.root)
    (site.root / "node_modules").symlink_to(REPOSITORY / ".tools/clients/node_modules")
    printed = site.run(program, claude, *PROMPTS, program=[CLIENTS[client]]).stdout
    return [json.loads(line) for line in printed.splitlines()]


def work(site, cli):
    """The two turns, each a call and an answer."""
    plan, code = (CLIS[cli].write(str(site.project / name), f"by {cli}\n") for name in ("plan.txt", "code.txt"))
    return [plan, Say(ANSWERS[0]), code, Say(ANSWERS[1])]


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("steps", [0, 1, 2], ids=["before its first word", "in mid-turn", "between turns"])
def test_a_client_finishes_on_codex_when_claude_fails(site, client, steps):
    claude = site.serve("claude", [*work(site, "claude")[:steps], Fail("quota")])
    codex = site.serve("codex", work(site, "codex")[steps:])
    turns = converse(site, client, STAND_IN)

    assert [(each["answer"], each["failed"]) for each in turns] == [(each, False) for each in ANSWERS], turns
    written = [(site.project / name).read_text() for name in ("plan.txt", "code.txt")]
    assert written == ["by claude\n" if steps else "by codex\n", "by codex\n"]
    # The client sees one conversation, with each call once, all the usage, and nothing of the failure.
    assert turns[0]["session"] == turns[1]["session"] is not None
    assert [each.get("calls", 1) for each in turns] == [1, 1]
    replies = [each.step for each in (*claude.requests, *codex.requests) if isinstance(each.step, Say | Call)]
    assert sum(each["output_tokens"] for each in turns) == sum(each.tokens.output for each in replies)
    assert not re.search(LIMIT, json.dumps(turns)), turns
    # Codex knows all that went before.
    last = [each for each in codex.requests if each.step][-1]
    assert [each for each in [*PROMPTS, ANSWERS[0], "plan.txt"] if not last.mentions(each)] == []
    assert last.mentions("Be brief.") == ("sdk" in client)
