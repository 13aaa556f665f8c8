"""Running a request's queries concurrently, within bounds on memory and a deadline."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec import Raw

from listory.api.queries import (
    CountRequest,
    ListRequest,
    QueryRequest,
    Request,
    ScalarRequest,
    lists_an_entity,
)
from listory.api.responses import (
    ErrorCode,
    ErrorResponse,
    Response,
    Responses,
    ScalarResponse,
)
from listory.core import limits
from listory.core.changes import Row
from listory.core.errors import InvalidInput, StoreError, Unavailable, UnknownFeature
from listory.core.model import Feature
from listory.core.text import safe_repr
from listory.core.values import stored_id
from listory.engine.aggregator import TOO_LARGE, AggregateReader, Aggregator, Outcome
from listory.engine.catalog import Catalog
from listory.engine.folding import Folding, Readers
from listory.engine.meaning.aggregates import Aggregation
from listory.engine.meaning.counts import CountFold, counted_forms
from listory.engine.meaning.lists import ListFold
from listory.engine.meaning.plans import Plan, feature_keys
from listory.runtime.budgets import Claim, Overloaded
from listory.runtime.concurrency import SharedTask, run_bounded

CONCURRENT_READS = 32
SCALARS_PER_READ = 100
TURN_SECONDS = 0.002  # After checking a request this long, others and its deadline get a turn.
LOGGED_FAILURES = 3
_LATE = ErrorResponse("deadline_exceeded")

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())


class _Job(NamedTuple):
    """One read, and where among its query's responses the outcomes go."""

    query: str
    places: Sequence[int]
    read: Callable[[], Awaitable[Sequence[Response]]]
    # This gives the same read for one of the places, which no other list can then hold up.
    alone: Callable[[int], "_Job"] | None = None
    lists: int = 1  # A merge may read this many.


class _Crowded(Exception):
    """A list was dropped to make room for others, though it may fit once they are known."""

    def __init__(self, size: int) -> None:
        self.size = size


