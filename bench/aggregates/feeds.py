"""The newest stories of the authors that a user follows: by `via`, or merged in the client."""

import heapq
import random
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

import listory
from bench.aggregates.sites import FOLLOWS, HTTP, STORIES, Entry, Site, put
from bench.aggregates.timing import ask, timed, wake
from bench.measure import Contenders, Figures, expect, interleaved
from bench.stage import Plan
from listory.core import limits, times
from listory.runtime.clock import SYSTEM_CLOCK

SIZES = 10, 100, 1000
FEED_ITEMS, STORIES_AN_AUTHOR = 50, 60
SECONDS_A_RUN = 0.15
MONTH = 30 * 86_400 * times.SECOND

Feed = list[tuple[int, str]]  # A feed has times and stories, newest first.


def by_via(client: listory.Client, user: str) -> Feed:
    query = listory.ListQuery(STORIES, [user], via=FOLLOWS, limit=FEED_ITEMS)
    (feed,) = ask(client, query).lists("it")
    return list(zip(feed.timestamps, feed.values, strict=True))


def by_two_calls(client: listory.Client, user: str) -> Feed:
    """Any one author may have written the whole feed, so each is asked for that many."""
    (follows,) = ask(client, listory.ListQuery(FOLLOWS, [user], limit=limits.VIA_LISTS)).lists("it")
    lists = ask(client, listory.ListQuery(STORIES, follows.values, limit=FEED_ITEMS)).lists("it")
    each = [zip(one.timestamps, one.values, strict=True) for one in lists]
    return list(islice(heapq.merge(*each, reverse=True), FEED_ITEMS))


def measure(sites: Sequence[Site], plan: Plan) -> dict[str, Figures]:
    sizes = [
        min(plan.sized(size, least=2 + place), limits.VIA_LISTS) for place, size in enumerate(SIZES)
    ]
    feeds = _fill(sites, sizes)
    contenders: Contenders = {
        f"{site.name}, {HTTP}, {user}: {name}": partial(
            _run, plan, way, site.uncached[HTTP], user, feed
        )
        for site in sites
        for user, feed in feeds.items()
        for name, way in (("two calls", by_two_calls), ("via", by_via))
    }
    return interleaved(contenders, plan.runs)


def _fill(sites: Sequence[Site], sizes: list[int]) -> dict[str, Feed]:
    """Return each user's feed. A user's id says how many authors they follow."""
    now, chance = SYSTEM_CLOCK.now(), random.Random(0)
    stories: dict[str, list[Entry]] = {
        f"a{author}": [
            (f"s{author}-{n}", now - chance.randrange(MONTH), None)
            for n in range(STORIES_AN_AUTHOR)
        ]
        for author in range(max(sizes))
    }
    follows = {f"{size:,} follows": list(stories)[:size] for size in sizes}
    put(sites, STORIES, stories)
    put(sites, FOLLOWS, {user: [(one, now, None) for one in its] for user, its in follows.items()})
    return {
        user: heapq.nlargest(FEED_ITEMS, ((at, v) for one in its for v, at, _ in stories[one]))
        for user, its in follows.items()
    }


def _run(
    plan: Plan,
    way: Callable[[listory.Client, str], Feed],
    client: listory.Client,
    user: str,
    feed: Feed,
    _: int,
) -> Figures:
    check = partial(expect, expected=feed, what=f"the feed of {user}")
    wake(client)
    return timed(partial(way, client, user), check, SECONDS_A_RUN * plan.scale)
