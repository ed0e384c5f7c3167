"""The entry point of `turnout-claude`. It imports the rest only once it knows that there is a job to run."""

import gc
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from turnout.base import children, relaunch
from turnout.errors import ConfigError, TurnoutError
from turnout.standin import flags
from turnout.standin.real import NotOurs, become_claude, remark

_OUR_DESCRIPTOR = r"(--[\w-]+=)?/(dev/stdin|dev/fd/\d+|proc/self/fd/\d+)"


def main() -> NoReturn:
    args = sys.argv[1:]
    if (tried := relaunch.tried_for(os.environ, args)) is not None:
        become_claude(args, tried)
    given = flags.parse(args)
    if not flags.is_a_job(args, given):
        become_claude(args)
    try:
        if _needs_our_descriptors(args):
            _go_without_a_job()
        children.claim()
        _open_closed_streams()
        from turnout.standin.conversation import converse

        code = converse(given)
    except NotOurs as answer:
        become_claude(args, or_else=str(answer))
    except KeyboardInterrupt:
        code = 130
    except (TurnoutError, OSError) as error:
        remark(f"turnout-claude: {error}")
        code = 1
    gc.freeze()  # the interpreter would otherwise keep the caller waiting while it tidies up
    sys.exit(code)


def _go_without_a_job() -> NoReturn:
    """Raises NotOurs, or ConfigError if a limit of the policy's would be lost."""
    from turnout.standin.chain import choose

    choice, why = choose(), "as a pipe that Claude Code is to read can be read only once. Use a file."
    if choice.has_limits:
        raise ConfigError(f"the policy's limits cannot be kept, {why}")
    remark(f"turnout-claude: no failover, {why}")
    raise NotOurs


def _needs_our_descriptors(args: Sequence[str]) -> bool:
    named = (name for name in os.environ if name.startswith("CLAUDE_") and name.endswith("_FILE_DESCRIPTOR"))
    return any(named) or any(re.fullmatch(_OUR_DESCRIPTOR, each) for each in args)


def _open_closed_streams() -> None:
    """Otherwise a file that we open could take the number of one."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
