"""Pairs of columns in which the effect of one depends on the other."""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from kanbench.data.table import Column
from kanbench.explain.effects import Curve, effect, points, setting
from kanbench.explain.inspection import Inspection
from kanbench.reporting.page import short
from kanbench.scores import number
from kanbench.training.importance import predictions_with_shuffled, rows_to_shuffle

MOST_COLUMNS = 10
ROWS = 2_000  # a share is then known to about a twentieth of itself
FAINT = 0.01  # a smaller share is not reported
LEVELS = [0.1, 0.5, 0.9]  # the quantiles of a number at which the other column's effect is drawn


class Interaction(NamedTuple):
    first: Column
    second: Column
    share: float  # of the variance of the predictions, or of their logits
    output: int  # where it is strongest


def interactions(inspection: Inspection) -> list[Interaction]:
    """The strongest first. Shuffling two columns together adds up the two shuffles, unless they interact."""
    columns = [inspection.twins[name][0] for name in inspection.importance.index[:MOST_COLUMNS]]
    pairs = list(combinations(range(len(columns)), 2))
    shuffles = [[], *([column] for column in columns), *([columns[a], columns[b]] for a, b in pairs)]
    rows = inspection.features.iloc[: min(ROWS, rows_to_shuffle(inspection.predictor))]
    predictions = predictions_with_shuffled(inspection.predictor, rows, shuffles)
    plain, *shuffled = map(inspection.logits, predictions)
    found = []
    for (a, b), both in zip(pairs, shuffled[len(columns) :]):
        # The four terms each carry the interaction's own variance.
        variances = np.mean((plain - shuffled[a] - shuffled[b] + both) ** 2, 0) / 4
        share = min(1.0, variances.sum() / (plain.var(0).sum() or 1))
        found.append(Interaction(columns[a], columns[b], share, int(variances.argmax())))
    return sorted((pair for pair in found if pair.share >= FAINT), key=lambda pair: -pair.share)


def joint_effect(inspection: Inspection, pair: Interaction) -> tuple[Curve, list[str]]:
    """One column's effect, with a series for each of a few values of the other, and those series' names."""
    drawn, other = sorted((pair.first, pair.second), key=lambda column: column.kind not in ("date", "number"))
    at, data = points(inspection, other.features[0])
    levels = (
        at[: len(LEVELS)] if at.dtype == object or len(at) <= len(LEVELS) else np.quantile(data, LEVELS, method="lower")
    )
    givens = (setting(inspection, other.features[0], levels[[place]]) for place in range(len(levels)))
    curves = [effect(inspection, drawn.features[0], given) for given in givens]
    if other.kind == "date":
        levels = levels.astype(int).astype("datetime64[D]")
    names = [f"{short(other.name, 16)}: {number(level, 3) if levels.dtype == float else level}" for level in levels]
    values = np.stack([curve.values[:, pair.output] for curve in curves], 1)
    return replace(curves[0], values=values, band=None, blank=None), names
