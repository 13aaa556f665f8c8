"""A sandbox's private store."""

from pathlib import Path

from listory.core import limits
from listory.runtime.clock import Clock
from listory.stores.sqlite.file import ScratchFile
from listory.stores.sqlite.store import SqliteStore


class ScratchStore(SqliteStore):
    """SQLite on a scratch file. It purges no expired row, since the clock may be set back."""

    purges_promptly = False

    def __init__(self, path: Path) -> None:
        super().__init__(path, limits.DEFAULT_TIMEOUT_SECONDS, _StoppedIn1970())
        self._file = ScratchFile(path, limits.DEFAULT_TIMEOUT_SECONDS)

    def close(self) -> None:
        self._file.close()


class _StoppedIn1970(Clock):
    def now(self) -> int:
        return 0
