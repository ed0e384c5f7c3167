"""A run whose folder or streams are not what it expects."""

import os

import pytest

from support.site import QUOTA, TURNOUT

EDITS_LATE = "echo one; sleep 0.5; echo two; echo >edited"


def in_shell(site, line, **options):
    return site.run(f'set -o pipefail; "$@" {line}', "-", *TURNOUT, program=["bash", "-c"], **options)


def test_a_folder_that_is_gone_ends_the_run_and_benches_nobody(ready):
    folder = ready.root / "work-tree"
    folder.mkdir()
    ready.install_failing("claude", QUOTA, before=f"rm -r {folder}")
    result = ready.json("run", "developer", "hello", "--config", ready.config, cwd=folder, code=1)
    assert f"cannot enter its folder {folder}" in result["error"]
    assert ready.json("route", "developer")["adapter"] == "codex"


def test_the_job_outlives_the_reader_of_its_raw_stream(ready):
    ready.install("claude", script=EDITS_LATE)
    assert in_shell(ready, "run developer hello --raw | head -1").stdout == "one\n"
    assert (ready.project / "edited").exists()
    assert [each["details"]["class"] for each in ready.records("routing.attempt_outcome")] == ["ok"]


@pytest.mark.parametrize("streams", ["2>/dev/full", "2>&-", ">&-", "--raw >&-", "<&-"])
def test_a_job_succeeds_with_a_closed_or_full_stream(ready, streams):
    if "/dev/full" in streams and not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    assert in_shell(ready, f"run developer hello {streams}").stdout in ("done\n", "")
    ready.run("audit", "verify")


def test_a_cli_that_was_asked_for_events_and_printed_nothing_has_not_succeeded(ready):
    ready.install("claude", script="exit 0")
    assert [each["class"] for each in ready.json("run", "developer", "hello")["attempts"]] == ["launch_failed", "ok"]


def test_files_changed_before_a_deadline_are_named(ready):
    ready.install("claude", script="echo >new.py; sleep 600")
    assert ready.json("run", "developer", "hello", "--timeout", "3s", code=124)["changed_files"] == ["new.py"]
