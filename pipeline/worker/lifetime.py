"""How a worker process of either kind runs, and how it ends."""

import asyncio
import logging
import os
import signal
import threading
from abc import ABC, abstractmethod
from typing import NoReturn

from listory.config import Settings
from listory.core.errors import ListoryError
from listory.runtime import retry
from pipeline.transports import faust
from pipeline.worker.health import Health

SUMMARY_SECONDS = 10
CANCELLED = ListoryError("a stream's consumer was cancelled; the error above says where")

log = logging.getLogger(__name__)


class WorkerProcess(ABC):
    """Runs an agent for each of its streams. A failure of any one of them ends the process."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._groups: list[faust.FaustMember] = []
        self.health = Health(settings.worker.poll_interval.total_seconds())
        retry.listeners.append(self.health.waiting)

    async def run(self, *, is_watched: bool) -> NoReturn:
        """Work until a signal or a failure, then end the process within twice the grace period."""
        signalled = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        work = asyncio.create_task(self._work(is_watched))
        stop = asyncio.create_task(signalled.wait())
        await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)

        self.health.note("process", "stopping")
        status = 1 if work.done() else 0  # The work ends only by failing.
        if status:
            error = work.exception() if not work.cancelled() else CANCELLED
            is_explained = isinstance(error, ListoryError)
            log.error("stopping: %s", error, exc_info=None if is_explained else error)
        grace = self._settings.worker.shutdown_grace.total_seconds()
        threading.Timer(2 * grace, os._exit, [status]).start()
        await self._stop(grace)
        logging.shutdown()
        os._exit(status)  # Faust's threads can outlive a frozen broker.

    @abstractmethod
    async def _work(self, is_watched: bool) -> None:
        """Join the groups, and run their agents until one fails."""

    @abstractmethod
    def _log_summaries(self) -> None:
        """Log what has happened since the last summary."""

    async def _stop(self, grace: float) -> None:
        await asyncio.gather(*(group.stop(grace) for group in self._groups), return_exceptions=True)
        self._log_summaries()

    async def _keep_logging(self) -> None:
        while True:
            await asyncio.sleep(SUMMARY_SECONDS)
            self._log_summaries()
