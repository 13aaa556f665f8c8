"""How far a load or a copy has got, kept in the destination's notes.

Each process keeps the source's offsets here before it reads a row, and then looks at whose are
kept. Those that every share saw were read before all the rows, whatever the machines' clocks say.
"""

import base64
import hashlib
import zlib
from contextlib import suppress
from uuid import uuid4

import msgspec

from listory.stores.base import MetadataStore
from listory.stores.records import Note, Segment
from pipeline.ops.blocking_store import THROUGH_A_RESTART as RETRY
from pipeline.ops.moving.source import Source

SECTION = "moving"


class Position(msgspec.Struct):
    """How far one share has got."""

    definitions: str  # This is a digest of the source's, since a new feature needs a new start.
    began_at: int
    offsets_seen: list[str]  # These name the offsets that were kept before it read any row.
    stage: str
    cursors: dict[int, str | None] = {}  # A segment of this stage has None once it is done.
    refused: int = 0


class Progress:
    """The notes of the moves from one source."""

    def __init__(self, store: MetadataStore, source: Source, share: Segment) -> None:
        self._store = store
        self._header = source.header
        self._source = _digest(source.name)
        self._definitions = _digest(source.header.meanings())
        self._offsets_section = f"{SECTION}/{self._source}"
        self._names = [f"{self._source} {n + 1}/{share.total}" for n in range(share.total)]
        self._own_name = self._names[share.number]

    async def stages(self) -> set[str]:
        """Name the stages that unfinished moves are in, from any source."""
        return {position.stage for position in (await self._positions()).values()}

    async def shares(self) -> list[Position | None]:
        """Return each share's position, if it has one that still counts."""
        saved = await self._positions()
        found = [saved.get(name) for name in self._names]
        return [one if one and one.definitions == self._definitions else None for one in found]

    async def begin(self, stage: str) -> Position:
        packed = base64.b64encode(zlib.compress(msgspec.json.encode(self._header.offsets)))
        name = f"{self._header.read_at} {uuid4().hex}"
        await RETRY(self._store.put_note, self._offsets_section, name, packed.decode())
        seen = await RETRY(self._store.get_notes, self._offsets_section)
        return Position(self._definitions, self._header.read_at, list(seen), stage)

    async def save(self, position: Position) -> None:
        text = msgspec.json.encode(position).decode()
        await RETRY(self._store.put_note, SECTION, self._own_name, text)

    async def offsets_before(self, shares: list[Position]) -> list[Note] | None:
        """Return the latest offsets that were read before every share's rows."""
        kept = await RETRY(self._store.get_notes, self._offsets_section)
        names = set(kept).intersection(*(share.offsets_seen for share in shares))
        if not names:
            return None
        text = zlib.decompress(base64.b64decode(kept[max(names)]))
        return msgspec.json.decode(text, type=list[Note])

    async def forget(self) -> None:
        """A cursor holds an id, so none is left behind, even by a move with other shares."""
        for name in await RETRY(self._store.get_notes, SECTION):
            if name.startswith(self._source):
                await RETRY(self._store.delete_note, SECTION, name)
        for name in await RETRY(self._store.get_notes, self._offsets_section):
            await RETRY(self._store.delete_note, self._offsets_section, name)

    async def _positions(self) -> dict[str, Position]:
        found = {}
        for name, text in (await RETRY(self._store.get_notes, SECTION)).items():
            with suppress(msgspec.DecodeError):  # Its move will start again.
                found[name] = msgspec.json.decode(text, type=Position)
        return found


def _digest(content: object) -> str:
    return hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:16]
