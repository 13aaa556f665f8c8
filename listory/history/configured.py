"""The configured history, as the privacy operations take it. Importing this needs no extra."""

from listory.config.history import required
from listory.config.settings import Settings
from listory.engine.privacy.history import KEPT, OFF, VERSIONS, History, HistorySearch
from listory.runtime.retry import Retry
from listory.stores.base import MetadataStore


def history_for(settings: Settings, store: MetadataStore, retry: Retry) -> History:
    def search() -> HistorySearch:
        required(settings.history)
        from listory.history.searching import Search

        return Search(settings, store, retry)

    return History((KEPT, VERSIONS), (VERSIONS,), search) if settings.history else OFF
