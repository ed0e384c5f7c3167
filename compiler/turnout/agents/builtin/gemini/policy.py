"""The policy file that holds Gemini CLI to a role.

Its rules all have the highest priority, so the first that matches decides. Their patterns are RE2, which has no
lookahead, and are matched against a call's arguments as JSON, with a NUL on both sides of each argument. Gemini CLI
drops a rule that has a quantifier after a group, so an optional group is written `(?:x|)`.

A hook would be more exact, but Gemini CLI takes one only from the user's own files, or from one that belongs to root.
"""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from turnout.agents import config_files
from turnout.agents.cli import Call, Draft, Flag
from turnout.agents.fields import Document, items, text, whole
from turnout.table.settings import EDIT, READ, Role

MORE_FOLDERS = Flag(["--include-directories"])
_SHELL, _WRITING = "run_shell_command", ["write_file", "replace"]
_SYSTEM_FOLDER = "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"
# The rest of a command line with up to four redirections, none of which writes a file, as in `2>&1` or `>/dev/null`.
_HARMLESS, _PLAIN = r">(?:&[12]| ?/dev/null)", r"[^<>\x00]*"
_ONE_MORE = rf"(?:{_HARMLESS}(?:[ ;|&]|\\n){_PLAIN}|)"
_REST = rf' {_PLAIN}{_ONE_MORE * 3}(?:{_HARMLESS}|)"\x00'
# The lists under `tools` that Gemini CLI turns into rules, with their decisions and priorities.
_RULES_IN_SETTINGS = {"exclude": ("deny", 400), "confirmationRequired": ("ask_user", 350), "allowed": ("allow", 300)}
_FILE = r'\x00"file_path":"'


def for_role(role: Role, draft: Draft, their_policies: Sequence[str]) -> str:
    # In an unattended run, a model that leaves plan mode is then allowed everything. So deny plan mode.
    rules = [_rule("deny", ["enter_plan_mode", "exit_plan_mode"])]
    if role.commands:
        rules += _for_commands(role.commands, draft.call, their_policies)
    if role.level == READ:
        rules.append(_rule("deny", [_SHELL, "discovered_tool_*", *_WRITING]))
    elif role.level == EDIT:
        rules += [_rule("deny", [_SHELL, "discovered_tool_*"]), *_for_files(draft)]
    return "\n".join(map(_as_toml, rules))


def settings(call: Call) -> list[Document]:
    """Gemini CLI's settings, from the weakest to the system's."""
    system = call.place("GEMINI_CLI_SYSTEM_SETTINGS_PATH", f"{_SYSTEM_FOLDER}/settings.json")
    defaults = call.place("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", str(system.with_name("system-defaults.json")))
    own = [each / ".gemini/settings.json" for each in (call.place("GEMINI_CLI_HOME", "~"), call.folder)]
    return [config_files.read(each) for each in (defaults, *own, system)]


def _for_commands(commands: Sequence[str], call: Call, their_policies: Sequence[str]) -> Iterator[Document]:
    """Repeats the user's rules for the shell in their own order, each `allow` narrowed to the role's commands."""
    if () < call.release < (0, 72, 0):  # there, an allowed command may send its output to any file
        yield _rule("deny", _SHELL, commandRegex=r'[^\x00]*>(?:[^&]|&[^12]|&[12][^ ;|&"])')
    for rule in sorted(_their_shell_rules(call, their_policies), key=lambda each: -(whole(each, "priority") or 0)):
        if rule.get("decision") != "allow":
            yield _repeated(rule)  # a question counts as a denial, since nobody is there to answer
        elif not rule.keys() & {"argsPattern", "commandRegex", "subagent"}:
            for prefix in _texts(rule, "commandPrefix") or [""]:
                yield from _allowing([max(prefix, each, key=len) for each in commands if _overlap(prefix, each)])
    yield from _allowing(commands)
    # `cd` to a folder inside the job's, so that a listed command can run there.
    yield _rule("deny", _SHELL, commandRegex=r"cd [^;&|\x00]*(?:\.\.|\$)")
    folder = _literal(_in_json(str(call.folder)))
    inside = rf"""cd (?:'|\\"|)(?:{folder}(?:/{_PLAIN}|'|\\"|)|[\w.]{_PLAIN})"""
    yield _rule("allow", _SHELL, commandRegex=inside + _REST, allowRedirection=True)
    yield _rule("allow", _SHELL, commandRegex=f'{inside}[ ;&"]')


