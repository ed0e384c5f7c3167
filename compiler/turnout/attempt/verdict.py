"""The verdict on an attempt that is over. No I/O.

An adapter's own `failures` come first, then error types and status codes. A message's words only refine the class,
but for a few that gateways send under a wrong status. The agent's prose and its tools' output are never evidence.
"""

from dataclasses import replace

from turnout.agents import rules
from turnout.agents.events import Complaint
from turnout.agents.failures import LAUNCH_FAILED, OK, OVERLOADED, TASK_FAILED, TIMEOUT, Verdict
from turnout.agents.reader import STOPPED_ON_A_CALL, is_prose
from turnout.agents.rules.common import BROKEN_INSTALL, REJECTED_FLAG
from turnout.agents.rules.notices import notice_in
from turnout.attempt.transcript import Transcript, opens_with_rule

_SHELL_EXIT_CODES = {124: TIMEOUT, 126: LAUNCH_FAILED, 127: LAUNCH_FAILED}
_AFTER_A_SIGNAL = (124, 129, 130, 137, 143)


def verdict_on(transcript: Transcript, exit_code: int | None, now: float, *, saw_it_all: bool = False) -> Verdict:
    """Judge a finished attempt. `exit_code` is None if the agent was killed.

    `saw_it_all` says that the transcript has all of the output, so an empty one means that the CLI printed nothing.
    """
    ending = _Ending(transcript, exit_code, now)
    if transcript.is_structured(failed=exit_code != 0):
        verdict = ending.from_events()
    else:
        verdict = ending.from_start_up(saw_it_all) or ending.from_text()
    if transcript.refusal and verdict.kind != OK:
        verdict = transcript.refusal
    # Turnout cannot expect to recognise an unknown program's errors, so a plain failure of one counts as certain.
    return verdict if transcript.adapter.speaks else replace(verdict, certain=True)


