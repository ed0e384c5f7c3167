"""Secrets stay where they were: out of the next vendor's prompt, out of the record, and away from other agents."""

import json
import shutil

import pytest

from support.site import QUOTA, policy
from support.streams import INIT, OUT_OF_CREDIT, calls, ran, replay, returns, stream

ENV = shutil.which("env")
DOTENV = """\
# The shop's settings
DB_PW=tr0ub4dor&3
export PAYMENTS = "live 9f8e\\"7d6c5b4a"  # from the dashboard
SIGNING='c29tZS1zaWduaW5nLXZhbHVl'
ADMIN_PASS=swordfish
DOOR=opensesame
CERTIFICATE="first-line-of-the-key-AAAA
second-line-of-the-key-BBBB"
this line is no assignment
POSTGRES_PASSWORD=postgres
NODE_ENV=production
PORT=8080
API_URL=http://localhost:8080/api
FEATURES=search
SERVICE=OrderService
# OLD_PW=Old9Secr3t
TWICE=First9Value
TWICE=Second9Value
DB=Server=x;Uid=sa;Pwd=Zx81kkq0P;
PIN=483920
BROKEN="no end
NEXT_PW=Kq83jdLw0
LAST="x"
"""
SECRETS = ["tr0ub4dor", "7d6c5b4a", "c29tZS1z", "swordfish", "opensesame", "key-AAAA", "key-BBBB", "PASSWORD=postgres"]
SECRETS += ["Old9Secr3t", "First9Value", "Second9Value", "Zx81kkq0P", "PIN=483920", "Kq83jdLw0"]


def handed_over(site, *events, **options):
    """All that the fallback and the readers of the record are told."""
    replay(site, "claude", 1, stream(INIT, *events, OUT_OF_CREDIT))
    done = site.run("run", "developer", "The task", "--task-id", "T", **options)
    return site.prompt_of("codex") + done.stderr + site.run("show", "T", "--json").stdout


@pytest.mark.parametrize("name", [".env", ".env.local", "services/api/.env", "deploy/prod.env"])
@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_what_a_dotenv_file_holds_reaches_neither_the_fallback_nor_the_record(ready, name, start, line_end):
    text = start + DOTENV.replace("\n", line_end)
    (ready.project / name).parent.mkdir(parents=True, exist_ok=True)
    (ready.project / name).write_bytes(text.encode())
    told = handed_over(ready, *ran("grep -r . .", text), *ran("./login tr0ub4dor&3", "The password is swordfish."))
    assert [each for each in SECRETS if each in told or each.encode() in ready.stored_bytes()] == []
    assert all(each in told for each in ("DB_PW=", "NODE_ENV=production", "PORT=8080", "http://localhost:8080/api"))


@pytest.mark.parametrize("source", ["dotenv", "environment"])
def test_a_password_that_is_a_word_leaves_names_and_commands_whole(ready, source):
    env = {"POSTGRES_PASSWORD": "postgres", "ADMIN_PASS": "swordfish"} if source == "environment" else {}
    (ready.project / ".env").write_text(DOTENV if source == "dotenv" else "")
    harmless = ["psql -U postgres -f db/postgres.conf", "cat fish/swordfish.py", "make search OrderServiceTest"]
    told = handed_over(ready, *(event for each in harmless for event in ran(each)), env=env)
    assert all(f"It ran: {each}" in told for each in harmless)


def test_a_dotenv_file_that_appears_in_mid_job_or_lies_elsewhere_is_learnt(ready):
    (ready.root / "other.env").write_text("PARTNER=Zq81mV0pLw27\n")
    writes = [calls("w", "Write", file_path=".env.test", content="SEED=Xk29dLq04Rt7\n"), returns("w")]
    told = handed_over(ready, *writes, *ran("cd .. && cat other.env", "PARTNER=Zq81mV0pLw27"))
    assert [each for each in ("Xk29dLq04Rt7", "Zq81mV0pLw27") if each in told] == []


