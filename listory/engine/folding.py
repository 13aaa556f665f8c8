"""Feeding a query's fold with the rows that its plan names."""

from collections.abc import Callable
from typing import NamedTuple

from listory.api.queries import ListRequest
from listory.core import bounds, keys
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
        self.turns = Turns()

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
            is_moving = bounds.is_relative(plan.request.until)
            reader = self.readers.uncached if is_moving else self.readers.cached
        span, first, most = plan.selection.span, fold.likely_rows, fold.most_rows
        with Claim(parent) as claim:
            claim.resize(fold.memory)
            take = _feeder(fold, claim, watch)
            if not plan.is_merge:
                await reader.scan(
                    plan.features[0], entity_id, span, take, first, most, details=fold.needs_details
                )
                return
            entity_ids, named = [entity_id], ViaFold(plan.request.via_limit)
            with Claim(parent) as via_claim:
                if plan.via:
                    await self._read_via(plan.via, entity_id, named, via_claim)
                    via_claim.resize(named.memory)
                    entity_ids = named.result()
                sources = plan.sources(entity_ids)
                merged = MergedReader(reader, sources, self.turns, fold.needs_details)
                # Each round costs a read of every list, and only a list query can end early.
                first = first if isinstance(plan.request, ListRequest) else most
                await merged.scan(span, take, first, most, parent)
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
