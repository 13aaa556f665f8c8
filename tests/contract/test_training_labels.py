"""The labels of a training set: their times and ids, what is refused, and what is dropped."""

import json
from datetime import date, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import listory
from listory import Column, ConfigError, CountQuery, InvalidInput, ListQuery, TrainingWarning
from listory.core.times import to_micros
from listory.core.uuids import in_base64
from listory.training import sources
from tests.support.past import FILMS, FOLLOWS, POSTS, a_past, day

pytestmark = pytest.mark.filterwarnings("ignore::listory.TrainingWarning")

USER = Column("user")
SEEN = {"seen": ListQuery(FILMS, USER)}
AT = to_micros(day(1))
AN_ID = UUID(int=0xABCDEF)


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    with a_past(tmp_path_factory.mktemp("past")) as made:
        made.add((FILMS, "7", 1, 1), (FILMS, "007", 2, 1), (FILMS, str(AN_ID), 3, 1))
        made.store.erase("user", "gone", at=day(5))
        made.store.erase("user", str(UUID(int=1)), at=day(5))
        made.store.erase("author", "banned", forever=True)
        yield made


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (pa.array([AT * 1000 + 999, AT * 1000 + 1000], pa.timestamp("ns")), None),
        (pa.array([AT, AT + 1], pa.timestamp("us", "Asia/Tokyo")), None),
        (pa.array([AT // 10**6, AT // 10**6 + 1], pa.timestamp("s")), None),
        ([day(1).astimezone(timezone(timedelta(hours=5))), day(1.1)], None),
        ([date(2024, 1, 2), date(2024, 1, 3)], None),
        (["2024-01-02T01:00:00.000000999+01:00", "2024-01-02T00:00:00.000001Z"], None),
        (["2024-01-02 00:00:00", "2024-01-02T00:00:01"], None),
        (["2024-01-02 00:00:00.0000009", "2024-01-02T00:00:00.000001Z"], None),
        (pa.array(["2024-01-02", "2024-01-03"]).dictionary_encode(), None),
        (pa.array([AT // 10**6, AT // 10**6 + 1], pa.int32()), "s"),
        ([AT / 10**6, AT / 10**6 + 0.000001], "s"),
        ([Decimal(AT // 10**6), AT // 10**6 + Decimal("0.5")], "s"),
        ([str(AT // 1000), str(AT // 1000 + 1)], "ms"),
        (pa.array([AT * 1000 + 999, AT * 1000 + 1000], pa.uint64()), "ns"),
    ],
)
def test_an_item_counts_only_strictly_before_a_time_in_any_form(past, times, unit):
    table = past.set({"user": ["7", "7"], "at": times}, SEEN, time_unit=unit)
    assert table["seen"].to_pylist() == [[], [1]]


@pytest.mark.parametrize(
    ("ids", "seen"),
    [
        ([7, 8], [[1], []]),
        ([7.0, 8.0], [[1], []]),
        (["7", "007"], [[1], [2]]),
        (pa.DictionaryArray.from_arrays([2, 1], ["", "7", "007"]), [[2], [1]]),
        (pa.array([AN_ID.bytes, bytes(16)], pa.uuid()), [[3], []]),
        ([str(AN_ID).upper(), in_base64(AN_ID)], [[3], [3]]),
    ],
)
@pytest.mark.parametrize("memory", ["1GB", 1])
def test_ids_are_read_as_in_a_feature_table(past, ids, seen, memory):
    table = past.set({"user": ids, "at": [day(2)] * 2}, SEEN, memory=memory)
    assert table["seen"].to_pylist() == seen


@pytest.mark.parametrize(
    ("changed", "options", "message"),
    [
        ({"at": [day(1), None]}, {}, "row 1 of the column 'at': it has no time"),
        ({"at": [1.7e9, float("nan")]}, {"time_unit": "s"}, "row 1 of the column 'at': it has no"),
        ({"at": [AT, AT]}, {}, "row 0 of the column 'at': .* no unit; give time_unit"),
        ({"at": [AT, AT // 1000]}, {"time_unit": "us"}, "row 1 .* is time_unit right"),
        ({"at": [AT, AT]}, {"time_unit": "ms"}, "row 0 .* is time_unit right"),
        ({"at": ["2024-01-02", "01/02/2024"]}, {}, "row 1 .* '01/02/2024' is not a time"),
        ({"at": [day(1), day(-30_000)]}, {}, "row 1 .* outside the years 1971"),
        ({"at": pa.array([1_700_000_000] * 2, pa.timestamp("ns"))}, {}, "row 0 .* the right unit"),
        ({"at": pa.array([1.7e9] * 2, pa.float32())}, {"time_unit": "s"}, "'at': .* not float"),
        ({"user": ["a", None]}, {}, "query 'seen': row 1 of the column 'user': its id is null"),
        ({"user": ["a", ""]}, {}, "row 1 of the column 'user': its id is null or empty"),
        ({"user": [None, None]}, {}, "row 0 of the column 'user': its id is null"),
        ({"user": [1.0, 1.5]}, {}, "row 1 of the column 'user': 1.5 is neither"),
        ({"user": ["a", "b" * 5000]}, {}, "row 1 of the column 'user': the entity id"),
        ({"user": None, "users": [1, 2]}, {}, r"no column 'user' \(did you mean users"),
        ({"at": None}, {}, "no column 'at'"),
        ({"seen": [1, 2]}, {}, "which the rows already have"),
        ({}, {"time_unit": "days"}, "time_unit is s, ms, us or ns"),
        ({}, {"entities": {"user": "usr"}}, "unknown entity type 'usr'"),
        ({}, {"memory": "plenty"}, "memory is a size"),
    ],
)
def test_bad_labels_get_one_sentence(past, changed, options, message):
    labels = {"user": ["a", "b"], "at": [day(1)] * 2} | changed
    with pytest.raises(InvalidInput, match=message):
        past.set({name: cells for name, cells in labels.items() if cells}, SEEN, **options)


def test_a_later_batchs_row_is_counted_from_the_start(past, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_ROWS", 2)
    with pytest.raises(InvalidInput, match="row 5 of the column 'user'"):
        past.set({"user": ["gone", "a", "gone", "a", "a", None], "at": [day(1)] * 6}, SEEN)


def test_nothing_is_built_without_history_or_the_stores_requests(past, tmp_path):
    def build(settings):
        (config := tmp_path / "listory.toml").write_text(settings)
        listory.training_set({"user": ["a"], "at": [day(1)]}, SEEN, "at", config=config)

    with pytest.raises(ConfigError, match="history is off"):
        build("")
    with pytest.raises(ConfigError, match="there is no history at"):
        build('history = "nowhere"')
    declared = '[[lists]]\nentity = "user"\nname = "films"\nttl = "never"'
    with pytest.raises(ConfigError, match="cannot say what users removed"):
        build(f'history = "{past.history.location}"\n{declared}')


@pytest.mark.parametrize("frame", [pa.table, pd.DataFrame, pl.DataFrame])
def test_rows_up_to_an_erasure_are_dropped_and_counted(past, frame):
    users = ["gone", "7", "gone", in_base64(UUID(int=1)), "gone"]
    times = [day(1), day(2), day(5), day(2), day(5) + timedelta(microseconds=1)]
    labels = frame({"user": users, "at": times, "tags": [[one] for one in "abcde"]})
    with pytest.warns(TrainingWarning, match="3 rows were labelled for an erased") as caught:
        table = past.set(labels, SEEN)
    assert caught[0].filename.endswith("past.py")
    assert table["tags"].to_pylist() == [["b"], ["e"]]
    assert table["seen"].to_pylist() == [[1], []]
    assert table.schema.metadata[b"listory.dropped"] == b"3"
    assert str(caught[0].message) in json.loads(table.schema.metadata[b"listory.warnings"])


@pytest.mark.parametrize(
    "labels",
    [
        pd.DataFrame({"user": pd.Categorical(["gone", "7"]), "at": [day(2)] * 2}),
        pl.DataFrame({"user": pl.Series(["gone", "7"], dtype=pl.Categorical), "at": [day(2)] * 2}),
    ],
)
def test_an_erased_id_does_not_stay_as_a_category(past, labels):
    assert past.set(labels, SEEN)["user"].combine_chunks().dictionary.to_pylist() == ["7"]


@pytest.mark.parametrize(
    ("query", "entities", "kept"),
    [
        (ListQuery(POSTS, Column("author")), None, [0, 1]),
        (ListQuery(POSTS, Column("author")), {"user": "user"}, [0]),
        (ListQuery(POSTS, USER, via=FOLLOWS), None, [0, 2]),
        (ListQuery(FILMS, Column("author")), None, [0, 1, 2]),
        (ListQuery(FILMS, ["gone"]), None, []),
        (CountQuery(FOLLOWS, ["7"], Column("author")), None, [0, 1]),
    ],
)
def test_an_id_is_judged_by_the_entity_type_of_its_column(past, query, entities, kept):
    labels = {"n": [0, 1, 2], "user": ["7", "gone", "7"], "author": ["a", "a", "banned"]}
    table = past.set(labels | {"at": [day(2)] * 3}, {"q": query}, entities=entities)
    assert table["n"].to_pylist() == kept


def test_a_path_of_text_is_named_as_such(past):
    with pytest.raises(listory.InvalidInput, match="Parquet; read labels.csv into a table"):
        past.set("labels.csv", SEEN)
