"""A job's equipment as the rehearsed CLI gets it: mocks for its servers, and scratch folders for its own."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from turnout.agents import equip
from turnout.agents.denials import Denials, escaped
from turnout.agents.equipment import Equipment, Server
from turnout.agents.fields import Document, mapping
from turnout.attempt.servers import ServerFault
from turnout.base.text import quoted
from turnout.drill.rehearsal.mock_server import MockServer, Toolbox
from turnout.drill.rehearsal.stage import Stage
from turnout.errors import ConfigError


class ServerFailed(ServerFault):
    """A job would fail for this server. The message is a whole sentence."""


class ToolCall(NamedTuple):
    server: str
    tool: str
    result: str  # it can reach the model only from the mock
    is_allowed: bool


class StagedEquipment:
    """`list_tools` starts a real server. `cleanup` ends the mocks. Raises ServerFailed."""

    def __init__(
        self, real: Equipment, stage: Stage, list_tools: Callable[[Server], Sequence[Document]], cleanup: ExitStack
    ) -> None:
        self._real, self._stage, self._cleanup = real, stage, cleanup
        self.calls: list[ToolCall] = []
        self.notes: list[str] = []
        servers = [self._mock(each, tools) for each in real.servers if (tools := self._tools(each, list_tools))]
        dirs = {folder: str(stage.project.with_name(f"folder-{number}")) for number, folder in enumerate(real.dirs)}
        for folder in dirs.values():
            os.mkdir(folder)
        moves = {**dirs, str(stage.real_project): str(stage.project)}
        hidden, read_only = ([_moved(each, moves) for each in paths] for paths in real.denials[:2])
        self.denied_file = stage.project / "denied.txt" if hidden else None
        hidden += [escaped(str(self.denied_file))] if hidden else []
        denials = Denials(hidden, read_only, real.denials.commands)
        guarded = [_moved(each, moves) for each in real.guarded]
        self.equipment = real._replace(servers=servers, dirs=list(dirs.values()), denials=denials, guarded=guarded)

    def _tools(self, server: Server, list_tools: Callable[[Server], Sequence[Document]]) -> Sequence[Document]:
        """Its tools, or none and a note."""
        name = f"the MCP server {quoted(server.name)}"
        if server.bound:
            self.notes.append(f"{name} was not tried, as it {server.bound}")
            return []
        try:
            (server,) = equip.with_variables(self._real._replace(servers=[server]), os.environ).servers
            tools = list_tools(server)
        except ConfigError as error:  # a rehearsal needs no key
            self.notes.append(f"{error} It was not tried, and no job would start here.")
            return []
        except ServerFault as error:
            if server.is_required:
                raise ServerFailed(f"{name} {error}", error.said) from None
            self.notes.append(f"{name} {error}, so a job would go on without it")
            return []
        names = [each["name"] for each in tools]
        if server.is_required and (unknown := [each for each in server.tools or () if each not in names]):
            raise ServerFailed(f"{name} has no tool {quoted(unknown[0])}", f"Its tools: {', '.join(names) or 'none'}")
        self.notes += [] if tools else [f"{name} started, and has no tool to call"]
        return tools

    def _mock(self, server: Server, tools: Sequence[Document]) -> Server:
        def is_allowed(tool: Document) -> bool:
            return server.tools is None or tool["name"] in server.tools

        groups = ([each for each in tools if is_allowed(each) == wanted] for wanted in (True, False))
        tried = [min(group, key=_best_to_try) for group in groups if group]
        toolbox = Toolbox([_without_input(each) if each in tried else each for each in tools], os.urandom(4).hex())
        self.calls += [ToolCall(server.name, x["name"], toolbox.result_of(x["name"]), is_allowed(x)) for x in tried]
        mock = Server(server.name, is_sse=server.is_sse, tools=server.tools, is_required=server.is_required)
        if not server.argv:
            return mock._replace(url=self._cleanup.enter_context(MockServer(toolbox, is_sse=server.is_sse)).url)
        (file := self._stage.project.with_name(f"server-{toolbox.word}.json")).write_text(json.dumps(toolbox))
        return mock._replace(argv=toolbox.argv(str(file)))


def _best_to_try(tool: Document) -> tuple[bool, bool, int]:
    """Each CLI rewrites an odd or long name in its own way. And some call a tool that only reads without any rule."""
    is_odd = not re.fullmatch(r"[A-Za-z0-9_]{1,30}", tool["name"])
    return is_odd, bool(mapping(tool, "annotations").get("readOnlyHint")), len(tool["name"])


def _without_input(tool: Document) -> Document:
    """Most CLIs hold a call and its result to the tool's schemas, which a script could not satisfy."""
    kept = {key: value for key, value in tool.items() if key in ("name", "description", "annotations")}
    return kept | {"inputSchema": {"type": "object", "properties": {}}}


def _moved(pattern: str, moves: Mapping[str, str]) -> str:
    for real in sorted(moves, key=len, reverse=True):
        if f"{pattern}/".startswith(f"{escaped(real)}/"):
            return escaped(moves[real]) + pattern.removeprefix(escaped(real))
    return pattern
