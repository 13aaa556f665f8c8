"""Seeded ratings shaped like MovieLens's, as a compacted history and as a label for each."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import listory
from listory.config import Settings, load_settings
from listory.core import times
from listory.history.arrays import Ints
from listory.history.compaction.run import Compaction
from listory.history.rows import SCHEMA, TIME
from listory.history.table import HistoryTable
from listory.runtime.clock import SYSTEM_CLOCK
from listory.stores import configured_store
from pipeline.ops.apply.plan import plan

FEATURE, LAST_ITEMS = "user.ratings", 50
QUERIES = {"films": listory.ListQuery(FEATURE, listory.Column("user_id"), limit=LAST_ITEMS)}
CONFIG = """
store = "sqlite:///{folder}/listory.db"
history = "{folder}/history"

[[lists]]
entity = "user"
name = "ratings"
ttl = "730d"
value_type = "integer"
"""
FEWEST, MEDIAN, MOST = 20, 96, 2000  # These are a user's ratings. The mean comes to about 165.
FILMS = 3700
YEAR = 365 * 86_400 * times.SECOND
ROWS_A_COMMIT = 250_000


class Ratings(NamedTuple):
    folder: Path
    size: int
    total: int  # This is the sum of every label's films.


def config_of(folder: Path) -> Path:
    return folder / "listory.toml"


def labels_of(folder: Path) -> Path:
    return folder / "labels.parquet"


def write(folder: Path, size: int) -> Ratings:
    """Both history and the labels get the ratings in the order of their times."""
    folder.mkdir(parents=True)
    config_of(folder).write_text(CONFIG.format(folder=folder))
    chance = np.random.default_rng(0)
    users = _users(chance, size)
    films = (FILMS * chance.random(size) ** 3).astype(np.int64)
    # No two times are equal, since the hand-written joins have no rule for ties.
    at = SYSTEM_CLOCK.now() - YEAR + np.arange(size) * (YEAR // size)
    labels = pa.table(
        {"row": np.arange(size), "user_id": _texts(users), "rated_at": pa.array(at, TIME)}
    )
    pq.write_table(labels, labels_of(folder))
    asyncio.run(_fill(load_settings(config_of(folder)), _commits(labels, films)))
    return Ratings(folder, size, _total(users, films))


def _users(chance: np.random.Generator, size: int) -> Ints:
    draws = FEWEST + chance.lognormal(np.log(MEDIAN - FEWEST), 1.15, size // FEWEST + 1)
    ends = np.cumsum(np.minimum(draws, MOST).astype(np.int64))
    return chance.permutation(np.searchsorted(ends, np.arange(size), side="right"))


def _commits(labels: pa.Table, films: Ints) -> Iterator[pa.Table]:
    for start in range(0, len(films), ROWS_A_COMMIT):
        part = labels.slice(start, ROWS_A_COMMIT)
        columns = {
            "kind": pa.repeat("add", len(part)),
            "feature": pa.repeat(FEATURE, len(part)),
            "entity_id": part["user_id"],
            "value": _texts(films[start : start + ROWS_A_COMMIT]),
            "details": pa.nulls(len(part)),
            "timestamp": part["rated_at"],
            "arrived_at": part["rated_at"],
            "value_hash": pa.nulls(len(part)),
        }
        yield pa.table(columns).cast(SCHEMA)


async def _fill(settings: Settings, commits: Iterator[pa.Table]) -> None:
    async with aclosing(configured_store(settings)) as store:
        for step in await plan(settings, store, store_only=True):
            await step.run()
        table = HistoryTable(str(settings.history))
        table.create()
        for rows in commits:
            table.append(rows)
        await Compaction(settings, store).run()


def _total(users: Ints, films: Ints) -> int:
    """A rating is among the last items of each of its user's next 50 labels."""
    order = np.argsort(users, kind="stable")
    later = np.cumsum(np.bincount(users))[users[order]] - 1 - np.arange(len(users))
    return int(films[order] @ np.minimum(later, LAST_ITEMS))


def _texts(numbers: Ints) -> pa.Array:
    return pa.array(numbers).cast(pa.string())
