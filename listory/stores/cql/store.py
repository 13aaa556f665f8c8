"""The CQL store, put together from its parts."""

from listory.stores.cql.counting import CqlCounting
from listory.stores.cql.lists import CqlLists
from listory.stores.cql.markers import CqlMarkers
from listory.stores.cql.metadata import CqlMetadata
from listory.stores.cql.provisioning import CqlProvisioning
from listory.stores.cql.scalars import CqlScalars
from listory.stores.cql.scanning import CqlScanning
from listory.stores.cql.unswept import CqlUnswept


class CqlStore(
    CqlLists,
    CqlCounting,
    CqlScalars,
    CqlMarkers,
    CqlUnswept,
    CqlScanning,
    CqlMetadata,
    CqlProvisioning,
):
    """A `Store` in a keyspace of ScyllaDB or Cassandra, through either driver's session.

    It writes at `LOCAL_QUORUM`, and reads at that level whatever the guarantee depends on.
    """
