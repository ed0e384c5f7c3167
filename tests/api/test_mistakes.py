"""What a Python caller easily gets wrong."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from turnout import ConfigError


@pytest.mark.parametrize("given", [{"wait": "2h"}, {"timeout": timedelta(minutes=10)}, {"prompt": Path("task.md")}])
def test_a_wrong_type_is_refused_before_anything_starts(ready, given):
    with pytest.raises(ConfigError, match=r"seconds|text"):
        ready.router().run(**{"role": "developer", "prompt": "Go."} | given)
    assert (ready.launches(), ready.router().jobs()["jobs"]) == ([], [])


def test_a_prompt_that_was_cut_inside_an_emoji_still_runs(ready):
    assert ready.router().run("developer", json.loads('"Fix \\ud83d\\ude00 and \\ud83d"')).ok
    assert ready.prompt_of("claude") == "Fix \N{GRINNING FACE} and \N{REPLACEMENT CHARACTER}"
