"""From a batch of label rows to what the kernel is asked. It is pure."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listory.client.queries import Column, CountQuery
from listory.client.tables.rows import Rows, exact_below_in, id_of, is_missing, spellings_of
from listory.core import limits
from listory.core.changes import Row
from listory.core.errors import InvalidInput
from listory.core.held_ids import held_ids
from listory.core.model import Feature
from listory.core.text import safe_repr
from listory.history.arrays import Coded, Flags, Ints, usual_id
from listory.training.filtering import kept_rows, pruned
from listory.training.job import Job, via_of
from listory.training.kernel.answers import Labels
from listory.training.label_times import TEXT_TYPES, decoded, label_times

SPELLINGS = pa.list_(pa.string())
Given = Iterable[object] | Column


class Prepared(NamedTuple):
    """The rows that are kept, their times, and each query's labels for them."""

    rows: pa.Table
    times: Ints
    labels: dict[str, Labels]
    dropped: int  # These rows were labelled for an erased entity.


def prepare(job: Job, rows: pa.Table, first_row: int | None = 0) -> Prepared:
    """Errors count rows from `first_row`. With None, they name only the column."""
    batch = _Batch(rows, first_row)
    times = label_times(batch.column(job.time), job.time_unit, partial(batch.refusal, job.time))
    is_erased = np.zeros(len(rows), bool)
    asked: dict[str, tuple[Coded, Coded | None]] = {}
    for name, query in job.queries.items():
        given, feature, values = job.given[name], query.features[0], None
        try:
            ids = batch.entity_ids(given.entity_ids)
            if isinstance(given, CountQuery):
                values = batch.values(given.values, feature)
        except InvalidInput as error:
            raise InvalidInput(f"query {safe_repr(name)}: {error}", error.reason) from None
        asked[name] = ids, values
        is_erased |= _of_erased_ids(job, (via_of(query) or feature).entity, ids, times)
        for counted in query.features if values else ():
            is_erased |= _of_erased_values(job, counted, values, times)
    for name, entity in job.entities.items():
        is_erased |= _of_erased_ids(job, entity, batch.ids_or_nulls(Column(name)), times)
    dropped = int(is_erased.sum())
    kept = np.flatnonzero(~is_erased) if dropped else slice(None)
    times = times[kept]
    labels = {
        name: Labels(
            times,
            pa.DictionaryArray.from_arrays(ids.codes[kept], ids.distinct),
            None if values is None else values.distinct.take(values.codes[kept]),
        )
        for name, (ids, values) in asked.items()
    }
    rows = kept_rows(rows, ~is_erased) if dropped else pruned(rows)
    return Prepared(rows, times, labels, dropped)


class _Batch:
    """Converts ids and values as a feature table does, but each distinct one only once."""

    def __init__(self, rows: pa.Table, first_row: int | None) -> None:
        self._size = len(rows)
        self._first_row = first_row
        self._ids: dict[str, Coded] = {}
        self._one_row = Rows(pa.table({"": [0]}))  # This converts a list of one, for all rows.
        self.column = Rows(rows).column

    def refusal(self, column: str, row: int | None, problem: str) -> InvalidInput:
        place = f"the column {safe_repr(column)}"
        if row is not None:
            known = self._first_row is not None
            place = (
                f"row {row + (self._first_row or 0)} of {place}" if known else f"a row of {place}"
            )
        return InvalidInput(f"{place}: {problem}")

    def entity_ids(self, given: Given) -> Coded:
        ids = self.ids_or_nulls(given)
        if ids.distinct.null_count and len(ids.codes):
            if not isinstance(given, Column):
                raise InvalidInput("entity_ids: the id is null or empty")
            row = ids.is_null().argmax()
            problem = "its id is null or empty; drop or fill such rows first"
            raise self.refusal(given.name, int(row), problem)
        return ids

    def ids_or_nulls(self, given: Given) -> Coded:
        if not isinstance(given, Column):
            return self._repeated(pa.array(self._one_row.entity_ids(given), pa.string()))
        column = self.column(given.name)
        if given.name not in self._ids:
            codes, distinct = coded = _coded(column)
            if not _are_plain_ids(distinct):
                distinct = pa.array(self._converted(given.name, coded, id_of), pa.string())
            self._ids[given.name] = Coded(codes, distinct.cast(pa.string()))
        return self._ids[given.name]

    def values(self, given: Given, feature: Feature) -> Coded:
        if not isinstance(given, Column):
            spellings = self._one_row.values(given, feature.value_type)
            return self._repeated(pa.array(spellings, SPELLINGS))
        coded = _coded(self.column(given.name))
        found = self._converted(given.name, coded, partial(spellings_of, feature.value_type))
        return Coded(coded.codes, pa.array(found, SPELLINGS))

    def _repeated(self, one: pa.Array) -> Coded:
        return Coded(np.zeros(self._size, np.int32), one)

    def _converted(self, name: str, coded: Coded, convert: Callable[[Any, int], Any]) -> list[Any]:
        exact_below = exact_below_in(coded.distinct.type)
        found: list[Any] = []
        try:
            for cell in coded.distinct.to_pylist():
                found.append(None if is_missing(cell) else convert(cell, exact_below))
        except InvalidInput as error:
            row = int((coded.codes == len(found)).argmax())
            raise self.refusal(name, row, str(error)) from None
        return found


def _coded(column: pa.ChunkedArray) -> Coded:
    """Each distinct value is one that some row has."""
    if pa.types.is_dictionary(column.type):
        column = decoded(column)
    elif column.type in TEXT_TYPES:
        column = column.cast(pa.large_string())
    whole = column.combine_chunks()
    if isinstance(whole, pa.ExtensionArray):
        codes, distinct = _coded(pa.chunked_array([whole.storage]))
        return Coded(codes, pa.ExtensionArray.from_storage(whole.type, distinct))
    if pa.types.is_nested(whole.type) or whole.type == pa.null():  # Arrow cannot hash these.
        return Coded(np.arange(len(whole), dtype=np.int32), whole)
    encoded = pc.dictionary_encode(whole, null_encoding="encode")
    return Coded(encoded.indices.to_numpy(), encoded.dictionary)


def _are_plain_ids(distinct: pa.Array) -> bool:
    if distinct.type != pa.large_string():
        return bool(pa.types.is_integer(distinct.type))
    lengths = pc.binary_length(distinct).fill_null(1).to_numpy()
    return bool(((lengths > 0) & (lengths <= limits.ENTITY_ID_BYTES)).all())


def _of_erased_ids(job: Job, entity: str, ids: Coded, times: Ints) -> Flags | bool:
    if not (erased := job.requests.erasures(entity)):
        return False
    codes, distinct = ids.as_usual_ids()
    until = [erased.get(one, -1) for one in distinct.to_pylist()]
    return times <= np.array(until, np.int64)[codes]


def _of_erased_values(
    job: Job, feature: Feature, values: Coded | None, times: Ints
) -> Flags | bool:
    erased: Mapping[str, int] = {}
    if feature.value_entity:
        erased = job.requests.erasures(feature.value_entity)
    if not erased or values is None:
        return False

    def until(spellings: list[str] | None) -> int:
        named = [id_ for text in spellings or () for _, id_ in held_ids(feature, Row(b"", text))]
        return max((erased.get(usual_id(id_) or "", -1) for id_ in named), default=-1)

    return times <= np.array(list(map(until, values.distinct.to_pylist())), np.int64)[values.codes]
