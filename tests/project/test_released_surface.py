"""Whatever the docs of a release showed is still there. See CONTRIBUTING.md."""

from support import surface
from support.site import DATA
from turnout import RunResult

RELEASED = (DATA / "released-surface.txt").read_text().splitlines()


def lost(kind, today):
    released = [line for line in RELEASED if line.startswith(kind)]
    assert released
    return sorted(set(released) - set(today))


def test_names_and_signatures():
    assert lost("python", surface.python_lines()) == []


def test_no_call_needs_a_new_argument():
    known = {line.partition("(")[0] for line in RELEASED if "(" in line}
    required = [line for line in surface.python_lines() if line.endswith("is required")]
    assert [line for line in required if line.partition("(")[0] in known and line not in RELEASED] == []


def test_commands_and_flags():
    today = list(surface.flag_lines())
    may_still_be_given = [line.replace("is optional", "is required") for line in today]
    assert lost("flag", [*today, *may_still_be_given]) == []


def test_json_keys(site):
    assert lost("json", surface.json_lines(site)) == []


def test_exit_codes_of_a_run():
    codes = {"ok": 0, "task_failed": 1, "no_receipt": 74, "no_healthy_provider": 75, "no_attempt_left": 75}
    codes |= {"dirty": 76, "deadline": 124, "interrupted": 130}
    assert {outcome: RunResult(outcome, "", ()).exit_code for outcome in codes} == codes
