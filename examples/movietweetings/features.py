"""Load MovieTweetings as a ranker's features, and compare every viewer's and film's with SQL.

    python examples/movietweetings/features.py path/to/ratings.dat

The data is by Simon Dooms, Toon De Pessemier and Luc Martens (MIT licence; see README.md here).
"""

import argparse
import os
import sys
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from features_in_sql import DAY, Ratings
from verify import AS_RATINGS, run

import listory
from listory import AggregateQuery, Column, ListQuery

ACTIONS, VIEWER, FILM = "viewer.actions", Column("viewer"), Column("film")
QUERIES = {
    "liked": ListQuery(ACTIONS, VIEWER, where={"action": "liked"}, limit=1000),
    "disliked": ListQuery(ACTIONS, VIEWER, where={"action": "disliked"}, limit=1000),
    "taste": AggregateQuery(ACTIONS, VIEWER, windows=["7d", "30d", "90d"], ops=["mean:rating"]),
    "actions": AggregateQuery(ACTIONS, VIEWER, windows=["all"]),
    "views": AggregateQuery("film.viewers", FILM, windows=["1d", "7d", "all"]),
}
DIFFERENCES_SHOWN = 5

Row = dict[str, Any]


def candidates(ratings: Ratings) -> pa.Table:
    """Return pairs of a viewer and a film, which between them name every one of each."""
    ids = {"viewer": ratings.ids("viewer"), "film": ratings.ids("film")}
    count = max(map(len, ids.values()))
    return pa.table({name: list(islice(cycle(its), count)) for name, its in ids.items()})


def cut_offs(ratings: Ratings) -> list[int]:
    """A rating lies just past the first, and one just inside the second's week."""
    seconds = ratings.seconds()
    return [seconds[len(seconds) // 4], seconds[len(seconds) // 2] + 7 * DAY, seconds[-1] + 1]


def features_at(store: listory.Client, rows: pa.Table, until: datetime) -> list[Row]:
    queries = {name: replace(query, until=until) for name, query in QUERIES.items()}
    return list(map(with_ties_in_order, store.feature_table(rows, queries).to_pylist()))


def with_ties_in_order(row: Row) -> Row:
    """Films of one second come in the order of their hashes, which SQL does not know."""
    for name in ("liked", "disliked"):
        items = sorted(zip(row[f"{name}_timestamps"], row[name], strict=True), reverse=True)
        row[name] = [film for _, film in items]
    return row


def compare(found: list[Row], ratings: Ratings, second: int) -> tuple[int, list[str]]:
    """Return how many values were compared, and the differences. Each id counts once."""
    compared, differences = set(), {}
    expected = {"viewer": ratings.of_viewers(second), "film": ratings.of_films(second)}
    for row in found:
        for kind, by_id in expected.items():
            for column, right in by_id[row[kind]].items():
                compared.add(place := f"{column} of {kind} {row[kind]}")
                if row[column] != right:
                    differences[place] = f"{place} is {row[column]}, but SQL gives {right}"
    return len(compared), list(differences.values())


def total(found: list[Row], kind: str, column: str) -> int:
    return sum({row[kind]: row[column] for row in found}.values())


def main(file: Path) -> bool:
    run("apply", "--store-only")
    run("backfill", "ratings", str(file), *AS_RATINGS.split())
    ratings, wrong = Ratings(file), 0
    rows = candidates(ratings)
    with listory.connect(timeout=60) as store:
        for second in cut_offs(ratings):
            until = datetime.fromtimestamp(second, UTC)
            found = features_at(store, rows, until)
            compared, differences = compare(found, ratings, second)
            print(f"Until {until:%F %T}: {len(differences):,} of {compared:,} values differ.")
            for difference in differences[:DIFFERENCES_SHOWN]:
                print(f"  {difference:.300}")
            wrong += len(differences)
    stored = total(found, "viewer", "actions_count_all") + total(found, "film", "views_count_all")
    due = ratings.items()
    print(f"{len(ratings.seconds()):,} ratings make {due:,} items, and the store holds {stored:,}.")
    return not wrong and stored == due


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="MovieTweetings' ratings.dat")
    options = parser.parse_args()
    if not (options.file.is_file() and options.file.stat().st_size):
        parser.error(f"{options.file} is not a file of ratings")
    os.environ["LISTORY_CONFIG"] = str(Path(__file__).with_name("features.toml"))
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("LISTORY_STORE", f"sqlite:///{folder}/features.db")
        try:
            sys.exit(not main(options.file))
        except listory.ListoryError as error:
            sys.exit(str(error))