class QueryRunner:
    """Answers one request as of `now`, taking from `claim` the memory that it keeps.

    A request that is wrong raises `InvalidInput`. A read that fails, is late or does not fit costs
    only its own entity, which gets an `ErrorResponse`.
    """

    def __init__(
        self,
        request: QueryRequest,
        catalog: Catalog,
        readers: Readers,
        aggregator: Aggregator,
        claim: Claim,
        now: int,
    ) -> None:
        claim.resize(request.memory)
        self._queries = request.queries
        self._catalog = catalog
        self._folding = Folding(readers)
        self._aggregator = aggregator
        self._claim = claim
        self._now = now
        self._turn_ends = time.perf_counter() + TURN_SECONDS
        self._ends_at = 0.0  # This is by the event loop's clock.
        self._bytes_left = limits.ANSWER_BYTES
        self._unfinished_bytes = 0  # The lists that are still being read hold this much.
        self._crowded: list[tuple[int, _Job]] = []
        self._failures: set[str] = set()
        self._responses: Responses = {
            name: [_LATE] * len(query.entity_ids) for name, query in request.queries.items()
        }

    async def run(self, timeout_seconds: float) -> Responses:
        self._ends_at = asyncio.get_running_loop().time() + timeout_seconds
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._ends_at):
                    await self._read_all(await self._plan())
            for failure in self._failures:  # They name hosts, which callers should not see.
                log.warning("part of a query failed: %s", failure)
            return self._responses
        finally:  # An exception's cycles may keep this object until the next, rare, collection.
            self._responses, self._crowded, self._queries = {}, [], {}

    async def _plan(self) -> list[_Job]:
        planned = []
        for name, query in self._queries.items():
            try:
                planned.append(await self._jobs(name, query))
            except UnknownFeature:
                raise
            except InvalidInput as error:
                raise InvalidInput(f"query {safe_repr(name)}: {error}", error.reason) from None
            await self._give_way()
        # Small queries go first, so that a large one cannot use up their time.
        return [job for jobs in sorted(planned, key=_reads_of) for job in jobs]

    async def _give_way(self) -> None:
        if time.perf_counter() > self._turn_ends:
            await asyncio.sleep(0)
            self._turn_ends = time.perf_counter() + TURN_SECONDS

    async def _jobs(self, name: str, query: Request) -> list[_Job]:
        if isinstance(query, ScalarRequest):
            feature = await self._catalog.live(query.feature, "scalar")
            return list(self._scalar_jobs(name, feature, _ids(query)))
        features = [await self._catalog.live(key, "list") for key in feature_keys(query)]
        via = None if query.via is None else await self._catalog.live(query.via)
        plan = Plan.of(query, features, via, self._now)
        lists = lists_an_entity(query, via)
        read: Callable[[str], Awaitable[Sequence[Response]]]
        if isinstance(query, ListRequest):
            read = partial(self._list, query, plan)
        elif isinstance(query, CountRequest):
            values = []
            for batch in query.value_batches():
                values += counted_forms(batch, features[0])
                await self._give_way()
            read = partial(self._count, query, plan, values)
        else:
            aggregation = Aggregation.of(query)
            reader = AggregateReader(
                self._aggregator, self._folding, plan, aggregation, self._ends_at
            )
            return list(self._aggregate_jobs(name, reader, _ids(query), lists))
        return [
            _Job(name, (at,), partial(read, one), None, lists) for at, one in enumerate(_ids(query))
        ]

    def _scalar_jobs(self, name: str, feature: Feature, ids: list[str]) -> Iterator[_Job]:
        for start in range(0, len(ids), SCALARS_PER_READ):
            part = slice(start, start + SCALARS_PER_READ)
            yield _Job(name, range(len(ids))[part], partial(self._scalars, feature, ids[part]))

    def _aggregate_jobs(
        self, name: str, reader: AggregateReader, ids: list[str], lists: int
    ) -> Iterator[_Job]:
        """What is cached is answered here, since a job would cost more than the hit."""

        def alone(place: int) -> _Job:
            return _Job(
                name, (place,), partial(self._aggregates, reader.read_uncached, [ids[place]])
            )

        found = list(map(reader.cached, ids))
        self._responses[name] = self._kept([one or _LATE for one in found])
        absent, step = [at for at, one in enumerate(found) if one is None], reader.lists_at_once
        for start in range(0, len(absent), step):
            places = absent[start : start + step]
            read = partial(self._aggregates, reader.read, [ids[at] for at in places])
            yield _Job(name, places, read, alone if len(places) > 1 else None, lists)

    async def _read_all(self, jobs: list[_Job]) -> None:
        do = self._do_or_split if any(job.alone for job in jobs) else self._do
        await run_bounded(do, jobs, CONCURRENT_READS)
        for size, job in self._crowded:  # They go one at a time, so none is crowded out again.
            if size <= self._bytes_left:
                await self._do(job)
            else:
                self._record(job, [TOO_LARGE])

    async def _do_or_split(self, job: _Job) -> None:
        """If lists that are read together fail or take long, each is also tried on its own."""
        if job.alone is None:
            await self._do(job)
            return

        async def do_alone(one: _Job) -> None:
            async with self._folding.turns.lists:
                if isinstance(self._responses[job.query][one.places[0]], ErrorResponse):
                    await self._do(one)

        together = SharedTask(self._do(job))
        try:
            await together.wait((self._ends_at - asyncio.get_running_loop().time()) / 2)
            responses = self._responses[job.query]
            unanswered = [at for at in job.places if isinstance(responses[at], ErrorResponse)]
            await run_bounded(do_alone, list(map(job.alone, unanswered)), CONCURRENT_READS)
            if not together.is_running:
                await together.result()  # Only a bug's exception gets this far.
        finally:
            together.cancel()

    async def _do(self, job: _Job) -> None:
        await asyncio.sleep(0)  # A cached read never waits, so the deadline would not be noticed.
        try:
            self._record(job, await job.read())
        except _Crowded as crowded:
            self._crowded.append((crowded.size, job))
        except (Unavailable, StoreError) as error:
            if len(self._failures) < LOGGED_FAILURES and not isinstance(error, Overloaded):
                self._failures.add(str(error))
            code: ErrorCode = "unavailable" if isinstance(error, Unavailable) else "store_error"
            self._record(job, [ErrorResponse(code)] * len(job.places))

    def _record(self, job: _Job, outcomes: Sequence[Response]) -> None:
        responses = self._responses[job.query]
        for place, outcome in zip(job.places, outcomes, strict=True):
            if isinstance(responses[place], ErrorResponse):  # The first answer stands.
                responses[place] = outcome

    async def _scalars(self, feature: Feature, ids: list[str]) -> list[Response]:
        rows = await self._folding.readers.cached.scalars(feature, ids)
        return self._kept(
            [ScalarResponse(Raw(row.value.encode() if row else b"null")) for row in rows]
        )

    async def _list(self, query: ListRequest, plan: Plan, entity_id: str) -> list[Response]:
        fold, unfinished = ListFold(query, plan.selection), 0

        def watch(_rows: list[Row], is_last: bool) -> bool:
            nonlocal unfinished
            if is_last or fold.size > self._bytes_left:
                return False
            self._unfinished_bytes += fold.size - unfinished
            unfinished = fold.size
            if self._unfinished_bytes > limits.ANSWER_BYTES:
                raise _Crowded(fold.size)
            return True

        try:
            await self._folding.feed(plan, entity_id, fold, self._claim, watch)
        finally:
            self._unfinished_bytes -= unfinished
        if fold.size > self._bytes_left:
            return [TOO_LARGE]
        self._keep(fold.size)
        return [fold.result()]

    async def _count(
        self, query: CountRequest, plan: Plan, values: list[str], entity_id: str
    ) -> list[Response]:
        fold = CountFold(query, plan.selection, values)
        await self._folding.feed(plan, entity_id, fold, self._claim)
        response = fold.result()
        self._claim.grow(response.counts.itemsize * len(response.counts))
        return [response]

    async def _aggregates(
        self, read: Callable[[list[str]], Awaitable[list[Outcome]]], ids: list[str]
    ) -> list[Response]:
        return self._kept(await read(ids))

    def _kept(self, outcomes: Sequence[Outcome | ScalarResponse]) -> list[Response]:
        """Return them, but for those that do not fit in the answer."""
        responses: list[Response] = []
        size = 0
        for outcome in outcomes:
            more = 0 if isinstance(outcome, ErrorResponse) else outcome.size
            fits = size + more <= self._bytes_left
            responses.append(outcome if fits else TOO_LARGE)
            size += more if fits else 0
        self._keep(size)
        return responses

    def _keep(self, size: int) -> None:
        self._claim.grow(size)
        self._bytes_left -= size


def _ids(query: Request) -> list[str]:
    return [stored_id(entity_id) for entity_id in query.entity_ids]


def _reads_of(jobs: list[_Job]) -> int:
    return len(jobs) * jobs[0].lists if jobs else 0
