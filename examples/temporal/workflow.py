"""A workflow that runs one task. Start it with the task's id as its own."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

with workflow.unsafe.imports_passed_through():
    from turnout.temporal import Activities, Result


@workflow.defn
class RunTask:
    @workflow.run
    async def run(self, task) -> Result:  # with no type, so that the activity sees a misspelt field
        return await workflow.execute_activity_method(
            Activities.run_job,
            task,
            start_to_close_timeout=timedelta(hours=12),  # longer than the job's own deadline
            schedule_to_close_timeout=timedelta(days=3),  # with all its retries
            heartbeat_timeout=timedelta(seconds=20),  # how soon a dead worker is noticed
            retry_policy=RetryPolicy(initial_interval=timedelta(seconds=5), maximum_interval=timedelta(minutes=30)),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
