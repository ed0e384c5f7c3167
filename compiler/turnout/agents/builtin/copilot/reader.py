"""Reading Copilot CLI: its events, and its session file, which is the only source of token counts."""

import re
from collections.abc import Iterable, Iterator

from turnout.agents.builtin.copilot import errors, quotas
from turnout.agents.builtin.copilot.work import Work
from turnout.agents.events import Activity, Complaint, Done, Error, Event, Model, Retry, Session, Text, Usage
from turnout.agents.failures import TASK_FAILED
from turnout.agents.fields import Document, get, items, mapping, text, total, whole
from turnout.agents.reader import STOPPED_ON_A_CALL, Reader

_EVENT = r"(session|assistant|model|tool|user|subagent|system|agent)\.\w+|abort"
_SUMMARY = r"(Changes|Duration|Tokens|Resume|Requests|AI (Credits|Units)) {2,}\S"
_RETRYING = r"● ((Request failed|Response was interrupted) due to [\w ]{1,40}\. Retrying\.\.\.)"
_RETRYING += r"(\s+● Operation cancelled by user)?\Z"
_FILTERED = "The model returned no content because the response was blocked by content filtering."
_ENDS_THE_TURN = ("policy_blocked", "compaction_static_context_blocked")


class CopilotReader(Reader):
    noise = rf"{_SUMMARY}|Package extraction took|Exiting…|Error executing prompt: .* after disposal has started"
    reached_the_model = r"Resume {2,}copilot --resume"
    whole_errors = re.escape(_FILTERED)
    lines_in_an_error = 12

    def __init__(self) -> None:
        super().__init__()
        self._work = Work()
        self.subagents = self._work.subagents
        self._awaits_a_tool = False  # the last reply asked for a tool, and nothing has come of that yet
        self._is_open = self._has_asked = self._was_aborted = self._is_done = False
        self._streamed: list[str] = []  # streamed text that no `assistant.message` has repeated yet
        self._reply_goes_on = False
        self._failed_request: Complaint | None = None
        self._may_survive = False  # the last request was rejected, and no event has shown yet that the CLI went on
        self._failure: Complaint | None = None  # the first error that ended the turn
        self._has_a_last_word = False  # stderr has had a line that is not noise
        # From the session file.
        self._usage, self._finish_reason, self._has_shut_down = Usage(None, None), "", False

    def event(self, event: Document) -> Iterable[Event] | None:
        kind, data = text(event, "type"), mapping(event, "data")
        if kind == "result" and "exitCode" in event and "sessionId" in event:
            return list(self._result(event))
        if not (re.fullmatch(_EVENT, kind) and "data" in event):
            return None
        opening, self._is_open = [Session(self.given_session)] * (not self._is_open), True
        is_a_subagents = bool(event.get("agentId") or data.get("parentToolCallId"))
        own = () if is_a_subagents else self._of_the_main_agent(kind, data)
        return [*opening, *self._of_any_agent(kind, data), *own]

    def _of_any_agent(self, kind: str, data: Document) -> Iterator[Event]:
        if kind.startswith("assistant.") and kind.endswith("_delta"):
            yield from self._survived()
            yield Activity()
        elif kind == "session.quota_observation":
            yield from quotas.from_observation(mapping(data, "observation"))
        else:
            yield from self._work.events(kind, data)

    def _of_the_main_agent(self, kind: str, data: Document) -> Iterator[Event]:
        """A subagent's words are not the answer, and its failures do not end the run."""
        match kind:
            case "model.call_start":
                self._has_asked, self._streamed = True, []
            case "assistant.message_delta":
                self._streamed.append(text(data, "deltaContent"))
            case "assistant.turn_end" if self._streamed:
                # The reply hit its length limit. The CLI asks for the rest, and its message will hold only the rest.
                yield Text("".join(self._streamed), continues=self._reply_goes_on)
                self._streamed, self._reply_goes_on = [], True
            case "assistant.message":
                yield from self._message(data)
            case "model.call_failure" if _is_the_main_agents(data):
                yield from self._request_failed(data)
            case "session.error" if data.get("errorType") not in ("model_call", "hook"):  # not fatal
                yield self._fail(errors.from_session(data, self._failed_request))
            case "session.warning" if data.get("warningType") in _ENDS_THE_TURN:
                yield self._fail(Complaint(text(data, "message"), kind=TASK_FAILED))
            case "session.task_complete" if data.get("success") is not False and text(data, "summary"):
                yield Text(text(data, "summary"))
            case "session.model_change" if _is_its_own_switch(data):
                yield Model(text(data, "newModel"), changed=True)
            case "tool.execution_start" | "tool.execution_complete":
                self._awaits_a_tool = False
            case "abort":
                self._was_aborted = True

    def _message(self, data: Document) -> Iterator[Event]:
        said, self._has_asked, self._failed_request = text(data, "content"), True, None
        yield from self._survived()
        yield Model(text(data, "model"))
        self._awaits_a_tool = bool(items(data, "toolRequests"))
        if said == _FILTERED and not items(data, "toolRequests"):  # the CLI's own notice, sent as if it were the answer
            yield self._fail(Complaint(said, kind=TASK_FAILED))
        elif said.strip():
            yield Text(said, continues=self._reply_goes_on or bool(data.get("chunkIndex")))
        self._streamed, self._reply_goes_on = [], False

    def _request_failed(self, data: Document) -> Iterator[Event]:
        yield from self._survived()
        yield from quotas.from_snapshots(mapping(data, "quotaSnapshots"))
        self._failed_request = complaint = errors.from_request(data)
        self._streamed = []
        # After most 4xx errors the CLI renews a token or shortens the history, and soon goes on or gives up.
        self._may_survive = 400 <= (complaint.status or 0) < 500 and complaint.status not in (408, 429)
        yield Error(complaint, final=False) if self._may_survive else Retry(complaint)

    def _survived(self) -> Iterator[Event]:
        """If the CLI has gone on after a rejected request, clears that error by starting a new turn."""
        if self._may_survive and not self._failure:
            yield Session(self.given_session)
        self._may_survive = False

    def _fail(self, complaint: Complaint) -> Error:
        self._failure = self._failure or complaint
        return Error(self._failure)

    def _result(self, result: Document) -> Iterator[Event]:
        yield from self._work.end()
        if text(result, "sessionId") != self.given_session or not self._is_open:
            yield Session(text(result, "sessionId"))
        if self._failure:
            yield Error(self._failure)
        elif result.get("outcome") == "blocked":
            reason = text(result, "blocker", "reason")
            yield Error(Complaint(f"it says that it is blocked. {reason}".strip(), kind=TASK_FAILED))
        elif result["exitCode"] != 0 or self._was_aborted:
            yield Error(self._failed_request or Complaint("its turn was stopped" * self._was_aborted))
        elif not self._has_asked:  # a hook, or a command such as /compact
            yield Error(Complaint("it sent no request to the model", kind=TASK_FAILED))
        elif self._awaits_a_tool:
            yield Error(Complaint(STOPPED_ON_A_CALL))
        else:
            self._is_done = True
            yield Done()
            yield from self._cut_off()

    def session_record(self, record: Document) -> Iterator[Event]:
        if record.get("type") == "session.usage_record":
            used, so_far = mapping(record, "data", "usage"), self._usage
            self._usage = Usage(
                total(so_far.input_tokens, whole(used, "inputTokens")),
                total(so_far.output_tokens, whole(used, "outputTokens")),
            )
            yield self._usage
            yield from quotas.from_snapshots(mapping(used, "quotaSnapshots"))
            if _is_the_main_agents(used) and not record.get("agentId"):
                self._finish_reason = text(used, "finishReason")
        elif record.get("type") == "session.shutdown":
            self._has_shut_down = True
            yield from self._cut_off()

    def _cut_off(self) -> Iterator[Event]:
        """Turns a success into an error if the reply was cut off, which Copilot CLI does not report as a failure.

        That is known only after both the result on stdout and the shutdown in the session file, in either order.
        """
        if self._is_done and self._has_shut_down and self._finish_reason in ("length", "content_filter"):
            yield Error(Complaint(f"the reply was cut off, with reason {self._finish_reason}", kind=TASK_FAILED))

    def stderr(self, line: str) -> Iterable[Event]:
        self._has_a_last_word |= bool(self.without_noise([line]))
        return ()

    def error_on_stdout(self, stdout: str, *, failed: bool) -> bool:
        """In text mode, a run that was killed between two tries shows only a notice."""
        is_between_tries = failed and not self._has_a_last_word and re.search(_RETRYING, stdout)
        return bool(is_between_tries) or super().error_on_stdout(stdout, failed=failed)

    def complaint(self, message: str) -> Complaint:
        notice = re.search(_RETRYING, message)
        return errors.from_words(notice[1] if notice else message)


def _is_its_own_switch(change: Document) -> bool:
    """The CLI reports the model that it begins with, and a new effort, in the same way."""
    is_unasked = bool(change.get("cause")) or change.get("source") == "automatic"
    return is_unasked and change.get("previousModel") != change.get("newModel")


def _is_the_main_agents(request: Document) -> bool:
    """Whether a request is the main agent's. The CLI also asks for summaries and titles, and goes on if those fail."""
    purpose = text(request, "interactionType")
    is_an_aside = purpose not in ("", "conversation-agent", "conversation-user")
    return not is_an_aside and get(request, "source") in (None, "top_level")
