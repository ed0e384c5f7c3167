"""How one of Bernstein's tasks becomes a `turnout run`: its command line, and the variables that it needs."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from turnout.agents import equip, registry
from turnout.agents.adapters import Adapters, references_in
from turnout.base import places, secrets
from turnout.base.text import quoted
from turnout.errors import ConfigError
from turnout.routing.loading import table_for
from turnout.table.model import Chain, Table
from turnout.table.settings import EDIT, FULL, Role

NAME = "turnout"  # after `cli:`

# Bernstein names a session ROLE-1a2b3c4d, or ROLE-resume-1a2b3c4d after a crash. It passes the role in no other way.
_SESSION_SUFFIX = r"(-resume)?-[^-]*$"
_LONGEST_WAIT = "5m"  # when all are down. A brief rate limit should not use up one of Bernstein's retries
_PASSED_ON = "|".join(
    [
        r"TURNOUT_\w+|XDG_STATE_HOME|BERNSTEIN_AUDIT_KEY_PATH",
        *(rf"{name.upper()}_\w+" for name in registry.NAMES),
        r"(ANTHROPIC|OPENAI|GOOGLE)_(\w+_)?(API_KEY|AUTH_TOKEN|BASE_URL)|ANTHROPIC_(BETA|CUSTOM_HEADERS|\w*MODEL)",
        r"OPENAI_(ORG_ID|ORGANIZATION|PROJECT)|GOOGLE_(GENAI_USE_\w+|CLOUD_(PROJECT|LOCATION)|APPLICATION_CREDENTIALS)",
        r"(?i:(HTTPS?|ALL|NO)_PROXY)|NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)|TZ",
    ]
)
_PATHS = ("TURNOUT_CONFIG", "TURNOUT_AUDIT_DIR", "TURNOUT_JOBS_DIR", "BERNSTEIN_AUDIT_KEY_PATH")


class Task(NamedTuple):
    role: str
    argv: list[str]  # it reads the prompt from stdin
    variables: dict[str, str]  # to add to the few that Bernstein gives every agent
    warning: str | None


def task_for(session_id: str, task_id: str, environ: Mapping[str, str]) -> Task:
    """Call it in the project's folder. A task's worktree has only a copy of the policy, which its agent may edit."""
    role, config = re.sub(_SESSION_SUFFIX, "", session_id), Path(os.path.abspath(places.find_config(None)))
    table = table_for(config)
    if not (elements := _elements(table, role)):
        raise ConfigError(
            f'{config} has no chain for the role {quoted(role)}, and no "default" chain.\n'
            "  Add one. If the chains are in another file, name it in TURNOUT_CONFIG."
        )
    # With -P, a file of the worktree such as json.py is not taken for a module.
    argv = [sys.executable, "-P", "-m", "turnout", "run", f"--config={config}", f"--task-id={task_id or session_id}"]
    argv += [f"--wait={_LONGEST_WAIT}", "--", role]
    named = {*_named_variables(table, elements, environ), *_of_the_role(table, role, elements, config, environ)}
    variables = {name: value for name, value in environ.items() if name in named or re.fullmatch(_PASSED_ON, name)}
    variables |= {name: _from_here(variables[name]) for name in _PATHS if variables.get(name)}
    return Task(role, argv, variables, _cannot_commit(role, table.role(role)))


def _elements(table: Table, role: str) -> list[tuple[str, str]]:
    """Each adapter and model that may serve. `role_model_policy` names one, unless it only points back at Turnout."""
    target = table.find(role)
    if isinstance(target, Chain):
        return [(each.adapter, each.model) for each in target.elements]
    return [(target.adapter, target.model or "")] if target and target.adapter and target.adapter != NAME else []


def _named_variables(table: Table, elements: list[tuple[str, str]], environ: Mapping[str, str]) -> Iterator[str]:
    """Those that the policy, or a CLI's own settings, name for these elements. Other roles' keys stay behind."""
    adapters = Adapters(table.settings.adapters)
    yield from secrets.REFERENCE.findall(table.settings.state.url)
    for name, model in elements:
        adapter = adapters[name]
        yield from secrets.REFERENCE.findall(" ".join(adapter.env.values()))
        yield from adapter.key_env
        yield from adapter.account(model, {**environ, **adapter.env}, Path.cwd()).key_names


def _of_the_role(
    table: Table, name: str, elements: list[tuple[str, str]], config: Path, environ: Mapping[str, str]
) -> Iterator[str]:
    """Those that the role names, or that its arguments and MCP servers take."""
    role, adapters, project = table.role(name), Adapters(table.settings.adapters), places.project_of_config(config)
    served = [(adapters[adapter], model) for adapter, model in elements]
    yield from role.pass_env
    for adapter, _ in served:
        yield from (each for arg in (*adapter.own_args, *adapter.args_of(role)) for each in references_in(arg))
    for equipment in equip.equip(role, served, equip.Place(project, project, environ)).equipment.values():
        yield from equip.variables_of(equipment)


def _from_here(path: str) -> str:
    """The job starts in the worktree, where a relative path would mean another place."""
    return os.path.abspath(os.path.expanduser(path))


def _cannot_commit(name: str, role: Role) -> str | None:
    may_commit = role.level == FULL or (role.level == EDIT and bool({"git", "git commit"} & set(role.commands)))
    if may_commit:
        return None
    return (
        f"the role {quoted(name)} may be unable to commit, and Bernstein merges only commits. "
        "To allow it, give the role `permissions: full` under turnout.roles."
    )
