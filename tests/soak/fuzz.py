"""Coverage-guided fuzzing of our own parsers: `make fuzz`, or `fuzz.py TARGET [libFuzzer options]`."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["turnout"]):
    from turnout import ConfigError, classify
    from turnout.agents import registry
    from turnout.agents.rules import resets
    from turnout.attempt import verdict  # noqa: F401 - imported here to be instrumented
    from turnout.audit.outages import history
    from turnout.audit.verify import Verifier
    from turnout.base.times import rfc3339_or_none
    from turnout.health import machine, store
    from turnout.policy.compiler import compile_policy
    from turnout.reports import outages
    from turnout.table import codec

    READERS = [registry.get(name).reader for name in registry.NAMES]

from support.site import DATA, EXAMPLE_POLICY, REPOSITORY
from support.streams import RUNS

SECONDS_EACH = 90
NOW = 1_798_000_000
CLIS = [*registry.NAMES, "other"]
RECORDINGS = [
    *RUNS,
    *({"cli": file.name.split("-")[0], "stdout": file.read_text(), "stderr": ""} for file in DATA.glob("streams/*")),
]


def log_lines(data):
    (SCRATCH / "2026-01-01.jsonl").write_bytes(data)
    Verifier(SCRATCH, None).verify()
    outages.report(history([SCRATCH], None, 0, float("inf")), "text")


def table(data):
    with contextlib.suppress(ConfigError):
        codec.parse(data, "table")


def policy(data):
    with contextlib.suppress(ConfigError):
        codec.parse(codec.dump(compile_policy(data, "policy").document), "table")


def health_state(data):
    with contextlib.suppress(ConfigError, store.DamagedState):
        machine.standing(store.decode(data, "state"), machine.Target("claude", "opus"), NOW)


def agent_output(data):
    stdout, _, stderr = data[2:].partition(b"\0")
    cli, exit_code = data[:2].ljust(2)
    rfc3339_or_none(classify(CLIS[cli % len(CLIS)], exit_code, stdout, stderr, now=NOW).retry_at)
    try:
        record = json.loads(stdout)
    except (ValueError, RecursionError):
        return
    if isinstance(record, dict):
        list(READERS[cli % len(READERS)]().session_record(record))


def reset_times(data):
    rfc3339_or_none(resets.reset_time(data.decode(errors="replace"), NOW))


SEEDS = {
    log_lines: [file.read_bytes() for file in DATA.glob("*/**/*.jsonl")],
    table: [(REPOSITORY / "generated/routing-table.json").read_bytes()],
    policy: [EXAMPLE_POLICY.encode(), *(file.read_bytes() for file in DATA.glob("frozen/*/bernstein.yaml"))],
    health_state: [file.read_bytes() for file in DATA.glob("frozen/*/state.json")],
    agent_output: [
        bytes([CLIS.index(run["cli"]), 1]) + f"{run['stdout']}\0{run['stderr']}".encode() for run in RECORDINGS
    ],
    reset_times: [b"resets Feb 4, 2027 8:20pm (Europe/Paris)", b"retry in 2 days 1h", b"resets 2027-01-01T00:00+01:00"],
}

if len(sys.argv) == 1:
    limits = [f"-max_total_time={SECONDS_EACH}", "-timeout=5", "-verbosity=0", "-print_final_stats=1"]
    sys.exit(max(subprocess.run([sys.executable, __file__, each.__name__, *limits]).returncode for each in SEEDS))

target = next(each for each in SEEDS if each.__name__ == sys.argv[1])
SCRATCH = Path(tempfile.mkdtemp(prefix=f"turnout-fuzz-{target.__name__}-"))
(SCRATCH / "corpus").mkdir()
for number, seed in enumerate(SEEDS[target]):
    (SCRATCH / "corpus" / str(number)).write_bytes(seed)
atheris.Setup([sys.argv[0], str(SCRATCH / "corpus"), f"-artifact_prefix={SCRATCH}/", *sys.argv[2:]], target)
atheris.Fuzz()
