"""The coherent cache's races, and when it may be trusted. Kafka is a pair of queues here."""

import asyncio
import json
import struct
import sys
from contextlib import aclosing, closing
from datetime import timedelta
from uuid import uuid4

import pytest

from listory import Item, Unavailable
from listory.api.pages import PageQuery, encode_page
from listory.core.changes import Add, Removal, make_row
from listory.core.errors import Refused
from listory.core.model import Feature
from listory.core.uuids import in_base64
from listory.engine import cache as cache_module
from listory.engine import writer as writer_module
from listory.engine.cache import Cache
from listory.engine.catalog import Catalog
from listory.engine.coherence import records
from listory.engine.coherence.configured import staleness, streams_changing
from listory.engine.coherence.follower import LEASE_SECONDS, SILENCE_SECONDS, Follower
from listory.engine.coherence.invalidator import NO_INVALIDATOR, Invalidator
from listory.engine.engine import Engine
from listory.engine.sweep.run import Sweep, SweepOptions
from listory.engine.writer import Writer
from listory.runtime.retry import Retry
from listory.stores import make_store
from pipeline.ops import members
from pipeline.ops.moving.jobs import invalidator_of
from tests.support.histories import Intercepted, SetClock

LIKES = Feature.parse("user.likes", "never", "string")
TOPIC = Feature.parse("user.topic", "never", kind="scalar")
PLAIN = Feature.parse("user.plain", "never", "string")
COHERENT = LIKES.key, TOPIC.key
AGES = {feature.key: timedelta(hours=1) for feature in (LIKES, TOPIC, PLAIN)}
ONCE = Retry(attempts=1)


class Topic:
    """It is the writers' sink, and a feed that moves only when the test says so."""

    def __init__(self):
        self.unread, self.is_down = [], False
        self._reads, self._is_idle = asyncio.Queue(), asyncio.Event()

    async def send(self, sent):
        if self.is_down:
            raise Unavailable("Kafka is down")
        self.unread += sent

    async def check(self):
        pass

    async def read(self):
        self._is_idle.set()
        if isinstance(result := await self._reads.get(), Exception):
            raise result
        return result

    async def deliver(self, result):
        await self._is_idle.wait()
        self._is_idle.clear()
        self._reads.put_nowait(result)
        await self._is_idle.wait()

    def close(self):
        pass


class Rig:
    """A server's engine, beside a worker that publishes and a client that does not."""

    def __init__(self, store):
        self.clock, self.topic, self.store = SetClock(), Topic(), store
        self.loads, self.after_load, self.has_quorum = [], None, True
        self.cache = Cache(AGES, clock=self.clock, coherent=COHERENT)
        follower = Follower(self.cache, self.topic, {key: ["s"] for key in COHERENT})
        follower.start()
        watched = Intercepted(store, self._around)
        self.engine = Engine(watched, cache=self.cache, clock=self.clock, follower=follower)
        self.invalidator = Invalidator(COHERENT, self.topic, ONCE)
        self.worker = Writer(store, Catalog(store), ONCE, invalidator=self.invalidator)
        self.silent = Writer(store, Catalog(store), ONCE)

    async def _around(self, name, call, arguments):
        if name not in ("get_items", "get_scalars"):
            return await call(*arguments)
        self.loads.append("quorum" if arguments[-1] else "one")
        if arguments[-1] and not self.has_quorum:
            raise Unavailable("no quorum")
        found, pause, self.after_load = await call(*arguments), self.after_load, None
        if pause:
            await pause()
        return found

    def beat(self, partitions=(0, 1), features=COHERENT):
        beat = records.Heartbeat("s", frozenset(features), frozenset(partitions), 2)
        self.topic.unread.append(records.encode_heartbeat(beat))

    async def catch_up(self):
        unread, self.topic.unread = self.topic.unread, []
        await self.topic.deliver((unread, self.clock.monotonic()))

    async def follow(self):
        await self.catch_up()
        self.beat()
        await self.catch_up()

    def wait(self, seconds):
        self.clock.advance(seconds=seconds)

    async def values(self, user="u", feature=LIKES):
        page = await self.engine.get_page(feature.key, user, PageQuery())
        return [json.loads(row.value) for row in page.rows]

    async def is_cached(self):
        await self.values("probe")
        before = len(self.loads)
        await self.values("probe")
        return len(self.loads) == before

    async def held_read(self, read):
        """Start a read, and stop it once it has the store's answer. Return how to finish it."""
        has_answer, may_go_on = asyncio.Event(), asyncio.Event()

        async def pause():
            has_answer.set()
            await may_go_on.wait()

        async def finish():
            may_go_on.set()
            return await task

        self.after_load = pause
        task = asyncio.create_task(read)
        await has_answer.wait()
        return finish


