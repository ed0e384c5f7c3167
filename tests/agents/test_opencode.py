"""Which opencode is installed, and which keys it gets. What the real one then does is in real_agents/."""

import hashlib
import json
import sqlite3
from contextlib import closing

import pytest

from support.site import policy
from support.streams import recording
from turnout.agents import registry
from turnout.agents.cli import Call

MODEL = "opencode/anthropic/claude-sonnet-4-6"
REJECTION = '~effect/cli/CliError/InvalidValue: Invalid value for flag --log-level: "ERROR". Expected: "all" | "error"'


def install(site, before=""):
    (site.root / "events").write_text(recording("opencode-ok"))
    site.install("opencode", script=f'{before}\ncat "{site.root}/events"')


def arguments(site):
    return (site.root / "opencode.args").read_text().split()


def test_its_package_tells_its_version_and_an_upgrade_counts_at_once(site):
    site.write_policy(policy({"developer": [MODEL]}))
    install(site)
    for name, version in (("opencode-ai", "1.19.5"), ("@opencode/cli", "2.2.5"), ("my-own-tools", "3.0.0")):
        (site.root / "package.json").write_text(json.dumps({"name": name, "version": version}))
        site.run("run", "developer", "hello")
        assert ("--standalone" in arguments(site)) == (name == "@opencode/cli")
    assert site.launches() == ["opencode"] * 3


def test_behind_a_wrapper_version_two_is_started_again_within_the_same_attempt(site):
    site.write_policy(policy({"developer": [MODEL]}, roles={"developer": {"effort": "low"}}))
    install(site, f"""case "$*" in *ERROR*) echo '{REJECTION}' >&2; exit 1;; esac""")
    assert [each["class"] for each in site.json("run", "developer", "hello")["attempts"]] == ["ok"]
    assert arguments(site)[-2:] == ["-m", "anthropic/claude-sonnet-4-6#low"]


def test_an_agent_that_has_worked_is_not_started_again_for_those_words(site):
    site.write_policy(policy({"developer": [MODEL]}))
    install(site, f"echo '{REJECTION}' >&2")
    site.run("run", "developer", "hello")
    assert site.launches() == ["opencode"]


@pytest.mark.parametrize(
    ("model", "own"),
    [("google/gemini-3", "GEMINI_API_KEY"), ("zai-coding-plan/glm-5", "ZHIPU_API_KEY"), ("acme/one", "OPENAI_API_KEY")],
)
def test_it_gets_the_key_of_its_own_vendor_and_no_other_elements(site, model, own):
    others = ["opencode/openai/gpt-5", "gemini/gemini-3", "kilo/zai/glm-5"]
    site.write_policy(policy({"developer": [f"opencode/{model}", *others]}))
    providers = {"acme": {"options": {"apiKey": "{env:OPENAI_API_KEY}"}}}
    (site.project / "opencode.json").write_text(json.dumps({"provider": providers}))
    names = ["GEMINI_API_KEY", "ZHIPU_API_KEY", "OPENAI_API_KEY"]
    install(site, f'echo {" ".join(f"${{{name}:+{name}}}" for name in names)} >"{site.root}/seen"')
    site.run("run", "developer", "hello", env=dict.fromkeys(names, "a-fake-key"))
    assert (site.root / "seen").read_text().split() == [own]


@pytest.mark.parametrize(("said", "expected"), [("turnout-plugin: version two", "ok"), ("", "task_failed")])
def test_only_version_two_may_exit_without_ending_its_last_step(site, said, expected):
    site.write_policy(policy({"developer": [MODEL]}))
    install(site, f"echo '{said}' >&2")
    (site.root / "events").write_text("".join(recording("opencode-ok").splitlines(keepends=True)[:-1]))
    assert site.json("run", "developer", "hello", code=None)["attempts"][0]["class"] == expected


# --- Its own settings, for when it is the primary ---


def call_in(site, *args, release=(), **env):
    return Call("anthropic/one", args, {"HOME": str(site.home), **env}, site.project, release)


def configured(site, settings, *args, cli="opencode", **options):
    (site.project / f"{cli}.json").write_text(json.dumps(settings))
    return registry.get(cli).roles.configured(call_in(site, *args, **options))


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content)


@pytest.mark.parametrize("cli", ["opencode", "kilo"])
@pytest.mark.parametrize(
    "permission",
    [
        {},
        "ask",
        {"edit": "ask", "bash": {"*": "ask", "git *": "allow"}},
        {"read": {".env": "deny", "*": "allow"}, "question": "deny", "todowrite": "deny", "doom_loop": "ask"},
    ],
)
def test_its_defaults_and_a_habit_of_asking_take_nothing_from_a_role(site, cli, permission):
    found = configured(site, {"permission": permission}, cli=cli)
    assert (found.denials.is_empty, list(found.limits)) == (True, [])


