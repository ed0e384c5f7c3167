"""The prompt that runs is the prompt that was given."""

import subprocess

import pytest

from support.site import TURNOUT
from turnout import ConfigError

DIFF = "--- a/naïve.py\n+++ b/naïve.py\n"


def test_an_argument_and_stdin_are_joined(ready):
    ready.run("run", "developer", "Review this", stdin=DIFF)
    assert ready.prompt_of("claude") == f"Review this\n\n{DIFF}"


@pytest.mark.parametrize("stdin", ["", "\n"])
def test_an_empty_stdin_adds_nothing(ready, stdin):
    assert "stdin" not in ready.run("run", "developer", "Review this", stdin=stdin).stderr
    assert ready.prompt_of("claude") == "Review this"


@pytest.mark.parametrize("redirection", ["<&-", "0>/dev/null"])
def test_a_stdin_that_cannot_be_read_adds_nothing(ready, redirection):
    ready.run("run", "developer", "Review this", program=["sh", "-c", f'exec "$@" {redirection}', "sh", *TURNOUT])
    assert ready.prompt_of("claude") == "Review this"


def test_a_silent_stdin_is_given_up_on_unless_it_has_begun_or_a_dash_says_to_wait(ready):
    def start(*arguments):
        return ready.start("run", "developer", *arguments, stdin=subprocess.PIPE)

    with start("Waits", "-") as waits, start("Has begun") as has_begun:
        print("The start", file=has_begun.stdin, flush=True)
        for _ in range(2):  # by the second, the others have surely waited for longer than the limit
            with start("Goes on") as goes_on:
                assert (goes_on.wait(60), ready.prompt_of("claude")) == (0, "Goes on")
                assert "nothing came on stdin" in goes_on.stderr.read()
        waits.communicate("Late")
        assert ready.prompt_of("claude") == "Waits\n\nLate"
        has_begun.communicate("The end")
        assert ready.prompt_of("claude") == "Has begun\n\nThe start\nThe end"


def test_a_prompt_without_its_quotes_is_refused(ready):
    assert "quotes" in ready.run("run", "developer", "Review", "this", code=2).stderr


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [("cp1252", "line 2 has the byte 0xE9"), ("utf-16", "is UTF-16"), ("utf-16-le", "is UTF-16")],
)
@pytest.mark.parametrize("argument", [[], ["Read this"]])
def test_a_prompt_in_another_encoding_is_refused_with_the_cause(ready, encoding, cause, argument):
    (file := ready.root / "prompt.txt").write_bytes("Rename\ncafé".encode(encoding))
    with file.open() as stdin:
        process = ready.start("run", "developer", *argument, stdin=stdin)
    assert (cause in process.communicate()[1], process.returncode, ready.launches()) == (True, 2, [])


def test_so_is_such_an_argument_in_the_command_and_the_library(ready):
    text = "café".encode("cp1252").decode(errors="surrogateescape")
    for arguments in ([text], ["Go", "--instructions", text]):
        assert "not UTF-8" in ready.run("run", "developer", *arguments, code=2).stderr
    with pytest.raises(ConfigError, match="not UTF-8"):
        ready.router().run("developer", text)


def test_utf8_arrives_whole_in_any_locale(ready):
    env = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    ready.run("run", "developer", "Rename café", stdin="\ufeff日本語", env=env)
    assert ready.prompt_of("claude") == "Rename café\n\n日本語"