def add(value, user="u", feature=LIKES, at=10**15):
    return [Add(feature, user, [make_row(feature, value, at)])]


def removal(value=None, name="likes", user="u"):
    return Removal("user", user, 2 * 10**15, name, value and json.dumps(value))


@pytest.fixture
async def rig(tmp_path):
    store = make_store(f"sqlite:///{tmp_path}/lists.db")
    for feature in (LIKES, TOPIC, PLAIN):
        await Catalog(store).create(feature)
    made = Rig(store)
    async with aclosing(made.engine):
        await made.follow()
        yield made


@pytest.mark.parametrize("gone", [removal("a"), removal(), removal(name=None)])
async def test_a_change_drops_every_read_of_its_list_and_no_other(rig, gone):
    async def reads():
        encoded = await rig.engine.get_encoded_page(LIKES.key, "u", PageQuery(), encode_page)
        return await rig.values(), [item["value"] for item in json.loads(encoded)["items"]]

    await reads(), await rig.values("other")
    await rig.worker.add(add("a"))
    assert await reads() == ([], [])
    await rig.catch_up()
    assert await reads() == (["a"], ["a"])
    await rig.worker.remove([gone])
    await rig.catch_up()
    assert await reads() == ([], [])
    await rig.values("other")
    assert rig.loads == ["quorum"] * 7


async def test_every_spelling_of_a_uuid_is_dropped(rig):
    uuid = uuid4()
    spellings = str(uuid), str(uuid).upper(), in_base64(uuid)
    assert [await rig.values(one) for one in spellings] == [[]] * 3
    await rig.worker.add(add("a", str(uuid)))
    await rig.catch_up()
    assert [await rig.values(one) for one in spellings] == [["a"]] * 3


async def test_a_load_from_before_a_change_is_neither_joined_nor_kept(rig):
    finish = await rig.held_read(rig.values())
    await rig.worker.add(add("a"))
    await rig.catch_up()
    assert await asyncio.wait_for(rig.values(), 60) == ["a"]
    assert await finish() == []
    assert await rig.values() == ["a"]


async def test_joining_a_load_for_one_id_takes_none_of_its_disowned_answers():
    cache, release = Cache(AGES), asyncio.Event()
    one, two = (TOPIC.key, "1", None), (TOPIC.key, "2", None)

    def loading(value):
        async def load(keys, _):
            await release.wait()
            return [value] * len(keys)

        return load

    first = asyncio.create_task(cache.get([one, two], loading("old"), len))
    await asyncio.sleep(0)
    cache.drop([cache.hasher.of_list(TOPIC.key, "1")])
    second = asyncio.create_task(cache.get([one, two], loading("new"), len))
    await asyncio.sleep(0)
    release.set()
    assert await asyncio.gather(first, second) == [["old", "old"], ["new", "old"]]
    assert (cache.peek(one), cache.peek(two)) == ("new", "old")


async def test_the_index_forgets_what_is_evicted_or_expired():
    async def load(keys, _):
        return ["x"] * len(keys)

    clock = SetClock()
    cache = Cache(AGES, 20_000, clock=clock)
    for number in range(100):
        await cache.get([(PLAIN.key, str(number), None)], load, len)
    assert 0 < len(cache._entries.by_hash) == len(cache._entries) < 20
    clock.advance(2 * 3600)
    await cache.get([(PLAIN.key, "last", None)], load, len)
    assert len(cache._entries.by_hash) == 1


async def test_a_follower_that_falls_behind_is_bypassed_and_then_trusted_again(rig):
    await rig.values(), await rig.values("other"), await rig.values(feature=PLAIN)
    await rig.worker.add(add("a"))
    rig.wait(LEASE_SECONDS)
    rig.loads.clear()
    assert await rig.values() == ["a"]
    await rig.values(feature=PLAIN)
    await rig.catch_up()
    await rig.values("other")
    assert rig.loads == ["one"]
    assert await rig.values() == ["a"]


async def test_heartbeats_that_waited_out_a_freeze_count_for_nothing(rig):
    await rig.values()
    rig.beat()
    await rig.silent.add(add("a"))
    rig.wait(SILENCE_SECONDS + 1)
    await rig.catch_up()
    assert not await rig.is_cached()
    await rig.follow()
    assert await rig.is_cached()
    assert await rig.values() == ["a"]


@pytest.mark.parametrize(
    ("beats", "is_cached"),
    [
        ([([0], COHERENT), ([1], COHERENT)], True),
        ([([0], COHERENT)], False),
        ([([0], COHERENT), ([1], [TOPIC.key])], False),
        ([([0, 2], COHERENT)], False),
        ([], False),
    ],
)
async def test_every_partition_needs_a_worker_that_publishes_the_feature(rig, beats, is_cached):
    for _ in range(int(SILENCE_SECONDS) + 1):
        rig.wait(1)
        for beat in beats:
            rig.beat(*beat)
        await rig.catch_up()
    assert await rig.is_cached() == is_cached


