"""The starter policy that `turnout init` writes, or adds to a file. No I/O."""

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from turnout.agents import registry
from turnout.agents.adapters import Adapter, Adapters
from turnout.agents.models import OWN_DEFAULT, Choice, conformance
from turnout.base.text import printable, quoted
from turnout.errors import ConfigError, PolicyError
from turnout.policy import fixed, given_chain
from turnout.policy.compiler import Compiled, compile_policy
from turnout.policy.paths import flow_list, flow_text, mapping_at
from turnout.policy.source import Source
from turnout.policy.warnings import LONGEST_ADVISED_CHAIN, OUR_CLI
from turnout.table.model import LEVELS, Fixed
from turnout.table.settings import DEFAULT_ROLE

_EXAMPLE_CLIS = registry.NAMES[:2]
DEVELOPER = "developer"
_MODELINE = "# yaml-language-server: $schema="
_GIT_COMMANDS = ("git status", "git diff", "git log", "git add", "git commit")

_INTRODUCTION = """\
# Each role has a chain, and the first healthy element serves. Turnout guessed the levels from the models' names.
# To check the models against your accounts, run `turnout doctor --live`.
provider_availability:
  probe_ttl_minutes: 5
  roles:
"""
_COMMENTS = {
    DEVELOPER: "Nothing below this level may serve the role.",
    DEFAULT_ROLE: "This chain serves every role that is not listed.",
}


Choose = Callable[[Sequence[str]], Sequence[Choice]]  # finds a model for each of these CLIs, which may take seconds


class Starter(NamedTuple):
    content: bytes  # the whole file, which is known to be a valid policy
    compiled: Compiled
    remarks: list[str]


def starter(
    existing: bytes,
    file: str,
    installed: Sequence[str],
    choose: Choose,
    schema_path: str,
    tests: Sequence[str],
    find_servers: Callable[[Adapter, str], Sequence[str]],
    given: tuple[str, str] | None = None,
) -> Starter:
    """`tests` is the command that runs the project's tests, if one is known. `find_servers` takes the primary.

    `given` is the user's own chain, and the flag or the variable that gave it. With one, no CLI is asked.
    """
    if "provider_availability" in Source(existing, file).data:
        raise ConfigError(f"{file} already has a policy, and `init` never overwrites one. Try `turnout validate`.")
    before, remarks = compile_policy(existing, file), list[str]()
    # Add no default chain beside role_model_policy, as the chain would take over all of that section's roles.
    roles = [DEVELOPER] if "role_model_policy" in before.source.data else [DEVELOPER, DEFAULT_ROLE]
    members = _as_given(before, *given) if given else list(_members(before, installed, choose, remarks).items())
    text = "" if _MODELINE.encode() in existing else f"{_MODELINE}{schema_path}\n"
    text += _INTRODUCTION + "".join(_chain(role, members) for role in roles)
    if existing:
        text = ("\n" if existing.endswith(b"\n") else "\n\n") + text
    line_end = "\r\n" if b"\r\n" in existing else "\n"
    content = existing + text.replace("\n", line_end).encode()
    try:
        compiled = compile_policy(content, file)
    except PolicyError:
        raise ConfigError(
            f"Nothing can be appended to {file}: it is not plain block-style YAML in UTF-8.\n"
            "  Run `turnout init` in an empty folder, and copy the section over."
        ) from None
    primary = compiled.table.chains[DEVELOPER].elements[0]
    servers = find_servers(Adapters(compiled.table.settings.adapters)[primary.adapter], primary.model)
    lines = ["roles:", *(f"  {line}" for role in roles for line in _settings(role, tests, servers))]
    return _with_permissions(Starter(content, compiled, remarks), lines, line_end)


def _as_given(before: Compiled, chain: str, where: str) -> list[tuple[str, Choice]]:
    elements = given_chain.elements_in(chain, where)
    given_chain.refuse_unknown_adapters(before.table, elements, where)
    return [(adapter, Choice([model], f"from {where}")) for adapter, model in elements]


