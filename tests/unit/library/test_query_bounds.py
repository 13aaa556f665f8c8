"""What one request may cost: reads at once, time on the loop, memory, and work left behind."""

import asyncio
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from uuid import UUID

import pytest

import listory
from listory import AggregateQuery, Column, Failure, Item, ListQuery
from listory.client.store_backend import StoreBackend
from listory.core import times
from listory.engine import merged_reader
from listory.engine.cache import Cache
from listory.engine.engine import Engine
from listory.runtime.budgets import Budget, Budgets
from listory.runtime.retry import Retry
from listory.stores import make_store
from tests.support.histories import Intercepted, SetClock

FOLLOWS, STORIES, CACHED = "user.follows", "author.stories", "author.cached"
NOW = datetime(2026, 6, 1, 12, tzinfo=UTC)


class Rig:
    """A client whose store's reads are noted, and wait for as long as `is_held` says so."""

    def __init__(self, url, budgets=None):
        self.url, clock = url, SetClock(times.to_micros(NOW))
        self.reads, self.waiting, self.is_held = [], 0, lambda *_: False
        self.release = asyncio.Event()
        store = Intercepted(make_store(url, clock=clock), self._around)
        cache = Cache({CACHED: timedelta(days=1)}, clock=clock)
        self.engine = Engine(store, cache=cache, clock=clock, budgets=budgets)
        self.client = listory.AsyncClient(StoreBackend(self.engine), Retry(1), timeout=60)

    async def add(self, feature, owner, values, details=None):
        items = [Item(one, NOW - timedelta(seconds=n), details) for n, one in enumerate(values)]
        await self.client.add_list_items(feature, owner, items)

    def ask(self, query, deadline_ms=60_000):
        async def results():
            return (await self.client.query({"q": query}, deadline_ms=deadline_ms))["q"]

        return asyncio.create_task(results())

    async def settled(self, waiting):
        """Wait until so many reads are held, and any others that could start have done so."""
        async with asyncio.timeout(20):
            while self.waiting < waiting:
                await asyncio.sleep(0.001)
        for _ in range(50):
            await asyncio.sleep(0)
        return self.waiting

    async def _around(self, name, call, arguments):
        if name in ("get_items", "count_items"):
            self.reads.append((name, *arguments[:2]))
            if self.is_held(*self.reads[-1]):
                self.waiting += 1
                try:
                    await self.release.wait()
                finally:
                    self.waiting -= 1
        return await call(*arguments)


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(f"sqlite:///{tmp_path}/lists.db")
    async with listory.connect_async(rig.url) as maker:
        for feature in (FOLLOWS, STORIES, CACHED):
            await maker.create_list(feature, ttl="never")
    async with rig.client:
        yield rig


async def test_wide_merges_take_turns_so_that_the_first_ones_finish(rig):
    users = [f"u{n}" for n in range(8)]
    for user in users:
        await rig.add(FOLLOWS, user, [f"{user} {n}" for n in range(40)])
    await rig.ask(ListQuery(STORIES, users, via=FOLLOWS))
    owners = [owner.split()[0] for _, feature, owner in rig.reads if feature == STORIES]
    under_way = [set(owners[:at]) & set(owners[at:]) for at in range(len(owners))]
    assert (len(owners), max(map(len, under_way))) == (320, 2)


async def test_narrow_merges_do_not_wait_for_one_another(rig):
    rig.is_held = lambda *_: True
    asking = rig.ask(ListQuery([STORIES, CACHED], range(100)))
    assert await rig.settled(32) == 32
    rig.release.set()
    assert [one.values for one in await asking] == [[]] * 100


async def test_a_few_feeds_go_after_many_plain_lists(rig):
    feeds, plain = ListQuery(STORIES, range(40), via=FOLLOWS), ListQuery(STORIES, range(100))
    await rig.client.query({"feeds": feeds, "plain": plain})
    assert {feature for _, feature, _ in rig.reads[:64]} == {STORIES}


async def test_a_table_s_requests_are_sized_by_the_lists_that_they_may_read(rig, monkeypatch):
    await rig.client.create_scalar("user.idol", ttl="never")
    sizes, query = [], rig.engine.query

    async def noting(request):
        sizes.extend(len(one.entity_ids) for one in request.queries.values())
        return await query(request)

    monkeypatch.setattr(rig.engine, "query", noting)
    for options, expected in [
        ({"via": FOLLOWS}, [1] * 40),
        ({"via": FOLLOWS, "via_limit": 100}, [40]),
        ({"via": "user.idol"}, [40]),
    ]:
        sizes.clear()
        feed = ListQuery(STORIES, Column("id"), **options)
        await rig.client.feature_table({"id": list(range(40))}, {"feed": feed})
        assert sizes == expected


