"""A policy of the first release may have an adapter of its own under the name of a CLI that was built in later."""

import pytest

from support.site import policy
from turnout.agents import registry

LATER = [name for name in registry.NAMES if name not in registry.ORIGINAL]
OWN = {
    "a whole command line": lambda name: {name: {"args": ["-p", "--model", "{model}"]}},
    "no model": lambda name: {name: {"args": ["--quiet"]}},
    "another program": lambda name: {name: {"binary": "wrapper"}},
    "another CLI's events": lambda name: {name: {"extends": "opencode", "binary": name}},
    "by way of another name": lambda name: {"mine": {"extends": name, "args": ["-m", "{model}"]}},
}
ANSWERS = {  # as the first release gave them
    "a whole command line": "{name} got -p --model vendor/model",
    "no model": "{name} got --quiet",
    "another program": "wrapper got ",
    "another CLI's events": "{name} got run -m vendor/model",
    "by way of another name": "{name} got -m vendor/model",
}


def answer(site, adapters):
    site.write_policy(policy({"developer": [f"{next(iter(adapters))}/vendor/model"]}, adapters=adapters))
    site.install(*LATER, "wrapper", script='echo "${0##*/} got $*"')
    return site.json("run", "developer", "Go.")["answer"]


@pytest.mark.parametrize("kind", OWN)
@pytest.mark.parametrize("name", LATER)
def test_it_means_what_it_meant(site, name, kind):
    adapters = OWN[kind](name)
    assert answer(site, adapters).partition(" --title")[0] == ANSWERS[kind].format(name=name)
    checked = site.run("validate")
    assert (f"add `output: {name}`" in checked.stdout + checked.stderr) == (kind != "another CLI's events")


@pytest.mark.parametrize(("kind", "is_told"), [("no model", True), ("a whole command line", False)])
def test_a_run_says_when_its_args_look_like_an_addition(site, kind, is_told):
    answer(site, OWN[kind](LATER[0]))
    assert (f"set `output: {LATER[0]}`" in site.run("run", "developer", "Go.").stderr) == is_told


@pytest.mark.parametrize("name", LATER)
def test_naming_it_as_the_output_builds_on_the_built_in_one(site, name):
    built_in = " ".join(registry.get(name).args).replace("{model}", "vendor/model")
    assert f"{built_in} --extra" in answer(site, {name: {"output": name, "args": ["--extra"]}})
    assert built_in in answer(site, {"second": {"extends": name, "env": {"ACCOUNT": "two"}}})


def test_the_error_for_a_roles_permissions_names_the_fix(site):
    name, roles = LATER[0], {"developer": {"permissions": "read"}}
    site.write_policy(policy({"developer": [f"{name}/m"]}, adapters=OWN["no model"](name), roles=roles))
    assert f"add `output: {name}`" in site.run("validate", code=2).stderr
