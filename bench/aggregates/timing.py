"""Timing one caller, who makes each call when the last has been answered."""

import statistics
import time
from collections.abc import Callable
from typing import TypeVar

import listory
from bench.aggregates.sites import READERS
from bench.measure import Figures
from listory.client.queries import Query
from listory.core import limits

T = TypeVar("T")


def ask(client: listory.Client, query: Query) -> listory.Results:
    """The longest deadline lets a slow answer be measured, and nothing is retried."""
    return client.query({"it": query}, deadline_ms=limits.DEADLINE_MS)


def wake(client: listory.Client) -> None:
    """A process that has sat out the others' turns has an overdue copy of the unswept erasures.

    It would look up every id that it read, which a busy one never does. A count awaits a new copy.
    """
    ask(client, listory.AggregateQuery(READERS, ["unread"])).aggregates("it")


def timed(call: Callable[[], T], check: Callable[[T], None], for_seconds: float) -> Figures:
    """Return the median of a run's calls, which may be just one. Checks are not timed."""
    seconds: list[float] = []
    while not seconds or sum(seconds) < for_seconds:
        started = time.perf_counter()
        answer = call()
        seconds.append(time.perf_counter() - started)
        check(answer)
    return {"p50_ms": statistics.median(seconds) * 1000, "calls_a_run": len(seconds)}
