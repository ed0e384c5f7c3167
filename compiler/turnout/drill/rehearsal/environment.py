"""What a rehearsed CLI gets from the real machine: enough to start, but no key or login."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from turnout.agents.adapters import Adapter
from turnout.base import secrets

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


def allowed(adapter: Adapter, real: Mapping[str, str]) -> dict[str, str]:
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
    places = {
        name: Path(real.get(base) or real_home(real) / _XDG[base], folder) for name, (base, folder) in _MANAGERS.items()
    }
    return {name: place for name, place in places.items() if os.path.isdir(place)}


def real_home(real: Mapping[str, str]) -> Path:
    return Path(real.get("HOME") or "/")


def link_programs(real: Mapping[str, str], home: Path) -> None:
    """Link the real home's programs, and nothing else, into the scratch home, as a wrapper may look for one under `~`.

    A folder on PATH is linked file by file, so that a CLI which reinstalls itself there changes only the scratch home.
    """
    source, linked = real_home(real), list(_managers(real).values())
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


def copy_version_files(source: Path, target: Path) -> None:
    """Copy the files, such as `.nvmrc`, that tell a version manager's shim which version to start."""
    for name in _VERSION_FILES:
        with suppress(OSError):
            shutil.copyfile(source / name, target / name)


def dead_end(port: int) -> dict[str, str]:
    """Proxy settings that send everything but loopback to a port on which nothing listens."""
    proxies = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], f"http://127.0.0.1:{port}")
    proxies["NO_PROXY"] = "127.0.0.1"
    return proxies | {name.lower(): value for name, value in proxies.items()}
