"""What the privacy operations need of history, which is a layer above them and may be off."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from listory.engine.privacy.appearances import Scanner
from listory.engine.privacy.ids import IdSet
from listory.engine.privacy.results import Remainder, Verification

Entries = AsyncIterator[dict[str, Any]]


class HistorySearch(Protocol):
    """Its calls raise if any part of history cannot be read."""

    async def verify(self, result: Verification, ids: IdSet) -> None:
        """Add what holds the ids, in any file on the disk."""

    def own_rows(self, entity: str, ids: IdSet, scanner: Scanner) -> Entries:
        """Yield the entity's adds and removals."""

    def appearances(self, entity: str, ids: IdSet) -> Entries:
        """Yield the places of others' rows that hold the ids."""


@dataclass(frozen=True)
class History:
    """What is known of history. An erasure needs no search, and so does not load the extra."""

    remains: tuple[Remainder, ...] = ()  # An erasure leaves these.
    not_searched: tuple[Remainder, ...] = ()
    search: Callable[[], HistorySearch | None] = lambda: None


KEPT = Remainder(
    "history",
    "History's files keep any rows that hold the id, which training sets leave out",
    "until listory history compact has run",
)
UNSEEN = Remainder(
    "history",
    "History, if it is on, is not seen from a store's URL, and may hold the id",
    KEPT.until,
)
VERSIONS = Remainder(
    "backups",
    "History's backups, and its bucket if that has versioning, keep deleted files",
    "until you delete them",
)

OFF = History()
UNKNOWN = History((UNSEEN,), (UNSEEN,))
