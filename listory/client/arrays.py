"""Lists as padded NumPy arrays, for sequence models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from listory.client.results import ListResult
from listory.core.errors import ConfigError, InvalidInput
from listory.core.text import safe_repr

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Order = Literal["oldest_first", "newest_first"]
Side = Literal["left", "right"]
Vocabulary = Mapping[Any, int] | Callable[[Any], int]


class Arrays(NamedTuple):
    """Holds a row for each entity. Padding has `pad_id` and the timestamp 0."""

    ids: "NDArray[np.int64]"
    timestamps: "NDArray[np.int64]"  # These are microseconds since 1970, UTC.
    lengths: "NDArray[np.int64]"


@dataclass(frozen=True)
class Layout:
    """How lists are laid out in arrays: their length, order and padding, and each value's id."""

    length: int
    order: Order
    padding: Side
    pad_id: int
    vocabulary: Vocabulary | None
    unknown_id: int | None

    def __post_init__(self) -> None:
        if not isinstance(self.vocabulary, Mapping | None) and not callable(self.vocabulary):
            raise InvalidInput("a vocabulary is a mapping, or a function, from values to ids")
        for name, kind in (("order", Order), ("padding", Side)):
            if getattr(self, name) not in get_args(kind):
                raise InvalidInput(f"{name} is {' or '.join(map(repr, get_args(kind)))}")

    def arrays(self, results: Sequence[ListResult]) -> Arrays:
        try:
            import numpy as np
        except ImportError:
            raise ConfigError("arrays need an extra: pip install 'listory[arrays]'") from None
        ids = np.full((len(results), self.length), self.pad_id, np.int64)
        timestamps = np.zeros_like(ids)
        step = -1 if self.order == "oldest_first" else 1
        for row, result in enumerate(results):
            size = len(result.values)
            place = slice(self.length - size, None) if self.padding == "left" else slice(size)
            ids[row, place] = [self._id(value) for value in result.values[::step]]
            timestamps[row, place] = result.timestamps[::step]
        return Arrays(ids, timestamps, np.array([len(r.values) for r in results], np.int64))

    def _id(self, value: Any) -> int:
        found = value
        if callable(self.vocabulary):
            found = self.vocabulary(value)
        elif self.vocabulary is not None:
            found = None if isinstance(value, list | dict) else self.vocabulary.get(value)
        if found is None and (found := self.unknown_id) is None:
            raise InvalidInput(f"{safe_repr(value)} is not in the vocabulary; pass an unknown_id")
        if not isinstance(found, int | Integral) or not -(2**63) <= int(found) < 2**63:
            raise InvalidInput(f"{safe_repr(found)} is not a 64-bit integer; see `vocabulary`")
        return int(found)
