"""How long a list can be before its count, or its mean, gets slow."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import listory
from bench.aggregates.sites import DIRECT, HTTP, READERS, Entry, Site, put
from bench.aggregates.timing import ask, timed, wake
from bench.measure import Contenders, Figures, expect, interleaved
from bench.stage import Plan
from listory.core import limits, times
from listory.runtime.clock import SYSTEM_CLOCK

SIZES = 1000, 10_000, 100_000, 1_000_000
SECONDS_A_RUN = 0.1
ERASED_READER = "reader-0"  # Each of these lists holds this user once.
COUNT, MEAN = "count", "mean:rating"
TOO_SLOW = listory.Failure("unavailable"), listory.Failure("deadline_exceeded")


class Case(NamedTuple):
    op: str
    size: int
    answer: float
    path: str = HTTP


def fill(sites: Sequence[Site], plan: Plan) -> list[int]:
    """Return the lists' lengths. Their items all lie within a week."""
    sizes, now = [plan.sized(size, least=1) for size in SIZES], SYSTEM_CLOCK.now()

    def entries(size: int) -> Iterator[Entry]:
        for number in range(size):
            yield f"reader-{number}", now - number * times.SECOND // 10, {"rating": _rating(number)}

    put(sites, READERS, {_story(size): entries(size) for size in sizes})
    return sizes


def measure(sites: Sequence[Site], sizes: list[int], plan: Plan) -> dict[str, Figures]:
    """The store counts by itself. A mean needs a scan, whose length has a limit."""
    *shorter, longest = sizes
    cases = [Case(COUNT, size, size) for size in shorter] + [
        Case(MEAN, size, sum(map(_rating, range(size))) / size)
        for size in shorter
        if size <= limits.SCANNED_ITEMS
    ]
    table = interleaved(_contenders(sites, cases, plan), plan.runs)
    # The server may give up on the longest, so a client with a longer timeout counts it too.
    for path in (DIRECT, HTTP):
        table |= _once(_contenders(sites, [Case(COUNT, longest, longest, path)], plan))
    return table


def measure_unswept(sites: Sequence[Site], sizes: list[int], plan: Plan) -> dict[str, Figures]:
    """A count must now scan, to leave out the erased reader."""
    *shorter, longest = [Case(COUNT, size, size - 1) for size in sizes]
    table = interleaved(_contenders(sites, shorter, plan), plan.runs)
    return table | _once(_contenders(sites, [longest], plan))


def _once(contenders: Contenders) -> dict[str, Figures]:
    """These take seconds, so each has one run, and the shorter lists were its warm-up."""
    return interleaved(contenders, runs=1, warms_up=False)


def _contenders(sites: Sequence[Site], cases: Sequence[Case], plan: Plan) -> Contenders:
    contenders: Contenders = {}
    for site in sites:
        for case in cases:
            name = f"{site.name}, {case.path}: {case.op} of {case.size:,}"
            contenders[name] = partial(_run, plan, site.uncached[case.path], case)
    return contenders


def _run(plan: Plan, client: listory.Client, case: Case, _: int) -> Figures:
    """A call that is given up on is a finding, and its time is the wait for that failure."""
    op, size, answer = case.op, case.size, case.answer
    most = limits.SCANNED_ITEMS if op == MEAN else None
    query = listory.AggregateQuery(READERS, [_story(size)], window="7d", ops=[op], max_scanned=most)
    right, failures = listory.AggregateResult({"7d": {op: answer}}, truncated=False), []

    def check(results: listory.Results) -> None:
        (found,) = results["it"]
        failures.append(found in TOO_SLOW)
        if found not in TOO_SLOW:
            expect(found, right, f"the {op} of {size:,} items")

    wake(client)
    figures = timed(partial(ask, client, query), check, SECONDS_A_RUN * plan.scale)
    return figures | {"timed_out_percent": 100 * sum(failures) / len(failures)}


def _story(size: int) -> str:
    return f"of {size}"


def _rating(number: int) -> int:
    return number % 11
