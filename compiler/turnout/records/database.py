"""The SQLite file that holds the job records: its schema, and how threads, processes and forks share it."""

import atexit
import os
import sqlite3
import time
from _thread import RLock  # `threading` is slower to import
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from turnout.base import awake, descriptors
from turnout.errors import ConfigError

VERSION = 1
FILE_NAME = "jobs.sqlite"
PATIENCE_SECONDS = 5.0
PAGE_SIZE = 512
_LONGEST_LOG_LEFT = 500_000  # bytes, which the next process has to read

# `jobs` is narrow, so that totals over all of it are quick. All that is long is in `parts`, as JSON.
#
# `secure_delete` alone leaves text behind: when SQLite moves rows between the pages that they share, old copies stay in
# the gaps. So a page of `padding` pushes each body out to overflow pages, which hold nothing else, and are zeroed
# whole. Pages are as small as they can be, to make that cheap.
_SCHEMA = (
    """CREATE TABLE jobs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, project TEXT NOT NULL, task_id TEXT NOT NULL,
        role TEXT NOT NULL, state TEXT NOT NULL, started_at REAL NOT NULL, updated_at REAL NOT NULL,
        expires_at REAL NOT NULL, attempts INTEGER NOT NULL, adapter TEXT, model TEXT,
        input_tokens INTEGER, output_tokens INTEGER, cost_usd REAL)""",
    "CREATE INDEX by_state ON jobs (project, state, started_at, role, input_tokens, output_tokens, cost_usd)",
    "CREATE INDEX by_start ON jobs (project, started_at, role, state)",
    "CREATE INDEX by_task ON jobs (project, task_id)",
    "CREATE INDEX by_expiry ON jobs (expires_at)",
    """CREATE TABLE parts (
        job TEXT NOT NULL, kind TEXT NOT NULL, number INTEGER NOT NULL, padding BLOB NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (job, kind, number))""",
    f"PRAGMA user_version = {VERSION}",
)
_SETTINGS = (
    "secure_delete = ON",
    "temp_store = MEMORY",
    "fullfsync = ON",  # for macOS
    f"wal_autocheckpoint = {2_000_000 // PAGE_SIZE}",
    "journal_size_limit = 4000000",
)


class Unusable(ConfigError):
    """The store cannot be read or written. `reason` says why in a few words."""

    def __init__(self, folder: str, reason: str, fix: str = "") -> None:
        super().__init__(folder, reason, fix)
        self.folder, self.reason, self.fix = folder, reason, fix

    def __str__(self) -> str:
        return f"Cannot use the job records in {self.folder}: {self.reason}." + (self.fix and f"\n  {self.fix}")


# A process has one connection, which its threads take in turn. SQLite must not be open during a fork: the child would
# believe that it holds its parent's locks. So a fork closes the connection, and the next use opens it again.
_turn = RLock()
_open: tuple[sqlite3.Connection, str, os.stat_result] | None = None


def close() -> None:
    global _open
    with _turn:
        if _open:
            connection, _open = _open[0], None
            with suppress(sqlite3.Error):
                connection.close()


@atexit.register
def _leave() -> None:
    """The last connection to close folds the write-ahead log into the file, which doubles a short run's syncs.

    A read-only connection cannot do that. So while the log is short, one is opened to be the last.
    """
    if not _turn.acquire(blocking=False):
        return
    try:
        with suppress(sqlite3.Error, OSError):
            if _open and 0 < os.path.getsize(f"{_open[1]}-wal") < _LONGEST_LOG_LEFT:
                with closing(sqlite3.connect(f"{Path(_open[1]).absolute().as_uri()}?mode=ro", 0, uri=True)) as last:
                    _version(last)
                    close()
        close()
    finally:
        _turn.release()


def _before_fork() -> None:
    _turn.acquire()
    close()


os.register_at_fork(before=_before_fork, after_in_parent=_turn.release, after_in_child=_turn._at_fork_reinit)  # type: ignore[attr-defined]


def exists(folder: str) -> bool:
    try:
        return os.stat(f"{folder}/{FILE_NAME}").st_size > 0
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return True  # opening it will say what is wrong


