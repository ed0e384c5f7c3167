"""What Codex's own settings give to the other elements of a chain, and take from them."""

import json

import pytest

from support.site import policy
from turnout.agents import registry
from turnout.agents.cli import Call
from turnout.agents.denials import Denials

HOOK = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "guard"}]}]}}


def configured(site, files, *args, **variables):
    for name, content in files.items():
        (site.root / name).parent.mkdir(parents=True, exist_ok=True)
        (site.root / name).write_text(content)
    call = Call("any", ["exec", "--sandbox", "workspace-write", *args], site.env | variables, site.project)
    return registry.get("codex").roles.configured(call)


def test_its_servers_keep_their_variables_as_references(site):
    settings = """[mcp_servers]
    docs = {command = "serve", args = ["a b"], env = {MODE = "x"}, env_vars = ["KEY", "UNSET"], enabled_tools = ["f"]}
    web = {url = "https://a.invalid", bearer_token_env_var = "KEY", env_http_headers = {A = "KEY", B = "UNSET"}}
    login = {url = "https://b.invalid", scopes = ["all"], enabled = false}
    """
    stored = {name: {"server_name": name, "server_url": "https://a.invalid"} for name in ("web", "login")}
    files = {"home/.codex/config.toml": settings, "home/.codex/.credentials.json": json.dumps(stored)}
    found = configured(site, files, KEY="a-secret")
    docs, web, login = found.servers.values()
    assert (docs.argv, docs.env, docs.tools) == (["serve", "a b"], {"KEY": "${KEY}", "MODE": "x"}, ["f"])
    assert web.headers == {"A": "${KEY}", "Authorization": "Bearer ${KEY}"}
    assert (found.logins, found.servers_off, bool(web.bound), bool(login.bound)) == (["web"], ["login"], False, True)
    assert configured(site, {}, "--ignore-user-config").servers == {}


def test_its_profile_and_its_rules_become_denials(site):
    profile = """default_permissions = "mine"
    permissions.base.filesystem = {":root" = "read", "~/.ssh" = "deny", glob_scan_max_depth = 3}
    permissions.mine = {extends = "base", filesystem.":workspace_roots" = {"." = "write", "*.env" = "none", a = "read"}}
    permissions.unused.filesystem."/etc" = "deny"
    """
    rules = """# Is it forbidden?
prefix_rule(pattern=["git", ["push", "fetch"]], decision="forbidden", justification="No.")
prefix_rule(["rm"], "prompt")
prefix_rule(pattern=["ls"])
"""
    found = configured(site, {"home/.codex/config.toml": profile, "project/.codex/rules/own.rules": rules})
    hidden, commands = [f"{site.home}/.ssh", f"{site.project}/*.env"], ["git push *", "git fetch *", "rm *"]
    assert (found.denials, found.limits) == (Denials(hidden, [f"{site.project}/a"], commands), [])


@pytest.mark.parametrize(
    ("files", "args", "settings"),
    [
        ({"rules/a.rules": '[prefix_rule(pattern=[x], decision="prompt") for x in "ab"]'}, [], ["deny"]),
        ({"rules/a.rules": '[prefix_rule(pattern=[x], decision="allow") for x in "ab"]'}, [], []),
        ({"config.toml": 'default_permissions = "a"\npermissions.a.filesystem.":root" = "deny"'}, [], ["deny"]),
        ({"config.toml": 'mcp_servers.a = {command = "a", disabled_tools = ["b"]}'}, [], ["tools"]),
        ({"config.toml": 'mcp_servers.a = {command = "a", disabled_tools = []}'}, [], []),
        ({}, ["-s", "read-only"], ["tools"]),
        ({"config.toml": 'sandbox_mode = "read-only"'}, [], []),
        ({"hooks.json": json.dumps(HOOK), "config.toml": 'hooks.state."KEY".trusted_hash = "x"'}, [], ["hooks"]),
        ({"hooks.json": json.dumps(HOOK)}, ["--dangerously-bypass-hook-trust"], ["hooks"]),
        ({"hooks.json": json.dumps(HOOK)}, ["--dangerously-bypass-hook-trust", "--disable", "hooks"], []),
        ({"hooks.json": json.dumps(HOOK).replace("Pre", "Post")}, ["--dangerously-bypass-hook-trust"], []),
        ({"hooks.json": json.dumps(HOOK)}, [], []),
    ],
)
def test_only_what_binds_it_and_cannot_be_carried_is_a_limit(site, files, args, settings):
    key = f"{site.home}/.codex/hooks.json:pre_tool_use:0:0"
    files = {f"home/.codex/{name}": content.replace("KEY", key) for name, content in files.items()}
    assert [each.setting for each in configured(site, files, *args).limits] == settings


@pytest.mark.parametrize(("role", "code"), [({}, 0), ({"permissions": "full"}, 0), ({"permissions": "edit"}, None)])
def test_settings_that_python_cannot_parse_stop_only_a_role_that_depends_on_them(site, role, code):
    (site.home / ".codex").mkdir()
    (site.home / ".codex/config.toml").write_text("tui = {\n  animations = false,\n}\n")
    site.install("codex")
    site.write_policy(policy({"developer": ["codex/gpt-5.2"]}, roles={"developer": role}))
    site.run("run", "developer", "hello", code=code)
    assert site.launches() == (["codex"] if code == 0 else [])
