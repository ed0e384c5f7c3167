"""When to end an agent that has reached a limit on its spend. No I/O.

The reply that reached it is paid for, and may be the answer. So the agent is ended only when it would need another.
"""

import re
from collections.abc import Iterable

from turnout.agents.events import Event, ToolCall
from turnout.agents.reader import MIX, Reply
from turnout.attempt.transcript import Transcript

_GIVES_THE_ANSWER = r"(?i)structured_?output"
_SECONDS_TO_FINISH = 2  # a subagent's last count may come late, when the agent is already giving its answer


class Overrun:
    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._ids: set[str] = set()
        self._is_answering = self._is_reached = self._has_gone_on = False
        self._due: float | None = None

    def note(self, signs: Iterable[Event | Reply]) -> None:
        for sign in signs:
            if isinstance(sign, ToolCall):
                self._is_answering = bool(re.fullmatch(_GIVES_THE_ANSWER, sign.name))
            elif isinstance(sign, Reply) and sign.id != MIX and (not sign.id or sign.id not in self._ids):
                self._ids.add(sign.id)
                self._has_gone_on = self._is_reached
                self._is_answering |= sign.is_last

    def must_end(self, moment: float) -> bool:
        """Ask only once the limit is reached."""
        transcript, self._is_reached = self._transcript, True
        if self._has_gone_on and self._due is None:  # as when a hook sends it back to work, with no tool between
            self._due = moment + _SECONDS_TO_FINISH
        if self._due is not None and moment >= self._due:
            return not transcript.has_ended or bool(transcript.background.tasks)
        needs_another = transcript.unanswered_calls or transcript.awaits_model
        return bool(needs_another) and not (transcript.has_ended or self._is_answering)
