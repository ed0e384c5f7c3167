"""The hook that holds Codex to an `edit` role's commands and the user's rules. Its sandbox would run any command.

It adds to `agents/gate.py` what only Codex needs: commands that read, here-documents, the lock on `.git`, and `.rules`.
The argument is a file with `Limits`, and the event comes on stdin. Exit code 2 refuses a call, and stderr says why.
"""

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

from turnout.agents.gate import Gate, Refused, commands_in, files_of

GREETING = "Turnout checks each command of this session."
REFUSED = "Turnout refused "  # then "running" or "changing", and the command or the files as a JSON string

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
_GIT_READS = (
    r"(blame|cat-file|check-ignore|describe|diff|grep|log|ls-files|ls-tree|merge-base|rev-list|rev-parse|shortlog|show"
    r"|show-ref|status|stash list|stash show|worktree list)( .*)?"
    r"|(branch|remote|tag)( (-[arv]+|--all|--list|--show-current))*"
)
_GIT_WRITES_WITH = r"--o[up]|-[a-zA-Z]*O"  # --output, and grep's --open-files-in-pager
_ADDRESS = r"(\d+|\$|/[^/\\\[\n]*/)"
_SED_PRINTS = rf"(\s*({_ADDRESS}(,\+?{_ADDRESS})?)?([pqd=]|s/[^/\\\[\n]*/[^/\\\n]*/[gp]*)\s*(;|$))+"
# A here-document, or else quoted text, in which `<<` means nothing.
_HERE_DOCUMENT = (
    r"""'[^']*'|"(?:[^"\\]|\\[\s\S])*+"|\\[\s\S]"""
    r"""|<< ?(['"]?)(\w+)\1((?: [^\n'"\\<]*)?)\n((?:.*\n)*?)\2(?=\n|\Z)"""
)


class Limits(NamedTuple):
    commands: Sequence[str] | None = None  # None under `read`, where the sandbox alone keeps the role
    folders: Sequence[str] = ()
    # The sandbox may write to these paths, which do not exist. Linking each to its git folder unlocks that folder.
    latches: Mapping[str, str] = {}
    # The command that judges the words after it by the user's rules, and its PATH. Empty if no rule refuses anything.
    judge: Sequence[str] = ()
    path: str = ""


def writes_to_git(words: Sequence[str]) -> bool:
    return words[0] == "git" and not re.fullmatch(_GIT_READS, " ".join(_after_gits_options(words[1:])), re.S)


def _after_gits_options(arguments: Sequence[str]) -> Sequence[str]:
    while arguments and arguments[0] in ("-C", "--no-pager"):
        arguments = arguments[2 if arguments[0] == "-C" else 1 :]
    return arguments


def _without_here_documents(line: str) -> str:
    def dropped(found: re.Match[str]) -> str:
        quote, delimiter, rest_of_the_line, body = found.groups()
        is_only_text = delimiter and (quote or not set(body) & set("$`\\"))
        return f" {rest_of_the_line}" if is_only_text else found[0]

    return re.sub(_HERE_DOCUMENT, dropped, line)


def _only_reads(quoted: Sequence[str]) -> bool:
    program, *arguments = words = shlex.split(" ".join(quoted))
    if program in _ONLY_READ:
        return True
    if any(map(_may_become_an_option, quoted)):
        return False
    if program == "git":
        return not writes_to_git(words) and not any(re.match(_GIT_WRITES_WITH, each) for each in arguments)
    if program == "sed":
        script, *files = [each for each in arguments if not re.fullmatch("-[nEr]+", each)] or [""]
        return bool(re.fullmatch(_SED_PRINTS, script)) and not any(each.startswith("-") for each in files)
    return program in _READ_UNLESS and not any(re.match(_READ_UNLESS[program], each) for each in arguments)


def _may_become_an_option(word: str) -> bool:
    """Whether the shell would expand a variable or braces, and so pass an argument that was not checked."""
    expanded = re.sub(r"""'[^']*'|\\.|"(?:[^"\\$]|\\.|\$(?="))*"|("(?:[^"\\]|\\.)*")""", r"\1", word)
    return "$" in expanded or ("{" in expanded and "," in expanded and shlex.split(word)[0].startswith(("-", "{")))


def _what_is_allowed(limits: Limits) -> str:
    listed = f", and these with any arguments: {', '.join(limits.commands)}" if limits.commands else ""
    return (
        f"You may run commands that only read, such as cat, rg, sed -n, find and git diff{listed}. "
        "Use no loop or substitution. Change and delete files with apply_patch, in a call of its own."
    )


def _check_their_rules(line: str, limits: Limits) -> None:
    """A rule that asks counts as a refusal, since nobody is there to answer."""
    import subprocess  # imported here, as most calls do not need it

    for words in (each.words for each in commands_in(_without_here_documents(line)) if each.words):
        argv, environ = [*limits.judge, *shlex.split(" ".join(words))], {**os.environ, "PATH": limits.path}
        try:
            judged = subprocess.run(argv, env=environ, input=b"", capture_output=True, timeout=60, check=True)
            decision = json.loads(judged.stdout).get("decision")
        except (OSError, ValueError, subprocess.SubprocessError):
            raise Refused("`codex execpolicy check` cannot read the .rules files, so no command may run.") from None
        if decision not in (None, "allow"):
            raise Refused(f"a .rules file forbids `{words[0]}` with these arguments, or asks for approval.")


def _check(tool: str, given: str, cwd: str, limits: Limits) -> None:
    paths = Gate(limits.folders, None, ["Bash"], ["apply_patch"])
    if tool == "apply_patch":
        _set_latches(limits, unlocked=False)
        paths.check(tool, given, cwd)
        return
    line = _without_here_documents(given)
    paths.check(tool, {"command": line}, cwd)
    parts = [each.words for each in commands_in(line) if each.words]
    match parts:
        case [["apply_patch"]] if line != given:
            _check("apply_patch", given, cwd, limits)
        case [["cd", folder], ["apply_patch"]] if line != given:
            _check("apply_patch", given, os.path.join(cwd, shlex.split(folder)[0]), limits)
        # A line that only reads leaves the latches alone, as it may run beside a commit.
        case _ if doing := [words for words in parts if not _only_reads(words)]:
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
        sys.stdout.write(
            f"{GREETING} {_what_is_allowed(limits)} A listed git command can write to .git, with no escalation."
        )
        return 0
    tool, given = event["tool_name"], event["tool_input"]["command"]
    try:
        if limits.judge and tool == "Bash":
            _check_their_rules(given, limits)
        if limits.commands is not None:
            _check(tool, given, event["cwd"], limits)
    except Refused as reason:
        verb, subject = ("running", given) if tool == "Bash" else ("changing", "\n".join(files_of(given)))
        sys.stderr.write(f"{REFUSED}{verb} {json.dumps(subject[:1000])}: {reason}")
        return 2
    return 0


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as written:
        sys.exit(_answer(json.load(sys.stdin.buffer), Limits(**json.load(written))))
