"""The manual's recipe for a plain-text CLI, with the real Kimi Code."""

import re

import pytest

from support.mock_provider import Call, Fail, Say
from support.real_cli import IsolatedSite
from support.site import REPOSITORY

pytestmark = pytest.mark.agents
BLOCKS = re.findall(r"^```yaml\n(.*?)^```", (REPOSITORY / "docs/own-adapters.md").read_text(), re.S | re.M)
(RECIPE,) = (each for each in BLOCKS if "kimi" in each)
CONFIG = """
default_model = "{alias}"

[providers.stand-in]
type = "openai"
base_url = "{url}/v1"
api_key = "fake-key-for-a-local-test"

[models.{alias}]
provider = "stand-in"
model = "kimi-k2.5"
max_context_size = 200000
"""


@pytest.fixture
def kimi(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        site.write_policy(RECIPE)
        site.install("claude")
        site.env |= {"KIMI_CODE_NO_AUTO_UPDATE": "1", "KIMI_DISABLE_TELEMETRY": "1"}
        (site.home / ".kimi-code").mkdir()
        yield site


def serve(site, script, alias="k2"):
    provider = site.mock_provider(script)
    (site.home / ".kimi-code/config.toml").write_text(CONFIG.format(url=provider.url, alias=alias))
    return provider


def test_it_works_and_may_speak_of_errors(kimi):
    command = "echo 'error: 429 rate limit exceeded' | tee log >&2"
    provider = serve(kimi, [Call("Bash", {"command": command}), Say("I mended the 429 quota error.")])
    job = kimi.job(prompt="Mend `it`; $HOME.")
    assert (job.classes, job.result["answer"].strip()) == (["ok"], "• I mended the 429 quota error."), job.result[
        "error"
    ]
    assert (kimi.project / "log").exists()
    assert provider.requests[-1].mentions("Mend `it`; $HOME.")


@pytest.mark.parametrize(
    ("outage", "classes"),
    [
        ("quota", ["quota_exhausted", "ok"]),
        ("auth", ["auth", "ok"]),
        ("overloaded", ["overloaded", "ok"]),
        ("prompt_too_long", ["task_failed"]),
    ],
)
def test_outages(kimi, outage, classes):
    serve(kimi, [Fail(outage)])
    job = kimi.job()
    assert job.classes == classes, job.result["error"]
    assert "provider." in job.result["attempts"][0]["message"] or "context window" in job.result["error"]


def test_an_unknown_alias_fails_over(kimi):
    serve(kimi, [], alias="other")
    assert kimi.job().classes == ["model_unavailable", "ok"]
