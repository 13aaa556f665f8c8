"""Mistakes to plant in aggregates."""

from unittest.mock import patch

from listory.engine.aggregator import AggregateReader
from listory.engine.erased_ids import ErasedIds
from simulator.erasure_bugs import Planted


def count_unswept_rows() -> Planted:
    """The store counts a list although some of its rows hold an erased id."""
    return patch.object(ErasedIds, "covered_until", lambda *_: -1)


def keep_a_count_through_an_erasure() -> Planted:
    """A cached count stands although an id that it may hold has been erased."""
    return patch.object(ErasedIds, "version", lambda *_: ())


def freeze_a_cached_window() -> Planted:
    """A cached count stands although items have left its window."""
    return patch.object(AggregateReader, "_still_holds", lambda *_: True)


QUERY_BUGS = count_unswept_rows, keep_a_count_through_an_erasure, freeze_a_cached_window
