"""What the caller's flags come to for another CLI."""

import json
import os
import re
import shlex

import pytest

from support.site import REPOSITORY
from turnout.agents.equip import Place
from turnout.jobs.grants import Grant, granted
from turnout.standin import flags, powers
from turnout.table.settings import Role

DOCS = {"mcpServers": {"docs.v2": {"command": "serve"}}}
WITH_DOCS = f"--mcp-config '{json.dumps(DOCS)}'"
BYPASS = "--dangerously-skip-permissions"


def role_of(site, line):
    given = flags.parse(["-p", *shlex.split(line)])
    powers.budget_of(given, 0)
    given, mode = powers.with_its_settings(given, powers.mode_of(given), site.project)
    return powers.role_of(given, mode, Place(site.project, site.project, os.environ))


@pytest.mark.parametrize(
    ("line", "level", "commands"),
    [
        ("", "read", []),
        ("--allowedTools Read,Grep", "read", []),
        ("--allowedTools 'Read Bash(git diff:*)' 'Bash(ls *)' WebFetch", "read", []),
        ("--permission-mode dontAsk --allowed-tools=Edit", "edit", []),
        ("--permission-mode acceptEdits", "edit", []),
        ("--permission-mode acceptEdits --tools Read,Grep", "read", []),
        ("--permission-mode acceptEdits --disallowedTools Edit Write", "read", []),
        ("--permission-mode plan --allowedTools Edit Bash", "read", []),
        ("--allowedTools 'Write,Bash(git commit:*),Bash(npm  test *)'", "edit", ["git commit", "npm test"]),
        ("--allowedTools Bash", "full", []),
        ("--allowedTools Bash --disallowedTools Bash", "read", []),
        ("--allowedTools Bash,Edit --tools Read,Edit", "edit", []),
        ("--allow-dangerously-skip-permissions", "read", []),
        (BYPASS, "full", []),
        (f"{BYPASS} --disallowedTools Bash", "edit", []),
        (f"{BYPASS} --tools Read", "read", []),
        (f"""{BYPASS} --settings '{{"permissions": {{"disableBypassPermissionsMode": "disable"}}}}'""", "read", []),
        ("""--allowedTools Edit --settings '{"permissions": {"defaultMode": "plan"}}'""", "read", []),
        ("""--settings '{"permissions": {"defaultMode": "acceptEdits"}}'""", "edit", []),
        ("""--permission-mode default --settings '{"permissions": {"defaultMode": "acceptEdits"}}'""", "read", []),
        ("""--settings '{"permissions": {"allow": ["Edit", "Bash(make *)"]}}'""", "edit", ["make"]),
        ("--allowedTools 'Read,Bash(git' 'diff:*)'", "read", []),
        ("""--allowedTools '"Read,Bash(git diff:*)"'""", "read", []),
        ("--allowedTools 'Bash(git diff:*);Read' MultiEdit 'Write(**)'", "read", []),
        (f"--append-system-prompt {BYPASS}", "read", []),
        (f"-- {BYPASS}", "read", []),
    ],
)
def test_flags_become_permissions(site, line, level, commands):
    role = role_of(site, line)
    assert (role["permissions"], role["commands"]) == (level, commands)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("--from-the-future=secret", 'the flag "--from-the-future"$'),
        ("--agent reviewer", '"--agent"'),
        (f"{BYPASS}=false", BYPASS),
        ("--permission-mode careful", "mode"),
        ("--permission-prompt-tool stdio", "callback"),
        ("--max-budget-usd 0", "budget"),
        ("--max-turns many", "--max-turns"),
        ("--allowedTools 'Bash(:*)'", "a command but no edits"),
        ("--tools ''", "without Read"),
        ("--disallowedTools Read", "without Read"),
        ("--allowedTools 'Edit(docs/**)'", "some paths"),
        ("--allowedTools 'Bash(pytest *)'", "no edits"),
        ("--allowedTools 'Bash(git difftool *)'", "no edits"),
        ("--allowedTools 'Edit Bash(npm test)'", "does not end in"),
        ("--allowedTools 'Edit Bash(git * main *)'", "another wildcard"),
        (f"{BYPASS} --disallowedTools Edit,Write", "no tool that edits"),
        (f"""{BYPASS} --settings '{{"sandbox": {{"enabled": true}}}}'""", "sandbox"),
        ("""--mcp-config '{"mcpServers": {"sums": {"type": "sdk"}}}'""", "in-process"),
        ("--allowedTools 'mcp__docs__get_*'", "pattern"),
        ("--mcp-config missing.json", "cannot be read"),
        ("--json-schema [1]", "--json-schema"),
    ],
)
def test_what_a_role_cannot_say_stays_on_claude(site, line, reason):
    with pytest.raises(powers.Bound, match=reason):
        role_of(site, line)


