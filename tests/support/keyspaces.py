"""Keyspaces for tests to share."""

from contextlib import aclosing
from uuid import uuid4

from listory.core.model import Feature
from listory.engine.catalog import Catalog
from listory.runtime.concurrency import run_blocking
from listory.runtime.retry import Retry
from listory.stores import make_store


def ready_keyspace(servers):
    """Return the URL of a new one, once its index is built."""
    url = f"scylla://{servers.cql}/shared_{uuid4().hex}"

    async def set_up():
        async with aclosing(make_store(url, timeout=30)) as store:
            # This raises the format now, while the library may: no test has recorded a schema yet.
            await Catalog(store).create(
                Feature.parse("first.feature", "never", value_entity="first", identity=["a"])
            )
            await Retry(timeout_seconds=60)(store.check_index)

    run_blocking(set_up())
    return url
