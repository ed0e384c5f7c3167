"""The table of one side of a diff: a policy or a table, in a file or in git."""

import os
import subprocess
from pathlib import Path

from turnout.base import places
from turnout.base.log import warn
from turnout.base.text import quoted
from turnout.errors import ConfigError
from turnout.policy.compiler import compile_policy
from turnout.policy.file import read_policy
from turnout.table import codec
from turnout.table.model import Table


def table_at(name: str | None, config: Path | None) -> Table:
    """With no name, the working copy's policy."""
    if name is None or (os.path.exists(name) and not os.path.isdir(name)):
        path = Path(name) if name else places.find_config(config)
        return _table_in(read_policy(path, limit=codec.MAX_BYTES), str(path))
    revision, _, file = name.partition(":")
    policy = places.locate_config(config)
    folder = Path.cwd() if file or not policy else places.project_of_config(policy)
    if (
        name.startswith("-")
        or ".." in revision
        or _git(folder, "rev-parse", "--verify", f"{revision}^{{tree}}") is None
    ):
        fix = "Give the two ends of a range as OLD and NEW." if ".." in revision else "In CI, fetch the revision first."
        raise ConfigError(f"{quoted(name)} is neither a file nor a git revision here. {fix}")
    candidates = [os.path.relpath(os.path.realpath(policy), os.path.realpath(folder))] if policy else []
    candidates += [os.path.relpath(policy, folder)] if policy else []
    if not policy or policy.name in places.CONFIG_NAMES:  # it may have moved between the usual places
        candidates += places.CONFIG_NAMES
    for blob in [name] if file else [f"{revision}:./{each}" for each in candidates]:
        if (data := _git(folder, "cat-file", "blob", blob)) is not None:
            return _table_in(data, blob)
    if file:
        raise ConfigError(f"Revision {quoted(revision)} has no file {quoted(file)}.")
    warn(f"Revision {quoted(revision)} has no policy at {candidates[0]}, so every role counts as new.")
    return Table.empty()


def _table_in(data: bytes, source: str) -> Table:
    opening = data[:200].decode("utf-8-sig", errors="replace").lstrip()
    is_table = opening.startswith("{") and (codec.FORMAT.encode() in data or b'"disabled_rows"' in data)
    return codec.parse(data, source) if is_table else compile_policy(data, source).table


def _git(folder: Path, *arguments: str) -> bytes | None:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return None
    return None if done.returncode else done.stdout