def create(folder: str) -> None:
    """SQLite gives its other files the permissions of this one."""
    with suppress(FileExistsError):
        os.makedirs(folder, 0o700)
        # The folder may be inside a work tree, where an agent would commit the prompts.
        with open(os.open(f"{folder}/.gitignore", os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            file.write("*\n")
    # Closing any descriptor of a file drops this process's locks on it, so never open one that SQLite may be using.
    with _turn, suppress(FileExistsError):
        os.close(os.open(f"{folder}/{FILE_NAME}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))


@contextmanager
def transaction(
    folder: str, *, write: bool = False, durable: bool = False, patience: float | None = None
) -> Iterator[sqlite3.Connection]:
    """What it commits survives the process. If it is `durable`, that and all before it survive a power cut too."""
    deadline = awake.now() + (PATIENCE_SECONDS if patience is None else patience)
    with _my_turn(folder, deadline):
        connection = _begin(folder, deadline, write, durable)
        try:
            yield connection
            connection.execute("COMMIT")
        finally:
            if connection.in_transaction:
                connection.execute("ROLLBACK")


def wipe_log(folder: str) -> None:
    """Empty SQLite's write-ahead log, which still holds what was just deleted."""
    with _my_turn(folder, awake.now()):
        connection = _connection(folder)
        connection.execute("PRAGMA busy_timeout = 200")
        try:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        finally:
            connection.execute("PRAGMA busy_timeout = 0")


@contextmanager
def _my_turn(folder: str, deadline: float) -> Iterator[None]:
    if not _turn.acquire(timeout=max(deadline - awake.now(), 0.1)):
        raise Unusable(folder, "database is locked")
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        is_short = descriptors.are_out(error)
        close()
        if is_short:
            raise Unusable(folder, "Too many open files", descriptors.ADVICE) from error
        damaged = type(error) is sqlite3.DatabaseError
        fix = f"Remove {FILE_NAME} from that folder to start again with no records." if damaged else ""
        raise Unusable(folder, getattr(error, "strerror", None) or str(error), fix) from error
    finally:
        _turn.release()


def _begin(folder: str, deadline: float, write: bool, durable: bool) -> sqlite3.Connection:
    """SQLite's own waiting does not cover every step, and sleeps so long that a busy store starves a writer."""
    pause = 0.0005
    while True:
        try:
            connection = _connection(folder)
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if (version := _version(connection)) == VERSION:
                return connection
            connection.execute("ROLLBACK")
            if version:
                reason = f"they are in format {version}, and this release of Turnout knows only format {VERSION}"
                raise Unusable(folder, reason, "Upgrade Turnout, or name another folder with TURNOUT_JOBS_DIR.")
            close()  # a connection that has begun to write can no longer choose the size of pages
            _set_up(_connection(folder))
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY or awake.now() >= deadline:
                raise
            if _open and _open[0].in_transaction:
                _open[0].execute("ROLLBACK")
            time.sleep(pause)
            pause = min(pause * 2, 0.01)


def _connection(folder: str) -> sqlite3.Connection:
    global _open
    path = f"{folder}/{FILE_NAME}"
    file = os.stat(path)
    if not (_open and _open[1] == path and os.path.samestat(_open[2], file)):
        close()
        connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        _open = connection, path, file
        try:
            for setting in _SETTINGS:
                connection.execute(f"PRAGMA {setting}")
        except BaseException:
            close()
            raise
    return _open[0]


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _set_up(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA page_size = {PAGE_SIZE}")
    connection.execute("PRAGMA auto_vacuum = FULL")  # the file shrinks when jobs are removed
    connection.execute("PRAGMA journal_mode = WAL").fetchall()
    connection.execute("BEGIN IMMEDIATE")
    if not _version(connection):
        for statement in _SCHEMA:
            connection.execute(statement)
    connection.execute("COMMIT")


def storable(text: str) -> str:
    """SQLite takes only valid Unicode, and a file name or an argument need not be."""
    return text.encode(errors="backslashreplace").decode()
