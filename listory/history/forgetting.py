"""What is left of history's rows once requests and retention have had their due."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listory.core.changes import Removal
from listory.core.definitions import Definitions
from listory.core.model import Feature
from listory.history.arrays import Coded, Flags, micros
from listory.history.files import Part
from listory.history.items import Items
from listory.history.requests import Requests

Fate = Literal["removed", "blanked", "past_retention"]
FATES: tuple[Fate, ...] = "removed", "blanked", "past_retention"


class Forgetting:
    """Decides each row's fate by itself, so that rows may come in any order and any batches."""

    def __init__(self, definitions: Definitions, requests: Requests, oldest: int = 0) -> None:
        self._definitions = definitions
        self._requests = requests
        self._oldest = oldest

    def fates(self, part: Part, rows: pa.Table) -> dict[Fate, Flags]:
        """Mark the rows of each fate. None has two, and a request's row has none."""
        if part.kind == "request":
            return {fate: np.zeros(len(rows), bool) for fate in FATES}
        of_kind = self._of_adds if part.kind == "add" else self._of_changes
        removed, blanked = of_kind(part.feature, rows)
        # A change that is past the retention covers only adds that are too.
        old = (micros(rows["timestamp"]) < self._oldest) & ~removed
        return {"removed": removed, "past_retention": old, "blanked": blanked & ~(removed | old)}

    def naming_erased_ids(self, part: Part, rows: pa.Table) -> Flags:
        """Mark the rows whose value or details must not be shown."""
        if part.kind == "add":
            return self._requests.held(self._feature(part.feature), Items.of(rows))
        return self._of_changes(part.feature, rows)[1]

    def _feature(self, key: str) -> Feature:
        return self._definitions.by_key.get(key) or _bare(key)

    def _of_adds(self, key: str, rows: pa.Table) -> tuple[Flags, Flags]:
        feature, items = self._feature(key), Items.of(rows)
        own, held = self._requests.own(feature, items), self._requests.held(feature, items)
        return (own, held) if feature.kind == "scalar" else (own | held, np.zeros_like(held))

    def _of_changes(self, scope: str, rows: pa.Table) -> tuple[Flags, Flags]:
        """A change that names an erased id goes only if the erasure covers all that it does.

        Otherwise it loses its value and keeps the hash, as the store's marker does.
        """
        removed = covered_by(self._requests, scope, rows)
        entity, _, name = scope.partition(".")
        versions = self._definitions.covered(entity, name.partition("@")[0])
        items = Items.of(rows)
        at_any_time = replace(items, times=np.zeros_like(items.times))
        naming = np.zeros_like(removed)
        for version in versions:
            naming |= self._requests.held(version, at_any_time)
        reached = self._definitions.reached_by(Removal(entity, "", 0, name, is_change=True))
        if reached and naming.any():
            removed |= np.all([self._requests.held(one, items) for one in reached], axis=0)
        return removed, naming


def left_of(rows: pa.Table, fates: dict[Fate, Flags], counts: Counter[str]) -> pa.Table:
    """Return the rows as their fates leave them, and count each fate."""
    found = {fate: int(marked.sum()) for fate, marked in fates.items()}
    counts.update(found)
    if found["blanked"]:
        place = rows.schema.get_field_index("value")
        values = pc.if_else(fates["blanked"], None, rows["value"])
        rows = rows.set_column(place, rows.schema.field(place), values)
    if found["removed"] or found["past_retention"]:
        rows = rows.filter(~(fates["removed"] | fates["past_retention"]))
    return rows


def covered_by(requests: Requests, scope: str, removals: pa.Table) -> Flags:
    """Mark the removals of one scope that a request covers, in all of their scope and time."""
    hashes = pc.dictionary_encode(removals["value_hash"].combine_chunks(), null_encoding="encode")
    values = Coded(hashes.indices.to_numpy(), hashes.dictionary)
    entity_ids = Coded.of(removals["entity_id"]).as_usual_ids()
    as_items = _Hashed(entity_ids, values, values, micros(removals["timestamp"]))
    return requests.own(_bare(scope), as_items)


class _Hashed(Items):
    """Each removal as the latest item that it covers, whose value is known only by its hash."""

    @cached_property
    def value_hashes(self) -> pa.Array:
        return self.values.distinct


def _bare(key_or_scope: str) -> Feature:
    """Return a feature with all that its own entity's requests go by."""
    entity, _, name = key_or_scope.partition("@")[0].partition(".")
    return Feature(entity, name)
