"""The specification of a decision. The table is tested against it, and every receipt replays through it."""

import hashlib
import json
from collections.abc import Sequence

from turnout.table.model import Element, Row


def decide(role: str, chain: Sequence[Element], healthy: Sequence[bool]) -> Row:
    chosen_index, reason = -1, "no_healthy_provider"
    for position, up in enumerate(healthy):
        if up:
            chosen_index, reason = position, "primary_healthy" if position == 0 else "failover"
            break
    decision = {
        "role": role,
        "chain": [
            {"adapter": element.adapter, "model": element.model, "conformance": element.conformance}
            for element in chain
        ],
        "probes": [
            {"adapter": element.adapter, "healthy": up, "probe_kind": element.probe_kind}
            for element, up in zip(chain, healthy, strict=True)
        ],
        "chosen_index": chosen_index,
        "reason": reason,
    }
    canonical = json.dumps(decision, sort_keys=True, separators=(",", ":"))
    return Row(chosen_index, reason, "sha256:" + hashlib.sha256(canonical.encode()).hexdigest())
