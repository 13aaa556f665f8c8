"""The three jobs. Each fills in the report that it is given as it goes, and returns it."""

import importlib.util
import time
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path

from listory.config.settings import CqlSettings, Settings
from listory.config.store_urls import SQLITE, CqlUrl, parse_store_url
from listory.core.errors import ConfigError, InvalidInput
from listory.engine.coherence.configured import invalidator_for
from listory.engine.coherence.invalidator import NO_INVALIDATOR, Invalidator
from listory.stores import make_store
from listory.stores.base import Store
from pipeline.ops.blocking_store import THROUGH_A_RESTART
from pipeline.ops.moving.header import read_header
from pipeline.ops.moving.move import Move
from pipeline.ops.moving.report import MoveOptions, MoveReport
from pipeline.ops.moving.source import StoreSource

TIMEOUT_SECONDS = 30
_DEFAULTS = MoveOptions()


async def copy_store(
    source_url: str,
    destination_url: str,
    options: MoveOptions = _DEFAULTS,
    report: MoveReport | None = None,
    *,
    source_cql: CqlSettings | None = None,
    destination_cql: CqlSettings | None = None,
    invalidator: Invalidator = NO_INVALIDATOR,
) -> MoveReport:
    async with (
        aclosing(open_store(source_url, source_cql)) as origin,
        aclosing(open_store(destination_url, destination_cql)) as store,
    ):
        with _timed(report) as report:
            source = await StoreSource.open(origin, await read_header(origin), report)
            if source.name == await store.describe():
                raise InvalidInput(f"the source and the destination are both {source.name}")
            await Move(source, store, options, report, invalidator).run()
    return report


async def dump_store(
    url: str,
    folder: Path,
    options: MoveOptions = _DEFAULTS,
    report: MoveReport | None = None,
    *,
    cql: CqlSettings | None = None,
) -> MoveReport:
    _require_parquet()
    from pipeline.ops.moving.dump_writer import write_dump

    async with aclosing(open_store(url, cql)) as store:
        with _timed(report) as report:
            await write_dump(store, folder, options, report)
    return report


async def load_store(
    folder: Path,
    url: str,
    options: MoveOptions = _DEFAULTS,
    report: MoveReport | None = None,
    *,
    cql: CqlSettings | None = None,
    invalidator: Invalidator = NO_INVALIDATOR,
) -> MoveReport:
    _require_parquet()
    from pipeline.ops.moving.dump_reader import DumpSource

    async with aclosing(open_store(url, cql)) as store:
        with _timed(report) as report:
            await Move(
                await DumpSource.open(folder, report), store, options, report, invalidator
            ).run()
    return report


def invalidator_of(url: str, settings: Settings) -> Invalidator:
    """The settings' caches are told only of changes to the settings' own store."""
    may_be_own = _store_name(url) == _store_name(settings.store)
    return invalidator_for(settings, THROUGH_A_RESTART) if may_be_own else NO_INVALIDATOR


def _store_name(url: str) -> object:
    """A cluster has many addresses, so only its keyspace counts. Publishing in vain is harmless."""
    place = parse_store_url(url)
    if isinstance(place, CqlUrl):
        return place.keyspace
    return place.expanduser().resolve() if isinstance(place, Path) else place


def open_store(url: str, cql: CqlSettings | None) -> Store:
    """Lists are read at quorum, since a stale replica would hide an item from its marker."""
    place = parse_store_url(url)
    if isinstance(place, Path):
        url = f"{SQLITE}{place.expanduser().resolve()}"
    if cql and isinstance(place, CqlUrl) and place.login:  # The two stores' logins may differ.
        cql = cql.model_copy(update={"username": None})
    return make_store(url, TIMEOUT_SECONDS, "LOCAL_QUORUM", cql)


@contextmanager
def _timed(report: MoveReport | None) -> Iterator[MoveReport]:
    report, started = report or MoveReport(), time.monotonic()
    yield report
    report.end(time.monotonic() - started)


def _require_parquet() -> None:
    if not importlib.util.find_spec("pyarrow"):
        raise ConfigError("a dump is Parquet, which needs an extra: pip install 'listory[parquet]'")
