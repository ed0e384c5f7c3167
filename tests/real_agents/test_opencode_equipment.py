"""Servers, subagents, folders and denials in both versions of opencode and in Kilo, against their own settings.

test_same_worker.py has what every CLI must do. Each run has many tries, as each start is slow.
"""

import json
import shutil

import pytest

from real_agents import test_opencode_roles
from real_agents.test_opencode_roles import add_user_settings, each_cli, has_seen, job, made, put, read, shell, write
from support.cli_table import CLIS
from support.mcp_server import Called, answer_to
from support.mock_provider import Branch, Call, Say
from support.real_cli import SPARE
from support.site import REPOSITORY

pytestmark = pytest.mark.agents
site = test_opencode_roles.site
TOOLS = CLIS["opencode"]
SUBTASK = "Do the smaller job."
BUDGET = {"budget": {"tokens": 10**9}}
TOKEN = "a {env:HOME} {file:/nowhere} $HOME token"


def subagent(cli, prompt, agent="general"):
    call = TOOLS.subagent(prompt)
    tool = call.alternative.tool if cli == "opencode 2" else call.tool
    return Call(tool, call.input | {"subagent_type": agent, "agent": agent})


def in_the_subagent(*steps):
    return Branch(lambda request: SUBTASK in json.dumps(request.body.get("messages", [])[:1]), [*steps, Say("Helped.")])


def mcp(server, tool, text):
    return TOOLS.mcp(server, tool, text)


def searches():
    return [Call("grep", {"pattern": "what-.*-said"}), Call("glob", {"pattern": "**/*.txt"})]


def with_secrets(site):
    (site.bin / "rg").symlink_to(next(REPOSITORY.glob(".tools/agents/node_modules/@openai/*/vendor/*/*/rg")))
    site.git("init")
    put(site.project / "secrets/unlisted.txt", "what-the-secret-said\n")
    put(site.project / "open.txt", "what-open-said\n")
    (site.project / "link").symlink_to("secrets/unlisted.txt")


def results(provider):
    parts = (part for each in provider.requests for message in each.body["messages"] for part in message["content"])
    return json.dumps([part for part in parts if isinstance(part, dict) and part["type"] == "tool_result"])


@each_cli
def test_read_reviews_and_delegates_within_the_role_and_leaves_the_settings_as_they_were(site, cli):
    with_secrets(site)
    put(site.project / "unread", "what-the-unread-said\n")
    site.git("add", ".")
    site.git("commit", "-m", "the-first-commit")
    slow, own = site.http_server("slow", delay=3), site.http_server("own")
    put(site.project / ".mcp.json", {"mcpServers": {"the.docs": slow.definition("${DOCS_TOKEN}")}})
    site.env["DOCS_TOKEN"] = TOKEN
    theirs = {name: {"type": "remote", "url": own.url, "headers": {"X-Own": "1"}} for name in ("the.docs", "own")}
    settings = json.dumps({"mcp": theirs, "permission": {"read": {"unread": "deny"}}})
    put(site.project / f"{site.cli}.json", settings)
    put(site.project / f".{site.cli}/agents/fixer.md", "---\nmode: subagent\npermission:\n  '*': allow\n---\nFix.\n")
    put(
        site.project / f".{site.cli}/skills/tidy/SKILL.md",
        "---\nname: tidy\ndescription: Tidies\n---\nthe-skills-words\n",
    )
    helping = [read(str(site.project / "link")), write(str(site.project / "no-file"), "x"), shell("touch no-command")]
    helping += [mcp("the.docs", "publish", "no"), mcp("the.docs", "lookup", "two"), shell("git log | head -5")]
    script = [mcp("the.docs", "lookup", "one"), TOOLS.own_skill("tidy"), *searches()]
    script += [shell("git diff --output=no-diff"), shell("git show HEAD:unread")]
    script += [subagent(cli, f"{SUBTASK} See @secrets/unlisted.txt and @link", "fixer"), Say("Done.")]
    provider = site.serve(site.cli, script, in_the_subagent(*helping))
    result = job(site, permissions="read", mcp=["the.docs/lookup"], deny=["secrets"])
    assert slow.calls == [Called("lookup", "one", TOKEN), Called("lookup", "two", TOKEN)]
    assert (own.requests, [each for each in slow.requests if "x-own" in each]) == ([], [])
    assert [tool for tool in provider.requests[0].tools if "docs" in tool] == ["the_docs_lookup"]
    seen = ["what-open-said", "the-skills-words", "the-first-commit", "Helped.", answer_to("lookup", "one")]
    assert [each for each in seen if each not in results(provider)] == []
    assert [each for each in ("what-the-secret-said", "what-the-unread-said") if has_seen(provider, each)] == []
    assert "unlisted.txt" not in results(provider)
    assert made(site.root, "no-") == set()
    assert ((site.project / f"{site.cli}.json").read_text(), result["changed_files"]) == (settings, [])


