"""The compactions that `listory dev` runs by itself."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from typing import NoReturn

from listory.config import Settings
from listory.config.history import required
from listory.core.errors import ListoryError
from listory.history.compaction.run import Compaction
from listory.history.files import Files, in_thread
from listory.history.table import HistoryTable
from listory.stores import configured_store

LOOK_SECONDS = 10
LOOKS_A_RUN = 60  # A request on a store URL leaves no row in history, so a run is never far off.


async def keep_compacted(settings: Settings, warn: Callable[[str], None]) -> NoReturn:
    """Compact soon after a request reaches history, and otherwise now and then."""
    table = HistoryTable(required(settings.history))
    looks = 0
    async with aclosing(configured_store(settings)) as store:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            looks += 1
            try:
                if looks >= LOOKS_A_RUN or await in_thread(table, lambda: _has_requests(table)):
                    await Compaction(settings, store).run()
                    looks = 0
            except ListoryError as error:
                warn(f"Warning: a compaction failed, and will be tried again: {error}.")


def _has_requests(table: HistoryTable) -> bool:
    return any(file.may_have_requests for file in Files(table).live())
