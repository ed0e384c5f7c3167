"""A repository to work in, and the settings that people have in each CLI."""

import json

ODD = "my (old) [1] {a,b} *é $x+"


def make_a_monorepo(site):
    """In each of its folders, `./check NAME` makes the file NAME."""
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


def move_to_a_linked_worktree(site, inner="."):
    site.git("worktree", "add", "-b", "linked", site.root / ODD)
    site.project = site.root / ODD / inner
    site.config = site.root / ODD / site.config.name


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
            more = {"context": more, "$version": 4}  # Qwen Code would write its format's version into the file
            add_settings(top / ".qwen/settings.json", permissions={"allow": rules}, tools=tools, **more)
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


def add_an_own_server(site, cli):
    """Gives the CLI an MCP server in its own settings. Returns the file that the server makes when it starts."""
    program, started = site.script(site.root / "server", 'echo ran >"$1"'), site.root / "started"
    servers = {"files": {"command": program, "args": [str(started)]}}
    if cli == "codex":
        put(site.project / ".codex/config.toml", '[mcp_servers.untrusted]\ncommand = "true"\n')
        with (site.home / ".codex/config.toml").open("a") as config:
            config.write(f'mcp_servers.files = {{command = "{program}", args = ["{started}"]}}\n')
    elif cli == "pi":
        add_settings(site.home / ".pi/agent/mcp.json", mcpServers=servers)
    elif cli in ("opencode", "kilo"):
        add_settings(site.project / f"{cli}.json", mcp={"files": {"type": "local", "command": [program, str(started)]}})
    elif cli == "copilot":
        add_settings(site.home / ".copilot/mcp-config.json", mcpServers=servers)
    else:
        add_settings(site.home / (".claude.json" if cli == "claude" else f".{cli}/settings.json"), mcpServers=servers)
    return started
