"""`turnout run` on a real agent CLI, cut off from everything but a mock provider.

It runs in a network namespace of its own, with an empty environment, a scratch HOME and a fake key.
"""

import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

from support.servers import MockProvider, free_port
from support.site import REPOSITORY, Site, policy

KEY = "fake-key-for-a-local-test"
ELEMENTS = {
    "claude": "claude/sonnet",
    "codex": "codex/gpt-5.5",
    "gemini": "gemini/gemini-2.5-pro",
    "qwen": "qwen/qwen3-coder-plus",
    "opencode": "opencode/anthropic/claude-sonnet-4-6",
}
_CLIS = os.environ.get("TURNOUT_TEST_CLIS") or str(REPOSITORY / ".tools/agents/node_modules/.bin")
_NODE, _UNSHARE = shutil.which("node"), shutil.which("unshare")
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def run_isolated(folder, cli, scenario, *, fallback=None, limits=None, command=("run", "developer", "Say hello.")):
    """`cli` meets the scenario. The fallback is a real CLI whose provider works, or else a stand-in."""
    assert _NODE, "needs Node 22 on PATH"
    assert Path(_CLIS, cli).exists(), "run it with `make test-agents`"
    request = [str(folder), cli, scenario, fallback, limits or {}, command, f"{_CLIS}:{Path(_NODE).parent}"]
    namespace = [_UNSHARE, "--net"] + ["--map-root-user"] * (os.geteuid() != 0)
    argv = [*namespace, sys.executable, "-m", "support.real_cli", json.dumps(request)]
    env = {"PYTHONPATH": str(REPOSITORY / "tests"), "PATH": "/usr/bin:/bin"}
    return json.loads(subprocess.run(argv, env=env, stdout=subprocess.PIPE, check=True, timeout=900).stdout)


def _bring_up_loopback():
    with socket.socket() as control:
        names = [name for _, name in socket.if_nameindex()]
        flags = [fcntl.ioctl(control, _SIOCSIFFLAGS - 1, struct.pack("16s24x", name.encode())) for name in names]
        assert not any(struct.unpack_from("16xH", each)[0] & _IFF_UP for each in flags), "not a fresh namespace"
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _configure(cli, base, home):
    """Point the CLI at the mock, with no telemetry or updates. Its retries stay at their defaults."""
    quiet = {"telemetry": {"enabled": False}, "privacy": {"usageStatisticsEnabled": False}}
    quiet["general"] = {"enableAutoUpdate": False}
    opencode = {"autoupdate": False, "share": "disabled", "enabled_providers": ["anthropic"]}
    opencode["provider"] = {"anthropic": {"options": {"baseURL": f"{base}/v1"}}}
    switches = ["AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"]
    file, content, env = {
        "claude": (
            ".claude/settings.json",
            {},
            {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": base, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
        ),
        "codex": (
            ".codex/config.toml",
            f'check_for_update_on_startup = false\nopenai_base_url = "{base}/v1"\n'
            "[analytics]\nenabled = false\n[features]\nplugins = false\n",
            {"CODEX_API_KEY": KEY},
        ),
        "gemini": (
            ".gemini/settings.json",
            quiet | {"security": {"auth": {"selectedType": "gemini-api-key"}}},
            {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": base},
        ),
        "qwen": (".qwen/settings.json", quiet, {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{base}/v1"}),
        "opencode": (
            ".config/opencode/opencode.json",
            opencode,
            {"ANTHROPIC_API_KEY": KEY, "npm_config_offline": "true"} | {f"OPENCODE_DISABLE_{s}": "1" for s in switches},
        ),
    }[cli]
    (home / file).parent.mkdir(parents=True, exist_ok=True)
    (home / file).write_text(content if isinstance(content, str) else json.dumps(content))
    return env


def _inside(folder, cli, scenario, fallback, limits, command, cli_path):
    _bring_up_loopback()
    site = Site(Path(folder) / "isolated")
    mock = MockProvider(site.root, "--edit-path", site.project / "edited.txt")
    try:
        base = f"http://127.0.0.1:{free_port()}" if scenario == "refused" else f"{mock.url}/{scenario}"
        env = _configure(cli, base, site.home) | (_configure(fallback, f"{mock.url}/ok", site.home) if fallback else {})
        (site.root / "tmp").mkdir()
        site.env |= env | {"PATH": f"{site.bin}:{cli_path}:/usr/bin:/bin", "TMPDIR": str(site.root / "tmp")}
        site.install("stand-in")
        chain = [ELEMENTS[cli], ELEMENTS[fallback] if fallback else "stand-in/any"]
        site.write_policy(policy({"developer": chain}, run=limits, adapters={"stand-in": {"args": []}}))
        process = site.start(*command, "--json")
        progress = [(time.time(), line.rstrip()) for line in process.stderr]
        result = json.load(process.stdout)
        process.wait()
    finally:
        mock.kill()
    stored = b"".join(file.read_bytes() for each in (site.audit, site.state) for file in each.rglob("*.json*"))
    return {
        "exit_code": process.returncode,
        "result": result,
        "progress": progress,
        "requests": [each for each in mock.requests() if each["method"] == "POST"],
        "edited": (site.project / "edited.txt").exists(),
        "handoff": site.prompt_of("stand-in") if site.launches() else None,
        "verified": site.json("audit", "verify", code=None)["ok"],
        "key_stored": b"fake-key" in stored,
    }


if __name__ == "__main__":
    print(json.dumps(_inside(*json.loads(sys.argv[1]))))
