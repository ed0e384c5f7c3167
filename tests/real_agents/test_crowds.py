"""A crowd of the real Claude Code on a subscription that serves only so many streams, with a paid key behind it."""

import json
from collections import Counter

import pytest

from support.mock_provider import Fail, MockProvider, Say
from support.real_cli import IsolatedSite
from support.site import policy


class FewStreams(MockProvider):
    """Its streams last until it has refused some requests, so that a slow start cannot thin the crowd out."""

    def __init__(self, streams, seconds, least_refused, listener):
        super().__init__(listener=listener)
        self._streams, self._seconds, self._least_refused = streams, seconds, least_refused
        self.open = self.refused = 0

    def _next_step(self, request):
        if not request.tools:
            return super()._next_step(request)
        if self.open >= self._streams:
            self.refused += 1
            return Fail("rate_limit")
        self.open += 1
        return Say("Done.", seconds=self._seconds)

    def _paced(self, chunks, seconds, is_stream):
        *most, last = chunks
        try:
            yield from super()._paced(most, seconds, is_stream)
            while seconds and self.refused < self._least_refused:
                self._pause(0.5)
                yield b'event: ping\ndata: {"type": "ping"}\n\n'
        finally:
            with self._lock:
                self.open -= bool(seconds)
        yield last


@pytest.mark.parametrize("has_a_limit", [False, True], ids=["by default", "max_jobs"])
@pytest.mark.parametrize(
    ("jobs", "streams", "seconds", "patience"),
    [pytest.param(3, 1, 4, 2, marks=pytest.mark.agents), pytest.param(30, 6, 25, 20, marks=pytest.mark.soak)],
)
def test_all_finish_on_the_subscription(tmp_path, jobs, streams, seconds, patience, has_a_limit):
    with IsolatedSite(tmp_path / "isolated") as site:
        paid = site.mock_provider()
        with FewStreams(streams, seconds, 0 if has_a_limit else jobs, site.listener()) as subscription:
            site.point("claude", subscription.url)
            site.env["CLAUDE_CODE_OAUTH_TOKEN"] = site.env.pop("ANTHROPIC_API_KEY")
            env = {"ANTHROPIC_BASE_URL": paid.url, "ANTHROPIC_API_KEY": "${PAID}", "CLAUDE_CODE_OAUTH_TOKEN": None}
            adapters = {"paid": {"extends": "claude", "env": env}}
            adapters |= {"claude": {"max_jobs": streams}} if has_a_limit else {}
            chain = {"developer": ["claude/sonnet", "paid/sonnet"]}
            site.write_policy(policy(chain, adapters=adapters, run={"patience_seconds": patience}))
            started = [site.start("run", "developer", "Go.", "--json", env={"PAID": "fake-key"}) for _ in range(jobs)]
            results = [json.loads(each.communicate(timeout=1800)[0]) for each in started]
        assert [each["outcome"] for each in results] == ["ok"] * jobs
        attempts = Counter((each["adapter"], each["class"]) for result in results for each in result["attempts"])
        assert ({adapter for adapter, _ in attempts}, paid.requests) == ({"claude"}, [])
        assert bool(subscription.refused) != has_a_limit
        print(f"{jobs} jobs on {streams} streams: {subscription.refused} refusals, attempts {dict(attempts)}")
