"""Fixing a DataFrame's rows, and passing Arrow's types to Spark."""

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_schema
from pyspark.sql.types import StructField, StructType

from listory.core.errors import InvalidInput
from listory.core.text import safe_repr

_STAND_INS = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
    pa.float16(): pa.float32(),
    pa.string_view(): pa.string(),
}


def fixed(frame: DataFrame) -> DataFrame:
    """Compute it now, and drop its plan. A cache would run the plan again if it lost a block."""
    if frame.sparkSession.sparkContext.getCheckpointDir():
        return frame.checkpoint()
    return frame.localCheckpoint(storageLevel=StorageLevel.DISK_ONLY)


def spark_schema(columns: list[tuple[str, pa.DataType]]) -> StructType:
    """The columns are named by place, since Spark reads dots in names and ignores their case."""
    fields = []
    for place, (name, kind) in enumerate(columns):
        try:
            fields.append(StructField(f"_{place}", from_arrow_type(_nearest(kind))))
        except TypeError:
            raise InvalidInput(
                f"the column {safe_repr(name)} is of {kind}, which Spark lacks; give it another "
                "type in `types`"
            ) from None
    return StructType(fields)


def arrow_schema(spark: SparkSession, schema: StructType) -> pa.Schema:
    """Return exactly what Spark expects back from Python."""
    is_large = spark.conf.get("spark.sql.execution.arrow.useLargeVarTypes") == "true"
    return to_arrow_schema(schema, timezone="UTC", prefers_large_types=is_large)


def _nearest(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _nearest(kind.storage_type)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _nearest(field.type)) for field in kind])
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.list_(_nearest(kind.value_type))
    return _STAND_INS.get(kind, kind)
