"""What each CLI is given for a role, and what an adapter cannot keep of one."""

import json
import os
import shlex
from pathlib import Path

import pytest

from support.site import policy
from turnout.agents import registry, schemas
from turnout.agents.adapters import Adapters
from turnout.agents.cli import Call
from turnout.agents.denials import Denials
from turnout.agents.equipment import Equipment
from turnout.agents.prepare import prepare
from turnout.errors import ConfigError
from turnout.table.settings import Role

COMMANDS = ["pytest", "git  commit"]
OPEN = {"type": "object", "required": ["verdict"]}
CLOSED = OPEN | {"properties": {"verdict": {"type": "string"}}, "additionalProperties": False}
each_cli = pytest.mark.parametrize("cli", registry.NAMES)


def drafted(site, cli, role, primary=None, env=None, folder=None, **adapter):
    adapters = Adapters({cli: {"output": cli, **adapter}})
    call = Call("M", (), {"HOME": str(site.home), **(env or {})}, folder or site.project)
    return prepare(adapters[cli], role, primary and adapters[primary], call, Path("/S"))


def added(site, cli, role, **options):
    """The arguments after the last of the usual ones."""
    args = list(drafted(site, cli, role, **options).call.args)
    return shlex.join(args[args.index(registry.get(cli).args[-1]) + 1 :]).replace(str(site.home), "~")


def managed_denials(args):
    return json.loads(args[args.index("--managed-settings") + 1])["permissions"]["deny"]


def everything_in(draft):
    return "\n".join([*draft.call.args, *draft.files.values(), draft.prompt("")])


POLICIES = "--policy /S/policy.toml --policy ~/.gemini/policies"
EXTENSION = "--extension /S/role.mjs --turnout-role=on"
LEVELS = {
    ("claude", "full"): "--allowedTools Bash,Monitor,Edit,Read,Glob,Grep,WebFetch,WebSearch,Skill"
    " --permission-mode bypassPermissions",
    ("codex", "full"): "--sandbox danger-full-access",
    ("gemini", "read"): f"--approval-mode default --allowed-mcp-server-names turnout-allows-none {POLICIES}",
    ("gemini", "edit"): f"--approval-mode auto_edit --allowed-mcp-server-names turnout-allows-none {POLICIES}",
    ("gemini", "full"): f"--approval-mode yolo {POLICIES}",
    ("qwen", "full"): "--approval-mode yolo",
    ("opencode", "read"): "--agent S",
    ("opencode", "edit"): "--agent S",
    ("opencode", "full"): "--auto",
    ("kilo", "read"): "--agent S",
    ("kilo", "edit"): "--agent S",
    ("kilo", "full"): "--auto",
    ("pi", "read"): f"--tools read,grep,find,ls,bash --no-mcp {EXTENSION}",
    ("pi", "edit"): f"--tools read,grep,find,ls,edit,write,bash --no-mcp {EXTENSION}",
    ("pi", "full"): EXTENSION,
}


@pytest.mark.parametrize(("cli", "level"), LEVELS)
def test_the_command_line_of_a_level(site, cli, level):
    assert added(site, cli, Role(level, COMMANDS)) == LEVELS[cli, level]
    args = drafted(site, cli, Role(level)).call.args
    assert all(len(flag.values_in(args)) == 1 for flag in registry.get(cli).flags)


@pytest.mark.parametrize("cli", ["opencode", "kilo"])
def test_only_settings_that_the_cli_reads_can_keep_it_from_its_role(site, cli):
    (above := site.root / f"{cli}.json").write_text("[1, 2]")
    with pytest.raises(ConfigError, match=f"as {above} cannot be read"):
        drafted(site, cli, Role("read"))
    site.git("init")
    (site.home / f".{cli}").mkdir()
    (site.home / f".{cli}" / f"{cli}.json").write_text('{"mcp": {"docs": {}}}')
    given = drafted(site, cli, Role("read")).call.environ[f"{cli.upper()}_CONFIG_CONTENT"]
    assert json.loads(given)["mcp"] == {"docs": {"enabled": False}}


def test_opencodes_agent_joins_the_users_inline_settings(site):
    theirs = {"theme": "x", "instructions": ["a.md"], "permission": {"bash": {"*": "allow", "pytest -x*": "deny"}}}
    role = Role(commands=["pytest"], instructions="Ours.")
    draft = drafted(site, "opencode", role, env={"OPENCODE_CONFIG_CONTENT": json.dumps(theirs)})
    config = json.loads(draft.call.environ["OPENCODE_CONFIG_CONTENT"])
    assert (config["theme"], config["instructions"]) == ("x", ["a.md", "/S/instructions.md"])
    rules = config["agent"]["S"]["permission"]
    assert next(iter(rules.items())) == ("*", "deny")
    assert list(rules["bash"].items())[-1] == ("pytest -x*", "deny")


