"""Choosing between the two kinds of worker."""

from collections.abc import Sequence

from listory.config import Settings
from pipeline.worker.app import Worker
from pipeline.worker.history.app import HistoryWorker
from pipeline.worker.lifetime import WorkerProcess


def worker_for(settings: Settings, streams: Sequence[str], *, history: bool) -> WorkerProcess:
    return HistoryWorker(settings, streams) if history else Worker(settings, streams)
