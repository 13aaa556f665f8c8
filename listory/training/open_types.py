"""Settling the types that no definition fixes, from all of history, so that every batch agrees."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listory.api.queries import AggregateRequest, ScalarRequest
from listory.client.tables.columns import CheckedQuery, Output
from listory.core.model import Feature
from listory.core.values import parse_all
from listory.engine.meaning.selection import VALUE
from listory.history.items import Items
from listory.history.requests import Requests
from listory.training.snapshot import Snapshot

_PARSED_AT_ONCE = 10_000
_EXAMPLES = {pa.bool_(): False, pa.int64(): 0, pa.float64(): 0.5, pa.string(): "text"}


def settled_types(
    queries: Mapping[str, CheckedQuery],
    outputs: Mapping[str, Sequence[Output]],
    snapshot: Snapshot,
    requests: Requests,
    oldest: int,
) -> dict[str, pa.DataType]:
    """Return each new column's type. A part stays null only if history has nothing for it."""
    types = {output.name: output.type for some in outputs.values() for output in some}
    waiting: dict[tuple[Feature, str], list[tuple[CheckedQuery, Output]]] = {}
    for name, query in queries.items():
        for output in outputs[name]:
            if _is_open(output.type):
                group_by = getattr(query.request, "group_by", None)
                column = "value" if output.name == name or group_by == VALUE else "details"
                for feature in query.features:
                    waiting.setdefault((feature, column), []).append((query, output))
    for (feature, column), users in waiting.items():
        for found in _distinct(snapshot, feature, column, requests, oldest):
            for query, output in users:
                cells = [_example(types[output.name]), *_cells(query, column, found)]
                types[output.name] = output._replace(pick=_itself).array(cells).type
    return types


def _distinct(
    snapshot: Snapshot, feature: Feature, column: str, requests: Requests, oldest: int
) -> Iterator[list[Any]]:
    """What a request covers must not show, even as the name of a detail."""
    needs_details = column == "details" or feature.detail_entities
    for rows in snapshot.scan(feature, ["arrived_at", *(() if needs_details else ["details"])]):
        items = Items.of(rows.filter(pc.field("kind") == "add"))
        is_gone = requests.own(feature, items) | requests.held(feature, items)
        coded = items.values if column == "value" else items.details
        used = np.flatnonzero(np.bincount(coded.codes[~is_gone & (items.times >= oldest)]))
        texts = coded.distinct.take(used).drop_null()
        for start in range(0, len(texts), _PARSED_AT_ONCE):
            yield parse_all(texts.slice(start, _PARSED_AT_ONCE).to_pylist())


def _cells(query: CheckedQuery, column: str, found: list[Any]) -> list[Any]:
    """Return cells of the new column that hold all of these values or details."""
    request = query.request
    if isinstance(request, AggregateRequest):
        keys = found if column == "value" else [one.get(request.group_by) for one in found]
        return [[{"key": key} for key in keys]]
    return found if isinstance(request, ScalarRequest) else [found]


def _itself(cell: object) -> object:
    return cell


def _is_open(kind: pa.DataType) -> bool:
    members = map(kind.field, range(kind.num_fields))
    return kind == pa.null() or any(_is_open(member.type) for member in members)


def _example(kind: pa.DataType) -> Any:
    """Return a value that stands for all that has been seen so far."""
    if pa.types.is_struct(kind):
        return {field.name: _example(field.type) for field in kind}
    if pa.types.is_list(kind):
        return [_example(kind.value_type)]
    return _EXAMPLES.get(kind) if not isinstance(kind, pa.BaseExtensionType) else None
