"""Packs: batches that hold the rows of several partitions, since a request costs more than a row.

A server checks the size of such a batch, and logs a warning for each one over its threshold. It
has no threshold for a batch of one partition.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from listory.core import limits
from listory.stores.cql.schema import Dialect
from listory.stores.cql.session import Values

MAX_PARTITIONS = 100  # Larger packs gain little, and one slow replica delays all of a pack.
MAX_BYTES = 128 * limits.KIB
DEFAULT_THRESHOLDS: dict[Dialect, int] = {"Cassandra": 5 * limits.KIB, "ScyllaDB": 128 * limits.KIB}
UNLOGGED_ON_CASSANDRA = 10  # It warns of an unlogged batch of more partitions, whatever its size.

# A server counts at most this much for a partition, and for a row beside its text. The sizes in
# their warnings come to 29 and 97 on Cassandra 5.0.9, and to 0 and 373 on ScyllaDB 2026.1.11.
_OVERHEADS: dict[Dialect, tuple[int, int]] = {"Cassandra": (32, 100), "ScyllaDB": (32, 400)}

# These rows of one partition land together or not at all. The number is the bytes of their text,
# and of the identities in their keys.
Write = tuple[list[Values], int]


class PackLimits(NamedTuple):
    """How much one server takes in a pack, and how it counts."""

    max_bytes: int
    max_partitions: int
    partition_bytes: int
    row_bytes: int

    @classmethod
    def of(cls, dialect: Dialect, threshold_bytes: int, *, is_logged: bool) -> Self:
        is_counted = dialect == "Cassandra" and not is_logged
        partitions = UNLOGGED_ON_CASSANDRA if is_counted else MAX_PARTITIONS
        return cls(min(threshold_bytes, MAX_BYTES), partitions, *_OVERHEADS[dialect])


def in_packs(writes: Iterable[Write], pack_limits: PackLimits) -> Iterator[list[list[Values]]]:
    """Yield each pack's writes. None is split, so one that is too large for a pack comes alone."""
    max_bytes, max_partitions, partition_bytes, row_bytes = pack_limits
    pack: list[list[Values]] = []
    filled = 0
    for rows, text in writes:
        size = partition_bytes + len(rows) * row_bytes + text
        if size > max_bytes:
            yield [rows]
            continue
        if filled + size > max_bytes or len(pack) == max_partitions:
            yield pack
            pack, filled = [], 0
        pack.append(rows)
        filled += size
    if pack:
        yield pack
