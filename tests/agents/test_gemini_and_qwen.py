"""What Gemini CLI's and Qwen Code's own settings mean for a role, and the hook that the two share."""

import json
import subprocess

import pytest

from turnout.agents import registry
from turnout.agents.adapters import Adapters
from turnout.agents.builtin.gemini_hook import SIFTED
from turnout.agents.cli import Call
from turnout.agents.denials import Denials
from turnout.agents.equipment import Equipment, Server
from turnout.agents.prepare import prepare
from turnout.errors import ConfigError
from turnout.table.settings import Role

both = pytest.mark.parametrize("cli", ["gemini", "qwen"])
EVENTS = {"gemini": ("BeforeTool", "AfterTool"), "qwen": ("PreToolUse", "PostToolUse")}
WRITING = ("edit", None, "full")
ALL = ("read", *WRITING)


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))


def call_in(site, *args, **env):
    return Call("M", args, {"HOME": str(site.home), **env}, site.project)


def configured(site, cli, *args, **settings):
    put(site.home / f".{cli}/settings.json", settings)
    return registry.get(cli).roles.configured(call_in(site, *args))


def drafted(site, cli, role, equipment, release=()):
    call = call_in(site)._replace(release=release)
    return prepare(Adapters({})[cli], role, None, call, site.root / "scratch", equipment)


def hook_says(site, cli, tool, given, output=None, role=Role("edit")):  # noqa: B008
    """Runs the hook as the CLI would. `vault` is hidden."""
    draft = drafted(site, cli, role, Equipment(denials=Denials([f"{site.project}/vault"])))
    settings = json.loads(next(content for name, content in draft.files.items() if name.endswith("settings.json")))
    name = EVENTS[cli][output is not None]
    event = {"hook_event_name": name, "tool_name": tool, "tool_input": given, "cwd": str(site.project)}
    event |= {} if output is None else {"tool_response": {"llmContent": output}}
    command = settings["hooks"][name][-1]["hooks"][0]["command"]
    printed = subprocess.run(
        ["/bin/sh", "-c", command], input=json.dumps(event).encode(), capture_output=True, check=True
    )
    return json.loads(printed.stdout)["reason"] if printed.stdout else None


@both
def test_its_servers_are_read_in_its_own_dialect(site, cli):
    entries = {
        "local": {"command": "serve", "args": ["$A"], "env": {"KEY": "${B}"}, "includeTools": ["one"]},
        "web": {"httpUrl": "https://a.invalid", "excludeTools": ["drop"]},
        "plain": {"url": "https://b.invalid"},
        "google": {"httpUrl": "https://c.invalid", "authProviderType": "google_credentials"},
        "broken": 5,
    }
    put(site.home / f".{cli}/mcp-oauth-tokens.json", [{"serverName": "plain"}])
    found = configured(site, cli, mcpServers=entries, mcp={"excluded": ["google"]})
    local, web, plain, google = found.servers.values()
    assert (local.argv, local.env, local.tools) == (["serve", "${A}"], {"KEY": "${B}"}, ["one"])
    assert (web.url, web.is_sse, plain.is_sse) == ("https://a.invalid", False, cli == "qwen")
    assert (bool(web.bound), bool(google.bound), found.logins, found.servers_off) == (
        False,
        True,
        ["plain"],
        ["google"],
    )
    assert [(each.setting, each.server) for each in found.limits] == [("tools", "web")]


@both
@pytest.mark.parametrize(
    ("matcher", "levels"), [("", ALL), ("*", ALL), ("write_file", WRITING), ("run_shell.*", ALL), ("ask_user", None)]
)
def test_a_hook_binds_the_permissions_that_have_its_tools(site, cli, matcher, levels):
    group = [{"matcher": matcher, "hooks": [{"type": "command", "command": "judge"}]}]
    before, after = EVENTS[cli]
    found = configured(site, cli, hooks={before: group}).limits
    assert [(each.setting, each.levels) for each in found] == ([("hooks", levels)] if levels else [])
    assert not configured(site, cli, hooks={after: group}).limits
    assert not configured(site, cli, hooks={before: group}, disableAllHooks=True, hooksConfig={"enabled": False}).limits


