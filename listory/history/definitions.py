"""The features that history holds, some of which the store may not serve."""

import msgspec

from listory.config.settings import Settings
from listory.core.definitions import Definitions
from listory.core.model import Feature
from listory.stores.base import MetadataStore

SECTION = "history_features"


async def history_definitions(store: MetadataStore, settings: Settings) -> Definitions:
    """Return the store's features, those that are only declared, and those that once were."""
    stored = {feature.key: feature for feature in await store.get_definitions()}
    return Definitions((await remembered(store) | settings.declared.by_key | stored).values())


async def remember(store: MetadataStore, feature: Feature) -> None:
    """Record a feature that is filled in history alone, before any of its rows are written.

    Erasures then reach the ids that it holds, even once the configuration has dropped it.
    """
    await store.put_note(SECTION, feature.key, msgspec.json.encode(feature).decode())


async def remembered(store: MetadataStore) -> dict[str, Feature]:
    notes = await store.get_notes(SECTION)
    return {key: msgspec.json.decode(text, type=Feature) for key, text in notes.items()}
