"""The meaning of a condition on JSON values, which routes and queries share."""

import json
import math
import random
import re
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from listory import InvalidInput, composite_id
from listory.core import limits
from listory.core.conditions import Condition, as_toml

NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("given", "passing", "failing"),
    [
        ("a", ["a"], ["A", None, ["a"]]),
        ([1, 2.5], [1, 1.0, 2.5, "2.50", Decimal("2.5")], [True, 2, None, "one"]),
        (True, [True], [1, "true", None]),
        ({"gte": 4}, [4, 4.5, "4.50", 10**30], [3.99, None, True, "x", [5], math.nan, math.inf]),
        ({"gt": 1, "lt": 3}, [2, 1.01], [1, 3]),
        ({"lte": 2**53}, [2**53, str(2**53)], [2**53 + 1, str(2**53 + 1)]),
        ({"gte": "b", "lt": "d"}, ["b", "czz"], ["B", "d", 5, None]),
        ({"gt": NOON}, ["2026-01-02T12:00:01Z", "2026-01-03"], ["2026-01-02T13:00+01:00", "z", 9]),
        ({"lt": date(2026, 1, 2)}, [NOON - timedelta(days=1)], [NOON, date(2026, 1, 2)]),
        (NOON, [NOON.astimezone(timezone(timedelta(hours=2)))], [NOON + timedelta(seconds=1)]),
        ({"not": ["a", 1]}, ["b", None, True, {}], ["a", 1, 1.0]),
        ({"not": "a", "exists": True}, ["b"], ["a", None]),
        ({"exists": False}, [None], ["", 0, False, []]),
    ],
)
def test_what_passes(given, passing, failing):
    condition = Condition(given)
    again = Condition(json.loads(json.dumps(condition.as_json())))
    assert again == condition
    for one in (condition, again):
        assert list(filter(one, passing + failing)) == passing


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"gtee": 1}, "did you mean gte?"),
        ({}, "is empty"),
        ([], "is empty"),
        (None, "use exists = false"),
        ({"gt": True}, "gt takes a number"),
        ({"lt": [1]}, "lt takes a number"),
        ({"gt": math.nan}, "not nan"),
        ({"not": {"gt": 1}}, "a condition takes text"),
        ({"exists": 1}, "true or false"),
    ],
    ids=lambda given: str(given)[:20],
)
def test_what_is_no_condition(given, message):
    with pytest.raises(InvalidInput, match=re.escape(message)):
        Condition(given)


@pytest.mark.parametrize(
    ("given", "is_contradictory"),
    [
        ({"gte": 4, "lte": 4}, False),
        ({"gte": 4, "lt": 4}, True),
        ({"gt": 4, "lte": 4}, True),
        ({"gt": 5, "lt": 3}, True),
        ({"gt": "2026-01-02T01:00+02:00", "lt": "2026-01-02T00:00Z"}, False),
        ({"gt": 1, "gte": "a"}, True),
        ({"gt": 1, "exists": False}, True),
    ],
)
def test_a_contradiction_is_seen(given, is_contradictory):
    assert bool(Condition(given).contradiction()) == is_contradictory


def test_a_time_at_the_edge_of_the_calendar_is_a_bound():
    assert Condition({"gt": datetime.min.replace(tzinfo=timezone(timedelta(hours=1)))})(NOON)


def test_a_condition_is_shown_as_it_would_be_configured():
    assert as_toml(Condition({"gte": 4, "not": "é"}).as_json()) == '{ gte = 4, not = "é" }'


def test_different_parts_never_give_one_composite_id():
    assert composite_id("acme", 42) == "acme:42"
    assert composite_id("a:b", "c\\") == r"a\:b:c\\"
    choose = random.Random(1)
    tuples = {
        tuple("".join(choose.choices("a:\\", k=choose.randint(1, 3))) for _ in range(2 + n % 2))
        for n in range(10_000)
    }
    assert len({composite_id(*parts) for parts in tuples}) == len(tuples)


@pytest.mark.parametrize("part", ["", None, 1.5, True, "x" * limits.ENTITY_ID_BYTES], ids=range(5))
def test_a_composite_id_refuses_a_part_that_is_no_id(part):
    with pytest.raises(InvalidInput, match="entity id"):
        composite_id("acme", part)
