"""The tables, and the form that keys take in them. Bytes are hex, which sorts as they do."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from listory.core import keys
from listory.stores.records import Marker

ITEMS, MARKERS, SCALARS, CATALOG = "list_items", "removal_markers", "scalar_values", "catalog"
BY_VALUE = "by_value"
EXPIRING = ITEMS, SCALARS
_KEYS = {
    ITEMS: ("owner", "item_key"),
    MARKERS: ("owner", "marker"),
    SCALARS: ("owner",),
    # It holds definitions, schemas, notes, closed letters, unswept erasures and the format.
    CATALOG: ("section", "entry"),
}


@dataclass(frozen=True)
class Tables:
    """The names and definitions of one store's tables."""

    prefix: str

    def name(self, table: str) -> str:
        return f"{self.prefix}.{table}"

    def definitions(self) -> list[dict[str, Any]]:
        """The arguments of each CreateTable."""
        found = []
        for table, key in _KEYS.items():
            attributes = [*key, "value_key"] if table == ITEMS else key
            definition: dict[str, Any] = {
                "TableName": self.name(table),
                "BillingMode": "PAY_PER_REQUEST",
                "KeySchema": _key_schema(*key),
                "AttributeDefinitions": [
                    {"AttributeName": a, "AttributeType": "S"} for a in attributes
                ],
            }
            if table == ITEMS:  # Only a local index can be read consistently.
                index = {"IndexName": BY_VALUE, "KeySchema": _key_schema("owner", "value_key")}
                definition["LocalSecondaryIndexes"] = [
                    index | {"Projection": {"ProjectionType": "KEYS_ONLY"}}
                ]
            found.append(definition)
        return found


def _key_schema(*names: str) -> list[dict[str, str]]:
    return [
        {"AttributeName": n, "KeyType": k} for n, k in zip(names, ("HASH", "RANGE"), strict=False)
    ]


def owner(name: str, entity_id: str) -> str:
    """A partition key, from a feature key or an entity type. Neither can hold a #."""
    return f"{name}#{entity_id}"


def split_owner(item: Mapping[str, Any]) -> tuple[str, str]:
    name, _, entity_id = item["owner"].partition("#")
    return name, entity_id


def value_key(item_key: bytes) -> str:
    """The hash first, so that the index keeps a value's items together, in order of time."""
    return (keys.hash_of(item_key) + item_key[:8] + keys.identity_of(item_key)).hex()


def just_below(bound: bytes) -> str:
    """The highest item key under it, since BETWEEN takes in both of its ends."""
    return max(0, keys.as_number(bound) - 1).to_bytes(keys.LONGEST_BYTES).hex()


def marker_key(marker: Marker) -> str:
    time = keys.time_prefix(marker.removed_at)
    return f"{time.hex()}#{marker.feature_name}#{marker.value_hash.hex()}"


def marker_from(item: Mapping[str, Any]) -> Marker:
    time, name, value_hash = item["marker"].split("#")
    flags = item.get("is_request"), item.get("is_change")
    return Marker.stored(*split_owner(item), int(time, 16), name, bytes.fromhex(value_hash), *flags)
