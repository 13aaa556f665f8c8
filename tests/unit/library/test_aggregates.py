"""How aggregates and merges are read: what reaches Python, what is cached, and what is refused."""

import asyncio
import json
import pickle
from collections import Counter
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import httpx2
import numpy as np
import pytest

import listory
from listory import AggregateQuery, Column, CountQuery, Failure, InvalidInput, Item, ListQuery
from listory.client.http_backend import HttpBackend, _encode_request
from listory.client.queries import to_request
from listory.client.store_backend import StoreBackend
from listory.config.server import ServerSettings
from listory.core import limits, times
from listory.engine import aggregator
from listory.engine.cache import Cache
from listory.engine.engine import Engine
from listory.runtime.budgets import Budgets
from listory.runtime.retry import Retry
from listory.stores import make_store
from serving.app import create_app
from tests.support.histories import Intercepted, SetClock

READERS, FOLLOWS, STORIES = "story.readers", "user.follows", "author.stories"
NOW = datetime(2026, 6, 1, 12, tzinfo=UTC)
VIEWS = AggregateQuery(READERS, ["s"], windows=["1h", "all"])


class Rig:
    """A caching client, whose store's reads are counted, and another process that writes."""

    def __init__(self, url):
        self.clock = SetClock(times.to_micros(NOW))
        self.calls, self.rows_read = Counter(), 0
        self.release = asyncio.Event()
        cache = Cache({READERS: timedelta(days=1)}, clock=self.clock)
        store = Intercepted(make_store(url, clock=self.clock), self._around)
        self.engine = Engine(store, cache=cache, clock=self.clock)
        self.client = listory.AsyncClient(StoreBackend(self.engine), Retry(1), timeout=60)
        other = Engine(make_store(url, clock=self.clock), clock=self.clock)
        self.other = listory.AsyncClient(StoreBackend(other), Retry(1), timeout=60)

    async def add(self, feature, owner, minutes_ago, details=None):
        """Each item's value is its place among them."""
        items = [
            Item(f"u{n}", NOW - timedelta(minutes=ago), details and details[n])
            for n, ago in enumerate(minutes_ago)
        ]
        for start in range(0, len(items), 1000):
            await self.other.add_list_items(feature, owner, items[start : start + 1000])

    async def one(self, query):
        (result,) = (await self.client.query({"q": query}))["q"]
        return result

    async def views(self):
        return [window["count"] for window in (await self.one(VIEWS)).windows.values()]

    async def _around(self, name, call, arguments):
        self.calls[name] += 1
        if name == "count_items" and "broken" in arguments[1]:
            raise listory.StoreError("too many tombstones")
        if name == "count_items" and "long" in arguments[1]:
            raise listory.Unavailable("the read timed out")
        if name in ("count_items", "get_items") and "down" in arguments[1]:
            raise listory.Unavailable("no replica answers")
        if name == "count_items" and "huge" in arguments[1]:
            self.calls["held"] += 1
            await self.release.wait()
        result = await call(*arguments)
        self.calls["counted"] += name == "count_items"
        if name == "get_items":
            self.rows_read += len(result)
        return result


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(f"sqlite:///{tmp_path}/lists.db")
    async with rig.other:
        await rig.other.create_list(READERS, ttl="1d", value_entity="user", value_type="string")
        await rig.other.create_list(FOLLOWS, ttl="never", value_entity="author")
        await rig.other.create_list(STORIES, ttl="never")
        async with rig.client:
            yield rig


@pytest.fixture
async def remote(rig):
    transport = httpx2.ASGITransport(create_app(rig.engine, ServerSettings(), Budgets().holding))
    async with listory.AsyncClient(
        HttpBackend("http://test", 60, None, transport), Retry(1), 60
    ) as client:
        yield client


async def test_a_plain_count_ships_no_rows_and_is_never_cut_short(rig):
    await rig.add(READERS, "s", [1] * 10 + [120] * 10_000)
    windows = {"1h": {"count": 10}, "all": {"count": 10_010}}
    assert await rig.one(VIEWS) == listory.AggregateResult(windows, truncated=False)
    assert (rig.rows_read, rig.calls["count_items"]) == (0, 1)

    await rig.client.erase("user", "u3")
    assert await rig.views() == [9, 10_009]
    assert not (await rig.one(VIEWS)).truncated


