"""What a history worker tells of one stream, in metrics that ingest's alerts do not read."""

import logging
from collections import Counter

from listory.runtime import logs, metrics
from pipeline.processing.outcome import Outcome

log = logging.getLogger(__name__)


class HistoryStats:
    """Turns the outcomes of one stream's micro-batches into metrics and a log line."""

    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._totals: Counter[str] = Counter()
        metrics.HISTORY_OFFSETS_LOST.labels(stream)  # An alert on an increase needs the 0.

    def add(self, records: int, outcome: Outcome) -> None:
        counts = outcome.counts
        passed_over = {"skipped": counts.skipped, "refused": counts.refused}
        for name, count in {"kept": records - sum(passed_over.values()), **passed_over}.items():
            metrics.HISTORY_EVENTS.labels(self._stream, name).inc(count)
        self._totals.update(passed_over, events=records, items=counts.stored)
        self._totals.update(removals=counts.removals)

    def lose_offsets(self) -> None:
        self._totals.update(offsets_lost=1)
        metrics.HISTORY_OFFSETS_LOST.labels(self._stream).inc()

    def log_summary(self) -> None:
        """Log what has happened since the last summary, if anything has."""
        if happened := dict(sorted((+self._totals).items())):
            log.info("gathered for history", extra=logs.fields(stream=self._stream, **happened))
        self._totals.clear()
