"""Training sets, whole and in batches, in memory and in buckets. Each way gives the same rows."""

import os
import pickle
import random
import tempfile
from contextlib import aclosing
from uuid import UUID

import psutil
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import listory
from listory import AggregateQuery, Channel, Column, CountQuery, ListQuery, ScalarQuery
from listory.config import load_settings
from listory.core.times import to_micros
from listory.core.uuids import in_base64
from listory.stores import configured_store
from listory.training import local, sizing, sources
from listory.training.job import Job
from listory.training.snapshot import Snapshot
from tests.support.past import FILMS, FOLLOWS, FRIENDS, PLAN, POSTS, a_past, day

pytestmark = pytest.mark.filterwarnings("ignore::listory.TrainingWarning")

USER = Column("user")
USERS = [f"u{number}" for number in range(8)]
QUERIES = {
    "seen": ListQuery(FILMS, USER, limit=4, details=True),
    "liked": ListQuery(FILMS, USER, where={"stars": {"gte": 3}}, distinct=True),
    "times": CountQuery(FILMS, USER, Column("film")),
    "stats": AggregateQuery(FILMS, USER, ops=["count", "max:stars"], group_by="genre"),
    "plan": ScalarQuery(PLAN, USER),
    "feed": ListQuery(POSTS, USER, via=FOLLOWS, limit=5),
    "circle": AggregateQuery(FRIENDS, USER, via=FRIENDS, ops=["distinct"]),
    "wrote": ListQuery(POSTS, Column("author"), limit=2),
}
SEEN = {"seen": ListQuery(FILMS, USER)}


def random_items(rng):
    for _ in range(12):
        user, at = rng.choice(USERS), rng.randrange(20)
        details = {"stars": rng.choice([1, 3, 4.5]), "genre": rng.choice(["noir", "epic"])}
        yield FILMS, user, rng.randrange(5), at + rng.random(), rng.choice([details, details, None])
        yield FOLLOWS, user, f"a{rng.randrange(5)}", at
        yield FRIENDS, user, rng.choice(USERS), at
        yield POSTS, f"a{rng.randrange(5)}", f"p{rng.randrange(99)}", at
        yield PLAN, user, rng.choice(["free", "paid"]), at


def random_labels(count, days):
    rng = random.Random(2)
    return pa.table(
        {
            "user": rng.choices([*USERS, "stranger"], k=count),
            "film": rng.choices([0, 1, 2, None], k=count),
            "author": rng.choices(["a0", "a1", "a2"], k=count),
            "at": [day(number) for number in rng.choices(days, k=count)],
        }
    )


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    rng = random.Random(1)
    with a_past(tmp_path_factory.mktemp("past")) as made:
        for _ in range(3):
            made.add(*random_items(rng), to_store=True)
        made.store.erase("user", "u0", at=day(10))
        made.store.erase("author", "a4", at=day(10))
        yield made


@pytest.fixture
def past(tmp_path):
    with a_past(tmp_path) as made:
        yield made


def test_after_the_last_event_a_set_is_the_feature_table(full):
    labels = random_labels(30, [30])
    table, served = full.set(labels, QUERIES), full.store.feature_table(labels, QUERIES)
    assert table.schema == served.schema
    for name in table.column_names:
        assert table[name].to_pylist() == served[name].to_pylist(), name


@pytest.mark.parametrize("memory", ["1GB", 9000, pytest.param(1, marks=pytest.mark.slow_fault)])
def test_batches_and_buckets_change_nothing(full, monkeypatch, memory):
    labels = random_labels(60, range(22))
    whole = full.set(labels, QUERIES)
    monkeypatch.setattr(sources, "CHUNK_ROWS", 35)
    monkeypatch.setattr(sizing, "BATCH_BYTES", 400_000)
    batches = full.batches(labels, QUERIES, memory=memory, batch_size=16)
    parts = list(batches)
    assert pa.Table.from_batches(parts, batches.schema) == whole
    assert [len(part) for part in parts] == [16, 16, 16, len(whole) - 48]
    assert (batches.rows, batches.dropped) == (len(whole), 60 - len(whole))
    assert batches.dropped > 0


def test_a_uuids_spellings_share_a_bucket(past):
    ids = [UUID(int=0xABC + number) for number in range(6)]
    past.add(*((FILMS, in_base64(one), number, 1) for number, one in enumerate(ids)))
    labels = {"user": [str(one).upper() for one in ids], "at": [day(2)] * 6}
    assert past.set(labels, SEEN, memory=1)["seen"].to_pylist() == [[one] for one in range(6)]


