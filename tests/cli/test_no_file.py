"""A chain on the command line, with or without a policy file, and a role that is left out."""

import shlex

import pytest
import yaml

from support.site import QUOTA, element, policy

CHAIN = ["--chain", "claude/opus,codex/gpt-5.5"]


@pytest.fixture
def bare(site):
    site.install("claude", "codex")
    return site


def last_role(site):
    return site.json("jobs")["jobs"][0]["role"]


def test_a_job_with_no_file_fails_over_and_every_command_finds_it_from_anywhere_in_the_checkout(bare):
    bare.git("init", "-q")
    (inner := bare.project / "src").mkdir()
    bare.install_failing("claude", QUOTA)
    done = bare.json("run", *CHAIN, "Fix the test", cwd=inner)
    assert (done["ok"], bare.launches()) == (True, ["claude", "codex"])
    assert bare.prompt_of("claude") == "Fix the test"
    for folder in (inner, bare.project):
        assert [each["id"] for each in bare.json("jobs", cwd=folder)["jobs"]] == [done["job_id"]]
        assert "Fix the test" in bare.run("show", done["job_id"], cwd=folder).stdout
        assert bare.json("audit", "verify", cwd=folder)["receipts"] == 2
        health = bare.json("status", cwd=folder)["elements"]
        assert [(each["adapter"], each["cause"]) for each in health] == [("claude", "quota_exhausted"), ("codex", None)]
    bare.run("resume", done["job_id"], "Now add tests")
    assert "Now add tests" in bare.prompt_of("codex")
    assert bare.json("release", "claude")["ended"]
    assert len(bare.json("doctor")["elements"]) == 2
    bare.run("audit", "verify")
    assert bare.git("status", "--porcelain", "-uall").stdout == ""
    bare.run("init", *CHAIN)
    bare.run("run", "developer", "Go on", cwd=inner)  # the first job's log hides no policy
    assert len(bare.json("jobs")["jobs"]) == 2


def test_the_flag_wins_over_the_variable_and_either_over_the_policy(ready):
    env = {"TURNOUT_CHAIN": " codex / a "}
    assert ready.json("run", "Do it", env=env)["attempts"][0]["model"] == "a"
    assert ready.json("run", "Do it", "--chain", "codex/b", env=env)["attempts"][0]["model"] == "b"
    assert ready.json("run", "Do it", env={"TURNOUT_CHAIN": " "})["attempts"][0]["model"] == "opus"
    ready.run("audit", "verify")


@pytest.mark.parametrize(
    ("chain", "said"),
    [
        ("claude", "not ADAPTER/MODEL"),
        ("", "0 elements"),
        *((f"claude/a{each}codex/b", "not ADAPTER/MODEL") for each in (" ", ";", "|", "->")),
        ("claude/a,claude/a", "twice"),
        ("claude/a,codx/b", 'Did you mean "codex"'),
    ],
)
@pytest.mark.parametrize("command", [["run", "Do it"], ["init"]])
def test_a_bad_chain_starts_and_writes_nothing(bare, command, chain, said):
    assert said in bare.run(*command, "--chain", chain, code=2).stderr
    assert (bare.launches(), list(bare.project.iterdir())) == ([], [])


@pytest.mark.parametrize("config", ["gone.yaml", "."])
def test_a_policy_that_was_named_is_not_done_without(bare, config):
    bare.run("run", *CHAIN, "Do it", "--config", config, code=2)
    assert bare.launches() == []


def test_the_roles_floor_holds_for_a_given_chain_and_for_its_resume(bare):
    def write(floor):
        chain = [element("claude/opus", "expert"), element("codex/good", "advanced")][: 1 + (floor != "expert")]
        roles = {"dev": {"conformance_floor": floor, "chain": chain}}
        bare.write_policy({"provider_availability": {"roles": roles}})

    write("advanced")
    assert 'below the floor "advanced"' in bare.run("run", "--chain", "codex/tiny", "Do it", code=2).stderr
    job = bare.json("run", "--chain", "codex/good", "Do it")["job_id"]
    write("expert")
    assert 'below the floor "expert"' in bare.run("resume", job, "And more", code=2).stderr
    assert bare.launches() == ["codex"]


def test_the_roles_settings_hold_for_a_given_chain(bare):
    settings = {"roles": {"reviewer": {"permissions": "read"}}, "adapters": {"mine": {"args": []}}}
    bare.write_policy(policy({"reviewer": ["claude/opus"]}, **settings))
    bare.install("mine")
    assert 'For role "reviewer", mine' in bare.run("run", "--chain", "mine/m", "Look at it", code=2).stderr
    assert "Unknown role" in bare.run("run", "--chain", "codex/m", "critic", "Look at it", code=2).stderr
    assert bare.launches() == []
    bare.run("run", "--chain", "codex/m", "Look at it")
    assert "read" in (bare.root / "codex.args").read_text()


def test_a_task_that_goes_on_takes_the_chain_that_is_given_now(bare):
    bare.install_failing("claude", QUOTA)
    first = bare.json("run", "--chain", "claude/opus", "Do it", "--task-id", "t", code=75)
    second = bare.json("run", "--chain", "codex/m", "Do it", "--task-id", "t", "--resume")
    assert (second["job_id"], bare.launches()) == (first["job_id"], ["claude", "codex"])


