"""A declared adapter takes its prompt on stdin, from a file or as an argument."""

import json
import sys
from pathlib import Path

import pytest

from support.site import TURNOUT, policy, until

PROMPT = 'Say "é" `id` $(id) {model} {prompt}\nthen stop.'
ECHO = """
import json, os, sys
files = {each: [open(each).read(), os.stat(os.path.dirname(each)).st_mode] for each in sys.argv if os.path.isfile(each)}
print(json.dumps({"args": sys.argv[1:], "stdin": sys.stdin.read(), "files": files}))
"""


def run(site, prompt, args, /, **adapter):
    acme = {"binary": sys.executable, "args": ["-c", ECHO, "{model}", *args], **adapter}
    site.write_policy(policy({"developer": ["acme/m", "spare/m"]}, adapters={"acme": acme, "spare": {"args": []}}))
    site.install("spare")
    return site.json("run", "developer", stdin=prompt)


@pytest.mark.parametrize(
    ("prompt", "args", "expected"),
    [
        (PROMPT, ["-p", "{prompt}", "-q"], ["-p", PROMPT, "-q"]),
        (PROMPT, ["--message={prompt}"], [f"--message={PROMPT}"]),
        (PROMPT, ["-p"], ["-p", PROMPT]),
        ("--yolo", [], [" --yolo"]),
    ],
)
def test_as_an_argument(site, prompt, args, expected):
    seen = json.loads(run(site, prompt, args, prompt="argument")["answer"])
    assert (seen["args"], seen["stdin"]) == (["m", *expected], "")


def test_from_a_private_file_that_is_then_removed(site):
    seen = json.loads(run(site, PROMPT, ["--file", "{prompt}"], prompt="file")["answer"])
    ((path, (content, folder_mode)),) = seen["files"].items()
    assert (content, folder_mode & 0o777, seen["stdin"]) == (PROMPT, 0o700, "")
    assert not Path(path).exists()


@pytest.mark.parametrize(
    ("prompt", "adapters"), [("x" * 120_000, "a"), ("x" * 140_000, "as"), ("a\0b", "as")], ids=range(3)
)
def test_a_prompt_that_fits_no_argument_goes_on_and_benches_nobody(site, prompt, adapters):
    attempts = run(site, prompt, [], prompt="argument")["attempts"]
    assert "".join(each["adapter"][0] for each in attempts) == adapters
    assert site.json("status")["cooldowns"] == []


def test_the_placeholder_is_plain_text_unless_asked_for(site):
    seen = json.loads(run(site, PROMPT, ["{prompt}"])["answer"])
    assert (seen["args"], seen["stdin"]) == (["m", "{prompt}"], PROMPT)
    assert "prompt: argument" in "".join(vars(site.run("validate", "--strict"))[each] for each in ("stdout", "stderr"))


@pytest.mark.parametrize(
    "host", [TURNOUT, [sys.executable, "-c", "import turnout as t; t.Router.from_config().run('developer', 'Go.')"]]
)
def test_the_file_does_not_outlive_a_killed_turnout(site, host):
    site.write_policy(policy({"developer": ["acme/m"]}, adapters={"acme": {"args": [], "prompt": "file"}}))
    site.install("acme", script='echo "$1" >path; echo started; sleep 100')
    with site.start("run", "developer", "Go.", program=host) as job:
        path = Path(until(lambda: (told := site.project / "path").exists() and told.read_text().strip()))
        until(lambda: site.router().jobs()["jobs"][0]["attempts"])
        assert path.read_text() == "Go."
        job.kill()
    until(lambda: not path.parent.exists())