def test_a_sample_file_holds_no_secret(ready):
    (ready.project / ".env.example").write_text("DB_PW=Put1YourOwnHere\n")
    assert "Put1YourOwnHere" in handed_over(ready, *ran("cat .env.example", "DB_PW=Put1YourOwnHere"))


def test_a_checks_output_is_redacted_too(ready):
    (ready.project / ".env").write_text(DOTENV)
    done = ready.run("run", "developer", "The task", "--json", "--check", "sh -c 'cat .env; exit 1'", code=1)
    assert [each for each in SECRETS if each in done.stdout + done.stderr + ready.prompt_of("claude")] == []


KEYS = ["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"]
KEYS += ["PAID", "ACME_TOKEN", "STRIPE_KEY", "GH_TOKEN", "REGION"]
FOR_ALL = {"STRIPE_KEY", "GH_TOKEN", "REGION"}
ADAPTERS = {
    "paid": {"extends": "claude", "env": {"ANTHROPIC_API_KEY": "${PAID}", "WHERE": "${REGION}"}},
    "acme": {"args": [], "key_env": ["ACME_TOKEN"]},
    "aider": {"args": []},
}


def inherited(site, chain, env=None, **settings):
    """For each launch in turn, the variables that it got."""
    site.write_policy(policy({"developer": chain}, adapters=ADAPTERS, **settings))
    notes = f"{ENV} >>../seen; echo >>../seen"
    for name in ("claude", "codex", "gemini", "acme", "aider"):
        site.install_failing(name, QUOTA, before=notes)
    site.run("run", "developer", "x", env={name: f"value-of-{name}" for name in KEYS} | (env or {}), code=None)
    launches = (site.root / "seen").read_text().strip().split("\n\n")
    return [dict(line.split("=", 1) for line in each.splitlines()) for each in launches]


def test_an_agent_gets_its_own_key_and_no_other_elements(ready):
    seen = inherited(ready, ["claude/opus", "codex/gpt", "paid/opus", "acme/m", "aider/gpt-5", "gemini/pro"])
    assert [(each.keys() & KEYS) - FOR_ALL for each in seen] == [
        {"ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"},
        {"CODEX_API_KEY", "OPENAI_API_KEY"},
        {"ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "PAID"},
        {"ACME_TOKEN"},
        {"CODEX_API_KEY", "OPENAI_API_KEY"},
        {"GEMINI_API_KEY"},
    ]
    assert all(each.keys() >= FOR_ALL for each in seen)
    assert seen[2]["ANTHROPIC_API_KEY"] == "value-of-PAID"


def test_a_key_that_no_element_uses_or_that_pass_env_names_is_passed_on(ready):
    first, _ = inherited(ready, ["claude/opus", "codex/gpt"], roles={"developer": {"pass_env": ["OPENAI_API_KEY"]}})
    names = ("OPENAI_API_KEY", "GEMINI_API_KEY", "CODEX_API_KEY", "PAID")
    assert [name in first for name in names] == [True, True, False, False]


def test_no_agent_gets_turnouts_own_secrets(ready, redis_server):
    env = {"FLEET": redis_server.url, "TURNOUT_STATE_URL": redis_server.url}
    env["BERNSTEIN_AUDIT_KEY_PATH"] = str(ready.root / "audit.key")
    (seen,) = inherited(ready, ["claude/opus"], env, state={"url": "${FLEET}"})
    assert not seen.keys() & env


def test_a_review_of_the_policy_shows_a_key_that_is_newly_passed(site):
    (before := site.root / "before.yaml").write_text(json.dumps(policy()))
    site.write_policy(policy(roles={"developer": {"pass_env": ["OPENAI_API_KEY"]}}))
    (change,) = site.json("diff", before, site.config, code=None)["changes"]
    assert (change["kind"], change["worse"]) == ("pass_env_added", True)


def test_a_token_that_other_tools_need_is_passed_on_though_an_element_logs_in_with_it(ready):
    (seen,) = inherited(ready, ["claude/opus", "opencode/github-copilot/m"], {"GITHUB_TOKEN": "for-gh-too"})
    assert seen["GITHUB_TOKEN"] == "for-gh-too"
