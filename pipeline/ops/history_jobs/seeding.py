"""`listory history seed`: giving history what the store already holds."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from listory.config import Settings
from listory.config.history import required
from listory.core import times
from listory.core.changes import Add
from listory.core.definitions import Definitions
from listory.engine import scanning
from listory.history.files import in_thread
from listory.history.notes import SECTION, SEEDED_AT, SEEDED_TABLE
from listory.history.rows import RowBuilder
from listory.history.table import HistoryTable
from listory.history.writing import GATHERED_BYTES
from listory.runtime.clock import SYSTEM_CLOCK
from listory.runtime.concurrency import run_bounded
from listory.runtime.rate import RateLimit
from listory.stores.base import Store
from listory.stores.records import ITEMS, MARKERS, SCALARS, Segment, Table
from pipeline.ops.blocking_store import THROUGH_A_RESTART as RETRY
from pipeline.ops.moving.report import LeftOut
from pipeline.ops.moving.rows import RowFilter, past_restoring
from pipeline.ops.moving.source import SEGMENTS, SEGMENTS_AT_ONCE

POSITION = "seeding"
COMMIT_SECONDS = 30.0
# The markers come last, so that a change which removes an item already read is not missed.
_TABLES: list[Table[Any]] = [ITEMS, SCALARS, MARKERS]


@dataclass
class SeedReport:
    """A resumed run does not count the rows of those before it."""

    read: int = 0
    items: int = 0
    scalars: int = 0  # Blanks are among these.
    changes: int = 0
    left_out: LeftOut = field(default_factory=LeftOut)
    was_resumed: bool = False
    seeded_at: str = ""


class _Position(msgspec.Struct):
    """How far the rows that history has committed reach."""

    table_id: str
    features: list[str]
    cursors: dict[str, str | None] = {}  # A segment that is done has None.


class Seeding:
    """A row that it writes twice, or that an agent wrote too, does no harm."""

    def __init__(
        self, settings: Settings, store: Store, rate: int | None = None, restart: bool = False
    ) -> None:
        self.report = SeedReport()
        self._table = HistoryTable(required(settings.history))
        self._store = store
        self._rate = RateLimit(rate)
        self._restart = restart
        self._rows = RowBuilder()
        self._committed_at = time.monotonic()
        self._committing = asyncio.Lock()

    async def run(self) -> SeedReport:
        store = self._store
        table_id = await in_thread(self._table, lambda: str(self._table.delta().metadata().id))
        self._definitions = Definitions(await RETRY(store.get_definitions))
        dropped = await RETRY(past_restoring, store, self._definitions)
        self._filter = RowFilter(store, self._definitions, dropped, self.report.left_out)
        notes = await RETRY(store.get_notes, SECTION)
        self._position = self._resumed(notes, _Position(table_id, list(self._definitions.by_key)))
        # A later seed adds to a history that was already whole, so the first one's time stands.
        is_first = notes.get(SEEDED_TABLE) != table_id or SEEDED_AT not in notes
        if is_first:  # A seed that is cut off must be warned of too.
            await RETRY(store.put_note, SECTION, SEEDED_AT, str(SYSTEM_CLOCK.now()))
        for table in _TABLES:
            await run_bounded(self._copy, [(table, one) for one in SEGMENTS], SEGMENTS_AT_ONCE)
        await self._append()
        seeded_at = SYSTEM_CLOCK.now() if is_first else int(notes[SEEDED_AT])
        await RETRY(store.put_note, SECTION, SEEDED_AT, str(seeded_at))
        await RETRY(store.put_note, SECTION, SEEDED_TABLE, table_id)
        await RETRY(store.delete_note, SECTION, POSITION)  # A cursor holds an id.
        self.report.seeded_at = times.to_text(seeded_at)
        return self.report

    def _resumed(self, notes: dict[str, str], fresh: _Position) -> _Position:
        with suppress(KeyError, msgspec.DecodeError):
            saved = msgspec.json.decode(notes[POSITION], type=_Position)
            if not self._restart and msgspec.structs.replace(saved, cursors={}) == fresh:
                self.report.was_resumed = True
                return saved
        return fresh

    async def _copy(self, part: tuple[Table[Any], Segment]) -> None:
        table, segment = part
        name, cursors = f"{table.name} {segment.number}", self._position.cursors
        if name in cursors and cursors[name] is None:
            return
        source = self._store, table, segment, cursors.get(name)
        async for rows, cursor in scanning.pages(*source, retry=RETRY, rate=self._rate):
            self.report.read += len(rows)
            await self._gather(table, rows)
            cursors[name] = cursor
            await self._commit_if_due()

    async def _gather(self, table: Table[Any], rows: list[Any]) -> None:
        if table is MARKERS:  # Requests stay in the store, where training sets consult them.
            for marker in filter(lambda one: one.is_change, rows):
                self._rows.mark(marker)
                self.report.changes += 1
            return
        kept, features = await self._filter.kept(rows), self._definitions.by_key
        self._rows.add([Add(features[key], entity_id, [row]) for key, entity_id, row in kept])
        if table is ITEMS:
            self.report.items += len(kept)
        else:
            self.report.scalars += len(kept)

    async def _commit_if_due(self) -> None:
        """Other segments finish their pages meanwhile, so the position is taken with the rows."""
        async with self._committing:
            is_late = time.monotonic() - self._committed_at >= COMMIT_SECONDS
            if is_late or self._rows.memory >= GATHERED_BYTES:
                position = msgspec.json.encode(self._position).decode()
                await self._append()
                await RETRY(self._store.put_note, SECTION, POSITION, position)
                self._committed_at = time.monotonic()

    async def _append(self) -> None:
        rows, self._rows = self._rows.table(), RowBuilder()
        if len(rows):
            await RETRY(in_thread, self._table, lambda: self._table.append(rows))
