"""What a person sees on a real terminal, and that a pipe still gets everything."""

import json
import os
import pty
import re
import signal
import sys

import pytest
from rich.cells import cell_len

from support.site import QUOTA, policy, until
from support.terminal import Terminal
from turnout.cli.main import cli
from turnout.reports.terminal import Screen, columns

UNRULY = "[bold]:tada: 漢字 \x1b[2J"
ESCAPED = "[bold]:tada: 漢字 \\x1b[2J"
ROLE, MODEL = "maintainer-of-the-parser", "codex/gpt-6.2-sol-2026-11-30"


def emit(kind, **fields):
    return f"cat <<'END'\n{json.dumps({'type': kind, **fields})}\nEND\n"


def call(command):
    block = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": command}}
    return emit("assistant", message={"content": [block]})


BEGIN = emit("system", subtype="init", session_id="00000000-0000-4000-8000-000000000001")
SPENT = {"usage": {"input_tokens": 900, "output_tokens": 50}, "total_cost_usd": 0.25}
OUT_OF_QUOTA = emit("result", is_error=True, result=QUOTA, **SPENT) + "exit 1\n"
FINISH = emit("result", subtype="success", is_error=False, result="Done.", **SPENT)
UNTIL_TOLD = "until [ -e ../go ]; do sleep 0.05; done\n"


def go_on(site):
    (site.root / "go").touch()


def shown(site, *arguments, width=80, **options):
    terminal = Terminal(width)
    terminal.screen.resize(columns=1000)  # so that a line that is too long stays too long
    terminal.start(site, *arguments, **options).finish()
    assert b"Traceback" not in terminal.printed
    return terminal.lines


def ends_in(pattern):
    return lambda lines: lines and re.fullmatch(pattern, lines[-1])


@pytest.fixture
def after_a_failover(ready):
    ready.write_policy(policy({ROLE: ["claude/claude-opus-5-20261101", MODEL]}))
    ready.install("claude", script=BEGIN + "echo x >parser.py\n" + OUT_OF_QUOTA)
    ready.run("run", ROLE, f"{UNRULY} and then rewrite the parser from its grammar", "--task-id", "T-17")
    return ready


def test_every_table_fits_80_columns_and_keeps_what_matters(after_a_failover):
    site = after_a_failover
    job = site.json("jobs")["jobs"][0]["id"]
    for command, kept, dropped in [
        (["jobs"], [job, "ok", "1 file", "T-17: [bold]:tada: 漢字"], "TOKENS"),
        (["status"], [MODEL, "benched", "quota exhausted"], "CAUSE"),
        (["doctor"], [ROLE, MODEL, "quota exhausted"], "OUTAGE"),
        (["whatif"], [ROLE, MODEL], "CONFORMANCE"),
        (["audit", "outages"], ["quota_exhausted", "1 task moved: T-17"], "HOSTS"),
        (["explain", site.receipts()[-1]["decision_hash"]], [MODEL, "T-17"], str(site.audit)),
    ]:
        lines = shown(site, *command)
        assert max(map(cell_len, lines)) <= 80, lines
        assert [each for each in kept if each not in "\n".join(lines)] == [], lines
        assert dropped not in "\n".join(lines)
        assert dropped in site.run(*command, env={"COLUMNS": "80"}).stdout


def test_a_wide_terminal_and_a_file_get_every_column(after_a_failover):
    site = after_a_failover
    assert shown(site, "jobs", width=250)[0].split() == site.run("jobs").stdout.splitlines()[0].split()
    shown(site, "doctor", "--output", "drill.txt")
    assert "OUTAGE" in (site.project / "drill.txt").read_text()


@pytest.mark.parametrize("width", [20, 40, 80])
def test_a_cell_that_cannot_be_dropped_wraps_and_loses_nothing(width):
    rows = columns([["A", "B", "C"], ["漢" * 70, "x" * 90, "spare"]], Screen(width), drop=["C"])
    assert max(map(cell_len, rows[1].split("\n"))) <= width
    assert (rows[1].count("漢"), rows[1].count("x"), "spare" in rows[1]) == (70, 90, False)


