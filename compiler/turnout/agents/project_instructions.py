"""Handing a project's instruction files to a CLI that would read none of them."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from turnout.agents import registry
from turnout.agents.adapters import Adapter
from turnout.agents.draft import Draft
from turnout.base.checkouts import up_to_the_top

_MOST_BYTES, _DEEPEST_IMPORT = 64 * 1024, 5
_CODE_OR_IMPORT = r"```.*?```|`[^`\n]*`|(?<!\S)@([\w./-]*\w)"


def missed_by(adapter: Adapter, primary: Adapter, draft: Draft) -> str:
    """The project's instructions as text, or "" if the adapter's CLI will find a file of its own.

    Turnout cannot tell which files an unknown program reads, so it gets nothing if it is of the primary's family.
    """
    folders, own = _folders(draft.call.folder), _names(adapter)
    if _found(own, folders) or (not own and adapter.family == primary.family):
        return ""
    if not (files := _found(_names(primary), folders) or _found(_any_clis_names(folders), folders)):
        return ""
    texts: dict[Path, bytes] = {}
    for file in files:
        _read(file, folders[0], texts, _DEEPEST_IMPORT)
    parts = [b"Contents of %s:\n\n%s" % (os.fsencode(file.relative_to(folders[0])), texts[file]) for file in texts]
    whole = b"\n\n".join(parts)
    if len(whole) > _MOST_BYTES:
        draft.notes.append(f"{files[0].name} is over {_MOST_BYTES // 1024} KiB, and {adapter.name} gets only its start")
        whole = whole[:_MOST_BYTES] + b"\n[Cut here. Read the rest in %s.]" % os.fsencode(" ".join(map(str, files)))
    return f"Follow this project's instructions.\n\n{whole.decode(errors='replace')}" if texts else ""


def _names(adapter: Adapter) -> Sequence[str]:
    cli = adapter.cli or adapter.speaks
    return cli.roles.instruction_files if cli else ()


def _any_clis_names(folders: Sequence[Path]) -> list[str]:
    """The names of the instruction files that any built-in CLI might read in these folders.

    Each is named after its CLI or is an AGENTS file, so a listing of the folders shows which CLIs need importing.
    """
    stems: set[str] = set()
    for folder in (each / inner for each in folders for inner in ("", ".github")):
        with suppress(OSError):
            names = {name.lower().lstrip(".") for name in os.listdir(folder)} - {"agents"}  # that is a folder of skills
            stems |= {re.split(r"[.-]", name)[0] for name in names}
    clis = (registry.get(name) for name in registry.NAMES if stems & {name, "agents"})
    return [name for cli in clis for name in cli.roles.instruction_files]


def _folders(folder: Path) -> list[Path]:
    """From the repository's root down to the job's folder. Outside a repository, only that folder."""
    return up_to_the_top(Path(os.path.realpath(folder)))[::-1]


def _found(names: Sequence[str], folders: Sequence[Path]) -> list[Path]:
    """Takes the first name that exists in any of the folders, and returns every file of that name."""
    by_name = ([each / name for each in folders if os.path.isfile(each / name)] for name in names)
    return next(filter(None, by_name), [])


def _read(file: Path, root: Path, texts: dict[Path, bytes], depth: int) -> None:
    """Adds a file, and the files that it imports, to `texts`.

    Files outside the repository are skipped. Otherwise a cloned project could send any file to a vendor.
    """
    file = Path(os.path.realpath(file))
    is_full = sum(map(len, texts.values())) > _MOST_BYTES
    if file in texts or is_full or not file.is_relative_to(root) or not os.path.isfile(file):
        return
    try:
        with file.open("rb") as stream:
            texts[file] = stream.read(_MOST_BYTES + 1).replace(b"\0", b"")
    except OSError:
        return
    for name in _imports(texts[file].decode(errors="replace")) if depth else ():
        _read(file.parent / name, root, texts, depth - 1)


def _imports(text: str) -> Iterator[str]:
    """The paths that the text imports, as in `@docs/style.md`. Code spans and blocks are skipped."""
    return filter(None, re.findall(_CODE_OR_IMPORT, text, re.S))