def test_a_projects_hook_binds_gemini_only_if_it_trusts_the_project(site):
    put(site.project / ".gemini/settings.json", {"hooks": {"BeforeTool": [{"hooks": [{"command": "judge"}]}]}})
    assert not configured(site, "gemini").limits
    put(site.home / ".gemini/trustedFolders.json", {str(site.root / "sibling"): "TRUST_PARENT"})
    assert [each.what for each in configured(site, "gemini").limits] == ["the BeforeTool hook in .gemini/settings.json"]
    assert not configured(site, "gemini", hooksConfig={"disabled": ["judge"]}).limits


@pytest.mark.parametrize(
    ("rules", "commands", "limits"),
    [
        ([("run_shell_command", "deny", 'commandPrefix = ["git push", "rm"]')], ["git push *", "rm *"], 0),
        ([("run_shell_command", "ask_user", "")], ["*"], 0),
        ([("run_shell_command", "ask_user", "interactive = true")], [], 0),
        ([("run_shell_command", "deny", 'modes = ["plan"]')], [], 0),
        ([("run_shell_command", "deny", 'commandRegex = "rm.*-r"')], [], 1),
        ([("run_shell_command", "allow", 'commandPrefix = "ls"'), ("run_shell_command", "deny", "")], [], 1),
        ([("run_shell_command", "deny", ""), ("run_shell_command", "allow", 'commandPrefix = "ls"')], ["*"], 0),
        ([("read_file", "deny", 'argsPattern = "secret"')], [], 1),
        ([("save_memory", "deny", "")], [], 0),
    ],
)
def test_geminis_rules_are_carried_or_reported(site, rules, commands, limits):
    rule = '[[rule]]\ntoolName = "{}"\ndecision = "{}"\n{}\npriority = {}\n'
    put(site.home / ".gemini/policies/own.toml", "".join(rule.format(*x, 9 - n) for n, x in enumerate(rules)))
    found = configured(site, "gemini")
    assert (found.denials.commands, len(found.limits)) == (commands, limits)


def test_what_gemini_ignores_is_hidden_unless_it_is_only_bulk(site):
    put(site.project / ".geminiignore", "\ufeff# keys\r\n*.pem \r\n/vault/\r\nnode_modules/\r\n")
    denials = configured(site, "gemini").denials
    names = ["a/b.pem", "vault/key", "a/vault/key", "node_modules/x", "main.py"]
    assert [each for each in names if denials.hides(str(site.project / each))] == names[:2]


def test_qwens_rules_are_carried_or_reported(site):
    denied = ["Read(./.env)", "Edit(/lock)", "ReadFile(~/.ssh/**)", "Bash(git push:*)", "WebFetch", "mcp__my_db__drop"]
    found = configured(site, "qwen", "--exclude-tools=todo_write,Shell(rm)", permissions={"deny": denied})
    hidden = [f"{site.project}/.env", f"{site.home}/.ssh/**"]
    assert found.denials == Denials(hidden, [f"{site.project}/lock"], ["git push *", "rm *"])
    assert [(each.levels, each.server) for each in found.limits] == [((None, "full"), ""), (ALL, "my_db")]


DOCS = Equipment([Server("docs", url="https://docs.invalid/mcp", is_required=True)])
DENYING = Equipment(denials=Denials(commands=["rm *"]))


@pytest.mark.parametrize(
    ("cli", "equipment", "settings", "lacking"),
    [
        ("gemini", DENYING, {"hooksConfig": {"enabled": False}}, ["deny"]),
        ("gemini", DOCS, {"hooksConfig": {"enabled": False}}, []),
        ("gemini", DENYING, {"tools": {"sandbox": "docker"}}, ["deny"]),
        ("gemini", DOCS, {"tools": {"sandbox": True}}, ["mcp"]),
        ("gemini", DOCS, {"tools": {"sandbox": False}}, []),
        ("gemini", DOCS, {"mcp": {"allowed": ["other"]}}, ["mcp"]),
        ("gemini", DOCS, {"mcp": {"allowed": ["docs"]}}, []),
        ("gemini", Equipment(), {"tools": {"sandbox": True}, "context": {"includeDirectories": ["/x"]}}, ["dirs"]),
        ("gemini", DENYING, {"context": {"includeDirectories": ["/x"]}}, []),
        ("qwen", DENYING, {"disableAllHooks": True}, ["deny"]),
        ("qwen", DENYING, {"disableAllHooks": False}, []),
        ("qwen", DOCS, {"mcp": {"excluded": ["do*"]}}, ["mcp"]),
        ("qwen", Equipment(dirs=["/a,b"]), {}, ["dirs"]),
    ],
)
def test_what_it_cannot_keep(site, cli, equipment, settings, lacking):
    put(site.home / f".{cli}/settings.json", settings)
    found = registry.get(cli).roles.cannot_keep(Role("edit"), equipment, call_in(site))
    assert [each.setting for each in found] == lacking


