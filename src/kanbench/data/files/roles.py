"""What a column's values, beside the target's, say that it is: a code, an identifier, or the key of repeated rows.

These look at every row's target, so each asks for evidence far beyond chance, which noise cannot give.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from kanbench.data.files import values
from kanbench.data.table import BLANK, Column

MOST_ROWS = 200_000  # more would add nothing to the evidence
MOST_CLASSES = 10
SURE = 1e-6  # a p-value
FEWEST_CODES = 6
ERRATIC = 1.2  # von Neumann's ratio: 2 where neighbours are unrelated, and near 0 along a curve
BANDS = 4  # of equal size, in which a number's broad effect is looked for
FEWEST_GROUPS = 15
FIXED = 0.9  # how much more alike than chance the targets of one group are, up to 1
WILD = 20  # times as far from the median as any other target
_KEY_NAME = re.compile(r"(?i:(^|[\W_])(id([\W_]|$)|key$)|^(index|row|unnamed: 0)$)|[a-z]I[dD]$")
_NUMBER_NAME = re.compile(r"(?i)(^|[\W_])(no|nr|number)\.?$")


@dataclass
class Effect:
    """Of a column's levels on the target."""

    p: float  # of the levels all having one mean
    roughness: float  # von Neumann's ratio of their means, in their order and net of noise
    between: float = 0.0  # the sum of squares that they explain


class Target:
    def __init__(self, labels: pd.Series, is_classes: bool) -> None:
        self.rows = np.sort(np.random.default_rng(0).permutation(len(labels))[:MOST_ROWS])
        labels = labels.iloc[self.rows]
        self.labels = pd.factorize(labels)[0]
        if is_classes:
            commonest = np.argsort(-np.bincount(self.labels))[:MOST_CLASSES]
            self.scores = (self.labels[:, None] == commonest).astype(float)
        else:  # ranks, which a long tail cannot sway
            self.scores = labels.rank(pct=True).to_numpy()[:, None]

    def effect(self, numbers: pd.Series) -> Effect:
        levels = pd.factorize(numbers.to_numpy()[self.rows], sort=True)[0]
        scores, levels = self.scores[levels >= 0], levels[levels >= 0]
        counts = np.bincount(levels)
        if not 1 < len(counts) < len(levels):
            return Effect(1.0, 0.0)
        means = np.stack([np.bincount(levels, own) for own in scores.T], 1) / counts[:, None]
        noise = np.square(scores - means[levels]).sum() / (len(levels) - len(counts)) + 1e-12
        between = counts @ np.square(means - scores.mean(0)).sum(1)
        p = special.fdtrc(len(counts) - 1, len(levels) - len(counts), between / (len(counts) - 1) / noise)
        weights = 1 / (1 / counts[1:] + 1 / counts[:-1])
        jumps = np.average(np.square(np.diff(means, axis=0)).sum(1) - noise / weights, weights=weights)
        variance = (between - (len(counts) - 1) * noise) / len(levels)
        return Effect(float(p), float(jumps / variance) if variance > 0 else 0.0, float(between))


def _is_whole(cells: pd.Series) -> bool:
    return cells.dtype == float and not (np.floor(numbers := cells.to_numpy()) < numbers).any()


def _in_bands(numbers: pd.Series) -> pd.Series:
    return pd.qcut(numbers, BANDS, labels=False, duplicates="drop")


def is_code(numbers: pd.Series, target: Target) -> bool:
    """Whole numbers that matter, but whose order does not: shop 7 tells nothing about shop 8."""
    if not _is_whole(numbers):
        return False
    levels = pd.factorize(numbers.to_numpy())[0]
    counts = np.bincount(levels[levels >= 0])
    if not FEWEST_CODES <= len(counts) <= counts.sum() / 3 or counts.max() > counts.sum() / 3:
        return False
    effect = target.effect(numbers)
    if not (effect.p < SURE and effect.roughness > ERRATIC):
        return False
    # A price may be erratic too, but then low and high ones still differ, by more than its levels do among themselves.
    banded = target.effect(_in_bands(numbers)).between
    ratio = banded / (BANDS - 1) / max((effect.between - banded) / (len(counts) - BANDS), 1e-12)
    return bool(special.fdtrc(BANDS - 1, len(counts) - BANDS, ratio) > 0.005)


