"""The policy's `turnout` section as frozen types, with its defaults. None of it enters a decision or its hash.

The policy schema describes each field.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

DEFAULT_ROLE = "default"
READ, EDIT, FULL = PERMISSIONS = ("read", "edit", "full")  # from the narrowest
# None, for unset, ranks between `edit` and `full`: one CLI may then only edit, and another may do anything.
FROM_NARROWEST = (READ, EDIT, None, FULL)
LIMITS = ("mcp", "dirs", "deny", "hooks", "tools")  # an element that cannot keep one is passed over, unless accepted

Definition = Mapping[str, Any]  # what an entry of `turnout.adapters` changes. `Adapters` makes an `Adapter` of these


class Role(NamedTuple):
    """An entry of `turnout.roles`."""

    permissions: str | None = None
    commands: Sequence[str] = ()
    instructions: str = ""
    effort: str | None = None
    output_schema: Mapping[str, Any] | str | None = None  # a job has read the file that a string names
    check: Sequence[str] = ()
    check_retries: int = 1
    args: Mapping[str, Sequence[str]] = {}
    pass_env: Sequence[str] = ()
    mcp: Sequence[str] | None = None  # each `server` or `server/tool`. None leaves it to the permissions
    dirs: Sequence[str] = ()
    deny: Sequence[str] = ()
    accept: Mapping[str, Sequence[str]] = {}
    budget: Mapping[str, float] = {}  # `usd` and `tokens`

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


class Limits(NamedTuple):
    """`turnout.run`."""

    patience_seconds: float = 20
    first_output_seconds: float = 120
    silence_seconds: float = 900
    timeout_seconds: float = 21600
    max_attempts: int = 12
    on_unrecognised: str = "next"
    handoff: str = "brief"
    project_instructions: bool = True


class Audit(NamedTuple):
    sync: bool = True
    on_failure: str = "refuse"


class Sharing(NamedTuple):
    """`turnout.state`."""

    url: str = ""
    namespace: str = "default"
    timeout_seconds: float = 0.5
    lease_seconds: float = 300


class Jobs(NamedTuple):
    keep_days: float = 14


class Settings(NamedTuple):
    roles: Mapping[str, Role] = {}
    adapters: Mapping[str, Definition] = {}
    run: Limits = Limits()
    audit: Audit = Audit()
    state: Sharing = Sharing()
    jobs: Jobs = Jobs()
    notify: Sequence[str] = ()


def settings_from(section: Mapping[str, Any]) -> Settings:
    """Raises TypeError for a key that this release does not know, as to ignore one could lift a limit."""
    kinds = {"run": Limits, "audit": Audit, "state": Sharing, "jobs": Jobs}
    typed = {name: kinds[name](**value) if name in kinds else value for name, value in section.items()}
    entries = section.get("roles", {})
    default = Role(**entries.get(DEFAULT_ROLE, {}))
    return Settings(**typed)._replace(roles={name: _role(entry, default) for name, entry in entries.items()})


def _role(entry: Mapping[str, Any], default: Role) -> Role:
    """To leave `permissions` out lifts no limit of `default`, and to list `commands` asks for no more than `edit`."""
    role = Role(**entry)
    if not role.permissions:
        role = role._replace(deny=tuple(dict.fromkeys([*default.deny, *role.deny])))
    if not (role.permissions or "commands" in entry):
        return role._replace(permissions=default.permissions, commands=default.commands)
    if not role.permissions and (default.level == READ or not role.commands):
        return role._replace(permissions=READ if default.level == READ else EDIT)
    return role