async def test_the_store_still_counts_what_is_later_than_every_unswept_erasure(rig):
    await rig.add(READERS, "s", [1] * 600 + [30, 30, 30, 50, 120, 121])
    for who, minutes_ago in [("u600", 30), ("u0", 45), ("u604", 90)]:
        await rig.client.erase("user", who, at=NOW - timedelta(minutes=minutes_ago))
    await rig.client.erase("author", "u1")
    assert await rig.views() == [603, 604]
    assert rig.rows_read == 6

    for most, counts in [(604, [603, 604]), (603, [603, 603]), (599, [599, 599])]:
        found = await rig.one(replace(VIEWS, max_scanned=most))
        assert [window["count"] for window in found.windows.values()] == counts
        assert found.truncated == (most < 604)

    rig.clock.advance(601)  # A row that was scanned, and not counted, now leaves the hour.
    await rig.engine._erased.awaited()
    assert await rig.views() == [602, 604]

    await rig.client.erase("user", "u1", forever=True)
    rig.calls.clear()
    assert await rig.views() == [601, 603]
    assert not rig.calls["count_items"]


async def test_many_lists_are_counted_in_few_calls(rig):
    await rig.add(READERS, "499", [1, 2])
    results = await rig.client.query({"q": AggregateQuery(READERS, range(500))})
    assert [one.windows["all"]["count"] for one in results.aggregates("q")] == [0] * 499 + [2]
    assert rig.calls["count_items"] == 2


async def test_a_list_that_cannot_be_counted_costs_only_itself(rig):
    await rig.add(READERS, "s", [1])
    results = await rig.client.query({"q": AggregateQuery(READERS, ["broken", "s"])})
    assert results["q"][0] == Failure("store_error")
    assert results["q"][1].windows == {"all": {"count": 1}}


async def test_results_that_are_parsed_together_stay_with_their_lists(rig, monkeypatch):
    monkeypatch.setattr(limits, "AGGREGATE_BYTES", 5000)
    for owner, items in [("one", 1), ("many", 100), ("two", 2)]:
        await rig.add(STORIES, owner, range(items))
    query = AggregateQuery(STORIES, ["one", "many", "two", "one"], group_by="$value")
    one, many, two, again = (await rig.client.query({"q": query}))["q"]
    assert many == Failure("too_large")
    assert [(r.windows["all"]["count"], len(r.groups["all"])) for r in (one, two)] == [
        (1, 1),
        (2, 2),
    ]
    assert again == one
    assert again.windows is not one.windows


async def test_a_list_whose_count_times_out_is_scanned(rig):
    await rig.add(READERS, "long", [1] * 10 + [120] * 10_000)
    await rig.add(READERS, "s", [1])
    results = await rig.client.query({"q": replace(VIEWS, entity_ids=["long", "s", "down"])})
    long, short, down = results["q"]
    assert long == listory.AggregateResult({"1h": {"count": 10}, "all": {"count": 10_010}}, False)
    assert (short.windows["all"], down) == ({"count": 1}, Failure("unavailable"))
    assert rig.rows_read == 10_010


async def test_a_list_that_is_slow_to_count_costs_only_itself(rig):
    """The loop's clock jumps to half of the deadline, and then past it."""
    await rig.add(STORIES, "s", [1])
    query = AggregateQuery(STORIES, ["s", "huge"])
    asking = asyncio.create_task(rig.client.query({"q": query}, deadline_ms=60_000))
    loop = asyncio.get_running_loop()
    for held, counted in [(1, 0), (2, 1)]:
        while rig.calls["held"] < held or rig.calls["counted"] < counted:
            await asyncio.sleep(0.01)
        loop.time = lambda real=loop.time: real() + 31
    fine, late = (await asking)["q"]
    assert (fine.windows, late) == ({"all": {"count": 1}}, Failure("deadline_exceeded"))


@pytest.mark.parametrize("ops", [["count"], ["count", "distinct"]])
async def test_a_result_is_cached_until_an_item_leaves_a_window_or_expires(rig, ops):
    await rig.add(READERS, "s", [50, 24 * 60 - 30])

    async def views():
        """Also say whether the store was read."""
        before = rig.calls["count_items"] + rig.calls["get_items"]
        await rig.engine._erased.awaited()
        found = await rig.one(AggregateQuery(READERS, ["s"], windows=["1h", "all"], ops=ops))
        counts = [window["count"] for window in found.windows.values()]
        return counts, rig.calls["count_items"] + rig.calls["get_items"] > before

    assert await views() == ([1, 2], True)
    for seconds, expected in [
        (600, ([1, 2], False)),
        (0.001, ([0, 2], True)),
        (1199, ([0, 2], False)),
        (0.999, ([0, 1], True)),
    ]:
        rig.clock.advance(seconds)
        assert await views() == expected


