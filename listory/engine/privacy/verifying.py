"""Proof of erasure: one reading of every table, for all that holds some ids."""

from listory.core.definitions import Definitions
from listory.core.uuids import former_spelling
from listory.engine.privacy.appearances import Appearances, Scanner
from listory.engine.privacy.ids import IdSet, usual_spelling
from listory.engine.privacy.results import EXAMPLE_IDS, Holding, Place, Verification
from listory.engine.unswept import UnsweptList
from listory.stores.records import ERASURE, ITEMS, MARKERS, NOTES, SCALARS, StoredRow

ERASE = "erase the id as it is spelt here, for ever if its events keep coming"
ERASE_AND_SWEEP = "no erasure covers these, so erase the id, and then run listory sweep"
SWEEP = "run listory sweep"
SWEEP_COVERED = f"{SWEEP}; if it has nothing to do, erase the id again first"
FINISH = "finish the load, copy or seed that was cut off, or else run listory sweep"
DECLARE = "if these are its ids, declare value_entity or detail_entities, and sweep"
_NEVER = -1


class Verifier:
    """Adds to a verification what holds one batch of ids. It changes nothing in the store."""

    def __init__(self, result: Verification, definitions: Definitions, ids: IdSet) -> None:
        self._result = result
        self._entity = result.entity
        self._ids = ids
        self._appearances = Appearances(definitions, result.entity, ids)
        self._erased_at: dict[str, int] = {}

    async def run(self, scanner: Scanner, unswept: UnsweptList) -> None:
        await self._check_markers(scanner)
        for table in (ITEMS, SCALARS):
            async for rows in scanner.pages(table):
                for row in rows:
                    self._check_row(row)
        if await unswept.counters():
            async for erasure in unswept.erasures():
                if erasure.entity == self._entity and erasure.entity_id in self._ids:
                    self._hold("unswept_list", self._entity, SWEEP, erasure.entity_id)
        async for notes in scanner.pages(NOTES):
            for note in notes:
                for entity_id in self._appearances.in_note(note.text):
                    self._hold("notes", note.section, FINISH, entity_id)

    async def _check_markers(self, scanner: Scanner) -> None:
        result, erased_at = self._result, self._erased_at
        async for markers in scanner.pages(MARKERS):
            for marker in markers:
                if marker.entity == self._entity and (id_ := marker.entity_id) in self._ids:
                    result.markers += 1
                    if marker.scope == ERASURE:
                        erased_at[id_] = max(marker.removed_at, erased_at.get(id_, _NEVER))
                elif self._appearances.is_in_marker(marker):
                    result.value_markers += 1
        erased = set(map(usual_spelling, erased_at))
        result.ids += len(self._ids.given)
        result.ids_erased += len(erased)
        rest = [given for usual, given in self._ids.given.items() if usual not in erased]
        result.never_erased = [*result.never_erased, *rest][:EXAMPLE_IDS]

    def _check_row(self, stored: StoredRow) -> None:
        key, owner, row = stored
        # The key tells the owner's type, even of a feature that is newer than the definitions.
        if owner in self._ids and key.partition(".")[0] == self._entity:
            self._hold("own_items", key, ERASE, owner)
            return
        for entity_id in set(self._appearances.declared(key, row)):
            advice = SWEEP_COVERED if self._covers(entity_id, row.timestamp) else ERASE_AND_SWEEP
            self._hold("others_items", key, advice, entity_id)
        for entity_id in set(self._appearances.undeclared(key, row)):
            holding(self._result.undeclared, "others_items", key, DECLARE).add(entity_id)

    def _covers(self, entity_id: str, timestamp: int) -> bool:
        spellings = filter(None, (entity_id, former_spelling(entity_id)))
        return any(timestamp <= self._erased_at.get(spelt, _NEVER) for spelt in spellings)

    def _hold(self, place: Place, name: str, advice: str, entity_id: str) -> None:
        holding(self._result.held, place, name, advice).add(entity_id)


def holding(found: list[Holding], place: Place, name: str, advice: str) -> Holding:
    """Return the list's entry for this place and advice, which is added if it has none."""
    for one in found:
        if (one.place, one.name, one.advice) == (place, name, advice):
            return one
    found.append(Holding(place, name, advice))
    return found[-1]
