"""What a role may do, and what it is told. None of this enters a decision or its hash."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

READ, EDIT, FULL = PERMISSIONS = ("read", "edit", "full")  # from the narrowest


class Role(NamedTuple):
    """An entry of `turnout.roles`. See the policy schema for each field."""

    permissions: str | None = None
    commands: Sequence[str] = ()
    instructions: str = ""
    effort: str | None = None
    output_schema: Mapping[str, Any] | str | None = None  # a job has read the file that a string names
    check: Sequence[str] = ()
    check_retries: int = 1
    args: Mapping[str, Sequence[str]] = {}
    pass_env: Sequence[str] = ()

    @property
    def level(self) -> str | None:
        """A role that lists commands, and names no permissions, may edit."""
        return self.permissions or (EDIT if self.commands else None)


class Shortfall(NamedTuple):
    """A setting of a role that an adapter cannot keep, or keeps only in part."""

    setting: str
    is_error: bool
    message: str  # goes after the element's name, as in: cannot deny a command
    fix: str
