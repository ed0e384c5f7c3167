"""What an agent is given besides its permissions: MCP servers, more folders, and denials. No I/O."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from turnout.agents.denials import Denials
from turnout.agents.fields import Document, items, mapping, text
from turnout.table.settings import FROM_NARROWEST


class Server(NamedTuple):
    """An MCP server: a program that talks on stdio, or an address.

    As a settings file defines it, its texts may hold `${VAR}` and `${VAR:-default}`. In an `Equipment` they are
    expanded. In a draft, `argv` starts Turnout's launcher, which brings `env` and `cwd` and holds no secret.
    """

    name: str
    argv: Sequence[str] = ()
    env: Mapping[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: Mapping[str, str] = {}
    is_sse: bool = False  # the older transport, and not streamable HTTP
    tools: Sequence[str] | None = None  # the only ones that may be called. None for all
    is_required: bool = False  # the role names it, so no attempt goes on without it
    # Why only the CLI that defines it can use it, as in: logs in through OAuth. Such a server is given to no other.
    bound: str = ""
    entry: Document = {}  # noqa: RUF012 - as it was written, for the CLI to which it is bound


def server_from(name: str, entry: Document) -> Server:
    """From an entry of `mcpServers`, in the form that .mcp.json and most CLIs share."""
    command, kind = text(entry, "command"), text(entry, "type")
    env, headers = ({key: str(value) for key, value in mapping(entry, each).items()} for each in ("env", "headers"))
    bound = ""
    if entry.get("oauth"):
        bound = "logs in through OAuth"
    elif entry.get("headersHelper"):
        bound = "gets its headers from a helper"
    elif kind not in ("", "stdio", "local", "http", "streamable-http", "sse"):
        bound = f"has the type {kind[:20]}"
    argv = [command, *map(str, items(entry, "args"))] if command else []
    url = "" if command else text(entry, "url")
    return Server(name, argv, env, text(entry, "cwd"), url, headers, kind == "sse", bound=bound, entry=entry)


class Limit(NamedTuple):
    """Something that binds one CLI and not another. `setting` is the word by which a role's `accept` lets it go.

    Those are `hooks`, `tools`, `deny`, `mcp` and `dirs`. `what` goes into a receipt, so it holds no secret or folder.
    """

    setting: str
    what: str  # such as: the PreToolUse hook in .claude/settings.json
    levels: Collection[str | None] = FROM_NARROWEST  # the permissions from which it takes something
    server: str = ""  # it matters only to a job that has this MCP server


class Configured(NamedTuple):
    """What a CLI's own settings and flags give to its agent, and take from it."""

    servers: Mapping[str, Server] = {}
    logins: Collection[str] = ()  # the names of the servers whose login it stores
    denials: Denials = Denials()
    limits: Sequence[Limit] = ()
    servers_off: Collection[str] = ()  # the names of the servers that it turns off, or denies as a whole
    # Under `read` and `edit`, the globs that it may read besides the job's folders. None for anywhere.
    readable: Sequence[str] | None = ()
    guarded: Sequence[str] = ()  # settings and hooks that it changes only under `full`, written as in .gitignore


class Variables(NamedTuple):
    """Those that a CLI's own settings set."""

    for_commands: Mapping[str, str] = {}
    for_its_account: Mapping[str, str] = {}


class Equipment(NamedTuple):
    """What one adapter's agent gets. `denials` are the role's, and those of the primary's that this CLI lacks."""

    servers: Sequence[Server] = ()
    has_other_servers: bool = True  # those of the CLI's own settings run too
    dirs: Sequence[str] = ()
    denials: Denials = Denials()
    # A fallback has these two from the primary, as globs.
    readable: Sequence[str] | None = None
    guarded: Sequence[str] = ()
    variables: Mapping[str, str] = {}  # what the primary's settings set for commands and servers
    # `read` and `edit` reach the web, unless a program's own flags did not give its agent that.
    may_search: bool = True
    may_fetch: bool = True
    is_metered: bool = False  # a limit on spend applies, so a CLI must start no subagent whose tokens go uncounted

    def tools_off(self, *, search: str, fetch: str) -> list[str]:
        """Which of a CLI's two tools for the web it must not offer."""
        return [name for name, is_on in ((search, self.may_search), (fetch, self.may_fetch)) if not is_on]
