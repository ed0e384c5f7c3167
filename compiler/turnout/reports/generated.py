"""The files of `generated/`. They depend on the policy alone, so they are the same on every machine."""

from turnout.base import places
from turnout.policy.diff import spelt
from turnout.reports.render import render
from turnout.table import codec, mask
from turnout.table.model import Table
from turnout.table.settings import DEFAULT_ROLE, Role

PLAN_NAME = "drill-plan.md"


def generated_files(document: codec.Document, table: Table) -> dict[str, bytes]:
    plan = render("drill-plan.md.j2", table=table, describe=mask.describe, roles=_role_settings(table))
    return {PLAN_NAME: plan.encode(), places.TABLE_NAME: codec.dump(document)}


def _role_settings(table: Table) -> dict[str, dict[str, str]]:
    """For each role that has settings of its own, those that are set."""
    listed, default = table.settings.roles, table.role(DEFAULT_ROLE)
    roles = {name: table.role(name) for name in table.named_roles()}
    return {
        name: _settings(role)
        for name, role in roles.items()
        if name in listed or role != (Role() if name == DEFAULT_ROLE else default)
    }


def _settings(role: Role) -> dict[str, str]:
    shown = {setting: spelt(role, setting) for setting in Role._fields}
    shown["permissions"] = role.level or "unset: up to each CLI"
    if not role.check and role.output_schema is None:
        del shown["check_retries"]
    return {setting: text for setting, text in shown.items() if text}
