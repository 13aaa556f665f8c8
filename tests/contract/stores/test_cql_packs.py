"""Several lists in one batch, on a real server and with either driver."""

import logging
import struct

import pytest

from listory import Feature
from listory.core import keys
from listory.core.changes import Add, Row, make_row
from listory.runtime.clock import SYSTEM_CLOCK
from listory.stores.cql import packs
from listory.stores.records import Clear, Delete, Marker
from tests.support.gateway import forwarding

EVERYTHING = b"", b"\xff" * 32, 1000
NOW = SYSTEM_CLOCK.now()
USERS = [f"user-{number}" for number in range(300)]


@pytest.fixture
def feature(entity):
    return Feature.parse(f"{entity}.history", "30d")


def add(feature, entity_id, *values):
    return Add(feature, entity_id, [make_row(feature, value, NOW) for value in values])


def count_requests(store, monkeypatch):
    """Return the rows of each pack, the writes sent alone and the packs that failed, as numbers."""
    session, sent = store._session, {"packs": [], "alone": 0, "failed": 0}
    try_batches, run_batches, run = session.try_batches, session.run_batches, session.run

    async def packed(cql, batches, is_logged):
        sent["packs"] += [len(rows) for rows in batches]
        failures = await try_batches(cql, batches, is_logged=is_logged)
        sent["failed"] += len(failures)
        return failures

    async def batched(cql, batches):
        sent["alone"] += len(batches)
        await run_batches(cql, batches)

    async def plain(cql, requests, *level):
        sent["alone"] += 0 if cql.startswith("SELECT") else len(requests)
        return await run(cql, requests, *level)

    for name, spy in {"try_batches": packed, "run_batches": batched, "run": plain}.items():
        monkeypatch.setattr(session, name, spy)
    return sent


async def write_every_kind(store, feature, text):
    scalar = Feature.parse(f"{feature.entity}.plan", "30d", kind="scalar")
    adds = [add(feature, user, text, "gone") for user in USERS]
    at = adds[0].rows[0].timestamp
    await store.put_items(adds)
    await store.delete_items([Delete(feature.key, a.entity_id, [a.rows[1].key], at) for a in adds])
    await store.clear_lists([Clear(feature.key, user, at) for user in USERS[100:]])
    await store.put_scalars([add(scalar, user, text) for user in USERS])
    await store.put_scalars([Add(scalar, user, [Row.blank(at)]) for user in USERS[200:]])
    await store.clear_scalars([Clear(scalar.key, user, at) for user in USERS[100:200]])
    older = [Marker(feature.entity, u, at - 1, "n" * 60, keys.value_hash(text)) for u in USERS]
    erasures = [Marker(feature.entity, user, at, "", b"") for user in USERS[100:]]
    await store.put_markers(older + erasures)
    await store.delete_older_markers(erasures)

    for number in range(0, len(USERS), 33):
        kept = adds[number].rows[:1] if number < 100 else []
        assert await store.get_items(feature.key, USERS[number], *EVERYTHING) == kept
    assert await store.get_scalars(scalar.key, USERS) == dict.fromkeys(USERS[:100], adds[0].rows[0])
    markers = await store.get_markers({(feature.entity, user): 0 for user in USERS})
    assert sorted(markers) == sorted(older[:100] + erasures)


@pytest.mark.parametrize("batches", ["packed", "unlogged"])
@pytest.mark.parametrize("text", ["a", "\N{BOOKS}" * 100], ids=["short", "wide"])
async def test_every_kind_of_write_is_packed_and_the_server_does_not_warn(
    open_cql_store, shared_keyspace, feature, monkeypatch, caplog, batches, text
):
    """Only Cassandra tells a client of its warnings, and only scylla-driver logs them."""
    caplog.set_level(logging.INFO)
    async with open_cql_store(shared_keyspace, batches=batches) as store:
        sent = count_requests(store, monkeypatch)
        await write_every_kind(store, feature, text)
    assert sent["alone"] <= 8  # The last write of a call may be left over.
    assert len(sent["packs"]) < 2000 / 7
    assert "Server warning" not in caplog.text
    assert "its defaults" not in caplog.text


