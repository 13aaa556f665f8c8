"""A query's columns for many labels, each as the store would have answered at the label's time.

That is over the adds and changes timed strictly before it, and all requests, under today's TTL.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listory.api.queries import CountRequest, ListRequest
from listory.client.tables.columns import CheckedQuery, Output
from listory.core.model import Feature
from listory.engine.meaning.aggregates import Aggregation
from listory.engine.meaning.plans import Plan
from listory.history.arrays import Coded, Flags, Ints
from listory.history.requests import Requests
from listory.training.kernel import aggregates, cells, lists
from listory.training.kernel.scans import Scan
from listory.training.kernel.timeline import Timeline
from listory.training.kernel.windows import Windows

Part = tuple[list[pa.Array], Flags]  # This has some labels' cells, and whether each is truncated.


class Labels(NamedTuple):
    """What one query needs of each labelled row."""

    times: Ints
    entity_ids: pa.Array | pa.ChunkedArray
    values: pa.Array | pa.ChunkedArray | None = None  # A count has each row's stored spellings.


class AsOf:
    """Indexes each feature once, and then answers any number of labels, in any order.

    `read` gives the rows that pass `rows_of(feature)`, for at least the entities that are reached.
    With `as_served`, a record counts only after it has reached Kafka too.
    """

    def __init__(
        self,
        read: Callable[[Feature], pa.Table],
        requests: Requests,
        as_served: bool = False,
        oldest: int = 0,
    ) -> None:
        self._read = read
        self._rules = requests, as_served, oldest
        self._timelines: dict[frozenset[str], Timeline] = {}

    def columns(
        self, query: CheckedQuery, outputs: Sequence[Output], labels: Labels
    ) -> list[pa.ChunkedArray]:
        """Return an array for each output, in the labels' order."""
        if query.plan is None:
            timeline = self._timeline(query.features)
            picked = lists.latest(
                timeline, labels.times, timeline.lists_of(Coded.of(labels.entity_ids))
            )
            return [pa.chunked_array([lists.scalar_cells(timeline, picked, outputs[0])])]
        parts = [
            [*arrays, cells.fitted(outputs[-1], pa.array(is_cut))]
            for arrays, is_cut in self._parts(query.plan, outputs, labels)
        ]
        return [pa.chunked_array(chunks) for chunks in zip(*parts, strict=True)]

    def _timeline(self, features: Sequence[Feature]) -> Timeline:
        key = frozenset(feature.key for feature in features)
        if key not in self._timelines:
            first, *others = features
            self._timelines[key] = (
                Timeline.merged([self._timeline([one]) for one in features])
                if others
                else Timeline.of(first, self._read(first), *self._rules)
            )
        return self._timelines[key]

    def _parts(self, plan: Plan, outputs: Sequence[Output], labels: Labels) -> Iterator[Part]:
        request, where, windows = plan.request, plan.selection.where, Windows.of(plan)
        timeline = self._timeline(plan.features)
        if isinstance(request, ListRequest):
            for _, scan, is_via_cut in self._scans(plan, windows, labels, request.limit):
                arrays, is_cut = lists.list_cells(scan, request, where, outputs)
                yield arrays, is_cut | is_via_cut
        elif isinstance(request, CountRequest):
            counted = lists.counted_codes(timeline, labels.values)
            is_null = np.asarray(pc.is_null(labels.values))  # These have nothing to count.
            for places, scan, is_via_cut in self._scans(plan, windows, labels, request.max_scanned):
                picked = lists.selected(scan, where, request.max_scanned)
                counts = lists.value_counts(timeline, picked, counted[:, places])
                found = cells.fitted(outputs[0], pa.array(counts, mask=is_null[places]))
                yield [found], (picked.is_cut | is_via_cut) & ~is_null[places]
        elif (aggregation := Aggregation.of(request)).is_plain_count:
            yield _plain_counts(timeline, windows, aggregation.max_scanned, outputs, labels)
        else:
            for _, scan, is_via_cut in self._scans(plan, windows, labels, aggregation.max_scanned):
                picked = lists.selected(scan, where, aggregation.max_scanned)
                arrays = aggregates.aggregate_cells(scan, picked, aggregation, windows, outputs)
                yield arrays, picked.is_cut | is_via_cut

    def _scans(
        self, plan: Plan, windows: Windows, labels: Labels, most: int
    ) -> Iterator[tuple[Ints, Scan, Flags]]:
        """Yield some labels at a time: their places, their scan, and whose `via` was cut short."""
        timeline, times, ids = (
            self._timeline(plan.features),
            labels.times,
            Coded.of(labels.entity_ids),
        )
        if plan.via is None:
            for places, part in Scan.of(timeline, windows, times, timeline.lists_of(ids)).parts(
                most
            ):
                yield places, part, np.zeros(len(places), bool)
            return
        via = self._timeline([plan.via])
        for outer, named in lists.followed(
            via, timeline, times, via.lists_of(ids), plan.request.via_limit
        ):
            scan = Scan.of(timeline, windows, times[outer], named.rows, named.sizes)
            for places, part in scan.parts(most):
                yield outer[places], part, named.is_cut[places]


def _plain_counts(
    timeline: Timeline, windows: Windows, most: int, outputs: Sequence[Output], labels: Labels
) -> Part:
    own = timeline.lists_of(Coded.of(labels.entity_ids))
    counts = [
        aggregates.plain_counts(timeline, windows, name, labels.times, own)
        for name in windows.starts
    ]
    arrays = [pa.array(np.minimum(one, most)) for one in counts]
    return list(map(cells.fitted, outputs, arrays)), np.max(counts, axis=0) > most
