"""What one attempt uses: counted as it arrives, priced, and held to the job's budget and the account's daily limit."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

from turnout.agents import events
from turnout.agents.adapters import Adapter
from turnout.agents.failures import QUOTA, TASK_FAILED, Verdict
from turnout.agents.reader import MIX, Reply
from turnout.attempt.context import OVER_BUDGET, Ending, Pulse, Sign
from turnout.health.spend import Spend
from turnout.jobs import budget
from turnout.jobs.terms import Terms
from turnout.money.prices import Prices, cost
from turnout.records.record import Metered, Record, own_usage
from turnout.records.results import REPORTED, Usage, total, with_estimate
from turnout.routing.health import Health

_SECONDS_BEFORE_A_LOOKUP = 1.0  # a job with no limit leaves its start to the agent
_COUNTS = ("input", "output", "cached", "stored")

Used = Reply | events.Usage | events.Model  # the signs that say what an attempt uses


class Count:
    """The sums of an attempt's replies and of its CLI's own totals. No I/O, but for the cache of prices.

    Each is a lower bound: the totals may leave out subagents, and the replies such requests as those for a summary.
    """

    def __init__(self, adapter: Adapter, model: str, prices: Prices, record: Record | None = None) -> None:
        """`record` is the job's, if the attempt may go on in an earlier one's session."""
        self._adapter, self._prices, self._record = adapter, prices, record
        self._chains_model = self.model = model
        self._replies: dict[str | int, Reply] = {}
        self._mix = Reply(MIX, "", 0, 0)
        self._input = self._output = self._unpriced = 0
        self._usd, self._lookups = 0.0, 0
        self._reported = Usage()  # the attempt's own share
        self._twice = Usage()  # what that may hold of the session's earlier attempts
        self._billed: tuple[float, int, float] | None = None  # the CLI's last cost, its tokens, and `_usd` at the time
        self.models = {model}

    def take(self, sign: Used) -> None:
        if isinstance(sign, events.Model):
            self.model = sign.name or self.model
            self.models.add(self.model)
        elif isinstance(sign, events.Usage):
            self._take_totals(sign)
        elif sign.id == MIX:
            self._mix = sign
        else:
            self._take_reply(sign)

    def keep_up_with_prices(self) -> None:
        """Prices every reply again, if a lookup has ended since."""
        if self._lookups == (lookups := self._prices.lookups):
            return
        self._input = self._output = self._unpriced = 0
        self._usd, self._lookups = 0.0, lookups
        for reply in self._replies.values():
            self._add(reply, 1)

    def usage(self) -> Usage:
        reported, twice = self._reported, self._twice
        read = max(self._input, (reported.input_tokens or 0) - (twice.input_tokens or 0))
        written = max(self._output, (reported.output_tokens or 0) - (twice.output_tokens or 0))
        cost_usd = self._billed[0] if self._billed and reported.cost_usd is None else reported.cost_usd
        usage = Usage(read, written, cost_usd) if self._replies else reported
        if self._billed and not self._adapter.price:
            billed, tokens, usd_then = self._billed
            billed = max(billed - (twice.cost_usd or 0), min(billed, usd_then))
            return with_estimate(usage, billed + (self._usd - usd_then if self._input + self._output > tokens else 0))
        rest, mix = read - self._input, self._mix
        cached, stored = (min(rest * each // (mix.input or 1), rest) for each in (mix.cached, mix.stored))
        usd, unpriced = self._priced(Reply("", self.model, rest, written - self._output, cached, stored, is_a_sum=True))
        usd, unpriced = max(usd + self._usd, 0), unpriced + self._unpriced
        return with_estimate(usage, usd if usd or (read + written and not unpriced) else None, unpriced or None)

    def _take_reply(self, reply: Reply) -> None:
        key = reply.id or len(self._replies)
        if earlier := self._replies.get(key):
            self._add(earlier, -1)
            reply = earlier._replace(**{name: max(getattr(earlier, name), getattr(reply, name)) for name in _COUNTS})
        self._replies[key] = reply = reply._replace(model=reply.model or self.model)
        self.models.add(reply.model)
        self._add(reply, 1)

    def _take_totals(self, totals: events.Usage) -> None:
        before, attempts = (self._record.run.session_before, self._record.attempts) if self._record else (Usage(), [])
        self._reported = own_usage(totals, before)
        # An attempt that was ended has replies for which its CLI gave no total. The session's next total has them.
        earlier = [
            each for each in attempts[:-1] if attempts[-1].resumed and each.session_id == attempts[-1].session_id
        ]
        counted = total(replace(each.usage, cost_usd=each.usage.priced_usd) for each in earlier)
        for name in set(REPORTED) & set(totals.cumulative) if self._replies else ():
            uncounted = (getattr(counted, name) or 0) - (getattr(before, name) or 0)
            self._twice = replace(self._twice, **{name: max(uncounted, 0)})
        if self._reported.cost_usd and ("cost_usd" in totals.cumulative or not self._replies):
            tokens = (self._reported.input_tokens or 0) + (self._reported.output_tokens or 0)
            self._billed = self._reported.cost_usd, max(tokens, self._input + self._output), self._usd

    def _add(self, reply: Reply, sign: int) -> None:
        usd, unpriced = self._priced(reply)
        self._input, self._output = self._input + sign * reply.input, self._output + sign * reply.output
        self._usd, self._unpriced = self._usd + sign * usd, self._unpriced + sign * unpriced

    def _priced(self, reply: Reply) -> tuple[float, int]:
        """Its dollars, and its tokens that have no price. A CLI says zero for a model that it cannot price."""
        if reply.cost_usd and 0 < reply.cost_usd < math.inf and not self._adapter.price:
            return reply.cost_usd, 0
        if not (tokens := reply.input + reply.output):
            return 0, 0
        price = self._prices.of(self._adapter, reply.model, self._chains_model)
        return (cost(reply, price), 0) if price else (0, tokens)

    @property
    def needs_prices(self) -> bool:
        """False while the CLI's own figures cover everything."""
        if self._billed:
            return self._input + self._output > self._billed[1]
        tokens = (self._reported.input_tokens or 0) + (self._reported.output_tokens or 0)
        return tokens > self._input + self._output or not all(each.cost_usd for each in self._replies.values())


