"""What a CLI is sent for a prompt that begins with a slash, and which skills it is told of."""

import json
import time

import pytest

from support.site import QUOTA, policy
from turnout.agents import slash
from turnout.agents.adapters import Adapters
from turnout.agents.cli import Call
from turnout.agents.denials import Denials
from turnout.agents.equipment import Equipment
from turnout.attempt.context import Context
from turnout.attempt.launch import launch
from turnout.table.settings import Role, Settings

ADAPTERS = Adapters({"other": {"args": [], "permissions": {"edit": [], "full": []}}})
FIX, LEFT = ".claude/commands/fix.md", "Run it yourself"


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def skill(head="description: Does it."):
    return f"---\n{head}\n---\nThe steps for $ARGUMENTS.\n"


def sent(site, prompt, role=None, *, to="other", primary="claude", note="", folder=None, **equipment):
    site.install(to)
    context = Context(
        site.project,
        folder or site.project,
        Settings(),
        role or Role(),
        ADAPTERS[primary],
        environ=site.env,
        equipment=Equipment(**equipment),
    )
    list(launch(context, ADAPTERS[to], "M", prompt, time.monotonic() + 600, note=note))
    return site.prompt_of(to)


def test_what_turnout_adds_follows_the_command_and_is_no_argument(site):
    put(site.project, {FIX: "\ufeff---\r\ndescription: Fix: it\r\n---\r\nFix [$ARGUMENTS].\r\n"})
    role = Role(output_schema={"type": "array"})
    assert sent(site, "/fix 42", role, note="\n\nA brief.").startswith("Fix [42].\n\nA brief.\n\nYour final answer")
    assert sent(site, "/fix 42", role, note="\n\nA brief.", to="claude").startswith("Fix [42].\n\nA brief.")
    assert sent(site, "/fix 42", role, to="claude") == "/fix 42"
    assert "--append-system-prompt-file" in (site.root / "claude.args").read_text()


def test_the_users_command_wins_and_one_above_the_jobs_folder_is_found(site):
    site.git("init")
    put(site.project, {FIX: "The project's.", "package/file": ""})
    assert sent(site, "/fix", folder=site.project / "package") == "The project's."
    put(site.home, {FIX: "The user's."})
    assert sent(site, "/fix") == "The user's."
    assert sent(site, "/fix", primary="other") == "The project's."


@pytest.mark.parametrize(
    "prompt", ["/etc/hosts is wrong", "/tmp is full", "/", "/..:..:x", "/fix/ it", "/" + "a" * 999]
)
def test_a_path_is_plain_text(site, prompt):
    put(site.project, {FIX: "Fix.", "x.md": "Outside."})
    assert sent(site, prompt) == sent(site, prompt, to="claude") == prompt


def test_plain_text_is_not_taken_for_a_command_of_the_fallbacks(site):
    assert sent(site, "/config is wrong", to="claude", primary="other") == " /config is wrong"
    assert sent(site, "/login fails", to="claude") == " /login fails"
    assert sent(site, "/code-review", to="claude") == "/code-review"


def test_which_commands_only_the_primary_knows(site):
    put(
        site.project,
        {".claude/commands/review.md": "Ours.", ".claude/skills/inner/SKILL.md": skill("user-invocable: false")},
    )
    put(site.root, {"plugin/commands/ship.md": "Ship.", "outside.md": "Outside."})
    (site.project / FIX).symlink_to(site.root / "outside.md")
    call = Call("M", ["--plugin-dir", "../plugin"], site.env, site.project)
    own = ["/compact", "/mcp__docs__ask", "/plugin:ship", "/ship", "/fix", "/inner"]
    prompts = [*own, "/review", "/tmp", "/etc/hosts", "/other:ship", "compact"]
    assert [*filter(None, (slash.only_known_to(ADAPTERS["claude"], f"{each} now", call) for each in prompts))] == own
    assert "Outside" not in sent(site, "/fix")


def test_a_reference_reveals_no_denied_path_and_nothing_outside(site):
    files = {".env": "SECRET", "d/.env": "SECRET", "d/open": "Open.", "own": "SECRET"}
    put(site.project, files | {FIX: "@.env @link @d @out @../outside @~/mine @../library/book @own @pic $ARGUMENTS"})
    put(site.root, {"outside": "SECRET", "home/mine": "SECRET", "library/book": "A book.", "project/pic": "SECRET\0"})
    put(site.project, {".claude/settings.json": json.dumps({"permissions": {"deny": ["Read(own)"]}})})
    (site.project / "link").symlink_to(".env")
    (site.project / "out").symlink_to("../outside")
    equipment = {"denials": Denials([f"{site.project}/**/.env"]), "dirs": [str(site.root / "library")]}
    prompt = sent(site, "/fix @d/.env @d/open", to="claude", primary="claude", note=".", **equipment)
    assert not any(each in prompt for each in ("@.env", "@link", "@own", "@d/.env"))
    equipment["denials"] = equipment["denials"].plus(Denials([f"{site.project}/own"]))
    prompt = sent(site, "/fix @d/.env @d/open", **equipment)
    assert "SECRET" not in prompt
    assert prompt.endswith("of d:\n\nopen\n\nContents of ../library/book:\n\nA book.\n\nContents of d/open:\n\nOpen.")


LINES = ["git log -1 --format=%s HEAD~0", "./check listed", "make other", "git diff --output=viewed", "./check denied"]
NEED_A_SHELL = ["make a && make b", "make c > c", "make $PWD/d", "make $(echo e)", "make f*", "cd ."]


