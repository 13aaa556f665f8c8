"""Lists as padded NumPy arrays, for sequence models."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, Self, get_args

from listory.core.conditions import as_number
from listory.core.errors import ConfigError, InvalidInput
from listory.core.field_names import ITEM_FOR_EACH, check_field_name
from listory.core.text import safe_repr

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Order = Literal["oldest_first", "newest_first"]
Side = Literal["left", "right"]
Vocabulary = Mapping[Any, int] | Callable[[Any], int]

# In place of a detail's name, each of these stands for another column of a result.
COLUMNS = {"$value": "values", "$feature": "features", "$entity_id": "entity_ids"}
NEEDS = {"features": "a list of features", "entity_ids": "via", "details": "details=True"}


class _Triple(NamedTuple):
    ids: "NDArray[np.int64]"
    timestamps: "NDArray[np.int64]"  # These are microseconds since 1970, UTC.
    lengths: "NDArray[np.int64]"


class Arrays(_Triple):
    """Holds a row for each entity. Padding has `pad_id` and the timestamp 0.

    It is a named tuple of three. Beside those, `channels` has any further arrays, by name.
    """

    channels: "Mapping[str, NDArray[Any]]" = MappingProxyType({})

    def _replace(self, /, **changes: Any) -> Self:
        replaced = super()._replace(**changes)
        vars(replaced).update(vars(self))
        return replaced


@dataclass(frozen=True, kw_only=True)
class Channel:
    """How a detail becomes an array: as `float64`, or as `int64` ids through a `vocabulary`.

    `fill` goes in the padding, and wherever an item lacks the detail.
    """

    fill: float = 0
    vocabulary: Vocabulary | None = None
    unknown_id: int | None = None

    def __post_init__(self) -> None:
        _check_vocabulary(self.vocabulary)
        if not (_is_int64(self.fill) or (self.vocabulary is None and _is_float(self.fill))):
            kind = "a number" if self.vocabulary is None else "an integer, with a vocabulary"
            raise InvalidInput(f"a channel's fill is {kind}, not {safe_repr(self.fill)}")


Channels = Mapping[str, Channel] | Iterable[str]


class Items(Protocol):
    """What arrays are made from: a `ListResult`."""

    @property
    def values(self) -> list[Any]: ...

    @property
    def timestamps(self) -> list[int]: ...


@dataclass(frozen=True)
class Layout:
    """How lists are laid out in arrays: their length, order and padding, and each value's id."""

    length: int
    order: Order
    padding: Side
    pad_id: int
    vocabulary: Vocabulary | None
    unknown_id: int | None
    channels: Mapping[str, Channel] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_vocabulary(self.vocabulary)
        for name, kind in (("order", Order), ("padding", Side)):
            if getattr(self, name) not in get_args(kind):
                raise InvalidInput(f"{name} is {' or '.join(map(repr, get_args(kind)))}")

    @property
    def needs_details(self) -> bool:
        return any(name not in COLUMNS for name in self.channels)

    def arrays(self, results: Sequence[Items]) -> Arrays:
        """Lay out each result's newest `length` items."""
        try:
            import numpy as np
        except ImportError:
            raise ConfigError("arrays need an extra: pip install 'listory[arrays]'") from None

        def padded(rows: Iterable[Sequence[float]], fill: float, dtype: type) -> "NDArray[Any]":
            array: NDArray[Any] = np.full((len(results), self.length), fill, dtype)
            for at, row in enumerate(rows):
                start = self.length - len(row) if self.padding == "left" else 0
                array[at, start : start + len(row)] = row
            return array

        ids = (
            [
                value_id(value, self.vocabulary, self.unknown_id)
                for value in self._newest(one.values)
            ]
            for one in results
        )
        arrays = Arrays(
            padded(ids, self.pad_id, np.int64),
            padded((self._newest(one.timestamps) for one in results), 0, np.int64),
            np.array([min(len(one.values), self.length) for one in results], np.int64),
        )
        if self.channels:
            arrays.channels = {
                name: padded(
                    (self._channel_row(name, one) for one in results),
                    channel.fill,
                    np.float64 if channel.vocabulary is None else np.int64,
                )
                for name, channel in self.channels.items()
            }
        return arrays

    def _newest(self, column: list[Any]) -> list[Any]:
        return column[: self.length][:: -1 if self.order == "oldest_first" else 1]

    def _channel_row(self, name: str, result: Items) -> list[float]:
        member = COLUMNS.get(name, "details")
        try:
            if (column := getattr(result, member)) is None:
                raise InvalidInput(f"it needs a query with {NEEDS[member]}")
            cells = self._newest(column)
            if member == "details":
                cells = [details.get(name) if details else None for details in cells]
            return [channel_number(cell, self.channels[name]) for cell in cells]
        except InvalidInput as error:
            raise InvalidInput(f"channel {safe_repr(name)}: {error}", error.reason) from None


def named_channels(given: Channels | None) -> dict[str, Channel]:
    """A bare name stands for a channel of numbers."""
    if given is None:
        return {}
    if isinstance(given, Iterable) and not isinstance(given, str):
        pairs = list(given.items() if isinstance(given, Mapping) else _bare(given))
        if all(isinstance(name, str) and isinstance(one, Channel) for name, one in pairs):
            for name, _ in pairs:
                check_field_name(name, "channels", ITEM_FOR_EACH, COLUMNS)
            return dict(pairs)
    raise InvalidInput(
        'channels is a list of details, or a dict such as {"rating": listory.Channel(fill=-1)}'
    )


def _bare(names: Iterable[str]) -> list[tuple[str, Channel]]:
    return [(name, Channel()) for name in names]


def channel_number(cell: object, channel: Channel) -> float:
    if cell is None:
        return channel.fill
    if channel.vocabulary is not None:
        return value_id(cell, channel.vocabulary, channel.unknown_id)
    number = cell if isinstance(cell, bool) else as_number(cell)
    if number is None or abs(number) > sys.float_info.max:
        raise InvalidInput(f"{safe_repr(cell)} is not a float; give the channel a vocabulary")
    return float(number)


def value_id(value: Any, vocabulary: Vocabulary | None, unknown_id: int | None) -> int:
    found = value
    if callable(vocabulary):
        found = vocabulary(value)
    elif vocabulary is not None:
        found = None if isinstance(value, list | dict) else vocabulary.get(value)
    if found is None and (found := unknown_id) is None:
        raise InvalidInput(f"{safe_repr(value)} is not in the vocabulary; pass an unknown_id")
    if vocabulary is None and isinstance(found, str):
        raise InvalidInput(
            f"{safe_repr(found)} is text, and arrays hold integer ids; pass a vocabulary: a dict "
            "of values and their ids, or vocabulary=int for text of digits"
        )
    if not _is_int64(found):
        raise InvalidInput(f"{safe_repr(found)} is not a 64-bit integer; see `vocabulary`")
    return int(found)


def _is_int64(number: object) -> bool:
    return isinstance(number, int | Integral) and -(2**63) <= int(number) < 2**63


def _is_float(number: object) -> bool:
    return isinstance(number, Real) and not isinstance(number, Integral)


def _check_vocabulary(vocabulary: object) -> None:
    if not isinstance(vocabulary, Mapping | None) and not callable(vocabulary):
        raise InvalidInput("a vocabulary is a mapping, or a function, from values to ids")
