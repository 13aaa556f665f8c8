"""What every suite runs on: servers, one keyspace, and processes that are cleaned up after."""

import asyncio
import hashlib
import json
import math
import subprocess
import sys
import venv
from collections.abc import Iterator
from contextlib import ExitStack, aclosing, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from uuid import uuid4

from confluent_kafka.admin import AdminClient

from bench import access
from infra.jvm.process import CACHE
from infra.project import ROOT, Process, Project
from infra.servers import Servers
from listory import AsyncClient, Client
from listory.client.store_backend import StoreBackend
from listory.config import Settings
from listory.config.store_urls import parse_cql_url
from listory.core import limits
from listory.engine.cache import Cache
from listory.engine.engine import Engine
from listory.kafka import clients
from listory.runtime.concurrency import run_blocking
from listory.runtime.retry import BRIEFLY
from listory.stores import configured_store, make_store
from listory.stores.cql.address import Address
from listory.stores.cql.driver import DriverSession
from pipeline.ops.apply.plan import plan

PEERS = Path(__file__).with_name("peers")
DRIVERS = {"": "scylla-driver", " fast": "acsylla"}  # by what a contender's name ends with
PEER_NAMES = "quix", "feast", "faust"
LATENCY_CALLS = 1000  # Ten calls then lie beyond the p99.


@dataclass(frozen=True)
class Plan:
    scale: float  # of every size and duration
    runs: int
    peers: frozenset[str]
    ratings: Path | None
    baseline: Path | None = None  # a checkout of another version

    def sized(self, full: float, least: int = 20) -> int:
        return max(least, int(full * self.scale))

    def calls(self, run: int) -> int:
        """Return this run's share of the calls that a contender's latency is taken from."""
        share = math.ceil(self.sized(LATENCY_CALLS) / self.runs)
        return share if run else min(share, self.sized(LATENCY_CALLS / 10))


@dataclass(frozen=True)
class Variant:
    """How a stage's projects differ from the usual."""

    declares_ids: bool = False  # The reading history has a `value_entity`.
    code: Path | None = None  # Their commands run this checkout.


class Stage:
    def __init__(
        self, servers: Servers, folder: Path, plan: Plan, variant: Variant | None = None
    ) -> None:
        self.servers, self.plan, self.variant = servers, plan, variant or Variant()
        self.store = f"scylla://{servers.cql}/bench_{uuid4().hex[:8]}"
        self.address = Address.of(parse_cql_url(self.store), access.cql())
        self.scratch = folder
        self._folders = (folder / f"contender-{number}" for number in count())

    @contextmanager
    def beside(self, variant: Variant) -> Iterator["Stage"]:
        """Another stage on the same servers, with a keyspace of its own."""
        stage = Stage(self.servers, next(self._folders), self.plan, variant)
        try:
            yield stage
        finally:
            stage.drop_keyspace()

    @contextmanager
    def project(
        self,
        driver: str = "scylla-driver",
        *,
        with_topics: bool = True,
        history: str = "",
        cql: str = "",
        features: str = "",
        store: str | None = None,
    ) -> Iterator[Project]:
        """The starter without its declarations, applied, with topics and groups of its own.

        `history` and `cql` are more lines for the reading history's table and for `[cql]`, and
        `features` are more tables. `store` takes the place of the stage's keyspace.
        """
        with ExitStack() as cleanup:
            project = Project(next(self._folders), show_logs=False)
            project.code = self.variant.code
            project.drop_declarations()
            if self.variant.declares_ids:
                project.edit('"reading_history"', '"reading_history"\nvalue_entity = "story"')
            project.edit('"reading_history"', f'"reading_history"\n{history}')
            project.use(self.servers.kafka, prefix="bench_")
            project.edit("sqlite:///listory.db", store or self.store)
            project.append(features)
            # A paused worker must not lose its partitions while its topic is filled.
            project.append(f'[cql]\ndriver = "{driver}"\n{cql}\n[worker]\nsession_timeout = "120s"')
            if with_topics:
                cleanup.callback(_delete_topics, project.settings)
            if project.code:  # Its store must be as that version sets it up.
                project.run("apply", *([] if with_topics else ["--store-only"]))
            else:
                run_blocking(_apply(project.settings, store_only=not with_topics))
            yield cleanup.enter_context(project)

    def connect_async(self) -> AsyncClient:
        store = make_store(self.store, 30, cql=access.cql())
        return AsyncClient(StoreBackend(Engine(store)), BRIEFLY, 30)

    def connect(self) -> Client:
        return Client(self.connect_async)

    def start_ours(self, project: Project, module: str, *arguments: object) -> Process:
        env = {"PYTHONPATH": str(ROOT)}
        return project.start("-m", module, *arguments, program=sys.executable, env=env)

    def job(self, **details: object) -> dict[str, str]:
        """The environment that tells a peer what to do."""
        cql, settings = access.cql(), access.kafka(self.servers.kafka)
        place = {
            "hosts": [name for name, _ in self.address.hosts],
            "port": self.address.hosts[0][1],
            "keyspace": self.address.keyspace,
            "cql": access.for_peer(cql),
            "tls_server_name": cql.tls_server_name,
            "kafka": access.for_peer(settings.kafka),
            "librdkafka": clients.client_config(settings),
        }
        return {"BENCH_JOB": json.dumps(place | details)}

    def check_servers(self) -> None:
        settings = access.kafka(self.servers.kafka)
        clients.metadata(AdminClient(clients.client_config(settings)), settings)
        self._execute("SELECT key FROM system.local", 10)

    def drop_keyspace(self) -> None:
        self._execute(f"DROP KEYSPACE IF EXISTS {self.address.keyspace}", 30)

    def _execute(self, cql: str, timeout: float) -> None:
        async def execute() -> None:
            session = DriverSession(self.address, timeout)
            try:
                await session.define(cql)
            finally:
                await session.close()

        asyncio.run(execute())


def client_of(project: Project, timeout: float = limits.DEFAULT_TIMEOUT_SECONDS) -> AsyncClient:
    """Return a client on the project's store, with the project's driver and cache."""
    settings = project.settings
    cache = Cache(settings.cached, settings.cache_bytes, coherent=settings.coherent)
    engine = Engine(configured_store(settings, timeout), cache=cache)
    return AsyncClient(StoreBackend(engine), BRIEFLY, timeout)


def peer_programs(name: str) -> Path:
    """The `bin` folder of a peer's own environment, which is made once for its pinned versions."""
    pins = PEERS / f"{name}.txt"
    folder = CACHE.parent / "peers" / f"{name}-{hashlib.sha256(pins.read_bytes()).hexdigest()[:8]}"
    if not (folder / "ready").exists():
        print(f"Installing {name} in an environment of its own...", file=sys.stderr, flush=True)
        venv.create(folder, clear=True, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "-r", pins], check=True)
        (folder / "ready").touch()
    return folder / "bin"


async def _apply(settings: Settings, *, store_only: bool) -> None:
    async with aclosing(configured_store(settings)) as store:
        for step in await plan(settings, store, store_only=store_only):
            await step.run()


def _delete_topics(settings: Settings) -> None:
    admin = AdminClient(clients.client_config(settings))
    names = clients.metadata(admin, settings).topics
    if own := [name for name in names if name.startswith(settings.kafka.prefix)]:
        for done in admin.delete_topics(own).values():
            done.result()
