"""Item keys, which order a list and make a repeated add harmless.

A key is 8 bytes of timestamp, big-endian, and then the MD5 of the value's canonical JSON. In a
feature with an `identity`, the MD5 of those details follows. Changing that changes the store's
format.
"""

import hashlib
import struct
from typing import NamedTuple

from listory.core import times

PLAIN_BYTES = 24  # A key is this long if its feature has no identity.
LONGEST_BYTES = 40
LAST_IDENTITY = b"\xff" * (LONGEST_BYTES - PLAIN_BYTES)

_unpack_time = struct.Struct(">Q").unpack_from
_new_md5 = hashlib.md5(usedforsecurity=False).copy  # Copying one is quicker than making one.


def value_hash(value: str) -> bytes:
    md5 = _new_md5()
    md5.update(value.encode())
    return md5.digest()


def time_prefix(timestamp: int) -> bytes:
    """Return what sorts after every key of an earlier time, and before every key of this one."""
    return timestamp.to_bytes(8, "big")


def item_key(timestamp: int, value: str) -> bytes:
    return time_prefix(timestamp) + value_hash(value)


def last_key(timestamp: int) -> bytes:
    """Return the highest key that a scalar can have at this time. A list's may be longer."""
    return time_prefix(timestamp) + b"\xff" * 16


def timestamp_of(key: bytes) -> int:
    timestamp: int = _unpack_time(key)[0]
    return timestamp


def hash_of(key: bytes) -> bytes:
    """Return the hash of the key's value, which all of its identities share."""
    return key[8:PLAIN_BYTES]


def identity_of(key: bytes) -> bytes:
    """Return the hash of the key's identity, which is empty if its feature has none."""
    return key[PLAIN_BYTES:]


def as_number(bound: bytes) -> int:
    """Return a key's or a bound's place among keys of the greatest length."""
    return int.from_bytes(bound.ljust(LONGEST_BYTES, b"\0"))


class Span(NamedTuple):
    """The item keys from `low` up to, but not including, `high`."""

    low: bytes
    high: bytes


ALL_TIME = Span(time_prefix(0), time_prefix(times.END_OF_TIME + 1))
