"""Searching history for some ids, for an export or a proof of erasure."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from copy import deepcopy
from functools import partial
from tempfile import TemporaryFile
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listory.config.history import required
from listory.config.settings import Settings
from listory.core.changes import Row
from listory.core.definitions import Definitions
from listory.core.held_ids import held_ids
from listory.core.model import Feature
from listory.engine.privacy.appearances import Appearances, Scanner
from listory.engine.privacy.history import Entries
from listory.engine.privacy.ids import IdSet
from listory.engine.privacy.results import Holding, Verification
from listory.engine.privacy.verifying import holding
from listory.history.arrays import NEVER, Coded, Flags
from listory.history.definitions import history_definitions
from listory.history.files import (
    DataFile,
    Files,
    Overtaken,
    Part,
    Unreadable,
    in_thread,
    parts_of,
    until_not_overtaken,
)
from listory.history.forgetting import Forgetting
from listory.history.items import Items
from listory.history.requests import Requests
from listory.history.table import HistoryTable
from listory.runtime.retry import Retry
from listory.stores.base import MetadataStore
from listory.stores.records import MARKERS

COMPACT = "run listory history compact; if they stay, erase the id again first"
COMPACT_STRAYS = "run listory history compact, which spares a crashed writer's files for an hour"
DELETE = "history did not write these files, so delete them yourself"
DECLARE = "if these are its ids, declare value_entity or detail_entities, and compact history"
DEFINE = f"nothing defines this feature, so put it in the configuration; {DECLARE}"
_STRAYS = "files outside the table"

Entry = dict[str, Any]


class Search:
    """The `HistorySearch`. It reads the store's definitions, and changes nothing."""

    def __init__(self, settings: Settings, store: MetadataStore, retry: Retry) -> None:
        self._table = HistoryTable(required(settings.history))
        self._settings = settings
        self._store = store
        self._retry = retry

    async def verify(self, result: Verification, ids: IdSet) -> None:
        finder = await self._finder(result.entity, ids)
        work = partial(self._check_all, finder, result)
        found, counts = await until_not_overtaken(lambda: in_thread(self._table, work))
        result.held, result.undeclared = found.held, found.undeclared
        result.history_markers += counts["markers"]
        result.rows_scanned_in_history += counts["rows"]

    async def own_rows(self, entity: str, ids: IdSet, scanner: Scanner) -> Entries:
        """An erased id is withheld, as it is among the store's items."""
        finder = await self._finder(entity, ids)
        pages = [Requests.of(markers).rows async for markers in scanner.pages(MARKERS)]

        def entries(files: Files, live: list[DataFile]) -> Iterator[Entry]:
            requests = Requests(pa.concat_tables([*pages, files.requests_in(live)]))
            forgetting = Forgetting(finder.definitions, requests)
            for part, rows in _parts(files, live):
                if (is_own := finder.own(part, rows)).any():
                    yield from _described(part, rows.filter(is_own), forgetting)

        async for entry in self._spooled(entries):
            yield entry

    async def appearances(self, entity: str, ids: IdSet) -> Entries:
        """The rest of such a row is about someone else, so only its list and time are given."""
        finder = await self._finder(entity, ids)

        def entries(files: Files, live: list[DataFile]) -> Iterator[Entry]:
            for part, rows in _parts(files, live):
                is_found = finder.holding(part, rows) | finder.hashing(part, rows)
                if not finder.is_defined(part):
                    is_found |= np.isin(np.arange(len(rows)), list(finder.undeclared(part, rows)))
                found = rows.filter(is_found)
                yield from _as_dicts(found.select(["kind", "feature", "entity_id", "timestamp"]))

        async for entry in self._spooled(entries):
            yield entry

    async def _finder(self, entity: str, ids: IdSet) -> "_Finder":
        definitions = await self._retry(history_definitions, self._store, self._settings)
        return _Finder(definitions, entity, ids)

    def _check_all(
        self, finder: "_Finder", before: Verification
    ) -> tuple[Verification, Counter[str]]:
        """The strays are read first, since they are the soonest to move."""
        result, counts = deepcopy(before), Counter[str]()

        def check(part: Part, rows: pa.Table, name: str, advice: str) -> None:
            finder.check(part, rows, partial(_hold, result.held, name, advice), counts)
            # With no definition, nothing says that a match is a coincidence.
            place = (result.undeclared, name, DECLARE)
            if not finder.is_defined(part):
                place = result.held, part.feature, DEFINE
            for entity_ids in finder.undeclared(part, rows).values():
                for entity_id in sorted(entity_ids):
                    _hold(*place, entity_id)

        self._table.delta()
        files = Files(self._table)
        listed, live = files.on_disk(), files.live()
        paths = {file.path for file in live}
        for file in listed:
            if file.path not in paths and file.size:
                advice = COMPACT_STRAYS if file.is_historys else DELETE
                try:
                    for part, rows in _parts(files, [file]):
                        check(part, rows, _STRAYS, advice)
                except Unreadable as error:  # A writer may be about to finish it.
                    raise Overtaken(f"{error}, so it may hold any id; {advice}") from None
        for part, rows in _parts(files, live):
            check(part, rows, part.feature, COMPACT)
        return result, counts

    async def _spooled(
        self, entries: Callable[[Files, list[DataFile]], Iterable[Entry]]
    ) -> Entries:
        """They wait on disk until all are found, since a compaction makes a search start again."""
        with TemporaryFile() as spool:

            def fill() -> None:
                spool.seek(0)
                spool.truncate()
                self._table.delta()
                files = Files(self._table)
                spool.writelines(_line(entry) for entry in entries(files, files.live()))

            attempt: Callable[[], Awaitable[None]] = partial(in_thread, self._table, fill)
            await until_not_overtaken(attempt)
            spool.seek(0)
            for line in spool:
                yield json.loads(line)


