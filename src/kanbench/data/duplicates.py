"""Finds the repeated rows that a split must keep on one side.

Rows are grouped by their features, never by their own target. Holding out only those that also agree in the target
would leave their twins of the other class in training, and so teach the opposite of the truth.
"""

import math
from typing import Literal

import numpy as np
import pandas as pd

from kanbench.data.table import Table

Duplicates = Literal["features", "features_and_target"]
FEW_DISTINCT = 50  # rows: too few to make folds of
CROWDED = 20  # rows for each distinct one, among which a copy would hardly count
CHANCE_MARGIN = 0.95  # of the distinct rows that independent columns give


def duplicate_groups(table: Table, duplicates: Duplicates = "features") -> np.ndarray:
    """A group number for each row. Where repeats are natural, new rows will repeat too, so each row is a group."""
    rows = len(table.target)
    if duplicates == "features_and_target":
        groups, distinct = pd.factorize(table.row_hashes)
        is_natural = len(distinct) <= rows / 2 and (len(distinct) < FEW_DISTINCT or _allows_few_rows(table.features))
    else:
        groups, distinct = pd.factorize(table.feature_hashes)
        is_natural = len(distinct) <= rows / 2 and _repeats_are_natural(table, len(distinct))
    return np.arange(rows) if is_natural else groups


def _repeats_are_natural(table: Table, distinct: int) -> bool:
    """Whether the columns' few values explain the repeats. Otherwise some rows were copied."""
    features = _free_columns(table, distinct)
    if distinct < FEW_DISTINCT or (distinct <= len(features) / CROWDED and _allows_few_rows(features)):
        return True
    generator = np.random.default_rng(0)
    independent = pd.DataFrame({name: generator.permutation(pd.factorize(features[name])[0]) for name in features})
    return distinct >= CHANCE_MARGIN * len(independent.drop_duplicates())


def _free_columns(table: Table, distinct: int) -> pd.DataFrame:
    """Without those that the largest category determines, as a shop does its town: they add no combinations."""
    features = table.features
    levels = features.select_dtypes("category").nunique()
    # An identifier of copied rows determines every column too, but then also the target.
    targets_differ = distinct < CHANCE_MARGIN * len(pd.unique(table.row_hashes))
    if levels.empty or not targets_differ:
        return features
    is_determined = features.groupby(levels.idxmax()).nunique(dropna=False).max() <= 1
    return features.drop(columns=is_determined.index[is_determined])


def _allows_few_rows(features: pd.DataFrame) -> bool:
    """Whether the columns allow no more than ten combinations for each row."""
    return math.prod(features.nunique()) <= 10 * len(features)
