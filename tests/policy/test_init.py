import shutil

import pytest

from turnout.agents.models import Choice
from turnout.policy.starter import guess_tests, starter


def test_from_nothing_to_a_green_drill_and_a_first_run(site):
    site.install("codex", "qwen")
    site.run("init")
    site.run("validate", "--strict")
    assert {row["adapter"] for row in site.json("doctor", "--failover-drill")["elements"]} == {"codex", "qwen"}
    assert site.run("run", "developer", "Say hello").stdout == "done\n"
    shutil.rmtree(site.table.parent)
    site.run("compile")
    schema = site.config.read_text().splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    assert "conformance_floor" in (site.project / schema).read_text()


@pytest.mark.parametrize("existing", [b"goal: ship  # soon\n", b"\xef\xbb\xbfgoal: ship\r\nnotes: x", b"# empty\n"])
def test_it_adds_to_a_file_without_changing_a_byte(site, existing):
    site.config.write_bytes(existing)
    assert "No agent CLI" in site.run("init").stderr
    assert site.config.read_bytes().startswith(existing)
    assert site.json("whatif")["ok"]


@pytest.mark.parametrize("existing", ["provider_availability: {}\n", "{goal: ship}\n", "goal: ship\n...\n", "a: ["])
def test_it_leaves_alone_a_policy_or_a_file_that_it_cannot_extend(site, existing):
    site.write_policy(existing)
    site.run("init", code=2)
    assert site.config.read_text() == existing


def test_it_leaves_other_roles_to_role_model_policy(site):
    site.write_policy("role_model_policy: {qa: {cli: aider, model: m}, developer: {cli: aider}}\n")
    said = site.run("init").stderr
    assert ("takes over the role developer" in said, 'No fallback for "qa"' in said) == (True, True)
    assert site.json("route", "qa")["adapter"] == "aider"


def table_of(site):
    return site.router().table


def test_the_developer_may_edit_test_and_commit(site):
    site.install("claude", "codex", "gemini")
    (site.project / "go.mod").write_text("module x\n")
    assert site.json("init")["test_command"] == ["go", "test", "./..."]
    role = table_of(site).role("developer")
    assert (role.permissions, role.commands[0], role.commands[-1]) == ("edit", "go test", "git commit")
    assert "accept" not in site.config.read_text()
    site.config.write_text(site.config.read_text().replace("# check:", "check:"))
    assert table_of(site).role("developer").check == ["go", "test", "./..."]


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"Makefile": "lint test: build\n", "Cargo.toml": ""}, "make test"),
        ({"Makefile": ".PHONY: test\ntest := 1\ntest-all:\nretest:\n", "Cargo.toml": ""}, "cargo test"),
        ({"package.json": '\ufeff{"scripts": {"test": "jest"}}', "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": '{"scripts": {"test": "echo Error: no test specified"}}'}, ""),
        ({"package.json": "[", "pyproject.toml": "[tool.pytest.ini_options]"}, "pytest"),
        ({"test_a.py": "", "uv.lock": ""}, "uv run pytest"),
        ({"pyproject.toml": "[project]"}, ""),
    ],
)
def test_the_test_command_is_read_from_the_project(tmp_path, files, command):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert guess_tests(tmp_path) == command.split()


def started(existing, clis=("claude", "codex")):
    def choose(names):
        return [Choice([{"claude": "opus", "codex": "gpt-x", "gemini": "pro"}[name]], "a test") for name in names]

    return starter(existing.encode(), "p.yaml", clis, choose, "schema.json", ["make", "test"], lambda *_: ["docs"])


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "existing",
    [
        "turnout:  # ours\n\n# sync\n    audit: {sync: false}\ngoal: ship\n",
        "\ufeffturnout: &ours\n  audit:\n    sync: false",
        "goal: ship\nturnout: {audit: {sync: false}}  # ours\n",
        "turnout:\ngoal: ship\n",
        "turnout: {}  # ours\n",
        "'turnout': null",
    ],
)
def test_it_adds_to_a_turnout_section(existing, line_end):
    made = started(existing.replace("\n", line_end))
    table, text = made.compiled.table, made.content.decode()
    assert (table.role("developer").permissions, made.remarks) == ("edit", [])
    assert (not table.settings.audit.sync, "# ours" in text) == ("audit" in existing, "# ours" in existing)
    assert "\n" not in existing or text.count("\n") == text.count(line_end)


@pytest.mark.parametrize(
    "existing",
    [
        "turnout: {roles: {default: {permissions: read}}}\n",
        "x-ours: &ours {audit: {sync: false}}\nturnout: *ours\n",
        "cli: acme\nmodel: m\nturnout: {adapters: {acme: {binary: acme}}}\n",
    ],
)
def test_it_says_when_it_adds_no_permissions(existing):
    made = started(existing)
    assert made.content.startswith(existing.encode())
    assert made.remarks[-1].startswith("No permissions were added")


@pytest.mark.parametrize(
    ("existing", "chain"),
    [
        ("cli: codex\nmodel: 5.10\n", ["codex/5.10", "claude/opus"]),
        ("cli: claude\nmodel: 'opus[1m]'\n", ["claude/opus[1m]", "codex/gpt-x"]),
        ("cli: gemini\n", ["gemini/pro", "claude/opus", "codex/gpt-x"]),
        ("cli: auto\nmodel: gpt-5.2\n", ["codex/gpt-5.2", "claude/opus"]),
        ("model: sonnet\n", ["claude/sonnet", "codex/gpt-x"]),
        ("cli: auto\n", ["claude/opus", "codex/gpt-x"]),
        ("cli: turnout\nmodel: auto\n", ["claude/opus", "codex/gpt-x"]),
        ("cli: aider\nmodel: m\n", ["aider/m", "claude/opus", "codex/gpt-x"]),
        ("cli: claude\nrole_model_policy: {developer: {cli: codex, model: o3}}\n", ["codex/o3", "claude/opus"]),
        ("cli: codex\nmodel: o3\nrole_model_policy: {qa: {cli: claude}}\n", ["codex/o3", "claude/opus"]),
    ],
)
def test_a_pinned_cli_and_model_stay_the_primary(existing, chain):
    table = started(existing).compiled.table
    assert [each.name for each in table.chains["developer"].elements] == chain
    assert table.role("developer").permissions == "edit"
