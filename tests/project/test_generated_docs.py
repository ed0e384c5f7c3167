"""The parts of the manual that the programs in scripts/ write."""

import json
import re
import runpy
from xml.etree import ElementTree

import pytest

from support.site import REPOSITORY
from turnout.cli.main import cli


@pytest.fixture(scope="module")
def pages():
    return runpy.run_path(REPOSITORY / "scripts/reference.py")["pages"]()


def test_the_reference_is_current(pages):
    for page, text in pages.items():
        assert page.read_text() == text, "run `make reference`"


def test_the_reference_has_every_option_under_its_command(pages):
    sections = pages[REPOSITORY / "docs/commands.md"].split("### `turnout ")[1:]
    groups = [cli.get_command(None, name) for name in cli.list_commands(None)]
    commands = [each for group in groups for each in getattr(group, "commands", {"": group}).values()]
    for command, section in zip(commands, sections, strict=True):
        flags = [flag for each in command.params for flag in each.opts if flag.startswith("--")]
        assert [flag for flag in flags if not re.search(rf"{flag}[ `]", section)] == [], command.name


def test_the_reference_has_every_policy_key(pages):
    names = set()
    schema = (REPOSITORY / "schema/policy.schema.json").read_text()
    json.loads(schema, object_hook=lambda node: names.update(node.get("properties", ())) or node)
    keys = re.findall(r"^(?:\||##) `(\S+)`", pages[REPOSITORY / "docs/policy-keys.md"], re.M)
    assert names - set(re.findall(r"\w+", " ".join(keys))) == set()


def test_the_demo_can_be_recorded_and_no_recording_has_a_path():
    script = runpy.run_path(REPOSITORY / "scripts/record_demo.py")
    for svg in (script["as_svg"](script["record"]()), (REPOSITORY / "docs/demo.svg").read_text()):
        text = "\n".join(ElementTree.fromstring(svg).itertext())
        assert "switching to codex/gpt-6.2-sol (failover)" in text
        assert re.search(r"^\[T-17\] claude/opus  \d+s  ", text, re.M)
        assert not re.search(r"(^|[\s=])/\w", text)
        assert len(svg) < 30_000
