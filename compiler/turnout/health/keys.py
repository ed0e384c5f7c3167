"""What a health entry is filed under: where it is kept, what it is about, and which jobs it holds for.

A failure benches an element only for jobs that would meet it too. For each class of failure, `TRAIT_OF` names the trait
that such jobs share, such as the account. The entry is filed under that trait's fingerprint, from `fingerprints.py`.
"""

from collections.abc import Mapping
from typing import NamedTuple

from turnout.agents.failures import ADAPTER, FAILURES, HOLD, MODEL

FLEET, HOST, HEADROOM = "fleet", "host", "headroom"
ENDPOINT, ACCOUNT, NETWORK, LAUNCH = TRAITS = "endpoint", "account", "network", "launch"
EVERYONE = ""
DEFAULT = "default"  # in place of a digest: the vendor's own endpoint, or the CLI's default login there

TRAIT_OF = {
    "overloaded": ENDPOINT,
    "rate_limited": ACCOUNT,
    "quota_exhausted": ACCOUNT,
    "model_unavailable": ACCOUNT,  # vendors word "it is gone" and "you may not use it" alike
    "auth": ACCOUNT,
    "launch_failed": LAUNCH,
    "unreachable": NETWORK,
    "timeout": NETWORK,
}
_FINGERPRINT_VERSION = 1


def fingerprint(trait: str, digest: str) -> str:
    return f"{trait}-{_FINGERPRINT_VERSION}-{digest}"


class Key(NamedTuple):
    """What one health entry is filed under. Entries in the HOST realm stay on this host, and the others are shared."""

    realm: str  # HOLD, FLEET, HOST or HEADROOM
    adapter: str
    model: str  # or "" for the whole adapter, or "vendor/" for one vendor within it
    fingerprint: str = EVERYONE

    @property
    def trait(self) -> str:
        return self.fingerprint.partition("-")[0]

    @property
    def holds_for(self) -> str:
        return self.trait or "everyone"

    @property
    def whose(self) -> str:
        """For people: "the default account", or "account 5f2c1"."""
        digest = self.fingerprint.rpartition("-")[2]
        return f"the default {self.trait}" if digest == DEFAULT else f"{self.holds_for} {digest[:8]}".strip()


class Target(NamedTuple):
    """An element as one job would run it. With no fingerprints, only the entries that hold for everyone apply."""

    adapter: str
    model: str
    vendor: str | None = None
    fingerprints: Mapping[str, str] = {}  # by trait
    has_key: bool = False

    def failure_key(self, kind: str, scope: str | None) -> Key:
        trait = TRAIT_OF[kind]
        # A rejected key is rejected on every host, but an expired login affects only this one.
        shared = FAILURES[kind].shared or (trait == ACCOUNT and self.has_key)
        model = self._whole if scope == ADAPTER else self.model
        return Key(FLEET if shared else HOST, self.adapter, model, self.fingerprints.get(trait, EVERYONE))

    def usual_keys(self) -> set[Key]:
        """The keys that this element's failures are filed under, unless an error rule gives one another scope."""
        return {self.failure_key(kind, failure.scope) for kind, failure in FAILURES.items()}

    def all_keys(self) -> list[Key]:
        """The key of every entry that can make this element unavailable to this job."""
        models = dict.fromkeys([self.model, self._whole, ""])
        keys = [Key(realm, self.adapter, model) for realm in (HOLD, FLEET, HOST) for model in models]
        for each in self.fingerprints.values():
            keys += [Key(realm, self.adapter, model, each) for realm in (FLEET, HOST) for model in models]
        return keys

    def is_named_by(self, key: Key) -> bool:
        """Whether the key is about this element, whatever its fingerprint."""
        return key.adapter == self.adapter and key.model in (self.model, self._whole, "")

    def scope_of(self, key: Key) -> str:
        return MODEL if key.model == self.model else ADAPTER

    @property
    def _whole(self) -> str:
        return f"{self.vendor}/" if self.vendor else ""
