"""A worker that runs up to four jobs at once. Start it in your project's folder: python worker.py [SERVER]"""

import asyncio
import signal
import sys

from temporalio.client import Client
from temporalio.worker import Worker
from workflow import RunTask

from turnout import Router
from turnout.temporal import Activities


async def main(server="localhost:7233"):
    client, activities = await Client.connect(server), Activities(Router.from_config(watch=True))
    must_end = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, must_end.set)
    async with Worker(
        client, task_queue="turnout", workflows=[RunTask], activities=[activities.run_job], max_concurrent_activities=4
    ):
        await must_end.wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
