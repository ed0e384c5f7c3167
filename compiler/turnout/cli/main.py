"""The entry point: it finds the command, and turns every failure into a message and an exit code."""

import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from itertools import pairwise, takewhile
from typing import NoReturn

import click

from turnout.base import children, descriptors
from turnout.base.text import suggest
from turnout.base.version import VERSION
from turnout.cli import output
from turnout.errors import PolicyError, TurnoutError

# Each command's module, by what the user is doing. A module is imported only when its command is used.
TOPICS = {
    "Run jobs": {"run": "run", "resume": "run", "stop": "jobs", "jobs": "jobs", "show": "jobs"},
    "Set up": {"init": "policy", "validate": "policy", "compile": "policy", "completion": "completion"},
    "Prepare for an outage": {"doctor": "doctor", "whatif": "review", "diff": "review"},
    "During an outage": {"status": "health", "hold": "health", "release": "health"},
    "See where jobs went, and why": {"explain": "explain", "audit": "audit"},
    "Route from your own scheduler": {"route": "route", "classify": "classify"},
}
_COMMANDS = {name: module for topic in TOPICS.values() for name, module in topic.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS:
            return _load(cmd_name)
        if not ctx.resilient_parsing and not cmd_name.startswith("-"):
            ctx.fail(f"No such command {cmd_name!r}. {suggest(cmd_name, _COMMANDS)}")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for topic, names in TOPICS.items():
            with formatter.section(topic):
                formatter.write_dl([(name.ljust(width), _load(name).get_short_help_str()) for name in names])


def _load(name: str) -> click.Command:
    command: click.Command = getattr(import_module(f"turnout.cli.{_COMMANDS[name]}"), f"{name}_command")
    for each in (command, *getattr(command, "commands", {}).values()):
        each.short_help = " ".join((each.help or "").partition("\n\n")[0].split())  # or click would cut it to a line
    return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, message="turnout %(version)s")
def cli() -> None:
    """Keep unattended coding agents running when a provider fails, and prove where each job went.

    \b
    Example:
      turnout run --chain claude/opus,codex/MODEL "Fix the failing test"
      turnout init
      turnout doctor
      turnout run developer "Fix the failing test"
    """


def main() -> NoReturn:
    output.prepare_streams()
    children.claim()
    try:
        code = cli.main(prog_name="turnout", standalone_mode=False) or 0
    except click.ClickException as error:
        code = error.exit_code
        _print_failure({"error": error.format_message()})
        output.show_usage_error(error)
    except TurnoutError as error:
        listed = {"errors": [vars(each) for each in error.problems]} if isinstance(error, PolicyError) else {}
        code = _fail(str(error), error.exit_code, listed)
    except click.Abort:
        code = 130
    except OSError as error:
        code = _fail(_explained(error), os.EX_IOERR, {})
    output.remarks.finish()
    gc.freeze()  # the interpreter would otherwise spend a tenth of a short command tidying up
    sys.exit(code)


def _explained(error: OSError) -> str:
    if descriptors.are_out(error):
        return str(descriptors.OutOfDescriptors())
    if isinstance(error, FileNotFoundError) and not error.filename:
        try:
            os.getcwd()
        except FileNotFoundError:
            return "The current folder has been deleted.\n  Change to a folder that exists."
    return f"{error.filename or 'Input or output failed'}: {error.strerror}."


def _fail(message: str, code: int, extra: dict[str, list[dict[str, object]]]) -> int:
    output.remark(message)
    _print_failure({"error": message, **extra})
    return code


def _print_failure(facts: dict[str, object]) -> None:
    if _wants_json():
        with suppress(OSError):  # the exit code and stderr still say it
            output.print_json({"ok": False, **facts})


def _wants_json() -> bool:
    """Whether JSON was asked for. This reads the raw arguments, because the error may be that they do not parse."""
    arguments = list(takewhile(lambda each: each != "--", sys.argv[1:]))
    return bool({"--json", "--format=json"} & set(arguments)) or ("--format", "json") in pairwise(arguments)