def test_long_values_make_for_fewer_rows_in_a_batch(past, monkeypatch):
    monkeypatch.setattr(sizing, "BATCH_BYTES", 100_000)
    past.add(*((POSTS, "a", "x" * 2000, number) for number in range(5)))
    batches = list(past.batches({"at": [day(9)] * 30}, {"q": ListQuery(POSTS, ["a"], limit=5)}))
    assert sum(map(len, batches)) == 30
    assert 10_000 < max(batch.nbytes for batch in batches) < 100_000


def test_a_few_labels_get_what_they_would_among_many(full):
    labels = random_labels(60, range(11, 22))
    assert full.set(labels[:1], QUERIES) == full.set(labels, QUERIES)[:1]


@pytest.mark.parametrize("memory", ["1GB", 1])
def test_no_labels_give_the_same_columns(full, memory):
    labels = random_labels(1, [30])
    assert full.set(labels[:0], QUERIES, memory=memory) == full.set(labels, QUERIES)[:0]


def test_labels_may_be_a_reader_a_dataset_or_a_path(full, tmp_path):
    labels = random_labels(20, range(22))
    pq.write_table(labels, path := tmp_path / "labels.parquet", row_group_size=3)
    whole = full.set(labels, SEEN)
    for given in (labels.to_reader(7), ds.dataset(path), path, str(tmp_path)):
        assert pa.Table.from_batches(full.batches(given, SEEN)) == whole
    path.write_text("user,at")
    with pytest.raises(listory.InvalidInput, match=r"cannot read .*labels\.parquet"):
        full.batches(path, SEEN)


@pytest.mark.parametrize("ending", ["read", "closed", "unread", "failed"])
def test_what_is_spilled_has_no_name_and_is_freed(full, tmp_path, monkeypatch, ending):
    def spilled():
        links = (f"/proc/self/fd/{one}" for one in os.listdir("/proc/self/fd"))  # noqa: PTH208
        return [one for one in links if str(tmp_path) in os.path.realpath(one)]

    if not psutil.LINUX:
        pytest.skip("only Linux lists files with no name")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sources, "CHUNK_ROWS", 2)
    users = ["u1", "u2", None if ending == "failed" else "u3"]
    batches = full.batches({"user": users, "at": [day(30)] * 3}, SEEN, memory=1)
    assert (len(spilled()), list(tmp_path.iterdir())) == (1, [])
    if ending == "failed":
        with pytest.raises(listory.InvalidInput):
            next(batches)
    elif ending == "read":
        list(batches)
    else:
        with batches:
            assert ending == "unread" or len(next(batches)) == 2
    assert spilled() == []


def test_open_types_come_from_all_of_history_but_what_was_erased(past):
    past.add((POSTS, "a", 1, 1, {"n": 1}), (POSTS, "gone", "text", 1, {"secret": True}))
    past.add((POSTS, "b", 2.5, 1, {"n": 1.5, "tags": ["x"]}))
    past.store.erase("author", "gone")
    queries = {"q": ListQuery(POSTS, ["a"], details=True)}
    table = past.set({"at": [day(2)]}, queries)
    assert table["q"].type == pa.list_(pa.float64())
    assert table["q_details"].to_pylist() == [[{"n": 1.0, "tags": None}]]
    past.add((POSTS, "c", "text", 1))
    with pytest.raises(listory.InvalidInput, match="the column 'q' mixes values"):
        past.set({"at": [day(2)]}, queries)
    pinned = past.set({"at": [day(2)]}, queries, types={"q": pa.list_(pa.json_())})
    assert pinned["q"].to_pylist() == [["1"]]


def test_a_pickled_job_keeps_its_snapshot(past):
    past.add((FILMS, "u", 1, 1))
    job = Job.of(QUERIES, "at", config=past.config)
    assert job.outputs
    past.add((FILMS, "u", 2, 1))
    copy = pickle.loads(pickle.dumps(job))
    assert copy.schema(pa.schema([])) == job.schema(pa.schema([]))
    assert sum(map(len, copy.snapshot.scan(copy.features[0]))) == 1


@pytest.mark.parametrize("compactions", [1, local.ATTEMPTS])
def test_a_compaction_during_the_read_costs_a_fresh_start(past, monkeypatch, compactions):
    left, scan = list(range(compactions)), Snapshot.scan

    def scan_after_compaction(*arguments):
        if left:
            past.add((FILMS, "other", left.pop(), 1))
            past.history.delta().optimize.compact()
            past.history.delta().vacuum(0, dry_run=False, enforce_retention_duration=False)
        return scan(*arguments)

    past.add((FILMS, "u", 1, 1))
    monkeypatch.setattr(Snapshot, "scan", scan_after_compaction)
    labels = {"user": ["u"], "at": [day(2)]}
    if compactions == 1:
        assert past.set(labels, SEEN)["seen"].to_pylist() == [[1]]
    else:
        with pytest.raises(listory.Unavailable, match="as when a compaction ends; try again"):
            past.set(labels, SEEN)


