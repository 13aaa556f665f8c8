"""Deadlines, bounds, retries and the cache, on a real store whose reads can be held up."""

import asyncio
from collections import Counter
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import httpx2
import msgspec
import pytest

import listory
from listory import Failure, Item, ListQuery, ScalarQuery
from listory.api.pages import PageQuery, decode_page, encode_page
from listory.api.protocol import Problem
from listory.client.store_backend import StoreBackend
from listory.config.server import ServerSettings
from listory.core import limits
from listory.core.errors import Refused
from listory.engine.cache import Cache
from listory.engine.engine import Engine
from listory.engine.query_runner import CONCURRENT_READS
from listory.runtime.budgets import Budgets
from listory.runtime.retry import Retry
from listory.stores import make_store
from serving.app import create_app
from tests.support.histories import Intercepted

HISTORY, TOPIC = "user.history", "story.topic"


class Rig:
    def __init__(self, url):
        self.url = url
        self.reads = Counter()
        self.running = self.most_running = self.held_up = self.failures = 0
        self.release = asyncio.Event()

    def client(self, age=None, max_bytes=2**20):
        ages = dict.fromkeys([HISTORY, TOPIC], age) if age else {}
        store = Intercepted(make_store(self.url), self.around)
        engine = Engine(store, cache=Cache(ages, max_bytes))
        return listory.AsyncClient(StoreBackend(engine), Retry(3), timeout=60)

    async def until_held_up(self, reads):
        """Wait until that many reads have begun, and only those of "slow" have yet to end."""
        async with asyncio.timeout(50):
            while self.reads.total() < reads or self.running > self.held_up:
                await asyncio.sleep(0.01)

    async def query_too_slowly(self, client, queries, reads):
        """The loop's clock then jumps to the deadline, so no read has to race it."""
        asking = asyncio.create_task(client.query(queries, deadline_ms=60_000))
        await self.until_held_up(reads)
        loop = asyncio.get_running_loop()
        loop.time = lambda real=loop.time: real() + 60
        async with asyncio.timeout(30):
            return await asking

    async def around(self, name, call, arguments):
        if name not in ("get_items", "get_scalars"):
            return await call(*arguments)
        self.reads[name] += 1
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            result = await call(*arguments)
            if arguments[1] == "slow":
                self.held_up += 1
                await self.release.wait()
            if arguments[1] == "buried":
                raise Refused("too many tombstones")
            if arguments[1] == "broken" or self.failures:
                self.failures = max(0, self.failures - 1)
                raise listory.Unavailable("timed out")
            return result
        finally:
            self.running -= 1


@pytest.fixture
async def other(tmp_path):
    """Another process, as far as a cache knows."""
    async with listory.connect_async(f"sqlite:///{tmp_path}/lists.db") as client:
        await client.create_list(HISTORY, ttl="never")
        await client.create_scalar(TOPIC)
        for user in ("u", "slow"):
            await client.add_list_items(HISTORY, user, [Item("a", "2026-01-01"), Item("b")])
        yield client


@pytest.fixture
def rig(other, tmp_path):
    return Rig(f"sqlite:///{tmp_path}/lists.db")


async def values(client, user="u", **options):
    return [item.value for item in await client.get_list_items(HISTORY, user, **options)]


async def test_a_deadline_gives_partial_results_with_each_failure_marked(rig):
    async with rig.client() as client:
        query = ListQuery(HISTORY, ["slow", "u", "broken"])
        results = await rig.query_too_slowly(client, {"q": query}, reads=3)
    slow, fine, broken = results["q"]
    assert (slow, fine.values, broken) == (
        Failure("deadline_exceeded"),
        ["b", "a"],
        Failure("unavailable"),
    )
    with pytest.raises(listory.Unavailable, match="deadline_exceeded"):
        results.lists("q")
    assert rig.running == 0


async def test_reads_are_concurrent_within_a_bound_and_small_queries_go_first(rig):
    queries = {"large": ListQuery(HISTORY, ["slow"] * 100), "small": ListQuery(HISTORY, ["u"])}
    async with rig.client() as client:
        results = await rig.query_too_slowly(client, queries, reads=CONCURRENT_READS + 1)
    assert results.lists("small")[0].values == ["b", "a"]
    assert rig.most_running == CONCURRENT_READS


async def test_what_does_not_fit_in_an_answer_is_marked_and_only_what_is_sent_counts(rig, other):
    items = [Item(n, details={"text": "x" * 4000}) for n in range(250)]
    await other.add_list_items(HISTORY, "big", items)
    async with rig.client() as client:
        plain, full = [
            (
                await client.query(
                    {"q": ListQuery(HISTORY, ["big"] * 60, limit=1000, details=details)}
                )
            )["q"]
            for details in (False, True)
        ]
    assert {len(one.values) for one in plain} == {250}
    sent = [one for one in full if one != Failure("too_large")]
    assert len(sent) == limits.ANSWER_BYTES // (250 * 4000)
    assert all(len(one.values) == 250 for one in sent)


