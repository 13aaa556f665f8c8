"""Which entities' rows some labels need, and what those rows cost in memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from listory.client.tables.columns import CheckedQuery
from listory.core.model import Feature
from listory.core.values import parse_all
from listory.engine.meaning.merging import named_id
from listory.history.arrays import Coded
from listory.training.filtering import kept_rows
from listory.training.job import via_of
from listory.training.snapshot import CODED_SCHEMA

KERNEL_BYTES_A_ROW = 70  # The kernel takes this much more while it sorts a feature's rows.
_NO_IDS = pa.array([], pa.large_string())


def cost_of(rows: pa.Table) -> int:
    return int(rows.nbytes + KERNEL_BYTES_A_ROW * len(rows))


def joined(parts: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables([CODED_SCHEMA.empty_table(), *parts])


def usual_ids(ids: pa.Array | pa.ChunkedArray) -> Coded:
    return Coded.of(ids).as_usual_ids()


def union(some: Iterable[pa.Array]) -> pa.Array:
    return pc.unique(pa.chunked_array(list(some), _NO_IDS.type)).drop_null()


def only_of(parts: Iterable[pa.Table], ids: pa.Array) -> Iterator[pa.Table]:
    """Yield the rows of these entities, whose ids are in their usual spelling."""
    for rows in parts:
        if (is_kept := usual_ids(rows["entity_id"]).places_in(ids) >= 0).any():
            yield kept_rows(rows, is_kept)


def reached(
    queries: Mapping[str, CheckedQuery],
    ids: Mapping[str, pa.Array],
    scan: Callable[[Feature, pa.Array], Iterable[pa.Table]],
) -> dict[Feature, pa.Array]:
    """Return the entities that each feature is read for, given each query's own.

    `scan` gives a feature's rows for some entities. Every id that a `via` ever named counts.
    """
    found: dict[Feature, pa.Array] = {}

    def add(feature: Feature, more: pa.Array) -> None:
        found[feature] = union([found.get(feature, _NO_IDS), more])

    for name, query in queries.items():
        owners = ids[name]
        if via := via_of(query):
            add(via, owners)
            values = union(Coded.of(rows["value"]).distinct for rows in scan(via, owners))
            named = list(filter(None, map(named_id, parse_all(values.to_pylist()))))
            owners = usual_ids(pa.array(named, _NO_IDS.type)).distinct
        for feature in query.features:
            add(feature, owners)
    return found
