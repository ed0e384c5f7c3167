"""Where one CLI is rehearsed: a scratch home, and an environment and args that lead only to the mock provider.

The CLI must still find its own programs there, but no real key, login or file.
"""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from turnout.agents.adapters import Adapter, lineage, references_in
from turnout.agents.cli import MODEL_PLACEHOLDER, Cli
from turnout.base import secrets
from turnout.base.text import quoted
from turnout.table.settings import Definition, Role

_KEY = "not-a-key-only-a-rehearsal"
_ORIGIN = re.compile(r"""\b[a-z][a-z0-9+]{0,20}://[^/\s"']*""", re.I)
_ALLOWED = re.compile(
    r"PATH|LANG|LC_[A-Z]+|TZ|USER|LOGNAME|IS_SANDBOX|NODE_PATH|(DY)?LD_LIBRARY_PATH|NIX_LD\w*|BUN_INSTALL|PNPM_HOME"
    r"|(ASDF|FNM|MISE|NODENV|NVM|PROTO|PYENV|VOLTA)_(\w+_)?(BIN|DIR|HOME|PATH|ROOT|VERSION)"
)
_LEADS_TO_A_LOGIN = re.compile(r"AUTH|CONFIG|CRED|HELPER|KEY|PASS|SECRET|SETTINGS|TOKEN", re.I)
# A version manager's shim looks under HOME for the real program. A rehearsal changes HOME, so these variables point
# each manager at its real folder.
_MANAGERS = {
    "ASDF_DATA_DIR": ("HOME", ".asdf"),
    "FNM_DIR": ("XDG_DATA_HOME", "fnm"),
    "MISE_CONFIG_DIR": ("XDG_CONFIG_HOME", "mise"),
    "MISE_DATA_DIR": ("XDG_DATA_HOME", "mise"),
    "MISE_STATE_DIR": ("XDG_STATE_HOME", "mise"),
    "NODENV_ROOT": ("HOME", ".nodenv"),
    "NVM_DIR": ("HOME", ".nvm"),
    "PROTO_HOME": ("HOME", ".proto"),
    "PYENV_ROOT": ("HOME", ".pyenv"),
    "VOLTA_HOME": ("HOME", ".volta"),
}
_XDG = {"HOME": "", "XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share", "XDG_STATE_HOME": ".local/state"}
_VERSION_FILES = (".tool-versions", ".node-version", ".nvmrc", ".python-version")


class CannotRehearse(Exception):
    """The adapter cannot be pointed at the mock provider. The message says why."""


def cli_of(adapter: Adapter, declared: Mapping[str, Definition]) -> Cli:
    """The built-in CLI that the adapter starts."""
    if adapter.cli is None:
        raise CannotRehearse(f"Turnout does not know how to point {adapter.binary} at a mock provider")
    args = [each for name in lineage(adapter.name, declared) for each in declared.get(name, {}).get("args", ())]
    # A launcher such as ssh or docker would start the CLI elsewhere, with the real logins that it has there.
    if os.path.basename(adapter.binary) != adapter.cli.program and any(MODEL_PLACEHOLDER in each for each in args):
        raise CannotRehearse(f"it starts through {adapter.binary}, which may not keep it to the mock provider")
    return adapter.cli


class Stage:
    """A scratch home beside a scratch project, and the environment that leads a CLI there."""

    def __init__(self, project: Path, real_project: Path, adapter: Adapter, dead_port: int) -> None:
        self.project, self.home, self.real_project = project, project.parent / "home", real_project
        temporary = project.parent / "tmp"
        self.home.mkdir()
        temporary.mkdir()
        _link_programs(os.environ, self.home)
        _copy_version_files(_real_home(os.environ), self.home)
        _copy_version_files(real_project, project)
        self.environ = _allowed_variables(adapter, os.environ) | _dead_end(dead_port)
        self.environ |= {"HOME": str(self.home), "TMPDIR": str(temporary)}

    def point(self, cli: Cli, adapter: Adapter, model: str, role: Role, url: str) -> tuple[Adapter, Role]:
        """Point the CLI at the mock provider, and return the adapter and the role to launch.

        They are the policy's, with real addresses, keys and folders replaced or removed.
        """
        if (setup := cli.rehearsal.setup(url, _KEY, model)) is None:
            raise CannotRehearse("the mock provider cannot play this model's provider")
        for name, content in setup.files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(content)
        self.environ |= setup.env
        staged, level = partial(self._staged, cli, url), role.level or ""
        of_the_level, of_the_role = staged(adapter.permissions.get(level, ())), staged(adapter.args_of(role))
        adapter = adapter._replace(
            args=staged(adapter.args or ()),
            own_args=staged(adapter.own_args),
            permissions={level: of_the_level} if level in adapter.permissions else {},
            env={name: value for name, value in cli.env.items() if value is not None},
            unset=(),
            key_env=(),
        )
        self._check_account(adapter.with_args(of_the_level).with_args(of_the_role), model, url)
        return adapter, role._replace(args={adapter.name: of_the_role})

    def _check_account(self, adapter: Adapter, model: str, url: str) -> None:
        """Raise CannotRehearse unless the CLI's module says that this launch uses the mock and the fake key."""
        for name in adapter.account(model, self.environ, self.project).key_names[-1:]:
            self.environ.setdefault(name, _KEY)
        account = adapter.account(model, self.environ, self.project)
        if account.opaque or account.login or account.key != _KEY or not f"{account.endpoint}/".startswith(f"{url}/"):
            raise CannotRehearse("its args choose a provider or a login that the mock provider cannot replace")

    def _staged(self, cli: Cli, url: str, args: Sequence[str]) -> list[str]:
        args = list(map(_with_its_variables, args))
        for argument in (each for each in args if each not in cli.args):
            if cli.rehearsal.leads_away and (found := re.match(cli.rehearsal.leads_away, argument)):
                raise CannotRehearse(f"{quoted(found[0])} in its args needs real settings, servers or programs")
        return [each if each in cli.args else self._without_real_path(_ORIGIN.sub(url, each)) for each in args]

    def _without_real_path(self, argument: str) -> str:
        """Replace a real folder in an argument with one in the scratch project.

        A real file could hold anything, such as a key, so naming one raises CannotRehearse.
        """
        value = argument.rpartition("=")[2].strip("\"'")
        if not value or "\0" in value or "://" in value:
            return argument
        path = self.real_project / os.path.expanduser(value)
        is_outside = value.startswith(("/", "~")) or ".." in Path(value).parts
        if os.path.isdir(path):
            if is_outside:
                return str(self.project).join(argument.rsplit(value, 1))
            (self.project / value).mkdir(parents=True, exist_ok=True)
        elif (is_outside and os.path.isdir(path.parent)) or (re.search(r"[./]", value) and os.path.exists(path)):
            raise CannotRehearse(f"its args name the file {quoted(value)}, which a rehearsal may not use")
        return argument


