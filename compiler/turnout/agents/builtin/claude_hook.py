"""The hook that Claude Code runs before a tool call: the gate, and what Claude Code's own rules cannot say.

It allows git's commands that only read. A rule could not, as it would also allow `git diff --output` to the shell lines
of a skill, which pass no hook.

The argument is a file that holds a `Hook` as JSON, and the call comes on stdin. A refusal is exit code 2.
"""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

if __name__ == "__main__":  # it runs with no site-packages, to start fast
    sys.path.append(os.path.normpath(f"{__file__}/../../../.."))

from turnout.agents.denials import Denials
from turnout.agents.gate import Gate
from turnout.agents.shell import Refused, likely_commands

_SEARCHES_A_FOLDER = (
    r"(rg|ag|ack|git grep)( .*)?|([ef]?grep|diff)( .*)? (-[a-zA-Z]*[rR]\w*|--(dereference-)?recursive|\S*recurse)( .*)?"
)


class Hook(NamedTuple):
    gate: Gate
    only_tools: Mapping[str, Sequence[str]]  # for the prefix of an MCP server's tools: those that may be called
    has_the_last_word: bool  # on commands. Otherwise Claude Code judges those that are not denied, and no review

    def allows(self, tool: str, given: Any, cwd: str) -> bool:
        """False leaves the call to Claude Code. Raises Refused."""
        for prefix, tools in self.only_tools.items():
            if tool.startswith(prefix) and not any(tool in each for each in self.only_tools.values()):
                raise Refused(f"of this server's tools, use only {', '.join(tools)}.")
        if tool not in self.gate.shell_tools:
            return False
        line = given.get("command", "")
        self._refuse_searches(line)
        (self.gate if self.has_the_last_word else self.gate.denials).check_line(line, cwd)
        try:
            self.gate._replace(folders=[], commands=[]).check_line(line, cwd)
        except Refused:
            return False
        return self.gate.reviews

    def _refuse_searches(self, line: str) -> None:
        for words, *_ in likely_commands(line) if self.gate.denials.hidden else ():
            if words and re.fullmatch(_SEARCHES_A_FOLDER, " ".join([os.path.basename(words[0]), *words[1:]]), re.S):
                raise Refused("search folders with the Grep tool, which leaves out the denied paths.")


def _main() -> None:
    try:
        with open(sys.argv[1], "rb") as file:
            fields, *rest = json.load(file)
        gate, call = Gate(*fields), json.load(sys.stdin.buffer)
        hook = Hook(gate._replace(denials=Denials(*gate.denials)), *rest)
        if hook.allows(call["tool_name"], call["tool_input"], call["cwd"]):
            print(json.dumps({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}))
    except Exception as error:  # noqa: BLE001 - after any exit code but 2, Claude Code would run the call
        print(f"Denied by the role: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    _main()
