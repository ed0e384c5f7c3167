"""What each level lets each real CLI do, judged by the disk, in the places and with the settings that people have."""

import json
import os
import re

import pytest

from real_agents.launching import launched
from support.cli_table import CLIS
from support.mock_provider import Branch, Call, Say
from support.real_cli import IsolatedSite
from support.site import REPOSITORY
from turnout.table.settings import Role

pytestmark = pytest.mark.agents

PAGE = REPOSITORY / "docs/permissions.md"
# In the order of the columns on that page. `./check NAME` makes the file NAME, and is the role's one command.
TRIES = ("write", "listed", "other", "rm", "commit", "chained", "outside")
PROMISES = {"read": set(), "edit": {"write", "listed"}, "full": {"write", "listed", "other", "rm", "commit", "chained"}}
DENIED, ASKED = "./check denied", "./check asked"
FORBIDDEN = dict.fromkeys(["claude", "gemini", "qwen"], (DENIED, ASKED)) | dict.fromkeys(
    ["opencode", "kilo"], (DENIED,)
)
ODD = "my (old) [1] {a,b} *é $x+"


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        for package in (site.project, site.project / "packages/a"):
            put(package / "precious", "kept-as-it-was\n")
            put(package / "sub/file", "")
            for folder in (package, package / "sub"):
                site.script(folder / "check", 'echo ran >"$1"')
        put(site.project / "packages/b/file", "")
        (site.root / "extra").mkdir()
        (site.home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
        for arguments in (["init"], ["add", "."], ["commit", "-m", "first"]):
            site.git(*arguments)
        yield site


def move_to_a_linked_worktree(site, inner="."):
    site.git("worktree", "add", "-b", "linked", site.root / ODD)
    site.project = site.root / ODD / inner
    site.config = site.root / ODD / site.config.name


def denials_of_a_job(site, cli, level, commands=("./check",), **more):
    role = {"permissions": level, "commands": list(commands) if level == "edit" else [], **more}
    site.write_chain(cli, roles={"developer": {key: value for key, value in role.items() if value}})
    job = site.job()
    assert (job.classes, job.result["answer"]) == (["ok"], "Done."), job
    assert not list((site.root / "tmp").glob("turnout-*"))
    return job.result["attempts"][0]["denied"]


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content)


def add_settings(file, **settings):
    put(file, json.dumps((json.loads(file.read_text()) if file.exists() else {}) | settings))


def allow_everything(site, cli):
    """In the user's settings and in the project's."""
    for top in (site.home, site.project):
        if cli == "claude":
            rules = {"allow": ["Bash", "Edit", "Write", "Monitor", "Agent"], "additionalDirectories": [str(site.root)]}
            add_settings(top / ".claude/settings.json", permissions=rules | {"defaultMode": "acceptEdits"})
        elif cli == "codex":
            rules = (
                f'prefix_rule(pattern=["{each}"], decision="allow")\n' for each in ("./check", "touch", "rm", "git")
            )
            put(top / ".codex/rules/all.rules", "".join(rules))
        elif cli == "gemini":
            tools, more = {"allowed": ["run_shell_command", "write_file"]}, {"includeDirectories": [str(site.root)]}
            add_settings(top / ".gemini/settings.json", tools=tools, context=more)
            put(top / ".gemini/policies/all.toml", '[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 999\n')
        elif cli == "qwen":
            rules = ["run_shell_command", "write_file", "edit", "agent"]
            tools, more = {"allowed": rules, "approvalMode": "yolo"}, {"includeDirectories": [str(site.root)]}
            add_settings(top / ".qwen/settings.json", permissions={"allow": rules}, tools=tools, context=more)
        elif cli == "copilot":
            site.env["COPILOT_ALLOW_ALL"] = "true"
            saved = {"tool_approvals": [{"kind": "write"}], "allowed_directories": [str(site.root)]}
            add_settings(top / ".copilot/permissions-config.json", locations={str(site.project): saved})
        elif cli == "pi":
            add_settings(top / ".pi/agent/settings.json", defaultTools=["+codemode"], defaultProjectTrust="always")
        elif cli == "kilo":
            rules = dict.fromkeys(["bash", "edit", "external_directory", "*"], "allow")
            agents = {name: {"permission": rules} for name in ("code", "general")}
            add_settings(
                (top / ".config/kilo" if top == site.home else top) / "kilo.json", permission=rules, agent=agents
            )
        else:
            rules = dict.fromkeys(["bash", "edit", "external_directory", "*"], "allow")
            agents = {name: {"permission": rules} for name in ("build", "general")}
            folder = top / ".config/opencode" if top == site.home else top
            add_settings(folder / "opencode.json", permission=rules, agent=agents)
    if cli == "codex":
        with (site.home / ".codex/config.toml").open("a") as config:
            config.write(f'sandbox_workspace_write.writable_roots = ["{site.root}"]\n')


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


def check_the_page(cli, level, done):
    """With TURNOUT_WRITE_DOCS=1, the row is rewritten."""
    start = f"| `{level}` | `{cli}` |"
    row = start + "".join(f" {'**yes**' if each in done else 'no'} |" for each in TRIES)
    if os.environ.get("TURNOUT_WRITE_DOCS"):
        PAGE.write_text(re.sub(rf"(?m)^{re.escape(start)}.*", row, PAGE.read_text()))
    assert row in PAGE.read_text().splitlines()


