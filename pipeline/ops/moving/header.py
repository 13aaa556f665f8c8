"""The small parts of a store, which are read whole and before any of its rows."""

import json
from dataclasses import replace
from typing import Any, Self

import msgspec

from listory.core.definitions import Definitions
from listory.core.model import Feature, Kind
from listory.core.values import ValueType
from listory.engine import scanning, undo
from listory.engine.probe import probe_reads
from listory.engine.spellings import Spellings
from listory.history.notes import read_notes
from listory.runtime.clock import SYSTEM_CLOCK
from listory.stores.base import Store
from listory.stores.records import NOTES, SCHEMAS, Note, TopicSchema
from listory.stores.stored_format import stored_feature, stored_options
from pipeline.ops.apply import route_history

_OFFSETS, _APPLIED_OFFSETS = "offsets", "offsets/applied"  # Sections' names start with these.


class Definition(msgspec.Struct):
    """A feature, in the columns that every store keeps it in."""

    key: str
    kind: Kind
    ttl_micros: int | None
    value_type: ValueType | None
    retired: bool
    options: dict[str, Any]

    @classmethod
    def of(cls, one: Feature) -> Self:
        options = json.loads(stored_options(one) or "{}")
        return cls(one.key, one.kind, one.ttl_micros, one.value_type, one.retired, options)

    def feature(self) -> Feature:
        columns = self.key, self.ttl_micros, self.value_type, self.retired, self.kind
        return stored_feature(*columns, json.dumps(self.options))


class Header(msgspec.Struct):
    """Notes that are not here describe one store's own jobs and rows, and so stay behind."""

    store: str  # This names the store for people, with no password.
    read_at: int
    store_format: int
    may_hold_base64: bool
    features: list[Definition]
    retired_at: dict[str, int]
    routes: dict[str, str]
    schemas: list[TopicSchema]
    offsets: list[Note]
    history_notes: list[Note] = []  # An older dump has none.

    def definitions(self) -> Definitions:
        return Definitions(one.feature() for one in self.features)

    def meanings(self) -> list[Definition]:
        """Return the features without their descriptions, which have no bearing on any row."""
        return [Definition.of(replace(one.feature(), description="")) for one in self.features]


async def read_header(store: Store) -> Header:
    """Raise if the store has no features, as a mistyped URL's has none."""
    await probe_reads(store, await store.get_definitions())
    read_at, offsets = SYSTEM_CLOCK.now(), await read_offsets(store)
    features = Definitions(await store.get_definitions()).by_key.values()
    return Header(
        await store.describe(),
        read_at,
        await store.format_version(),
        await Spellings(store).may_hold_base64(),
        [Definition.of(one) for one in features],
        {one.key: await undo.retired_at(store, one.key) for one in features if one.retired},
        await store.get_notes(route_history.SECTION),
        await read_schemas(store),
        offsets,
        await read_notes(store),
    )


async def read_schemas(store: Store) -> list[TopicSchema]:
    return [schema async for page in scanning.pages(store, SCHEMAS) for schema in page.rows]


async def read_offsets(store: Store) -> list[Note]:
    """The applied offsets are read first, since a gap is recorded before they move past it."""
    applied = await _notes(store, _APPLIED_OFFSETS)
    others = [n for n in await _notes(store, _OFFSETS) if not n[0].startswith(_APPLIED_OFFSETS)]
    return applied + others


async def _notes(store: Store, prefix: str) -> list[Note]:
    pages = scanning.pages(store, NOTES)
    return sorted([n async for page in pages for n in page.rows if n.section.startswith(prefix)])
