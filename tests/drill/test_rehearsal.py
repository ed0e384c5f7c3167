"""The rehearsal, with a small program in place of a CLI. tests/real_agents does it with the real ones."""

import json
import os
import signal
from xml.etree import ElementTree

import jsonschema
import pytest
from markdown_it import MarkdownIt

from support import small_agent
from support.site import REPOSITORY, is_alive, policy, until

SCHEMA = json.loads((REPOSITORY / "schema/drill.schema.json").read_text())
REHEARSE = ("doctor", "--failover-drill", "--rehearse")
EDIT = {"permissions": "edit", "commands": ["git commit"]}


def prepare(site, role=None, flaw="sound", **adapter):
    small_agent.install(site, flaw)
    settings = {"adapters": {"claude": adapter}} if adapter else {}
    site.write_policy(policy({"dev": ["claude/opus"]}, **settings, **({"roles": {"dev": role}} if role else {})))


def rehearse(site, code=0, **options):
    report = site.json(*REHEARSE, code=code, **options)
    jsonschema.validate(report, SCHEMA)
    return report["rehearsals"]


def test_each_way_of_launching_is_rehearsed_once_and_nothing_is_kept(site):
    small_agent.install(site)
    roles = {"a": EDIT, "b": EDIT | {"check": ["make"]}, "lent": {"permissions": "read"}, "c": {"permissions": "full"}}
    site.write_policy(policy({name: ["claude/opus"] for name in ("a", "b", "default")}, roles=roles))
    (site.project / ".sdd").mkdir()
    assert [(each["roles"], each["permissions"], each["state"], each["detail"]) for each in rehearse(site)] == [
        (["a", "b"], "edit", "passed", "start, read, write, commands, refuse, quota"),
        (["c"], "full", "passed", "start, read, write, commands, quota"),
        (["default"], None, "passed", "start, read, write, quota"),
        (["lent"], "read", "passed", "start, read, refuse, quota"),
    ]
    assert [os.path.exists(each["cwd"]) for each in small_agent.launches(site)] == [False] * 4
    assert site.records() == []
    assert not list(site.state.rglob("state.json"))


@pytest.mark.parametrize(
    ("flaw", "role", "step", "words"),
    [
        ("rejects_a_flag", None, "start", "unknown option '--include-partial-messages'"),
        ("no_sandbox", {"permissions": "read"}, "read", "bwrap: No permissions"),
        ("denies_Write", None, "write", "Write was denied"),
        ("denies_Bash", EDIT, "commands", "could not run `git commit`"),
        ("denies_Bash", {"permissions": "full"}, "commands", "Bash was denied"),
        ("allows_everything", {"permissions": "read"}, "refuse", "could write a file"),
        ("runs_anything", EDIT, "refuse", "does not list"),
        ("writes_anywhere", EDIT, "refuse", "outside the project"),
        ("new_wording", None, "quota", "Something odd"),
    ],
)
def test_a_flaw_fails_the_drill_at_its_step(site, flaw, role, step, words):
    prepare(site, role, flaw)
    report = site.json(*REHEARSE, code=1)
    jsonschema.validate(report, SCHEMA)
    (found,), (row,) = report["rehearsals"], report["elements"]
    assert (found["state"], found["step"], found["version"]) == ("failed", step, "9.8.7")
    assert words in found["detail"] + found["said"]
    assert (report["broken_roles"], row["broken"], row["fix"]) == (["dev"], True, found["fix"])


@pytest.mark.parametrize("format_name", ["text", "markdown", "html", "junit"])
def test_every_format_has_the_version_the_step_the_words_and_a_fix(site, format_name):
    prepare(site, flaw="no_sandbox")
    result = site.run(*REHEARSE, "--format", format_name, code=1)
    assert "claude/opus: failed at read" in result.stderr
    text = (
        MarkdownIt("commonmark").enable("table").render(result.stdout) if format_name == "markdown" else result.stdout
    )
    for expected in ("9.8.7", "failed at read", "bwrap: No permissions", "[redacted]", "sandbox can start"):
        assert expected in text
    assert "\x1b" not in text
    assert ("<b>" in text) == (format_name == "text")
    if format_name == "junit":
        root = ElementTree.fromstring(text)
        assert int(root.get("failures")) == len(list(root.iter("failure")))
        assert int(root.get("tests")) == len(list(root.iter("testcase")))


def test_the_roles_own_programs_never_run(site):
    marker = site.root / "really-ran"
    places = [site.bin / "deploy", site.project / "check.sh", site.root / "tool"]
    for place in places:
        site.script(place, f'echo >"{marker}"')
    # The CLI's own script needs sh, which is among them.
    prepare(site, {"commands": ["deploy now", "./check.sh", str(places[2]), "../tool", "sh x", "echo"]})
    (found,) = rehearse(site)
    assert (found["state"], found["notes"]) == ("passed", ["these commands were not tried: echo"])
    assert not marker.exists()


def test_nothing_real_reaches_the_cli(site, provider):
    env = {"ANTHROPIC_API_KEY": "${WORK_KEY}", "ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_AUTH_TOKEN": "${UNSET}"}
    env |= {"CLAUDE_CONFIG_DIR": str(site.home / "work"), "HOME": str(site.home)}
    args = ["--add-dir", str(site.project), f"--gateway={provider.url}/v1"]
    prepare(site, env=env, args=args, probe={"kind": "model_lookup"})
    real = {
        "WORK_KEY": "real-one",
        "NVM_TOKEN": "real-two",
        "HTTPS_PROXY": provider.url,
        "XDG_DATA_HOME": str(site.home),
    }
    assert [each["state"] for each in rehearse(site, env=real)] == ["passed"]
    given = json.dumps(small_agent.launches(site))
    assert [
        each for each in ("real-one", "real-two", provider.url, str(site.home), str(site.project)) if each in given
    ] == []
    assert provider.requests == []


