"""A scratch machine: its own HOME, PATH and project, in which the real command line runs."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import yaml

from support.warm import SCRIPT, Warm
from turnout import Router

REPOSITORY = Path(__file__).parents[2]
DATA = REPOSITORY / "tests" / "data"
EXAMPLE_POLICY = (REPOSITORY / "bernstein.yaml").read_text()
TURNOUT = [sys.executable, "-m", "turnout"]
_WARM = Warm()

QUOTA = "You've hit your limit · resets 1pm (Europe/Lisbon)"
BAD_KEY = "Invalid API key · Fix external API key"
# Shell for a stand-in. It returns once a daemon has a session of its own, and has written its id to the file `pid`.
DAEMON = "(setsid sh -c 'echo $$ >pid; exec sleep 600' &); until [ -s pid ]; do sleep 0.02; done"

# Found once, before any test replaces PATH. No agent CLI is ever on a test's PATH.
_TOOL_NAMES = ["bash", "cat", "date", "git", "head", "mktemp", "rm", "setsid", "sh", "sleep", "tr", "yes"]
_TOOLS = {name: path for name in _TOOL_NAMES if (path := shutil.which(name))}
OPENSSL = shutil.which("openssl")
# A lookup of prices takes a second, so the tests share one cache.
_PRICES = Path(__file__).parents[2] / ".pytest_cache" / "prices"


def element(name, conformance="advanced"):
    adapter, _, model = name.partition("/")
    return {"adapter": adapter, "model": model, "conformance": conformance}


def policy(roles=None, /, **settings):
    """`policy({"developer": ["claude/opus"]}, audit={...})`"""
    roles = roles or {"developer": ["claude/opus", "codex/gpt-5.2"]}
    chains = {role: {"chain": [element(name) for name in names]} for role, names in roles.items()}
    return {"provider_availability": {"roles": chains}, **({"turnout": settings} if settings else {})}


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def is_alive(pid):
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except ProcessLookupError:
        return False
    except FileNotFoundError:
        return not Path("/proc/self").exists()


class Clock:
    def __init__(self, now=1_798_000_000.0):
        self.now = now

    def __call__(self):
        return self.now


class Started(subprocess.Popen):
    """A `with` block that fails does not wait for the process, whose agent may sleep for minutes."""

    def __exit__(self, failure, *details):
        if failure:
            self.kill()
        super().__exit__(failure, *details)


class Site:
    may_start_warm = True

    def __init__(self, root):
        self.root, self.home, self.project, self.bin = root, root / "home", root / "project", root / "bin"
        for folder in (self.home, self.project, self.bin):
            folder.mkdir(parents=True)
        for name, path in _TOOLS.items():
            (self.bin / name).symlink_to(path)
        self.config, self.audit = self.project / "bernstein.yaml", self.project / ".sdd" / "audit"
        self.table = self.project / "generated" / "routing-table.json"
        self.state = self.home / ".local" / "state" / "turnout"
        self.key = self.home / ".local" / "state" / "bernstein" / "audit.key"
        self.env = {"HOME": str(self.home), "PATH": str(self.bin), "LANG": "C.UTF-8", "TZ": "UTC"}
        self.env["TURNOUT_PRICE_CACHE"] = str(_PRICES)

    def write_policy(self, content=None):
        content = policy() if content is None else content
        self.config.write_text(content if isinstance(content, str) else yaml.safe_dump(content))

    def install(self, *names, script="echo done"):
        """Stand-ins: shell scripts that note each launch, and keep their arguments and prompt."""
        for name in names:
            notes = f'echo {name} >>"{self.root}/launches"; echo "$@" >"{self.root}/{name}.args"'
            self.script(self.bin / name, f'{notes}; cat >"{self.root}/{name}.prompt"\n{script}')

    def install_failing(self, name, message, before=""):
        self.install(name, script=f"{before}\ncat >&2 <<'END'\n{message}\nEND\nexit 1")

    def uninstall(self, name):
        (self.bin / name).unlink()

    def script(self, path, body):
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return str(path)

    def launches(self):
        file = self.root / "launches"
        return file.read_text().split() if file.exists() else []

    def prompt_of(self, name):
        return (self.root / f"{name}.prompt").read_text()

    def start(self, *arguments, program=TURNOUT, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.project}
        argv = [*program, *map(str, arguments)]
        return Started(argv, env=self.env | (env or {}), encoding="utf-8", **pipes | options)

    def run(self, *arguments, code=0, stdin=None, **options):
        exit_code, stdout, stderr = self._run_to_its_end([*map(str, arguments)], stdin, **options)
        assert "Traceback" not in (stderr or ""), stderr
        assert code is None or exit_code == code, f"exit {exit_code}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(arguments, exit_code, stdout, stderr)

    def _run_to_its_end(self, arguments, stdin, program=TURNOUT, env=None, **options):
        may_be_warm = self.may_start_warm and program == TURNOUT and options.keys() <= {"cwd"}
        environ = {name: os.fspath(value) for name, value in (self.env | (env or {})).items()}
        if may_be_warm and _WARM.can_start(arguments, environ):
            return _WARM.run(arguments, environ, options.get("cwd", self.project), stdin, timeout=300)
        process = self.start(*arguments, stdin=subprocess.PIPE, program=program, env=env, **options)
        stdout, stderr = process.communicate(stdin, timeout=300)
        return process.returncode, stdout, stderr

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def python(self, source, *arguments, **options):
        return self.run(source, *arguments, program=[sys.executable, "-c"], **options)

    def warm_python(self, source):
        """For a script that does not care what is already imported."""
        is_warm = self.may_start_warm and _WARM.can_start([source], self.env)
        return self.run(SCRIPT, source) if is_warm else self.python(source)

    def start_python(self, source, *arguments, **options):
        return self.start(source, *arguments, program=[sys.executable, "-c"], **options)

    def make_a_certificate(self):
        """For 127.0.0.1. Returns its file and that of its key."""
        cert, key = self.root / "cert.pem", self.root / "key.pem"
        subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
        self.run(
            "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-out", cert, "-keyout", key, *subject, program=[OPENSSL]
        )
        return cert, key

    def git(self, *arguments):
        program = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return self.run(*arguments, program=program, env={"PATH": f"{self.bin}:{os.defpath}"})  # its scripts need sed

    def router(self, **options):
        return Router.from_config(self.config, **options)

    def report(self, name, message, **options):
        """Tell health of a failure, as a scheduler would."""
        adapter, _, model = name.partition("/")
        arguments = ["--exit-code", 1, "--stderr", "-", "--model", model, "--record"]
        return self.json("classify", adapter, *arguments, stdin=message, **options)

    def segment(self):
        return max(self.audit.glob("*.jsonl"))

    def records(self, event_type=None):
        found = []
        for file in sorted(self.audit.glob("*.jsonl")):
            found += [json.loads(line) for line in file.read_bytes().splitlines() if line.endswith(b'Z"}')]
        return [each for each in found if event_type in (None, each["event_type"])]

    def receipts(self):
        return [each["details"] for each in self.records("routing.failover_receipt")]

    def stored_bytes(self):
        """All that Turnout keeps."""
        files = [*self.home.rglob("*"), *(self.project / ".sdd").rglob("*"), *self.table.parent.glob("*")]
        return b"".join(file.read_bytes() for file in files if file.is_file())
