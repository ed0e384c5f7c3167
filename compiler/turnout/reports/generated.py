"""The files of `generated/`. They depend on the policy alone, so they are the same on every machine."""

from turnout.base import places
from turnout.reports.render import render
from turnout.table import codec, mask
from turnout.table.model import Table

PLAN_NAME = "drill-plan.md"


def generated_files(document: codec.Document, table: Table) -> dict[str, bytes]:
    plan = render("drill-plan.md.j2", table=table, describe=mask.describe)
    return {PLAN_NAME: plan.encode(), places.TABLE_NAME: codec.dump(document)}
