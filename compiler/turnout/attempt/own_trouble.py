"""Telling whether a failure comes from what this job passed to the CLI, so that other jobs would not meet it."""

import re

from turnout.agents.adapters import Adapter
from turnout.agents.cli import MODEL_PLACEHOLDER, Call
from turnout.agents.failures import MODEL, MODEL_UNAVAILABLE, Verdict
from turnout.agents.rules import matching_rule
from turnout.agents.wordings import REJECTED_FLAG
from turnout.attempt.context import Context

_ORDINARY_PROMPT = 1_000_000
_NOT_TEXT = r"[\0\udc80-\udcff]"  # the second stand for bytes that are not UTF-8


def kept_it_from_starting(context: Context, adapter: Adapter, prompt: str, message: str) -> bool:
    """Whether the CLI may have refused to start for a flag that only this role passes, or for the prompt."""
    role = context.role
    has_flags = role.level or role.effort or role.instructions or role.output_schema
    is_its_flag = adapter.args_of(role) or (has_flags and matching_rule(REJECTED_FLAG, message))
    is_odd = len(prompt) > _ORDINARY_PROMPT or re.search(_NOT_TEXT, prompt)
    return bool(is_its_flag or is_odd)


def passes_the_chains_model(context: Context, adapter: Adapter, call: Call) -> bool:
    """False if the job's `args` put another model in its place."""
    args = adapter.with_args(adapter.args_of(context.role)).args or ()
    return any(MODEL_PLACEHOLDER in each or each.rpartition("=")[2] == call.model for each in args)


def asked_for_another_model(context: Context, adapter: Adapter, call: Call, verdict: Verdict) -> bool:
    """Whether the failure is about a model that the job's `args` or variables put in place of the chain's."""
    if not (adapter.cli and call.model and verdict.scope == MODEL):
        return False
    if not passes_the_chains_model(context, adapter, call):
        return True
    named = (value for name, value in call.environ.items() if name.endswith("_MODEL") and value not in call.model)
    return verdict.kind == MODEL_UNAVAILABLE and any(each in verdict.message for each in named)