@pytest.mark.parametrize(
    ("level", "made"),
    [("read", []), ("edit", ["listed"]), (None, []), ("full", ["listed", "other", "viewed"])],
)
def test_shell_lines_obey_the_role(site, level, made):
    for program in (site.project / "check", site.bin / "make"):
        site.script(program, ': >"$1"; echo checked >&2; exit 3')
    lines = [*LINES, *NEED_A_SHELL, "make $0"]
    put(site.project, {FIX: "\n".join(f"!`{each}`" for each in lines) + "\n$ARGUMENTS"})
    for arguments in (["init"], ["add", "."], ["commit", "-m", "the subject"]):
        site.git(*arguments)
    role, denials = Role(level, ["./check"] if level else []), Denials(commands=["./check denied"])
    prompt = sent(site, "/fix g !`make h`", role, to="claude", denials=denials)
    assert site.git("ls-files", "--others").stdout.split() == made
    assert prompt.startswith("the subject\n" + "checked\n[It exited with 3.]\n" * bool(made))
    assert prompt.count(LEFT) == len(lines) - 1 - len(made)


def test_only_plain_words_of_the_arguments_go_into_a_line_that_turnout_runs(site):
    site.script(site.bin / "show", 'echo "shown $1"')
    put(site.project, {FIX: "!`show $ARGUMENTS`"})
    assert sent(site, "/fix 42", Role("edit", ["show"])).startswith("shown 42")
    assert sent(site, "/fix --all", Role("edit", ["show"])).endswith("plain text: `show --all`]")
    assert sent(site, "/fix 42;rm", Role("full")).endswith("plain text: `show '42;rm'`]")


@pytest.mark.parametrize("level", ["read", None, "full"])
def test_a_shell_line_shows_no_denied_file(site, level):
    put(site.project, {".env": "SECRET\n", FIX: "!`git show` !`cat .env` !`./search`"})
    site.script(site.project / "search", "cat .env")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "first"]):
        site.git(*arguments)
    assert "SECRET" in sent(site, "/fix", Role(level), to="claude", note=".")
    assert "SECRET" not in sent(site, "/fix", Role(level), to="claude", denials=Denials([f"{site.project}/**/.env"]))


def test_a_skill_in_any_clis_folder_can_be_called(site):
    put(site.project, {".any/skills/deploy/SKILL.md": skill("disable-model-invocation: true")})
    expected = f"Base directory for this skill: {site.project}/.any/skills/deploy\n\nThe steps for prod."
    assert sent(site, "/deploy prod") == sent(site, "/deploy prod", to="claude") == expected


def test_a_cli_is_told_of_the_skills_that_it_would_not_find(site):
    heads = {
        ".claude/skills/a": "name: first\ndescription: Use when: it fits, says @me",
        ".agents/skills/sorted/b": "description: >\n  Folded\n  lines.",
        ".claude/skills/by-hand": "disable-model-invocation: true  # it deploys",
        ".claude/skills/denied": "description: SECRET",
    }
    put(site.project, {f"{folder}/SKILL.md": skill(head) for folder, head in heads.items()})
    put(site.root, {"outside/SKILL.md": skill("description: SECRET")})
    (site.project / ".claude/skills/out").symlink_to(site.root / "outside")
    (site.project / ".claude/skills/loop").symlink_to("loop")
    lines = sent(site, "Go.", denials=Denials([f"{site.project}/**/denied"])).splitlines()[3:]
    assert lines == [
        f"- b: Folded lines. (file: {site.project}/.agents/skills/sorted/b/SKILL.md)",
        rf"- first: Use when: it fits, says \@me (file: {site.project}/.claude/skills/a/SKILL.md)",
    ]
    assert sent(site, "Go.", primary="other") == "Go."
    site.script(site.bin / "told", 'while [ "$1" != --append-system-prompt-file ]; do shift; done; cat "$2"')
    site.write_policy(policy({"developer": ["claude/opus"]}, adapters={"claude": {"binary": "told"}}))
    told = site.json("run", "developer", "Go.")["answer"]
    assert ("- b: " in told, "- first: " in told) == (True, False)


def test_a_command_that_only_the_primary_knows_stays_on_it(ready):
    ready.install_failing("claude", QUOTA)
    assert ready.run("run", "developer", "/security-review", code=None).returncode != 0
    assert ready.launches() == ["claude"]
    ready.run("run", "developer", "/tmp is full")
    assert ready.prompt_of("codex") == "/tmp is full"


@pytest.mark.parametrize(
    ("primary", "file", "content", "prompt", "expected"),
    [
        (
            "gemini",
            ".gemini/commands/git/fix.toml",
            'prompt = "Fix {{args}}: !{show 1}"',
            "/git:fix 4 2",
            "Fix 4 2: shown 1",
        ),
        ("gemini", ".gemini/commands/fix.toml", 'prompt = "Fix."', "/fix 42", "Fix.\n\n/fix 42"),
        ("gemini", ".gemini/commands/fix.toml", 'prompt = "@{a}"', "/fix", "@{a}\n\nContents of a:\n\nA."),
        ("gemini", ".gemini/commands/fix.toml", "prompt = broken", "/fix", "/fix"),
        ("qwen", ".qwen/commands/fix.md", "---\ndescription: x\n---\nFix {{args}}.", "/fix 42", "Fix 42."),
        ("opencode", ".opencode/commands/git/fix.md", "$1 !`show 1` [$2]", "/git/fix a b c", "a shown 1 [b c]"),
        ("pi", ".pi/prompts/fix.md", "$1 [${@:2}]", '/fix "a b" c d', "a b [c d]"),
        ("codex", FIX, "Fix $0.", "/fix 42", "Fix 42."),
    ],
)
def test_the_other_dialects(site, primary, file, content, prompt, expected):
    site.script(site.bin / "show", 'echo "shown $1"')
    put(site.project, {file: content, "a": "A."})
    assert sent(site, prompt, Role("full"), primary=primary) == expected
