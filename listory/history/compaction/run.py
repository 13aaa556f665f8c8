"""The order of a compaction's steps."""

import asyncio
from datetime import timedelta

from listory.config.history import required
from listory.config.settings import Settings
from listory.core import times
from listory.history.compaction import leftovers
from listory.history.compaction.report import CompactionReport
from listory.history.compaction.rewriting import Rewriting
from listory.history.definitions import history_definitions
from listory.history.files import Files, in_thread, until_not_overtaken
from listory.history.requests import LACKS_REQUESTS, Requests, may_lack_requests, mistaken_text
from listory.history.table import HistoryTable
from listory.runtime.clock import SYSTEM_CLOCK
from listory.runtime.retry import BRIEFLY, Retry
from listory.stores.base import Store

GRACE = timedelta(hours=1)  # No writer takes this long between writing a file and committing it.


class Compaction:
    """It only reads the store. It is safe beside agents and other compactions, and after a kill."""

    def __init__(
        self, settings: Settings, store: Store, grace: timedelta = GRACE, retry: Retry = BRIEFLY
    ) -> None:
        self.report = CompactionReport()
        self._settings = settings
        self._store = store
        self._grace = grace
        self._retry = retry
        self._table = HistoryTable(required(settings.history))
        self._is_wanted = True

    async def run(self) -> CompactionReport:
        try:
            await in_thread(self._table, self._table.delta)
            await self._compact(Files(self._table))
        finally:
            self._is_wanted = False
        return self.report

    async def _compact(self, files: Files) -> None:
        store, report, now = self._store, self.report, SYSTEM_CLOCK.now()
        was_lacking = await self._retry(may_lack_requests, store)
        in_store = await Requests.in_store(store, self._retry)
        definitions = await self._retry(history_definitions, store, self._settings)
        oldest = self._settings.oldest_in_history(now)

        mistaken: set[str] = set()  # An attempt that is overtaken may have deleted the changes.

        def rewrite() -> Rewriting:
            rewriting = Rewriting(files, definitions, in_store, oldest, report, self._check_stop)
            try:
                rewriting.run()
            finally:
                mistaken.update(rewriting.mistaken)
            return rewriting

        done = await until_not_overtaken(lambda: in_thread(self._table, rewrite))
        spare_from = SYSTEM_CLOCK.now() - self._grace // times.MICROSECOND
        await in_thread(
            self._table, lambda: leftovers.clear(files, done.forgetting, spare_from, report)
        )
        if unknown := sorted(done.features - definitions.by_key.keys()):
            report.warnings.append(
                f"neither the store nor the configuration defines {', '.join(unknown)}, so erased "
                "ids were not looked for in the values and details"
            )
        if mistaken:
            report.warnings.append(mistaken_text(mistaken))
        if was_lacking or await self._retry(may_lack_requests, store):
            report.warnings.append(f"{LACKS_REQUESTS}, and then compact again")

    def _check_stop(self) -> None:
        """A thread cannot be cancelled, so it looks between batches."""
        if not self._is_wanted:
            raise asyncio.CancelledError
