"""A training set as of T equals what a store answers with its clock at T, for every kind of query.

The store is given the adds and changes that come before T, less the items that requests cover.
"""

import random
from contextlib import aclosing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

import listory
from listory import AggregateQuery, Column, CountQuery, ListQuery, ScalarQuery
from listory.client.store_backend import StoreBackend
from listory.config import load_settings
from listory.core import times
from listory.core.changes import Add, Removal, make_row
from listory.engine.catalog import Catalog
from listory.engine.engine import Engine
from listory.engine.writer import Writer
from listory.history.arrays import first_at_least
from listory.history.rows import RowBuilder
from listory.history.table import HistoryTable
from listory.runtime.retry import BRIEFLY, Retry
from listory.stores import make_store
from listory.training.kernel import scans
from tests.support.histories import SetClock
from tests.support.query_model import MINUTE, OWNERS, VALUES, random_entries, random_query

END = times.to_micros("2026-06-01")
FOLLOWS, TRIAL, CLICKS, FRIEND = "user.follows", "user.follows@trial", "user.clicks", "user.friend"
LISTS = [FOLLOWS, TRIAL, CLICKS]
CONFIGURATION = """
history = "history"
lists = [
  {{ entity = "user", name = "follows", value_type = "string", ttl = "{}", value_entity = "user" }},
  {{ entity = "user", name = "follows", value_type = "string", ttl = "{}", version = "trial", isolated = true }},
  {{ entity = "user", name = "clicks", value_type = "string", ttl = "{}", identity = ["genre"], detail_entities = {{ genre = "genre" }} }},
]
scalars = [{{ entity = "user", name = "friend", value_type = "string", ttl = "{}", value_entity = "user" }}]
"""  # noqa: E501


class Event(NamedTuple):
    change: Add | Removal
    at: int
    arrived_at: int | None


def random_events(chance, features, change_count):
    changes = []
    for one in random_entries(chance, LISTS, END, 170):
        feature = features[one.feature]
        twins = [one.details, {"genre": "twin"}] if feature.identity else [one.details]
        rows = [make_row(feature, one.value, one.at, d) for d in twins[: chance.choice([1, 1, 2])]]
        changes.append((Add(feature, one.owner, rows), one.at))
    # Two values of one time may come out either way, so a scalar has none.
    for at in chance.sample(range(END - 70 * MINUTE, END, MINUTE), 15):
        row = make_row(features[FRIEND], chance.choice(VALUES), at)
        changes.append((Add(features[FRIEND], chance.choice(OWNERS), [row]), at))
    for _ in range(change_count):
        removal = random_removal(chance, ["follows", "follows@trial", "clicks", "friend"], 0.15)
        changes.append((Removal(*removal, is_change=True), removal[2]))
    changes += chance.sample(changes, 30)
    delays = [None, -MINUTE, 0, MINUTE, 9 * MINUTE]
    return [
        Event(change, at, None if (delay := chance.choice(delays)) is None else at + delay)
        for change, at in changes
    ]


def random_removal(chance, names, share_of_clears):
    name, at = chance.choice(names), END - chance.randrange(70) * MINUTE
    is_clear = name == "friend" or chance.random() < share_of_clears
    value = None if is_clear else f'"{chance.choice(VALUES)}"'
    return "user", chance.choice(OWNERS), at, name, value


def random_requests(chance):
    requests = [
        Removal(*random_removal(chance, ["follows", "clicks", "friend"], 0.2)) for _ in "abcd"
    ]
    erased = [("user", chance.choice(OWNERS)), ("user", "d"), ("genre", "noir")]
    return requests + [Removal(*one, END - chance.randrange(30, 60) * MINUTE) for one in erased]


def is_forgotten(add, row, requests):
    """A scalar that holds an erased id hides older values, so the store is left to blank it."""
    feature = add.feature
    held = {("user", row.value[1:-1])} if feature.key == FOLLOWS else set()
    if feature.key == CLICKS and '"genre":"noir"' in row.details:
        held.add(("genre", "noir"))
    for one in (request for request in requests if row.timestamp <= request.at):
        is_own = (one.entity, one.entity_id) == ("user", add.entity_id)
        if is_own and one.feature_name in (None, feature.name) and one.value in (None, row.value):
            return True
        if one.feature_name is None and (one.entity, one.entity_id) in held:
            return True
    return False


