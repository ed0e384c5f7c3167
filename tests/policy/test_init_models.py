"""Which models `init` writes. The stand-ins answer as the real CLIs do in tests/real_agents/test_init.py."""

import json
import shlex

import pytest
import yaml

from support.site import is_alive, until

CODEX = [
    {"slug": "gpt-9-secret", "priority": 0, "visibility": "hide"},
    {"slug": "gpt-8-sol", "priority": 2, "visibility": "list", "upgrade": None},
    {"slug": "gpt-9-sol", "priority": 1, "visibility": "list", "upgrade": None},
    {"slug": "gpt-7", "priority": 3, "visibility": "list", "upgrade": {"model": "gpt-8-sol"}},
    {"slug": "gpt-6", "priority": 4, "upgrade": {"model": "gpt-7", "retirement_at": "2026-01-01T00:00:00Z"}},
]
PERSONAL = '{"security": {"auth": {"selectedType": "oauth-personal"}}}'


def answering(site, name, answers):
    """A stand-in that prints an answer for each pattern of arguments, and "done" for any other."""
    cases = "".join(f"{pattern}) printf '%s\\n' {shlex.quote(said)};;\n" for pattern, said in answers.items())
    site.install(name, script=f'case "$*" in\n{cases}*) echo done;;\nesac')


def write(site, files):
    for name, content in files.items():
        path = site.home / name[2:] if name.startswith("~/") else site.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)


def init(site, files={}, env={}):  # noqa: B006 - never changed
    """The developer's chain, and what `init` said. The policy must be a valid one."""
    write(site, files)
    said = site.run("init", env=env).stderr
    site.run("validate")
    chain = yaml.safe_load(site.config.read_text())["provider_availability"]["roles"]["developer"]["chain"]
    return [f"{each['adapter']}/{each['model']}" for each in chain], said


@pytest.mark.parametrize(
    ("cli", "files", "env", "model"),
    [
        ("claude", {"~/.claude/settings.json": '\ufeff{"model": "sonnet[1m]"}'}, {}, "sonnet[1m]"),
        ("claude", {"~/.claude/settings.json": '{"model": "opus"}'}, {"ANTHROPIC_MODEL": "glm-9"}, "glm-9"),
        ("claude", {".claude/settings.local.json": '{"env": {"ANTHROPIC_MODEL": "mine"}}'}, {}, "mine"),
        ("codex", {"~/.codex/config.toml": '\ufeffmodel = "mine"  # ours\n'}, {}, "mine"),
        ("codex", {"~/.codex/config.toml": 'model = "a"', ".codex/config.toml": 'model = "mine"'}, {}, "mine"),
        ("codex", {"~/.codex/config.toml": 'model = "a"\nprofile = "p"\nprofiles.p.model = "mine"'}, {}, "mine"),
        ("gemini", {"~/.gemini/settings.json": '{"model": {"name": "mine"}, // ours\n}'}, {}, "mine"),
        ("gemini", {"~/.gemini/.env": "GEMINI_MODEL=mine"}, {}, "mine"),
        ("gemini", {".gemini/settings.json": '{"model": {"name": "${M}"}}'}, {"M": "mine"}, "mine"),
        ("qwen", {"~/.qwen/settings.json": '{"model": {"name": "mine"}}'}, {"OPENAI_MODEL": "a"}, "mine"),
        ("qwen", {".qwen/.env": "OPENAI_MODEL=org/mine:7"}, {}, "org/mine:7"),
        ("copilot", {"~/.copilot/settings.json": '{"model": "mine"}'}, {}, "mine"),
        ("copilot", {"~/.copilot/settings.json": '{"model": "a"}'}, {"COPILOT_MODEL": "mine"}, "mine"),
        ("opencode", {"opencode.jsonc": '/* ours */ {"model": "acme/mine",}'}, {}, "acme/mine"),
        (
            "opencode",
            {"~/.local/state/opencode/model.json": '{"recent": [{"providerID": "acme", "modelID": "mine"}]}'},
            {},
            "acme/mine",
        ),
        ("kilo", {"~/.config/kilo/kilo.json": '{"model": "{env:M}"}'}, {"M": "acme/mine"}, "acme/mine"),
        ("pi", {"~/.pi/agent/settings.json": '{"defaultProvider": "acme", "defaultModel": "mine"}'}, {}, "acme/mine"),
    ],
)
def test_the_users_own_model_comes_first(site, cli, files, env, model):
    site.install(cli)
    assert init(site, files, env)[0] == [f"{cli}/{model}"]
    assert f"# from your settings for {cli}" in site.config.read_text()


