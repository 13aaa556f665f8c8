"""What listory/client/backend.py asks: a store and a server give the same answers and errors."""

from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from functools import partial

import httpx2
import numpy as np
import pytest

import listory
from listory import CountQuery, InvalidInput, Item, ListQuery, ScalarQuery, UnknownFeature
from listory.client.http_backend import HttpBackend
from listory.client.store_backend import StoreBackend
from listory.config.server import ServerSettings
from listory.core import times
from listory.engine.engine import Engine
from listory.runtime.budgets import Budgets
from listory.runtime.retry import Retry
from listory.stores import make_store
from serving.app import create_app
from tests.support.histories import Intercepted
from tests.support.items import values

HISTORY, ANYTHING, MEMBER = "user.history", "user.anything", "user.member"
AWKWARD_ID = "a/b %😀."
FAILURES = {"down": listory.Unavailable, "broken": listory.StoreError}


def at(second):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=second)


def client_of(backend):
    return listory.AsyncClient(backend, Retry(1), timeout=30)


async def fail_some_lists(name, call, arguments):
    if name == "get_items" and arguments[1] in FAILURES:
        raise FAILURES[arguments[1]]("the store failed")
    return await call(*arguments)


@pytest.fixture
async def engine(tmp_path):
    store = Intercepted(make_store(f"sqlite:///{tmp_path}/lists.db", 30), fail_some_lists)
    async with aclosing(Engine(store)) as made:
        yield made


@pytest.fixture
async def direct(engine):
    client = await client_of(StoreBackend(engine))
    await client.create_list(HISTORY, ttl="never", value_type="integer")
    await client.create_list(ANYTHING, ttl="never")
    await client.create_scalar(MEMBER)
    return client


@pytest.fixture
async def remote(engine, direct):
    transport = httpx2.ASGITransport(create_app(engine, ServerSettings(), Budgets().holding))
    async with client_of(HttpBackend("http://test", 30, None, transport)) as client:
        yield client


@pytest.fixture(params=["store", "http"])
def client(request, direct, remote):
    return direct if request.param == "store" else remote


@pytest.fixture
def fill(direct):
    async def add_oldest_first(user, values):
        items = [Item(value, at(n), {"n": n}) for n, value in enumerate(values)]
        await direct.add_list_items(HISTORY, user, items)

    return add_oldest_first


async def test_features_come_with_their_whole_definitions(client, direct):
    await direct.create_list("story.readers@2", ttl="36h", value_type="string")
    await direct.delete_list(ANYTHING)
    assert set(await client.list_features()) == {
        listory.Feature("user", "history", value_type="integer"),
        listory.Feature("user", "anything", retired=True),
        listory.Feature("user", "member", kind="scalar"),
        listory.Feature("story", "readers", "2", timedelta(hours=36), "string"),
    }


async def test_items_come_back_newest_first_within_since_and_until(client, direct):
    await direct.add_list_items(HISTORY, "u", [Item(n, at(n)) for n in (3, 1, 4, 2, 5)])
    get = partial(client.get_list_items, HISTORY)
    assert values(await get("u")) == [5, 4, 3, 2, 1]
    assert values(await get("u", since=at(2), until=at(4))) == [3, 2]
    assert values(await get("u", since="2026-01-01T02:00:04+02:00")) == [5, 4]
    assert await get("u", limit=1) == [Item(5, at(5))]
    assert await get("u", since=at(4), until=at(2)) == []
    assert await get("stranger") == []


@pytest.mark.parametrize("user", [AWKWARD_ID, "..", "u\n", 7])
async def test_details_come_on_request_for_any_id(client, fill, user):
    await fill(user, [3])
    assert await client.get_list_items(HISTORY, user, details=True) == [Item(3, at(0), {"n": 0})]
    assert await client.get_list_items(HISTORY, user) == [Item(3, at(0))]


async def test_values_keep_their_types(client, direct):
    mixed = [7, 7.0, "7", True, [7], {"n": 10**30}]
    await direct.add_list_items(ANYTHING, "u", [Item(one, at(-n)) for n, one in enumerate(mixed)])
    results = await client.query({"q": ListQuery(ANYTHING, ["u"])})
    assert repr(values(await client.get_list_items(ANYTHING, "u"))) == repr(mixed)
    assert repr(results.lists("q")[0].values) == repr(mixed)


