"""Random lists and queries, and what the manual says that each query gives.

The model shares no code with Listory's own meaning of a query.
"""

import hashlib
import json
import operator
from collections import Counter
from typing import NamedTuple

import pytest

from listory import (
    AggregateQuery,
    AggregateResult,
    CountQuery,
    CountResult,
    ListQuery,
    ListResult,
)

MINUTE = 60_000_000
OWNERS, VALUES = "abc", "abcdef"
CONDITIONS = [
    {"rating": {"gte": 3}},
    {"rating": {"gt": 1, "lt": 4.5}, "genre": {"not": "drama"}},
    {"genre": ["comedy", "drama"]},
    {"rating": {"exists": False}},
    {"rating": 4},
    {"$value": {"lte": "c"}},
]
OPS = ["count", "distinct", "distinct:genre", "decayed:10m"] + [
    f"{name}:rating" for name in ("sum", "mean", "min", "max")
]
COMPARE = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class Entry(NamedTuple):
    feature: str
    owner: str
    value: str
    at: int
    details: dict


def random_entries(chance, features, now, count):
    """Times are whole minutes, so that items tie with each other and with windows' edges."""
    entries = {}
    for _ in range(count):
        key = chance.choice(features), chance.choice(OWNERS), chance.choice(VALUES)
        at = now - chance.randrange(70) * MINUTE
        details = {
            "rating": chance.choice([None, 1, 2, 3, 4, 4.0, 4.5, "n/a"]),
            "genre": chance.choice([None, "comedy", "drama", "noir"]),
        }
        entries[*key, at] = Entry(*key, at, {k: v for k, v in details.items() if v is not None})
    return list(entries.values())


def random_query(chance, features, vias, now):
    def sometimes(share, **options):
        return options if chance.random() < share else {}

    def minutes():
        return f"{chance.randrange(1, 70)}m"

    def bound():
        return chance.choice([minutes(), now - chance.randrange(70) * MINUTE])

    feature = features if chance.random() < 0.2 else chance.choice(features)
    options = chance.choice([{}, {"since": bound()}, {"window": minutes()}])
    options |= sometimes(0.25, until=bound())
    options |= sometimes(0.3, where=chance.choice(CONDITIONS))
    options |= sometimes(0.2, via=chance.choice(vias), via_limit=chance.choice([1, 2, 1000]))
    options |= sometimes(0.25, max_scanned=chance.randrange(1, 12))
    ids, kind = [*OWNERS, "nobody"], chance.random()
    if kind < 0.3:
        options |= sometimes(0.4, distinct=True) | sometimes(0.4, details=True)
        return ListQuery(feature, ids, limit=chance.choice([1, 2, 5, 100]), **options)
    if kind < 0.45:
        return CountQuery(feature, ids, list("abz"), **options)
    if "window" not in options:
        options["windows"] = chance.sample(["5m", "20m", "1h", "all"], chance.randrange(4))
    options |= sometimes(0.5, ops=chance.sample(OPS, chance.randrange(1, 4)))
    options |= sometimes(
        0.3, group_by=chance.choice(["genre", "$value"]), top=chance.choice([1, 9])
    )
    return AggregateQuery(feature, ids, **options)


def expected(query, entity_id, live, now):
    """`live` has the entries that are neither removed nor expired."""
    end = now if query.until is None else _moment(query.until, now)
    names = [query.window] if query.window else getattr(query, "windows", None) or ["all"]
    since = 0 if query.since is None else _moment(query.since, now)
    starts = {name: since if name == "all" else max(since, _moment(name, end)) for name in names}
    owners, is_cut = [entity_id], False
    if query.via:
        named = list(dict.fromkeys(one.value for one in _merged(live, [query.via], owners)))
        owners, is_cut = named[: query.via_limit], len(named) > query.via_limit
    features = [query.feature] if isinstance(query.feature, str) else query.feature
    found = [
        one
        for one in _merged(live, features, owners)
        if one.at >= min(starts.values()) and (query.until is None or one.at < end)
    ]
    scanned = found[: query.max_scanned]
    is_cut |= len(scanned) < len(found)
    where = (query.where or {}).items()
    chosen = [one for one in scanned if all(_holds(test, _field(one, n)) for n, test in where)]
    if isinstance(query, ListQuery):
        return _listed(query, chosen, is_cut)
    if isinstance(query, CountQuery):
        counts = Counter(one.value for one in chosen)
        return CountResult(query.values, [counts[value] for value in query.values], is_cut)
    inside = {name: [one for one in chosen if one.at >= start] for name, start in starts.items()}
    windows = {name: _totals(query.ops, its, end) for name, its in inside.items()}
    groups = query.group_by and {name: _groups(query, its, end) for name, its in inside.items()}
    return AggregateResult(windows, is_cut, groups)


def _moment(bound, now):
    if isinstance(bound, int):
        return bound
    return now - int(bound[:-1]) * MINUTE * {"m": 1, "h": 60}[bound[-1]]


def _merged(live, features, owners):
    def order(one):
        return one.at, hashlib.md5(json.dumps(one.value).encode()).digest(), one.feature, one.owner

    its = [one for one in live if one.feature in features and one.owner in owners]
    return sorted(its, key=order, reverse=True)


def _field(entry, name):
    return entry.value if name == "$value" else entry.details.get(name)


def _holds(test, value):
    if not isinstance(test, dict):
        return value in (test if isinstance(test, list) else [test])
    verdicts = []
    for name, operand in test.items():
        if name == "exists":
            verdicts.append((value is not None) == operand)
        elif name == "not":
            verdicts.append(value != operand)
        else:
            is_alike = value is not None and isinstance(value, str) == isinstance(operand, str)
            verdicts.append(is_alike and COMPARE[name](value, operand))
    return all(verdicts)


def _listed(query, chosen, is_cut):
    if query.distinct:
        newest = {one.value: one for one in reversed(chosen)}
        chosen = [one for one in chosen if newest[one.value] is one]
    shown = chosen[: query.limit]
    return ListResult(
        [one.value for one in shown],
        [one.at for one in shown],
        is_cut or len(chosen) > query.limit,
        [one.details or None for one in shown] if query.details else None,
        None if isinstance(query.feature, str) else [one.feature for one in shown],
        [one.owner for one in shown] if query.via else None,
    )


def _total(op, entries, end):
    name, _, argument = op.partition(":")
    if name == "count":
        return len(entries)
    if name == "decayed":
        return sum(2 ** ((one.at - end) / (10 * MINUTE)) for one in entries)
    fields = [_field(one, argument or "$value") for one in entries]
    if name == "distinct":
        return len(set(fields) - {None})
    numbers = [one for one in fields if isinstance(one, int | float)]
    if name == "sum":
        return sum(numbers)
    if name == "mean":
        return sum(numbers) / len(numbers) if numbers else None
    return {"min": min, "max": max}[name](numbers, default=None)


def _totals(ops, entries, end):
    return {op: pytest.approx(_total(op, entries, end)) for op in ops}


def _groups(query, entries, end):
    groups = {}
    for one in entries:
        groups.setdefault(_field(one, query.group_by), []).append(one)
    groups.pop(None, None)

    def rank(key):
        first = _total(query.ops[0], groups[key], end)
        return first is None, -(first or 0), key

    top = sorted(groups, key=rank)[: query.top]
    return [{"key": key, **_totals(query.ops, groups[key], end)} for key in top]
