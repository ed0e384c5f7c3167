"""Starting `turnout` without paying for its imports, which are nine tenths of a short command.

A server imports the package once, and forks for each command. The fork is a real process, with the test's
environment, folder and pipes. TURNOUT_TEST_COLD=1 turns this off.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
import time

SCRIPT = "-c"  # as the first argument, with Python source as the second
_IS_OFF = bool(os.environ.get("TURNOUT_TEST_COLD"))
_LOCALE = {"LANG": "C.UTF-8"}
_LONGEST_REQUEST = 100_000
_IMPORTED_LATER = ["jinja2", "jsonschema", "redis", "yaml"]


class Warm:
    def __init__(self):
        self._lock, self._channel = threading.Lock(), None

    def can_start(self, argv, env):
        """Python reads some variables only as it starts."""
        at_start = {name: value for name, value in env.items() if name.startswith(("PYTHON", "LANG", "LC_"))}
        return not _IS_OFF and at_start == _LOCALE and len(json.dumps([argv, env])) < _LONGEST_REQUEST

    def run(self, argv, env, cwd, stdin, timeout):
        """Returns the exit code, stdout and stderr."""
        with self._lock:
            self._channel = self._channel or self._start_server()
        ours, theirs = zip(*(_pair(writing) for writing in (True, False, False)), strict=True)
        answers, channel = socket.socketpair()
        request = json.dumps([argv, env, str(cwd)]).encode()
        socket.send_fds(self._channel, [request], [*theirs, channel.fileno()])
        channel.close()
        for each in theirs:
            os.close(each)
        printed = [[], []]
        threads = [threading.Thread(target=_write, args=[ours[0], stdin or ""], daemon=True)]
        threads += [
            threading.Thread(target=_read, args=each, daemon=True) for each in zip(ours[1:], printed, strict=True)
        ]
        for thread in threads:
            thread.start()
        answers.settimeout(timeout)
        with answers, answers.makefile() as lines:
            pid = int(lines.readline())
            try:
                code = int(lines.readline())
            except TimeoutError:
                os.kill(pid, signal.SIGKILL)
                raise
        for thread in threads:
            thread.join(timeout)
        return code, printed[0][0], printed[1][0]

    def _start_server(self):
        channel, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        for each, option in ((channel, socket.SO_SNDBUF), (theirs, socket.SO_RCVBUF)):
            each.setsockopt(socket.SOL_SOCKET, option, 2 * _LONGEST_REQUEST)
        argv = [sys.executable, "-P", __file__, str(theirs.fileno())]
        with theirs:
            # Python notes at its start what kind of file each stream is, so they are pipes, as a fork's will be.
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            server = subprocess.Popen(argv, env=_LOCALE, cwd="/", pass_fds=[theirs.fileno()], **pipes)
        atexit.register(server.communicate)
        return channel


def _pair(writing):
    """A pipe: our end, then theirs."""
    return os.pipe()[:: -1 if writing else 1]


def _write(descriptor, text):
    with contextlib.suppress(BrokenPipeError), open(descriptor, "w", encoding="utf-8") as pipe:
        pipe.write(text)


def _read(descriptor, printed):
    with open(descriptor, encoding="utf-8") as pipe:
        printed.append(pipe.read())


def _import_everything():
    package = importlib.import_module("turnout")
    for module in pkgutil.walk_packages(package.__path__, "turnout."):
        if not module.name.endswith("__main__"):
            with contextlib.suppress(ImportError):  # an optional package may be missing
                importlib.import_module(module.name)
    for name in _IMPORTED_LATER:
        importlib.import_module(name)
    gc.freeze()


def _serve(channel):
    """Returns only in a fork, with the request that it is to run. It ends when the test process closes its stdin."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while channel in select.select([channel, sys.stdin], [], [])[0]:
        request, descriptors, _, _ = socket.recv_fds(channel, 2 * _LONGEST_REQUEST, 4)
        if not os.fork():
            channel.close()
            _supervise(*descriptors)
            return json.loads(request)
        for each in descriptors:
            os.close(each)
    sys.exit()


def _supervise(stdin, stdout, stderr, answers):
    """Forks again, so that someone can wait for the command and tell how it ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    pid = os.fork()
    for target, each in enumerate([stdin, stdout, stderr]):
        if not pid:
            os.dup2(each, target)
        os.close(each)
    if pid:
        os.write(answers, b"%d\n" % pid)
        os.write(answers, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.close(answers)


def _become(argv, env, cwd):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    time.tzset()
    sys.argv[1:], code = argv, 0
    try:
        if argv[:1] == [SCRIPT]:
            exec(argv[1], {"__name__": "__main__"})
        else:
            runpy.run_module("turnout", run_name="__main__")
    except SystemExit as ending:
        code = ending.code
    # Taking all the modules apart would cost more than the command did.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    _import_everything()
    _become(*_serve(socket.socket(fileno=int(sys.argv[1]))))
