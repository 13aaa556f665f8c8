"""The SQLite store, put together from its parts."""

from listory.stores.sqlite.counting import SqliteCounting
from listory.stores.sqlite.lists import SqliteLists
from listory.stores.sqlite.markers import SqliteMarkers
from listory.stores.sqlite.metadata import SqliteMetadata
from listory.stores.sqlite.provisioning import SqliteProvisioning
from listory.stores.sqlite.scalars import SqliteScalars
from listory.stores.sqlite.scanning import SqliteScanning
from listory.stores.sqlite.unswept import SqliteUnswept


class SqliteStore(
    SqliteLists,
    SqliteCounting,
    SqliteScalars,
    SqliteMarkers,
    SqliteUnswept,
    SqliteScanning,
    SqliteMetadata,
    SqliteProvisioning,
):
    """A `Store` in one file, which the processes of one machine may share."""
