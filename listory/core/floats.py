"""32-bit floats, which hold what was written as 4.1 as 4.099999904632568."""

import struct
from contextlib import suppress

_FLOAT = struct.Struct("<f")


def narrowed(number: float) -> float:
    """Return the nearest 32-bit float, or the number itself if it is beyond them all."""
    with suppress(OverflowError):
        return float(_FLOAT.unpack(_FLOAT.pack(number))[0])
    return number


def as_written(number: float) -> float:
    """Return the shortest decimal that gives this 32-bit float."""
    for digits in range(6, 10):
        short = float(f"{number:.{digits}g}")
        if narrowed(short) == number:
            return short
    return number
