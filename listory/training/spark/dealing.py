"""Dealing labels into buckets, each with all of history's rows that its labels reach.

Ids are matched by `key`, a hash that a UUID's spellings share. The kernel looks at the ids
themselves, so two ids with one key only bring a bucket some rows that it does not need.
"""

from collections.abc import Sequence
from math import ceil

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from listory.core.model import Feature
from listory.core.uuids import BASE64
from listory.training.job import Job
from listory.training.sizing import Sizing
from listory.training.spark.reading import rows_for

ROWS_A_BUCKET = 1_000_000  # A bucket gets about this many of history's rows.


def labels_a_bucket(job: Job) -> int:
    """A bucket's answers are held whole. The length of their text is not known yet."""
    return ceil(Sizing().labels_at_once(job) / 2)


def dealt(
    job: Job,
    labels: DataFrame,
    count: int,
    history: DataFrame,
    via: Feature | None,
    features: Sequence[Feature],
) -> tuple[DataFrame, DataFrame]:
    """Return the `count` labels, which have `row` and `id`, and history's rows, with `bucket`."""
    most = labels_a_bucket(job)
    size = sum(map(job.snapshot.count, [via, *features] if via else features))
    partitions = int(labels.sparkSession.conf.get("spark.sql.shuffle.partitions") or 1)
    buckets = max(partitions, ceil(count / most), ceil(size / ROWS_A_BUCKET))
    shared = _with_shares(labels.withColumn("key", _key(sql.col("id"))), count, most)
    rows = _keyed(rows_for(history, job, features))
    via_rows = _keyed(rows_for(history, job, [via])) if via else None

    def deal(buckets: int) -> tuple[DataFrame, DataFrame]:
        placed = shared.withColumn("bucket", sql.pmod(sql.xxhash64("key", "share"), buckets))
        wanted = placed.select("key", "bucket").distinct()
        if via_rows is None:
            return placed, rows.join(wanted, "key")
        own = via_rows.join(wanted, "key")
        named = own.select(_key(_named_id()).alias("key"), "bucket").distinct()
        return placed, own.unionByName(rows.join(named, "key"))

    placed, reached = deal(buckets)
    # A followed list goes to every bucket that follows it, so only counting tells their size.
    # More buckets are no help once a few long lists, which all of them need, make up most of it.
    before = float("inf")
    while via and size > ROWS_A_BUCKET:
        mean = reached.groupBy("bucket").count().agg(sql.avg("count")).collect()[0][0] or 0
        if mean <= 2 * ROWS_A_BUCKET or mean > 0.9 * before or buckets >= count:
            break
        before, buckets = mean, buckets * max(4, ceil(mean / ROWS_A_BUCKET))
        placed, reached = deal(buckets)
    # Left to itself, Spark would merge buckets whose input is small, however large their answers.
    return placed.repartition(buckets, "bucket"), reached.drop("key").repartition(buckets, "bucket")


def _with_shares(labels: DataFrame, count: int, most: int) -> DataFrame:
    """An entity with more than `most` labels has them cut into shares, which are dealt apart."""
    if count <= most:
        return labels.withColumn("share", sql.lit(0))
    sizes = labels.groupBy("key").agg(sql.ceil(sql.count("*") / most).alias("shares"))
    joined = labels.join(sql.broadcast(sizes.where("shares > 1")), "key", "left")
    share = sql.pmod(sql.xxhash64("row"), sql.coalesce("shares", sql.lit(1)))
    return joined.withColumn("share", share).drop("shares")


def _keyed(rows: DataFrame) -> DataFrame:
    return rows.withColumn("key", _key(sql.col("entity_id")))


def _key(entity_id: Column) -> Column:
    digits = sql.when(
        (sql.length(entity_id) == 24) & entity_id.rlike(rf"\A{BASE64.pattern}\z"),
        sql.lower(sql.hex(sql.unbase64(entity_id))),
    ).when(sql.length(entity_id) == 36, sql.lower(sql.translate(entity_id, "-", "")))
    return sql.xxhash64(digits.otherwise(entity_id))


def _named_id() -> Column:
    """Return the id that a value names. An integer's JSON is its id already."""
    value = sql.col("value")
    text = sql.from_json(sql.concat(sql.lit("["), value, sql.lit("]")), "array<string>")
    return sql.when(value.startswith('"'), sql.get(text, 0)).otherwise(value)
