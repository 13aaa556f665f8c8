"""The sandbox, put together from the real parts."""

from contextlib import ExitStack, closing
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self, cast

from listory.client.async_client import AsyncClient
from listory.client.backend import Backend
from listory.client.producer import Producer
from listory.client.store_backend import StoreBackend
from listory.client.sync_client import Client
from listory.config import Settings
from listory.config.loading import FILE_NAME
from listory.core import limits
from listory.core.model import Moment
from listory.engine.engine import Engine
from listory.runtime.retry import BRIEFLY
from listory.stores.base import Store
from listory.testing.backend import SandboxBackend
from listory.testing.clock import PartsClock, SandboxClock
from listory.testing.loop import Loop
from listory.testing.settings import File, SchemaFiles, sandbox_settings
from listory.testing.store import ScratchStore
from listory.testing.workers import Workers
from pipeline.ops.apply.plan import plan

_TIMEOUT_SECONDS = limits.DEADLINE_MS / 1000  # A busy machine must not fail a test's query.


class Sandbox:
    """The features and routes of a `listory.toml`, on a private store, with no server.

    What `producer` sends is stored when the call returns, and `client` and `async_client` show it.
    An event that a worker would dead-letter raises `InvalidInput`. Close it, or use it in `with`.
    """

    def __init__(
        self,
        path: File = FILE_NAME,
        *,
        now: Moment | None = None,
        tick: timedelta | str = "1ms",
        schemas: SchemaFiles | None = None,
    ) -> None:
        """`clock` starts at `now`, and moves on by `tick` after each write.

        `schemas` gives streams their schema files, as `schema` in the file would.
        """
        self.clock = SandboxClock(now, tick)
        clock = PartsClock(self.clock)
        with ExitStack() as cleanup:
            folder = cleanup.enter_context(TemporaryDirectory(prefix="listory-sandbox-"))
            file = Path(folder, "store.db")
            settings = sandbox_settings(Path(path).absolute(), schemas or {}, file)
            store = cleanup.enter_context(closing(ScratchStore(file)))
            loop = cleanup.enter_context(closing(Loop()))
            loop.start(partial(_apply, settings, store)).result()

            engine = Engine(store, max_future=settings.max_future, clock=clock)
            backend = cast(Backend, SandboxBackend(StoreBackend(engine), clock, loop))
            connect = partial(AsyncClient, backend, BRIEFLY, _TIMEOUT_SECONDS)
            self.producer = Producer(Workers(settings, store, clock, loop), clock)
            self.client = cleanup.enter_context(Client(connect))
            self.async_client = connect()
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        """End its threads and delete its store."""
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


async def _apply(settings: Settings, store: Store) -> None:
    """Do what `listory apply --store-only` does, with all of its checks."""
    for step in await plan(settings, store, store_only=True):
        await step.run()
