"""A small scheduler: a pool of workers over a queue of tasks. It launches agents itself, and Turnout routes.

    turnout compile && python scheduler.py tasks.jsonl

Each line of the file is {"id": ..., "role": ..., "prompt": ...}. Real workers would each get a git worktree.
"""

import asyncio
import json
import sys
import time
from asyncio.subprocess import PIPE
from pathlib import Path

from turnout import AsyncRouter, NoHealthyProvider, Route, Router, Verdict

WORKERS = 4
MOST_ROUNDS = 20
LONGEST_PAUSE_SECONDS = 60
COMMANDS = {
    "claude": ["claude", "-p", "--permission-mode", "acceptEdits", "--output-format", "json", "--model"],
    "codex": ["codex", "exec", "--sandbox", "workspace-write", "--json", "-m"],
    "gemini": ["gemini", "--approval-mode", "auto_edit", "-o", "json", "-m"],
    "qwen": ["qwen", "--auth-type", "openai", "--approval-mode", "auto-edit", "-o", "json", "-m"],
}


async def launch(router: AsyncRouter, route: Route, prompt: str) -> Verdict:
    argv = [*COMMANDS[route.adapter], route.model]
    agent = await asyncio.create_subprocess_exec(*argv, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    stdout, stderr = await agent.communicate(prompt.encode())
    return await router.classify(route.adapter, agent.returncode, stdout, stderr)


async def finish(router: AsyncRouter, task: dict[str, str]) -> str:
    for _ in range(MOST_ROUNDS):
        try:
            route = await router.route(task["role"], task["id"])
        except NoHealthyProvider as refusal:
            if refusal.retry_at is None:
                return "refused"
            # Not the whole wait in one go: a trial or a release may end it early.
            await asyncio.sleep(min(max(refusal.retry_at - time.time(), 0.1), LONGEST_PAUSE_SECONDS))
            continue
        verdict = await launch(router, route, task["prompt"])
        await router.report(route, verdict)
        if not verdict.fails_over:
            return f"{verdict.kind} on {route.adapter}/{route.model}"
    return "gave up"


async def main(tasks: list[dict[str, str]]) -> bool:
    router = AsyncRouter(await asyncio.to_thread(Router.load, "generated/routing-table.json", watch=True))
    queue, results = iter(tasks), []

    async def worker() -> None:
        for task in queue:
            results.append(await finish(router, task))
            print(f"{task['id']}: {results[-1]}", flush=True)

    await asyncio.gather(*(worker() for _ in range(WORKERS)))
    return all(result.startswith("ok") for result in results)


if __name__ == "__main__":
    lines = Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()
    sys.exit(not asyncio.run(main([json.loads(line) for line in lines if line.strip()])))