def _allowing(commands: Sequence[str]) -> Iterator[Document]:
    for command in commands:
        yield _rule("allow", _SHELL, commandRegex=_literal(_in_json(command)) + _REST, allowRedirection=True)
        yield _rule("allow", _SHELL, commandPrefix=command)  # for a `>` in quotes, which Gemini CLI tells apart


def _overlap(one: str, other: str) -> bool:
    return all(word == twin for word, twin in zip(one.split(), other.split(), strict=False))


def _their_shell_rules(call: Call, policies: Sequence[str]) -> Iterator[Document]:
    for path in (call.place("", each) for each in policies):
        for file in sorted(path.glob("*.toml")) if path.is_dir() else [path]:
            with suppress(config_files.Unreadable):  # Gemini CLI goes on without that file too
                for rule in items(config_files.read(file, config_files.toml), "rule"):
                    if _applies(rule):
                        yield rule
    tools = config_files.merged(settings(call)).get("tools")
    for name, (decision, priority) in _RULES_IN_SETTINGS.items():
        for entry in _texts(tools, name):
            if named := re.fullmatch(rf"(?:{_SHELL}|ShellTool)(?:\((.+)\))?", entry):
                yield {"decision": decision, "priority": priority} | ({"commandPrefix": named[1]} if named[1] else {})


def _repeated(rule: Document) -> Document:
    """Only the fields that say what it matches, each of its proper type: a wrong one would void our whole file."""
    fields: Document = {key: text(rule, key) for key in ("argsPattern", "commandRegex", "subagent", "denyMessage")}
    fields["commandPrefix"] = _texts(rule, "commandPrefix")
    return _rule("deny", _SHELL, **{key: value for key, value in fields.items() if value})


def _applies(rule: Document) -> bool:
    """Whether the rule is about the shell, in an unattended run in our mode."""
    is_for_the_shell = {_SHELL, "*"} & {*_texts(rule, "toolName")} and not rule.keys() & {"mcpName", "toolAnnotations"}
    return (
        bool(is_for_the_shell) and not rule.get("interactive") and "autoEdit" in (items(rule, "modes") or ["autoEdit"])
    )


def _for_files(draft: Draft) -> Iterator[Document]:
    """Keeps writes out of the further folders that the user's settings or editor add. They can still be read."""
    call = draft.call
    has_more = any(items(each, "context", "includeDirectories") for each in settings(call))
    if not has_more and not call.environ.get("GEMINI_CLI_IDE_WORKSPACE_PATH"):
        return
    meant = [".", *(name for each in MORE_FOLDERS.values_in(draft.own_args) for name in each.split(","))]
    places = [call.place("", each) for each in meant]
    folders = {_in_json(f"{each}/") for place in places for each in (place, place.resolve())}
    # A path is outside if it parts from every folder's at some character.
    starts = {folder[:length] for folder in folders for length in range(1, len(folder))}
    patterns = [r'(?:[^\x00]*/|)\.\.[/"]', r"@|file:|[^\x00]*%2[EeFf]"]
    for start in sorted(start for start in starts if not start.startswith(tuple(folders))):
        following = "".join(sorted({folder[len(start)] for folder in folders if folder.startswith(start)}))
        patterns.append(f"{_literal(start)}[^{_literal(following)}]")
    message = f"Change only files in {call.folder}, and give their absolute paths."
    for pattern in patterns:
        yield _rule("deny", _WRITING, argsPattern=f"{_FILE}(?:{pattern})", denyMessage=message)
    # This tool looks for a relative path in every folder.
    yield _rule("deny", "replace", argsPattern=f"{_FILE}[^/]", denyMessage=message)


def _rule(decision: str, tools: str | list[str], **fields: object) -> Document:
    return {"toolName": tools, "decision": decision, **fields}


def _as_toml(rule: Document) -> str:
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in (rule | {"priority": 999}).items())
    return "[[rule]]\n" + "".join(lines)


def _texts(document: object, key: str) -> list[str]:
    """A field that holds a text or a list of them."""
    return [each for each in (text(document, key), *items(document, key)) if each and isinstance(each, str)]


def _in_json(words: str) -> str:
    return json.dumps(words, ensure_ascii=False)[1:-1]


def _literal(words: str) -> str:
    return re.sub(r"[\\.^$*+?()\[\]{}|-]", r"\\\g<0>", words)
