"""How much of a GitHub plan is spent, from the two shapes in which Copilot CLI tells it."""

from collections.abc import Iterator

from turnout.agents.events import Headroom, Window
from turnout.agents.fields import Document, get, mapping, number, text
from turnout.base.times import parse_moment

_OF_THE_EDITOR = "completions"  # the quota for completions in an editor, which the CLI does not spend


def from_snapshots(snapshots: Document) -> Iterator[Headroom]:
    """Reads a request's `quotaSnapshots`. Quotas that the plan lacks are listed as spent, so they are skipped."""
    limited = {
        name: each
        for name, each in snapshots.items()
        if name != _OF_THE_EDITOR and number(each, "entitlementRequests") and not get(each, "isUnlimitedEntitlement")
    }
    windows = tuple(
        Window(name, 1 - max(0, min(left, 100)) / 100, parse_moment(text(each, "resetDate")))
        for name, each in limited.items()
        if isinstance(left := get(each, "remainingPercentage"), int | float)  # below 0 once it is overdrawn
    )
    if windows:
        yield Headroom(windows, any(number(each, "overage") for each in limited.values()))


def from_observation(observation: Document) -> Iterator[Headroom]:
    budget = mapping(observation, "budgetMetadata")
    snapshot = budget | {"entitlementRequests": budget.get("entitlement")}
    snapshot["isUnlimitedEntitlement"] = budget.get("unlimited")
    name = text(observation, "compatibilityKey") or text(observation, "quotaId")
    reset = budget.get("resetAtEpochMs")
    resets_at = reset / 1000 if isinstance(reset, int | float) and 0 < reset < 1e13 else None
    for headroom in from_snapshots({name: snapshot}):
        yield headroom._replace(windows=(headroom.windows[0]._replace(resets_at=resets_at),))
