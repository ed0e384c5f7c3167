"""What the commands do in a folder that has no policy file."""

import os
import shlex
import shutil
from dataclasses import replace

from turnout.agents import registry
from turnout.agents.cli import Answer, Call
from turnout.agents.models import choose
from turnout.errors import PolicyError
from turnout.jobs import choice
from turnout.policy import given_chain
from turnout.records.listing import list_jobs
from turnout.records.store import JobStore
from turnout.routing.health import Health
from turnout.table.settings import DEFAULT_ROLE

_LONGEST_SUGGESTION = 3
_JOBS_LOOKED_AT = 20


def health(missing: PolicyError, *, offline: bool) -> Health:
    """That of the chain in TURNOUT_CHAIN, or else of the last job here. With neither, it raises `missing`."""
    policy = choice.Policy.at(None)
    if not (chain := choice.given() or _last_chain(policy)):
        raise missing
    table = policy.table_of(policy.source(DEFAULT_ROLE, chain))
    return Health(table, policy.project, offline=offline, for_operator=True)


def _last_chain(policy: choice.Policy) -> choice.GivenChain | None:
    store = JobStore(policy.project)
    for job in list_jobs(store, limit=_JOBS_LOOKED_AT).jobs:
        if (source := store.read(job.id).request.source) and source.chain and not os.path.isfile(source.path):
            return choice.GivenChain(source.chain, f"The chain of job {job.id}")
    return None


def with_the_line_to_type(missing: PolicyError, prompt: str | None) -> PolicyError:
    problem, installed = missing.problems[0], _installed()
    is_short = prompt and prompt.isprintable() and len(prompt) <= 60 and " " in prompt.strip() and prompt[0] != "-"
    chain = shlex.quote(given_chain.spelt(installed or [(registry.NAMES[0], "MODEL")]))
    line = f"turnout run --chain {chain} {shlex.quote(str(prompt) if is_short else 'Your task')}"
    if installed:
        opening = "To run without one, name the CLIs and their models, best first:"
    else:
        package = registry.get(registry.NAMES[0]).package
        opening = f"No agent CLI is on PATH either. Install one (npm install -g {package}), and then:"
    return PolicyError([replace(problem, fix=f"{opening}\n    {line}\n  {problem.fix}")])


def _installed() -> list[given_chain.Named]:
    """An error should come at once, so no CLI is started: the models are those that their settings tell of."""
    call = Call("", (), os.environ, choice.Policy.at(None).project)
    clis = {name: cli for name in registry.NAMES if shutil.which((cli := registry.get(name)).program)}
    models = {name: choose(cli, call, lambda *_: Answer()).models for name, cli in clis.items()}
    known = [(name, each[0]) for name, each in models.items() if each]
    unknown = [(name, "VENDOR/MODEL" if clis[name].multi_vendor else "MODEL") for name in clis if not models[name]]
    return [*known, *unknown][: _LONGEST_SUGGESTION if len(known) > 2 else 2]
