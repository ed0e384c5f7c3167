"""A scratch machine with the real agent CLIs on its PATH, cut off from everything but mock providers.

with IsolatedSite(tmp_path / "isolated") as site:
    provider = site.serve("codex", [CLIS["codex"].shell("ls"), Say("Two files.")])
    site.write_chain("codex")
    assert site.job().result["answer"] == "Two files."
"""

import contextlib
import json
import os
import shutil
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from support.cli_table import CLIS
from support.mcp_server import HttpServer, StdioServer
from support.mock_provider import Fail, Hang, MockProvider
from support.namespace import Namespace
from support.site import REPOSITORY, TURNOUT, Site, policy

ELEMENTS = {name: f"{name}/{cli.model}" for name, cli in CLIS.items()}
PROMPT = "Do the job."
SPARE = "spare"  # A shell script that answers "done": a fallback that costs no time.

_INSTALLED = os.environ.get("TURNOUT_TEST_CLIS") or str(REPOSITORY / ".tools/agents/node_modules/.bin")
_OPENCODE_2 = REPOSITORY / ".tools/opencode2/node_modules/.bin/opencode"
_NODE = shutil.which("node")


@dataclass(frozen=True)
class Finished:
    """A program that has ended. Each line of its stderr is in `progress`, with the time at which it came."""

    exit_code: int
    stdout: str
    progress: list[tuple[float, str]]
    ended_at: float

    @property
    def result(self):
        return json.loads(self.stdout)

    @property
    def classes(self):
        return [attempt["class"] for attempt in self.result["attempts"]]


class IsolatedSite(Site):
    """A `Site` that starts every program in one network namespace of its own. Use it in a `with` block."""

    may_start_warm = False  # a fork would be outside the namespace

    def __init__(self, root):
        assert _NODE, "needs Node 22 on PATH"
        super().__init__(root)
        (root / "tmp").mkdir()
        self.env["PATH"] = f"{self.bin}:{_INSTALLED}:{Path(_NODE).parent}:/usr/bin:/bin"
        self.env["TMPDIR"] = str(root / "tmp")
        self.env["NODE_COMPILE_CACHE"] = str(REPOSITORY / ".pytest_cache/node")  # or each test would compile its CLI
        self.install(SPARE)

    def __enter__(self):
        self._cleanup = contextlib.ExitStack()
        self._namespace = self._cleanup.enter_context(contextlib.closing(Namespace()))
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def start(self, *arguments, program=TURNOUT, **options):
        process = super().start(*arguments, program=[*self._namespace.enter, *program], **options)
        self._cleanup.callback(_end, process)
        return process

    def upgrade_opencode(self, *, wrapped=False):
        """Make `opencode` start version 2. Behind a wrapper, no file tells which version that is."""
        assert _OPENCODE_2.exists(), "run it with `make test-agents`"
        if wrapped:
            self.script(self.bin / "opencode", f'exec "{_OPENCODE_2}" "$@"')
        else:
            (self.bin / "opencode").symlink_to(_OPENCODE_2)

    def mock_provider(self, script=(), *branches):
        """A provider in this namespace, with no CLI pointed at it yet."""
        return self._cleanup.enter_context(MockProvider(script, *branches, listener=self._namespace.listener()))

    def listener(self):
        """A socket in this namespace, for a server of the test's own."""
        return self._namespace.listener()

    def stdio_server(self, name, delay=0):
        """An MCP server that no CLI knows of yet."""
        return StdioServer(self.root / f"{name}.jsonl", delay)

    def http_server(self, name, delay=0, *, is_sse=False):
        """An MCP server that listens in this namespace."""
        server = HttpServer(self.root / f"{name}.jsonl", delay, is_sse=is_sse, listener=self._namespace.listener())
        return self._cleanup.enter_context(server)

    def point(self, cli, url, *, allow_commands=False):
        assert Path(_INSTALLED, cli).exists(), "run it with `make test-agents`"
        setup = CLIS[cli].setup(url, allow_commands)
        for name, content in setup.files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(content)
        self.env |= setup.env

    def serve(self, cli, script=(), *branches, allow_commands=False):
        """Give the CLI a provider of its own, which plays the script."""
        provider = self.mock_provider(script, *branches)
        self.point(cli, provider.url, allow_commands=allow_commands)
        return provider

    def serve_outage(self, cli, outage):
        """Give the CLI a provider that stays down: a kind of `Fail`, or "hang", "refused" or "midtask_quota"."""
        if outage == "midtask_quota":
            return self.serve(cli, [CLIS[cli].write(str(self.project / "edited.txt"), "edited\n"), Fail("quota")])
        if outage == "refused":
            provider = self.mock_provider()
            self.point(cli, "http://127.0.0.1:9")  # The namespace is new, so nothing listens there.
            return provider
        return self.serve(cli, [Hang() if outage == "hang" else Fail(outage)])

    def write_chain(self, *names, **settings):
        """A policy whose developer role has these CLIs, or `SPARE`. For any other policy, use `write_policy`."""
        chain = [f"{SPARE}/any" if name == SPARE else ELEMENTS[name] for name in names]
        settings["adapters"] = {SPARE: {"args": []}} | settings.get("adapters", {})
        self.write_policy(policy({"developer": chain}, **settings))

    def job(self, *options, role="developer", prompt=PROMPT, timeout=900):
        return self._finish(self.start("run", role, prompt, "--json", *options), timeout)

    def rehearse(self, timeout=900, **options):
        finished = self._finish(self.start("doctor", "--rehearse", "--json", **options), timeout)
        assert finished.stdout, finished.progress
        return finished.result["rehearsals"]

    def bare(self, cli, *options, prompt=PROMPT, timeout=900):
        """Run the CLI without Turnout."""
        argv = CLIS[cli].bare.format(model=CLIS[cli].model).split()
        process = self.start(*options, program=argv, stdin=subprocess.PIPE)
        with process.stdin:
            process.stdin.write(prompt)
        return self._finish(process, timeout)

    def _finish(self, process, timeout):
        stdout, progress = [], []
        readers = [
            threading.Thread(target=lambda: stdout.extend(process.stdout), daemon=True),
            threading.Thread(target=_note_lines, args=[process.stderr, progress], daemon=True),
        ]
        for reader in readers:
            reader.start()
        process.wait(timeout)
        ended_at = time.time()
        for reader in readers:
            reader.join(10)  # A child that the program left behind may hold the pipe open.
        return Finished(process.returncode, "".join(stdout), progress, ended_at)


def _note_lines(stream, lines):
    for line in stream:
        lines.append((time.time(), line.rstrip()))


def _end(process):
    process.terminate()
    try:
        process.wait(15)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
