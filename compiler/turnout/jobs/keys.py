"""Which variables an agent inherits: its own key, but no other element's, and none of Turnout's secrets."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from turnout.attempt.job import Job
from turnout.base import secrets
from turnout.clis.adapters import Adapter, Adapters
from turnout.clis.cli import Call
from turnout.clis.config_files import Unreadable
from turnout.errors import ConfigError
from turnout.table.model import Chain, Table

_OURS = ("TURNOUT_STATE_URL", "BERNSTEIN_AUDIT_KEY_PATH")
# For a program that Turnout does not know: from the start of a model's name, the start of its vendor's variables.
_VENDORS = {
    "anthropic|claude|opus|sonnet|haiku": "ANTHROPIC_|CLAUDE_",
    r"openai|gpt|codex|o\d": "OPENAI_|CODEX_",
    "google|gemini": "GEMINI_|GOOGLE_",
}


def environ_for(job: Job, table: Table, role: str, adapter: Adapter, model: str | None) -> dict[str, str]:
    """The job's environment, less what is not for this element's agent. It reads the CLIs' settings files."""
    declared, chain = table.settings.get("adapters", {}), table.find(role)
    adapters = Adapters(declared)
    theirs = {name for each in declared for name in _named_in_the_policy(adapters[each])}
    for each in chain.elements if isinstance(chain, Chain) else ():
        theirs.update(_keys_of(adapters[each.adapter], each.model, job))
    ours = {*_OURS, *secrets.REFERENCE.findall(json.dumps(table.settings.get("state", {})))}
    needed = {*_keys_of(adapter, model or "", job), *secrets.REFERENCE.findall(" ".join(adapter.env.values()))}
    withheld = (theirs | ours) - needed - set(job.role.pass_env)
    return {name: value for name, value in job.environ.items() if name not in withheld}


def _named_in_the_policy(adapter: Adapter) -> Iterator[str]:
    """The variables from which the adapter's `env` takes a secret. A `${HOME}` or a `${REGION}` is for everyone."""
    for name, template in adapter.env.items():
        for taken in secrets.REFERENCE.findall(template):
            if secrets.suggests_a_secret(name) or secrets.suggests_a_secret(taken):
                yield taken


def _keys_of(adapter: Adapter, model: str, job: Job) -> list[str]:
    if not (cli := adapter.cli or adapter.speaks):
        return list(adapter.key_env or _of_its_vendor(model, job.environ))
    with suppress(ConfigError, Unreadable):  # such an element does not start
        call = Call(model, adapter.arguments(model), adapter.environment(job.environ), job.folder, declared=adapter.env)
        return [*adapter.key_env, *cli.keys(call)]
    return [*adapter.key_env, *_of_its_vendor(f"{cli.program}/{model}", job.environ)]


def _of_its_vendor(model: str, environ: Mapping[str, str]) -> Iterator[str]:
    for models, variables in _VENDORS.items():
        if re.search(rf"\b(?:{models})", model, re.I):
            yield from (name for name in environ if re.match(variables, name) and secrets.names_a_secret(name))
