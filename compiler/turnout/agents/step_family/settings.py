"""What sets one CLI of the family apart, and its settings as one launch sees them."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from turnout.agents import config_files
from turnout.agents.cli import Call, Release
from turnout.agents.fields import Document
from turnout.base.checkouts import is_a_checkout


class Brand(NamedTuple):
    """What the CLIs of the family differ in. In each list of files, an earlier name outranks a later one."""

    name: str  # names the CLI's folders and database. In capitals, it is the prefix of the CLI's variables
    settings_files: Sequence[str]
    settings_folders: Sequence[str]  # in a project
    editing_agent: Sequence[str] = ("build",)  # the names of its usual agent, today's first
    reading_agents: Sequence[str] = ("plan",)  # its own agents that cannot edit
    # Patterns of files that it asks about before an edit, whatever its rules say. A question would end the run.
    asks_before_editing: Sequence[str] = ()
    older_settings: Callable[[Call], Document] = lambda _: {}  # what it makes of files in formats of its own
    version_two: Release = ()  # its first release with the family's second command line and format of settings

    def is_version_two(self, call: Call) -> bool:
        return bool(self.version_two) and (call.release >= self.version_two or "--standalone" in call.args)

    def variable(self, suffix: str) -> str:
        return f"{self.name.upper()}_{suffix}"

    def data_folder(self, call: Call) -> Path:
        return call.place("XDG_DATA_HOME", "~/.local/share") / self.name

    def inline(self, call: Call, suffix: str) -> Document:
        """The JSON in one of the CLI's environment variables."""
        return config_files.parsed(call.environ.get(self.variable(suffix), ""), self.variable(suffix))

    def settings(self, call: Call) -> Document:
        return config_files.merged(self.layers(call))

    def layers(self, call: Call, *, with_agents: bool = False) -> Iterator[Document]:
        """Each source of settings, the weakest first. `with_agents` adds those that are defined in Markdown."""
        yield self.older_settings(call)
        for place in self._places(call):
            if os.path.isdir(place):
                yield from (config_files.read(place / name) for name in reversed(self.settings_files))
                yield from _agents_in(place) if with_agents else ()
            else:
                yield config_files.read(place)
        yield self.inline(call, "CONFIG_CONTENT")
        managed = Path("/Library/Application Support" if sys.platform == "darwin" else "/etc", self.name)
        yield from (config_files.read(managed / name) for name in reversed(self.settings_files))

    def _places(self, call: Call) -> list[Path]:
        """The user's and the project's settings files, and folders of settings."""
        home = call.place("XDG_CONFIG_HOME", "~/.config") / self.name
        own_file, own_folder = (
            [call.place(name, "")] if call.environ.get(name) else []
            for name in (self.variable("CONFIG"), self.variable("CONFIG_DIR"))
        )
        is_two = self.is_version_two(call)
        upwards = [call.folder, *call.folder.parents] if is_two else project_folders(call.folder)
        if call.environ.get(self.variable("DISABLE_PROJECT_CONFIG"), "").lower() in ("1", "true"):
            upwards = []
        files = [each / name for each in reversed(upwards) for name in reversed(self.settings_files)]
        above = reversed(upwards) if is_two else [*upwards, call.place("HOME", "~")]
        folders = [each / name for each in above for name in reversed(self.settings_folders)]
        if is_two:
            return [*(own_folder or [home]), *own_file, *files, *folders]
        return [home / "config.json", home, *own_file, *files, *folders, *own_folder]


def project_folders(folder: Path) -> list[Path]:
    """The folder and those above it, up to the top of the git checkout. Outside one, every folder above."""
    folders = [folder, *folder.parents]
    return folders[: folders.index(next(filter(is_a_checkout, folders), folders[-1])) + 1]


def _agents_in(folder: Path) -> Iterator[Document]:
    for inner in (folder / name for name in ("agent", "agents", "mode", "modes")):
        for file in sorted(inner.rglob("*.md")):
            yield {"agent": {str(file.relative_to(inner).with_suffix("")): config_files.read(file, _front_matter)}}


def _front_matter(markdown: str) -> Document:
    """The keys that say what an agent may do. Others, such as a description with a colon, need not be valid YAML."""
    head = re.match(r"---\s*\n(.*?)\n---", markdown, re.S)
    entries = re.findall(r"(?m)^(?:permissions?|tools|disabled?) *:.*(?:\n(?:[ \t#-].*|$))*", head[1] if head else "")
    if not entries:
        return {}
    import yaml  # imported here, as routing needs only the standard library

    try:
        return dict(yaml.safe_load("\n".join(entries)))
    except yaml.YAMLError:
        return {}  # the CLI skips such a file too
