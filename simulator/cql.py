"""What the CQL store's own statements write on the model of the replicas.

A row whose cells are written apart has one entry for each, with the column's name last in its key.
"""

import math

from listory.core import times
from listory.stores.cql import schema, statements
from listory.stores.cql.session import Values
from listory.stores.stored_format import NEWEST_FORMAT
from simulator.replicas import Cell, Partition, PartitionKey

KEYSPACE = "simulated"
ITEMS, SCALARS, MARKERS = "list_items", "scalar_values", "removal_markers"
UNSWEPT, NOTES = "unswept_erasures", "notes"
FEATURES: PartitionKey = "features", "", ""
COUNTERS: PartitionKey = "counters", "", ""
VALUE, IS_BLANK = ("value",), ("is_blank",)

# A statement's text is mapped back to its name in `statements`.
NAMES = {
    statements.in_keyspace(text, KEYSPACE): name
    for name, text in vars(statements).items()
    if name.isupper() and isinstance(text, str)
}
# The store asks these of a healthy ScyllaDB cluster. No fault touches them.
FIXED_ANSWERS: dict[str, list[Values]] = {
    "OWN_PLACE": [("dc", "rack")],
    "PEERS_PLACES": [("dc", "rack")] * 2,
    "TABLES_IN": [(table,) for table in ("scylla_local", *schema.TABLES)],
    "COLUMNS_IN": list(schema.ADDED_COLUMNS),
    "SCYLLA_SETTING": [("3",)],  # A threshold of so few KiB makes several packs of a few rows.
    "GET_FORMAT": [(NEWEST_FORMAT,)],
    "VIEW_ID": [("index",)],
    "INDEX_BUILT_HERE": [(schema.INDEX,)],
    "VIEW_BUILD_STATES": [("SUCCESS",)] * 3,
    "GET_SCHEMAS": [],
}

Write = tuple[PartitionKey, Partition]


def to_write(name: str, values: Values, now: int, senders_time: int) -> Write:
    """Return what the statement writes. An unknown one fails the run.

    One with no timestamp of its own gets the time on its sender's clock, as the drivers give it.
    """
    write = _to_entity(name, values, now) or _to_bookkeeping(name, values, senders_time)
    assert write, f"{name} is not modelled"
    return write


def _to_entity(name: str, values: Values, now: int) -> Write | None:
    def live(at: int, ttl_seconds: int, *columns: object) -> Cell:
        return Cell(
            at, False, now + ttl_seconds * times.SECOND if ttl_seconds else math.inf, columns
        )

    match name, values:
        case "PUT_ITEM", (feature, owner, key, value, details, at, ttl):
            return (ITEMS, feature, owner), Partition({(key,): live(at, ttl, value, details)})
        case "DELETE_ITEM", (at, feature, owner, key):
            return (ITEMS, feature, owner), Partition({(key,): Cell(at, True)})
        case "CLEAR_LIST", (at, feature, owner):
            return (ITEMS, feature, owner), Partition(ranges={(None, at)})
        case "PUT_SCALAR", (feature, owner, value, at, ttl):
            return (SCALARS, feature, owner), Partition({VALUE: live(at, ttl, value)})
        case "BLANK_SCALAR", (at, ttl, feature, owner):
            blank = Partition({VALUE: Cell(at, True), IS_BLANK: live(at, ttl)})
            return (SCALARS, feature, owner), blank
        case "CLEAR_SCALAR", (at, feature, owner):
            return (SCALARS, feature, owner), Partition(ranges={(None, at)})
        case "PUT_REQUEST_MARKER", (entity, owner, *key, at):
            return (MARKERS, entity, owner), Partition({(*key, "is_request"): live(at, 0)})
        case "PUT_CHANGE_MARKER", (entity, owner, *key, at):
            return (MARKERS, entity, owner), Partition({(*key, "is_change"): live(at, 0)})
        case "DELETE_OLDER_MARKERS", (at, entity, owner, before):
            return (MARKERS, entity, owner), Partition(ranges={(before, at)})
    return None


def _to_bookkeeping(name: str, values: Values, senders_time: int) -> Write | None:
    def live(*columns: object, at: int = senders_time) -> Cell:
        return Cell(at, False, columns=columns)

    match name, values:
        case "PUT_UNSWEPT", (bucket, *key, listed_at):
            return (UNSWEPT, "", str(bucket)), Partition({tuple(key): live(listed_at)})
        case "DELETE_UNSWEPT", (bucket, *key):
            return (UNSWEPT, "", str(bucket)), Partition({tuple(key): Cell(senders_time, True)})
        case "RAISE_COUNTER", (counter, value, at):
            return COUNTERS, Partition({(counter,): live(value, at=at)})
        case "PUT_NOTE", (section, key, text):
            return (NOTES, "", section), Partition({(key,): live(text)})
        case "DELETE_NOTE", (section, key):
            return (NOTES, "", section), Partition({(key,): Cell(senders_time, True)})
        case "PUT_DEFINITION_AND_OPTIONS", (key, *columns):
            return FEATURES, Partition({(key,): live(*columns)})
    return None
