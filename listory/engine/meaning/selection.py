"""Which rows a query is about: a span of time, and conditions on their fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import msgspec

from listory.api.queries import AggregateRequest, ScanRequest
from listory.core import bounds, keys
from listory.core.changes import Row
from listory.core.conditions import Condition, StoredCondition
from listory.core.errors import InvalidInput
from listory.core.keys import Span
from listory.core.text import safe_repr
from listory.core.values import parse_all

VALUE = "$value"  # In place of a detail's name, this stands for the item's value.
ALL = "all"  # This window has no start of its own.


class Window(NamedTuple):
    name: str
    start: int
    slides: bool  # Its start moves with the clock.

    @property
    def low(self) -> bytes:
        return keys.time_prefix(max(self.start, 0))


_ALL_WINDOWS = (Window(ALL, 0, slides=False),)


@dataclass(frozen=True)
class Selection:
    """A query's bounds, with the clock at one time. A list or a count has just one window."""

    windows: tuple[Window, ...]  # These are in the request's order.
    span: Span  # This takes in all of the windows.
    end: int  # Windows and ages count back from here.
    where: Mapping[str, Condition]
    needs_details: bool = False
    end_moves: bool = False  # Its `until` is a duration.

    @classmethod
    def of(cls, request: ScanRequest, now: int) -> Self:
        if _takes_everything(request):  # Most queries take this short way.
            return cls(_ALL_WINDOWS, keys.ALL_TIME, now, {})
        span = bounds.span_of(request.since, request.until, now)
        end = now if request.until is None else keys.timestamp_of(span.high)
        whole = Window(ALL, keys.timestamp_of(span.low), bounds.is_relative(request.since))
        windows = []
        for argument, name in _window_names(request):
            start = whole.start if name == ALL else end - bounds.length_of(name, argument)
            slides = whole.slides or (name != ALL and request.until is None)
            windows.append(Window(name, max(start, whole.start), slides))
        low = min(window.low for window in windows)
        where, end_moves = _conditions(request), bounds.is_relative(request.until)
        needs_details = any(name != VALUE for name in where)
        return cls(tuple(windows), Span(low, span.high), end, where, needs_details, end_moves)

    def matching(self, rows: list[Row]) -> list[Row]:
        if not self.where:
            return rows
        fields = Fields(rows)
        verdicts = [map(condition, fields[name]) for name, condition in self.where.items()]
        return [row for row, *passed in zip(rows, *verdicts, strict=True) if all(passed)]


class Fields:
    """Some rows' values and details as columns, with None where a row has no such detail."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows

    def __getitem__(self, name: str) -> list[Any]:
        if name == VALUE:
            return parse_all([row.value for row in self._rows])
        return [details.get(name) for details in self._details]

    @cached_property
    def _details(self) -> list[dict[str, Any]]:
        return parse_all([row.details or "{}" for row in self._rows])


def _takes_everything(request: ScanRequest) -> bool:
    is_unbounded = request.since is None and request.until is None and request.window is None
    return is_unbounded and not (request.where or isinstance(request, AggregateRequest))


def _window_names(request: ScanRequest) -> list[tuple[str, str]]:
    """Return each window's name, after the argument that gave it."""
    several = request.windows if isinstance(request, AggregateRequest) else []
    if request.window is None:
        return [("windows", name) for name in dict.fromkeys(several or [ALL])]
    if several or request.since is not None:
        raise InvalidInput(f"give either window or {'windows' if several else 'since'}, not both")
    return [("window", request.window)]


def _conditions(request: ScanRequest) -> dict[str, Condition]:
    conditions: dict[str, Condition] = {}
    for name, given in request.where.items():
        try:
            conditions[name] = StoredCondition(msgspec.to_builtins(given))
        except InvalidInput as error:
            raise InvalidInput(f"where {safe_repr(name)}: {error}", error.reason) from None
    return conditions
