"""Feature tables, from a store and from a server."""

import asyncio
import random
import subprocess
import sys
import uuid
from collections import Counter
from datetime import timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import listory
from listory import AggregateQuery, Column, CountQuery, InvalidInput, Item, ListQuery, ScalarQuery
from listory.core import limits
from tests.support.small_world import ANYTHING, FOLLOWS, HISTORY, MEMBER, READERS, ago, small_world

USER, STORY = Column("user_id"), Column("story_id")
TIMES = pa.list_(pa.timestamp("us", "UTC"))
QUERIES = {
    "history": ListQuery(HISTORY, USER, limit=2, window="30d"),
    "shown": CountQuery(HISTORY, USER, STORY, window="7d"),
    "views": AggregateQuery(READERS, STORY, windows=["1h", "1d"], ops=["count"]),
    "member": ScalarQuery(MEMBER, USER),
}
ROWS = {"user_id": ["ada", "bob", "ada", "eve"], "story_id": [2, 2, 1, 3]}


@pytest.fixture(params=["store", "http"])
async def world(request, tmp_path):
    async with small_world(request.param, tmp_path) as made:
        yield made


@pytest.fixture
async def local(tmp_path):
    """This serves the tests of what happens before and after the reads."""
    async with small_world("store", tmp_path) as made:
        yield made


def queries_sent(world):
    return [request for request in world.requests if request != "features"]


def failing(error):
    async def fail():
        raise error("the store failed")

    return fail


@pytest.mark.parametrize("kind", [dict, pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame])
async def test_rows_of_any_library_come_back_in_order_with_new_columns(world, kind):
    table = await world.table(kind(ROWS), QUERIES)
    assert list(table.to_pydict().items()) == [
        *ROWS.items(),
        ("history", [[2, 2], [3], [2, 2], []]),
        ("history_timestamps", [[ago(2), ago(3)], [ago(1)], [ago(2), ago(3)], []]),
        ("history_truncated", [True, False, True, False]),
        ("shown", [2, 0, 0, 0]),
        ("shown_truncated", [False] * 4),
        ("views_count_1h", [1, 1, 0, 0]),
        ("views_count_1d", [2, 2, 0, 0]),
        ("views_truncated", [False] * 4),
        ("member", [True, None, True, None]),
    ]
    assert table.to_pandas()["shown"].tolist() == pl.DataFrame(table)["shown"].to_list()


async def test_names_and_types_are_the_same_whatever_comes_back(world):
    ops = ["distinct", "mean:rating", "max:$value", "decayed:3h"]
    queries = {
        "feed": ListQuery([HISTORY], USER, via=FOLLOWS, limit=2),
        "totals": AggregateQuery(HISTORY, USER, ops=ops),
        "top": AggregateQuery(HISTORY, USER, window=timedelta(days=1), group_by="$value"),
        "genres": AggregateQuery(HISTORY, USER, ops=["sum:rating"], group_by="genre"),
        "rated": ListQuery(HISTORY, USER, details=True),
        "member": QUERIES["member"],
    }
    details = pa.list_(pa.struct({"rating": pa.float32()}))
    types = {"member": pa.bool_(), "genres_key": pa.string(), "rated_details": details}
    genre = pa.struct({"key": pa.string(), "sum_rating": pa.float64()})
    schema = pa.schema(
        {
            "user_id": pa.string(),
            "feed": pa.list_(pa.int64()),
            "feed_timestamps": TIMES,
            "feed_features": pa.list_(pa.string()),
            "feed_entity_ids": pa.list_(pa.string()),
            "feed_truncated": pa.bool_(),
            "totals_distinct_all": pa.int64(),
            "totals_mean_rating_all": pa.float64(),
            "totals_max_value_all": pa.float64(),
            "totals_decayed_3h_all": pa.float64(),
            "totals_truncated": pa.bool_(),
            "top_count_1d": pa.int64(),
            "top_groups_1d": pa.list_(pa.struct({"key": pa.int64(), "count": pa.int64()})),
            "top_truncated": pa.bool_(),
            "genres_sum_rating_all": pa.float64(),
            "genres_groups_all": pa.list_(genre),
            "genres_truncated": pa.bool_(),
            "rated": pa.list_(pa.int64()),
            "rated_timestamps": TIMES,
            "rated_details": details,
            "rated_truncated": pa.bool_(),
            "member": pa.bool_(),
        }
    )
    for users in ([], [None], ["stranger"], ["ada", "eve"]):
        table = await world.table({"user_id": pa.array(users, pa.string())}, queries, types=types)
        table.validate(full=True)
        assert (table.schema, table.num_rows) == (schema, len(users))
    ada, eve = table.to_pylist()
    assert (eve["feed"], eve["feed_entity_ids"]) == ([3, 2], ["bob", "ada"])
    assert eve["feed_features"] == [HISTORY, HISTORY]
    assert (ada["totals_mean_rating_all"], eve["totals_mean_rating_all"]) == (3.25, None)
    assert ada["top_groups_1d"] == [{"key": 2, "count": 2}]
    assert ada["genres_groups_all"] == [
        {"key": "epic", "sum_rating": 4.5},
        {"key": "noir", "sum_rating": 2},
    ]
    assert ada["rated_details"] == [{"rating": None}, {"rating": 4.5}, {"rating": 2}]


