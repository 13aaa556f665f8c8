"""The routes that `apply` last saw, so that its plan can show how they have changed."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from listory.config import Route, Settings, Stream
from listory.core.text import pluralize
from listory.stores.base import MetadataStore
from pipeline.ops.steps import Step

SECTION = "routes"
_ADDING = "add", "set"

Described = dict[str, Any]


async def steps(settings: Settings, store: MetadataStore) -> list[Step]:
    recorded = await store.get_notes(SECTION)
    found = []
    for name, stream in settings.streams.items():
        new = [_described(route, stream) for route in stream.routes]
        old = json.loads(recorded.get(name, "[]"))
        gone, added = [r for r in old if r not in new], [r for r in new if r not in old]
        record = partial(store.put_note, SECTION, name, json.dumps(new))
        if name not in recorded and new:
            found.append(Step(f"record {pluralize(len(new), 'route')} of {name}", record))
        elif gone or added:
            changes = [f"was: {_text(r)}" for r in gone] + [f"now: {_text(r)}" for r in added]
            warnings = (*_mixed_lists(gone, added), *_changed_removals(gone, added))
            summary = f"update the routes of {name}"
            found.append(Step(summary, record, remarks=tuple(changes), warnings=warnings))
    return found


def _described(route: Route, stream: Stream) -> Described:
    timestamp, unit = stream.time_of(route)
    settings = route.undescribed().model_dump(mode="json")
    settings |= {"timestamp": timestamp, "timestamp_unit": unit}
    return {name: value for name, value in settings.items() if value}


def _text(route: Described) -> str:
    return ", ".join(f"{name} = {json.dumps(value)}" for name, value in route.items())


def _mixed_lists(gone: list[Described], added: list[Described]) -> Iterator[str]:
    """A route that takes another's place leaves the items of both in one feature."""

    def filled(routes: list[Described]) -> set[str]:
        return {route["feature"] for route in routes if route["action"] in _ADDING}

    for key in sorted(filled(gone) & filled(added)):
        yield (
            f"{key} keeps what the old route stored, so it will hold a mix of both; to keep them "
            "apart, route to a new version of it and replay"
        )


def _changed_removals(gone: list[Described], added: list[Described]) -> Iterator[str]:
    """A wrong removing route does lasting harm, and a missing one does it in silence."""
    before, after = (
        {route["feature"] for route in routes if route["action"] not in _ADDING}
        for routes in (gone, added)
    )
    for key in sorted(after):
        yield (
            f"a route that removes from {key} is new or changed; what it removes is gone from "
            "every version for good, so check its `when` before restarting the workers"
        )
    for key in sorted(before - after):
        yield f"a route that removed from {key} is gone, so its events will no longer remove"
