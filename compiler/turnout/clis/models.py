"""How a CLI's package tells `init` which model to write."""

from collections.abc import Sequence
from typing import NamedTuple

from turnout.clis.cli import Cli


class Models(NamedTuple):
    # Pairs of a model and its conformance. The first is for hard work, and the last for other roles.
    rated: Sequence[tuple[str, str]]


OWN_DEFAULT = "default"


def leaves_the_choice(cli: Cli | None, model: str | None) -> bool:
    """Whether the CLI is to be given no model. One with several vendors must be told, or it gets no key."""
    return model == OWN_DEFAULT and cli is not None and not cli.multi_vendor and model not in cli.aliases
