"""Scripts in place of Claude Code, for crowds. Each job is told its part in the variable PART."""

import json

from support.subscription import ENDED, SAID, STARTED, printing

RATE_LIMIT = 'API Error: 429 {"type":"error","error":{"type":"rate_limit_error","message":"Too many requests"}}'
_RETRY = {"type": "system", "subtype": "api_retry", "error_status": 429, "error": "rate_limit", "retry_delay_ms": 100}
OPENS, REPLIES, RETRIES, FINISHES = printing(STARTED), printing(SAID), printing(_RETRY), printing(SAID, ENDED)


def gives_up(message=RATE_LIMIT):
    ended = {"type": "result", "subtype": "success", "is_error": True, "result": message}
    return f"cat <<'END'\n{json.dumps(ended)}\nEND\nexit 1\n"


def until_there_is(file, doing=""):
    return f"until [ -e {file} ]; do\n{doing}sleep 0.1\ndone\n"


def cast(site, **parts):
    """`touch $PART.began` tells the test that the agent runs."""
    cases = "".join(f"{name})\n{script};;\n" for name, script in parts.items())
    site.install("claude", script=f"{OPENS}touch $PART.began\ncase $PART in\n{cases}esac".replace("touch ", ": >"))
    site.install("codex")


class Streams:
    """Shell for an agent that works for some seconds, and logs its start and its end. It notes a kill too."""

    def __init__(self, log):
        self._log = log

    def script(self, seconds):
        ends = f"trap 'echo - $$ >>{self._log}; exit' TERM"
        return f"{ends}\necho + $$ $PART >>{self._log}\nsleep {seconds} & wait\necho - $$ >>{self._log}\necho done"

    def lines(self):
        return [each.split() for each in self._log.read_text().splitlines()] if self._log.exists() else []

    def started(self):
        return [each[-1] for each in self.lines() if each[0] == "+"]

    def most_at_once(self):
        running, most = set(), 0
        for sign, pid, *_ in self.lines():
            (running.add if sign == "+" else running.discard)(pid)
            most = max(most, len(running))
        return most
