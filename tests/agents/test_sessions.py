"""Resuming a session, with shell scripts in place of the CLIs."""

import json
import sys
import time

import pytest

from turnout.agents.adapters import Adapters
from turnout.agents.cli import PastSession
from turnout.attempt.context import Context
from turnout.attempt.launch import launch
from turnout.table.settings import Role, Settings

HOMES = {
    "claude": ".claude/projects",
    "codex": ".codex/sessions",
    "gemini": ".gemini/tmp",
    "qwen": ".qwen/projects",
    "copilot": ".copilot/session-state",
    "opencode": ".local/share/opencode/opencode.db",
    "kilo": ".local/share/kilo/kilo.db",
    "pi": ".pi/agent/sessions",
}


def resumed(site, cli, past, role=None, **adapter):
    context = Context(site.project, site.project, Settings(), role or Role(), environ=site.env)
    launched = Adapters({cli: {"output": cli, **adapter}})[cli]
    return launch(context, launched, "M", "Go on.", time.monotonic() + 60, past).wait()


def install_codex(site, *events, thread="ID"):
    lines = "\n".join(map(json.dumps, [{"type": "thread.started", "thread_id": thread}, *events]))
    site.install("codex", script=f"cat <<'END'\n{lines}\nEND\nexit {int(events[-1]['type'] == 'turn.failed')}")


SAID = {"type": "item.completed", "item": {"id": "1", "type": "agent_message", "text": "Done."}}
COMPLETED = {"type": "turn.completed"}


def failure(message):
    return {"type": "turn.failed", "error": {"message": message}}


@pytest.mark.parametrize(
    ("cli", "ending"),
    [
        ("claude", "--resume ID --allow-account-switch"),
        ("codex", "--sandbox workspace-write --skip-git-repo-check --json --cd PROJECT resume ID -"),
        ("gemini", "--resume ID"),
        ("qwen", "--resume ID"),
        ("copilot", "--output-format json --resume=ID"),
        ("opencode", "--dir PROJECT --session ID"),
        ("kilo", "--dir PROJECT --session ID"),
    ],
)
def test_the_command_line(site, cli, ending):
    site.install(cli)
    resumed(site, cli, PastSession("ID", str(site.home / HOMES[cli])))
    assert (site.root / f"{cli}.args").read_text().strip().endswith(ending.replace("PROJECT", str(site.project)))


@pytest.mark.parametrize(
    ("cli", "args", "resumes"),
    [
        *((cli, "", True) for cli in HOMES),
        ("claude", "--max-turns 3", True),
        ("claude", "--no-session-persistence", False),
        ("claude", "--continue", False),
        ("claude", "--output-format text", False),
        ("codex", "-c model_reasoning_effort=low -s read-only", True),
        ("codex", "--ephemeral", False),
        ("codex", "resume --last", False),
        ("gemini", "--session-id=x", False),
        ("qwen", "--chat-recording=false", False),
        ("opencode", "--attach x", False),
        ("acme", "", False),
    ],
)
def test_who_can_resume(cli, args, resumes):
    adapters = Adapters({"own": {"extends": cli, "output": cli, "args": args.split()}})
    assert adapters["own"].resumes(adapters[cli]) == adapters[cli].resumes(adapters["own"]) == resumes
    assert not adapters["own"].resumes(adapters["qwen" if cli == "claude" else "claude"])


def test_only_the_sessions_file_goes_to_another_account_and_stays_private(site):
    old, name = site.root / "old", "2026/01/02/rollout-2026-01-02T03-04-05-ID.jsonl"
    for each in (f"sessions/{name}", f"sessions/{name.replace('ID', 'other')}", "auth.json"):
        (old / each).parent.mkdir(parents=True, exist_ok=True)
        (old / each).write_text(each)
    install_codex(site, SAID, COMPLETED)
    home = site.home / HOMES["codex"]
    assert resumed(site, "codex", PastSession("ID", str(old / "sessions"))).session == ("ID", str(home))
    assert [each for each in home.parent.rglob("*") if each.is_file()] == [home / name]
    assert ((home / name).read_text(), (home / name).stat().st_mode & 0o777) == (f"sessions/{name}", 0o600)


@pytest.mark.parametrize("cli", HOMES)
@pytest.mark.parametrize("session", ["ID", "--yolo", "../x"])
def test_nothing_starts_for_a_session_that_is_not_there(site, cli, session):
    site.install(cli)
    ending = resumed(site, cli, PastSession(session, str(site.root / "gone")))
    assert (bool(ending.lost_session), ending.verdict.private, site.launches()) == (True, True, [])


@pytest.mark.parametrize(
    ("events", "thread", "is_lost"),
    [
        ([SAID, COMPLETED], "ID", False),
        ([SAID, COMPLETED], "new", True),
        ([failure('{"error": {"code": "invalid_encrypted_content"}}')], "ID", True),
        ([failure("unexpected status 404 Not Found: Item with id 'rs_1' not found.")], "ID", True),
        ([failure("Codex ran out of room in the model's context window.")], "ID", True),
        ([SAID, failure("Codex ran out of room in the model's context window.")], "ID", False),
        ([failure("unexpected status 401 Unauthorized")], "ID", False),
        ([failure("unexpected status 503 Service Unavailable")], "ID", False),
    ],
)
def test_a_rejected_session_is_told_from_an_outage(site, events, thread, is_lost):
    install_codex(site, *events, thread=thread)
    past = PastSession("ID", str(site.home / HOMES["codex"]))
    ending = resumed(site, "codex", past)
    assert (bool(ending.lost_session), ending.session) == (is_lost, None if is_lost else past)
    assert ending.verdict.private or not is_lost


def test_a_roles_args_may_keep_no_session(site):
    install_codex(site, SAID, COMPLETED)
    assert resumed(site, "codex", None).session.id == "ID"
    assert resumed(site, "codex", None, Role(args={"codex": ["--ephemeral"]})).session is None


@pytest.mark.parametrize("cli", ["opencode", "kilo"])
def test_a_long_session_is_brought_over_whole(site, cli):
    """As the real CLIs do, this export writes once without blocking, and exits."""
    export = f'"{sys.executable}" -c "import os; os.set_blocking(1, False); os.write(1, bytes(5_000_000))"'
    site.install(cli, script=f'case $1 in export) {export};; import) cat "$2" >"{site.root}/imported";; esac')
    (database := site.root / "other.db").touch()
    resumed(site, cli, PastSession("ID", str(database)))
    assert (site.root / "imported").stat().st_size == 5_000_000
