"""What `where` makes of stored values, and which names a query may read."""

import json
import random

import numpy as np
import pytest

from listory import Item, ListQuery
from listory.core.conditions import StoredCondition
from tests.support.routes import ADD, Rig, record
from tests.support.small_world import ANYTHING, ago, small_world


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
