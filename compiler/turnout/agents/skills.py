"""Finds a project's skills, and tells an agent of those that its CLI would not find."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from turnout.agents.cli import Call, Translation
from turnout.agents.config_files import Unreadable
from turnout.agents.fields import Document
from turnout.base import descriptors
from turnout.base.checkouts import up_to_the_top

_FILE = "SKILL.md"
_LONGEST_PAGE_BYTES = 1024 * 1024
_LONGEST_SUMMARY, _SHORTEST_SUMMARY, _ROOM_FOR_SUMMARIES = 1024, 100, 16 * 1024


class Skill(NamedTuple):
    file: Path
    head: Document  # its front matter
    body: str

    @property
    def name(self) -> str:
        return _line(self.head.get("name"))[:100] or self.file.parent.name

    @property
    def summary(self) -> str:
        described = _line(self.head.get("description")) or _line(self.body.lstrip("# \n").partition("\n")[0])
        return f"{described} {_line(self.head.get('when_to_use'))}".strip()

    @property
    def is_for_the_model(self) -> bool:
        return str(self.head.get("disable-model-invocation")).lower() not in ("true", "yes", "on", "1")


def _line(value: object) -> str:
    return " ".join(str(value).split()) if isinstance(value, str | int | float) else ""


def unseen_by(translation: Translation | None, call: Call) -> list[Skill]:
    """The project's skills that the CLI does not offer by itself."""
    if not (folders := project_folders(call.folder)):
        return []
    own: set[Path] = set()
    if translation:
        own.update(call.folder / each for each in translation.skill_folders)
        with suppress(Unreadable):
            own.update(translation.command_files.skills(call))
    found = [skill for folder in folders for skill in in_folder(folder) if is_in_the_repository(skill.file, call)]
    seen = {each.name for each in found if each.file.parents[1] in own}
    nearest = {each.name: each for each in reversed(found) if each.name not in seen}
    return sorted(nearest.values(), key=lambda each: each.name)


def offer(skills: Iterable[Skill]) -> str:
    """The words that tell an agent of these skills, or "" if there is none that it may choose."""
    if not (offered := [each for each in skills if each.is_for_the_model]):
        return ""
    longest = min(max(_ROOM_FOR_SUMMARIES // len(offered), _SHORTEST_SUMMARY), _LONGEST_SUMMARY)
    # Some CLIs would attach the file that a summary mentions.
    lines = (re.sub(r"(?<!\w)@", r"\\@", f"- {each.name}: {each.summary[:longest]}") for each in offered)
    return (
        "This project has these skills. When one fits your task, read its file first, and follow it. "
        "Paths in a skill are relative to its folder.\n"
        + "\n".join(f"{line} (file: {each.file})" for line, each in zip(lines, offered, strict=True))
    )


def project_folders(folder: Path) -> list[Path]:
    """Every CLI keeps a project's skills in a folder such as .agents/skills. The nearest to `folder` come first."""
    hidden = (each / name for each in up_to_the_top(folder) for name in _names_in(each) if name.startswith("."))
    return [each / name for each in hidden for name in ("skills", "skill") if os.path.isdir(each / name)]


def homes(translation: Translation, call: Call) -> Iterator[Path]:
    """Every folder that an agent reads to follow a skill. Only the user's own skills may be links that lead away."""
    projects, own = project_folders(call.folder), list[Path]()
    with suppress(Unreadable):
        own += translation.command_files.skills(call)
    for folder in dict.fromkeys([*projects, *own]):
        found = (folder, *(each.file.parent for each in in_folder(folder)))
        yield from (each for each in found if folder not in projects or is_in_the_repository(each, call))


def in_folder(folder: Path, depth: int = 2) -> Iterator[Skill]:
    """Skills may be sorted into subfolders."""
    for inner in (folder / name for name in _names_in(folder) if not name.startswith(".")):
        if (text := text_of(inner / _FILE)) is not None:
            yield Skill(inner / _FILE, *with_front_matter(text))
        elif depth:
            yield from in_folder(inner, depth - 1)


def is_in_the_repository(path: Path, call: Call, more_folders: Sequence[str] = ()) -> bool:
    """Where the path really leads. If links could lead out, a cloned project could send any file to a vendor."""
    real, tops = Path(os.path.realpath(path)), [str(up_to_the_top(call.folder)[-1]), *more_folders]
    return any(real.is_relative_to(os.path.realpath(top)) for top in tops)


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError as error:
        descriptors.raise_if_out(error)
        return []


# --- Markdown with front matter, in which skills, commands and subagents are written ---


def text_of(file: Path) -> str | None:
    """None if it is no file that can be read."""
    try:
        if not os.path.isfile(file):
            return None
        with file.open("rb") as stream:
            return stream.read(_LONGEST_PAGE_BYTES).decode("utf-8-sig", "replace").replace("\r\n", "\n")
    except OSError as error:
        descriptors.raise_if_out(error)
        return None


def with_front_matter(text: str) -> tuple[Document, str]:
    """Its keys, and the rest. The CLIs forgive what is not quite YAML, such as a colon in a description."""
    if not (found := re.match(r"\s*---[ \t]*\n(.*?)^---[ \t]*(?:\n\s*|\Z)", text, re.S | re.M)):
        return {}, text
    entries = [each.strip() for each in re.split(r"\n(?=[^\s#-])", found[1].strip()) if each]
    is_plain = all(re.fullmatch(r"[\w-]+: +\w[^\n#]*", each) for each in entries)
    if not is_plain and (whole := _as_yaml(found[1])):
        return whole, text[found.end() :]
    head: Document = {}
    for entry in entries:
        key, _, value = entry.partition(":")
        head |= (not is_plain and _as_yaml(entry)) or {key.strip("'\" "): value.strip()}
    return head, text[found.end() :]


def _as_yaml(text: str) -> Document:
    import yaml  # imported here, as routing needs only the standard library

    with suppress(yaml.YAMLError, ValueError, RecursionError):
        if isinstance(loaded := yaml.safe_load(text), dict):
            return loaded
    return {}
