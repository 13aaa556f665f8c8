"""The steps of a build on Spark. All but the last join are done before the call returns."""

from collections.abc import Callable

from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from listory.core.errors import InvalidInput
from listory.training.coverage import warn_of
from listory.training.job import Job
from listory.training.local import ATTEMPTS
from listory.training.snapshot import Compacted
from listory.training.spark.answering import answers, groups_of
from listory.training.spark.asking import ask, check_columns, numbered
from listory.training.spark.frames import spark_schema
from listory.training.spark.reading import classified, read_history


def training_set(make_job: Callable[[], Job], labels: DataFrame) -> DataFrame:
    if type(labels).__module__.startswith("pyspark.sql.connect"):
        raise InvalidInput("training_set needs a classic Spark session, and not Spark Connect")
    if labels.isStreaming:
        raise InvalidInput("the labels are a stream; call training_set within foreachBatch")
    job, names = make_job(), labels.columns
    check_columns(job, names)
    spark_schema(list(job.types.items()))  # This refuses a type that Spark lacks.
    rows = numbered(labels)
    for _ in range(ATTEMPTS - 1):
        try:
            return _built(job, rows, names)
        except Compacted:
            job = make_job()
    return _built(job, rows, names)


def _built(job: Job, labels: DataFrame, names: list[str]) -> DataFrame:
    spark = labels.sparkSession
    shared = spark.sparkContext.broadcast(job)
    asked = ask(shared, labels, names)
    dropped = labels.count() - asked.rows
    new = [one.name for some in job.outputs.values() for one in some]
    by_place = {name: f"new_{place}" for place, name in enumerate(new)}
    result = labels if new else labels.join(asked.frame.select("row"), "row")
    with classified(job.snapshot):
        history = read_history(spark, job.snapshot)
        for group in groups_of(job):
            its = [by_place[one.name] for name in group for one in job.outputs[name]]
            found = answers(shared, group, asked, history).toDF("row", *its)
            # Spark guesses that lists are small, and might broadcast them.
            result = result.join(found.hint("merge"), "row")
    warnings = job.warnings(dropped, asked.earliest, asked.latest)
    warn_of(warnings)
    time = labels.schema[f"label_{names.index(job.time)}"]
    facts = time.metadata | {"listory.dropped": dropped, "listory.warnings": warnings}
    return result.orderBy("row").select(
        *(
            sql.col(f"label_{place}").alias(name, metadata=facts if name == job.time else None)
            for place, name in enumerate(names)
        ),
        *(sql.col(by_place[name]).alias(name) for name in new),
    )
