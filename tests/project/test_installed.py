"""As users get it: built from what is committed, and used far from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.site import REPOSITORY

pytestmark = pytest.mark.install

# Taken before a test empties it: pip needs this machine's index settings.
MACHINE = dict(os.environ)


def build_tool(*argv):
    subprocess.run(argv, env=MACHINE, check=True)


def files_in(folder, under=""):
    files = (each for each in folder.rglob("*") if each.is_file() and "__pycache__" not in each.parts)
    return {Path(under, each.relative_to(folder)) for each in files}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_compiles_routes_and_drills(site, tmp_path, source):
    requirement = f"git+{REPOSITORY.as_uri()}"
    if source == "wheel":
        build_tool("git", "clone", "--quiet", REPOSITORY, tmp_path / "clone")
        build_tool(sys.executable, "-m", "build", "--outdir", tmp_path, tmp_path / "clone")  # by way of the sdist
        (requirement,) = tmp_path.glob("*.whl")
    build_tool(sys.executable, "-m", "venv", tmp_path / "venv")
    build_tool(tmp_path / "venv/bin/pip", "install", "--quiet", requirement)
    site.install("claude", "codex")
    (installed,) = tmp_path.glob("venv/lib/*/site-packages/turnout")
    assert files_in(installed) - files_in(REPOSITORY / "schema", "schema") == files_in(REPOSITORY / "compiler/turnout")
    for command in (
        "init",
        "compile",
        "route developer",
        "run developer hello",
        "doctor --format html",
        "audit verify",
    ):
        assert site.run(*command.split(), program=[tmp_path / "venv/bin/turnout"]).stdout
    stand_in = site.run(
        "-p", "hello", program=[tmp_path / "venv/bin/turnout-claude"], env={"TURNOUT_CHAIN": "claude/m"}
    )
    assert stand_in.stdout == "done\n"
