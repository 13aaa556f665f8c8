"""Avro containers and Parquet."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any, cast

import fastavro
from fastavro.read import HEADER_SCHEMA

from listory.config.paths import TYPE
from listory.core.errors import ConfigError, InvalidInput
from listory.core.text import safe_repr
from listory.formats.avro.schema import AvroSchema
from pipeline.files.columns import Columns
from pipeline.files.options import FileRow

PARQUET_BATCH_ROWS = 2000


class _Container:
    """An Avro file with its schema hidden, since fastavro refuses some that Avro allows."""

    def __init__(self, file: IO[bytes]) -> None:
        header: Any = fastavro.schemaless_reader(file, HEADER_SCHEMA)
        self.schema_text = header["meta"]["avro.schema"].decode()
        header["meta"] |= {"avro.schema": b'"null"'}
        self._header = io.BytesIO()
        fastavro.schemaless_writer(self._header, HEADER_SCHEMA, header)
        self._header.seek(0)
        self._file = file
        self._position = 0

    def read(self, size: int) -> bytes:
        content = self._header.read(size) or self._file.read(size)
        self._position += len(content)
        return content

    def tell(self) -> int:
        return self._position


def avro_rows(file: IO[bytes], columns: Columns) -> Iterator[FileRow]:
    number = 0
    try:
        container = _Container(file)
        blocks = fastavro.block_reader(cast(IO[bytes], container))
        # Our own decoding, which bounds each record and survives a time out of range.
        schema = AvroSchema(container.schema_text, "the file's schema")
        if [t.kind for t in schema.types] == ["record"]:
            columns.require(schema.types[0].fields)
        for block in blocks:
            for _ in range(block.num_records):
                event = schema.read(cast(Any, block).bytes_)
                number += 1
                if len(schema.types) == 1:
                    event = schema.types[0].name, event
                yield f"record {number}", columns.row(_untagged(event))
    except (InvalidInput, ConfigError) as error:
        raise InvalidInput(f"{error}{_after(number)}") from None
    except Exception as error:  # Each codec has errors of its own.
        cause = safe_repr(str(error) or type(error).__name__)
        raise InvalidInput(f"it is damaged or cut short{_after(number)} ({cause})") from None


def _untagged(value: Any) -> Any:
    if type(value) is tuple:
        name, inner = value[0].rpartition(".")[2], _untagged(value[1])
        return {TYPE: name, **inner} if type(inner) is dict else inner
    if type(value) is dict:
        return {name: _untagged(inner) for name, inner in value.items()}
    return [_untagged(inner) for inner in value] if type(value) is list else value


def parquet_rows(file: IO[bytes], columns: Columns, *, is_on_disk: bool) -> Iterator[FileRow]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InvalidInput("Parquet needs an extra: pip install 'listory[parquet]'") from None
    number = 0
    try:
        with ExitStack() as cleanup:
            if not is_on_disk:  # A Parquet file's index is at its end.
                copy = cleanup.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(file, copy)
                file = copy
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            names = table.schema_arrow.names
            columns.require(names)
            wanted = [
                name
                for name, field in zip(names, columns.fields_for(tuple(names)), strict=True)
                if field or columns.renamed_within(name)
            ]
            for batch in table.iter_batches(PARQUET_BATCH_ROWS, columns=wanted, use_threads=False):
                fields = [field.with_type(_in_micros(field.type)) for field in batch.schema]
                for row in _python_rows(batch.cast(pyarrow.schema(fields), safe=False)):
                    number += 1
                    yield (
                        f"row {number}",
                        row if isinstance(row, InvalidInput) else columns.row(row),
                    )
    except (pyarrow.ArrowException, OSError) as error:
        cause = safe_repr(str(error))
        raise InvalidInput(f"it is damaged or cut short{_after(number)} ({cause})") from None


def _python_rows(batch: Any) -> list[Any]:
    try:
        return list(batch.to_pylist(maps_as_pydicts="strict"))
    except (ValueError, OverflowError, KeyError) as error:
        if len(batch) == 1:
            return [InvalidInput(f"a value cannot be read ({safe_repr(str(error))})")]
    half = len(batch) // 2
    return _python_rows(batch[:half]) + _python_rows(batch[half:])


def _in_micros(type_: Any) -> Any:
    """A datetime has no room for the nanoseconds that pandas and Spark write."""
    import pyarrow

    if pyarrow.types.is_timestamp(type_) and type_.unit == "ns":
        return pyarrow.timestamp("us", type_.tz)
    if pyarrow.types.is_struct(type_):
        return pyarrow.struct([field.with_type(_in_micros(field.type)) for field in type_])
    if pyarrow.types.is_list(type_) or pyarrow.types.is_large_list(type_):
        return pyarrow.large_list(_in_micros(type_.value_type))
    return type_


def _after(number: int) -> str:
    return f" after record {number:,}" if number else ""
