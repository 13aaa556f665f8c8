"""Raising the store's format, once no worker is running that would misread it."""

from functools import partial

from listory.config import Settings
from listory.core.errors import ConfigError
from listory.engine.catalog import may_have_workers
from listory.stores.base import Store
from listory.stores.stored_format import FIRST_FORMAT, format_need, format_needed, releases_before
from pipeline.ops import members
from pipeline.ops.cluster import cluster_for
from pipeline.ops.steps import Step


async def steps(settings: Settings, store: Store, *, store_only: bool) -> list[Step]:
    """A running worker checks the format only as it starts, so it is looked for in its group."""
    features = settings.declared.by_key.values()
    needed, current = max(map(format_needed, features), default=0), await store.format_version()
    if needed <= max(current, FIRST_FORMAT) or not current:  # A new store rises by itself.
        return []
    need, releases = format_need(max(features, key=format_needed)), releases_before(needed)
    if not store_only:
        await _refuse_released_workers(settings, store, releases, need)
    elif await may_have_workers(store):
        raise ConfigError(f"{need}; apply without --store-only, to look for them in Kafka")
    warning = (
        f"from now on Listory {' or '.join(releases)} refuses this store, so there is no rolling "
        "back to it; replace any of its servers, and restart any program that it has connected to "
        "the store"
    )
    summary = f"raise the store's format to {needed}"
    return [Step(summary, partial(store.raise_format, needed), warnings=(warning,))]


async def _refuse_released_workers(
    settings: Settings, store: Store, releases: list[str], need: str
) -> None:
    cluster = cluster_for(settings)
    for stream in settings.streams:
        workers = await cluster.workers(stream, store)
        hosts = members.hosts_of_releases(workers, settings, releases)
        if settings.history:  # History's workers read the store's definitions too.
            workers = await cluster.history_workers(stream)
            hosts += members.hosts_of_releases(workers, settings, releases)
        if hosts:
            raise ConfigError(
                f"{need}, and {stream} has one on {', '.join(hosts)}; upgrade every worker first"
            )
