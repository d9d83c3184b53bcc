"""What a column's values, beside the target's, say that it is: a code, an identifier, or the key of repeated rows.

These look at every row's target. A hint of signal is enough to keep information, but it takes evidence far beyond
chance to give the model more.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.polynomial import polynomial
from scipy import special

from kanbench.data.files import values
from kanbench.data.table import BLANK, Column

MOST_ROWS = 200_000  # more would add nothing to the evidence
MOST_CLASSES = 10
SURE, HINT = 1e-6, 0.01  # p-values
FEWEST_CODES = 6
ERRATIC = 1.2  # von Neumann's ratio: 2 where neighbours are unrelated, and near 0 along a curve
BANDS = 4  # of equal size, in which a number's broad effect is looked for
COMMON = 5  # rows of one level
FEWEST_GROUPS = 15
FIXED = 0.9  # how much more alike than chance the targets of one group are, up to 1
_KEY_NAME = re.compile(r"(?i:(^|[\W_])(id([\W_]|$)|key$)|^(index|row|unnamed: 0)$)|[a-z]I[dD]$")
_NUMBER_NAME = re.compile(r"(?i)(^|[\W_])(no|nr|number)\.?$")
_GENOTYPE = re.compile(r"(?i)(([a-z])\2)+")  # such as AaBb, whose case may matter only beside another column's


@dataclass
class Effect:
    """Of a column's levels on the target."""

    p: float  # of the levels all having one mean
    roughness: float  # von Neumann's ratio of their means, in their order and net of noise
    is_curve: bool = True  # whether a cubic through those means fits them, or explains more than its share


class Target:
    def __init__(self, labels: pd.Series, is_classes: bool) -> None:
        self.rows = np.sort(np.random.default_rng(0).permutation(len(labels))[:MOST_ROWS])
        labels = labels.iloc[self.rows]
        self.labels = pd.factorize(labels)[0]
        self.is_sorted = labels.is_monotonic_increasing or labels.is_monotonic_decreasing
        if is_classes:
            self.is_sorted = bool((np.diff(self.labels) >= 0).all())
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
        roughness = float(jumps / variance) if variance > 0 else 0.0
        if len(counts) < FEWEST_CODES:
            return Effect(float(p), roughness)
        places, free = np.linspace(-1, 1, len(counts)), len(counts) - 4
        cubic = polynomial.polyval(places, polynomial.polyfit(places, means, 3, w=np.sqrt(counts))).T
        misfit = counts @ np.square(means - cubic).sum(1) / free + 1e-12
        fits = special.fdtrc(free, len(levels) - len(counts), misfit / noise) > HINT
        has_trend = special.fdtrc(3, free, (between - free * misfit) / 3 / misfit) < HINT / 2
        return Effect(float(p), roughness, fits or has_trend or free * misfit < between / 20)

    def depends_on(self, numbers: pd.Series) -> bool:
        """Whether it differs between low and high numbers or, as along a wave, is alike for neighbouring ones."""
        own = numbers.to_numpy()[self.rows]
        along = self.scores[np.argsort(own, kind="stable")[: np.isfinite(own).sum()]] - self.scores.mean(0)
        correlation = (along[1:] * along[:-1]).sum() / (np.square(along).sum() + 1e-12)
        is_wave = np.unique(own).size > len(own) / 2 and special.ndtr(-correlation * len(along) ** 0.5) < HINT
        return is_wave or self.effect(pd.qcut(numbers, BANDS, labels=False, duplicates="drop")).p < HINT

    def tells_apart(self, spellings: pd.Series, merged: pd.Series) -> bool:
        """Whether it differs among the spellings that were merged into one category: an F-test over all of them."""
        scores = pd.DataFrame(self.scores)
        parts = [scores.groupby(pd.factorize(cells)[0][self.rows]) for cells in (merged, spellings)]
        coarse, fine = (np.square(scores - part.transform("mean")).sum(axis=None) for part in parts)
        added, left = parts[1].ngroups - parts[0].ngroups, len(scores) - parts[1].ngroups
        if min(added, left) <= 0:
            return False
        return special.fdtrc(added, left, (coarse - fine) / added / (fine / left + 1e-12)) < HINT / 10


