"""Every statement but the DDL. `in_keyspace` fills in what is in braces."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import TypeVar

from listory.stores.cql.session import Values

T = TypeVar("T")
# Runs one of these statements in the keyspace, at quorum, once for each set of values.
Run = Callable[[str, Sequence[Values]], Awaitable[list[list[Values]]]]

KEYS_PER_QUERY = 100  # This is ScyllaDB's limit on an IN.
NEWEST_MARKERS = 16  # A query that several entities share reads this many of each.

# A read leaves these columns out until the store has been upgraded.
_ADDED_COLUMNS = {
    "options": ", options",
    "blanked_at": ", WRITETIME(is_blank)",
    "flags": ", is_request, is_change",
}

TABLES_IN = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = ?"
COLUMNS_IN = "SELECT table_name, column_name FROM system_schema.columns WHERE keyspace_name = ?"
KEYSPACE_NAMED = "SELECT keyspace_name FROM system_schema.keyspaces WHERE keyspace_name = ?"

INDEX_NAMED = (
    "SELECT index_name FROM system_schema.indexes "
    "WHERE keyspace_name = ? AND table_name = 'list_items' AND index_name = ?"
)
# Both servers keep the keyspace's name in this table's `table_name`.
INDEX_BUILT_HERE = (
    'SELECT index_name FROM system."IndexInfo" WHERE table_name = ? AND index_name = ?'
)
VIEW_ID = "SELECT id FROM system_schema.views WHERE keyspace_name = ? AND view_name = ?"
VIEW_BUILD_STATES = (
    "SELECT status FROM system_distributed.view_build_status "
    "WHERE keyspace_name = ? AND view_name = ?"
)

OWN_PLACE = "SELECT data_center, rack FROM system.local WHERE key = 'local'"
PEERS_PLACES = "SELECT data_center, rack FROM system.peers"
SCYLLA_SETTING = "SELECT value FROM system.config WHERE name = ?"
CASSANDRA_SETTING = "SELECT value FROM system_views.settings WHERE name = ?"
SCYLLA_VERSION = "SELECT version FROM system.versions"

GET_FORMAT = "SELECT version FROM {keyspace}.store_format WHERE product = 'listory' LIMIT 1"
PUT_FORMAT = "INSERT INTO {keyspace}.store_format (product, version) VALUES ('listory', ?)"

GET_DEFINITIONS = (
    "SELECT feature_key, ttl_micros, value_type, retired, kind{options} FROM {keyspace}.features "
    "WHERE product = 'listory'"
)
# Leaves `retired` alone, so that no race can bring a feature back.
PUT_DEFINITION = (
    "INSERT INTO {keyspace}.features (product, feature_key, ttl_micros, value_type, kind) "
    "VALUES ('listory', ?, ?, ?, ?)"
)
PUT_DEFINITION_AND_OPTIONS = (
    "INSERT INTO {keyspace}.features (product, feature_key, ttl_micros, value_type, kind, options) "
    "VALUES ('listory', ?, ?, ?, ?, ?)"
)
RETIRE = (
    "UPDATE {keyspace}.features SET retired = true WHERE product = 'listory' AND feature_key = ?"
)
RESTORE = (
    "UPDATE {keyspace}.features SET retired = false WHERE product = 'listory' AND feature_key = ?"
)

GET_NOTES = "SELECT name, note FROM {keyspace}.notes WHERE section = ?"
PUT_NOTE = "INSERT INTO {keyspace}.notes (section, name, note) VALUES (?, ?, ?)"
DELETE_NOTE = "DELETE FROM {keyspace}.notes WHERE section = ? AND name = ?"

GET_SCHEMAS = "SELECT avro_schema FROM {keyspace}.topic_schemas WHERE topic = ?"
PUT_SCHEMA = (
    "INSERT INTO {keyspace}.topic_schemas (topic, fingerprint, avro_schema) VALUES (?, ?, ?)"
)

GET_CLOSED_LETTERS = (
    "SELECT letter_id, state FROM {keyspace}.closed_letters WHERE letter_id IN ? AND topic = ?"
)
CLOSE_LETTER = "INSERT INTO {keyspace}.closed_letters (topic, letter_id, state) VALUES (?, ?, ?)"

PUT_ITEM = (
    "INSERT INTO {keyspace}.list_items (feature_key, entity_id, item_key, value, details) "
    "VALUES (?, ?, ?, ?, ?) USING TIMESTAMP ? AND TTL ?"
)
GET_ITEMS = (
    "SELECT item_key, value, details FROM {keyspace}.list_items "
    "WHERE feature_key = ? AND entity_id = ? AND item_key >= ? AND item_key < ? LIMIT ?"
)
GET_VALUES = GET_ITEMS.replace(", details", "")
COUNT_ITEMS = (
    "SELECT entity_id, COUNT(*), MIN(item_key) FROM {keyspace}.list_items "
    "WHERE feature_key = ? AND entity_id IN ? AND item_key >= ? AND item_key < ? "
    "GROUP BY feature_key, entity_id"
)
FIND_KEYS = (
    "SELECT item_key FROM {keyspace}.list_items "
    "WHERE feature_key = ? AND entity_id = ? AND value = ? AND item_key <= ? LIMIT ?"
)
SLICE_KEYS = GET_ITEMS.replace(", value, details", "")
DELETE_ITEM = (
    "DELETE FROM {keyspace}.list_items USING TIMESTAMP ? "
    "WHERE feature_key = ? AND entity_id = ? AND item_key = ?"
)
CLEAR_LIST = (
    "DELETE FROM {keyspace}.list_items USING TIMESTAMP ? WHERE feature_key = ? AND entity_id = ?"
)

PUT_SCALAR = (
    "INSERT INTO {keyspace}.scalar_values (feature_key, entity_id, value) VALUES (?, ?, ?) "
    "USING TIMESTAMP ? AND TTL ?"
)
# Of two values at one time, the one that expires later wins. So a blank is not a value: it is a
# tombstone that wins the tie, and a cell that hides older values once the tombstone is purged.
BLANK_SCALAR = (
    "UPDATE {keyspace}.scalar_values USING TIMESTAMP ? AND TTL ? "
    "SET value = null, is_blank = true WHERE feature_key = ? AND entity_id = ?"
)
GET_SCALARS = (
    "SELECT entity_id, value, WRITETIME(value){blanked_at} FROM {keyspace}.scalar_values "
    "WHERE feature_key = ? AND entity_id IN ?"
)
CLEAR_SCALAR = (
    "DELETE FROM {keyspace}.scalar_values USING TIMESTAMP ? WHERE feature_key = ? AND entity_id = ?"
)

PUT_MARKER = (
    "INSERT INTO {keyspace}.removal_markers "
    "(entity_type, entity_id, removed_at, feature_name, value_hash) "
    "VALUES (?, ?, ?, ?, ?) USING TIMESTAMP ?"
)
PUT_REQUEST_MARKER = (
    "INSERT INTO {keyspace}.removal_markers "
    "(entity_type, entity_id, removed_at, feature_name, value_hash, is_request) "
    "VALUES (?, ?, ?, ?, ?, true) USING TIMESTAMP ?"
)
PUT_CHANGE_MARKER = PUT_REQUEST_MARKER.replace("is_request", "is_change")
_ALL_MARKERS = (
    "SELECT entity_type, entity_id, removed_at, feature_name, value_hash{flags} "
    "FROM {keyspace}.removal_markers"
)
_MARKERS = f"{_ALL_MARKERS} WHERE entity_type = ?"
GET_MARKERS = (
    f"{_MARKERS} AND entity_id IN ? AND removed_at >= ? PER PARTITION LIMIT {NEWEST_MARKERS}"
)
MARKERS_BETWEEN = f"{_MARKERS} AND entity_id = ? AND removed_at >= ? AND removed_at < ?"
PAGE_OF_MARKERS = f"{MARKERS_BETWEEN} LIMIT ?"
ONE_MARKER = (
    f"{_MARKERS} AND entity_id = ? AND removed_at = ? AND feature_name = ? AND value_hash = ?"
)
DELETE_OLDER_MARKERS = (
    "DELETE FROM {keyspace}.removal_markers USING TIMESTAMP ? "
    "WHERE entity_type = ? AND entity_id = ? AND removed_at < ?"
)

PUT_UNSWEPT = (
    "INSERT INTO {keyspace}.unswept_erasures "
    "(bucket, entity_type, entity_id, erased_at, listed_at) VALUES (?, ?, ?, ?, ?)"
)
GET_UNSWEPT = (
    "SELECT entity_type, entity_id, erased_at, listed_at FROM {keyspace}.unswept_erasures "
    "WHERE bucket = ? AND (entity_type, entity_id, erased_at) > (?, ?, ?) LIMIT ?"
)
DELETE_UNSWEPT = (
    "DELETE FROM {keyspace}.unswept_erasures "
    "WHERE bucket = ? AND entity_type = ? AND entity_id = ? AND erased_at = ?"
)
GET_COUNTERS = "SELECT name, value FROM {keyspace}.counters WHERE product = 'listory'"
RAISE_COUNTER = (
    "INSERT INTO {keyspace}.counters (product, name, value) VALUES ('listory', ?, ?) "
    "USING TIMESTAMP ?"
)

_IN_TOKEN_RANGE = " WHERE token({0}) > ? AND token({0}) <= ?".format
SCAN_ITEMS = (
    "SELECT feature_key, entity_id, item_key, value, details FROM {keyspace}.list_items"
    + _IN_TOKEN_RANGE("feature_key, entity_id")
)
SCAN_SCALARS = (
    "SELECT feature_key, entity_id, value, WRITETIME(value){blanked_at} "
    "FROM {keyspace}.scalar_values" + _IN_TOKEN_RANGE("feature_key, entity_id")
)
SCAN_MARKERS = _ALL_MARKERS + _IN_TOKEN_RANGE("entity_type, entity_id")
SCAN_CLOSED_LETTERS = (
    "SELECT topic, letter_id, state FROM {keyspace}.closed_letters" + _IN_TOKEN_RANGE("letter_id")
)
SCAN_SCHEMAS = (
    "SELECT topic, fingerprint, avro_schema FROM {keyspace}.topic_schemas"
    + _IN_TOKEN_RANGE("topic")
)
SCAN_NOTES = "SELECT section, name, note FROM {keyspace}.notes" + _IN_TOKEN_RANGE("section")


@cache
def in_keyspace(cql: str, keyspace: str, is_upgraded: bool = True) -> str:
    """Return the statement as it is sent."""
    added = _ADDED_COLUMNS if is_upgraded else dict.fromkeys(_ADDED_COLUMNS, "")
    return cql.format(keyspace=f'"{keyspace}"', **added)


def in_chunks(things: Sequence[T]) -> list[list[T]]:
    """Split the things into lists that each fit one IN."""
    return [list(things[at : at + KEYS_PER_QUERY]) for at in range(0, len(things), KEYS_PER_QUERY)]
