"""The sessions under the real CQL store: a process's, which meets faults, and the checker's."""

import asyncio
from collections.abc import Sequence
from itertools import chain

from listory.core import keys, times
from listory.core.errors import ListoryError, Unavailable
from listory.core.model import Consistency
from listory.runtime.clock import Clock
from listory.stores.cql.address import Address
from listory.stores.cql.session import Values
from listory.stores.cql.store import CqlStore
from simulator.clock import START, to_seconds
from simulator.cql import FIXED_ANSWERS, KEYSPACE, NAMES, Write, to_write
from simulator.process import Process
from simulator.quorum import Quorum
from simulator.replicas import PartitionKey, Replica
from simulator.tables import QUORUMS, check_write
from simulator.world import World

LONGEST_DELAY_SECONDS = 3  # A write that is late lands within this time.
_ADDRESS = Address((("replicas", 9042),), KEYSPACE)


class InstantSession:
    """Reads and writes all the replicas that it is given, with no delay and no faults."""

    label = ""

    def __init__(self, world: World, replicas: Sequence[Replica]) -> None:
        self._world = world
        self._replicas = replicas
        self._clock: Clock = world.clock

    def store(self) -> CqlStore:
        return CqlStore(self, _ADDRESS, "LOCAL_QUORUM", self._clock)

    async def run(
        self, cql: str, requests: Sequence[Values], consistency: Consistency = "LOCAL_QUORUM"
    ) -> list[list[Values]]:
        name = NAMES[cql]
        if name in FIXED_ANSWERS or not requests:
            return [FIXED_ANSWERS[name] for _ in requests]
        assert consistency == "LOCAL_QUORUM", "the model reads and writes at a quorum"
        if cql.startswith("SELECT"):
            return await self._read(name, requests)
        await self.run_batches(cql, [[values] for values in requests])
        return [[] for _ in requests]

    async def run_batches(self, cql: str, batches: Sequence[Sequence[Values]]) -> None:
        """These writes set the store up, long before any process's clock says that it starts."""
        for values in chain.from_iterable(batches):
            for replica in self._replicas:
                replica.apply(*to_write(NAMES[cql], values, START, senders_time=0))

    async def try_batches(
        self, cql: str, batches: Sequence[Sequence[Values]], *, is_logged: bool
    ) -> dict[int, ListoryError]:
        await self.run_batches(cql, batches)
        return {}

    async def run_page(
        self, cql: str, values: Values, size: int, state: bytes | None
    ) -> tuple[list[Values], bytes | None]:
        raise AssertionError("only a process scans")

    async def define(self, ddl: str) -> None:
        raise AssertionError("the simulated tables exist already")

    async def close(self) -> None:
        """It holds nothing."""

    async def _read(self, name: str, requests: Sequence[Values]) -> list[list[Values]]:
        quorum = Quorum(self._replicas, name, self._world.clock.now())
        return [quorum.answer(values) for values in requests]


