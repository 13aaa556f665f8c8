"""All that is held on one entity, written as one JSON document as it is read."""

import json
from collections.abc import Mapping
from typing import Protocol

import msgspec

from listory.core import times
from listory.core.definitions import Definitions
from listory.core.model import Kind
from listory.engine.privacy.appearances import Appearances, Scanner
from listory.engine.privacy.describing import described_items, described_marker
from listory.engine.privacy.history import Entries, HistorySearch
from listory.engine.privacy.ids import IdSet
from listory.engine.privacy.own_rows import OwnRows
from listory.engine.privacy.receipts import holders_of
from listory.engine.privacy.results import ExportSummary
from listory.engine.writer import Writer
from listory.stores.records import ITEMS, MARKERS, SCALARS, StoredRow, Table

_TABLES: dict[Kind, Table[StoredRow]] = {"list": ITEMS, "scalar": SCALARS}


class TextSink(Protocol):
    def write(self, text: str, /) -> object: ...


class Export:
    """One entity's document. If reading fails, what was written is not valid JSON."""

    def __init__(self, definitions: Definitions, entity: str, entity_id: str, now: int) -> None:
        self._definitions = definitions
        self._entity = entity
        self._entity_id = entity_id
        self._now = now
        self._ids = IdSet([entity_id])
        self._appearances = Appearances(definitions, entity, self._ids)
        self._holders = holders_of(definitions, entity)

    async def write(
        self,
        file: TextSink,
        own: OwnRows,
        writer: Writer,
        scanner: Scanner,
        extra: Mapping[str, object],
        history: HistorySearch | None,
    ) -> ExportSummary:
        """`extra` has further members for the document, from beyond the store."""
        head = {
            "entity": self._entity,
            "entity_id": self._entity_id,
            "exported_at": times.to_datetime(self._now),
            "features": [feature.key for feature in self._definitions.covered(self._entity)],
            "searched_for_appearances": self._holders,
            **extra,
        }
        file.write("{" + ",".join(f'\n  "{name}": {_json(one)}' for name, one in head.items()))
        summary = ExportSummary(
            await _write_array(file, "items", self._items(own, writer)),
            await _write_array(file, "appearances", self._in_others_items(scanner)),
            await _write_array(file, "markers", self._markers(scanner)),
        )
        if history:
            own_rows = history.own_rows(self._entity, self._ids, scanner)
            summary.history = await _write_array(file, "history", own_rows)
            others = history.appearances(self._entity, self._ids)
            summary.history_appearances = await _write_array(file, "history_appearances", others)
        file.write("\n}\n")
        return summary

    async def _items(self, own: OwnRows, writer: Writer) -> Entries:
        for feature in self._definitions.covered(self._entity):
            async for rows in own.pages(feature, self._entity_id):
                for item in await described_items(
                    writer, feature, self._entity_id, rows, self._now
                ):
                    yield {"feature": feature.key, **vars(item)}

    async def _in_others_items(self, scanner: Scanner) -> Entries:
        """The rest of such an item is about someone else, so only its list and time are given."""
        for kind in sorted({self._definitions.by_key[key].kind for key in self._holders}):
            async for rows in scanner.pages(_TABLES[kind]):
                for key, owner, row in rows:
                    if self._appearances.declared(key, row):
                        timestamp = times.to_datetime(row.timestamp)
                        yield {"feature": key, "entity_id": owner, "timestamp": timestamp}

    async def _markers(self, scanner: Scanner) -> Entries:
        """Only a scan gives them a page at a time, and finds others' that hold the id's MD5."""
        async for markers in scanner.pages(MARKERS):
            for marker in markers:
                is_own = marker.entity == self._entity and marker.entity_id in self._ids
                if is_own or self._appearances.is_in_marker(marker):
                    entry = {"entity": marker.entity, "entity_id": marker.entity_id}
                    entry |= vars(described_marker(marker))
                    del entry["applies"]
                    yield entry


async def _write_array(file: TextSink, name: str, entries: Entries) -> int:
    file.write(f',\n  "{name}": [')
    count = 0
    async for entry in entries:
        file.write(f"{',' if count else ''}\n    {_json(entry)}")
        count += 1
    file.write("\n  ]" if count else "]")
    return count


def _json(value: object) -> str:
    """It is ASCII, so that no encoding can spoil it and no terminal acts on it."""
    return json.dumps(value, default=msgspec.to_builtins)
