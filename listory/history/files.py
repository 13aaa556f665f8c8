"""History's data files, for the jobs that must know which file holds a row."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs as pa_fs
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.fs import DeltaStorageHandler

from listory.core import limits
from listory.core.errors import ListoryError, Unavailable
from listory.core.text import safe_repr
from listory.history.rows import SCHEMA, RowKind
from listory.history.syncing import sync, sync_commits
from listory.history.table import HistoryTable

T = TypeVar("T")

LOG = "_delta_log"
ATTEMPTS = 5
ROWS_A_READ = 4096  # At the largest item size, these take 32 MiB.
BATCH_BYTES = 16 * limits.MIB
# In a folder, a file has a number after its name until it is whole.
_DATA_FILE = re.compile(r"part-[^/]*\.parquet(#[0-9]+)?")


class Overtaken(Unavailable):
    """A compaction has replaced a file that the job was going by, so the job must start again."""


class Unreadable(ListoryError):
    """A file is not whole, or is not history's."""


class DataFile(NamedTuple):
    path: str  # This is relative to the table.
    size: int
    modified_at: int
    may_have_requests: bool = True

    @property
    def is_historys(self) -> bool:
        """Whether it is named as history's writers name theirs. No other is ever deleted."""
        return bool(_DATA_FILE.fullmatch(self.path))


class Part(NamedTuple):
    """Rows of one kind and one `feature`."""

    kind: RowKind
    feature: str


class Files:
    """Its calls block. Callers make them within the table's `classified`."""

    def __init__(self, table: HistoryTable) -> None:
        self.table = table
        self._is_folder = "://" not in table.location
        self._system = (
            # Delta's own listing of a folder leaves out what a crash left half written.
            pa_fs.SubTreeFileSystem(table.location, pa_fs.LocalFileSystem())
            if self._is_folder
            else pa_fs.PyFileSystem(DeltaStorageHandler(table.location, table.options))
        )

    def live(self, version: DeltaTable | None = None) -> list[DataFile]:
        """Return the files of this version or the latest, oldest first."""
        adds = pa.table((version or self.table.delta()).get_add_actions(flatten=True))
        columns = [adds[name].to_pylist() for name in ("path", "size_bytes", "modification_time")]
        kinds = adds["max.kind"] if "max.kind" in adds.column_names else pa.nulls(len(adds))
        found = [
            DataFile(path, size, millis * 1000, kind in (None, "request"))
            for path, size, millis, kind in zip(*columns, kinds.to_pylist(), strict=True)
        ]
        return sorted(found, key=lambda file: (file.modified_at, file.path))

    def on_disk(self) -> list[DataFile]:
        """Return every Parquet file under the table but the log's, whether live or not."""
        return [
            file
            for file in self._listed("")
            if ".parquet" in file.path and not file.path.startswith(f"{LOG}/")
        ]

    def removed_since(self, moment: int) -> Iterator[str]:
        """Yield the files that commits since then took out of the table, the latest first."""
        for file in sorted(self._listed(LOG), reverse=True):
            if file.path.endswith(".json") and file.modified_at >= moment:
                with suppress(FileNotFoundError), self._system.open_input_file(file.path) as log:
                    actions = map(json.loads, log.read().splitlines())
                    yield from (one["remove"]["path"] for one in actions if "remove" in one)

    def batches(self, files: Iterable[DataFile]) -> Iterator[pa.Table]:
        """Yield the rows, with each one's `file`, as its place among these, and `row` in that.

        Small files are joined, since checking a batch costs as much as there are requests.
        """
        waiting, size = [], 0
        for number, file in enumerate(files):
            start = 0
            for rows in self._read(file):
                places = np.arange(start, start := start + len(rows), dtype=np.uint32)
                numbered = rows.append_column("file", pa.array(np.full_like(places, number)))
                waiting.append(numbered.append_column("row", pa.array(places)))
                if (size := size + rows.nbytes) >= BATCH_BYTES:
                    yield pa.concat_tables(waiting).combine_chunks()
                    waiting, size = [], 0
        if waiting:
            yield pa.concat_tables(waiting).combine_chunks()

    def requests_in(self, files: Iterable[DataFile]) -> pa.Table:
        batches = self.batches(file for file in files if file.may_have_requests)
        found = [rows.filter(pc.field("kind") == "request") for rows in batches]
        return pa.concat_tables([SCHEMA.empty_table(), *(r.select(SCHEMA.names) for r in found)])

    def create(self, path: str) -> pa.NativeFile:
        return self._system.open_output_stream(path)

    def find(self, path: str) -> DataFile | None:
        info = self._system.get_file_info(path)
        return _as_data_file(info) if info.is_file else None

    def make_durable(self, paths: Iterable[str] = (), versions: Iterable[int] = ()) -> None:
        """A power cut must not keep a file's deletion and lose what took its place."""
        if self._is_folder:
            folder = Path(self.table.location)
            for path in paths:
                sync(folder / path)
            sync_commits(folder, versions)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._system.delete_file(path)

    def _listed(self, folder: str) -> list[DataFile]:
        found = self._system.get_file_info(pa_fs.FileSelector(folder, recursive=True))
        return [_as_data_file(info) for info in found if info.is_file]

    def _read(self, file: DataFile) -> Iterator[pa.Table]:
        name = f"{safe_repr(file.path, 200)} in {self.table.location}"
        try:
            with self._system.open_input_file(file.path) as source:
                parquet = pq.ParquetFile(source, buffer_size=limits.MIB, pre_buffer=False)
                for batch in parquet.iter_batches(ROWS_A_READ, use_threads=False):
                    yield pa.table(batch).select(SCHEMA.names).cast(SCHEMA)
        except FileNotFoundError:
            raise Overtaken(
                f"the file {name} is gone; if a compaction took it, try again"
            ) from None
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, KeyError, ValueError):
            raise Unreadable(f"the file {name} is damaged, or is not history's") from None


def parts_of(rows: pa.Table) -> Iterator[tuple[Part, pa.Table]]:
    found = rows.group_by(["kind", "feature"], use_threads=False).aggregate([]).to_pylist()
    for part in (Part(**one) for one in found):
        if len(found) == 1:
            yield part, rows
        else:
            is_of_kind = pc.equal(rows["kind"], part.kind)
            yield part, rows.filter(pc.and_(is_of_kind, pc.equal(rows["feature"], part.feature)))


async def until_not_overtaken(job: Callable[[], Awaitable[T]]) -> T:
    for attempt in range(ATTEMPTS - 1):
        with suppress(Overtaken):
            return await job()
        await asyncio.sleep(0.1 * attempt)
    return await job()


async def in_thread(table: HistoryTable, work: Callable[[], T]) -> T:
    """Run work that blocks on the table, and raise Listory's errors."""
    with table.classified():
        return await asyncio.to_thread(work)


def _as_data_file(info: pa_fs.FileInfo) -> DataFile:
    return DataFile(info.path.lstrip("/"), info.size, info.mtime_ns // 1000)
