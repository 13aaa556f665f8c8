"""A query's answer from whole lists in memory, which any other way to it must equal."""

from collections.abc import Callable, Sequence

from listory.api.queries import CountRequest, ListRequest
from listory.api.responses import Response
from listory.core import keys
from listory.core.changes import Row
from listory.core.keys import Span
from listory.engine.meaning.aggregates import AggregateFold, Aggregation
from listory.engine.meaning.counts import CountFold, counted_forms
from listory.engine.meaning.folds import Fold
from listory.engine.meaning.lists import ListFold
from listory.engine.meaning.merging import Source, ViaFold, from_source, newest_first
from listory.engine.meaning.plans import Plan

# This gives a list's rows that no removal covers, newest first. A scalar has one, or none.
Lists = Callable[[Source], Sequence[Row]]


def answer(plan: Plan, entity_id: str, lists: Lists) -> Response:
    def live(source: Source, span: Span) -> list[Row]:
        low = max(span.low, keys.time_prefix(source.feature.oldest_live(plan.now)))
        return [row for row in lists(source) if low <= row.key < span.high]

    entity_ids, is_via_truncated = [entity_id], False
    if plan.via:
        named = ViaFold(plan.request.via_limit)
        named.add(live(Source(plan.via, entity_id), keys.ALL_TIME))
        entity_ids, is_via_truncated = named.result(), named.is_truncated
    rows = [
        row
        for source in plan.sources(entity_ids)
        for row in from_source(live(source, plan.selection.span), source)
    ]
    fold = _fold(plan)
    fold.add([*newest_first(rows)])
    fold.is_truncated |= is_via_truncated
    return fold.result()


def _fold(plan: Plan) -> Fold[Response]:
    request = plan.request
    if isinstance(request, ListRequest):
        return ListFold(request, plan.selection)
    if isinstance(request, CountRequest):
        return CountFold(request, plan.selection, counted_forms(request.values, plan.features[0]))
    return AggregateFold(Aggregation.of(request), plan.selection)
