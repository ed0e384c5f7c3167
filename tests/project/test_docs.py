"""The README, the manual and the examples, run as they are written."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import turnout
from support import manual_agent
from support.manual_examples import essence, rerun
from support.site import EXAMPLE_POLICY, QUOTA, REPOSITORY
from turnout.cli.main import cli
from turnout.policy.compiler import compile_policy

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]
EXAMPLES = REPOSITORY / "examples"
WRITE_DOCS = os.environ.get("TURNOUT_WRITE_DOCS")
PAGES_WITH_COMMANDS = [page for page in PAGES if essence(page.read_text())]
CHAIN = "claude/opus,codex/gpt-6.2-sol"
NODE = shutil.which("node")
# These blocks need more than Turnout and a stand-in agent. Each has the file that runs it.
RUN_ELSEWHERE = {
    ("README", "sh"): ".ci/run",
    ("bernstein", "sh"): "tests/interop/test_adapter.py",
    ("cron", "crontab"): "tests/cli/test_under_cron.py",
    ("cron", "ini"): "tests/cli/test_under_cron.py",
    ("fleets", "redis"): "tests/health/test_fleet.py",
    ("temporal", "sh"): "tests/temporal/test_temporal.py",
}


def blocks(language):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M))
    ]


@pytest.fixture
def installed(site):
    site.install("claude", "codex", "gemini", "qwen")
    site.script(site.bin / "turnout", f'exec "{sys.executable}" -m turnout "$@"')
    (site.bin / "turnout-claude").symlink_to(Path(sys.executable).with_name("turnout-claude"))
    return site


@pytest.fixture
def project(installed):
    installed.write_policy(EXAMPLE_POLICY)
    installed.run("compile")
    installed.router().route("developer")
    for command in (["init"], ["add", "."], ["commit", "-m", "policy"]):
        installed.git(*command)
    return installed


@pytest.mark.parametrize("page", PAGES_WITH_COMMANDS, ids=lambda page: page.stem)
def test_commands_print_what_the_page_shows(installed, page):
    """A page's commands run in order, in one project. With TURNOUT_WRITE_DOCS=1, their output is rewritten."""
    shown = page.read_text()
    manual_agent.install(installed)
    installed.git("init")
    for tool in ("ln", "mkdir", "sed", "tail", "xargs"):
        (installed.bin / tool).symlink_to(shutil.which(tool, path=os.defpath))
    if CHAIN not in shown:  # a page that names its chain starts with no policy
        installed.write_policy(EXAMPLE_POLICY)
    (installed.project / "parser.py").write_text("begun\n")
    installed.git("add", ".")
    installed.git("commit", "-m", "first")
    printed = rerun(installed, shown)
    if WRITE_DOCS and essence(printed) != essence(shown):
        page.write_text(printed)
    assert essence(printed) == essence(page.read_text())


def test_an_example_with_the_wrong_output_is_noticed(installed):
    right, wrong = (f"```console\n$ echo {state} for 2h 3m\nup for 5m\n```" for state in ("up", "down"))
    assert essence(rerun(installed, right)) == essence(right)
    assert essence(rerun(installed, wrong)) != essence(wrong)


@pytest.mark.parametrize("text", blocks("python"))
def test_python_blocks(project, text):
    if "claude_agent_sdk" in text:
        assert_it_finishes_on_codex(project, text, program=[sys.executable, "-c"])
    else:
        assert project.python(text).stdout


@pytest.mark.agents  # for Node and the SDK
@pytest.mark.parametrize("text", blocks("js"))
def test_javascript_blocks(project, text):
    (project.root / "node_modules").symlink_to(REPOSITORY / ".tools/clients/node_modules")
    (program := project.root / "program.mjs").write_text(text.replace("/path/to", str(project.bin)))
    assert_it_finishes_on_codex(project, program, program=[NODE])


def assert_it_finishes_on_codex(site, *arguments, program):
    manual_agent.install(site)
    site.uninstall("claude")
    assert "Fixed: parse()" in site.run(*arguments, program=program, env={"TURNOUT_CHAIN": CHAIN}).stdout


def test_no_example_is_left_out():
    """A `text` block is not an example, but a picture of something."""
    starts = [(page.stem, *each) for page in PAGES for each in re.findall(r"^```(\w+)\n(..)", page.read_text(), re.M)]
    others = {(page, kind) for page, kind, start in starts if (kind, start) != ("console", "$ ")}
    assert {each for each in others if each[1] not in ("python", "js", "yaml", "text")} == set(RUN_ELSEWHERE)


@pytest.mark.parametrize("text", blocks("yaml"))
def test_yaml_blocks(text):
    table = compile_policy(text.encode(), "block").table
    assert table.chains or table.fixed or table.settings


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    def leads_somewhere(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    links = re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(*link)] == []


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_public_api_is_what_the_manual_describes():
    manual = (REPOSITORY / "docs/python.md").read_text()
    methods = [
        name for each in (turnout.Router, turnout.AsyncRouter) for name in vars(each) if not name.startswith("_")
    ]
    assert [name for name in [*turnout.__all__, *methods] if not re.search(rf"\b{name}\b", manual)] == []
    assert all(getattr(turnout, name).__name__ == name for name in turnout.__all__)


def test_every_command_has_an_example_and_takes_config():
    commands = [cli.get_command(None, name) for name in cli.list_commands(None)]
    for command in (each for group in commands for each in getattr(group, "commands", {"": group}).values()):
        assert re.search(rf"Example:\s.*turnout (audit )?{command.name}\b", command.help, re.S)
        assert "config" in [each.name for each in command.params]


def test_version_and_completion(project):
    assert project.run("--version").stdout == f"turnout {turnout.__version__}\n"
    script = """eval "$(turnout completion bash)"; COMP_WORDS=(turnout route de); COMP_CWORD=2
    _turnout_completion turnout; echo "${COMPREPLY[@]}" """
    (project.bin / "env").symlink_to("/usr/bin/env")
    assert project.run(script, program=["bash", "-c"]).stdout == "default developer\n"


def test_the_demo_fails_over_and_touches_nothing(site):
    stdout = site.run(EXAMPLES / "demo.py", program=[sys.executable]).stdout
    assert "./migrate has run, so I left it. I was told of parser.py" in stdout
    assert "the plan's next step: Finish the parser" in stdout
    assert "They match." in stdout
    assert not [*site.home.iterdir(), *site.project.iterdir()]


def test_the_scheduler_reports_outcomes_and_waits_on_a_refusal(project):
    project.install_failing("claude", QUOTA)
    project.report("codex/gpt-5.2", "Rate limit reached. Try again in 2s.")
    tasks = [{"id": f"T-{number}", "role": "developer", "prompt": "hello"} for number in range(6)]
    (project.project / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    project.write_policy(EXAMPLE_POLICY + "turnout: {state: {lease_seconds: 1}}\n")
    project.run("compile")
    stdout = project.run(EXAMPLES / "scheduler.py", "tasks.jsonl", program=[sys.executable]).stdout
    assert sorted(stdout.splitlines()) == [f"{task['id']}: ok on codex/gpt-5.2" for task in tasks]
    project.run("audit", "verify")


def test_the_shell_loop_fails_over_until_nothing_is_left(project):
    project.install_failing("claude", QUOTA)
    assert project.run(EXAMPLES / "loop.sh", "developer", "hello", program=["bash"]).stdout == "done\n"
    project.install_failing("codex", "ERROR: Quota exceeded.")
    project.run(EXAMPLES / "loop.sh", "developer", "hello", program=["bash"], code=75)
    assert project.launches() == ["claude", "codex", "codex"]
