"""Reading more than one request may hold: in several, a few at a time, until all is answered."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import add, le
from typing import NamedTuple, Self

import msgspec

from listory.api.queries import ListRequest, Request, lists_an_entity
from listory.client.backend import Backend
from listory.client.queries import CountQuery, Query, to_request
from listory.client.results import LASTING_FAILURES, CountResult, Failure, Result, Results
from listory.core import limits
from listory.core.definitions import Definitions
from listory.core.errors import Unavailable
from listory.core.text import safe_repr
from listory.core.values import parse_all
from listory.runtime.concurrency import run_bounded
from listory.runtime.retry import Retry

CONCURRENT_REQUESTS = 3
# A ranker's call goes whole. The requests of a larger one are smaller, so that each is in time.
WHOLE_READS, WHOLE_ITEMS = 10_000, 500_000
PART_READS, PART_ITEMS = 1000, 50_000
_SPARE_BYTES = 64  # This is room for a query's punctuation, and for the number of its part.


class _Load(NamedTuple):
    """What a request asks for, or may."""

    queries: int = 0
    reads: int = 0
    items: int = 0
    counts: int = 0
    size: int = 0

    def plus(self, other: Self) -> "_Load":
        return _Load(*map(add, self, other))

    def fits(self, room: Self) -> bool:
        return all(map(le, self, room))


def _room(reads: int, items: int) -> _Load:
    size = limits.QUERY_BYTES - _SPARE_BYTES
    return _Load(limits.QUERIES, reads, items, limits.QUERY_COUNTS, size)


@dataclass(eq=False)
class Reading:
    """One query, the entities that it is wanted for, and their results. Ids are in stored form."""

    name: str
    query: Query  # It has no entity ids or values of its own.
    request: Request
    text: str  # Queries that have the same text give the same answers.
    # For a count, each entity has the values that it is asked about, in stored form.
    wanted: dict[str, set[str]] = field(default_factory=dict)
    results: dict[str, Result] = field(default_factory=dict)
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    truncated: set[str] = field(default_factory=set)  # These entities' counts are lower bounds.

    @classmethod
    def of(cls, name: str, query: Query, deadline_ms: float) -> Self:
        """Check the query, apart from its entity ids and values."""
        bare = _asking(query, [], [])
        request = to_request({name: bare}, deadline_ms).queries[name]
        return cls(name, bare, request, json.dumps(msgspec.to_builtins(request), sort_keys=True))


class _Part(NamedTuple):
    """One query of one request."""

    reading: Reading
    entity_ids: list[str]
    values: list[str]
    lists: int  # Each entity may cost this many reads.

    def load(self) -> _Load:
        request, entities = self.reading.request, len(self.entity_ids)
        items = entities * int(request.limit) if isinstance(request, ListRequest) else 0
        size = len(json.dumps([self.reading.name, self.entity_ids, self.values]))
        size += len(self.reading.text) + _SPARE_BYTES
        return _Load(1, entities * self.lists, items, entities * len(self.values), size)

    def pieces(self, room: _Load) -> Iterator[tuple["_Part", _Load]]:
        """Halve it until each piece fits. Values go last, since each half reads the list again."""
        ids, values = self.entity_ids, self.values
        if len(ids) <= limits.QUERY_ENTITIES and len(values) <= limits.QUERY_VALUES:
            load = self.load()
            if load.fits(room) or (len(ids) == 1 and len(values) <= 1):
                yield self, load
                return
        if len(ids) > 1:
            halves = [self._replace(entity_ids=half) for half in _halves(ids)]
        else:
            halves = [self._replace(values=half) for half in _halves(values)]
        for half in halves:
            yield from half.pieces(room)

    def record(self, results: Sequence[Result]) -> dict[str, str]:
        """Keep the results. Return the errors of the entities that have none."""
        reading, errors = self.reading, {}
        for entity_id, result in zip(self.entity_ids, results, strict=True):
            if isinstance(result, Failure):
                errors[entity_id] = result.error
            elif isinstance(result, CountResult):
                counts = zip(self.values, result.counts, strict=True)
                reading.counts.setdefault(entity_id, {}).update(counts)
                if result.truncated:
                    reading.truncated.add(entity_id)
            else:
                reading.results[entity_id] = result
        return errors


class BatchReader:
    """Serves one call. Only the reads that failed are tried again, and none under a deadline.

    Each request is answered as of its own time. Sending the client's time as `until` would hide
    the newest items if its clock were slow, and no cached result would ever be used again.
    """

    def __init__(
        self, backend: Backend, retry: Retry, timeout_ms: float, deadline_ms: float | None = None
    ) -> None:
        self._backend = backend
        self._retry = retry if deadline_ms is None else Retry(attempts=1)
        self._timeout_ms = timeout_ms
        self._ends_at = None if deadline_ms is None else time.monotonic() + deadline_ms / 1000

    async def read(self, readings: Iterable[Reading], known: Definitions) -> None:
        """Give each reading all of its results, or raise."""
        parts = [part for reading in readings for part in _parts(reading, known)]
        requests = _packed(parts, _room(WHOLE_READS, WHOLE_ITEMS))
        if len(requests) > 1:
            requests = _packed(parts, _room(PART_READS, PART_ITEMS))
        await run_bounded(self._complete, requests, CONCURRENT_REQUESTS)

    async def _complete(self, request: list[_Part]) -> None:
        requests = [request]
        while requests:
            left = requests.pop()
            answered = await self._retry(self._attempt, left)
            # What an answer had no room for goes in requests of the size that did fit.
            requests += _packed(left, _room(min(answered, PART_READS), PART_ITEMS))

    async def _attempt(self, parts: list[_Part]) -> int:
        """Leave in `parts` what has no result yet. Return how many reads were answered."""
        named = _named(parts)
        results = await self._query(named)
        answered, failures = 0, []
        parts.clear()
        for name, part in named.items():
            errors = part.record(results[name])
            answered += (len(part.entity_ids) - len(errors)) * part.lists
            failures += [(error, part.reading.name, one) for one, error in errors.items()]
            if errors:
                parts.append(part._replace(entity_ids=list(errors)))
        # A result that does not fit in an otherwise empty answer never will.
        if failures := [one for one in failures if one[0] != "too_large" or not answered]:
            error, name, entity_id = min(failures, key=lambda one: one[0] not in LASTING_FAILURES)
            raise LASTING_FAILURES.get(error, Unavailable)(
                f"part of the query {safe_repr(name)} has no result ({error}), "
                f"for the id {safe_repr(entity_id)}"
            )
        return answered

    async def _query(self, parts: dict[str, _Part]) -> Results:
        queries = {
            name: _asking(part.reading.query, part.entity_ids, parse_all(part.values))
            for name, part in parts.items()
        }
        left_ms = self._timeout_ms
        if (
            self._ends_at is not None
            and (left_ms := (self._ends_at - time.monotonic()) * 1000) <= 0
        ):
            late = Failure("deadline_exceeded")
            return Results({name: [late] * len(part.entity_ids) for name, part in parts.items()})
        try:
            return await self._backend.query(queries, left_ms)
        except Unavailable as error:
            names = dict.fromkeys(safe_repr(part.reading.name) for part in parts.values())
            raise Unavailable(f"no result for {', '.join(names)}: {error}") from None


def _parts(reading: Reading, known: Definitions) -> list[_Part]:
    """A count asks all of its entities about all of its values, so only like ones share a query."""
    alike: dict[frozenset[str], list[str]] = {}
    for entity_id, values in reading.wanted.items():
        alike.setdefault(frozenset(values), []).append(entity_id)
    via = known.by_key.get(getattr(reading.request, "via", None) or "")
    lists = lists_an_entity(reading.request, via)
    return [_Part(reading, ids, sorted(values), lists) for values, ids in alike.items()]


def _packed(parts: Iterable[_Part], room: _Load) -> list[list[_Part]]:
    requests: list[list[_Part]] = []
    used = _Load()
    for part in parts:
        for piece, load in part.pieces(room):
            used = used.plus(load)
            if not (requests and used.fits(room)):
                requests.append([])
                used = load
            requests[-1].append(piece)
    return requests


def _named(parts: Iterable[_Part]) -> dict[str, _Part]:
    """A server's messages quote these names, so each begins with the caller's own."""
    named: dict[str, _Part] = {}
    numbers: Counter[str] = Counter()
    for part in parts:
        name = own = part.reading.name
        while name in named:
            numbers[own] += 1
            name = f"{own}, part {numbers[own] + 1}"
        named[name] = part
    return named


def _asking(query: Query, entity_ids: list[str], values: list[object]) -> Query:
    if isinstance(query, CountQuery):
        return replace(query, entity_ids=entity_ids, values=values)
    return replace(query, entity_ids=entity_ids)


def _halves(things: list[str]) -> tuple[list[str], list[str]]:
    middle = len(things) // 2
    return things[:middle], things[middle:]