def _members(before: Compiled, installed: Sequence[str], choose: Choose, remarks: list[str]) -> dict[str, Choice]:
    """The adapters of each chain, in order. A CLI that may not work gets a place only if no other wants it."""
    adapters = Adapters(before.table.settings.adapters)
    primary = _primary(_pinned(before, adapters, remarks), adapters, choose, remarks)
    families = [adapters[name].family for name in primary]
    others, room = [name for name in installed if name not in families], LONGEST_ADVISED_CHAIN - len(primary)
    found = dict(zip(others[:room], choose(others[:room]), strict=True))
    if any(each.is_doubtful or not each.models for each in found.values()):
        found |= zip(others[room:], choose(others[room:]), strict=True)
    usable = [name for name, choice in found.items() if choice.models]
    kept = sorted(usable, key=lambda name: found[name].is_doubtful)[:room]
    for name, choice in found.items():
        if name in kept:
            remarks += (printable(f"{name}/{choice.models[0]}: {each}.") for each in choice.remarks)
        elif choice.is_doubtful or not choice.models:
            remarks += (printable(f"{name} is left out: {each}.") for each in choice.remarks)
    if installed and (kept or primary):
        return primary | {name: found[name] for name in usable if name in kept}
    names = [name for name in _EXAMPLE_CLIS if name not in families]
    remarks.append(
        f"No agent CLI {'can be used as it is' if installed else 'is on PATH'}, "
        f"so the policy names {' and '.join(names)} as examples. Install or change them."
    )
    return primary | dict(zip(names, choose(names), strict=True))


def _primary(pinned: Fixed | None, adapters: Adapters, choose: Choose, remarks: list[str]) -> dict[str, Choice]:
    if pinned is None or pinned.adapter is None:
        return {}
    adapter = adapters[pinned.adapter]
    if pinned.model:
        return {adapter.name: Choice([pinned.model], "pinned by this file")}
    choice = choose([adapter.family])[0] if adapter.cli else Choice([])
    remarks += (printable(f"{adapter.name}: {each}.") for each in choice.remarks)
    if not choice.models:
        choice = Choice([OWN_DEFAULT], "a placeholder")
        remarks.append(f'The file pins {quoted(adapter.name)} but no model, so the chain says "default". Correct that.')
    return {adapter.name: choice}


def _pinned(before: Compiled, adapters: Adapters, remarks: list[str]) -> Fixed | None:
    """The adapter and model that the file already gives the developer role, if any. They stay its primary."""
    routed = before.table.find(DEVELOPER)
    adapter, model = routed if isinstance(routed, Fixed) else fixed.target({}, before.source.pinned, adapters)
    if adapter == OUR_CLI:  # Bernstein is told to use Turnout, which leaves the choice of a CLI to the chain
        return None
    adapter = adapter or (_cli_for(model) if model else None)
    if adapter is None:
        if model:
            remarks.append(f"The file pins the model {quoted(model)} but no cli. Put it in the chain yourself.")
        return None
    if isinstance(routed, Fixed):
        remarks.append(printable(f"The new chain takes over the role developer, and {adapter} stays its primary."))
    return Fixed(adapter, model)


def _cli_for(model: str) -> str | None:
    maker = re.split(r"[^a-z]", model.lower())[0]
    for name in registry.NAMES:
        cli = registry.get(name)
        if cli.multi_vendor if "/" in model else (model in cli.aliases or maker in (name, cli.models.maker or name)):
            return name
    return None


def _chain(role: str, members: Sequence[tuple[str, Choice]]) -> str:
    models = [choice.models[0 if role == DEVELOPER else -1] for _, choice in members]
    floor = min(["advanced", *map(conformance, models)], key=LEVELS.index) if role == DEVELOPER else "basic"
    lines = [f"{role}:", f"  # {_COMMENTS[role]}", f"  conformance_floor: {floor}", "  chain:"]
    for (adapter, choice), model in zip(members, models, strict=True):
        element = f"adapter: {flow_text(adapter)}, model: {flow_text(model)}, conformance: {conformance(model)}"
        lines.append(f"    - {{{element}}}  # {choice.source}")
    return "".join(f"    {line}\n" for line in lines)


def _with_permissions(plain: Starter, lines: list[str], line_end: str) -> Starter:
    source = plain.compiled.source
    if "roles" in mapping_at(source.data, "turnout"):
        why = "it already has turnout.roles"
    else:
        try:
            content = with_roles(plain.content.decode(), source, lines, line_end).encode()
            result = Starter(content, compile_policy(content, source.file), plain.remarks)
            settings = result.compiled.table.settings
            if settings.roles and settings._replace(roles={}) == plain.compiled.table.settings:
                return result
            why = "its turnout section cannot be added to as it is laid out"
        except PolicyError as error:
            why = error.problems[0].message.rstrip(".")
    return plain._replace(remarks=[*plain.remarks, f"No permissions were added to the file: {why}."])


def _settings(role: str, tests: Sequence[str], servers: Sequence[str]) -> list[str]:
    test_prefix = [" ".join(word for word in tests if word != "./...")] if tests else []
    commands = [*test_prefix, *(_GIT_COMMANDS if role == DEVELOPER else ())]
    lines = ["permissions: edit  # read, edit or full"]
    if commands:
        hint = "" if tests else ". Add the one that runs your tests"
        lines += [f"# What it may run, by the first words{hint}.", f"commands: {flow_list(commands)}"]
    if tests and role == DEVELOPER:
        lines += [
            "# To have Turnout run the tests after each job, and send failures back:",
            f"# check: {flow_list(tests)}",
        ]
    if servers and role == DEVELOPER:
        lines += ["# To let it call these MCP servers:", f"# mcp: {printable(flow_list(servers))}"]
    return [f"{role}:", *(f"  {line}" for line in lines)]


