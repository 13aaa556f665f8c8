"""`listory check`: each thing that the guarantee asks of a store, tried on the real one."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from functools import partial
from uuid import uuid4

from listory import Item, Producer, connect_async
from listory.api.pages import PageQuery
from listory.config import REMOVALS, Settings
from listory.core import keys, times
from listory.core.changes import Add, make_row
from listory.core.errors import ListoryError
from listory.core.model import RESERVED_ENTITY, Feature
from listory.engine.catalog import Catalog
from listory.engine.engine import Engine
from listory.runtime.clock import SYSTEM_CLOCK
from listory.stores.base import Store
from listory.stores.records import Lookup
from pipeline.ops import history_status, invalidations
from pipeline.ops.confirmation import Confirmation

FEATURE = Feature.parse(f"{RESERVED_ENTITY}.check", "10m", "string")
SHORT_LIFE_SECONDS = 3
PURGE_SECONDS = 15
WORKER_SECONDS = 30


class Check:
    """The steps of the check. Each starts from the list that the one before it left."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._engine = Engine(store, max_future=settings.max_future)
        self._id = uuid4().hex
        self._start = SYSTEM_CLOCK.now() - 60 * times.SECOND

    def steps(self, *, kafka: bool, url: str | None) -> dict[str, Callable[[], Awaitable[None]]]:
        check_topic = partial(asyncio.to_thread, invalidations.check_topic, self._settings)
        return {
            **({"invalidations topic": check_topic} if kafka and self._settings.coherent else {}),
            "add": self._add,
            "get": self._get,
            **({"get over HTTP": lambda: self._get_from(url)} if url else {}),
            "index lookup": self._look_up,
            "removal": self._remove,
            "late add": self._add_late,
            **({"removal through Kafka": self._remove_through_kafka} if kafka else {}),
            "remove all": self._remove_all,
            "TTL": self._expire,
            "erase": self._erase,
            **(self._history_steps(kafka=kafka) if self._settings.history else {}),
        }

    def _history_steps(self, *, kafka: bool) -> dict[str, Callable[[], Awaitable[None]]]:
        """The workers' step waits for the removal that went through Kafka."""
        settings, wait = self._settings, history_status.wait_for_workers
        workers = partial(asyncio.to_thread, wait, settings, [REMOVALS], WORKER_SECONDS)
        return {
            "history's table": partial(asyncio.to_thread, history_status.check_table, settings),
            **({"history through Kafka": workers} if kafka else {}),
        }

    async def _add(self) -> None:
        await Catalog(self._store).create(FEATURE, reserved=True)
        await self._put(a=1, b=2, c=4)
        await self._put(a=3, d=5)

    async def _get(self) -> None:
        _expect(await self._values(), list("dcaba"))
        since, until = (times.to_text(self._at(second)) for second in (2, 4))
        _expect(await self._values(PageQuery(since, until)), list("ab"))

    async def _get_from(self, url: str) -> None:
        async with connect_async(url) as server:
            page = await server.get_list_items(FEATURE.key, self._id)
        _expect([item.value for item in page], list("dcaba"))

    async def _look_up(self) -> None:
        lookups = [Lookup(FEATURE.key, self._id, '"a"', self._at(second)) for second in (3, 2)]
        # Removals page downwards, so a page must hold the highest keys.
        for limit, seconds in ((10, [[3, 1], [1]]), (1, [[3], [1]])):
            pages = await self._store.find_keys(lookups, limit)
            found = [[keys.timestamp_of(key) for key in page] for page in pages]
            _expect(found, [list(map(self._at, page)) for page in seconds])

    async def _remove(self) -> None:
        await self._engine.remove_value(FEATURE.key, self._id, "a", times.to_text(self._at(3)))
        _expect(await self._values(), list("dcb"))

    async def _add_late(self) -> None:
        await self._put(a=2)  # Only the marker can stop this add.
        row = make_row(FEATURE, "a", self._at(3))
        # Only the tombstone can stop this put.
        await self._store.put_items([Add(FEATURE, self._id, [row])])
        await self._put(a=6)
        _expect(await self._values(), list("adcb"))

    async def _remove_through_kafka(self) -> None:
        def remove() -> None:
            confirmation = Confirmation(self._settings, REMOVALS)
            Producer(confirmation.publisher).remove(FEATURE.key, self._id, "b")
            confirmation.wait(WORKER_SECONDS)

        await asyncio.to_thread(remove)
        _expect(await self._values(), list("adc"))

    async def _remove_all(self) -> None:
        await self._engine.remove_all(FEATURE.key, self._id, times.to_text(self._at(5)))
        _expect(await self._values(), ["a"])

    async def _expire(self) -> None:
        """On a list of its own, since the removals above cover its time."""
        own, store = f"{self._id}-ttl", self._store
        born = FEATURE.oldest_live(SYSTEM_CLOCK.now() + SHORT_LIFE_SECONDS * times.SECOND)
        await self._engine.add(FEATURE.key, own, [Item("brief", times.to_datetime(born))])
        everything = FEATURE.key, own, b"\0", b"\xff", 1
        _expect(len(await store.get_items(*everything)), 1)
        await asyncio.sleep(0 if store.purges_promptly else SHORT_LIFE_SECONDS)
        deadline = time.monotonic() + PURGE_SECONDS
        while store.purges_promptly and await store.get_items(*everything):
            if time.monotonic() > deadline:
                raise ListoryError("the store keeps an expired row; is its clock right?")
            await asyncio.sleep(0.5)
            await self._put(a=6)  # SQLite purges as it writes.
        if born >= FEATURE.oldest_live(SYSTEM_CLOCK.now()):
            raise ListoryError("the store dropped a row before it expired; is its clock right?")
        _expect((await self._engine.get_page(FEATURE.key, own, PageQuery())).rows, [])

    async def _erase(self) -> None:
        await self._engine.erase(FEATURE.entity, self._id, None)
        _expect(await self._values(), [])

    def _at(self, second: int) -> int:
        return self._start + second * times.SECOND

    async def _put(self, **seconds: int) -> None:
        items = [Item(value, times.to_datetime(self._at(at))) for value, at in seconds.items()]
        await self._engine.add(FEATURE.key, self._id, items)

    async def _values(self, query: PageQuery | None = None) -> list[str]:
        page = await self._engine.get_page(FEATURE.key, self._id, query or PageQuery())
        return [json.loads(row.value) for row in page.rows]


def _expect(found: object, expected: object) -> None:
    if found != expected:
        raise ListoryError(f"expected {expected}, but found {found}")
