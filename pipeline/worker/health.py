"""A worker's probes and metrics over HTTP, from a thread that answers even if the rest is stuck."""

import logging
import threading
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socket import AF_INET, AF_INET6
from typing import Protocol

from listory.core.errors import ListoryError, Unavailable
from listory.runtime import metrics

STREAM: ContextVar[str] = ContextVar("stream")  # Each agent sets this to its own stream.

log = logging.getLogger(__name__)


class Probed(Protocol):
    """Says why a probe fails, or nothing if it passes."""

    def why_unready(self) -> str: ...

    def why_unhealthy(self) -> str: ...


class Health:
    """Answers the probes.

    A worker that waits for a server is unready. It is unhealthy only if it is silent with no such
    reason.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._heartbeats: dict[str, float] = {}
        self._excused_at = time.monotonic()
        self._obstacles = {"process": "starting"}
        self.started = threading.Event()

    def heartbeat(self, stream: str) -> None:
        """The stream's agent is fetching."""
        self._heartbeats[stream] = time.monotonic()

    def waiting(self) -> None:
        """Something is retrying. Within an agent, that speaks only for its own stream."""
        if stream := STREAM.get(None):
            self.heartbeat(stream)
        else:
            self._excused_at = time.monotonic()

    def note(self, part: str, obstacle: str | None) -> bool:
        """Record what keeps this part from being ready, or None. Return whether that is news."""
        is_news = self._obstacles.get(part) != obstacle
        others = {name: text for name, text in self._obstacles.items() if name != part}
        self._obstacles = others | {part: obstacle} if obstacle else others
        if "process" not in self._obstacles:
            self.started.set()
        return is_news

    async def passes(self, part: str, obstacle: str, probe: Awaitable[object]) -> bool:
        """Record whether the probe succeeds, and return that."""
        try:
            await probe
        except ListoryError as error:
            self.fail(part, obstacle, error)
            if isinstance(error, Unavailable):
                self.waiting()
            return False
        self.note(part, None)
        return True

    def fail(self, part: str, obstacle: str, error: ListoryError) -> None:
        if self.note(part, obstacle):
            log.warning("not ready: %s", error)

    def why_unready(self) -> str:
        return "; ".join(self._obstacles.values())

    def why_unhealthy(self) -> str:
        quiet_since = max(min(self._heartbeats.values(), default=0), self._excused_at)
        seconds = time.monotonic() - quiet_since
        return f"stuck for {seconds:.0f} s" if seconds > self._timeout_seconds else ""


def serve(
    health: Probed, host: str, port: int, exposition: Callable[[], bytes] = metrics.exposition
) -> None:
    probes = {"/healthz": health.why_unhealthy, "/readyz": health.why_unready}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            status, body = HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n"
            if path == "/metrics":
                status, body = HTTPStatus.OK, exposition()
            elif path in probes:
                why = probes[path]()
                status = HTTPStatus.SERVICE_UNAVAILABLE if why else HTTPStatus.OK
                body = f"{why or 'ok'}\n".encode()
            self.send_response(status)
            self.send_header("Content-Type", metrics.CONTENT_TYPE)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = AF_INET6 if ":" in host else AF_INET

        def handle_error(self, request: object, client_address: object) -> None:
            """A prober that hangs up early is no news."""

    threading.Thread(target=Server((host, port), Handler).serve_forever, daemon=True).start()
