"""Each contender's load: reads as fast as it answers, and one add for every ten of them."""

import asyncio
import json
import time
from collections import Counter, defaultdict
from itertools import count, cycle

import listory
from bench import http_load, workloads
from bench.measure import Figures, Meter, expect
from bench.metrics import samples
from bench.reads import CONNECTIONS, ITEMS, Lists, Server
from bench.stage import Stage
from infra.project import Process
from listory.core import times
from listory.runtime.clock import SYSTEM_CLOCK

READS_AN_ADD, SECONDS = 10, 4
DRAWS = 1_000_000  # No run gets through this many, so the users never come round again.
WARM_UP_READS = 2  # There are this many for each user, which fills the cache.
CHECKED_LISTS, LAST_ADDS, PATIENCE_SECONDS = 50, 5, 60


class Load:
    """It makes no adds. `lists` is what the server should return."""

    def __init__(self, stage: Stage, server: Server, lists: Lists) -> None:
        self.stage, self.server, self.lists = stage, server, lists
        self.client = http_load.Client(server.port)
        self.answered = 0
        self._users, draws = list(lists), stage.plan.sized(DRAWS)
        self._requests = [server.request(user) for user in lists]
        self._readers = cycle(workloads.zipf(draws, len(lists), seed=1))
        self._writers = cycle(workloads.zipf(draws // READS_AN_ADD, len(lists), seed=2))
        self._stories = (f"new-{number}" for number in count())
        self._changed: dict[str, None] = {}

    async def measure(self, run: int) -> Figures:
        figures = await self.saturate()
        await self.check()
        return figures

    async def saturate(self) -> Figures:
        seconds = SECONDS * self.stage.plan.scale
        return await self.client.saturate(self.step, self.server.process.pid, CONNECTIONS, seconds)

    async def step(self) -> None:
        await self.client.call(self._requests[next(self._readers)])
        self.answered += 1
        if self.answered % READS_AN_ADD == 0:
            user = self._users[next(self._writers)]
            self._changed[user] = None
            await self.add(user)

    async def add(self, user: str) -> None:
        pass

    def note_add(self, user: str) -> tuple[str, int]:
        items = self.lists[user]
        item = next(self._stories), max(SYSTEM_CLOCK.now(), items[0][1] + 1)
        self.lists[user] = [item, *items[: ITEMS - 1]]
        return item

    async def read(self, user: str) -> list[tuple[str, int]]:
        return self.server.items(json.loads(await self.client.call(self.server.request(user))))

    async def check(self) -> None:
        """Check the lists that are read most, and others that changed, once the adds are in."""
        changed = list(self._changed)[-CHECKED_LISTS:]
        await self.await_lists([*self._users[:CHECKED_LISTS], *changed])
        self._changed.clear()
        self.client.close()

    async def await_lists(self, users: list[str]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        for user in users:
            while (found := await self.read(user)) != self.lists[user]:
                if time.monotonic() > deadline:
                    expect(found, self.lists[user], f"the list of {user}")
                await asyncio.sleep(0.005)


class FeastLoad(Load):
    """An add replaces the user's arrays. The load knows them, which spares Feast a read."""

    async def measure(self, run: int) -> Figures:
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        return await super().measure(run)

    async def add(self, user: str) -> None:
        async with self._locks[user]:  # Of two writes at once, the older could land last.
            _, now = self.note_add(user)
            values, timestamps = zip(*self.lists[user], strict=True)
            row = {"user_id": user, "values": values, "timestamps": timestamps}
            frame = {name: [cell] for name, cell in (row | {"at": times.to_text(now)}).items()}
            body = json.dumps({"feature_view_name": "history", "df": frame}).encode()
            await self.client.call(http_load.request("/write-to-online-store", body))


class CachedLoad(Load):
    """An add goes through Kafka and a worker, which tells the server's cache."""

    def __init__(
        self, stage: Stage, server: Server, lists: Lists, events: listory.Producer, worker: Process
    ) -> None:
        super().__init__(stage, server, lists)
        self.events, self._worker = events, worker

    async def add(self, user: str) -> None:
        story, at = self.note_add(user)
        self.events.send("reads", user_id=user, story_id=story, timestamp=times.to_datetime(at))

    async def measure(self, run: int) -> Figures:
        await self.wait_for_hits()
        while not run and self.answered < WARM_UP_READS * len(self.lists):
            await self.saturate()
        counted, before, worker = await self.cache_reads(), self.answered, Meter(self._worker.pid)
        figures = await self.saturate()
        answered, ended_at = self.answered - before, time.perf_counter()
        figures["worker_cpu_us"] = worker.cpu_us(answered)
        results = await self.cache_reads() - counted
        figures["hit_percent"] = 100 * results["hit"] / answered
        figures["bypassed"] = results["bypass"]
        # A worker that lags drops fewer lists, which would flatter the rate.
        await self.await_lists(list(self._changed)[-LAST_ADDS:])
        figures["behind_ms"] = 1000 * (time.perf_counter() - ended_at)
        await self.check()
        return figures

    async def wait_for_hits(self) -> None:
        """The cache is bypassed until the server has heard from the workers."""
        before, deadline = await self.cache_reads(), time.monotonic() + PATIENCE_SECONDS
        while (await self.cache_reads())["hit"] == before["hit"]:
            expect(time.monotonic() < deadline, True, "whether the cache has begun to hit")
            await self.read(self._users[0])
            await asyncio.sleep(0.02)

    async def cache_reads(self) -> Counter[str]:
        """Return the server's count of each result."""
        metrics = await self.client.call(http_load.request("/metrics"))
        reads = samples(metrics, "listory_cache_reads_total")
        return Counter({sample.labels["result"]: int(sample.value) for sample in reads})