async def test_a_cached_merge_gives_way_to_others(rig):
    await rig.add(FOLLOWS, "me", range(320))
    feed = ListQuery(CACHED, ["me"], via=FOLLOWS)
    await rig.ask(feed)
    hits, asking = [0], rig.ask(feed)
    while not asking.done():
        await asyncio.sleep(0)
        hits.append(rig.engine._cache._hits[CACHED])
    assert hits[-1] == 320
    assert max(after - before for before, after in pairwise(hits)) <= 32


def jump(seconds):
    """Move the event loop's clock on."""
    loop = asyncio.get_running_loop()
    loop.time = lambda real=loop.time: real() + seconds


async def test_counts_that_are_split_share_one_bound(rig):
    rig.is_held = lambda *_: True
    asking = rig.ask(AggregateQuery(STORIES, range(1000)))
    assert await rig.settled(4) == 4
    jump(31)
    assert await rig.settled(4 + 32) == 4 + 32
    rig.release.set()
    assert {one.windows["all"]["count"] for one in await asking} == {0}


async def test_lists_that_cannot_be_counted_together_share_that_bound(rig):
    rig.is_held = lambda *_: True
    ids = [str(UUID(int=16 * n + 10)).upper() for n in range(300)]  # Each has two spellings.
    asking = rig.ask(AggregateQuery(STORIES, ids))
    assert await rig.settled(32) == 32
    rig.release.set()
    assert {one.windows["all"]["count"] for one in await asking} == {0}


async def test_a_count_that_starts_late_is_split_in_time(rig):
    rig.is_held = lambda name, _, ids: name == "get_items" or "huge" in ids
    queries = {f"first {n}": ListQuery(STORIES, ["a"]) for n in range(31)}
    queries["first 0"] = ListQuery(STORIES, ["a", "b"])
    queries["q"] = AggregateQuery(STORIES, ["huge", *range(500)])
    asking = asyncio.create_task(rig.client.query(queries, deadline_ms=60_000))
    await rig.settled(32)
    jump(40)
    held, rig.release = rig.release, asyncio.Event()
    held.set()
    while not any("huge" in ids for _, _, ids in rig.reads):
        await asyncio.sleep(0.001)
    jump(11)
    while ("count_items", STORIES, ["248"]) not in rig.reads and not asking.done():
        await asyncio.sleep(0.001)
    jump(10)
    assert (await asking)["q"][1].windows == {"all": {"count": 0}}


async def test_a_load_is_given_up_soon_after_its_request(rig):
    rig.is_held = lambda *_: True
    asking = rig.ask(AggregateQuery(CACHED, ["a"], ops=["distinct"]))
    await rig.settled(1)
    jump(62)
    assert await asking == [Failure("deadline_exceeded")]
    assert await rig.settled(0) == 0


async def test_a_request_that_shared_such_a_load_begins_its_own(rig):
    await rig.add(CACHED, "a", range(3))
    rig.is_held, query = lambda *_: True, AggregateQuery(CACHED, ["a"])
    hasty = rig.ask(query, deadline_ms=20_000)
    await rig.settled(1)
    patient = rig.ask(query)
    while not rig.engine._cache._hits[CACHED]:
        await asyncio.sleep(0.001)
    rig.is_held = lambda *_: False
    jump(22)
    assert await hasty == [Failure("deadline_exceeded")]
    assert (await patient)[0].windows == {"all": {"count": 3}}


async def test_a_count_of_a_few_items_does_not_count_the_whole_list(rig):
    await rig.add(STORIES, "a", range(30))
    (found,) = await rig.ask(AggregateQuery(STORIES, ["a"], max_scanned=10))
    assert (found.windows, found.truncated) == ({"all": {"count": 10}}, True)
    assert rig.reads == [("get_items", STORIES, "a")]


@pytest.mark.parametrize("authors", [3, 40])
async def test_merges_that_are_larger_than_memory_take_more_rounds(rig, monkeypatch, authors):
    monkeypatch.setattr(merged_reader, "SMALL_ROUND_BYTES", 10_000)
    monkeypatch.setattr(merged_reader, "LARGE_ROUND_BYTES", 100_000)
    await rig.add(FOLLOWS, "me", range(authors))
    for author in range(authors):  # The lists share keys, which a round must not part.
        await rig.add(STORIES, author, range(240 // authors), {"n": author, "text": "x" * 2000})
    feed = ListQuery(STORIES, ["me"], via=FOLLOWS, limit=1000, where={"n": {"gte": 0}})
    (whole,) = await rig.ask(feed)
    assert len(set(zip(whole.values, whole.entity_ids, strict=True))) == len(whole.values) == 240
    assert whole.timestamps == sorted(whole.timestamps, reverse=True)

    budgets = Budgets()
    budgets.holding = Budget(400_000)
    tight = Rig(rig.url, budgets)
    query = AggregateQuery(STORIES, ["me"] * 4, via=FOLLOWS, ops=["count", "sum:n"])
    async with tight.client:
        totals = {"all": {"count": 240, "sum:n": 120 * (authors - 1)}}
        assert await tight.ask(query) == [listory.AggregateResult(totals, False)] * 4
