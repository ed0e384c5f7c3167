"""Noticing that a CLI asks someone to log in, in plain text. Nobody can answer, so it would wait for ever. No I/O.

An agent may quote the same words. So they count only at the start of a line, near the start of the output, and until
something else is printed.
"""

import re
from typing import NamedTuple

from turnout.agents.failures import AUTH, Verdict
from turnout.agents.reader import is_prose
from turnout.agents.rules.notices import notice_in

# A CLI that goes on by itself, with a login that it finds after all, does so within this time.
_SECONDS_TO_GO_ON, _SECONDS_IF_IN_DOUBT = 5.0, 20.0
_MOST_BYTES, _LONGEST_BANNER_LINES = 16384, 20

_LOGIN = r"\b(log ?-?in|sign[ -]?in|(re-?)?authenticat\w+|authori[sz]\w+|oauth|sso)\b"
_SECRET = r"\b(code|token|api[ _-]?key|password|passphrase)\b"
_YES_OR_NO = r"[\[(]y(es)?[/|]no?[\])]|\(y\)es/\(n\)o"
_ORDER = r"(please |then |now )?(visit|open|go to|navigate to|browse to|use a web browser)\b"
_QUESTION = "|".join(
    [
        rf"(?=.*{_LOGIN})(opening|do you|would you|you (are|need|must)|not|no|log|sign|(re-?)?auth|open|continue"
        rf"|(your )?(session|token|credentials))[^\"`]*({_YES_OR_NO})",
        rf"(please )?(enter|paste|type|provide) [\w ()'-]{{0,40}}{_SECRET}[^\"`]{{0,60}}[:>?]",
        r"(\w+ )?((authori[sz]ation|verification|login) code|api[ _-]?key|password)( for \S+)? ?[:>] ?$",
        rf"(please )?(press|hit) (enter|return|any key)\b.*({_LOGIN}|browser)",
        rf"{_ORDER}.*(\b(to|and) (\w+ ){{0,2}}{_LOGIN}|enter (the |this )?code|https?://\S+/(device|activate))",
        rf"(please |to )(complete |finish )?(the )?{_LOGIN}.{{0,40}}\b(visit|open|go to|browser|at https?:)",
        r"(attempting to |automatically )*open(ing)? (the |an? |your )?"
        rf"({_LOGIN}.{{0,30}} (page|url)|(default |web )?browser (to|for) .{{0,20}}{_LOGIN})",
        r"(first,? copy |enter )?(your |the |this )?(one-time|device|user) code\b.{0,30}\b\w{4}-?\w{4,5}\b",
    ]
)
_WAITING = rf"(still )?(waiting|polling)\b.{{0,30}}({_LOGIN}|\bauth\b|browser)"
# What comes with a question: an address, a code, a countdown, a frame.
_ASIDE = (
    r"$|.*(https?://|browser|ctrl.c|expires? in|\bthe code\b|\bcode:)|(?-i:[A-Z0-9]{4}-?[A-Z0-9]{4,5})\W*$"
    r"|(still )?(waiting|polling)\b|(warning|otherwise)\b"
)
_LOGGED_OUT = rf"not (logged|signed|authenticated)|no .{{0,20}}credentials|{_LOGIN} (is )?(required|needed)|expired"
_NOT_ASKING = r".*(\bmcp\b|succe(ss|eded)|(logged|signed) in as|\b(another|different|other) account)"
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_DECORATION = re.compile(r"(\[[\w .-]{1,30}\] |[a-z][\w.-]{0,30}: (?=[A-Z])|\d\. |[^\w\"'`#<{]){0,80}")


class _Question(NamedTuple):
    is_open: bool  # nothing else has been printed since
    is_doubtful: bool  # the CLI may be quoting it, or may need no answer


