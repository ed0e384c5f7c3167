import json

import pytest
from jsonschema import validate

from support.site import EXAMPLE_POLICY, REPOSITORY, policy
from turnout import DamagedTable, NewerTable, Router


def schema(name):
    return json.loads((REPOSITORY / f"schema/{name}.schema.json").read_text())


def test_the_committed_files_are_what_any_machine_compiles(site):
    site.write_policy(EXAMPLE_POLICY)
    site.run("validate", "--strict")
    site.run("compile")
    for name in ("routing-table.json", "drill-plan.md"):
        assert (site.table.parent / name).read_bytes() == (REPOSITORY / "generated" / name).read_bytes()


def test_real_output_fits_its_schemas(ready):
    ready.run("compile")
    ready.uninstall("claude")
    ready.run("route", "developer")
    validate(ready.json("doctor", "--failover-drill", code=1), schema("drill"))
    validate(json.loads(ready.table.read_text()), schema("table"))
    dispatch, drill = ready.records()
    validate(dispatch, schema("receipt"))
    validate(drill, schema("receipt"))


def test_check_fails_on_a_change_of_meaning_only(ready):
    ready.run("compile", "--check", code=1)
    assert not ready.table.exists()
    ready.run("compile")
    ready.config.write_text("# a comment\n" + ready.config.read_text())
    ready.table.write_bytes(ready.table.read_bytes().replace(b"\n", b"\r\n"))
    ready.run("compile", "--check")
    ready.write_policy(policy({"developer": ["codex/gpt-5.2"]}))
    assert "turnout compile" in ready.run("compile", "--check", code=1).stderr


def test_a_stale_table_is_never_routed_on(ready):
    ready.run("compile")
    ready.write_policy(policy({"developer": ["codex/gpt-5.2"]}))
    result = ready.run("route", "developer")
    assert result.stdout == "codex\tgpt-5.2\n"
    assert "stale" in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "error", "word"),
    [
        (b'"chosen_index": 1', b'"chosen_index": 0', DamagedTable, "edited"),
        (b'"roles"', b"<<<<<<< HEAD", DamagedTable, "not valid JSON"),
        (b'"format_version": 4', b'"format_version": 99', NewerTable, "newer"),
    ],
)
def test_a_bad_table_is_refused_by_name(ready, old, new, error, word):
    ready.run("compile")
    ready.table.write_bytes(ready.table.read_bytes().replace(old, new))
    with pytest.raises(error, match=word):
        Router.load(ready.table)
    assert word in ready.run("route", "developer", code=2).stderr


def test_the_project_is_the_folder_that_holds_dot_bernstein(ready):
    (ready.project / ".bernstein").mkdir()
    moved = ready.config.rename(ready.project / ".bernstein/bernstein.yml")
    ready.run("compile")
    ready.run("route", "developer", cwd=ready.home, env={"TURNOUT_CONFIG": str(moved)})
    assert ready.table.exists()
    assert len(ready.receipts()) == 1


def test_reviewing_a_policy_runs_none_of_its_programs(site):
    site.install("spy")
    spy = {"binary": "spy", "probe": {"kind": "command", "argv": ["spy"]}}
    site.write_policy(policy({"dev": ["spy/a", "codex/b"]}, adapters={"spy": spy}, notify=["spy"]))
    for command in ("validate", "compile", "whatif", "diff bernstein.yaml generated/routing-table.json"):
        site.run(*command.split())
    assert site.launches() == []
