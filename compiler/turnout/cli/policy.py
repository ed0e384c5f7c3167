"""Writing, checking and compiling a policy."""

import os
import shlex
import shutil
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import click

from turnout.base import files, places
from turnout.base.text import count, printable, quoted
from turnout.cli import options, output
from turnout.errors import ConfigError, Problem
from turnout.policy.file import read_policy
from turnout.routing import loading
from turnout.table import codec
from turnout.table.model import Table

_SCHEMA_NAME = "policy.schema.json"


@click.command("init")
@options.chain
@options.config
@options.as_json
def init_command(chain: str | None, config: Path | None, as_json: bool) -> None:
    """Write a starter policy in this folder, from the agent CLIs on PATH.

    Each CLI gets the model that you configured for it, or else its own current one. Finding that costs no token.
    With --chain, the policy has that chain instead.
    An existing bernstein.yaml is added to, and an existing policy is never overwritten.

    \b
    Example:
      turnout init
      turnout init --chain claude/opus,codex/MODEL
    """
    from turnout.agents import equip, registry
    from turnout.cli import installed_models
    from turnout.jobs import choice
    from turnout.policy import role_equipment, warnings
    from turnout.policy.shape import schema_text
    from turnout.policy.starter import guess_tests, starter

    nearest = places.locate_config(config)
    path = places.named_config(config) or places.config_in(Path()) or Path("bernstein.yaml")
    project = places.project_of_config(path)
    found = [name for name in registry.NAMES if shutil.which(registry.get(name).program)]
    schema, tests = project / places.GENERATED / _SCHEMA_NAME, guess_tests(project)
    existing = read_policy(path) if path.exists() else b""
    choose = partial(installed_models.choices, project.absolute())
    servers = partial(equip.server_names, place=equip.Place(project.absolute(), project.absolute(), os.environ))
    given = choice.given(chain)
    made = starter(existing, str(path), found, choose, os.path.relpath(schema, path.parent), tests, servers, given)
    _write(schema, schema_text().encode())
    _write(Path(os.path.realpath(path)), made.content)
    if nearest and nearest != path:
        output.remark(
            f"This folder was covered by {nearest}. It is now a project of its own, with its own log and jobs.\n"
            f"  If you did not mean that, delete {path}."
        )
    alone = made.compiled.table.roles_without_fallback()
    about_the_clis = _not_installed(made.compiled.table) if given else _about_the_clis(made.compiled.table, found)
    for remark in [*made.remarks, *about_the_clis]:
        output.remark(remark)
    source, table = made.compiled.source, made.compiled.table
    _remark_on(
        [*warnings.role_warnings(source, table), *role_equipment.findings(source, table, project).passed_over], ()
    )
    if alone:
        output.remark(f"No fallback for {', '.join(map(quoted, alone))}. Give each a chain of two vendors' models.")
    if as_json:
        details = {"adapters": found, "test_command": tests or None, "roles_without_fallback": alone}
        output.print_json({"ok": True, "config": str(path), **details})
    else:
        drill = ["turnout", "doctor", *(["--config", str(config)] if config else [])]
        order = ", then ".join(each.name for each in made.compiled.table.chains["developer"].elements)
        output.say(f"{'Added a policy to' if existing else 'Wrote'} {path}. The role developer has {order}.")
        output.say(f"Check those models. Next: {shlex.join(drill)}")


def _not_installed(table: Table) -> Iterator[str]:
    from turnout.agents.adapters import Adapters

    adapters = Adapters(table.settings.adapters)
    for program in dict.fromkeys(adapters[each.adapter].binary for each in table.chains["developer"].elements):
        if not shutil.which(program):
            yield printable(f"{program} is not on PATH. It is in the chain all the same.")


def _about_the_clis(table: Table, found: list[str]) -> Iterator[str]:
    from turnout.agents.adapters import Adapters

    names = [each.adapter for each in table.chains["developer"].elements]
    if not found:
        return
    if len(names) == 1:
        state = "is on PATH" if len(found) == 1 else "can be used"
        yield printable(f"Only {names[0]} {state}, so there is no fallback yet. Install a second CLI, and add it.")
    primary = Adapters(table.settings.adapters)[names[0]]
    if not shutil.which(primary.binary) and set(names) & set(found):
        yield f"The file pins {quoted(primary.name)}, which is not on PATH. It is the primary all the same."


