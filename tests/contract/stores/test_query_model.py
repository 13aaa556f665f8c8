"""Every kind of query equals its model on every store, through removals, erasures and expiry."""

import json
import logging
import random
from contextlib import aclosing
from datetime import timedelta

import msgspec
import pytest

import listory
from listory import Item
from listory.client.http_backend import _to_result
from listory.client.queries import candidates_of, to_request
from listory.client.store_backend import StoreBackend
from listory.core import keys, times
from listory.core.changes import make_row
from listory.core.keys import Span
from listory.core.model import Feature
from listory.engine import merged_reader
from listory.engine.cache import Cache
from listory.engine.engine import Engine
from listory.engine.meaning.answers import answer
from listory.engine.meaning.plans import Plan, feature_keys
from listory.runtime.retry import Retry
from listory.stores import make_store
from listory.stores.records import Count
from tests.support.histories import SetClock
from tests.support.query_model import (
    MINUTE,
    OWNERS,
    VALUES,
    Entry,
    expected,
    random_entries,
    random_query,
)

TTL = 60 * MINUTE


class World:
    """One list holds ids and expires, one does neither, and a scalar names an entity."""

    def __init__(self, store, entity, seed, cached=False):
        self.chance, self.clock, self.entity = random.Random(seed), SetClock(), entity
        self.lists = [f"{entity}.follows", f"{entity}.reads"]
        self.friend = f"{entity}.friend"
        ages = dict.fromkeys(self.lists, timedelta(days=1)) if cached else {}
        self.engine = Engine(store, cache=Cache(ages, clock=self.clock), clock=self.clock)
        self.client = listory.AsyncClient(StoreBackend(self.engine), Retry(3), timeout=60)
        self.entries = []

    async def fill(self, count):
        client, now = self.client, self.clock.now()
        await client.create_list(self.lists[0], ttl="1h", value_entity=self.entity)
        await client.create_list(self.lists[1], ttl="never")
        await client.create_scalar(self.friend)
        await client.set_scalar(self.friend, "a", "b", at=times.to_datetime(now))
        listed = random_entries(self.chance, self.lists, now, count)
        self.entries = [*listed, Entry(self.friend, "a", "b", now, {})]
        for feature, owner in {(one.feature, one.owner) for one in listed}:
            items = [
                Item(one.value, times.to_datetime(one.at), one.details)
                for one in listed
                if (one.feature, one.owner) == (feature, owner)
            ]
            await client.add_list_items(feature, owner, items)

    async def remove(self):
        feature, owner, value = map(self.chance.choice, (self.lists, OWNERS, VALUES))
        at = self._some_time()
        await self.client.remove_list_items_with_value(
            feature, owner, value, at=times.to_datetime(at)
        )
        self.entries = [e for e in self.entries if e[:3] != (feature, owner, value) or e.at > at]

    async def erase(self):
        """No sweep follows, so the other lists' rows that hold the id stay in the store."""
        who, at = self.chance.choice(VALUES), self._some_time()
        await self.client.erase(self.entity, who, at=times.to_datetime(at))
        self.entries = [
            e
            for e in self.entries
            if e.at > at or not (e.owner == who or (e.feature, e.value) == (self.lists[0], who))
        ]

    def queries(self, count):
        vias, now = [*self.lists, self.friend], self.clock.now()
        return {str(n): random_query(self.chance, self.lists, vias, now) for n in range(count)}

    def expected(self, query):
        now = self.clock.now()
        live = [e for e in self.entries if e.feature != self.lists[0] or e.at > now - TTL]
        return [expected(query, one, live, now) for one in query.entity_ids]

    async def check(self, queries):
        for name, results in (await self.client.query(queries)).items():
            assert results == self.expected(queries[name]), queries[name]

    def _some_time(self):
        return self.clock.now() - self.chance.randrange(10, 50) * MINUTE


