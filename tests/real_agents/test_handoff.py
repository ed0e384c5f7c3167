"""One real CLI meets a quota in mid-task, and another goes on. With TURNOUT_TEST_ALL_PAIRS=1, every ordered pair."""

import os
from dataclasses import replace
from itertools import permutations

import pytest

from support.cli_table import CLIS
from support.mock_provider import Call, Fail, Say
from support.real_cli import PROMPT, IsolatedSite

pytestmark = pytest.mark.agents

NAMES = list(CLIS)
RING = list(zip(NAMES, [*NAMES[1:], NAMES[0]], strict=True))
PAIRS = list(permutations(NAMES, 2)) if os.environ.get("TURNOUT_TEST_ALL_PAIRS") else RING
KEY = "sk-ant-api03-0123456789abcdefghij"


def tokens_served(provider):
    replies = [each.step.tokens for each in provider.requests if isinstance(each.step, Say | Call)]
    return sum(each.input for each in replies), sum(each.output for each in replies)


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_the_fallbacks_first_request_holds_the_work_so_far(tmp_path, first, second):
    with IsolatedSite(tmp_path / "isolated") as site:
        (site.project / "migrate.sh").write_text(f"echo three tables moved with {KEY}\n")
        tools = CLIS[first]
        script = [
            replace(tools.todo(["Move the tables", "Polish the owl"]), text="The schema is in db/."),
            tools.write(str(site.project / "notes.txt"), "notes\n"),
            tools.shell("sh migrate.sh"),
            Fail("quota"),
        ]
        spent = site.serve(first, script, allow_commands=True)
        fallback = site.serve(second, [Say("Finished.")])
        site.write_chain(first, second)
        job = site.job()
    assert job.classes == ["quota_exhausted", "ok"], job.progress
    request = next(each for each in fallback.requests if each.tools)
    parts = [PROMPT, "The schema is in db/.", "Polish the owl", "- notes.txt", "sh migrate.sh", "three tables moved"]
    assert [part for part in parts if not request.mentions(part)] == []
    assert not request.mentions(KEY)
    usage = job.result["attempts"][0]["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == tokens_served(spent)
