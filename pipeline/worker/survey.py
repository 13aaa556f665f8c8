"""Gauges for what `status` would say of a worker's streams, measured now and then."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, nullcontext, suppress
from functools import partial

from prometheus_client import Gauge

from listory.config import REMOVALS, Settings, load_settings
from listory.core.errors import ListoryError
from listory.engine.offsets import gaps
from listory.kafka import clients, topic_reader
from listory.kafka.witness import Witness
from listory.runtime import metrics
from listory.stores.base import Store
from pipeline.agents.dead_letters import Letter
from pipeline.agents.notices import Notices
from pipeline.ops import members, offsets
from pipeline.ops.cluster import cluster_for
from pipeline.ops.status import LETTERS_COUNTED, measure_sweep

OPEN_REMOVALS_COUNTED = 1000  # Each costs a read of the store in every survey.

log = logging.getLogger(__name__)


class Survey:
    """Sets the gauges of workers, gaps, letters and notices. One that cannot be measured goes."""

    def __init__(
        self, settings: Settings, streams: Sequence[str], store: Store, witness: Witness
    ) -> None:
        self._witness = witness
        self._settings = settings
        self._streams = streams
        self._store = store
        self._cluster = cluster_for(settings)
        reader = clients.LastingClient(settings, partial(clients.consumer, settings))
        self._removals = {name: _OpenRemovals(settings, name, store, reader) for name in streams}
        self._notices: dict[str, set[str]] = {name: set() for name in streams}

    async def take(self) -> None:
        # Every stream is measured, since one that has no worker cannot speak for itself.
        for name in self._settings.streams:
            await _measure(self._count_workers, name, metrics.WORKERS, metrics.STALE_WORKERS)
            if self._settings.history:
                await _measure(self._count_history_workers, name, metrics.HISTORY_WORKERS)
        for name in self._streams:
            await _measure(self._count_open_removals, name, metrics.OPEN_REMOVALS)
            await _measure(self._show_notices, name)
        # Each group takes a client, so only the removals stream's workers look at others' streams.
        for name in self._settings.streams if REMOVALS in self._streams else self._streams:
            await _measure(self._compare, name, metrics.MISSING_RECORDS, metrics.GROUP_BEHIND)

    async def count_unswept(self) -> None:
        """This reads the whole list, so only the removals stream's workers do it."""
        if REMOVALS in self._streams:
            gauges = metrics.UNSWEPT_ERASURES, metrics.UNSWEPT_SECONDS
            await _measure(self._count_unswept, REMOVALS, *gauges)

    async def _count_unswept(self, stream: str) -> None:
        found = await measure_sweep(self._store)
        metrics.UNSWEPT_ERASURES.labels(stream).set(found.unswept_erasures)
        metrics.UNSWEPT_SECONDS.labels(stream).set(found.oldest_seconds)

    async def _count_workers(self, stream: str) -> None:
        found = await self._cluster.workers(stream, self._store)
        metrics.WORKERS.labels(stream).set(members.count(found))

        def count_stale() -> int:
            # Reading the file again shows an edit that no worker has been restarted for.
            return members.count(members.stale(found, load_settings(self._settings.file), stream))

        if stream in self._streams:
            metrics.STALE_WORKERS.labels(stream).set(await asyncio.to_thread(count_stale))

    async def _count_history_workers(self, stream: str) -> None:
        found = await self._cluster.history_workers(stream)
        metrics.HISTORY_WORKERS.labels(stream).set(members.count(found))

    async def _compare(self, stream: str) -> None:
        is_own = stream in self._streams
        with nullcontext(self._witness) if is_own else closing(Witness(self._settings)) as witness:
            found = await offsets.compare(self._settings, stream, self._store, witness)
        recorded = [gap for gap in await gaps.recorded(self._store) if gap.stream == stream]
        metrics.MISSING_RECORDS.labels(stream).set(gaps.size([*found.unrecorded, *recorded]))
        metrics.GROUP_BEHIND.labels(stream).set(found.is_group_behind)

    async def _count_open_removals(self, stream: str) -> None:
        count = await self._removals[stream].count()
        metrics.OPEN_REMOVALS.labels(stream).set(count)

    async def _show_notices(self, stream: str) -> None:
        # A name may end with a place, such as " at 0:123", which would make a series for each.
        names = await Notices(self._store, stream).current()
        kinds = Counter(name.partition(" at ")[0].replace(" ", "_") for name in names)
        for kind in self._notices[stream] - kinds.keys():
            metrics.NOTICES.remove(stream, kind)
        for kind, count in kinds.items():
            metrics.NOTICES.labels(stream, kind).set(count)
        self._notices[stream] = set(kinds)


async def _measure(measure: Callable[[str], Awaitable[None]], stream: str, *gauges: Gauge) -> None:
    """A failure costs only its own gauges, which go, since an old figure could say all is well."""
    try:
        await measure(stream)
    except ListoryError as error:
        log.warning("cannot measure a gauge: %s", error)
        for gauge in gauges:
            with suppress(KeyError):
                gauge.remove(stream)


class _OpenRemovals:
    """Follows a dead-letter topic, reading each letter once."""

    def __init__(
        self, settings: Settings, stream: str, store: Store, reader: clients.LastingClient
    ) -> None:
        self._settings = settings
        self._topic = settings.dead_letter_topic(stream)
        self._store = store
        self._reader = reader
        self._next_offsets: dict[int, int] = {}
        self._ids: set[str] = set()

    async def count(self) -> int:
        while True:
            is_at_end = await asyncio.to_thread(self._read_on)
            if self._ids:
                closed = await self._store.get_closed_letters(self._topic, list(self._ids))
                self._ids -= closed.keys()
            if is_at_end or len(self._ids) >= OPEN_REMOVALS_COUNTED:
                return min(len(self._ids), OPEN_REMOVALS_COUNTED)

    def _read_on(self) -> bool:
        """Reads the next letters unless enough are open already. Returns whether none is left."""
        if len(self._ids) >= OPEN_REMOVALS_COUNTED:
            return False
        with self._reader.borrow() as client:
            spans = topic_reader.spans_with(client, self._settings, self._topic)
            if any(self._next_offsets.get(n, 0) > span.stop for n, span in spans.items()):
                self._next_offsets, self._ids = {}, set()  # The topic was made anew.
            unread = {}
            for number, span in spans.items():
                start = max(span.start, self._next_offsets.get(number, 0))
                unread[number] = range(max(start, span.stop - LETTERS_COUNTED), span.stop)
            part = {number: span[:OPEN_REMOVALS_COUNTED] for number, span in unread.items()}
            letters = map(Letter, topic_reader.read_with(client, self._topic, part))
            self._ids.update(letter.id for letter in letters if letter.is_removal)
        self._next_offsets = {number: span.stop for number, span in part.items()}
        return part == unread
