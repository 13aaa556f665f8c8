"""Each label's last 50 films, by `training_set` and by two hand-written DuckDB queries.

All three open history's table, read its Parquet files and the labels', and give an Arrow table.
DuckDB gives only the films, in any order of rows. Listory also gives their timestamps, keeps the
labels' order, reads the store's requests, and allows for removals, duplicates, ties and the TTL.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import duckdb
import pyarrow as pa
from deltalake import DeltaTable

import listory
from bench import report
from bench.measure import Contenders, Figures, interleaved
from bench.stage import Plan
from bench.training.ratings import FEATURE, LAST_ITEMS, QUERIES, Ratings, config_of, labels_of

EVENTS = f"""
WITH events AS (
    SELECT entity_id, value::BIGINT AS film, timestamp FROM history
    WHERE kind = 'add' AND feature = '{FEATURE}'
)
"""
RANGE_JOIN = f"""
SELECT labels.*, max_by(film, timestamp, {LAST_ITEMS}) AS films
FROM labels LEFT JOIN events ON user_id = entity_id AND timestamp < rated_at
GROUP BY ALL
"""
WINDOW_AND_ASOF = f"""
SELECT labels.*, films
FROM labels ASOF LEFT JOIN (
    SELECT entity_id, timestamp, list(film) OVER (
        PARTITION BY entity_id ORDER BY timestamp DESC
        ROWS BETWEEN CURRENT ROW AND {LAST_ITEMS - 1} FOLLOWING
    ) AS films
    FROM events
) ON user_id = entity_id AND timestamp < rated_at
"""
FILMS = pa.list_(pa.int64())


def by_listory(ratings: Ratings) -> pa.Table:
    labels, config = labels_of(ratings.folder), config_of(ratings.folder)
    return listory.training_set(labels, QUERIES, "rated_at", config=config, progress=False)


def by_duckdb(query: str, ratings: Ratings) -> pa.Table:
    spill = str(ratings.folder / "duckdb")
    with duckdb.connect(config={"temp_directory": spill, "preserve_insertion_order": False}) as db:
        db.execute("SET enable_progress_bar = false")
        db.read_parquet(str(labels_of(ratings.folder))).create_view("labels")
        db.read_parquet(DeltaTable(ratings.folder / "history").file_uris()).create_view("history")
        return db.sql(EVENTS + query).to_arrow_table()


WAYS: dict[str, Callable[[Ratings], pa.Table]] = {
    "Listory": by_listory,
    report.RANGE_JOIN: partial(by_duckdb, RANGE_JOIN),
    report.ASOF_JOIN: partial(by_duckdb, WINDOW_AND_ASOF),
}


def measure(ratings: Ratings, plan: Plan) -> dict[str, Figures]:
    right = _films(by_duckdb(WINDOW_AND_ASOF, ratings))

    def run(name: str, _: int) -> Figures:
        started = time.perf_counter()
        table = WAYS[name](ratings)
        seconds = time.perf_counter() - started
        if not _films(table).equals(right):
            sys.exit(f"{name} and {report.ASOF_JOIN} give different films")
        return {"seconds": seconds, "per_second": ratings.size / seconds}

    contenders: Contenders = {name: partial(run, name) for name in WAYS}
    return interleaved(contenders, plan.runs)


def _films(table: pa.Table) -> pa.ChunkedArray:
    """DuckDB gives a null where a label has no earlier film."""
    films = table.select(["row", "films"]).sort_by("row")["films"]
    return films.cast(FILMS).fill_null(pa.scalar([], FILMS))
