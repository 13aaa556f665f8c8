"""Finding the rows that repeat another, in any file, with their fingerprints kept on disk."""

import hashlib
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from listory.history.arrays import NEVER, micros, starts_of
from listory.history.files import Part

RowNumbers = NDArray[np.uint32]

ROWS_AT_ONCE = 1_000_000
_PRINT = np.dtype([("high", "u8"), ("low", "u8"), ("arrived", "i8"), ("file", "u4"), ("row", "u4")])


class Duplicates:
    """Rows are alike if all their columns but `arrived_at` are, and the first to arrive stays.

    A fingerprint has 128 bits and a secret salt, so what a kill leaves in the folder tells nothing.
    """

    def __init__(self, folder: Path, most_rows: int) -> None:
        self._folder = folder
        self._buckets = most_rows // ROWS_AT_ONCE + 1
        self._salted = hashlib.blake2b(secrets.token_bytes(16), digest_size=16)

    def note(self, part: Part, rows: pa.Table) -> None:
        """The rows have their `file` and `row`."""
        times = micros(rows["timestamp"]).astype(np.uint64)
        lanes = _mixed(self._hashes([" ".join(part).encode()]) + times[:, None])
        for name in ("entity_id", "value", "details", "value_hash"):
            column = rows[name].cast(pa.large_binary()).fill_null(b"").combine_chunks()
            coded = pc.dictionary_encode(column)
            hashes = self._hashes(coded.dictionary.to_pylist())
            lanes = _mixed(lanes + hashes[coded.indices.to_numpy()])
        prints = np.empty(len(rows), _PRINT)
        prints["high"], prints["low"] = lanes.T
        # A time of arrival says more than none, which is all that a seed or a backfill has.
        prints["arrived"] = micros(rows["arrived_at"], null=NEVER)
        prints["file"], prints["row"] = rows["file"].to_numpy(), rows["row"].to_numpy()
        self._append("bucket", prints["low"] % self._buckets, prints)

    def settle(self) -> set[int]:
        """Choose the rows that go, and return their files."""
        files: set[int] = set()
        for bucket in range(self._buckets):
            kept = np.empty(0, _PRINT)
            for more in self._read_bucket(bucket):
                prints = np.concatenate([kept, more])
                prints = prints[np.lexsort((prints["arrived"], prints["low"], prints["high"]))]
                repeats = np.zeros(len(prints), bool)
                repeats[1:] = (np.diff(prints["high"]) == 0) & (np.diff(prints["low"]) == 0)
                kept, going = prints[~repeats], prints[repeats]
                self._append("file", going["file"], going["row"])
                files.update(np.unique(going["file"]).tolist())
        return files

    def rows_in(self, file: int) -> RowNumbers:
        path = self._folder / f"file-{file}"
        return np.fromfile(path, np.uint32) if path.exists() else np.empty(0, np.uint32)

    def _hashes(self, texts: list[bytes]) -> NDArray[np.uint64]:
        digests = bytearray()
        for text in texts:
            one = self._salted.copy()
            one.update(text)
            digests += one.digest()
        return np.frombuffer(digests, np.uint64).reshape(-1, 2)

    def _append(self, name: str, numbers: NDArray[Any], records: NDArray[Any]) -> None:
        distinct, sizes = np.unique(numbers, return_counts=True)
        in_order = records[np.argsort(numbers, kind="stable")]
        for number, some in zip(distinct, np.split(in_order, starts_of(sizes)[1:]), strict=False):
            with (self._folder / f"{name}-{number}").open("ab") as file:
                file.write(some.tobytes())

    def _read_bucket(self, bucket: int) -> Iterator[NDArray[Any]]:
        """One row may be repeated any number of times, so a bucket is read in slices."""
        if (path := self._folder / f"bucket-{bucket}").exists():
            with path.open("rb") as file:
                while content := file.read(ROWS_AT_ONCE * _PRINT.itemsize):
                    yield np.frombuffer(content, _PRINT)
            path.unlink()


def _mixed(numbers: NDArray[Any]) -> NDArray[Any]:
    """This is SplitMix64's last step, which maps no two numbers to one."""
    numbers = (numbers ^ (numbers >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> 27)) * np.uint64(0x94D049BB133111EB)
    mixed: NDArray[Any] = numbers ^ (numbers >> 31)
    return mixed
