"""The forms that labels come in, each read as tables of a bounded size."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
import pyarrow.dataset as ds

from listory.client.tables.rows import Rows
from listory.core.errors import InvalidInput
from listory.core.text import mask_credentials, printable

CHUNK_ROWS = 1 << 19  # Each distinct id is converted once for this many labels.
CHUNK_BYTES = 64 << 20
_FILE_BATCH_ROWS = 16_384


class Source(NamedTuple):
    schema: pa.Schema
    chunks: Iterator[pa.Table]
    rows: int | None  # A reader's are not known beforehand.


def source_of(labels: object) -> Source:
    if isinstance(labels, pa.RecordBatchReader):
        return Source(labels.schema, _chunks(labels, labels.schema, "the labels"), None)
    if not isinstance(labels, str | os.PathLike | ds.Dataset):
        table = Rows(labels).table
        starts = range(0, len(table), CHUNK_ROWS)
        return Source(table.schema, (table.slice(at, CHUNK_ROWS) for at in starts), len(table))
    is_path = isinstance(labels, str | os.PathLike)
    name = printable(mask_credentials(str(labels))) if is_path else "the labels"
    if is_path and is_named_as_text(str(labels)):
        raise InvalidInput(f"a path of labels is Parquet; read {name} into a table first")
    with _reading(name):
        dataset = ds.dataset(labels, format="parquet", partitioning="hive") if is_path else labels
        return _of_dataset(dataset, name)


def is_named_as_text(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".json", ".jsonl"))


def regrouped(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Yield the same rows, `size` at a time. The last table may have fewer."""
    left = None
    for table in tables:
        left = table if left is None else pa.concat_tables([left, table])
        while len(left) >= size:
            yield left.slice(0, size)
            left = left.slice(size)
    if left is not None and len(left):
        yield left


def _of_dataset(dataset: ds.Dataset, name: str) -> Source:
    """Arrow's scanner reads ahead of a slow consumer, so it is given a row group at a time."""

    def batches() -> Iterator[pa.RecordBatch]:
        options = {"batch_size": _FILE_BATCH_ROWS, "batch_readahead": 1, "use_threads": False}
        yield from dataset.to_batches(fragment_readahead=1, **options)

    return Source(dataset.schema, _chunks(batches(), dataset.schema, name), dataset.count_rows())


def _chunks(batches: Iterable[pa.RecordBatch], schema: pa.Schema, name: str) -> Iterator[pa.Table]:
    gathered: list[pa.RecordBatch] = []
    rows = size = 0
    with _reading(name):
        for batch in batches:
            gathered.append(batch)
            rows, size = rows + len(batch), size + batch.nbytes
            if rows >= CHUNK_ROWS or size >= CHUNK_BYTES:
                yield from regrouped([pa.Table.from_batches(gathered, schema)], 2 * CHUNK_ROWS)
                gathered, rows, size = [], 0, 0
    if rows:
        yield pa.Table.from_batches(gathered, schema)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InvalidInput(f"cannot read {name} (no such file or folder)") from None
    except (pa.ArrowException, OSError) as error:
        cause = printable(mask_credentials(" ".join(str(error).split())[:300]))
        raise InvalidInput(f"cannot read {name} ({cause})") from None
