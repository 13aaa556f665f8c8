"""The DynamoDB store, put together from its parts."""

from listory.stores.dynamodb.counting import DynamoCounting
from listory.stores.dynamodb.lists import DynamoLists
from listory.stores.dynamodb.markers import DynamoMarkers
from listory.stores.dynamodb.metadata import DynamoMetadata
from listory.stores.dynamodb.provisioning import DynamoProvisioning
from listory.stores.dynamodb.scalars import DynamoScalars
from listory.stores.dynamodb.scanning import DynamoScanning
from listory.stores.dynamodb.unswept import DynamoUnswept


class DynamoStore(
    DynamoLists,
    DynamoCounting,
    DynamoScalars,
    DynamoMarkers,
    DynamoUnswept,
    DynamoScanning,
    DynamoMetadata,
    DynamoProvisioning,
):
    """A `Store` in four on-demand tables. It reads consistently whatever the guarantee needs."""
