"""Which variables an agent inherits: its own key, but no other element's, and none of Turnout's secrets."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from turnout.agents.adapters import Adapter, Adapters
from turnout.agents.cli import Call, keys_in_use
from turnout.attempt.context import Context
from turnout.base import secrets
from turnout.errors import ConfigError
from turnout.table.model import Chain, Table

_OURS = ("TURNOUT_STATE_URL", "BERNSTEIN_AUDIT_KEY_PATH")
# An element may log in with one of these, but so do `gh`, `git` and a project's own tools.
_NOT_ONLY_FOR_MODELS = r"(GH|GITHUB|GITLAB)_TOKEN|AWS_(ACCESS|SECRET|SESSION)_\w+|GOOGLE_APPLICATION_CREDENTIALS"


def environ_for(context: Context, table: Table, role: str, adapter: Adapter, model: str | None) -> dict[str, str]:
    """The job's environment, less what is not for this element's agent. It reads the CLIs' settings files."""
    declared, chain = table.settings.adapters, table.find(role)
    adapters, own = Adapters(declared), keys_of(adapter, model or "", context.environ, context.folder)
    theirs = {name for each in declared for name in _named_in_the_policy(adapters[each])}
    for each in chain.elements if isinstance(chain, Chain) else ():
        keys = keys_of(other := adapters[each.adapter], each.model, context.environ, context.folder)
        # A program that Turnout does not know, and that names no key, may use that of its model's vendor.
        if own or adapter.cli or adapter.speaks or not _is_same_vendor(model or "", other, each.model, keys):
            theirs.update(keys)
    ours = {*_OURS, *secrets.REFERENCE.findall(table.settings.state.url)}
    needed = {*own, *secrets.REFERENCE.findall(" ".join(adapter.env.values())), *context.role.pass_env}
    withheld = ({name for name in theirs if not re.fullmatch(_NOT_ONLY_FOR_MODELS, name)} | ours) - needed
    return {name: value for name, value in context.environ.items() if name not in withheld}


def _named_in_the_policy(adapter: Adapter) -> Iterator[str]:
    """The variables from which the adapter's `env` takes a secret. A `${HOME}` or a `${REGION}` is for everyone."""
    for name, template in adapter.env.items():
        for taken in secrets.REFERENCE.findall(template):
            if secrets.suggests_a_secret(name) or secrets.suggests_a_secret(taken):
                yield taken


def keys_of(adapter: Adapter, model: str, environ: Mapping[str, str], folder: Path) -> list[str]:
    """The variables from which the element may take its key."""
    if not (cli := adapter.cli or adapter.speaks):
        return list(adapter.key_env)
    call = Call(model, adapter.arguments(model), environ, folder, declared=adapter.env)
    with suppress(ConfigError):
        call = call._replace(environ=adapter.environment(environ))
    return [*adapter.key_env, *keys_in_use(cli, call)]


def _is_same_vendor(model: str, other: Adapter, its_model: str, its_keys: Sequence[str]) -> bool:
    """Whether the model's name has a word of the other element's vendor: from its model, its aliases or its keys."""
    theirs = {re.split("[^a-z]", each.lower())[0] for each in (its_model, *other.aliases, *its_keys)}
    return bool((theirs - {"", "default"}) & set(re.split("[^a-z]", model.lower())))
