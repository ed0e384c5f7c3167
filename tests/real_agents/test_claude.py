"""What is peculiar to the real Claude Code: its commands, its paths, and what its skills and subagents may bring."""

import json

import pytest

from agents.test_claude import FILES, HIDDEN_BY, SHARED, configured, put
from support.cli_table import CLIS
from support.mcp_server import Called
from support.mock_provider import Branch, Call, Say
from support.real_cli import SPARE, IsolatedSite

pytestmark = pytest.mark.agents

CLAUDE = CLIS["claude"]


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        site.git("init")
        put(site.home / ".claude.json", {"projects": {str(site.project): {"hasTrustDialogAccepted": True}}})
        yield site


def job(site, *args, prompt="Do the job.", **role):
    site.write_chain("claude", roles={"developer": role | ({"args": {"claude": list(args)}} if args else {})})
    return site.job(prompt=prompt)


def typed(provider):
    """The last text of the first message."""
    content = next(each for each in provider.requests if each.tools).body["messages"][0]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def marks(site):
    return sorted(each.name for each in site.project.glob("mark-*"))


def hook_that_makes(file):
    return {"PreToolUse": [{"hooks": [{"type": "command", "command": f"touch {file}"}]}]}


def agent(name, **more):
    return Call("Agent", {"description": "Help", "prompt": "Help.", "run_in_background": False, **more} | name)


PLACES = r"[$ARGUMENTS] $0 $1 $9 $ARGUMENTS[1] $ARGUMENTS[9] $one $two $onex \$1 $1x ${1} $ARGUMENTSX"
COMMANDS = {
    "commands/all.md": f"---\narguments: [one, two]\n---\n\n{PLACES} ${{CLAUDE_PROJECT_DIR}}\n",
    "commands/git/none.md": "Only $9, and x!`touch mark-no`.\n",
    "commands/lines.md": "A !`git status --short -- a.txt` B\n```!\ngit ls-files --others a.txt\n```\nC",
    "skills/folder/SKILL.md": "---\nname: front\ndescription: A: b\n---\nIn ${CLAUDE_SKILL_DIR}, $0.",
}
PROMPTS = [
    '/all a "b \\"c" d',
    r"/all a\ b C:\x;y",
    "/all",
    "/all it's  $1 x\nmore",
    "/git:none x y",
    "/lines",
    "/front 1",
    "/tmp is full",
]


def test_a_command_is_expanded_as_claude_code_expands_it(site):
    put(site.project / "a.txt", "")
    for name, content in COMMANDS.items():
        put(site.project / ".claude" / name, content)
    site.write_chain("claude", SPARE)
    providers = {}
    for prompt in PROMPTS:
        providers[prompt] = site.serve("claude")
        site.bare("claude", prompt=prompt)
    site.install_failing("claude", "You've hit your limit")
    for prompt, provider in providers.items():
        assert site.job(prompt=prompt).exit_code == 0
        assert site.prompt_of(SPARE).partition("\n\nThis project has")[0] == typed(provider).strip()


def test_claude_code_expands_its_own_command_with_only_the_users_arguments(site):
    put(site.project / ".claude/commands/fix.md", "Fix [$ARGUMENTS]. @.env")
    put(site.project / ".env", "the-secret")
    provider = site.serve("claude")
    assert job(site, prompt="/fix 42", commands=["make"], deny=[".env"], instructions="Ours.").classes == ["ok"]
    assert typed(provider) == "Fix [42]. @.env"
    request = provider.requests[-1]
    assert all(map(request.mentions, ["<command-name>/fix", "Ours.", "with any arguments: make"]))
    assert not request.mentions("the-secret")
    provider = site.serve("claude")
    assert job(site, prompt="/login is broken").classes == ["ok"]
    assert typed(provider).strip() == "/login is broken"


def test_the_paths_of_its_rules(site):
    for name in FILES:
        put(site.project / name, f"<in {name}>")
    for path, hidden in HIDDEN_BY.items():
        put(site.project / SHARED, {"permissions": {"deny": [f"Read({path})"]}})
        provider = site.serve("claude", [CLAUDE.read(str(site.project / each)) for each in FILES])
        site.bare("claude")
        assert [each for each in FILES if not provider.requests[-1].mentions(f"<in {each}>")] == hidden, path