async def test_another_process_s_erasure_reaches_a_cached_count(rig):
    await rig.add(READERS, "s", [1, 2, 3])
    for expected in (3, 2, 1):
        await rig.engine._erased.awaited()
        assert await rig.views() == await rig.views() == [expected] * 2
        await rig.other.erase("user", f"u{expected - 1}")
        rig.clock.advance(3)
    assert rig.client.cache_hit_rates() == {READERS: 0.5}


async def test_a_shortened_ttl_reaches_a_cached_count(rig):
    await rig.add(READERS, "s", [1, 120])
    await rig.engine._erased.awaited()
    assert await rig.views() == [1, 2]
    await rig.client.create_list(READERS, ttl="1h", value_type="string")
    assert await rig.views() == [1, 1]


async def test_a_busy_list_is_counted_at_most_once_a_second(rig):
    await rig.add(READERS, "s", [60] * aggregator.BUSY_ROWS)
    await rig.engine._erased.awaited()
    for seconds, expected in [(0, 1000), (0.5, 1000), (0.6, 0)]:
        rig.clock.advance(seconds)
        assert (await rig.views())[0] == expected


async def test_a_feed_reads_few_rows_of_lists_that_cannot_reach_it(rig):
    await rig.add(FOLLOWS, "me", range(200))
    for author in range(200):
        await rig.add(STORIES, f"u{author}", range(20 * author, 20 * author + 20))
    feed = await rig.one(ListQuery(STORIES, ["me"], via=FOLLOWS, limit=21))
    assert feed.entity_ids == ["u0"] * 20 + ["u1"]
    assert feed.truncated
    assert rig.calls["get_items"] == 1 + 200
    assert rig.rows_read < 200 + 200 * 20 / 2


async def test_what_is_no_number_is_passed_over_and_decimals_count(rig):
    prices = ["4.50", 2, True, "cheap", None, 10**400, [1]]
    await rig.add(STORIES, "a", range(7), [{"price": one, "big": 1e308} for one in prices])
    ops = ["sum:price", "min:price", "sum:big", "sum:none", "mean:none", "mean", "distinct:price"]
    found = await rig.one(AggregateQuery(STORIES, ["a"], ops=ops))
    assert list(found.windows["all"].values()) == [6.5, 2, None, 0, None, None, 6]


async def test_too_many_groups_cost_only_their_list(rig, monkeypatch):
    monkeypatch.setattr(limits, "AGGREGATE_BYTES", 10_000)
    await rig.add(STORIES, "many", range(200))
    await rig.add(STORIES, "few", range(2))
    query = AggregateQuery(STORIES, ["many", "few"], group_by="$value", top=1)
    many, few = (await rig.client.query({"q": query}))["q"]
    assert (many, few.groups) == (Failure("too_large"), {"all": [{"key": "u0", "count": 1}]})


@pytest.mark.parametrize(
    "since",
    [
        "2h",
        timedelta(hours=2),
        np.timedelta64(2, "h"),
        np.timedelta64(7200 * 10**9, "ns"),
        np.datetime64("2026-06-01T10:00:00.000000000"),
        times.to_micros(NOW) - 7200 * 10**6,
        np.int64(times.to_micros(NOW) - 7200 * 10**6),
    ],
    ids=repr,
)
async def test_a_time_may_be_given_in_many_ways(rig, remote, since):
    await rig.add(STORIES, "a", [119, 120, 121])
    for client in (rig.client, remote):
        results = await client.query({"q": ListQuery(STORIES, ["a"], since=since)})
        assert results.lists("q")[0].values == ["u0", "u1"]
        assert [one.value for one in await client.get_list_items(STORIES, "a", until=since)] == [
            "u2"
        ]


async def test_http_takes_the_integers_that_it_gives(rig, remote):
    await rig.add(STORIES, "a", [1, 2])
    query = {"kind": "list", "feature": STORIES, "entity_ids": ["a"]}
    http = remote._backend._http

    async def ask(**more):
        response = await http.post("/v1/query", json={"queries": {"q": query | more}})
        return response.json()["results"]["q"][0]

    newest = (await ask())["timestamps"][0]
    assert (await ask(until=newest))["values"] == ["u1"]
    page = await http.get(f"/v1/lists/{STORIES}/a?since={newest}")
    assert [item["value"] for item in page.json()["items"]] == ["u0"]