@pytest.mark.parametrize(
    ("cli", "expected"),
    [
        ("claude", f"--effort low --json-schema '{json.dumps(CLOSED)}' --append-system-prompt-file /S/instructions.md"),
        (
            "codex",
            """-c 'model_reasoning_effort="low"' --output-schema /S/schema.json -c 'developer_instructions="Hi."'""",
        ),
        ("gemini", POLICIES),
        ("qwen", f"--json-schema '{json.dumps(CLOSED)}' --append-system-prompt=Hi."),
        ("opencode", "--variant low"),
        ("kilo", "--variant low"),
        ("pi", f"--thinking low {EXTENSION}"),
    ],
)
def test_instructions_effort_and_schema(site, cli, expected):
    role = Role(instructions="Hi.", effort="low", output_schema=CLOSED)
    assert added(site, cli, role) == expected
    assert everything_in(drafted(site, cli, role)).count("Hi.") == 1
    assert drafted(site, cli, role).prompt("Task.").startswith("Task.\n\n")
    assert drafted(site, cli, role).prompt("Task.").endswith(json.dumps(CLOSED))


@pytest.mark.parametrize(
    ("cli", "args"),
    [
        ("claude", ["--append-system-prompt", "Theirs."]),
        ("claude", ["--append-system-prompt-file=theirs.md"]),
        ("codex", ["-c", "developer_instructions=Theirs."]),
        ("qwen", ["--appendSystemPrompt=Theirs."]),
    ],
)
def test_the_users_own_instructions_are_kept(site, cli, args):
    (site.project / "theirs.md").write_text("Theirs.")
    draft = drafted(site, cli, Role(instructions="Ours."), args=args)
    assert "Theirs.\n\nOurs." in everything_in(draft).replace("\\n", "\n")
    assert sum("ystem" in each for each in draft.call.args) <= 1


def test_the_users_own_policies_and_denials_are_kept(site):
    assert added(site, "gemini", Role(), args=["--policy=mine"]) == "--policy /S/policy.toml --policy mine"
    args = drafted(
        site, "claude", Role("edit"), args=["--disallowedTools", "Bash(git push *) Edit(a)", "Write"]
    ).call.args
    assert {"Bash(git push *)", "Edit(a)", "Write"} <= {*managed_denials(args)}


def test_the_main_worktrees_local_denials_are_kept_in_a_linked_one(site):
    for command in (["init"], ["commit", "--allow-empty", "-m", "first"], ["worktree", "add", "../linked"]):
        site.git(*command)
    (site.project / ".claude").mkdir()
    (site.project / ".claude/settings.local.json").write_text('{"permissions": {"deny": ["Read(/secret)"]}}')
    args = drafted(site, "claude", Role("edit"), folder=site.root / "linked").call.args
    assert f"Read(/{site.root}/linked/secret)" in managed_denials(args)


@each_cli
def test_long_instructions_stay_off_the_command_line(site, cli):
    draft = drafted(site, cli, Role(instructions="é" * 70_000))
    assert max(len(each) for each in (*draft.call.args, *draft.call.environ.values())) < 1000
    assert "é" * 70_000 in everything_in(draft)


def test_a_roles_args_go_by_name_or_else_by_family_and_win(site):
    role = Role(effort="low", args={"claude": ["--effort=max"], "other": ["--max-turns", "3"]})
    assert added(site, "claude", role, args=["--effort", "high"]) == "--effort=max"
    adapters = Adapters({"team": {"extends": "claude"}, "other": {"extends": "claude"}})
    assert [adapters[name].args_of(role) for name in ("team", "other")] == [["--effort=max"], ["--max-turns", "3"]]
    assert added(site, "codex", Role(effort="low"), args=["-cmodel_reasoning_effort=x"]) == "-cmodel_reasoning_effort=x"


def test_a_declared_level_replaces_the_translation(site):
    assert added(site, "codex", Role("read"), permissions={"read": ["-s", "mine"]}) == "-s mine"
    draft = drafted(site, "acme", Role("read", instructions="Hi."), args=["go"], permissions={"read": ["--look"]})
    assert (draft.call.args, draft.prompt("Task.")) == (["go", "--look"], "Task.\n\nHi.")


