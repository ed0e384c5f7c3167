"""The drill reports a CLI that is older than any release known to work."""

import json

import pytest

from support.site import policy


def from_npm(site, program, package, version):
    folder = site.root / "node_modules" / package
    (folder / "bin").mkdir(parents=True)
    (folder / "package.json").write_text(json.dumps({"name": package, "version": version}))
    (site.bin / program).symlink_to(site.script(folder / "bin/cli", f'echo {program} >>"{site.root}/launches"'))


def rows(site, *options):
    return site.json("doctor", "--failover-drill", *options, code=None)["elements"]


def test_an_old_release_is_reported_in_every_format_and_changes_no_decision(ready):
    before = rows(ready)
    ready.install("codex", script="echo codex-cli 0.9.1")
    after = rows(ready)
    assert [(row["release"], row["outdated"]) for row in after] == [(None, False), ("0.9.1", True)]
    for key in ("healthy", "broken", "detail", "decision_hash"):
        assert [row[key] for row in after] == [row[key] for row in before]
    for format_name in ("text", "json", "markdown", "html", "junit"):
        report = ready.run("doctor", "--failover-drill", "--format", format_name).stdout.replace("\\", "")
        assert "codex 0.9.1 is older than" in report
        assert "npm install -g @openai/codex" in report
    assert "2 elements. Upgrade codex." in ready.run("doctor").stdout


@pytest.mark.parametrize(
    ("package", "version", "outdated"),
    [("opencode-ai", "0.15.2", True), ("opencode-ai", "1.100.0", False), ("@opencode/cli", "2.0.0", False)],
)
def test_a_package_from_npm_is_judged_without_being_started(site, package, version, outdated):
    site.write_policy(policy({"dev": ["opencode/anthropic/m"]}))
    from_npm(site, "opencode", package, version)
    assert [(row["release"], row["outdated"]) for row in rows(site, "--offline")] == [(version, outdated)]
    assert site.launches() == []


@pytest.mark.parametrize(
    "script", ["echo codex-cli 10.0.0", "echo codex-cli 0.0.0", "echo done", "echo 0.1.0; exit 1", "exec sleep 600"]
)
def test_a_newer_or_unknown_release_is_left_alone(ready, script):
    ready.install("codex", script=script)
    assert [(row["outdated"], row["notes"], row["broken"]) for row in rows(ready, "--offline")] == [
        (False, [], False)
    ] * 2


def test_a_launchers_own_version_is_not_taken_for_the_clis(site):
    site.write_policy(policy({"dev": ["claude/opus"]}, adapters={"claude": {"binary": "launcher"}}))
    site.install("launcher", script="echo 0.1.0")
    assert (rows(site)[0]["release"], site.launches()) == (None, [])


def test_a_rehearsal_reports_an_old_release_too(site):
    site.write_policy(policy({"dev": ["codex/m"]}))
    site.install("codex", script="echo codex-cli 0.9.1")
    assert rows(site, "--rehearse")[0]["outdated"]