def test_with_nothing_to_go_on_it_writes_aliases_and_lets_codex_choose(site):
    site.install("codex", "gemini", "copilot")
    assert init(site)[0] == ["codex/default", "gemini/pro", "copilot/auto"]
    site.run("doctor", "--failover-drill")
    assert site.run("run", "developer", "Say hello").stdout == "done\n"
    assert not {"-m", "default"} & set((site.root / "codex.args").read_text().split())


@pytest.mark.parametrize(
    ("configured", "env", "model"),
    [
        ("", {}, "gpt-9-sol"),
        ("gpt-8-sol", {}, "gpt-8-sol"),
        ("gpt-7", {}, "gpt-8-sol"),
        ("gpt-7", {"CODEX_API_KEY": "k"}, "gpt-7"),
        ("gpt-6", {"CODEX_API_KEY": "k"}, "gpt-9-sol"),
        ("gpt-5.2", {}, "gpt-9-sol"),
        ("gpt-5.2", {"CODEX_API_KEY": "k"}, "gpt-5.2"),
        ("gpt-10", {}, "gpt-10"),
        ("llama-3", {}, "llama-3"),
    ],
)
def test_codexs_catalogue_gives_the_default_and_overrules_only_a_retired_model(site, configured, env, model):
    answering(site, "codex", {"debug*": "WARNING: something\n" + json.dumps({"models": CODEX})})
    chain, said = init(site, {"~/.codex/config.toml": f'model = "{configured}"'}, env)
    assert chain == [f"codex/{model}"]
    assert ("your settings name" in said) == (configured not in ("", model))


def test_a_cli_that_hangs_or_floods_is_ended_and_its_cache_is_used(site):
    site.install("codex", script=f"echo $$ >{site.root}/pid; exec sleep 600")
    site.install("claude", script="echo litter >litter; exec yes")
    assert init(site, {"~/.codex/models_cache.json": json.dumps({"models": CODEX})})[0] == [
        "claude/opus",
        "codex/gpt-9-sol",
    ]
    until(lambda: not is_alive(int((site.root / "pid").read_text())))
    assert not (site.project / "litter").exists()


@pytest.mark.parametrize("said", ['{"models": 3}', '{"models": [1, {"slug": "--yolo"}]}', '{"a":' + "[" * 5000])
def test_rubbish_is_no_model(site, said):
    for name in ("codex", "opencode", "pi"):
        answering(site, name, {"*": said})
    chain, remarks = init(site)
    assert chain == ["codex/default"]
    assert ("opencode is left out" in remarks, "pi is left out" in remarks) == (True, True)


@pytest.mark.parametrize("settings", ["{", "[1]", '{"model": 3}', '{"model": "-x\\n"}', '{"model": "$MY_API_KEY"}'])
def test_bad_settings_are_passed_over(site, settings):
    site.install("claude")
    chain, said = init(site, {"~/.claude/settings.json": settings}, {"MY_API_KEY": "sk-1a2b3c4d5e6f7g8h"})
    assert (chain, "settings.json cannot be read" in said) == (["claude/opus"], settings in ("{", "[1]"))


@pytest.mark.parametrize(
    ("files", "env", "is_served"),
    [
        ({"~/.gemini/settings.json": PERSONAL}, {}, False),
        ({"~/.gemini/settings.json": PERSONAL}, {"GEMINI_API_KEY": "not the chosen login"}, False),
        ({"~/.gemini/oauth_creds.json": "{}"}, {}, False),
        ({}, {"GOOGLE_GENAI_USE_GCA": "true"}, False),
        ({"~/.gemini/settings.json": PERSONAL, ".env": "GOOGLE_CLOUD_PROJECT=work"}, {}, True),
        ({"~/.gemini/settings.json": PERSONAL}, {"GOOGLE_CLOUD_PROJECT_ID": "work"}, True),
        ({"~/.gemini/oauth_creds.json": "{}"}, {"GEMINI_API_KEY": "k"}, True),
        ({"~/.gemini/settings.json": PERSONAL.replace("oauth-personal", "vertex-ai")}, {}, True),
    ],
)
def test_gemini_with_only_a_personal_login_is_left_out(site, files, env, is_served):
    site.install("claude", "gemini", "copilot")
    chain, said = init(site, files, env)
    assert ("gemini/pro" in chain, "no longer serves free, Pro or Ultra" in said) == (is_served, not is_served)
    assert (chain[0], chain[-1]) == ("claude/opus", "copilot/auto")