def test_a_job_has_one_live_line_and_leaves_its_failover_and_a_summary(ready):
    ready.install("claude", script=BEGIN + call("ls") + call(UNRULY) + UNTIL_TOLD + OUT_OF_QUOTA)
    ready.install("codex", script="until [ -e ../end ]; do sleep 0.05; done; echo Done.")
    terminal = Terminal(120).start(ready, "run", "developer", "hi")
    terminal.wait_for(ends_in(rf"claude/opus  \d+s  Bash {re.escape(ESCAPED)}.*"))
    before = terminal.lines
    terminal.wait_for(lambda lines: lines and lines != before)  # its clock goes on, though the agent is silent
    assert terminal.lines[:-1] == ["turnout: running claude/opus (primary_healthy)"]
    go_on(ready)
    terminal.wait_for(ends_in(r"codex/gpt-5.2  \d+s  starting.*  ~\$0.25"))
    (ready.root / "end").touch()
    assert terminal.finish() == 0
    *lines, summary = terminal.lines
    assert lines[1:] == [
        f"turnout: claude/opus failed (quota_exhausted): {QUOTA}",
        "turnout: switching to codex/gpt-5.2 (failover)",
        "Done.",
    ]
    assert re.fullmatch(r"turnout: ok on codex/gpt-5.2 in \d+s, 1 failover, ~\$0.25\+ \(job \w{12}\)", summary)


def test_a_denial_leaves_its_line(ready):
    denial = emit("system", subtype="permission_denied", tool_use_id="1")
    denial += emit("user", message={"content": [{"type": "tool_result", "tool_use_id": "1", "is_error": True}]})
    ready.install("claude", script=BEGIN + call("make") + denial + "echo x >parser.py\n" + FINISH)
    lines = shown(ready, "run", "developer", "hi")
    assert lines[1].startswith("turnout:   denied: Bash make. To allow it")
    assert "1 file changed, 1 denied" in lines[-1]


def test_the_live_line_follows_a_resize_and_ctrl_c_erases_it(ready):
    ready.install("claude", script=BEGIN + call("long " * 40) + UNTIL_TOLD)
    terminal = Terminal(100).start(ready, "run", "developer", "hi", env={"NO_COLOR": "1"})
    terminal.wait_for(lambda lines: lines and len(lines[-1]) == 99)
    terminal.resize(90)
    terminal.wait_for(lambda lines: lines and len(lines[-1]) == 89 and "..." in lines[-1])
    terminal.type(b"\x03")
    assert terminal.finish() == 130
    assert terminal.lines[:2] == ["turnout: running claude/opus (primary_healthy)", "turnout: Interrupted."]
    assert re.fullmatch(r"turnout: interrupted after \d+s on claude/opus", terminal.lines[-1])
    assert set(re.findall(rb"\x1b\[[^a-zA-Z]*.", terminal.printed)) == {b"\x1b[J"}


def test_a_waiting_job_has_a_live_line(ready):
    ready.run("hold", "claude", "--for", "1h", "--reason", "test")
    ready.run("hold", "codex", "--for", "1h", "--reason", "test")
    terminal = Terminal(80).start(ready, "run", "developer", "hi", "--wait", "2h")
    terminal.wait_for(ends_in(r"waiting  \d+s  no element to use now.*"))
    ready.run("release", "codex")
    assert terminal.finish() == 0
    assert not any(each.startswith("waiting") for each in terminal.lines)


def test_a_dumb_terminal_gets_plain_lines(ready):
    ready.install("claude", script=BEGIN + call("ls") + "sleep 0.6\n" + FINISH)
    terminal = Terminal(80).start(ready, "run", "developer", "hi", env={"TERM": "dumb"})
    assert terminal.finish() == 0
    assert terminal.lines[1:3] == ["turnout:   tool: Bash ls", "Done."]
    assert b"\x1b" not in terminal.printed


