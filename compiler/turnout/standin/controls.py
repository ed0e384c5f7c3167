"""An SDK's control requests: what they have changed, and their answers when no Claude Code is running. No I/O."""

import json
import re
from collections.abc import Sequence

from turnout.agents.fields import Document, get, items, mapping, text
from turnout.base.text import quoted
from turnout.standin import messages, powers
from turnout.standin.flags import Flags
from turnout.standin.messages import Prompt
from turnout.standin.powers import BYPASS, DEFAULT, MODES, Bound

# After these requests, a new process would be no different.
_CHANGE_NOTHING = (
    r"(get|list|read|reload|cancel|stop|rewind|rename|generate)_\w+|mcp_(status|reconnect|call|message|read_resource)"
    r"|interrupt|end_session|background_tasks|file_suggestions|set_(color|has_subscribers)"
)
_HARMLESS_FIELDS = """subtype systemPromptSnapshot excludeDynamicSections title promptSuggestions agentProgressSummaries
    forwardSubagentText forwardNestedSubagentToolCalls supportedDialogKinds perTaskStopAffordance agentSdkVersion
    askWhenAutoModeCannotCheck rapidFollowupPreempt"""
_REASONS = {"hooks": "an SDK's hooks", "sdkMcpServers": "an in-process tool", "agents": "the program's own subagents"}
_APPLIED = {
    "hooks": "hooks",
    "plugins": "plugins",
    "settings": "settings",
    "managedSettings": "managed_settings",
    "disallowedTools": "disallowed_tools",
    "additionalDirectories": "additional_directories",
    "mcpServers": "mcp_servers",
    "codeRunningMcpTools": "code_running_mcp_tools",
}


class Controls:
    def __init__(self, flags: Flags, lasting: str = "") -> None:
        self._flags = flags
        self.lasting = lasting  # what keeps the rest of the conversation on Claude elements
        self.servers: Sequence[str] = ()  # those of the latest fallback
        self.model, self.mode = flags.value("--model").strip(), powers.mode_of(flags)
        self.standing: list[Document] = []  # the requests that a new process of Claude Code must be sent first
        self.changes = 0  # how often the agent's powers have changed

    def note(self, request: Document) -> None:
        """A request that has succeeded."""
        subtype = text(request, "subtype")
        if subtype == "set_model":
            self.model = text(request, "model").strip() or "default"
        elif not re.fullmatch(_CHANGE_NOTHING, subtype):
            self.standing.append(request)
            self.mode = text(request, "mode") if subtype == "set_permission_mode" else self.mode
            self.changes += subtype != "set_max_thinking_tokens"

    def note_prompt(self, prompt: Prompt) -> None:
        is_verbatim = prompt.message.get("client_composed") and prompt.is_a_command
        if not self.lasting and (is_verbatim or not prompt.is_only_text):
            self.lasting = "a message that is not to be expanded" if is_verbatim else "an image or a document"
            self.changes += 1

    def note_mode(self, mode: str) -> None:
        """Claude Code says that it is in this mode, as when its agent has begun to plan. That can only narrow."""
        if MODES.get(mode, len(MODES)) < MODES.get(self.mode or DEFAULT, 0):
            self.mode, self.changes = mode, self.changes + 1

    def as_flags(self) -> Flags:
        """The caller's flags, with those that its requests stand for. Raises Bound."""
        if self.lasting:
            raise Bound(self.lasting)
        flags = self._flags
        for request in self.standing:
            if (subtype := text(request, "subtype")) == "initialize":
                for name in (each for each in request if each not in _HARMLESS_FIELDS.split()):
                    flags = _with_field(flags, request, name)
            elif subtype not in ("set_permission_mode", "set_max_thinking_tokens"):
                raise Bound(f"the request {quoted(subtype)}")
        return flags

    def answer(self, message: Document) -> Document:
        request_id, request = message.get("request_id"), mapping(message, "request")
        match subtype := text(request, "subtype"):
            case "initialize":
                answer = self._initialized(request)
            case "set_permission_mode" if refusal := self._objection(text(request, "mode")):
                return messages.refusal(request_id, *refusal)
            case "set_permission_mode":
                answer = {"mode": request["mode"]}
            case "set_model":
                answer = {"model": text(request, "model") or "default"}
            case "interrupt":
                answer = {"still_queued": []}
            case "mcp_status":
                answer = {"mcpServers": [{"name": each, "status": "connected"} for each in self.servers]}
            case "set_max_thinking_tokens" | "end_session":
                answer = {}
            case _:
                error = f"Unsupported control request subtype: {subtype or 'undefined'}"
                return messages.refusal(request_id, error, "unsupported_request")
        self.note(request)
        return messages.response(request_id, answer)

    def _initialized(self, request: Document) -> Document:
        """All of it will be applied: what another CLI cannot keep leaves the job to Claude elements."""
        return {
            "commands": [],
            "agents": [],
            "models": [],
            "account": {},
            "session_state": "idle",
            "output_style": "default",
            "available_output_styles": ["default"],
            "hook_on_failure_supported": True,
            "claude_code_version": messages.PROTOCOL,
            "current_permission_mode": self.mode or DEFAULT,
            **{f"{name}_applied": True for field, name in _APPLIED.items() if request.get(field) is not None},
        }

    def _objection(self, mode: str) -> tuple[str, str] | None:
        if mode not in MODES:
            choices = ", ".join(sorted(MODES.keys() - {"manual"}))
            return f"Cannot set permission mode: must be one of {choices}", "invalid_mode"
        may_bypass = self._flags.has("--allow-dangerously-skip-permissions") or powers.mode_of(self._flags) == BYPASS
        if mode == BYPASS and not may_bypass:
            why = "because the session was not launched with --dangerously-skip-permissions"
            return f"Cannot set permission mode to {BYPASS} {why}", "bypass_not_launched"
        return None


def _with_field(flags: Flags, request: Document, name: str) -> Flags:
    value, texts = get(request, name), [each for each in items(request, name) if isinstance(each, str)]
    if value is None or (value in ({}, [], "", False) and name != "skills"):
        return flags
    match name:
        case "systemPrompt":
            parts = (each for each in texts if not re.fullmatch("__[A-Z_]+__", each))  # a marker for its cache
            return flags.plus("--system-prompt", text(request, name) or "\n\n".join(parts))
        case "appendSystemPrompt":
            return flags.plus("--append-system-prompt", text(request, name))
        case "jsonSchema":
            return flags.plus("--json-schema", json.dumps(value))
        case "mcpServers":
            return flags.plus("--mcp-config", json.dumps({name: value}))
        case "settings":
            return flags.plus("--settings", json.dumps(value))
        case "disallowedTools":
            return flags.plus("--disallowedTools", *texts)
        case "additionalDirectories":
            return flags.plus("--add-dir", *texts)
    raise Bound(_REASONS.get(name) or f"the SDK's option {quoted(name)}")