def _is_serial_number(name: str, numbers: pd.Series, target: Target) -> bool:
    """Of whole numbers that hardly repeat. A name or even steps are only a hint: a Reynolds number is a quantity."""
    if _KEY_NAME.search(name) and numbers.is_monotonic_increasing:  # in a file sorted by the target, it would leak
        return True
    steps = np.diff(np.unique(numbers))
    if not (_KEY_NAME.search(name) or _NUMBER_NAME.search(name) or (steps == steps[0]).all()):
        return False
    return target.effect(_in_bands(numbers)).p > 0.001


def uselessness(column: Column, cells: pd.Series, target: Target) -> str | None:
    """Why a parsed column's values cannot help a model, if they cannot."""
    filled = cells.array[cells.array != BLANK] if column.kind == "category" else cells.array.dropna()
    distinct = len(filled.unique())
    if distinct == 0:
        return "empty"
    if distinct == 1 and (len(filled) == len(cells) or column.kind == "date"):
        return "constant"
    if column.kind == "category" and distinct > max(len(filled) / 2, min(20, len(filled) - 1)):
        spaces = values.spread(pd.Series(filled)).astype("str").str.count(" ")
        return "free text" if spaces.mean() >= 2 else "an identifier"
    is_plain = column.kind == "number" and column.notation == "plain" and not column.unit
    if is_plain and distinct > max(len(cells) / 2, 5) and _is_whole(cells):
        if distinct == len(cells) and np.ptp(cells.to_numpy()) < 1.05 * distinct:
            return "a row number"
        return "an identifier" if _is_serial_number(column.name, cells, target) else None
    return None


def _pairs(codes: np.ndarray) -> float:
    """Of rows that have the same code."""
    counts = np.bincount(pd.factorize(codes)[0])
    return float(counts @ (counts - 1.0))


def _fixing(name: str, cells: pd.Series, target: Target, distinct_rows: np.ndarray) -> float:
    """How far the column's repeated values fix the target, from 0 to 1. 0 unless it looks like an identifier."""
    if not (cells.dtype == "category" or _is_whole(cells)):
        return 0.0
    own = cells.array[target.rows]
    usable = distinct_rows & (~own.isna() if cells.dtype == float else own != BLANK)
    keys, labels = own[usable].factorize()[0], target.labels[usable]
    counts = np.bincount(keys, minlength=1)
    if (counts > 1).sum() < FEWEST_GROUPS or counts.max() > len(keys) / 5 or usable.sum() < distinct_rows.sum() / 2:
        return 0.0
    chance = _pairs(labels) / (len(labels) * (len(labels) - 1))
    # With a rare class, a few groups could all be alike by luck.
    if (1 - chance) * (len(keys) - len(counts)) < 10:
        return 0.0
    fixing = (_pairs(keys * (labels.max() + 1) + labels) / _pairs(keys) - chance) / (1 - chance)
    # A number that fixes the target along a curve, or past a cut-off, is a quantity.
    is_quantity = cells.dtype == float and not _KEY_NAME.search(name)
    return 0.0 if fixing < FIXED or (is_quantity and target.effect(cells).roughness < ERRATIC) else fixing


def group_key(columns: dict[str, pd.Series], target: Target, but: Collection[str] = ()) -> str | None:
    """The column, such as a patient's number, whose repeated rows share their target. A model could just look it up."""
    sample = pd.DataFrame({name: cells.array[target.rows] for name, cells in columns.items()})
    distinct_rows = ~sample.duplicated().to_numpy()  # whole repeated rows stay together anyway
    found = [name for name, cells in columns.items() if name not in but and _fixing(name, cells, target, distinct_rows)]
    return min(found, key=lambda name: (columns[name].nunique(), not _KEY_NAME.search(name)), default=None)


def wild_rows(target: pd.Series) -> pd.Index:
    """The few rows whose targets lie far beyond all the others, as a slip or a marker such as 999999 does."""
    if len(target) < 20:
        return target.index[:0]
    most = max(2, len(target) // 200)
    distances = (target - target.median()).abs().nlargest(most + 1)
    farther, nearer = distances.to_numpy()[:-1], distances.to_numpy()[1:]
    gaps = np.flatnonzero((farther > WILD * nearer) & (nearer > 0))
    return distances.index[: gaps[-1] + 1].sort_values() if len(gaps) else target.index[:0]
