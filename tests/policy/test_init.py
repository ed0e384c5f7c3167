import shutil

import pytest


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
    assert "takes over the role developer" in site.run("init").stderr
    assert site.json("route", "qa")["adapter"] == "aider"
