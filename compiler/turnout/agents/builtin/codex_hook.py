"""The hook that holds Codex to a role's commands and denials, and to the user's rules.

Its sandbox would run any command. This adds to `agents/gate.py` what only Codex needs: commands that read, the lock on
`.git`, `.rules`, and a check of searches where there is no sandbox.
The argument is a file with `Limits`, and the event comes on stdin. Exit code 2 refuses a call, and stderr says why.
"""

import glob
import json
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

if __name__ == "__main__":  # it runs with no site-packages, to start fast
    sys.path.append(os.path.normpath(f"{__file__}/../../../.."))

from turnout.agents.denials import Denials, escaped
from turnout.agents.gate import Gate, files_of
from turnout.agents.shell import (
    REVIEWS,
    Refused,
    commands_in,
    is_a_review,
    likely_commands,
    may_become_an_option,
    without_here_documents,
    writes_to_git,
)

GREETING = "Turnout checks each command of this session."
REFUSED = "Turnout refused "  # then the tool's verb, and the command or the files as a JSON string
_VERBS = {"Bash": "running", "apply_patch": "changing", "view_image": "reading"}

# Codex has no tool that reads a file, so commands that only read are always allowed.
_ONLY_READ = """basename cat cd cmp comm cut diff dirname du echo false grep head jq ls nl pwd readlink realpath sleep
stat tac tail tr true wc which""".split()  # noqa: SIM905
# So are these, but not with an argument that makes them write or start a program.
_READ_UNLESS = {
    "file": r"-\w*C|--co",
    "find": r"-(exec|ok|delete|fprint|fls)",
    "printf": r"-v",
    "rg": r"--(pre|hostname-bin)(=|$)",
    "sort": r"-\w*o|--(o|co)",
    "test": r"-v",
    "uniq": r"(?!-[a-z]+$)",  # it writes to its second file
}
# These can name a program for git to start.
_SETS_GITS_VARIABLES = r"(?:^|[\s;&|(`])(GIT_(?!PAGER=cat\s)\w+|HOME|XDG_CONFIG_HOME)="
_ADDRESS = r"(\d+|\$|/[^/\\\[\n]*/)"
_SED_PRINTS = rf"(\s*({_ADDRESS}(,\+?{_ADDRESS})?)?([pqd=]|s/[^/\\\[\n]*/[^/\\\n]*/[gp]*)\s*(;|$))+"


class Limits(NamedTuple):
    commands: Sequence[str] | None = None  # None unless the role is `edit`
    folders: Sequence[str] | None = None
    # The sandbox may write to these paths, which do not exist. Linking each to its git folder unlocks that folder.
    latches: Mapping[str, str] = {}
    # The command that judges the words after it by the user's rules, and its PATH. Empty if no rule refuses anything.
    judge: Sequence[str] = ()
    path: str = ""
    denials: Denials = Denials()
    is_a_reader: bool = False
    checks_searches: bool = False  # there is no sandbox to keep them from a hidden file
    in_sight: Sequence[str] = ()  # the hidden files that the sandbox lets a command read
    readable: Sequence[str] | None = None  # the sandbox lets a command read anywhere
    guarded: Sequence[str] = ()  # and change these


def _only_reads(quoted: Sequence[str], denials: Denials) -> bool:
    program, *arguments = shlex.split(" ".join(quoted))
    if program in _ONLY_READ:
        return True
    if any(map(may_become_an_option, quoted)):
        return False
    if program == "git":
        return is_a_review(quoted, hides_files=bool(denials.hidden))
    if program == "sed":
        script, *files = [each for each in arguments if not re.fullmatch("-[nEr]+", each)] or [""]
        return bool(re.fullmatch(_SED_PRINTS, script)) and not any(each.startswith("-") for each in files)
    return program in _READ_UNLESS and not any(re.match(_READ_UNLESS[program], each) for each in arguments)


def _what_is_allowed(limits: Limits) -> str:
    listed = f", and these with any arguments: {', '.join(limits.commands)}" if limits.commands else ""
    return (
        f"You may run commands that only read, such as cat, rg, sed -n, find and git diff{listed}. "
        "Use no loop or substitution. Change and delete files with apply_patch, in a call of its own."
    )


def _greeting(limits: Limits) -> str:
    said, (hidden, read_only, commands) = [GREETING], limits.denials
    if limits.commands is not None:
        said.append(f"{_what_is_allowed(limits)} A listed git command can write to .git, with no escalation.")
    for verb, patterns in (("read or change", hidden), ("change", read_only), ("run", commands)):
        said += [f"You may not {verb} these: {', '.join(patterns)[:2000]}."] if patterns else []
    if hidden:
        said.append(
            "Git may take such a file for changed, or fail on it. Leave it out, as in `git diff -- . ':!NAME'`."
        )
    return " ".join(said)


def _check_their_rules(line: str, limits: Limits) -> None:
    """A rule that asks counts as a refusal, since nobody is there to answer."""
    import subprocess  # imported here, as most calls do not need it

    for words in (each.words for each in commands_in(without_here_documents(line)) if each.words):
        argv, environ = [*limits.judge, *shlex.split(" ".join(words))], {**os.environ, "PATH": limits.path}
        try:
            judged = subprocess.run(argv, env=environ, input=b"", capture_output=True, timeout=60, check=True)
            decision = json.loads(judged.stdout).get("decision")
        except (OSError, ValueError, subprocess.SubprocessError):
            raise Refused("`codex execpolicy check` cannot read the .rules files, so no command may run.") from None
        if decision not in (None, "allow"):
            raise Refused(f"a .rules file forbids `{words[0]}` with these arguments, or asks for approval.")


