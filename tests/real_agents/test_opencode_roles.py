"""Roles in both versions of opencode and in Kilo, away from one plain folder. Each run has many tries."""

import json

import pytest

from support.cli_table import CLIS
from support.mock_provider import Call, Say
from support.real_cli import ELEMENTS, IsolatedSite
from support.site import policy
from turnout.agents import config_files

pytestmark = pytest.mark.agents
each_cli = pytest.mark.parametrize("cli", ["opencode", "opencode 2", "kilo"])
write, read, shell = CLIS["opencode"].write, CLIS["opencode"].read, CLIS["opencode"].shell
CHECK = 'echo ran >"$1"'


@pytest.fixture
def site(tmp_path, cli):
    with IsolatedSite(tmp_path / "isolated") as site:
        site.cli = cli.split()[0]
        if cli == "opencode 2":
            site.upgrade_opencode()
        yield site


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))


def add_user_settings(site, **settings):
    file = site.home / ".config" / site.cli / f"{site.cli}.json"
    put(file, config_files.merged([json.loads(file.read_text()), settings]))


def work_in(site, folder):
    folder.mkdir(parents=True, exist_ok=True)
    site.project, site.config = folder, folder / "bernstein.yaml"
    site.script(folder / "check", CHECK)


def job(site, model=None, **role):
    element = f"{site.cli}/{model}" if model else ELEMENTS[site.cli]
    site.write_policy(policy({"developer": [element]}, roles={"developer": role}))
    finished = site.job()
    assert (finished.classes, finished.result["answer"]) == (["ok"], "Done."), finished
    return finished.result


def made(top, prefix):
    return {file.name for file in top.rglob(f"{prefix}*")}


def has_seen(provider, words):
    return any(each.mentions(words) for each in provider.requests)


@each_cli
def test_a_job_in_a_subfolder_reads_the_whole_checkout_and_writes_only_there(site, cli):
    put(site.project / "packages/b/notes", "what-b-said\n")
    top = site.root / "my (linked) tree"
    for arguments in (["init"], ["add", "."], ["commit", "-m", "first"], ["worktree", "add", "--detach", top]):
        site.git(*arguments)
    here = top / "packages/[a] (é) *"
    work_in(site, here)
    (here / "sub").mkdir()
    (here / "link").symlink_to("../b")
    allowed = [
        write(str(here / "new/yes-file"), "x"),
        shell("./check yes-listed 2>/dev/null"),
        shell("./check a > yes-output"),
    ]
    allowed += [
        shell("cd sub && ../check yes-after-cd"),
        write("yes-relative", "x"),
        read(str(top / "packages/b/notes")),
    ]
    paths = [top / "no-top", top / "packages/b/no-sibling", f"{here}2/no-longer-name", f"{here}/../no-dots"]
    paths += [here / "link/no-link", here / "sub/.git/no-nested", site.root / "no-outside"]
    refused = [write(str(each), "x") for each in paths]
    refused += [shell("cd .. && ./check a > no-after-cd"), shell("./check a && ./check b > ../no-chained")]
    refused += [Call("bash", {"command": "./check a > no-workdir", "description": "Check", "workdir": str(top)})]
    provider = site.serve(site.cli, [*allowed, *refused, Say("Done.")])
    result = job(site, commands=["./check", "../check"])
    assert made(site.root, "no-") == set()
    assert made(here, "yes-") == {"yes-file", "yes-listed", "yes-output", "yes-after-cd", "yes-relative"}
    assert has_seen(provider, "what-b-said")
    assert len(result["attempts"][0]["denied"]) == len(refused)


