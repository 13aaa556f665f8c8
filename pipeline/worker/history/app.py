"""The history worker's process: a history group for each stream, on one event loop."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from listory.config import Settings
from listory.runtime import logs, memory
from listory.runtime.retry import FOREVER
from listory.stores import configured_store
from pipeline.agents.history import HistoryAgent
from pipeline.ops import history, members
from pipeline.ops.erasure_screen import LateScreens
from pipeline.processing.interpreter import Interpreter
from pipeline.transports import faust
from pipeline.transports.base import Consumer
from pipeline.worker.health import STREAM
from pipeline.worker.history.monitor import HistoryMonitor
from pipeline.worker.history.stats import HistoryStats
from pipeline.worker.lifetime import WorkerProcess

log = logging.getLogger(__name__)


class HistoryWorker(WorkerProcess):
    """It shares no process with ingest agents, so that a slow bucket cannot delay the store."""

    def __init__(self, settings: Settings, streams: Sequence[str]) -> None:
        super().__init__(settings)
        self._store = configured_store(settings)
        self._stats = {name: HistoryStats(name) for name in streams}
        self._agents: dict[str, HistoryAgent] = {}
        self._monitor = HistoryMonitor(settings, streams, self._store, self.health)

    async def _work(self, is_watched: bool) -> None:
        settings = self._settings
        self._agents = {name: await self._agent(name) for name in self._stats}
        await self._monitor.start()
        faust.report_lost_offsets(self._count_loss)
        client_ids = {name: members.client_id(settings, name) for name in self._agents}
        for name, client_id in client_ids.items():
            agent, heartbeat = partial(self._run_agent, name), partial(self.health.heartbeat, name)
            group = settings.history_group(name)
            member = faust.FaustMember(settings, name, client_id, agent, heartbeat, group)
            self._groups.append(member)
            heartbeat()
        memory.collect_rarely()
        fields = logs.fields(configurations=list(client_ids.values()))
        log.info("consuming %s into %s", ", ".join(client_ids), settings.history, extra=fields)
        self.health.note("process", None)
        chores = [self._keep_logging(), *([self._monitor.run()] if is_watched else [])]
        await asyncio.gather(*chores, *(group.run() for group in self._groups))

    async def _agent(self, name: str) -> HistoryAgent:
        settings, store = self._settings, self._store
        table = history.table_of(settings)
        await FOREVER(asyncio.to_thread, table.delta)
        interpreter = await FOREVER(Interpreter.load, settings, name)
        recorder = history.recorder_for(interpreter, table, store, FOREVER)
        await recorder.definitions()
        screens = LateScreens(settings, interpreter, store)
        return HistoryAgent(recorder, self._stats[name].add, screens.screen_for)

    async def _run_agent(self, name: str, consumer: Consumer) -> None:
        STREAM.set(name)
        await self._agents[name].run(consumer)

    async def _stop(self, grace: float) -> None:
        """What is gathered goes in first, since the broker of `listory dev` will not outlive it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                flushes = (agent.flush() for agent in self._agents.values())
                await asyncio.gather(*flushes, return_exceptions=True)
        await super()._stop(0)

    def _count_loss(self, topic: str) -> None:
        for name, stats in self._stats.items():
            if self._settings.stream(name).topic == topic:
                stats.lose_offsets()

    def _log_summaries(self) -> None:
        for stats in self._stats.values():
            stats.log_summary()
