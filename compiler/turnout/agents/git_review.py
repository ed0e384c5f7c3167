"""Sets git up for a role, so that its commands for a review change nothing and show no denied file."""

import re
from collections.abc import Iterator
from pathlib import Path

from turnout.agents import config_files
from turnout.agents.cli import Call, Draft
from turnout.agents.denials import escaped
from turnout.base.checkouts import git_folders, up_to_the_top
from turnout.table.settings import EDIT, READ, Role


def set_up(role: Role, draft: Draft) -> None:
    if role.level in (READ, EDIT):
        draft.export("GIT_OPTIONAL_LOCKS", "0")  # or `git status` would write the index
    # An agent that can write files can make a bare repository whose settings start a program. Any other listed command,
    # such as a test suite, may need bare repositories, and can run the agent's code anyway.
    if role.level == EDIT and all(each.split()[0] == "git" for each in role.commands):
        _configure(draft, "safe.bareRepository", "explicit")
    if patterns := list(_within_the_repository(draft)):
        # `git diff` and `git log -p` name no file, so no rule on paths stops them. Git prints nothing of a binary.
        quoted = (re.sub(r'["\\]', r"\\\g<0>", each) for each in patterns)
        lines = [_their_attributes(draft.call), *(f'"{each}{end}" -diff' for each in quoted for end in ("", "/**"))]
        _configure(draft, "core.attributesFile", draft.file("gitattributes", "\n".join([*lines, ""])))
        # The repository's own attributes win, and may name a converter that decrypts the file, as git-crypt's does.
        for driver in _converters(draft.call):
            _configure(draft, f"diff.{driver}.textconv", "git hash-object --no-filters")
            _configure(draft, f"diff.{driver}.cachetextconv", "false")


def _configure(draft: Draft, key: str, value: str) -> None:
    """Not through GIT_CONFIG_KEY_0, as some CLIs take a variable with KEY in its name for a secret, and drop it."""
    setting, earlier = f"{key}={value}".replace("'", r"'\''"), draft.call.environ.get("GIT_CONFIG_PARAMETERS", "")
    draft.export("GIT_CONFIG_PARAMETERS", f"{earlier} '{setting}'".lstrip())


def _within_the_repository(draft: Draft) -> Iterator[str]:
    """The hidden paths as patterns from the top of the repository."""
    if not draft.equipment.denials.hidden:
        return
    for top in dict.fromkeys(up_to_the_top(each)[-1] for each in (draft.call.folder, draft.call.folder.resolve())):
        for pattern in draft.equipment.denials.hidden:
            above, is_at_any_depth, name = pattern.partition("/**/")
            if pattern.startswith(f"{escaped(str(top))}/"):
                yield pattern.removeprefix(escaped(str(top)))
            elif is_at_any_depth and f"{escaped(str(top))}/".startswith(f"{above}/"):
                yield f"**/{name}"


def _their_settings(call: Call) -> list[Path]:
    return [call.place("XDG_CONFIG_HOME", "~/.config") / "git/config", call.place("GIT_CONFIG_GLOBAL", "~/.gitconfig")]


def _converters(call: Call) -> list[str]:
    """The diff drivers that turn a file into text."""
    files = [*_their_settings(call), *(Path(each, "config") for each in git_folders(call.folder))]
    settings = "\n".join(map(config_files.text_in, files))
    return sorted({*re.findall(r'(?im)^[ \t]*\[diff "([^"=\n]+)"\](?:(?!\n\s*\[)[\s\S])*?\btextconv\s*=', settings)})


def _their_attributes(call: Call) -> str:
    """The user's own global attributes, which Turnout's file takes the place of."""
    folder, settings = call.place("XDG_CONFIG_HOME", "~/.config") / "git", _their_settings(call)
    named = re.findall(r'(?im)^\s*attributesfile\s*=\s*"?(.+?)"?\s*$', "\n".join(map(config_files.text_in, settings)))
    return config_files.text_in(call.place("", named[-1]) if named else folder / "attributes")
