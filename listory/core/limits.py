"""Every stated limit on input. docs/data-model.md lists them for users."""

import re

from listory.core.errors import InvalidInput

KIB = 1024
MIB = 1024 * KIB

ENTITY_ID_BYTES = KIB
JSON_BYTES = 4 * KIB  # A value may be this large, and so may its details.
JSON_DEPTH = 32
IDENTITY_DETAILS = 8
IDENTITY_NAME_BYTES = 256
DESCRIPTION_BYTES = KIB
ADD_ITEMS = 1000
ADD_BYTES = MIB
RECORD_BYTES = MIB
RECORD_VALUES = 100_000
RECORD_DEPTH = 100
DEFAULT_PAGE_ITEMS = 100
PAGE_ITEMS = 10_000
PAGE_BYTES = 4 * MIB

QUERIES = 32  # One request may hold this many.
QUERY_ENTITIES = 1000
QUERY_VALUES = 10_000
QUERY_COUNTS = 1_000_000  # This bounds entities times values, over the whole request.
QUERY_BYTES = 4 * MIB
CONDITIONS = 16  # A query's `where` may test this many details.
WHERE_VALUES = 1000
QUERY_NAME_BYTES = 256  # An op, or a detail's name in a query, may be this long.
AGGREGATE_WINDOWS = 8
AGGREGATE_BYTES = 32 * MIB  # One list's groups and distinct values may take this much memory.
AGGREGATE_OPS = 16
DEFAULT_TOP_GROUPS = 10
TOP_GROUPS = 1000
MERGED_FEATURES = 8
VIA_LISTS = 1000
ANSWER_BYTES = 16 * MIB
DEFAULT_SCANNED_ITEMS = 10_000
SCANNED_ITEMS = 100_000
DEFAULT_DEADLINE_MS = 5000
DEADLINE_MS = 60_000
DEFAULT_TIMEOUT_SECONDS = 5.0
DEFAULT_CACHE_BYTES = 64 * MIB

API_KEY = re.compile(r"[!-+\--~]+")  # A key is printable ASCII, with no space or comma.


def exceeded(what: str, limit: int, unit: str) -> InvalidInput:
    return InvalidInput(f"{what} is over the limit of {limit:,} {unit}", "over_limit")
