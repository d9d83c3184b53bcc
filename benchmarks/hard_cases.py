"""The default KAN on generated tables of the kinds where it has done badly, each beside a model that suits it."""

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, root_mean_squared_error
from timing import table

from kanbench.estimators import KANClassifier, KANRegressor

Rows = tuple[pd.DataFrame, np.ndarray]
TEST_ROWS = 2_000


def two_matter(random: np.random.Generator, rows: int, columns: int = 5) -> Rows:
    x = random.normal(size=(rows, columns))
    return pd.DataFrame(x).add_prefix("x"), random.random(rows) < expit(1.5 * (x[:, 0] - x[:, 1]))


def steps(random: np.random.Generator, rows: int) -> Rows:
    x = random.uniform(size=(rows, 5))
    return pd.DataFrame(x).add_prefix("x"), (np.floor(6 * x[:, :3]) % 2).sum(1) + random.normal(0, 0.1, rows)


def slopes(random: np.random.Generator, rows: int) -> Rows:
    level, x = random.integers(120, size=rows), random.normal(size=rows)
    target = random.normal(size=120)[level] * x + random.normal(0, 0.1, rows)
    return pd.DataFrame({"level": pd.Categorical(level), "x": x}), target


def waves(random: np.random.Generator, rows: int) -> Rows:
    x = random.uniform(size=(rows, 3))
    return pd.DataFrame(x).add_prefix("x"), np.sin(80 * np.pi * x[:, 0]) + random.normal(0, 0.1, rows)


def settings(random: np.random.Generator, rows: int) -> Rows:
    """Training rows have one of six settings, and new rows any in between."""
    x = random.uniform(160, 210, (rows, 2))
    x[:-TEST_ROWS, 0] = random.choice(np.arange(160, 211, 10), rows - TEST_ROWS)
    return pd.DataFrame(x).add_prefix("x"), 100 - 0.05 * (x[:, 0] - 185) ** 2 + random.normal(0, 8, rows)


# How to draw a table, its distinct training rows, the copies of each, and the other model.
CASES = {
    "30 rows": (two_matter, 30, 1, LogisticRegression),
    "50 rows": (two_matter, 50, 1, LogisticRegression),
    "79 rows": (two_matter, 79, 1, LogisticRegression),
    "250 rows, each 12 times": (two_matter, 250, 12, LogisticRegression),
    "200 rows by 2,000 columns": (partial(two_matter, columns=2_000), 200, 1, HistGradientBoostingClassifier),
    "Sharp steps": (steps, 3_000, 1, HistGradientBoostingRegressor),
    "A slope for each of 120 categories": (slopes, 3_000, 1, HistGradientBoostingRegressor),
    "40 cycles of a sine": (waves, 3_000, 1, HistGradientBoostingRegressor),
    "Between the six values that training saw": (settings, 240, 1, HistGradientBoostingRegressor),
}


def _errors(name: str, seed: int) -> Iterator[float]:
    draw, rows, copies, other = CASES[name]
    x, y = draw(np.random.default_rng(seed), rows + TEST_ROWS)
    train = np.arange(rows).repeat(copies)
    for model in (KANClassifier() if is_classifier(other()) else KANRegressor(), other()):
        model.fit(x.iloc[train], y[train])
        if is_classifier(model):
            yield log_loss(y[rows:], model.predict_proba(x[rows:]))
        else:
            yield root_mean_squared_error(y[rows:], model.predict(x[rows:]))


def _rows(names: list[str], seeds: int) -> Iterator[list[str]]:
    for name in names:
        ours, theirs = np.mean([list(_errors(name, seed)) for seed in range(seeds)], axis=0)
        yield [name, f"{ours:.2f}", f"{theirs:.2f}", CASES[name][-1].__name__]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    rows = _rows(options.cases or list(CASES), options.seeds)
    table("Log loss, or RMSE, on new rows", ["Table", "The KAN", "The other", "Which is"], rows)
