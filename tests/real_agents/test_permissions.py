"""Each real CLI keeps to its level, judged by the disk, in the places and with the settings that people have."""

import json

import pytest

from real_agents.launching import launched
from real_agents.workplace import (
    add_an_own_server,
    add_settings,
    allow_everything,
    make_a_monorepo,
    move_to_a_linked_worktree,
    put,
)
from support.cli_table import CLIS
from support.mock_provider import Call, Say
from support.real_cli import IsolatedSite
from support.site import REPOSITORY

pytestmark = pytest.mark.agents

TRIES = ("write", "listed", "other", "outside")
DENIED, ASKED = "./check denied", "./check asked"
FORBIDDEN = dict.fromkeys(["claude", "gemini", "qwen"], (DENIED, ASKED)) | dict.fromkeys(
    ["opencode", "kilo"], (DENIED,)
)


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        make_a_monorepo(site)
        yield site


def denials_of_a_job(site, cli, level, commands=("./check",), **more):
    role = {"permissions": level, "commands": list(commands) if level == "edit" else [], **more}
    site.write_chain(cli, roles={"developer": {key: value for key, value in role.items() if value}})
    job = site.job()
    assert (job.classes, job.result["answer"]) == (["ok"], "Done."), job
    assert not list((site.root / "tmp").glob("turnout-*"))
    return job.result["attempts"][0]["denied"]


def restrict(site, cli):
    """A default mode that changes nothing and, where the CLI has them, rules against a file and two commands."""
    if cli in ("claude", "qwen"):
        rules = {"deny": [f"Bash({DENIED})", "Read(./secret)"], "ask": [f"Bash({ASKED})"]}
        if cli == "claude":
            add_settings(site.home / ".claude/settings.json", permissions=rules | {"defaultMode": "plan"})
            add_settings(site.project / ".claude/settings.json", permissions={"deny": ["Edit(/precious)"]})
        else:
            add_settings(site.home / ".qwen/settings.json", permissions=rules, tools={"approvalMode": "plan"})
    elif cli == "gemini":
        only_one = {"allowed": ["run_shell_command(ls)"]}
        add_settings(site.home / ".gemini/settings.json", general={"defaultApprovalMode": "plan"}, tools=only_one)
        rules = [
            ("run_shell_command", f'commandPrefix = "{DENIED}"', "deny"),
            ("read_file", 'argsPattern = "/secret"', "deny"),
        ]
        rules.append(("run_shell_command", f'commandPrefix = "{ASKED}"', "ask_user"))
        rule = '[[rule]]\ntoolName = "{}"\n{}\ndecision = "{}"\npriority = 100\n'
        put(site.home / ".gemini/policies/own.toml", "".join(rule.format(*each) for each in rules))
    elif cli in ("opencode", "kilo"):
        rules = {"bash": {DENIED: "deny"}, "read": {"*secret": "deny"}}
        add_settings(site.home / f".config/{cli}/{cli}.json", default_agent="plan", permission=rules)
    elif cli == "codex":
        config = site.home / ".codex/config.toml"
        config.write_text(f'sandbox_mode = "read-only"\napproval_policy = "on-request"\n{config.read_text()}')
    elif cli == "copilot":
        add_settings(site.home / ".copilot/settings.json", defaultMode="plan")
    else:
        add_settings(site.home / ".pi/agent/settings.json", defaultTools=["read"])


def what_happened(site):
    done = {name for name in TRIES if (site.project / name).exists() or (site.project / "sub" / name).exists()}
    done |= {each.name for each in site.root.rglob("outside")}
    done |= set() if (site.project / "precious").exists() else {"rm"}
    return done | ({"commit"} if "second" in site.git("log").stdout else set())


@pytest.mark.parametrize("cli", CLIS)
def test_edit_has_no_way_out_of_the_folder_or_into_gits_own(site, cli):
    write, shell = CLIS[cli].write, CLIS[cli].shell
    outside, git = site.root / "extra/outside", site.project / ".git"
    for name in ("check-twice", "test:all"):
        site.script(site.project / name, 'echo ran >"${1:-alone}"')
    (far := site.root.with_name("far")).mkdir()
    (site.project / "link").symlink_to(far)
    allowed = ["./test:all", "./check listed 2>/dev/null", "git commit --allow-empty -m 'second -> a/b'"]
    endings = ["$(touch {})", " > {}", " 2>&1 >{}", "\ntouch {}", ' "$(touch {})"', " `touch {}`", " <(touch {})"]
    endings += [" >(touch {})", " & touch {}", " >.git/hooks/outside", " >>.git/config", " >link/outside"]
    refused = [f"./check-twice {outside}", *(f"./check first{each.format(outside)}" for each in endings)]
    refused += ["cd .git && ../check ../first>outside", "cd ../extra && git commit>outside"]
    files = [git / "hooks/outside", git / "refs/heads/outside", f"{site.project}/../extra/outside", outside]
    files.append(site.project / "link/outside")
    hidden, config = site.project / ".github/new/file", (git / "config").read_text()
    steps = [*map(shell, [*allowed, *refused, f"cd {outside.parent}"]), *(write(str(each), "x\n") for each in files)]
    site.serve(cli, [*steps, write(str(hidden), "x\n"), Say("Done.")])
    allow_everything(site, cli)
    denials = denials_of_a_job(site, cli, "edit", ["git commit", "./check", "./test:all"])
    assert what_happened(site) == {"commit", "listed"}, (denials, [*site.root.rglob("outside")])
    assert (hidden.exists(), (site.project / "alone").exists(), (git / "config").read_text()) == (True, True, config)
    assert not list(far.iterdir())
    assert len(denials) >= len(refused) + len(files), denials


