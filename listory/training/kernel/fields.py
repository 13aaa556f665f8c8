"""What queries read from items' values and details, worked out once for each distinct one."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from listory.core.conditions import Condition
from listory.core.values import parse_all
from listory.engine.meaning.ops import as_double, group_key
from listory.engine.meaning.selection import VALUE
from listory.history.arrays import Coded, Flags, Ints
from listory.training.kernel.timeline import Timeline

_PARSED_AT_ONCE = 10_000


class Keys(NamedTuple):
    """Each item's group, numbered in the order of the groups' keys, or -1 if it has none."""

    codes: Ints
    values: list[Any]


def matching(timeline: Timeline, where: Mapping[str, Condition]) -> Flags:
    def make() -> Flags:
        tests = [_each(timeline, name, condition, bool) for name, condition in where.items()]
        passed: Flags = np.logical_and.reduce(tests)
        return passed

    return timeline.derived(("matching", *where.items()), make)


def numbers(timeline: Timeline, name: str) -> NDArray[np.float64]:
    """Return each item's field as a double, or NaN."""

    def make() -> NDArray[np.float64]:
        return np.asarray(_each(timeline, name, as_double, float), np.float64)

    return timeline.derived(("numbers", name), make)


def group_keys(timeline: Timeline, name: str) -> Keys:
    def make() -> Keys:
        column = _column(timeline, name)
        texts = [None if one is None else group_key(one) for one in _fields(column, name)]
        distinct = sorted({text for text in texts if text is not None})
        places: dict[str | None, int] = {text: place for place, text in enumerate(distinct)}
        codes = np.array([places.get(text, -1) for text in texts], np.int32)
        return Keys(codes[column.codes], list(map(json.loads, distinct)))

    return timeline.derived(("keys", name), make)


def parsed(distinct: pa.Array) -> Iterator[Any]:
    for start in range(0, len(distinct), _PARSED_AT_ONCE):
        yield from parse_all(distinct.slice(start, _PARSED_AT_ONCE).fill_null("null").to_pylist())


def _column(timeline: Timeline, name: str) -> Coded:
    return timeline.items.values if name == VALUE else timeline.items.details


def _fields(column: Coded, name: str) -> Iterator[Any]:
    found = parsed(column.distinct)
    return found if name == VALUE else (details.get(name) if details else None for details in found)


def _each(timeline: Timeline, name: str, convert: Callable[[Any], object], kind: type) -> Any:
    column = _column(timeline, name)
    return np.array(list(map(convert, _fields(column, name))), kind)[column.codes]
