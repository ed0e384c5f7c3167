"""The caller's side of a conversation, which the parts of the stand-in share."""

from pathlib import Path
from typing import NamedTuple

from turnout.standin.client import Client
from turnout.standin.controls import Controls
from turnout.standin.flags import Flags
from turnout.standin.screen import Screen


class Caller(NamedTuple):
    flags: Flags
    folder: Path
    client: Client
    controls: Controls
    screen: Screen
