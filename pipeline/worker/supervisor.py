"""Several worker processes that start, answer probes and end as one. It loads no driver."""

import asyncio
import logging
import multiprocessing
import signal
import sys
from collections.abc import Sequence
from concurrent import futures
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from prometheus_client import Metric

from listory.config import Settings
from pipeline.worker import merged_metrics

ANSWER_SECONDS = 4  # The manifests' probes wait 5 s.
EXIT_SECONDS = 2  # A process is killed if it outlasts its own bound on stopping by this long.

Question = Literal["has_started", "why_unready", "why_unhealthy", "metrics"]

log = logging.getLogger(__name__)


class Orders(NamedTuple):
    """The first message to a child, which does nothing until it comes."""

    number: int
    processes: int
    settings: Settings
    streams: Sequence[str]
    is_watched: bool
    history: bool = False


def stopping_seconds(settings: Settings) -> float:
    return 2 * settings.worker.shutdown_grace.total_seconds() + EXIT_SECONDS


class _Child:
    """One worker process, and the pipe to it."""

    process: asyncio.subprocess.Process

    def __init__(self, number: int) -> None:
        self.number = number
        self.has_orders = False
        self.counters: list[Metric] = []  # These are the last that it gave.
        self._pipe, self._far_end = multiprocessing.Pipe()
        # A thread for each, so that a frozen child holds up no other's answer.
        self._line = futures.ThreadPoolExecutor(1)

    async def spawn(self) -> None:
        # The child inherits the mask. It thus hears of Ctrl-C only from here, as SIGTERM, and
        # prints no traceback if it is still importing.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with self._far_end as end:
                self.process = await asyncio.create_subprocess_exec(
                    # -P: the working folder may have a `pipeline` of its own.
                    *(sys.executable, "-P", "-m", "pipeline.worker.child", str(end.fileno())),
                    pass_fds=[end.fileno()],
                )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def order(self, orders: Orders) -> None:
        self._line.submit(self._pipe.send, orders)
        self.has_orders = True

    def ask(self, question: Question) -> futures.Future[Any]:
        """The answer is None if the child has ended."""
        return self._line.submit(self._exchange, question)

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            self.process.send_signal(number)

    def _exchange(self, question: Question) -> Any:
        with suppress(EOFError, OSError):
            self._pipe.send(question)
            return self._pipe.recv()
        return None


class Supervisor:
    """Runs the workers. If one ends, it stops the others, and restarts none."""

    def __init__(
        self, settings: Settings, streams: Sequence[str], processes: int, *, history: bool = False
    ) -> None:
        self._history = history
        self._settings = settings
        self._streams = streams
        self._children = [_Child(index + 1) for index in range(processes)]

    async def run(self, *, is_watched: bool) -> int:
        """Work until a signal or a failure. Return the exit status, once every child has ended."""
        signalled = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        for child in self._children:
            await child.spawn()
        pids = ", ".join(str(child.process.pid) for child in self._children)
        log.info("started %d processes, with the ids %s", len(self._children), pids)
        starting = asyncio.create_task(self._start(is_watched))
        endings = {asyncio.create_task(child.process.wait()): child for child in self._children}
        stop = asyncio.create_task(signalled.wait())
        await asyncio.wait([stop, *endings], return_when=asyncio.FIRST_COMPLETED)

        starting.cancel()
        failed = [] if signalled.is_set() else [endings[one] for one in endings if one.done()]
        for child in failed:
            log.error("stopping: %s", _ending(child))
        others = [child for child in self._children if child not in failed]
        have_stopped_well = await self._stop(others)
        return 0 if have_stopped_well and not failed else 1

    def why_unready(self) -> str:
        return self._reasons("why_unready", without_orders="starting")

    def why_unhealthy(self) -> str:
        return self._reasons("why_unhealthy", without_orders="")

    def exposition(self) -> bytes:
        """A silent child's gauges go. Its counts stay, or their sums would seem to be reset."""
        answers, found = self._ask_all("metrics"), {}
        for child in self._children:
            if families := answers.get(child):
                child.counters = [family for family in families if family.type != "gauge"]
            found[child.number] = families or child.counters
        return merged_metrics.exposition(found)

    async def _start(self, is_watched: bool) -> None:
        """The first goes ahead, so that a wrong setting or a loss of events is reported once."""
        first, *others = self._children
        orders = Orders(
            1, len(self._children), self._settings, self._streams, is_watched, self._history
        )
        first.order(orders)
        while not await asyncio.wrap_future(first.ask("has_started")):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        for child in others:
            child.order(orders._replace(number=child.number))

    async def _stop(self, children: Sequence[_Child]) -> bool:
        """Return whether they all ended as they were asked to."""
        for child in children:
            child.send_signal(signal.SIGTERM)
        endings = asyncio.gather(*(child.process.wait() for child in children))
        await asyncio.wait([endings], timeout=stopping_seconds(self._settings))
        for child in children:
            child.send_signal(signal.SIGKILL)
        await endings
        # One that has yet to start its work has no handler for the signal, and needs none.
        failed = [one for one in children if one.process.returncode not in (0, -signal.SIGTERM)]
        for child in failed:
            log.error("while stopping, %s", _ending(child))
        return not failed

    def _reasons(self, question: Question, without_orders: str) -> str:
        answers, reasons = self._ask_all(question), []
        for child in self._children:
            answer = answers.get(child, without_orders)
            if why := "no answer" if answer is None else answer:
                reasons.append(f"process {child.number}: {why}")
        return "\n".join(reasons)

    def _ask_all(self, question: Question) -> dict[_Child, Any]:
        """Ask those that have their orders. The answer of one that is late is None."""
        asked = {child: child.ask(question) for child in self._children if child.has_orders}
        answered, late = futures.wait(asked.values(), ANSWER_SECONDS)
        for one in late:
            one.cancel()
        return {child: one.result() if one in answered else None for child, one in asked.items()}


def _ending(child: _Child) -> str:
    status = child.process.returncode or 0
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    return f"process {child.number} {how}"