def test_a_job_in_the_background_draws_nothing(ready):
    ready.install("claude", script=BEGIN + call("ls") + "sleep 0.6\n" + FINISH)
    script = f'set -m; "{sys.executable}" -m turnout run developer hi & wait'
    terminal = Terminal(80).start(ready, script, program=["bash", "-c"])
    terminal.finish()
    assert "turnout:   tool: Bash ls" in terminal.lines
    assert b"\x1b" not in terminal.printed


def test_a_stalled_terminal_neither_stalls_the_job_nor_keeps_it_from_a_signal(ready):
    ready.install("claude", script=BEGIN + UNTIL_TOLD + call("ls") + OUT_OF_QUOTA)
    ready.install("codex", script="sleep 600")
    terminal = Terminal(80).start(ready, "run", "developer", "hi")
    terminal.wait_for(ends_in(r"claude/opus  .*"))
    terminal.type(b"\x13")  # Ctrl-S
    go_on(ready)
    until(lambda: "codex" in ready.launches())
    terminal.process.send_signal(signal.SIGTERM)
    assert terminal.process.wait(60) == 143
    terminal.finish()
    assert not any("switching" in each for each in terminal.lines)


def test_a_job_outlives_its_terminal(ready):
    ready.install("claude", script=BEGIN + UNTIL_TOLD + call("ls") + "sleep 0.6\n" + FINISH)
    ours, theirs = pty.openpty()
    with ready.start("run", "developer", "hi", stderr=theirs) as process:
        os.read(ours, 1)
        os.close(ours)
        os.close(theirs)
        go_on(ready)
        assert (process.stdout.read(), process.wait()) == ("Done.\n", 0)


def test_a_log_has_every_call_and_no_summary_and_never_imports_rich(ready):
    ready.install("claude", script=BEGIN + call("ls") + FINISH)
    log = ready.run("run", "developer", "hi").stderr.splitlines()
    assert [each.split("Z ")[1] for each in log] == ["running claude/opus (primary_healthy)", "  tool: Bash ls"]
    for command in (["run", "developer", "hi"], ["jobs"]):
        imports = ready.run(*command, program=[sys.executable, "-X", "importtime", "-m", "turnout"]).stderr
        assert set(re.findall(r"\| +(rich|click)$", imports, re.M)) == {"click"}


def test_show_tells_an_error_once_and_a_hash_that_explain_takes(ready):
    ready.write_policy(policy(run={"on_unrecognised": "stop"}))
    ready.install("claude", script=BEGIN + emit("result", is_error=True, result="Something new") + "exit 1")
    ready.run("run", "developer", "hi", "--task-id", "T-1", code=1)
    for flags in ([], ["--follow"], ["--format", "markdown"], ["--format", "html"]):
        assert ready.run("show", "T-1", *flags).stdout.count("Something new") == 1
    short = re.search(r"Decision: (\w{12})\n", ready.run("show", "T-1").stdout)[1]
    assert ready.json("explain", short)["receipt_count"] == 1


def test_show_wraps_an_agents_long_line_and_keeps_it_indented(ready):
    answer = " ".join(["word"] * 60)
    ready.install("claude", script=BEGIN + emit("result", subtype="success", is_error=False, result=answer))
    ready.run("run", "developer", "hi", "--task-id", "T-1")
    lines = shown(ready, "show", "T-1")
    wrapped = lines[lines.index("Answer") + 1 :]
    assert " ".join(wrapped).split() == answer.split()
    assert all(len(each) <= 80 and each.startswith("  ") for each in wrapped)
    assert f"  {answer}\n" in ready.run("show", "T-1").stdout


def test_help_groups_the_commands_and_cuts_no_summary(site):
    lines = shown(site, "--help")
    assert max(map(len, lines)) <= 80
    assert lines[lines.index("Run jobs:") + 1].split()[0] == "run"
    text = " ".join(" ".join([*lines, *shown(site, "audit", "--help")]).split())
    commands = [cli.get_command(None, name) for name in cli.list_commands(None)]
    for command in [*commands, *cli.get_command(None, "audit").commands.values()]:
        assert f"{command.name} {' '.join(command.help.split(chr(10) * 2)[0].split())}" in text
