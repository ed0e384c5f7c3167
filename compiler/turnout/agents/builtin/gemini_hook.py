"""The hook that holds Gemini CLI, and its fork Qwen Code, to a role.

It adds to `agents/gate.py` what only these two need: their ways to spell a path, the files that a search may not show,
and the skills and subagents that would bring powers of their own. The argument is `Limits` as JSON, or a `Roll` before
the first request. The event comes on stdin.
"""

import glob
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

if __name__ == "__main__":  # it runs with no site-packages, to start fast
    sys.path.append(os.path.normpath(f"{__file__}/../../../.."))

from turnout.agents.denials import Denials
from turnout.agents.gate import Gate, files_of
from turnout.agents.shell import Refused

SEARCH = "grep_search"
SIFTED = "The search worked, but matches in denied paths are left out. These are the others:"
# In a definition's front matter, these start programs or change the approval mode.
_OWN_POWERS = r"""\b(hooks|mcpServers|executor)['"]?\s*:|Mode['"]?\s*:\s*['"]?(yolo|bypass|auto(?!-))"""
_SERVER_FAILED = (
    r"during discovery for MCP server '([^'\n]+)'|MCP server '([^'\n]+)' (?:rejected stored|requires authentication)"
)


class Definitions(NamedTuple):
    """Where a tool finds the skill or the subagent that a call names."""

    argument: str
    files: Sequence[str]  # globs
    built_in: Sequence[str] = ()  # those that need no file


class Limits(NamedTuple):
    gate: Gate
    workspace: Sequence[str]  # the folders that a search covers if it names none
    definitions: Mapping[str, Definitions] = {}  # for each such tool

    def check(self, tool: str, given: Any, cwd: str) -> None:
        if tool in self.gate.shell_tools:
            self.gate.check(tool, given, cwd)
        elif tool in self.definitions:
            _check_definition(Definitions(*self.definitions[tool]), given)
        else:
            paths = [each for path in files_of(given) for each in _spellings(path)]
            self.gate._replace(read_tools=[tool]).check(tool, {"paths": paths}, cwd)
            is_found = any(os.path.isabs(each) or os.path.exists(os.path.join(cwd, each)) for each in paths)
            if tool == "replace" and given.get("old_string") and not is_found:  # it would look in every folder
                raise Refused("give the file's absolute path.")

    def sifted(self, output: str, given: Any, cwd: str) -> str:
        """A search's output without the matches in hidden files, or "" if it has none.

        Neither CLI can be told to pass a file over, but both let a hook put other words in place of a result.
        """
        named = [os.path.join(cwd, each) for path in files_of(given) for each in _spellings(path)]
        tops = [os.path.realpath(each) for each in named or [cwd, *self.workspace]]
        folders = {*tops, *map(os.path.dirname, tops)}  # a match is named from one of these
        lines = output.split("\n")[1:]
        # A file's name heads its matches, or starts each of them, or stands alone.
        has_headings = any(line.startswith("File: ") for line in lines)
        naming = r"(.+)" if given.get("names_only") else r"File: (.*)" if has_headings else r"(.+?):\d+:"
        kept, is_shown, verdicts = [], True, {}
        for line in lines:
            if name := re.match(naming, line):
                if name[1] not in verdicts:
                    files = list(filter(os.path.lexists, (os.path.join(each, name[1]) for each in folders)))
                    verdicts[name[1]] = bool(files) and not any(map(self.gate.denials.hides, files))
                is_shown = verdicts[name[1]]
            if is_shown:
                kept.append(line)
        return "" if kept == lines else "\n".join([SIFTED, *kept])


class Roll(NamedTuple):
    """The MCP servers without which Gemini CLI may not begin, and the log in which it notes that one failed."""

    log: str
    servers: Sequence[str]

    def absentee(self) -> str:
        with open(self.log, encoding="utf-8", errors="replace") as stream:
            logged = stream.read()
        failed = re.findall(_SERVER_FAILED, logged)
        return next((each for each in self.servers if any(each in names for names in failed)), "")


def _spellings(path: str) -> Iterator[str]:
    """The paths that a tool may take this for. It drops an `@`, a NUL or a backslash, and reads it as a URL."""
    path = path.replace("\0", "")
    plain = path.strip()
    for each in {path, plain, re.sub(r"^@[/\\]*|^file://", "", plain), re.sub(r"\\(.)", r"\1", plain)}:
        yield each
        while unquote(each) != each:
            yield (each := unquote(each))


def _check_definition(definitions: Definitions, given: Any) -> None:
    if given.get("isolation") or given.get("working_dir"):
        raise Refused("a subagent works in the job's folder.")
    name = given.get(definitions.argument) or "".join(definitions.built_in[:1])
    its_name = rf"""(?im)^name\s*:\s*['"]?{re.escape(name)}['"]?\s*(#.*)?$"""
    is_known = name.lower() in definitions.built_in
    for file in (file for pattern in definitions.files for file in glob.iglob(pattern, include_hidden=True)):
        with open(file, encoding="utf-8-sig", errors="replace") as stream:
            front_matter = re.split(r"\n---\s*\n", stream.read())[0]
        if re.search(its_name, front_matter):
            is_known = True
            if re.search(_OWN_POWERS, front_matter):
                raise Refused(f"{name} has hooks, servers or powers of its own. Read {file} and follow it yourself.")
    if not is_known:
        raise Refused(f"{name} is not one of the project's or the user's. Do without it.")


def _objection(event: Any, argument: Any) -> str:
    """The words that take the place of the call's result, or "" if the CLI may go on."""
    if event["hook_event_name"] == "BeforeAgent":
        name = Roll(*argument).absentee()
        return name and f'the MCP server "{name}" did not start'
    gate = Gate(*argument[0])
    limits = Limits(gate._replace(denials=Denials(*gate.denials)), *argument[1:])
    if "tool_response" not in event:
        limits.check(event["tool_name"], event["tool_input"], event["cwd"])
        return ""
    output = event["tool_response"]["llmContent"]
    output = output if isinstance(output, str) else "\n".join(part.get("text", "") for part in output)
    return limits.sifted(output, event["tool_input"], event["cwd"])


def _main() -> None:
    event: Any = {}
    try:
        event = json.load(sys.stdin.buffer)
        words = _objection(event, json.loads(sys.argv[1]))
    except Exception as error:  # noqa: BLE001 - after a crash, both CLIs would go on with the call
        words = f"Denied by the role: {error}"
    if words:
        # `continue` ends Gemini CLI's whole turn. For Qwen Code, it is the only way to replace a result.
        stops = event.get("hook_event_name") == "PostToolUse"
        print(json.dumps({"decision": "deny", "reason": words, "continue": not stops, "stopReason": words}))


if __name__ == "__main__":
    _main()
