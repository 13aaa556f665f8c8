"""Making one feature table: what its rows need to have read, and the columns from that."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from listory.api.queries import AggregateRequest, Request, ScalarRequest
from listory.client.batches import Reading
from listory.client.queries import CountQuery, Query
from listory.client.results import CountResult, Result
from listory.client.tables.columns import CheckedQuery, Output, outputs_of
from listory.client.tables.rows import Rows
from listory.core.definitions import Definitions
from listory.core.errors import InvalidInput
from listory.core.text import safe_repr
from listory.engine.meaning.aggregates import Aggregation
from listory.engine.meaning.plans import Plan, feature_keys
from listory.runtime.clock import SYSTEM_CLOCK

CHUNK_ROWS = 16_384  # One array holds at most 2 GiB of text, and many rows may repeat a long list.

# A row's key is its entity id or, in a count, that and its value's spellings. It may have none.
Key = Any


class TableBuilder:
    """Refuses all that it can before any read. Call `plan`, fill its readings, and `build`."""

    def __init__(
        self,
        rows: object,
        queries: Mapping[str, Query],
        types: Mapping[str, pa.DataType] | None,
        deadline_ms: float,
    ) -> None:
        check_kinds(queries)
        self._rows = Rows(rows)
        self._queries = dict(queries)
        self._types = {} if types is None else types
        self._readings = {name: Reading.of(name, one, deadline_ms) for name, one in queries.items()}
        self._outputs: dict[str, list[Output]] = {}
        self._keys: dict[str, list[Key]] = {}

    def plan(self, definitions: Definitions) -> list[Reading]:
        """Return what is to be read. Queries that differ only in ids or values share a reading."""
        checked = {}
        for name, reading in self._readings.items():
            try:
                checked[name] = checked_query(reading.request, definitions)
                self._keys[name] = self._keys_of(self._queries[name], checked[name])
            except InvalidInput as error:
                error.args = (f"query {safe_repr(name)}: {error}",)
                raise
        self._outputs = outputs_of(checked, self._types, self._rows.table.column_names)
        shared: dict[str, Reading] = {}
        for name, own in self._readings.items():
            reading = self._readings[name] = shared.setdefault(own.text, own)
            for key in filter(None, dict.fromkeys(self._keys[name])):
                entity_id, values = (key, ()) if isinstance(key, str) else key
                reading.wanted.setdefault(entity_id, set()).update(values)
        return list(shared.values())

    def build(self) -> pa.Table:
        table = self._rows.table
        for name, keys in self._keys.items():
            places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
            results = [_result(self._readings[name], key) for key in places]
            indices = None
            if len(places) < len(keys):
                indices = pa.array(list(map(places.__getitem__, keys)), pa.int64())
            for output in self._outputs[name]:
                table = table.append_column(output.name, _spread(output.array(results), indices))
        return table

    def _keys_of(self, query: Query, checked: CheckedQuery) -> list[Key]:
        entity_ids = self._rows.entity_ids(query.entity_ids)
        if not isinstance(query, CountQuery):
            return entity_ids
        values = self._rows.values(query.values, checked.features[0].value_type)
        return [pair if all(pair) else None for pair in zip(entity_ids, values, strict=True)]


def check_kinds(queries: object) -> None:
    if not isinstance(queries, Mapping) or not all(
        isinstance(query, Query) for query in queries.values()
    ):
        raise InvalidInput(
            "expected a dict of names and ListQuery, CountQuery, AggregateQuery or ScalarQuery"
        )


def checked_query(request: Request, definitions: Definitions) -> CheckedQuery:
    if isinstance(request, ScalarRequest):
        return CheckedQuery(request, [definitions.live(request.feature, "scalar")], None)
    features = [definitions.live(key, "list") for key in feature_keys(request)]
    via = None if request.via is None else definitions.live(request.via)
    if isinstance(request, AggregateRequest):
        Aggregation.of(request)  # This checks its ops.
    return CheckedQuery(request, features, Plan.of(request, features, via, SYSTEM_CLOCK.now()))


def _result(reading: Reading, key: Key) -> Result | None:
    if not isinstance(key, tuple):
        return None if key is None else reading.results[key]
    entity_id, values = key
    counts = reading.counts[entity_id]
    return CountResult(values, [counts[one] for one in values], entity_id in reading.truncated)


def _spread(distinct: pa.Array, indices: "pa.Array | None") -> pa.ChunkedArray:
    """Return each row's cell, from those of the distinct keys."""
    chunks: Sequence[pa.Array] = [distinct]
    if indices is not None:
        starts = range(0, len(indices), CHUNK_ROWS)
        chunks = [distinct.take(indices.slice(start, CHUNK_ROWS)) for start in starts]
    return pa.chunked_array(chunks)
