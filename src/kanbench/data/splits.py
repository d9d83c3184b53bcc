"""Which rows train, validate and test."""

import hashlib
import math
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedGroupKFold, StratifiedKFold, train_test_split

from kanbench import UserError
from kanbench.data.table import Table

MANY_GROUPS = 2_000  # StratifiedGroupKFold places groups one by one, which only pays when they are few
FEW_DISTINCT = 50  # rows: too few to make folds of
CROWDED = 20  # rows for each distinct one, among which a copy would hardly count
OUTLIER = 20  # times as far from the median as any other target
CHANCE_MARGIN = 0.95  # of the distinct rows that independent columns give


class Split(NamedTuple):
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def fingerprint(rows: np.ndarray) -> str:
    return hashlib.sha256(np.sort(rows).astype(np.int64).tobytes()).hexdigest()[:16]


def duplicate_groups(table: Table) -> np.ndarray:
    """A group number for each row, which keeps copies on one side of a split.

    Rows are grouped by their features alone. Holding out only those that also agree in the target would leave their
    twins of the other class in training, and so teach the opposite of the truth.
    """
    groups, distinct = pd.factorize(table.feature_hashes)
    if len(distinct) <= len(groups) / 2 and _repeats_are_natural(table, len(distinct)):
        return np.arange(len(groups))  # new rows will repeat too
    return groups


def _repeats_are_natural(table: Table, distinct: int) -> bool:
    """Whether the columns' few values explain the repeats. Otherwise some rows were copied."""
    features = _free_columns(table, distinct)
    if distinct < FEW_DISTINCT or (distinct <= len(features) / CROWDED and allows_few_rows(features)):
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


def allows_few_rows(features: pd.DataFrame) -> bool:
    """Whether the columns allow no more than ten combinations for each row."""
    return math.prod(features.nunique()) <= 10 * len(features)


def outliers(target: pd.Series) -> pd.Index:
    """The few rows whose targets lie far beyond all the others, as a slip or a marker such as 999999 does."""
    if len(target) < 20:
        return target.index[:0]
    most = max(2, len(target) // 200)
    distances = (target - target.median()).abs().nlargest(most + 1)
    farther, nearer = distances.to_numpy()[:-1], distances.to_numpy()[1:]
    gaps = np.flatnonzero((farther > OUTLIER * nearer) & (nearer > 0))
    return distances.index[: gaps[-1] + 1].sort_values() if len(gaps) else target.index[:0]


def assign_folds(labels: np.ndarray | None, groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each row's fold, with a group's rows together and the classes spread evenly."""
    _, first, member = np.unique(groups, return_index=True, return_inverse=True)
    if len(first) < folds:
        raise UserError(f"cannot make {folds} folds from only {len(first)} distinct rows or groups.")
    stratify = labels is not None and np.bincount(labels[first]).max() >= folds
    if labels is not None and stratify and len(first) < min(MANY_GROUPS, len(groups) / 2):
        parts = StratifiedGroupKFold(folds, shuffle=True, random_state=seed).split(groups, labels, groups)
        member = np.arange(len(groups))
    elif labels is not None and stratify:
        parts = StratifiedKFold(folds, shuffle=True, random_state=seed).split(first, labels[first])
    else:
        parts = KFold(folds, shuffle=True, random_state=seed).split(first)
    fold = np.empty(member.max() + 1, int)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # the metrics allow for absent classes
        for number, (_, held_out) in enumerate(parts):
            fold[held_out] = number
    return fold[member]


def hold_validation(
    table: Table, rows: np.ndarray, groups: np.ndarray, fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Divide `rows` into training and validation rows."""
    if not fraction:
        return rows, rows[:0]
    labels = table.target[rows] if table.classes else np.zeros(len(rows), int)
    folds = max(2, min(round(1 / fraction), len(np.unique(groups[rows]))))
    fold = assign_folds(labels if table.classes else None, groups[rows], folds, seed)
    # Large groups make uneven folds: take the one most like the whole.
    counts = np.zeros((folds, labels.max() + 1))
    np.add.at(counts, (fold, labels), 1)
    best = np.abs(counts - counts.mean(0)).sum(1).argmin()
    return rows[fold != best], rows[fold == best]


def by_fold(table: Table, groups: np.ndarray, folds: int, fold: int, val_fraction: float, seed: int) -> Split:
    is_test = assign_folds(table.target if table.classes else None, groups, folds, seed) == fold
    train, val = hold_validation(table, np.flatnonzero(~is_test), groups, val_fraction, seed)
    return Split(train, val, np.flatnonzero(is_test))


def by_row(table: Table, folds: int, val_fraction: float, seed: int) -> Split:
    """scikit-learn's plain `train_test_split`, which knows nothing of classes, groups or duplicates."""
    rows = np.arange(len(table.target))
    rest, test = train_test_split(rows, test_size=1 / folds, random_state=seed)
    return Split(*hold_validation(table, rest, rows, val_fraction, seed), test)


def by_time(times: np.ndarray, folds: int, fold: int, val_fraction: float) -> Split:
    """Test on one of `folds` windows in the later half, fold 0 being the last, and train on the past."""
    order = np.argsort(times, kind="stable")

    def cut(share: float) -> int:
        # Rows with equal times stay on one side.
        at = round(share * len(order))
        return len(order) if at >= len(order) else int(np.searchsorted(times[order], times[order[at]]))

    start, stop = 1 - (fold + 1) / (2 * folds), 1 - fold / (2 * folds)
    train, val, test, _ = np.split(order, [cut(start * (1 - val_fraction)), cut(start), cut(stop)])
    if not (len(train) and len(test) and (len(val) or not val_fraction)):
        raise UserError(f"there are too few distinct times for {folds} time-ordered folds.")
    return Split(train, val, test)


def of_new_groups(split: Split, groups: np.ndarray, folds: int, fold: int, seed: int) -> Split:
    """A time-ordered split whose test rows are also of groups that training has not seen."""
    is_held_out = assign_folds(None, groups, min(folds, len(np.unique(groups))), seed) == fold % len(np.unique(groups))
    is_held_out |= ~np.isin(groups, groups[np.r_[split.train, split.val]])
    train, val = (rows[~is_held_out[rows]] for rows in (split.train, split.val))
    test = split.test[is_held_out[split.test]]
    if not len(test):  # the fold's groups had all ended by then
        return of_new_groups(split, groups, folds, fold, seed + 1)
    if not len(train) or len(val) < min(1, len(split.val)):
        raise UserError("too few groups overlap in time to keep both groups and times apart. Use only one of the two.")
    return Split(train, val, test)


def without_test(table: Table, groups: np.ndarray, val_fraction: float, seed: int) -> Split:
    rows = np.arange(len(table.target))
    if table.times is None or not val_fraction:
        return Split(*hold_validation(table, rows, groups, val_fraction, seed), rows[:0])
    is_late = table.times > np.quantile(table.times, 1 - val_fraction, method="lower")
    return Split(rows[~is_late], rows[is_late], rows[:0])