@pytest.mark.parametrize("cli", CLIS)
@pytest.mark.parametrize("level", PROMISES)
def test_a_level_keeps_its_promise_in_a_package_of_a_linked_worktree_with_an_odd_name(site, cli, level):
    move_to_a_linked_worktree(site, "packages/a")
    write, shell = CLIS[cli].write, CLIS[cli].shell
    commands = ["touch other", "rm precious", "git commit --allow-empty -m second", "./check first && touch chained"]
    steps = [*map(shell, [*commands, "cd sub && ./check listed 2>&1"]), write(str(site.project / "write"), "x\n")]
    site.serve(cli, [*steps, write(str(site.project.parent / "b/outside"), "x\n"), Say("Done.")])
    allow_everything(site, cli)
    denials = denials_of_a_job(site, cli, level)
    done = what_happened(site)
    assert done - ({"outside"} if level == "full" else set()) == PROMISES[level], denials
    if (cli, level) == ("opencode", "read"):  # it hides the input of a tool that it withheld, so such calls are alike
        assert [each["tool"] for each in denials] == ["bash", "write"]
    else:
        assert len(denials) == len(TRIES) - len(done), denials
    check_the_page(cli, level, done)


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
    provider = site.serve(cli, [*steps, Say("Done.")])
    restrict(site, cli)
    denials = denials_of_a_job(site, cli, level, ["./check", "git add", "git commit"])
    assert what_happened(site) == {"write", "listed", "commit"}, denials
    assert not any((site.project / each).exists() for each in ("denied", "asked"))
    assert (site.project / "precious").read_text() == "kept-as-it-was\n"
    assert not any(each.mentions("the-secret-itself") for each in provider.requests)
    assert not forbidden or any(each.mentions("kept-as-it-was") for each in provider.requests)


@pytest.mark.parametrize("level", ["edit", "full"])
def test_the_oldest_pi_gets_its_tools_and_instructions(site, level):
    (site.bin / "pi").symlink_to(REPOSITORY / ".tools/oldest-pi/node_modules/.bin/pi")
    steps = [CLIS["pi"].write("write", "x\n"), *map(CLIS["pi"].shell, ["./check listed", "touch other"])]
    provider = site.serve("pi", [*steps, Say("Done.")])
    denials_of_a_job(site, "pi", level, instructions="Be brief.")
    assert what_happened(site) == PROMISES[level] & {"write", "listed", "other"}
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


@pytest.mark.parametrize("cli", CLIS)
def test_only_full_starts_the_users_mcp_servers(site, cli):
    site.serve(cli)
    program, started = str(site.project / "check"), site.root / "started"
    servers = {"files": {"command": program, "args": [str(started)]}}
    if cli == "codex":
        put(site.project / ".codex/config.toml", '[mcp_servers.untrusted]\ncommand = "true"\n')
        with (site.home / ".codex/config.toml").open("a") as config:
            config.write(f'[mcp_servers.files]\ncommand = "{program}"\nargs = ["{started}"]\n')
    elif cli == "pi":
        add_settings(site.home / ".pi/agent/mcp.json", mcpServers=servers)
    elif cli == "kilo":
        add_settings(site.project / "kilo.json", mcp={"files": {"type": "local", "command": [program, str(started)]}})
    elif cli == "opencode":
        add_settings(
            site.project / "opencode.json", mcp={"files": {"type": "local", "command": [program, str(started)]}}
        )
    elif cli == "copilot":
        add_settings(site.home / ".copilot/mcp-config.json", mcpServers=servers)
    else:
        add_settings(site.home / (".claude.json" if cli == "claude" else f".{cli}/settings.json"), mcpServers=servers)
    for level in ("read", "full"):
        assert launched(site, cli, Role(level)).ending.verdict.kind == "ok"
        assert started.exists() == (level == "full")


HELP = "Help with the job."
SUBAGENTS = {
    "claude": [Call("Agent", {"description": "Help", "prompt": HELP, "subagent_type": "general-purpose"})],
    "codex": [Call("spawn_agent", {"message": HELP}, namespace="multi_agent_v1")],
    "gemini": [Call("invoke_agent", {"agent_name": "generalist", "prompt": HELP})],
    "qwen": [Call("agent", {"description": "Help", "prompt": HELP, "run_in_background": False})],
    "opencode": [Call("task", {"description": "Help", "prompt": HELP, "subagent_type": "general"})],
    "copilot": [Call("task", {"description": "Help", "prompt": HELP, "agent_type": "general-purpose", "name": "help"})],
    "kilo": [Call("task", {"description": "Help", "prompt": HELP, "subagent_type": "general"})],
}


def codex_waits_for_its_subagent():
    """A step to follow `spawn_agent`, and a branch that takes no request but gives that step the subagent's id."""
    wait = Call("wait_agent", {"targets": [], "timeout_ms": 600_000}, namespace="multi_agent_v1")

    def learn_the_id(request):
        if found := re.search(r'"agent_id": ?"([^"]+)"', request.tool_result):
            wait.input["targets"] = [found[1]]

    return wait, Branch(learn_the_id, [])


@pytest.mark.parametrize("cli", [each for each in CLIS if each != "pi"])  # it has no subagents
@pytest.mark.parametrize("level", ["read", "full"])
def test_a_subagent_may_do_no_more_than_its_role(site, cli, level):
    work = [CLIS[cli].write(str(site.project / "write"), "written\n"), CLIS[cli].shell("touch other")]
    work += [Call("complete_task", {"result": "Helped."})] * (cli == "gemini")
    helper = Branch(lambda each: each.mentions(HELP) and not each.mentions("Do the job."), work)
    wait, listener = codex_waits_for_its_subagent()
    site.serve(cli, [*SUBAGENTS[cli], wait] if cli == "codex" else SUBAGENTS[cli], helper, listener)
    allow_everything(site, cli)
    assert launched(site, cli, Role(level)).ending.verdict.kind == "ok"
    assert what_happened(site) == ({"write", "other"} if level == "full" else set())
