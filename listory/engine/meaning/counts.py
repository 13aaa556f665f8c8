"""A count query: how often each of some values is in a list."""

from listory.api.queries import CountRequest
from listory.api.responses import CountResponse, Integers
from listory.core.changes import Row
from listory.core.model import Feature
from listory.core.uuids import VALUE_LENGTHS, usual_value
from listory.core.values import stored_value
from listory.engine.meaning.folds import Fold
from listory.engine.meaning.selection import Selection

_BYTES_A_COUNT = 40  # A count takes this much in a dict.


class CountFold(Fold[CountResponse]):
    """Counts values that came from `counted_forms`."""

    def __init__(self, request: CountRequest, selection: Selection, values: list[str]) -> None:
        super().__init__(selection, request.max_scanned)
        self._values = values
        self._counts = dict.fromkeys(values, 0)

    @property
    def memory(self) -> int:
        return _BYTES_A_COUNT * len(self._values)

    def result(self) -> CountResponse:
        counts = self._counts
        return CountResponse(Integers.of([counts[one] for one in self._values]), self.is_truncated)

    def _take(self, rows: list[Row]) -> None:
        counts, lengths = self._counts, VALUE_LENGTHS
        for row in rows:
            value = row.value
            if value in counts:
                counts[value] += 1
            elif len(value) in lengths and (usual := usual_value(value)) in counts:
                counts[usual] += 1


def counted_forms(values: list[object], feature: Feature) -> list[str]:
    """Return the values as they are stored, with each UUID in its usual spelling."""
    stored = [stored_value(value, feature.value_type) for value in values]
    return [usual_value(one) if len(one) in VALUE_LENGTHS else one for one in stored]
