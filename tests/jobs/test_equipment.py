"""What each element of a job is given, and which are passed over because they could not keep it."""

import json
import shlex
import socket
import ssl

import pytest

from support.mcp_server import TOKEN_HEADER, TOKEN_VARIABLE, HttpServer, StdioServer, answering
from support.site import OPENSSL, QUOTA, policy
from support.streams import DONE, INIT, echoes, says
from turnout.agents import equip
from turnout.agents.adapters import Adapters
from turnout.bernstein.task import task_for
from turnout.table.settings import Role

HOOK = {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "./guard.sh"}]}]}}
FORMATTER = {"hooks": {"PostToolUse": HOOK["hooks"]["PreToolUse"]}}
TOKEN = "t0k3n-9f8e7d6c5b4a"


def with_role(site, chain=("claude/opus", "codex/gpt"), **role):
    adapters = {"acme": {"args": []}, "second": {"extends": "claude", "env": {"CLAUDE_CONFIG_DIR": "~/second"}}}
    used = {name: each for name, each in adapters.items() if any(element.startswith(name) for element in chain)}
    site.write_policy(policy({"developer": list(chain)}, adapters=used, roles={"developer": role}))


def write(file, content):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(content))


def define(site, **servers):
    write(site.project / ".mcp.json", {"mcpServers": servers})


def causes(site):
    return [each.get("cause") for each in site.receipts()[-1]["probe_results"]]


@pytest.fixture
def spent(ready):
    """Claude has no quota left."""
    ready.install_failing("claude", QUOTA)
    return ready


@pytest.mark.parametrize(
    ("settings", "args", "setting"), [(HOOK, [], "hooks"), ({}, ["--disallowedTools", "WebFetch"], "tools")]
)
def test_a_limit_that_binds_only_the_primary_keeps_the_job_off_the_fallback_until_accepted(
    spent, settings, args, setting
):
    write(spent.project / ".claude/settings.json", settings)
    with_role(spent, permissions="full", args={"claude": args})
    (warning,) = spent.json("validate", "--strict", code=1)["warnings"]
    assert "jobs pass over codex/gpt" in warning["message"]
    assert f"accept: {{codex: [{setting}]}}" in warning["fix"]
    result = spent.json("run", "developer", "hello", code=75)
    assert f"codex: [{setting}]" in result["error"]
    assert (spent.launches(), causes(spent)) == (["claude"], ["quota_exhausted", "unfit"])
    spent.run("audit", "verify")
    assert [each["adapter"] for each in spent.json("audit", "outages")["outages"]] == ["claude"]

    with_role(spent, permissions="full", args={"claude": args}, accept={"codex": [setting]})
    spent.run("validate", "--strict")
    spent.run("run", "developer", "hello")
    assert spent.launches() == ["claude", "codex"]


def test_a_job_in_a_subfolder_is_denied_the_file_beside_the_primarys_settings(ready):
    write(ready.project / ".claude/settings.json", {"permissions": {"deny": ["Read(./.env)", "Read(./conf/key)"]}})
    (package := ready.project / "package").mkdir()
    elements = [(Adapters({})[name], "m") for name in ("claude", "codex")]
    outfit = equip.equip(Role("full"), elements, equip.Place(ready.project, package, ready.env))
    names = [".env", "conf/key", "package/.env", "package/conf/key"]
    denials = outfit.equipment["codex"].denials
    assert [each for each in (*names, "conf/other") if denials.hides(str(ready.project / each))] == names


def test_broken_settings_do_not_stop_a_primary_that_has_servers(ready):
    define(ready, docs={"command": "docs"})
    (ready.project / ".claude").mkdir()
    (ready.project / ".claude/settings.json").write_text('{"permissions":')
    with_role(ready, permissions="full")
    ready.run("run", "developer", "hello")
    assert ready.launches() == ["claude"]


def test_a_hook_that_cannot_block_costs_no_fallback(spent):
    write(spent.project / ".claude/settings.json", FORMATTER)
    spent.run("validate", "--strict")
    spent.run("run", "developer", "hello")


@pytest.mark.parametrize(("where", "fallback"), [("project", "second"), ("home", None)])
def test_a_second_account_is_fit_if_the_same_hook_binds_it(ready, where, fallback):
    write(getattr(ready, where) / ".claude/settings.json", HOOK)
    with_role(ready, ["claude/opus", "codex/gpt", "second/opus"], permissions="full")
    ready.run("hold", "claude", "--for", "1h", "--reason", "a test")
    result = ready.json("run", "developer", "hello", code=0 if fallback else 75)
    assert [each["adapter"] for each in result["attempts"]] == ([fallback] if fallback else [])


