"""How `turnout-claude` learns that it was started in place of the real program, as through a link or a wrapper.

Whoever starts a program leaves a variable with a checksum of the arguments, and the files that were tried for them.
The agent's own commands inherit it too, but they have other arguments.
"""

import os
import zlib
from collections.abc import Mapping, Sequence

_VARIABLE = "TURNOUT_LAUNCH"
_DISTINCTIVE = 4  # so many arguments are recognised even among those that a wrapper adds


def marked(environ: Mapping[str, str], args: Sequence[str], tried: Sequence[str] = ()) -> dict[str, str]:
    return {**environ, _VARIABLE: os.pathsep.join([str(len(args)), _checksum(args), *tried])}


def tried_for(environ: Mapping[str, str], args: Sequence[str]) -> list[str] | None:
    """The files that have led back to us. None if these arguments are not those of a launch of ours."""
    count, checksum, *tried = [*environ.get(_VARIABLE, "").split(os.pathsep), ""]
    if not count.isdecimal() or (len(args) != (length := int(count)) and length < _DISTINCTIVE):
        return None
    is_ours = any(_checksum(args[start : start + length]) == checksum for start in range(len(args) - length + 1))
    return list(filter(None, tried)) if is_ours else None


def _checksum(args: Sequence[str]) -> str:
    return f"{zlib.crc32(chr(0).join(args).encode(errors='replace')):x}"
