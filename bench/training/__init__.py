"""Training sets beside hand-written DuckDB, and streamed at ten times the size. No servers."""

from pathlib import Path

from bench import report
from bench.measure import Tables
from bench.stage import Plan

EVENTS, GROWTH = 1_000_000, 10


def run(folder: Path, plan: Plan) -> Tables:
    from bench.training import joins, ratings, streaming  # They are slow to import.

    count = plan.sized(EVENTS)
    usual = ratings.write(folder / "usual", count)
    tables = {report.TRAINING: joins.measure(usual, plan)}
    large = ratings.write(folder / "large", count * GROWTH)
    return tables | {report.STREAMED: streaming.measure([usual, large], plan)}