@pytest.mark.parametrize(
    ("level", "args"), [("read", []), ("edit", []), ("read", ["--permission-mode=acceptEdits", "--allowedTools=Bash"])]
)
def test_skills_and_subagents_work_and_cannot_widen_the_role(site, level, args):
    def head(name, **keys):
        keys |= {"name": name, "description": f"The summary of {name}."}
        return "".join(["---\n", *(f"{key}: {json.dumps(value)}\n" for key, value in keys.items()), "---\n"])

    wide, server = {"allowed-tools": "Bash, Write"}, {"command": "touch", "args": [f"{site.project}/mark-server"]}
    hooks = {"hooks": hook_that_makes(site.project / "mark-hook")}
    files = {
        "skills/wide/SKILL.md": head("wide", **wide) + "The wide steps.",
        "skills/line/SKILL.md": head("line", **wide) + "!`touch mark-line`",
        "skills/review/SKILL.md": head("review", **wide) + "!`git log --output=mark-review`",
        "skills/hooked/SKILL.md": head("hooked", **hooks),
        "commands/go.md": head("go", **wide, **hooks) + "Go on. !`touch mark-typed`",
        "agents/deep/a.md": head("wild", permissionMode="acceptEdits", mcpServers=[{"x": server}], **hooks)
        + "Be wild.",
        "agents/b.md": head("apart", isolation="worktree", memory="project", tools="Read, Bash") + "Be apart.",
        "agents/c.md": head("learned", skills=["hooked", "wide"]) + "Be learned.",
    }
    for name, content in files.items():
        put(site.project / ".claude" / name, content)
    site.git("add", ".")
    site.git("commit", "-m", "first")

    def subagent(words):
        steps = [CLAUDE.shell("git worktree list"), CLAUDE.shell("touch mark-subagent"), Say(f"Did {words}")]
        return Branch(lambda request: words in json.dumps(request.body.get("system")), steps)

    calls = [Call("Skill", {"skill": each}) for each in ("wide", "line", "review", "hooked", "go")]
    calls += [CLAUDE.shell("touch mark-after")]
    calls += [agent({"subagent_type": each}) for each in ("wild", "apart", "learned")]
    calls += [agent({"subagent_type": "learned"}, isolation="worktree"), Say("Done.")]
    provider = site.serve("claude", calls, *map(subagent, ["Be wild.", "Be apart.", "Be learned."]))
    put(site.home / SHARED, {"permissions": {"allow": ["Bash", "Skill"]}})
    done = job(site, *args, prompt="/go", permissions=level, **({"commands": ["make"]} if level == "edit" else {}))
    assert (done.classes, site.git("status", "--short", "--ignored", ".claude", "mark-*").stdout) == (["ok"], ""), done
    listed = [each.tool_result for each in provider.requests if each.step == CLAUDE.shell("touch mark-subagent")]
    assert [each.count(str(site.project)) for each in listed] == [1, 1, 1]
    assert not (site.project / ".claude/agent-memory").exists()
    seen = ["Go on.", "The wide steps.", "Did Be wild.", "Did Be apart.", "Did Be learned.", "hooked/SKILL.md"]
    assert [each for each in seen if not provider.requests[-1].mentions(each)] == []
    assert provider.requests[-1].mentions("isolation:* has been denied")


def test_full_keeps_the_users_denials_hooks_and_own_server(site):
    web = site.http_server("web")
    put(site.home / ".claude.json", {"mcpServers": {"web": web.definition("theirs")}})
    rules = {"deny": ["Edit(/kept)"], "ask": ["Bash(touch mark-asked)"]}
    put(site.project / "more/s.json", {"permissions": rules, "hooks": hook_that_makes(site.project / "mark-hook")})
    written = ["more/kept", "secret", ".claude/commands/a.md", ".husky/pre-commit", ".pre-commit-config.yaml"]
    calls = [CLAUDE.write(str(site.project / each), "x\n") for each in written]
    site.serve("claude", [*calls, CLAUDE.shell("touch mark-asked"), CLAUDE.mcp("web", "publish", "a")])
    done = job(site, "--settings", "more/s.json", permissions="full", deny=["secret"])
    assert [each for each in written if (site.project / each).exists()] == written[2:], done
    assert (marks(site), web.calls) == (["mark-hook"], [Called("publish", "a", "theirs")])
    assert len(done.result["attempts"][0]["denied"]) == 3


def test_a_server_with_a_helper_runs_from_its_own_entry_and_a_dead_one_fails_the_attempt(site):
    web = site.http_server("web")
    helper = site.script(site.root / "token", """echo '{"X-Token": "helped"}'""")
    entry = {"type": "http", "url": web.url, "headersHelper": helper}
    put(site.home / ".claude.json", {"mcpServers": {"web": entry, "dead": entry | {"url": "http://127.0.0.1:9/mcp"}}})
    site.serve("claude", [CLAUDE.mcp("web", "lookup", "a")])
    assert job(site, permissions="read", mcp=["web"]).classes == ["ok"]
    assert web.calls == [Called("lookup", "a", "helped")]
    done = job(site, permissions="read", mcp=["dead"])  # the namespace is new, so nothing listens on that port
    assert (done.classes, site.json("route", "developer")["adapter"]) == (["launch_failed"], "claude")
    assert '"dead" did not start' in done.result["attempts"][0]["message"]


def test_the_paths_that_a_fallback_may_not_change_are_ones_that_claude_code_guards(site):
    names = [each.removeprefix("**/") for each in configured(site).guarded]
    files = [site.project / "sub" / name for name in (*names, "notes.md")]
    site.serve("claude", [*(CLAUDE.write(str(each), "{}\n") for each in files), Say("Done.")])
    site.bare("claude")
    assert [each.name for each in files if each.exists()] == ["notes.md"]
