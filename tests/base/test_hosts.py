"""Turnout inside a parent or a host program that collects children itself, or forks."""

import json
import os
import signal
import sys

import pytest

from support.site import QUOTA, TURNOUT, is_alive, policy, until

IGNORE = "signal.signal(signal.SIGCHLD, signal.SIG_IGN)"
REAP = """
def reap(*_, options=os.WNOHANG):
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass
"""
HOSTS = {
    "plain": "",
    "ignores": IGNORE,
    "handler": f"{REAP}\nsignal.signal(signal.SIGCHLD, reap)",
    "thread": f"{REAP}\ndef forever():\n    while True: reap(options=0); time.sleep(0.0005)\n"
    "threading.Thread(target=forever, daemon=True).start()",
}
IMPORTS = "import contextlib, json, multiprocessing, os, signal, sys, threading, time, turnout\n"
RUN_IN_A_THREAD = """
from concurrent.futures import ThreadPoolExecutor
before = signal.getsignal(signal.SIGCHLD)
result = ThreadPoolExecutor().submit(turnout.Router.from_config().run, "developer", "hello").result()
assert signal.getsignal(signal.SIGCHLD) == before
attempts = [{"adapter": each.adapter, "exit_code": each.exit_code} for each in result.attempts]
print(json.dumps({"ok": result.ok, "attempts": attempts, "changed_files": result.changed_files}))
"""
UNDER_A_PARENT_THAT_IGNORES = [
    sys.executable,
    "-c",
    f"import os, signal, sys; {IGNORE}; os.execv(sys.argv[1], sys.argv[1:])",
    *TURNOUT,
]


@pytest.fixture(params=["command line", *HOSTS])
def run(request, site):
    def run():
        if request.param in HOSTS:
            done = site.warm_python(IMPORTS + HOSTS[request.param] + RUN_IN_A_THREAD)
        else:
            done = site.run("run", "developer", "hello", "--json", program=UNDER_A_PARENT_THAT_IGNORES, code=None)
        return json.loads(done.stdout) | {"stderr": done.stderr}

    return run


@pytest.mark.parametrize(("ending", "code"), [("exit 0", 0), ("exit 3", 3), ("kill -9 $$", -9)])
def test_an_agents_exit_code_is_known(site, run, ending, code):
    site.write_policy(policy({"developer": ["acme/a"]}, adapters={"acme": {"args": []}}, run={"max_attempts": 1}))
    site.install("acme", script=f"echo said; {ending}")
    result = run()
    assert (result["ok"], result["attempts"][0]["exit_code"]) == (code == 0, code)


@pytest.mark.parametrize(("code", "chosen"), [(0, "claude"), (1, "codex")])
def test_a_probes_exit_code_is_known(ready, run, code, chosen):
    probe = {"kind": "command", "argv": ["sh", "-c", f"exit {code}"]}
    ready.write_policy(policy(adapters={"claude": {"probe": probe}}))
    assert [each["adapter"] for each in run()["attempts"]] == [chosen]


@pytest.mark.parametrize(("in_git", "changed"), [(True, ["work"]), (False, ["built", "work"])])
def test_gits_exit_code_is_known(ready, run, in_git, changed):
    (ready.project / ".gitignore").write_text("built\n")
    if in_git:
        ready.git("init")
    ready.install_failing("claude", QUOTA, before="echo >built; echo >work")
    assert run()["changed_files"] == changed


@pytest.mark.parametrize("code", [0, 3])
def test_a_notify_commands_exit_code_is_known(ready, run, code):
    on_the_first_event = f"[ -s ../told ] && exit; cat >../told; echo 7; exit {code}"
    ready.write_policy(policy(notify=["sh", "-c", on_the_first_event]))
    ready.install_failing("claude", QUOTA)
    ready.install("codex", script="while [ ! -s ../told ]; do sleep 0.05; done; echo done")
    complaints = [line for line in run()["stderr"].splitlines() if "notify" in line]
    assert complaints == ["The notify command sh failed (3)."] * bool(code)


def test_diff_knows_a_revision_from_a_mistake_under_such_a_parent(ready):
    for command in (["init"], ["add", "."], ["commit", "-m", "first"]):
        ready.git(*command)
    ready.run("diff", "HEAD", program=UNDER_A_PARENT_THAT_IGNORES)
    assert "neither a file nor" in ready.run("diff", "nonesuch", program=UNDER_A_PARENT_THAT_IGNORES, code=2).stderr


