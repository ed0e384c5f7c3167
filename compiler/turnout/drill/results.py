"""What a drill and its rehearsals found. No I/O."""

from collections.abc import Mapping, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

REHEARSAL_FAILED = "rehearsal_failed"  # as the cause of a row


class State(StrEnum):
    """How a rehearsal came out."""

    PASSED = auto()
    FAILED = auto()
    NOT_REHEARSED = auto()


class Step(StrEnum):
    """What a rehearsal checks."""

    START = auto()
    READ = auto()
    WRITE = auto()
    COMMANDS = auto()
    MCP = auto()
    REFUSE = auto()
    QUOTA = auto()


class Rehearsed(NamedTuple):
    """The fields are the keys of an entry of `rehearsals` in the drill's JSON: see its schema."""

    adapter: str
    model: str | None
    permissions: str | None
    roles: list[str]
    version: str | None
    state: State
    detail: str
    step: Step | None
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


class DrillRow(NamedTuple):
    """One position of one chain. The fields are the keys in the drill's JSON, and its schema describes them."""

    role: str
    position: int
    adapter: str
    model: str
    conformance: str
    healthy: bool
    broken: bool
    detail: str
    cause: str | None
    retry_at: str | None
    fix: str | None
    notes: list[str]
    outage: str
    chosen_index: int
    decision_hash: str
    release: str | None = None
    outdated: bool = False
    doubtful: bool = False


class Drill(NamedTuple):
    live: bool
    probes_enabled: bool
    policy_digest: str
    rows: list[DrillRow]
    floors: Mapping[str, str]
    notes: list[str]
    without_fallback: list[str]
    rehearsals: Sequence[Rehearsed] | None
    job_store: str | None = None  # why no job can be recorded
    checked: Sequence[str] = ()
    not_checked: Sequence[str] = ()

    @property
    def broken_roles(self) -> list[str]:
        """A rehearsal has a `step` only if it failed."""
        failed = [role for each in self.rehearsals or () if each.step for role in each.roles]
        return sorted({*failed, *(row.role for row in self.rows if row.broken)})

    @property
    def ok(self) -> bool:
        return not self.broken_roles


def label(adapter: str, model: str | None, level: str | None) -> str:
    return adapter + (f"/{model}" if model else "") + (f" ({level})" if level else "")