class ProcessSession(InstantSession):
    """Reads from any two replicas, and acknowledges a write once any two have it.

    A write that times out reaches each replica at once, late or never. So does each list of a pack,
    apart from the others, which allows for an unlogged pack and for a batch log's late replay.
    """

    def __init__(self, process: Process) -> None:
        super().__init__(process.world, process.world.replicas)
        self._process = process
        self._clock = process.clock

    async def run_page(
        self, cql: str, values: Values, size: int, state: bytes | None
    ) -> tuple[list[Values], bytes | None]:
        name = NAMES[cql]
        quorum, asked = await self._reach_quorum(name, [])
        rows, state = quorum.page(values, size, state)
        self._note(name, rows, f"found on replicas {asked}")
        return rows, state

    async def run_batches(self, cql: str, batches: Sequence[Sequence[Values]]) -> None:
        if batches and not await self._send(NAMES[cql], batches):
            raise Unavailable("timed out")

    async def try_batches(
        self, cql: str, batches: Sequence[Sequence[Values]], *, is_logged: bool
    ) -> dict[int, ListoryError]:
        failures: dict[int, ListoryError] = {}
        for index, pack in enumerate(batches):
            if not await self._send(NAMES[cql], [pack]):
                failures[index] = Unavailable("timed out")
        return failures

    async def _send(self, name: str, batches: Sequence[Sequence[Values]]) -> bool:
        """Return whether the batches were acknowledged."""
        world, process = self._world, self._process
        sent_at = self._clock.now()
        await process.step()
        times_out, now = process.strikes("timeout"), world.clock.now()
        deleted = set()
        for batch in batches:
            partitions: dict[PartitionKey, list[tuple[Values, Write]]] = {}
            for values in batch:
                place, _ = write = to_write(name, values, now, sent_at)
                partitions.setdefault(place, []).append((values, write))
            for rows in partitions.values():
                self._send_partition(name, rows, times_out)
                if name == "DELETE_ITEM":
                    deleted |= {(place, key) for _, (place, one) in rows for (key,) in one.cells}
        if times_out:
            process.unacknowledged_deletes |= deleted
        else:
            process.unacknowledged_deletes -= deleted
        await process.crash_point()
        return not times_out

    def _send_partition(self, name: str, rows: list[tuple[Values, Write]], times_out: bool) -> None:
        fates = self._fates(times_out)
        for replica, fate in zip(self._world.replicas, fates, strict=True):
            self._deliver(name, [write for _, write in rows], replica, fate)
        result = f"{'times out' if times_out else 'lands'} ({', '.join(fates)})"
        self._note(name, [values for values, _ in rows], result)
        for values, write in rows:
            check_write(self._world, name, values, write)

    async def _read(self, name: str, requests: Sequence[Values]) -> list[list[Values]]:
        if self._process.is_spared(name):
            return await super()._read(name, requests)
        quorum, asked = await self._reach_quorum(name, requests)
        pages = [quorum.answer(values) for values in requests]
        if name == "FIND_KEYS" and self._process.strikes("short page"):
            pages = [page[:1] for page in pages]
        self._note(name, requests, f"finds {sum(map(len, pages))} on replicas {asked}")
        if self._process.strikes("zombie"):  # The answer is old by the time that it is used.
            await self._process.freeze(self._world.chance.uniform(0.05, 4))
        return pages

    async def _reach_quorum(
        self, name: str, requests: Sequence[Values]
    ) -> tuple[Quorum, tuple[int, ...]]:
        world = self._world
        await self._process.step()
        if self._process.strikes("timeout"):
            self._note(name, requests, "times out")
            raise Unavailable("timed out")
        asked = world.chance.choice(QUORUMS)
        return Quorum([world.replicas[n] for n in asked], name, world.clock.now()), asked

    def _fates(self, times_out: bool) -> list[str]:
        chance = self._world.chance
        if times_out:
            return chance.choices(["now", "late", "never"], k=3)
        fates = ["now"] * 3
        if self._process.strikes("missed write"):
            fates[chance.randrange(3)] = chance.choice(["late", "never"])
        return fates

    def _deliver(self, name: str, writes: list[Write], replica: Replica, fate: str) -> None:
        def land() -> None:
            for place, write in writes:
                replica.apply(place, write)

        def land_late() -> None:
            number = self._world.replicas.index(replica)
            self._world.note(f"replica {number}", f"gets the {name} that was sent at {sent_at:.3f}")
            land()

        sent_at = self._world.clock.seconds
        if fate == "now":
            land()
        elif fate == "late":
            delay = LONGEST_DELAY_SECONDS * self._world.chance.random() ** 2
            asyncio.get_running_loop().call_later(delay, land_late)

    def _note(self, name: str, requests: Sequence[Values], result: str) -> None:
        if self._world.is_traced:
            listed = "; ".join(" ".join(filter(None, map(_brief, values))) for values in requests)
            self._world.note(self._process.name, f"{name} {listed}: {result}")


def _brief(value: object) -> str:
    """Times are shown in seconds from the start, as events give them."""
    if isinstance(value, bytes) and len(value) >= keys.PLAIN_BYTES:
        identity = keys.identity_of(value).hex()[:4]
        return f"key@{_brief(keys.timestamp_of(value))}{identity and f'/{identity}'}"
    if isinstance(value, bytes):
        return value.hex()[:4]
    if value == times.FOREVER:
        return "for ever"
    if isinstance(value, int) and value > START // 2:
        return str(to_seconds(value))
    return str(value)
