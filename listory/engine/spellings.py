"""The ways in which one UUID is spelt, as an id or a value.

Text is stored as it was given, and an Avro UUID in lower case. Reads take in that form as well as
the caller's, and removals take in upper case too. Release 1 stored a UUID of the type `fixed` as
base64, so both take in that form as well, until the store is known to hold none.
"""

import math
from contextlib import suppress

from msgspec import structs

from listory.core.changes import Removal
from listory.core.errors import Unavailable
from listory.core.uuids import as_uuid, former_spelling, in_base64
from listory.runtime.clock import SYSTEM_CLOCK, Clock
from listory.stores.base import MetadataStore

RECHECK_SECONDS = 60
_NOTE = "format", "base64_uuids"


class Spellings:
    """Says under which spellings one store may hold an id or a value."""

    def __init__(self, store: MetadataStore, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self._store = store
        self._may_hold_base64 = True
        self._recheck_at = -math.inf

    async def of_id(self, entity_id: str, *, upper_too: bool = False) -> list[str]:
        """The id itself, then the others under which its lists may be stored."""
        if not (uuid := as_uuid(entity_id)):
            return [entity_id]
        found = [entity_id, str(uuid)]
        if upper_too:
            found.append(str(uuid).upper())
        if await self.may_hold_base64():
            found.append(in_base64(uuid))
        return list(dict.fromkeys(found))

    async def of_value(self, value: str) -> list[str]:
        """Return every spelling that a removal of the value must look for, as canonical JSON."""
        if not value.startswith('"'):
            return [value]
        return [f'"{text}"' for text in await self.of_id(value[1:-1], upper_too=True)]

    async def of_removal(self, removal: Removal) -> list[Removal]:
        """Return the removal in every spelling of its id and its value."""
        ids = await self.of_id(removal.entity_id, upper_too=True)
        values = [None] if removal.value is None else await self.of_value(removal.value)
        return [
            structs.replace(removal, entity_id=entity_id, value=value)
            for entity_id in ids
            for value in values
        ]

    async def former(self, entity_id: str) -> str | None:
        """Return the spelling under which release 1 may have marked a removal of this id."""
        former = former_spelling(entity_id)
        return former if former and await self.may_hold_base64() else None

    async def may_hold_base64(self) -> bool:
        if self._may_hold_base64 and self._clock.monotonic() >= self._recheck_at:
            self._recheck_at = self._clock.monotonic() + RECHECK_SECONDS
            section, name = _NOTE
            with suppress(Unavailable):  # A yes is always safe, and reads need no quorum.
                self._may_hold_base64 = name not in await self._store.get_notes(section)
        return self._may_hold_base64

    async def rule_out_base64(self) -> None:
        await self._store.put_note(*_NOTE, "none")
