import json

import pytest

from support.site import EXAMPLE_POLICY, policy
from turnout import PolicyError
from turnout.policy.compiler import compile_policy

CHAIN = "provider_availability:\n  roles:\n    dev:\n      chain:\n        - {adapter: a, model: m}\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 10))


def problems(text):
    with pytest.raises(PolicyError) as caught:
        compile_policy(text if isinstance(text, bytes) else text.encode(), "bernstein.yaml")
    return caught.value.problems


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (CHAIN.replace("availability", "availabilty"), 1, 'Did you mean "provider_availability"'),
        (CHAIN.replace("roles", "role"), 2, 'Did you mean "roles"'),
        (CHAIN + "      conformance_flor: basic\n", 6, 'Did you mean "conformance_floor"'),
        (CHAIN + "    dev:\n      chain: [{adapter: b, model: m}]\n", 6, "defined twice (first on line 3)"),
        (CHAIN + "        - {adapter: ' a', model: m}\n", 6, "duplicate of position 0"),
        (CHAIN.replace("model: m", "model: null"), 5, "model is empty"),
        (CHAIN.replace("model: m", "model: 5.10"), 5, 'Put it in quotes: "5.10"'),
        (CHAIN.replace("model: m", "model: ' '"), 5, "is blank"),
        (CHAIN.replace("dev", "on"), 3, 'Put it in quotes: "on"'),
        (CHAIN.replace("dev", "no"), 3, 'Put it in quotes: "no"'),
        (CHAIN.replace("m}", "m, conformance: Expert}"), 5, 'Did you mean "expert"'),
        (
            CHAIN + "      conformance_floor: advanced\n",
            5,
            'declares no conformance, so it is "basic", below the floor',
        ),
        (CHAIN + "  probe_ttl_minutes: 0\n", 6, "at least 1"),
        (CHAIN + "  probes_enabled: 'false'\n", 6, "no quotes"),
        (CHAIN.replace("    dev", "\tdev"), 3, "has a tab"),
        (f"```yaml\n{CHAIN}```\n", 1, "Markdown fence"),
        (CHAIN.replace("model: m", "model: opus[1m]"), 5, "Put quotes around"),
        (CHAIN + "---\nother: 1\n", 7, "second YAML document"),
        (CHAIN.encode() + b"# caf\xe9\n", 6, "UTF-8"),
        (CHAIN + "".join(f"        - {{adapter: a, model: m{n}}}\n" for n in range(12)), 4, "limit of 12"),
        (CHAIN + "turnout: {adapters: {a: {extends: claud}}}\n", 6, 'Did you mean "claude"'),
        (CHAIN + "turnout: {adapters: {a: {extends: b}, b: {extends: a}}}\n", 6, "extends itself"),
        (CHAIN + "turnout: {adapters: {a: {failures: [{match: '(', class: auth}]}}}\n", 6, "not a regular expression"),
        (CHAIN + "turnout: {adapters: {a: {probe: {kind: command}}}}\n", 6, 'has no "argv"'),
        (BOMB, 6, "aliases expand"),
        ("a: " + "[" * 5000 + "]" * 5000, 1, "Flatten"),
        ("- " * 5000 + "a", 1, "Flatten"),
        ("#" * (2 * 1024 * 1024 + 1), None, "2 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_mistake_is_named_with_its_line_and_fix(text, line, words):
    problem = problems(text)[0]
    assert words in str(problem)
    assert (problem.file, problem.line, bool(problem.fix)) == ("bernstein.yaml", line, True)


@pytest.mark.parametrize(
    "settings",
    [
        "{state: {url: 'redis://:hunter2pass@cache/0'}}",
        "{adapters: {a: {env: {ANTHROPIC_API_KEY: hunter2pass}}}}",
        "{adapters: {a: {args: [--api-key, hunter2pass]}}}",
        "{adapters: {a: {args: ['--api-key hunter2pass']}}}",
        "{state: {url: 'redis://hunter2pass@host/0'}}",
        "{notify: [env, PAGER_TOKEN=hunter2pass, ./page.sh]}",
        "{notify: [curl, -u, 'bot:hunter2pass']}",
        "{notify: [sh, -c, 'curl -s --user bot:hunter2pass https://example.com']}",
        "{notify: [curl, -H, 'Authorization: Token hunter2pass']}",
        "{notify: [curl, 'https://example.com/?access_token=hunter2pass']}",
        "{notify: [curl, 'https://hooks.slack.com/services/T0/B0/hunter2pass']}",
    ],
)
def test_a_literal_secret_is_refused_and_not_repeated(settings):
    (problem,) = problems(f"{CHAIN}turnout: {settings}\n")
    assert "literal password or key" in problem.message
    assert "hunter2pass" not in str(problem)


def test_a_key_is_not_repeated_in_another_error():
    found = problems(CHAIN + "turnout: {adapters: {a: {env: {MY_KEY=sk-ant-hunter2pass-hunter2pass}}}}")
    assert "hunter2pass" not in str(found)


@pytest.mark.parametrize(
    "argv",
    [
        ["python", "-u", "page.py", "--max-tokens=100", "--user", "bot", "--token-file", "token.txt"],
        ["docker", "run", "--user", "1000:1000", "pager"],
        ["sh", "-c", 'curl -u bot:$PASSWORD -H "Authorization: Token $PAGER_TOKEN" --token "$TOKEN" host'],
    ],
)
def test_what_only_names_a_secret_is_accepted(argv):
    table = compile_policy(f"{CHAIN}turnout: {{notify: {json.dumps(argv)}}}".encode(), "policy").table
    assert table.settings.notify == argv


def test_too_many_rows_are_refused_before_they_are_expanded(site):
    site.write_policy(policy({f"r{n}": [f"a/{m}" for m in range(12)] for n in range(65)}))
    assert "limit of 262,144" in site.run("compile", code=2).stderr


def test_every_problem_shows_at_once_and_the_old_table_stays(site):
    site.write_policy(EXAMPLE_POLICY)
    site.run("compile")
    before = site.table.read_bytes()
    site.write_policy(EXAMPLE_POLICY.replace("opus", "4.10").replace("minutes", "minuts").replace("gemini,", "null,"))
    result = site.json("compile", code=2)
    assert [each["line"] for each in result["errors"]] == [2, 8, 13]
    assert site.table.read_bytes() == before


@pytest.mark.parametrize("command", ["validate", "compile", "route x", "doctor", "status", "whatif", "run x y"])
def test_each_command_reports_a_missing_or_broken_policy_as_json(site, command):
    assert "turnout init" in site.json(*command.split(), code=2)["error"]
    site.write_policy("a: [")
    result = site.json(*command.split(), code=2)
    assert result["ok"] is False
    assert "bernstein.yaml:" in result["error"]


def test_a_usage_error_is_json_too(ready):
    assert "is not a duration" in ready.json("hold", "claude", "--for", "soon", "--reason", "x", code=2)["error"]
    assert 'Did you mean "route"' in ready.json("rout", code=2)["error"]


def test_anchors_merges_and_other_tools_keys_are_ordinary():
    written = """\
goal: !other_tool {a: 1, a: 2}
x-shared: &shared {adapter: a, model: other}
provider_availability:
  roles:
    dev: {chain: [{<<: *shared, model: " m "}]}
"""
    assert compile_policy(written.encode(), "a").document == compile_policy(CHAIN.encode(), "b").document


@pytest.mark.parametrize(
    ("chain", "words"),
    [
        (["claude/opus"], "chain of one"),
        (["claude/opus", "team/opus"], 'rests on one adapter, "claude"'),
        (["claude/a", "codex/b", "gemini/c", "qwen/d"], "longer than 3"),
        (["claude/opus", "codx/gpt"], 'Did you mean "codex"'),
    ],
)
def test_a_weak_chain_warns_and_fails_strict(site, chain, words):
    site.write_policy(policy({"dev": chain}, adapters={"team": {"extends": "claude"}}))
    assert words in site.run("validate").stderr
    assert len(site.json("validate", "--strict", code=1)["warnings"]) == 1


@pytest.mark.parametrize(
    ("addition", "words"),
    [
        ("qa:\n  chain: [{adapter: claude, model: opus}]\n", "looks like a role"),
        ("turnout: {adapters: {cluade: {args: [--verbose]}}}\n", 'Did you mean "claude"'),
    ],
)
def test_what_is_written_and_has_no_effect_warns(site, addition, words):
    site.write_policy(EXAMPLE_POLICY + addition)
    assert words in site.run("validate", "--strict", code=1).stderr


def test_a_role_made_from_a_top_level_anchor_is_no_stray(site):
    role = json.dumps(policy()["provider_availability"]["roles"]["developer"])
    site.write_policy(f"base: &base {role}\nprovider_availability: {{roles: {{dev: {{<<: *base}}}}}}")
    assert site.json("validate", "--strict")["warnings"] == []
