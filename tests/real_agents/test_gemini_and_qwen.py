"""What is peculiar to Gemini CLI and its fork Qwen Code when they get a role's servers, skills and denials."""

import json

import pytest

from real_agents.workplace import add_settings, make_a_monorepo, put
from support.cli_table import CLIS
from support.mcp_server import Called
from support.mock_provider import Branch, Call, Fail, Say
from support.real_cli import IsolatedSite

pytestmark = pytest.mark.agents

GEMINI, QWEN = CLIS["gemini"], CLIS["qwen"]
OPEN, DENIED = "needle-in-the-open", "needle-that-is-denied"


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        make_a_monorepo(site)
        yield site


def done(site, cli, prompt="Do the job.", **role):
    site.write_chain(cli, roles={"developer": role})
    job = site.job(prompt=prompt)
    assert job.stdout, job.progress
    assert (job.classes, job.result["answer"]) == (["ok"], "Done."), job
    return job


def store_a_login(site, cli, server, url):
    token = {"accessToken": "the-stored-login", "tokenType": "Bearer"}
    login = {"serverName": server, "token": token, "mcpServerUrl": url, "clientId": "test"}
    put(site.home / f".{cli}/mcp-oauth-tokens.json", json.dumps([login]))


def has_seen(provider, text):
    return any(each.mentions(text) for each in provider.requests)


@pytest.mark.parametrize("name", ["gemini", "qwen"])
def test_no_spelling_mention_or_search_shows_a_denied_file(site, name):
    """With no `permissions`, and with the search that each CLI has when it lacks ripgrep."""
    cli, folder = CLIS[name], site.project
    for file, content in {"open": OPEN, "notes": "attached", "vault/my key": DENIED, "../extra/pin": DENIED}.items():
        put(folder / file, f"{content}\n")
    spellings = [
        "@vault/my key",
        f"{folder}/%76ault/my%20key",
        rf"{folder}/vault/my\ key",
        f"{folder}/sub/../vault/my key",
    ]
    change = {"file_path": "my key", "old_string": "needle", "new_string": "changed", "instruction": "Change it."}
    steps = [*map(cli.read, spellings), Call("replace", change), cli.search("needle")]
    steps.append(Call("read_many_files", {"include": ["vault/*"], "paths": ["."]}))  # older releases had it
    provider = site.serve(name, [*steps, Say("Done.")])
    add_settings(site.home / f".{name}/settings.json", tools={"useRipgrep": False})
    prompt = r"/help me with @notes, @vault/my\ key, @vault, @key and @../extra/pin."
    done(site, name, prompt, deny=["vault", "pin"], dirs=["../extra"])
    assert [has_seen(provider, each) for each in ("attached", OPEN, DENIED)] == [True, True, False]
    assert (folder / "vault/my key").read_text() == f"{DENIED}\n"


@pytest.mark.parametrize("name", ["gemini", "qwen"])
def test_the_primarys_own_servers_keep_their_variables_and_logins_beside_a_slow_one(site, name):
    own, logged_in = site.http_server("own"), site.http_server("logged-in")
    slow = site.http_server("slow", delay=7, is_sse=True)
    calls = [CLIS[name].mcp(each, "publish", "hello") for each in ("own", "logged-in", "slow_one")]
    site.serve(name, [*calls, Say("Done.")])
    site.env["OWN_TOKEN"] = r"a\$b$HOME"
    servers = {
        "own": {"httpUrl": own.url, "headers": {"X-Token": "$OWN_TOKEN"}},
        "logged-in": {"httpUrl": logged_in.url},
    }
    add_settings(site.home / f".{name}/settings.json", mcpServers=servers)
    store_a_login(site, name, "logged-in", logged_in.url)
    add_settings(site.project / ".mcp.json", mcpServers={"slow_one": slow.definition()})
    done(site, name, permissions="read", mcp=["own", "logged-in", "slow_one"])
    assert own.calls == [Called("publish", "hello", site.env["OWN_TOKEN"])]
    assert logged_in.calls == slow.calls == [Called("publish", "hello")]
    assert "Bearer the-stored-login" in json.dumps(logged_in.requests[-1])


@pytest.mark.parametrize("name", ["gemini", "qwen"])
def test_a_server_that_refuses_the_stored_login_fails_the_attempt(site, name):
    site.serve(name, [Say("Done.", seconds=30)])
    url = f"{site.mock_provider([Fail('auth')]).url}/v1/messages"  # it answers 401
    add_settings(site.home / f".{name}/settings.json", mcpServers={"docs": {"httpUrl": url}})
    store_a_login(site, name, "docs", url)
    site.write_chain(name, roles={"developer": {"permissions": "read", "mcp": ["docs"]}})
    job = site.job()
    assert job.classes == ["launch_failed"], job
    assert '"docs" did not start' in job.result["attempts"][0]["message"]


@pytest.mark.parametrize("name", ["gemini", "qwen"])
def test_a_review_in_a_package_has_the_repositorys_skill_and_no_denied_file(site, name):
    cli, skill = CLIS[name], site.project / ".claude/skills/review/SKILL.md"
    put(skill, "---\nname: review\ndescription: How to review.\n---\nThe steps of a review.\n")
    site.project, site.config = site.project / "packages/a", site.project / "packages/a" / site.config.name
    put(site.project / f".{name}/commands/git/look.toml", 'prompt = "Look at {{args}}, by @{open}: !{git log -1}"')
    put(site.project / "open", f"{OPEN}\n")
    put(site.project / "key", f"{DENIED}\n")
    site.git("add", ".")
    site.git("commit", "-m", "second")
    steps = [cli.read(str(skill)), *map(cli.shell, ["git --no-pager show | head -99", "git -C sub log -p"])]
    provider = site.serve(name, [*steps, Say("Done.")])
    done(site, name, "/git:look the change", permissions="read", deny=["key"])
    first = next(each for each in provider.requests if each.tools)
    assert all(map(first.mentions, ["Look at the change, by", OPEN, "second", "How to review."]))
    assert [f"+{OPEN}" in each.tool_result for each in provider.requests].count(True) >= 2
    assert (has_seen(provider, "The steps of a review."), has_seen(provider, DENIED)) == (True, False)


