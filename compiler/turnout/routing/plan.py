"""From the health of a chain's elements to a row of the table, a receipt and a route. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from turnout.errors import NoHealthyProvider, Unavailable
from turnout.health.machine import DUE
from turnout.health.status import Status
from turnout.table import mask
from turnout.table.model import PROBES_DISABLED, Chain

FIXED_REASON = "role_model_policy"


@dataclass(frozen=True, slots=True)
class Route:
    """Where a task goes. Hand it back to `Router.report` when the task has ended.

    `role` owns the chain, so it is "default" where that served `requested_role`. A role that
    `role_model_policy` routes has no position, hash or receipt, and its adapter or model may be unknown.
    """

    role: str
    requested_role: str
    adapter: str | None
    model: str | None
    conformance: str | None
    chosen_index: int | None
    reason: str
    decision_hash: str | None
    task_id: str = ""
    receipt: str | None = None  # the HMAC of its record in the audit log
    dispatched_at: float | None = None
    lease: str | None = None  # set when this task is the provider's one trial after a cooldown


class Plan:
    """The decision for one role, given the health of its chain's elements.

    The compiler has already made every decision and its hash, so this only looks up the right row.
    """

    __slots__ = ("chain", "is_trial", "probing", "requested_role", "route", "row", "statuses")

    def __init__(self, chain: Chain, requested_role: str, statuses: Sequence[Status], probing: bool) -> None:
        self.chain, self.requested_role, self.statuses, self.probing = (chain, requested_role, statuses, probing)
        self.row = row = chain.rows(probing=probing)[mask.from_health(each.healthy for each in statuses)]
        self.route: Route | None = None
        self.is_trial = False
        if chosen := chain.chosen(row):
            self.is_trial = statuses[row.chosen_index].phase == DUE
            self.route = Route(
                chain.role,
                requested_role,
                chosen.adapter,
                chosen.model,
                chosen.conformance,
                row.chosen_index,
                row.reason,
                row.decision_hash,
            )

    def details(self) -> dict[str, Any]:
        elements = self.chain.elements
        kinds = [each.probe_kind if self.probing else PROBES_DISABLED for each in elements]
        return {
            "role": self.chain.role,
            "requested_role": self.requested_role,
            "chosen_index": self.row.chosen_index,
            "reason": self.row.reason,
            "decision_hash": self.row.decision_hash,
            "chain_considered": [each.declaration() for each in elements],
            "probe_results": list(map(_probe_result, (each.adapter for each in elements), kinds, self.statuses)),
        }

    def passed_over(self) -> list[Unavailable]:
        """The elements before the chosen one, or all of them on a refusal."""
        end = self.row.chosen_index if self.route else None
        return [
            Unavailable(element.adapter, element.model, status.cause or "", status.detail, status.retry_at)
            for element, status in zip(self.chain.elements[:end], self.statuses, strict=False)
        ]

    def refusal(self) -> NoHealthyProvider:
        return NoHealthyProvider(self.chain.role, self.passed_over(), self.row.decision_hash)


def _probe_result(adapter: str, probe_kind: str, status: Status) -> dict[str, Any]:
    optional = {"cause": status.cause, "retry_at": status.retry_at, "trial": status.phase == DUE}
    return {
        "adapter": adapter,
        "healthy": status.healthy,
        "probe_kind": probe_kind,
        "detail": status.detail,
        "checked_at": status.checked_at,
        **{name: value for name, value in optional.items() if value},
    }
