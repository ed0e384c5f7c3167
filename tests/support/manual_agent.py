"""Stands in for Claude Code and Codex in the manual's examples. Its first argument says which of them it is.

Each prompt that the manual uses has a script here: a list of steps for each launch, whichever CLI that goes to.
"""

import json
import sys
import time
from pathlib import Path

FINDING = "parser.py:12: parse() fails on an empty file."
SCRIPTS = {
    "Review parser.py": [[("read", "parser.py"), ("say", FINDING)]],
    "Review the tests": [[("read", "test_parser.py"), ("hang",)], [("say", "test_parser.py:7: asserts nothing.")]],
    "Review this diff": [[("say", FINDING)]],
    "Judge parser.py": [[("say", '{"verdict": "reject"}')]],
    "Fix the failing test": [[("write", "parser.py"), ("say", "Fixed: parse() now accepts an empty file.")]],
    "Write the parser": [
        [("run", "./migrate", "3 tables migrated"), ("write", "parser.py"), ("quota",)],
        [("say", "The parser is finished.")],
    ],
    "Plan the lexer": [
        [("read", "parser.py"), ("say", "1. Read tokens. 2. Report columns.")],
        [("write", "lexer.py"), ("say", "The lexer is written.")],
    ],
    "Add a changelog": [[("say", "Done.")], [("write", "CHANGELOG.md"), ("say", "I added CHANGELOG.md.")]],
    "Upgrade the dependencies": [
        [("write", "requirements.txt"), ("quota",)],
        [("say", "All dependencies are up to date.")],
        [("say", "I upgraded click and jinja2.")],
    ],
    "Rename the tokens": [[("use", 0.95, 0.4), ("say", "I renamed them.")]],
}
# What `init` and the drill ask.
ANSWERS = {
    ("--version",): "99.0.0",
    ("auth", "status"): {"loggedIn": True},
    ("login", "status"): "Logged in",
    ("debug", "models"): {"models": [{"slug": "gpt-6.2-sol"}]},
}


def install(site):
    for name in ("claude", "codex"):
        site.script(site.bin / name, f'exec "{sys.executable}" -IS "{__file__}" {name} "{site.root}" "$@"')
    site.script(site.bin / "make", "echo 12 passed")


def _emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


class Claude:
    def __init__(self, session):
        _emit("system", subtype="init", session_id=session)

    def _use(self, tool, output="", **given):
        _emit("assistant", message={"content": [{"type": "tool_use", "id": tool, "name": tool, "input": given}]})
        _emit("user", message={"content": [{"type": "tool_result", "tool_use_id": tool, "content": output}]})

    def read(self, file):
        self._use("Read", file_path=file)

    def run(self, command, output):
        self._use("Bash", output, command=command)

    def write(self, file):
        Path(file).write_text("changed\n")
        self._use("Write", file_path=file)

    def use(self, *shares):
        resets = {"five_hour": time.time() + 9000, "seven_day": time.time() + 300_000}
        windows = {n: {"utilization": s, "resetsAt": resets[n]} for n, s in zip(resets, shares, strict=True)}
        _emit("rate_limit_event", rate_limit_info={"status": "allowed", "unifiedWindows": windows})

    def hang(self):
        time.sleep(120)

    def say(self, text):
        _emit("assistant", message={"content": [{"type": "text", "text": text}]})
        usage = {"input_tokens": 18200, "output_tokens": 450}
        _emit("result", subtype="success", is_error=False, result=text, usage=usage, total_cost_usd=0.12)

    def quota(self):
        # Always some hours ahead, so that the quota never comes back in the middle of a page.
        hour = time.strftime("%I%p", time.gmtime(time.time() + 4 * 3600)).lstrip("0").lower()
        self.fail(f"You've hit your session limit · resets {hour} (UTC)")

    def fail(self, message):
        usage = {"input_tokens": 9100, "output_tokens": 220}
        _emit("result", is_error=True, result=message, usage=usage, total_cost_usd=0.06)
        sys.exit(1)


class Codex:
    def __init__(self, session):
        _emit("thread.started", thread_id=session)

    def write(self, file):
        Path(file).write_text("changed\n")
        change = {"id": "2", "type": "file_change", "changes": [{"path": file, "kind": "update"}]}
        _emit("item.completed", item=change | {"status": "completed"})

    def say(self, text):
        _emit("item.completed", item={"id": "1", "type": "agent_message", "text": text})
        _emit("turn.completed", usage={"input_tokens": 15300, "output_tokens": 380})


def main(name, folder, *arguments):
    if arguments in ANSWERS:
        print(json.dumps(ANSWERS[arguments]))
        return
    # A CLI that goes on in its session is not given the prompt again, so the session's id names the script too.
    given = sys.stdin.read() + " ".join(arguments)
    sessions = {f"00000000-0000-4000-8000-{number:012}": prompt for number, prompt in enumerate(SCRIPTS)}
    session = next(each for each, prompt in sessions.items() if prompt in given or each in given)
    script, launches = SCRIPTS[sessions[session]], Path(folder, session)
    number = int(launches.read_text()) if launches.exists() else 0
    launches.write_text(str(number + 1))
    cli = {"claude": Claude, "codex": Codex}[name](session)
    for step, *details in script[min(number, len(script) - 1)]:
        getattr(cli, step)(*details)


if __name__ == "__main__":
    main(*sys.argv[1:])
