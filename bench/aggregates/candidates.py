"""Three windows of counts for a ranker's candidates: by one aggregate, or from their items."""

import random
import sys
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import neg

import listory
from bench import report
from bench.aggregates.sites import DIRECT, HTTP, READERS, Site, put
from bench.aggregates.timing import ask, timed, wake
from bench.measure import Contenders, Figures, expect, interleaved
from bench.stage import Plan
from bench.workloads import USERS, zipf
from listory.core import limits, times
from listory.engine.aggregator import BUSY_KEPT_FOR
from listory.runtime.clock import SYSTEM_CLOCK

CANDIDATES, ITEMS = 500, 42_954
SECONDS_A_RUN = 0.4
HOUR = 3600 * times.SECOND
WINDOWS = {"1h": HOUR, "1d": 24 * HOUR, "7d": 7 * 24 * HOUR}

Stories = dict[str, list[int]]  # Each story has the times of its reads, oldest first.
Counts = list[list[int]]  # These are by story, and then by window.
Way = Callable[[listory.Client, list[str]], Counts]


def fill(sites: Sequence[Site], plan: Plan) -> Stories:
    """The nth story has n times fewer reads than the first, and recent reads are the commonest."""
    count, now, chance = plan.sized(CANDIDATES), SYSTEM_CLOCK.now(), random.Random(0)
    sizes = Counter(zipf(ITEMS * count // CANDIDATES, count))
    stories = {
        f"s{rank}": sorted(now - int(WINDOWS["7d"] * chance.random() ** 2) for _ in range(size))
        for rank, size in sizes.items()
    }
    reads = {
        story: [(f"u{chance.randrange(USERS)}", at, None) for at in read_at]
        for story, read_at in stories.items()
    }
    put(sites, READERS, reads)
    return stories


def by_aggregate(client: listory.Client, stories: list[str]) -> Counts:
    results = ask(client, listory.AggregateQuery(READERS, stories, windows=WINDOWS.keys()))
    return [[one.windows[name]["count"] for name in WINDOWS] for one in results.aggregates("it")]


def from_items(client: listory.Client, stories: list[str]) -> Counts:
    """Fetch the widest window once, and bisect each list's column of times."""
    now = SYSTEM_CLOCK.now()
    starts = [now - length for length in WINDOWS.values()]
    query = listory.ListQuery(READERS, stories, since=min(starts), limit=limits.PAGE_ITEMS)
    return [
        [bisect_right(one.timestamps, -start, key=neg) for start in starts]
        for one in ask(client, query).lists("it")
    ]


WAYS: dict[str, Way] = {report.FETCH: from_items, report.COUNT: by_aggregate}


def measure(sites: Sequence[Site], stories: Stories, plan: Plan) -> dict[str, Figures]:
    contenders: Contenders = {}
    for site in sites:
        for path in (HTTP, DIRECT):
            for prefix, client in (("", site.uncached[path]), (report.CACHED, site.cached[path])):
                for name, way in WAYS.items():
                    title = f"{site.name}, {path}: {prefix}{name}"
                    contenders[title] = partial(_run, plan, way, client, stories)
    return interleaved(contenders, plan.runs)


def measure_unswept(sites: Sequence[Site], stories: Stories, plan: Plan) -> dict[str, Figures]:
    """The erased user has read none of these stories, but nothing can know that without a scan."""
    contenders: Contenders = {
        f"{site.name}, {HTTP}: {prefix}{name}": partial(_run, plan, WAYS[name], client, stories)
        for site in sites
        for prefix, name, client in (
            ("", report.FETCH, site.uncached[HTTP]),
            ("", report.COUNT, site.uncached[HTTP]),
            (report.CACHED, report.COUNT, site.cached[HTTP]),
        )
    }
    return interleaved(contenders, plan.runs)


def _run(plan: Plan, way: Way, client: listory.Client, stories: Stories, _: int) -> Figures:
    ids = list(stories)
    wake(client)
    seconds = SECONDS_A_RUN * plan.scale
    return timed(lambda: (SYSTEM_CLOCK.now(), way(client, ids)), partial(check, stories), seconds)


def check(stories: Stories, answer: tuple[int, Counts]) -> None:
    """Each count must be exact for some moment of the call, since reads leave windows meanwhile."""
    asked_at, counts = answer
    moments = SYSTEM_CLOCK.now(), asked_at - BUSY_KEPT_FOR
    expect(len(counts), len(stories), "the number of results")
    for (story, read_at), found in zip(stories.items(), counts, strict=True):
        for (name, length), count in zip(WINDOWS.items(), found, strict=True):
            least, most = (len(read_at) - bisect_left(read_at, at - length) for at in moments)
            if not least <= count <= most:
                sys.exit(f"the {name} count of {story} is {count}, and not {least} to {most}")
