"""The hook that Copilot CLI runs before each tool call: the gate, and what only this CLI needs besides.

The argument is a file with `Limits` as JSON, and the call comes on stdin. It runs as a separate program.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

if __name__ == "__main__":  # it runs with no site-packages, to start fast
    sys.path.append(os.path.normpath(f"{__file__}/../../../.."))

from turnout.agents.denials import Denials
from turnout.agents.gate import Gate, files_of
from turnout.agents.shell import Refused

SEARCHES = ("grep", "rg", "glob")
_BUILT_IN_AGENTS = ("explore", "task", "general-purpose", "code-review", "research", "security-review", "rubber-duck")


class Limits(NamedTuple):
    gate: Gate
    agent_folders: Sequence[str] | None  # where subagents are defined. None if any may be started


def _answer(call: Any, limits: Limits) -> dict[str, Any]:
    tool, given, cwd = call["toolName"], call.get("toolArgs"), call["cwd"]
    if isinstance(given, str) and given.startswith("{"):
        given = json.loads(given)
    if tool == "task" and limits.agent_folders is not None:
        _check_subagent(given["agent_type"], limits.agent_folders)
    if tool not in SEARCHES:
        limits.gate.check(tool, given, cwd)
    elif limits.gate.denials.hidden:
        # ripgrep is told which files to skip, but would not know one by way of a link or a `..`.
        paths = [os.path.realpath(os.path.join(cwd, os.path.expanduser(each))) for each in files_of(_paths_of(given))]
        limits.gate.check(tool, {"paths": paths or [cwd]}, cwd)
        return {"modifiedArgs": given | {"paths": paths}} if paths else {}
    return {}


def _paths_of(search: Any) -> dict[str, Any]:
    return {"paths": search.get("paths") or search.get("path")}


def _check_subagent(name: str, folders: Sequence[str]) -> None:
    """A subagent's calls come to this hook too. But it may bring servers and hooks, which start programs unasked."""
    heads = list(_definitions(name, folders))
    if not heads and name not in _BUILT_IN_AGENTS:
        raise Refused(f"the subagent {name} is neither built in nor defined in a file. Use another.")
    if any(re.search(r"""(?im)(^|[{,])\s*["']?(mcp-?servers|hooks)["']?\s*:""", each) for each in heads):
        raise Refused(f"the subagent {name} brings MCP servers or hooks of its own. Use another.")


def _definitions(name: str, folders: Sequence[str]) -> Iterator[str]:
    """The front matter of each file that may define this subagent. One may replace a built-in subagent."""
    for file in (each for folder in folders for each in Path(folder).rglob("*.md") if each.is_file()):
        head = "".join(re.split(r"(?m)^---\s*$", file.read_text(encoding="utf-8-sig", errors="replace"))[1:2])
        names = [file.stem.removesuffix(".agent"), *re.findall(r"""\bname["']?\s*:\s*["']?([^"'#\n]*)""", head)]
        if name.lower() in (each.strip().lower() for each in names):
            yield head


def _main() -> None:
    try:
        with open(sys.argv[1], "rb") as written:
            fields, agent_folders = json.load(written)
        gate = Gate(*fields)
        limits = Limits(gate._replace(denials=Denials(*gate.denials)), agent_folders)
        print(json.dumps(_answer(json.load(sys.stdin.buffer), limits)))
    except Exception as error:  # noqa: BLE001 - the model is to learn why
        print(json.dumps({"permissionDecision": "deny", "permissionDecisionReason": f"Denied by the role: {error}"}))
        sys.exit(2)


if __name__ == "__main__":
    _main()
