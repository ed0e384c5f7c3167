"""What a rehearsal found."""

from typing import NamedTuple

from turnout.drill.cases import label

PASSED, FAILED, NOT_REHEARSED = "passed", "failed", "not_rehearsed"
START, READ, WRITE, COMMANDS, REFUSE, QUOTA = "start", "read", "write", "commands", "refuse", "quota"


class Finding(NamedTuple):
    """Whether one launch passed, and if not, at which step it failed and what to do."""

    state: str
    detail: str
    step: str | None = None  # the one that failed
    said: str = ""  # the CLI's own words
    fix: str | None = None


class CannotRehearse(Exception):
    """The adapter cannot be pointed at the mock provider. The message says why."""


class Rehearsed(NamedTuple):
    """The fields are the keys of an entry of `rehearsals` in the drill's JSON: see its schema."""

    adapter: str
    model: str | None
    permissions: str | None
    roles: list[str]
    version: str | None
    state: str
    detail: str
    step: str | None
    said: str
    fix: str | None
    notes: list[str]
    seconds: float

    @property
    def name(self) -> str:
        return label(self.adapter, self.model, self.permissions)

    @property
    def outcome(self) -> str:
        return f"failed at {self.step}" if self.step else self.state.replace("_", " ")
