"""Items of one value and time that an `identity` tells apart, on every store."""

import pytest

import listory
from listory.core import keys
from listory.core.changes import Add, Removal, Row, make_row
from listory.core.model import Feature
from listory.engine import writer as writer_module
from listory.stores.cql import lookups
from listory.stores.records import ITEMS, WHOLE, Lookup
from pipeline.ops.verify import lookups as verify_lookups
from tests.support.chaos import deliver
from tests.support.items import day
from tests.support.sweeps import sweep


@pytest.fixture
async def feature(catalog, entity):
    made = Feature.parse(f"{entity}.actions", "never", identity=["action"])
    await catalog.create(made)
    return made


def rows_of(feature, value, at, count):
    return [make_row(feature, value, at, {"action": number}) for number in range(count)]


async def held(store, feature):
    return await store.get_items(feature.key, "u", *keys.ALL_TIME, 1000, consistent=True)


@pytest.mark.parametrize("is_common", [False, True])
async def test_lookups_page_through_every_identity(store, feature, is_common, monkeypatch):
    monkeypatch.setattr(lookups, "SLICE_ROWS", 2)
    wanted = [row for at in (0, 5) for row in rows_of(feature, "s", at, 3)]
    ends = bytes(16), keys.LAST_IDENTITY
    wanted += [Row(keys.item_key(at, '"s"') + end, '"s"') for at in (0, 5) for end in ends]
    others = rows_of(feature, "s", 6, 2) + rows_of(feature, "t", 5, 3)
    await store.put_items([Add(feature, "u", wanted + others)])

    for limit in (1, 3):
        lookup, found = Lookup(feature.key, "u", '"s"', 5, is_common), []
        while lookup and len(found) <= len(wanted):
            (page,) = await store.find_keys([lookup], limit)
            found += page
            lookup = lookup.below(page)
        assert found == sorted((row.key for row in wanted), reverse=True)


async def test_a_removal_takes_more_identities_of_one_instant_than_a_page_holds(
    store, writer, feature, monkeypatch
):
    monkeypatch.setattr(writer_module, "KEYS_AT_FIRST", 2)
    monkeypatch.setattr(writer_module, "KEYS_PER_DELETE", 3)
    covered = rows_of(feature, "s", 5, 9) + rows_of(feature, "s", 4, 2)
    spared = rows_of(feature, "s", 6, 2) + rows_of(feature, "t", 5, 2)
    await writer.add([Add(feature, "u", covered + spared)])
    assert len(await held(store, feature)) == 15

    await deliver(writer, [Removal(feature.entity, "u", 5, feature.name, '"s"')])
    assert await held(store, feature) == sorted(spared, reverse=True)

    await store.put_items([Add(feature, "u", covered)])  # an attempt that timed out, and lands now
    unseen = [make_row(feature, "s", 5, {"action": "new"})]
    assert (await writer.add([Add(feature, "u", unseen)])).already_removed == 1
    assert await held(store, feature) == sorted(spared, reverse=True)


async def test_a_request_stops_a_late_put_into_an_isolated_version(store, catalog, writer, entity):
    trial = Feature.parse(f"{entity}.actions@2", "never", isolated=True, identity=["action"])
    await catalog.create(trial)
    add = Add(trial, "u", rows_of(trial, "s", 5, 2))
    await writer.add([add])
    await writer.remove([Removal(entity, "u", 5, trial.name, '"s"')])
    await store.put_items([add])
    assert await held(store, trial) == []


async def test_an_erasure_takes_only_the_identity_that_holds_its_id(store, catalog, writer, entity):
    declared = {"identity": ["via"], "detail_entities": {"via": entity}}
    shares = Feature.parse(f"{entity}.shares", "never", **declared)
    await catalog.create(shares)
    erased, kept = (make_row(shares, "s", 5, {"via": via}) for via in ("ann", "bo"))
    await writer.remove([Removal(entity, "ann", 9)])
    await writer.add([Add(shares, "u", [erased, kept])])
    assert await held(store, shares) == [kept]


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
async def test_a_sweep_deletes_only_the_identity_that_holds_an_erased_id(store, catalog, writer):
    shares = Feature.parse("story.shares", "never", identity=["by"], detail_entities={"by": "user"})
    await catalog.create(shares)
    erased, kept = (make_row(shares, "s", 5, {"by": user}) for user in ("ann", "bo"))
    await writer.add([Add(shares, "u", [erased, kept])])
    await writer.remove([Removal("user", "ann", 9)])
    assert (await sweep(store)).rows.erased == 1
    assert await held(store, shares) == [kept]


async def test_verify_finds_the_one_identity_that_is_missing(store, writer, feature, monkeypatch):
    monkeypatch.setattr(verify_lookups, "ROWS_A_READ", 2)
    rows = sorted(rows_of(feature, "s", 5, 7))
    await writer.add([Add(feature, "u", rows[:3] + rows[4:])])
    found = await verify_lookups.stored_items(store, [Add(feature, "u", rows)])
    assert {row.key for row in rows} - {key for *_, key in found} == {rows[3].key}


@pytest.mark.parametrize("store_url", ["sqlite", "dynamodb"], indirect=True)
async def test_a_scan_goes_on_from_within_an_instant(store, feature):
    rows = sorted(rows_of(feature, "s", 5, 3))
    await store.put_items([Add(feature, "u", rows)])
    found, cursor = [], None
    while True:
        page = await store.scan(ITEMS, WHOLE, cursor, 1)
        found += [one.row for one in page.rows]
        if not (cursor := page.cursor):
            break
    assert sorted(found) == rows


def test_a_client_pages_through_one_instant_and_removes_all_of_it(client, entity):
    key, actions = f"{entity}.actions", ["buy", "cart", "click"]
    client.create_list(key, ttl="never", identity=["action"])
    items = [listory.Item("s", day(1), {"action": action}) for action in actions * 2]
    client.add_list_items(key, "u", items)

    pages = [client.get_list_items(key, "u", limit=1, details=True)]
    while pages[-1].next:
        pages.append(client.get_list_items(key, "u", limit=1, details=True, cursor=pages[-1].next))
    assert sorted(item.details["action"] for page in pages for item in page) == actions
    assert len(client.get_list_items(key, "u", since=day(1), until=day(2))) == 3
    assert client.get_list_items(key, "u", until=day(1)) == []
    asked = {
        "distinct": listory.ListQuery(key, ["u"], distinct=True),
        "count": listory.CountQuery(key, ["u"], ["s"]),
    }
    results = client.query(asked)
    assert results.lists("distinct")[0].values == ["s"]
    assert results.counts("count")[0].counts == [3]
    assert client.explain(key, "u", value="s").counts == {"served": 3}

    client.remove_list_items_with_value(key, "u", "s", at=day(1))
    assert client.get_list_items(key, "u") == []
