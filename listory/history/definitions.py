"""The features that history holds, some of which the store may not serve."""

from listory.config.settings import Settings
from listory.core.definitions import Definitions
from listory.stores.base import MetadataStore


async def history_definitions(store: MetadataStore, settings: Settings) -> Definitions:
    """Return the store's features, and those that are only declared."""
    stored = {feature.key: feature for feature in await store.get_definitions()}
    return Definitions((settings.declared.by_key | stored).values())