async def test_a_rankers_call_is_one_request_and_reads_each_list_once(world):
    rows = {"story_id": [*range(500), 2], "author": ["bob", "ada"] * 250 + ["bob"]}
    queries = {
        "history": ListQuery(HISTORY, ["ada"]),
        "theirs": ListQuery(HISTORY, Column("author")),
        "shown": CountQuery(HISTORY, ["bob"], STORY),
        "again": CountQuery(HISTORY, ["bob"], STORY),
        "read": CountQuery(READERS, STORY, ["eve"]),
    }
    for expected_requests in (2, 1):  # Only the first call asks for the definitions.
        world.requests.clear()
        world.reads.clear()
        table = await world.table(rows, queries)
        assert len(world.requests) == expected_requests
        stories = {(READERS, str(n)): 1 for n in range(500)}
        assert Counter(world.reads) == {(HISTORY, "ada"): 1, (HISTORY, "bob"): 2, **stories}
    assert table["history"].to_pylist() == [[2, 2, 1]] * 501
    assert table["theirs"].to_pylist()[:2] == [[3], [2, 2, 1]]
    assert table["shown"].to_pylist() == table["again"].to_pylist() == [0, 0, 0, 1] + [0] * 497
    assert table["read"].to_pylist() == [0, 0, 1] + [0] * 497 + [1]


async def test_queries_that_differ_only_as_json_does_are_not_shared(local):
    await local.writer.add_list_items(ANYTHING, "ada", [Item("x", ago(1), {"on": True})])
    queries = {repr(on): ListQuery(ANYTHING, USER, where={"on": on}) for on in (True, 1)}
    (row,) = (await local.table({"user_id": ["ada"]}, queries)).to_pylist()
    assert (row["True"], row["1"]) == (["x"], [])


async def test_each_entity_is_asked_only_about_its_own_values(world):
    chance = random.Random(1)
    held = {f"u{n}": chance.choices(range(40), k=20) for n in range(20)}
    for user, stories in held.items():
        items = [Item(story, ago(n)) for n, story in enumerate(stories)]
        await world.writer.add_list_items(HISTORY, user, items)
    pairs = [(f"u{chance.randrange(80)}", chance.randrange(40)) for _ in range(400)]
    world.reads.clear()
    rows = pd.DataFrame(pairs, columns=["user_id", "story_id"])
    table = await world.table(rows, {"shown": QUERIES["shown"]})
    assert table["shown"].to_pylist() == [held.get(user, []).count(one) for user, one in pairs]
    sent = [query for request in queries_sent(world) for query in request.values()]
    asked = [(user, one) for query in sent for user in query.entity_ids for one in query.values]
    assert sorted(asked) == sorted(set(pairs))
    assert sorted(world.reads) == sorted({(HISTORY, user) for user, _ in pairs})
    assert len(queries_sent(world)) == 3


