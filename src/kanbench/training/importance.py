"""How much a model relies on each of a table's columns, found by shuffling one at a time."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from kanbench.data.table import Column
from kanbench.training.saved import Predictor

SHUFFLED_CELLS = 60_000  # rows times columns
FEWEST_ROWS, MOST_ROWS = 100, 4_000
TWINS = 0.98  # the rank correlation from which two columns say the same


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


def twins(columns: Sequence[Column], features: pd.DataFrame) -> dict[str, list[Column]]:
    """The columns, in named sets of those that say the same. One alone would hardly be missed beside its twin."""
    cells = (features[column.features[0]].iloc[:1_000] for column in columns)
    # Categories that match one to one get the same codes.
    ranks = [own.rank().fillna(0) if own.dtype == float else pd.factorize(own)[0] for own in cells]
    with np.errstate(invalid="ignore", divide="ignore"):
        _, labels = connected_components(np.atleast_2d(np.abs(np.corrcoef(ranks)) >= TWINS))
    sets = pd.Series(columns).groupby(labels).agg(list)
    return {" and ".join(column.name for column in own): own for own in sets}


def importance_of(predictor: Predictor, features: pd.DataFrame) -> pd.Series:
    """Each set of `twins`' share of the change in the predictions for rows in random order, the largest first."""
    sets = twins(predictor.schema.columns, features)
    rows = features.iloc[: rows_to_shuffle(predictor)]
    predictions, *shuffled = predictions_with_shuffled(predictor, rows, [[], *sets.values()])
    moved = pd.Series([np.abs(each - predictions).mean() for each in shuffled], list(sets))
    return (moved / (moved.sum() or 1)).sort_values(ascending=False, kind="stable")
