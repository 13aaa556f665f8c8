"""Comparing what the replicas hold with the model, through the real reader."""

import asyncio

from listory.core import keys
from listory.core.changes import make_row
from listory.core.model import Feature
from listory.engine.cache import Cache
from listory.engine.erased_ids import ErasedIds
from listory.engine.reader import Reader
from listory.runtime.budgets import Budgets
from simulator.clock import to_micros
from simulator.cql import ITEMS
from simulator.model import Item, added_items, expected_items
from simulator.project import project
from simulator.replicas import repair
from simulator.sessions import InstantSession
from simulator.tables import QUORUMS, to_item
from simulator.world import World

_NO_CACHE, _NO_BOUNDS = Cache({}), Budgets().reading


async def check_quorums(world: World) -> bool:
    """Every quorum must give the model's lists. Return whether that took the one exception.

    An item whose delete was cut short by a crash may show until the replicas are repaired.
    """
    expected, is_stale = expected_items(world.ledger.sent, world.clock.seconds), False
    for quorum in QUORUMS:
        found = await _read_all(world, quorum)
        stale = {item for item in found - expected if _was_abandoned(world, item)}
        _compare(world, f"replicas {list(quorum)}", found - stale, expected)
        is_stale |= bool(stale)
    return is_stale


async def check_repaired(world: World) -> None:
    repair(world.replicas)
    expected = expected_items(world.ledger.sent, world.clock.seconds)
    _compare(world, "repaired replicas", await _read_all(world, (0,)), expected)


def _compare(world: World, who: str, found: set[Item], expected: set[Item]) -> None:
    for item in sorted(found ^ expected):
        world.report(f"{who} {'give' if item in found else 'lack'} {item}")


async def _read_all(world: World, quorum: tuple[int, ...]) -> set[Item]:
    store = InstantSession(world, [world.replicas[number] for number in quorum]).store()
    features = {feature.key: feature for feature in await store.get_definitions()}
    erased = ErasedIds(store, world.clock, _NO_CACHE.clear)
    erased.recent()
    await asyncio.sleep(0)  # It loads its copy now. Asking the markers would hide more mistakes.
    reader = Reader(store, _NO_CACHE, erased, _NO_BOUNDS, world.clock)
    found = set()
    for key, owner in sorted({item[:2] for item in added_items(world.ledger.sent)}):
        found |= await _read(reader, features[key], owner)
    return found


async def _read(reader: Reader, feature: Feature, owner: str) -> set[Item]:
    if feature.kind == "scalar":
        rows = [row for row in await reader.scalars(feature, [owner]) if row]
    else:
        rows = await reader.rows(feature, owner, keys.ALL_TIME, 500, details=True)
    return {to_item(feature.key, owner, row) for row in rows}


def _was_abandoned(world: World, item: Item) -> bool:
    feature = project().features[item.feature]
    key = make_row(feature, item.value, to_micros(item.at), {"via": item.via}).key
    return ((ITEMS, item.feature, item.owner), key) in world.abandoned_deletes
