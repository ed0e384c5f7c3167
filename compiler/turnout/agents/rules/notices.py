"""Recognises a notice that a CLI prints in place of doing the job, though it may then exit with 0.

A wrapper may print a plain answer where events were asked for, so plain text alone proves nothing. A notice is short,
speaks to the user, and is about the CLI itself.
"""

import re

from turnout.agents.failures import AUTH, LAUNCH_FAILED
from turnout.agents.reader import is_prose

_LONGEST = 800
_SENTENCE = r"(?:^|[.!:·,-] |\n)\W{0,8}"  # its start, after any symbol or label
_PLEASE = r"(?:(?:please|first|kindly|you(?:'ll| will)? (?:must|need to|have to|are required to)) )"
_ORDER = rf"{_SENTENCE}{_PLEASE}{{0,2}}"
_CLAUSE = r"(?:(?!\. )[^\n]){0,80}"
_TERMS = r"\b(terms|privacy (policy|notice)|licen[sc]e agreement|eula|usage policy)\b"
_LOG_IN = r"((log|sign)[ -]?in|(re-?)?authenticate|authori[sz]e)"
_ACCOUNT = (
    r"\b(login|sign-in|auth(entication|ori[sz]ation)?( method)?|api key|token|credentials|session|account|email"
    r"|subscription|trial|onboarding)\b"
)
_ITSELF = r"({program}\b[\w ]{0,12}|(this|your) (version|release|cli|client|installation)\b[\w .()]{0,30}|the cli )"
# After one of these, the CLI does not go on.
_DEMANDS = {
    AUTH: [
        rf"{_ORDER}(do you )?(accept|agree to|review|acknowledge)\b{_CLAUSE}{_TERMS}",
        rf"{_SENTENCE}(our|the|we(.ve| have) (updated|changed))\b{_CLAUSE}{_TERMS}.{{0,200}}\b(accept|agree|review)\b",
        rf"{_TERMS}{_CLAUSE}\b((must|need to|have to) be accepted|requires? (your )?(acceptance|consent))",
        rf"{_ORDER}{_LOG_IN}([.!]|$| (first|again|to (continue|use|proceed|get)|with|using|at|before|by running)\b)",
        rf"{_SENTENCE}(you(.re| are| have been) )?(not (logged|signed) in|not authenticated|(logged|signed) out)\b",
        rf"{_SENTENCE}(your )?{_ACCOUNT} (is |are |has |have )?(required|failed|expired|ended|incomplete)([.!,:]|$)",
        rf"{_SENTENCE}no (api key|credentials) (was |were )?(found|set|configured)",
        rf"{_SENTENCE}{_PLEASE}+(set|configure|provide|verify|renew|complete|finish) (up )?(an? |your )?{_ACCOUNT}",
        rf"{_ORDER}(run|use|type|try)\W{{1,3}}(\w+ (auth )?)?/?login\b",
        rf"{_ORDER}(open|visit|go to)\b.{{0,160}}\b(to {_LOG_IN}|enter (the |this )?code)\b",
    ],
    LAUNCH_FAILED: [
        rf"{_ORDER}(do you )?trust (the files in |the contents of )?(this|the) (folder|directory|workspace|project)",
        rf"{_SENTENCE}(this|the current) (folder|directory|workspace|project) (is not |is un|has not been )trusted",
        rf"\b{_ITSELF} ?(is|has|needs) (no longer supported|too old|out of date|outdated|expired|an update)",
        rf"{_SENTENCE}(an? )?(update|upgrade|newer version( \(.{{1,30}}\))?) (is )?required\b",
        rf"{_ORDER}(update|upgrade|restart|reinstall)( {_ITSELF}{_CLAUSE})? ?\bto (continue|use|proceed|keep)\b",
        rf"{_ORDER}(rerun|run|start)\W{{1,3}}{{program}}(?![\w.-]){_CLAUSE}\b(to|first|interactively|terminal)\b",
        rf"{_ORDER}press (enter|any key)\b|[\[(]y(es)?/no?[\])]\W{{0,3}}$",
    ],
}
# A CLI may print this and then go on, so it counts only if no other words come before or after it.
_NEWS = r"^\W*(((an?|new|newer) ){0,3}(update|version|release)\b.{0,60}\bavailable|(auto-?)?updat(ing|ed) to v?\d)"
_HOW_TO_UPDATE = r"\b(update|upgrade|install|restart)\b|^\W*$"
_REPORTS_WORK = r"^\W*((all )?done|made|wrote|built|ran|found|(?!failed)\w+ed (the|an?|\d+))\b"


def notice_in(printed: str, program: str) -> str | None:
    """The class of failure that the text announces, or None if it may be an agent's answer."""
    text, name = printed.strip().replace("’", "'"), re.escape(program)

    def finds(pattern: str, where: str) -> bool:
        return bool(re.search(pattern.replace("{program}", name), where, re.I))

    if finds(r"\A(.*\n){0,4}usage:\s+{program}\b", text[:_LONGEST]) and not is_prose(text.partition("\n")[0]):
        return LAUNCH_FAILED
    if not text or len(text) > _LONGEST or finds(_REPORTS_WORK, text) or is_prose(" ".join(text.split())):
        return None
    lines = text.splitlines()
    if finds(_REPORTS_WORK, lines[-1]):  # a wrapper went on after its notice
        return None
    for kind, demands in _DEMANDS.items():
        if any(finds(demand, text) for demand in demands):
            return kind
    is_news = finds(_NEWS, text) and all(finds(_HOW_TO_UPDATE, line) for line in lines[1:])
    return LAUNCH_FAILED if is_news else None
