"""New files that take the place of some old ones, in one commit."""

import json
from collections.abc import Collection
from contextlib import suppress
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import Transaction
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, CommitProperties, RemoveAction

from listory.core import limits
from listory.history.files import DataFile, Files, Overtaken, Part
from listory.history.rows import SCHEMA
from listory.history.table import COMMIT_ATTEMPTS
from listory.runtime.clock import SYSTEM_CLOCK

WAITING_BYTES = 64 * limits.MIB
APPLICATION = "listory-compaction"
REQUESTS = Part("request", "")
_OVERTAKEN = "another compaction is at work on history; let it finish, and then try again"


def home_of(part: Part) -> Part:
    """Return what names the part's file. All requests share one."""
    return REQUESTS if part.kind == "request" else part


class _Output:
    """One new file. Neither its name nor its statistics hold an id or a value."""

    def __init__(self, files: Files, home: Part) -> None:
        self.path = f"part-00000-{uuid4()}-c000.snappy.parquet"
        self.waiting: list[pa.Table] = []
        self.waiting_bytes = 0
        self._home = home
        self._rows = 0
        self._stream = files.create(self.path)
        self._writer = pq.ParquetWriter(
            self._stream, SCHEMA, write_statistics=["kind", "feature", "timestamp", "arrived_at"]
        )

    def flush(self) -> None:
        if self.waiting:
            self._writer.write_table(rows := pa.concat_tables(self.waiting))
            self._rows += len(rows)
        self.waiting, self.waiting_bytes = [], 0

    def close(self) -> None:
        with self._stream:
            self._writer.close()

    def statistics(self) -> str:
        known = {name: text for name, text in self._home._asdict().items() if text}
        bounds = {"minValues": known, "maxValues": known, "nullCount": dict.fromkeys(known, 0)}
        return json.dumps({"numRecords": self._rows, **bounds})


class Replacement:
    """It writes a file for each kind and feature. Leaving `with` deletes any not committed."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._outputs: dict[Part, _Output] = {}
        self._may_be_committed = False

    def __enter__(self) -> "Replacement":
        return self

    def __exit__(self, *_: object) -> None:
        for output in () if self._may_be_committed else self._outputs.values():
            with suppress(Exception):  # What led here matters more, and an orphan is cleared later.
                output.close()
                self._files.delete(output.path)

    def write(self, part: Part, rows: pa.Table) -> None:
        if not len(rows):
            return
        if (home := home_of(part)) not in self._outputs:
            self._outputs[home] = _Output(self._files, home)
        self._outputs[home].waiting.append(rows.select(SCHEMA.names))
        self._outputs[home].waiting_bytes += rows.nbytes
        while sum(one.waiting_bytes for one in self._outputs.values()) > WAITING_BYTES:
            max(self._outputs.values(), key=lambda one: one.waiting_bytes).flush()

    def commit(self, old: Collection[DataFile], relied_on: set[str]) -> dict[Part, DataFile]:
        """Swap the files, unless another compaction has taken any of those that it relied on.

        Each of two compactions might otherwise drop the copy of a row that the other kept. Delta
        refuses a commit if the same application has made one since the version that it is made
        on, but does not look at what was removed before that. Appends conflict with nothing.
        """
        for output in self._outputs.values():
            output.flush()
            output.close()
        new = {home: self._written(output) for home, output in self._outputs.items()}
        self._files.make_durable(file.path for file in new.values())
        version = self._files.table.delta()
        if not relied_on <= {file.path for file in self._files.live(version)}:
            raise Overtaken(_OVERTAKEN)
        now, number = SYSTEM_CLOCK.now() // 1000, version.version()
        # If these said that they change data, every append in flight would conflict with them.
        actions: list[AddAction | RemoveAction] = [
            *(RemoveAction(file.path, False, now, file.size, {}) for file in old),
            *(
                AddAction(file.path, file.size, {}, now, False, self._outputs[home].statistics())
                for home, file in new.items()
            ),
        ]
        properties = CommitProperties(
            max_commit_retries=COMMIT_ATTEMPTS, app_transactions=[Transaction(APPLICATION, number)]
        )
        self._may_be_committed = True
        try:
            version.create_write_transaction(
                actions, "append", SCHEMA, commit_properties=properties
            )
        except CommitFailedError:
            live = {file.path for file in self._files.live()}
            if relied_on <= live:  # It met no conflict, so it may yet land.
                raise
            # A commit whose answer was lost conflicts with itself when it is sent again.
            self._may_be_committed = any(file.path in live for file in new.values())
            raise Overtaken(_OVERTAKEN) from None
        since = range(number + 1, self._files.table.delta().version() + 1)
        self._files.make_durable(versions=since)
        return new

    def _written(self, output: _Output) -> DataFile:
        if not (file := self._files.find(output.path)):  # It was taken for an orphan.
            raise Overtaken(_OVERTAKEN)
        return file
