"""Runs the commands that a page of the manual shows, and gives back the page with what they print today."""

import os
import re

from support.terminal import Terminal
from turnout.base.text import shorten

# A `yaml` block that starts with a file's name is that file. In a `console` block, each command follows a `$ `.
_BLOCK = re.compile(r"^```(?:yaml\n# (?P<file>\S+\.yaml)\n|console\n(?=\$ ))(?P<body>.*?)^```", re.S | re.M)
_COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)
_CTRL_C = "^C"
_WIDTH = 120
_AT_WORK = re.compile(r".*  \d+s  (?!starting|working)\S")  # a live line
_VARYING = re.compile(
    r"""\d{4}-\d\d-\d\d(T[\d:.]+Z)? | \d\d:\d\d:\d\d | \b\d+[ap]m\b  # times
      | \b[0-9a-f]{8,}\b | (?<=account\ )[0-9a-f]+\b               # ids and hashes
      | \$\d[\d.]*                                                  # list prices change
      | \.jsonl:\d+                                                 # a new day starts a new log file
      | \b[\d.]+\ ?(ms|[smhd])\b(\ \d+[smh]\b)*                    # durations""",
    re.X,
)


def rerun(site, text):
    exit_code = 0

    def run_command(match):
        nonlocal exit_code
        command, shown = match.groups()
        if exported := re.fullmatch(r"export (\w+)=(\S+)", command):  # each command has a shell of its own
            site.env[exported[1]] = exported[2]
        printed, exit_code = _in_a_terminal(site, command, shown, exit_code)
        return f"$ {command}\n{printed}"

    def run_block(block):
        if block["file"]:
            (site.project / block["file"]).write_text(block["body"])
            return block[0]
        return f"```console\n{_COMMAND.sub(run_command, block['body'])}```"

    return _BLOCK.sub(run_block, text)


def essence(text):
    """Each command with its output, but for what differs from one run to the next."""
    # Sorted, because stdout and stderr may reach the terminal in either order.
    return [
        (command, sorted(" ".join(_VARYING.sub("*", line).split()) for line in output.splitlines()))
        for block in _BLOCK.finditer(text)
        for command, output in _COMMAND.findall(block["body"])
    ]


def _in_a_terminal(site, command, shown, last_exit_code):
    """What is on the screen at the end. Where the page shows a line `^C`, that is typed once a tool has been called."""
    shown_lines = shown.splitlines()
    interrupt_after = shown_lines.index(_CTRL_C) if _CTRL_C in shown_lines else None
    script = f"(exit {last_exit_code}); {'exec ' if interrupt_after else ''}{command}"
    terminal = Terminal(_WIDTH)
    terminal.screen.resize(columns=1000)  # a line that the terminal would fold stays one line of the page
    terminal.start(site, script, program=["bash", "-c"], env={"NO_COLOR": "1"})
    if interrupt_after:
        terminal.wait_for(lambda lines: lines and _AT_WORK.match(lines[-1]))
        interrupt_after = len(terminal.lines) - 1
        terminal.type(b"\x03")
    exit_code, lines = terminal.finish(), terminal.lines
    if interrupt_after:
        lines.insert(interrupt_after, _CTRL_C)
    return _without_this_machine(site, "".join(f"{line}\n" for line in lines)), exit_code


def _without_this_machine(site, output):
    output = output.replace(str(site.home), "/home/user").replace(str(site.root), "/home/user")
    host = os.uname().nodename
    return re.sub(rf"  ({re.escape(host)}|{re.escape(shorten(host, 40))})  +", "  build  ", output)