def test_a_version_managers_shim_still_finds_the_program(site):
    prepare(site)
    (site.home / ".asdf").mkdir()
    (site.bin / "claude").rename(site.home / ".asdf" / "22")
    (site.home / ".tool-versions").write_text("22")
    site.script(site.bin / "claude", 'exec "${ASDF_DATA_DIR:-$HOME/.asdf}/$(cat "$HOME/.tool-versions")" "$@"')
    assert [(each["state"], each["version"]) for each in rehearse(site)] == [("passed", "9.8.7")]


@pytest.mark.parametrize(
    ("name", "adapter", "reason"),
    [
        ("own/m", {"binary": "claude", "args": ["{model}"]}, "does not know how"),
        ("own/m", {"extends": "claude", "binary": "sh", "args": ["claude", "--model", "{model}"]}, "through sh"),
        ("own/m", {"extends": "claude", "args": ["--settings", '{"env": {}}']}, "--settings"),
        ("own/m", {"extends": "claude", "args": ["--anything=bernstein.yaml"]}, "bernstein.yaml"),
        ("own/m", {"extends": "codex", "args": ["-c", "model_provider=azure"]}, "choose a provider"),
        ("own/m", {"extends": "codex", "args": ["--profile", "work"]}, "--profile"),
        ("own/m", {"extends": "qwen", "args": ["--auth-type", "qwen-oauth"]}, "choose a provider"),
        ("own/anthropic/m", {"extends": "opencode", "args": ["--attach", "http://127.0.0.1:9"]}, "--attach"),
        ("own/groq/m", {"extends": "opencode"}, "cannot play"),
    ],
)
def test_what_could_leave_the_mock_provider_is_not_started(site, name, adapter, reason):
    site.install("claude", "codex", "qwen", "opencode")
    site.write_policy(policy({"dev": [name]}, adapters={"own": adapter}))
    (found,) = rehearse(site)
    assert (found["state"], site.launches()) == ("not_rehearsed", [])
    assert reason in found["detail"]


def test_a_program_that_answers_without_the_mock_provider_has_not_passed(ready):
    assert "Rehearsal: 2 not rehearsed." in ready.run(*REHEARSE).stdout


def test_a_wrapper_with_the_usual_arguments_is_rehearsed(site):
    prepare(site, binary="tools/wrapper")
    (site.project / "tools").mkdir()
    site.script(site.project / "tools/wrapper", 'exec claude "$@"')
    assert [each["state"] for each in rehearse(site)] == ["passed"]


def test_a_wrapper_finds_programs_under_home_and_nothing_else_there(site):
    folder = site.home / ".local/bin"
    folder.mkdir(parents=True)
    (site.home / ".keys").write_text("real")
    prepare(site, env={"LAUNCHER": site.script(site.root / "launcher", 'exec "$@"')})
    (site.bin / "claude").rename(folder / "the-real-one")
    site.script(site.bin / "claude", 'exec "$LAUNCHER" ~/.local/bin/the-real-one "$@"')
    env = {"PATH": f"{site.bin}:{folder}"}
    assert [each["state"] for each in rehearse(site, env=env)] == ["passed"]
    assert (folder / "the-real-one").exists()
    site.script(site.bin / "claude", 'cat ~/.keys && exec ~/.local/bin/the-real-one "$@"')
    (found,) = rehearse(site, env=env, code=1)
    assert (found["step"], "If it is a wrapper" in found["fix"]) == ("start", True)


def test_what_the_policys_own_args_ask_for_is_no_failure(site):
    prepare(site, args=["--permission-mode", "plan"])
    assert [(each["state"], each["notes"]) for each in rehearse(site)] == [
        ("passed", ["with these args it cannot write a file"])
    ]
    prepare(site, {"args": {"claude": ["--max-turns", "1"]}})
    assert [each["state"] for each in rehearse(site)] == ["not_rehearsed"]


def test_a_role_with_no_chain_is_rehearsed_and_can_fail_the_drill(site):
    small_agent.install(site)
    site.write_policy(policy({"dev": ["claude/opus"]}) | {"role_model_policy": {"qa": {"cli": "codex"}}})
    report = site.json(*REHEARSE, code=1)
    assert (report["broken_roles"], report["rehearsals"][1]["step"]) == (["qa"], "start")
    assert "Install codex" in report["rehearsals"][1]["fix"]


def test_a_signal_ends_it_and_leaves_nothing(site):
    prepare(site, flaw="hangs")
    process = site.start(*REHEARSE)
    until(lambda: (site.root / "agent.jsonl").exists() and (site.root / "agent.jsonl").read_text().endswith("\n"))
    process.send_signal(signal.SIGTERM)
    stdout, stderr = process.communicate(timeout=60)
    (launch,) = small_agent.launches(site)
    assert (process.returncode, stdout, "failed" in stderr) == (143, "", False)
    assert not is_alive(launch["pid"])
    assert not os.path.exists(launch["cwd"])
