"""Counting lists' rows in SQLite."""

import sqlite3
from collections.abc import Sequence

from listory.core.keys import Span
from listory.stores.records import Count
from listory.stores.sqlite.part import SqlitePart

COUNT_ITEMS = """SELECT entity_id, count(*), min(item_key) FROM list_items
  WHERE feature_key = ? AND item_key >= ? AND item_key < ? AND entity_id IN ({})
  GROUP BY entity_id"""


class SqliteCounting(SqlitePart):
    """One query for each span, which takes in all of the lists."""

    lists_a_count = 250

    async def count_items(
        self,
        feature_key: str,
        entity_ids: Sequence[str],
        spans: Sequence[Span],
        consistent: bool = False,
    ) -> list[dict[str, Count]]:
        query = COUNT_ITEMS.format(", ".join("?" * len(entity_ids)))

        def count(db: sqlite3.Connection, span: Span) -> dict[str, Count]:
            rows = db.execute(query, (feature_key, *span, *entity_ids))
            return {id_: Count(n, oldest) for id_, n, oldest in rows}

        return await self._file.read(lambda db: [count(db, span) for span in spans])