async def test_pages_neither_skip_nor_repeat_among_one_timestamp(client, direct):
    await direct.add_list_items(HISTORY, "u", [Item(number, at(1)) for number in range(9)])
    pages = [await client.get_list_items(HISTORY, "u", limit=3)]
    while pages[-1].next:
        pages.append(await client.get_list_items(HISTORY, "u", limit=3, cursor=pages[-1].next))
    assert [len(page) for page in pages] == [3, 3, 3]
    assert sorted(value for page in pages for value in values(page)) == list(range(9))


async def test_one_call_answers_every_kind_in_the_order_of_the_ids(client, direct, fill):
    await fill(AWKWARD_ID, [1, 2, 1])
    await fill(7, [3])
    await direct.set_scalar(MEMBER, 7, False)
    ids = ["nobody", 7, AWKWARD_ID, np.int64(7)]
    results = await client.query(
        {
            "history": ListQuery(HISTORY, ids, details=True, since=at(0), until=at(2)),
            "shown": CountQuery(HISTORY, ids, [1, "3", np.int64(9), 1]),
            "member": ScalarQuery(MEMBER, ids),
        },
        deadline_ms=30_000,
    )
    history = results.lists("history")
    assert [result.values for result in history] == [[], [3], [2, 1], [3]]
    assert history[2] == listory.ListResult(
        [2, 1], [times.to_micros(at(1)), times.to_micros(at(0))], False, [{"n": 1}, {"n": 0}]
    )
    counts = [result.counts for result in results.counts("shown")]
    assert counts == [[0, 0, 0, 0], [0, 1, 0, 0], [2, 0, 0, 2], [0, 1, 0, 0]]
    assert results.scalars("member") == [None, False, None, False]


async def test_a_result_says_when_it_was_cut_short(client, fill):
    await fill("u", [1, 2, 3, 3])
    queries = {
        "l": ListQuery(HISTORY, ["u"], limit=2, distinct=True),
        "c": CountQuery(HISTORY, ["u"], [3, 1], max_scanned=3),
    }
    assert await client.query(queries) == {
        "l": [listory.ListResult([3, 2], [times.to_micros(at(3)), times.to_micros(at(1))], True)],
        "c": [listory.CountResult([3, 1], [2, 0], True)],
    }


async def test_a_thousand_entities_at_once(client, direct, fill):
    for user in (0, 99, 100, 999):
        await direct.set_scalar(MEMBER, user, user)
        await fill(user, [user])
    queries = {"s": ScalarQuery(MEMBER, range(1000)), "l": ListQuery(HISTORY, range(1000))}
    results = await client.query(queries, deadline_ms=60_000)
    expected = [user if user in (0, 99, 100, 999) else None for user in range(1000)]
    assert results.scalars("s") == expected
    assert [next(iter(result.values), None) for result in results.lists("l")] == expected


async def test_a_failed_read_raises_for_a_page_and_is_marked_in_a_query(client):
    for user, error in FAILURES.items():
        with pytest.raises(error):
            await client.get_list_items(HISTORY, user)
    results = await client.query({"q": ListQuery(HISTORY, ["down", "u"])})
    assert results["q"] == [listory.Failure("unavailable"), listory.ListResult([], [], False)]


async def check_refused_alike(clients, call, error, message):
    refusals = set()
    for client in clients:
        with pytest.raises(error, match=message) as raised:
            await call(client)
        refusals.add((raised.type, str(raised.value), raised.value.reason))
    assert len(refusals) == 1


