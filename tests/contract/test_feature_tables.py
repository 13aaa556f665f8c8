"""Feature tables, from a store and from a server."""

from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx2
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import listory
from listory import AggregateQuery, Column, CountQuery, Item, ListQuery, ScalarQuery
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
USER, STORY = Column("user_id"), Column("story_id")
TIMES = pa.list_(pa.timestamp("us", "UTC"))
QUERIES = {
    "history": ListQuery(HISTORY, USER, limit=2, window="30d"),
    "shown": CountQuery(HISTORY, USER, STORY, window="7d"),
    "views": AggregateQuery(READERS, STORY, windows=["1h", "1d"], ops=["count"]),
    "member": ScalarQuery(MEMBER, USER),
}
ROWS = {"user_id": ["ada", "bob", "ada", "eve"], "story_id": [2, 2, 1, 3]}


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


@pytest.fixture(params=["store", "http"])
async def world(request, tmp_path):
    """`reads` has the lists that the store was asked for, and `faults` what to await first."""
    made = SimpleNamespace(reads=[], faults={}, requests=[])

    async def watch(name, call, arguments):
        if name == "get_items":
            made.reads.append(arguments[:2])
            if made.faults.get(arguments[1]):
                await made.faults[arguments[1]].pop()()
        return await call(*arguments)

    store = Intercepted(make_store(f"sqlite:///{tmp_path}/lists.db", 30), watch)
    async with aclosing(Engine(store, clock=SetClock(times.to_micros(NOW)))) as engine:
        backend = StoreBackend(engine)
        made.writer = await listory.AsyncClient(backend, Retry(1), 60)
        await fill(made.writer)
        if request.param == "http":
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


@pytest.mark.parametrize("kind", [dict, pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame])
async def test_rows_of_any_library_come_back_in_order_with_new_columns(world, kind):
    table = await world.table(kind(ROWS), QUERIES)
    assert list(table.to_pydict().items()) == [
        *ROWS.items(),
        ("history", [[2, 2], [3], [2, 2], []]),
        ("history_timestamps", [[ago(2), ago(3)], [ago(1)], [ago(2), ago(3)], []]),
        ("history_truncated", [True, False, True, False]),
        ("shown", [2, 0, 0, 0]),
        ("shown_truncated", [False] * 4),
        ("views_count_1h", [1, 1, 0, 0]),
        ("views_count_1d", [2, 2, 0, 0]),
        ("views_truncated", [False] * 4),
        ("member", [True, None, True, None]),
    ]
    assert table.to_pandas()["shown"].tolist() == pl.DataFrame(table)["shown"].to_list()
