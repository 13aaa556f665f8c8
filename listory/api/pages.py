"""`GET /v1/lists/{feature}/{id}`: its parameters, and its body in both directions."""

import json
import re
from contextlib import suppress
from datetime import datetime
from numbers import Integral
from typing import Annotated, Self

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from listory.core import bounds, keys, limits, times
from listory.core.changes import Row
from listory.core.errors import InvalidInput
from listory.core.keys import Span
from listory.core.model import Item, Page
from listory.core.text import safe_repr, suggest

_CURSOR = re.compile("[0-9a-f]{48}|[0-9a-f]{80}")  # A cursor is the key of the last item served.
_ROWS_AT_A_TIME = 500

Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
_BOUND = "An ISO 8601 time, microseconds since 1970, or a duration before now such as 1h."
SINCE = Meta(description=f"Only items at or after this. {_BOUND}")
UNTIL = Meta(description=f"Only items before this. {_BOUND}")
LIMIT_SCHEMA = {"minimum": 1, "maximum": limits.PAGE_ITEMS}


class PageQuery(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Which items of a list to get."""

    since: Annotated[str, SINCE] | None = None
    until: Annotated[str, UNTIL] | None = None
    limit: Annotated[
        int,
        Meta(
            description="At most this many items. A page also ends at 4 MiB.",
            extra_json_schema=LIMIT_SCHEMA,
        ),
    ] = limits.DEFAULT_PAGE_ITEMS
    cursor: Annotated[str, Meta(description="The `next` of the page before.")] | None = None
    details: Annotated[bool, Meta(description="Include each item's details.")] = False

    @property
    def is_newest(self) -> bool:
        return self.since is None and self.until is None and self.cursor is None

    @classmethod
    def parse(cls, parameters: dict[str, object]) -> Self:
        """Check a URL's parameters or a caller's arguments, so that both are judged alike."""
        limit = checked_limit(parameters.get("limit", limits.DEFAULT_PAGE_ITEMS))
        try:
            query = msgspec.convert(parameters | {"limit": limit}, cls, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            if unknown := parameters.keys() - cls.__struct_fields__:
                name = min(unknown)
                hint = suggest(name, cls.__struct_fields__)
                raise InvalidInput(f"unknown parameter {safe_repr(name)} ({hint})") from None
            raise InvalidInput(f"bad parameter: {safe_repr(str(error))}") from None
        query.span(now=0)  # Bad text is refused here, before a client tries to put it in a URL.
        return query

    def span(self, now: int) -> Span:
        """Return the keys that the page may hold."""
        span = bounds.span_of(self.since, self.until, now)
        if self.cursor is None:
            return span
        if not _CURSOR.fullmatch(self.cursor):
            raise InvalidInput(f"{safe_repr(self.cursor)} is not the `next` of an earlier page")
        return Span(span.low, min(span.high, bytes.fromhex(self.cursor)))


class ItemBody(Struct):
    """One item of a list."""

    value: Annotated[Raw, Meta(description="Any JSON value but null.")]
    timestamp: Time
    details: Annotated[Raw, Meta(description="An object, if asked for.")] | UnsetType = UNSET


class PageBody(Struct):
    """Items, newest first."""

    items: list[ItemBody]
    next: Annotated[str | None, Meta(description="The cursor for more items, if there are any.")]


def checked_limit(given: object, argument: str = "limit", query_name: str | None = None) -> int:
    """Check a number of items to get, given as any kind of whole number or as its digits."""
    if type(given) not in (int, bool) and isinstance(given, Integral):
        given = int(given)
    with suppress(msgspec.ValidationError, UnicodeError):
        if 1 <= (limit := msgspec.convert(given, int, strict=False)) <= limits.PAGE_ITEMS:
            return limit
    place = "" if query_name is None else f"query {safe_repr(query_name)}: "
    raise InvalidInput(
        f"{place}{argument} is from 1 to {limits.PAGE_ITEMS:,}, not {safe_repr(given)}",
        "over_limit",
    )


class RowPage(Struct, gc=False):
    """A page as the engine reads it: stored rows, newest first, and the cursor for more."""

    rows: list[Row]
    next: str | None


def encode_page(page: RowPage) -> bytes:
    """Write a `PageBody`. Stored values are JSON already, so they are only put together."""
    rows = page.rows
    if len(rows) <= _ROWS_AT_A_TIME:
        items = _encode_items(rows)
    else:  # One emoji would make every character of a long text take four bytes.
        starts = range(0, len(rows), _ROWS_AT_A_TIME)
        items = b",".join([_encode_items(rows[at : at + _ROWS_AT_A_TIME]) for at in starts])
    return b'{"items":[%b],"next":%b}' % (items, msgspec.json.encode(page.next))


def _encode_items(rows: list[Row]) -> bytes:
    timestamps = times.to_texts([keys.timestamp_of(row.key) for row in rows])
    items = [
        f'{{"value":{row.value},"timestamp":"{timestamp}","details":{row.details}}}'
        if row.details
        else f'{{"value":{row.value},"timestamp":"{timestamp}"}}'
        for row, timestamp in zip(rows, timestamps, strict=True)
    ]
    return ",".join(items).encode()


def decode_page(body: bytes) -> Page:
    page = json.loads(body)
    items = (
        Item(item["value"], datetime.fromisoformat(item["timestamp"]), item.get("details"))
        for item in page["items"]
    )
    return Page(items, page["next"])