@pytest.mark.parametrize(
    ("query", "error", "message"),
    [
        (ListQuery("no.such", ["u"]), UnknownFeature, "unknown feature"),
        (ListQuery(MEMBER, ["u"]), UnknownFeature, "is a scalar feature"),
        (ScalarQuery(HISTORY, ["u"]), UnknownFeature, "is a list feature"),
        (CountQuery(HISTORY, ["u"], np.array([b"1"])), InvalidInput, "no JSON form"),
        (ListQuery(HISTORY, ["u"], since=1.5), InvalidInput, "since: a time is a datetime"),
        (ListQuery(HISTORY, [""]), InvalidInput, "entity id"),
        (ListQuery(HISTORY, range(1001)), InvalidInput, "'q'.*<= 1000"),
        (ListQuery(HISTORY, ["u"], limit=0), InvalidInput, "limit"),
        (ListQuery(HISTORY, ["u"], since="soon"), InvalidInput, "'q': since: 'soon' is not a time"),
        (CountQuery(HISTORY, ["u"], ["x"]), InvalidInput, "holds integer values"),
        (CountQuery(ANYTHING, ["u"], [None]), InvalidInput, "null"),
        (CountQuery(ANYTHING, ["u"], ["x" * 5000]), InvalidInput, "4,096 bytes"),
        (CountQuery(HISTORY, range(1000), range(1001)), InvalidInput, "1,000,000 counts"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
async def test_a_bad_query_is_refused_alike(direct, remote, query, error, message):
    await check_refused_alike([direct, remote], lambda one: one.query({"q": query}), error, message)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"feature": "user.histroy"}, UnknownFeature, "did you mean user.history"),
        ({"feature": f"{HISTORY}/a"}, UnknownFeature, "unknown feature"),
        ({"feature": MEMBER}, UnknownFeature, "is a scalar feature"),
        ({"entity_id": ""}, InvalidInput, "entity id"),
        ({"since": "soon"}, InvalidInput, "'soon' is not a time"),
        ({"cursor": "nonsense"}, InvalidInput, "not the `next` of an earlier page"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
async def test_a_bad_request_for_a_page_is_refused_alike(direct, remote, arguments, error, message):
    arguments = {"feature": HISTORY, "entity_id": "u"} | arguments
    await check_refused_alike(
        [direct, remote], lambda one: one.get_list_items(**arguments), error, message
    )


async def test_names_are_text_and_ids_come_in_a_list(client):
    with pytest.raises(InvalidInput, match="name is text, not 1"):
        await client.query({1: ListQuery(HISTORY, ["u"])})
    with pytest.raises(InvalidInput, match="must be a list"):
        ListQuery(HISTORY, "u1")


async def test_a_limit_is_judged_alike_by_every_call(client, fill):
    async def in_a_page(limit):
        return len(await client.get_list_items(HISTORY, "u", limit=limit))

    async def in_a_query(limit):
        results = await client.query({"q": ListQuery(HISTORY, ["u"], limit=limit)})
        return len(results.lists("q")[0].values)

    async def in_arrays(limit):
        return (await client.get_arrays(HISTORY, ["u"], limit)).lengths[0]

    await fill("u", [1, 2, 3])
    for count_items in (in_a_page, in_a_query, in_arrays):
        assert [await count_items(limit) for limit in (2, np.int64(2), 2.0, "2")] == [2] * 4
        for limit in (0, 10_001, 10**5000, 1.5, True, None, "many"):
            with pytest.raises(InvalidInput, match="is from 1 to 10,000, not") as refusal:
                await count_items(limit)
            assert refusal.value.reason == "over_limit"


async def test_a_server_refuses_every_write_and_keeps_its_cache_to_itself(remote):
    for write in (
        partial(remote.create_list, "user.new", ttl="1d"),
        partial(remote.delete_list, HISTORY),
        partial(remote.add_list_items, HISTORY, "u", [Item(1)]),
        partial(remote.remove_list_items_with_value, HISTORY, "u", 1),
        partial(remote.remove_all_list_items, HISTORY, "u"),
        partial(remote.erase, "user", "u"),
    ):
        with pytest.raises(listory.ConfigError, match="read-only"):
            await write()
    with pytest.raises(listory.ConfigError, match="the cache is the server's"):
        remote.cache_hit_rates()


async def test_a_cursor_goes_on_among_items_that_only_an_identity_tells_apart(client, direct):
    await direct.create_list("user.actions", ttl="never", identity=["n"], description="Clicks.")
    await direct.add_list_items("user.actions", "u", [Item("s", at(1), {"n": n}) for n in (1, 2)])
    first = await client.get_list_items("user.actions", "u", limit=1, details=True)
    rest = await client.get_list_items("user.actions", "u", cursor=first.next, details=True)
    assert sorted(item.details["n"] for item in first + rest) == [1, 2]
    shown = (await client.list_features())[0]
    assert (shown.identity, shown.description) == (("n",), "Clicks.")
