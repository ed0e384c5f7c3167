"""`make demo`: a job hits a quota in mid-run and finishes on its fallback. No agent CLI and no network is used."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

POLICY = """\
provider_availability:
  roles:
    developer:
      conformance_floor: advanced
      chain:
        - {adapter: claude, model: opus, conformance: expert}
        - {adapter: codex, model: gpt-6.2-sol, conformance: advanced}
"""
STAND_INS = {
    "claude": """\
import json, os, time
def emit(kind, **block):
    print(json.dumps({"type": kind, "message": {"content": [block]}}), flush=True)
def use(tool, output="", **given):
    emit("assistant", type="tool_use", id=tool, name=tool, input=given)
    emit("user", type="tool_result", tool_use_id=tool, content=output)
    time.sleep(float(os.environ["PAUSE"]))
print(json.dumps({"type": "system", "subtype": "init"}))
todos = [{"content": "Migrate the database", "status": "completed"}, {"content": "Finish the parser"}]
use("Bash", "3 tables migrated", command="./migrate")
use("TodoWrite", todos=todos)
open("parser.py", "w").write("def parse(text): ...")
use("Write", file_path="parser.py")
limit = "You've hit your session limit · resets 4:20am (Europe/Warsaw)"
spent = {"usage": {"input_tokens": 18200, "output_tokens": 450}, "total_cost_usd": 0.12}
print(json.dumps({"type": "result", "is_error": True, "result": limit, **spent}))
raise SystemExit(1)
""",
    "codex": """\
import json, os, re, sys, time
told = sys.stdin.read()
time.sleep(float(os.environ["PAUSE"]))
step, file = re.search(r"- .to do. (.*)", told)[1], re.search(r"were changed.- (\\S+)", told, re.S)[1]
migration = "has run, so I left it" if "./migrate  [exit code 0]" in told else "RAN TWICE"
said = f"[stand-in for codex] ./migrate {migration}. I was told of {file},\\nand did the plan's next step: {step}."
print(json.dumps({"type": "thread.started", "thread_id": "demo"}))
print(json.dumps({"type": "item.completed", "item": {"id": "0", "type": "agent_message", "text": said}}))
print(json.dumps({"type": "turn.completed", "usage": {"input_tokens": 15300, "output_tokens": 380}}))
""",
}


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="turnout-demo-") as scratch:
        demo = Demo(Path(scratch))
        print("Turnout is real here. `claude` and `codex` are STAND-IN scripts in a scratch folder.")
        heading("1. Compile this policy, and drill it")
        print(POLICY)
        demo.show("compile")
        demo.show("doctor", "--failover-drill")
        predicted = demo.ask("doctor", "--failover-drill")["elements"][1]["decision_hash"]
        demo.show("route", "developer")

        heading("2. A job hits a quota in mid-run, and its fallback picks up the plan")
        demo.show("run", "developer", "Write the parser", "--task-id", "T-17")
        demo.show("jobs")
        heading("3. Later jobs stay away until the quota is back")
        demo.show("status")

        heading("4. The receipt carries the hash that the drill predicted")
        log = [json.loads(line) for day in demo.project.glob(".sdd/audit/*.jsonl") for line in day.open()]
        (recorded,) = (each["details"]["decision_hash"] for each in log if each["details"].get("reason") == "failover")
        print(f"drill, before the outage: {predicted}\nreceipt of T-17:          {recorded}")
        if recorded != predicted:
            sys.exit("They differ.")
        print("They match.\n")
        demo.show("audit", "verify")


class Demo:
    def __init__(self, scratch: Path) -> None:
        self.project, programs = scratch / "project", scratch / "stand-ins"
        self.environ = {"HOME": str(scratch / "home"), "PATH": str(programs), "LANG": "C.UTF-8"}
        self.environ |= {name: os.environ[name] for name in ("TERM", "NO_COLOR") if name in os.environ}
        self.environ["PAUSE"] = "1" if sys.stdout.isatty() else "0"  # so that a person can follow the stand-ins
        self.project.mkdir()
        programs.mkdir()
        (self.project / "bernstein.yaml").write_text(POLICY)
        for name, script in STAND_INS.items():
            (programs / name).write_text(f"#!{sys.executable} -S\n# A stand-in for {name}.\n{script}", encoding="utf-8")
            (programs / name).chmod(0o755)

    def show(self, *arguments: str) -> None:
        print(f"$ turnout {shlex.join(arguments)}", flush=True)
        self._turnout(*arguments, stdout=None)
        print()

    def ask(self, *arguments: str) -> dict:
        return json.loads(self._turnout(*arguments, "--json", stdout=subprocess.PIPE))

    def _turnout(self, *arguments: str, stdout: int | None) -> str:
        argv = [sys.executable, "-B", "-m", "turnout", *arguments]
        done = subprocess.run(
            argv, cwd=self.project, env=self.environ, stdout=stdout, stderr=subprocess.STDOUT, encoding="utf-8"
        )
        if done.returncode:
            sys.exit(done.stdout or done.returncode)
        return done.stdout


def heading(text: str) -> None:
    print(f"\n== {text}\n")


if __name__ == "__main__":
    main()