def _with_its_variables(argument: str) -> str:
    """The rehearsed CLI does not get the real variables, so they are filled in before the argument is judged."""
    for name in references_in(argument):
        if secrets.suggests_a_secret(name) or not os.environ.get(name):
            raise CannotRehearse(f"its args need the variable {name}, which is not set or may hold a secret")
    return secrets.expand(argument, os.environ, "An argument") if references_in(argument) else argument


def _allowed_variables(adapter: Adapter, real: Mapping[str, str]) -> dict[str, str]:
    """The variables that the rehearsed CLI may see.

    The adapter's `env` is filtered like the real environment, but may also give a program's path, for a wrapper to run.
    """
    own = {
        name: secrets.expand(value, real, name)
        for name, value in adapter.env.items()
        if not secrets.unset_references(value, real)
    }
    merged = {name: value for name, value in real.items() if name not in adapter.unset} | own
    kept = {name: value for name, value in merged.items() if _ALLOWED.fullmatch(name)}
    kept |= {name: value for name, value in own.items() if _names_a_program(name, value)}
    kept["PATH"] = ":".join(map(os.path.abspath, kept.get("PATH", os.defpath).split(":")))
    for name, place in _managers(real).items():
        kept.setdefault(name, str(place))
    return kept | ({"MISE_NO_ENV": "1"} if "MISE_CONFIG_DIR" in kept else {})  # mise could export keys


def _names_a_program(name: str, value: str) -> bool:
    is_a_program = value.startswith("/") and os.path.isfile(value) and os.access(value, os.X_OK)
    return is_a_program and not _LEADS_TO_A_LOGIN.search(name)


def _managers(real: Mapping[str, str]) -> dict[str, Path]:
    home = _real_home(real)
    places = {name: Path(real.get(base) or home / _XDG[base], folder) for name, (base, folder) in _MANAGERS.items()}
    return {name: place for name, place in places.items() if os.path.isdir(place)}


def _real_home(real: Mapping[str, str]) -> Path:
    return Path(real.get("HOME") or "/")


def _link_programs(real: Mapping[str, str], home: Path) -> None:
    """Link the real home's programs, and nothing else, into the scratch home, as a wrapper may look for one under `~`.

    A folder on PATH is linked file by file, so that a CLI which reinstalls itself there changes only the scratch home.
    """
    source, linked = _real_home(real), list(_managers(real).values())
    for folder in map(Path, real.get("PATH", "").split(":")):
        if folder.name == "bin" and folder.is_relative_to(source) and not any(map(folder.is_relative_to, linked)):
            with suppress(OSError):
                linked += list(folder.iterdir())
    for each in linked if source != Path("/") else ():
        with suppress(OSError, ValueError):
            link = home / each.relative_to(source)
            if ".." not in link.parts:
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(each)


def _copy_version_files(source: Path, target: Path) -> None:
    """Copy the files, such as `.nvmrc`, that tell a version manager's shim which version to start."""
    for name in _VERSION_FILES:
        with suppress(OSError):
            shutil.copyfile(source / name, target / name)


def _dead_end(port: int) -> dict[str, str]:
    """Proxy settings that send everything but loopback to a port on which nothing listens."""
    proxies = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], f"http://127.0.0.1:{port}")
    proxies["NO_PROXY"] = "127.0.0.1"
    return proxies | {name.lower(): value for name, value in proxies.items()}
