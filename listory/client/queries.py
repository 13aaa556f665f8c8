"""Queries as a Python caller writes them, and the request that they make."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, TypeVar

from listory.api.pages import checked_limit
from listory.api.queries import QueryRequest, convert_request
from listory.client.results import (  # noqa: F401 - Older pickles look for these here.
    CountResult,
    Failure,
    ListResult,
    Results,
    ScalarResult,
)
from listory.core import bounds, limits
from listory.core.bounds import Bound, Duration
from listory.core.conditions import Condition
from listory.core.errors import InvalidInput
from listory.core.model import EntityId
from listory.core.text import safe_repr
from listory.core.values import json_value, stored_id

T = TypeVar("T")

_BUILTIN = {type(None), bool, int, float, str, list}
_LISTED = "entity_ids", "values", "windows", "ops"


@dataclass(frozen=True)
class Column:
    """Stands for a column of the rows that `feature_table` is given."""

    name: str


@dataclass(frozen=True)
class _Query:
    def __post_init__(self) -> None:
        # A generator would run out at a retry.
        for name in vars(self).keys() & _LISTED:
            convert = _listed_or_column if name in _LISTED[:2] else listed
            object.__setattr__(self, name, convert(getattr(self, name), name))


@dataclass(frozen=True)
class ScalarQuery(_Query):
    """Asks for each entity's value."""

    kind: ClassVar[str] = "scalar"
    feature: str
    entity_ids: Iterable[EntityId] | Column


@dataclass(frozen=True)
class _ScanQuery(_Query):
    """Says which items a query is about. Several features are merged into one list, by time."""

    feature: str | Sequence[str]
    entity_ids: Iterable[EntityId] | Column
    _: KW_ONLY
    since: "Bound | None" = None
    until: "Bound | None" = None
    window: "Duration | None" = None
    where: Mapping[str, Any] | None = None
    via: str | None = None
    via_limit: int = limits.VIA_LISTS


@dataclass(frozen=True, kw_only=True)
class ListQuery(_ScanQuery):
    """Asks for each entity's newest items.

    With `distinct`, only each value's newest item is kept, and then `limit` applies.
    """

    kind: ClassVar[str] = "list"
    limit: int = limits.DEFAULT_PAGE_ITEMS
    distinct: bool = False
    details: bool = False
    max_scanned: int = limits.DEFAULT_SCANNED_ITEMS


@dataclass(frozen=True)
class CountQuery(_ScanQuery):
    """Asks how often each value is among each entity's newest `max_scanned` items."""

    kind: ClassVar[str] = "count"
    values: Iterable[Any] | Column
    _: KW_ONLY
    max_scanned: int = limits.DEFAULT_SCANNED_ITEMS


@dataclass(frozen=True, kw_only=True)
class AggregateQuery(_ScanQuery):
    """Asks for totals of each entity's items, for each of `windows`.

    `ops` are "count", "distinct", "sum:rating", "mean:rating", "min:rating", "max:rating", or a
    count that halves with age, such as "decayed:7d". With `group_by`, each window also has the
    `top` groups by the first op.
    """

    kind: ClassVar[str] = "aggregate"
    windows: Iterable[Duration] = ()
    ops: Iterable[str] = ("count",)
    group_by: str | None = None
    top: int = limits.DEFAULT_TOP_GROUPS
    max_scanned: int | None = None  # By default a plain count has no bound, and others 10,000.


Query = ListQuery | CountQuery | AggregateQuery | ScalarQuery


def listed(things: Iterable[T] | Column, what: str) -> list[T]:
    if isinstance(things, Column):
        raise InvalidInput(f"{what} is a Column, which only feature_table can fill in")
    if isinstance(things, str | bytes | Mapping) or not isinstance(things, Iterable):
        raise InvalidInput(f"{what} must be a list, not {safe_repr(things)}")
    return list(things)


def _listed_or_column(given: Iterable[T] | Column, what: str) -> list[T] | Column:
    if isinstance(given, Column):
        return given
    if isinstance(given, str):
        text = safe_repr(given)
        raise InvalidInput(
            f"{what} must be a list, not {text}; write [{text}], or for a table's column, "
            f"Column({text})"
        )
    things = listed(given, what)
    if Column in map(type, things):
        column = next(one for one in things if isinstance(one, Column))
        advice = "" if len(things) == 1 else "; for a composite id, add a joined column to the rows"
        raise InvalidInput(
            f"{what} takes Column({safe_repr(column.name)}) by itself, not in a list{advice}"
        )
    return things


def candidates_of(query: Query) -> list[Any]:
    """Return the values that a count's results are for."""
    return listed(query.values, "values") if isinstance(query, CountQuery) else []


def to_request(queries: Mapping[str, Query], deadline_ms: float) -> QueryRequest:
    """Check a caller's queries just as a server would."""
    if not isinstance(queries, Mapping) or not all(isinstance(q, Query) for q in queries.values()):
        raise InvalidInput(
            "expected a dict of names and ListQuery, CountQuery, AggregateQuery or ScalarQuery"
        )
    arguments = {}
    for name, query in queries.items():
        if not isinstance(name, str):
            raise InvalidInput(f"a query's name is text, not {safe_repr(name)}")
        try:
            arguments[name] = _arguments(query)
        except InvalidInput as error:
            raise InvalidInput(f"query {safe_repr(name)}: {error}", error.reason) from None
    return convert_request(arguments, _builtin(deadline_ms))


def _arguments(query: Query) -> dict[str, Any]:
    arguments = {key: _builtin(value) for key, value in vars(query).items()}
    arguments["kind"] = query.kind
    arguments["entity_ids"] = [stored_id(one) for one in listed(query.entity_ids, "entity_ids")]
    if not isinstance(query, ScalarQuery):
        arguments["since"] = bounds.as_text(query.since, "since")
        arguments["until"] = bounds.as_text(query.until, "until")
        arguments["where"] = {} if query.where is None else _conditions(query.where)
        if query.window is not None:
            arguments["window"] = bounds.duration_as_text(query.window, "window")
    if isinstance(query, ListQuery):
        arguments["limit"] = checked_limit(query.limit)
    if isinstance(query, CountQuery):
        arguments["values"] = [json_value(value) for value in candidates_of(query)]
    if isinstance(query, AggregateQuery):
        arguments["windows"] = [bounds.duration_as_text(one, "windows") for one in query.windows]
    return arguments


def _conditions(where: object) -> dict[str, Any]:
    if not (isinstance(where, Mapping) and all(isinstance(name, str) for name in where)):
        raise InvalidInput('where maps details to conditions, as in {"rating": {"gte": 4}}')
    conditions = {}
    for name, given in where.items():
        try:
            conditions[name] = Condition(given).as_json()
        except InvalidInput as error:
            raise InvalidInput(f"where {safe_repr(name)}: {error}", error.reason) from None
    return conditions


def _builtin(value: object) -> object:
    """NumPy's numbers are turned into Python's. Its durations pass for integers, and are not."""
    if type(value) in _BUILTIN:  # A test against `Integral` costs ten times as much.
        return value
    if isinstance(value, Integral) and type(value).__name__ not in ("bool", "timedelta64"):
        return int(value)
    return float(value) if isinstance(value, float) else value
