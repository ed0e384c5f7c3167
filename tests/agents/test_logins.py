"""Which of the inherited keys a CLI is started with, when another element of the chain uses the same variables."""

import json

import pytest

from support.site import policy

KEY, URL = "OPENAI_API_KEY", "OPENAI_BASE_URL"
ALONE, PAIR = {KEY: "inherited"}, {KEY: "inherited", URL: "https://inherited.invalid"}
OWN = f"{KEY}=own\n{URL}=https://own.invalid\n"
SETTINGS = "home/.qwen/settings.json"


def auth(**fields):
    return {SETTINGS: {"security": {"auth": fields}}}


def providers(kind, model="M", **more):
    entry = {"id": model, "envKey": "ITS_KEY", "baseUrl": "https://own.invalid"}
    return {SETTINGS: {"modelProviders": {kind: [entry]}, **more}}


def started(site, chain, files, inherited, **adapter):
    """The arguments and the environment of the chain's first element."""
    cli = chain[0].partition("/")[0]
    for name, content in files.items():
        (site.root / name).parent.mkdir(parents=True, exist_ok=True)
        (site.root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    site.write_policy(policy({"developer": chain}, adapters={cli: {"output": cli, **adapter}}))
    site.install(cli, script=f'/usr/bin/env >"{site.root}/env"; echo done')
    site.run("run", "developer", "hello", env=inherited)
    environ = dict(line.split("=", 1) for line in (site.root / "env").read_text().splitlines())
    return (site.root / f"{cli}.args").read_text().split(), environ


@pytest.mark.parametrize(
    ("files", "inherited", "kind", "kept"),
    [
        ({}, ALONE, None, {}),
        ({"project/.env": f"{KEY}=the-apps\n"}, ALONE, None, {}),
        ({"home/.qwen/.env": OWN}, PAIR, "openai", {}),
        ({"project/.env": OWN}, ALONE, "openai", {}),
        (auth(selectedType="openai", apiKey="own"), ALONE, "openai", {}),
        (auth(selectedType="anthropic"), ALONE, "anthropic", {}),
        (auth(selectedType="qwen-oauth"), ALONE, "qwen-oauth", {}),
        (providers("openai"), PAIR, "openai", {}),
        (providers("mine", providerProtocol={"mine": "gemini"}), ALONE, "gemini", {}),
        (providers("openai", "another", security={"auth": {"selectedType": "openai"}}), ALONE, "openai", {}),
        # In these, the inherited key is the one that the user means.
        ({}, PAIR, "openai", PAIR),
        ({"project/.env": OWN}, PAIR, "openai", PAIR),
        (auth(selectedType="openai", baseUrl="https://own.invalid"), ALONE, "openai", ALONE),
    ],
)
def test_qwen_inherits_a_key_only_if_it_is_meant_for_it(site, files, inherited, kind, kept):
    args, environ = started(site, ["qwen/M", "codex/M"], files, inherited)
    assert (args[args.index("--auth-type") + 1] if "--auth-type" in args else None) == kind
    assert {name: environ[name] for name in PAIR if name in environ} == kept


def test_a_key_in_the_adapters_env_outranks_qwens_own_login(site):
    files = auth(selectedType="qwen-oauth") | {"home/.qwen/.env": OWN}
    given = {KEY: "${SECOND}", URL: "https://second.invalid"}
    args, environ = started(site, ["qwen/M", "codex/M"], files, ALONE | {"SECOND": "second"}, env=given)
    assert (args[-2:], environ[KEY], environ[URL]) == (["--auth-type", "openai"], "second", given[URL])


@pytest.mark.parametrize(
    ("element", "files", "env"),
    [
        ("claude/M", {"home/.claude/settings.json": {"apiKeyHelper": f"echo ${KEY}"}}, {}),
        ("copilot/M", {}, {"COPILOT_PROVIDER_API_KEY_COMMAND": f"printenv {KEY}"}),
        ("pi/mine/M", {"home/.pi/agent/models.json": {"providers": {"mine": {"apiKey": f"${KEY}"}}}}, {}),
    ],
)
def test_a_key_that_a_clis_settings_name_is_its_own(site, element, files, env):
    assert KEY not in started(site, [element, "codex/M"], {}, ALONE)[1]
    assert started(site, [element, "codex/M"], files, ALONE | env)[1][KEY] == "inherited"