@pytest.mark.parametrize(
    ("users", "stories", "requests"),
    [(1, 20_001, 1), (1, 10_000, 1), (2500, 1, 1), (10_001, 1, 16)],
)
async def test_ids_and_values_past_a_querys_limits_are_split(local, users, stories, requests):
    rows = {
        "user_id": ["ada"] * stories + [f"u{n}" for n in range(users - 1)],
        "story_id": [*range(stories, 0, -1)] + [1] * (users - 1),
    }
    query = CountQuery(HISTORY, USER, STORY) if users == 1 else QUERIES["member"]
    table = await local.table(rows, {"q": query})
    expected = [0] * (stories - 2) + [2, 1] if users == 1 else [True] + [None] * (users - 1)
    assert table["q"].to_pylist() == expected
    assert len(queries_sent(local)) == requests


async def test_counts_and_queries_past_a_requests_limits_are_split(local, monkeypatch):
    monkeypatch.setattr(limits, "QUERY_COUNTS", 100)
    rows = {"user_id": ["ada"] * 60 + ["bob"] * 60, "story_id": [*range(60)] * 2}
    table = await local.table(rows, {"q": CountQuery(HISTORY, USER, STORY)})
    assert table["q"].to_pylist() == [0, 1, 2] + [0] * 60 + [1] + [0] * 56
    queries = {f"q{n}": ListQuery(HISTORY, ["ada"], limit=n) for n in range(1, 41)}
    table = await local.table(ROWS, queries)
    assert [len(table[name][0]) for name in queries] == [1, 2] + [3] * 38


async def test_a_request_past_the_limit_in_bytes_is_split(world):
    long = [f"{n}{'é' * 1500}" for n in range(500)]  # JSON spells each in 9,000 bytes.
    await world.writer.add_list_items(ANYTHING, "ada", [Item(long[-1], ago(1))])
    table = await world.table({"text": long}, {"q": CountQuery(ANYTHING, ["ada"], Column("text"))})
    assert table["q"].to_pylist() == [0] * 499 + [1]


async def test_an_answer_that_is_too_large_is_split_for_as_long_as_that_helps(world, monkeypatch):
    monkeypatch.setattr(limits, "ANSWER_BYTES", 10_000)
    users = [f"u{n}" for n in range(12)]
    for user in users:
        await world.writer.add_list_items(ANYTHING, user, [Item(user + "x" * 3000, ago(1))])
    queries = {"q": ListQuery(ANYTHING, USER)}
    table = await world.table({"user_id": users}, queries)
    assert table["q"].to_pylist() == [[user + "x" * 3000] for user in users]
    huge = [Item(letter * 4000, ago(1)) for letter in "abc"]
    await world.writer.add_list_items(ANYTHING, "huge", huge)
    with pytest.raises(InvalidInput, match=r"query 'q' .*\(too_large\), for the id 'huge'"):
        await world.table({"user_id": ["huge", *users]}, queries)


async def test_only_a_failed_read_is_tried_again_and_then_it_raises(world):
    queries = {"history": QUERIES["history"]}
    world.faults["bob"] = [failing(listory.Unavailable)] * 2
    assert (await world.table(ROWS, queries))["history"][1].as_py() == [3]
    assert Counter(user for _, user in world.reads) == {"ada": 1, "bob": 3, "eve": 1}
    for error, faults, options in (
        (listory.Unavailable, 3, {}),
        (listory.Unavailable, 1, {"deadline_ms": 60_000}),
        (listory.StoreError, 1, {}),
    ):
        world.faults["bob"] = [failing(error)] * faults
        with pytest.raises(error, match="query 'history' has no result .* for the id 'bob'"):
            await world.table(ROWS, queries, **options)


