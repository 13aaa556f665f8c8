"""What is asked of a store, and what comes back, apart from rows and definitions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, Self, TypeVar

from listory.core import keys
from listory.core.changes import Removal, Row
from listory.core.model import Entity

T = TypeVar("T")

LetterState = Literal["repaired", "dismissed"]


class Scope(NamedTuple):
    """What a marker covers within its entity. As stored, an empty part covers everything."""

    feature_name: str = ""
    value_hash: bytes = b""
    is_change: bool = False


ERASURE = Scope()
Scopes = Callable[[Entity], set[Scope]]


class Marker(NamedTuple):
    """The lasting record of a removal. It holds a hash of the value, and not the value.

    A request and a change that are otherwise alike make one marker, which is a request's.
    """

    entity: str
    entity_id: str
    removed_at: int
    feature_name: str
    value_hash: bytes
    is_change: bool = False

    @classmethod
    def of(cls, removal: Removal) -> Self:
        value_hash = b"" if removal.value is None else keys.value_hash(removal.value)
        name = removal.feature_name or ""
        return cls(
            removal.entity, removal.entity_id, removal.at, name, value_hash, removal.is_change
        )

    @classmethod
    def stored(
        cls,
        entity: str,
        entity_id: str,
        removed_at: int,
        feature_name: str,
        value_hash: bytes,
        is_request: object = None,
        is_change: object = None,
    ) -> Self:
        """Build one from its columns. Its flags are only ever set, and release 1 sets neither."""
        only_change = bool(is_change and not is_request)
        return cls(entity, entity_id, removed_at, feature_name, value_hash, only_change)

    @property
    def key(self) -> tuple[str, str, int, str, bytes]:
        """Its columns, less the flags."""
        return self.entity, self.entity_id, self.removed_at, self.feature_name, self.value_hash

    @property
    def owner(self) -> Entity:
        return self.entity, self.entity_id

    @property
    def scope(self) -> Scope:
        return Scope(self.feature_name, self.value_hash, self.is_change)


class Lookup(NamedTuple):
    """A search of one list for the keys of one value, timed at or before `at_most`.

    It takes in every identity of the value, but at `at_most` itself only those up to a hash.
    """

    feature_key: str
    entity_id: str
    value: str
    at_most: int
    is_common: bool = False  # The list is known to hold the value many times.
    identity_at_most: bytes = keys.LAST_IDENTITY

    @property
    def highest_key(self) -> bytes:
        return keys.item_key(self.at_most, self.value) + self.identity_at_most

    def below(self, found: list[bytes]) -> Self | None:
        """Return the search for the keys that are lower than these, if there can be any."""
        if not found:
            return None
        lowest = min(found)
        oldest, identity = keys.timestamp_of(lowest), keys.identity_of(lowest)
        if any(identity):  # A page may end among the items of one time.
            lower = (int.from_bytes(identity) - 1).to_bytes(len(identity))
            return self._replace(at_most=oldest, identity_at_most=lower)
        if not oldest:
            return None
        return self._replace(at_most=oldest - 1, identity_at_most=keys.LAST_IDENTITY)


class Count(NamedTuple):
    """How many rows a list has in some span, and the lowest of their keys."""

    rows: int
    oldest_key: bytes


class Clear(NamedTuple):
    """The deletion of all of a list, or of a scalar, up to a time."""

    feature_key: str
    entity_id: str
    removed_at: int


class Delete(NamedTuple):
    """The deletion of some rows of one list, none of them later than `removed_at`."""

    feature_key: str
    entity_id: str
    keys: list[bytes]
    removed_at: int
    is_whole_list: bool = False  # The removal covers every value, so a clear would do as well.

    def as_clear(self) -> Clear:
        return Clear(self.feature_key, self.entity_id, self.removed_at)


class Unswept(NamedTuple):
    """An erasure whose id may still be held by other entities' items."""

    entity: str
    entity_id: str
    erased_at: int
    listed_at: int  # A sweep that begins later than this takes the erasure off the list.

    @classmethod
    def before_all(cls) -> Self:
        return cls("", "", 0, 0)

    @property
    def key(self) -> tuple[str, str, int]:
        return self.entity, self.entity_id, self.erased_at


class StoredRow(NamedTuple):
    """A row of a list or a scalar, with whose it is."""

    feature_key: str
    entity_id: str
    row: Row


class ClosedLetter(NamedTuple):
    topic: str
    letter_id: str
    state: LetterState


class TopicSchema(NamedTuple):
    topic: str
    fingerprint: bytes
    text: str


class Note(NamedTuple):
    section: str
    name: str
    text: str


@dataclass(frozen=True)
class Table(Generic[T]):
    """A table that can be scanned, whose rows are of the type T."""

    name: str


ITEMS = Table[StoredRow]("list_items")
SCALARS = Table[StoredRow]("scalar_values")
MARKERS = Table[Marker]("removal_markers")
CLOSED_LETTERS = Table[ClosedLetter]("closed_letters")
SCHEMAS = Table[TopicSchema]("topic_schemas")
NOTES = Table[Note]("notes")


class Segment(NamedTuple):
    """One of `total` parts of a table, numbered from 0. Together they hold each row once."""

    number: int
    total: int


WHOLE = Segment(0, 1)


class ScanPage(NamedTuple, Generic[T]):
    """Some of a segment's rows. Even a page with none may have more after it."""

    rows: list[T]
    cursor: str | None  # Any process can go on from this. It is None at the segment's end.
