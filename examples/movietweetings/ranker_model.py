"""A logistic regression on the columns of ranker.py's queries, and how well scores rank."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

STEPS, PENALTY = 12, 1.0


def inputs(table: pa.Table) -> np.ndarray:
    """It takes a training set or a feature table. Keen viewers may care less for popularity."""
    views = [np.log1p(table[f"views_count_{one}"].to_numpy()) for one in ("1d", "7d", "all")]
    likes = np.log1p(pc.list_value_length(table["liked"]).to_numpy())
    seen = table["seen"].to_numpy() > 0
    crossed = [likes * one for one in views]
    return np.column_stack([np.ones(len(table)), *views, likes, *crossed, seen])


class Ranker(NamedTuple):
    weights: np.ndarray

    @classmethod
    def fit(cls, table: pa.Table, choices: int) -> Self:
        """Use Newton's method. The first of every `choices` rows is the film that was rated."""
        x, y = inputs(table), np.arange(len(table)) % choices == 0
        weights, penalty = np.zeros(x.shape[1]), PENALTY * np.eye(x.shape[1])
        for _ in range(STEPS):
            p = (1 + np.tanh(x @ weights / 2)) / 2
            slope = x.T @ (p - y) + penalty @ weights
            weights -= np.linalg.solve((x.T * (p * (1 - p))) @ x + penalty, slope)
        return cls(weights)

    def scores(self, table: pa.Table) -> np.ndarray:
        return inputs(table) @ self.weights


def quality(scores: np.ndarray) -> tuple[float, float]:
    """Return how often each row's first score is its best, and its mean reciprocal rank.

    Ties are broken by chance.
    """
    order = np.lexsort([np.random.default_rng(0).random(scores.shape), -scores])
    ranks = 1 + np.argmax(order == 0, axis=1)
    return float(np.mean(ranks == 1)), float(np.mean(1 / ranks))