class Meter:
    """Give it every sign of the record's last attempt, before the record gets it."""

    def __init__(self, record: Record, terms: Terms, health: Health) -> None:
        attempt = record.attempts[-1]
        self._record, self._terms, self._health = record, terms, health
        self._adapter, self._prices = terms.adapters[attempt.adapter], Prices()
        self._count = Count(self._adapter, attempt.model or "", self._prices, record)
        self._ledger = health.ledger(attempt.adapter, attempt.model or "") if self._adapter.daily_usd else None
        # An agent that is run with a program's own flags keeps that program's budget, as far as it knows the spend.
        has_own_flags = self._adapter.family in (terms.request.options.own_args or ())
        if has_own_flags and all(each.adapter == attempt.adapter for each in record.attempts):
            self._terms = terms = terms._replace(role=terms.role._replace(budget=terms.standing_budget))
        self._is_in_dollars = bool(self._ledger or "usd" in terms.role.budget)
        self.ceiling = self._ceiling if self._ledger or terms.role.budget else None
        self._usage, self._spend, self._first_lookup = Usage(), Spend({}), time.monotonic() + _SECONDS_BEFORE_A_LOOKUP

    def take(self, sign: Sign) -> Iterator[Metered]:
        if isinstance(sign, Used):
            self._count.take(sign)
            if not isinstance(sign, events.Model):
                yield from self._news(with_all_prices=self._is_in_dollars)
        elif isinstance(sign, Pulse) and self._adapter.speaks and time.monotonic() >= self._first_lookup:
            self._load(wait=False)

    def close(self) -> Iterator[Metered]:
        return self._news(with_all_prices=self._count.needs_prices)

    def _load(self, *, wait: bool) -> None:
        self._prices.load(((self._adapter, each) for each in self._count.models), wait=wait)

    def _news(self, *, with_all_prices: bool) -> Iterator[Metered]:
        if with_all_prices:
            self._load(wait=True)
        self._count.keep_up_with_prices()
        before, self._usage = self._usage, self._count.usage()
        if self._usage != before:
            if self._ledger:
                usd, model = (self._usage.priced_usd or 0) - (before.priced_usd or 0), self._record.attempts[-1].model
                self._spend = self._health.charge(self._ledger, self._adapter.name, model, usd)
            yield Metered(self._usage)

    def _ceiling(self) -> Ending | None:
        """If the account's spend can no longer be read, the agent goes on by the last that was known."""
        if budget.is_spent(self._record, self._terms):
            return Ending(Verdict(TASK_FAILED, message="the job's budget is spent"), cut_short=OVER_BUDGET)
        limit = self._adapter.daily_usd
        if limit and self._spend.reaches(limit) and (status := self._spend.status(limit, self._health.clock())):
            return Ending(Verdict(QUOTA, retry_at=status.retry_at, message=status.detail, private=True))
        return None
