"""What it costs a server's process to follow the changes to a coherent feature."""

import time
import urllib.request
from functools import partial

import listory
from bench.measure import Contenders, Figures, Meter, Tables, interleaved
from bench.metrics import samples
from bench.report import FOLLOWED_RATE, FOLLOWING
from bench.stage import Stage
from bench.workloads import HISTORY
from infra.project import Project, eventually
from listory.engine.coherence import records
from listory.engine.coherence.configured import streams_changing
from listory.engine.list_hashes import Hasher
from listory.kafka.sender import Sender

SECONDS = 15
CHANGES_A_RECORD = 2000, 100, 20  # A busy worker writes the first at a time.
CACHED_LISTS = 2000
CHANGED_LISTS = 200_000


def run(stage: Stage) -> Tables:
    """This process stands in for the workers, so that the machine's cores are not the limit."""
    with stage.project(history='cache = "10m"\ncoherent = true') as project:
        project.serve()
        source = _Source(project, SECONDS * stage.plan.scale, stage.plan.sized(CACHED_LISTS))
        contenders: Contenders = {"No changes": partial(source.measure, 0)}
        for size in CHANGES_A_RECORD:
            contenders[f"{size:,} changes a record"] = partial(source.measure, size)
        return {FOLLOWING: interleaved(contenders, stage.plan.runs)}


class _Source:
    """Publishes as workers do. The lists that the server has cached are the last to change."""

    def __init__(self, project: Project, seconds: float, cached_lists: int) -> None:
        self._project, self._seconds = project, seconds
        self._users = [f"u{number}" for number in range(cached_lists)]
        hasher = Hasher([HISTORY])
        self._cached = [hasher.of_list(HISTORY, user) for user in self._users]
        self._hashes = [hasher.of_list(HISTORY, f"x{number}") for number in range(CHANGED_LISTS)]
        self._sender = Sender(project.settings)
        self._topic = project.settings.invalidations_topic
        self._heartbeats = [
            records.encode_heartbeat(
                records.Heartbeat(stream, frozenset([HISTORY]), frozenset([0]), 1)
            )
            for stream in streams_changing(project.settings)[HISTORY]
        ]
        self._beat_at = 0.0

    def measure(self, size: int, _run: int) -> Figures:
        eventually(self._is_followed)
        self._fill_cache()
        (server,) = self._project.processes
        dropped, meter = self._metric("invalidations_total"), Meter(server.pid)
        began_at, sent = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began_at) < self._seconds:
            self._beat()
            if size and sent < FOLLOWED_RATE * elapsed:
                start = sent % CHANGED_LISTS
                self._send(records.encode_changes(self._hashes[start : start + size]))
                sent += size
            else:
                time.sleep(0.001)
        # A server that lagged or lost its place would look cheap, so it must be seen to finish.
        self._send(records.encode_changes(self._cached))
        self._sender.flush()
        eventually(lambda: self._is_followed() and self._metric("invalidations_total") > dropped)
        spent = meter.figures(1)
        return {
            "per_second": sent * spent["per_second"],
            "core_percent": spent["cpu_us"] * spent["per_second"] / 1e4,
            "peak_mb": spent["peak_mb"],
        }

    def _fill_cache(self) -> None:
        with listory.connect(self._project.url, timeout=30) as server:
            for start in range(0, len(self._users), 100):
                self._beat()
                server.query({"q": listory.ListQuery(HISTORY, self._users[start : start + 100])})

    def _is_followed(self) -> bool:
        self._beat()
        return self._metric("following", feature=HISTORY) == 1

    def _beat(self) -> None:
        if time.monotonic() >= self._beat_at + 1:
            self._beat_at = time.monotonic()
            self._send(self._heartbeats)

    def _send(self, encoded: list[bytes]) -> None:
        for record in encoded:
            self._sender.send(self._topic, None, record)
        self._sender.report()

    def _metric(self, name: str, **labels: str) -> float:
        with urllib.request.urlopen(f"{self._project.url}/metrics", timeout=30) as answer:
            found = samples(answer.read(), f"listory_cache_{name}")
        return sum(sample.value for sample in found if sample.labels == labels)