@pytest.mark.parametrize(
    ("line", "servers"),
    [
        (WITH_DOCS, []),
        (f"{WITH_DOCS} --allowedTools mcp__docs_v2__search mcp__tracker__*", ["docs.v2/search", "tracker"]),
        (f"{WITH_DOCS} --allowedTools mcp__docs_v2 mcp__tracker --strict-mcp-config", ["docs.v2"]),
        (f"{WITH_DOCS} --allowedTools mcp__docs_v2 --permission-mode plan", []),
        (f"{WITH_DOCS} --allowedTools Bash", []),
        (f"{WITH_DOCS} {BYPASS}", ["tracker", "docs.v2"]),
        (f"{WITH_DOCS} {BYPASS} --disallowedTools mcp__tracker", ["docs.v2"]),
        (f"{BYPASS} --strict-mcp-config", []),
        (BYPASS, None),
    ],
)
def test_a_server_is_carried_if_claude_may_call_it(site, line, servers):
    (site.project / ".mcp.json").write_text('{"mcpServers": {"tracker": {"command": "track"}}}')
    assert role_of(site, line)["mcp"] == servers


@pytest.mark.parametrize(
    ("asked", "policy", "expected"),
    [
        (Role("read"), Role("full", mcp=["docs"], dirs=["/"]), Role("read", mcp=["docs"])),
        (Role("read", mcp=[]), Role("edit", ["make"], mcp=["docs"]), Role("read", mcp=[])),
        (Role("full"), Role(deny=[".env"], check=["make"], instructions="More."), Role("full", deny=[".env"])),
        (
            Role("full", dirs=["/a", "/b"]),
            Role("edit", ["make"], dirs=["/a/in"]),
            Role("edit", ["make"], dirs=["/a/in"]),
        ),
        (Role("edit", ["git", "make"]), Role("edit", ["git commit", "maker"]), Role("edit", ["git commit"])),
        (
            Role("edit", ["make"], mcp=["a", "b/x"]),
            Role("read", mcp=["a/x", "b", "c"]),
            Role("read", mcp=["a/x", "b/x"]),
        ),
    ],
)
def test_a_policys_role_only_narrows(site, asked, policy, expected):
    role = granted(Grant("claude", asked._asdict()), {}, policy, site.project)

    def powers_of(role):
        return role.level, *(list(getattr(role, each) or ()) for each in ("commands", "mcp", "dirs", "deny", "check"))

    assert (powers_of(role), role.instructions) == (powers_of(expected), "")


def test_the_policy_narrows_a_fallback_and_leaves_claude_its_flags(site, agents):
    site.write_policy({"turnout": {"roles": {"default": {"permissions": "read"}}}})
    agents.claude("is spent")
    agents.run("-p", "Build it.", BYPASS)
    assert BYPASS in agents.args("claude")
    assert "read-only" in agents.args("codex")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--new-switch", "Look."], 'the flag "--new-switch"'),
        (["Look.", "--allowedTools", "mcp__nowhere"], '"nowhere", which is not in .mcp.json'),
        (["Look.", "--allowedTools", "WebFetch(domain:example.org)"], "some addresses only"),
        (["Look.", BYPASS, "--disallowedTools", "WebSearch"], "the denial of WebSearch"),
    ],
)
def test_claude_still_runs_and_one_line_says_why_nobody_else_will(site, agents, arguments, reason):
    agents.claude("is spent")
    first, _ = agents.run("-p", *arguments, code=1).stderr.splitlines()
    assert (first.startswith("turnout-claude: no failover to codex: "), reason in first) == (True, True)
    assert site.launches() == ["claude"]
    assert (agents.args("claude") + site.prompt_of("claude")).count("Look.") == 1