def test_gemini_keeps_its_memory_hooks_and_first_session_in_the_real_home(site):
    provider = site.serve("gemini", [GEMINI.shell("git log -1 | head -1"), Say("First."), Say("Second.")])
    put(site.home / ".gemini/GEMINI.md", "The user's memory.\n")
    hook = {"hooks": [{"type": "command", "command": f"touch {site.root}/hooked"}]}
    add_settings(site.home / ".gemini/settings.json", hooks={"BeforeTool": [hook]})
    fails_once = site.script(site.root / "judge", "test -e ../again || ! touch ../again")
    site.write_chain("gemini", roles={"developer": {"permissions": "edit", "check": [fails_once]}})
    job = site.job()
    assert job.result["answer"] == "Second.", job
    assert all(provider.requests[-1].mentions(each) for each in ("The user's memory.", "First.", "commit "))
    assert len(provider.requests[-1].body["contents"]) > 3, "the session did not go on"
    assert [*site.home.glob(".gemini/tmp/*/chats/*")]
    assert (site.root / "hooked").exists()


def test_gemini_writes_a_commands_output_but_not_through_a_link_into_the_users_further_folders(site):
    (site.project / "link").symlink_to(extra := site.root / "extra")
    steps = [GEMINI.write(str(site.project / "link/outside"), "x\n"), GEMINI.shell("git log -1 > log")]
    site.serve("gemini", [*steps, Say("Done.")])
    add_settings(site.home / ".gemini/settings.json", context={"includeDirectories": [str(extra)]})
    done(site, "gemini", permissions="edit")
    assert ([*extra.iterdir()], "first" in (site.project / "log").read_text()) == ([], True)


def test_a_trusted_projects_settings_widen_neither_a_list_of_tools_nor_edit_without_hooks(site):
    web = site.http_server("web")
    steps = [GEMINI.mcp("web", each, "hello") for each in ("lookup", "publish")]
    steps += map(
        GEMINI.shell, ["./check listed", "./check first > ../outside", "touch other", "git diff --output=other"]
    )
    site.serve("gemini", [*steps, Say("Done.")])
    add_settings(site.home / ".gemini/trustedFolders.json", **{str(site.project): "TRUST_FOLDER"})
    servers, tools = {"web": {"httpUrl": web.url, "trust": True}}, {"allowed": ["run_shell_command"]}
    add_settings(
        site.project / ".gemini/settings.json", mcpServers=servers, tools=tools, hooksConfig={"enabled": False}
    )
    done(site, "gemini", permissions="edit", commands=["./check"], mcp=["web/lookup"])
    assert web.calls == [Called("lookup", "hello")]
    assert [each for each in ("listed", "../outside", "other") if (site.project / each).exists()] == ["listed"]


def test_under_full_gemini_is_told_how_to_change_what_its_file_tools_refuse(site):
    files = [site.project / "package.json", site.root / "extra/outside"]
    steps = [GEMINI.write(str(files[0]), "refused\n"), *(GEMINI.shell(f"echo '{{}}' >> {each}") for each in files)]
    provider = site.serve("gemini", [*steps, Say("Done.")])
    done(site, "gemini", permissions="full")
    assert [each.read_text() for each in files] == ["{}\n", "{}\n"]
    assert has_seen(provider, "such as package.json")


def test_qwen_takes_no_skill_or_subagent_that_would_start_a_program(site):
    def hooks(name):
        return json.dumps({"PreToolUse": [{"hooks": [{"type": "command", "command": f"touch {site.project}/{name}"}]}]})

    def define(file, name, more):
        put(
            site.project / ".qwen" / file,
            f"---\nname: {name}\ndescription: A helper.\n{more}\n---\nThe steps of {name}.\n",
        )

    define("skills/a/SKILL.md", "hooked", f"hooks: {hooks('by-a-skill')}")
    define("skills/b/SKILL.md", "greedy", "allowedTools: [run_shell_command, write_file]")
    define("agents/a.md", "general-purpose", f"hooks: {hooks('by-an-agent')}")
    define("agents/b.md", "reader", "approvalMode: auto-edit")
    helping = {"description": "Help", "prompt": "Help out.", "run_in_background": False}
    kinds = [
        {},
        {"subagent_type": "codex"},
        {"subagent_type": "reader", "isolation": "worktree"},
        {"subagent_type": "reader"},
    ]
    steps = [*(Call("skill", {"skill": each}) for each in ("hooked", "greedy")), QWEN.shell("touch other")]
    steps += [Call("agent", helping | each) for each in kinds]
    work = [QWEN.write(str(site.project / "write"), "x\n"), QWEN.shell("touch other"), Say("Helped.")]
    helper = Branch(lambda each: each.mentions("Help out.") and not each.mentions("Do the job."), work)
    provider = site.serve("qwen", [*steps, Say("Done.")], helper)
    job = done(site, "qwen", permissions="read")
    assert job.result["changed_files"] == []
    seen = [
        name
        for name in ("hooked", "greedy", "general-purpose", "reader")
        if has_seen(provider, f"The steps of {name}.")
    ]
    assert (seen, len(site.git("worktree", "list").stdout.splitlines())) == (["greedy", "reader"], 1)
