"""A client's backend on a Listory server."""

import json
from collections.abc import Mapping
from typing import Any, NoReturn
from urllib.parse import quote

import httpx2
import msgspec

from listory.api.pages import PageQuery, decode_page
from listory.api.protocol import FeatureBody, Problem
from listory.api.queries import QueryRequest
from listory.client.queries import (
    AggregateQuery,
    CountQuery,
    Query,
    ScalarQuery,
    candidates_of,
    to_request,
)
from listory.client.results import (
    AggregateResult,
    CountResult,
    Failure,
    ListResult,
    Result,
    Results,
    ScalarResult,
)
from listory.core import limits
from listory.core.definitions import Definitions
from listory.core.errors import ConfigError, InvalidInput, ListoryError, Unavailable
from listory.core.model import Feature, Page, split_key
from listory.core.text import mask_credentials
from listory.core.values import stored_id

SECONDS_PAST_DEADLINE = 1.0
_GATEWAY_STATUSES = (429, 502, 503, 504)


class HttpBackend:
    """Reads over HTTP, and raises the kind of error that the server caught. It cannot write."""

    def __init__(
        self,
        url: str,
        timeout: float,
        api_key: str | None,
        transport: httpx2.AsyncBaseTransport | None = None,
    ) -> None:
        self._name = mask_credentials(url)
        self._timeout = timeout
        if api_key and not limits.API_KEY.fullmatch(api_key):  # The HTTP library would print it.
            raise ConfigError("an API key is printable ASCII with no spaces or commas")
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        try:
            self._http = httpx2.AsyncClient(
                base_url=url, timeout=timeout, headers=headers, transport=transport
            )
        except httpx2.InvalidURL:
            raise ConfigError(f"{self._name} is not a valid URL") from None

    async def open(self) -> None:
        await self.features()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def features(self) -> list[Feature]:
        try:
            bodies = msgspec.json.decode(
                await self._call("GET", "/v1/features"), type=list[FeatureBody]
            )
        except msgspec.DecodeError:
            raise ConfigError(f"{self._name} is not a Listory server") from None
        return [body.feature() for body in bodies]

    async def get_page(self, key: str, entity_id: object, query: PageQuery) -> Page:
        owner = stored_id(entity_id)
        try:
            split_key(key)
        except InvalidInput:  # A URL may not carry such a key, so the usual error is raised here.
            Definitions(await self.features()).live(key)
        path = f"/v1/lists/{_segment(key)}/{_segment(owner)}"
        return decode_page(await self._call("GET", path, params=msgspec.to_builtins(query)))

    async def query(self, queries: Mapping[str, Query], deadline_ms: float) -> Results:
        request = to_request(queries, deadline_ms)
        body = await self._call(
            "POST",
            "/v1/query",
            content=_encode_request(request),
            headers={"Content-Type": "application/json"},
            timeout=request.deadline_ms / 1000 + min(self._timeout, SECONDS_PAST_DEADLINE),
        )
        results = Results()
        for name, responses in json.loads(body)["results"].items():
            query = queries[name]
            candidates = candidates_of(query)
            results[name] = [_to_result(response, query, candidates) for response in responses]
        return results

    def cache_hit_rates(self) -> dict[str, float]:
        raise ConfigError("over HTTP the cache is the server's; see its /metrics")

    async def _refuse_write(self, *_: object, **__: object) -> NoReturn:
        raise ConfigError("the HTTP server is read-only; this needs a Producer or a store URL")

    create_feature = retire_feature = add = remove_value = remove_all = _refuse_write
    erase = erase_many = _refuse_write

    async def _refuse_search(self, *_: object, **__: object) -> NoReturn:
        raise ConfigError("the HTTP server gives only what is served; this needs a store URL")

    verify_erasure = export = explain = _refuse_search

    async def _call(self, method: str, path: str, **options: Any) -> bytes:
        try:
            response = await self._http.request(method, path, **options)
        except httpx2.TransportError as error:
            cause = str(error) or type(error).__name__
            raise Unavailable(f"cannot reach the server at {self._name} ({cause})") from None
        if response.status_code != httpx2.codes.OK:
            raise self._error(response)
        return response.content

    def _error(self, response: httpx2.Response) -> ListoryError:
        try:
            return msgspec.json.decode(response.content, type=Problem).error()
        except (msgspec.DecodeError, KeyError):
            kind = Unavailable if response.status_code in _GATEWAY_STATUSES else ConfigError
            return kind(f"{self._name} answered with HTTP status {response.status_code}")


def _segment(text: str) -> str:
    # Dots too: a client or proxy would resolve the ids "." and ".." as a path.
    return quote(text, safe="").replace(".", "%2E")


def _encode_request(request: QueryRequest) -> bytes:
    try:
        body = json.dumps(msgspec.to_builtins(request), allow_nan=False).encode()
    except ValueError as error:
        raise InvalidInput(f"bad query: {error}") from None
    if len(body) > limits.QUERY_BYTES:  # A server would hang up before it had read it all.
        raise limits.exceeded("the request", limits.QUERY_BYTES, "bytes")
    return body


def _to_result(response: dict[str, Any], query: Query, candidates: list[Any]) -> Result:
    """Members that it does not know are ignored, since a later server may send more."""
    if "error" in response:
        return Failure(response["error"])
    if isinstance(query, ScalarQuery):
        return ScalarResult(response["value"])
    if isinstance(query, CountQuery):
        return CountResult(candidates, response["counts"], response["truncated"])
    if isinstance(query, AggregateQuery):
        return AggregateResult(response["windows"], response["truncated"], response.get("groups"))
    optional = map(response.get, ("details", "features", "entity_ids"))
    return ListResult(response["values"], response["timestamps"], response["truncated"], *optional)
