"""A compiled table in memory."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from turnout.base.text import quoted, suggest
from turnout.errors import UnknownRole
from turnout.table.settings import DEFAULT_ROLE, Role, settings_from

LEVELS = ("basic", "advanced", "expert")
PROBES_DISABLED = "disabled"


class Element(NamedTuple):
    adapter: str
    model: str
    conformance: str
    probe_kind: str

    @property
    def name(self) -> str:
        return f"{self.adapter}/{self.model}"

    def declaration(self) -> dict[str, str]:
        """The element as the hash and the receipt spell it."""
        return {"adapter": self.adapter, "model": self.model, "conformance": self.conformance}


class Row(NamedTuple):
    chosen_index: int
    reason: str
    decision_hash: str


class Chain(NamedTuple):
    """A role's elements, and a row for each mask: one set for probing, one for probes disabled."""

    role: str
    floor: str
    elements: tuple[Element, ...]
    probed_rows: Mapping[int, Row]
    disabled_rows: Mapping[int, Row]

    def rows(self, *, probing: bool) -> Mapping[int, Row]:
        return self.probed_rows if probing else self.disabled_rows

    def chosen(self, row: Row) -> Element | None:
        return self.elements[row.chosen_index] if row.chosen_index >= 0 else None


class Fixed(NamedTuple):
    """A `role_model_policy` entry: one target, with no probe, no failover and no receipt."""

    adapter: str | None
    model: str | None

    @property
    def name(self) -> str:
        return f"{self.adapter or '(no adapter)'}/{self.model or '(no model)'}"


class Table:
    """Every decision that a policy can make. Only `codec` builds one, so holding it means it was checked."""

    def __init__(
        self,
        *,
        chains: Mapping[str, Chain],
        fixed: Mapping[str, Fixed],
        probes_enabled: bool,
        probe_ttl_minutes: int,
        section: Mapping[str, Any],
        policy_digest: str,
        content_digest: str,
        efforts: Mapping[str, str] | None = None,
    ) -> None:
        self.chains = chains
        self.fixed = fixed
        self.probes_enabled = probes_enabled
        self.probe_ttl_minutes = probe_ttl_minutes
        self.settings, self.section = settings_from(section), section  # only `policy` reads it as it was written
        self.policy_digest = policy_digest
        self.content_digest = content_digest
        self._efforts = efforts or {}  # from role_model_policy
        self._rows = {role: chain.rows(probing=probes_enabled) for role, chain in chains.items()}

    @classmethod
    def empty(cls) -> "Table":
        """Stands in where there is no policy."""
        return cls(
            chains={},
            fixed={},
            probes_enabled=True,
            probe_ttl_minutes=5,
            section={},
            policy_digest="",
            content_digest="",
        )

    def lookup(self, role: str, mask: int) -> Row:
        """The decision for a role when exactly the positions whose bits are set are healthy."""
        try:
            return self._rows[role][mask]
        except KeyError:
            pass
        chain = self.resolve(role)
        if not isinstance(chain, Chain):
            raise UnknownRole(f"Role {quoted(role)} has no chain: role_model_policy routes it.")
        rows = self._rows[chain.role]
        if mask not in rows:
            raise ValueError(f"role {quoted(role)} has masks from 0 to {len(rows) - 1}, not {mask!r}")
        return rows[mask]

    def find(self, role: str) -> Chain | Fixed | None:
        """What serves a role: its chain, the default chain, its fixed entry, the default entry."""
        return (
            self.chains.get(role)
            or self.chains.get(DEFAULT_ROLE)
            or self.fixed.get(role)
            or self.fixed.get(DEFAULT_ROLE)
        )

    def resolve(self, role: str) -> Chain | Fixed:
        if found := self.find(role):
            return found
        known = [*self.chains, *self.fixed]
        hint = suggest(role, known) if known else "Declare it under provider_availability.roles."
        raise UnknownRole(f'Unknown role {quoted(role)}, and the policy has no "default". {hint}')

    def role(self, name: str) -> Role:
        """By the role that was asked for, even if `default` lends it a chain."""
        role = self.settings.roles.get(name.strip()) or self.settings.roles.get(DEFAULT_ROLE, Role())
        return role._replace(effort=role.effort or self._efforts.get(name if name in self.fixed else DEFAULT_ROLE))

    def roles_without_fallback(self) -> list[str]:
        """The roles that the policy names, and that have only one element to go to."""
        served = {role: target for role in self.named_roles() if (target := self.find(role))}
        return sorted(role for role, to in served.items() if isinstance(to, Fixed) or len(to.elements) == 1)

    def named_roles(self) -> list[str]:
        """Every role that the policy mentions, in any of its sections."""
        return sorted({*self.chains, *self.fixed, *self.settings.roles})

    def elements(self) -> list[Element]:
        """Each (adapter, model) once, however many chains hold it."""
        chains = self.chains.values()
        return list({(each.adapter, each.model): each for chain in chains for each in chain.elements}.values())