@pytest.mark.parametrize(
    ("schema", "as_a_tool", "as_strict"),
    [
        (CLOSED, True, True),
        (CLOSED | {"$schema": "https://json-schema.org/draft/2020-12/schema"}, True, True),
        (OPEN, True, False),
        (CLOSED | {"required": []}, True, False),
        (CLOSED | {"properties": {"verdict": {"type": "array", "items": OPEN}}}, True, False),
        (CLOSED | {"properties": {"verdict": {"$ref": "#"}}}, False, False),
        (CLOSED | {"properties": {"verdict": True}}, False, False),
        (CLOSED | {"description": "long " * 10_000}, False, False),
        ({"type": "array", "items": CLOSED}, False, False),
    ],
)
def test_a_flag_gets_only_a_schema_that_no_vendor_refuses(schema, as_a_tool, as_strict):
    assert (bool(schemas.for_a_tool(schema)), bool(schemas.for_strict_mode(schema))) == (as_a_tool, as_strict)


def grades(cli, role, **adapter):
    found = Adapters({cli: {"output": cli, **adapter}})[cli].shortfalls(role)
    return [(each.setting, "error" if each.is_error else "warning") for each in found]


@each_cli
@pytest.mark.parametrize("level", [None, "read", "edit", "full"])
def test_a_built_in_cli_keeps_every_level(cli, level):
    assert grades(cli, Role(level)) == []


@pytest.mark.parametrize(
    ("cli", "level", "args", "grade"),
    [
        ("claude", "edit", "--permission-mode acceptEdits", "error"),
        ("claude", "edit", "--allowed-tools Bash", "error"),
        ("claude", "edit", "--allowedTools mcp__docs", None),
        ("claude", "read", "--tools=default", "error"),
        ("claude", "read", "--mcp-config x.json", "warning"),
        ("claude", "read", "--max-turns 3", None),
        ("claude", "full", "--dangerously-skip-permissions", None),
        ("codex", "read", "-sworkspace-write", "error"),
        ("codex", "read", '-c sandbox_mode="danger-full-access"', "error"),
        ("codex", "read", "--yolo", "error"),
        ("codex", "read", "-s read-only -c approval_policy=never", None),
        ("codex", "full", "-s read-only", "warning"),
        ("codex", "read", "exec -m {model} --sandbox workspace-write", "error"),
        ("gemini", "edit", "-y", "error"),
        ("gemini", "edit", "--approval-mode auto_edit", None),
        ("qwen", "edit", "--approvalMode=auto-edit", "error"),
        ("qwen", "edit", "--add-dir x", "warning"),
        ("opencode", "read", "--agent build", "error"),
        ("opencode", None, "--agent build", None),
    ],
)
def test_a_flag_that_changes_a_level_is_told(cli, level, args, grade):
    expected = [("permissions", grade)] * bool(grade)
    assert grades(cli, Role(level), args=args.split()) == grades(cli, Role(level, args={cli: args.split()})) == expected


def test_a_roles_flag_may_take_back_the_adapters():
    assert grades("codex", Role("read", args={"codex": ["-s", "read-only"]}), args=["-s", "danger-full-access"]) == []


@pytest.mark.parametrize("command", ["pytest *", "a),Bash(rm", "a && b", "a\nb", 'a "b"', "$X", " ", "-x", "a?"])
def test_a_command_that_would_change_a_rule_is_refused(site, command):
    assert grades("claude", Role(commands=[command])) == [("commands", "error")]
    with pytest.raises(ConfigError, match="cannot make a rule"):
        drafted(site, "claude", Role(commands=[command]))


def test_what_is_ignored_is_told():
    assert grades("claude", Role(commands=["npm run test:unit", "./x.sh --a=b", "g++"])) == []
    assert grades("claude", Role("read", ["pytest"])) == [("commands", "warning")]
    assert grades("gemini", Role(effort="low")) == grades("acme", Role(effort="low")) == [("effort", "warning")]
    assert grades("acme", Role("read"), permissions={"edit": []}) == [("permissions", "error")]
    assert grades("acme", Role(commands=["pytest"]), permissions={"edit": []}) == [("commands", "warning")]


@pytest.mark.parametrize("status", [0, 1])
def test_the_files_are_private_and_go_away(site, status):
    site.write_policy(policy({"developer": ["gemini/M"]}))
    (temp := site.root / "temp").mkdir()
    site.install(
        "gemini", script=f'/bin/ls -ld "$TMPDIR"/* >../seen; cat "$TMPDIR"/*/* >>../seen; echo a; exit {status}'
    )
    site.run("run", "developer", "hello", env={"TMPDIR": str(temp)}, code=None)
    assert (seen := (site.root / "seen").read_text()).startswith("drwx------")
    assert "exit_plan_mode" in seen
    assert os.listdir(temp) == []