async def test_every_kind_of_result_crosses_http_whole(rig, remote):
    await rig.add(FOLLOWS, "me", [1, 2])
    details = [{"day": date(2026, 1, n), "genre": "é"} for n in (1, 2, 3)]
    await rig.add(STORIES, "u1", [1, 2, 3], details)
    where = {"day": {"gt": datetime(2026, 1, 1, tzinfo=UTC), "not": [date(2026, 1, 3)]}}
    queries = {
        "feed": ListQuery([STORIES], ["me"], via=FOLLOWS, where=where, details=True),
        "seen": CountQuery(STORIES, ["me"], ["u0", "u2"], via=FOLLOWS, window="2m"),
        "totals": AggregateQuery(STORIES, ["u1"], windows=[timedelta(minutes=2)], group_by="genre"),
    }
    results = await remote.query(queries)
    assert results == await rig.client.query(queries)
    (feed,), (seen,), (totals,) = results.values()
    assert (feed.values, feed.features, feed.entity_ids) == (["u1"], [STORIES], ["u1"])
    assert seen.counts == [1, 0]
    assert totals.groups == {"2m": [{"key": "é", "count": 2}]}


def test_a_request_names_only_what_it_uses_so_that_an_older_server_takes_it():
    body = _encode_request(to_request({"q": ListQuery(STORIES, ["a"], limit=5)}, 1))
    assert not any(name in body for name in (b"window", b"where", b"via"))


@pytest.mark.parametrize(
    "query",
    [
        ListQuery(STORIES, ["a"]),
        ListQuery(STORIES, ["a"], via_limit=np.int64(1000), where={}),
        CountQuery(STORIES, ["a"], [1], via_limit=5),
    ],
)
def test_so_does_one_that_was_pickled(query):
    body = _encode_request(to_request({"q": pickle.loads(pickle.dumps(query))}, 1))
    older = {"kind", "feature", "entity_ids", "values", "limit", "max_scanned"}
    assert json.loads(body)["queries"]["q"].keys() <= older