def random_queries(chance):
    """Chance alone seldom gives the first few, each of which the kernel has its own way for."""
    user, types = Column("user"), {}
    queries = {
        "scalar": ScalarQuery(FRIEND, user),
        "feed": ListQuery(LISTS, user, via=TRIAL, limit=30),
        "delayed": AggregateQuery(FOLLOWS, user, until="7m", windows=["5m", "all"]),
        "fixed": AggregateQuery(CLICKS, user, since=END - 50 * MINUTE, until=END - 20 * MINUTE),
    }
    for name in map("q{}".format, range(28)):
        query = random_query(chance, LISTS, [*LISTS, FRIEND], END)
        query = queries[name] = replace(query, entity_ids=user)
        if isinstance(query, CountQuery):
            queries[name] = replace(query, values=Column("candidate"))
        elif isinstance(query, ListQuery) and query.details:
            types[f"{name}_details"] = pa.list_(pa.json_())
        elif isinstance(query, AggregateQuery) and query.group_by:
            types[f"{name}_key"] = pa.string()
    return queries, types


async def opened(url, features, clock):
    store = make_store(url, clock=clock)
    catalog = Catalog(store, clock)
    for feature in features.values():
        await catalog.create(feature)
    return store, Writer(store, catalog, BRIEFLY, clock)


def due_times(events, as_served):
    """As served, a change counts from when the first of its duplicates reached Kafka."""
    rows = [
        (Add(one.change.feature, one.change.entity_id, [row]), one)
        if isinstance(one.change, Add)
        else (one.change, one)
        for one in events
        for row in getattr(one.change, "rows", [None])
    ]
    arrivals = {}
    for change, one in rows:
        if as_served and one.arrived_at is not None:
            arrivals.setdefault(repr(change), []).append(one.arrived_at)
    return [(max(one.at, min(arrivals.get(repr(change), [0]))), change) for change, one in rows]


async def online(url, features, events, requests, labels, as_served, queries, types):
    clock = SetClock(END - 200 * MINUTE)
    store, writer = await opened(url, features, clock)
    await writer.remove([one for one in requests if one.feature_name is None])
    due, tables = due_times(events, as_served), []
    for at in sorted(set(labels["at"].to_pylist())):
        clock.advance((at - clock.now()) / times.SECOND)
        changes = [change for due_at, change in due if due_at < at]
        due = [one for one in due if one[0] >= at]
        adds = [one for one in changes if isinstance(one, Add)]
        await writer.remove([one for one in changes if isinstance(one, Removal)])
        adds = [one for one in adds if not is_forgotten(one, *one.rows, requests)]
        await writer.add(adds)
        async with aclosing(Engine(make_store(url, clock=clock), clock=clock)) as engine:
            client = listory.AsyncClient(StoreBackend(engine), Retry(1), timeout=60)
            rows = labels.filter(pa.compute.field("at") == at)
            tables.append(await client.feature_table(rows, queries, types=types))
    await store.aclose()
    return pa.concat_tables(tables).sort_by("row")


def rounded(cell):
    if isinstance(cell, list):
        return list(map(rounded, cell))
    if isinstance(cell, dict):
        return {name: rounded(one) for name, one in cell.items()}
    return pytest.approx(cell, rel=1e-12) if isinstance(cell, float) else cell


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow_fault) for n in range(4, 60))]
)
async def test_a_set_equals_the_store_s_answers_at_each_label_s_time(tmp_path, monkeypatch, seed):
    chance, as_served = random.Random(seed), seed % 4 == 1
    monkeypatch.setattr(scans, "PAIRS", chance.choice([64, scans.PAIRS]))
    ttls = [chance.choice(["never", "15m", "40m"]) for _ in range(4)]
    (tmp_path / "listory.toml").write_text(CONFIGURATION.format(*ttls))
    settings = load_settings(tmp_path / "listory.toml")
    features = settings.declared.by_key
    events = random_events(chance, features, 0 if seed % 4 == 2 else 25)
    requests = [] if seed % 4 == 3 else random_requests(chance)

    # Half of the requests are only in history, and the rest only in the store.
    rows, table = RowBuilder(), HistoryTable(settings.history)
    for change, _, arrived_at in chance.sample(events, len(events)):
        rows.add([change], arrived_at) if isinstance(change, Add) else rows.remove(
            change, arrived_at
        )
    for request in requests[::2]:
        rows.remove(request)
    table.create()
    table.append(rows.table())
    store, writer = await opened(settings.store, features, SetClock(END))
    await writer.remove(requests[1::2])
    await store.aclose()

    moments = [END - chance.randrange(-5, 72) * MINUTE + chance.choice([0, 0, 1]) for _ in range(7)]
    pairs = chance.sample([(at, user) for at in moments for user in [*OWNERS, "nobody"]], 28)
    labels = pa.table(
        {
            "row": range(len(pairs)),
            "at": [at for at, _ in pairs],
            "user": [user for _, user in pairs],
            "candidate": [chance.choice("efz") for _ in pairs],
        }
    )
    queries, types = random_queries(chance)
    found = listory.training_set(
        labels, queries, "at", time_unit="us", types=types, as_served=as_served, config=settings
    )

    erased = {one.entity_id: one.at for one in requests if not one.feature_name}
    kept = labels.filter([at > erased.get(user, -1) for at, user in pairs])
    url = f"sqlite:///{tmp_path}/online.db"
    expected = await online(url, features, events, requests, kept, as_served, queries, types)
    assert found.schema == expected.schema
    for name in expected.column_names:
        query = queries.get(name.partition("_")[0])
        assert found[name].to_pylist() == rounded(expected[name].to_pylist()), (name, query)


