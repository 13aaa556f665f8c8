"""History's agent, on the in-memory transport and a real table."""

import random
from contextlib import suppress
from datetime import timedelta
from uuid import UUID

import pytest

from listory.core import keys, times
from listory.engine.spellings import Spellings
from listory.history import writing
from listory.history.table import HistoryTable
from listory.history.writing import HistoryWriter
from listory.runtime.clock import SYSTEM_CLOCK
from listory.runtime.retry import BRIEFLY
from pipeline.agents.history import HistoryAgent
from pipeline.processing.outcome import Counts
from pipeline.processing.recorder import Recorder
from pipeline.transports.memory import MemoryConsumer, MemoryGroup, MemoryTopic
from tests.support.histories import Crash, Intercepted
from tests.support.history_tables import read_all
from tests.support.streams import encoder_of, interpreter_of

NOW = SYSTEM_CLOCK.now()
NEVER = timedelta(days=1)


class Ending(MemoryConsumer):
    """Its fetches end with the first that is empty."""

    async def fetches(self):
        async for fetch in super().fetches():
            yield fetch
            if not fetch.records:
                return


class Rig:
    def __init__(self, project, store, stream):
        self.store, self.stream, self.counts = store, stream, Counts()
        self.table = HistoryTable(str(project.folder / "history"))
        self.table.create()
        self.group = MemoryGroup(MemoryTopic(stream, 3))
        self._encoder = encoder_of(project.settings, stream)
        self._interpreter = interpreter_of(project.settings, stream)

    def send(self, partition=0, **event):
        self.group.topic.append(self._encoder.encode({"timestamp": NOW, **event}), partition)

    def agent(self, interval=NEVER, append=None):
        append = append or writing.appending_to(self.table)
        writer = HistoryWriter(append, Spellings(self.store), BRIEFLY, interval)
        recorder = Recorder(self._interpreter, self.store, writer, BRIEFLY)
        return HistoryAgent(recorder, self._count)

    def consumer(self, records=1):
        return Ending(self.group, records, idle_seconds=0)

    async def drain(self):
        agent = self.agent()
        await agent.run(self.consumer())
        await agent.flush()

    def rows(self, *columns):
        rows = read_all(self.table, columns).to_pylist()
        return [tuple(row.values()) for row in rows]

    def _count(self, _, outcome):
        self.counts += outcome.counts


@pytest.fixture
async def rig_of(project, store, catalog):
    project.drop_declarations()
    for feature in project.settings.declared.by_key.values():
        await catalog.create(feature)
    return lambda stream: Rig(project, store, stream)


async def test_fetches_share_a_commit_and_their_offsets_wait_for_it(rig_of):
    rig = rig_of("reads")
    rig.send(user_id="u", story_id="new")
    rig.send(user_id="u", story_id="expired", timestamp=times.to_micros("2013-01-01"))
    rig.send(user_id="", story_id="anonymous")
    rig.group.topic.append(b"garbage")
    called = []

    async def note(name, call, arguments):
        called.append(name)
        return await call(*arguments)

    rig.store = Intercepted(rig.store, note)
    agent = rig.agent()
    await agent.run(rig.consumer())
    assert (rig.rows("value"), rig.group.lag) == ([], 4)
    await agent.flush()
    arrivals = [times.to_datetime(one.timestamp * 1000) for one in rig.group.topic.partitions[0]]
    assert rig.rows("value", "arrived_at") == [('"new"', arrivals[0]), ('"expired"', arrivals[1])]
    assert (rig.group.lag, len(rig.table.delta().file_uris())) == (0, 1)
    assert rig.counts == Counts(stored=2, skipped=1, refused=1)
    assert called
    assert all(name.startswith("get_") for name in called)


async def test_a_request_has_every_spelling_and_no_value(rig_of):
    rig, uuid = rig_of("removals"), UUID(int=0xABCDEF)
    request = {"scope": "VALUE", "entity_type": "user", "feature_name": "reading_history"}
    rig.send(**request, entity_id=str(uuid).upper(), value=str(uuid))
    await rig.drain()
    spellings = str(uuid), str(uuid).upper()
    assert set(rig.rows("kind", "entity_id", "value", "value_hash")) == {
        ("request", entity_id, None, keys.value_hash(f'"{value}"'))
        for entity_id in spellings
        for value in spellings
    }


async def test_a_deleted_features_items_are_not_kept(rig_of, catalog):
    rig = rig_of("reads")
    await catalog.retire("user.reading_history")
    rig.send(user_id="u", story_id="s")
    await rig.drain()
    assert (rig.rows("value"), rig.group.lag, rig.counts.skipped) == ([], 0, 1)


async def test_rows_are_committed_once_they_fill_their_memory(rig_of, monkeypatch):
    monkeypatch.setattr(writing, "GATHERED_BYTES", 2500)
    rig, sizes = rig_of("reads"), []
    for number in range(10):
        rig.send(user_id="u", story_id=str(number) * 1000)

    async def append(rows):
        sizes.append(len(rows))

    await rig.agent(append=append).run(rig.consumer(records=10))
    assert (sizes, rig.group.lag) == ([2] * 5, 0)


@pytest.mark.parametrize("seed", range(3))
async def test_crashes_rebalances_and_replays_leave_exactly_the_events_rows(rig_of, seed):
    rig, chance, expected = rig_of("follows"), random.Random(seed), set()
    group, crashes = rig.group, set()

    def crash_point(name):
        if chance.random() < 0.25:
            crashes.add(name)
            raise Crash

    async def append(rows):
        crash_point("before")
        rig.table.append(rows)
        crash_point("after")
        if chance.random() < 0.2:  # It rebalances, and perhaps goes back.
            back = chance.randint(0, 1)
            group.reset_offsets({n: max(0, at - back) for n, at in group.committed.items()})

    async def live():
        agent = rig.agent(chance.choice([timedelta(0), NEVER]), append)
        consumer = rig.consumer(chance.choice([1, 3]))
        with suppress(Crash):
            await agent.run(consumer)
            crash_point("gathering")
            await agent.flush()
        group.leave(consumer)

    for number in range(30):
        kind, at = chance.choice(["FOLLOW", "UNFOLLOW"]), NOW - chance.randrange(5)
        rig.send(number % 3, user_id="u", followed_id=str(number), kind=kind, timestamp=at)
        expected.add(
            ("add" if kind == "FOLLOW" else "change", f'"{number}"', times.to_datetime(at))
        )
        if number % 2 == 0:
            await live()
    while group.lag:
        await live()
    assert crashes == {"before", "after", "gathering"}
    assert set(rig.rows("kind", "value", "timestamp")) == expected