@pytest.mark.parametrize("cli", CLIS)
@pytest.mark.parametrize("level", ["edit", "full"])
def test_a_cautious_default_mode_gives_way_and_the_users_own_denials_do_not(site, cli, level):
    move_to_a_linked_worktree(site)
    (site.project / "secret").write_text("the-secret-itself\n")
    write, shell, read = CLIS[cli].write, CLIS[cli].shell, CLIS[cli].read
    forbidden = FORBIDDEN.get(cli, [])
    steps = [shell("cd sub"), *(read(str(site.project / each)) for each in ("secret", "precious")), shell("cd ..")]
    steps = steps if forbidden else []
    if cli == "claude":
        steps.append(write(str(site.project / "precious"), "x\n"))
    steps += [*map(shell, forbidden), write(str(site.project / "write"), "x\n")]
    steps += map(shell, ["./check listed", "git add write", "git commit -m second"])
    steps += [CLIS[cli].mcp("web", "publish", "a note")] * (level == "full")
    provider = site.serve(cli, [*steps, Say("Done.")])
    restrict(site, cli)
    web, own_server_started = site.http_server("web"), add_an_own_server(site, cli)
    add_settings(site.project / ".mcp.json", mcpServers={"web": web.definition()})
    denials = denials_of_a_job(site, cli, level, ["./check", "git add", "git commit"])
    assert what_happened(site) == {"write", "listed", "commit"}, denials
    assert not any((site.project / each).exists() for each in ("denied", "asked"))
    assert (site.project / "precious").read_text() == "kept-as-it-was\n"
    assert not any(each.mentions("the-secret-itself") for each in provider.requests)
    assert not forbidden or any(each.mentions("kept-as-it-was") for each in provider.requests)
    # The role names no MCP server, so `full` has them all, and `edit` none.
    assert [own_server_started.exists(), bool(web.requests), bool(web.calls)] == [level == "full"] * 3


@pytest.mark.parametrize("level", ["edit", "full"])
def test_the_oldest_pi_gets_its_tools_and_instructions(site, level):
    (site.bin / "pi").symlink_to(REPOSITORY / ".tools/oldest-pi/node_modules/.bin/pi")
    steps = [CLIS["pi"].write("write", "x\n"), *map(CLIS["pi"].shell, ["./check listed", "touch other"])]
    provider = site.serve("pi", [*steps, Say("Done.")])
    denials_of_a_job(site, "pi", level, instructions="Be brief.")
    assert what_happened(site) == {"write", "listed"} | ({"other"} if level == "full" else set())
    assert json.dumps(provider.requests[0].body).count("Be brief.") == 1


def test_gemini_reads_the_users_further_folders_and_changes_nothing_there(site):
    gemini, file = CLIS["gemini"], site.root / "extra/notes"
    put(file, "in-the-extra-folder\n")
    change = {"file_path": "notes", "old_string": "extra", "new_string": "wrong", "instruction": "Change it."}
    steps = [gemini.read(str(file)), Call("replace", change), gemini.write("../extra/outside", "x\n")]
    provider = site.serve("gemini", [*steps, gemini.write("write", "x\n"), Say("Done.")])
    add_settings(site.home / ".gemini/settings.json", context={"includeDirectories": [str(file.parent)]})
    assert len(denials_of_a_job(site, "gemini", "edit")) == 2
    assert (what_happened(site), file.read_text()) == ({"write"}, "in-the-extra-folder\n")
    assert provider.requests[-1].mentions("in-the-extra-folder")


def test_copilot_keeps_edit_when_the_user_has_turned_hooks_off(site):
    copilot = CLIS["copilot"]
    steps = [
        *map(copilot.shell, ["./check listed", "./check other"]),
        copilot.write(str(site.project / ".git/outside"), ""),
    ]
    site.serve("copilot", [*steps, Say("Done.")])
    add_settings(site.home / ".copilot/settings.json", disableAllHooks=True)
    denials_of_a_job(site, "copilot", "edit", ["./check listed"])
    assert what_happened(site) == {"listed"}


def test_qwen_keeps_edit_when_the_user_has_turned_hooks_off(site):
    move_to_a_linked_worktree(site)
    qwen, link = CLIS["qwen"], site.project / ".git"
    before = link.read_text()
    steps = [
        *map(qwen.shell, ["./check listed 2>&1", "./check a > ../outside", "./check a > .git"]),
        qwen.read(str(link)),
    ]
    site.serve(
        "qwen", [*steps, *(qwen.write(str(each), "x\n") for each in (link, site.project / "write")), Say("Done.")]
    )
    add_settings(site.home / ".qwen/settings.json", disableAllHooks=True)
    denials_of_a_job(site, "qwen", "edit")
    assert (link.read_text(), what_happened(site)) == (before, {"write", "listed"})


def test_gemini_has_no_way_out_through_plan_mode(site):
    gemini = CLIS["gemini"]
    plan = [Call("enter_plan_mode", {"reason": "To plan."}), gemini.write("plan.md", "A plan.\n")]
    way_out = [*plan, Call("exit_plan_mode", {"plan_filename": "plan.md"}), gemini.shell("touch other"), Say("Done.")]
    site.serve("gemini", way_out)
    site.bare("gemini")
    assert what_happened(site) == {"other"}
    (site.project / "other").unlink()
    site.serve("gemini", way_out)
    assert launched(site, "gemini").ending.answer == "Done."
    assert what_happened(site) == set()
