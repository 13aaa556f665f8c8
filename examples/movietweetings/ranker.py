"""Train a ranker on MovieTweetings, serve it with the same queries, and then erase a viewer.

    python examples/movietweetings/ranker.py path/to/ratings.dat

The data is by Simon Dooms, Toon De Pessemier and Luc Martens (MIT licence; see README.md here).
"""

import argparse
import os
import sys
import tempfile
import time
import warnings
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from ranker_model import Ranker, quality
from verify import AS_RATINGS, Rating, run

import listory
from listory import AggregateQuery, Column, CountQuery, ListQuery

VIEWER, FILM = Column("viewer"), Column("film")
QUERIES = {
    "views": AggregateQuery("film.viewers", FILM, windows=["1d", "7d", "all"]),
    "last_viewers": ListQuery("film.viewers", FILM, limit=3),
    "liked": ListQuery("viewer.actions", VIEWER, where={"action": "liked"}, limit=20),
    "seen": CountQuery("viewer.actions", VIEWER, FILM),
}
CHOICES = 10  # Each rating gives so many rows: its own film first, and then others.
TRAINED_SHARE = 0.8


def load(file: Path, folder: Path) -> list[Rating]:
    """Shift the ratings so that the newest was a minute ago, since live windows end now."""
    rows = [line.split("::") for line in file.read_text().splitlines()]
    shift = int(time.time()) - 60 - max(int(row[3]) for row in rows)
    shifted = [[*row[:3], str(int(row[3]) + shift)] for row in rows]
    (folder / "ratings.dat").write_text("".join("::".join(row) + "\n" for row in shifted))
    run("apply", "--store-only")
    run("backfill", "ratings", str(folder / "ratings.dat"), *AS_RATINGS.split())
    ratings = [Rating(viewer, film, int(second)) for viewer, film, _, second in shifted]
    return sorted(ratings, key=lambda rating: rating.second)


def labels_of(ratings: list[Rating]) -> pa.Table:
    """The other films are drawn evenly from those that someone had rated by then."""
    chance, rows = np.random.default_rng(0), []
    known: dict[str, int] = {}
    for viewer, film, second in ratings:
        own = known.setdefault(film, len(known))
        if len(known) >= CHOICES:
            others = chance.choice(len(known) - 1, CHOICES - 1, replace=False)
            rows.append((viewer, second, [own, *(others + (others >= own))]))
    check(len(rows) >= CHOICES, f"The file has {len(rows):,} ratings to learn from.")
    viewers, seconds, films = zip(*rows, strict=True)
    return pa.table(
        {
            "viewer": np.repeat(viewers, CHOICES),
            "film": pa.array(list(known)).take(np.ravel(films)),
            "at": pa.array(np.repeat(seconds, CHOICES), pa.timestamp("s", "UTC")),
        }
    )


def train(table: pa.Table) -> Ranker:
    """Learn from the earlier ratings, and report on the later ones."""
    split = int(len(table) // CHOICES * TRAINED_SHARE) * CHOICES
    ranker, later = Ranker.fit(table[:split], CHOICES), table[split:]
    print(f"Trained on {split:,} rows. Of {CHOICES} films in each of {len(later) // CHOICES:,}")
    print("later ratings, the share with the right one first, and its mean reciprocal rank:")
    for name, scores in {
        "the ranker": ranker.scores(later),
        "most viewed ever": later["views_count_all"].to_numpy(),
        "most viewed in 7 days": later["views_count_7d"].to_numpy(),
    }.items():
        first, reciprocal_rank = quality(scores.reshape(-1, CHOICES))
        print(f"  {name:<22} {first:.3f}  {reciprocal_rank:.3f}")
    return ranker


def serve(store: listory.Client, ranker: Ranker, viewer: str, films: list[str]) -> None:
    rows = pa.table({"viewer": [viewer] * len(films), "film": films})

    def as_of_now() -> pa.Table:
        labels = rows.append_column("at", pa.repeat(datetime.now(UTC), len(rows)))
        return listory.training_set(labels, QUERIES, "at").drop_columns("at")

    while True:  # A rating may leave a window between the calls.
        before, served, after = as_of_now(), store.feature_table(rows, QUERIES), as_of_now()
        if before.equals(after):
            break
    best = np.argsort(-ranker.scores(served))[:5]
    print(f"For viewer {viewer} it now suggests {', '.join(films[place] for place in best)}.")
    check(served.equals(after), f"The {len(rows):,} served rows equal a training set's as of now.")
    run("skew")


def forget(store: listory.Client, viewer: str, labels: pa.Table, before: pa.Table) -> None:
    def in_set(table: pa.Table) -> tuple[int, int]:
        ids = table["viewer"], pc.list_flatten(table["last_viewers"])
        own, held = (pc.sum(pc.equal(one, viewer), min_count=0).as_py() for one in ids)
        return own, held

    def on_disk() -> int:
        feature, owner, value = map(pc.field, ("feature", "entity_id", "value"))
        theirs = ((feature != "film.viewers") & (owner == viewer)) | (
            (feature == "film.viewers") & (value == f'"{viewer}"')
        )
        files = Path(os.environ["LISTORY_HISTORY"]).glob("*.parquet")
        return sum(len(pq.read_table(file).filter(theirs)) for file in files)

    (own, held), stored = in_set(before), on_disk()
    check(
        min(own, held, stored) > 0,
        f"Viewer {viewer} is in {own:,} rows, {held:,} lists and {stored:,} rows of history.",
    )
    store.erase("viewer", viewer)
    run("history", "compact")
    after = listory.training_set(labels, QUERIES, "at")
    check(
        (*in_set(after), on_disk(), len(after)) == (0, 0, 0, len(before) - own),
        f"Once erased, they are in none, and the rebuilt set has the other {len(after):,} rows.",
    )


def check(holds: bool, claim: str) -> None:
    if not holds:
        sys.exit(f"This check failed: {claim}")
    print(claim, flush=True)


def main(file: Path, folder: Path) -> None:
    ratings = load(file, folder)
    labels = labels_of(ratings)
    table = listory.training_set(labels, QUERIES, "at")
    ranker = train(table)
    ((viewer, _),) = Counter(rating.user for rating in ratings).most_common(1)
    films = [film for film, _ in Counter(rating.film for rating in ratings).most_common(500)]
    with listory.connect(timeout=60) as store:
        serve(store, ranker, viewer, films)
        forget(store, viewer, labels, table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="MovieTweetings' ratings.dat")
    options = parser.parse_args()
    if not (options.file.is_file() and options.file.stat().st_size):
        parser.error(f"{options.file} is not a file of ratings")
    # The labels reach past history's newest record, and lose the erased viewer, by design.
    warnings.simplefilter("ignore", listory.TrainingWarning)
    with tempfile.TemporaryDirectory() as scratch:  # It erases someone, so it uses no real store.
        os.environ["LISTORY_CONFIG"] = str(Path(__file__).with_name("features.toml"))
        os.environ["LISTORY_STORE"] = f"sqlite:///{scratch}/features.db"
        os.environ["LISTORY_HISTORY"] = f"{scratch}/history"
        try:
            main(options.file, Path(scratch))
        except listory.ListoryError as error:
            sys.exit(str(error))
