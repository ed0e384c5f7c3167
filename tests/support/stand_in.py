"""Driving `turnout-claude`, or the real `claude`, as a script or an SDK would."""

import json
import queue
import subprocess
import sys
import threading

STAND_IN = [sys.executable, "-m", "turnout.standin"]
AS_JSON = ["--output-format", "json"]
AS_A_STREAM = ["--output-format", "stream-json", "--verbose"]
AS_AN_SDK = [*AS_A_STREAM, "--input-format", "stream-json"]


def user(content, **more):
    return {"type": "user", "message": {"role": "user", "content": content}, "parent_tool_use_id": None, **more}


def request(subtype, **more):
    return {"type": "control_request", "request_id": f"for_{subtype}", "request": {"subtype": subtype, **more}}


def lines(*messages):
    return "".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in messages)


def messages_in(printed):
    return [json.loads(line) for line in printed.splitlines()]


def kinds(messages):
    return [each["subtype"] if each["type"] == "system" else each["type"] for each in messages]


def blocks_in(messages, kind):
    contents = (each["message"]["content"] for each in messages if each["type"] in ("assistant", "user"))
    return [block for content in contents if isinstance(content, list) for block in content if block["type"] == kind]


class Talk:
    """A conversation whose stdin stays open. Use it in a `with` block. `heard` has every message so far."""

    def __init__(self, site, *flags, program=STAND_IN, **options):
        self.process = site.start(*AS_AN_SDK, *flags, program=program, stdin=subprocess.PIPE, **options)
        self.heard, self._lines = [], queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.process.kill()  # or closing its stdout would wait for the thread that reads it
        self.process.__exit__(*failure)

    def send(self, *messages):
        self.process.stdin.write(lines(*messages))
        self.process.stdin.flush()

    def until(self, kind):
        while (line := self._lines.get(timeout=180)) is not None:
            self.heard.append(message := json.loads(line))
            if kinds([message]) == [kind]:
                return message
        assert kind is None, f"it exited before any {kind}: {self.process.stderr.read()}"
        return None

    def ask(self, subtype, **more):
        self.send(request(subtype, **more))
        return self.until("control_response")["response"]

    def turn(self, content, **more):
        self.send(user(content, **more))
        return self.until("result")

    def end(self):
        """Its exit code and its stderr."""
        self.process.stdin.close()
        self.until(None)
        return self.process.wait(60), self.process.stderr.read()

    def _listen(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)
