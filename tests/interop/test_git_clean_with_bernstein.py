"""Bernstein and Turnout share a log in a checkout that is cleaned."""

import pytest

from support.logs import dispatch
from support.site import REPOSITORY

pytestmark = pytest.mark.interop

BERNSTEIN = """
import pathlib, sys
from bernstein.core.security.audit import AuditLog
log = AuditLog(pathlib.Path(".sdd/audit"))
log.log("task.completed", "orchestrator", "task", "B", {})
sys.exit(log.verify()[1] or None)
"""


def test_it_goes_on_with_the_log_that_came_back_or_begins_its_own(ready):
    def append_and_verify():
        ready.run(BERNSTEIN, program=[str(REPOSITORY / ".tools/peers/bin/python"), "-c"])

    for command in (["init"], ["add", "."], ["commit", "-m", "first"]):
        ready.git(*command)
    for _ in range(2):
        dispatch(ready, 1)
        append_and_verify()
        assert ready.json("audit", "verify")["records"] == len(ready.records())
        ready.git("clean", "-ffdx")
    append_and_verify()
    dispatch(ready, 1)
    append_and_verify()
    assert (len(ready.records()), ready.json("audit", "verify")["records"]) == (3, 7)
