"""Lists in CQL.

Rows are written at the item's time and deleted at the removal's. So the server's own rule, that the
later write wins and a delete wins a tie, settles any order of arrival.
"""

from collections.abc import Sequence
from itertools import starmap

from listory.core import keys, limits
from listory.core.changes import Add, Row
from listory.stores.cql import statements
from listory.stores.cql.expiry import ttl_seconds, write_time
from listory.stores.cql.lookups import find_on_cassandra, find_on_scylla
from listory.stores.cql.packs import Write
from listory.stores.cql.part import CqlPart
from listory.stores.cql.session import Values
from listory.stores.records import Clear, Delete, Lookup


class CqlLists(CqlPart):
    """The `ListStore`, with one partition for each list and each add within one batch."""

    max_add_items = limits.ADD_ITEMS
    purges_promptly = True

    async def put_items(self, adds: Sequence[Add]) -> None:
        now = self._clock.now()
        await self._write(statements.PUT_ITEM, [_put(add, now) for add in adds])

    async def get_items(
        self,
        feature_key: str,
        entity_id: str,
        low: bytes,
        high: bytes,
        limit: int,
        details: bool = True,
        consistent: bool = False,
    ) -> list[Row]:
        request = feature_key, entity_id, low, high, limit
        cql = statements.GET_ITEMS if details else statements.GET_VALUES
        (rows,) = await self._run(cql, [request], self._level(consistent))
        return list(starmap(Row, rows))

    async def find_keys(self, lookups: Sequence[Lookup], limit: int) -> list[list[bytes]]:
        index = await self._value_index()
        find = find_on_scylla if self._dialect == "ScyllaDB" else find_on_cassandra
        return await find(self._run, index, lookups, limit)

    async def delete_items(self, deletes: Sequence[Delete]) -> None:
        # A list with too many row tombstones cannot be read, and a clear leaves only one.
        if clears := [delete.as_clear() for delete in deletes if delete.is_whole_list]:
            await self.clear_lists(list(dict.fromkeys(clears)))
        now = self._clock.now()
        writes = [_delete(one, now) for one in deletes if not one.is_whole_list]
        await self._write(statements.DELETE_ITEM, writes)

    async def clear_lists(self, clears: Sequence[Clear]) -> None:
        await self._clear(statements.CLEAR_LIST, clears)

    async def check_index(self) -> None:
        await (await self._value_index()).check()


def _put(add: Add, now: int) -> Write:
    feature, entity_id = add.feature, add.entity_id
    rows: list[Values] = []
    text = 0
    for row in add.rows:
        key, value, details = row.key, row.value, row.details
        timestamp = keys.timestamp_of(key)
        ttl = ttl_seconds(feature, timestamp, now)
        rows.append((feature.key, entity_id, key, value, details, timestamp, ttl))
        text += len((value + details).encode()) + len(key) - keys.PLAIN_BYTES
    return rows, text


def _delete(delete: Delete, now: int) -> Write:
    at = write_time(delete.removed_at, now)
    identities = sum(len(key) - keys.PLAIN_BYTES for key in delete.keys)
    return [(at, delete.feature_key, delete.entity_id, key) for key in delete.keys], identities