@both
@pytest.mark.parametrize(("host", "lacking"), [("other.invalid", ["mcp"]), ("docs.invalid", [])])
def test_a_stored_login_goes_to_no_other_server_of_the_same_name(site, cli, host, lacking):
    put(site.home / f".{cli}/mcp-oauth-tokens.json", [{"serverName": "docs", "mcpServerUrl": f"https://{host}/"}])
    assert [each.setting for each in registry.get(cli).roles.cannot_keep(Role(), DOCS, call_in(site))] == lacking


@both
def test_a_release_that_may_run_no_hook_gets_no_job_with_denials(site, cli):
    with pytest.raises(ConfigError, match="Update it"):
        drafted(site, cli, Role("full"), DENYING, release=(0, 1, 0))
    assert "hooks" not in "".join(drafted(site, cli, Role("edit"), Equipment(), release=(0, 1, 0)).files.values())


def test_geminis_scratch_home_is_the_same_account_as_the_real_one(site):
    put(site.home / ".gemini/oauth_creds.json", {})
    gemini, draft = registry.get("gemini"), drafted(site, "gemini", Role("read"), Equipment())
    assert draft.links["home/.gemini/oauth_creds.json"] == site.home / ".gemini/oauth_creds.json"
    assert gemini.account(draft.call) == gemini.account(call_in(site))
    assert gemini.sessions.home(draft.call) == site.home / ".gemini/tmp"
    nested = call_in(site, **draft.call.environ | {"GEMINI_CLI_HOME": "/other"})
    assert str(gemini.sessions.home(nested)) == "/other/.gemini/tmp"
    assert not drafted(site, "gemini", Role("full"), Equipment()).links


@both
@pytest.mark.parametrize(
    ("given", "shown", "hidden"),
    [
        ({}, "File: open\nL1: a:1:b\n---\n", "File: vault/key\nL1: hidden\nL2- hidden\n---\n"),
        ({"path": "."}, "open:1:File: a\n", "vault/key:1:hidden\n"),
        ({"names_only": True}, "open\n", "vault/key\n"),
        ({}, "open:1:a\n", "from/an/unknown/folder:1:hidden\n"),
    ],
)
def test_a_search_loses_only_its_matches_in_hidden_files(site, cli, given, shown, hidden):
    put(site.project / "open", "")
    put(site.project / "vault/key", "")
    assert hook_says(site, cli, "grep_search", given, f"Found 1:\n{shown}") is None
    assert hook_says(site, cli, "grep_search", given, f"Found 3:\n{hidden}{shown}") == f"{SIFTED}\n{shown}"
    assert hook_says(site, cli, "grep_search", given, 5).startswith("Denied by the role")


@both
def test_the_hook_refuses_only_the_spellings_that_may_lead_to_a_denied_file(site, cli):
    allowed, refused = ["@types/a", "100%.md", "vaulted"], ["@/vault/a", "%2576ault/a", "%2e%2e/a", "va\0ult/a"]
    said = {each: hook_says(site, cli, "write_file", {"file_path": each}) for each in (*allowed, *refused)}
    assert [each for each in said if said[each]] == refused


@both
def test_only_a_mention_that_could_attach_a_hidden_file_is_escaped(site, cli):
    put(site.project / "vault/key", "")
    put(site.project / "open", "")
    draft = drafted(site, cli, Role(), Equipment(denials=Denials([f"{site.project}/vault/key"])))
    harmless = "@open @@ -1 +1 @@ me@vault.example @pytest.fixture"
    assert draft.prompt(harmless) == harmless
    assert draft.prompt('@vault/key. @"vault/key" @vault/key:1 @vault @./').count("\\@") == 5
