"""Whether a job has spent its budget, and how to say so. No I/O."""

from turnout.base.text import money
from turnout.jobs.terms import Terms
from turnout.records.record import Record


def is_spent(record: Record, terms: Terms) -> bool:
    return bool(terms.role.budget) and why_spent(record, terms) is not None


def why_spent(record: Record, terms: Terms) -> str | None:
    usage, usd, tokens = record.usage, terms.role.budget.get("usd"), terms.role.budget.get("tokens")
    if tokens and (used := (usage.input_tokens or 0) + (usage.output_tokens or 0)) >= tokens:
        fix = f"To go on, raise turnout.roles.{terms.entry}.budget.tokens, and resume it."
        return f"The job has used {used:,} tokens, and its budget is {tokens:,.0f}.\n  {fix}"
    if usd and (spent := usage.priced_usd or 0) >= usd:
        fix = "To go on, resume it with a larger --budget-usd."
        if terms.request.options.own_args and usd != terms.standing_budget.get("usd"):
            fix = "That is the limit which the program gave for this call. It can resume the session to go on."
        elif terms.request.options.own_args and not terms.request.options.budget_usd:
            fix = f"To go on, raise turnout.roles.{terms.entry}.budget.usd, or begin another session."
        return f"The job has cost an estimated {money(spent)}, and its budget is {money(usd)}.\n  {fix}"
    return None
