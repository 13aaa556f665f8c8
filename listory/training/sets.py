"""The public functions. Each imports what needs an extra only once it has found that there."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from numbers import Integral
from typing import TYPE_CHECKING, Any

from pydantic import ByteSize, TypeAdapter, ValidationError

from listory.api.pages import checked_limit
from listory.client.arrays import Arrays, Channels, Layout, Order, Side, Vocabulary, named_channels
from listory.client.queries import Query
from listory.config import history
from listory.config.loading import load_settings
from listory.config.settings import Settings
from listory.core.errors import ConfigError, InvalidInput
from listory.core.text import safe_repr
from listory.core.times import TimeUnit

if TYPE_CHECKING:
    import pyarrow as pa

    from listory.training.job import Config, Job
    from listory.training.local import TrainingBatches

MEMORY = "1.25GiB"


def training_set(
    labels: object,
    queries: Mapping[str, Query],
    time: str,
    *,
    time_unit: TimeUnit | None = None,
    types: "Mapping[str, pa.DataType] | None" = None,
    entities: Mapping[str, str] | None = None,
    as_served: bool = False,
    config: "Config" = None,
    memory: int | str = MEMORY,
    progress: bool | None = None,
) -> Any:
    """Return the labels with each query's columns added, as of the time in the column `time`.

    Labels are what `feature_table` takes, a Parquet path, or an Arrow dataset or reader, and give
    a `pyarrow.Table`. A Spark DataFrame is answered on Spark, and gives another.

    Times that are numbers need a `time_unit`. `types` pins the types of new columns. With
    `as_served`, an event counts only once it had reached Kafka. Rows labelled for an erased entity
    are dropped, and counted in the schema's metadata as `listory.dropped`; `entities` maps further
    columns of ids to their entity types. History past `memory` is spilled to disk.
    """
    make_job = _job_maker(
        config,
        queries,
        time,
        time_unit=time_unit,
        types=types,
        entities=entities,
        as_served=as_served,
    )
    if _is_spark(labels):
        return import_module("listory.training.spark.runner").training_set(make_job, labels)
    batches = _batches(make_job, labels, memory, None, progress)
    table = batches._read_all()
    return table.replace_schema_metadata((table.schema.metadata or {}) | batches.metadata)


def training_batches(
    labels: object,
    queries: Mapping[str, Query],
    time: str,
    *,
    batch_size: int | None = None,
    time_unit: TimeUnit | None = None,
    types: "Mapping[str, pa.DataType] | None" = None,
    entities: Mapping[str, str] | None = None,
    as_served: bool = False,
    config: "Config" = None,
    memory: int | str = MEMORY,
    progress: bool | None = None,
) -> "TrainingBatches":
    """Return `training_set`'s rows as an iterator of Arrow record batches, in bounded memory.

    With `batch_size`, each batch but the last has that many rows.
    """
    make_job = _job_maker(
        config,
        queries,
        time,
        time_unit=time_unit,
        types=types,
        entities=entities,
        as_served=as_served,
    )
    if _is_spark(labels):
        raise InvalidInput("a Spark DataFrame goes to training_set, which returns another")
    if batch_size is not None and not (isinstance(batch_size, Integral) and batch_size > 0):
        raise InvalidInput(f"batch_size is a number of rows, not {safe_repr(batch_size)}")
    return _batches(make_job, labels, memory, batch_size, progress)


def to_arrays(
    table: object,
    name: str,
    length: int,
    *,
    order: Order = "oldest_first",
    padding: Side = "left",
    pad_id: int = 0,
    vocabulary: Vocabulary | None = None,
    unknown_id: int | None = None,
    channels: Channels | None = None,
) -> Arrays:
    """Lay out each row's newest `length` items of the `ListQuery` with this name.

    The table is a training set, one of its batches, or a feature table. The other arguments are
    those of `get_arrays`.
    """
    length = checked_limit(length, "length")
    named = named_channels(channels)
    layout = Layout(length, order, padding, pad_id, vocabulary, unknown_id, named)
    if not (find_spec("pyarrow") and find_spec("numpy")):
        raise ConfigError("to_arrays needs extras: pip install 'listory[arrays,tables]'")
    from listory.training.padding import padded_arrays

    return padded_arrays(table, name, layout)


def _job_maker(config: "Config", *arguments: Any, **options: Any) -> "Callable[[], Job]":
    settings = config if isinstance(config, Settings) else load_settings(config)
    history.required(settings.history)
    from listory.training.job import Job

    return partial(Job.of, *arguments, config=settings, **options)


def _batches(
    make_job: "Callable[[], Job]",
    labels: object,
    memory: int | str,
    batch_size: int | None,
    progress: bool | None,
) -> "TrainingBatches":
    from listory.training.local import TrainingBatches
    from listory.training.sources import source_of

    try:
        size = int(TypeAdapter(ByteSize).validate_python(memory))
    except ValidationError:
        raise InvalidInput(f'memory is a size such as "4GiB", not {safe_repr(memory)}') from None
    source = source_of(labels)
    return TrainingBatches(make_job, source, memory=size, batch_size=batch_size, progress=progress)


def _is_spark(labels: object) -> bool:
    return any(
        kind.__name__ == "DataFrame" and kind.__module__.startswith("pyspark.sql")
        for kind in type(labels).__mro__
    )
