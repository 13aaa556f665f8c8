"""What a query gives for each entity.

An answer may hold a million small items, and an object for each would take five times the memory.
So numbers are packed in arrays, and values stay in the JSON that they are stored as.
"""

from array import array
from collections.abc import Iterable
from typing import Annotated, Literal, Self

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

ErrorCode = Literal["deadline_exceeded", "unavailable", "store_error", "too_large"]
Truncated = Annotated[bool, Meta(description="The list has more in the time range than was used.")]
StoredArray = Annotated[Raw, Meta(extra_json_schema={"type": "array", "items": {}})]
StoredObject = Annotated[Raw, Meta(extra_json_schema={"type": "object"})]


class Integers(array):  # type: ignore[type-arg]
    """A list of 64-bit integers."""

    __slots__ = ()
    JSON_SCHEMA = {"type": "array", "items": {"type": "integer"}}

    @classmethod
    def of(cls, numbers: Iterable[int] = ()) -> Self:
        return cls("q", numbers)


class ListResponse(Struct):
    """Columns, newest first."""

    values: StoredArray
    timestamps: Annotated[Integers, Meta(description="Microseconds since 1970, UTC.")]
    truncated: Truncated
    details: StoredArray | UnsetType = UNSET
    features: Annotated[StoredArray, Meta(description="Each item's, in a merge.")] | UnsetType = (
        UNSET
    )
    entity_ids: (
        Annotated[StoredArray, Meta(description="Whose each is, with `via`.")] | UnsetType
    ) = UNSET


class CountResponse(Struct):
    """The counts, in the order of the values. If truncated, they are lower bounds."""

    counts: Integers
    truncated: Truncated


class AggregateResponse(Struct):
    """By window, each op's result. If truncated, they are of the newest items only."""

    windows: StoredObject
    truncated: Truncated
    groups: (
        Annotated[StoredObject, Meta(description="By window, the top groups, each with its `key`.")]
        | UnsetType
    ) = UNSET

    @property
    def size(self) -> int:
        return len(self.windows) + (0 if self.groups is UNSET else len(self.groups))


class ScalarResponse(Struct):
    """The value, which is null if the entity has none."""

    value: Raw

    @property
    def size(self) -> int:
        return len(self.value)


class ErrorResponse(Struct):
    """This entity's read failed, missed the deadline, or did not fit in the answer."""

    error: ErrorCode


Response = ListResponse | CountResponse | AggregateResponse | ScalarResponse | ErrorResponse
Responses = dict[str, list[Response]]  # Each query's are in the order of its entity ids.

_encode = msgspec.json.Encoder(enc_hook=Integers.tolist).encode


def encode_responses(responses: Responses) -> bytes:
    return _encode({"results": responses})
