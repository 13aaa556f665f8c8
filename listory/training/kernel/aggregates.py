"""Aggregates, as of each label's time. `meaning.ops` says what each op is."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from listory.client.tables.columns import Output, op_name
from listory.engine.meaning.aggregates import Aggregation
from listory.engine.meaning.ops import Op
from listory.history.arrays import Flags, Ints, first_at_least, order_by, starts_of
from listory.training.kernel import cells, fields
from listory.training.kernel.scans import Picked, Scan
from listory.training.kernel.timeline import Timeline
from listory.training.kernel.windows import Windows


class _Grouped(NamedTuple):
    """Items in numbered groups, each group's newest first."""

    timeline: Timeline
    rows: Ints
    groups: Ints
    ends: Ints  # Each group's ages count back from its own.

    def total(self, op: Op) -> NDArray[Any]:
        """Return the op's result for each group, with NaN for none."""
        size, items = len(self.ends), self.timeline.items
        if op.name == "count":
            return np.bincount(self.groups, minlength=size)
        if op.name == "decayed":
            ages = np.maximum(0, self.ends[self.groups] - items.times[self.rows])
            return np.bincount(self.groups, 0.5 ** (ages / op.half_life), size).astype(float)
        if op.name == "distinct":
            keys = items.values if op.field is None else fields.group_keys(self.timeline, op.field)
            codes = keys.codes[self.rows]
            width = int(codes.max(initial=0)) + 1
            pairs = np.unique((self.groups * width + codes)[codes >= 0])
            return np.bincount(pairs // width, minlength=size)
        assert op.field is not None
        return self._statistic(op.name, fields.numbers(self.timeline, op.field)[self.rows])

    def _statistic(self, name: str, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        is_number = ~np.isnan(numbers)
        groups, numbers, size = self.groups[is_number], numbers[is_number], len(self.ends)
        if name in ("min", "max"):
            totals = np.full(size, np.nan)
            (np.fmin if name == "min" else np.fmax).at(totals, groups, numbers)
            return totals
        totals = np.bincount(groups, numbers, size).astype(
            float
        )  # It adds in order, as a fold does.
        if name == "mean":
            counts = np.bincount(groups, minlength=size)
            totals = totals / np.where(counts, counts, np.nan)
        return np.where(np.isfinite(totals), totals, np.nan)


def aggregate_cells(
    scan: Scan,
    picked: Picked,
    aggregation: Aggregation,
    windows: Windows,
    outputs: Sequence[Output],
) -> list[pa.Array]:
    timeline, output = scan.timeline, iter(outputs)
    own, ends = timeline.items.times[picked.rows], np.maximum(windows.end.at(scan.times), 0)
    by_window = []
    for name in windows.starts:
        is_inside = own >= windows.start(name, scan.times)[picked.labels]
        by_window.append(_Grouped(timeline, picked.rows[is_inside], picked.labels[is_inside], ends))
    arrays = [
        cells.fitted(next(output), _array(inside.total(op)))
        for op in aggregation.ops
        for inside in by_window
    ]
    if aggregation.group_by is not None:
        arrays += [
            _top_groups(one, aggregation, aggregation.group_by, next(output)) for one in by_window
        ]
    return arrays


def plain_counts(timeline: Timeline, windows: Windows, name: str, times: Ints, lists: Ints) -> Ints:
    """Count a window's items with no scan: those that have entered it, less those that left."""
    if not timeline.has_gaps:
        scan = Scan.of(timeline, Windows(windows.end, {name: windows.starts[name]}), times, lists)
        return scan.high - scan.low
    key = "stays", windows.end, windows.starts[name]
    entries, exits = timeline.derived(key, lambda: _stays(timeline, windows, name))
    low, high = timeline.starts[lists], timeline.starts[lists + 1]
    return first_at_least(entries, low, high, times) - first_at_least(exits, low, high, times)


def _stays(timeline: Timeline, windows: Windows, name: str) -> tuple[Ints, Ints]:
    """Return the times after which items enter the window and leave it, each sorted by entity."""
    own, (after, until) = timeline.items.times, timeline.lives()
    is_ever_inside: Flags = np.ones(len(own), bool)
    if windows.end.slides:
        after = np.maximum(after, own - windows.end.offset)
    else:
        is_ever_inside &= own < windows.end.offset
    for start in windows.starts[name]:
        if start.slides:
            until = np.minimum(until, own - start.offset)
        else:
            is_ever_inside &= own >= start.offset
    until = np.where(is_ever_inside, np.maximum(after, until), after)
    entities = timeline.items.entity_ids.codes
    return after[order_by(entities, after)], until[order_by(entities, until)]


def _top_groups(inside: _Grouped, aggregation: Aggregation, name: str, output: Output) -> pa.Array:
    timeline = inside.timeline
    keys = fields.group_keys(timeline, name)
    codes, width = keys.codes[inside.rows], len(keys.values) + 1
    has_key = codes >= 0
    pairs, groups = np.unique((inside.groups * width + codes)[has_key], return_inverse=True)
    labels, codes = np.divmod(pairs, width)
    grouped = _Grouped(timeline, inside.rows[has_key], groups, inside.ends[labels])
    totals = [grouped.total(op) for op in aggregation.ops]
    order = np.lexsort([-totals[0], labels])  # NaN comes last, and ties stay in their keys' order.
    sizes = np.bincount(labels, minlength=len(inside.ends))
    top = order[np.arange(len(order)) - starts_of(sizes)[labels] < aggregation.top]
    key_type = _key_type(output.type)
    distinct = timeline.derived(
        ("typed keys", name, key_type), lambda: cells.converted(output, keys.values, key_type)
    )
    members = [distinct.take(codes[top]), *(_array(total[top]) for total in totals)]
    structs = pa.StructArray.from_arrays(members, ["key", *map(op_name, aggregation.ops)])
    array = cells.as_lists(np.minimum(sizes, aggregation.top), structs)
    return array if key_type == pa.null() else cells.fitted(output, array)


def _key_type(groups: pa.DataType) -> pa.DataType:
    group = getattr(groups, "value_type", None)
    has_key = isinstance(group, pa.StructType) and "key" in group.names
    return group.field("key").type if has_key and group else pa.null()


def _array(totals: NDArray[Any]) -> pa.Array:
    return pa.array(totals, from_pandas=True)