class Login:
    """Reads the start of one attempt's stdout and stderr. `prints_events` says that plain text is never the agent's."""

    def __init__(self, prompt: str, *, prints_events: bool) -> None:
        self._prompt, self._prints_events = prompt, prints_events
        self._printed, self._last_stream = b"", ""
        self._is_read = True
        self._question: _Question | None = None
        self._asked_at: float | None = None

    def feed(self, stream: str, chunk: bytes) -> None:
        if len(self._printed) <= _MOST_BYTES:
            separator = b"" if stream == self._last_stream or self._printed.endswith(b"\n") else b"\n"
            self._printed += separator + chunk[: _MOST_BYTES + 1]
            self._last_stream, self._is_read = stream, False

    def overdue(self, moment: float, last_sign_of_life: float) -> Verdict | None:
        """The verdict with which to end the CLI now, if its question has gone unanswered."""
        question = self._read()
        if not (question and question.is_open):
            self._asked_at = None
            return None
        self._asked_at = moment if self._asked_at is None else self._asked_at
        # A CLI that waits for a login may print a spinner and poll its server, so only doubt makes those count.
        due = last_sign_of_life + _SECONDS_IF_IN_DOUBT if question.is_doubtful else self._asked_at + _SECONDS_TO_GO_ON
        return _verdict(question) if moment >= due else None

    @property
    def is_waiting(self) -> bool:
        return self._asked_at is not None

    def after_exit(self, *, failed: bool) -> Verdict | None:
        """The verdict on a CLI that asked and then exited, having read the prompt or the end of stdin as its answer."""
        question = self._read()
        if question and not question.is_doubtful and (failed or (question.is_open and self._prints_events)):
            return _verdict(question)
        return None

    def _read(self) -> _Question | None:
        if not self._is_read:
            is_near_the_start = len(self._printed) <= _MOST_BYTES
            self._question = self._question_in(self._printed.decode(errors="replace")) if is_near_the_start else None
            self._is_read = True
        return self._question

    def _question_in(self, printed: str) -> _Question | None:
        whole = re.split(r"\r\n|[\r\n]", _COLOUR.sub("", printed))
        lines = [_DECORATION.sub("", each[:400], count=1).strip() for each in whole]
        first = next((number for number, line in enumerate(lines) if self._asks(line)), None)
        if first is None:
            return None
        before, after = [each for each in whole[:first] if each.strip()], lines[first + 1 :]
        if any(re.search(r"(?i)\bmcp\b", each) for each in before[-1:]):
            return None  # the login is a tool's, and the CLI can do without
        is_open = all(map(self._goes_with_a_question, after))
        only_waits, gives_an_address = not any(map(_is_a_question, lines[first:])), "://" in "".join(whole)
        if only_waits and not gives_an_address:
            return None  # as a wrapper may say while it fetches a token
        if self._prints_events:
            return _Question(is_open, only_waits)
        if len(before) > _LONGEST_BANNER_LINES or any(map(is_prose, before + after)):
            return None
        others = [each for each in before if not re.search(_LOGGED_OUT, each, re.I)]
        if others and others[-1].rstrip().endswith(":"):
            return None  # it introduces a quotation
        awaits_someone = first == len(lines) - 1 or any("://" in each for each in lines[first:])
        return _Question(is_open, only_waits or bool(others and not awaits_someone))

    def _asks(self, line: str) -> bool:
        if not (_is_a_question(line) or re.match(_WAITING, line, re.I)) or re.match(_NOT_ASKING, line, re.I):
            return False
        return self._prints_events or line not in self._prompt

    def _goes_with_a_question(self, line: str) -> bool:
        if line.startswith("{") or re.match(_NOT_ASKING, line, re.I):
            return False
        return bool(re.match(_ASIDE, line, re.I)) or _is_a_question(line) or line in self._prompt


def _is_a_question(line: str) -> bool:
    if re.match(_QUESTION, line, re.I):
        return True
    return bool(re.match(rf"[^\"`]*({_YES_OR_NO})\W*$", line, re.I)) and notice_in(line, "") == AUTH


def _verdict(question: _Question) -> Verdict:
    message = "it asks for a login, which nobody can give it here. Start it by hand, and log in"
    return Verdict(AUTH, message=message, private=question.is_doubtful)