class _Finder:
    """Marks the rows that have some ids of one entity type."""

    def __init__(self, definitions: Definitions, entity: str, ids: IdSet) -> None:
        self.definitions = definitions
        self._entity = entity
        self._ids = ids
        self._usual = pa.array(list(ids.given), pa.large_string())
        self._hashes = pa.array(list(ids.value_hashes()), pa.binary())
        self._as_if_erased = {entity: dict.fromkeys(ids.given, NEVER)}
        self._appearances = Appearances(definitions, entity, ids)

    def own(self, part: Part, rows: pa.Table) -> Flags:
        if part.feature.partition(".")[0] != self._entity:
            return np.zeros(len(rows), bool)
        return Coded.of(rows["entity_id"]).as_usual_ids().places_in(self._usual) >= 0

    def holding(self, part: Part, rows: pa.Table) -> Flags:
        found = np.zeros(len(rows), bool)
        for feature in self._declaring(part):
            found |= Items.of(rows).holding_erased_ids(feature, self._as_if_erased)
        return found

    def hashing(self, part: Part, rows: pa.Table) -> Flags:
        """Mark the removals of one of the ids as a value, which hold its MD5."""
        if not any(one.value_entity == self._entity for one in self._declaring(part)):
            return np.zeros(len(rows), bool)
        found: Flags = pc.is_in(rows["value_hash"], value_set=self._hashes).to_numpy()
        return found

    def check(
        self, part: Part, rows: pa.Table, hold: Callable[[str], None], counts: Counter[str]
    ) -> None:
        """A request's row, and a change with only a hash, are markers as the store's are."""
        own, holding = self.own(part, rows), self.holding(part, rows)
        is_marker = self.hashing(part, rows) & ~(own | holding)
        if part.kind == "request":
            is_marker, own = is_marker | own, np.zeros_like(own)
        counts.update(rows=len(rows), markers=int(is_marker.sum()))
        for entity_id in rows["entity_id"].filter(own).to_pylist():
            hold(entity_id)
        for found in _as_dicts(rows.select(["value", "details"]).filter(holding & ~own)):
            row = Row(b"", found["value"] or "", found["details"] or "")
            named = {one for feature in self._declaring(part) for one in held_ids(feature, row)}
            for kind, entity_id in sorted(named):
                if kind == self._entity and entity_id in self._ids:
                    hold(entity_id)

    def is_defined(self, part: Part) -> bool:
        return bool(self._versions(part))

    def undeclared(self, part: Part, rows: pa.Table) -> dict[int, set[str]]:
        """Return the places of others' rows that have ids where none are declared, and the ids."""
        found: dict[int, set[str]] = {}
        if part.kind == "request":
            return found
        versions, is_others = self._versions(part), ~self.own(part, rows)
        for column in "value", "details":
            codes, distinct = Coded.of(rows[column])
            matches = {
                code: ids
                for code, text in enumerate(distinct.to_pylist())
                if text and (ids := self._matches(versions, column, text))
            }
            for place in np.flatnonzero(np.isin(codes, list(matches)) & is_others).tolist():
                found.setdefault(place, set()).update(matches[codes[place]])
        return found

    def _matches(self, versions: list[Feature], column: str, text: str) -> set[str]:
        row = Row(b"", text) if column == "value" else Row(b"", "", text)
        if versions:
            return set.intersection(
                *(set(self._appearances.undeclared(one.key, row)) for one in versions)
            )
        details = dict.fromkeys(json.loads(row.details or "{}"), self._entity)
        as_if = Feature("", "", value_entity=self._entity, detail_entities=details)
        return {entity_id for _, entity_id in held_ids(as_if, row) if entity_id in self._ids}

    def _declaring(self, part: Part) -> list[Feature]:
        return [one for one in self._versions(part) if self._entity in one.held_types]

    def _versions(self, part: Part) -> list[Feature]:
        """An add has its own version's declarations, and a removal those of any version."""
        entity, _, name = part.feature.partition("@")[0].partition(".")
        return [
            one
            for one in self.definitions.covered(entity, name)
            if part.kind != "add" or one.key == part.feature
        ]


def _parts(files: Files, some: list[DataFile]) -> Iterator[tuple[Part, pa.Table]]:
    for batch in files.batches(some):
        yield from parts_of(batch)


def _hold(held: list[Holding], name: str, advice: str, entity_id: str) -> None:
    holding(held, "history", name, advice).add(entity_id)


def _described(part: Part, rows: pa.Table, forgetting: Forgetting) -> Iterator[Entry]:
    withheld = forgetting.naming_erased_ids(part, rows)
    for row, is_withheld in zip(_as_dicts(rows), withheld.tolist(), strict=True):
        value, details = (None, None) if is_withheld else (row["value"], row["details"])
        yield {
            **part._asdict(),
            "value": value and json.loads(value),
            "timestamp": row["timestamp"],
            "details": details and json.loads(details),
            "arrived_at": row["arrived_at"],
            "value_md5": row["value_hash"] and row["value_hash"].hex(),
            "holds_erased_id": is_withheld,
        }


def _as_dicts(rows: pa.Table) -> Iterator[Entry]:
    for batch in rows.to_batches(1000):
        yield from batch.to_pylist()


def _line(entry: Entry) -> bytes:
    return msgspec.json.encode(entry) + b"\n"
