"""Shell completion."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from turnout.cli import options, output

_SHELLS = {each.name: each for each in (BashComplete, ZshComplete, FishComplete)}


@click.command("completion")
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@options.config
@click.pass_context
def completion_command(context: click.Context, shell: str, config: object) -> None:
    """Print the script that completes commands, options and roles.

    \b
    Example:
      eval "$(turnout completion bash)"
    """
    output.write(_SHELLS[shell](context.find_root().command, {}, "turnout", "_TURNOUT_COMPLETE").source() + "\n")