def test_a_result_that_was_pickled_before_it_had_a_module_of_its_own_loads():
    def pickled(name, state):
        """This is how Python writes an instance of a class with slots."""
        new = b"\x80\x02clistory.client.queries\n%b\n)\x81" % name.encode()
        return new + pickle.dumps(state, 2)[2:-1] + b"b."

    for expected, state in [
        (listory.ListResult([1], [2], False), [[1], [2], False, None]),
        (listory.CountResult([1], [2], False), [[1], [2], False]),
        (listory.ScalarResult(1), [1]),
        (Failure("too_large"), ["too_large"]),
    ]:
        assert pickle.loads(pickled(type(expected).__name__, state)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ops": ["avg:rating"]}, "ops: 'avg' is not an op"),
        ({"ops": ["count:rating"]}, "count takes no detail"),
        ({"ops": ["sum:"]}, "needs a detail's name"),
        ({"ops": ["decayed"]}, "needs a half-life"),
        ({"ops": ["decayed:0s"]}, "decayed: '0s' is not a duration above zero"),
        ({"ops": []}, "ops"),
        ({"ops": ["count"] * 17}, "<= 16.*ops"),
        ({"windows": ["1h"] * 9}, "<= 8.*windows"),
        ({"windows": ["1 hour"]}, "windows: '1 hour' is not a duration"),
        ({"windows": ["999999999999y"]}, "windows: .* is not a duration"),
        ({"windows": [3600]}, "windows: 3600 is not a duration"),
        ({"windows": ["1h"], "window": "1h"}, "either window or windows"),
        ({"window": "1h", "since": "1d"}, "either window or since"),
        ({"window": timedelta(hours=-1)}, "window: .* is not a duration above zero"),
        ({"window": np.timedelta64(5)}, "window: .* is not a duration"),
        ({"since": 1_780_000_000}, "since: .* is the unit right"),
        ({"until": 1_780_000_000 * 10**9}, "until: .* is the unit right"),
        ({"since": np.datetime64("NaT")}, "since: a time is"),
        ({"since": True}, "since: a time is"),
        ({"top": 1001}, "<= 1000.*top"),
        ({"max_scanned": 100_001}, "<= 100000.*max_scanned"),
        ({"where": "rating > 4"}, "where maps details to conditions"),
        ({"where": {"rating": {"ge": 4}}}, "where 'rating': 'ge' is not an operator"),
        ({"where": {"rating": None}}, "where 'rating': .* use exists"),
        ({"where": {"rating": list(range(1001))}}, "<= 1000.*where"),
        ({"where": {str(n): 1 for n in range(17)}}, "<= 16.*where"),
        ({"where": {"r": "\ud800"}}, "where 'r': .* not valid Unicode"),
        ({"where": {"r": {"not": ["\ud800"]}}}, "where 'r': .* not valid Unicode"),
        ({"where": {"\ud800": 1}}, "where: a detail's name is not valid Unicode"),
        ({"group_by": "\ud800"}, "group_by is not valid Unicode"),
        ({"ops": ["sum:\ud800"]}, "an op is not valid Unicode"),
        ({"where": {"r": 10**5000}}, "where 'r': .* over the limit"),
        ({"where": {"r": {"gt": -(10**5000)}}}, "where 'r': .* over the limit"),
        ({"where": {"r" * 257: 1}}, "name is over the limit of 256"),
        ({"group_by": "r" * 257}, "group_by is over the limit of 256"),
        ({"ops": ["sum:" + "r" * 253]}, "an op is over the limit of 256"),
        ({"where": {"r": np.timedelta64(5, "s")}}, "where 'r': a condition takes"),
        ({"where": {"r": np.datetime64("NaT")}}, "where 'r': .* cannot be null"),
        ({"where": {"r": np.ones((2, 2))}}, "where 'r': a condition takes"),
        ({"where": {"r": {"gt": np.True_}}}, "where 'r': gt takes a number"),
        ({"via": "\ud800"}, "surrogate|unknown feature"),
        ({"feature": "\ud800"}, "surrogate|unknown feature"),
        ({"since": "\ud800"}, "surrogate|since"),
        ({"windows": ["\ud800"]}, "surrogate|windows"),
        ({"via": FOLLOWS}, "via: user.follows holds ids of author, but story.readers"),
        ({"via": "user.folows"}, "did you mean user.follows"),
        ({"via_limit": 1001}, "<= 1000.*via_limit"),
        ({"feature": [READERS, STORIES]}, "cannot be merged"),
        ({"feature": []}, "feature"),
        ({"entity_ids": Column("id")}, "only feature_table can fill in"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
async def test_a_bad_argument_is_named_before_anything_is_read(rig, remote, options, message):
    query = AggregateQuery(**{"feature": READERS, "entity_ids": ["s"]} | options)
    for client in (rig.client, remote):
        with pytest.raises(InvalidInput, match=message):
            await client.query({"q": query})
    assert not rig.calls["count_items"] + rig.calls["get_items"]


async def test_a_whole_number_is_one_group_with_or_without_a_fraction(rig):
    marks = [4, 4.0, 4.5, "4", True, 1, [4], [4.0]]
    await rig.add(STORIES, "a", range(8), [{"mark": mark} for mark in marks])
    result = await rig.one(
        AggregateQuery(STORIES, ["a"], ops=["count", "distinct:mark"], group_by="mark", top=3)
    )
    assert result.windows["all"] == {"count": 8, "distinct:mark": 6}
    top = [(repr(group["key"]), group["count"]) for group in result.groups["all"]]
    assert top == [("4", 2), ("[4]", 2), ("'4'", 1)]

    await rig.other.add_list_items(STORIES, "b", [Item(4, NOW), Item(4.0, NOW)])
    result = await rig.one(AggregateQuery(STORIES, ["b"], group_by="$value"))
    assert result.groups["all"] == [{"key": 4, "count": 2}]


@pytest.mark.parametrize(
    "where",
    [
        {"ok": np.True_},
        {"n": np.array([1, 7])},
        {"n": np.array(1)},
        {"n": {"not": np.array([2.0]), "exists": np.True_}},
        {"day": np.datetime64("2026-01-01")},
        {"day": np.array(["2026-01-01"])},
        {"day": {"lt": np.datetime64("2026-01-01T12:00:00.000000000")}},
    ],
    ids=repr,
)
async def test_a_condition_takes_numpy_s_values(rig, remote, where):
    details = [{"ok": n == 1, "n": n, "day": date(2026, 1, n)} for n in (1, 2)]
    await rig.add(STORIES, "a", [1, 2], details)
    results = await remote.query({"q": ListQuery(STORIES, ["a"], where=where)})
    assert results.lists("q")[0].values == ["u0"]
