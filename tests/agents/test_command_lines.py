"""The exact command line and environment of each built-in CLI, as the program receives them."""

import re

import pytest

from support.site import policy
from turnout.agents.cli import Call

COMMAND_LINES = {
    "claude": "-p --model M --permission-mode acceptEdits --output-format stream-json --verbose"
    " --include-partial-messages",
    "codex": "exec -m M --sandbox workspace-write --skip-git-repo-check --json",
    "gemini": "-m M --approval-mode auto_edit --skip-trust -o stream-json",
    "qwen": "-m M --approval-mode auto-edit -o stream-json --include-partial-messages",
    "opencode": "run -m M --title turnout --format json --print-logs --log-level ERROR",
    "kilo": "run -m M --title turnout --format json --print-logs --log-level ERROR",
    "pi": "-p --model M --mode json",
}
VARIABLES = {"claude": {"CLAUDE_CODE_NO_MODEL_FALLBACK": "1", "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1"}}
VARIABLES["kilo"] = {"KILO_NO_DAEMON": "1", "KILO_SNAPSHOT_TURN_TIMEOUT_MS": "15000"}
POLICIES = {"gemini": " --policy SCRATCH/policy.toml --policy HOME/.gemini/policies"}
SET_FOR_EVERY_AGENT = {"PWD", "TURNOUT_ATTEMPT", "TURNOUT_LAUNCH"}


def launched(site, cli, content=None, env=None, **adapter):
    """The arguments, and what the environment has beyond the site's own."""
    site.write_policy(content or policy({"developer": [f"{cli}/M"]}, adapters={cli: {"output": cli, **adapter}}))
    site.install(cli, script=f'/usr/bin/env >"{site.root}/env"; echo done')
    site.run("run", "developer", "hello", env=env)
    environ = dict(line.split("=", 1) for line in (site.root / "env").read_text().splitlines())
    shells_own = {"_", "SHLVL", "OLDPWD"}
    added = {name: environ[name] for name in environ.keys() - site.env.keys() - SET_FOR_EVERY_AGENT - shells_own}
    arguments = re.sub(r"/tmp/turnout-\w+", "SCRATCH", (site.root / f"{cli}.args").read_text().strip())
    arguments = arguments.replace(str(site.home), "HOME")
    assert arguments.endswith(POLICIES.get(cli, ""))
    return arguments.removesuffix(POLICIES.get(cli, "")), added


@pytest.mark.parametrize("cli", COMMAND_LINES)
def test_the_built_in_command_line(site, cli):
    assert launched(site, cli) == (COMMAND_LINES[cli], VARIABLES.get(cli, {}))


@pytest.mark.parametrize("cli", COMMAND_LINES)
def test_with_no_model_its_flag_is_left_out(site, cli):
    expected = COMMAND_LINES[cli].replace("--model M ", "").replace("-m M ", "")
    assert launched(site, cli, {"role_model_policy": {"developer": {"cli": cli}}})[0] == expected


def test_args_add_to_the_command_line_unless_they_place_the_model(site):
    assert launched(site, "codex", args=["--add-dir", "x"])[0] == COMMAND_LINES["codex"] + " --add-dir x"
    assert launched(site, "codex", args=["exec", "--model={model}"])[0] == "exec --model=M"


@pytest.mark.parametrize(
    ("cli", "args", "dropped"),
    [
        ("claude", "--permission-mode plan", "--permission-mode acceptEdits"),
        ("codex", "--sandbox read-only", "--sandbox workspace-write"),
        ("codex", "-sread-only", "--sandbox workspace-write"),
        ("codex", "-c sandbox_mode=read-only", "--sandbox workspace-write"),
        ("codex", "--approve-for-me", "--sandbox workspace-write"),
        ("codex", "--json", "--json"),
        ("codex", "-c model_reasoning_effort=low", ""),
        ("gemini", "--approval-mode=yolo", "--approval-mode auto_edit"),
        ("gemini", "-y", "--approval-mode auto_edit"),
        ("qwen", "-o json", "-o stream-json --include-partial-messages"),
        ("qwen", "--output-format stream-json", "-o stream-json"),
        ("opencode", "--title nightly", "--title turnout"),
    ],
)
def test_the_users_flag_wins(site, cli, args, dropped):
    expected = f"{COMMAND_LINES[cli].replace(dropped, '')} {args}"
    assert launched(site, cli, args=args.split())[0].split() == expected.split()


def test_a_flag_also_wins_over_that_of_the_adapter_it_extends(site):
    adapters = {"codex": {"args": ["-s", "read-only"]}, "own": {"extends": "codex", "args": ["--sandbox=x"]}}
    arguments = launched(site, "codex", policy({"developer": ["own/M"]}, adapters=adapters))[0]
    assert arguments == "exec -m M --skip-git-repo-check --json --sandbox=x"


def test_null_unsets_a_variable_and_a_nested_claude_is_not_told_so(site):
    site.env |= {"CLAUDECODE": "1", "ANTHROPIC_API_KEY": "a-key"}
    launched(
        site, "claude", policy({"developer": ["claude/M"]}, adapters={"claude": {"env": {"ANTHROPIC_API_KEY": None}}})
    )
    assert not re.search("^(CLAUDECODE|ANTHROPIC_API_KEY)=", (site.root / "env").read_text(), re.M)
    launched(site, "claude", policy({"developer": ["claude/M"]}, adapters={"claude": {"env": {"CLAUDECODE": "2"}}}))
    assert len(re.findall("^(CLAUDECODE=2|ANTHROPIC_API_KEY=a-key)$", (site.root / "env").read_text(), re.M)) == 2


def test_a_leading_tilde_in_env_is_the_home_folder(site):
    env = {"FOLDER": "~/second", "PATTERN": "a~/b", "SIGN": "~x"}
    site.write_policy(policy({"developer": ["own/M"]}, adapters={"own": {"args": [], "env": env}}))
    site.install("own", script='echo "$FOLDER $PATTERN $SIGN"')
    assert site.run("run", "developer", "Go.").stdout == f"{site.home}/second a~/b ~x\n"


def test_a_flags_values_keep_their_order_in_either_spelling():
    call = Call("M", ["--provider=a", "--other", "x", "--provider", "b"], {}, None)
    assert call.values("--provider") == ["a", "b"]
