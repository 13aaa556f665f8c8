"""Seeded histories of adds and removals, and the small model of what they must leave."""

import inspect
import json
from dataclasses import dataclass

from listory.core import times
from listory.core.changes import Add, Removal, make_row
from listory.core.values import stored_value
from listory.runtime.clock import SYSTEM_CLOCK, Clock

ACTIONS = None, "click", "cart"


@dataclass(frozen=True)
class Added:
    feature: object
    entity_id: str
    values: tuple
    at: int
    action: str | None = None  # Only a feature with an identity is given this detail.

    def change(self):
        details = self.action and {"action": self.action}
        rows = [make_row(self.feature, value, self.at, details) for value in self.values]
        return Add(self.feature, self.entity_id, rows)


def random_event(chance, features, entity_ids, values, moments):
    feature, entity_id = chance.choice(features), chance.choice(entity_ids)
    at, kind = chance.choice(moments), chance.random()
    if kind < 0.6:
        some = tuple(chance.sample(values, chance.randint(1, 3)))
        action = chance.choice(ACTIONS) if feature.identity else None
        return Added(feature, entity_id, some, at, action)
    if kind < 0.88:
        value = stored_value(chance.choice(values))
        return Removal(feature.entity, entity_id, at, feature.name, value)
    return Removal(feature.entity, entity_id, at, feature.name if kind < 0.95 else None)


def expected(events, feature, entity_id):
    """The list as the guarantee defines it: a set of (time, value as JSON), and any action."""
    ours = [event for event in events if event.entity_id == entity_id]
    removals = [
        e for e in ours if isinstance(e, Removal) and e.feature_name in (None, feature.name)
    ]
    added = {
        (event.at, stored_value(value), *filter(None, [event.action]))
        for event in ours
        if isinstance(event, Added) and event.feature == feature
        for value in event.values
    }
    return {
        (at, value, *action)
        for at, value, *action in added
        if not any(at <= removal.at and removal.value in (None, value) for removal in removals)
    }


async def stored(store, feature, entity_id):
    rows = await store.get_items(feature.key, entity_id, b"\0", b"\xff", 10_000)
    return {(row.timestamp, row.value, *_action(feature, row)) for row in rows}


def _action(feature, row):
    return json.loads(row.details or "{}").values() if feature.identity else ()


class Intercepted:
    """A real store, each of whose calls goes through `around(name, call, arguments)`."""

    def __init__(self, store, around):
        self._store = store
        self._around = around

    def __getattr__(self, name):
        call = getattr(self._store, name)
        if not inspect.iscoroutinefunction(call):
            return call
        return lambda *arguments: self._around(name, call, arguments)


class Crash(Exception):
    """The process died here."""


class SetClock(Clock):
    """A clock that stands still until it is advanced."""

    def __init__(self, now=None):
        self._now = SYSTEM_CLOCK.now() if now is None else now

    def now(self):
        return self._now

    def monotonic(self):
        return self._now / times.SECOND

    def advance(self, seconds):
        self._now += round(seconds * times.SECOND)
