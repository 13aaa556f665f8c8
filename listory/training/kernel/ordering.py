"""The order of items that share a time, which is that of their keys in the store."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from listory.core import keys
from listory.core.model import Feature
from listory.core.values import identity_text
from listory.history.arrays import Coded, Flags, Ints, order_by
from listory.history.items import Items


def list_order(
    items: Items, features: Sequence[Feature], places: Ints, arrivals: Ints | None = None
) -> tuple[Ints, Flags]:
    """Return the order by entity and then key, and which items in it repeat the one before.

    `places` says which of the features each item is from. They are in the order of their keys.
    Of duplicates, the one with the earliest of the `arrivals` comes first.
    """
    order = order_by(items.entity_ids.codes, items.times)
    is_tied = _repeats([items.entity_ids.codes[order], items.times[order]])
    is_repeat = np.zeros(len(order), bool)
    if is_tied.any():
        among = np.flatnonzero(is_tied | np.append(is_tied[1:], False))
        rows = order[among]
        tied = items.take(rows).compacted()
        sort_keys: list[Ints] = [
            np.cumsum(~is_tied[among]),
            *tie_breakers(tied, features, places[rows]),
        ]
        # The details come last, so that every runner keeps the same one of two duplicates.
        last_keys = [tied.details.ranks(), *([] if arrivals is None else [arrivals[rows]])]
        within: Ints = np.lexsort([*last_keys, *sort_keys[::-1]])
        order[among] = rows[within]
        is_repeat[among] = _repeats([one[within] for one in sort_keys])
    return order, is_repeat


def tie_breakers(items: Items, features: Sequence[Feature], places: Ints) -> list[Ints]:
    """Return the items' ranks by their value's hash, by their identity's, and by feature."""
    identities = [_identities(items.details, feature) for feature in features]
    ranks = Coded.of(pa.chunked_array([one.as_arrow() for one in identities])).ranks()
    own = ranks.reshape(len(features), len(items))[places, np.arange(len(items))]
    return [items.values.mapped(lambda value: value and _hash(value)).ranks(), own, places]


def _identities(details: Coded, feature: Feature) -> Coded:
    names = feature.identity
    return details.mapped(lambda text: _hash(identity_text(names, text or "")) if names else "")


def _hash(text: str) -> str:
    return keys.value_hash(text).hex()


def _repeats(columns: Sequence[Ints]) -> Flags:
    is_same = np.zeros(len(columns[0]), bool)
    is_same[1:] = np.logical_and.reduce([column[1:] == column[:-1] for column in columns])
    return is_same
