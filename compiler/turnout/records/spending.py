"""What a set of jobs has used, summed from their attempts."""

import sqlite3
from typing import NamedTuple

from turnout.records.formats import ATTEMPT, EVENT, Json
from turnout.records.results import REPORTED, Outcome, Usage, total

GROUPS = {"role": "role", "account": "adapter", "model": "model"}

# `formats.usage_from` in SQL, as a project may have a hundred thousand attempts.
_REPORT = "coalesce(json_extract(body, '$.usage.{0}'), json_extract(body, '$.facts.usage.{0}'))"
_FIELDS = {name: _REPORT.format(name) for name in REPORTED} | {
    "kind": "json_extract(body, '$.kind')",
    "adapter": "json_extract(body, '$.adapter')",
    "model": "coalesce(json_extract(body, '$.reported_model'), json_extract(body, '$.model'), 'default')",
    "estimate": "json_extract(body, '$.facts.estimate')",
}
_TOKENS = "coalesce(input_tokens, 0) + coalesce(output_tokens, 0)"
_HAS_WORKED = (
    f"SELECT 1 FROM parts WHERE job = id AND parts.kind = '{EVENT}' AND json_valid(body)"
    " AND json_extract(body, '$.attempt') = attempt AND json_extract(body, '$.type') IN ('text', 'tool_call')"
)
_IS_SILENT = (
    f"CASE WHEN cost_usd IS NULL AND {_TOKENS} = 0 THEN kind IS '{Outcome.OK}' OR EXISTS ({_HAS_WORKED}) ELSE 0 END"
)
_FIGURES = (
    *REPORTED,
    "iif(estimate IS NULL, cost_usd, json_extract(estimate, '$.priced_usd'))",
    f"iif(estimate IS NULL, iif(cost_usd IS NULL, {_TOKENS}, 0), json_extract(estimate, '$.unpriced_tokens'))",
)


class Spending(NamedTuple):
    jobs: int = 0
    usage: Usage = Usage()
    silent: int = 0  # the attempts that worked, and reported no usage at all, as one that is cut off may


def spending(connection: sqlite3.Connection, where: str, values: Json, by: str = "''") -> dict[str, Spending]:
    """Of the jobs that match `where`, the dearest first. `by` is `id`, or a value of GROUPS."""
    fields = ", ".join(f"{value} AS {name}" for name, value in _FIELDS.items())
    sums = ", ".join(f"sum({each} + 0.0)" for each in _FIGURES)  # a sum of integers can overflow
    rows = connection.execute(
        f"SELECT {by}, count(DISTINCT id), sum({_IS_SILENT}), {sums}"
        f" FROM (SELECT id, role, number AS attempt, {fields}"
        f" FROM (SELECT id, role FROM jobs WHERE {where}) CROSS JOIN parts"
        f" WHERE job = id AND parts.kind = '{ATTEMPT}' AND json_valid(body) LIMIT -1) GROUP BY 1",
        values,
    )
    found = {str(name): Spending(jobs, _usage(*figures), silent) for name, jobs, silent, *figures in rows}
    return dict(sorted(found.items(), key=lambda each: (-(each[1].usage.priced_usd or 0), each[0])))


def _usage(read: float | None, written: float | None, cost: float | None, usd: float | None, rest: float) -> Usage:
    priced = total([Usage(cost_usd=cost, priced_usd=usd)])
    tokens_in, tokens_out, unpriced = (None if each is None else round(each) for each in (read, written, rest or None))
    estimate = None if unpriced else priced.priced_usd
    return Usage(tokens_in, tokens_out, priced.cost_usd, estimate, priced.priced_usd, unpriced)
