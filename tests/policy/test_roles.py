"""`turnout.roles` at load: what is refused, what is warned of, and what a job is then given."""

import json

import pytest
import yaml

from support.site import EXAMPLE_POLICY, policy
from turnout import PolicyError
from turnout.policy.compiler import compile_policy
from turnout.policy.warnings import notes, warnings
from turnout.table.settings import Role

ACME = {"binary": "acme", "args": ["--model", "{model}"]}
KEY = "sk-ant-api03-" + "a1B2" * 8


def compiled(content):
    return compile_policy((content if isinstance(content, str) else yaml.safe_dump(content)).encode(), "p.yaml")


def with_reviewer(*lines):
    return EXAMPLE_POLICY + "turnout:\n  roles:\n    reviewer:\n" + "".join(f"      {line}\n" for line in lines)


def refusal(content):
    with pytest.raises(PolicyError) as caught:
        compiled(content)
    (problem,) = caught.value.problems
    return problem


def remarks(content):
    result = compiled(content)
    return [[str(each) for each in find(result.source, result.table)] for find in (warnings, notes)]


def test_a_role_comes_out_clean():
    entry = {
        "commands": [" git   commit ", "git commit"],
        "instructions": "One.\r\nTwo.\r\n",
        "output_schema": " review.json\n",
        "check": ["make ", " test"],
        "check_retries": 2.0,
        "args": {"claude ": ["--x"]},
        "accept": {"codex": ["permissions"]},
    }
    content = policy()
    content["turnout"] = {"roles": {"developer ": entry, "qa": None, "default": {"effort": "low"}}}
    table = compiled(content).table
    expected = Role(None, ["git commit"], "One.\nTwo.", None, "review.json", ["make", " test"], 2, {"claude": ["--x"]})
    assert repr(table.role("developer")) == repr(expected)
    assert (table.role("qa"), table.role("other")) == (Role(), Role(effort="low"))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("permissions: readonly", 'Did you mean "read"'),
        ("permission: read", 'Did you mean "permissions"'),
        ("chain: []", "Move it to provider_availability.roles.reviewer"),
        ("check_retries: 21", "at most 20"),
        ("check: make test", "Write [make, test]"),
        ("check: make lint && make test", 'Write [sh, -c, "make lint && make test"]'),
        ("check: CI=1 npm test", "Write [env, CI=1, npm, test]"),
        ("check: [make test]", "Write [make, test]"),
        ("check: [./check.sh --fast]", "Write [./check.sh, --fast]"),
        ('check: [make, "&&", ./a b]', """[sh, -c, "make && './a b'"]"""),
        ("check: [make, &&, ls]", "no shell runs a check"),
        ("check: [CI=1, make]", "Write [env, CI=1, make]"),
        ('check: [" "]', "names no program"),
        ("commands: pytest, git commit", "Write [pytest, git commit]"),
        ('commands: ["pytest, git commit"]', "Write [pytest, git commit]"),
        ("commands: [git add && git commit]", 'shell operator "&&"'),
        ("commands: [pytest | tail]", 'shell operator "|"'),
        ('commands: ["Bash(pytest:*)"]', "is a pattern"),
        ('commands: [" "]', "is blank"),
        ("args: {gemini: --flag 3}", 'Write each argument by itself: [--flag, "3"]'),
        ("args: {gemini: [--flag, 3]}", 'Put it in quotes: "3"'),
        ("instructions: Rule one: be brief", "instructions: |"),
        ("output_schema: {type: objekt}", "output_schema.type is not valid JSON Schema"),
        ("output_schema: {const: 2026-01-01}", "JSON cannot hold"),
        ("output_schema: {$ref: 'https://example.invalid/s'}", "fetches no other file"),
        ('output_schema: ""', "is blank"),
        (f"instructions: Log in with {KEY}", "literal password"),
        ("instructions: Use postgres://app:hunter2hunter@db/app", "literal password"),
        (f"output_schema: {{const: {KEY}}}", "literal password"),
        ("check: [./ping, --token, abcdefgh]", "literal password"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_fix(line, said):
    text = with_reviewer(line)
    problem = refusal(text)
    assert (problem.line, said in str(problem)) == (text.count("\n"), True), problem
    assert KEY not in str(problem)


@pytest.mark.parametrize(
    "line",
    [
        'check: [sh, -c, "make lint && make test"]',
        'check: ["./my scripts/check"]',
        'check: [find, ., -exec, test, -s, "{}", ";"]',
        "check: [pytest, -k, a or b]",
        "instructions: Flag a Bearer authentication header, password=secret, --token VALUE or api_key=something.",
        "instructions: Prefer sk-learn-compatible-estimators, and postgres://user:password@host or /x?key=value&a=1.",
        "instructions: Open http://localhost:5173/node_modules/@vite, or see AKIAIOSFODNN7EXAMPLE.",
        "output_schema: {properties: {env: {type: object, properties: {token: {description: Bearer credentials}}}}}",
        "output_schema: {required: [--api-key, password], properties: {env: {default: {API_KEY: unset}}}}",
    ],
)
def test_what_only_looks_like_a_mistake_passes(line):
    assert remarks(with_reviewer(line)) == [[], []]


def test_a_setting_under_the_chain_is_told_where_it_belongs():
    content = policy()
    content["provider_availability"]["roles"]["developer"]["permissions"] = "read"
    assert refusal(content).fix == "Move it to turnout.roles.developer."


@pytest.mark.parametrize(
    ("chains", "fixed", "entry"),
    [
        ({"reviewer": ["claude/opus", "acme/m"]}, None, "reviewer"),
        ({"default": ["claude/opus", "acme/m"]}, None, "reviewer"),
        ({"reviewer": ["claude/opus", "acme/m"]}, None, "default"),
        ({"dev": ["claude/opus"]}, {"reviewer": {"cli": "acme", "model": "m"}}, "reviewer"),
        ({"dev": ["claude/opus"]}, {"default": {"cli": "acme", "model": "m"}}, "reviewer"),
        ({"dev": ["claude/opus"]}, {"qa": {"cli": "acme", "model": "m"}}, "default"),
    ],
)
def test_every_element_that_can_serve_must_keep_the_permissions(chains, fixed, entry):
    content = policy({"x": ["claude/opus"]}, adapters={"acme": dict(ACME)})
    content |= policy(chains) | {"role_model_policy": fixed}
    content["turnout"]["roles"] = {entry: {"permissions": "read"}}
    problem = refusal(content)
    assert "acme/m (line " in problem.message
    assert "permissions: read" in yaml.safe_dump(content).splitlines()[problem.line - 1]
    content["turnout"]["adapters"]["acme"]["permissions"] = {"read": ["--read-only"]}
    assert compiled(content).table.role(entry).permissions == "read"


def settings_for(chains, roles, **settings):
    return policy(chains) | {"turnout": {"roles": roles, **settings}}


def test_an_element_that_never_serves_the_role_need_not():
    chains = {"reviewer": ["claude/opus", "qwen/q"], "default": ["claude/opus", "acme/m"]}
    assert remarks(settings_for(chains, {"reviewer": {"permissions": "read"}}, adapters={"acme": ACME})) == [[], []]


def test_an_error_stops_every_command_before_anything_runs(site):
    site.write_policy(settings_for({"dev": ["acme/m"]}, {"dev": {"permissions": "read"}}, adapters={"acme": ACME}))
    site.install("acme")
    for command in (["validate"], ["compile"], ["run", "dev", "hello"]):
        assert "bernstein.yaml:" in site.run(*command, code=2).stderr
    assert (site.launches(), site.table.exists()) == ([], False)


def test_a_setting_kept_in_part_is_a_warning_until_it_is_accepted(site):
    content = settings_for(None, {"developer": {"permissions": "edit", "args": {"codex": ["--add-dir", "../lib"]}}})
    site.write_policy(content)
    assert "`accept: {codex: [permissions]}`" in site.run("validate", "--strict", code=1).stderr
    assert "warning: " in site.run("compile").stderr
    content["turnout"]["roles"]["developer"]["accept"] = {"codex": ["permissions"]}
    site.write_policy(content)
    assert "codex/gpt-5.2" in site.json("validate", "--strict")["notes"][0]["message"]
    assert "note: " in site.run("compile", "--check").stderr


def test_accepting_never_lifts_an_error():
    roles = {"dev": {"permissions": "read", "accept": {"acme": ["permissions"]}}}
    assert "acme/m" in refusal(settings_for({"dev": ["acme/m"]}, roles, adapters={"acme": ACME})).message


def test_an_adapter_that_run_cannot_start_is_a_warning():
    (warning,), _ = remarks(settings_for({"dev": ["claude/opus", "aider/m"]}, {"dev": {"permissions": "read"}}))
    assert "aider/m" in warning
    assert "cannot be started by `run`" in warning


def test_one_shortfall_in_many_chains_is_said_once():
    chains = {role: ["claude/opus", f"gemini/{role}"] for role in "abc"}
    (warning,), _ = remarks(settings_for(chains, {"default": {"effort": "low"}}))
    assert "gemini (lines " in warning


@pytest.mark.parametrize(
    ("roles", "said"),
    [
        ({"reveiwer": {"permissions": "read"}}, 'Did you mean "reviewer"'),
        ({"Default": {"permissions": "read"}}, 'Did you mean "default"'),
        ({"developer": {"args": {"claud": ["--x"]}}}, 'Did you mean "claude"'),
        ({"security": {"permissions": "read"}}, None),
        ({"reviewer": None, "reviewer2": {"permissions": "read"}}, None),
        ({"default": {"args": {"qwen": ["--x"]}}}, None),
    ],
)
def test_a_name_that_looks_like_a_typo_is_a_warning(roles, said):
    found, noted = remarks(EXAMPLE_POLICY + yaml.safe_dump({"turnout": {"roles": roles}}))
    assert ([said in each for each in found], noted) == ([True] * bool(said), [])


@pytest.mark.parametrize(
    ("addition", "is_stray"),
    [
        ("roles:\n  reviewer: {permissions: read}\n", True),
        ("reviewer: {permissions: read}\n", True),
        ("roles:\n  admin: {permissions: [users]}\n", False),
        ("careful: &careful {permissions: read}\nturnout: {roles: {reviewer: {<<: *careful}}}\n", False),
    ],
)
def test_permissions_left_at_the_top_level_are_a_warning(addition, is_stray):
    assert ["top level" in each for each in remarks(EXAMPLE_POLICY + addition)[0]] == [True] * is_stray


def test_settings_that_reach_nobody_are_named():
    (warning,), (note,) = remarks(settings_for(None, {"qa": {"effort": "low"}, "developer": {"args": {"qwen": []}}}))
    assert ("no chain" in warning, '"qwen"' in note) == (True, True)


def test_a_schema_file_is_checked_from_the_projects_folder(site):
    site.write_policy(with_reviewer("output_schema: review.json"))
    for command in ("validate", "compile"):
        assert "bernstein.yaml:23: " in site.run(command, code=2).stderr
    (site.project / "review.json").write_text(json.dumps({"type": "object"}))
    site.run("validate", "--strict", "--config", site.config, cwd=site.home)


@pytest.mark.parametrize(
    ("typed", "effort", "is_noted"),
    [
        *[("low", "low", False), ("' HIGH '", "high", False), ("max", "high", True), ("null", None, False)],
        *[("bogus", None, True), ("3", None, True), ("[a]", None, False), ("!x y, effort: z", None, True)],
    ],
)
def test_any_effort_in_role_model_policy_still_passes_strict(typed, effort, is_noted):
    text = f"{EXAMPLE_POLICY}role_model_policy: {{developer: {{effort: {typed}}}}}\n"
    found, noted = remarks(text)
    assert (compiled(text).table.role("developer").effort, found, bool(noted)) == (effort, [], is_noted)


def test_turnout_roles_wins_over_role_model_policy():
    fixed = {"a": {"effort": "low"}, "b": {"effort": "low"}, "c": None, "default": {"effort": "medium"}}
    content = settings_for(None, {"a": {"effort": "high"}, "b": {"permissions": "read"}}) | {"role_model_policy": fixed}
    table = compiled(content).table
    assert [table.role(name).effort for name in "abcd"] == ["high", "low", None, "medium"]


def test_an_inherited_effort_that_an_element_ignores_is_only_a_note():
    found, noted = remarks(f"{EXAMPLE_POLICY}role_model_policy: {{reviewer: {{effort: high}}}}\n")
    assert (found, noted[0].startswith('p.yaml:20: role "reviewer": gemini/')) == ([], True)


@pytest.mark.parametrize(
    ("cli", "entry", "adapter", "is_noted"),
    [
        ("claude", {"provider": "claude_standard"}, "claude", False),
        ("codex", {"provider": "claude_standard", "cli": "claude"}, "claude", False),
        ("claude", {"provider": "codex_standard"}, "claude", True),
        ("claude", {"provider": "gemnii"}, "claude", True),
        ("claude", {"provider": "OpenAI"}, "codex", False),
        ("claude", {"provider": "acme"}, "acme", False),
        ("auto", {"provider": "gemini_cheap"}, "gemini", False),
        ("auto", {}, None, False),
        (None, {"provider": "my-agent"}, "my-agent", False),
    ],
)
def test_a_provider_is_an_adapter_only_if_it_names_one(cli, entry, adapter, is_noted):
    content = policy(adapters={"acme": ACME}) | {"cli": cli, "role_model_policy": {"qa": entry}}
    found, noted = remarks(content)
    assert compiled(content).table.find("qa").adapter == adapter
    assert (found, any("names no adapter" in each for each in noted)) == ([], is_noted)


def test_roles_with_no_fallback_are_named_and_pass_strict_as_before(site):
    site.write_policy(policy() | {"role_model_policy": {"qa": {"cli": "claude"}, "developer": {"cli": "claude"}}})
    assert 'role "qa" has no fallback' in site.run("validate", "--strict").stderr
    assert site.json("validate")["roles_without_fallback"] == ["qa"]
    chains = {"a": ["claude/opus", "codex/m"], "default": ["claude/opus"]}
    assert compiled(settings_for(chains, {"b": None})).table.roles_without_fallback() == ["b", "default"]


def test_the_drill_that_names_them_needs_no_yaml(site):
    site.python("import sys, turnout.drill.plain; assert not {'yaml', 'jsonschema'} & set(sys.modules)")
