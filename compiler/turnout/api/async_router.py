"""The router for asyncio. Disks, servers, probes and agents are all waited for in threads."""

import asyncio
import signal
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from inspect import isawaitable
from typing import Any, Literal

from turnout.agents.events import Event
from turnout.agents.failures import Verdict
from turnout.api.arguments import Guard, follow
from turnout.api.router import Env, OnDirty, Router, StrPath
from turnout.attempt.context import Stop
from turnout.base import descriptors
from turnout.jobs.run import Events
from turnout.records.request import Options
from turnout.records.results import RunResult
from turnout.routing.plan import Route


class AsyncRouter:
    """A `Router` for asyncio. Each method does what the `Router`'s does, without blocking the event loop."""

    def __init__(self, router: Router) -> None:
        self.router = router

    async def route(self, role: str, task_id: str | None = None) -> Route:
        return await asyncio.to_thread(self.router.route, role, task_id)

    async def peek(self, role: str) -> Route:
        return await asyncio.to_thread(self.router.peek, role)

    async def classify(
        self, adapter: str, exit_code: int | None, stdout: str | bytes = "", stderr: str | bytes = ""
    ) -> Verdict:
        return await asyncio.to_thread(self.router.classify, adapter, exit_code, stdout, stderr)

    async def report(self, route: Route, verdict: Verdict) -> None:
        await asyncio.to_thread(self.router.report, route, verdict)

    async def status(self) -> dict[str, Any]:
        return await asyncio.to_thread(self.router.status)

    async def hold(self, adapter: str, *, seconds: float, reason: str, model: str | None = None) -> float:
        return await asyncio.to_thread(self.router.hold, adapter, seconds=seconds, reason=reason, model=model)

    async def release(self, adapter: str, *, reason: str = "", model: str | None = None) -> list[str]:
        return await asyncio.to_thread(self.router.release, adapter, reason=reason, model=model)

    async def jobs(
        self,
        *,
        since: float | None = None,
        state: str | None = None,
        role: str | None = None,
        limit: int = 50,
        by: str | None = None,
    ) -> dict[str, Any]:
        return await asyncio.to_thread(self.router.jobs, since=since, state=state, role=role, limit=limit, by=by)

    async def show(self, job: str) -> dict[str, Any]:
        return await asyncio.to_thread(self.router.show, job)

    async def stop(self, job: str) -> bool:
        return await asyncio.to_thread(self.router.stop, job)

    async def reload(self) -> bool:
        return await asyncio.to_thread(self.router.reload)

    async def run(
        self,
        role: str,
        prompt: str,
        *,
        task_id: str | None = None,
        cwd: StrPath = ".",
        on_dirty: OnDirty | None = None,
        wait: float = 0,
        timeout: float | None = None,
        budget_usd: float | None = None,
        on_progress: Callable[[str], object] | None = None,
        permissions: Literal["read", "edit", "full"] | None = None,
        instructions: str | None = None,
        check: Sequence[str] | None = None,
        output_schema: Mapping[str, Any] | StrPath | None = None,
        resume: bool = False,
        once: bool = False,
        env: Env | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> RunResult:
        """Cancelling this ends the agent. The callbacks are called on the loop, in order, and may be `async`."""
        options = Options(on_dirty, permissions, instructions, check, output_schema, wait, timeout, budget_usd)
        request = self.router._request(role, prompt, cwd, task_id, options)
        return await self._work(partial(self.router._start, request, resume, once), env, on_progress, on_event)

    async def resume(
        self,
        job: str,
        prompt: str | None = None,
        *,
        on_dirty: OnDirty | None = None,
        wait: float = 0,
        timeout: float | None = None,
        budget_usd: float | None = None,
        on_progress: Callable[[str], object] | None = None,
        permissions: Literal["read", "edit", "full"] | None = None,
        instructions: str | None = None,
        check: Sequence[str] | None = None,
        output_schema: Mapping[str, Any] | StrPath | None = None,
        env: Env | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> RunResult:
        options = Options(on_dirty, permissions, instructions, check, output_schema, wait, timeout, budget_usd)
        return await self._work(partial(self.router._resume, job, prompt, options), env, on_progress, on_event)

    async def _work(
        self,
        begin: Callable[[Env | None, Stop], Events],
        env: Env | None,
        on_progress: Callable[[str], object] | None,
        on_event: Callable[[Event], object] | None,
    ) -> RunResult:
        relay, stop = _Relay(), Stop()
        callbacks = relay.of("on_progress", on_progress), relay.of("on_event", on_event)
        env = dict(env) if isinstance(env, Mapping) else env  # the caller may change its own for the next job
        # Each job gets a thread of its own. Jobs last for hours, and would use up the loop's small shared pool.
        pool = ThreadPoolExecutor(1, "turnout-run")
        work = descriptors.explained()(lambda: follow(begin(env, stop), *callbacks))
        running = asyncio.wrap_future(pool.submit(work))
        pool.shutdown(wait=False)
        calling = asyncio.create_task(relay.make_calls())
        running.add_done_callback(lambda _: relay.close())
        try:
            await asyncio.wait([running])  # unlike a bare await, this does not pass a cancellation on
            await asyncio.wait([calling])
        except asyncio.CancelledError:
            stop.signal = signal.SIGTERM
            try:
                await asyncio.wait([running])
            finally:
                calling.cancel()
            raise
        return running.result()


class _Relay:
    """Carries calls from a job's thread to the event loop. The job does not wait for them."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls: asyncio.Queue[tuple[Guard, Callable[[], object]] | None] = asyncio.Queue()

    def of(self, name: str, callback: Callable[[Any], object] | None) -> Callable[[object], object] | None:
        """What the job's thread calls in place of `callback`."""
        if callback is None:
            return None
        guard = Guard(name)
        return lambda told: self._loop.call_soon_threadsafe(self._calls.put_nowait, (guard, lambda: callback(told)))

    def close(self) -> None:
        self._calls.put_nowait(None)

    async def make_calls(self) -> None:
        """One at a time, until all that came before `close` have been made."""
        while waiting := await self._calls.get():
            guard, call = waiting
            with guard.catching():
                if isawaitable(result := call()):
                    await result