async def test_a_late_read_raises(world):
    queries = {"history": QUERIES["history"]}
    await world.table(ROWS, queries)
    world.faults["bob"] = [asyncio.Event().wait]
    for deadline_ms in (50, 1e-9):
        with pytest.raises(listory.Unavailable, match=r"'history' .*\(deadline_exceeded\)"):
            await world.table(ROWS, queries, deadline_ms=deadline_ms)


@pytest.mark.parametrize(
    "rows",
    [
        {"id": ["7", None, ""]},
        {"id": pa.array([7, None, None], pa.uint8())},
        {"id": pa.array(["7", None, ""], pa.string_view())},
        {"id": pa.chunked_array([["7"], [None, ""]], pa.large_string())},
        {"id": [7.0, float("nan"), None]},
        pd.DataFrame({"id": [7, None, None]}),
        pd.DataFrame({"id": pd.Categorical(["7", None, ""])}),
        pd.DataFrame({"id": [7, None, None]}, dtype="Int64").set_index("id"),
        pl.DataFrame({"id": ["7", None, ""]}, schema={"id": pl.Categorical}),
    ],
)
async def test_ids_may_be_of_any_usual_type_and_a_row_with_none_gets_nulls(local, rows):
    await local.writer.add_list_items(HISTORY, 7, [Item(5, ago(1))])
    local.reads.clear()
    table = await local.table(rows, {"q": ListQuery(HISTORY, Column("id"))})
    assert table["q"].to_pylist() == [[5], None, None]
    assert table["q_truncated"].to_pylist() == [False] * 3
    assert local.reads == [(HISTORY, "7")]


async def test_uuids_are_ids_and_values(world):
    user, story = uuid.UUID(int=1), uuid.UUID(int=2)
    await world.writer.add_list_items(ANYTHING, user, [Item(story, ago(1))])
    rows = {
        "user_id": pa.array([user.bytes] * 2, pa.uuid()),
        "story_id": pa.array([user.bytes, story.bytes], pa.uuid()),
    }
    table = await world.table(rows, {"q": CountQuery(ANYTHING, USER, STORY)})
    assert table["q"].to_pylist() == [0, 1]


async def test_a_count_finds_integers_that_pandas_has_made_floats(world):
    await world.writer.add_list_items(READERS, "s", [Item(2, ago(1))])
    items = [Item(2, ago(1)), Item(3.0, ago(1)), Item("3", ago(1))]
    await world.writer.add_list_items(ANYTHING, "ada", items)
    queries = {
        "integer": CountQuery(HISTORY, ["ada"], STORY),
        "string": CountQuery(READERS, ["s"], STORY),
        "untyped": CountQuery(ANYTHING, ["ada"], STORY),
    }
    table = await world.table(pd.DataFrame({"story_id": [2, None, 3]}), queries)
    counts = [table[name].to_pylist() for name in queries]
    assert counts == [[2, None, 0], [1, None, 0], [1, None, 1]]


async def test_a_count_that_was_cut_short_says_so(world):
    table = await world.table(ROWS, {"q": CountQuery(HISTORY, USER, STORY, max_scanned=1)})
    assert table["q"].to_pylist() == [1, 0, 0, 0]
    assert table["q_truncated"].to_pylist() == [True, False, True, False]


def ids(*cells, kind=None):
    return {"rows": {"user_id": pa.array(cells, kind)}, "queries": {"q": QUERIES["history"]}}


