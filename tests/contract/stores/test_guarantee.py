"""The lists depend only on which events exist: not on order, duplicates, crashes or timeouts."""

import random
from dataclasses import replace

import pytest

from listory.core.changes import Removal
from listory.core.errors import Refused, Unavailable
from listory.core.model import Feature
from listory.engine import writer as writer_module
from listory.engine.catalog import Catalog
from listory.engine.writer import Writer
from listory.runtime.retry import FOREVER
from tests.support.chaos import Chaos, deliver, writer_on
from tests.support.histories import (
    ACTIONS,
    Added,
    Crash,
    Intercepted,
    expected,
    random_event,
    stored,
)

VALUES = ["a", "7", 7, {"k": [1]}]

# These cases depend only on the order of the writer's calls, which is the same on every store.
on_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


@pytest.fixture
def histories(store_url):
    """The slow stores get few, since the simulator runs the same protocol on many more."""
    return {"sqlite": 60, "scylla": 12, "dynamodb": 6}[store_url.partition(":")[0]]


async def test_any_delivery_of_a_history_leaves_the_models_lists(
    store, catalog, entity, histories, monkeypatch
):
    monkeypatch.setattr(writer_module, "KEYS_AT_FIRST", 2)  # Pages then end within an instant.
    identities = {"a": None, "a@2": ["action"], "b": None}
    features = [
        Feature.parse(f"{entity}.{key}", "never", identity=one) for key, one in identities.items()
    ]
    for feature in features:
        await catalog.create(feature)
    survivors = removed = twins = 0
    for seed in range(histories):
        chance = random.Random(seed)
        ids = [f"{seed}-one", f"{seed}-two"]
        events = [random_event(chance, features, ids, VALUES, range(6)) for _ in range(16)]
        told_apart = [one for one in events if isinstance(one, Added) and one.feature.identity]
        events += [replace(one, action=action) for one in told_apart[:2] for action in ACTIONS]
        deliveries = events + chance.choices(events, k=5)
        chance.shuffle(deliveries)
        batches = [deliveries[start : start + 2] for start in range(0, len(deliveries), 2)]
        await Chaos(store, chance).run([batches[0::3], batches[1::3], batches[2::3]])

        adds = [event for event in events if isinstance(event, Added)]
        for feature in features:
            for entity_id in ids:
                model = expected(events, feature, entity_id)
                assert await stored(store, feature, entity_id) == model, f"seed {seed}"
                survivors += len(model)
                twins += len(model) - len({item[:2] for item in model})
                removed += len(expected(adds, feature, entity_id) - model)
    assert min(survivors, removed, twins) > histories  # the histories do exercise each


async def test_any_delivery_leaves_each_scalar_its_latest_uncovered_value(
    store, catalog, entity, histories
):
    scalar = Feature.parse(f"{entity}.plan", "never", kind="scalar")
    await catalog.create(scalar)
    left = 0
    for seed in range(histories):
        chance, id_ = random.Random(seed), str(seed)
        events = [Added(scalar, id_, (at,), at) for at in chance.sample(range(8), 4)]
        events += [Removal(entity, id_, chance.randrange(8), name) for name in (None, "plan")]
        deliveries = [[event] for event in chance.sample(events * 2, len(events) * 2)]
        await Chaos(store, chance).run([deliveries[0::2], deliveries[1::2]])
        rows = await store.get_scalars(scalar.key, [id_])
        found = [(row.timestamp, row.value) for row in rows.values()]
        assert found == sorted(expected(events, scalar, id_))[-1:], f"seed {seed}"
        left += len(found)
    assert 0 < left < histories


@pytest.fixture
async def feature(catalog, entity):
    made = Feature.parse(f"{entity}.history", "never")
    await catalog.create(made)
    return made


@pytest.fixture
def read(feature):
    return Added(feature, "u", ("story",), 10)


@pytest.fixture(params=["value", "list", "entity"])
def removal(request, feature):
    scope = {"value": (feature.name, '"story"'), "list": (feature.name,), "entity": ()}
    return Removal(feature.entity, "u", 10, *scope[request.param])


def crash_after(step):
    async def around(name, call, arguments):
        result = await call(*arguments)
        if name == step:
            raise Crash
        return result

    return around


