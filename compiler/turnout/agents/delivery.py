"""Handing the prompt to a program: on stdin, in a file, or as an argument."""

import re

from turnout.agents.adapters import ARGUMENT, FILE, Adapter
from turnout.agents.draft import Draft
from turnout.errors import ConfigError

PLACEHOLDER = "{prompt}"
_LONGEST_ARGUMENT_BYTES = 120 * 1024  # Linux allows 128 KiB
# JSON that was cut inside an emoji leaves half a character. The range left out stands for bytes that are not UTF-8.
_HALF_A_CHARACTER = "[\ud800-\udc7f\udd00-\udfff]"


def deliver(adapter: Adapter, draft: Draft, prompt: str) -> bytes:
    """Puts the prompt where the adapter takes it, and returns what goes to stdin."""
    if not prompt.isascii():
        prompt = re.sub(_HALF_A_CHARACTER, "\N{REPLACEMENT CHARACTER}", prompt)
    if adapter.prompt == FILE:
        _insert(draft, draft.file("prompt.md", prompt))
    elif adapter.prompt == ARGUMENT:
        _insert(draft, _as_argument(prompt))
    else:
        return prompt.encode(errors="surrogateescape")
    return b""


def _as_argument(prompt: str) -> str:
    if "\0" in prompt:
        raise ConfigError("it takes the prompt as an argument, which cannot hold the prompt's NUL character")
    if len(prompt.encode(errors="replace")) > _LONGEST_ARGUMENT_BYTES:
        raise ConfigError("it takes the prompt as an argument, and this prompt is over the 120 KiB that one may hold")
    # Programs read a leading - as a flag, and some a leading @ as a file of more arguments.
    return f" {prompt}" if prompt.startswith(("-", "@")) else prompt


def _insert(draft: Draft, value: str) -> None:
    if any(PLACEHOLDER in each for each in draft.call.args):
        draft.call = draft.call._replace(args=[each.replace(PLACEHOLDER, value) for each in draft.call.args])
    else:
        draft.add(value)
