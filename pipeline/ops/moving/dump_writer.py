"""Writing a store to a folder."""

import fcntl
import os
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast
from uuid import uuid4

from listory.core import times
from listory.core.errors import InvalidInput
from listory.runtime.concurrency import run_bounded
from listory.runtime.rate import RateLimit
from listory.stores.base import Store
from listory.stores.records import CLOSED_LETTERS, ITEMS, MARKERS, SCALARS, ScanPage, Segment, Table
from pipeline.ops.moving import manifest
from pipeline.ops.moving.header import Header, read_header
from pipeline.ops.moving.manifest import DataFile, Manifest
from pipeline.ops.moving.parquet import TableWriter
from pipeline.ops.moving.report import MoveOptions, MoveReport
from pipeline.ops.moving.source import SEGMENTS, SEGMENTS_AT_ONCE, StoreSource

# A file ends at whichever comes first, which bounds what a kill can cost.
FILE_ROWS, FILE_SECONDS = 1_000_000, 30.0
# The markers are read last, so that they cover what was removed while the rows were read.
_TABLES: list[Table[Any]] = [CLOSED_LETTERS, ITEMS, SCALARS, MARKERS]
_COUNTS = {
    CLOSED_LETTERS.name: "closed_letters",
    ITEMS.name: "items",
    SCALARS.name: "scalars",
    MARKERS.name: "markers",
}
_OWN_FILE = re.compile(rf"({'|'.join(_COUNTS)})-\d+-\d+\.parquet({re.escape(manifest.PARTIAL)})?")


async def write_dump(store: Store, folder: Path, options: MoveOptions, report: MoveReport) -> None:
    header = await read_header(store)
    with _claimed(folder):
        saved = _unfinished(folder, header, options.restart)
        report.was_resumed = saved is not None
        content = saved or Manifest(manifest.dump_format_for(header), uuid4().hex, header)
        manifest.write_manifest(folder, content)
        _delete_unlisted(folder, content)
        source = await StoreSource.open(store, content.header, report)
        dump = _Dump(source, folder, content, RateLimit(options.rate))
        for table in _TABLES:
            await run_bounded(partial(dump.write_segment, table), SEGMENTS, SEGMENTS_AT_ONCE)
        content.is_finished, content.cursors = True, {}
        manifest.write_manifest(folder, content)
    report.as_of = times.to_text(content.header.read_at)
    report.offsets_carried = bool(content.header.offsets)
    for table_name, count in _COUNTS.items():
        setattr(report, count, sum(one.rows for one in content.files if one.table == table_name))


class _Dump:
    """Writes each segment as a run of files, and lists each file once it is whole."""

    def __init__(
        self, source: StoreSource, folder: Path, content: Manifest, rate: RateLimit
    ) -> None:
        self._source = source
        self._folder = folder
        self._content = content
        self._rate = rate

    async def write_segment(self, table: Table[Any], segment: Segment) -> None:
        part, content = f"{table.name}-{segment.number:02}", self._content
        if part in content.cursors and content.cursors[part] is None:
            return
        pages = self._source.pages(table, segment, content.cursors.get(part), self._rate)
        async for first in pages:
            if not first.rows:
                content.cursors[part] = first.cursor
                continue
            number = sum(one.name.startswith(part) for one in content.files)
            path = self._folder / f"{part}-{number:05}.parquet"
            rows, content.cursors[part] = await _write_file(path, table, first, pages)
            digest = manifest.sha256_of(path)
            content.files.append(DataFile(path.name, cast(Any, table.name), rows, digest))
            manifest.write_manifest(self._folder, content)


async def _write_file(
    path: Path, table: Table[Any], page: ScanPage[Any], pages: AsyncIterator[ScanPage[Any]]
) -> tuple[int, str | None]:
    """Write this page and some after it. Return the number of rows, and the cursor after them."""
    deadline = time.monotonic() + FILE_SECONDS
    with manifest.new_file(path) as file, closing(TableWriter(file, table)) as writer:
        writer.write(page.rows)
        while page.cursor is not None and writer.rows < FILE_ROWS and time.monotonic() < deadline:
            page = await anext(pages)
            writer.write(page.rows)
    return writer.rows, page.cursor


def _unfinished(folder: Path, header: Header, restart: bool) -> Manifest | None:
    """Return the dump to go on with. Nothing but an unfinished dump is ever overwritten."""
    if not (folder / manifest.NAME).exists():
        harmless = {manifest.NAME + manifest.PARTIAL, "lost+found"}
        if any(path.name not in harmless for path in folder.iterdir()):
            raise InvalidInput(f"{folder} is not empty; give a new folder for the dump")
        return None
    saved = manifest.read_manifest(folder)
    if saved.is_finished:
        raise InvalidInput(
            f"{folder} already holds a finished dump, of {times.to_text(saved.header.read_at)}; "
            "give a new folder"
        )
    if restart:
        return None
    if saved.header.store != header.store:
        raise InvalidInput(
            f"{folder} holds an unfinished dump of another store, {saved.header.store}; give a "
            "new folder, or pass --restart to replace it"
        )
    if lost := [one.name for one in saved.files if not manifest.is_intact(folder, one)]:
        raise InvalidInput(f"{folder / lost[0]} is missing or damaged; pass --restart")
    return saved


def _delete_unlisted(folder: Path, content: Manifest) -> None:
    listed = {one.name for one in content.files}
    for path in folder.iterdir():
        if _OWN_FILE.fullmatch(path.name) and path.name not in listed:
            path.unlink()


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and keep other dumps out of it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidInput(f"another dump is being written to {folder}") from None
        yield
    finally:
        os.close(descriptor)
