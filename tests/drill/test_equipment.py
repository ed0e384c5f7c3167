"""The drills give an element what a job would. tests/real_agents has each real CLI call the servers."""

import json
import sys

import jsonschema
import pytest

from support import small_agent
from support.mcp_server import TOKEN_HEADER, TOKEN_VARIABLE, HttpServer, StdioServer
from support.site import REPOSITORY, policy

SCHEMA = json.loads((REPOSITORY / "schema/drill.schema.json").read_text())
TOKEN = "only-for-the-server"


def prepare(site, role, flaw="sound", **servers):
    small_agent.install(site, flaw)
    (site.project / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    site.write_policy(policy({"dev": ["claude/opus", "claude/sonnet"]}, roles={"dev": role}))


def doctor(site, *options, code, **env):
    report = site.json("doctor", *options, code=code, env=env)
    jsonschema.validate(report, SCHEMA)
    assert TOKEN not in json.dumps(report)
    return report


def test_a_server_starts_once_as_in_a_job_and_none_of_its_tools_is_called(site):
    docs = StdioServer(site.root / "docs.jsonl")
    with HttpServer(site.root / "web.jsonl") as web:
        servers = {"docs": docs.definition("${DOCS}"), "web": web.definition("${DOCS}")}
        prepare(site, {"permissions": "read", "mcp": ["docs", "web/lookup"]}, **servers)
        report = doctor(site, "--rehearse", code=0, DOCS=TOKEN, ANTHROPIC_API_KEY="the-agents-own")
    assert [each["detail"] for each in report["rehearsals"]] == ["start, read, mcp, refuse, quota"] * 2
    (start,) = docs.starts
    seen = [start["environ"].get(name) for name in ("HOME", TOKEN_VARIABLE, "HTTPS_PROXY", "ANTHROPIC_API_KEY")]
    assert (start["folder"], seen) == (str(site.project), [str(site.home), TOKEN, None, None])
    assert {each[TOKEN_HEADER.lower()] for each in web.requests} == {TOKEN}
    assert (docs.calls, web.calls) == ([], [])
    assert [each for each in (TOKEN, web.url) if each in json.dumps(small_agent.launches(site))] == []


@pytest.mark.parametrize(
    ("flaw", "tool", "step", "words"),
    [
        ("denies_mcp__web__lookup", "lookup", "mcp", "it could not call web/lookup"),
        ("calls_any_tool", "lookup", "refuse", "it could call web/publish, which is not in `mcp`"),
        ("sound", "look-up", "mcp", 'has no tool "look-up"'),
    ],
)
def test_a_tool_that_is_not_as_the_role_says_fails_the_rehearsal(site, flaw, tool, step, words):
    with HttpServer(site.root / "web.jsonl") as web:
        prepare(site, {"permissions": "read", "mcp": [f"web/{tool}"]}, flaw, web=web.definition())
        found = doctor(site, "--rehearse", code=1)["rehearsals"][0]
    assert (found["step"], words in found["detail"], web.calls) == (step, True, []), found


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        ({"command": "no-such-server"}, "No such file"),
        ({"command": "sh", "args": ["-c", "echo Bad token $T >&2; exit 3"], "env": {"T": "${DOCS}"}}, "Bad token"),
        ({"command": "sh", "args": ["-c", "echo Bad token $T >&2; exit 3"], "env": {"T": TOKEN}}, "Bad token"),
    ],
)
def test_a_dead_server_fails_the_rehearsal_only_if_the_role_names_it(site, definition, words):
    prepare(site, {"permissions": "full", "mcp": ["docs"]}, docs=definition)
    found = doctor(site, "--rehearse", code=1, DOCS=TOKEN)["rehearsals"][0]
    assert (found["step"], '"docs"' in found["detail"], words in found["said"]) == ("mcp", True, True), found
    prepare(site, {"permissions": "full"}, docs=definition)
    found = doctor(site, "--rehearse", code=0, DOCS=TOKEN)["rehearsals"][0]
    assert "a job would go on without it" in found["notes"][0]


