"""What the CQL store's own statements read from the model of the replicas."""

import hashlib
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

from listory.core import times
from listory.stores.cql.session import Values
from simulator import cql
from simulator.replicas import Cell, PartitionKey, Replica, RowKey, read, repair_partition

NEWEST_MARKERS = 3  # The store is given this limit in place of its own.
# ScyllaDB and Cassandra repair the replicas that a quorum read asks, before they answer. The model
# does so only for these statements, so nothing else can come to depend on it unnoticed.
REPAIRING = {"GET_COUNTERS", "GET_DEFINITIONS", "SCAN_ITEMS", "SCAN_SCALARS"}


class Quorum:
    """Answers one of the store's reading statements from some of the replicas."""

    def __init__(self, replicas: Sequence[Replica], name: str, now: int) -> None:
        self._replicas = replicas
        self._name = name
        self._now = now

    def answer(self, values: Values) -> list[Values]:
        """A statement that has no method here fails the run, so a new one cannot go unmodelled."""
        method: Callable[..., list[Values]] = getattr(self, f"_{self._name.lower()}")
        return method(*values)

    def page(
        self, span: Values, size: int, state: bytes | None
    ) -> tuple[list[Values], bytes | None]:
        """Scan a range of tokens. The state names the last row, as a server's does."""
        table = {"SCAN_ITEMS": cql.ITEMS, "SCAN_SCALARS": cql.SCALARS}[self._name]
        low, high = span
        last_token, _, last_key = json.loads(state) if state else (low, "", "")
        held = {key for one in self._replicas for key in one.partitions if key[0] == table}
        found: list[Values] = []
        for token, (_, feature, owner) in sorted((_token(key), key) for key in held):
            if not (low < token <= high and token >= last_token):
                continue
            for key, row in self._rows_to_scan(table, feature, owner):
                if token > last_token or key < last_key:
                    found.append((feature, owner, *row))
                    if len(found) == size:
                        return found, json.dumps([token, owner, key]).encode()
        return found, None

    def _rows_to_scan(self, table: str, feature: str, owner: str) -> list[tuple[str, Values]]:
        if table == cql.SCALARS:
            return [("", row[1:]) for row in self._get_scalars(feature, [owner])]
        return [(row[0].hex(), row) for row in self._items(feature, owner)]

    def _get_definitions(self) -> list[Values]:
        rows = [(key, *cell.columns) for (key,), cell in self._ascending(cql.FEATURES)]
        return [(key, ttl, type_, None, kind, options) for key, ttl, type_, kind, options in rows]

    def _get_notes(self, section: str) -> list[Values]:
        return self._rows((cql.NOTES, "", section))

    def _get_counters(self) -> list[Values]:
        return self._rows(cql.COUNTERS)

    def _get_unswept(self, bucket: int, *rest: Any) -> list[Values]:
        *after, limit = rest
        rows = self._rows((cql.UNSWEPT, "", str(bucket)))
        return [row for row in rows if row[:3] > tuple(after)][:limit]

    def _get_items(
        self, feature: str, owner: str, low: bytes, high: bytes, limit: int
    ) -> list[Values]:
        return [row for row in self._items(feature, owner) if low <= row[0] < high][:limit]

    def _get_values(self, *values: Any) -> list[Values]:
        return [row[:2] for row in self._get_items(*values)]

    def _count_items(
        self, feature: str, owners: list[str], low: bytes, high: bytes
    ) -> list[Values]:
        found = {one: self._get_items(feature, one, low, high, sys.maxsize) for one in owners}
        return [(one, len(rows), rows[-1][0]) for one, rows in found.items() if rows]

    def _find_keys(
        self, feature: str, owner: str, value: str, highest: bytes, limit: int
    ) -> list[Values]:
        rows = self._items(feature, owner)
        return [(key,) for key, stored, _ in rows if key <= highest and stored == value][:limit]

    def _get_scalars(self, feature: str, owners: list[str]) -> list[Values]:
        found: list[Values] = []
        for owner in owners:
            if cells := dict(self._ascending((cql.SCALARS, feature, owner))):
                value, blank = cells.get(cql.VALUE), cells.get(cql.IS_BLANK)
                columns = (*value.columns, value.written_at) if value else (None, None)
                found.append((owner, *columns, blank.written_at if blank else None))
        return found

    def _get_markers(self, entity: str, owners: list[str], since: int) -> list[Values]:
        newest = since, times.FOREVER + 1, NEWEST_MARKERS
        return [row for owner in owners for row in self._page_of_markers(entity, owner, *newest)]

    def _page_of_markers(
        self, entity: str, owner: str, since: int, before: int, limit: int
    ) -> list[Values]:
        return [row for row in self._markers(entity, owner) if since <= row[2] < before][:limit]

    def _one_marker(self, entity: str, owner: str, *key: Any) -> list[Values]:
        return [row for row in self._markers(entity, owner) if row[2:5] == key]

    def _markers(self, entity: str, owner: str) -> list[Values]:
        cells = dict(self._ascending((cql.MARKERS, entity, owner)))
        keys = sorted({cell[:-1] for cell in cells}, key=lambda key: (-key[0], key))
        return [
            (entity, owner, *key, (*key, "is_request") in cells, (*key, "is_change") in cells)
            for key in keys
        ]

    def _items(self, feature: str, owner: str) -> list[Values]:
        return self._rows((cql.ITEMS, feature, owner))[::-1]

    def _rows(self, partition: PartitionKey) -> list[Values]:
        return [(*key, *cell.columns) for key, cell in self._ascending(partition)]

    def _ascending(self, partition: PartitionKey) -> list[tuple[RowKey, Cell]]:
        if self._name in REPAIRING:
            repair_partition(self._replicas, partition)
        return sorted(read(self._replicas, partition, self._now).items())


def _token(partition: PartitionKey) -> int:
    return int.from_bytes(hashlib.sha256(repr(partition).encode()).digest()[:8], signed=True)
