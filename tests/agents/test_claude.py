"""What Claude Code's settings give and deny, as a fallback must learn it, and what its hook makes of a call."""

import json
import shlex
import subprocess

import pytest

from turnout.agents import registry
from turnout.agents.adapters import Adapters
from turnout.agents.cli import Call
from turnout.agents.denials import Denials
from turnout.agents.equipment import Equipment, Server
from turnout.agents.prepare import prepare
from turnout.errors import ConfigError
from turnout.table.settings import Role

CLAUDE = registry.get("claude").roles
SHARED = ".claude/settings.json"
WRITING, ALL = ["edit", None, "full"], ["read", "edit", None, "full"]


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))


def call_in(site, *args, folder=None):
    return Call("M", args, {"HOME": str(site.home)}, folder or site.project)


def configured(site, *args, folder=None, **settings):
    put(site.project / SHARED, settings)
    return CLAUDE.configured(call_in(site, *args, folder=folder))


def drafted(site, role, args=(), **equipment):
    adapter = Adapters({"claude": {"output": "claude", "args": list(args)}})["claude"]
    return prepare(adapter, role, None, call_in(site), site.root / "scratch", Equipment(**equipment))


def hooks(matcher="", event="PreToolUse", **more):
    return {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": "guard", **more}]}]}


FILES = [".env", "d/.env", "sec/k", "d/sec/k", "a.txt"]
# tests/real_agents/test_claude.py holds the real CLI to this table.
HIDDEN_BY = {
    "./.env": [".env", "d/.env"],
    "/.env": [".env"],
    "sec/": ["sec/k", "d/sec/k"],
    "./sec/**": ["sec/k", "d/sec/k"],
    "sec/*": ["sec/k"],
    "d/sec/**": ["d/sec/k"],
    "**/k": ["sec/k", "d/sec/k"],
    "[a-c].txt": ["a.txt"],
    "~/../project/nothing": [],
}


@pytest.mark.parametrize("path", HIDDEN_BY)
def test_a_rules_path_means_what_it_means_to_claude_code(site, path):
    denials = configured(site, permissions={"deny": [f"Read({path})"]}).denials
    assert [each for each in FILES if denials.hides(str(site.project / each))] == HIDDEN_BY[path]


def test_in_a_linked_worktree_a_rule_also_hides_the_main_worktrees_file(site):
    put(site.project / SHARED, {"permissions": {"deny": ["Read(./.env)"]}})
    site.git("init")
    site.git("add", ".")
    site.git("-c", "user.name=a", "-c", "user.email=a@example.invalid", "commit", "-m", "one")
    site.git("worktree", "add", site.root / "linked")
    denials = CLAUDE.configured(call_in(site, folder=site.root / "linked")).denials
    names = ["linked/.env", "project/.env"]
    assert [each for each in (*names, "project/a.py", ".env") if denials.hides(str(site.root / each))] == names


def test_denials_come_from_every_layer_and_from_the_flag(site):
    put(site.home / SHARED, {"permissions": {"deny": ["Read(/mine)", "Read(~/.ssh/**)", "Read(//etc/x)"]}})
    put(site.project / ".claude/settings.local.json", '\ufeff{"permissions": {"ask": ["Bash(git push:*)"]}}\r\n')
    put(site.project / "more/s.json", {"permissions": {"deny": ["Edit(/lock)"]}})
    args = ["--settings", "more/s.json", "--disallowed-tools", "Bash(rm *),Bash(make clean)", "Edit(a (1)/b)"]
    found = configured(site, *args, permissions={"deny": ["Read(!.env.example)"], "allow": ["Read(ok)"]})
    assert found.denials == Denials(
        (f"{site.home}/.claude/mine", f"{site.home}/.ssh", "/etc/x"),
        (f"{site.project}/more/lock", f"{site.project}/a (1)/b"),
        ("git push *", "rm *", "make clean"),
    )
    assert not found.limits
    assert configured(site, "--setting-sources=project", permissions={"deny": ["Bash"]}).denials == ((), (), ("*",))


@pytest.mark.parametrize(
    ("rule", "levels"),
    [("WebFetch", ALL), ("WebFetch(domain:a.example)", ALL), ("Agent(Plan)", ALL), ("Write", WRITING), ("*", ALL)]
    + [(each, None) for each in ("AskUserQuestion", "TodoWrite", "Bash", "Read(x)", "mcp__nothing")],
)
def test_a_denied_tool_is_a_limit_where_it_takes_something(site, rule, levels):
    limits = configured(site, "--disallowedTools", rule).limits
    assert [(each.setting, each.levels) for each in limits] == ([("tools", levels)] if levels else [])


@pytest.mark.parametrize(
    ("settings", "levels"),
    [
        ({"hooks": hooks()}, ALL),
        ({"hooks": hooks("Bash")}, ALL),
        ({"hooks": hooks("Edit|Write")}, WRITING),
        ({"hooks": hooks("Notebook.*")}, WRITING),
        ({"hooks": hooks("(")}, ALL),
        ({"hooks": hooks(event="UserPromptSubmit")}, ALL),
        ({"hooks": hooks(event="UserPromptSubmit", **{"async": True})}, None),
        ({"hooks": hooks(event="PostToolUse")}, None),
        ({"hooks": hooks(event="Stop")}, None),
        ({"hooks": hooks(**{"async": True})}, None),
        ({"hooks": hooks(), "disableAllHooks": True}, None),
        ({"hooks": {"PreToolUse": "nonsense"}}, None),
    ],
)
def test_only_a_hook_that_can_block_is_a_limit(site, settings, levels):
    limits = configured(site, **settings).limits
    assert [(each.setting, list(each.levels)) for each in limits] == ([("hooks", levels)] if levels else [])


def test_a_plugins_hook_is_a_limit_while_the_plugin_is_on(site):
    put(site.root / "plugin/hooks/hooks.json", {"hooks": hooks()})
    installed = {"plugins": {"guard@shop": [{"installPath": str(site.root / "plugin")}]}}
    put(site.home / ".claude/plugins/installed_plugins.json", installed)
    (limit,) = configured(site, enabledPlugins={"guard@shop": True}).limits
    assert limit.what == "the PreToolUse hook in the plugin guard"
    assert not configured(site, enabledPlugins={"guard@shop": False}).limits


def test_servers_come_from_every_scope(site):
    def servers(*names, command):
        return {"mcpServers": {name: {"command": command} for name in names}}

    site.git("init")
    (folder := site.project / "package").mkdir()
    local = servers("c", "d", command="local") | {"disabledMcpServers": ["a"]}
    projects = {str(site.project): local, "/elsewhere": servers("e", command="other")}
    put(site.home / ".claude.json", servers("a", "b", command="user") | {"projects": projects})
    put(site.project / ".mcp.json", servers("b", "c", command="${PROJECT}"))
    put(folder / "more.json", servers("d", command="file"))
    args = ["--mcp-config", "more.json", json.dumps(servers("f", command="inline")), "--verbose"]
    found = configured(site, *args, folder=folder)
    commands = {name: each.argv[0] for name, each in found.servers.items()}
    assert commands == {"a": "user", "b": "${PROJECT}", "c": "local", "d": "file", "f": "inline"}
    assert found.servers_off == {"a"}
    assert configured(site, *args, "--strict-mcp-config", folder=folder).servers_off == {"a", "b", "c"}


def test_logins_helpers_and_denied_tools_of_servers(site):
    entries = {name: {"type": "http", "url": "https://a.example"} for name in ("in", "out", "my.docs", "helped")}
    entries["helped"]["headersHelper"] = "./token"
    put(site.project / ".mcp.json", {"mcpServers": entries})
    put(site.home / ".claude.json", '{"half written')
    stored = {"in|1": {"serverName": "in", "accessToken": "t"}, "out|2": {"serverName": "out", "accessToken": ""}}
    put(site.home / ".claude/.credentials.json", {"mcpOAuth": stored})
    found = configured(site, permissions={"deny": ["mcp__my_docs__publish", "mcp__out"]}, hooks=hooks("mcp__in__.*"))
    assert (found.logins, found.servers_off) == (["in"], {"out"})
    assert [name for name, each in found.servers.items() if each.bound] == ["helped"]
    limits = [(each.setting, each.server) for each in found.limits]
    assert limits == [("tools", "my.docs"), ("tools", "out"), ("hooks", "in")]


def test_broken_settings_stop_only_edit_and_a_missing_file_is_not_dropped(site):
    put(site.project / SHARED, "{broken")
    assert "dontAsk" in drafted(site, Role("read")).call.args
    assert "bypassPermissions" in drafted(site, Role("full")).call.args
    with pytest.raises(ConfigError, match=r"settings\.json cannot be read"):
        drafted(site, Role("edit"))
    with pytest.raises(ConfigError, match=r"gone\.json cannot be read"):
        drafted(site, Role("read"), ["--settings", "gone.json"])


def test_full_leaves_alone_a_mode_that_the_settings_forbid(site):
    put(site.home / SHARED, {"permissions": {"disableBypassPermissionsMode": "disable"}})
    call = drafted(site, Role("full")).call
    assert (call.values("--permission-mode"), "IS_SANDBOX" in call.environ) == (["acceptEdits"], False)


def test_without_hooks_it_cannot_choose_among_tools_or_hold_a_loose_mode_to_read(site):
    def has_a_shell(*args):
        return "Bash" in drafted(site, Role("read"), args).call.values("--tools")[0]

    def lacks(level):
        equipment = Equipment([Server("docs", url="https://a.example", tools=["lookup"])])
        return [each.setting for each in CLAUDE.cannot_keep(Role(level), equipment, call_in(site))]

    assert (lacks("full"), has_a_shell("--dangerously-skip-permissions")) == ([], True)
    put(site.project / SHARED, {"disableAllHooks": True})
    assert (lacks("full"), has_a_shell("--dangerously-skip-permissions")) == (["mcp"], False)
    assert (lacks("edit"), has_a_shell()) == ([], True)
    assert not has_a_shell("--disallowedTools", "Read(.env)")


def test_without_hooks_it_cannot_keep_a_shell_from_a_denied_path(site):
    def lacks(role, *args):
        equipment = Equipment(denials=Denials(["/secret"]))
        return [each.setting for each in CLAUDE.cannot_keep(role, equipment, call_in(site, *args))]

    assert lacks(Role("edit", ["make"]), "--bare") == ["deny"]
    assert lacks(Role("edit", ["make"])) == lacks(Role("edit"), "--bare") == []


@pytest.mark.parametrize(
    ("role", "line", "expected"),
    [
        (Role("read"), "cd d && git --no-pager log | head -3", "allow"),
        (Role("read"), "git diff --output=x", "refuse"),
        (Role("read"), "git diff > x", "refuse"),
        (Role("read"), "git show HEAD:.env", "refuse"),
        (Role("edit", ["make"]), "git diff && make", "leave"),
        (Role("edit", ["make"]), "git diff > x", "leave"),
        (Role("edit", ["make"]), "make | grep -i error", "leave"),
        (Role("edit", ["make"]), "grep -rn key .", "refuse"),
        (Role("full"), "cat .en*", "refuse"),
        (Role("full"), "git diff", "leave"),
        (Role("full"), "echo $(date) > x", "leave"),
    ],
)
def test_the_hook_allows_only_reviews(site, role, line, expected):
    put(site.project / ".env", "")
    draft = drafted(site, role, denials=Denials([f"{site.project}/.env"]))
    put(draft.scratch / "hook.json", draft.files["hook.json"])
    command = json.loads(draft.files["settings.json"])["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    given = json.dumps({"tool_name": "Bash", "tool_input": {"command": line}, "cwd": str(site.project)})
    ended = subprocess.run(shlex.split(command), input=given, capture_output=True, text=True, check=False)
    assert {(2, False): "refuse", (0, True): "allow", (0, False): "leave"}[
        ended.returncode, '"allow"' in ended.stdout
    ] == expected
