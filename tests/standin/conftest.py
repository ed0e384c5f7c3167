import json

import pytest

from support.site import DATA, QUOTA
from support.stand_in import STAND_IN, lines

_USAGE = {"input_tokens": 7, "cache_read_input_tokens": 3, "output_tokens": 2}
_INIT = {"type": "system", "subtype": "init", "model": "claude-opus-5", "session_id": "$session"}
_CALL = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": "make"}}
_CALLS = {"type": "assistant", "message": {"id": "1", "model": "claude-opus-5", "content": [_CALL], "usage": _USAGE}}
_SAYS = {
    "type": "assistant",
    "message": {"model": "claude-opus-5", "content": [{"type": "text", "text": "By Claude."}]},
}
_RESULT = {"type": "result", "subtype": "success", "usage": _USAGE, "total_cost_usd": 0.25, "session_id": "$session"}
_ERROR = {"model": "<synthetic>", "content": [{"type": "text", "text": QUOTA}]}
_RETRY = {"type": "system", "subtype": "api_retry", "error_status": 529, "error": "overloaded"}
_FAILS = [
    {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected"}},
    {"type": "assistant", "message": _ERROR, "error": "rate_limit"},
    _RESULT | {"is_error": True, "result": QUOTA, "terminal_reason": "api_error"},
]
_WORKS = [_SAYS, _RESULT | {"is_error": False, "result": "By Claude."}]
_CLAUDES = {
    "works": _WORKS,
    "recovers": [_RETRY, *_WORKS],
    "is spent": _FAILS,
    "is spent in mid-turn": [_CALLS, _RETRY, *_FAILS],
}
_FINDS_ITS_SESSION = "for each; do case $last in --session-id|--resume) session=$each;; esac; last=$each; done"


class Agents:
    """Shell scripts that print what Claude Code and Codex would. The chain has both."""

    def __init__(self, site):
        self._site = site
        site.env["TURNOUT_CHAIN"] = "claude/opus,codex/gpt-5.5"
        self.claude("works")
        self.codex()

    def claude(self, how):
        printed = "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in [_INIT, *_CLAUDES[how]])
        ending = f'echo "{QUOTA}" >&2; exit 1' if "spent" in how else "echo A remark. >&2"
        self._site.install("claude", script=f"{_FINDS_ITS_SESSION}\ncat <<END\n{printed}END\n{ending}")

    def codex(self, pause_after=None):
        """It talks, changes a file and runs a command. It may pause after a line, until there is a file `go`."""
        recorded = (DATA / "streams/codex-ok.jsonl").read_text().splitlines()
        parts = [recorded] if pause_after is None else [recorded[:pause_after], recorded[pause_after:]]
        pause = "\necho $$ >../pid; until [ -e ../go ]; do sleep 0.02; done\n"
        self._site.install("codex", script=pause.join(f"cat <<'END'\n{lines(*each)}END" for each in parts))

    def args(self, name):
        return (self._site.root / f"{name}.args").read_text().strip()

    def run(self, *arguments, **options):
        return self._site.run(*arguments, program=STAND_IN, **options)

    def jobs(self):
        return [self._site.json("show", each["id"]) for each in self._site.json("jobs")["jobs"]]


@pytest.fixture
def agents(site):
    return Agents(site)
