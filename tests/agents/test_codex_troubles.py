"""Failures of Codex that are one job's own, and the keys that are Codex's."""

import pytest

from support.site import policy
from support.streams import THREAD, classes, echoes, item, replay, stream

LOCKED = "Error: failed to initialize sqlite state runtime: error returned from database: (code: 5) database is locked"
NOT_FOUND = 'unexpected status 404 Not Found: {"detail":"Not Found"}, url: http://127.0.0.1/v1/responses'
NO_MODEL = "unexpected status 404 Not Found: The model `gpt-5.2` does not exist"
WORKS = item("command_execution", command="ls", exit_code=0)


def retries(message):
    return {"type": "error", "message": f"Reconnecting... 1/5 ({message})"}


def fails(message):
    return {"type": "turn.failed", "error": {"message": message}}


@pytest.mark.parametrize(
    ("stdout", "stderr", "is_benched"),
    [
        ("", LOCKED, False),
        ("", "Error: Model provider `zz` not found", True),
        (stream(THREAD, WORKS, fails(f"Error running remote compact task: {NOT_FOUND}")), "", False),
        (stream(THREAD, WORKS, retries(NOT_FOUND)), "", False),
        (stream(THREAD, WORKS, retries(NO_MODEL)), "", True),
        (stream(THREAD, retries(NOT_FOUND)), "", True),
        (stream(THREAD, WORKS, fails("Error running remote compact task: You've hit your usage limit.")), "", True),
    ],
    ids=["database", "provider", "compaction", "compaction retried", "model", "address", "limit in compaction"],
)
def test_the_job_moves_on_and_codex_is_benched_only_if_others_would_fail_too(site, stdout, stderr, is_benched):
    site.write_policy(policy({"developer": ["codex/gpt-5.2", "claude/opus"]}))
    site.install("claude")
    replay(site, "codex", 1, stdout, stderr)
    assert classes(site.json("run", "developer", "hello"))[1:] == ["ok"]
    assert site.json("route", "developer")["adapter"] == ("claude" if is_benched else "codex")


def test_a_resume_under_another_model_is_no_change_of_model(site):
    site.write_policy(policy({"developer": ["codex/gpt-5.2"]}))
    notices = ["This session was recorded with model `gpt-5.1` but is resuming with `gpt-5.2`."]
    notices += ["model rerouted: gpt-5.2 -> gpt-5.1 (HighRiskCyberActivity)"]
    told = []
    for notice in notices:
        ending = [item("error", message=notice), item("agent_message", text="Done"), {"type": "turn.completed"}]
        site.install("codex", script=echoes(THREAD, *ending))
        told.append("gpt-5.1" in site.run("run", "developer", "hello").stderr)
    assert told == [False, True]


@pytest.mark.parametrize(
    ("settings", "own"),
    [
        ("", {"OPENAI_API_KEY"}),
        (
            'model_provider = "gate"\n'
            'model_providers.gate = {env_key = "GATE_KEY", env_http_headers = {X = "GATE_PASS"}}',
            {"GATE_KEY", "GATE_PASS"},
        ),
    ],
)
def test_another_agent_gets_none_of_the_variables_with_codexs_key(site, settings, own):
    site.write_policy(policy())
    (site.home / ".codex").mkdir()
    (site.home / ".codex/config.toml").write_text(settings)
    names = {"CODEX_API_KEY", "CODEX_ACCESS_TOKEN", "OPENAI_API_KEY", "GATE_KEY", "GATE_PASS"}
    site.install("claude", "codex", script=f"echo {' '.join(f'${name}' for name in names)} >../seen; echo done")
    site.run("run", "developer", "hello", env={name: name for name in names})
    assert names - set((site.root / "seen").read_text().split()) == {"CODEX_API_KEY", "CODEX_ACCESS_TOKEN", *own}
