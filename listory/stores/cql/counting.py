"""Counting lists' rows on the CQL server."""

import logging
from collections.abc import Sequence

from listory.core.keys import Span
from listory.stores.cql import statements
from listory.stores.cql.part import CqlPart
from listory.stores.records import Count

# Cassandra attaches this to every count of several lists. Only scylla-driver logs such warnings.
_WARNING = "Aggregation query used on multiple partition keys"
logging.getLogger("cassandra.protocol").addFilter(lambda one: _WARNING not in one.getMessage())


class CqlCounting(CqlPart):
    """One request for each span, which takes in all of the lists."""

    lists_a_count = 50  # A server reads them one after another, so several requests end sooner.

    async def count_items(
        self,
        feature_key: str,
        entity_ids: Sequence[str],
        spans: Sequence[Span],
        consistent: bool = False,
    ) -> list[dict[str, Count]]:
        requests = [(feature_key, list(entity_ids), *span) for span in spans]
        answers = await self._run(statements.COUNT_ITEMS, requests, self._level(consistent))
        # With no rows at all, a server may still give one result, of nulls and a zero.
        return [{id_: Count(n, oldest) for id_, n, oldest in rows if n} for rows in answers]
