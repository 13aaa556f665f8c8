"""A history worker's checks on its table, its servers and its groups."""

import asyncio
import logging
from collections.abc import Sequence

from listory.config import Settings
from listory.runtime import metrics
from listory.runtime.retry import FOREVER
from listory.stores.base import Store
from pipeline.ops import history
from pipeline.ops.lag import LagMeter
from pipeline.worker.health import Health
from pipeline.worker.monitor import PROBE_SECONDS, repeat

log = logging.getLogger(__name__)


class HistoryMonitor:
    """Keeps the readiness probe and the gauges current. It never stops work."""

    def __init__(
        self, settings: Settings, streams: Sequence[str], store: Store, health: Health
    ) -> None:
        self._table = history.table_of(settings)
        self._store = store
        self._health = health
        self._meters = {
            name: LagMeter(settings, name, settings.history_group(name)) for name in streams
        }

    async def start(self) -> None:
        """Raise if a topic is missing, and say if a group that has no offsets begins late."""
        for name, meter in self._meters.items():
            positions = (await FOREVER(asyncio.to_thread, meter.positions)).values()
            if gone := sum(one.held.start for one in positions if one.committed is None):
                log.warning(
                    "history's group of %s has no offsets, and Kafka no longer holds the topic's "
                    "first %d records; unless history has them, backfill them or seed it",
                    *(name, gone),
                )

    async def run(self) -> None:
        probes = self._probe_table, self._probe_kafka, self._probe_store
        await asyncio.gather(*(repeat(probe, PROBE_SECONDS) for probe in probes))

    async def _probe_table(self) -> None:
        opening = asyncio.to_thread(self._table.delta)
        is_reachable = await self._health.passes("history", "history is unavailable", opening)
        for name in self._meters:
            metrics.HISTORY_REACHABLE.labels(name).set(is_reachable)

    async def _probe_store(self) -> None:
        reading = self._store.get_definitions()
        await self._health.passes("store", "the store is unavailable", reading)

    async def _probe_kafka(self) -> None:
        measuring = asyncio.to_thread(self._measure_lag)
        if not await self._health.passes("Kafka", "Kafka is unavailable", measuring):
            metrics.HISTORY_LAG_SECONDS.clear()  # An old figure would say that all is well.
            metrics.HISTORY_LAG_RECORDS.clear()

    def _measure_lag(self) -> None:
        for name, meter in self._meters.items():
            partitions = meter.lags(meter.positions())
            metrics.HISTORY_LAG_SECONDS.labels(name).set(max(p.lag_seconds for p in partitions))
            metrics.HISTORY_LAG_RECORDS.labels(name).set(sum(p.lag_records for p in partitions))
