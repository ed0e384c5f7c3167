"""Copilot CLI's to-do list. The model keeps it with SQL and no event shows the rows, so Turnout replays the SQL."""

import sqlite3
from contextlib import closing, suppress
from typing import Any

from turnout.agents.events import COMPLETED, Plan
from turnout.agents.reader import plan

Rows = list[tuple[Any, ...]]

_TABLES = """
    PRAGMA max_page_count = 1000;
    CREATE TABLE todos (id TEXT PRIMARY KEY, title TEXT, description, status TEXT, created_at, updated_at);
    CREATE TABLE todo_deps (todo_id, depends_on);
"""
# A model wrote the SQL, so it may touch only these tables in memory, and run only briefly.
_ALLOWED = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE, sqlite3.SQLITE_TRANSACTION}
_ALLOWED |= {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ}
_FUNCTIONS = ("datetime", "current_timestamp", "coalesce", "count", "like")
_LONGEST_TEXT, _MOST_INSTRUCTIONS, _MOST_ROWS = 100_000, 100_000, 200


def after(query: str, rows: Rows) -> Rows:
    """The rows of `todos` after the query. If a statement fails, the rest of the query is skipped."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.executescript(_TABLES)
        with suppress(sqlite3.Error, ValueError):
            database.executemany("INSERT INTO todos VALUES (?, ?, ?, ?, ?, ?)", rows)
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_TEXT)
            database.set_authorizer(_authorize)
            database.set_progress_handler(lambda: 1, _MOST_INSTRUCTIONS)
            database.executescript(query[:_LONGEST_TEXT])
        with suppress(sqlite3.Error):
            return database.execute("SELECT * FROM todos ORDER BY rowid").fetchmany(_MOST_ROWS)
    return rows


def as_plan(rows: Rows) -> Plan:
    steps = ({"title": title, "status": COMPLETED if status == "done" else status} for _, title, _, status, *_ in rows)
    return plan(steps, "title")


def _authorize(action: int, _table: str | None, name: str | None, *_: str | None) -> int:
    is_allowed = action in _ALLOWED or (action == sqlite3.SQLITE_FUNCTION and name in _FUNCTIONS)
    return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY
