"""The worker process: a consumer group for each stream, on one event loop."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial

from listory.config import REMOVALS, Settings
from listory.config.store_urls import CqlUrl, parse_store_url
from listory.engine.coherence.configured import changed_by
from listory.engine.coherence.invalidator import Invalidator
from listory.kafka.invalidations import InvalidationSender
from listory.runtime import logs, memory
from listory.runtime.retry import FOREVER
from listory.stores import configured_store
from listory.stores.timed import TimedStore
from pipeline.agents.commit import Committer
from pipeline.agents.dead_letters import DeadLetterWriter
from pipeline.agents.heartbeats import Heartbeats
from pipeline.agents.ingest import ingest
from pipeline.agents.notices import Notices
from pipeline.agents.scrub import scrub
from pipeline.ops import members, topics
from pipeline.processing.interpreter import Interpreter
from pipeline.processing.processor import Processor
from pipeline.transports import faust
from pipeline.transports.base import Agent, Consumer
from pipeline.worker.health import STREAM
from pipeline.worker.lifetime import WorkerProcess
from pipeline.worker.monitor import Monitor
from pipeline.worker.stats import StreamStats

LAST_NOTES_SECONDS = 2

log = logging.getLogger(__name__)


class Worker(WorkerProcess):
    """Writes its streams to the store."""

    def __init__(self, settings: Settings, streams: Sequence[str]) -> None:
        super().__init__(settings)
        self._store = TimedStore(configured_store(settings))
        self._topics = {name: settings.stream(name).topic for name in streams}
        self._stats = {name: StreamStats(name) for name in streams}
        self._invalidations = InvalidationSender(settings)  # It connects only when it is used.
        self._monitor = Monitor(settings, self._store, self.health, self._stats)

    async def _stop(self, grace: float) -> None:
        await super()._stop(grace)
        if self._groups:
            await self._monitor.stop(LAST_NOTES_SECONDS)

    async def _work(self, is_watched: bool) -> None:
        settings = self._settings
        committers = {name: await self._committer(name) for name in self._topics}
        await self._monitor.start()
        faust.report_lost_offsets(self._count_loss)
        client_ids = {name: members.client_id(settings, name) for name in committers}
        for name, committer in committers.items():
            agent: Agent = partial(_run_agent, name, committer)
            if features := changed_by(settings, name):
                count = partial(self._invalidations.partition_count, self._topics[name])
                agent = Heartbeats(name, features, self._invalidations, count).beside(agent)
            heartbeat = partial(self.health.heartbeat, name)
            self._groups.append(
                faust.FaustMember(settings, name, client_ids[name], agent, heartbeat)
            )
            heartbeat()
        memory.collect_rarely()
        store = await self._store.describe()
        fields = logs.fields(configurations=list(client_ids.values()), **_batching(settings))
        log.info("consuming %s into %s", ", ".join(committers), store, extra=fields)
        self.health.note("process", None)
        chores = self._keep_logging(), self._monitor.run(is_watched=is_watched)
        await asyncio.gather(*chores, *(group.run() for group in self._groups))

    async def _committer(self, name: str) -> Committer:
        settings, store = self._settings, self._store
        features = changed_by(settings, name)
        invalidator = Invalidator(features, self._invalidations if features else None, FOREVER)
        interpreter = await FOREVER(Interpreter.load, settings, name)
        processor = Processor(interpreter, store, FOREVER, invalidator=invalidator)
        await processor.check_features()
        await FOREVER(asyncio.to_thread, topics.check_exist, settings, name)
        await FOREVER(invalidator.check)
        dead_letters = DeadLetterWriter(settings, name)
        notices, ledger = Notices(store, name), self._monitor.ledgers[name]
        return Committer(processor, dead_letters, notices, self._stats[name].add, progress=ledger)

    def _count_loss(self, topic: str) -> None:
        for name, stats in self._stats.items():
            if self._topics[name] == topic:
                stats.lose_offsets()

    def _log_summaries(self) -> None:
        for stats in self._stats.values():
            stats.log_summary()


async def _run_agent(name: str, committer: Committer, consumer: Consumer) -> None:
    STREAM.set(name)
    agent = scrub if name == REMOVALS else ingest
    await agent(committer, consumer)


def _batching(settings: Settings) -> dict[str, str]:
    is_cql = isinstance(parse_store_url(settings.store), CqlUrl)
    return {"batches": settings.cql.batches} if is_cql else {}
