import os
import time

import pytest
from hypothesis import HealthCheck, settings

from support.mock_provider import Branch, Fail, Hang, MockProvider
from support.servers import REDIS_SERVER, RedisServer
from support.site import Site

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1500)
settings.load_profile("quick")

_SKIPS_ALLOWED = not os.environ.get("TURNOUT_TEST_NO_SKIPS")


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """Every test runs in a scratch machine, so none can start a real agent or read a real key."""
    site = Site(tmp_path / "site")
    for name in [name for name in os.environ if not name.startswith("PYTEST_")]:
        monkeypatch.delenv(name)
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(site.project)
    time.tzset()
    return site


@pytest.fixture
def ready(site):
    """A site whose developer role has claude, then codex, and both installed."""
    site.write_policy()
    site.install("claude", "codex")
    return site


@pytest.fixture
def start_redis(tmp_path):
    if not REDIS_SERVER:
        (pytest.skip if _SKIPS_ALLOWED else pytest.fail)("needs redis-server or valkey-server on PATH")
    started = []

    def start(*options):
        started.append(RedisServer(tmp_path, *options))
        return started[-1]

    yield start
    for server in started:
        server.kill()


@pytest.fixture
def redis_server(start_redis):
    return start_redis()


@pytest.fixture
def provider():
    """A provider that works, except under the paths /auth, /model_not_found, /server_error and /hang."""

    def under(name, step):
        return Branch(lambda request: request.path.startswith(f"/{name}/"), [step])

    failing = [under(kind, Fail(kind)) for kind in ("auth", "model_not_found", "server_error")]
    with MockProvider([], *failing, under("hang", Hang())) as mock:
        yield mock
