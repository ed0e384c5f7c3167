"""What every CLI's module must do."""

import ast
import json
import re

import pytest

from support.site import REPOSITORY
from support.streams import NOW, RUNS, events_of, from_session_file, recording
from turnout import classify
from turnout.agents import registry, rules
from turnout.agents.adapters import Adapters
from turnout.agents.events import (
    COMMAND,
    EDIT,
    Complaint,
    Done,
    Plan,
    Session,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from turnout.agents.rules import common, vendors

PACKAGE = REPOSITORY / "compiler" / "turnout"
each_cli = pytest.mark.parametrize("name", registry.NAMES)
ALL_RULES = [*vendors.ALL, *common.COMMON, *common.BROKEN_INSTALL]
ALL_RULES += [rule for name in registry.NAMES for rule in registry.get(name).rules]


@pytest.mark.parametrize("name", [*registry.NAMES, "any-other"])
def test_each_rule_claims_its_example_and_no_earlier_rule_does(name):
    adapter = Adapters({})[name]
    own = [*adapter.wordings()] if adapter.speaks else [*vendors.ALL, *common.COMMON]
    assert [rule.example for rule in own if rules.matching_rule(own, rule.example) is not rule] == []
    verdicts = {rule: rules.judge(Complaint(rule.example), (), own, NOW) for rule in own}
    assert [rule.example for rule, verdict in verdicts.items() if verdict.kind != (rule.kind or "task_failed")] == []


def test_a_rule_is_one_family_so_that_its_example_speaks_for_it():
    def outside_groups(pattern):
        shorter = re.sub(r"\([^()]*\)", "", pattern)
        return pattern if shorter == pattern else outside_groups(shorter)

    assert [rule.pattern for rule in ALL_RULES if not rules.matching_rule([rule], rule.example)] == []
    assert [rule.pattern for rule in ALL_RULES if "|" in outside_groups(rule.pattern)] == []


@each_cli
def test_a_whole_run_becomes_the_same_events(name):
    stdout = recording(f"{name}-ok")
    assert any(each.id for each in events_of(name, stdout, Session))
    assert [each.text for each in events_of(name, stdout, Text)] == ["I will create the file.", "The file is in place."]
    assert events_of(name, stdout, Plan)[-1].steps[0].text == "Write the file"
    calls = {each.action: each for each in events_of(name, stdout, ToolCall)}
    assert (calls[EDIT].subject, calls[COMMAND].subject) == ("/home/user/project/f.txt", "cat f.txt")
    results = {each.id: each for each in events_of(name, stdout, ToolResult)}
    assert results[calls[COMMAND].id].output.strip() == "hello"
    assert not any(each.failed or each.denied for each in results.values())
    assert len(events_of(name, stdout, Done)) == 1
    assert classify(name, 0, stdout).kind == "ok"


@each_cli
def test_usage_is_what_the_provider_reported(name):
    """Its reply number n counted 1000n tokens in, and 10n out."""
    events = events_of(name, recording(f"{name}-ok"), Usage) or from_session_file(name, f"{name}-ok", Usage)
    usage = events[-1]
    assert (usage.input_tokens, usage.output_tokens) in [(10_000, 100), (15_000, 150)]


@each_cli
def test_a_failing_command_is_a_result_and_no_failure_of_the_run(name):
    stdout = recording(f"{name}-failing-command")
    (result,) = events_of(name, stdout, ToolResult)
    assert result.exit_code == (None if name == "gemini" else 3)  # Gemini CLI does not tell it
    assert "out" in result.output
    assert classify(name, 0, stdout).kind == "ok"


@each_cli
def test_it_has_recordings_of_failures(name):
    assert {"auth", "model_unavailable", "rate_limited"} & {run["expected"] for run in RUNS if run["cli"] == name}


@each_cli
def test_each_flag_that_may_be_replaced_is_on_the_command_line(name):
    cli = registry.get(name)
    assert all(any(map(flag.is_spelt, cli.args)) for flag in cli.flags)
    assert Adapters({})[name].prints_events


@each_cli
def test_its_instruction_files_can_be_found_without_importing_it(name):
    stems = {
        re.split(r"[./-]", file.lower().removeprefix(".github/").lstrip("."))[0]
        for file in registry.get(name).roles.instruction_files
    }
    assert stems <= {*registry.NAMES, "agents"}


def test_the_schema_and_the_registry_list_every_module():
    schema = json.loads((REPOSITORY / "schema/policy.schema.json").read_text())
    assert set(schema["$defs"]["adapter"]["properties"]["output"]["enum"]) == {"text", *registry.NAMES}
    modules = [file for file in PACKAGE.glob("agents/builtin/*.py") if "\nCLI = " in file.read_text()]
    assert {file.stem for file in modules} == set(registry.NAMES)


def words_of_the_code(source):
    """Names and strings. Docstrings hold the examples of `--help`, and rules quote what was really printed."""
    tree = ast.parse(source)
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    examples = {rule.example for rule in ALL_RULES}
    for node in ast.walk(tree):
        words = [value for _, value in ast.iter_fields(node) if isinstance(value, str) and value not in examples]
        yield from () if node in docstrings else words


def test_only_its_own_module_names_a_cli():
    # A vendor's variables, HTTP headers and links may bear the same name.
    names = re.compile(rf"(?<![a-z])(?<!x-)({'|'.join(registry.NAMES)})(?![a-z]|_API_KEY|_BASE_URL|-api/docs)", re.I)
    allowed = {*PACKAGE.glob("agents/builtin/*.py"), PACKAGE / "agents/registry.py"}
    allowed |= {*PACKAGE.glob("standin/*.py")}  # its job is to pass for one of them
    files = set(PACKAGE.rglob("*.py")) - allowed
    assert [
        (file.name, word) for file in files for word in words_of_the_code(file.read_text()) if names.search(word)
    ] == []
