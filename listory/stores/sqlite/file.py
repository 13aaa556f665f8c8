"""One SQLite file, shared safely between threads, processes and forks."""

import asyncio
import os
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

from listory.core.errors import ConfigError, ListoryError, StoreError, Unavailable
from listory.runtime.retry import Retry

T = TypeVar("T")

_TRANSIENT = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL)
_WRONG_FILE = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_READONLY)

_files: "WeakSet[SqliteFile]" = WeakSet()
_files_lock = threading.Lock()


class SqliteFile:
    """Runs each piece of work as one transaction on a thread, and raises Listory's errors."""

    _pragmas = "PRAGMA synchronous=FULL; PRAGMA secure_delete=ON"

    def __init__(self, path: Path, timeout: float) -> None:
        self.path = path.expanduser().absolute()
        self._timeout = timeout
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        with _files_lock:
            _files.add(self)

    async def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await self._run("BEGIN", work)

    async def write(self, work: Callable[[sqlite3.Connection], object]) -> None:
        """Run the work as one transaction, holding the file's write lock from the start."""

        # Its cursors must die under the lock: each resets a statement that other threads share.
        def without_result(connection: sqlite3.Connection) -> None:
            work(connection)

        await self._run("BEGIN IMMEDIATE", without_result)

    async def use_write_ahead_log(self) -> None:
        """Let readers go on beside a writer. The file remembers the setting."""
        # This pragma ignores the busy timeout when two processes create the file together.
        retry = Retry(timeout_seconds=self._timeout, first_pause_seconds=0.02)
        await retry(self._run, "PRAGMA journal_mode=WAL", lambda _: None)

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    async def _run(self, begin: str, work: Callable[[sqlite3.Connection], T]) -> T:
        return await asyncio.to_thread(self._transact, begin, work)

    def _transact(self, begin: str, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            with self._lock, self._connect() as connection:
                connection.execute(begin).fetchall()
                return work(connection)
        except sqlite3.Error as error:
            raise self._classified(error) from None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            connection = sqlite3.connect(
                self.path, self._timeout, isolation_level=None, check_same_thread=False
            )
            connection.executescript(self._pragmas)
            self._connection = connection
        return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _classified(self, error: sqlite3.Error) -> ListoryError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        message = f"cannot use the SQLite store {self.path} ({error})"
        if code in _TRANSIENT:
            return Unavailable(message)
        return ConfigError(message) if code in _WRONG_FILE else StoreError(message)


class ScratchFile(SqliteFile):
    """A file that need not survive a crash. With no disk to wait for, it needs no thread either."""

    _pragmas = "PRAGMA synchronous=OFF"

    async def _run(self, begin: str, work: Callable[[sqlite3.Connection], T]) -> T:
        return self._transact(begin, work)


# A connection carried over a fork makes the child believe that it holds its parent's file locks.
# So every connection is closed first, and each side opens its own when next needed.
_held_for_fork: list[SqliteFile] = []


def _before_fork() -> None:
    _files_lock.acquire()
    _held_for_fork.extend(_files)
    for file in _held_for_fork:
        file._lock.acquire()
        file._disconnect()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._lock.release()
    _files_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