@each_cli
def test_full_has_all_but_what_is_denied_in_a_subagent_too(site, cli):
    with_secrets(site)
    put(site.project / ".env", "what-the-env-said\n")
    docs = site.http_server("docs", is_sse=True)
    put(site.project / ".mcp.json", {"mcpServers": {"docs": docs.definition()}})
    names = [f".{site.cli}/commands/yes-own.md", ".git/hooks/yes-hook", "../yes-outside", "secrets/no-file"]
    tries = [*(write(str(site.project / name), "x") for name in names), read(str(site.project / ".env"))]
    tries += [shell("cat link"), *searches(), mcp("docs", "publish", "no"), mcp("docs", "lookup", "one")]
    script = [write(str(site.project / "AGENTS.md"), "x"), shell("touch $(echo yes-command)"), *tries[-2:]]
    provider = site.serve(site.cli, [*script, subagent(cli, SUBTASK), Say("Done.")], in_the_subagent(*tries))
    add_user_settings(site, default_agent="plan", agent={"general": {"permission": {"docs_*": "allow"}}})
    job(site, permissions="full", mcp=["docs/lookup"], deny=["secrets"])
    assert docs.calls == [Called("lookup", "one")] * 2
    assert made(site.root, "yes-") == {"yes-own.md", "yes-hook", "yes-outside", "yes-command"}
    assert (made(site.root, "no-"), (site.project / "AGENTS.md").exists()) == (set(), True)
    assert [has_seen(provider, f"what-{each}-said") for each in ("open", "the-env", "the-secret")] == [
        True,
        True,
        False,
    ]


@each_cli
def test_it_does_not_start_without_its_plugin_or_a_named_server(site, cli):
    provider = site.serve(site.cli, [Say("Done.")])
    put(site.project / ".mcp.json", {"mcpServers": {"docs": {"command": "false"}}})
    site.write_chain(site.cli, SPARE, roles={"developer": {"mcp": ["docs"], "accept": {SPARE: ["mcp"]}}})
    dead = site.job()
    real = shutil.which(site.cli, path=site.env["PATH"])
    site.script(site.root / "wrapper", f'rm "$TMPDIR"/*/plugin/role.json; exec "{real}" "$@"')  # it breaks the plugin
    wrapped = {site.cli: {"output": site.cli, "binary": str(site.root / "wrapper")}}
    role = {"deny": [".env"], "accept": {SPARE: ["deny"]}}
    site.write_chain(site.cli, SPARE, adapters=wrapped, roles={"developer": role})
    unguarded = site.job()
    assert [dead.classes, unguarded.classes] == [["launch_failed", "ok"]] * 2, (dead, unguarded)
    assert 'server "docs" did not start' in dead.result["attempts"][0]["message"]
    assert "did not load Turnout's plugin" in unguarded.result["attempts"][0]["message"]
    assert (provider.requests, site.json("status")["cooldowns"]) == ([], [])


@each_cli
@pytest.mark.parametrize("role", [{}, BUDGET, BUDGET | {"permissions": "read"}], ids=["no budget", "unset", "read"])
def test_only_under_a_budget_it_starts_no_subagent_as_that_would_go_uncounted(site, cli, role):
    provider = site.serve(site.cli, [subagent(cli, SUBTASK), Say("Done.")], in_the_subagent())
    job(site, **role)
    assert has_seen(provider, "Helped.") == (not role)
