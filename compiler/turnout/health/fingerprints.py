"""One-way fingerprints of how a job would run an element. Jobs share a cooldown only where these are equal."""

import hashlib
import json
import os
import re
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from turnout.agents import config_files
from turnout.agents.adapters import Adapter, Adapters
from turnout.agents.cli import Account
from turnout.base import places, secrets
from turnout.health.keys import ACCOUNT, DEFAULT, ENDPOINT, LAUNCH, NETWORK, TRAITS, Target, fingerprint

_MOST_REMEMBERED = 1024


def _variables() -> Any:
    # The dict behind os.environ is compared in under a microsecond. os.environ itself decodes every item.
    return getattr(os.environ, "_data", os.environ)


class Environment:
    """A copy of `os.environ`, or of the variables that one job was `given`. `since` is when it was first seen."""

    def __init__(self, since: float, given: Mapping[str, str] | None = None) -> None:
        self.since, self._is_given, self._raw = since, given is not None, dict(_variables() if given is None else given)
        home = given.get("HOME", "") if given else ""
        # A job with a HOME of its own finds other logins there, so it counts as another account.
        self.other_home = "" if home == os.environ.get("HOME") else home

    def is_current(self) -> bool:
        return self._is_given or bool(self._raw == _variables())

    @cached_property
    def variables(self) -> Mapping[str, str]:
        return {os.fsdecode(name): os.fsdecode(value) for name, value in self._raw.items()}


class Environments:
    """The environments that this process has seen lately, in order."""

    def __init__(self, given: Mapping[str, str] | None = None) -> None:
        self._given = given
        self._seen: deque[Environment] = deque(maxlen=_MOST_REMEMBERED)

    def current(self, now: float) -> Environment:
        """The environment now, as the same object for as long as no variable changes. This makes no system call."""
        if self._seen and (last := self._seen[-1]).is_current():
            if now < last.since:  # another thread noticed it first, or the clock has stepped back
                last.since = now
            return last
        self._seen.append(fresh := Environment(now, self._given))
        return fresh

    def at(self, moment: float | None, now: float) -> Environment:
        """The environment as it was at `moment`, or the current one if this process does not remember that far back."""
        earlier = (each for each in reversed(self._seen.copy()) if moment is not None and each.since <= moment)
        return next(earlier, None) or self.current(now)


