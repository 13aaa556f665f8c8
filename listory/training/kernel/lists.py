"""List queries, counts of values, scalars and `via`, as of each label's time."""

import json
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listory.api.queries import ListRequest
from listory.client.tables.columns import TIMESTAMP, Output
from listory.core import limits
from listory.core.conditions import Condition
from listory.core.uuids import usual_value
from listory.engine.meaning.merging import named_id
from listory.history.arrays import Coded, Flags, Ints, first_at_least, running_max, starts_of
from listory.training.kernel import cells, fields
from listory.training.kernel.scans import Picked, Scan
from listory.training.kernel.timeline import Timeline
from listory.training.kernel.windows import WHOLE

_GROWTH = 8


def selected(scan: Scan, where: Mapping[str, Condition], max_scanned: int) -> Picked:
    """Return all of the items that a count or an aggregate is about."""
    picked = scan.newest(max_scanned)
    return picked.where(fields.matching(scan.timeline, where)[picked.rows]) if where else picked


def first_passing(
    scan: Scan, limit: int, max_scanned: int, is_wanted: Flags | None, codes: Ints | None
) -> Picked:
    """Return the newest wanted items, and with `codes` only each code's newest.

    Labels that lack enough scan further, so few go as far as `max_scanned`.
    """
    if is_wanted is None and codes is None:
        return scan.newest(min(limit, max_scanned))
    pending, depth = np.arange(len(scan)), min(2 * limit, max_scanned)
    ended: list[Ints] = []
    results: list[Picked] = []
    while len(pending) or not results:
        unended = []
        for labels, part in scan.take(pending).parts(depth):
            picked = part.newest(depth)
            picked = picked if is_wanted is None else picked.where(is_wanted[picked.rows])
            picked = picked if codes is None else picked.distinct(codes)
            has_ended = (picked.sizes > limit) | ~picked.is_cut | (depth == max_scanned)
            results.append(picked.first(limit).take(np.flatnonzero(has_ended)))
            ended.append(pending[labels[has_ended]])
            unended.append(pending[labels[~has_ended]])
        pending, depth = np.concatenate(unended), min(_GROWTH * depth, max_scanned)
    return Picked.joined(results).take(np.argsort(np.concatenate(ended)))


def list_cells(
    scan: Scan, request: ListRequest, where: Mapping[str, Condition], outputs: Sequence[Output]
) -> tuple[list[pa.Array], Flags]:
    timeline, items, output = scan.timeline, scan.timeline.items, iter(outputs)
    is_wanted = fields.matching(timeline, where) if where else None
    codes = items.values.codes if request.distinct else None
    picked = first_passing(scan, request.limit, request.max_scanned, is_wanted, codes)

    def listed(array: pa.Array) -> pa.Array:
        return cells.fitted(next(output), cells.as_lists(picked.sizes, array))

    arrays = [
        cells.stored_lists(timeline, next(output), items.values, picked),
        listed(pa.array(items.times[picked.rows], TIMESTAMP)),
    ]
    if request.details:
        arrays.append(cells.stored_lists(timeline, next(output), items.details, picked))
    if isinstance(request.feature, list):
        names = pa.array([feature.key for feature in timeline.features])
        arrays.append(listed(names.take(timeline.places[picked.rows])))
    if request.via is not None:
        ids = items.entity_ids
        arrays.append(listed(ids.distinct.take(ids.codes[picked.rows]).cast(pa.string())))
    return arrays, picked.is_cut


def counted_codes(timeline: Timeline, spellings: pa.Array) -> Ints:
    """Return the codes of each label's first and last spelling, or -1 for one that no item has."""
    _, known = _usual_values(timeline)
    flat = Coded.of(pc.list_flatten(spellings))
    codes = np.array(
        [known.get(one and usual_value(one), -1) for one in flat.distinct.to_pylist()] + [-1]
    )
    codes = np.append(codes[flat.codes], -1)
    sizes = pc.list_value_length(spellings).fill_null(0).to_numpy()
    starts = starts_of(sizes)
    return np.where(sizes > 0, np.stack([codes[starts[:-1]], codes[starts[1:] - 1]]), -1)


def value_counts(timeline: Timeline, picked: Picked, counted: Ints) -> Ints:
    codes = _usual_values(timeline)[0][picked.rows]
    first, last = (np.repeat(one, picked.sizes) for one in counted)
    return picked.where((codes == first) | (codes == last)).sizes


def latest(timeline: Timeline, times: Ints, lists: Ints) -> Picked:
    """Return each label's scalar: the latest value, unless that is covered or has expired."""
    low, own = timeline.starts[lists], timeline.items.times
    high = first_at_least(own, low, timeline.starts[lists + 1], times)
    if timeline.after is not None:  # The latest value may have yet to arrive.
        earliest = timeline.derived("earliest", lambda: _earliest_from_here(timeline))
        high = first_at_least(earliest, low, high, times)
    has_one = high > low
    picked = Picked(has_one.astype(np.int64), high[has_one] - 1, np.zeros(len(times), bool))
    at = times[has_one]
    return picked.where(timeline.is_there(picked.rows, at) & (own[picked.rows] > at - timeline.ttl))


def scalar_cells(timeline: Timeline, picked: Picked, output: Output) -> pa.Array:
    values = timeline.items.values
    codes = np.zeros(len(picked.sizes), np.int32)
    codes[picked.labels] = values.codes[picked.rows]
    return cells.stored(timeline, output, values, output.type).take(
        pa.array(codes, mask=picked.sizes == 0)
    )


def followed(
    via: Timeline, target: Timeline, times: Ints, lists: Ints, most: int
) -> Iterator[tuple[Ints, Picked]]:
    """Yield some labels at a time, with the lists of `target` that their `via` names as rows."""
    ids = via.derived(
        "ids", lambda: via.items.values.mapped(lambda text: text and named_id(json.loads(text)))
    )
    is_id = via.derived("is_id", lambda: ~ids.is_null())
    named = via.derived(("lists", target), lambda: target.lists_of(ids))
    if via.features[0].kind == "scalar":
        picked = latest(via, times, lists)
        parts = iter([(np.arange(len(times)), picked.where(is_id[picked.rows]))])
    else:
        parts = (
            (labels, first_passing(part, most, limits.DEFAULT_SCANNED_ITEMS, is_id, ids.codes))
            for labels, part in Scan.of(via, WHOLE, times, lists).parts(most)
        )
    for labels, picked in parts:
        yield labels, Picked(picked.sizes, named[picked.rows], picked.is_cut)


def _usual_values(timeline: Timeline) -> tuple[Ints, dict[str, int]]:
    def make() -> tuple[Ints, dict[str, int]]:
        usual = timeline.items.values.mapped(usual_value)
        return usual.codes, {text: code for code, text in enumerate(usual.distinct.to_pylist())}

    return timeline.derived("usual", make)


def _earliest_from_here(timeline: Timeline) -> Ints:
    """Return the first time at which each of a scalar's values, or a later one, had arrived."""
    after, _ = timeline.lives()
    return -running_max(-timeline.items.entity_ids.codes[::-1], -after[::-1])[::-1]
