"""Helpers for messages: making outside text safe to print, shortening it, and suggesting a fix for a typo."""

from collections.abc import Collection, Iterable


def printable(text: str, *, keep: str = "") -> str:
    """Spell out whatever could move a terminal's cursor, reorder a line or break an XML file."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def quoted(text: str) -> str:
    return f'"{printable(shorten(text, 80))}"'


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that `word` is most likely a typo of."""
    from difflib import get_close_matches  # imported late, as only errors need them
    from unicodedata import normalize

    by_folded = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(normalize("NFKC", word[:200]).strip().lower(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def near_miss(word: str, choices: Collection[str]) -> str | None:
    """The choice that `word` differs from by a slip of the keys. Stricter than `closest`, as this can refuse a job."""
    if not choices:  # as for most jobs, which then do not pay for the imports
        return None
    from difflib import SequenceMatcher
    from unicodedata import normalize

    def slips(choice: str) -> int | None:
        shorter, longer = sorted((normalize("NFKC", each[:200]).casefold() for each in (word, choice)), key=len)
        found = len(longer) - sum(each.size for each in SequenceMatcher(None, shorter, longer).get_matching_blocks())
        if len(shorter) < 3:
            return found if sorted(shorter) == sorted(longer) else None
        return found if found <= (2 if len(longer) >= 8 or longer.startswith(shorter) else 1) else None

    near = [(found, choice) for choice in choices if (found := slips(choice)) is not None]
    return min(near)[1] if near else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """One sentence that helps to correct `word`."""
    known = list(dict.fromkeys(choices))
    if match := closest(word, known):
        return f"Did you mean {quoted(match)}?"
    return f"Choose from: {printable(shorten(', '.join(known), 300))}." if known else "There is none."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def money(dollars: float) -> str:
    return f"${dollars:,.4f}" if 0 < dollars < 0.1 else f"${dollars:,.2f}"
