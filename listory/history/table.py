"""The Delta table that holds history, in a folder or on an object store."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.fs as fs
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, write_deltalake
from deltalake.exceptions import DeltaError
from deltalake.fs import DeltaStorageHandler

from listory.core.errors import ConfigError
from listory.history.failures import classify
from listory.history.rows import SCHEMA
from listory.history.syncing import sync_commits

CHECKPOINT_COMMITS = 100  # Opening the table reads a checkpoint, and at most so many commits.
COMMIT_ATTEMPTS = 100  # Appends never conflict, but only one of them gets each version's number.

# The log keeps each file's least and greatest values, so it must have none of ids or values.
_STATISTICS = {"delta.dataSkippingStatsColumns": "kind,feature,timestamp,arrived_at"}
_LOG_RETENTION = {"delta.logRetentionDuration": "interval 2 days"}
_MISREAD = re.compile(r"[][|]|%[0-9A-Fa-f]{2}")  # The library takes these for parts of a URL.
_S3_OPTIONS = {
    "conditional_put": "etag",  # With it, two writers cannot both make one version.
    # The callers retry, and tell of each failure. The library would be silent for minutes.
    "max_retries": "3",
    "retry_timeout": "10s",
}


class HistoryTable:
    """Its calls block, and raise Listory's errors. Each sees the table's latest version."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._is_folder = "://" not in location
        self.options = None if self._is_folder else _S3_OPTIONS
        self._delta: DeltaTable | None = None
        self._tidied_at = 0
        if found := _MISREAD.search(location):
            raise ConfigError(f"history's location cannot have {found[0]} in it: {location}")

    def create(self) -> None:
        """Make the table, unless it is there."""
        interval = {"delta.checkpointInterval": str(CHECKPOINT_COMMITS)}
        if not self.exists():
            with self.classified():
                DeltaTable.create(
                    self.location,
                    SCHEMA,
                    mode="ignore",
                    configuration=_STATISTICS | _LOG_RETENTION | interval,
                    storage_options=self.options,
                )
            self.delta()  # Another process may have been first.

    def exists(self) -> bool:
        """Raise if something else is there, since compaction deletes files that it lacks."""
        with self.classified():
            if DeltaTable.is_deltatable(self.location, self.options):
                return self.delta() is not None
            if self._holds_files():
                raise ConfigError(
                    f"{self.location} holds other files; history needs a folder of its own"
                )
        return False

    def append(self, rows: pa.Table) -> None:
        """Add all of the rows or none. A call that raised is safe to repeat."""
        delta = self.delta()
        before = delta.version()
        # Finding what has expired takes a listing of the whole log.
        is_time_to_tidy = before // CHECKPOINT_COMMITS > self._tidied_at // CHECKPOINT_COMMITS
        with self.classified():
            write_deltalake(
                delta,
                rows,
                mode="append",
                commit_properties=CommitProperties(max_commit_retries=COMMIT_ATTEMPTS),
                post_commithook_properties=PostCommitHookProperties(True, is_time_to_tidy),
            )
            if self._is_folder:
                sync_commits(Path(self.location), range(before + 1, delta.version() + 1))
        if is_time_to_tidy:
            self._tidied_at = before

    def delta(self) -> DeltaTable:
        with self.classified():
            if (delta := self._delta) is None:
                delta = DeltaTable(self.location, storage_options=self.options)
            else:
                delta.update_incremental()
            self._check_is_ours(delta)
        self._delta = delta
        return delta

    @contextmanager
    def classified(self) -> Iterator[None]:
        try:
            yield
        except (DeltaError, OSError) as error:
            self._delta = None  # The table may have been deleted, and made again.
            raise classify(error, self.location) from None

    def _holds_files(self) -> bool:
        if not self._is_folder:
            objects = DeltaStorageHandler(self.location, self.options)
            names = [one.path for one in objects.get_file_info_selector(fs.FileSelector(""))]
        else:
            folder = Path(self.location)
            names = [one.name for one in folder.iterdir()] if folder.exists() else []
        return any(name != "lost+found" and not name.startswith((".", "_")) for name in names)

    def _check_is_ours(self, delta: DeltaTable) -> None:
        metadata, found = delta.metadata(), pa.schema(delta.schema().to_arrow())
        if not found.equals(SCHEMA) or metadata.partition_columns:
            raise ConfigError(f"the Delta table at {self.location} is not Listory's history")
        for name, value in _STATISTICS.items():
            if metadata.configuration.get(name) != value:
                raise ConfigError(
                    f"the log of the history at {self.location} would keep ids and values; set "
                    f"the table's {name} to {value}"
                )