async def test_the_deadline_holds_when_every_read_is_a_cache_hit(rig, other):
    await other.add_list_items(HISTORY, "big", [Item(n) for n in range(1000)])
    queries = {str(n): listory.CountQuery(HISTORY, ["big"] * 1000, [1]) for n in range(32)}
    async with rig.client(timedelta(hours=1)) as client:
        await client.unseen(HISTORY, "big", [1], max_scanned=limits.DEFAULT_SCANNED_ITEMS)
        results = await client.query(queries, deadline_ms=50)
    assert results["31"][-1] == Failure("deadline_exceeded")


async def test_retries_are_bounded(rig):
    async with rig.client() as client:
        rig.failures = 2
        assert await values(client) == ["b", "a"]
        rig.failures = 2
        assert await client.unseen(HISTORY, "u", ["a", "c"]) == ["c"]
        rig.failures = 3
        with pytest.raises(listory.Unavailable):
            await values(client)


@pytest.mark.parametrize(
    "operation",
    [
        lambda client: client.__aenter__(),
        lambda client: client.list_features(),
        lambda client: client.create_list("user.new", ttl="1d"),
        lambda client: client.create_scalar("user.new"),
        lambda client: client.delete_list(HISTORY),
        lambda client: client.delete_scalar(TOPIC),
        lambda client: client.add_list_items(HISTORY, "u", [Item("c")]),
        lambda client: client.set_scalar(TOPIC, "s", "art"),
        lambda client: client.remove_list_items_with_value(HISTORY, "u", "a"),
        lambda client: client.remove_all_list_items(HISTORY, "u"),
        lambda client: client.erase("user", "u"),
        lambda client: client.get_scalar(TOPIC, "s"),
    ],
)
async def test_every_operation_outlasts_one_failure_only_if_it_may_retry(rig, operation):
    async def attempt(retry):
        failures = [listory.Unavailable("timed out")]

        async def failing_once(name, call, arguments):
            if failures:
                raise failures.pop()
            return await call(*arguments)

        store = Intercepted(make_store(rig.url), failing_once)
        async with aclosing(Engine(store, retry=retry)) as engine:
            await operation(listory.AsyncClient(StoreBackend(engine), retry))

    with pytest.raises(listory.Unavailable):
        await attempt(Retry(1))
    await attempt(Retry(2))


async def test_a_list_that_the_store_refuses_is_named_is_not_retried_and_costs_only_itself(
    rig, caplog
):
    named = "the list user.history of 'buried' cannot be read: too many tombstones"
    async with rig.client() as client:
        with pytest.raises(Refused, match=named):
            await values(client, "buried")
        assert rig.reads["get_items"] == 1
        with pytest.raises(listory.StoreError, match=r"store_error\), for the id 'buried'"):
            await client.get_arrays(HISTORY, ["broken", "buried"], 1)
        assert rig.reads["get_items"] == 3
        refused, fine = (await client.query({"q": ListQuery(HISTORY, ["buried", "u"])}))["q"]
    assert (refused, fine.values) == (Failure("store_error"), ["b", "a"])
    assert named in caplog.text


async def test_over_http_a_refused_list_is_a_lasting_error_too(rig):
    async with aclosing(Engine(Intercepted(make_store(rig.url), rig.around))) as engine:
        transport = httpx2.ASGITransport(create_app(engine, ServerSettings(), Budgets().holding))
        async with httpx2.AsyncClient(transport=transport) as http:
            response = await http.get(f"http://test/v1/lists/{HISTORY}/buried")
    problem = msgspec.json.decode(response.content, type=Problem)
    assert (problem.status, problem.code, type(problem.error())) == (500, "store_error", Refused)


async def test_a_mistyped_cache_key_gets_a_warning(rig):
    with pytest.warns(UserWarning, match="cache: .*'user.histroy'.*did you mean user.history"):
        async with listory.connect_async(rig.url, cache={"user.histroy": "5s"}) as client:
            assert await values(client) == ["b", "a"]


async def test_cached_rows_without_details_do_not_answer_a_request_for_them(rig, other):
    await other.add_list_items(HISTORY, "v", [Item("a", details={"n": 1})])
    async with rig.client(timedelta(hours=1)) as client:
        for details, expected in ((False, None), (True, [{"n": 1}])):
            results = await client.query({"q": ListQuery(HISTORY, ["v"], details=details)})
            assert results.lists("q")[0].details == expected