def test_searching_many_ranges_equals_searching_each():
    chance = np.random.default_rng(0)
    numbers = np.sort(chance.integers(0, 300, 1000))
    low = chance.integers(0, 1001, 2000)
    high = np.minimum(1000, low + chance.choice([0, 1, 2, 3, 9, 1000], 2000))
    wanted = chance.integers(-1, 302, 2000)
    expected = np.clip(np.searchsorted(numbers, wanted), low, high)
    assert first_at_least(numbers, low, high, wanted).tolist() == expected.tolist()


def set_of(tmp_path, query, adds, requests=(), **options):
    """Each add has a feature, value, minute, details and minute of arrival. The label is at 50."""
    (tmp_path / "listory.toml").write_text(CONFIGURATION.format(*["never"] * 4))
    settings, rows = load_settings(tmp_path / "listory.toml"), RowBuilder()
    for key, value, minute, details, arrival in adds:
        feature = settings.declared.by_key[key]
        row = make_row(feature, value, END + minute * MINUTE, details)
        rows.add([Add(feature, "a", [row])], END + arrival * MINUTE)
    for request in requests:
        rows.remove(request)
    with listory.connect(settings.store) as store:
        store.create_list("user.any", ttl="never")
    table = HistoryTable(settings.history)
    table.create()
    table.append(rows.table())
    labels = pa.table({"at": [END + 50 * MINUTE]})
    return listory.training_set(
        labels, {"q": query}, "at", time_unit="us", config=settings, **options
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("erased", ["bob", "cy"])
def test_a_scalar_s_erased_id_is_a_blank_that_leaves_no_trace(tmp_path, erased):
    """It wins a tie, as it does once a compaction has made it a blank."""
    adds = [(FRIEND, "di", 0, None, 0), (FRIEND, "bob", 1, None, 1), (FRIEND, "cy", 1, None, 1)]
    erasure, types = (
        Removal("user", erased, END + 9 * MINUTE),
        {"q": pa.dictionary(pa.int32(), pa.string())},
    )
    found = set_of(tmp_path, ScalarQuery(FRIEND, ["a"]), adds, [erasure], types=types)
    assert found["q"].to_pylist() == [None]
    assert erased not in found["q"].chunk(0).dictionary.to_pylist()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_as_served_shows_the_details_of_the_duplicate_that_arrived_first(tmp_path):
    adds = [(FOLLOWS, "b", 1, {"p": 1}, 100), (FOLLOWS, "b", 1, {"p": 9}, 2)]
    found = set_of(tmp_path, ListQuery(FOLLOWS, ["a"], details=True), adds, as_served=True)
    assert found["q_details"].to_pylist() == [[{"p": 9}]]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_conditions_read_arrays_and_short_floats_as_they_do_online(tmp_path):
    details = {"genres": ["noir", "drama"], "rating": float(np.float32(4.1))}
    adds = [(FOLLOWS, "b", 1, details, 1), (FOLLOWS, "c", 1, {"genres": ["noir"], "rating": 5}, 1)]
    query = ListQuery(FOLLOWS, ["a"], where={"genres": "drama", "rating": {"gte": 4.1}})
    assert set_of(tmp_path, query, adds)["q"].to_pylist() == [["b"]]


def test_as_served_warns_of_labels_before_the_first_arrival(tmp_path):
    with pytest.warns(listory.TrainingWarning, match="user.follows is from 2026-06-01T01:40"):
        set_of(tmp_path, ListQuery(FOLLOWS, ["a"]), [(FOLLOWS, "b", 1, None, 100)], as_served=True)