@click.command("validate")
@options.config
@click.option("--strict", is_flag=True, help="Exit 1 on a warning.")
@options.as_json
def validate_command(config: Path | None, strict: bool, as_json: bool) -> int:
    """Check the policy, and warn of weak chains and of role settings that an element cannot keep.

    \b
    Example:
      turnout validate --strict
    """
    from turnout.policy.compiler import compile_policy
    from turnout.policy.warnings import notes, warnings

    path = places.find_config(config)
    compiled = compile_policy(read_policy(path), str(path), places.project_of_config(path))
    found = [*warnings(compiled.source, compiled.table), *compiled.passed_over]
    noted = notes(compiled.source, compiled.table)
    failed = strict and bool(found)
    _remark_on(found, noted)
    if as_json:
        lists = {"errors": [], "warnings": list(map(vars, found)), "notes": list(map(vars, noted))}
        alone = compiled.table.roles_without_fallback()
        output.print_json({"ok": not failed, **lists, "roles_without_fallback": alone})
    else:
        verdict = "fails --strict" if failed else "is valid"
        output.say(f"{path} {verdict}: {_size(compiled.table)}, {count(len(found), 'warning')}.")
    return int(failed)


@click.command("compile")
@options.config
@click.option("--out", type=options.FILE, metavar="DIR", help="Where to write. By default the project's generated/.")
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if the files are stale.")
@options.as_json
def compile_command(config: Path | None, out: Path | None, check: bool, as_json: bool) -> int:
    """Write the routing table and the drill plan.

    \b
    Example:
      turnout compile --check
    """
    from turnout.policy import warnings
    from turnout.policy.compiler import compile_policy
    from turnout.policy.shape import schema_text
    from turnout.reports.generated import generated_files

    path = places.find_config(config)
    policy = read_policy(path)
    compiled = compile_policy(policy, str(path), places.project_of_config(path))
    # Weak chains are `validate`'s business.
    found = [*warnings.role_warnings(compiled.source, compiled.table), *compiled.passed_over]
    _remark_on(found, warnings.role_notes(compiled.source, compiled.table))
    folder = out or Path(os.path.relpath(loading.table_path(path).parent))
    wanted = {folder / name: content for name, content in generated_files(compiled.document, compiled.table).items()}
    if not out and f"{places.GENERATED}/{_SCHEMA_NAME}".encode() in policy:  # `init` pointed editors at it
        wanted[folder / _SCHEMA_NAME] = schema_text().encode()
    stale = [file for file, content in wanted.items() if not _holds(file, content, from_any_release=check)]
    if not check:
        for file in stale:
            _write(file, wanted[file])
        loading.remember_match(policy, compiled.table)
    failed = check and bool(stale)
    if failed:
        output.remark(
            f"Stale, edited or missing: {', '.join(map(str, stale))}.\n  Run `turnout compile`, and commit the result."
        )
    if as_json:
        names = {"files": list(map(str, wanted)), "stale": list(map(str, stale)), "warnings": list(map(vars, found))}
        output.print_json({"ok": not failed, **names, "policy_digest": compiled.table.policy_digest})
    elif not failed:
        output.say(f"{'Wrote' if stale else 'Up to date:'} {', '.join(map(str, wanted))} ({_size(compiled.table)}).")
    return int(failed)


def _remark_on(warnings: Iterable[Problem], notes: Iterable[Problem]) -> None:
    for label, problems in (("warning", warnings), ("note", notes)):
        for problem in problems:
            output.remark(f"{label}: {problem}")


def _size(table: Table) -> str:
    rows = sum(len(chain.probed_rows) for chain in table.chains.values())
    return f"{count(len(table.chains), 'role')}, {count(rows, 'row')}"


def _holds(file: Path, content: bytes, *, from_any_release: bool) -> bool:
    """Whether the file has this content. Git may have checked it out with Windows line ends.

    `from_any_release` overlooks what only an upgrade changes: the table's format, and the schema that editors read.
    """
    stored = file.read_bytes().replace(b"\r\n", b"\n") if file.is_file() else b""
    if not from_any_release:
        return stored == content
    return bool(stored) if file.name == _SCHEMA_NAME else codec.upgraded(stored) == content


def _write(file: Path, content: bytes) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        files.rewrite(file, content)
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None