async def test_labels_that_history_does_not_cover_are_warned_of(past, monkeypatch):
    def warnings(queries, *days):
        labels = {"user": ["u"] * len(days), "at": list(map(day, days))}
        batches = past.batches(labels, queries)  # As in a notebook, a loop is running.
        list(batches)
        return batches.warnings

    past.add((FILMS, "u", 2, 9))
    past.add((FILMS, "u", 1, 1), (FRIENDS, "u", "v", 0))
    assert warnings(SEEN, 1, 9) == []
    early, late = warnings(SEEN, 10, 0.5)
    assert early.endswith("history's first row of user.films is from 2024-01-02T00:00:00Z")
    assert "end at 2024-01-11T00:00:00Z, but history's newest record is from 2024-01-10" in late
    assert warnings({"q": ScalarQuery(PLAN, USER)}, 5)[0].startswith("history has no rows of user.")

    async with aclosing(configured_store(load_settings(past.config))) as store:
        await store.put_note("history", "seeded_at", str(to_micros(day(2))))
    assert ["seeded at 2024-01-03" in one for one in warnings(SEEN, 1.5)] == [True]

    kept = listory.Item(0).timestamp - day(3)
    monkeypatch.setenv("LISTORY_HISTORY_RETENTION", f"{kept.total_seconds():.0f}s")
    windows = {size: ListQuery(FILMS, USER, window=size) for size in ("1d", "3d")}
    assert [one.partition(" may ")[2] for one in warnings(windows, 5)] == ["lack items in '3d'"]


def test_progress_shows_only_if_it_is_watched_or_asked_for(full, capsys):
    labels = random_labels(3, [30])
    full.set(labels, SEEN)
    assert capsys.readouterr() == ("", "")
    full.set(labels, SEEN, progress=True)
    printed = capsys.readouterr()
    assert (printed.out, "Building rows" in printed.err) == ("", True)


def as_lists(arrays):
    return [(one.dtype, one.tolist()) for one in (*arrays, *arrays.channels.values())]


@pytest.mark.parametrize("order", ["oldest_first", "newest_first"])
@pytest.mark.parametrize("padding", ["left", "right"])
def test_padded_arrays_are_those_of_get_arrays(full, order, padding):
    users = [*USERS, "stranger"]
    labels = {"user": users, "at": [day(30)] * len(users)}
    queries = {"q": ListQuery(FILMS, USER, details=True), "f": ListQuery(POSTS, USER, via=FOLLOWS)}
    genre = Channel(vocabulary={"noir": 2}, unknown_id=1, fill=-2)
    channels = {"stars": Channel(fill=-1), "genre": genre, "none": Channel(), "$value": Channel()}
    layout = {"order": order, "padding": padding, "pad_id": -5}
    by_author = {"$entity_id": Channel(vocabulary=lambda author: int(author[1]))}
    of_posts = {"vocabulary": lambda post: int(post[1:]), "channels": by_author}
    films = as_lists(full.store.get_arrays(FILMS, users, 4, channels=channels, **layout))
    feed = as_lists(full.store.get_arrays(POSTS, users, 20, via=FOLLOWS, **of_posts, **layout))
    table = full.set(labels, queries)
    as_json = dict.fromkeys(["q", "q_details", "f"], pa.list_(pa.json_()))
    for rows in (
        pa.concat_tables([table[:3], table[3:]]),
        next(full.batches(labels, queries, types=as_json)),
        full.store.feature_table(labels, queries),
    ):
        assert as_lists(listory.to_arrays(rows, "q", 4, channels=channels, **layout)) == films
        assert as_lists(listory.to_arrays(rows, "f", 20, **of_posts, **layout)) == feed


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("feed", {}, "is text, and arrays hold integer ids"),
        ("feed", {"vocabulary": {}}, "is not in the vocabulary; pass an unknown_id"),
        ("liked", {"channels": ["stars"]}, "channel 'stars': it needs a query with details=True"),
        ("seen", {"channels": ["genre"]}, "channel 'genre': .* give the channel a vocabulary"),
        ("times", {}, "the column 'times' is not a ListQuery's"),
    ],
)
def test_what_cannot_be_padded_is_named(full, name, options, message):
    table = full.store.feature_table(random_labels(9, [30]), QUERIES)
    with pytest.raises(listory.InvalidInput, match=message):
        listory.to_arrays(table, name, 3, **options)
