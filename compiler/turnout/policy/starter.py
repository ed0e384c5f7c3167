"""The starter policy that `turnout init` writes, or adds to a file. No I/O."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from turnout.base.text import printable, quoted
from turnout.clis import registry
from turnout.clis.adapters import Adapters
from turnout.errors import ConfigError, PolicyError
from turnout.policy import fixed, insertion, role_fit
from turnout.policy.compiler import Compiled, compile_policy
from turnout.policy.paths import ROLE_SETTINGS, flow_list, flow_text, mapping_at
from turnout.policy.source import Source
from turnout.policy.warnings import LONGEST_ADVISED_CHAIN, OUR_CLI
from turnout.table.model import DEFAULT_ROLE, LEVELS, Fixed

EXAMPLE_CLIS = registry.NAMES[:2]
DEVELOPER = "developer"
_MODELINE = "# yaml-language-server: $schema="
_GIT_COMMANDS = ("git status", "git diff", "git log", "git add", "git commit")

_INTRODUCTION = """\
# Each role has a chain, and the first healthy element serves. Turnout guessed these models and levels:
# check them against your accounts, then run `turnout doctor --failover-drill --live`.
provider_availability:
  probe_ttl_minutes: 5
  roles:
"""
_COMMENTS = {
    DEVELOPER: "Nothing below this level may serve the role.",
    DEFAULT_ROLE: "This chain serves every role that is not listed.",
}


class Starter(NamedTuple):
    content: bytes  # the whole file, which is known to be a valid policy
    compiled: Compiled
    remarks: list[str]


def starter(existing: bytes, file: str, clis: Sequence[str], schema_path: str, tests: Sequence[str]) -> Starter:
    """`tests` is the command that runs the project's tests, if one is known."""
    if "provider_availability" in Source(existing, file).data:
        raise ConfigError(f"{file} already has a policy, and `init` never overwrites one. Try `turnout validate`.")
    before, remarks = compile_policy(existing, file), list[str]()
    # Add no default chain beside role_model_policy, as the chain would take over all of that section's roles.
    roles = [DEVELOPER] if "role_model_policy" in before.source.data else [DEVELOPER, DEFAULT_ROLE]
    primary = _pinned(before, remarks)
    text = "" if _MODELINE.encode() in existing else f"{_MODELINE}{schema_path}\n"
    text += _INTRODUCTION + "".join(_chain(role, primary, clis, before) for role in roles)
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
    return _with_permissions(Starter(content, compiled, remarks), roles, tests, line_end)


def _pinned(before: Compiled, remarks: list[str]) -> Fixed | None:
    """The adapter and model that the file already gives the developer role, if any. They stay its primary."""
    adapters = Adapters(before.table.settings.get("adapters", {}))
    routed = before.table.find(DEVELOPER)
    adapter, model = routed if isinstance(routed, Fixed) else fixed.target({}, before.source.pinned, adapters)
    if adapter == OUR_CLI:  # Bernstein is told to use Turnout, which leaves the choice of a CLI to the chain
        return None
    adapter = adapter or (_cli_for(model) if model else None)
    if adapter is None:
        if model:
            remarks.append(f"The file pins the model {quoted(model)} but no cli. Put it in the chain yourself.")
        return None
    if model is None and adapters[adapter].cli is None:
        model = "default"
        remarks.append(f'The file pins {quoted(adapter)} but no model, so the chain says "default". Correct that.')
    if isinstance(routed, Fixed):
        remarks.append(printable(f"The new chain takes over the role developer, and {adapter} stays its primary."))
    return Fixed(adapter, model)


def _cli_for(model: str) -> str | None:
    def maker(name: str) -> str:
        return re.split(r"[^a-z]", name.lower())[0]

    for name in registry.NAMES:
        cli = registry.get(name)
        makers = [name, *(maker(each) for each, _ in cli.models.rated)]
        if cli.multi_vendor if "/" in model else (model in cli.aliases or maker(model) in makers):
            return name
    return None


def _chain(role: str, primary: Fixed | None, clis: Sequence[str], before: Compiled) -> str:
    tier = 0 if role == DEVELOPER else -1
    chain = [(cli, *registry.get(cli).models.rated[tier]) for cli in clis]
    if primary and primary.adapter:
        adapter = Adapters(before.table.settings.get("adapters", {}))[primary.adapter]
        rated = adapter.cli.models.rated if adapter.cli else [("", "advanced")]
        model = primary.model or rated[tier][0]
        others = [each for each in chain if each[0] != adapter.family]
        chain = [(primary.adapter, model, dict(rated).get(model, rated[-1][1])), *others]
    chain = chain[:LONGEST_ADVISED_CHAIN]
    floor = min("advanced", *(level for _, _, level in chain), key=LEVELS.index) if role == DEVELOPER else "basic"
    lines = [f"{role}:", f"  # {_COMMENTS[role]}", f"  conformance_floor: {floor}", "  chain:"]
    lines += [
        f"    - {{adapter: {flow_text(cli)}, model: {flow_text(model)}, conformance: {level}}}"
        for cli, model, level in chain
    ]
    return "".join(f"    {line}\n" for line in lines)


def _with_permissions(plain: Starter, roles: list[str], tests: Sequence[str], line_end: str) -> Starter:
    source = plain.compiled.source

    def attempt(gaps: Sequence[role_fit.Gap]) -> Starter:
        lines = ["roles:", *(f"  {line}" for role in roles for line in _settings(role, tests, gaps))]
        content = insertion.with_roles(plain.content.decode(), source, lines, line_end).encode()
        return Starter(content, compile_policy(content, source.file), plain.remarks)

    if "roles" in mapping_at(source.data, "turnout"):
        why = "it already has turnout.roles"
    else:
        try:
            draft = attempt([]).compiled
            result = attempt(role_fit.gaps(draft.source, draft.table))
            settings = dict(result.compiled.table.settings)
            if settings.pop("roles", None) and settings == plain.compiled.table.settings:
                return result
            why = "its turnout section cannot be added to as it is laid out"
        except PolicyError as error:
            why = error.problems[0].message.rstrip(".")
    return plain._replace(remarks=[*plain.remarks, f"No permissions were added to the file: {why}."])


def _settings(role: str, tests: Sequence[str], gaps: Sequence[role_fit.Gap]) -> list[str]:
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
    accepted: dict[str, dict[str, None]] = {}
    for gap in gaps:
        if gap.entry == (*ROLE_SETTINGS, role):
            accepted.setdefault(gap.adapter, {})[gap.shortfall.setting] = None
    if accepted:
        entries = ", ".join(f"{flow_text(adapter)}: {flow_list(settings)}" for adapter, settings in accepted.items())
        lines += ["# These keep a setting only in part. `turnout validate` says how.", f"accept: {{{entries}}}"]
    return [f"{role}:", *(f"  {line}" for line in lines)]
