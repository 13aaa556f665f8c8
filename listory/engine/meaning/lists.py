"""A list query: the newest items, as columns."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw

from listory.api.queries import ListRequest
from listory.api.responses import Integers, ListResponse
from listory.core import keys
from listory.core.changes import Row
from listory.engine.meaning.folds import BYTES_A_HASH, Fold
from listory.engine.meaning.merging import MergedRow
from listory.engine.meaning.selection import Selection

_BYTES_A_TIMESTAMP = 17  # As JSON, a timestamp is 16 digits and a comma.


class ListFold(Fold[ListResponse]):
    """Applies the query's `distinct` and `limit`, and knows its own size."""

    def __init__(self, request: ListRequest, selection: Selection) -> None:
        super().__init__(selection, request.max_scanned)
        self._request = request
        self._room = request.limit
        self._seen: set[bytes] = set()
        self._timestamps = Integers.of()
        self._columns: dict[str, list[bytes]] = {"values": []}
        if request.details:
            self._columns["details"] = []
        if isinstance(request.feature, list):
            self._columns["features"] = []
        if request.via is not None:
            self._columns["entity_ids"] = []
        self.size = 0  # This is what it adds to an answer, in bytes.
        self.needs_details |= request.details
        if request.distinct or selection.where:
            self.likely_rows = 2 * request.limit
        else:
            self.likely_rows = self.most_rows = min(request.limit + 1, self.most_rows)

    @property
    def memory(self) -> int:
        return self.size + BYTES_A_HASH * len(self._seen)

    def result(self) -> ListResponse:
        response = ListResponse(Raw(), self._timestamps, self.is_truncated)
        for name, column in self._columns.items():
            setattr(response, name, Raw(b"[%b]" % b",".join(column)))
        return response

    def _take(self, rows: list[Row]) -> None:
        if self._request.distinct:
            rows = self._unseen(rows)
        self.is_truncated |= len(rows) > self._room
        if not (rows := rows[: self._room]):
            return
        self._room -= len(rows)
        self._timestamps.fromlist([keys.timestamp_of(row.key) for row in rows])
        self.size += _BYTES_A_TIMESTAMP * len(rows)
        for name, column in self._columns.items():
            column.append(_joined(name, rows))
            self.size += len(column[-1]) + 1

    def _unseen(self, rows: list[Row]) -> list[Row]:
        seen, unseen = self._seen, []
        for row in rows:
            if (value_hash := keys.hash_of(row.key)) not in seen:
                seen.add(value_hash)
                unseen.append(row)
                if len(unseen) > self._room:
                    break
        return unseen


def _joined(column: str, rows: Sequence[Row]) -> bytes:
    """Return the rows' part of a column, as JSON with no brackets."""
    if column == "values":
        return ",".join([row.value for row in rows]).encode()
    if column == "details":
        return ",".join([row.details or "null" for row in rows]).encode()
    sources = [row.source for row in rows if isinstance(row, MergedRow)]
    names = [one.feature.key if column == "features" else one.entity_id for one in sources]
    return msgspec.json.encode(names)[1:-1]
