"""The same features in SQL over the raw file. Nothing here comes from Listory."""

import sqlite3
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

DAY = 86_400
LIKED, DISLIKED = "rating >= 8", "rating < 5"

# The outer joins keep those who had no rating yet, whose features must be empty.
OF_VIEWERS = f"""
SELECT viewer,
  avg(rating) FILTER (WHERE second >= :until - 7 * {DAY}) AS taste_mean_rating_7d,
  avg(rating) FILTER (WHERE second >= :until - 30 * {DAY}) AS taste_mean_rating_30d,
  avg(rating) FILTER (WHERE second >= :until - 90 * {DAY}) AS taste_mean_rating_90d,
  count(rating) + count(*) FILTER (WHERE {LIKED} OR {DISLIKED}) AS actions_count_all
FROM (SELECT DISTINCT viewer FROM ratings)
LEFT JOIN (SELECT * FROM ratings WHERE second < :until) USING (viewer)
GROUP BY viewer"""
OF_FILMS = f"""
SELECT film,
  count(second) FILTER (WHERE second >= :until - {DAY}) AS views_count_1d,
  count(second) FILTER (WHERE second >= :until - 7 * {DAY}) AS views_count_7d,
  count(second) AS views_count_all
FROM (SELECT DISTINCT film FROM ratings)
LEFT JOIN (SELECT * FROM ratings WHERE second < :until) USING (film)
GROUP BY film"""
OPINIONS = """
SELECT viewer, film, second FROM ratings WHERE second < :until AND {}
ORDER BY second DESC, film DESC"""

Features = dict[str, dict[str, Any]]  # These are by id, and then by column.


class Ratings:
    def __init__(self, file: Path) -> None:
        self._db = sqlite3.connect(":memory:")
        self._db.row_factory = sqlite3.Row
        self._db.execute("CREATE TABLE ratings (viewer TEXT, film TEXT, rating INT, second INT)")
        lines = (line.split("::") for line in file.read_text().split())
        self._db.executemany("INSERT INTO ratings VALUES (?, ?, ?, ?)", lines)

    def ids(self, kind: str) -> list[str]:
        return [id_ for (id_,) in self._db.execute(f"SELECT DISTINCT {kind} FROM ratings")]

    def seconds(self) -> list[int]:
        return [at for (at,) in self._db.execute("SELECT second FROM ratings ORDER BY second")]

    def items(self) -> int:
        """A rating is an item in two lists, and a like or a dislike is one more."""
        query = f"SELECT 2 * count(*) + count(*) FILTER (WHERE {LIKED} OR {DISLIKED}) FROM ratings"
        return int(self._db.execute(query).fetchone()[0])

    def of_films(self, until: int) -> Features:
        return self._by_id(OF_FILMS, until)

    def of_viewers(self, until: int) -> Features:
        viewers = self._by_id(OF_VIEWERS, until)
        for name, condition in (("liked", LIKED), ("disliked", DISLIKED)):
            for features in viewers.values():
                features.update({name: [], f"{name}_timestamps": []})
            for viewer, film, at in self._db.execute(OPINIONS.format(condition), {"until": until}):
                viewers[viewer][name].append(film)
                viewers[viewer][f"{name}_timestamps"].append(datetime.fromtimestamp(at, UTC))
        return viewers

    def _by_id(self, query: str, until: int) -> Features:
        rows = self._db.execute(query, {"until": until})
        return {row[0]: dict(zip(row.keys()[1:], row[1:], strict=True)) for row in rows}