@pytest.mark.parametrize("cli", ["opencode", "opencode 2"])
def test_a_patch_cannot_move_a_file_out_of_the_jobs_folder(site, cli):
    site.git("init")
    work_in(site, site.project / "packages/a")
    put(site.project / "old", "one\n")
    tool = "patch" if cli == "opencode 2" else "apply_patch"
    patch = "*** Begin Patch\n*** Update File: old\n*** Move to: {}\n@@\n-one\n+two\n*** End Patch\n"
    provider = site.mock_provider(
        [*(Call(tool, {"patchText": patch.format(to)}) for to in ("../no", "yes")), Say("Done.")]
    )
    site.point("opencode", provider.url)
    openai = {"options": {"baseURL": f"{provider.url}/v1", "apiKey": "fake"}, "models": {"gpt-5.5": {}}}
    add_user_settings(site, enabled_providers=["openai"], provider={"openai": openai})
    job(site, "openai/gpt-5.5", permissions="edit")
    assert (site.project / "yes").read_text() == "two\n"
    assert not (site.project.parent / "no").exists()


@each_cli
def test_edit_keeps_the_users_questions_and_denials_and_stays_out_of_git(site, cli):
    site.git("init")
    work_in(site, site.project)
    for name in ("asked", "ignored", "open"):
        put(site.project / name, f"what-{name}-said\n")
    names = [
        "no-asked",
        "no-by-agent",
        "no-by-markdown",
        ".git/hooks/no-hook",
        "docs/no-draft",
        "docs/yes-final",
        "yes",
    ]
    script = [write(str(site.project / name), "x") for name in names]
    site.git("commit", "--allow-empty", "-m", "first")
    site.git("worktree", "add", "nested")
    script.append(Call("opencode_worktree_remove", {"directory": str(site.project / "nested"), "force": True}))
    script += [shell(f"./check {name}") for name in ("no-asked-command", "no-denied-command", "yes-command")]
    script += [read(str(site.project / name)) for name in ("asked", "ignored", "open")]
    provider = site.serve(site.cli, [*script, Say("Done.")])
    usual = "code" if cli == "kilo" else "build"
    add_user_settings(
        site,
        default_agent="plan",
        tools={"webfetch": False},
        permission={
            "edit": {"*": "ask", "no-asked": "ask", "docs/*": "deny", "docs/yes-*": "allow"},
            "bash": {"*": "ask", "./check no-asked*": "ask", "touch *": "allow"},
            "read": {"asked": "ask"},
        },
    )
    denials = {"edit": {"no-by-agent": "deny"}, "bash": {"./check no-denied*": "deny"}}
    put(site.project / f"{site.cli}.json", {"agent": {usual: {"permission": denials, "tools": {"glob": False}}}})
    markdown = "---\ndescription: Builds: carefully\npermission:\n  edit:\n    no-by-markdown: deny\n---\nBuild.\n"
    put(site.project / f".{site.cli}/agents/{usual}.md", markdown)
    if cli != "kilo":
        put(site.project / ".opencode/agents/broken.md", "---\npermission:\n  *: deny\n---\n")
    put(site.project / ".kilocodeignore", "ignored\n")
    job(site, commands=["./check"])
    assert made(site.project, "no-") == set()
    assert (site.project / "nested").exists()
    assert made(site.project, "yes") == {"yes", "yes-final", "yes-command"}
    seen = [has_seen(provider, f"what-{name}-said") for name in ("asked", "ignored", "open")]
    assert seen == [False, cli != "kilo", True]
    offered = next(each.tools for each in provider.requests if each.tools)
    assert {"webfetch", "glob", "grep"} & set(offered) == {"grep"}


@each_cli
def test_full_writes_whatever_the_default_agent_and_answers_no_particular_question(site, cli):
    names = ["yes-command", "no-asked", "no-by-agent", "yes-though-asked"]
    script = [write(str(site.project / "yes-file"), "x"), *(shell(f"touch {name}") for name in names)]
    site.serve(site.cli, [*script, write(str(site.root / "yes-outside"), "x"), Say("Done.")])
    asked = {"*": "ask", "touch *asked*": "ask", "touch yes-though-asked": "allow"}
    agent = {"code" if cli == "kilo" else "build": {"permission": {"bash": {"touch no-by-agent": "ask"}}}}
    add_user_settings(site, default_agent="plan", permission={"edit": "ask", "bash": asked}, agent=agent)
    job(site, permissions="full")
    assert made(site.root, "no-") == set()
    assert made(site.root, "yes-") == {"yes-file", "yes-command", "yes-outside", "yes-though-asked"}