def test_a_fallback_gets_the_added_folders_and_their_skills(site, agents):
    (skill := site.root / "bundle/.claude/skills/release/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\nname: release\ndescription: Cuts a release.\n---\nTag it.\n")
    agents.claude("is spent")
    agents.run("-p", "Look.", "--permission-mode=acceptEdits", "--effort", "max", "--add-dir", "../bundle")
    assert all(each in agents.args("codex") for each in ("Cuts a release.", "SKILL.md", "/bundle", '"high"'))


@pytest.mark.parametrize("allowed", ["Read", "WebFetch"])
def test_copilot_may_fetch_only_if_claude_could(site, agents, allowed):
    """Its real CLI has no such tool when it is offline, as it is in tests."""
    site.install("copilot")
    agents.run("-p", "Look.", "--allowedTools", allowed, env={"TURNOUT_CHAIN": "copilot/any"}, code=None)
    assert ("web_fetch" in agents.args("copilot")) == (allowed == "WebFetch")


def test_to_deny_the_web_keeps_no_reader_from_failing_over(site, agents):
    agents.claude("is spent")
    done = agents.run("-p", "Look.", "--allowedTools", "WebSearch", "--disallowedTools", "WebSearch,Bash(git log *)")
    assert (done.stderr, 'web_search="disabled"' in agents.args("codex")) == ("", True)
    assert b"Bash(git log *)" in site.stored_bytes()


def test_claudes_denials_bind_a_chain_that_does_not_begin_with_it(site, agents):
    hook = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "guard"}]}]}}
    (site.project / ".claude").mkdir()
    (site.project / ".claude/settings.json").write_text(json.dumps(hook))
    done = agents.run("-p", "Look.", env={"TURNOUT_CHAIN": "codex/gpt-5.5,claude/opus"})
    assert (site.launches(), "PreToolUse hook" in done.stderr) == (["claude"], True)


@pytest.mark.parametrize("is_taken", [False, True])
def test_claude_gets_another_elements_key_only_for_a_server_of_its_own(site, agents, is_taken):
    server = {"command": "serve", "env": {"KEY": "${OPENAI_API_KEY}"} if is_taken else {}}
    (site.project / ".mcp.json").write_text(json.dumps({"mcpServers": {"pictures": server}}))
    site.install("claude", script='echo "has:$OPENAI_API_KEY"')
    printed = agents.run("-p", "Look.", env={"OPENAI_API_KEY": "key"}).stdout
    assert printed == ("has:key\n" if is_taken else "has:\n")


@pytest.mark.parametrize(
    "setting", [{"disabledMcpjsonServers": ["docs"]}, {"deniedMcpServers": [{"serverName": "docs"}]}]
)
def test_a_server_that_claudes_settings_turn_off_stays_off(site, setting):
    (site.project / ".mcp.json").write_text(json.dumps({"mcpServers": {"docs": {"command": "serve"}}}))
    assert role_of(site, "--allowedTools mcp__docs")["mcp"] == ["docs"]
    assert role_of(site, f"--allowedTools mcp__docs --settings '{json.dumps(setting)}'")["mcp"] == []


@pytest.mark.parametrize(
    ("permissions", "flags", "has_less"),
    [
        ({"allow": ["Bash(npm test:*)"]}, [], True),
        ({"defaultMode": "acceptEdits"}, [], True),
        ({"defaultMode": "acceptEdits"}, ["--permission-mode", "acceptEdits"], False),
        ({"allow": ["Read(docs/**)", "Bash(git diff:*)"]}, [], False),
        ({"allow": ["Bash(npm test:*)"]}, [BYPASS], False),
    ],
)
def test_a_fallback_that_may_do_less_than_claude_is_said_to(site, agents, permissions, flags, has_less):
    (site.project / ".claude").mkdir()
    (site.project / ".claude/settings.json").write_text(json.dumps({"permissions": permissions}))
    assert "may do what the flags allow" not in agents.run("-p", "Work.", *flags).stderr
    agents.claude("is spent")
    assert ("may do what the flags allow" in agents.run("-p", "Work.", *flags).stderr) == has_less


def test_the_manual_names_every_flag_that_is_carried():
    page = (REPOSITORY / "docs/claude-stand-in.md").read_text()
    table = page.partition("| Flag | On another CLI |")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(--[\w-]+)", table)) == set(powers.CARRIED.split())
