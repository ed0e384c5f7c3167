"""Remarks that stop nothing. They go to the `turnout` logger, which by default prints them on stderr."""

from turnout.base.text import printable


def warn(message: str) -> None:
    import logging  # a run with nothing to say does not pay for it

    logging.getLogger("turnout").warning("%s", printable(message, keep="\n"))
