"""The files that judge a job: its policy, and the script of its check. An agent that changes one has not passed."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import dropwhile, pairwise, takewhile
from pathlib import Path

from turnout.base import descriptors, places
from turnout.base.checkouts import counterpart, up_to_the_top
from turnout.errors import ConfigError
from turnout.jobs import history
from turnout.jobs.terms import Terms
from turnout.records.record import Record
from turnout.routing.loading import read_table
from turnout.table.settings import READ, Settings

ABSENT = ""
_MOST_BYTES = 4 * 1024 * 1024
_SHELL = r"(ba|da|z|k)?sh"
_INTERPRETER = rf"{_SHELL}|source|\.|python[\d.]*|node|deno|bun|tsx|ruby|perl|php|pwsh"
_FLAG = r"[-+].*|run|errexit|nounset|pipefail|xtrace"
# The words that may stand before the program itself: wrappers, their flags and their values.
_BEFORE_A_PROGRAM = (
    r"env|exec|command|nice|nohup|time|timeout|sudo|xvfb-run|uv|poetry|pipenv|pdm|bundle|npx|run"
    r"|if|then|else|do|!|\{|-.*|\w+=.*|[\d.]+[smh]?"
)

Digests = dict[str, str]  # by a name for people


class Protected:
    """Keeps watch on one job's. A role that only reads can change none of them, so it has none."""

    def __init__(self, terms: Terms, project: Path, settings: Settings) -> None:
        request, schema = terms.request, terms.declared.output_schema
        self._folder, self._project, self._settings = request.folder, project, settings
        self._source, self._check, self._only_reads = request.source, terms.role.check, terms.role.level == READ
        self._schema = project / os.path.expanduser(schema) if isinstance(schema, str) else None
        self._at_launch: dict[str, bytes | None] = {}

    def at_launch(self) -> Digests:
        if self._only_reads:
            return {}
        self._at_launch = self._policy_files()
        return _digests(self._at_launch) | self._scripts()

    def changed_by(self, record: Record, *, was_killed: bool) -> dict[str, str]:
        """What the last attempt did to these files: the digest with which it left each one that it changed."""
        attempt = record.attempts[-1]
        before, policies, scripts = attempt.protected, _digests(self._policy_files()), self._scripts()
        # If a script was not there at first, then to write it is part of the task.
        at_first = {name: digest for each in reversed(record.attempts) for name, digest in each.protected.items()}
        now = policies | {name: digest for name, digest in scripts.items() if at_first.get(name)}
        changed = {name: digest for name, digest in now.items() if before.get(name, digest) != digest}
        if was_killed:  # nobody saw it end, so a change may have come long after
            changed = {name: digest for name, digest in changed.items() if history.may_have_edited(attempt, name)}
        # People do edit a chain while jobs run. That is left alone, unless it changes what a role may or must do.
        return {
            name: digest
            for name, digest in changed.items()
            if name not in policies or history.may_have_edited(attempt, name) or not self._has_same_settings(name)
        }

    def still_changed(self, record: Record) -> list[str]:
        """The files that are as an agent of this job left them, and not as that agent found them."""
        found: Digests = {}
        left = set()
        for attempt in record.attempts:
            for name, digest in attempt.tampered.items():
                found.setdefault(name, attempt.protected[name])
                left.add((name, digest))
        now = _digests(self._policy_files()) | self._scripts() if left else {}
        return [name for name in found if (name, now.get(name)) in left and now[name] != found[name]]

    def _policy_files(self) -> dict[str, bytes | None]:
        """A new file that the next job would find first counts too."""
        folders = [each for each in (*up_to_the_top(self._folder), self._project) if each.is_relative_to(self._project)]
        paths = [each / name for each in folders for name in places.CONFIG_NAMES]
        paths += [self._source.path] if self._source else []
        return {self._name(each): _read(each) for each in paths}

    def _scripts(self) -> Digests:
        found = {name: _digest(content) for name, content in self._scripts_of(self._check, self._folder)}
        if self._schema:
            found[os.path.relpath(self._schema, self._folder)] = _digest(_read(self._schema))
        return found

    def _has_same_settings(self, name: str) -> bool:
        """Whether this policy file still gives every role the powers and the checks that it had."""
        from turnout.policy.compiler import compile_policy  # only a changed policy pays for the import

        def settings(content: bytes | None) -> Settings:
            return compile_policy(content or b"", name).table.settings

        with suppress(ConfigError):
            if self._source and self._source.is_a_table and name == self._name(self._source.path):
                return read_table(self._source.path).settings == self._settings
            before, now = self._at_launch.get(name), settings(_read(self._folder / name))
            return now == self._settings or (before is not None and now == settings(before))
        return False

    def _scripts_of(self, words: Sequence[str], folder: Path) -> Iterator[tuple[str, bytes | None]]:
        """What a command runs, and not the files that it is merely given, such as the tests in `pytest tests/a.py`."""
        program, *arguments = [*dropwhile(lambda each: re.fullmatch(_BEFORE_A_PROGRAM, _base(each)), words)] or [""]
        name, flags = os.path.basename(program), [*takewhile(lambda each: re.fullmatch(_FLAG, each), arguments)]
        first = arguments[len(flags)] if arguments[len(flags) :] else ""
        if re.fullmatch(_SHELL, name) and any(re.fullmatch(r"-\w*c\w*", each) for each in flags):
            yield from self._scripts_in(first, folder)
        elif re.fullmatch(_INTERPRETER, name) and not {"-m", "-c", "--check", "--test"} & set(flags):
            yield from self._script(first, folder)
        elif name in ("make", "gmake", "just"):
            yield from self._recipes(name, arguments, folder)
        elif name in ("npm", "pnpm", "yarn"):
            yield from self._package_scripts(arguments, folder)
        if "/" in program:
            yield from self._script(program_of(program, folder, self._project), folder, program)

    def _scripts_in(self, line: str, folder: Path) -> Iterator[tuple[str, bytes | None]]:
        for command in re.split(r"&&|\|\|?|[;\n()]", line):
            with suppress(ValueError):
                words = shlex.split(command)
                folder = folder / words[1] if words[:1] == ["cd"] and words[1:] else folder
                yield from self._scripts_of(words, folder)

    def _script(self, path: str, folder: Path, shown: str = "") -> Iterator[tuple[str, bytes | None]]:
        content = _read(folder / path)
        if path and b"\0" not in (content or b"")[:1024]:  # a compiled program is the work, and not its judge
            yield self._name(folder / (shown or path)), content

    def _recipes(self, tool: str, arguments: Sequence[str], folder: Path) -> Iterator[tuple[str, bytes | None]]:
        """Only what the targets that it names run, as an agent may have good reason to change the rest of the file."""
        given = dict(pairwise(word for each in arguments for word in each.split("=", 1)))
        folder /= given.get("-C") or given.get("--directory", "")
        usual = ("justfile", "Justfile") if tool == "just" else ("GNUmakefile", "makefile", "Makefile")
        found = next((each for each in usual if os.path.exists(folder / each)), usual[-1])
        text = (_read(folder / (given.get("-f") or given.get("--file") or found)) or b"").decode(errors="replace")
        parts = re.findall(r"(?m)^([^\s#.][^:=\n]*):(?!=)(.*)((?:\n+[ \t].*)*)", text)
        rules = {target: (needs, recipe) for head, needs, recipe in parts for target in head.split()}
        targets = [each for each in arguments if each in rules] or [*rules][:1]
        for target in targets:  # a rule with no recipe only stands for those that it needs
            needs, recipe = rules[target]
            targets += [] if recipe.strip() else [each for each in needs.split() if each in rules.keys() - targets]
        lines = [line.lstrip("\t @-+") for each in targets for line in rules[each][1].splitlines()]
        programs = set(re.findall(r"(?m)^\$[({](\w+)", "\n".join(lines)))
        settings = [line for line, name in re.findall(r"(?m)^((?:export )?(\w+) *[:?+]*=.*)", text) if name in programs]
        yield self._name(folder / usual[-1]), repr([*map(rules.get, targets), *settings]).encode() if targets else None
        yield from self._scripts_called("\n".join(lines), folder)

    def _package_scripts(self, arguments: Sequence[str], folder: Path) -> Iterator[tuple[str, bytes | None]]:
        names = [prefix + each for each in arguments for prefix in ("pre", "", "post")]
        scripts: Mapping[str, object] = {}
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            scripts = dict(json.loads(_read(folder / "package.json") or b"")["scripts"])
        chosen = {name: scripts[name] for name in names if name in scripts}
        yield self._name(folder / "package.json"), json.dumps(chosen).encode() if chosen else None
        yield from self._scripts_called("\n".join(map(str, chosen.values())), folder)

    def _scripts_called(self, lines: str, folder: Path) -> Iterator[tuple[str, bytes | None]]:
        """The shell scripts that a recipe names. Any other program there may be the very work."""
        for name in re.findall(r"[\w./-]+\.(?:ba)?sh\b", lines):
            yield from self._script(name, folder)

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self._folder)


def program_of(program: str, folder: Path, project: Path) -> str:
    """A script such as ./check.sh is in the job's folder, or else beside the policy."""
    if "/" in program and not os.path.exists(folder / program):
        of_the_project = counterpart(project, folder) / program
        return str(of_the_project) if os.path.exists(of_the_project) else program
    return program


def _base(word: str) -> str:
    return word.rpartition("/")[2] if word.startswith("/") else word


def _read(path: Path) -> bytes | None:
    with suppress(OSError, ValueError), descriptors.explained():
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_MOST_BYTES)
    return None


def _digests(files: Mapping[str, bytes | None]) -> Digests:
    return {name: _digest(content) for name, content in files.items()}


def _digest(content: bytes | None) -> str:
    return ABSENT if content is None else hashlib.sha256(content).hexdigest()[:32]
