"""Where each role goes in an outage, read from the table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from turnout.agents.adapters import Adapters
from turnout.base.text import quoted, suggest
from turnout.errors import ConfigError
from turnout.table import mask
from turnout.table.model import Chain, Element, Row, Table

Name = tuple[str, str]


@dataclass(frozen=True)
class Outcome:
    role: str
    outage: str
    row: Row
    chosen: Element | None


@dataclass(frozen=True)
class Scenario:
    down: Sequence[str]
    outcomes: Sequence[Outcome]

    @property
    def refused(self) -> list[str]:
        return [each.role for each in self.outcomes if each.chosen is None]


def outcome(table: Table, chain: Chain, down: Iterable[Name]) -> Outcome:
    lost = frozenset(down)
    bits = mask.from_health((each.adapter, each.model) not in lost for each in chain.elements)
    row = table.lookup(chain.role, bits)
    return Outcome(chain.role, mask.describe(bits, len(chain.elements)), row, chain.chosen(row))


def what_if(table: Table, down: Sequence[str]) -> Scenario:
    """Each of `down` is an adapter, `adapter/model`, or `adapter/vendor` for a CLI that fronts several."""
    known, lost = _outages(table), set[Name]()
    for name in down:
        if name.strip() not in known:
            raise ConfigError(f"No chain uses {quoted(name)}. {suggest(name, known)}")
        lost |= known[name.strip()]
    return _scenario(table, [name.strip() for name in down], frozenset(lost))


def single_outages(table: Table) -> list[Scenario]:
    """A scenario for each adapter, vendor or model that can go down, with only the roles whose primary it takes.

    If several names stand for the same elements, the most general name is used.
    """
    widest: dict[frozenset[Name], str] = {}
    for name, lost in _outages(table).items():
        widest.setdefault(frozenset(lost), name)
    for family, lost in _families(table).items():
        widest.setdefault(frozenset(lost), f"every {family} account")
    scenarios = (_scenario(table, [name], lost) for lost, name in widest.items())
    return [Scenario(each.down, [to for to in each.outcomes if to.row.chosen_index != 0]) for each in scenarios]


def _scenario(table: Table, down: Sequence[str], lost: frozenset[Name]) -> Scenario:
    return Scenario(down, [outcome(table, chain, lost) for _, chain in sorted(table.chains.items())])


def _outages(table: Table) -> dict[str, set[Name]]:
    adapters = Adapters(table.settings.adapters)
    outages: dict[str, set[Name]] = {}
    for element in sorted(table.elements(), key=lambda each: each.name):
        vendor = adapters[element.adapter].vendor(element.model)
        for name in filter(None, [element.adapter, vendor and f"{element.adapter}/{vendor}", element.name]):
            outages.setdefault(name, set()).add((element.adapter, element.model))
    return outages


def _families(table: Table) -> dict[str, set[Name]]:
    """Groups the elements by vendor. Accounts made by `extends` share one, so its outage takes them all down."""
    adapters = Adapters(table.settings.adapters)
    families: dict[str, set[Name]] = {}
    for element in table.elements():
        upstream = adapters[element.adapter].upstream(element.model)
        families.setdefault(upstream, set()).add((element.adapter, element.model))
    return families
