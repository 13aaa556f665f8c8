"""A query on lists, checked against the features that it names and fixed at one time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from listory.api.queries import CountRequest, ScanRequest
from listory.core.errors import InvalidInput
from listory.core.model import Feature
from listory.engine.meaning.merging import Source
from listory.engine.meaning.selection import Selection


def feature_keys(request: ScanRequest) -> list[str]:
    given = request.feature
    return [given] if isinstance(given, str) else list(dict.fromkeys(given))


@dataclass(frozen=True)
class Plan:
    """Which lists a query reads, and which of their rows."""

    request: ScanRequest
    features: Sequence[Feature]
    via: Feature | None
    now: int
    selection: Selection

    @classmethod
    def of(
        cls, request: ScanRequest, features: Sequence[Feature], via: Feature | None, now: int
    ) -> Self:
        """Raise `InvalidInput` if the request makes no sense for these features."""
        first = features[0]
        for other in features[1:]:
            if other.entity != first.entity:
                raise InvalidInput(
                    f"feature: {first.key} and {other.key} cannot be merged, as they are of "
                    "different entity types"
                )
            if isinstance(request, CountRequest) and other.value_type != first.value_type:
                raise InvalidInput(
                    f"feature: {first.key} and {other.key} cannot be counted together, as they "
                    "differ in value_type"
                )
        if via and via.value_entity not in (None, first.entity):
            raise InvalidInput(
                f"via: {via.key} holds ids of {via.value_entity}, but {first.key} is a feature "
                f"of {first.entity}"
            )
        return cls(request, features, via, now, Selection.of(request, now))

    @property
    def is_merge(self) -> bool:
        return self.via is not None or isinstance(self.request.feature, list)

    def sources(self, entity_ids: Iterable[str]) -> list[Source]:
        return [Source(feature, one) for one in entity_ids for feature in self.features]
