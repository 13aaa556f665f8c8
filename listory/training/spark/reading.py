"""A snapshot's files as a DataFrame, and what Spark's failures to read them mean."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import or_

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from listory.core.errors import ConfigError
from listory.core.model import Feature
from listory.core.text import mask_credentials
from listory.history.rows import SCHEMA, scope_name
from listory.training.job import Job
from listory.training.snapshot import Compacted, Snapshot

_GLOB = re.compile(r"[][{}*?\\]")
_NOT_FOUND = re.compile("PATH_NOT_FOUND|FILE_NOT_EXIST|FileNotFoundException")


def read_history(spark: SparkSession, snapshot: Snapshot) -> DataFrame:
    schema = from_arrow_schema(SCHEMA)
    if not snapshot.files:
        return spark.createDataFrame([], schema)
    # A session may be set to pass over such files, which would silently lose items.
    reader = spark.read.options(ignoreMissingFiles=False, ignoreCorruptFiles=False)
    return reader.schema(schema).parquet(*map(_hadoop_path, snapshot.files))


def rows_for(history: DataFrame, job: Job, features: Sequence[Feature]) -> DataFrame:
    """Return the rows that pass `rows_of` for any of the features, with unread columns null."""
    rows = history.where(reduce(or_, map(_is_of, features)))
    unread = set.intersection(*(set(job.unread_columns(one)) for one in features))
    return rows.withColumns(
        {name: sql.lit(None).cast(rows.schema[name].dataType) for name in unread}
    )


@contextmanager
def classified(snapshot: Snapshot) -> Iterator[None]:
    place = f"the history at {mask_credentials(snapshot.location)}"
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        text = str(error)
        if "S3AFileSystem not found" in text:
            raise ConfigError(
                f"Spark cannot read {place} without hadoop-aws; add it to spark.jars.packages"
            ) from None
        if not _NOT_FOUND.search(text):
            raise
        if not set(snapshot.files) <= set(Snapshot(snapshot.location).files):
            raise Compacted(
                f"a file of {place} went while Spark was reading it, as when a compaction ends; "
                "try again"
            ) from None
        if any(file.rpartition("/")[2] in text for file in snapshot.files):
            raise ConfigError(
                f"Spark cannot find the files of {place}; every executor must see them there"
            ) from None
        raise


def _is_of(feature: Feature) -> Column:
    kind, name = sql.col("kind"), sql.col("feature")
    changes = (kind == "change") & (name == scope_name(feature.entity, feature.change_name))
    return ((kind == "add") & (name == feature.key)) | changes


def _hadoop_path(uri: str) -> str:
    """Hadoop takes a path as a pattern, and one with no scheme as on its default file system."""
    path = re.sub("^s3://", "s3a://", uri) if "://" in uri else f"file://{uri}"
    return _GLOB.sub(r"\\\g<0>", path)
