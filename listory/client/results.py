"""What queries give, as a Python caller sees it."""

from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from listory.api.pages import checked_limit
from listory.client.arrays import Arrays, Channels, Layout, Order, Side, Vocabulary, named_channels
from listory.core.errors import InvalidInput, ListoryError, StoreError, Unavailable
from listory.core.text import safe_repr

T = TypeVar("T")

# Trying again cannot cure these failures. Any other is `Unavailable`.
LASTING_FAILURES: dict[str, type[ListoryError]] = {
    "store_error": StoreError,
    "too_large": InvalidInput,
}


@dataclass(frozen=True, slots=True)
class ListResult:
    """One list's items as columns, newest first. If `truncated`, the time range holds more."""

    values: list[Any]
    timestamps: list[int]  # These are microseconds since 1970, UTC.
    truncated: bool
    details: list[dict[str, Any] | None] | None = None
    features: list[str] | None = None  # In a merge, these say which feature each item is from.
    entity_ids: list[str] | None = None  # With `via`, these say whose list each item is from.

    def __setstate__(self, state: list[Any]) -> None:
        """An older pickle lacks the later fields."""
        ListResult.__init__(self, *state)


@dataclass(frozen=True, slots=True)
class CountResult:
    """The query's values, and a count for each. If `truncated`, they are lower bounds."""

    values: list[Any]
    counts: list[int]
    truncated: bool

    def unseen(self, cap: int = 1) -> list[Any]:
        """The values counted fewer than `cap` times."""
        unseen = [v for v, count in zip(self.values, self.counts, strict=True) if count < cap]
        if unseen and self.truncated:
            raise InvalidInput(
                "the list is longer than max_scanned, so a candidate may have been seen further "
                "back; narrow `since` or raise max_scanned",
                "over_limit",
            )
        return unseen


@dataclass(frozen=True, slots=True)
class AggregateResult:
    """By window, each op's result. If `truncated`, they are of the newest items only."""

    windows: dict[str, dict[str, Any]]
    truncated: bool
    groups: dict[str, list[dict[str, Any]]] | None = None  # Each has its `key`, and the ops.


@dataclass(frozen=True, slots=True)
class ScalarResult:
    """One entity's value."""

    value: Any  # It is None if the entity has none.


@dataclass(frozen=True, slots=True)
class Failure:
    """Takes the place of one entity's result, when its read failed or was left out.

    Its `error` is `deadline_exceeded`, `unavailable`, `store_error` or `too_large`.
    """

    error: str


Result = ListResult | CountResult | AggregateResult | ScalarResult | Failure


class Results(dict[str, list[Result]]):
    """By name, each query's results in the order of its entity ids, failures included.

    The methods give one query's results, typed, and raise if any of them is a `Failure`.
    """

    def lists(self, name: str) -> list[ListResult]:
        return self._whole(name, ListResult)

    def arrays(
        self,
        name: str,
        length: int,
        *,
        order: Order = "oldest_first",
        padding: Side = "left",
        pad_id: int = 0,
        vocabulary: Vocabulary | None = None,
        unknown_id: int | None = None,
        channels: Channels | None = None,
    ) -> Arrays:
        """The newest `length` items of each list, laid out as by `get_arrays`."""
        length = checked_limit(length, "length")
        named = named_channels(channels)
        layout = Layout(length, order, padding, pad_id, vocabulary, unknown_id, named)
        return layout.arrays(self.lists(name))

    def counts(self, name: str) -> list[CountResult]:
        return self._whole(name, CountResult)

    def aggregates(self, name: str) -> list[AggregateResult]:
        return self._whole(name, AggregateResult)

    def scalars(self, name: str) -> list[Any]:
        """The values themselves."""
        return [result.value for result in self._whole(name, ScalarResult)]

    def _whole(self, name: str, kind: type[T]) -> list[T]:
        return [one if isinstance(one, kind) else _refuse(name, self[name]) for one in self[name]]


def _refuse(name: str, results: list[Result]) -> NoReturn:
    failures = {place: one.error for place, one in enumerate(results) if isinstance(one, Failure)}
    if not failures:
        raise InvalidInput(f"the query {safe_repr(name)} is of another kind")
    # A lasting failure comes first, or a caller would repeat a query that cannot succeed.
    place = min(failures, key=lambda place: failures[place] not in LASTING_FAILURES)
    raise LASTING_FAILURES.get(failures[place], Unavailable)(
        f"part of the query {safe_repr(name)} has no result ({failures[place]}), "
        f"at entity_ids[{place}]"
    )
