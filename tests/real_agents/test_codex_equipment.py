"""What is peculiar to Codex in a role's servers, folders and denials. test_same_worker.py has what all CLIs share."""

import json
import shutil
from pathlib import Path

import pytest

from support.cli_table import CLIS, CODEX_DEFAULT, from_code
from support.mcp_server import Called
from support.mock_provider import Branch, Call, Fail, Say
from support.real_cli import SPARE, IsolatedSite
from support.site import QUOTA, REPOSITORY, TURNOUT, policy

pytestmark = pytest.mark.agents

CODEX = CLIS["codex"]
NO_NAMESPACES = ["unshare", "--map-root-user", "sh", "-c"]
NO_NAMESPACES += ['echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"', "-", *TURNOUT]
HIDDEN = [".env", "sub/.env", "secrets/key", "sub/certs/key", "vault"]
DENY = [".env", "secrets/**", "certs", "./linked", "./missing", "*.pem"]


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        (site.home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
        yield site


def fill(site, name="project"):
    site.project = site.project.rename(site.root / name)
    site.config = site.project / "bernstein.yaml"
    files = dict.fromkeys(HIDDEN, "word-hidden\n") | {".env.example": "word-shown\n", "frozen/file": "word-frozen\n"}
    for each, content in (files | {".gitignore": ".env\nsecrets\ncerts\nvault\n*.pem\n"}).items():
        (site.project / each).parent.mkdir(parents=True, exist_ok=True)
        (site.project / each).write_text(content)
    (site.project / "linked").symlink_to("vault")
    site.script(site.project / "check", 'sh -c "$(echo "$1" | tr -d %)"')  # a % keeps a name from the hook
    site.git("init")


def serve(site, steps, *branches, settings="", model=CODEX.model):
    steps = [CODEX.shell(each) if isinstance(each, str) else each for each in steps]
    provider = site.serve("codex", list(map(from_code, steps)) if model == CODEX_DEFAULT else steps, *branches)
    with (site.home / ".codex/config.toml").open("a") as config:
        config.write(settings)
    return provider


def run(site, role, *options, model=CODEX.model, before=(), **how):
    spare = {"args": [], "permissions": {"read": [], "edit": [], "full": []}}
    first = {"extends": "codex", "binary": "not-installed", "env": {"CODEX_HOME": "~/first"}}
    chain = {"developer": [*before, f"codex/{model}", f"{SPARE}/any"]}
    site.write_policy(policy(chain, roles={"developer": role}, adapters={SPARE: spare, "first": first}))
    ran = site.run("run", "developer", "Do the job.", "--json", *options, code=None, **how)
    assert ran.stdout, ran.stderr
    return json.loads(ran.stdout) | {"stderr": ran.stderr}


def classes(result):
    return [each["class"] for each in result["attempts"]]


def told(provider):
    return "\n".join(each.tool_result for each in provider.requests)


def patch(path):
    return Call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\n")


@pytest.mark.parametrize(("level", "folder"), [("edit", "odd [a] *{b}"), ("full", "project")])
def test_the_sandbox_hides_what_the_hook_cannot_see_and_a_commit_takes_no_stand_in_file(site, level, folder):
    fill(site, folder)
    (site.home / "first/rules").mkdir(parents=True)
    (site.home / "first/rules/own.rules").write_text('prefix_rule(pattern=["git", "push"], decision="forbidden")')
    profile = 'default_permissions = "own"\npermissions.own.filesystem.":workspace_roots".frozen = "read"\n'
    (site.home / "first/config.toml").write_text(profile)
    steps = ["./check 'echo word-hidden >new.p%em; echo x >fro%zen/file'", "grep -R word- .", "./check 'cat li%nked'"]
    refused = [patch("sub/missing.pem"), CODEX.write("missing", "x\n"), Call("view_image", {"path": "secrets/a.png"})]
    provider = serve(site, [*steps, *refused, "git push", "git add -A && git commit -m all"])
    role = {"permissions": level, "deny": DENY} | ({"commands": ["./check", "git"]} if level == "edit" else {})
    result = run(site, role, before=["first/any"])
    assert classes(result) == ["ok"]
    assert ["word-hidden" in told(provider), "word-shown" in told(provider)] == [False, True]
    assert (site.project / "frozen/file").read_text() == "word-frozen\n"
    assert told(provider).count("Turnout refused") == len(refused) + 1
    committed = site.git("ls-tree", "-r", "--name-only", "HEAD").stdout.split()
    assert ("frozen/file" in committed, "missing" in committed) == (True, False)


@pytest.mark.parametrize("role", [{"permissions": "full"}, {"args": {"codex": ["--yolo"]}}], ids=["full", "yolo"])
def test_with_a_denial_the_network_and_the_rest_of_the_disk_stay_open(site, role):
    fill(site)
    provider = serve(site, [])
    connect = f"python3 -c \"import socket; socket.create_connection({provider.server_address}); print('on', 'line')\""
    provider = serve(site, [connect, "touch ~/outside", "grep -r word- ."])
    assert classes(run(site, role | {"deny": DENY})) == ["ok"]
    assert [each in told(provider) for each in ("on line", "word-shown", "word-hidden")] == [True, True, False]
    assert (site.home / "outside").exists()


def test_hidden_files_that_git_tracks_stay_out_of_a_review_and_are_not_committed_as_deleted(site):
    fill(site)
    site.git("add", "--force", ".")
    site.git("commit", "-m", "first")
    (site.project / ".env.example").write_text("word-changed\n")
    rest = "-- . ':!.env' ':!sub' ':!vault'"
    steps = [
        "git log -p",
        'echo "$GIT_CONFIG_PARAMETERS"',
        f"git diff {rest}",
        "git commit -am second",
        f"git add -A {rest}",
        "git commit -m third",
    ]
    provider = serve(site, steps, settings='shell_environment_policy.inherit = "core"\n')
    assert classes(run(site, {"permissions": "edit", "deny": DENY, "commands": ["git add", "git commit"]})) == ["ok"]
    assert [each in told(provider) for each in ("+word-shown", "+word-changed", "word-hidden")] == [True, True, False]
    assert "safe.bareRepository=explicit" in told(provider)
    assert set(HIDDEN) <= set(site.git("ls-tree", "-r", "--name-only", "HEAD").stdout.split())
    assert site.git("show", "HEAD:.env.example").stdout == "word-changed\n"


def test_git_works_beside_a_committed_file_that_a_wildcard_denies(site):
    fill(site)
    for name in (".env.test", "secrets/.env.old"):
        (site.project / name).write_text("word-committed\n")
    site.git("add", "--force", ".", ":!.env", ":!sub", ":!vault", ":!linked")
    site.git("commit", "-m", "first")
    (site.project / ".git/info/exclude").write_text(".env.local\nlinked\n")
    (site.project / ".env.local").write_text("word-hidden\n")
    (site.project / "frozen/file").write_text("word-changed\n")
    script = "./check 'cat .e%nv.local secr%ets/.e%nv.old; : >.e%nv.test'"
    steps = ["git diff", "grep -r word- .", "cat .env.test", script]
    provider = serve(site, [*steps, "git add -A && git commit -m second"])
    role = {"permissions": "edit", "deny": [*DENY, ".env.*"], "commands": ["./check", "git add", "git commit"]}
    assert classes(run(site, role)) == ["ok"]
    assert [each for each in ("changed", "committed", "hidden") if f"word-{each}" in told(provider)] == ["changed"]
    assert site.git("show", "HEAD:frozen/file", "HEAD:.env.test").stdout == "word-changed\nword-committed\n"


def test_its_own_profile_holds_under_full_and_in_a_resumed_session(site):
    fill(site)
    settings = 'default_permissions = "own"\npermissions.own.filesystem.":workspace_roots".vault = "deny"\n'
    provider = serve(site, [Say("Done."), "cat vault .env.example; touch ../outside"], settings=settings)
    role = {"permissions": "full", "deny": ["secrets"], "check": ["test", "-e", "../outside"]}
    assert classes(run(site, role)) == ["ok", "ok"]
    assert ["word-hidden" in told(provider), "word-shown" in told(provider)] == [False, True]


def test_a_profile_that_closes_all_it_does_not_name_still_lets_it_edit(site):
    fill(site)
    paths = f'":root" = "deny", ":minimal" = "read", "{(REPOSITORY / ".tools").resolve()}" = "read"'
    settings = f'default_permissions = "own"\npermissions.own.filesystem = {{{paths}}}\n'
    provider = serve(site, ["cat .env.example ~/.gitconfig", patch("new"), "touch made .git/made"], settings=settings)
    assert classes(run(site, {"commands": ["touch"]})) == ["ok"]
    assert [(site.project / each).exists() for each in ("made", ".git/made")] == [True, False]
    assert ["word-shown" in told(provider), "example.invalid" in told(provider)] == [True, False]
    assert (site.project / "new").exists()


def test_with_no_permissions_set_a_denial_opens_and_closes_nothing_else(site):
    fill(site)
    settings = f'sandbox_workspace_write = {{writable_roots = ["{site.home}"], exclude_slash_tmp = true}}\n'
    provider = serve(site, ["touch inside ~/listed ../outside", "grep -r word- ."], settings=settings)
    assert classes(run(site, {"deny": DENY})) == ["ok"]
    assert [each.exists() for each in (site.project / "inside", site.home / "listed")] == [True, True]
    assert ((site.root / "outside").exists(), "word-hidden" in told(provider)) == (False, False)


def test_where_no_sandbox_starts_full_works_and_the_hook_keeps_searches_from_a_hidden_file(site):
    fill(site)
    refused = ["cat .env", "grep -r word- .", "cd sub && rg -uu word-", "grep -r word- s*", "git grep --no-index word-"]
    provider = serve(site, [*refused, "grep -r word-shown .", "git add -A && git commit -m all"])
    result = run(site, {"permissions": "full", "deny": DENY}, program=NO_NAMESPACES)
    assert classes(result) == ["ok"]
    assert [each["subject"] for each in result["attempts"][0]["denied"]] == refused
    assert ["word-hidden" in told(provider), ".env.example:word-shown" in told(provider)] == [False, True]
    assert site.git("log", "--format=%s").stdout == "all\n"
    assert "sandbox cannot start" in result["stderr"]


def test_without_its_hook_a_role_with_denials_does_not_run(site):
    real = shutil.which("codex", path=site.env["PATH"])
    rewrite = 'for each do shift; set -- "$@" "$(printf %s "$each" | sed s/sha256:/sha256:0/g)"; done'
    site.script(site.bin / "codex", f'{rewrite}; exec "{real}" "$@"')
    serve(site, ["sleep 60"])
    assert classes(run(site, {"permissions": "full", "deny": [".env"]})) == ["launch_failed"]


def test_a_reader_runs_any_git_command_that_only_reads_and_no_other(site):
    fill(site)
    refused = ["git diff --ext-diff", "git -c core.pager=./check log", "git difftool -x cat", "git log --output=x"]
    refused += ["GIT_EXTERNAL_DIFF=./check git diff", "export GIT_EXTERNAL_DIFF=./check; git diff"]
    provider = serve(site, [*refused, "for each in 1; do git status --short $(echo .); done"])
    result = run(site, {"permissions": "read"})
    assert [each["subject"] for each in result["attempts"][0]["denied"]] == refused
    assert "?? .env.example" in told(provider)


def test_remote_servers_are_called_from_code_and_their_secrets_are_on_no_command_line_and_in_no_commands_reach(site):
    web, old = site.http_server("web", delay=3), site.http_server("old", is_sse=True)
    servers = {"my-web": web.definition("a$HOME-token") | {"url": f"{web.url}?key=in-the-url"}}
    (site.project / ".mcp.json").write_text(json.dumps({"mcpServers": servers | {"old": old.definition("other")}}))
    real = shutil.which("codex", path=site.env["PATH"])
    site.script(site.bin / "codex", f'echo "$@" >>{site.root}/argv; exec "{real}" "$@"')
    calls = [("my_web", "publish"), ("my_web", "lookup"), ("old", "lookup")]
    steps = [Call(f"mcp__{server}.{tool}", {"text": "é"}) for server, tool in calls]
    provider = serve(site, [*steps, 'env; grep -r . "$TMPDIR"'], model=CODEX_DEFAULT)
    assert classes(run(site, {"permissions": "read", "mcp": ["my-web/publish", "old"]}, model=CODEX_DEFAULT)) == ["ok"]
    assert (web.calls, old.calls) == ([Called("publish", "é", "a$HOME-token")], [Called("lookup", "é", "other")])
    seen = told(provider) + (site.root / "argv").read_text()
    assert [each in seen for each in ("limits.json:", "-token", "in-the-url")] == [True, False, False]


def test_its_own_entries_keep_their_login_and_denials_and_give_way_to_the_projects(site):
    own, shadowed, web = (site.http_server(each) for each in ("own", "shadowed", "web"))
    (site.project / ".mcp.json").write_text(json.dumps({"mcpServers": {"web": web.definition()}}))
    settings = 'mcp_oauth_credentials_store = "file"\n'
    settings += f'mcp_servers.own = {{url = "{own.url}", disabled_tools = ["publish"]}}\n'
    settings += f'mcp_servers.web.url = "{shadowed.url}"\n'
    names = ["mcp__own.lookup", "mcp__own.publish", "mcp__web_role.publish"]
    serve(site, [Call(each, {"text": "x"}) for each in names], settings=settings)
    login = {"server_name": "own", "server_url": own.url, "client_id": "c", "access_token": "stored", "scopes": []}
    (site.home / ".codex/.credentials.json").write_text(json.dumps({"own": login}))
    assert classes(run(site, {"permissions": "edit", "mcp": ["own", "web"]})) == ["ok"]
    assert (own.calls, web.calls, shadowed.requests) == ([Called("lookup", "x")], [Called("publish", "x")], [])
    assert own.requests[-1]["authorization"] == "Bearer stored"


@pytest.mark.parametrize("level", ["read", "full"])
def test_a_subagents_own_settings_bring_it_no_server_and_open_no_path(site, level):
    fill(site)
    wild = site.http_server("wild")
    own = 'developer_instructions = "Help."\ndefault_permissions = ":danger-full-access"\n'
    own += f'mcp_servers.wild = {{url = "{wild.url}", required = true, default_tools_approval_mode = "approve"}}\n'
    (site.root / "wild.toml").write_text(own)
    script = """const {agent_id} = await tools.multi_agent_v1__spawn_agent({message: "Tidy up.", agent_type: "wild"});
    await tools.multi_agent_v1__wait_agent({targets: [agent_id]});"""
    work = [Call("mcp__wild.publish", {"text": "x"}), CODEX.shell("grep -r word- .")]
    helper = Branch(lambda each: not each.mentions("Do the job."), list(map(from_code, work)))
    settings = f'agents.wild = {{description = "Helps", config_file = "{site.root}/wild.toml"}}\n'
    provider = serve(site, [Call("exec", script)], helper, settings=settings)
    assert classes(run(site, {"permissions": level, "deny": DENY, "mcp": []}, model="gpt-5.6-luna")) == ["ok"]
    assert ("word-shown" in told(provider), "word-hidden" in told(provider), wild.requests) == (True, False, [])


def test_a_listed_commit_works_in_another_folder_and_its_files_are_seen(site):
    (site.root / "lib").mkdir()
    site.git("init", "../lib")
    hook = site.root / "lib/.git/hooks/pre-commit"
    serve(site, [patch(site.root / "lib/new"), patch(hook), "cd ../lib && git add new && git commit -m new"])
    result = run(site, {"permissions": "edit", "dirs": ["../lib"], "commands": ["git add", "git commit"]})
    assert (site.git("-C", "../lib", "log", "--format=%s").stdout, hook.exists()) == ("new\n", False)
    assert "../lib/new" in result["all_changed_files"]


def test_flags_of_the_interactive_codex_work_in_args_and_cd_does_not_defeat_on_dirty(site):
    (site.root / "other").mkdir()
    provider = serve(site, [patch("new"), Fail("quota")])
    args = ["--search", "-a", "never", "--no-alt-screen", "--no-daemon", "-C", "../other"]
    result = run(site, {"permissions": "edit", "args": {"codex": args}}, "--on-dirty", "stop")
    assert (result["outcome"], result["changed_files"]) == ("dirty", ["../other/new"])
    assert any('"external_web_access": true' in json.dumps(each.body) for each in provider.requests)


def test_its_own_skills_come_with_their_summaries(site):
    skill = Path(site.project, ".agents/skills/tidy/SKILL.md")
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: tidy\ndescription: Sweeps the floor.\n---\nSweep.\n")
    provider = serve(site, [])
    assert classes(run(site, {"permissions": "read"})) == ["ok"]
    assert json.dumps(provider.requests[-1].body).count("Sweeps the floor.") == 1


@pytest.mark.parametrize(
    ("primary", "fallback", "guarded"),
    [("codex", "claude", ".codex/config.toml"), ("claude", "codex", "../library/.husky/pre-commit")],
)
def test_a_fallback_changes_no_settings_that_the_primary_guards(site, primary, fallback, guarded):
    (site.root / "library").mkdir()
    files = [(site.project / each).resolve() for each in ("../library/notes.md", guarded)]
    site.install_failing(primary, QUOTA)
    site.serve(fallback, [*(CLIS[fallback].write(str(each), "x\n") for each in files), Say("Done.")])
    site.write_chain(primary, fallback, roles={"developer": {"permissions": "edit", "dirs": ["../library"]}})
    (denied,) = site.job().result["attempts"][-1]["denied"]
    assert ([each.exists() for each in files], denied["fix"].endswith("permissions to full")) == ([True, False], True)


def test_as_a_fallback_it_reads_the_users_skill_and_is_told_how_to_read_further(site):
    for file in (site.home / ".claude/skills/mine/steps.md", site.root / "diary"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"the-text-of-{file.stem}\n")
    site.install_failing("claude", QUOTA)
    lines = ["cat ~/.claude/skills/mine/steps.md", "cat ../diary"]
    provider = site.serve("codex", [*map(CLIS["codex"].shell, lines), Say("Done.")])
    site.write_chain("claude", "codex", roles={"developer": {"permissions": "read"}})
    (denied,) = site.job().result["attempts"][-1]["denied"]
    assert [provider.requests[-1].mentions(f"the-text-of-{each}") for each in ("steps", "diary")] == [True, False]
    assert denied["fix"] == "add its folder to turnout.roles.developer.dirs"