@on_sqlite
async def test_trap_1_a_timed_out_delete_is_repeated_not_looked_up_again(
    store, writer, feature, read
):
    """The first delete reaches one replica, which hides the row from quorum lookups.

    The real store plays the replica that it missed.
    """
    hidden = set()

    async def one_replica_first(name, call, arguments):
        if name == "delete_items" and not hidden:
            hidden.update(key for delete in arguments[0] for key in delete.keys)
            raise Unavailable("timed out")
        result = await call(*arguments)
        if name == "find_keys":
            return [[key for key in page if key not in hidden] for page in result]
        return result

    await deliver(writer, [read])
    removal = Removal(feature.entity, "u", 10, feature.name, '"story"')
    await deliver(writer_on(store, one_replica_first), [removal])
    assert hidden
    assert await stored(store, feature, "u") == set()


@on_sqlite
async def test_trap_1_a_refused_delete_does_not_abandon_its_neighbours(store, writer, feature):
    """A neighbour's delete may have reached one replica, so no later lookup would find its row."""

    async def refuse_one(name, call, arguments):
        if name == "delete_items" and any(one.entity_id == "huge" for one in arguments[0]):
            raise Refused("the partition is too large")
        return await call(*arguments)

    users = "huge", "u"
    await deliver(writer, [Added(feature, user, ("story",), 10) for user in users])
    removals = [Removal(feature.entity, user, 10, feature.name, '"story"') for user in users]
    with pytest.raises(Refused):
        await deliver(writer_on(store, refuse_one), removals)
    assert await stored(store, feature, "u") == set()


async def test_trap_2_a_removal_whose_marker_exists_is_still_done(
    store, writer, feature, read, removal
):
    await deliver(writer, [read])
    with pytest.raises(Crash):
        await deliver(writer_on(store, crash_after("put_markers")), [removal])
    assert await stored(store, feature, "u")

    await deliver(writer, [removal])
    assert await stored(store, feature, "u") == set()


async def test_trap_3_a_repeated_add_deletes_what_it_stored_before(
    store, writer, feature, read, removal
):
    with pytest.raises(Crash):
        await deliver(writer_on(store, crash_after("put_items")), [read])
    # The marker with no delete is what a removal leaves when its lookup ran before that put.
    with pytest.raises(Crash):
        await deliver(writer_on(store, crash_after("put_markers")), [removal])
    assert await stored(store, feature, "u")

    await deliver(writer, [read])
    assert await stored(store, feature, "u") == set()


@pytest.mark.parametrize("removal_first", [True, False])
async def test_trap_4_a_put_that_lands_after_its_delete_loses(
    store, writer, feature, read, removal, removal_first
):
    for event in (removal, read) if removal_first else (read, removal):
        await deliver(writer, [event])
    await store.put_items([read.change()])  # an attempt that timed out, and lands now
    assert await stored(store, feature, "u") == set()


async def test_a_removal_that_finishes_just_before_the_put_is_seen(
    store, writer, feature, read, removal
):
    async def remove_first(name, call, arguments):
        if name == "put_items":
            await deliver(writer, [removal])
        return await call(*arguments)

    await deliver(writer_on(store, remove_first), [read])
    assert await stored(store, feature, "u") == set()


@on_sqlite
async def test_a_version_filled_just_before_the_marker_is_scrubbed(
    store, catalog, writer, feature, removal
):
    second = Feature.parse(f"{feature.key}@2", "never")

    async def fill_first(name, call, arguments):
        if name == "put_markers":
            await catalog.create(second)
            await deliver(writer, [Added(second, "u", ("story",), 10)])
        return await call(*arguments)

    intercepted = Intercepted(store, fill_first)
    own_catalog = Catalog(intercepted)
    await own_catalog.fresh()  # A worker that has been running for a while has a copy.
    await deliver(Writer(intercepted, own_catalog, FOREVER), [removal])
    assert await stored(store, second, "u") == set()


async def test_a_removal_covers_more_rows_than_one_batch(
    store, store_url, writer, feature, monkeypatch
):
    page = writer_module.KEYS_PER_DELETE
    if store_url.startswith("dynamodb"):  # moto is slow, and a batch there holds only 25 deletes.
        monkeypatch.setattr(writer_module, "KEYS_AT_FIRST", 5)
        monkeypatch.setattr(writer_module, "KEYS_PER_DELETE", page := 26)
    count = page * 5 // 2
    await deliver(writer, [Added(feature, "u", ("story", "other"), at) for at in range(count)])
    await deliver(writer, [Removal(feature.entity, "u", count - 2, feature.name, '"story"')])
    others = {(at, '"other"') for at in range(count)}
    assert await stored(store, feature, "u") == others | {(count - 1, '"story"')}