def test_a_server_that_logs_to_stdout_and_lists_its_tools_in_pages_is_understood(site):
    (server := site.root / "server.py").write_text(
        "import json, sys\n"
        "for asked in map(json.loads, sys.stdin):\n"
        "    page = {'tools': [{'name': 'last'}]} if asked.get('params', {}).get('cursor') else {'nextCursor': 'a'}\n"
        "    if 'id' in asked:\n"
        "        print('Working...\\n[]', flush=True)\n"
        "        print(json.dumps({'id': asked['id'], 'result': page | {'capabilities': {'tools': {}}}}), flush=True)\n"
    )
    prepare(
        site, {"permissions": "read", "mcp": ["docs/last"]}, docs={"command": sys.executable, "args": [str(server)]}
    )
    assert "mcp" in doctor(site, "--rehearse", code=0)["rehearsals"][0]["detail"]


def test_a_servers_missing_key_is_noted_by_a_rehearsal_and_fails_a_live_drill(site):
    docs = StdioServer(site.root / "docs.jsonl")
    prepare(site, {"permissions": "read", "mcp": ["docs"]}, docs=docs.definition("${DOCS}"))
    found = doctor(site, "--rehearse", code=0)["rehearsals"][0]
    assert ("mcp" in found["detail"], "DOCS, which is not set" in found["notes"][0]) == (False, True)
    row = doctor(site, "--live", code=1)["elements"][0]
    assert (row["cause"], "DOCS, which is not set" in str(row["notes"]), docs.starts) == ("launch_failed", True, [])


def test_a_live_drill_gives_the_real_servers_and_folders(site):
    (library := site.root / "library").mkdir()
    docs = StdioServer(site.root / "docs.jsonl")
    (site.project / ".mcp.json").write_text(json.dumps({"mcpServers": {"docs": docs.definition("${DOCS}")}}))
    site.install("claude", script="cat ticket.txt")
    site.write_policy(policy({"dev": ["claude/opus"]}, roles={"dev": {"mcp": ["docs"], "dirs": ["../library"]}}))
    doctor(site, "--live", code=0, DOCS=TOKEN)
    assert {(each["folder"], each["environ"][TOKEN_VARIABLE]) for each in docs.starts} == {(str(site.project), TOKEN)}
    assert str(library) in (site.root / "claude.args").read_text()


def test_every_drill_says_when_a_job_would_pass_an_element_over(site):
    def write_role(**more):
        role = {"deny": [".env"], **more}
        site.write_policy(
            policy({"dev": ["own/m"], "qa": ["own/m"]}, adapters={"own": {"args": []}}, roles={"dev": role})
        )

    site.install("own")
    write_role()
    fix = "add own: [deny] to turnout.roles.dev.accept"
    dev, qa = doctor(site, code=0)["elements"]
    assert ("would pass it over" in dev["notes"][0], fix in dev["notes"][0], qa["notes"]) == (True, True, [])
    for drill in ("--rehearse", "--live"):
        report = doctor(site, drill, code=1)
        assert (report["broken_roles"], fix in report["elements"][0]["fix"]) == (["dev"], True)
    assert site.launches() == ["own"]
    write_role(accept={"own": ["deny"]})
    assert doctor(site, "--rehearse", "--live", code=0)["broken_roles"] == []


def test_a_variable_in_args_is_filled_in_if_it_is_set(site):
    prepare(site, {"args": {"claude": ["--fallback-model", "${SPARE}"]}})
    assert doctor(site, "--rehearse", code=0, SPARE="haiku")["rehearsals"][0]["state"] == "passed"
    assert "haiku" in small_agent.launches(site)[0]["args"]
    assert doctor(site, "--rehearse", code=0)["rehearsals"][0]["state"] == "not_rehearsed"