@pytest.mark.parametrize(
    "gap",
    [
        Unavailable("records were lost"),
        *(
            ([record], None)
            for record in (b"", b"\x02C1234", b"\x01C123", b"\x01H{}", b"\x01H\xff")
        ),
    ],
)
async def test_a_gap_empties_the_coherent_entries_and_disowns_their_loads(rig, gap, monkeypatch):
    monkeypatch.setattr("listory.engine.coherence.follower.RETRY_SECONDS", 0)
    await rig.values(), await rig.values(feature=PLAIN)
    finish = await rig.held_read(rig.values("slow"))
    await rig.silent.add(add("a") + add("a", "slow") + add("a", feature=PLAIN))
    await rig.topic.deliver(gap)
    assert not await rig.is_cached()
    await rig.follow()
    await finish()
    assert await rig.is_cached()
    assert (await rig.values(), await rig.values("slow")) == (["a"], ["a"])
    assert await rig.values(feature=PLAIN) == []


async def test_with_no_quorum_a_read_is_served_but_not_kept(rig):
    await rig.silent.add(add("t", feature=TOPIC))
    rig.has_quorum = False
    assert [await rig.engine.get_scalar(TOPIC.key, "u") for _ in range(2)] == ['"t"'] * 2
    assert rig.loads == ["quorum", "one", "one"]
    rig.has_quorum = True
    rig.wait(cache_module.NO_QUORUM_SECONDS)
    await rig.follow()
    assert await rig.is_cached()


async def test_a_list_with_no_quorum_costs_only_itself_until_many_have_none(rig):
    async def loads_of_two_reads(user):
        rig.loads.clear()
        await rig.values(user), await rig.values(user)
        return rig.loads

    rig.has_quorum = False
    assert await loads_of_two_reads("rate-limited") == ["quorum", "one", "one"]
    rig.has_quorum = True
    assert await loads_of_two_reads("healthy") == ["quorum"]
    rig.has_quorum = False
    for number in range(cache_module.NO_QUORUM_LISTS - 1):
        await rig.values(f"user-{number}")
    assert await loads_of_two_reads("in an outage") == ["one", "one"]


async def test_a_follower_that_meets_a_bug_says_so(rig, caplog):
    rig.topic._reads.put_nowait(RuntimeError("a bug"))
    while "its follower has stopped" not in caplog.text:
        await asyncio.sleep(0)
    assert not await rig.is_cached()


async def test_an_engines_own_write_shows_at_once_and_spares_other_lists(rig):
    await rig.values(feature=PLAIN), await rig.values("other", PLAIN)
    await rig.engine.add(PLAIN.key, "u", [Item("a")])
    rig.loads.clear()
    assert (await rig.values(feature=PLAIN), await rig.values("other", PLAIN)) == (["a"], [])
    assert len(rig.loads) == 1


async def test_a_removal_that_could_not_publish_fails_and_its_repeat_publishes(rig):
    await rig.silent.add(add("a"))
    assert await rig.values() == ["a"]
    rig.topic.is_down = True
    await rig.worker.add(add("a", feature=PLAIN))
    with pytest.raises(Unavailable):
        await rig.worker.remove([removal("a")])
    rig.topic.is_down = False
    await rig.worker.remove([removal("a")])
    await rig.catch_up()
    assert await rig.values() == []


@pytest.mark.parametrize("failure", [Refused("no"), Unavailable("timed out")])
async def test_a_write_that_failed_but_landed_is_published(rig, failure):
    async def around(name, call, arguments):
        result = await call(*arguments)
        if name == "put_items":
            raise failure
        return result

    await rig.values()
    store = Intercepted(rig.store, around)
    with pytest.raises(type(failure)):
        await Writer(store, Catalog(store), ONCE, invalidator=rig.invalidator).add(add("a"))
    await rig.catch_up()
    assert await rig.values() == ["a"]


async def test_a_change_is_published_only_after_its_last_write(rig):
    async def around(_name, call, arguments):
        await rig.catch_up()
        await rig.values()
        return await call(*arguments)

    store = Intercepted(rig.store, around)
    worker = Writer(store, Catalog(store), ONCE, invalidator=rig.invalidator)
    await rig.silent.remove([removal("late")])
    await worker.add(add("a") + add("late"))
    await rig.catch_up()
    assert await rig.values() == ["a"]
    await worker.remove([removal("a")])
    await rig.catch_up()
    assert await rig.values() == []