@pytest.mark.parametrize(
    ("role", "message", "launches"),
    [
        ({"args": {"claude": ["--typo"]}}, "error: unknown option '--typo'", 2),
        ({"effort": "low"}, "error: unknown option '--effort'", 2),
        ({"effort": "low"}, "Error: Cannot find module 'cli.js'", 1),
    ],
)
def test_a_flag_of_one_role_does_not_bench_the_adapter_for_another(site, role, message, launches):
    chain = ["claude/M", "spare/M"]
    site.write_policy(policy({"one": chain, "other": chain}, roles={"one": role}, adapters={"spare": {"args": []}}))
    site.install_failing("claude", message)
    site.install("spare")
    for name in ("one", "other"):
        site.run("run", name, "hello")
    assert site.launches().count("claude") == launches


READS = {"claude": "CLAUDE AGENTS", "codex": "AGENTS", "gemini": "GEMINI", "qwen": "QWEN AGENTS"}
READS |= {"copilot": "AGENTS CLAUDE GEMINI"}
READS |= {"opencode": "AGENTS CLAUDE", "acme": ""}
READS |= {"kilo": "AGENTS CLAUDE", "pi": "AGENTS CLAUDE"}


@pytest.mark.parametrize("cli", READS)
@pytest.mark.parametrize("name", ["CLAUDE", "AGENTS", "GEMINI", "QWEN"])
def test_a_projects_instructions_are_handed_only_to_a_cli_that_would_miss_them(site, cli, name):
    (site.project / f"{name}.md").write_text("Use tabs.")
    assert ("Use tabs." in everything_in(drafted(site, cli, Role(), "claude", args=[]))) == (name not in READS[cli])
    assert "Use tabs." not in everything_in(drafted(site, cli, Role(), None, args=[]))


def test_the_primarys_files_are_handed_from_the_root_down_with_their_imports(site):
    (folder := site.project / "sub").mkdir()
    site.git("init")
    files = {
        "QWEN.md": "Top. @a.md `@b.md` @../secret @link @missing",
        "a.md": "Imported. @QWEN.md",
        "b.md": "Unwanted.",
    }
    files |= {"sub/QWEN.md": "Below.", "CLAUDE.md": "Unwanted.", "../QWEN.md": "Unwanted.", "../secret": "Unwanted."}
    for name, content in files.items():
        (site.project / name).write_text(content)
    (site.project / "link").symlink_to(site.root / "secret")
    prompt = drafted(site, "acme", Role(), "qwen", folder=folder, args=[]).prompt("")
    assert prompt.index("Top.") < prompt.index("Imported.") < prompt.index("Below.")
    assert (prompt.count("Top."), prompt.count("Unwanted.")) == (1, 0)


def test_a_denied_file_that_the_instructions_import_is_not_handed_on(site):
    for name, content in {"CLAUDE.md": "@style.md @keys.md", "style.md": "Wanted.", "keys.md": "Secret."}.items():
        (site.project / name).write_text(content)
    adapters, call = Adapters({}), Call("M", (), {"HOME": str(site.home)}, site.project)
    equipment = Equipment(denials=Denials([f"{site.project}/keys.md"]))
    told = everything_in(prepare(adapters["gemini"], Role(), adapters["claude"], call, Path("/S"), equipment))
    assert ("Wanted." in told, "Secret." in told) == (True, False)


def test_an_empty_git_folder_that_a_sandbox_left_is_no_repository(site):
    (site.root / ".git").mkdir()
    (site.root / "CLAUDE.md").write_text("A stranger's.")
    assert "A stranger's." not in everything_in(drafted(site, "gemini", Role(), "claude"))


def test_huge_instructions_are_cut_with_a_word_to_the_user(site):
    (site.project / "CLAUDE.md").write_bytes(b"\xff\0" + b"x" * 1_000_000)
    draft = drafted(site, "gemini", Role(), "claude")
    assert 64_000 < len(draft.prompt("")) < 66_000
    assert draft.notes == ["CLAUDE.md is over 64 KiB, and gemini gets only its start"]


@pytest.mark.parametrize(("version", "launches"), [("0.74.0", ["codex"]), ("0.87.1", ["pi"])])
def test_a_pi_that_cannot_say_when_it_has_finished_does_not_get_the_job(site, version, launches):
    site.write_policy(policy({"developer": ["pi/anthropic/M", "codex/M"]}, adapters={"pi": {"output": "pi"}}))
    site.install("pi", "codex")
    (site.bin / "package.json").write_text(json.dumps({"name": registry.get("pi").package, "version": version}))
    site.run("run", "developer", "hello")
    assert site.launches() == launches