_KEY = r"""["']?turnout["']? *:[ \t]*(?:&\S+[ \t]*)?"""
_OPENS_A_BLOCK = re.compile(rf"(\ufeff?{_KEY})(?:null|~|\{{ *\}})?([ \t]*(?:#.*)?)")
_OPENS_A_FLOW = re.compile(rf"\ufeff?{_KEY}\{{")


def with_roles(text: str, source: Source, roles: list[str], line_end: str) -> str:
    """The file's text with the lines `roles` added under `turnout:`. This function indents them to fit.

    YAML has more layouts than are handled here, so the caller must compile the result and check it.
    """
    if "turnout" not in source.data:
        return text + line_end.join(["", "turnout:", *(f"  {line}" for line in roles), ""])
    lines, index = text.split("\n"), source.line(("turnout",)) - 1
    opening = lines[index].removesuffix("\r") if index < len(lines) else ""
    if block := _OPENS_A_BLOCK.fullmatch(opening):
        below = next((line for line in lines[index + 1 :] if line.strip() and not line.lstrip().startswith("#")), "")
        indent = " " * (len(below) - len(below.lstrip(" ")) or 2)
        first = block[1].rstrip() + (f"  {block[2].strip()}" if block[2].strip() else "")
        first = opening if source.data["turnout"] else first
        lines[index] = line_end.join([first, *(indent + line for line in roles), ""]).removesuffix("\n")
    elif flow := _OPENS_A_FLOW.match(opening):
        on_one_line = json.dumps(yaml.safe_load("\n".join(roles)))[1:-1]
        lines[index] = f"{flow[0]}{on_one_line}, {lines[index][flow.end() :]}"
    return "\n".join(lines)


_MAX_BYTES = 1024 * 1024
_PYTHON_FILES = ("pyproject.toml", "setup.cfg", "tox.ini", "requirements-dev.txt", "requirements.txt")
_PYTHON_RUNNERS = {"uv.lock": ["uv", "run"], "poetry.lock": ["poetry", "run"], "pdm.lock": ["pdm", "run"]}
_NODE_RUNNERS = {
    "pnpm-lock.yaml": ["pnpm"],
    "yarn.lock": ["yarn"],
    "bun.lock": ["bun", "run"],
    "bun.lockb": ["bun", "run"],
}
_BY_FILE = {
    "Cargo.toml": ["cargo", "test"],
    "go.mod": ["go", "test", "./..."],
    "gradlew": ["./gradlew", "test"],
    "mvnw": ["./mvnw", "test"],
    "pom.xml": ["mvn", "test"],
    "build.gradle": ["gradle", "test"],
    "build.gradle.kts": ["gradle", "test"],
    "mix.exs": ["mix", "test"],
    "Package.swift": ["swift", "test"],
    ".rspec": ["bundle", "exec", "rspec"],
}


def guess_tests(project: Path) -> list[str]:
    """The test command, or [] if there is no sign of one. The project's own `test` target or script comes first."""

    def first(commands: dict[str, list[str]]) -> list[str]:
        return next((command for name, command in commands.items() if os.path.isfile(project / name)), [])

    for program, names in (("make", ("GNUmakefile", "makefile", "Makefile")), ("just", ("justfile", "Justfile"))):
        if any(
            re.search(r"(?m)^(?:[\w.-]+ +)*test(?: +[\w.-]+)* *::?(?![:=])", _text(project / name)) for name in names
        ):
            return [program, "test"]
    if _has_a_test_script(_text(project / "package.json")):
        return [*(first(_NODE_RUNNERS) or ["npm"]), "test"]
    names_pytest = any("pytest" in _text(project / name) for name in _PYTHON_FILES)
    if names_pytest or any(os.path.isfile(project / name) for name in ("pytest.ini", "conftest.py")):
        return [*first(_PYTHON_RUNNERS), "pytest"]
    has_python_tests = any(
        next(project.glob(each), None) for each in ("test_*.py", "tests/test_*.py", "test/test_*.py")
    )
    return first(_BY_FILE) or ([*first(_PYTHON_RUNNERS), "pytest"] if has_python_tests else [])


def _has_a_test_script(package: str) -> bool:
    try:
        script = json.loads(package)["scripts"]["test"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return False
    return isinstance(script, str) and bool(script) and "no test specified" not in script  # what `npm init` writes


def _text(path: Path) -> str:
    try:
        if not path.is_file():
            return ""
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MAX_BYTES)
    except OSError:
        return ""
