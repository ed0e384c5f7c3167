"""Real servers on loopback, started and ended by the tests."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import redis

from support.site import until

REDIS_SERVER = shutil.which("redis-server") or shutil.which("valkey-server")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class RedisServer:
    PASSWORD = "correct-horse-battery"

    def __init__(self, folder, *options):
        self.port, self._folder, self._options = free_port(), folder, options
        self.url = f"redis://:{self.PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, socket_timeout=5)
        self.start()

    def start(self):
        settings = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", "", "--requirepass", self.PASSWORD]
        argv = [REDIS_SERVER, *settings, *self._options]
        self._process = subprocess.Popen(argv, cwd=self._folder, stdout=subprocess.DEVNULL)
        until(self._listens)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def _listens(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0


class MockProvider:
    def __init__(self, folder, *options):
        self._log, port_file = folder / "requests.jsonl", folder / "port"
        script = Path(__file__).with_name("mock_provider.py")
        settings = ["--port", "0", "--port-file", port_file, "--log", self._log]
        self._process = subprocess.Popen([sys.executable, script, *settings, *options])
        self.url = f"http://127.0.0.1:{until(lambda: port_file.exists() and port_file.read_text())}"

    def requests(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()] if self._log.exists() else []

    def kill(self):
        self._process.kill()
        self._process.wait()
