"""Loading the routing table, from its own file or from the policy."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from turnout.base import places
from turnout.base.log import warn
from turnout.base.version import VERSION
from turnout.errors import TableError
from turnout.policy.file import read_policy
from turnout.table import codec
from turnout.table.model import Table


def read_table(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = file.read(size + 1) if size <= codec.MAX_BYTES else b""
    except OSError as error:
        raise TableError(f"Cannot read the table {path}: {error.strerror}.\n  Run `turnout compile`.") from None
    return codec.parse(data, str(path))


def opened(path: Path, *, is_a_table: bool, chain: str = "") -> tuple[Table, Path]:
    """The table that a file stands for, and its project.

    A `chain` takes the place of the file's own. With one, `path` may be the folder of a project that has no policy.
    """
    if chain:
        from turnout.policy.given_chain import with_chain

        table, project = (Table.empty(), path) if os.path.isdir(path) else opened(path, is_a_table=is_a_table)
        return with_chain(table, chain), project
    if is_a_table:
        return read_table(path), places.project_of_table(path)
    return table_for(path), places.project_of_config(path)


def table_path(config: Path) -> Path:
    return places.project_of_config(config) / places.GENERATED / places.TABLE_NAME


def table_for(config: Path) -> Table:
    """The policy's table. The compiled file is used if it is known to match, and otherwise the policy is compiled."""
    policy, path = read_policy(config), table_path(config)
    stored = read_table(path) if os.path.exists(path) else None
    if stored and os.path.exists(_memo(policy, stored)):
        return stored
    from turnout.policy.compiler import compile_policy  # importing YAML and the schema is most of a cold start

    table = compile_policy(policy, str(config)).table
    if stored and stored.content_digest == table.content_digest:
        remember_match(policy, table)
    elif stored:
        warn(f"{path} is stale, so {config} was compiled in memory. Run `turnout compile`.")
    return table


def remember_match(policy: bytes, table: Table) -> None:
    """Note that these bytes compile to this table, so that the next start need not parse them."""
    memo = _memo(policy, table)
    with suppress(OSError):
        memo.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        memo.touch()


def _memo(policy: bytes, table: Table) -> Path:
    name = hashlib.sha256(f"{VERSION} {codec.VERSION} {table.content_digest} ".encode() + policy).hexdigest()
    return places.cache_home() / "turnout" / "matched" / name
