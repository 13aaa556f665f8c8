"""The Delta table that holds history, in a folder or on an object store."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.dataset as ds
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError, TableNotFoundError

from listory.core.errors import ConfigError, Unavailable
from listory.core.text import mask_credentials, printable
from listory.history.rows import SCHEMA

# The log keeps each file's least and greatest values, so it must have none of ids or values.
_PROPERTIES = {"delta.dataSkippingStatsColumns": "kind,feature,timestamp,arrived_at"}


class HistoryTable:
    """Its calls block, and raise Listory's errors. Each sees the table's latest version."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._delta: DeltaTable | None = None

    def create(self) -> None:
        """Make the table, unless it is there."""
        with self.classified():
            self._delta = DeltaTable.create(
                self.location, SCHEMA, mode="ignore", configuration=_PROPERTIES
            )

    def exists(self) -> bool:
        with self.classified():
            return DeltaTable.is_deltatable(self.location)

    def append(self, rows: pa.Table) -> None:
        """Add all of the rows or none. A call that raised is safe to repeat."""
        with self.classified():
            write_deltalake(self.delta(), rows, mode="append")

    def dataset(self, features: Collection[str] | None = None) -> ds.Dataset:
        """Return the rows as they are now, or just those whose `feature` is one of these."""
        with self.classified():
            dataset = self.delta().to_pyarrow_dataset(schema=SCHEMA)
        if features is None:
            return dataset
        return dataset.filter(ds.field("feature").isin(pa.array(sorted(features), pa.string())))

    def delta(self) -> DeltaTable:
        with self.classified():
            if self._delta is None:
                self._delta = DeltaTable(self.location)
            else:
                self._delta.update_incremental()
        return self._delta

    @contextmanager
    def classified(self) -> Iterator[None]:
        place = mask_credentials(self.location)
        try:
            yield
        except TableNotFoundError:
            raise ConfigError(f"there is no history at {place}; run listory apply") from None
        except (DeltaError, OSError) as error:
            cause = printable(" ".join(str(error).split())[:300])
            raise Unavailable(f"cannot use the history at {place} ({cause})") from None
