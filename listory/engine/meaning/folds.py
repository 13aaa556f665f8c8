"""A fold takes one entity's rows, newest first and some at a time, and gives its response."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from listory.core.changes import Row
from listory.engine.meaning.selection import Selection

T_co = TypeVar("T_co", covariant=True)

BYTES_A_HASH = 150  # A value's hash takes this much in a set.


class Fold(ABC, Generic[T_co]):
    """Applies `max_scanned`, and then `where`. How the rows are split up changes nothing.

    One row past a bound tells a list that goes on from one that ends.
    """

    def __init__(self, selection: Selection, max_scanned: int) -> None:
        self._selection = selection
        self._unscanned = max_scanned
        self.is_truncated = False  # Once this is set, further rows would change nothing.
        self.needs_details = selection.needs_details
        self.most_rows = max_scanned + 1  # It never needs more than so many.
        self.likely_rows = self.most_rows  # So many are worth asking for at first.

    def add(self, scanned: list[Row]) -> None:
        rows, room = scanned, self._unscanned
        self._unscanned = room - len(scanned)
        if self._unscanned < 0:
            rows, self.is_truncated = scanned[: max(room, 0)], True
        self._take(self._selection.matching(rows) if self._selection.where else rows)

    @property
    @abstractmethod
    def memory(self) -> int:
        """The bytes that it holds."""

    @abstractmethod
    def result(self) -> T_co:
        """Call this once, after the last rows."""

    @abstractmethod
    def _take(self, rows: list[Row]) -> None:
        """Take the next rows that the query selects. The list is not its to change."""
