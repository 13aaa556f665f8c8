"""What `where` makes of stored values, and which names a query may read."""

import json
import random

import numpy as np
import pytest

from listory import AggregateQuery, InvalidInput, Item, ListQuery
from listory.core.conditions import Condition, StoredCondition
from tests.support.routes import ADD, Rig, record
from tests.support.small_world import ANYTHING, HISTORY, ago, small_world


@pytest.fixture(params=["store", "http"])
async def world(request, tmp_path):
    async with small_world(request.param, tmp_path) as made:
        yield made


async def chosen(world, details, condition):
    """Return the places of the details that pass."""
    items = [Item(at, ago(at), {"d": one}) for at, one in enumerate(details)]
    await world.writer.add_list_items(ANYTHING, "u", items)
    query = ListQuery(ANYTHING, ["u"], where={"d": condition})
    return (await world.client.query({"q": query})).lists("q")[0].values


async def test_a_32_bit_float_equals_the_constant_that_it_was_written_as(world):
    details = [float(np.float32(4.1)), 4.1, 4.09999995, float(np.float32(9.99))]
    for condition, places in [
        ({"gte": 4.1}, [0, 1, 3]),
        ({"lt": 4.1}, [2]),
        ([4.1, 9.99], [0, 1, 3]),
        ({"not": 9.99}, [0, 1, 2]),
        (details[0], [0]),
    ]:
        assert await chosen(world, details, condition) == places


@pytest.mark.parametrize(
    ("condition", "value"),
    [
        ({"lt": 4.50000001}, 4.5),
        ({"gt": 1_700_000_100.0}, 1_700_000_128.0),
        ({"gt": 1e-60}, 1e-50),
        ({"lt": 1e300}, 1e299),
    ],
)
def test_other_numbers_compare_exactly(condition, value):
    assert StoredCondition(condition)(value)


@pytest.mark.parametrize("operator", ["gt", "gte", "lt", "lte", "not"])
def test_where_agrees_with_a_route_about_a_float(tmp_path, operator):
    chance = random.Random(1)
    for number in [4.1, 9.99, *(round(chance.uniform(-999, 999), 2) for _ in range(5))]:
        schemas, add = [record(value="string", r="float")], ADD + 'details = { r = "r" }\n'
        ((*_, stored),) = Rig(tmp_path, schemas, add).ours(value="v", r=number)
        tested = Rig(tmp_path, schemas, f"{add}when = {{ r = {{ {operator} = {number} }} }}")
        matches = bool(tested.ours(value="v", r=number))
        assert StoredCondition({operator: number})(json.loads(stored)["r"]) == matches


async def test_an_array_passes_if_an_element_does_and_none_is_excluded(world):
    details = [["crime", "drama"], ["crime"], [], "drama", None, [1, 9], [float(np.float32(4.1))]]
    for condition, places in [
        ("drama", [0, 3]),
        (["drama", 9], [0, 3, 5]),
        ({"not": "drama"}, [1, 2, 4, 5, 6]),
        ({"gte": 4.1, "lt": 5}, [6]),
        ({"gt": 0, "not": 1}, [6]),
        ({"exists": True, "not": "crime"}, [2, 3, 5, 6]),
        ({"exists": False}, [4]),
    ]:
        assert await chosen(world, details, condition) == places


def test_a_route_s_condition_still_takes_an_array_whole():
    assert not Condition("drama")(["drama"])
    assert Condition({"not": "drama"})(["drama"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": {"genres[]": "drama"}}, "'q': where: 'genres.*bare name"),
        ({"where": {"cast[].name": "x"}}, "where: .*only routes take"),
        ({"where": {"$timestamp": {"gt": 1}}}, r"where: '\$timestamp' is not .* or \$value$"),
        ({"group_by": "$feature"}, r"group_by: '\$feature' is not supported"),
        ({"ops": ["distinct:$entity_id"]}, r"ops: '\$entity_id' is not supported"),
        ({"group_by": "genres[]"}, r"group_by: .*a list of its own.*\$value"),
        ({"ops": ["count", "distinct:genres[]"]}, "ops: .*a list of its own"),
    ],
)
async def test_a_name_that_could_match_nothing_is_refused(world, options, message):
    with pytest.raises(InvalidInput, match=message):
        await world.client.query({"q": AggregateQuery(HISTORY, ["ada"], **options)})


async def test_so_is_such_a_channel(world):
    with pytest.raises(InvalidInput, match=r"channels: .*only routes take"):
        await world.client.get_arrays(HISTORY, ["ada"], 2, channels=["genres[]"])
    with pytest.raises(InvalidInput, match=r"or \$value or \$feature or \$entity_id"):
        await world.client.get_arrays(HISTORY, ["ada"], 2, channels=["$timestamp"])
