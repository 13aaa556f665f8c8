"""Arrays and their channels, and `unseen`, from a store and from a server."""

import copy
import math
import pickle

import numpy as np
import pytest

from listory import Arrays, Channel, InvalidInput, Item, ListQuery
from listory.core import limits
from tests.support.small_world import ANYTHING, FOLLOWS, HISTORY, ago, small_world

CHANNELS = {
    "rating": Channel(fill=-1),
    "genre": Channel(vocabulary={"epic": 2}, unknown_id=1),
}


@pytest.fixture(params=["store", "http"])
async def world(request, tmp_path):
    async with small_world(request.param, tmp_path) as made:
        yield made


def as_lists(arrays):
    return [one.tolist() for one in (*arrays, *arrays.channels.values())]


async def test_channels_line_up_with_the_ids(world):
    arrays = await world.client.get_arrays(HISTORY, ["ada", "bob", "ada"], 4, channels=CHANNELS)
    ids, _, lengths, ratings, genres = as_lists(arrays)
    assert (ids, lengths) == ([[0, 1, 2, 2], [0, 0, 0, 3], [0, 1, 2, 2]], [3, 1, 3])
    assert ratings[:2] == [[-1, 2, 4.5, -1], [-1] * 4]
    assert genres[:2] == [[0, 1, 2, 2], [0] * 4]
    assert [one.dtype for one in arrays.channels.values()] == [np.float64, np.int64]
    assert len(world.reads) == 2


@pytest.mark.parametrize(
    ("layout", "ratings"),
    [
        ({"length": 2}, [4.5, -1]),
        ({"length": 4, "order": "newest_first", "padding": "right"}, [-1, 4.5, 2, -1]),
    ],
)
async def test_a_querys_results_give_the_same_arrays(world, layout, ratings):
    users = ["ada", "bob", "stranger"]
    results = await world.client.query({"q": ListQuery(HISTORY, users, details=True)})
    arrays = results.arrays("q", channels=CHANNELS, **layout)
    assert arrays.channels["rating"][0].tolist() == ratings
    fetched = await world.client.get_arrays(HISTORY, users, channels=CHANNELS, **layout)
    assert as_lists(arrays) == as_lists(fetched)


async def test_arrays_take_windows_conditions_via_and_merges(world):
    async def ids(feature, user, **options):
        return (await world.client.get_arrays(feature, [user], 3, **options)).ids[0].tolist()

    assert await ids(HISTORY, "ada", window="1d") == [0, 2, 2]
    assert await ids(HISTORY, "ada", where={"rating": {"lt": 3}}) == [0, 0, 1]
    with pytest.raises(InvalidInput, match="'ada' has more than max_scanned"):
        await ids(HISTORY, "ada", where={"rating": {"lt": 3}}, max_scanned=2)
    await world.writer.add_list_items(ANYTHING, "ada", [Item(9, ago(1.5))])
    channels = {
        "$feature": Channel(vocabulary={HISTORY: 1, ANYTHING: 2}),
        "$entity_id": Channel(vocabulary={"ada": 1, "bob": 2}),
        "$value": Channel(),
    }
    both = [HISTORY, ANYTHING]
    arrays = await world.client.get_arrays(both, ["eve"], 3, via=FOLLOWS, channels=channels)
    assert as_lists(arrays)[3:] == [[[1, 2, 1]], [[1, 1, 2]], [[2, 9, 3]]]


async def test_a_channel_takes_flags_and_decimals_and_names_what_it_cannot(world):
    items = [Item(1, ago(n), {"x": x}) for n, x in enumerate([True, "4.50", None])]
    await world.writer.add_list_items(HISTORY, "u", items)
    get = world.client.get_arrays
    assert (await get(HISTORY, ["u"], 3, channels=["x"])).channels["x"].tolist() == [[0, 4.5, 1]]
    arrays = await get(HISTORY, ["u"], 3, channels={"x": Channel(fill=math.nan)})
    assert np.isnan(arrays.channels["x"]).tolist() == [[True, False, False]]
    for channels, message in (
        (["genre"], "channel 'genre': 'noir' is not a float; give the channel a vocabulary"),
        ({"genre": Channel(vocabulary={})}, "channel 'genre': 'noir' is not in the vocabulary"),
        (["$entity_id"], "it needs a query with via"),
        ("rating", "channels is a list of details"),
        ({"rating": 0}, "channels is a list of details"),
    ):
        with pytest.raises(InvalidInput, match=message):
            await get(HISTORY, ["ada"], 3, channels=channels)
    results = await world.client.query({"q": ListQuery(HISTORY, ["ada"])})
    with pytest.raises(InvalidInput, match="it needs a query with details=True"):
        results.arrays("q", 3, channels=["rating"])
    with pytest.raises(InvalidInput, match="fill is an integer, with a vocabulary, not nan"):
        Channel(fill=math.nan, vocabulary={})


async def test_details_that_overflow_an_answer_are_fetched_in_several(world, monkeypatch):
    monkeypatch.setattr(limits, "ANSWER_BYTES", 5000)
    for n in range(4):
        await world.writer.add_list_items(HISTORY, n, [Item(n, ago(1), {"n": n, "x": "x" * 3000})])
    arrays = await world.client.get_arrays(HISTORY, range(4), 1, channels=["n"])
    assert arrays.channels["n"].tolist() == [[0], [1], [2], [3]]


async def test_arrays_are_still_a_named_tuple_of_three(world):
    arrays = await world.client.get_arrays(HISTORY, ["ada"], 2, channels=["rating"])
    ids, timestamps, lengths = arrays
    assert arrays._asdict().keys() == {"ids", "timestamps", "lengths"}
    for same in (pickle.loads(pickle.dumps(arrays)), copy.copy(arrays), arrays._replace(ids=ids)):
        assert type(same) is Arrays
        assert as_lists(same) == as_lists(arrays)
    plain = Arrays._make([ids, timestamps, lengths])
    assert pickle.loads(pickle.dumps(plain)).channels == {}
    assert repr(Arrays(1, 2, lengths=3)) == "Arrays(ids=1, timestamps=2, lengths=3)"


async def test_unseen_takes_windows_conditions_and_via(world):
    async def unseen(user, **options):
        return await world.client.unseen(HISTORY, user, [1, 2, 3, 4], **options)

    assert await unseen("ada", window="1d") == [1, 3, 4]
    assert await unseen("ada", where={"genre": "noir"}) == [2, 3, 4]
    assert await unseen("eve", via=FOLLOWS) == [4]