def _is_whole(cells: pd.Series) -> bool:
    return cells.dtype == float and not (np.floor(numbers := cells.to_numpy()) < numbers).any()


def is_code(numbers: pd.Series, target: Target) -> bool:
    """Whole numbers that matter, but whose order does not: shop 7 tells nothing about shop 8."""
    if not _is_whole(numbers):
        return False
    levels = pd.factorize(numbers.to_numpy())[0]
    counts = np.bincount(levels[levels >= 0])
    if not FEWEST_CODES <= len(counts) <= counts.sum() / 3 or counts.max() > counts.sum() / 3:
        return False
    effect = target.effect(numbers)
    # A price may be erratic too, but then it also has a trend.
    return effect.p < SURE and effect.roughness > ERRATIC and not effect.is_curve


def has_distinct_spellings(spellings: pd.Series, merged: pd.Series, target: Target) -> bool:
    levels = [level for level in spellings.unique() if level]
    if spellings.dtype == float or len(levels) <= len(merged.cat.categories.drop(BLANK, errors="ignore")):
        return False
    return all(map(_GENOTYPE.fullmatch, levels)) or target.tells_apart(spellings, merged)


def has_sparse_levels(categories: pd.Series, target: Target) -> bool:
    """Whether most levels are too rare to learn, and the common ones, if any, do not matter."""
    filled = categories[categories != BLANK]
    if filled.nunique() <= max(len(filled) / 2, min(20, len(filled) - 1)):
        return False
    codes = categories.cat.codes.where(categories != BLANK)
    return target.effect(codes.mask(codes.map(codes.value_counts()) < COMMON, -1)).p > HINT


def is_informative(name: str, numbers: pd.Series, target: Target) -> bool:
    """Of numbers that may be only serial ones. Those that count the rows of a sorted file would leak its target."""
    counts_rows = any(np.array_equal(numbers, numbers.index - numbers.index[0] + first) for first in (0, 1))
    if (counts_rows and target.is_sorted) or (_KEY_NAME.search(name) and numbers.is_monotonic_increasing):
        return False
    return target.depends_on(numbers)


def uselessness(column: Column, cells: pd.Series, target: Target) -> str | None:
    """Why a parsed column's values cannot help a model, if they cannot."""
    is_category = cells.dtype == "category"
    filled = cells.array[cells.array != BLANK] if is_category else cells.array.dropna()
    distinct = len(filled.unique())
    if distinct == 0:
        return "empty"
    if distinct == 1 and (len(filled) == len(cells) or column.kind == "date"):
        return "constant"
    if is_category and has_sparse_levels(cells, target):
        spaces = values.spread(pd.Series(filled)).astype("str").str.count(" ")
        return "free text" if spaces.mean() >= 2 else "an identifier"
    is_plain = column.kind == "number" and column.notation == "plain" and not column.unit
    if not (is_plain and distinct > max(len(cells) / 2, 5) and _is_whole(cells)):
        return None
    # A name or even steps are only a hint: a Reynolds number is a quantity, and so is a year.
    steps = np.diff(np.unique(filled))
    is_dense = distinct == len(cells) and steps.sum() < 1.05 * distinct
    is_named = _KEY_NAME.search(column.name) or _NUMBER_NAME.search(column.name)
    if (is_dense or is_named or (steps == steps[0]).all()) and not is_informative(column.name, cells, target):
        return "a row number" if is_dense else "an identifier"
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
    # A category such as a product has a few levels that dwarf the rest, and new rows will have them too.
    if counts.max() > max(10 * np.median(counts), len(keys) / 20) and not _KEY_NAME.search(name):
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
