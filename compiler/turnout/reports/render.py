"""Jinja, set up so that a template cannot forget to escape: every value stays text in its format."""

import re
from collections.abc import Callable
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from turnout.base import text, times

_MARKDOWN_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_MARKDOWN_SPECIALS = re.compile(
    r"[\\`*\[\]|~#$<>&]|(?<![^\W_])_|_(?![^\W_])|^ *[-+]|(?<=\d)[.)](?= )|:(?=//)|(?<=www)\."
)


def render(template: str, **values: object) -> str:
    """A template's name ends in its format and `.j2`."""
    return _environment(template.endswith(".md.j2")).get_template(template).render(values)


def _as_markdown(value: object) -> str:
    def escape(match: re.Match[str]) -> str:
        return _MARKDOWN_ENTITIES.get(match[0]) or f"\\{match[0].strip()}"

    return _MARKDOWN_SPECIALS.sub(escape, text.printable(str(value)))


def _as_markup(value: object) -> object:
    """Autoescaping does the rest. XML forbids most control characters even as entities."""
    return text.printable(value) if type(value) is str else value


@cache
def _environment(markdown: bool) -> Environment:
    finalize: Callable[[object], object] = _as_markdown if markdown else _as_markup
    environment = Environment(
        loader=PackageLoader("turnout.reports"),
        autoescape=not markdown,
        finalize=finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(counted=text.count, rfc3339=times.rfc3339, span=times.span)
    return environment
