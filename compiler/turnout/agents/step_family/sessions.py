"""Resuming a session that is kept in a database."""

import os
from functools import partial
from itertools import takewhile
from pathlib import Path

from turnout.agents.cli import Call, Draft, Flag, Lost, PastSession, Sessions, Transfer
from turnout.agents.step_family.settings import Brand


def sessions(brand: Brand) -> Sessions:
    return Sessions(
        partial(_database, brand),
        partial(_resume, brand),
        prevented_by=[Flag(["-s", "--session", "-c", "--continue", "--fork", "--attach", "--server", "--command"])],
        not_found="Session not found",
    )


def _database(brand: Brand, call: Call) -> Path:
    return brand.data_folder(call) / (call.environ.get(brand.variable("DB")) or f"{brand.name}.db")


def _resume(brand: Brand, draft: Draft, past: PastSession) -> Transfer | None:
    is_two, is_here = brand.is_version_two(draft.call), str(_database(brand, draft.call)) == past.home
    if not is_two:  # version one hangs if it thinks that the session is another folder's
        draft.set(Flag(["--dir"]), str(draft.call.folder))
    draft.add("--session", past.id)
    if is_here and not is_two:
        return None
    if not os.path.isfile(past.home):
        raise Lost(f"{past.home} is gone")
    # The database also holds logins, so the new account must neither copy it nor work in it.
    start, file = list(takewhile(lambda each: each != "run", draft.call.args)), draft.file("session.json", "")
    start, end = ([*start, "session"], ["--standalone"]) if is_two else (start, [])
    # Version two would begin an empty session in place of a missing one, so an export proves that it is there.
    importing = [] if is_here else [*start, "import", file, *end]
    return Transfer([*start, "export", past.id, *end], {brand.variable("DB"): past.home}, file, importing)
