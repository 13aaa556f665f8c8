"""A sandbox's time, as its tests set it and as its parts read it."""

import threading
import time
from datetime import datetime, timedelta

from listory.core import times
from listory.core.errors import InvalidInput
from listory.core.model import Moment
from listory.core.text import safe_repr
from listory.runtime.clock import SYSTEM_CLOCK, Clock

_MILLISECOND = 1000
_LONGER_THAN_ANY_COPY_SECONDS = 3600


class SandboxClock:
    """The time in a `Sandbox`. It moves only when it is told to, and by a tick after each write.

    With no tick, events would have no order, and a removal would cover the add that follows it.
    """

    def __init__(self, now: Moment | None, tick: timedelta | str) -> None:
        self._lock = threading.Lock()
        self._tick = _micros(tick)
        # A schema that counts milliseconds then keeps the time exactly.
        self._now = SYSTEM_CLOCK.now() // _MILLISECOND * _MILLISECOND
        if now is not None:
            self.set(now)

    def now(self) -> datetime:
        """Return the time that the next event gets by default."""
        return times.to_datetime(self._now)

    def set(self, moment: Moment) -> None:
        """Go forward or back to a datetime or ISO 8601 text. A time with no zone is UTC."""
        with self._lock:
            self._now = _in_range(times.to_micros(moment))

    def advance(self, duration: timedelta | str) -> None:
        """Go forward by a timedelta, or by text such as "2h"."""
        self._add(_micros(duration))

    def _add(self, micros: int) -> None:
        with self._lock:
            self._now = _in_range(self._now + micros)


class PartsClock(Clock):
    """What the producer, the processors and the engine are given."""

    def __init__(self, source: SandboxClock) -> None:
        self._source = source
        self._skipped_seconds = 0

    def now(self) -> int:
        return self._source._now

    def monotonic(self) -> float:
        return time.monotonic() + self._skipped_seconds

    def tick(self) -> None:
        self._source._add(self._source._tick)

    def outdate_copies(self) -> None:
        """Make every copy of the definitions or the erasures too old to use. `now` stays."""
        self._skipped_seconds += _LONGER_THAN_ANY_COPY_SECONDS


def _micros(duration: timedelta | str) -> int:
    micros = times.to_duration(duration) // times.MICROSECOND
    if micros < 0:
        raise InvalidInput(f"{safe_repr(duration)} is negative; to go back, use clock.set")
    return micros


def _in_range(micros: int) -> int:
    if not 0 <= micros < times.END_OF_TIME - times.FURTHEST_AHEAD:
        raise InvalidInput("the clock must stay within the years 1970 to 9999", "bad_timestamp")
    return micros
