"""A run's place on an account that has `max_jobs`, and its wait for one."""

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from turnout.base import awake, descriptors
from turnout.base.locks import GaveUp
from turnout.errors import StateError
from turnout.jobs.steps import Queue
from turnout.records.record import Queued
from turnout.routing.health import Health
from turnout.routing.plan import Route

if TYPE_CHECKING:
    from turnout.jobs.line import Ticket

_SECONDS_BETWEEN_LOOKS_AT_HEALTH = 5.0
_LONGEST_SLEEP = 0.5


class Place:
    """A run has one ticket at most: for the element that the table gives it now."""

    def __init__(self, health: Health, must_end: Callable[[], bool]) -> None:
        self._health, self._must_end = health, must_end
        self._ticket: Ticket | None = None
        self._told: Queued | None = None

    def admits(self, route: Route) -> bool:
        if self._limit(route) is None:
            return True
        return bool(self._ticket and self._ticket.has_a_place and self._ticket.account == self._health.account(route))

    def wait(self, step: Queue) -> Iterator[Queued]:
        """Returns with the place, or after a few seconds, as the element may have gone down. Raises StateError."""
        route, until = step.route, awake.now() + _SECONDS_BETWEEN_LOOKS_AT_HEALTH
        if step.not_before:
            self._drop_the_ticket()
            yield from self._tell(Queued(str(route.adapter), until=step.not_before))
            self._sleep(min(until, awake.now() + step.not_before - self._health.clock()))
            return
        try:
            ticket = self._ticket_for(route)
            while pause := ticket.look():
                yield from self._tell(Queued(str(route.adapter), self._limit(route)))
                if not self._sleep(awake.now() + pause) or awake.now() >= until:
                    return
        except GaveUp:
            return
        except OSError as error:
            descriptors.raise_if_out(error)
            raise StateError(f"its max_jobs cannot be kept in the state folder: {error.strerror or error}") from error

    def close(self) -> None:
        """Leave the line, or free the place."""
        self._told = None
        self._drop_the_ticket()

    def _limit(self, route: Route) -> int | None:
        return self._health.adapters[str(route.adapter)].max_jobs

    def _ticket_for(self, route: Route) -> "Ticket":
        from turnout.jobs.line import Ticket  # a job with no limit does not pay for it

        account = self._health.account(route)
        if not (self._ticket and self._ticket.account == account):
            self._drop_the_ticket()
            self._ticket = Ticket(self._health, account, int(self._limit(route) or 1))
        return self._ticket

    def keep_only_for(self, route: Route | None) -> None:
        if not (route and self._limit(route)):
            self.close()

    def _drop_the_ticket(self) -> None:
        ticket, self._ticket = self._ticket, None
        if ticket:
            ticket.close()

    def _tell(self, event: Queued) -> Iterator[Queued]:
        if event != self._told:
            self._told = event
            yield event

    def _sleep(self, until: float) -> bool:
        """Returns whether the job may go on."""
        while not self._must_end():
            if (left := until - awake.now()) <= 0:
                return True
            time.sleep(min(left, _LONGEST_SLEEP))
        return False