@pytest.mark.parametrize("open_cql_store", ["scylla-driver"], indirect=True)
async def test_packs_leave_room_for_identities(open_cql_store, shared_keyspace, entity, caplog):
    feature = Feature.parse(f"{entity}.actions", "30d", identity=["action"])
    async with open_cql_store(shared_keyspace) as store:
        await store.put_items([add(feature, user, "a", "b") for user in USERS])
    assert "Server warning" not in caplog.text


@pytest.mark.parametrize("open_cql_store", ["scylla-driver"], indirect=True)
async def test_cassandra_would_warn_of_packs_a_tenth_larger(
    open_cql_store, shared_keyspace, feature, monkeypatch, caplog, servers
):
    if servers.is_scylla:
        pytest.skip("the CQL server is not Cassandra")
    monkeypatch.setitem(packs._OVERHEADS, "Cassandra", (29, 90))
    async with open_cql_store(shared_keyspace) as store:
        await store.put_items([add(feature, user, "a") for user in USERS])
    assert "exceeding specified threshold" in caplog.text


async def test_a_setting_gives_each_list_a_batch(
    open_cql_store, shared_keyspace, feature, monkeypatch
):
    async with open_cql_store(shared_keyspace, batches="per-list") as store:
        sent = count_requests(store, monkeypatch)
        await write_every_kind(store, feature, "a")
    assert sent == {"packs": [], "alone": 2000, "failed": 0}


async def test_an_add_past_the_servers_limit_for_packs_goes_alone_and_whole(
    open_cql_store, shared_keyspace, feature, monkeypatch
):
    large = add(feature, "large", *(f"{number:04}" * 250 for number in range(1000)))
    async with open_cql_store(shared_keyspace) as store:
        sent = count_requests(store, monkeypatch)
        await store.put_items([add(feature, "a\0b", "x"), large, add(feature, "c", "x", "y")])
        assert sent == {"packs": [3], "alone": 1, "failed": 0}
        for user, items in {"large": 1000, "a\0b": 1, "a": 0, "c": 2}.items():
            assert len(await store.get_items(feature.key, user, *EVERYTHING)) == items


def error(code, message, details=b""):
    return struct.pack(">iH", code, len(message)) + message + details


def in_reply_to(request, body):
    return b"\x84\0" + request[2:4] + struct.pack(">Bi", 0, len(body)) + body


async def test_a_role_that_may_not_read_the_thresholds_still_packs(
    open_cql_store, servers, shared_keyspace, feature, monkeypatch, caplog
):
    def intercept(request):
        if b"SELECT value FROM system" in request:
            return in_reply_to(request, error(0x2100, b"User app has no SELECT permission"))
        return None

    caplog.set_level(logging.INFO)
    with forwarding(servers.cql, "127.0.0.1") as port:
        port.intercept = intercept
        async with open_cql_store(shared_keyspace.replace(servers.cql, port.address)) as store:
            sent = count_requests(store, monkeypatch)
            await store.put_items([add(feature, user, "a") for user in USERS[:30]])
    assert sent == {"packs": [30], "alone": 0, "failed": 0}
    assert "its defaults" in caplog.text


@pytest.mark.parametrize(
    "answer",
    [
        error(0x1100, b"timed out", struct.pack(">HiiH", 6, 1, 2, 9) + b"BATCH_LOG"),
        error(0x2200, b"Batch too large: first-user"),
    ],
    ids=["the batch log's node is frozen", "another node has a lower threshold"],
)
async def test_the_lists_of_a_failed_pack_are_sent_alone(
    open_cql_store, servers, shared_keyspace, feature, monkeypatch, caplog, answer
):
    caplog.set_level(logging.INFO, "listory")

    def intercept(request):
        if b"first-user" not in request or b"second-user" not in request:
            return None
        if len(request) != 9 + int.from_bytes(request[5:9]):  # These are several requests.
            return None
        return in_reply_to(request, answer)

    adds = [add(feature, user, "a", "b") for user in ("first-user", "second-user")]
    with forwarding(servers.cql, "127.0.0.1") as port:
        port.intercept = intercept
        async with open_cql_store(shared_keyspace.replace(servers.cql, port.address)) as store:
            sent = count_requests(store, monkeypatch)
            await store.put_items(adds)
            for one in adds:
                rows = await store.get_items(feature.key, one.entity_id, *EVERYTHING)
                assert sorted(rows) == sorted(one.rows)
    assert sent == {"packs": [4], "alone": 2, "failed": 1}
    assert "sent again" in caplog.text
    assert "first-user" not in caplog.text
