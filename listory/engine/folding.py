"""Feeding a query's fold with the rows that its plan names."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from listory.api.queries import ListRequest
from listory.core import keys
from listory.core.changes import Row
from listory.core.model import Feature
from listory.engine.meaning.folds import Fold
from listory.engine.meaning.merging import ViaFold
from listory.engine.meaning.plans import Plan
from listory.engine.merged_reader import MergedReader, Turns
from listory.engine.reader import Reader
from listory.runtime.budgets import Claim

# This sees the rows after the fold has, and whether they are its last. False ends the scan.
Watcher = Callable[[list[Row], bool], bool]


class Readers(NamedTuple):
    cached: Reader
    uncached: Reader
    quorum: Reader


class Folding:
    """Serves one request, whose merges share a bound on concurrent reads."""

    def __init__(self, readers: Readers) -> None:
        self.readers = readers

    @cached_property
    def turns(self) -> Turns:
        return Turns()

    async def feed(
        self,
        plan: Plan,
        entity_id: str,
        fold: Fold[object],
        parent: Claim,
        watch: Watcher | None = None,
        reader: Reader | None = None,
    ) -> None:
        """Give the fold the entity's rows. Memory is lent by `parent` meanwhile."""
        if reader is None:  # No later read could use what is cached under a bound that moves.
            reader = self.readers.uncached if plan.selection.end_moves else self.readers.cached
        with Claim(parent) as claim:
            claim.resize(fold.memory)
            take = _feeder(fold, claim, watch)
            if plan.is_merge:
                await self._merge(plan, entity_id, fold, take, reader, parent)
                return
            span, first, most = plan.selection.span, fold.likely_rows, fold.most_rows
            await reader.scan(
                plan.features[0], entity_id, span, take, first, most, details=fold.needs_details
            )

    async def _merge(
        self,
        plan: Plan,
        entity_id: str,
        fold: Fold[object],
        take: Watcher,
        reader: Reader,
        parent: Claim,
    ) -> None:
        entity_ids, named = [entity_id], ViaFold(plan.request.via_limit)
        with Claim(parent) as claim:
            if plan.via:
                await self._read_via(plan.via, entity_id, named, claim)
                claim.resize(named.memory)
                entity_ids = named.result()
            merged = MergedReader(reader, plan.sources(entity_ids), self.turns, fold.needs_details)
            # Each round costs a read of every list, and only a list query can end early.
            first = fold.likely_rows if isinstance(plan.request, ListRequest) else fold.most_rows
            await merged.scan(plan.selection.span, take, first, fold.most_rows, parent)
        fold.is_truncated |= named.is_truncated

    async def _read_via(self, via: Feature, entity_id: str, named: ViaFold, claim: Claim) -> None:
        reader = self.readers.cached
        if via.kind == "scalar":
            named.add([row for row in await reader.scalars(via, [entity_id]) if row])
        else:
            take = _feeder(named, claim, None)
            await reader.scan(
                via, entity_id, keys.ALL_TIME, take, named.likely_rows, named.most_rows
            )


def _feeder(fold: Fold[object], claim: Claim, watch: Watcher | None) -> Watcher:
    def take(rows: list[Row], is_last: bool) -> bool:
        fold.add(rows)
        is_last |= fold.is_truncated
        if (watch and not watch(rows, is_last)) or is_last:
            return False
        claim.resize(fold.memory)
        return True

    return take
