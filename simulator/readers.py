"""A long-lived reader: a real `Engine`, each of whose answers is judged as the run goes on."""

import asyncio
import json
from contextlib import suppress
from datetime import timedelta
from itertools import starmap

from listory.api.pages import PageQuery, encode_page
from listory.core import times
from listory.core.errors import Unavailable, UnknownFeature
from listory.engine.cache import Cache
from listory.engine.coherence.configured import streams_changing
from listory.engine.coherence.follower import LEASE_SECONDS, Follower
from listory.engine.engine import Engine
from listory.engine.unswept import REFRESH_SECONDS
from listory.runtime.retry import FOREVER
from simulator import queries
from simulator.clock import to_micros, to_seconds
from simulator.history import FOR_EVER, Event, Fault, ReaderHabits
from simulator.invalidations import SimulatedFeed, invalidator_of
from simulator.model import SCALAR, Item, added_items, expected_items
from simulator.process import Process
from simulator.project import project
from simulator.queries import Shown
from simulator.sessions import ProcessSession
from simulator.world import World

PAUSE_SECONDS = 0.6  # This is the mean time between two reads.
_FRAILTY = 0.2


class LiveReader(Process):
    """It never crashes, since a new reader would remember nothing that could be wrong."""

    def __init__(self, world: World, number: int, habits: ReaderHabits) -> None:
        super().__init__(world, f"reader {number}", _FRAILTY)
        self._habits = habits
        self._is_eraser = number == 1
        ages = dict.fromkeys(project().features, timedelta(seconds=habits.cache_seconds))
        cache = Cache(ages, clock=self.clock, coherent=ages if habits.is_coherent else ())
        streams = streams_changing(project().settings)
        self._follower = (
            Follower(cache, SimulatedFeed(self), streams) if habits.is_coherent else None
        )
        self._engine = Engine(
            ProcessSession(self).store(),
            retry=FOREVER,
            cache=cache,
            clock=self.clock,
            invalidator=invalidator_of(self, project().features),
            follower=self._follower,
        )
        # A change that has been acknowledged may be missing for this long.
        self._age = LEASE_SECONDS if habits.is_coherent else habits.cache_seconds

    def strikes(self, fault: Fault) -> bool:
        return fault != "crash" and super().strikes(fault)

    def is_spared(self, statement: str) -> bool:
        return statement == "GET_DEFINITIONS" and not self._habits.risks_old_definitions

    def stay_busy(self, seconds: float = 0) -> None:
        """Readers go on for as long as others are busy, so they do not count."""

    async def erase(self, event: Event) -> None:
        assert event.erased
        is_for_ever = event.at == FOR_EVER
        at = None if is_for_ever else times.to_text(to_micros(event.at))
        await self._engine.erase(*event.erased, at, is_for_ever)
        self.world.note(self.name, f"is done with {event}")
        self.world.ledger.acknowledged_at.setdefault(event, self.world.clock.seconds)
        self.world.stay_busy()

    async def keep_reading(self) -> None:
        """Read until every erasure has been due for a while."""
        world, chance = self.world, self.world.chance
        if self._follower:
            self._follower.start()
        while world.clock.seconds < world.busy_until + REFRESH_SECONDS + 2:
            is_idle = chance.random() < self._habits.idleness
            await asyncio.sleep(chance.uniform(2, 15) if is_idle else 0)
            await asyncio.sleep(chance.expovariate(1 / PAUSE_SECONDS))
            places = sorted({item[:2] for item in added_items(world.ledger.sent)})
            if not self._habits.risks_old_definitions:
                await self._engine.recent_features()
            chosen = chance.choices(places, k=2) if places else []
            await asyncio.gather(*starmap(self._read_and_judge, chosen))

    async def _read_and_judge(self, feature: str, owner: str) -> None:
        began_at = self.world.clock.seconds
        with suppress(Unavailable, UnknownFeature):  # A read may fail, but not be wrong.
            if feature == SCALAR or self._habits.asks_for == "pages":
                self._judge(feature, owner, await self._read(feature, owner), began_at)
            elif self._habits.asks_for == "counts":
                now = self.clock.now()
                counts = await queries.counts(self._engine, feature, owner)
                self._judge_counts(feature, owner, counts, began_at, now)
            else:
                for place, shown in (await queries.merged(self._engine, feature, owner)).items():
                    self._judge(*place, shown, began_at)

    async def _read(self, feature: str, owner: str) -> list[Shown]:
        engine, habits = self._engine, self._habits
        if feature == SCALAR:
            value = await engine.get_scalar(feature, owner)
            return [(None, json.loads(value))] if value else []
        shown: list[Shown] = []
        cursor = None
        while True:
            query = PageQuery(limit=habits.page_items, cursor=cursor, details=habits.details)
            if habits.is_encoded:
                body = await engine.get_encoded_page(feature, owner, query, encode_page)
            else:
                body = encode_page(await engine.get_page(feature, owner, query))
            page = json.loads(body)
            for item in page["items"]:
                shown.append((to_seconds(times.to_micros(item["timestamp"])), item["value"]))
            if not (cursor := page["next"]):
                return shown
            if len(page["items"]) < habits.page_items:
                self.world.report(f"{self.name} gets a short page of {feature} of {owner}")

    def _judge(self, feature: str, owner: str, shown: list[Shown], began_at: float) -> None:
        world, ledger, age = self.world, self.world.ledger, self._age
        world.reads += 1
        world.note(self.name, f"reads {feature} of {owner}, from {began_at:.3f}: {shown}")

        def is_shown_as(item: Item, at: int | None, value: str) -> bool:
            return item[:2] == (feature, owner) and item.value == value and at in (None, item.at)

        added = added_items(ledger.sent)
        for one in shown:
            meant = sorted(item for item in added if is_shown_as(item, *one))
            forbidden = [i for i in meant if ledger.forbids(i, began_at, age, self._is_eraser)]
            if not meant:
                world.report(f"{self.name} shows {one} in {feature} of {owner}, which nobody added")
            elif shown.count(one) > len(meant):
                world.report(f"{self.name} shows {meant[-1]} twice")
            elif shown.count(one) > len(meant) - len(forbidden):
                world.report(f"{self.name} shows {forbidden[-1]}, which holds an erased id")
            # A delete that a crash cut short may leave its item until a repair.
            elif not world.abandoned_deletes and all(
                ledger.is_removed(item, began_at - age) for item in meant
            ):
                world.report(f"{self.name} shows {meant[-1]}, which was removed")
        unmatched = shown.copy()  # Items that only their identities tell apart are shown alike.
        for item in self._due(feature, owner, began_at):
            if match := next((one for one in unmatched if is_shown_as(item, *one)), None):
                unmatched.remove(match)
            else:
                world.report(f"{self.name} leaves out {item}")

    def _judge_counts(
        self, feature: str, owner: str, counts: dict[str, int], began_at: float, now: int
    ) -> None:
        """Each count lies between the items that a page must show and those that it may."""
        world, ledger, age = self.world, self.world.ledger, self._age
        world.reads += 1
        world.note(self.name, f"counts {feature} of {owner}, from {began_at:.3f}: {counts}")
        allowed = [
            item
            for item in added_items(ledger.sent)
            if item[:2] == (feature, owner)
            and not ledger.forbids(item, began_at, age, self._is_eraser)
            and (world.abandoned_deletes or not ledger.is_removed(item, began_at - age))
        ]
        for window, count in counts.items():
            least, most = (
                sum(to_micros(item.at) >= now - queries.WINDOWS[window] for item in items)
                for items in (self._due(feature, owner, began_at), allowed)
            )
            if not least <= count <= most:
                world.report(
                    f"{self.name} counts {count} in {window} of {feature} of {owner}, "
                    f"not {least} to {most}"
                )

    def _due(self, feature: str, owner: str, began_at: float) -> list[Item]:
        """Return the items that a read which began then must show."""
        ledger = self.world.ledger
        return [
            item
            for item in sorted(expected_items(ledger.sent, self.world.clock.seconds))
            if item[:2] == (feature, owner) and ledger.is_checked(item, by=began_at - self._age)
        ]