async def test_queries_equal_the_model_on_every_store(store, store_url, entity):
    is_slow = store_url.startswith("dynamodb")
    world = World(store, entity, seed=1)
    await world.fill(30 if is_slow else 120)
    for change in (world.remove, world.erase):
        await change()
        await world.check(world.queries(8 if is_slow else 32))


@pytest.mark.parametrize("seed", range(2))
async def test_cached_answers_follow_the_clock_and_every_change(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(merged_reader, "FIRST_ROWS", 2)  # So few rows then take several reads.
    world = World(make_store(f"sqlite:///{tmp_path}/lists.db"), "user", seed, cached=True)
    async with aclosing(world.engine):
        await world.fill(150)
        queries = world.queries(32)
        for change in (None, None, world.remove, None, world.erase, None, world.erase):
            if change:
                await change()
            else:
                world.clock.advance(world.chance.randrange(1, 8) * 60)
            await world.check(queries)
            await world.check(queries)
        assert min(world.client.cache_hit_rates().values()) > 0.3


@pytest.mark.parametrize("seed", range(3))
def test_the_pure_answers_equal_the_model(seed):
    chance, now = random.Random(seed), times.to_micros("2026-06-01")
    known = {key: Feature.parse(key, ttl) for key, ttl in [("user.a", "1h"), ("user.b", "never")]}
    entries = random_entries(chance, list(known), now, 150)
    live = [one for one in entries if one.feature != "user.a" or one.at > now - TTL]
    rows = {}
    for one in entries:
        row = make_row(known[one.feature], one.value, one.at, one.details)
        rows.setdefault((known[one.feature], one.owner), []).append(row)

    def lists(source):
        return sorted(rows.get(source, []), reverse=True)

    for _ in range(150):
        query = random_query(chance, list(known), list(known), now)
        request = to_request({"q": query}, 1).queries["q"]
        features = [known[key] for key in feature_keys(request)]
        plan = Plan.of(request, features, known.get(request.via), now)
        for entity_id in query.entity_ids:
            body = json.loads(msgspec.json.encode(answer(plan, entity_id, lists), enc_hook=list))
            found = _to_result(body, query, candidates_of(query))
            assert found == expected(query, entity_id, live, now), query


async def test_a_store_counts_each_list_in_each_span(store, entity):
    """The lists are longer than a page of the server's, and one has rows that were deleted."""
    size, key = 6000 if store.max_add_items == 1000 else 100, f"{entity}.a"
    engine, start = Engine(store), times.to_micros("2026-01-01")
    async with aclosing(engine):
        await engine.create_feature(Feature.parse(key, "never"))
        items = [Item(n, times.to_datetime(start + n)) for n in range(size)]
        for at in range(0, size, store.max_add_items):
            await engine.add(key, "long", items[at : at + store.max_add_items])
        await engine.add(key, "short", items[:3])
        await engine.remove_value(key, "short", 0)
        edges = [keys.time_prefix(start + n) for n in (0, 2, size, size + 1)]
        spans = [Span(*edges[n : n + 2]) for n in range(3)]
        found = await store.count_items(key, ["short", "none", "long"], spans, True)

    def count(rows, oldest):
        return Count(rows, keys.item_key(start + oldest, str(oldest)))

    assert found == [
        {"short": count(1, 1), "long": count(2, 0)},
        {"short": count(1, 2), "long": count(size - 2, 2)},
        {},
    ]


async def test_counting_several_lists_logs_no_warning(store, entity, caplog):
    caplog.set_level(logging.WARNING, "cassandra")
    async with aclosing(Engine(store)) as engine:
        await engine.create_feature(Feature.parse(f"{entity}.a", "never"))
        caplog.clear()
        assert await store.count_items(f"{entity}.a", ["a", "b"], [keys.ALL_TIME]) == [{}]
    logging.getLogger("cassandra.protocol").warning("Server warning: %s", "Batch is large")
    warned = [one for one in caplog.messages if one.startswith("Server warning")]
    assert warned == ["Server warning: Batch is large"]
