"""JSON's values become Arrow arrays unchanged, or are refused."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

from listory.client.tables.conversion import Mismatch, to_array

OPEN = pa.null()


@pytest.mark.parametrize(
    ("values", "inferred"),
    [
        ([], OPEN),
        ([True, None], pa.bool_()),
        ([1, 2.5], pa.float64()),
        ([["a"], None, []], pa.list_(pa.string())),
        ([{}, None], pa.struct([])),
        ([{"b": [1], "a": None}, None], pa.struct({"a": OPEN, "b": pa.list_(pa.int64())})),
    ],
)
def test_the_values_decide_an_open_type(values, inferred):
    array = to_array(values, OPEN)
    assert (array.type, array.to_pylist()) == (inferred, values)


@pytest.mark.parametrize(
    ("values", "pinned", "expected"),
    [
        ([2**63], pa.uint64(), [2**63]),
        ([10**30, "a"], pa.string(), [str(10**30), "a"]),
        (["4.50"], pa.float64(), [4.5]),
        ([True], pa.int8(), [1]),
        (["2026-01-02T00:00:00Z"], pa.timestamp("us", "UTC"), [datetime(2026, 1, 2, tzinfo=UTC)]),
        ([[1, 2.5], None], pa.list_(pa.float32(), 2), [[1, 2.5], None]),
        ([["a"]], pa.large_list(pa.dictionary(pa.int32(), pa.string())), [["a"]]),
        ([[{"b": 1, "a": "é"}, None]], pa.list_(pa.json_()), [['{"a":"é","b":1}', None]]),
        ([None], pa.list_(pa.json_()), [None]),
        ([{"a": 1, "b": 2}], pa.struct({"a": pa.int8(), "c": pa.bool_()}), [{"a": 1, "c": None}]),
        ([[1]], pa.list_(pa.field("element", pa.int8(), nullable=False)), [[1]]),
        ([{"a": 1}], pa.struct([pa.field("a", pa.int8(), nullable=False)]), [{"a": 1}]),
    ],
)
def test_a_pinned_type_is_kept(values, pinned, expected):
    array = to_array(values, pinned)
    assert (array.type, array.to_pylist()) == (pinned, expected)


@pytest.mark.parametrize(
    ("values", "wanted"),
    [
        ([True, 1.5], OPEN),
        ([1, "1"], OPEN),
        ([[1], [{"a": 1}]], OPEN),
        ([2**53 + 1, 0.5], OPEN),
        ([2**63], pa.int64()),
        ([1.5], pa.int64()),
        ([1e300], pa.float32()),
        ([2], pa.bool_()),
        (["ab"], pa.list_(pa.string())),
        ([{"a": 1}], pa.string()),
        ([[1]], pa.list_(pa.int64(), 2)),
        ([{str(n): n} for n in range(300)], OPEN),
    ],
)
def test_what_would_change_is_refused(values, wanted):
    with pytest.raises(Mismatch):
        to_array(values, wanted)
