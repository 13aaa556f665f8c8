"""One of a supervisor's worker processes. Its argument is its end of the pipe between them."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

import uvloop
from prometheus_client import REGISTRY

from listory.core.errors import ListoryError
from listory.core.text import pluralize
from listory.kafka import clients
from pipeline.worker import shared_log
from pipeline.worker.health import Health
from pipeline.worker.kinds import worker_for
from pipeline.worker.supervisor import Orders, Question, stopping_seconds

log = logging.getLogger("pipeline.worker.child")  # `__name__` is "__main__".


def main(pipe: Connection) -> None:
    try:
        orders: Orders = pipe.recv()
    except (EOFError, OSError):
        return  # The supervisor has gone.
    shared_log.start(orders.settings.log_level, orders.number)
    try:
        worker = worker_for(orders.settings, orders.streams, history=orders.history)
    except ListoryError as error:
        log.error("stopping: %s", error)
        sys.exit(1)
    threading.Thread(target=_answer, args=(pipe, worker.health, orders), daemon=True).start()
    if orders.number == 1:
        threading.Thread(target=_warn_of_idle, args=(worker.health, orders), daemon=True).start()
    uvloop.run(worker.run(is_watched=orders.is_watched))


def _answer(pipe: Connection, health: Health, orders: Orders) -> None:
    """Answer the supervisor until it has gone, even by kill -9, and then stop this process."""
    answers: dict[Question, Callable[[], object]] = {
        "has_started": health.started.is_set,
        "why_unready": health.why_unready,
        "why_unhealthy": health.why_unhealthy,
        "metrics": lambda: list(REGISTRY.collect()),
    }
    with suppress(EOFError, OSError):
        while True:
            pipe.send(answers[pipe.recv()]())
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(stopping_seconds(orders.settings))
    os._exit(1)  # The event loop is stuck, and no one else is left to end it.


def _warn_of_idle(health: Health, orders: Orders) -> None:
    """A child asks Kafka for this, since the supervisor has no client."""
    health.started.wait()
    settings, processes = orders.settings, orders.processes
    # The worker itself tells of an outage.
    with suppress(ListoryError), clients.consumer(settings) as client:
        counts = {
            name: len(clients.partitions(client, settings.stream(name).topic, settings))
            for name in orders.streams
        }
        few = [
            f"{name} has {pluralize(count, 'partition')}"
            for name, count in counts.items()
            if count < processes
        ]
        if few:
            log.warning("some of the %d processes will stand by: %s", processes, ", ".join(few))


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