async def test_the_cache_is_off_by_default(rig):
    async with rig.client() as client:
        await values(client), await values(client)
        assert (rig.reads["get_items"], client.cache_hit_rates()) == (2, {})


async def test_a_removed_item_is_served_until_its_entry_ages_out(rig, other):
    async with (
        rig.client(timedelta(hours=1)) as patient,
        rig.client(timedelta(seconds=0.05)) as brief,
    ):
        await values(patient), await values(brief)
        await other.remove_list_items_with_value(HISTORY, "u", "b")
        await asyncio.sleep(0.06)
        assert await values(brief) == ["a"]
        assert await values(patient) == ["b", "a"]
        for since, expected in (("2026-01-02", ["b"]), ("2025-06-01", ["b", "a"])):
            assert await values(patient, since=since) == expected
        assert patient.cache_hit_rates() == {HISTORY: 3 / 4}  # All four reads share an entry.
        await patient.remove_all_list_items(HISTORY, "u")  # its own write shows at once
        assert await values(patient) == []


@pytest.mark.parametrize("options", [{}, {"since": "2020-01-01"}])
async def test_a_cached_item_still_expires_on_time(rig, other, options):
    async with rig.client(timedelta(hours=1)) as client:
        assert await values(client, **options) == ["b", "a"]
        await other.create_list(HISTORY, ttl="1h")
        await client.list_features()
        assert await values(client, **options) == ["b"]


async def test_a_page_kept_ready_to_send_is_reused_until_it_expires_or_is_written(rig, other):
    cache = Cache({HISTORY: timedelta(hours=1)})
    async with aclosing(
        Engine(Intercepted(make_store(rig.url), rig.around), cache=cache)
    ) as engine:

        async def sent():
            body = await engine.get_encoded_page(HISTORY, "u", PageQuery(), encode_page)
            return [item.value for item in decode_page(body)]

        assert await sent() == await sent() == ["b", "a"]
        assert rig.reads["get_items"] == 1
        await other.create_list(HISTORY, ttl="1h")
        await engine.features()
        assert await sent() == ["b"]
        await engine.remove_all(HISTORY, "u")
        assert await sent() == []


async def test_concurrent_misses_share_one_load_that_outlives_a_deadline(rig):
    async with rig.client(timedelta(hours=1)) as client:
        hasty = rig.query_too_slowly(client, {"q": ListQuery(HISTORY, ["slow"])}, reads=1)
        assert (await hasty)["q"] == [Failure("deadline_exceeded")]
        waiting = asyncio.gather(*(values(client, "slow", since="2020-01-01") for _ in range(20)))
        await asyncio.sleep(0.01)
        rig.release.set()
        assert await waiting == [["b", "a"]] * 20
        assert rig.reads["get_items"] == 1


async def test_neither_a_failure_nor_a_load_from_before_a_write_is_kept(rig):
    async with rig.client(timedelta(hours=1)) as client:
        rig.failures = 1
        assert await values(client) == ["b", "a"]
        before = asyncio.create_task(values(client, "slow"))
        await rig.until_held_up(reads=3)
        # With no time, the removal would first read the list, and be held up too.
        await client.remove_all_list_items(HISTORY, "slow", at=datetime.now(UTC))
        rig.release.set()
        await before
        assert await values(client, "slow") == []


async def test_the_cache_is_bounded_in_bytes_and_batches_scalars(rig, other):
    await other.set_scalar(TOPIC, 1, "art")

    async def topics(client, ids):
        return (await client.query({"q": ScalarQuery(TOPIC, ids)})).scalars("q")

    async with rig.client(timedelta(hours=1), max_bytes=20_000) as client:
        await topics(client, [1, 2])
        assert await topics(client, [2, 1, 3]) == [None, "art", None]
        assert (rig.reads["get_scalars"], client.cache_hit_rates()) == (2, {TOPIC: 2 / 5})
        await topics(client, range(10, 110))
        await topics(client, [1])
        assert rig.reads["get_scalars"] == 4


async def test_requests_for_a_wrong_key_share_their_reads_of_the_definitions(rig):
    reads = Counter()

    async def counting(name, call, arguments):
        reads[name] += 1
        return await call(*arguments)

    engine = Engine(Intercepted(make_store(rig.url), counting))
    async with listory.AsyncClient(StoreBackend(engine), Retry(1)) as client:
        calls = (client.get_list_items("user.nothing", "u") for _ in range(200))
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(error) for error in errors} == {listory.UnknownFeature}
    assert reads["get_definitions"] <= 6
