"""Kilo, a fork of opencode. This module holds only what differs from `opencode.py`."""

import re
from collections.abc import Iterable
from contextlib import suppress

from turnout.agents import config_files
from turnout.agents.builtin import opencode
from turnout.agents.cli import Call
from turnout.agents.equipment import server_from
from turnout.agents.events import Background, Complaint, Done, Error, Event, Session
from turnout.agents.failures import AUTH, LAUNCH_FAILED, MODEL, OVERLOADED, QUOTA, TASK_FAILED, UNREACHABLE
from turnout.agents.fields import Document, get, mapping, text
from turnout.agents.rules import rules

# --- Settings and accounts ---


_FILES, _FOLDERS = ["opencode.jsonc", "opencode.json", "kilo.jsonc", "kilo.json"], [".kilo", ".kilocode"]
_PROTECTED = ["AGENTS.md", *_FILES, *(f"{above}{folder}/*" for folder in _FOLDERS for above in ("", "*/"))]


def _ignored_files(call: Call) -> Document:
    """The permission rules that Kilo makes of its ignore files."""
    files = (call.place("HOME", "~") / ".kilocode/.kilocodeignore", call.folder / ".kilocodeignore")
    lines = [line for file in files for line in dict.fromkeys(config_files.text_in(file).splitlines())]
    rules = {}
    for line in sorted((each.strip() for each in lines), key=lambda each: each.startswith("!")):
        if line and not line.startswith("#"):
            pattern = re.sub(r"/(\*\*)?$", "/*", line.removeprefix("!")).removeprefix("/").replace("**/", "*")
            rules[pattern] = "allow" if line.startswith("!") else "deny"
    return {"permission": {"read": rules, "edit": rules}} if rules else {}


def _older_servers(call: Call) -> Document:
    """The MCP servers in the files of Kilo's editor extension, as its own settings would have them."""
    servers = {}
    for folder in reversed(_FOLDERS):
        with suppress(config_files.Unreadable):  # Kilo skips such a file too
            entries = mapping(config_files.read(call.folder / folder / "mcp.json"), "mcpServers")
            for each in (server_from(name, mapping(entries, name)) for name in entries):
                where = {"type": "local", "command": each.argv, "environment": each.env}
                where = {"type": "remote", "url": each.url, "headers": each.headers} if each.url else where
                servers[each.name] = where | {"enabled": not each.entry.get("disabled")}
    return {"mcp": servers} if servers else {}


_BRAND = opencode.Brand(
    "kilo",
    _FILES,
    _FOLDERS,
    editing_agent=("code", "build"),
    reading_agents=("plan", "ask", "orchestrator"),
    asks_before_editing=_PROTECTED,
    command_folders=("commands", "command", "workflows"),
    older_settings=lambda call: _ignored_files(call) | _older_servers(call),
    always_lists_its_own=True,
    confined_env={"KILO_DISABLE_SKILL_SHELL": "1"},  # it would ask about a skill's shell lines, which ends the run
    offline_env={"KILO_TELEMETRY_LEVEL": "off"},
)


# --- Errors and output ---


# fmt: off
_RULES = [
    # Kilo's gateway sends these under 401 or 429. They bench only the model, as a free model may still work.
    *rules(AUTH, {
        r"PAID_MODEL_AUTH_REQUIRED": '{"error":{"code":"PAID_MODEL_AUTH_REQUIRED"}}',
        r"sign in to use this model": "You need to sign in to use this model",
    }, MODEL, decisive=True),
    *rules(QUOTA, {
        r"(PROMOTION_MODEL_LIMIT_REACHED|promotion limit reached)": '{"code":"PROMOTION_MODEL_LIMIT_REACHED"}',
        r"sign up (for free )?to (continue|keep going)": "Sign up for free to continue and explore 500 other models.",
    }, MODEL, decisive=True),
    *opencode.RULES,
    *rules(AUTH, {
        r"reauthenticate with the": "Please reauthenticate with the copilot provider to ensure your credentials",
        r"rejected this api key": "Google Gemini rejected this API key. Check its type and status in Google AI Studio.",
        r"login page instead of json": "the server returned a login page instead of JSON.",
    }),
    *rules(LAUNCH_FAILED, {
        r"is not valid json\(c\)": "Config file at /home/user/.config/kilo/kilo.json is not valid JSON(C)",
        r"failed to initialize provider": 'Failed to initialize provider "acme". Check credentials and configuration.',
    }),
    *rules(TASK_FAILED, {
        r"compaction exhausted": "Compaction exhausted: context still exceeds model limits after 3 attempts",
    }, overflowed=True),
    *rules(None, {
        r"auto-rejected permission": "run ended with an auto-rejected permission; pass --auto for autonomous use",
        r"consecutive invalid-argument failures":
            'Stopped after 3 consecutive invalid-argument failures for the "edit" tool.',
    }),
    *rules(OVERLOADED, {
        r"the model returned no output": "run ended without an assistant message; the model returned no output",
    }, private=True),
    *rules(OVERLOADED, {
        r"ended the response with an error": "The provider ended the response with an error before returning details.",
    }),
    *rules(UNREACHABLE, {
        r"repeatedly ended the response": "The provider repeatedly ended the response before returning usable output.",
        r"response interrupted after output": "Response interrupted after output",
        r"(host not found|dns lookup failed|host is unreachable|network is down|network (socket|request) failed)":
            "DNS lookup failed",
    }),
]
# fmt: on


class KiloReader(opencode.OpencodeReader):
    log_line = r"timestamp=|(DEBUG|INFO|WARN|ERROR) +\d{4}-\d\d-\d\dT"
    noise = f"{opencode.OpencodeReader.noise}|{log_line}"

    def __init__(self) -> None:
        super().__init__()
        self._background_tasks, self._has_failed = 0, False

    def event(self, event: Document) -> Iterable[Event] | None:
        if event.get("type") == "text" and get(event, "part", "ignored"):
            return []  # Kilo's own warning about the reply, not the agent's text
        if event.get("type") == "error" and (last_word := text(event, "error")):
            # Kilo ends a failed run with a summary in plain words. An earlier error is more precise, so keep that.
            self.exit_code_is_stale = False
            return [] if self._has_failed or self.cannot_start else [Error(Complaint(last_word))]
        if (shared := super().event(event)) is None:
            return None
        events = list(shared)
        for each in events:
            self._has_failed = isinstance(each, Error) or (self._has_failed and not isinstance(each, Done | Session))
        if get(event, "part", "state", "metadata", "background") is True:
            # Kilo waits for a background subagent but never reports its end, so this count only grows.
            self._background_tasks += 1
            events.append(Background(self._background_tasks))
        return events


# --- The whole CLI ---


CLI = opencode.cli_of(_BRAND, package="@kilocode/cli", oldest="7.7.2")._replace(
    env={
        # Otherwise Kilo hands the job to a running daemon, which lacks this launch's role and key, and outlives it.
        "KILO_NO_DAEMON": "1",
        # When a snapshot takes over 10 seconds, Kilo asks what to do, and by default waits two minutes in silence.
        "KILO_SNAPSHOT_TURN_TIMEOUT_MS": "15000",
    },
    reader=KiloReader,
    rules=_RULES,
)