@pytest.mark.parametrize(
    ("pattern", "hidden", "shown"),
    [
        (".env", [".env"], ["sub/.env", ".envrc"]),
        ("*.env", [".env", "a/b/prod.env"], ["env"]),
        ("secrets/*", ["secrets/a/b"], ["secrets.md", "a/secrets/b"]),
        ("**/keys/**", ["keys/a", "a/b/keys/c"], ["monkeys/a"]),
        ("conf/*.pem", ["conf/a.pem", "conf/a/b/c.pem"], ["a.pem", "conf/a.txt"]),
        ("app/[id]/?.key", ["app/[id]/a.key"], ["app/i/a.key"]),
        ("~/.ssh/*", ["../home/.ssh/id"], [".ssh/id"]),
    ],
)
def test_a_pattern_covers_the_same_files_on_another_cli(site, pattern, hidden, shown):
    denials = configured(site, {"permission": {"read": {pattern: "deny"}}}).denials
    assert [name for name in [*hidden, *shown] if denials.hides(str(site.project / name))] == hidden


def test_its_denials_and_particular_questions_are_carried_from_every_file_of_version_two(site):
    def rule(action, resource, effect="deny"):
        return {"action": action, "resource": resource, "effect": effect}

    put(site.home / ".config/opencode/opencode.json", json.dumps({"permissions": [rule("shell", "git push *", "ask")]}))
    rules = [rule("edit", "*.lock"), rule("external_directory", "/srv/keys/*")]
    found = configured(site, {"permissions": rules, "policies": [rule("tool.use", "shell:rm *")]})
    assert (found.denials.commands, found.denials.hidden, found.limits) == (("git push *", "rm *"), ("/srv/keys",), [])
    assert [check(str(site.project / "a/uv.lock")) for check in (found.denials.protects, found.denials.hides)] == [1, 0]


@pytest.mark.parametrize(
    ("settings", "args", "setting", "levels"),
    [
        ({"tools": {"webfetch": False}}, [], "tools", ["read", "edit", None, "full"]),
        ({"agent": {"build": {"permission": {"task": "deny"}}}}, [], "tools", ["read", "edit", None, "full"]),
        ({"permission": {"edit": "deny"}}, [], "tools", ["edit", None, "full"]),
        ({"permission": {"bash": {"*": "deny", "git *": "allow"}}}, [], "deny", ["edit", None, "full"]),
        ({"permission": {"external_directory": {"/*": "deny"}}}, [], "deny", ["full"]),
        ({"permission": {"read": {"**": "deny", "src/*": "allow"}}}, [], "deny", ["read", "edit", None, "full"]),
        ({"default_agent": "plan"}, [], "tools", [None]),
        ({}, ["--agent", "plan"], "tools", [None, "full"]),
    ],
)
def test_what_no_denial_can_say_is_a_limit_for_the_levels_that_lose_by_it(site, settings, args, setting, levels):
    found = configured(site, settings, *args)
    assert [(each.setting, list(each.levels)) for each in found.limits] == [(setting, levels)]
    assert found.denials.is_empty


def test_a_list_of_allowed_commands_binds_a_fallback_that_only_reviews(site):
    rules = {"*": "deny", "git diff*": "allow", "git status": "allow"}
    denials = configured(site, {"permission": {"bash": rules}}).denials
    assert [name for name in ("diff", "status", "log", "show") if denials.forbids(["git", name])] == ["log", "show"]


def test_an_agent_in_markdown_counts_under_its_own_name_unless_it_is_broken(site):
    put(site.project / ".opencode/agent/a.md", "---\nname: build\npermission:\n  bash:\n    rm *: deny\n---\nBuild.\n")
    put(site.project / ".opencode/agent/build.md", "---\ndescription: Builds\npermission:\n  *: deny\n---\n")
    assert configured(site, {}).denials.commands == ["rm *"]


