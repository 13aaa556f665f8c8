"""From a DataFrame of labels to what each query asks of the kernel."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from pyspark import Broadcast
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import StructType

from listory.client.queries import Column
from listory.core.errors import InvalidInput
from listory.training.job import Job
from listory.training.labels import SPELLINGS, prepare
from listory.training.spark.frames import arrow_schema, fixed, spark_schema


class Asked(NamedTuple):
    """The labels that are kept. Each has `row`, `time`, and for query N `id_N` and `values_N`."""

    frame: DataFrame
    rows: int
    earliest: int | None
    latest: int | None


def check_columns(job: Job, names: list[str]) -> None:
    """Raise what can be known from the columns' names, before any work is done."""
    empty = pa.table([pa.nulls(0)] * len(names), names)
    job.schema(empty.schema)
    prepare(job, empty)


def numbered(labels: DataFrame) -> DataFrame:
    """Return the labels with columns named by place, and a `row` that rises in their order.

    They are computed once, since a second run of their plan may give other rows or another order.
    """
    by_place = labels.toDF(*(f"label_{place}" for place in range(len(labels.columns))))
    return fixed(by_place.withColumn("row", sql.monotonically_increasing_id()))


def ask(shared: Broadcast[Job], labels: DataFrame, names: list[str]) -> Asked:
    """Take what `numbered` gave, and the labels' own names. Raise for a bad time, id or value."""
    job = shared.value
    used = _used_columns(job)
    given = labels.select("row", *(f"label_{names.index(name)}" for name in used))
    headings = ["_" * (1 + max(map(len, used))), *used]  # The first can be no label's name.
    columns = [("row", pa.int64()), ("time", pa.int64())]
    for place in range(len(job.queries)):
        columns += [(f"id_{place}", pa.string()), (f"values_{place}", SPELLINGS)]
    fields = zip(columns, spark_schema(columns), strict=True)
    schema = StructType()
    for (name, _), field in fields:
        schema.add(name, field.dataType)
    convert = partial(_asked, shared, headings, arrow_schema(labels.sparkSession, schema))
    frame = fixed(given.mapInArrow(convert, schema))
    bad = sql.when(sql.isnull("time"), sql.col("row"))
    totals = frame.agg(sql.count("*"), sql.min("time"), sql.max("time"), sql.min(bad))
    rows, earliest, latest, first_bad = totals.collect()[0]
    if first_bad is not None:
        # Only the driver can count the rows before a bad batch, and so name the row.
        last = frame.where(sql.isnull("time")).select("row").orderBy("row").take(2)[1][0]
        batch = given.where(sql.col("row").between(first_bad, last)).orderBy("row").toArrow()
        before = given.where(sql.col("row") < first_bad).count()
        prepare(job, batch.rename_columns(headings), before)
        raise InvalidInput("an executor refused labels that the driver takes; do versions differ?")
    return Asked(frame, rows, earliest, latest)


def _used_columns(job: Job) -> list[str]:
    queries = job.given.values()
    given = [getattr(one, part, None) for one in queries for part in ("entity_ids", "values")]
    named = [one.name for one in given if isinstance(one, Column)]
    return list(dict.fromkeys([job.time, *named, *job.entities]))


def _asked(
    shared: Broadcast[Job],
    headings: list[str],
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """A bad batch ends it, with the batch's first and last `row` and no time.

    If it raised, Spark would try again, and then bury the sentence in a Java stack.
    """
    for batch in batches:
        try:
            kept = prepare(shared.value, pa.table(batch).rename_columns(headings))
        except InvalidInput:
            ends = batch[0].take([0, len(batch) - 1])
            yield pa.record_batch([ends, *(pa.nulls(2, one) for one in schema.types[1:])], schema)
            return
        columns = [kept.rows[0], kept.times]
        for _, ids, values in kept.labels.values():
            columns += [ids, pa.nulls(len(ids), SPELLINGS) if values is None else values]
        yield from pa.table(columns, schema.names).cast(schema).to_batches()