@pytest.mark.parametrize(("prompt", "code"), [("/security-review", 75), ("/tmp is full", 0), ("/fix 42", 0)])
def test_a_command_that_only_the_primary_knows_stays_there(spent, prompt, code):
    (spent.project / ".claude/commands").mkdir(parents=True)
    (spent.project / ".claude/commands/fix.md").write_text("Fix issue $ARGUMENTS")
    spent.run("run", "developer", prompt, code=code)
    assert causes(spent) == ["quota_exhausted", "unfit" if code else None]
    assert prompt not in spent.segment().read_text()


def test_a_server_whose_login_is_in_the_primary_keeps_the_job_there(spent):
    define(spent, tracker={"type": "http", "url": "https://tracker.invalid/mcp", "oauth": {"clientId": "x"}})
    with_role(spent, permissions="edit", mcp=["tracker"])
    assert '"tracker", which logs in through OAuth' in spent.run("validate").stderr
    spent.run("run", "developer", "hello", code=75)
    with_role(spent, permissions="edit")
    spent.run("run", "developer", "hello")
    assert spent.launches() == ["claude", "codex"]


@pytest.mark.parametrize("role", [{"deny": [".env"]}, {"dirs": [".."]}, {"mcp": ["docs"]}])
def test_an_unknown_program_gets_no_job_that_it_could_not_be_held_to(ready, role):
    define(ready, docs={"command": "docs"})
    ready.install("acme")
    with_role(ready, ["acme/m"], **role)
    assert "No element can do this job" in ready.run("run", "developer", "hello", code=2).stderr
    assert (ready.launches(), ready.receipts()) == ([], [])
    with_role(ready, ["acme/m"], **role, accept={"acme": list(role)})
    ready.run("run", "developer", "hello")


@pytest.mark.parametrize(
    ("role", "words"),
    [
        ({"mcp": ["dcos/search"]}, 'Did you mean "docs"?'),
        ({"mcp": ["empty"]}, "no `command` and no `url`"),
        ({"dirs": ["../shared"]}, "is no folder"),
        ({"deny": ["Read(./.env)"]}, "Write only the path"),
        ({"deny": ["${HOME}/.ssh"]}, "may start with ~/"),
        ({"deny": ".env"}, "Write ["),
        ({"args": {"claude": ["--key=${PAID_KEY}"]}}, "would put PAID_KEY on a command line"),
    ],
)
def test_a_role_that_names_what_is_not_there_is_an_error(ready, role, words):
    define(ready, docs={"command": "docs"}, empty={})
    with_role(ready, **role)
    (error,) = ready.json("validate", code=2)["errors"]
    assert error["line"]
    assert words in error["message"] + error["fix"]
    assert words in ready.run("run", "developer", "hello", code=2).stderr
    assert not ready.launches()


def test_a_broken_mcp_json_stops_only_a_role_that_needs_it(ready):
    (ready.project / ".mcp.json").write_text('{"mcpServers": ')
    with_role(ready, permissions="full")
    ready.run("run", "developer", "hello")
    with_role(ready, mcp=["docs"])
    assert "not valid JSON" in ready.run("run", "developer", "hello", code=2).stderr


@pytest.mark.parametrize(
    ("role", "advice"),
    [
        ({"permissions": "edit"}, "turnout.roles.developer.mcp to [docs]"),
        ({"permissions": "edit", "mcp": []}, None),
        ({"permissions": "full"}, None),
    ],
)
def test_a_job_says_first_how_to_turn_on_a_server_that_it_leaves_off(ready, role, advice):
    (ready.project / ".mcp.json").write_bytes(b'\xef\xbb\xbf{"mcpServers":\r\n {"docs": {"command": "docs"},}} // ours')
    with_role(ready, **role)
    said = ready.run("run", "developer", "hello").stderr
    assert advice in said.splitlines()[0] if advice else "MCP" not in said


def test_a_variable_in_a_roles_args_is_filled_in_but_prose_is_left_alone(ready):
    with_role(ready, args={"claude": ["--max-turns=${TURNS}", "--append-system-prompt", "Write ${NAME} so"]})
    ready.run("run", "developer", "hello", env={"TURNS": "7"})
    assert "--max-turns=7 --append-system-prompt Write ${NAME} so" in (ready.root / "claude.args").read_text()
    assert "needs the environment variable TURNS" in ready.run("run", "developer", "hello").stderr


def test_a_role_with_no_permissions_of_its_own_keeps_what_default_denies(site):
    roles = {"default": {"deny": [".env"]}, "a": {"deny": ["keys"]}, "b": {"permissions": "full"}}
    site.write_policy(policy({"default": ["claude/opus"]}, roles=roles))
    table = site.router().table
    assert [list(table.role(name).deny) for name in "abc"] == [[".env", "keys"], [], [".env"]]


