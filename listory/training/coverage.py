"""Warnings of labels that history does not cover, and of rows that were dropped."""

import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from listory.client.tables.columns import CheckedQuery
from listory.core import keys
from listory.core.errors import TrainingWarning
from listory.core.text import safe_repr
from listory.core.times import END_OF_TIME, to_text
from listory.engine.meaning.selection import Selection
from listory.history.requests import mistaken_text


@dataclass(frozen=True)
class Coverage:
    """The times that history can answer for."""

    first_times: Mapping[str, int | None]  # Each queried feature has its earliest add, if any.
    newest: int | None
    seeded_at: int | None
    oldest: int
    mistaken: Collection[str] = ()  # The store has some of these scopes' changes as requests.

    def gaps(
        self, queries: Mapping[str, CheckedQuery], earliest: int, latest: int
    ) -> Iterator[str]:
        """Yield a sentence for each way in which labels between these times may be wrong."""
        start = f"the labels start at {_text(earliest)}"
        for key, first in self.first_times.items():
            if first is None:
                yield f"history has no rows of {key}, so it is empty for every label"
            elif earliest < first:
                yield f"{start}, but history's first row of {key} is from {_text(first)}"
        if short := [name for name, one in queries.items() if _reach(one, earliest) < self.oldest]:
            yield (
                f"history_retention keeps nothing before {_text(self.oldest)}, so some labels "
                f"may lack items in {', '.join(map(safe_repr, short))}"
            )
        if self.seeded_at is not None and earliest < self.seeded_at:
            yield (
                f"{start}, but history was seeded at {_text(self.seeded_at)}, and may lack what "
                "had expired, changed or been replaced by then"
            )
        if self.mistaken:
            yield mistaken_text(self.mistaken)
        if self.newest is not None and latest > self.newest:
            yield (
                f"the labels end at {_text(latest)}, but history's newest record is from "
                f"{_text(self.newest)}; if there were later events, the last labels lack them"
            )


def warn_of(sentences: Iterable[str]) -> None:
    """Each warning points at the caller's line, and not at ours."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("listory."):
        level, frame = level + 1, frame.f_back
    for sentence in sentences:
        warnings.warn(sentence, TrainingWarning, stacklevel=level)


def dropped_text(dropped: int) -> str:
    rows = "1 row was" if dropped == 1 else f"{dropped:,} rows were"
    return f"{rows} labelled for an erased entity, and dropped"


def _reach(query: CheckedQuery, at: int) -> int:
    """Return the earliest timestamp that the query can see, as of this time."""
    start = min(feature.oldest_live(at) for feature in query.features)
    if query.plan is None:
        return start
    start = max(start, keys.timestamp_of(Selection.of(query.plan.request, at).span.low))
    return min(start, query.plan.via.oldest_live(at)) if query.plan.via else start


def _text(micros: int) -> str:
    return to_text(min(micros, END_OF_TIME)).replace(".000000", "")
