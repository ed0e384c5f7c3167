"""From the caller's flags and message to a job's request, and to the terms on which each element would get it."""

import os
from contextlib import suppress

from turnout.agents.equip import Place
from turnout.base import secrets
from turnout.errors import ConfigError
from turnout.jobs.equipment import equipped
from turnout.jobs.grants import Grant
from turnout.jobs.terms import Terms, terms_of
from turnout.records.record import Record
from turnout.records.request import Options, Request
from turnout.records.store import JobStore
from turnout.standin import powers
from turnout.standin.caller import Caller
from turnout.standin.chain import Choice, Dispatchers
from turnout.standin.flags import CLAUDE, Flags
from turnout.standin.powers import Bound
from turnout.standin.real import remark
from turnout.table.settings import FULL

# Claude Code's module reads these for servers, denials and limits. The unstored ones may hold a secret.
_STORED, _UNSTORED = ["--disallowedTools", "--setting-sources", "--strict-mcp-config"], ["--settings", "--mcp-config"]


class Requests:
    def __init__(self, caller: Caller, choice: Choice) -> None:
        self._caller, self.choice, self.dispatchers = caller, choice, Dispatchers(choice)
        self._place, self._explained = Place(choice.project, caller.folder, os.environ), ""
        self._has_warned = False
        self._spent_before: float | None = None  # by the job, when this process took it up

    def record(self, job_id: str | None) -> Record | None:
        record = None
        with suppress(ConfigError):
            record = JobStore(self.choice.project).read(job_id) if job_id else None
        if self._spent_before is None:
            self._spent_before = (record.usage.priced_usd or 0) if record else 0
        return record

    def terms(self, prompt: str, session: str) -> Terms:
        """Raises ConfigError, but not for anything that only a fallback would need."""
        flags, folder, _, controls, _ = self._caller
        task_id = "" if flags.has("--no-session-persistence") else session
        try:
            flags = controls.as_flags()
            flags, mode = powers.with_its_settings(flags, controls.mode, folder)
            role = powers.role_of(flags, mode, self._place)
            role["budget"] = powers.budget_of(flags, self._spent_before or 0)
            search, fetch = (powers.may_use(each, flags, mode) for each in powers.WEB)
            flags = flags if role["permissions"] == FULL else powers.without_the_web(flags)
            stored = [*flags.words(only=_STORED), *powers.rules_for_reading(flags, mode)]
            grant = Grant(CLAUDE, role, stored, "", False, flags.has(*_UNSTORED), search, fetch)
            terms = self._terms(prompt, task_id, flags, grant, powers.instructions_of(flags, folder))
            if terms.elements[0][0].name not in terms.unfit:  # it runs with the flags themselves, so it is never unfit
                return terms
            bound = "these flags together"
        except Bound as reason:
            bound = str(reason)
        except ConfigError as error:
            bound = f"what the flags name ({secrets.redact(str(error).splitlines()[0].rstrip('.'), os.environ)})"
        role = {"permissions": FULL, "mcp": []}
        with suppress(Bound):  # an account that was cut off has not said what it spent, so the next cannot be told
            role["budget"] = powers.budget_of(flags, self._spent_before or 0)
        grant = Grant(CLAUDE, role, bound=bound, lasts=bool(controls.lasting), needs_its_program=True)
        return self._terms(prompt, task_id, flags, grant, "")

    def explain(self, terms: Terms) -> None:
        """Says once why elements are passed over."""
        reasons = "; ".join(dict.fromkeys(terms.unfit.values()))
        if reasons and reasons != self._explained:
            remark(f"turnout-claude: no failover to {', '.join(terms.unfit)}: {reasons}.")
        self._explained = reasons

    def warn_of_less(self, adapter: str) -> None:
        """Says once, as another CLI takes over, if it may do less than Claude Code."""
        controls = self._caller.controls
        with suppress(Bound):
            if not self._has_warned and powers.files_allow_more(controls.as_flags(), controls.mode, self._place):
                self._has_warned = True
                remark(
                    f"turnout-claude: {adapter} may do what the flags allow, but not what only Claude Code's settings "
                    "files do. If it needs that, add it to --allowedTools or --permission-mode."
                )

    def _terms(self, prompt: str, task_id: str, flags: Flags, grant: Grant, instructions: str) -> Terms:
        project, source = self.choice.project, self.choice.source(self._caller.controls.model)
        own_args = {CLAUDE: [*(grant.args or flags.words(only=_STORED)), *flags.words(only=[*_UNSTORED, "--bare"])]}
        # With no instructions, a later turn keeps those of the first, as Claude Code does.
        options = Options(instructions=instructions or None, grant=grant._asdict(), own_args=own_args)
        request = Request(self.choice.role, prompt, self._caller.folder, task_id, source, options)
        return equipped(terms_of(request, self.dispatchers.open(source).table, project), project, os.environ)
