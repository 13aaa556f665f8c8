"""Tables kept on disk until they are needed."""

import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa

from listory.core.errors import ListoryError

_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class Spill:
    """It holds personal data, so its file has no name, and goes even if the process is killed."""

    def __init__(self) -> None:
        with _classified():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._end = 0
        self._places: dict[Hashable, list[tuple[int, int]]] = {}

    def close(self) -> None:
        with suppress(OSError):  # On a full disk, closing fails to write what nobody will read.
            self._file.close()

    def append(self, key: Hashable, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema, options=_OPTIONS) as writer:
            writer.write_table(table)
        content = sink.getvalue()
        with _classified():
            self._file.seek(self._end)
            self._file.write(content)
        self._places.setdefault(key, []).append((self._end, len(content)))
        self._end += len(content)

    def read(self, key: Hashable) -> Iterator[pa.Table]:
        """Yield the key's tables, in the order that they were appended."""
        for start, size in self._places.get(key, ()):
            with _classified():
                self._file.seek(start)
                content = self._file.read(size)
            yield pa.ipc.open_stream(content).read_all()


@contextmanager
def _classified() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ListoryError(
            f"history does not fit in `memory`, and cannot be spilled to {tempfile.gettempdir()} "
            f"({error.strerror or error}); set TMPDIR to a folder with room"
        ) from None
