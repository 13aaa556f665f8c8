"""How the two sides' items differ for one id."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from listory.core.changes import Row
from listory.core.model import Feature
from listory.history.arrays import Ints
from pipeline.ops.skew.sides import NEWEST_ITEMS


@dataclass(frozen=True)
class Difference:
    """An item that one side lacks is kept as the hash of its key, which takes little memory."""

    same: int
    ties: int
    only_in_store: Ints
    only_in_history: Ints

    @classmethod
    def of(
        cls,
        feature: Feature,
        served: list[Row],
        recorded: list[Row],
        since: int,
        may_be_lost: Callable[[Row], bool],
    ) -> Self:
        """A long list is compared only as far back as both sides' newest items reach."""
        ends = [rows[-1].key for rows in (served, recorded) if len(rows) == NEWEST_ITEMS]
        low = max(ends, default=b"")
        stored, kept = (
            {_name(feature, row): row for row in rows if row.timestamp >= since and row.key >= low}
            for rows in (served, recorded)
        )
        shared = stored.keys() & kept.keys()
        same = sum(stored[name] == kept[name] for name in shared)
        lost = {name for name in kept.keys() - shared if may_be_lost(kept[name])}
        return cls(
            same,
            len(shared) - same + len(lost),
            _hashes(stored.keys() - shared),
            _hashes(kept.keys() - shared - lost),
        )

    @property
    def differs(self) -> bool:
        return bool(len(self.only_in_store) or len(self.only_in_history))

    @property
    def is_empty(self) -> bool:
        return not (self.same or self.ties or self.differs)

    def lasting_since(self, earlier: Self) -> Self:
        """Leave out what did not differ earlier too, since its events may still be on their way."""
        return replace(
            self,
            only_in_store=np.intersect1d(self.only_in_store, earlier.only_in_store),
            only_in_history=np.intersect1d(self.only_in_history, earlier.only_in_history),
        )


def _name(feature: Feature, row: Row) -> bytes | int:
    """Either of two duplicates may win, as may either of a scalar's two values of one time."""
    return row.timestamp if feature.kind == "scalar" else row.key


def _hashes(names: Iterable[bytes | int]) -> Ints:
    return np.fromiter(map(hash, names), np.int64)
