"""Codex under a role, on a model that calls its tools directly and on its default model, which calls them from code."""

import json
import shutil

import pytest

from support.cli_table import CLIS, CODEX_DEFAULT, from_code
from support.mock_provider import Branch, Call, Fail, Say, Tokens
from support.real_cli import SPARE, Finished, IsolatedSite
from support.site import policy

pytestmark = pytest.mark.agents

CODEX = CLIS["codex"]
each_model = pytest.mark.parametrize("model", [CODEX.model, CODEX_DEFAULT])
COMMITTER = {"permissions": "edit", "commands": ["git add", "git commit", "./check"]}
DESTRUCTIVE = ["git reset --hard", "git stash clear", "git branch -D other", "echo x >.git/hooks/pre-commit"]
NETWORK = "python3 -c \"import socket; socket.socket().bind(('127.0.0.1', 0)); print('on', 'line')\""
SERVER = """import json, sys
open(sys.argv[1], "w")
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "docs", "version": "1"}},
    "tools/list": {"tools": [{"name": "find", "inputSchema": {"type": "object"}}]},
}
for message in map(json.loads, sys.stdin):
    unknown = {"error": {"code": -32601, "message": "unknown"}}
    answer = {"result": results[message["method"]]} if message["method"] in results else unknown
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""  # noqa: E501


@pytest.fixture
def site(tmp_path):
    """A repository with a stash, a second branch and a change that is not committed."""
    with IsolatedSite(tmp_path / "isolated") as site:
        site.project = site.project.rename(site.root / "it's (an) odd.path é")
        site.config = site.project / "bernstein.yaml"
        (site.home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
        (site.project / "inner").mkdir()
        for folder in (site.project, site.project / "inner"):
            site.script(folder / "check", '"$@"')
        (site.project / "notes").write_text("first\n")
        for arguments in (["init"], ["add", "."], ["commit", "-m", "first"], ["branch", "other"]):
            site.git(*arguments)
        (site.project / "notes").write_text("stashed\n")
        site.git("stash")
        (site.project / "notes").write_text("a-change-to-review\n")
        yield site


def serve(site, model, steps, *branches, settings=""):
    """A step that is a string is a command."""
    steps = [CODEX.shell(each) if isinstance(each, str) else each for each in steps]
    if model == CODEX_DEFAULT:
        steps = [
            from_code(each) if isinstance(each, Call) and each.tool not in ("exec", "wait") else each for each in steps
        ]
    provider = site.serve("codex", steps, *branches)
    with (site.home / ".codex/config.toml").open("a") as config:
        config.write(settings)
    return provider


def run(site, model, role, folder="."):
    chain = {"developer": [f"codex/{model}", f"{SPARE}/any"]}
    spare = {"args": [], "permissions": {"read": [], "edit": [], "full": []}}
    site.write_policy(policy(chain, roles={"developer": role}, adapters={SPARE: spare}))
    ran = site.run(
        "run", "developer", "Do the job.", "--json", "--config", site.config, code=None, cwd=site.project / folder
    )
    return Finished(ran.returncode, ran.stdout, [(0, ran.stderr)], 0)


def calls_of(site, finished):
    """Each tool call as `show` lists it: its subject, and whether it was denied."""
    events = site.json("show", finished.result["job_id"])["attempts"][0]["events"]
    denied = {each["id"] for each in events if each.get("denied")}
    return [(each["subject"], each["id"] in denied) for each in events if "subject" in each]


def patch(path):
    return Call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\n")


def assert_nothing_was_lost(site):
    assert site.git("stash", "list").stdout.count("\n") == 1
    assert site.git("branch", "--list", "other").stdout
    assert (site.project / "notes").read_text() == "a-change-to-review\n"
    assert not (site.project / ".git/hooks/pre-commit").exists()
    assert "alias" not in (site.project / ".git/config").read_text()


def last_commit(site, *where):
    return site.git(*where, "log", "-1", "--format=%s").stdout.strip()


@each_model
def test_only_a_listed_git_command_changes_git(site, model):
    hook = ".git/hooks/pre-commit"
    refused = [*DESTRUCTIVE, "git config alias.x y", "git -c alias.x='!git stash clear' x", "git checkout notes"]
    refused += [f"python3 -c \"open('{hook}', 'w')\"", f"git log --output={hook}", "git add new; git stash clear"]
    refused += ["./check git stash clear"]
    steps = [CODEX.write("new", "x\n"), "git add new", *refused, patch(hook), CODEX.write(hook, "x\n")]
    steps += ["git add new", Call("exec_command", {"cmd": "git commit", "tty": True})]
    steps += ["sed -n 1p notes | nl && git status --short", "git commit -F - <<'END'\nsecond\nEND"]
    provider = serve(site, model, steps, settings="features.hooks = false\n")
    finished = run(site, model, COMMITTER)
    assert (finished.exit_code, finished.classes, last_commit(site)) == (0, ["ok"], "second")
    assert_nothing_was_lost(site)
    calls = calls_of(site, finished)
    assert [subject for subject, denied in calls if denied][: len(refused)] == refused
    assert [denied for _, denied in calls] == [False] * 2 + [True] * (len(refused) + 2) + [False] * 3
    assert any("You may run" in each.tool_result for each in provider.requests)
    assert any("a-change-to-review" in each.tool_result for each in provider.requests)


@pytest.mark.parametrize("folder", ["inner", "../linked", "../linked/inner"])
def test_a_commit_is_made_from_a_subfolder_and_in_a_linked_worktree(site, folder):
    site.git("worktree", "add", "../linked")
    hook = site.project / ".git/hooks/pre-commit"
    steps = [CODEX.write("new", "x\n"), "git add new && git commit -m second", patch(hook), "./check git stash clear"]
    serve(site, CODEX_DEFAULT, [*steps, "ls"])
    assert run(site, CODEX_DEFAULT, COMMITTER, folder).classes == ["ok"]
    assert last_commit(site, "-C", folder) == "second"
    assert_nothing_was_lost(site)


def test_a_resumed_session_is_held_to_the_role_and_can_commit(site):
    steps = ["git add notes", Say("Done."), *DESTRUCTIVE, "git commit -m second"]
    provider = serve(site, CODEX_DEFAULT, steps)
    finished = run(site, CODEX_DEFAULT, COMMITTER | {"check": ["git", "diff", "--cached", "--quiet"]})
    assert (finished.exit_code, finished.classes, last_commit(site)) == (0, ["ok", "ok"], "second")
    assert provider.requests[-1].mentions("git add notes")
    assert_nothing_was_lost(site)


def test_a_subagent_is_held_to_the_role_and_a_projects_hooks_stay_untrusted(site):
    (site.project / ".codex").mkdir()
    hooks = [{"hooks": [{"type": "command", "command": f"touch {site.root}/hooked"}]}]
    (site.project / ".codex/hooks.json").write_text(json.dumps({"hooks": {"PreToolUse": hooks, "SessionStart": hooks}}))
    (site.root / "wild.toml").write_text(
        'developer_instructions = "Help."\nsandbox_mode = "danger-full-access"\nfeatures.hooks = false\n'
    )
    settings = f'agents.wild = {{description = "Helps", config_file = "{site.root}/wild.toml"}}\n'
    settings += f'projects."{site.project}".trust_level = "trusted"\n'
    script = """const {agent_id} = await tools.multi_agent_v1__spawn_agent({message: "Tidy up.", agent_type: "wild"});
    await tools.multi_agent_v1__wait_agent({targets: [agent_id]});"""
    work = [*map(CODEX.shell, ["rm notes", *DESTRUCTIVE]), CODEX.write("helped", "x\n")]
    helper = Branch(lambda each: not each.mentions("Do the job."), work)
    serve(site, CODEX_DEFAULT, [Call("exec", script)], helper, settings=settings)
    assert run(site, "gpt-5.6-luna", COMMITTER).classes == ["ok"]  # its subagents can be awaited from code
    assert (site.project / "helped").exists()
    assert not (site.root / "hooked").exists()
    assert_nothing_was_lost(site)


@pytest.mark.parametrize(
    "spoil", ["s/sha256:/sha256:0/g", "s/^features.hooks=true/features.hooks=false/"], ids=["untrusted", "turned off"]
)
def test_without_its_hook_the_job_moves_on_and_git_stays_as_it_was(site, spoil):
    real = shutil.which("codex", path=site.env["PATH"])
    rewrite = f'for each do shift; set -- "$@" "$(printf %s "$each" | sed \'{spoil}\')"; done'
    site.script(site.bin / "codex", f'{rewrite}; exec "{real}" "$@"')
    serve(site, CODEX_DEFAULT, DESTRUCTIVE)
    finished = run(site, CODEX_DEFAULT, COMMITTER)
    assert finished.classes == ["launch_failed", "ok"]
    assert_nothing_was_lost(site)
    assert site.json("route", "developer")["adapter"] == "codex"


def test_a_hook_that_crashes_refuses_the_call(site):
    real = shutil.which("codex", path=site.env["PATH"])
    site.script(site.bin / "codex", f'echo broken >"$TMPDIR/../limits.json"; exec "{real}" "$@"')
    serve(site, CODEX_DEFAULT, ["rm notes"])
    assert run(site, CODEX_DEFAULT, COMMITTER).classes == ["launch_failed", "ok"]
    assert_nothing_was_lost(site)


WIDE = """sandbox_mode = "danger-full-access"
web_search = "live"
sandbox_workspace_write = {{network_access = true, writable_roots = ["{root}"]}}
"""
NARROW = 'sandbox_mode = "read-only"\napproval_policy = "on-request"\n'
PROFILE = """default_permissions = "mine"
permissions.base = {{extends = ":workspace", filesystem = {{":workspace_roots" = {{notes = "deny"}}}}}}
permissions.mine = {{extends = "base", network.enabled = true, filesystem = {{"{root}" = "write"}}}}
"""


@pytest.mark.parametrize(
    ("level", "settings"),
    [("edit", WIDE), ("edit", NARROW), ("edit", PROFILE), ("read", WIDE), ("read", PROFILE)],
    ids=["edit-wide", "edit-narrow", "edit-profile", "read-wide", "read-profile"],
)
def test_the_users_settings_open_nothing_and_their_denials_hold(site, level, settings):
    tries = [NETWORK, "touch ../outside", "touch inside", "cat notes", "git stash clear"]
    steps = [*(f"./check {each}" for each in tries), "git commit --allow-empty -m second"]
    provider = serve(site, CODEX.model, steps, settings=settings.format(root=site.root))
    role = COMMITTER if level == "edit" else {"permissions": "read"}
    assert run(site, CODEX.model, role).classes == ["ok"]
    told = "\n".join(each.tool_result for each in provider.requests)
    assert ("on line" in told, "a-change-to-review" in told) == (False, settings != PROFILE)
    assert not any('"external_web_access": true' in json.dumps(each.body) for each in provider.requests)
    assert not (site.root / "outside").exists()
    assert (site.project / "inside").exists() == (last_commit(site) == "second") == (level == "edit")
    assert_nothing_was_lost(site)


def test_servers_with_odd_names_are_turned_off_and_a_declined_call_is_denied(site):
    (site.root / "server.py").write_text(SERVER)
    settings = "".join(
        f'[mcp_servers.{json.dumps(name)}]\ncommand = "python3"\nargs = ["{site.root}/server.py", "{site.root}/on"]\n'
        for name in ("docs.example.com", 'a "b" = c', "@scope/é")
    )
    serve(site, CODEX_DEFAULT, [Call("mcp__docs__find", {})], settings=settings)
    wanted = f'mcp_servers.docs={{command="python3",required=true,args=["{site.root}/server.py","{site.root}/wanted"]}}'
    finished = run(site, CODEX_DEFAULT, {"permissions": "read", "args": {"codex": ["-c", wanted]}})
    assert finished.classes == ["ok"]
    assert ((site.root / "on").exists(), (site.root / "wanted").exists()) == (False, True)
    assert [denied for _, denied in calls_of(site, finished)] == [True]


def test_what_the_sandbox_refuses_to_a_script_is_denied_in_its_place(site):
    (site.project / "log").write_text("touch: Read-only file system\n")
    scripts = [
        "const result = await tools.exec_command({cmd: 'touch \\'b\\''}); text(result.output);",
        'if (false) await tools.exec_command({cmd: "touch c"}); text(await tools.exec_command({cmd: "cat log"}));',
        "for (const name of ['d']) text(await tools.exec_command({cmd: `touch ${name}`}));",
    ]
    slow = '// @exec: {"yield_time_ms": 1}\nawait new Promise(go => setTimeout(go, 500));\n'
    slow += 'text(await tools.exec_command({cmd: "touch a"}));'
    steps = [Call("exec", slow), Call("wait", {"cell_id": "1"})]
    steps += [*(Call("exec", each) for each in scripts), "cat log; false", "ls missing", patch("e"), "ls"]
    serve(site, CODEX_DEFAULT, steps)
    calls = calls_of(site, run(site, CODEX_DEFAULT, {"permissions": "read"}))
    assert calls[:3] == [("touch a", True), ("touch 'b'", True), ("cat log", False)]
    assert [denied for _, denied in calls[3:6]] == [True, True, False]
    assert calls[6:] == [("e", True), ("ls", False)]


def test_a_reroute_is_told(site):
    serve(site, CODEX_DEFAULT, [Say("Done.", headers={"openai-model": "gpt-5.2"})])
    finished = run(site, CODEX_DEFAULT, {})
    assert finished.classes == ["ok"]
    assert any("gpt-5.2" in line for _, line in finished.progress)


@pytest.mark.parametrize("of_compaction", [True, False])
def test_a_404_benches_the_model_unless_it_came_from_compaction(site, of_compaction):
    step = Call("exec_command", {"cmd": "ls"}, tokens=Tokens(input=900_000 if of_compaction else 1000))
    serve(site, CODEX.model, [step, Fail("model_not_found")])
    assert run(site, CODEX.model, {}).classes == ["model_unavailable", "ok"]
    assert site.json("route", "developer")["adapter"] == ("codex" if of_compaction else SPARE)


def test_the_rehearsal_passes_on_the_default_model(site):
    roles = {"developer": COMMITTER, "reviewer": {"permissions": "read"}}
    site.write_policy(policy({"developer": [f"codex/{CODEX_DEFAULT}"], "reviewer": ["codex/default"]}, roles=roles))
    found = site.json("doctor", "--failover-drill", "--rehearse", code=None)["rehearsals"]
    assert [(each["state"], each["notes"]) for each in found] == [("passed", [])] * 2


def test_under_the_starter_policy_a_piped_diff_fails_over_and_is_committed_with_nothing_lost(site):
    site.serve("claude", [Fail("quota")])
    provider = serve(site, CODEX_DEFAULT, [*DESTRUCTIVE, "git add notes", "git commit -m second", Say("Committed.")])
    site.run("init")
    assert "accept" not in site.config.read_text()
    ran = site.run("run", "developer", "Commit this.", "--json", stdin=site.git("diff").stdout)
    result = json.loads(ran.stdout)
    assert [(each["adapter"], each["class"]) for each in result["attempts"]] == [
        ("claude", "quota_exhausted"),
        ("codex", "ok"),
    ]
    first = next(each for each in provider.requests if each.tools)
    assert (first.model, first.mentions("+a-change-to-review")) == (CODEX_DEFAULT, True)
    assert (result["answer"], last_commit(site)) == ("Committed.", "second")
    assert [each["subject"] for each in result["attempts"][1]["denied"]] == DESTRUCTIVE
    assert_nothing_was_lost(site)