def asking(query):
    return {"queries": {"fine": QUERIES["history"], "q": query}}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (asking(ScalarQuery(MEMBER, Column("userid"))), "'q': .* 'userid' .did you mean user_id"),
        (asking(ScalarQuery(MEMBER, ["a", "b"])), "'q': entity_ids is a Column, or a list of one"),
        (asking(ScalarQuery("user.member", USER)), "'q': unknown feature .* user.is_member"),
        (asking(ScalarQuery(HISTORY, USER)), "'q': user.history is a list feature"),
        (asking(ListQuery(HISTORY, USER, window="soon")), "'q': window: 'soon' is not"),
        (asking(ListQuery(HISTORY, USER, limit=0)), "'q': .*limit"),
        (asking(ListQuery([HISTORY, FOLLOWS], USER)), "'q' merges features of text and of int"),
        (asking(AggregateQuery(HISTORY, USER, ops=["avg"])), "'q': ops: 'avg' is not an op"),
        (asking(AggregateQuery(HISTORY, USER, ops=["max:value", "max:$value"])), "gives too"),
        (asking(CountQuery(HISTORY, USER, USER)), "'q': row 0 of the column 'user_id': .* integer"),
        (asking("user.history"), "expected a dict of names"),
        ({"queries": {"story_id": QUERIES["member"]}}, "'story_id', which the rows already have"),
        ({"queries": QUERIES | {"shown_truncated": QUERIES["member"]}}, "query 'shown' gives too"),
        ({"types": {"membr": pa.bool_()}}, "types: .* 'membr' .did you mean member"),
        ({"types": {"member": bool}}, "types maps new columns to Arrow types"),
        ({"deadline_ms": 0}, "deadline_ms"),
        ({"rows": "rows.csv"}, "rows are an Arrow table"),
        ({"rows": {"user_id": ["a", 1]}}, "this dict cannot be read"),
        ({"rows": pa.table([["a"], ["b"]], ["user_id"] * 2)}, "more than one column 'user_id'"),
        (ids(1.0, 1.5), "'q': row 1 of the column 'user_id': 1.5 is neither text nor a whole"),
        (ids(2.0**53), "may have lost digits"),
        (ids(2.0**24, kind=pa.float32()), "may have lost digits"),
        ({"rows": pl.DataFrame({"user_id": [uuid.UUID(int=1)]})}, "raw bytes or Python objects"),
        (ids(True), "an entity id is text or an integer, not True"),
        (ids("a", "x" * 2000), "row 1 .* over the limit"),
    ],
)
async def test_a_mistake_is_named_before_any_read(local, arguments, message):
    with pytest.raises(InvalidInput, match=message):
        await local.table(**{"rows": ROWS, "queries": QUERIES} | arguments)
    assert queries_sent(local) == []


async def test_features_that_come_and_go_are_noticed(world):
    queries = {"q": ScalarQuery("user.age", USER)}
    with pytest.raises(listory.UnknownFeature):
        await world.table(ROWS, queries)
    await world.writer.create_scalar("user.age", value_type="integer")
    assert (await world.table(ROWS, queries))["q"].type == pa.int64()
    await world.writer.delete_scalar("user.age")
    with pytest.raises(listory.UnknownFeature):
        await world.table(ROWS, queries)


async def test_values_of_mixed_types_are_refused_unless_pinned(local):
    await local.writer.set_scalar(MEMBER, "bob", "gold", at=ago(1))
    queries = {"member": QUERIES["member"]}
    with pytest.raises(InvalidInput, match="'member' mixes values such as True and 'gold'"):
        await local.table(ROWS, queries)
    table = await local.table(ROWS, queries, types={"member": pa.json_()})
    assert table["member"].to_pylist() == ["true", '"gold"', "true", None]


def test_the_blocking_client_gives_tables_and_names_a_missing_extra(tmp_path, monkeypatch):
    with listory.connect(f"sqlite:///{tmp_path}/lists.db", timeout=60) as client:
        client.create_scalar(MEMBER)
        client.set_scalar(MEMBER, "bob", False)
        queries = {"member": QUERIES["member"]}
        table = client.feature_table(pl.DataFrame(ROWS), queries)
        assert table["member"].to_pylist() == [None, False, None, None]
        monkeypatch.setitem(sys.modules, "pyarrow", None)
        with pytest.raises(listory.ConfigError, match=r"pip install 'listory\[tables\]'"):
            client.feature_table(ROWS, queries)


def test_a_client_loads_neither_arrow_nor_numpy():
    code = "import listory, sys; listory.connect; print({'pyarrow', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
