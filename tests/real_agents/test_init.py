"""`init` with the real CLIs: the models that it writes are theirs, cost no token to find, and pass a rehearsal."""

import json
import shlex
import shutil

import pytest
import yaml

from support.cli_table import CLIS, KEY
from support.mock_provider import Say
from support.real_cli import IsolatedSite

pytestmark = pytest.mark.agents


@pytest.fixture
def isolated(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        yield site


def keep_only(site, *names):
    """Takes the other CLIs off PATH."""
    folders = site.env["PATH"].split(":")
    for name in names:
        (site.bin / name).symlink_to(shutil.which(name, path=site.env["PATH"]))
    site.env["PATH"] = ":".join(each for each in folders if not each.endswith("node_modules/.bin"))


def init(site, **env):
    site.config.unlink(missing_ok=True)
    said = site.run("init", env=env).stderr
    assert "accept" not in site.config.read_text()
    site.run("validate", "--strict")
    return {each.adapter: each.model for each in site.router().table.chains["developer"].elements}, said


def rehearse_the_developer(site):
    written = yaml.safe_load(site.config.read_text())
    for section in written.values():
        del section["roles"]["default"]
    site.write_policy(written)
    report = site.json("doctor", "--failover-drill", "--rehearse", code=None)
    assert [each for each in report["rehearsals"] if each["state"] != "passed"] == []
    assert all(row["release"] and not row["outdated"] for row in report["elements"])


def test_with_all_eight_installed(isolated):
    providers = [isolated.serve(name) for name in ("claude", "codex", "gemini")]
    catalogue = json.loads(isolated.run("debug", "models", program=["codex"]).stdout)["models"]
    default = min(catalogue, key=lambda each: each["priority"])["slug"]
    assert init(isolated) == ({"claude": "opus", "codex": default, "gemini": "pro"}, "")
    rehearse_the_developer(isolated)

    # Claude Code replaces the first of these models by itself, and Codex names a successor for its own.
    old = next(each for each in catalogue if each["upgrade"])
    (isolated.home / ".codex/config.toml").write_text(f'model = "{old["slug"]}"\n')
    (isolated.home / ".codex/auth.json").write_text('{"auth_mode": "chatgpt"}')
    del isolated.env["CODEX_API_KEY"]
    chain, _ = init(isolated, ANTHROPIC_MODEL="claude-opus-4-1")
    assert (chain["claude"], chain["codex"]) == ("opus", old["upgrade"]["model"])
    assert init(isolated, ANTHROPIC_MODEL="claude-sonnet-4-6")[0]["claude"] == "claude-sonnet-4-6"
    assert [each.path for provider in providers for each in provider.requests if each.method == "POST"] == []


def test_the_drill_hears_of_a_missing_login_and_a_retired_model(isolated):
    providers = [isolated.serve(name) for name in ("claude", "codex")]
    catalogue = json.loads(isolated.run("debug", "models", program=["codex"]).stdout)["models"]
    old = next(each for each in catalogue if each["upgrade"])

    def notes(chain):
        rows = isolated.json("doctor", env={"TURNOUT_CHAIN": chain})["elements"]
        return [" ".join(row["notes"]) if row["doubtful"] else None for row in rows]

    retired, *sound = notes(f"claude/claude-opus-4-1,claude/opus,codex/{old['upgrade']['model']}")
    assert ("no longer runs" in retired, sound) == (True, [None, None])
    assert [each.path for provider in providers for each in provider.requests if each.method == "POST"] == []
    del isolated.env["ANTHROPIC_API_KEY"], isolated.env["CODEX_API_KEY"]
    (isolated.home / ".codex/config.toml").write_text("")
    claude, codex = notes(f"claude/opus,codex/{old['slug']}")
    assert "no login" in claude
    assert "no login" in codex
    assert f"It offers {old['upgrade']['model']}" in codex


def test_the_line_that_a_first_run_suggests_fails_over_with_no_file(isolated):
    keep_only(isolated, "claude", "codex")
    isolated.serve_outage("claude", "quota")
    isolated.serve("codex", [Say("Fixed.")])
    said = isolated.run("run", "Fix the test", code=2).stderr
    _, *arguments = shlex.split(next(line for line in said.splitlines() if "turnout run" in line))
    done = isolated.json(*arguments)
    assert (done["answer"], [each["adapter"] for each in done["attempts"]]) == ("Fixed.", ["claude", "codex"])


def test_qwen_copilot_and_pi(isolated):
    keep_only(isolated, "qwen", "copilot", "pi")
    provider = isolated.serve("qwen")
    isolated.env |= CLIS["copilot"].extras(False).env
    chain, said = init(isolated)
    assert (chain["qwen"][:4], chain["copilot"], chain["pi"][:7], said) == ("qwen", "auto", "openai/", "")
    assert provider.requests == []
    rehearse_the_developer(isolated)


@pytest.mark.parametrize("cli", ["opencode", "opencode 2", "kilo"])
def test_the_opencode_family_gets_the_vendor_of_the_users_key_and_no_free_model(isolated, cli):
    name = cli.split()[0]
    keep_only(isolated, "claude", *([] if cli == "opencode 2" else [name]))
    if cli == "opencode 2":
        isolated.upgrade_opencode()
    chain, _ = init(isolated, OPENAI_API_KEY=KEY, GITHUB_TOKEN="for-other-work")
    # The list is long and sorted by name, so one that was cut short would give an earlier generation.
    assert chain[name].startswith("openai/gpt-6")
