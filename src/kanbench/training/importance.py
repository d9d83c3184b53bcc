"""How much a model relies on each of a table's columns, found by shuffling one at a time."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from kanbench.data.table import Column
from kanbench.training.saved import Predictor

SHUFFLED_CELLS = 60_000  # rows times columns
FEWEST_ROWS, MOST_ROWS = 100, 4_000


def rows_to_shuffle(predictor: Predictor) -> int:
    return int(np.clip(SHUFFLED_CELLS // len(predictor.schema.columns), FEWEST_ROWS, MOST_ROWS))


def some(rows: np.ndarray, most: int) -> np.ndarray:
    """Always the same ones, in random order."""
    return np.random.default_rng(0).permutation(rows)[:most]


def predictions_with_shuffled(
    predictor: Predictor, features: pd.DataFrame, shuffles: Iterable[Sequence[Column]]
) -> Iterator[np.ndarray]:
    """For rows in random order: their predictions, with each set of columns in turn taken from the row before."""
    schema = predictor.schema
    arrays = schema.arrays(features)
    for columns in shuffles:
        moved = [feature for column in columns for feature in column.features]
        numbers, codes = (
            np.where(np.isin(list(names), moved), np.roll(part, 1, 0), part)
            for names, part in zip((schema.numbers, schema.vocabulary), arrays)
        )
        yield predictor.predict_arrays(numbers, codes)


def shuffled_predictions(predictor: Predictor, features: pd.DataFrame) -> Iterator[np.ndarray]:
    """The rows' own predictions, and then those with each column shuffled."""
    return predictions_with_shuffled(predictor, features, [[], *([column] for column in predictor.schema.columns)])


def importance_of(predictor: Predictor, features: pd.DataFrame) -> pd.Series:
    """Each column's share of the change in the predictions for some of these rows, the largest first."""
    rows = some(np.arange(len(features)), rows_to_shuffle(predictor))
    predictions, *shuffled = shuffled_predictions(predictor, features.iloc[rows])
    moved = pd.Series(
        [np.abs(each - predictions).mean() for each in shuffled], [c.name for c in predictor.schema.columns]
    )
    return (moved / (moved.sum() or 1)).sort_values(ascending=False, kind="stable")
