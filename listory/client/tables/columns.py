"""The columns that queries add to a table: their names, their types, and what each holds.

They follow from the queries and the definitions alone. In a type, `pa.null()` stands for a part
that no definition fixes, which the data decides unless the caller has pinned it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa

from listory.api.queries import AggregateRequest, CountRequest, ListRequest, Request
from listory.client.results import AggregateResult, Result
from listory.client.tables.conversion import Mismatch, to_array
from listory.core.errors import InvalidInput
from listory.core.model import Feature
from listory.core.text import printable, safe_repr, suggest
from listory.engine.meaning.ops import Op
from listory.engine.meaning.plans import Plan
from listory.engine.meaning.selection import VALUE

TIMESTAMP = pa.timestamp("us", "UTC")
_VALUE_TYPES = {"string": pa.string(), "integer": pa.int64(), None: pa.null()}


class Output(NamedTuple):
    """One new column."""

    name: str
    type: pa.DataType
    pick: Callable[[Any], object]  # This gives a result's cell.
    missing: object = None  # This is the cell of a row that has no id, or no value to count.

    def array(self, results: Sequence[Result | None]) -> pa.Array:
        cells = [self.missing if result is None else self.pick(result) for result in results]
        try:
            return to_array(cells, self.type)
        except Mismatch as mismatch:
            raise InvalidInput(
                f"the column {safe_repr(self.name)} {mismatch}; give it another type in `types`, "
                "where pa.json_() takes any value as JSON text"
            ) from None


class CheckedQuery(NamedTuple):
    """A query, checked against the features that it names. A scalar's has no plan."""

    request: Request
    features: Sequence[Feature]
    plan: Plan | None


def outputs_of(
    queries: Mapping[str, CheckedQuery], types: Mapping[str, pa.DataType], existing: Sequence[str]
) -> dict[str, list[Output]]:
    """Return each query's columns. Raise if a name is taken, or if `types` names no column."""
    if not isinstance(types, Mapping) or not all(
        isinstance(name, str) and isinstance(one, pa.DataType) for name, one in types.items()
    ):
        raise InvalidInput('types maps new columns to Arrow types, as in {"member": pa.bool_()}')
    owners = dict.fromkeys(existing, "the rows already have")
    outputs: dict[str, list[Output]] = {}
    pinnable = set()
    for name, query in queries.items():
        outputs[name] = []
        for output in _outputs(name, query, types):
            if output.name in owners:
                raise InvalidInput(
                    f"query {safe_repr(name)} gives the column {safe_repr(output.name)}, which "
                    f"{owners[output.name]}; rename one of them"
                )
            owners[output.name] = f"query {safe_repr(name)} gives too"
            outputs[name].append(output._replace(type=types.get(output.name, output.type)))
            pinnable.add(output.name)
        if isinstance(query.request, AggregateRequest) and query.request.group_by is not None:
            pinnable.add(f"{name}_key")
    for name in sorted(types.keys() - pinnable):
        hint = printable(suggest(name, pinnable))
        raise InvalidInput(f"types: no query gives a column {safe_repr(name)} ({hint})")
    return outputs


def _outputs(name: str, query: CheckedQuery, types: Mapping[str, pa.DataType]) -> Iterator[Output]:
    request, features, plan = query
    if plan is None:
        yield Output(name, _value_type(name, features, name in types), attrgetter("value"))
        return
    if isinstance(request, ListRequest):
        yield from _list_outputs(name, request, _value_type(name, features, name in types))
    elif isinstance(request, CountRequest):
        yield Output(name, pa.int64(), lambda result: sum(result.counts))
    elif isinstance(request, AggregateRequest):
        ops = list(map(Op.parse, dict.fromkeys(request.ops)))
        windows = [window.name for window in plan.selection.windows]
        yield from (_total(name, op, window) for op in ops for window in windows)
        if request.group_by is not None:
            key = types.get(f"{name}_key", pa.null())
            if request.group_by == VALUE and key == pa.null():
                key = _value_type(f"{name}_key", features, False)
            yield from (_groups(name, ops, window, key) for window in windows)
    yield Output(f"{name}_truncated", pa.bool_(), attrgetter("truncated"), False)


def _list_outputs(name: str, request: ListRequest, value_type: pa.DataType) -> Iterator[Output]:
    yield Output(name, pa.list_(value_type), attrgetter("values"))
    for member, item_type, is_wanted in (
        ("timestamps", TIMESTAMP, True),
        ("details", pa.null(), request.details),
        ("features", pa.string(), isinstance(request.feature, list)),
        ("entity_ids", pa.string(), request.via is not None),
    ):
        if is_wanted:
            yield Output(f"{name}_{member}", pa.list_(item_type), attrgetter(member))


def _total(name: str, op: Op, window: str) -> Output:
    def pick(result: AggregateResult) -> object:
        return result.windows[window][op.text]

    return Output(f"{name}_{op_name(op)}_{window}", _op_type(op), pick)


def _groups(name: str, ops: Sequence[Op], window: str, key: pa.DataType) -> Output:
    members = {"key": "key"} | {op_name(op): op.text for op in ops}

    def pick(result: AggregateResult) -> object:
        groups = (result.groups or {})[window]
        return [{new: group[old] for new, old in members.items()} for group in groups]

    group = pa.struct([("key", key), *((op_name(op), _op_type(op)) for op in ops)])
    return Output(f"{name}_groups_{window}", pa.list_(group), pick)


def op_name(op: Op) -> str:
    return op.text.replace(f":{VALUE}", ":value").replace(":", "_")


def _op_type(op: Op) -> pa.DataType:
    return pa.int64() if op.name in ("count", "distinct") else pa.float64()


def _value_type(column: str, features: Sequence[Feature], is_pinned: bool) -> pa.DataType:
    declared = {feature.value_type for feature in features}
    if declared >= {"string", "integer"} and not is_pinned:
        raise InvalidInput(
            f"{safe_repr(column)} merges features of text and of integers; give it a type in "
            "`types`, where pa.string() takes both"
        )
    return _VALUE_TYPES[declared.pop() if len(declared) == 1 else None]
