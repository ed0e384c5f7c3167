"""Recognises a notice that a CLI prints in place of doing the job, though it may then exit with 0.

A wrapper may print a plain answer where events were asked for, so plain text alone proves nothing. A notice is short,
speaks to the user, and is about the CLI itself.
"""

import re

from turnout.clis.failures import AUTH, LAUNCH_FAILED
from turnout.clis.reader import is_prose

_LONGEST = 800
# The start of a sentence, after any symbol, label or polite words.
_OPENING = (
    r"(?:^|[.!:·,-] |\n)\W{0,8}"
    r"(?:(?:please|first|kindly|you(?:'ll| will)? (?:must|need to|have to|are required to)) ){0,2}"
)
_CLAUSE = r"[^.\n]{0,80}"
_TERMS = r"\b(terms|privacy (policy|notice)|licen[sc]e agreement|eula|usage policy)\b"
_LOG_IN = r"((log|sign)[ -]?in|(re-?)?authenticate|authori[sz]e)"
_ITSELF = r"({program}\b[\w ]{0,12}|(this|your) (version|release|cli|client|installation)\b[\w .]{0,30}|the cli )"
# After one of these, the CLI does not go on.
_DEMANDS = {
    AUTH: [
        rf"{_OPENING}(do you )?(accept|agree to|review|acknowledge)\b{_CLAUSE}{_TERMS}",
        rf"{_OPENING}(our|the|we(.ve| have) (updated|changed))\b{_CLAUSE}{_TERMS}.{{0,200}}\b(accept|agree|review)\b",
        rf"{_OPENING}{_LOG_IN}([.!]|$| (first|again|to (continue|use|proceed|get)|with|using|at|before|by running)\b)",
        rf"{_OPENING}(you(.re| are| have been) )?(not (logged|signed) in|not authenticated|(logged|signed) out)\b",
        rf"{_OPENING}(login|sign-in|authentication|authori[sz]ation) (is )?(required|needed|failed)([.!:]|$)",
        rf"{_OPENING}(your )?(login|session|token|credentials|subscription|trial) (has |have )?expired\b",
        rf"{_OPENING}(run|use|type|try)\W{{1,3}}(/|\w+ (auth )?)login\b",
        rf"{_OPENING}(open|visit|go to)\b.{{0,160}}\b(to {_LOG_IN}|enter (the |this )?code)\b",
    ],
    LAUNCH_FAILED: [
        rf"{_OPENING}(do you )?trust (the files in |the contents of )?(this|the) (folder|directory|workspace|project)",
        rf"{_OPENING}(this|the current) (folder|directory|workspace|project) (is not |is un|has not been )trusted",
        rf"{_OPENING}{_ITSELF} ?(is|has|needs) (no longer supported|too old|out of date|outdated|expired|an update)",
        rf"{_OPENING}(an? )?(update|upgrade) (is )?required\b",
        rf"{_OPENING}(update|upgrade|restart|reinstall) {_ITSELF}{_CLAUSE}\bto (continue|use|proceed|keep)\b",
        rf"{_OPENING}(re-?)?(run|start|launch)\W{{1,3}}{{program}}(?![\w.-]){_CLAUSE}\b(to|first|interactively)\b",
        rf"{_OPENING}press (enter|any key)\b|[\[(]y(es)?/no?[\])]\W{{0,3}}$",
    ],
}
# A CLI may print this and then go on, so it counts only if no other words come before or after it.
_NEWS = (
    r"\W*(((an?|new|newer) ){0,3}(update|version|release)\b.{0,60}\bavailable|(auto-?)?updat(ing|ed) to v?\d"
    r"|(please )?(run|to (update|upgrade|install))\b.{0,60}\b(update|upgrade|install|to restart)\b.{0,60}$(?<!\.)"
    r"|(please )?run\b.{0,80}\bto (update|upgrade)\W*$|welcome to {program}|$)"
)
_REPORTS_WORK = r"\W*((all )?done|made|wrote|built|ran|found|(?!failed)\w+ed (the|an?|\d+))\b"


def notice_in(printed: str, program: str) -> str | None:
    """The class of failure that the text announces, or None if it may be an agent's answer."""
    text, name = printed.strip().replace("’", "'"), re.escape(program)

    def finds(pattern: str, where: str) -> bool:
        return bool(re.search(pattern.replace("{program}", name), where, re.I))

    if finds(r"\A(.*\n){0,4}usage:\s+{program}\b", text[:_LONGEST]) and not is_prose(text.partition("\n")[0]):
        return LAUNCH_FAILED
    if not text or len(text) > _LONGEST or finds(f"^{_REPORTS_WORK}", text) or is_prose(" ".join(text.split())):
        return None
    lines = text.splitlines()
    if finds(f"^{_REPORTS_WORK}", lines[-1]):
        return None
    for kind, demands in _DEMANDS.items():
        if any(finds(demand, text) for demand in demands):
            return kind
    is_news = finds(r"available|updat|welcome", lines[0]) and all(finds(f"^{_NEWS}", line) for line in lines)
    return LAUNCH_FAILED if is_news else None
