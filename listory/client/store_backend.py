"""A client's backend on a store: an engine in the client's own process."""

import json
from collections.abc import Iterator, Mapping
from datetime import timedelta
from itertools import repeat
from typing import Any

from msgspec import UNSET, Raw, UnsetType

from listory.api.pages import PageQuery
from listory.api.responses import (
    AggregateResponse,
    CountResponse,
    ListResponse,
    Response,
    ScalarResponse,
)
from listory.client.queries import AggregateQuery, Query, candidates_of, to_request
from listory.client.results import (
    AggregateResult,
    CountResult,
    Failure,
    ListResult,
    Result,
    Results,
    ScalarResult,
)
from listory.config.loading import load_settings
from listory.core import keys, times
from listory.core.model import Consistency, Item, Page
from listory.core.values import parse_all
from listory.engine.cache import Cache
from listory.engine.coherence.configured import follower_for, invalidator_for
from listory.engine.engine import Engine
from listory.engine.privacy.history import UNKNOWN
from listory.history.configured import history_for
from listory.runtime.retry import Retry
from listory.stores import make_store

_decode = json.JSONDecoder().raw_decode  # Stored JSON has no spaces around it to look for.


class StoreBackend:
    """Turns the engine's rows into the caller's items and results. Writes need no turning."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.open = engine.open
        self.aclose = engine.aclose
        self.features = engine.features
        self.cache_hit_rates = engine.cache_hit_rates
        self.create_feature = engine.create_feature
        self.retire_feature = engine.retire_feature
        self.add = engine.add
        self.remove_value = engine.remove_value
        self.remove_all = engine.remove_all
        self.erase = engine.erase
        self.erase_many = engine.privacy.erase_many
        self.verify_erasure = engine.privacy.verify
        self.export = engine.privacy.export
        self.explain = engine.privacy.explain

    async def get_page(self, key: str, entity_id: object, query: PageQuery) -> Page:
        page = await self._engine.get_page(key, entity_id, query)
        values = parse_all([row.value for row in page.rows])
        details = parse_all([row.details or "null" for row in page.rows])
        timestamps = [times.to_datetime(keys.timestamp_of(row.key)) for row in page.rows]
        return Page(map(Item, values, timestamps, details), page.next)

    async def query(self, queries: Mapping[str, Query], deadline_ms: float) -> Results:
        responses = await self._engine.query(to_request(queries, deadline_ms))
        results = Results()
        for name, query in queries.items():
            if isinstance(query, AggregateQuery):
                results[name] = _to_aggregates(responses[name], query.group_by is not None)
            else:
                candidates = candidates_of(query)
                results[name] = [_to_result(response, candidates) for response in responses[name]]
        return results


def store_backend(
    url: str | None,
    timeout: float,
    retry: Retry,
    read_consistency: Consistency | None = None,
    cache_ages: Mapping[str, timedelta] | None = None,
) -> StoreBackend:
    """Return a backend on the store at the URL, or with no URL on the configured one."""
    ages = dict(cache_ages or {})
    if url is not None:
        store = make_store(url, timeout, read_consistency or "LOCAL_ONE")
        return StoreBackend(Engine(store, retry=retry, cache=Cache(ages), history=UNKNOWN))
    settings = load_settings()
    consistency = read_consistency or settings.read_consistency
    store = make_store(settings.store, timeout, consistency, settings.cql)
    cache = Cache(settings.cached | ages, settings.cache_bytes, coherent=settings.coherent)
    engine = Engine(
        store,
        max_future=settings.max_future,
        retry=retry,
        cache=cache,
        invalidator=invalidator_for(settings, retry),
        follower=follower_for(settings, cache),
        history=history_for(settings, store, retry),
    )
    return StoreBackend(engine)


def _to_aggregates(responses: list[Response], is_grouped: bool) -> list[Result]:
    """One call of the parser for all of them costs far less than one for each."""
    found = [one for one in responses if isinstance(one, AggregateResponse)]
    windows = _parse_each([one.windows for one in found])
    groups = _parse_each([one.groups for one in found]) if is_grouped else repeat(None)
    return [
        AggregateResult(next(windows), one.truncated, next(groups))
        if isinstance(one, AggregateResponse)
        else _to_result(one, [])
        for one in responses
    ]


def _parse_each(stored: list[Any]) -> Iterator[Any]:
    parsed: list[Any] = json.loads(b"[%b]" % b",".join(stored))
    return iter(parsed)


def _to_result(response: Response, candidates: list[Any]) -> Result:
    match response:
        case ListResponse():  # Patterns that name the fields cost several times as much.
            return ListResult(
                _parse(response.values),
                response.timestamps.tolist(),
                response.truncated,
                _parse(response.details),
                _parse(response.features),
                _parse(response.entity_ids),
            )
        case CountResponse():
            return CountResult(candidates, response.counts.tolist(), response.truncated)
        case AggregateResponse(windows, truncated, groups):
            return AggregateResult(_parse(windows), truncated, _parse(groups))
        case ScalarResponse(value):
            return ScalarResult(_parse(value))
    return Failure(response.error)


def _parse(stored: Raw | UnsetType) -> Any:
    return None if stored is UNSET else _decode(str(stored, "utf-8"))[0]
