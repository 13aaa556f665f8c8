"""Several lists as one: the order of their items, and which lists a `via` names."""

import sys
from collections.abc import Iterable
from typing import NamedTuple

from listory.core import keys, limits
from listory.core.changes import Row
from listory.core.model import Feature
from listory.engine.meaning.folds import Fold
from listory.engine.meaning.selection import VALUE, Fields, Selection

_EVERYTHING = Selection((), keys.ALL_TIME, 0, {})


class Source(NamedTuple):
    """One list of a merge."""

    feature: Feature
    entity_id: str


class MergedRow(Row, frozen=True, gc=False, kw_only=True):
    """A row, with the list that it is from."""

    source: Source


def from_source(rows: Iterable[Row], source: Source) -> list[MergedRow]:
    return [MergedRow(row.key, row.value, row.details, source=source) for row in rows]


def newest_first(rows: Iterable[MergedRow]) -> list[MergedRow]:
    """Order them as one list would. Lists may share a key, and then their names decide."""
    return sorted(
        rows, key=lambda row: (row.key, row.source.feature.key, row.source.entity_id), reverse=True
    )


def named_id(value: object) -> str | None:
    """Return the id that a value of a `via` names, if it can be one."""
    entity_id = str(value) if type(value) in (str, int) else ""
    return entity_id if 0 < len(entity_id.encode()) <= limits.ENTITY_ID_BYTES else None


class ViaFold(Fold[list[str]]):
    """Gathers the newest distinct ids that rows' values name. Other values are passed over."""

    def __init__(self, most_ids: int) -> None:
        super().__init__(_EVERYTHING, limits.DEFAULT_SCANNED_ITEMS)
        self.likely_rows = most_ids + 1
        self._most_ids = most_ids
        self._ids: dict[str, None] = {}

    @property
    def memory(self) -> int:
        return sum(map(sys.getsizeof, self._ids))

    def result(self) -> list[str]:
        return list(self._ids)

    def _take(self, rows: list[Row]) -> None:
        for entity_id in map(named_id, Fields(rows)[VALUE]):
            if entity_id and entity_id not in self._ids:
                if len(self._ids) == self._most_ids:
                    self.is_truncated = True
                    return
                self._ids[entity_id] = None
