"""A few users and stories on SQLite, read through a store's client or a server's."""

from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx2

import listory
from listory import Item
from listory.client.http_backend import HttpBackend
from listory.client.store_backend import StoreBackend
from listory.config.server import ServerSettings
from listory.core import times
from listory.engine.engine import Engine
from listory.runtime.budgets import Budgets
from listory.runtime.retry import Retry
from listory.stores import make_store
from serving.app import create_app
from tests.support.histories import Intercepted, SetClock

NOW = datetime(2026, 1, 31, tzinfo=UTC)
HISTORY, READERS, MEMBER = "user.history", "story.readers", "user.is_member"
ANYTHING, FOLLOWS = "user.anything", "user.follows"


def ago(hours):
    return NOW - timedelta(hours=hours)


class Recorded:
    """A real backend, whose requests are noted."""

    def __init__(self, backend, requests):
        self._backend = backend
        self._requests = requests

    def __getattr__(self, name):
        return getattr(self._backend, name)

    async def features(self):
        self._requests.append("features")
        return await self._backend.features()

    async def query(self, queries, deadline_ms):
        self._requests.append(queries)
        return await self._backend.query(queries, deadline_ms)


@asynccontextmanager
async def small_world(way, folder):
    """`reads` has the lists that the store was asked for, and `faults` what to await first."""
    made = SimpleNamespace(reads=[], faults={}, requests=[])

    async def watch(name, call, arguments):
        if name == "get_items":
            made.reads.append(arguments[:2])
            if made.faults.get(arguments[1]):
                await made.faults[arguments[1]].pop()()
        return await call(*arguments)

    store = Intercepted(make_store(f"sqlite:///{folder}/lists.db", 30), watch)
    async with aclosing(Engine(store, clock=SetClock(times.to_micros(NOW)))) as engine:
        backend = StoreBackend(engine)
        made.writer = await listory.AsyncClient(backend, Retry(1), 60)
        await fill(made.writer)
        if way == "http":
            app = create_app(engine, ServerSettings(), Budgets().holding)
            backend = HttpBackend("http://test", 60, None, httpx2.ASGITransport(app))
        retry = Retry(3, first_pause_seconds=0)
        async with listory.AsyncClient(Recorded(backend, made.requests), retry, 60) as client:
            made.client, made.table = client, client.feature_table
            made.reads.clear()
            yield made


async def fill(writer):
    await writer.create_list(HISTORY, ttl="never", value_type="integer")
    await writer.create_list(READERS, ttl="never", value_type="string")
    await writer.create_list(FOLLOWS, ttl="never", value_type="string")
    await writer.create_list(ANYTHING, ttl="never")
    await writer.create_scalar(MEMBER)
    ada = [
        Item(1, ago(500), {"rating": 2, "genre": "noir"}),
        Item(2, ago(3), {"rating": 4.5, "genre": "epic"}),
        Item(2, ago(2), {"genre": "epic"}),
    ]
    await writer.add_list_items(HISTORY, "ada", ada)
    await writer.add_list_items(HISTORY, "bob", [Item(3, ago(1))])
    await writer.add_list_items(READERS, 2, [Item("ada", ago(3)), Item("eve", ago(0.5))])
    await writer.add_list_items(FOLLOWS, "eve", [Item("ada", ago(9)), Item("bob", ago(8))])
    await writer.set_scalar(MEMBER, "ada", True, at=ago(1))