class _Ending:
    """The evidence of how an attempt ended, with one method for each way of judging it."""

    def __init__(self, transcript: Transcript, exit_code: int | None, now: float) -> None:
        self._transcript, self._exit_code, self._now = transcript, exit_code, now
        self._adapter, self._output, self._reader = transcript.adapter, transcript.output, transcript.output.reader
        self._declared = transcript.declared
        self._stderr = self._output.end_of_stderr()
        self._was_killed = exit_code is None or exit_code < 0 or exit_code in _AFTER_A_SIGNAL

    def from_events(self) -> Verdict:
        transcript = self._transcript
        if transcript.error:
            verdict = self._judge(transcript.error.complaint)
            return verdict if verdict.message else replace(verdict, message=self._last_line())
        if transcript.succeeded or (self._exit_code == 0 and self._reader.may_omit_its_result):
            return self._from_success()
        last_word = self._from_stderr()
        if last_word and last_word.certain and not (last_word.kind == LAUNCH_FAILED and transcript.has_spoken):
            return last_word
        if transcript.warning:
            return transcript.warning
        return self._unexplained(last_word.message if last_word else "its output ended before the result")

    def _from_success(self) -> Verdict:
        if self._exit_code != 0 and not (self._exit_code == 1 and self._reader.exit_code_is_stale):
            return self._uncertain(f"it failed after its result: {self._last_line()}")
        if self._transcript.answer_is_lost:
            return self._uncertain("its last event was too long to read, so the answer is not known")
        if self._transcript.unanswered_calls:
            return self._uncertain(STOPPED_ON_A_CALL)
        if self._reader.subagents:
            return self._uncertain("it ended before a subagent had finished")
        if not self._transcript.has_replied:
            return Verdict(OVERLOADED, message="the model's reply was empty", observed_at=self._now, private=True)
        return Verdict(OK, observed_at=self._now)

    def from_start_up(self, saw_it_all: bool) -> Verdict | None:
        """The verdict on a CLI that ended with no sign of having reached its model. None in any other case."""
        output, said = self._output, self._reader.without_noise(self._output.first_of_stderr)
        if (
            output.first_is_event is not None
            or output.reached_the_model
            or self._transcript.warning
            or self._was_killed
        ):
            return None
        owed_events = saw_it_all and self._adapter.prints_events
        if not (owed_events or (self._adapter.speaks and self._exit_code and said)):
            return None
        verdict = self._from_stderr()
        if verdict and rules.declared_rule(self._declared, verdict.message):
            return verdict
        # A rejected flag or a broken install outranks the last error, as a help text may follow and match any rule.
        if line := next((each for each in said if rules.matching_rule(REJECTED_FLAG + BROKEN_INSTALL, each)), None):
            reason = said[0] if line.lower().startswith("usage") else line
            return Verdict(LAUNCH_FAILED, message=reason, observed_at=self._now)
        if verdict and verdict.certain:
            return verdict
        message = verdict.message if verdict else "it printed nothing"
        return self._judge(Complaint(message, fallback=LAUNCH_FAILED))

    def from_text(self) -> Verdict:
        failed, stdout = self._exit_code != 0, self._output.end_of_stdout()
        on_stderr = self._from_stderr()
        if on_stderr and not failed:
            # The CLI exited with 0, so assume that it recovered from the error on stderr. The exceptions: one of the
            # adapter's own rules matches, or there is no answer and the line is marked as an error.
            declared = opens_with_rule(on_stderr.message, self._declared)
            if not (declared or (not stdout and self._reader.is_marked_as_error(on_stderr.message))):
                on_stderr = None
        if on_stderr and on_stderr.fails_over:
            return on_stderr
        if message := self._error_on_stdout(stdout, failed=failed):
            return self._judge(self._reader.complaint(message))
        if on_stderr and on_stderr.certain:
            return on_stderr
        if failed and not on_stderr and self._adapter.speaks and self._transcript.warning:
            return self._transcript.warning
        if on_stderr or failed:
            return self._unexplained(on_stderr.message if on_stderr else stdout.rpartition("\n")[2])
        return self._from_a_notice() or Verdict(OK, observed_at=self._now)

    def _from_a_notice(self) -> Verdict | None:
        """The verdict on a CLI that was asked for events, and gave a notice. As a guess, it benches nobody."""
        if not (self._adapter.speaks and self._adapter.prints_events) or self._output.reached_the_model:
            return None
        printed = self._output.start_of_stdout() or "\n".join(self._reader.without_noise(self._stderr))
        if not (kind := notice_in(printed, self._adapter.speaks.program)):
            return None
        return Verdict(kind, message=" ".join(printed.split())[:300], observed_at=self._now, private=True)

    def _error_on_stdout(self, stdout: str, *, failed: bool) -> str | None:
        declared, last_line = self._declared, stdout.rpartition("\n")[2]
        if self._reader.error_on_stdout(stdout, failed=failed):
            return stdout
        if not declared or is_prose(last_line):
            return None
        if failed:
            return last_line if rules.declared_rule(declared, last_line) else None
        return stdout if stdout == last_line and opens_with_rule(stdout, declared) else None

    def _from_stderr(self) -> Verdict | None:
        message = self._reader.last_error(self._stderr, str(self._output.stdout), killed=self._was_killed)
        if self._exit_code and not self._reader.echoes:
            declared = [line for line in self._stderr[-20:] if rules.declared_rule(self._declared, line)]
            message = "\n".join(declared[-1:] + ([message] if message and message not in declared else []))
        return self._judge(self._reader.complaint(message)) if message else None

    def _judge(self, complaint: Complaint) -> Verdict:
        meaning = self._adapter.speaks.exit_codes.get(self._exit_code or 0) if self._adapter.speaks else None
        if isinstance(meaning, int):
            complaint = complaint._replace(status=complaint.status or meaning)
        elif meaning and not (meaning == LAUNCH_FAILED and self._output.reached_the_model | self._output.opened):
            complaint = complaint._replace(kind=complaint.kind or meaning)
        return self._transcript.judge(complaint, self._now)

    def _unexplained(self, message: str) -> Verdict:
        """Judge by the exit code, as no error explains the end. `message` may be the agent's, so it is only shown."""
        verdict = self._judge(Complaint(""))
        if not verdict.certain and not self._transcript.has_spoken:
            kind = _SHELL_EXIT_CODES.get(self._exit_code or 0) or self._broken_install()
            verdict = Verdict(kind, observed_at=self._now) if kind else verdict
        return replace(verdict, message=message or self._last_line())

    def _broken_install(self) -> str | None:
        is_its_own = not (self._output.opened or self._reader.echoes)
        return LAUNCH_FAILED if is_its_own and rules.matching_rule(BROKEN_INSTALL, "\n".join(self._stderr)) else None

    def _uncertain(self, message: str) -> Verdict:
        return Verdict(TASK_FAILED, message=message, observed_at=self._now, certain=False)

    def _last_line(self) -> str:
        return next((line for line in reversed(self._stderr) if line.strip()), "it gave no reason")
