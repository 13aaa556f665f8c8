"""The stores that are measured, and the clients of each."""

import asyncio
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, aclosing
from functools import partial
from itertools import islice
from typing import NamedTuple

import listory
from bench.measure import expect
from bench.stage import DRIVERS, Stage, client_of
from infra.project import Project
from listory.core import limits
from listory.core.changes import Add, make_row
from listory.engine.catalog import Catalog
from listory.engine.sweep.backlog import backlog
from listory.engine.unswept import REFRESH_SECONDS
from listory.runtime.concurrency import run_bounded
from listory.stores import configured_store

READERS, STORIES, FOLLOWS = "story.readers", "author.stories", "user.follows"
FEATURES = """
[[lists]]
entity = "author"
name = "stories"
ttl = "90d"
value_type = "string"
value_entity = "story"

[[lists]]
entity = "story"
name = "readers"
ttl = "30d"
value_type = "string"
value_entity = "user"
"""
CACHED = 'cache = "1h"\n'  # This line joins the last table, which is the readers'.
HTTP, DIRECT = "HTTP", "store URL"
ADDS_AT_ONCE, TIMEOUT_SECONDS = 4, 60

Entry = tuple[str, int, dict[str, int] | None]  # An entry is a value, its time and its details.
Clients = dict[str, listory.Client]  # These are by their path, HTTP or DIRECT.


class Site(NamedTuple):
    """A store, through one driver."""

    name: str
    project: Project
    uncached: Clients
    cached: Clients


def open_sites(stage: Stage, cleanup: ExitStack) -> list[Site]:
    def open_project(driver: str, store: str, features: str) -> Project:
        project = stage.project(driver, with_topics=False, store=store, features=features)
        return cleanup.enter_context(project)

    def clients(project: Project) -> Clients:
        http = cleanup.enter_context(listory.connect(project.serve(), timeout=TIMEOUT_SECONDS))
        direct = listory.Client(partial(client_of, project, TIMEOUT_SECONDS))
        return {HTTP: http, DIRECT: cleanup.enter_context(direct)}

    stores = {f"CQL{suffix}": (driver, stage.store) for suffix, driver in DRIVERS.items()}
    stores["SQLite"] = DRIVERS[""], f"sqlite:///{stage.scratch / 'lists.db'}"
    sites = []
    for name, store in stores.items():
        plain, cached = open_project(*store, FEATURES), open_project(*store, FEATURES + CACHED)
        sites.append(Site(name, plain, clients(plain), clients(cached)))
    return sites


def put(sites: Sequence[Site], key: str, lists: Mapping[str, Iterable[Entry]]) -> None:
    """Write straight to each store. A writer would also look up the markers of every reader."""
    print(f"  filling {key}", file=sys.stderr, flush=True)

    async def put_all() -> None:
        stores = [configured_store(one.settings, TIMEOUT_SECONDS) for one in _of_each_store(sites)]
        try:
            feature = await Catalog(stores[0]).live(key)

            def adds() -> Iterator[Add]:
                for entity_id, entries in lists.items():
                    rows = (make_row(feature, *entry) for entry in entries)
                    while some := list(islice(rows, limits.ADD_ITEMS)):
                        yield Add(feature, entity_id, some)

            async def put_one(add: Add) -> None:
                await asyncio.gather(*(store.put_items([add]) for store in stores))

            unwritten = adds()
            while group := list(islice(unwritten, 10 * ADDS_AT_ONCE)):
                await run_bounded(put_one, group, ADDS_AT_ONCE)
        finally:
            for store in stores:
                await store.aclose()

    asyncio.run(put_all())


def erase_reader(sites: Sequence[Site], user: str) -> None:
    """Return once every server and client must have heard of it."""

    async def erase(project: Project) -> None:
        async with client_of(project) as client:
            await client.erase("user", user)
        async with aclosing(configured_store(project.settings)) as store:
            expect((await backlog(store)).erasures, 1, "the number of unswept erasures")

    for project in _of_each_store(sites):
        asyncio.run(erase(project))
    time.sleep(REFRESH_SECONDS)


def _of_each_store(sites: Sequence[Site]) -> list[Project]:
    """Both drivers read one keyspace."""
    return list({site.project.settings.store: site.project for site in sites}.values())