_REREAD_SECONDS = 1.0  # a CLI's config files name its account too, and may change under a long-lived router
_PROXIES = [name for each in ("HTTP", "HTTPS", "ALL") for name in (f"{each}_PROXY", f"{each.lower()}_proxy")]
_NETWORK_SETTINGS = ["NO_PROXY", "no_proxy", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR"]
# With one PATH, these still decide which interpreter starts, or whether it does.
_RUNTIME_SETTINGS = ["NODE_OPTIONS", "LD_PRELOAD", "LD_LIBRARY_PATH", "ASDF_NODEJS_VERSION", "MISE_NODE_VERSION"]
_VERSION_PINS = [".tool-versions", "mise.toml", ".mise.toml", ".node-version", ".nvmrc", ".python-version"]
# These are compiled on first use, because a dispatch needs no fingerprint while everything is healthy.
_LOOPBACK = r"(?i)(?:\w+://)?(?:[^/]*@)?(?:localhost|127(?:\.\d+){3}|\[::1\])(?:[:/]|$)"
_CREDENTIALS = r"[^/]*@|\?.*"


class _Where(NamedTuple):
    project: Path
    folder: Path


class Fingerprints:
    """Works out the fingerprints of a project's elements, and briefly caches each element's.

    `folder` is where the agent works, if not in the project's own folder. A CLI finds its settings from there.
    """

    def __init__(self, adapters: Adapters, project: Path, namespace: str, folder: Path | None = None) -> None:
        self._adapters, self._namespace = adapters, namespace
        self._where = _Where(project, folder or project)
        self._known: dict[tuple[str, str], _Setup] = {}

    def target(self, adapter: str, model: str, environment: Environment, traits: Collection[str] = TRAITS) -> Target:
        """The element as a job in `environment` would run it. Only the fingerprints of `traits` are worked out."""
        vendor = self._adapters[adapter].vendor(model)
        if not traits:
            return Target(adapter, model, vendor)
        setup = self._setup(adapter, model, environment)
        found = {trait: fingerprint(trait, getattr(setup, trait)) for trait in TRAITS if trait in traits}
        return Target(adapter, model, vendor, found, ACCOUNT in traits and setup.has_key)

    def of_probe(self, adapter: str, model: str, environment: Environment, *, runs_a_command: bool) -> str:
        """A fingerprint that is equal for jobs whose probe of this element would give the same result."""
        return self._setup(adapter, model, environment).probe(runs_a_command)

    def _setup(self, adapter: str, model: str, environment: Environment) -> "_Setup":
        known = self._known.get((adapter, model))
        if not (known and known.environment is environment and time.monotonic() < known.expires_at):
            known = _Setup(self._adapters[adapter], model, environment, self._where, self._namespace)
            self._known[adapter, model] = known
        return known


class _Setup:
    """One element in one environment. It has a digest for each trait, under that trait's name."""

    def __init__(self, adapter: Adapter, model: str, environment: Environment, where: _Where, namespace: str) -> None:
        self.environment, self.expires_at = environment, time.monotonic() + _REREAD_SECONDS
        self._adapter, self._model, self._namespace = adapter, model, namespace
        self._project, self._folder = where
        self._referenced = secrets.REFERENCE.findall(" ".join(adapter.env.values()))
        # A job that lacks a `${VAR}` cannot launch, but it can still be routed. A placeholder value keeps it from being
        # taken for the default account.
        unset = {name: "unset" for name in self._referenced if not environment.variables.get(name)}
        self._environ = adapter.environment({**environment.variables, **unset})

    @cached_property
    def whose(self) -> Account:
        return self._adapter.account(self._model, self._environ, self._folder)

    @cached_property
    def has_key(self) -> bool:
        """Whether the account is an API key, and not a login on this host.

        `whose.key` alone does not tell: with a login, it may hold a cloud profile or a program's settings.
        """
        adapter, whose = self._adapter, self.whose
        if adapter.cli or adapter.speaks:
            return bool(whose.key and (whose.api or not whose.opaque))
        return bool(whose.key) and (bool(adapter.key_env) or any(map(secrets.names_a_secret, adapter.env)))

    @cached_property
    def endpoint(self) -> str:
        return self._digest(ENDPOINT, self._address) if self.whose.endpoint else DEFAULT

    @cached_property
    def account(self) -> str:
        """With an API key, the login folder is left out: the same key is the same account in any folder."""
        whose = self.whose._replace(login=self.whose.login or self.environment.other_home)
        if not (whose.key or whose.login or whose.endpoint):
            return DEFAULT
        # A command that fetches the key may follow the login folder. It may contain the key, so it counts as a secret.
        folder, _, helper = ("" if self.has_key else whose.login).partition(" ")
        return self._digest(ACCOUNT, [self._address, folder], [whose.key, helper, *_credentials(whose.endpoint)])

    @cached_property
    def network(self) -> str:
        """This covers the adapter's definition too, as an argument can name an address or make the program hang."""
        facts, hidden = self._way_out()
        return self._digest(NETWORK, [facts, self._definition], hidden)

    @cached_property
    def launch(self) -> str:
        pins = [str(each) for each in config_files.upwards(self._folder, *_VERSION_PINS) if os.path.isfile(each)]
        settings = [f"{name}={self._environ[name]}" for name in _RUNTIME_SETTINGS if self._environ.get(name)]
        return self._digest(LAUNCH, [self._definition, self._search_path, *pins, *settings])

    def probe(self, runs_a_command: bool) -> str:
        adapter, (facts, hidden) = self._adapter, self._way_out()
        # A probe command may read any vendor's key or address, so all of them count.
        names = {name for name in self._environ if name.endswith(("_API_KEY", "_BASE_URL"))}
        given = {name: self._environ.get(name, "") for name in sorted({*names, *adapter.key_env, *self._referenced})}
        urls = {name: value for name, value in given.items() if name.endswith("_BASE_URL")}
        hidden += [value for name, value in given.items() if name not in urls]
        hidden += [each for url in urls.values() for each in _credentials(url)]
        facts += [adapter.probe, adapter.env, self.account, [name for name in given if given[name]]]
        facts += [*map(_without_credentials, urls.values())]
        return self._digest("probe", [facts, [str(self._project), self._search_path] if runs_a_command else 0], hidden)

    @cached_property
    def _address(self) -> list[str]:
        """The endpoint without its credentials. A loopback address gets the host's name, as each host has its own."""
        url = self.whose.endpoint
        return [_without_credentials(url).rstrip("/"), os.uname().nodename if re.match(_LOOPBACK, url) else ""]

    @cached_property
    def _definition(self) -> list[object]:
        adapter, project = self._adapter, self._project
        # With `args: [agent.py]`, each project runs its own file of that name, so the full path counts.
        words = [each.rpartition("=")[2] for each in adapter.args or ()]
        files = [str(project / each) for each in words if each and os.path.isfile(project / each)]
        program = places.program_path(adapter.binary, project)
        return [program, adapter.args, adapter.env, adapter.unset, adapter.output, files]

    @cached_property
    def _search_path(self) -> list[str]:
        return [str(self._project / each) for each in self._environ.get("PATH", os.defpath).split(os.pathsep)]

    def _way_out(self) -> tuple[list[object], list[str]]:
        """The settings that decide whether the endpoint can be reached, and separately the credentials in them."""
        proxies = [self._environ.get(name, "") for name in _PROXIES]
        settings = [self._environ.get(name, "") for name in _NETWORK_SETTINGS]
        hidden = [each for url in (self.whose.endpoint, *proxies) for each in _credentials(url)]
        return [self._address, [*map(_without_credentials, proxies)], settings], hidden

    def _digest(self, purpose: str, facts: Sequence[object], hidden: Sequence[str] = ()) -> str:
        return digest([self._namespace, self._adapter.name, purpose, facts], hidden)


def digest(facts: Sequence[object], hidden: Sequence[str]) -> str:
    """A one-way hash of `facts` and of the secrets in `hidden`.

    A key that a vendor generated cannot be guessed, so a quick hash is enough. Any other secret gets a slow hash.
    """
    salt, given = json.dumps(facts, sort_keys=True).encode(), [each for each in hidden if each]
    secret = json.dumps(given).encode()
    if all(map(_looks_generated, given)):
        return hashlib.sha256(salt + secret).hexdigest()[:16]
    return _slow_digest(secret, salt)


@lru_cache(maxsize=1024)
def _slow_digest(secret: bytes, salt: bytes) -> str:
    """A hash that makes a weak password hard to recover: each guess costs 4 MiB and some milliseconds.

    Only 20 bits are kept, so one wrong guess in a million matches too, and a match proves little.
    """
    return hashlib.scrypt(secret, salt=salt, n=2**12, r=8, p=1, dklen=3).hex()[:5]


def _looks_generated(secret: str) -> bool:
    """Whether the secret looks random: long, varied, and with digits mixed among its letters, unlike a passphrase."""
    return len(secret) >= 32 and len(set(secret)) >= 12 and len(re.findall(r"[A-Za-z]\d", secret)) >= 3


def _credentials(url: str) -> list[str]:
    return re.findall(_CREDENTIALS, url)


def _without_credentials(url: str) -> str:
    return re.sub(_CREDENTIALS, "", url)
