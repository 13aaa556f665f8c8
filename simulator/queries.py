"""The counts and merges that a long-lived reader asks its engine for."""

from listory import AggregateQuery, ListQuery, Results
from listory.client.queries import Query
from listory.client.store_backend import StoreBackend
from listory.core import limits, times
from listory.engine.engine import Engine
from simulator.clock import to_seconds
from simulator.model import SCALAR
from simulator.project import project

WINDOWS = {"6s": 6 * times.SECOND, "all": times.END_OF_TIME}  # Items leave the first in a run.
_FOLLOWS = "user.follows"

Shown = tuple[int | None, str]  # It is a time and a value. A scalar is read without its time.


async def counts(engine: Engine, feature: str, owner: str) -> dict[str, int]:
    """Another list is counted beside it, so that a failure is also tried one list at a time."""
    query = AggregateQuery(feature, [owner, "nobody"], windows=WINDOWS.keys())
    result, _ = (await _ask(engine, query)).aggregates("q")
    return {name: window["count"] for name, window in result.windows.items()}


async def merged(engine: Engine, feature: str, owner: str) -> dict[tuple[str, str], list[Shown]]:
    """Return some lists out of one merge: a user's own, or those that u1's follows name."""
    lists: dict[tuple[str, str], list[Shown]] = {}
    if feature.startswith("user."):
        keys = [key for key in project().features if key.startswith("user.") and key != SCALAR]
        query, lists = ListQuery(keys, [owner]), {(key, owner): [] for key in keys}
    else:
        query = ListQuery([feature], ["u1"], via=_FOLLOWS)
    (found,) = (await _ask(engine, query)).lists("q")
    owners = found.entity_ids or [owner] * len(found.values)
    places = zip(found.features or (), owners, strict=True)
    for place, at, value in zip(places, found.timestamps, found.values, strict=True):
        lists.setdefault(place, []).append((to_seconds(at), value))
    return lists


async def _ask(engine: Engine, query: Query) -> Results:
    return await StoreBackend(engine).query({"q": query}, limits.DEADLINE_MS)
