"""Deciding a receipt again, from what it says was healthy, through the reference function."""

from typing import Any, NamedTuple

from turnout.audit.records import Record, details_of
from turnout.base.text import quoted, shorten
from turnout.table import reference
from turnout.table.model import Element


class Inputs(NamedTuple):
    role: str
    elements: list[Element]
    healthy: list[bool]


def inputs_of(receipt: Record) -> Inputs | None:
    """None when the receipt lacks something that a decision is made from."""
    details = details_of(receipt)
    try:
        pairs = list(zip(details["chain_considered"], details["probe_results"], strict=True))
        fields = [(each["adapter"], each["model"], each["conformance"], probe["probe_kind"]) for each, probe in pairs]
        healthy = [probe["healthy"] for _, probe in pairs]
        sound = (
            all(isinstance(text, str) for texts in [[details["role"]], *fields] for text in texts)
            and all(isinstance(up, bool) for up in healthy)
            and all(each["adapter"] == probe["adapter"] for each, probe in pairs)
        )
    except (LookupError, TypeError, ValueError):
        return None
    return Inputs(details["role"], [Element(*each) for each in fields], healthy) if sound and pairs else None


def objection(receipt: Record) -> str | None:
    """Why the receipt is not the deterministic decision, or None when it is."""
    details = details_of(receipt)
    subject = f"the receipt for {quoted(str(receipt.get('resource_id')))}"
    inputs = inputs_of(receipt)
    if inputs is None:
        return f"{subject} cannot be replayed: its chain and its probe results are incomplete or disagree"
    row = reference.decide(*inputs)
    replayed = {"chosen_index": row.chosen_index, "reason": row.reason, "decision_hash": row.decision_hash}
    differences = [
        f"{name} is {_show(details.get(name))}, but replays as {_show(value)}"
        for name, value in replayed.items()
        if details.get(name) != value or type(details[name]) is not type(value)
    ]
    if differences:
        return f"{subject} is not the deterministic choice: {'; '.join(differences)}"
    if details.get("prev_chain_digest", receipt["prev_hmac"]) != receipt["prev_hmac"]:
        return f"{subject} names another place in the chain than the one it has (prev_chain_digest)"
    return None


def _show(value: Any) -> str:
    return shorten(str(value), 23)