@pytest.mark.parametrize(
    ("cli", "files", "env", "why"),
    [
        ("qwen", {"~/.qwen/settings.json": PERSONAL.replace("oauth-personal", "qwen-oauth")}, {}, "discontinued"),
        ("copilot", {}, {"COPILOT_PROVIDER_BASE_URL": "http://127.0.0.1:9"}, "Set COPILOT_MODEL"),
    ],
)
def test_if_no_cli_can_be_used_it_says_why_and_writes_examples(site, cli, files, env, why):
    site.install(cli)
    chain, said = init(site, files, env)
    assert (chain, why in said, "as examples" in said) == (["claude/opus", "codex/default"], True, True)


def test_a_cli_with_no_login_gives_its_place_to_one_that_has(site):
    answering(site, "claude", {"auth*": '{"loggedIn": false}'})
    answering(site, "codex", {"debug*": json.dumps({"models": CODEX})})
    site.install("gemini", "copilot")
    chain, said = init(site, env={"GEMINI_API_KEY": "k"})
    assert (chain, "claude is left out" in said) == (["codex/gpt-9-sol", "gemini/pro", "copilot/auto"], True)


def listed(name, day, price=10, **more):
    vendor, _, model = name.partition("/")
    entry = {"id": model, "providerID": vendor, "status": "active", "release_date": f"2026-01-{day:02}"}
    entry |= {"cost": {"output": price}, "capabilities": {"toolcall": True, "output": {"text": True}}}
    return f"{name}\n{json.dumps(entry | more, indent=2)}"


GATEWAYS = [listed("opencode/big-free", 9, 0), listed("github-copilot/gpt-9", 9, 0)]
ACME = [
    listed("acme/work-2", 1),
    listed("acme/work-3", 2),
    listed("acme/work-3-fast", 3),
    listed("acme/work-4-mini", 4, 1),
    listed("acme/luxury-4", 5, 100),
    listed("acme/embedding-5", 6, capabilities={}),
    listed("acme/work-5", 7, status="deprecated"),
]


@pytest.mark.parametrize(
    ("cli", "models", "files", "model"),
    [
        ("opencode", GATEWAYS + ACME, {}, "acme/work-3"),
        ("opencode", GATEWAYS, {}, None),
        ("opencode", GATEWAYS, {"~/.local/share/opencode/auth.json": '{"github-copilot": {}}'}, "github-copilot/gpt-9"),
        ("opencode", GATEWAYS, {"opencode.json": '{"model": "opencode/big-free"}'}, "opencode/big-free"),
        ("opencode", ACME, {"opencode.json": '{"model": "acme/work-1"}'}, "acme/work-3"),
        ("opencode", ACME, {"opencode.json": '{"model": "acme/work-2"}'}, "acme/work-2"),
        ("opencode", ACME, {"opencode.json": '{"model": "keyless/m"}'}, "acme/work-3"),
        ("opencode", ACME, {"opencode.json": '{"model": "own/m", "provider": {"own": {}}}'}, "own/m"),
        ("kilo", [listed("kilo/paid", 1)], {}, None),
        ("kilo", [listed("kilo/paid", 1)], {"~/.local/share/kilo/auth.json": '{"kilo": {}}'}, "kilo/paid"),
    ],
)
def test_a_cli_of_many_vendors_gets_one_that_the_user_has(site, cli, models, files, model):
    site.install("claude")
    answering(site, cli, {"models*": "\n".join(models)})
    assert init(site, files)[0] == ["claude/opus", *([f"{cli}/{model}"] if model else [])]


def test_a_small_model_lowers_the_floor_to_its_level(site):
    site.install("claude", "copilot")
    init(site, env={"COPILOT_MODEL": "gpt-9-mini"})
    chain = site.router().table.chains["developer"]
    assert (chain.floor, [each.conformance for each in chain.elements]) == ("basic", ["expert", "basic"])


def test_it_accepts_no_warning_and_shows_each(site):
    site.install("claude", "codex")
    site.write_policy("cli: acme\nmodel: m\nturnout: {adapters: {acme: {binary: acme, permissions: {edit: []}}}}\n")
    _, said = init(site)
    shown = [each["message"] for each in site.json("validate")["warnings"]]
    assert "accept" not in site.config.read_text()
    assert shown
    assert all(message in said for message in shown)
