"""`listory history rebuild`: filling the configured store from history."""

from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from listory.config import Settings
from listory.config.history import required
from listory.core import keys, times
from listory.core.changes import Row
from listory.core.definitions import Definitions
from listory.core.model import Feature
from listory.core.values import identity_text
from listory.engine import scanning
from listory.engine.coherence.configured import invalidator_for
from listory.history.arrays import micros
from listory.history.files import DataFile, Files, Part, in_thread, parts_of, until_not_overtaken
from listory.history.notes import carry_notes, read_notes
from listory.history.rows import scope_name
from listory.history.table import HistoryTable
from listory.runtime.clock import SYSTEM_CLOCK
from listory.runtime.rate import RateLimit
from listory.stores.base import Store
from listory.stores.records import MARKERS, Marker, StoredRow
from pipeline.ops.blocking_store import THROUGH_A_RESTART as RETRY
from pipeline.ops.moving.markers import MarkerLoader
from pipeline.ops.moving.report import MoveReport
from pipeline.ops.moving.rows import RowFilter, RowLoader


@dataclass
class RebuildReport(MoveReport):
    """It counts a row each time that history has it."""

    filling: list[str] = field(default_factory=list)  # These features still refuse reads.


class Rebuilding:
    """Removals go first, so that the store shows for no moment what they cover."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        only: Collection[str] = (),
        rate: int | None = None,
        markers_from: Store | None = None,
    ) -> None:
        """`only` names features. `markers_from` is an older store, whose requests count too."""
        self.report = RebuildReport()
        self._table = HistoryTable(required(settings.history))
        self._settings = settings
        self._store = store
        self._only = only
        self._rate = RateLimit(rate)
        self._old_store = markers_from
        self._oldest = settings.oldest_in_history(SYSTEM_CLOCK.now())

    async def run(self) -> RebuildReport:
        store, report = self._store, self.report
        definitions = Definitions(await RETRY(store.get_definitions))
        chosen = [definitions.live(key) for key in self._only]
        features = chosen or [one for one in definitions.by_key.values() if not one.retired]
        await in_thread(self._table, self._table.delta)
        with closing(invalidator_for(self._settings, RETRY)) as invalidator:
            await invalidator.rehearse()
            # An earlier run may have been cut off between a marker and the rows that it covers.
            markers = MarkerLoader(store, report, invalidator, after_a_crash=True)
            row_filter = RowFilter(store, definitions, (), report.left_out)
            rows = RowLoader(store, row_filter, report, invalidator)
            await self._take_old_requests(markers)
            await until_not_overtaken(lambda: self._fill(features, markers, rows))
        report.filling = [one.key for one in features if one.filling]
        now = SYSTEM_CLOCK.now()
        if longer := [one.key for one in features if one.oldest_live(now) < self._oldest]:
            report.warnings.append(
                f"history_retention is shorter than the TTL of {', '.join(longer)}, so items "
                f"from before {times.to_text(self._oldest)} are missing"
            )
        return report

    async def _take_old_requests(self, markers: MarkerLoader) -> None:
        if self._old_store:
            await RETRY(carry_notes, self._store, await RETRY(read_notes, self._old_store))
            async for page in scanning.pages(
                self._old_store, MARKERS, retry=RETRY, rate=self._rate
            ):
                self.report.read += len(page.rows)
                await markers.load([one for one in page.rows if not one.is_change])

    async def _fill(self, features: list[Feature], markers: MarkerLoader, rows: RowLoader) -> None:
        """Both passes read one version, so no add comes without the removals that it had."""
        files = Files(self._table)
        live = await in_thread(self._table, files.live)
        scopes = {scope_name(one.entity, one.change_name) for one in features}
        kind, name = pc.field("kind"), pc.field("feature")
        changes = (kind == "change") & name.isin(pa.array(sorted(scopes), pa.string()))
        async for part, some in self._steps(files, live, (kind == "request") | changes):
            await markers.load(list(_markers(part, some)))
        by_key = {one.key: one for one in features}
        # An add that is past the retention may have lost the change that removed it.
        is_kept = pc.field("timestamp").cast(pa.int64()) >= self._oldest
        adds = (kind == "add") & name.isin(pa.array(sorted(by_key), pa.string())) & is_kept
        async for part, some in self._steps(files, live, adds):
            await rows.load(sorted(set(_stored_rows(by_key[part.feature], some))))

    async def _steps(
        self, files: Files, live: list[DataFile], wanted: pc.Expression
    ) -> AsyncIterator[tuple[Part, pa.Table]]:
        batches, size = files.batches(live), self._rate.step(scanning.PAGE_ROWS)
        while (batch := await in_thread(self._table, lambda: next(batches, None))) is not None:
            # A list's rows are quicker to write together.
            for part, rows in parts_of(batch.filter(wanted).sort_by("entity_id")):
                for start in range(0, len(rows), size):
                    yield part, (some := rows.slice(start, size))
                    self.report.read += len(some)
                    await self._rate.wait_after(len(some))


def _markers(part: Part, rows: pa.Table) -> Iterator[Marker]:
    entity, _, name = part.feature.partition(".")
    columns = rows["entity_id"].to_pylist(), micros(rows["timestamp"]).tolist()
    for entity_id, at, value_hash in zip(*columns, rows["value_hash"].to_pylist(), strict=True):
        yield Marker(entity, entity_id, at, name, value_hash or b"", part.kind == "change")


def _stored_rows(feature: Feature, rows: pa.Table) -> Iterator[StoredRow]:
    texts = (rows[name].fill_null("").to_pylist() for name in ("entity_id", "value", "details"))
    for entity_id, value, details, at in zip(
        *texts, micros(rows["timestamp"]).tolist(), strict=True
    ):
        key = keys.item_key(at, value)
        if feature.identity:
            key += keys.value_hash(identity_text(feature.identity, details))
        yield StoredRow(
            feature.key, entity_id, Row(key, value, details) if value else Row.blank(at)
        )
