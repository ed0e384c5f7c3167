"""The same work, as Bernstein, LiteLLM and the barest Python do it."""

import fcntl
import hmac
import os
from dataclasses import asdict

from bernstein.core.routing import provider_availability as routing
from bernstein.core.security.audit import AuditLog
from bernstein.core.security.audit_chain import AuditChainStore, record_routing_failover_receipt

CHAIN = [
    {"adapter": "claude", "model": "opus", "conformance": "expert"},
    {"adapter": "codex", "model": "gpt-5.2", "conformance": "advanced"},
    {"adapter": "gemini", "model": "gemini-3-pro", "conformance": "advanced"},
]
_POLICY = routing.RoleAvailabilityPolicy("developer", "basic", tuple(routing.ChainElement(**each) for each in CHAIN))
_PRIMARY_DOWN = tuple(
    routing.ProbeResult(each["adapter"], each is not CHAIN[0], "binary_path", "", 0) for each in CHAIN
)
_CACHE = routing.ProbeCache(300)


def isolate(scratch):
    """A scratch HOME, and a PATH with nothing but stand-ins."""
    os.chdir(scratch)
    os.environ.clear()
    os.environ.update(HOME=str(scratch), PATH=str(scratch), LANG="C.UTF-8", LITELLM_LOCAL_MODEL_COST_MAP="True")
    for each in CHAIN:
        (scratch / each["adapter"]).write_text("#!/bin/sh\n")
        (scratch / each["adapter"]).chmod(0o755)


def bernstein_decide():
    return routing.decide_route(_POLICY, _PRIMARY_DOWN).decision_hash


def bernstein_resolve():
    return routing.resolve_route(_POLICY, cache=_CACHE, prober=routing.binary_path_probe).decision_hash


def bernstein_dispatcher(folder):
    store = AuditChainStore(folder)
    probes = [
        asdict(each) for each in routing.resolve_route(_POLICY, cache=_CACHE, prober=routing.binary_path_probe).probes
    ]

    def dispatch():
        decision = routing.resolve_route(_POLICY, cache=_CACHE, prober=routing.binary_path_probe)
        record_routing_failover_receipt(
            chain=store,
            role="developer",
            task_id="T-1",
            decision_hash=decision.decision_hash,
            chosen_index=decision.chosen_index,
            reason=decision.reason,
            chain_considered=CHAIN,
            probe_results=probes,
            kind="dispatch",
        )

    return dispatch


def bernstein_verify(folder):
    ok, problems = AuditLog(folder).verify()
    assert ok, problems


def litellm_pick():
    import litellm  # only now that the environment keeps it off the network

    deployments = [{"model": f"openai/{each['model']}", "api_key": "fake"} for each in CHAIN]
    gateway = litellm.Router([{"model_name": "developer", "litellm_params": each} for each in deployments])
    return lambda: gateway.get_available_deployment("developer")


def bare_lookup():
    rows = {"developer": {0b110: "sha256:"}}
    return lambda: rows["developer"][0b110]


def bare_append(folder, *, sync):
    log, line = os.open(folder / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT), b"x" * 1400

    def append():
        fcntl.flock(log, fcntl.LOCK_EX)
        os.write(log, line + hmac.digest(b"key", line, "sha256"))
        if sync:
            os.fsync(log)
        fcntl.flock(log, fcntl.LOCK_UN)

    return append