@pytest.mark.parametrize("executable", ["", "/bin/false"])
@pytest.mark.parametrize(("host", "code", "ok"), [("plain", 0, True), ("ignores", 3, False)])
def test_a_host_with_no_python_for_a_guard_still_runs_agents_and_passes_no_failure(ready, executable, host, code, ok):
    ready.install("claude", script=f"echo done; exit {code}")
    ready.install("codex", script=f"echo done; exit {code}")
    source = f"{IMPORTS}sys.executable = {executable!r}\n{HOSTS[host]}{RUN_IN_A_THREAD}"
    assert json.loads(ready.python(source).stdout)["ok"] == ok


FORK_MEANWHILE = """
running = threading.Thread(target=lambda: print(turnout.Router.from_config().run("developer", "x" * 10**6).answer))
running.start()
while not os.path.exists("pid"):
    time.sleep(0.01)
fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[100], daemon=True)
fork.start()
open("forked", "w").write(str(fork.pid))
running.join()
"""
READS_AFTER_THE_FORK = "echo $$ >pid; while [ ! -s forked ]; do sleep 0.05; done; cat >/dev/null"


@pytest.fixture
def forking(ready):
    """Starts a host that forks during a run, and ends the fork afterwards."""
    started = []

    def start(source):
        started.append(host := ready.start_python(IMPORTS + source))
        started.append(int(until(lambda: (file := ready.project / "forked").exists() and file.read_text())))
        return host

    yield start
    host, fork = started
    host.kill()
    if is_alive(fork):
        os.kill(fork, signal.SIGKILL)
    host.communicate()


def test_a_fork_does_not_keep_the_prompt_open(ready, forking):
    ready.script(ready.bin / "claude", f"{READS_AFTER_THE_FORK}; echo done")
    host = forking(FORK_MEANWHILE)
    assert (host.wait(30), host.stdout.readline()) == (0, "done\n")


def test_a_fork_does_not_keep_the_agent_of_a_killed_host_alive(ready, forking):
    ready.script(ready.bin / "claude", "echo $$ >pid; sleep 100")
    host = forking(FORK_MEANWHILE)
    agent = int((ready.project / "pid").read_text())
    assert is_alive(agent)
    host.kill()
    until(lambda: not is_alive(agent))


def test_a_fork_that_exits_leaves_the_agent_alone(ready):
    ready.install("claude", script="sleep 0.5; echo done")
    source = """
from pathlib import Path
from turnout.base.process import Child
with Child(["claude"], os.environ, Path("."), b"") as child:
    if not (fork := os.fork()):
        sys.exit()
    os.waitpid(fork, 0)
    child.wait(30)
    print(child.exit_code)
"""
    assert ready.python(IMPORTS + source).stdout == "0\n"


FORK_UNDER_THE_LOCK = """
def clock():
    if inside.is_set() or sys._getframe(1).f_code.co_name != "_append":
        return time.time()
    inside.set()
    time.sleep(100)

inside = threading.Event()
router = turnout.Router.from_config(clock=clock)
threading.Thread(target=router.route, args=["developer"]).start()
inside.wait()
if not os.fork():
    open("forked", "w").write(str(os.getpid()))
    router.route("developer", "from the fork")
    time.sleep(100)
"""


def test_a_fork_keeps_no_lock_and_can_route(ready, forking):
    host = forking(FORK_UNDER_THE_LOCK)
    assert ready.receipts() == []
    host.kill()
    until(lambda: len(ready.receipts()) == 1)
    ready.run("route", "developer")
    assert ready.json("audit", "verify")["receipts"] == 2


def test_many_threads_and_forks_share_one_log(ready):
    ready.write_policy(policy(audit={"sync": False}))
    source = """
router = turnout.Router.from_config()
work = lambda: [router.route("developer") for _ in range(20)]
workers = [threading.Thread(target=work) for _ in range(100)]
workers[50:50] = forks = [multiprocessing.get_context("fork").Process(target=work) for _ in range(10)]
for each in workers: each.start()
for each in workers: each.join()
"""
    ready.python(IMPORTS + source)
    assert ready.json("audit", "verify")["receipts"] == 110 * 20
