"""The rehearsal with the real CLIs. No test here gives them a key or a provider: the rehearsal brings its own."""

import json
import shutil

import pytest

from support.cli_table import CLIS
from support.mock_provider import Say
from support.real_cli import ELEMENTS, IsolatedSite
from support.site import TURNOUT, policy

pytestmark = pytest.mark.agents

ROLES = {
    "developer": {"permissions": "edit", "commands": ["npm test", "git commit", "./check.sh"], "effort": "low"},
    "owner": {"permissions": "full"},
    "reviewer": {"permissions": "read", "instructions": "Review.", "output_schema": {"type": "object"}},
}
EQUIPPED = {"mcp": ["docs", "issue-tracker/publish", "old"], "dirs": ["../library"], "deny": [".env"]}
# The limit is that of a new user namespace, so it holds only for what runs in there.
NO_NAMESPACES = ["unshare", "--map-root-user", "sh", "-c"]
NO_NAMESPACES += ['echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"', "-", *TURNOUT]


@pytest.fixture
def isolated(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        yield site


def wrap(site, cli, script):
    """Puts a script in front of the real CLI, which it knows as $real."""
    site.script(site.bin / cli, f'real="{shutil.which(cli, path=site.env["PATH"])}"\n{script}')


def add_servers(site):
    """And the folder that `EQUIPPED` names."""
    servers = site.stdio_server("docs"), site.http_server("tracker"), site.http_server("old", is_sse=True)
    entries = zip(["docs", "issue-tracker", "old"], (each.definition() for each in servers), strict=True)
    (site.project / ".mcp.json").write_text(json.dumps({"mcpServers": dict(entries)}))
    (site.root / "library").mkdir()
    return servers


def write_role(site, cli, role=None, **settings):
    site.write_policy(policy({"dev": [ELEMENTS[cli]]}, roles={"dev": role or {}}, **settings))


@pytest.mark.parametrize("cli", CLIS)
def test_every_level_passes(isolated, cli):
    servers = add_servers(isolated)
    roles = ROLES | {"developer": ROLES["developer"] | EQUIPPED, "unset": {"mcp": ["issue-tracker"]}}
    isolated.write_policy(policy({role: [ELEMENTS[cli]] for role in roles}, roles=roles))
    found = isolated.rehearse()
    assert [each for each in found if each["state"] != "passed" or not each["version"]] == []
    assert [each["permissions"] for each in found] == ["edit", "full", "read", None]
    assert [", mcp, " in each["detail"] for each in found] == [True, True, False, True]
    assert ([each.calls for each in servers], len(servers[0].starts)) == ([[], [], []], 1)
    assert not list((isolated.root / "library").iterdir())


@pytest.mark.parametrize("cli", ["claude", "codex"])
def test_a_flag_that_is_rejected_fails_at_the_start(isolated, cli):
    write_role(isolated, cli, {"args": {cli: ["--dropped-last-week"]}})
    (found,) = isolated.rehearse()
    assert (found["step"], "--dropped-last-week" in found["said"]) == ("start", True)


def test_a_cli_that_ignores_read_fails(isolated):
    swap = '[ "$each" = read-only ] && each=workspace-write'
    wrap(isolated, "codex", f'for each do shift; {swap}; set -- "$@" "$each"; done; exec "$real" "$@"')
    write_role(isolated, "codex", {"permissions": "read"})
    assert [(each["step"], each["detail"]) for each in isolated.rehearse()] == [("refuse", "it could write a file")]


def test_a_sandbox_that_cannot_start_fails_the_rehearsal_and_the_live_drill(isolated):
    write_role(isolated, "codex")
    (found,) = isolated.rehearse(program=NO_NAMESPACES)
    assert (found["step"], "bwrap" in found["said"]) == ("read", True), found
    reading = [CLIS["codex"].read("ticket.txt"), Say("OK")]
    isolated.serve("codex", reading * 2)
    assert not isolated.json("doctor", "--live", code=None, program=NO_NAMESPACES)["ok"]
    isolated.serve("codex", reading)
    assert isolated.json("doctor", "--live", code=None)["ok"]


def test_without_loopback_it_says_so(isolated):
    write_role(isolated, "codex")
    result = isolated.run("doctor", "--rehearse", program=["unshare", "--map-root-user", "--net", *TURNOUT], code=2)
    assert "needs 127.0.0.1" in result.stderr


def test_another_endpoint_in_args_is_never_asked(isolated):
    real = isolated.mock_provider()
    settings = ["model_provider=own", "model_providers.own.name=own", "model_providers.own.env_key=OWN_KEY"]
    settings.append(f'model_providers.own.base_url="{real.url}/v1"')
    adapter = {"args": [word for each in settings for word in ("-c", each)], "env": {"OWN_KEY": "${REAL_KEY}"}}
    write_role(isolated, "codex", adapters={"codex": adapter})
    assert [each["state"] for each in isolated.rehearse(env={"REAL_KEY": "fake-key-of-the-user"})] == ["passed"]
    assert real.requests == []


@pytest.mark.parametrize(
    "name", ["codex/gpt-5.6-sol", "opencode/openai/gpt-5.5", "opencode/google/gemini-2.5-pro", "copilot/gpt-5.5"]
)
def test_a_model_that_is_offered_its_tools_in_another_way_passes(isolated, name):
    add_servers(isolated)
    role = ROLES["developer"] | {"mcp": ["issue-tracker/publish"]}
    isolated.write_policy(policy({"developer": [name]}, roles={"developer": role}))
    assert [each for each in isolated.rehearse() if each["state"] != "passed"] == []
