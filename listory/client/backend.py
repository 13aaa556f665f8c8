"""What a client needs of whatever it is connected to."""

from collections.abc import Iterable, Mapping
from typing import Protocol, TextIO

from listory.api.pages import PageQuery
from listory.client.queries import Query
from listory.client.results import Results
from listory.core.model import Feature, Item, Kind, Moment, Page
from listory.engine.privacy.results import ErasureReceipt, Explanation, ExportSummary, Verification


class Backend(Protocol):
    """A store or a server. `tests/contract/test_backends.py` holds both to the same answers.

    Reads make one attempt, and the client retries them. Writes are retried by the backend, which
    alone can repeat a single step. One that cannot do something raises `ConfigError`.
    """

    async def open(self) -> None:
        """Connect, and raise if that fails."""

    async def aclose(self) -> None:
        """Release its connections."""

    async def features(self) -> list[Feature]:
        """Return every definition, retired ones included."""

    async def get_page(self, key: str, entity_id: object, query: PageQuery) -> Page:
        """Return a page of unexpired items, which the caller is free to change."""

    async def query(self, queries: Mapping[str, Query], deadline_ms: float) -> Results:
        """Run the queries. A read that fails or is late gives a `Failure`."""

    def cache_hit_rates(self) -> dict[str, float]:
        """Return, by feature, the share of reads that its cache has answered."""

    async def create_feature(self, feature: Feature) -> str | None:
        """Register the feature. Return a warning if that changes what it serves."""

    async def retire_feature(self, key: str, kind: Kind) -> None:
        """Stop writing and serving the feature."""

    async def add(self, key: str, entity_id: object, items: Iterable[Item], kind: Kind) -> None:
        """Add all of the items or none."""

    async def remove_value(
        self, key: str, entity_id: object, value: object, at: Moment | None
    ) -> None:
        """Remove the value's items from every version of the feature."""

    async def remove_all(self, key: str, entity_id: object, at: Moment | None) -> None:
        """Remove the list's items from every version of the feature."""

    async def erase(
        self, entity: str, entity_id: object, at: Moment | None, forever: bool
    ) -> ErasureReceipt:
        """Remove the entity's items from every feature, and the items that hold its id."""

    async def erase_many(
        self,
        entity: str,
        entity_ids: Iterable[object],
        at: Moment | None,
        forever: bool,
        rate: int | None,
    ) -> ErasureReceipt:
        """Erase each, a batch at a time."""

    async def verify_erasure(
        self, entity: str, entity_ids: object, rate: int | None
    ) -> Verification:
        """Scan the store for all that holds one id, or any of many."""

    async def export(
        self, entity: str, entity_id: object, file: TextIO, rate: int | None
    ) -> ExportSummary:
        """Write all that the store holds on the entity, as one JSON document."""

    async def explain(self, key: str, entity_id: object, value: object) -> Explanation:
        """Say why the list is as it is."""