@pytest.mark.parametrize(
    ("roles", "arguments", "role", "prompt"),
    [
        (["dev"], ["Fix it"], "dev", "Fix it\n\npiped"),
        (["dev"], ["Fix it", "-"], "dev", "Fix it\n\npiped"),
        (["dev"], ["--", "- one\n- two"], "dev", "- one\n- two\n\npiped"),
        (["dev"], [], "dev", "piped"),
        (["dev"], ["-"], "dev", "piped"),
        (["dev", "default"], ["Fix it"], "default", "Fix it\n\npiped"),
        (["dev", "default"], ["dev"], "dev", "piped"),
        (["dev", "default"], ["other", "-"], "other", "piped"),
        (["dev", "default"], ["any one", "Fix it"], "any one", "Fix it\n\npiped"),
        (["the code review", "default"], ["the code review", "Fix"], "the code review", "Fix\n\npiped"),
        (["code review", "default"], ["code review"], "code review", "piped"),
    ],
)
def test_which_argument_is_the_role(bare, roles, arguments, role, prompt):
    bare.write_policy(policy({name: ["claude/opus"] for name in roles}))
    bare.run("run", *arguments, stdin="piped")
    assert (last_role(bare), bare.prompt_of("claude")) == (role, prompt)


@pytest.mark.parametrize(
    "arguments",
    [
        ["Review the merger, and change nothing", "parser.py"],
        ["Review the merger", "and then tell me what you have found"],
        ["Review it", "dev"],
        ["--chain", "claude/opus,", "codex/gpt-5.5", "Fix it"],
    ],
)
def test_a_part_of_the_prompt_or_the_chain_is_not_taken_for_a_role(bare, arguments):
    bare.write_policy(policy({"dev": ["claude/opus"], "default": ["claude/opus"]}))
    assert "would be taken for the role" in bare.run("run", *arguments, code=2).stderr
    assert (bare.launches(), bare.receipts()) == ([], [])


@pytest.mark.parametrize("arguments", [["reviewer"], [], ["--permissions", "read", "reviewer"]])
def test_a_role_that_no_file_defines_is_said_to_have_no_settings(bare, arguments):
    assert ("may edit files" in bare.run("run", *CHAIN, *arguments, "Look at it").stderr) == (arguments == ["reviewer"])


@pytest.mark.parametrize("chain", [[], CHAIN])
def test_one_of_several_roles_is_never_guessed(bare, chain):
    bare.write_policy(policy({"dev": ["claude/opus"], "critic": ["codex/m"]}))
    assert 'It has "critic", "dev"' in bare.run("run", *chain, "Fix it", code=2).stderr


def test_a_lone_word_is_said_to_be_the_role(bare):
    assert '"Hello" was taken for the role' in bare.run("run", *CHAIN, "Hello", code=2).stderr
    bare.run("run", *CHAIN, "default", "Hello")
    assert bare.prompt_of("claude") == "Hello"


def test_with_no_chain_and_no_file_the_error_has_a_line_that_works(bare):
    (bare.home / ".codex").mkdir()
    (bare.home / ".codex/config.toml").write_text('model = "mine"')
    said = bare.run("run", "Fix Ann's test", code=2).stderr
    assert bare.launches() == []
    line = shlex.split(next(each for each in said.splitlines() if "turnout run" in each))
    assert line[1:] == ["run", "--chain", "claude/opus,codex/mine", "Fix Ann's test"]
    bare.run(*line[1:])
    assert bare.prompt_of("claude") == "Fix Ann's test"


def test_with_no_cli_the_error_says_how_to_get_one(site):
    assert "npm install -g" in site.run("run", "Fix it", code=2).stderr
    assert "no policy file" in site.run("status", code=2).stderr


def test_init_keeps_the_chain_and_asks_no_cli(bare):
    chain = ["codex/gpt-5.5", "claude/sonnet[1m]", "claude/haiku", "opencode/acme/m:7"]
    assert "opencode is not on PATH" in bare.run("init", "--chain", ",".join(chain)).stderr
    assert bare.launches() == []
    for role in yaml.safe_load(bare.config.read_text())["provider_availability"]["roles"].values():
        assert [f"{each['adapter']}/{each['model']}" for each in role["chain"]] == chain
    assert bare.json("run", "Fix it")["attempts"][0]["model"] == "gpt-5.5"


@pytest.mark.parametrize(
    ("chain", "form"),
    [
        ("[claude/opus]", "{adapter: claude, model: opus}"),
        ("[claude]", "{adapter: claude, model: MODEL}"),
        ("claude/opus,pi/acme/m", "chain: [{adapter: claude, model: opus}, {adapter: pi, model: acme/m}]"),
    ],
)
def test_the_short_form_in_a_policy_is_answered_with_the_right_one(site, chain, form):
    site.write_policy(f"provider_availability:\n  roles:\n    dev:\n      chain: {chain}\n")
    said = site.run("validate", code=2).stderr
    assert said.startswith("bernstein.yaml:4: ")
    assert said.endswith(f"In a policy, write {form}\n")
