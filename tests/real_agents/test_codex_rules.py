"""The refusals in Codex's `.rules` files hold under a role, though Turnout starts it with `--ignore-rules`."""

import pytest

from support.cli_table import CLIS
from support.real_cli import IsolatedSite
from support.site import policy

pytestmark = pytest.mark.agents

CODEX = CLIS["codex"]
USERS = """prefix_rule(pattern=["cat"], decision="allow")
prefix_rule(pattern=["./check"], decision="allow")
prefix_rule(pattern=["cat", ["secret", "my key"]], decision="forbidden")
"""
PROJECTS = '[prefix_rule(pattern=["./check", each], decision="prompt") for each in ["deploy"]]\n'


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        for name in ("secret", "my key"):
            (site.project / name).write_text("the-secret-itself\n")
        (site.project / "secrets.md").write_text("only-a-manual\n")
        site.script(site.project / "check", 'echo "ran-$1"; touch ../outside 2>/dev/null; true')
        yield site


def job(site, level, commands, rules):
    """Whether each command was denied, and all that the model was told."""
    provider = site.serve("codex", [CODEX.shell(each) for each in commands])
    for top, content in rules.items():
        (top / ".codex/rules").mkdir(parents=True)
        (top / ".codex/rules/own.rules").write_text(content)
    role = {"permissions": level, "commands": ["./check"] if level == "edit" else []}
    site.write_policy(policy({"developer": [f"codex/{CODEX.model}"]}, roles={"developer": role}))
    result = site.job().result
    assert [each["class"] for each in result["attempts"]] == ["ok"]
    denied = [each["subject"] for each in result["attempts"][0]["denied"]]
    return denied, "\n".join(each.tool_result for each in provider.requests)


@pytest.mark.parametrize("level", ["read", "edit"])
def test_what_a_rule_forbids_or_asks_about_is_refused_and_its_look_alike_runs_in_the_sandbox(site, level):
    refused = ["cat secret", "ls && cat 'my key' | head", "/bin/cat secret", "./check deploy now"]
    denied, told = job(
        site, level, [*refused, "cat secrets.md", "./check test"], {site.home: USERS, site.project: PROJECTS}
    )
    assert denied == refused
    assert [each in told for each in ("the-secret-itself", "ran-deploy")] == [False, False]
    assert [each in told for each in ("only-a-manual", "ran-test")] == [True, True]
    assert not (site.root / "outside").exists()


def test_rules_that_cannot_be_parsed_refuse_every_command(site):
    denied, told = job(site, "read", ["cat secret"], {site.home: USERS + "("})
    assert (denied, "cannot read the .rules files" in told) == (["cat secret"], True)


def test_with_rules_that_only_allow_a_reader_keeps_all_shell_syntax(site):
    denied, told = job(site, "read", ["cat $(ls *.md)"], {site.home: USERS.splitlines()[0]})
    assert (denied, "only-a-manual" in told) == ([], True)