def test_bernstein_passes_on_the_variables_of_a_roles_servers(ready):
    define(ready, docs={"command": "docs", "env": {"A": "${DOCS_TOKEN}"}}, other={"command": "${OTHER_TOKEN}"})
    with_role(ready, mcp=["docs"])
    environ = ready.env | {"DOCS_TOKEN": "1", "OTHER_TOKEN": "2"}
    assert task_for("developer-1a2b3c4d", "t", environ).variables.keys() & {"DOCS_TOKEN", "OTHER_TOKEN"} == {
        "DOCS_TOKEN"
    }


def test_init_lists_the_servers_that_it_finds_in_a_comment(site):
    define(site, docs={"command": "docs"})
    write(site.home / ".claude.json", {"mcpServers": {"tracker": {"command": "tracker"}}})
    site.run("init")
    assert site.router().table.role("developer").mcp is None
    site.config.write_text(site.config.read_text().replace("# mcp:", "mcp:"))
    site.run("validate")
    assert site.router().table.role("developer").mcp == ["docs", "tracker"]


class TestTryingAServerFirst:
    """For a CLI that would not say that a server is dead."""

    @pytest.fixture(autouse=True)
    def _gemini(self, ready):
        ready.install("gemini")
        with_role(ready, ["gemini/pro"], permissions="full", mcp=["docs"])

    def failure(self, site, **options):
        (attempt,) = site.json("run", "developer", "hello", code=75, **options)["attempts"]
        assert (attempt["class"], site.launches()) == ("launch_failed", [])
        assert site.json("route", "developer")["adapter"] == "gemini"
        return attempt["message"]

    def test_a_slow_one_passes_with_its_variables_and_no_secret_is_stored(self, ready):
        docs = StdioServer(ready.root / "docs.jsonl", delay=1)
        define(ready, docs=docs.definition("${SECRET}-${UNSET:-x}"))
        ready.install("gemini", script="echo $SECRET")
        ready.run("run", "developer", "hello", env={"SECRET": TOKEN})
        assert docs.starts[0]["environ"][TOKEN_VARIABLE] == f"{TOKEN}-x"
        assert TOKEN.encode() not in ready.stored_bytes() + (ready.root / "gemini.args").read_bytes()

    @pytest.mark.parametrize("is_relative", [True, False])
    def test_one_starts_in_the_jobs_subfolder_unless_its_command_is_only_above(self, ready, is_relative):
        docs = StdioServer(ready.root / "docs.jsonl")
        program = ready.script(ready.project / "serve", f"exec {shlex.join(docs.argv)}")
        define(ready, docs={"command": "./serve" if is_relative else program})
        ready.git("init")
        (package := ready.project / "package").mkdir()
        ready.run("run", "developer", "hello", "--config", ready.config, cwd=package)
        assert docs.starts[0]["folder"] == str(ready.project if is_relative else package)

    @pytest.mark.parametrize("is_sse", [False, True])
    def test_an_address_is_asked_with_its_headers(self, ready, is_sse):
        with HttpServer(ready.root / "docs.jsonl", is_sse=is_sse) as docs:
            define(ready, docs=docs.definition("${SECRET}"))
            ready.run("run", "developer", "hello", env={"SECRET": TOKEN})
        assert docs.requests[0][TOKEN_HEADER.lower()] == TOKEN

    @pytest.mark.parametrize(
        ("entry", "why"),
        [({"command": "no-such-program"}, "not found"), ({"command": "sh", "args": ["-c", "exit 3"]}, "exited with 3")],
    )
    def test_a_dead_program_fails_the_attempt_and_benches_nobody(self, ready, entry, why):
        define(ready, docs=entry)
        assert why in self.failure(ready)

    def test_so_does_a_dead_address(self, ready):
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            define(ready, docs={"type": "http", "url": f"http://127.0.0.1:{unused.getsockname()[1]}/{TOKEN}"})
            assert self.failure(ready) == 'the MCP server "docs" did not start: Connection refused'

    @pytest.mark.parametrize(("status", "is_dead"), [(401, True), (503, True), (400, False), (406, False)])
    def test_an_address_that_only_dislikes_our_greeting_is_left_to_the_cli(self, ready, status, is_dead):
        with answering(lambda *_: (status, {}, "")) as url:
            define(ready, docs={"type": "http", "url": url})
            if is_dead:
                assert self.failure(ready).endswith(f"HTTP {status}")
            else:
                assert ready.json("run", "developer", "hello")["ok"]

    @pytest.mark.skipif(not OPENSSL, reason="needs openssl to make a certificate")
    def test_an_address_may_have_a_password_and_the_certificate_that_node_is_given(self, ready):
        def respond(_, headers, message):
            answer = json.dumps({"id": message.get("id"), "result": {"protocolVersion": "2025-06-18"}})
            return (200 if headers["Authorization"] == "Basic YTpi" else 401), {}, answer

        cert, key = ready.make_a_certificate()
        (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(cert, key)
        with answering(respond, tls) as url:
            define(ready, docs={"type": "http", "url": url.replace("//", "//a:b@")})
            assert "certificate verify failed" in self.failure(ready)
            assert ready.json("run", "developer", "hello", env={"NODE_EXTRA_CA_CERTS": str(cert)})["ok"]

    def test_one_that_the_role_does_not_name_may_be_dead(self, ready):
        define(ready, docs={"command": "no-such-program", "env": {"A": "${UNSET}"}})
        with_role(ready, ["gemini/pro"], permissions="full")
        ready.run("run", "developer", "hello")

    def test_an_unset_variable_is_named_before_anything_starts(self, ready):
        define(ready, docs={"command": "docs", "env": {"A": "${UNSET}"}})
        assert "environment variable UNSET" in ready.run("run", "developer", "hello", code=2).stderr


@pytest.mark.parametrize(
    ("given", "carried"),
    [
        ({"DATABASE_URL": "test", "AWS_PROFILE": "tests"}, ["AWS_PROFILE", "DATABASE_URL"]),
        ({"CLAUDE_CODE_USE_BEDROCK": "0", "AWS_PROFILE": "tests", "A=b": "c"}, ["AWS_PROFILE"]),
        ({"ANTHROPIC_AUTH_TOKEN": TOKEN, "GATEWAY_KEY": TOKEN}, []),
        ({"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "models", "ANTHROPIC_API_KEY": TOKEN}, []),
        (
            {"OPENAI_API_KEY": TOKEN, "CODEX_HOME": "/x", "https_proxy": "http://x", "PATH": "/x", "NODE_OPTIONS": "x"},
            [],
        ),
    ],
)
def test_a_fallback_has_the_variables_of_the_primarys_settings_that_are_for_commands(ready, given, carried):
    write(ready.project / ".claude/settings.json", {"env": given})
    ready.install_failing("claude", QUOTA)
    ready.install(
        "codex",
        script="; ".join(f'[ "${name}" = "{value}" ] && echo {name}' for name, value in given.items()) + "; echo .",
    )
    assert sorted(ready.run("run", "developer", "hello").stdout.split()) == [".", *carried]


def test_a_secret_in_the_primarys_settings_reaches_its_server_and_no_record_or_brief(ready):
    given = {"ANTHROPIC_AUTH_TOKEN": f"gateway-{TOKEN}", "DOCS_TOKEN": f"docs-{TOKEN[::-1]}"}
    write(ready.home / ".claude/settings.json", {"env": given})
    docs = StdioServer(ready.root / "docs.jsonl")
    define(ready, docs=docs.definition("${DOCS_TOKEN}"))
    with_role(ready, permissions="full", mcp=["docs"])
    ready.install_failing("claude", QUOTA, before=echoes(INIT, says(" ".join(given.values()))))
    ready.run("run", "developer", "hello")
    assert docs.starts[0]["environ"][TOKEN_VARIABLE] == given["DOCS_TOKEN"]
    told = ready.prompt_of("codex")
    assert "[redacted] [redacted]" in told
    (ready.home / ".claude/settings.json").unlink()
    assert not any(each.encode() in ready.stored_bytes() for each in given.values())


@pytest.mark.parametrize("odd", ["a\\u0000b", "a\\ud800b"])
@pytest.mark.parametrize(("tool", "field", "words"), [("Bash", "command", "cat ~{}/*"), ("Write", "file_path", "{}")])
def test_a_denied_call_that_names_no_possible_path_still_gets_its_fix(ready, odd, tool, field, words):
    with_role(ready, ["gemini/pro", "claude/opus"], permissions="edit", deny=[".env"])
    call = {"type": "tool_use", "id": "1", "name": tool, "input": {field: words.format("ODD")}}
    refusal = {"type": "tool_result", "tool_use_id": "1", "is_error": True, "content": "No."}
    events = [INIT, {"type": "assistant", "message": {"content": [call]}}]
    events += [{"type": "system", "subtype": "permission_denied", "tool_use_id": "1"}]
    events += [{"type": "user", "message": {"content": [refusal]}}, says("I may not."), DONE]
    (ready.root / "events").write_text("".join(f"{json.dumps(each)}\n" for each in events).replace("ODD", odd))
    ready.install("claude", script="cat ../events")
    (denied,) = ready.json("run", "developer", "hello", code=1)["attempts"][0]["denied"]
    assert "turnout.roles.developer" in denied["fix"]
