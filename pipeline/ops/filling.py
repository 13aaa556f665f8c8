"""Ending a feature's `filling` state, once each stream that feeds it has been replayed whole."""

import hashlib

from listory.config import Settings
from listory.engine.catalog import Catalog
from listory.stores.base import Store

NOTES = "filled"


async def being_filled(
    settings: Settings, store: Store, stream: str, only_feature: str | None
) -> list[str]:
    """Return the keys of the filling features that this replay feeds."""
    return [
        feature.key
        for feature in await store.get_definitions()
        if feature.filling and not feature.retired and only_feature in (None, feature.key)
        if stream in feeders_of(settings, feature.key)
    ]


async def note_replayed(settings: Settings, store: Store, stream: str, key: str) -> list[str]:
    """Return the streams that the feature still awaits. With none, it is no longer filling."""
    feeders = feeders_of(settings, key)
    await store.put_note(NOTES, f"{key} {stream}", feeders[stream])
    # The notes are read after the write, so of two replays that end together, one sees both.
    notes = await store.get_notes(NOTES)
    awaited = [name for name, routes in feeders.items() if notes.get(f"{key} {name}") != routes]
    if not awaited:
        await end(store, key)
    return awaited


async def end(store: Store, key: str) -> bool:
    """End the feature's filling, and return whether it was filling."""
    was_filling = await Catalog(store).end_filling(key)
    for name in await store.get_notes(NOTES):
        if name.partition(" ")[0] == key:
            await store.delete_note(NOTES, name)
    return was_filling


def feeders_of(settings: Settings, key: str) -> dict[str, str]:
    """Each stream that names it has a digest of those routes, as a replay of others won't do."""
    found = {}
    for name, stream in settings.streams.items():
        routes = [route.undescribed() for route in stream.routes if route.feature == key]
        if meanings := [(route.model_dump_json(), stream.time_of(route)) for route in routes]:
            found[name] = hashlib.sha256(repr((stream.topic, meanings)).encode()).hexdigest()
    return found