async def test_a_long_removal_publishes_its_later_deletes(rig, monkeypatch):
    monkeypatch.setattr(writer_module, "KEYS_AT_FIRST", 1)
    await rig.silent.add(add("a") + add("a", at=10**15 + 1))
    (search,) = await rig.worker.begin([removal("a")])
    await rig.catch_up()
    assert await rig.values() == ["a"]
    await rig.worker.finish(search)
    await rig.catch_up()
    assert await rig.values() == []


async def test_a_sweep_publishes_the_lists_that_it_deletes_from(rig, monkeypatch):
    monkeypatch.setattr("listory.engine.unswept.REFRESH_SECONDS", 0)
    monkeypatch.setattr("listory.engine.catalog.LEASE_SECONDS", 0)
    await Catalog(rig.store).create(Feature.parse(LIKES.key, "never", "string", value_entity="s"))
    await rig.silent.add(add("a") + add("b", "other"))
    await rig.silent.remove([Removal("s", "a", 2 * 10**15)])
    await Sweep(rig.store, SweepOptions(), ONCE, invalidator=rig.invalidator).run()
    published = [records.decode(record) for record in rig.topic.unread]
    assert published == [(), (rig.cache.hasher.of_list(LIKES.key, "u"),)]


def test_the_records_keep_their_form_since_releases_share_the_topic():
    hasher = Cache({"user.likes@2": timedelta(1)}).hasher
    assert hasher.of_removals([removal(name="likes@trial")]) == {0x40A802C3}
    assert records.encode_changes([1, 2]) == [b"\x01C" + struct.pack("<II", 1, 2)]
    many = range(records.HASHES_A_RECORD + 1)
    assert [n for one in records.encode_changes(many) for n in records.decode(one)] == list(many)


def test_the_settings(project):
    project.edit('name = "follows"\n', 'name = "follows"\ncoherent = true\n')
    assert "lists #3: coherent = true needs a cache" in project.refuses("config")
    project.edit("coherent = true", 'cache = "10m"\ncoherent = true')
    assert streams_changing(project.settings) == {"user.follows": ["follows", "removals"]}
    project.edit('topic = "likes"', 'topic = "listory.invalidations"')
    assert "has another use" in project.refuses("config")


def test_a_client_with_no_coherent_feature_loads_no_kafka(project):
    project.edit('name = "follows"\n', 'name = "follows"\ncache = "10m"\n')
    project.run("apply", "--store-only")
    program = (
        "import listory, sys; store = listory.connect(); store.erase('user', 'u'); "
        "store.get_list_items('user.follows', 'u'); assert 'confluent_kafka' not in sys.modules"
    )
    project.run("-c", program, program=sys.executable)


@pytest.mark.parametrize(
    ("destination", "publishes"),
    [
        ("scylla://db1/ks", True),
        ("cassandra://app:secret@db2:9042/KS", True),
        ("scylla://db1/other", False),
        ("sqlite:///ks", False),
    ],
)
def test_a_copy_publishes_however_its_own_store_is_spelt(project, destination, publishes):
    project.edit('"reading_history"', '"reading_history"\ncache = "1h"\ncoherent = true')
    project.edit("sqlite:///listory.db", "scylla://db1/ks")
    with closing(invalidator_of(destination, project.settings)) as invalidator:
        assert (invalidator is not NO_INVALIDATOR) == publishes


async def test_a_jobs_rehearsal_is_a_retried_write_that_changes_nothing(rig):
    send, failures = rig.topic.send, [Unavailable("timed out")]

    async def time_out_once(sent):
        if failures:
            raise failures.pop()
        await send(sent)

    rig.topic.send = time_out_once
    await Invalidator(COHERENT, rig.topic, Retry(attempts=2)).rehearse()
    assert [records.decode(record) for record in rig.topic.unread] == [()]


def test_a_worker_that_does_not_publish_is_stale_but_stores_alike(project):
    before = {members.client_id(project.settings, "reads"): ["host"]}
    unaffected = members.client_id(project.settings, "follows")
    project.edit('"reading_history"', '"reading_history"\ncache = "1h"\ncoherent = true')
    assert members.stale(before, project.settings, "reads") == before
    assert members.hosts_storing_otherwise(before, project.settings, "reads", []) == []
    assert members.client_id(project.settings, "follows") == unaffected


def test_a_removal_does_not_take_it_on_trust_that_servers_are_coherent(project):
    project.edit('"reading_history"', '"reading_history"\ncache = "1h"\ncoherent = true')
    assert staleness(project.settings, "user.reading_history") == (
        "for 1h more, or for 1s once they and the workers run it as coherent"
    )


def test_nor_does_an_explanation(project):
    project.edit('"reading_history"', '"reading_history"\ncache = "1h"\ncoherent = true')
    project.run("apply", "--store-only")
    said = project.run("explain", "user.reading_history", "u1", "--store-only").stdout
    assert "for 1h more, or for 1s once they and the workers run it as coherent" in said
