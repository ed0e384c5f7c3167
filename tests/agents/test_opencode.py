"""Which opencode is installed, and which keys it gets. What the real one then does is in real_agents/."""

import json

import pytest

from support.site import policy
from support.streams import recording

MODEL = "opencode/anthropic/claude-sonnet-4-6"
REJECTION = '~effect/cli/CliError/InvalidValue: Invalid value for flag --log-level: "ERROR". Expected: "all" | "error"'


def install(site, before=""):
    (site.root / "events").write_text(recording("opencode-ok"))
    site.install("opencode", script=f'{before}\ncat "{site.root}/events"')


def arguments(site):
    return (site.root / "opencode.args").read_text().split()


def test_its_package_tells_its_version_and_an_upgrade_counts_at_once(site):
    site.write_policy(policy({"developer": [MODEL]}))
    install(site)
    for name, version in (("opencode-ai", "1.19.5"), ("@opencode/cli", "2.2.5"), ("my-own-tools", "3.0.0")):
        (site.root / "package.json").write_text(json.dumps({"name": name, "version": version}))
        site.run("run", "developer", "hello")
        assert ("--standalone" in arguments(site)) == (name == "@opencode/cli")
    assert site.launches() == ["opencode"] * 3


def test_behind_a_wrapper_version_two_is_started_again_within_the_same_attempt(site):
    site.write_policy(policy({"developer": [MODEL]}, roles={"developer": {"effort": "low"}}))
    install(site, f"""case "$*" in *ERROR*) echo '{REJECTION}' >&2; exit 1;; esac""")
    assert [each["class"] for each in site.json("run", "developer", "hello")["attempts"]] == ["ok"]
    assert arguments(site)[-2:] == ["-m", "anthropic/claude-sonnet-4-6#low"]


def test_an_agent_that_has_worked_is_not_started_again_for_those_words(site):
    site.write_policy(policy({"developer": [MODEL]}))
    install(site, f"echo '{REJECTION}' >&2")
    site.run("run", "developer", "hello")
    assert site.launches() == ["opencode"]


@pytest.mark.parametrize(
    ("model", "own"),
    [("google/gemini-3", "GEMINI_API_KEY"), ("zai-coding-plan/glm-5", "ZHIPU_API_KEY"), ("acme/one", "OPENAI_API_KEY")],
)
def test_it_gets_the_key_of_its_own_vendor_and_no_other_elements(site, model, own):
    others = ["opencode/openai/gpt-5", "gemini/gemini-3", "kilo/zai/glm-5"]
    site.write_policy(policy({"developer": [f"opencode/{model}", *others]}))
    providers = {"acme": {"options": {"apiKey": "{env:OPENAI_API_KEY}"}}}
    (site.project / "opencode.json").write_text(json.dumps({"provider": providers}))
    names = ["GEMINI_API_KEY", "ZHIPU_API_KEY", "OPENAI_API_KEY"]
    install(site, f'echo {" ".join(f"${{{name}:+{name}}}" for name in names)} >"{site.root}/seen"')
    site.run("run", "developer", "hello", env=dict.fromkeys(names, "a-fake-key"))
    assert (site.root / "seen").read_text().split() == [own]


@pytest.mark.parametrize(("said", "expected"), [("turnout-plugin: version two", "ok"), ("", "task_failed")])
def test_only_version_two_may_exit_without_ending_its_last_step(site, said, expected):
    site.write_policy(policy({"developer": [MODEL]}))
    install(site, f"echo '{said}' >&2")
    (site.root / "events").write_text("".join(recording("opencode-ok").splitlines(keepends=True)[:-1]))
    assert site.json("run", "developer", "hello", code=None)["attempts"][0]["class"] == expected
