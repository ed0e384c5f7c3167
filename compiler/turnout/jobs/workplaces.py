"""All the folders in which a job's agents may work, watched as one. This only ever reads.

Besides the job's own, those are the role's `dirs`, and any that a flag in a CLI's `args` names.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from turnout.agents.adapters import Adapter
from turnout.errors import ConfigError
from turnout.jobs.changes import Snapshot, Tree
from turnout.jobs.terms import Terms
from turnout.records.record import HEAD, AttemptRecord, Changed, Discarded, Record
from turnout.table.settings import READ


class Workplaces(Tree):
    """A file in another folder is named by its path from the job's folder."""

    def __init__(self, terms: Terms, ours: Sequence[Path], environ: Mapping[str, str]) -> None:
        super().__init__(terms.request.folder, ours, environ)
        launched = [each.with_args(each.args_of(terms.role)) for each in terms.servers]
        self._unseen_adapters = {each.name for each in launched if _works_out_of_sight(each)}
        folders = [each for equipment in terms.equipment.values() for each in equipment.dirs]
        folders += [each for adapter in launched for each in _named_by_flags(adapter, terms.request.folder, environ)]
        # One inside the job's folder gets a tree too, since git may ignore it there.
        real = {os.path.realpath(each) for each in folders if terms.role.level != READ and os.path.isdir(each)}
        self._others = {each: Tree(Path(each), ours, environ) for each in sorted(real - {self._root})}

    def snapshot(self) -> Snapshot:
        return super().snapshot()._replace(others={folder: tree.snapshot() for folder, tree in self._others.items()})

    def forget(self) -> None:
        super().forget()
        for tree in self._others.values():
            tree.forget()

    def changes_by(self, attempt: AttemptRecord, before: Snapshot) -> Changed:
        own = self.changes(before)
        files, deleted = set(own.changed_files or ()), set(own.deleted)
        is_known = own.changed_files is not None and attempt.adapter not in self._unseen_adapters
        for folder, tree in self._others.items():
            theirs = tree.changes(before.others.get(folder) or Snapshot(before.taken_at))
            is_known &= theirs.changed_files is not None
            files.update(self._names(folder, theirs.changed_files or ()))
            deleted.update(self._names(folder, theirs.deleted))
        return own._replace(changed_files=sorted(files) if is_known else None, deleted=sorted(deleted))

    def discarded(self, attempt: AttemptRecord, record: Record) -> Discarded:
        """The record has no commit of the other folders, so all that shows there is a file that is gone."""
        gone, others = super().discarded(attempt, record), tuple(f"{self._name(each)}/" for each in self._others)
        kept = {each for each in gone.files if each.startswith(others) and os.path.lexists(f"{self._root}/{each}")}
        return gone._replace(files=[each for each in gone.files if each not in kept])

    def _names(self, folder: str, names: Sequence[str]) -> Iterator[str]:
        for name in names:
            yield HEAD if name == HEAD else self._name(os.path.join(folder, name)) + "/" * name.endswith("/")


def _works_out_of_sight(adapter: Adapter) -> bool:
    return any(flag.gives_way_to(adapter.own_args) for flag in adapter.cli.roles.out_of_sight) if adapter.cli else False


def _named_by_flags(adapter: Adapter, folder: Path, environ: Mapping[str, str]) -> Iterator[str]:
    """One of the flags may move the CLI before it reads another, so a value counts from each folder."""
    flags = adapter.cli.roles.folder_flags if adapter.cli else ()
    with suppress(ConfigError):  # its launch will say what is not set
        adapter = adapter.expanded(adapter.environment(environ)) if adapter.own_args else adapter
    values = [value for flag in flags for value in flag.values_in(adapter.own_args)]
    names = {name for value in values for name in (value, *value.split(","))}
    return (os.path.join(folder, start, name) for start in ("", *names) for name in names)
