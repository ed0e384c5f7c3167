"""How a CLI's package tells `init` which model to write."""

from collections.abc import Sequence
from typing import NamedTuple


class Models(NamedTuple):
    # Pairs of a model and its conformance. The first is for hard work, and the last for other roles.
    rated: Sequence[tuple[str, str]]
