"""What a training set must leave out, refuse or warn of, with events written as in production."""

import json
import sqlite3
from contextlib import closing

import polars as pl
import pyarrow as pa
import pytest

import listory
from listory import Column, ListQuery
from listory.engine.offsets import gaps
from listory.training.job import Job
from listory.training.labels import prepare
from tests.support.kept_history import FEATURES, FOLLOWS, Kept, at, request

pytestmark = pytest.mark.filterwarnings("ignore::listory.TrainingWarning")

QUERIES = {"follows": ListQuery(FOLLOWS, Column("user"))}
STREAM = """
[streams.follows]
schema = "follow.avsc"
timestamp = "at"
timestamp_unit = "ns"
[[streams.follows.routes]]
feature = "user.follows"
entity_id = "user"
value = "other"
when = { kind = "follow" }
[[streams.follows.routes]]
feature = "user.follows"
action = "remove"
entity_id = "user"
value = "other"
when = { kind = "unfollow" }
"""


@pytest.fixture
def kept(tmp_path):
    types = {"user": "string", "kind": "string", "other": "string", "at": "long"}
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    schema = {"type": "record", "name": "Follow", "fields": fields}
    (tmp_path / "follow.avsc").write_text(json.dumps(schema))
    return Kept(tmp_path, features=FEATURES + STREAM)


def backfill(kept, events, *options, status=0):
    """Each event is ada's, of bob, and has its kind and its nanoseconds."""
    lines = [{"user": "ada", "other": "bob", "kind": kind, "at": nanos} for kind, nanos in events]
    (kept.folder / "events.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return kept.run("backfill", "follows", "events.jsonl", *options, status=status)


def built(kept, times, time_unit="us"):
    labels = {"user": ["ada"] * len(times), "at": times}
    return listory.training_set(labels, QUERIES, "at", time_unit=time_unit, config=kept.settings)


def test_an_event_is_not_among_the_features_of_a_label_of_the_same_nanosecond(kept):
    nanos = at(1) * 1000 + 789
    backfill(kept, [("follow", nanos)])
    stamps = pa.array([nanos, nanos + 1000], pa.timestamp("ns"))
    for times in stamps, stamps.cast(pa.int64()), stamps.cast(pa.string()):
        assert built(kept, times, "ns")["follows"].to_pylist() == [[], ["bob"]]


def test_no_batch_keeps_a_dropped_row_in_a_dictionary(kept):
    kept.write(request("erased-eve", 50))
    users = pa.array(["ada", "bob", "erased-eve"]).dictionary_encode()
    nested = {
        "list": pa.ListArray.from_arrays([0, 0, 2, 3], users),
        "fixed": pa.FixedSizeListArray.from_arrays(users, 1),
        "struct": pa.StructArray.from_arrays([users], ["id"]),
        "map": pa.MapArray.from_arrays([0, 1, 2, 3], ["a", "b", "c"], users),
        "polars": pl.DataFrame(
            {"ids": pl.Series([["ada"], None, ["erased-eve"]], dtype=pl.List(pl.Categorical))}
        ).to_arrow(compat_level=pl.CompatLevel.newest())["ids"],
    }
    labels = pa.table({"user": users, "at": [at(9)] * 3, **nested})
    job = Job.of(QUERIES, "at", time_unit="us", config=kept.settings)
    for start, size in (0, 1), (0, 2), (1, 2), (2, 1):
        rows = prepare(job, labels.slice(start, size)).rows
        assert rows.to_pylist() == labels.to_pylist()[:2][start : start + size]
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), labels.schema) as writer:
            writer.write_table(rows)
        assert b"erased-eve" not in sink.getvalue().to_pybytes()


def test_a_store_that_lacks_removals_refuses_sets_and_compaction_warns(kept):
    kept.write(kept.add(FOLLOWS, "ada", "bob", 1))
    of_adds = gaps.Gap("reads", "reads", False, "topic", 0, 0, 5)
    of_removals = gaps.between(kept.settings, "removals", "topic", {}, {0: 5})
    kept.on_store(lambda store: gaps.record(store, [of_adds, *of_removals]))
    with pytest.raises(listory.Unavailable, match="run listory recover"):
        built(kept, [at(9)])
    assert "run listory recover, and then compact again" in kept.run("history", "compact").stderr
    kept.on_store(lambda store: gaps.forget(store, of_removals))
    assert built(kept, [at(9)])["follows"].to_pylist() == [["bob"]]
    assert kept.compact().warnings == []


@pytest.mark.parametrize(("entity", "held"), [("device", "user"), ("user", "device")])
def test_history_alone_is_not_filled_with_ids_that_could_not_be_erased(kept, entity, held):
    with (kept.folder / "listory.toml").open("a") as file:
        file.write(
            f'[[streams.follows.routes]]\nfeature = "{entity}.tried"\nentity_id = "user"\n'
            f'value = "other"\n[[lists]]\nentity = "{entity}"\nname = "tried"\nttl = "never"\n'
            f'value_entity = "{held}"\n'
        )
    done = backfill(kept, [("follow", at(1) * 1000)], "--history-only", status=1)
    assert "first apply a feature of device" in done.stderr
    assert not kept.rows()


def test_the_first_releases_unfollows_are_warned_of_until_they_are_applied_again(kept):
    kinds = ["follow", "unfollow"] * 2
    events = [(kind, at(10 * number) * 1000) for number, kind in enumerate(kinds)]
    for pair in events[:2], events[2:]:
        backfill(kept, pair)
    with closing(sqlite3.connect(kept.folder / "listory.db")) as database, database:
        database.execute("DELETE FROM marker_flags")  # That release wrote no flags.

    def follows_and_is_warned():
        table = built(kept, [at(5), at(15), at(25)])
        return table["follows"].to_pylist(), b"Listory 0.1" in table.schema.metadata[
            b"listory.warnings"
        ]

    assert follows_and_is_warned() == ([[], [], []], True)
    assert "from user.follows that history has as changes" in kept.compact().warnings[0]
    backfill(kept, events)  # Of one batch's removals of one value, only the latest is marked.
    assert follows_and_is_warned() == ([[], [], ["bob"]], True)
    with (kept.folder / "listory.toml").open("a") as file:
        file.write("[worker]\nbatch_records = 1\n")
    backfill(kept, events)
    assert follows_and_is_warned() == ([["bob"], [], ["bob"]], False)
    assert kept.compact().warnings == []
    kept.write(request("ada", 10, "follows", "bob"))
    backfill(kept, events)
    assert follows_and_is_warned()[0] == [[], [], ["bob"]]