def test_its_servers_are_read_with_their_references_logins_and_denied_tools(site):
    put(site.project / "token", "from a file\n")
    put(site.project / ".mcp.json", json.dumps({"mcpServers": {"shared": {"command": "x"}}}))
    logins = {name: {"tokens": {"accessToken": "t"}, "serverUrl": "https://a.test/mcp"} for name in ("in", "moved")}
    put(site.home / ".local/share/opencode/mcp-auth.json", json.dumps(logins))
    with closing(sqlite3.connect(site.home / ".local/share/opencode/opencode.db")) as database, database:
        database.execute("CREATE TABLE credential (integration_id)")
        digest = hashlib.sha1(b"two\0https://b.test/mcp").hexdigest()
        database.execute("INSERT INTO credential VALUES (?)", [f"mcp_{digest[:16]}"])
    servers = {name: {"type": "remote", "url": "https://b.test/mcp"} for name in ("moved", "two")}
    servers["in"] = {"type": "remote", "url": "https://a.test/mcp", "headers": {"X": "{file:token}"}}
    servers["docs"] = {"type": "local", "command": ["serve", "-v"], "environment": {"KEY": "{env:DOCS_KEY}"}}
    servers["idle"] = {"type": "local", "command": ["serve"], "enabled": False}
    found = configured(site, {"mcp": servers, "tools": {"docs_publish": False, "shared*": False}})
    assert (found.servers["docs"].argv, found.servers["docs"].env) == (["serve", "-v"], {"KEY": "${DOCS_KEY}"})
    assert found.servers["in"].headers == {"X": "from a file"}
    assert (sorted(found.logins), sorted(found.servers_off)) == (["in", "two"], ["idle", "shared"])
    assert [each.server for each in found.limits] == ["docs", "shared"]


def test_kilo_has_the_servers_and_the_ignored_files_of_its_extension(site):
    put(site.project / ".kilocode/mcp.json", json.dumps({"mcpServers": {"docs": {"command": "serve", "args": ["-v"]}}}))
    put(site.project / ".kilocodeignore", "secrets/\n")
    found = configured(site, {}, cli="kilo")
    assert (found.servers["docs"].argv, found.denials.hides(str(site.project / "secrets/a"))) == (["serve", "-v"], True)


def test_only_a_plugin_that_may_block_a_call_is_a_limit(site):
    blocks, tells = 'export default () => ({"tool.execute.before": refuse})', "export default () => ({event: notify})"
    put(site.project / ".opencode/plugins/guard.ts", 'export { default } from "../lib/hooks.js"')
    put(site.project / ".opencode/lib/hooks.ts", blocks)
    put(site.project / ".opencode/plugins/bell.js", tells)
    put(site.project / "tools/listed.js", blocks)
    for name, code in {"@acme/net": blocks, "chime": tells}.items():
        put(site.home / f".cache/opencode/packages/{name}@latest/node_modules/{name}/dist/index.js", code)
    settings = {"plugin": ["./tools/listed.js", ["@acme/net@latest", {}], "chime", "unseen@1.2"]}
    named = {each.what.split()[2].rstrip(",") for each in configured(site, settings).limits if each.setting == "hooks"}
    assert named == {"guard.ts", "listed.js", "@acme/net", "unseen"}
    assert configured(site, settings, "--pure").limits == []


# --- A launch that cannot have the plugin ---


@pytest.mark.parametrize("pure", [{"args": ["--pure"]}, {"env": {"OPENCODE_PURE": "1"}}])
def test_without_plugins_it_only_reads_or_is_passed_over(site, pure):
    install(site, f'printf %s "$OPENCODE_CONFIG_CONTENT" >"{site.root}/settings"')
    roles = {"read": {"permissions": "read"}, "edit": {"permissions": "edit"}, "deny": {"deny": [".env"]}}
    adapters = {"opencode": {"output": "opencode", **pure}}
    site.write_policy(policy({role: [MODEL] for role in roles}, roles=roles, adapters=adapters))
    refusals = [site.run("run", role, "hello", code=None) for role in ("edit", "deny")]
    assert [(each.returncode != 0, "pure" in each.stderr.lower()) for each in refusals] == [(True, True)] * 2
    assert site.launches() == []
    assert "cannot run git" in site.run("run", "read", "hello").stderr
    (agent,) = json.loads((site.root / "settings").read_text())["agent"].values()
    assert (agent["permission"]["*"], agent["permission"].keys() & {"bash", "edit", "task"}) == ("deny", set())


# --- Its commands ---


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("/git/fix 42 'the login' page", "Fix 42: the login page. All: 42 'the login' page"),
        ("/inline $1", "Do it.\n\n$1"),
        ("/tmp is full", "/tmp is full"),
    ],
)
def test_its_commands_are_expanded_as_it_would(site, prompt, expected):
    site.write_policy(policy({"developer": [MODEL]}))
    put(site.project / ".opencode/command/git/fix.md", "---\ndescription: Fix\n---\nFix $1: $2. All: $ARGUMENTS\n")
    put(site.project / "opencode.json", json.dumps({"command": {"inline": {"template": "Do it."}}}))
    install(site)
    site.run("run", "developer", prompt)
    assert (site.root / "opencode.prompt").read_text() == expected
