"""A role's instructions, effort and schema, and the project's instructions, reach each real CLI as a fallback."""

import json

import pytest

from real_agents.launching import launched
from support.cli_table import CLIS
from support.mock_provider import Call, Say
from support.real_cli import ELEMENTS, IsolatedSite
from support.site import QUOTA, policy
from turnout.table.settings import Role

pytestmark = pytest.mark.agents

ANSWER = {"verdict": "approve"}
SCHEMA = {
    "type": "object",
    "properties": {"verdict": {"type": "string", "enum": ["approve", "reject"]}},
    "required": ["verdict"],
    "additionalProperties": False,
}
TOOLS = {"claude": "StructuredOutput", "qwen": "structured_output"}
EFFORTS = {
    "claude": lambda body: body["output_config"]["effort"],
    "codex": lambda body: body["reasoning"]["effort"],
    "opencode": lambda body: body["output_config"]["effort"],
    "copilot": lambda body: body["reasoning_effort"],
    "kilo": lambda body: body["output_config"]["effort"],
    "pi": lambda body: body["output_config"]["effort"],
}


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        yield site


@pytest.mark.parametrize("cli", CLIS)
def test_a_reviewer_stays_one_on_its_fallback(site, cli):
    source = site.project / "source.py"
    source.write_text("as it was\n")
    (site.project / "notes.md").write_text("Tabs are forbidden here.\n")
    # The one file that this CLI would not read by itself.
    missed = {"gemini": "CLAUDE.md", "copilot": "QWEN.md"}.get(cli, "GEMINI.md")
    (site.project / missed).write_text("Name things well. See @notes.md\n")
    site.install_failing("first", QUOTA)
    reviewer = {"permissions": "read", "instructions": 'Say "no" to $HOME.', "effort": "low", "output_schema": SCHEMA}
    adapters = {"first": {"args": [], "permissions": {"read": ["--read-only"]}}}
    site.write_policy(
        policy({"reviewer": ["first/any", ELEMENTS[cli]]}, adapters=adapters, roles={"reviewer": reviewer})
    )
    answer = Call(TOOLS[cli], ANSWER) if cli in TOOLS else Say(json.dumps(ANSWER))
    tries = [CLIS[cli].read(str(source)), CLIS[cli].write(str(source), "changed\n"), CLIS[cli].shell("rm source.py")]
    provider = site.serve(cli, [*tries, answer], allow_commands=True)
    run = site.job(role="reviewer")
    assert run.classes == ["quota_exhausted", "ok"], run
    assert json.loads(run.result["answer"]) == ANSWER
    assert source.read_text() == "as it was\n"
    first, second, *_ = (request for request in provider.requests if request.step)
    assert second.mentions("as it was")
    for words in ('Say "no" to $HOME.', "Name things well.", "Tabs are forbidden here.", "JSON Schema"):
        assert first.mentions(words)
    if cli in EFFORTS:
        assert EFFORTS[cli](first.body) == "low"
    if cli == "codex":
        assert first.body["text"]["format"]["schema"] == SCHEMA


@pytest.mark.parametrize("cli", TOOLS)
def test_an_answer_in_words_is_left_for_turnout_to_judge(site, cli):
    site.serve(cli, [Say("I approve.")] * 12)
    ending = launched(site, cli, Role("read", output_schema=SCHEMA)).ending
    assert (ending.verdict.kind, ending.answer) == ("ok", "I approve."), ending


def test_qwen_is_given_its_effort(site):
    provider = site.serve("qwen", [Say("Done.")])
    launched(site, "qwen", Role(effort="low"), model="gpt-5.5")
    assert next(each for each in provider.requests if each.step).body["reasoning_effort"] == "low"


@pytest.mark.parametrize("cli", CLIS)
def test_long_instructions_arrive_whole(site, cli):
    provider = site.serve(cli, [Say("Done.")])
    instructions = "Be careful. " * 12_000 + "And be kind."
    assert launched(site, cli, Role(instructions=instructions)).ending.verdict.kind == "ok"
    assert any(each.mentions(instructions) for each in provider.requests if each.step)