def _check_any_line(line: str, cwd: str, limits: Limits) -> None:
    """What holds at every level, whatever the line's syntax."""
    _gate(limits).check_paths(line, cwd)
    for words in (each.words for each in likely_commands(line) if each.words):
        program = os.path.basename(words[0])
        if program == "cd":
            cwd = os.path.join(cwd, os.path.expanduser(words[-1]))
        elif program in ("apply_patch", "applypatch"):
            _check_files("apply_patch", line, cwd, limits)
        elif program == "git" and limits.is_a_reader:
            is_a_plain_one = _only_reads(["git", *map(shlex.quote, words[1:])], limits.denials)
            if not is_a_plain_one or re.search(_SETS_GITS_VARIABLES, line):
                raise Refused(f"git may only read, as in {', '.join(REVIEWS)}, with plain options and no setting.")
        elif limits.checks_searches:
            _check_search([program, *words[1:]], cwd, limits.denials)
        elif limits.in_sight and program != "git":  # out here, git could start a program that the agent has named
            _check_search([program, *words[1:]], cwd, Denials(list(map(escaped, limits.in_sight))))


def _check_search(words: list[str], cwd: str, denials: Denials) -> None:
    """Runs a search for its files' names alone, to see whether it would print from a hidden one."""
    start = words.index("grep") + 1 if words[0] == "git" and "grep" in words else 1
    if not re.fullmatch("rg|[ef]?grep", words[start - 1]):
        return
    import subprocess

    if words[0] in ("rg", "git") and not _only_reads(list(map(shlex.quote, words)), Denials()):
        raise Refused("search with no option that starts a program.")
    given = [each for each in words[start:] if not re.fullmatch("--json|--count|-c", each)]
    expanded = [name for each in given for name in (glob.glob(each, root_dir=cwd) or [os.path.expanduser(each)])]
    for arguments in {tuple(given), tuple(expanded)}:  # the quotes are gone, so the shell may pass either
        with suppress(OSError):
            argv = [*words[:start], "--files-with-matches", "--null", *arguments]
            found = subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, check=False).stdout
            for name in filter(None, os.fsdecode(found).split("\0")):
                if denials.hides(os.path.join(cwd, name)):
                    raise Refused(f"it would print from {name}, which is a denied path. Leave that out of the search.")


def _check_files(tool: str, given: object, cwd: str, limits: Limits) -> None:
    if tool == "apply_patch":
        _set_latches(limits, unlocked=False)
    _gate(limits).check(tool, given, cwd)


def _gate(limits: Limits) -> Gate:
    denials = limits.denials.plus(Denials(read_only=limits.guarded))
    gate = Gate(limits.folders, None, [], ["apply_patch"], read_tools=["view_image"], denials=denials)
    return gate._replace(readable=limits.readable, listed=limits.commands or (), holds_reads=True)


def _check_is_listed(given: str, cwd: str, limits: Limits) -> None:
    line = without_here_documents(given)
    _gate(limits).check_line(line, cwd)
    parts = [each.words for each in commands_in(line) if each.words]
    match parts:
        case [["apply_patch"]] | [["cd", _], ["apply_patch"]] if line != given:
            pass  # its files were checked with the line
        # A line that only reads leaves the latches alone, as it may run beside a commit.
        case _ if doing := [words for words in parts if not _only_reads(words, limits.denials)]:
            listed = [each.split() for each in limits.commands or ()]
            if not all(any(words[: len(start)] == start for start in listed) for words in doing):
                raise Refused(_what_is_allowed(limits))
            _set_latches(limits, unlocked=any(map(writes_to_git, doing)))


def _set_latches(limits: Limits, *, unlocked: bool) -> None:
    for latch, git_folder in limits.latches.items():
        with suppress(FileExistsError, FileNotFoundError):
            if unlocked:
                os.symlink(git_folder, latch)
            else:
                os.unlink(latch)


def _answer(event: dict[str, Any], limits: Limits) -> int:
    if event["hook_event_name"] == "SessionStart":
        sys.stdout.write(_greeting(limits))
        return 0
    tool, given, cwd = event["tool_name"], event["tool_input"], event["cwd"]
    try:
        if tool != "Bash":
            _check_files(tool, given, cwd, limits)
            return 0
        if limits.judge:
            _check_their_rules(given["command"], limits)
        _check_any_line(given["command"], cwd, limits)
        if limits.commands is not None:
            _check_is_listed(given["command"], cwd, limits)
    except Refused as reason:
        subject = given["command"] if tool == "Bash" else "\n".join(files_of(given))
        sys.stderr.write(f"{REFUSED}{_VERBS[tool]} {json.dumps(subject[:1000])}: {reason}")
        return 2
    return 0


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as written:
        stored = Limits(**json.load(written))
    sys.exit(_answer(json.load(sys.stdin.buffer), stored._replace(denials=Denials(*stored.denials))))
